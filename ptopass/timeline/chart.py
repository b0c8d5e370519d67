"""What is drawn of one run, whatever the format."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from textwrap import shorten
from typing import NamedTuple

from xdsl.ir import Operation

from ptopass.machine.input_search import inputs_for
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import TOO_LONG, Interpreter
from ptopass.machine.timing import Schedule, Stall
from ptopass.machine.trace import Run, SyncInstruction, Verb, Work
from ptopass.machine.wording import inputs_text, line_of, mnemonic, operand_text, sync_text
from ptopass.target import Pipe, Space, capacity
from ptopass.target.costs import Case

_ITERATIONS, _TRIES, _OPS_TO_CHOOSE = 4, 20, 300_000
_MAX_OPS = 1_000_000
_DATA_ORDER = (Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.V, Pipe.FIX, Pipe.MTE3, Pipe.S)


class Bar(NamedTuple):
    pipe: Pipe
    start: float
    end: float
    label: str
    detail: str
    done: float = 0
    """For work, when its result can be used."""


class Arrow(NamedTuple):
    source: Pipe
    sent: float
    sink: Pipe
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
    use: dict[Pipe, float]
    """The lanes in the order in which data flows, and the share of the time for which each is busy."""
    work: list[Bar]
    stalls: list[Bar]
    arrows: list[Arrow]
    memories: list[MemoryMap]

    def causes(self) -> list[tuple[Pipe, str, float]]:
        """Each cause of stalls with the cycles that it takes, the worst first."""
        cycles = Counter[tuple[Pipe, str]]()
        for stall in self.stalls:
            cycles[stall.pipe, stall.detail] += round(stall.end - stall.start)
        return [(*cause, total) for cause, total in cycles.most_common()]


def telling_inputs(kernel: Interpreter, pinned: Mapping[str, int | float]) -> Inputs:
    """Of the checker's inputs, the one that reaches the most ops and takes their loops round a few times."""
    merits: dict[tuple[int, bool, int, int], Inputs] = {}
    executed = 0
    for inputs in inputs_for(kernel, _TRIES):
        run = kernel.run(inputs := inputs._replace(pinned=pinned), _OPS_TO_CHOOSE // 10)
        work = [instruction for instruction in run.instructions if type(instruction) is Work]
        iterations = {
            iteration for instruction in work for iteration in instruction.iterations if iteration.number < _ITERATIONS
        }
        merits.setdefault(
            (len({instruction.op for instruction in work}), run.stopped in ("", TOO_LONG), len(iterations), -len(work)),
            inputs,
        )
        if (executed := executed + run.executed) > _OPS_TO_CHOOSE:
            break
    return merits[max(merits)]


def timed_run(kernel: Interpreter, inputs: Inputs) -> Run:
    return kernel.run(inputs, _MAX_OPS)


def chart_of(run: Run, title: str, reasons: Mapping[Operation, str], table: Case) -> Chart:
    schedule, line = Schedule(run, table), cache(line_of)
    work = []
    for instruction, pipe, start, end, done in schedule.busy:
        target = f" {operand_text(instruction, 0)}" if instruction.accesses else ""
        iteration = (
            f", iteration {'.'.join(str(iteration.number) for iteration in instruction.iterations)}"
            if instruction.iterations
            else ""
        )
        label = mnemonic(instruction.op) + target
        work.append(Bar(pipe, start, end, label, f"{label} (line {line(instruction.op)}{iteration})", done))
    last_start = {bar.pipe: bar.start for bar in work}
    stalls, arrows = [], []
    for stall in schedule.stalls:
        # A pipe that has nothing left to do loses nothing by waiting.
        if stall.start > last_start.get(stall.pipe, -1) or stall.end > last_start[stall.pipe]:
            continue
        if stall.end > stall.start:
            label, detail = _cause(stall, line)
            reason = reasons.get(stall.instruction.op)
            stalls.append(Bar(stall.pipe, stall.start, stall.end, label, f"{label}: {reason}" if reason else detail))
        if (signal := stall.signal) and signal.after:
            arrow = signal.instruction.source, signal.time, stall.pipe, stall.end
            arrows.append(Arrow(*arrow, sync_text(signal.instruction), stall.end > stall.start, signal.after.start))
    cycles = max(schedule.cycles, 1)
    use = {
        p: sum(bar.end - bar.start for bar in work if bar.pipe is p) / cycles for p in _DATA_ORDER if p in last_start
    }
    inputs = ", ".join(
        filter(None, [shorten(inputs_text(run), 90, placeholder=" ..."), run.stopped and f"until it {run.stopped}"])
    )
    return Chart(title, inputs, cycles, use, work, stalls, arrows, _memories(run))


def _cause(stall: Stall, line: Callable[[Operation], int]) -> tuple[str, str]:
    instruction, signal = stall.instruction, stall.signal
    if not isinstance(instruction, SyncInstruction):
        label = f"{mnemonic(instruction.op)} waits for every pipe"
    elif signal and signal.after:
        label = f"waits for {mnemonic(signal.after.instruction.op)} (line {line(signal.after.instruction.op)})"
        return label, f"{label}: {sync_text(instruction)} at line {line(instruction.op)}"
    else:
        label = sync_text(instruction) if instruction.verb is Verb.BARRIER else f"waits for {sync_text(instruction)}"
    return label, f"{label} at line {line(instruction.op)}"


def _memories(run: Run) -> list[MemoryMap]:
    """The ranges that ops write, single elements aside."""
    names: dict[tuple[Space, int, int], dict[str, None]] = {}
    writers: dict[tuple[Space, int, int], Pipe] = {}
    for work in run.instructions:
        if type(work) is Work:
            for number, (memory, begin, end, *_) in enumerate(work.touched):
                if work.accesses[number].writes and memory.space is not Space.GM and memory.placed and end > begin + 8:
                    names.setdefault((memory.space, begin, end), {})[operand_text(work, number)] = None
                    writers.setdefault((memory.space, begin, end), work.effects.pipe)
    maps: dict[Space, MemoryMap] = {
        space: MemoryMap(space, capacity(run.arch, space), []) for space in Space if space is not Space.GM
    }
    for key in sorted(names, key=lambda key: (key[1], -key[2])):
        areas, area = maps[key[0]].areas, Area(key[1], key[2], tuple(names[key]), writers[key])
        if areas and areas[-1].names == area.names and area.begin < areas[-1].end:
            areas[-1] = areas[-1]._replace(end=max(area.end, areas[-1].end))  # Interleaved windows of one tile.
        else:
            areas.append(area)
    return [memory for memory in maps.values() if memory.areas]
