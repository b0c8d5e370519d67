"""Times the run of a block, and notes when each pipe works and stalls. Costs and rules of issue are the target's.

    tload; set MTE2->V; wait MTE2->V; texp

gives MTE2 a `Busy`, and V a `Stall` that ends when the set's `Signal` arrives, after the load is done; then a `Busy`.
Each time also has its `TimeCause`, and following those back from the end gives the critical path.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ptopass.dialects.pto import LoadScalarOp
from ptopass.dialects.pto.cost import Volume, cost_of
from ptopass.machine.byte_sets import ByteSet, cache_line
from ptopass.machine.trace import Invalidate, Message, Run, SyncInstruction, Verb, Work
from ptopass.target import PIPES, Arch, Pipe
from ptopass.target.costs import Case, Cost
from ptopass.target.timer import Timer

_S = Pipe.S


class Busy(NamedTuple):
    instruction: Work
    pipe: Pipe
    start: float
    end: float
    done: float
    """When its result can be used."""
    missed: bool = False
    """It is a scalar load that missed the data cache."""


class Signal(NamedTuple):
    """A flag, or a message from another core."""

    instruction: SyncInstruction | Work
    core: int
    pipe: Pipe
    time: float
    after: Busy | None
    """The last work of its pipe."""
    cause: "TimeCause | None"


class Stall(NamedTuple):
    """A pipe reaches a wait or a barrier at `start`, and goes on at `end`, which may be at once."""

    instruction: SyncInstruction | Work
    core: int
    pipe: Pipe
    start: float
    end: float
    signal: Signal | None = None


class Phase(Enum):
    ISSUE = auto()
    WORK = auto()
    LATENCY = auto()
    WAIT = auto()


class TimeCause(NamedTuple):
    """What went on from the time of the earlier cause until this one's."""

    time: float
    phase: Phase
    core: int
    what: Busy | Stall | None
    earlier: "TimeCause | None"


