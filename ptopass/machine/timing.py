"""Times a run, and notes when each pipe works and stalls. The costs and the rules of issue are the target's timer's.

    tload; set MTE2->V; wait MTE2->V; texp

gives MTE2 a `Busy`, and V a `Stall` that ends when the set's `Signal` arrives, after the load is done; then a `Busy`.
"""

from typing import NamedTuple

from ptopass.dialects.pto.cost import Volume, cost_of
from ptopass.machine.trace import Run, SyncInstruction, Verb, Work
from ptopass.target import Pipe
from ptopass.target.costs import Case
from ptopass.target.timer import Timer


class Busy(NamedTuple):
    instruction: Work
    pipe: Pipe
    start: float
    end: float
    done: float
    """When its result can be used."""


class Stall(NamedTuple):
    """A pipe reaches a wait or a barrier at `start`, and goes on at `end`, which may be at once."""

    instruction: SyncInstruction | Work
    pipe: Pipe
    start: float
    end: float
    signal: "Signal | None" = None


class Signal(NamedTuple):
    instruction: SyncInstruction
    time: float
    after: Busy | None
    """The last work of its pipe."""


class Schedule:
    def __init__(self, run: Run, case: Case = Case.ALONE) -> None:
        self.busy: list[Busy] = []
        self.stalls: list[Stall] = []
        self._arch, self._timer = run.arch, Timer(case)
        self._last: dict[Pipe, Busy] = {}
        self._signals: dict[object, Signal] = {}
        for instruction in run.instructions:
            if type(instruction) is Work:
                self._work(instruction)
            elif type(instruction) is SyncInstruction:
                self._sync(instruction)
        self.cycles = self._timer.cycles

    def _work(self, work: Work) -> None:
        effects, timer = work.effects, self._timer
        if effects.drains:
            self._barrier(work, Pipe.ALL)
        volumes = [Volume(each.run, each.run and each.size // each.run, each.begin) for each in work.touched]
        cost, pipe = cost_of(work.op, self._arch, effects, volumes, timer.case), effects.pipe
        timer.fetch(work.op)
        done = timer.run(pipe, cost, after=max(map(timer.reached, effects.starts)))
        self.busy.append(Busy(work, pipe, timer.free[pipe] - cost.busy, timer.free[pipe], done))
        for other in effects.ends:
            self._last[other] = self.busy[-1]
            if other is not pipe:
                timer.hold(other, done)

    def _barrier(self, instruction: SyncInstruction | Work, pipe: Pipe) -> None:
        held = Pipe.S if pipe is Pipe.ALL else pipe
        start = self._timer.reached(held)
        self._timer.barrier(pipe)
        self.stalls.append(Stall(instruction, held, start, self._timer.reached(held)))

    def _sync(self, sync: SyncInstruction) -> None:
        timer = self._timer
        if sync.verb is Verb.BARRIER:
            self._barrier(sync, sync.source)
        elif Pipe.ALL not in (sync.source, sync.sink):
            if sync.verb in (Verb.SET, Verb.UNLOCK):
                self._signals[sync.key] = Signal(sync, timer.set(sync.source), self._last.get(sync.source))
            elif signal := self._signals.pop(sync.key, None):
                start = timer.reached(sync.sink)
                timer.wait(sync.sink, signal.time)
                self.stalls.append(Stall(sync, sync.sink, start, timer.reached(sync.sink), signal))
