"""Executes a block: the cube core and its vector cores together, joined by their FIFOs and signals.

A pop executes only after its push has, and a push only once its slot is free, so a `Watcher` sees the ops in an order
that the chip could take. A kernel that has code for one core is a block of that core alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ptopass.dialects import pto
from ptopass.dialects.pto import SignalOp
from ptopass.dialects.pto.peers import connections_of
from ptopass.machine.descriptors import argument_name
from ptopass.machine.frame import Watcher
from ptopass.machine.inputs import LANE, Inputs, place_of
from ptopass.machine.interpreter import Interpreter, interpreters_of
from ptopass.machine.links import SECOND_LANE_IDS, Links, is_split
from ptopass.machine.trace import Message, Run
from ptopass.machine.turns import WAITS, Turns
from ptopass.target import Arch, Core


class Hang(NamedTuple):
    """Cores that wait for ever, or a tile or slot that a FIFO is left with, for which its producer waits at the end."""

    run: Run
    op: Operation
    is_left_over: bool = False


class BlockRun(NamedTuple):
    runs: Sequence[Run]
    """The cube core's comes first."""
    hang: Hang | None = None

    @property
    def executed(self) -> int:
        return sum(run.executed for run in self.runs)

    @property
    def stopped(self) -> str:
        """Why a core did not reach its return, other than that it waits."""
        return next((run.stopped for run in self.runs if run.stopped not in ("", WAITS)), "")

    @property
    def arguments(self) -> dict[str, int | float]:
        return {name: value for run in self.runs for name, value in run.arguments.items()}

    @property
    def failed_assertion(self) -> Operation | None:
        return next((run.failed_assertion for run in self.runs if run.failed_assertion), None)

    def is_decided_by(self, pinned: Mapping[str, int | float]) -> bool:
        """Whether any other input with those arguments would give the same run."""
        return not any(run.loaded for run in self.runs) and self.arguments.keys() <= pinned.keys()

    def sender(self, message: Message) -> Operation:
        return self.runs[message.core].instructions[message.instruction].op


class BlockMachine:
    def __init__(self, cores: Sequence[Interpreter], fifos: Mapping[Operation, int] = {}) -> None:
        """Either one core, or the cube core and then its vector cores. `fifos` numbers the ends that join them."""
        self.cores, self._fifos = cores, fifos

    @property
    def functions(self) -> list[FuncOp]:
        return [*dict.fromkeys(core.function for core in self.cores)]

    @property
    def name(self) -> str:
        return " and ".join(function.sym_name.data for function in self.functions)

    def run(self, inputs: Inputs, limit: int, watcher: Watcher | None = None) -> BlockRun:
        """Each core stops after about `limit` ops."""
        if len(self.cores) == 1:
            return BlockRun([self.cores[0].run(inputs, limit, watcher=watcher)])
        runs, turns = [Run(core.function, pto.arch_of(core.function), core.core) for core in self.cores], Turns()
        links = Links(runs, self._fifos, turns)
        # An argument is the same wherever its name is.
        shared = {name: value for core in self.cores[1::-1] for name, value in core.arguments(inputs).items()}
        for number, (core, run) in enumerate(zip(self.cores, runs, strict=True)):
            run.number, lane = number, max(number - 1, 0)
            pinned = {
                **shared,
                **inputs.pinned,
                **dict.fromkeys([LANE, *(n for n in shared if place_of(n) == LANE)], lane),
            }
            core.start(run, inputs._replace(pinned=pinned), watcher=watcher, links=links)
        turns.run([partial(core.execute, limit) for core in self.cores])
        return BlockRun(runs, None if BlockRun(runs).stopped else _hang(runs, links))

    def joins(self, end: Operation, other: Operation) -> bool:
        """Whether they are the ends of one FIFO."""
        return end in self._fifos and self._fifos[end] == self._fifos.get(other)

    def unreached(self) -> list[Operation]:
        """By any of the cores that have the code."""
        return self._common([core.unreached() for core in self.cores])

    def short_loops(self, trip_count: int) -> list[Operation]:
        return self._common([core.short_loops(trip_count) for core in self.cores])

    def _common(self, found: Sequence[list[Operation]]) -> list[Operation]:
        return [*found[0], *(op for op in found[-1] if op in found[1])] if len(found) > 1 else found[0]

    def is_faithful(self, run: BlockRun, pinned: Mapping[str, int | float]) -> bool:
        """Whether the made-up inputs of the cores agree as real ones would, so that a hang is the kernel's fault."""
        cube, vector = ([argument_name(each) for each in core.function.args] for core in self.cores[:2])
        for each in run.runs:
            if any(
                name not in pinned and place_of(name) != LANE for name in each.arguments.keys() - ({*cube} & {*vector})
            ):
                return False
            if any(op.name == "pto.tgetval" for op, _ in each.loaded):
                return False
        if not any(isinstance(op, pto.LoadScalarOp) for each in run.runs for op, _ in each.loaded):
            return True
        stores = any(isinstance(work.op, pto.StoreScalarOp) for each in run.runs for work in each.instructions)
        return not stores and all(ours == theirs for ours, theirs in zip(cube, vector, strict=False))