class CoreSchedule:
    def __init__(self, run: Run, case: Case, block: Sequence["CoreSchedule"]) -> None:
        self.run, self.timer = run, Timer(case)
        self.busy: list[Busy] = []
        self.stalls: list[Stall] = []
        self._block, self._number, self._timed = block, run.number or 0, 0
        self._last: dict[Pipe, Busy] = {}
        self._flags: dict[object, Signal] = {}
        self._sent: dict[int, Signal] = {}
        self._lines: set[ByteSet] = set()
        self._free: list[TimeCause | None] = [None] * len(PIPES)
        self._done: list[TimeCause | None] = [None] * len(PIPES)
        """The causes of the timer's times."""

    def advance(self, count: int) -> None:
        """Times its first instructions. A message was sent before it was received, so this never needs itself."""
        for number in range(self._timed, count):
            instruction, self._timed = self.run.instructions[number], number + 1
            if type(instruction) is Work:
                self._work(number, instruction)
            elif type(instruction) is SyncInstruction:
                self._sync(instruction)
            elif type(instruction) is Invalidate:
                self._lines -= {instruction.line} if instruction.line else self._lines

    def end(self) -> TimeCause | None:
        """The cause of the time at which all that was issued is done."""
        return _latest(self._issued(), *self._free, *self._done)

    def _issued(self) -> TimeCause | None:
        """The cause of the scalar pipe's time."""
        last, time = self._free[_S], self.timer.free[_S]
        if time > (last.time if last else 0):
            earlier = last.earlier if last and last.phase is Phase.ISSUE else last
            self._free[_S] = TimeCause(time, Phase.ISSUE, self._number, None, earlier)
        return self._free[_S]

    def _work(self, number: int, work: Work) -> None:
        effects, timer, pipe = work.effects, self.timer, work.effects.pipe
        if effects.drains:
            self._barrier(work, Pipe.ALL)
        for message in self.run.received.get(number, ()):
            self._receive(work, message)
        volumes = [Volume(each.run, each.run and each.size // each.run, each.begin) for each in work.touched]
        missed = self._misses(work)
        cost = Cost(timer.overheads.line) if missed else cost_of(work.op, self.run.arch, effects, volumes, timer.case)
        timer.fetch(work.op)
        earlier = [self._issued(), *(self._free[each] for each in effects.starts)]
        done = timer.run(pipe, cost, after=max(map(timer.reached, effects.starts)))
        busy = Busy(work, pipe, timer.free[pipe] - cost.busy, timer.free[pipe], done, missed)
        self.busy.append(busy)
        before = _latest(*earlier, None if pipe is _S else self._issued())
        worked = self._free[pipe] = TimeCause(busy.end, Phase.WORK, self._number, busy, before)
        result = TimeCause(busy.end + cost.latency, Phase.LATENCY, self._number, busy, worked)
        self._done[pipe] = _latest(result, self._done[pipe])
        for other in effects.ends:
            self._last[other] = busy
            if other is not pipe and done > timer.free[other]:
                timer.hold(other, done)
                self._free[other] = self._done[pipe]
        if len(self._block) > 1:
            self._sent[number] = Signal(work, self._number, pipe, done, busy, self._done[pipe])

    def _misses(self, work: Work) -> bool:
        if not (work.effects.cached and isinstance(work.op, LoadScalarOp) and work.op.result.first_use):
            return False
        line = cache_line(work.touched[0].memory, work.touched[0].begin)
        is_new = line not in self._lines
        self._lines.add(line)
        return is_new

    def _receive(self, work: Work, message: Message) -> None:
        sender = self._block[message.core]
        sender.advance(message.instruction + 1)
        if signal := sender._sent.get(message.instruction) or sender._arrival(message.instruction):
            pipe = _S if self.run.arch is Arch.A3 else work.effects.pipe  # On A3 such a wait stops all issue.
            start = self.timer.reached(pipe)
            self._hold(work, pipe, start, signal.time + self.timer.overheads.signal, signal.cause, signal)

    def _arrival(self, number: int) -> Signal | None:
        """At a `syncall` a core signals that all up to that instruction is done."""
        last, cause = self.busy[-1] if self.busy else None, self.end()
        return last and Signal(last.instruction, self._number, last.pipe, self.timer.now, last, cause)

    def _hold(
        self,
        instruction: SyncInstruction | Work,
        pipe: Pipe,
        start: float,
        until: float,
        cause: TimeCause | None,
        signal: Signal | None = None,
    ) -> None:
        self.timer.hold(pipe, until)
        stall = Stall(instruction, self._number, pipe, start, max(start, until), signal)
        self.stalls.append(stall)
        if until > start:
            self._free[pipe] = TimeCause(until, Phase.WAIT, self._number, stall, cause)

    def _barrier(self, instruction: SyncInstruction | Work, pipe: Pipe) -> None:
        held = _S if pipe is Pipe.ALL else pipe
        start = self.timer.reached(held)
        cause = self.end() if pipe is Pipe.ALL else self._done[pipe]
        self.timer.barrier(pipe)
        self._hold(instruction, held, start, cause.time if cause else 0, cause)

    def _sync(self, sync: SyncInstruction) -> None:
        timer, source = self.timer, sync.source
        if sync.verb is Verb.BARRIER:
            self._barrier(sync, source)
        elif Pipe.ALL not in (source, sync.sink):
            if sync.verb in (Verb.SET, Verb.UNLOCK):
                time = timer.set(source)
                cause = _latest(self._done[source], self._free[source], self._issued())
                self._flags[sync.key] = Signal(sync, self._number, source, time, self._last.get(source), cause)
            elif signal := self._flags.pop(sync.key, None):
                start = timer.reached(sync.sink)
                timer.wait(sync.sink, signal.time)
                self._hold(sync, sync.sink, start, signal.time + timer.overheads.flag, signal.cause, signal)


def _latest(*causes: TimeCause | None) -> TimeCause | None:
    """Of equals, the first."""
    return max(filter(None, causes), key=lambda cause: cause.time, default=None)


class Schedule:
    def __init__(self, runs: Sequence[Run], case: Case = Case.ALONE) -> None:
        """The runs are those of one block."""
        self.case = case
        self.cores: list[CoreSchedule] = []
        self.cores += [CoreSchedule(run, case, self.cores) for run in runs]
        for core in self.cores:
            core.advance(len(core.run.instructions))
        self.cycles = max(core.timer.cycles for core in self.cores)

    def critical_path(self) -> Iterator[tuple[TimeCause, float]]:
        """From the end back to the start, each cause with its cycles."""
        cause = _latest(*(core.end() for core in self.cores))
        while cause:
            yield cause, cause.time - (cause.earlier.time if cause.earlier else 0)
            cause = cause.earlier
