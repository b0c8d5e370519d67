"""Times a run in the cost model: pipes work in order, queues have no limit, and issuing takes a cycle."""

from typing import NamedTuple

from ptopass.check.trace import Run, Sync, Verb, Work
from ptopass.dialects.pto.cost import cost_of
from ptopass.target import PIPES, Pipe
from ptopass.target.costs import FLAG_CYCLES, ISSUE_CYCLES, Table


class Busy(NamedTuple):
    step: Work
    pipe: Pipe
    start: float
    end: float
    done: float
    """When its result can be used."""


class Stall(NamedTuple):
    """A pipe reaches a wait or a barrier at `start`, and goes on at `end`, which may be at once."""

    step: Sync | Work
    pipe: Pipe
    start: float
    end: float
    signal: "Signal | None" = None


class Signal(NamedTuple):
    step: Sync
    time: float
    after: Busy | None
    """The last work of its pipe."""


class Schedule:
    def __init__(self, run: Run, table: Table = Table.FLAT) -> None:
        self.busy: list[Busy] = []
        self.stalls: list[Stall] = []
        self._table = table
        self._ready = [0.0] * len(PIPES)
        self._done = [0.0] * len(PIPES)
        self._last: dict[Pipe, Busy] = {}
        self._signals: dict[object, Signal] = {}
        for step in run.steps:
            self._ready[Pipe.S] += ISSUE_CYCLES
            if type(step) is Work:
                self._work(step)
            elif type(step) is Sync:
                self._sync(step)

    @property
    def cycles(self) -> float:
        return max(*self._ready, *self._done)

    def _reached(self, pipe: Pipe) -> float:
        return max(self._ready[pipe], self._ready[Pipe.S])

    def _hold(self, step: Sync | Work, pipe: Pipe, until: float, signal: Signal | None = None) -> None:
        start = self._reached(pipe)
        self._ready[pipe] = max(start, until)
        self.stalls.append(Stall(step, pipe, start, self._ready[pipe], signal))

    def _work(self, step: Work) -> None:
        effects = step.effects
        if effects.drains:
            self._hold(step, Pipe.S, self.cycles)
        cost = cost_of(effects, [footprint.size for footprint in step.footprints], self._table)
        pipe, start = effects.pipe, max(map(self._reached, effects.starts))
        end = self._ready[pipe] = start + cost.busy
        self.busy.append(Busy(step, pipe, start, end, end + cost.latency))
        for other in effects.ends:
            self._done[other] = max(self._done[other], end + cost.latency)
            self._last[other] = self.busy[-1]
            if other is not pipe:
                self._ready[other] = max(self._ready[other], end + cost.latency)

    def _sync(self, step: Sync) -> None:
        if step.verb is Verb.BARRIER and step.source is Pipe.ALL:
            self._hold(step, Pipe.S, self.cycles)
        elif Pipe.ALL in (step.source, step.sink):
            return
        elif step.verb is Verb.BARRIER:
            self._hold(step, step.source, self._done[step.source])
        else:
            key = (step.source, step.sink, step.id) if step.verb in (Verb.SET, Verb.WAIT) else step.id
            if step.verb in (Verb.SET, Verb.UNLOCK):
                time = max(self._done[step.source], self._reached(step.source))
                self._signals[key] = Signal(step, time, self._last.get(step.source))
            elif signal := self._signals.pop(key, None):
                self._hold(step, step.sink, signal.time + FLAG_CYCLES, signal)
