"""Says what bounds a timed run, how far it is from that bound, which stalls make up the difference, and what to try."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import NamedTuple

from xdsl.ir import Operation

from ptopass.dialects.pto import PopOp, PushOp, TransferOp
from ptopass.dialects.pto.cost import BANK_BOUND
from ptopass.machine.timing import Busy, CoreSchedule, Phase, Schedule, Stall
from ptopass.machine.trace import Run, SyncInstruction, Verb
from ptopass.machine.wording import core_text, line_of, mnemonic, sync_text
from ptopass.target import PIPES, Arch, Pipe, Space
from ptopass.target.costs import in_different_banks

JOBS = {
    Pipe.MTE2: "load",
    Pipe.MTE1: "to L0",
    Pipe.M: "matrix",
    Pipe.V: "vector",
    Pipe.FIX: "fixpipe",
    Pipe.MTE3: "store",
    Pipe.S: "scalar",
}
"""In the order in which data flows."""
_STAGE = {pipe: number for number, pipe in enumerate(JOBS)}
_NEAR, _NOTABLE = 1.15, 0.1
"""A run within this factor of its bound is at it, and a stall of this share of the run is worth advice."""
_SHORT_ROW, _SHORT_TRANSFER = 256, 1024


class Remedy(Enum):
    BUFFERS = "give the tiles that it waits to reuse a second buffer"
    LATENCY = "use larger tiles, or start the next load earlier, so that other work hides the latency"
    CHAIN = "use larger tiles, or put independent ops between the dependent ones"
    DRAIN = "replace the barrier on all pipes with flags between the two that need one"
    CORES = "let each core work a tile ahead of the other, so that they no longer take turns"
    SCALARS = "keep the scalars that are read together in one 64-byte line, and read them before the loop"
    ISSUE = "use fewer and larger ops"
    START = "give each block more work, since the first load and the last store overlap nothing"


class CriticalStall(NamedTuple):
    """All the waits of one op that lie on the critical path."""

    cycles: float
    """The path's cycles that lead up to them, without the bounding pipe's own work."""
    times: int
    where: str
    """The core and the pipe."""
    cause: str
    line: int


@dataclass(frozen=True)
class Bottleneck:
    cycles: float
    resource: str
    """A pipe, or the chip's bandwidth."""
    bound: float
    """The cycles that it alone takes, with the start of the task."""
    stalls: tuple[CriticalStall, ...]
    """The costliest first."""
    advice: tuple[str, ...]

    def sentences(self) -> list[str]:
        ratio = self.cycles / max(self.bound, 1)
        return [
            f"Bound by {self.resource}, at {self.bound:,.0f} cycles. "
            f"The run takes {self.cycles:,.0f}, which is {ratio:.2f} times that.",
            *(f"Try: {advice}." for advice in self.advice),
        ]

    def __str__(self) -> str:
        return "\n".join(self.sentences())


def lane_text(run: Run, pipe: Pipe) -> str:
    return pipe.name if run.number is None else f"{core_text(run)} {pipe.name}"


def stall_text(stall: Stall, schedule: Schedule) -> tuple[str, str]:
    """What it waits for, and at which op."""
    instruction, signal, line = stall.instruction, stall.signal, cache(line_of)
    here = sync_text(instruction) if isinstance(instruction, SyncInstruction) else mnemonic(instruction.op)
    if signal and signal.after:
        op = signal.after.instruction.op
        core = f" on {core_text(schedule.cores[signal.core].run)}" * (signal.core != stall.core)
        return f"waits for {mnemonic(op)} (line {line(op)}){core}", f"{here} at line {line(instruction.op)}"
    if not isinstance(instruction, SyncInstruction):
        return f"{here} waits for every pipe", f"line {line(instruction.op)}"
    return here if instruction.verb is Verb.BARRIER else f"waits for {here}", f"line {line(instruction.op)}"


def bottleneck_of(schedule: Schedule, reasons: Mapping[Operation, str], optimised: bool) -> Bottleneck:
    lanes = [(core, pipe) for core in schedule.cores for pipe in PIPES]
    core, pipe = max(lanes, key=lambda lane: lane[0].timer.work[lane[1]])
    work, traffic = core.timer.work[pipe], max(each.timer.traffic for each in schedule.cores)
    bound = core.timer.overheads.launch + max(work, traffic)
    of_core = "" if core.run.number is None else f" on {core_text(core.run)}"
    resource = "the chip's bandwidth" if traffic > work else f"the {pipe.name} pipe ({JOBS[pipe]}){of_core}"
    stalls = _critical_stalls(schedule, (core.run.number or 0, pipe), reasons)
    advice = _for_stalls(stalls, schedule.cycles, optimised) if schedule.cycles > _NEAR * bound else []
    if traffic > work:
        advice.append("move fewer bytes to and from global memory, by reusing tiles or with narrower types")
    elif text := _for_waste(core, pipe, optimised) or (
        not advice and f"give {pipe.name} less work, as only that helps"
    ):
        advice.append(text)
    return Bottleneck(schedule.cycles, resource, bound, tuple(stall for stall, _ in stalls), tuple(advice))