def _hang(runs: Sequence[Run], links: Links) -> Hang | None:
    waiting = [Hang(run, run.waits_at) for run in runs if run.waits_at]
    if waiting:
        return next((hang for hang in waiting if isinstance(hang.op, pto.PopOp)), waiting[0])
    for channel in links.channels.values():
        for core, pushes in list(channel.pushed.items()):
            for number, push in enumerate(pushes):
                op = runs[core].instructions[push.instruction].op
                for peer in links.peers(core, op):
                    if number >= len(channel.popped[peer]):
                        return Hang(runs[core], op, is_left_over=True)
                    if number >= len(channel.freed[peer]):
                        pop = runs[peer].instructions[channel.popped[peer][number].instruction]
                        return Hang(runs[peer], pop.op, is_left_over=True)
    return None


def blocks_of(module: ModuleOp) -> Iterator[BlockMachine]:
    """A cube kernel and a vector kernel are one block if a FIFO or a function joins them, or they alone use signals."""
    kernels = {(kernel.function, kernel.core): kernel for kernel in interpreters_of(module)}
    pairs: dict[tuple[Interpreter, Interpreter], dict[Operation, int]] = {}

    def join(members: Sequence[Interpreter | None]) -> dict[Operation, int]:
        on = {kernel.core: kernel for kernel in members if kernel}
        is_pair = len(members) == 2 and on.keys() == set(Core)
        return pairs.setdefault((on[Core.CUBE], on[Core.VECTOR]), {}) if is_pair else {}

    if len(kernels) > 1:
        for number, (ends, _) in enumerate(connections_of(module)):
            sides = [(pto.function_of(end), end.definition.core or pto.core_of(end)) for end in ends]
            join([kernels.get((function, core)) if function else None for function, core in sides]).update(
                dict.fromkeys(ends, number)
            )
        for function, _ in kernels:
            join([kernels.get((function, core)) for core in Core])
        join([kernel for kernel in kernels.values() if _signals_in(kernel)])
    for (cube, vector), fifos in pairs.items():
        second = [Interpreter(vector.function, vector.core)] if _needs_second_lane(cube, vector) else []
        yield BlockMachine([cube, vector, *second], fifos)
    paired = {kernel for pair in pairs for kernel in pair}
    yield from (BlockMachine([kernel]) for kernel in kernels.values() if kernel not in paired)


def _signals_in(kernel: Interpreter) -> list[SignalOp]:
    return [op for op in pto.ops_in(kernel.function) if isinstance(op, SignalOp)]


def _needs_second_lane(cube: Interpreter, vector: Interpreter) -> bool:
    """On A5, code that nothing tells from the first vector core's is launched on that one alone."""
    function = vector.function
    return (
        pto.arch_of(function) is Arch.A3
        or vector.asks_its_lane()
        or any(map(is_split, pto.ops_in(function)))
        or any(
            not op.name.endswith("intra_block") or op.event_id_dyn or op.option("event_id") >= SECOND_LANE_IDS
            for op in _signals_in(cube)
        )
    )
