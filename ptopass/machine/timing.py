"""Times a run, and notes when each pipe works and stalls."""

from typing import NamedTuple

from ptopass.dialects.pto.cost import Volume, cost_of
from ptopass.machine.trace import Run, SyncInstruction, Verb, Work
from ptopass.target import Pipe
from ptopass.target.costs import Case
from ptopass.target.timer import Timer


class Busy(NamedTuple):
    step: Work
    pipe: Pipe
    start: float
    end: float
    done: float
    """When its result can be used."""


class Stall(NamedTuple):
    """A pipe reaches a wait or a barrier at `start`, and goes on at `end`, which may be at once."""

    step: SyncInstruction | Work
    pipe: Pipe
    start: float
    end: float
    signal: "Signal | None" = None


class Signal(NamedTuple):
    step: SyncInstruction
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
        for step in run.instructions:
            if type(step) is Work:
                self._work(step)
            elif type(step) is SyncInstruction:
                self._sync(step)
        self.cycles = self._timer.cycles

    def _work(self, step: Work) -> None:
        effects, timer = step.effects, self._timer
        if effects.drains:
            self._barrier(step, Pipe.ALL)
        volumes = [Volume(each.run, each.run and each.size // each.run, each.begin) for each in step.touched]
        cost, pipe = cost_of(step.op, self._arch, effects, volumes, timer.case), effects.pipe
        timer.fetch(step.op)
        done = timer.run(pipe, cost, after=max(map(timer.reached, effects.starts)))
        self.busy.append(Busy(step, pipe, timer.free[pipe] - cost.busy, timer.free[pipe], done))
        for other in effects.ends:
            self._last[other] = self.busy[-1]
            if other is not pipe:
                timer.hold(other, done)

    def _barrier(self, step: SyncInstruction | Work, pipe: Pipe) -> None:
        held = Pipe.S if pipe is Pipe.ALL else pipe
        start = self._timer.reached(held)
        self._timer.barrier(pipe)
        self.stalls.append(Stall(step, held, start, self._timer.reached(held)))

    def _sync(self, step: SyncInstruction) -> None:
        timer = self._timer
        if step.verb is Verb.BARRIER:
            self._barrier(step, step.source)
        elif Pipe.ALL not in (step.source, step.sink):
            key = (step.source, step.sink, step.id) if step.verb in (Verb.SET, Verb.WAIT) else step.id
            if step.verb in (Verb.SET, Verb.UNLOCK):
                self._signals[key] = Signal(step, timer.set(step.source), self._last.get(step.source))
            elif signal := self._signals.pop(key, None):
                start = timer.reached(step.sink)
                timer.wait(step.sink, signal.time)
                self.stalls.append(Stall(step, step.sink, start, timer.reached(step.sink), signal))
