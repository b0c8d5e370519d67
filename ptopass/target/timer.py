"""The one timer: a core's pipes, each of which works in order, behind a scalar pipe that issues everything.

    timer.run(Pipe.MTE2, Cost(busy=100, latency=420))    issued at 4, done at 524
    timer.wait(Pipe.V, timer.set(Pipe.MTE2))             V may go on at 532
    timer.run(Pipe.V, Cost(busy=16, latency=33))         done at 581, which is timer.cycles

The machine drives it with what a run issues, and `-O2` with what it expects to be issued.
"""

from collections.abc import Hashable

from ptopass.target.chip import PIPES, Pipe
from ptopass.target.costs import CACHED_OPS, OVERHEADS, Case, Cost

_S = Pipe.S


class Timer:
    def __init__(self, case: Case) -> None:
        self.case, self.overheads = case, OVERHEADS[case]
        self.free = [0.0] * len(PIPES)
        """When each pipe can start on more."""
        self.done = [0.0] * len(PIPES)
        """When the results of each pipe's work so far can be used."""
        self.work = [0.0] * len(PIPES)
        """The cycles for which each pipe has been busy."""
        self.traffic = 0.0
        self._fetched: dict[Hashable, int] = {}
        self._fetches = 0

    @property
    def now(self) -> float:
        """When all that was issued is done."""
        return max(*self.free, *self.done)

    @property
    def cycles(self) -> float:
        """Of a kernel that ends here."""
        return self.overheads.launch + max(self.now, self.traffic)

    def reached(self, pipe: Pipe) -> float:
        """When the pipe would come to an instruction that is issued now."""
        return max(self.free[pipe], self.free[_S])

    def fetch(self, op: Hashable) -> None:
        """Before each op, if the instruction cache is to be priced."""
        if self._fetches - self._fetched.get(op, -CACHED_OPS) >= CACHED_OPS:
            self._fetches = self._fetched[op] = self._fetches + 1
            self.free[_S] += self.overheads.fetch

    def run(self, pipe: Pipe, cost: Cost, after: float = 0.0) -> float:
        """Issues an op that starts no sooner than `after`. Returns when its result can be used."""
        free, (busy, latency, traffic) = self.free, cost
        issued = free[_S] = free[_S] + (self.overheads.issue if pipe else 1)
        end = free[pipe] = max(free[pipe], issued, after) + busy
        self.work[pipe] += busy
        self.traffic += traffic
        done = self.done[pipe] = max(self.done[pipe], end + latency)
        return done

    def set(self, source: Pipe) -> float:
        """Issues a set. Returns when its flag goes up."""
        self.free[_S] += self.overheads.sync
        return max(self.done[source], self.free[source], self.free[_S])

    def wait(self, sink: Pipe, raised: float) -> None:
        self.free[_S] += self.overheads.sync
        self.hold(sink, raised + self.overheads.flag)

    def barrier(self, pipe: Pipe) -> None:
        self.free[_S] += self.overheads.sync
        if pipe is Pipe.ALL:
            self.hold(_S, self.now)
        else:
            self.hold(pipe, self.done[pipe])

    def skip(self, cycles: list[float], traffic: float) -> None:
        """Lets that many cycles of more of the same pass on each pipe."""
        for pipe, count in enumerate(cycles):
            self.free[pipe] += count
            self.done[pipe] += count
        self.traffic += traffic

    def hold(self, pipe: Pipe, until: float) -> None:
        if until > self.free[pipe]:
            self.free[pipe] = until
