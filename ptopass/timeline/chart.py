"""What is drawn of one block's run, whatever the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from textwrap import shorten
from typing import NamedTuple

from xdsl.ir import Operation

from ptopass.diagnostics import CompileError
from ptopass.machine.block import BlockMachine, BlockRun
from ptopass.machine.input_search import runs_of
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import TOO_LONG
from ptopass.machine.timing import CoreSchedule, Schedule
from ptopass.machine.trace import Run, SyncInstruction, Work
from ptopass.machine.wording import inputs_text, line_of, mnemonic, operand_text, sync_text
from ptopass.report.bottleneck import JOBS, Bottleneck, bottleneck_of, lane_text, stall_text
from ptopass.report.hangs import hang_error
from ptopass.target import Pipe, Space, capacity
from ptopass.target.costs import Case

_ITERATIONS, _TRIES, _OPS_TO_CHOOSE = 4, 20, 300_000
_MAX_OPS = 1_000_000


class Lane(NamedTuple):
    name: str
    """With its core, if there are several."""
    pipe: Pipe


class Bar(NamedTuple):
    lane: Lane
    start: float
    end: float
    label: str
    detail: str
    done: float = 0
    """For work, when its result can be used."""


class Arrow(NamedTuple):
    source: Lane
    sent: float
    sink: Lane
    received: float
    label: str
    holds: bool
    """Whether the sink was waiting for it."""
    cause_start: float
    """When the last work before the set began."""


class Area(NamedTuple):
    begin: int
    end: int
    names: tuple[str, ...]
    writer: Pipe


class MemoryMap(NamedTuple):
    space: Space
    capacity: int
    areas: list[Area]


@dataclass
class Chart:
    title: str
    inputs: str
    cycles: float
    use: dict[Lane, float]
    """The lanes, by core and in the order in which data flows, and the share of the time for which each is busy."""
    work: list[Bar]
    stalls: list[Bar]
    arrows: list[Arrow]
    memories: list[MemoryMap]
    bottleneck: Bottleneck
    hang: CompileError | None
    stopped: str
    """Why else the run did not finish."""

    def verdict(self) -> list[str]:
        if self.hang:
            line = f" at line {self.hang.location.line}" if self.hang.location else ""
            return [f"The kernel hangs{line}: {self.hang.message}."]
        return [f"The run is unfinished: the kernel {self.stopped}."] * bool(self.stopped) + self.bottleneck.sentences()


def telling_inputs(block: BlockMachine, pinned: Mapping[str, int | float]) -> Inputs:
    """Of the checker's inputs, one that hangs, or else one that reaches the most ops with a few iterations."""
    merits: dict[tuple[bool, int, bool, int, int], Inputs] = {}
    executed = 0
    for inputs, run in runs_of(block, pinned, _TRIES, _OPS_TO_CHOOSE // 10):
        if run.hang and block.is_faithful(run, pinned):
            return inputs
        work = [each for core in run.runs for each in core.instructions if type(each) is Work]
        iterations = {iteration for each in work for iteration in each.iterations if iteration.number < _ITERATIONS}
        is_meant, ops = not (run.failed_assertion or run.hang), {each.op for each in work}
        merits.setdefault((is_meant, len(ops), run.stopped in ("", TOO_LONG), len(iterations), -len(work)), inputs)
        if (executed := executed + run.executed) > _OPS_TO_CHOOSE or run.is_decided_by(pinned):
            break
    return merits[max(merits)]


def timed_run(block: BlockMachine, inputs: Inputs) -> BlockRun:
    return block.run(inputs, _MAX_OPS)


def chart_of(run: BlockRun, title: str, reasons: Mapping[Operation, str], case: Case, optimised: bool) -> Chart:
    schedule = Schedule(run.runs, case)
    cycles = max(schedule.cycles, 1)
    work = [bar for core in schedule.cores for bar in _work(core)]
    stalls, arrows = _waits(schedule, reasons)
    stalls += [_endless(core, core.run.waits_at, cycles) for core in schedule.cores if core.run.waits_at]
    drawn = {bar.lane for bar in (*work, *stalls)}
    use = {
        lane: core.timer.work[pipe] / cycles
        for core in schedule.cores
        for pipe in JOBS
        if (lane := _lane(core.run, pipe)) in drawn
    }
    return Chart(
        title,
        shorten(inputs_text(*run.runs), 90, placeholder=" ..."),
        cycles,
        use,
        work,
        stalls,
        [arrow for arrow in arrows if arrow.source in use and arrow.sink in use],
        _memories(run.runs[:2]),
        bottleneck_of(schedule, reasons, optimised),
        hang_error(run) if run.hang else None,
        run.stopped,
    )


def _lane(run: Run, pipe: Pipe) -> Lane:
    return Lane(lane_text(run, pipe), pipe)


def _work(core: CoreSchedule) -> list[Bar]:
    bars, line = [], cache(line_of)
    for instruction, pipe, start, end, done, missed in core.busy:
        label = mnemonic(instruction.op) + (f" {operand_text(instruction, 0)}" if instruction.accesses else "")
        numbers = ".".join(str(iteration.number) for iteration in instruction.iterations)
        place = f"line {line(instruction.op)}" + f", iteration {numbers}" * bool(numbers) + ", a cache miss" * missed
        bars.append(Bar(_lane(core.run, pipe), start, end, label, f"{label} ({place})", done))
    return bars


def _waits(schedule: Schedule, reasons: Mapping[Operation, str]) -> tuple[list[Bar], list[Arrow]]:
    bars, arrows = [], []
    for core in schedule.cores:
        last_start = {busy.pipe: busy.start for busy in core.busy}
        for stall in core.stalls:
            instruction, signal, lane = stall.instruction, stall.signal, _lane(core.run, stall.pipe)
            # A pipe that has nothing left to do loses nothing by waiting.
            if stall.end > last_start.get(stall.pipe, -1) and not (signal and signal.core != stall.core):
                continue
            if stall.end > stall.start:
                label, place = stall_text(stall, schedule)
                bars.append(Bar(lane, stall.start, stall.end, label, f"{label}: {reasons.get(instruction.op, place)}"))
            if signal and signal.after:
                source = _lane(schedule.cores[signal.core].run, signal.pipe)
                label = (
                    sync_text(instruction)
                    if isinstance(instruction, SyncInstruction)
                    else mnemonic(signal.instruction.op)
                )
                arrows.append(
                    Arrow(source, signal.time, lane, stall.end, label, stall.end > stall.start, signal.after.start)
                )
    return bars, arrows


def _endless(core: CoreSchedule, op: Operation, cycles: float) -> Bar:
    label = f"{mnemonic(op)} (line {line_of(op)}) still waits for another core"
    return Bar(_lane(core.run, Pipe.S), min(core.timer.free[Pipe.S], cycles), cycles, label, label)


def _memories(runs: Sequence[Run]) -> list[MemoryMap]:
    """The ranges that ops write, single elements aside."""
    names: dict[tuple[Space, int, int], dict[str, None]] = {}
    writers: dict[tuple[Space, int, int], Pipe] = {}
    for work in (each for run in runs for each in run.instructions):
        if type(work) is Work:
            for number, (memory, begin, end, *_) in enumerate(work.touched):
                if work.accesses[number].writes and memory.space is not Space.GM and memory.placed and end > begin + 8:
                    names.setdefault((memory.space, begin, end), {})[operand_text(work, number)] = None
                    writers.setdefault((memory.space, begin, end), work.effects.pipe)
    maps: dict[Space, MemoryMap] = {
        space: MemoryMap(space, capacity(runs[0].arch, space), []) for space in Space if space is not Space.GM
    }
    for key in sorted(names, key=lambda key: (key[1], -key[2])):
        areas, area = maps[key[0]].areas, Area(key[1], key[2], tuple(names[key]), writers[key])
        if areas and areas[-1].names == area.names and area.begin < areas[-1].end:
            areas[-1] = areas[-1]._replace(end=max(area.end, areas[-1].end))  # Interleaved windows of one tile.
        else:
            areas.append(area)
    return [memory for memory in maps.values() if memory.areas]