def _critical_stalls(
    schedule: Schedule, bounding: tuple[int, Pipe], reasons: Mapping[Operation, str]
) -> list[tuple[CriticalStall, Remedy]]:
    """Each stretch of the path is charged to the wait that it ends in. Cache misses and issue stand for themselves."""
    cycles, times = defaultdict[object, float](float), Counter[object]()
    examples: dict[object, tuple[int, Busy | Stall | None]] = {"end": (bounding[0], None)}
    wait: object = "end"
    for cause, length in schedule.critical_path():
        what, key = cause.what, wait
        if isinstance(what, Stall):
            key = wait = cause.core, what.instruction.op
        elif what is None or what.missed:
            key = cause.core, what and what.instruction.op
        elif cause.phase is Phase.WORK and (cause.core, what.pipe) == bounding:
            continue
        if key is not wait or isinstance(what, Stall):
            times[key] += cause.phase is not Phase.LATENCY
            examples.setdefault(key, (cause.core, what))
        cycles[key] += length
    found = []
    for key in sorted((key for key in cycles if cycles[key] >= 1), key=lambda key: -cycles[key]):
        number, what = examples[key]
        pipe, line = (what.pipe, line_of(what.instruction.op)) if what else (Pipe.S, 0)
        if isinstance(what, Stall):
            label, place = stall_text(what, schedule)
            text, remedy = f"{label}: {reasons.get(what.instruction.op, place)}", _remedy(what, times[key])
        elif what:
            text, remedy = f"{mnemonic(what.instruction.op)} (line {line}) misses the data cache", Remedy.SCALARS
        elif key == "end":
            text, remedy = "the last ops finish", Remedy.START
        else:
            text, remedy = "issues instructions", Remedy.ISSUE
        where = lane_text(schedule.cores[number].run, pipe)
        found.append((CriticalStall(cycles[key], max(times[key], 1), where, text, line), remedy))
    return found


def _remedy(stall: Stall, times: int) -> Remedy:
    signal, op = stall.signal, stall.instruction.op
    if signal is None and stall.pipe is not Pipe.S:
        return Remedy.CHAIN
    if times < 2 and (signal is None or {signal.pipe, stall.pipe} & {Pipe.MTE2, Pipe.MTE3, Pipe.FIX}):
        return Remedy.START
    if signal is None:
        return Remedy.DRAIN
    if signal.core != stall.core:
        return Remedy.CORES if isinstance(op, PopOp | PushOp) or not isinstance(op, TransferOp) else Remedy.BUFFERS
    if Pipe.S in (signal.pipe, stall.pipe):
        return Remedy.ISSUE
    return Remedy.BUFFERS if _STAGE[signal.pipe] > _STAGE[stall.pipe] else Remedy.LATENCY


def _for_stalls(stalls: list[tuple[CriticalStall, Remedy]], cycles: float, optimised: bool) -> list[str]:
    totals = defaultdict[Remedy, float](float)
    worst = {remedy: stall for stall, remedy in reversed(stalls)}
    for stall, remedy in stalls:
        totals[remedy] += stall.cycles
    # A wait against the flow of data closes a circle, which is what keeps the waits along that flow on the path.
    closing = [remedy for remedy in (Remedy.BUFFERS, Remedy.DRAIN, Remedy.CORES) if remedy in totals]
    if closing:
        totals[max(closing, key=totals.__getitem__)] += totals.pop(Remedy.LATENCY, 0)
    ranked = sorted(totals, key=lambda remedy: -totals[remedy])
    return [
        remedy.value
        + f" ({worst[remedy].where} at line {worst[remedy].line})"
        * (remedy is not Remedy.START and bool(worst[remedy].line))
        + "; -O2 does that where memory allows" * (remedy is Remedy.BUFFERS and not optimised)
        for remedy in ranked[:2]
        if remedy is ranked[0] or totals[remedy] > _NOTABLE * cycles
    ]


def _for_waste(core: CoreSchedule, pipe: Pipe, optimised: bool) -> str | None:
    """Advice if half of the pipe's time goes to ops that run below its rate."""
    wasteful = Counter[Operation]()
    for busy in core.busy:
        if busy.pipe is pipe and (_has_bank_conflict(busy, core.run.arch) or _is_short(busy)):
            wasteful[busy.instruction.op] += round(busy.end - busy.start)
    if 2 * wasteful.total() <= core.timer.work[pipe]:
        return None
    op = wasteful.most_common(1)[0][0]
    place = f"{mnemonic(op)} at line {line_of(op)}"
    if pipe is Pipe.V:
        return f"place the operands of {place} in different banks" + ", as -O2 does where it can" * (not optimised)
    return f"move longer rows and more of them at a time, since short transfers such as {place} waste {pipe.name}"


def _has_bank_conflict(busy: Busy, arch: Arch) -> bool:
    work = busy.instruction
    is_bound = arch is Arch.A3 and work.op.name in BANK_BOUND and len(work.touched) == 3
    return is_bound and not in_different_banks(*(each.begin for each in work.touched))


def _is_short(busy: Busy) -> bool:
    touched = [each for each in busy.instruction.touched if each.memory.space is Space.GM and busy.pipe is not Pipe.S]
    return any(each.run < _SHORT_ROW or each.size < _SHORT_TRANSFER for each in touched)
