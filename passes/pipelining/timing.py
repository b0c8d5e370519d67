"""The modelled cycles of a function with its sync planned, for choosing between versions of it.

Where the input decides, loops run a middling number of trips and branches take the arm with more work.
"""

from __future__ import annotations

from collections import deque

from xdsl.dialects import arith

from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.program import Body, Branch, Instruction, Loop, Node
from ptopass.dialects import pto
from ptopass.passes.pipelining.estimate import assumed_trips
from ptopass.passes.sync.flags import Barrier, Channel, Plan, Set, Wait
from ptopass.target import PIPES, Pipe
from ptopass.target.costs import OVERHEADS, Case, Cost

_TRIPS_BY_HEIGHT = (16, 4, 3, 2)
"""The trips that are run, for a loop with no, one, two or three levels of loops inside. The rest is extrapolated."""


class Timing:
    def __init__(self, plan: Plan, footprints: Footprints, table: Case) -> None:
        self._footprints, self._overheads = footprints, OVERHEADS[table]
        self._costs: dict[Node, Cost] = {
            instruction: instruction_cost(instruction, plan.program.arch, table)
            for instruction in plan.program.instructions
        }
        self._ready, self._done = [0.0] * len(PIPES), [0.0] * len(PIPES)
        self._flags: dict[Channel, deque[float]] = {channel: deque() for channel in plan.channels}
        self._work: dict[Body, float] = {}
        self._heights: dict[Body, int] = {}
        self._arms: dict[Branch, tuple[Body, Body]] = {}
        self._measure(plan.program.body)
        self._run(plan.program.body, first=True)
        self.cycles = self._now()

    def _measure(self, body: Body) -> None:
        work, height = 0.0, 0
        for node in body.nodes:
            for inner in node.bodies:
                self._measure(inner)
                height = max(height, self._heights[inner] + isinstance(node, Loop))
            if isinstance(node, Loop):
                work += self._work[node.inner] * assumed_trips(node)
            elif isinstance(node, Branch):
                usual, taken = max(node.bodies, key=self._work.__getitem__), node.on_first_iteration
                test = node.op.operands[0].owner
                once = taken is not None and isinstance(test, arith.CmpiOp) and test.predicate.value.data <= 1  # eq, ne
                self._arms[node] = (node.bodies[not taken], node.bodies[bool(taken)]) if once else (usual, usual)
                work += self._work[usual]
            elif node in self._costs:
                work += sum(self._costs[node])
        self._work[body], self._heights[body] = work, height

    def _now(self) -> float:
        return max(*self._ready, *self._done)

    def _run(self, body: Body, first: bool) -> None:
        ready, done = self._ready, self._done
        for node in body.nodes:
            if node.effects:
                pipe, (busy, latency, _) = node.effects.pipe, self._costs[node]
                if node.effects.drains or len(node.effects.starts) > 1:
                    self._barrier(Pipe.ALL)
                ready[0] += self._overheads.issue
                ready[pipe] = max(ready[pipe], ready[0]) + busy
                done[pipe] = max(done[pipe], ready[pipe] + latency)
            elif isinstance(node, Set | Wait):
                self._flag(node)
            elif isinstance(node, Barrier):
                self._barrier(node.pipe if node.other is None else Pipe.ALL)
            elif isinstance(node, Branch):
                self._run(self._arms[node][not first], first)
            elif isinstance(node, Loop):
                self._loop(node)
            elif isinstance(node, Instruction) and isinstance(node.op, pto.BarrierOp):
                self._barrier(node.op.pipe)

    def _flag(self, node: Set | Wait) -> None:
        channel, ready = node.channel, self._ready
        at_ends = node is channel.seed or node is channel.drain
        for member in channel.members if at_ends else (channel,):
            flags = self._flags[member]
            for _ in range(member.distance if at_ends else 1):
                ready[0] += self._overheads.sync
                if isinstance(node, Set):
                    flags.append(max(self._done[channel.source], ready[channel.source], ready[0]))
                elif flags:
                    ready[channel.sink] = max(ready[channel.sink], flags.popleft() + self._overheads.flag)

    def _barrier(self, pipe: Pipe) -> None:
        self._ready[0] += self._overheads.sync
        if pipe is Pipe.ALL:
            self._ready[0] = self._now()
        else:
            self._ready[pipe] = max(self._ready[pipe], self._done[pipe])

    def _loop(self, loop: Loop) -> None:
        trips, height = assumed_trips(loop), self._heights[loop.inner]
        run = min(trips, _TRIPS_BY_HEIGHT[height] if height < len(_TRIPS_BY_HEIGHT) else 1)
        times = [(list(self._ready), list(self._done))]
        for trip in range(run):
            self._run(loop.inner, first=not trip)
            times.append((list(self._ready), list(self._done)))
        if run < trips:
            (_, then), (_, now) = times[run // 2], times[run]
            skipped = (trips - run) / (run - run // 2)
            gains = [(after - before) * skipped for before, after in zip(then, now, strict=True)]
            gains[0] = (times[run][0][0] - times[run // 2][0][0]) * skipped
            # The pipes that take part are tied to each other by the loop's flags.
            gain = max(gains)
            for pipe, own in enumerate(gains):
                shift = gain if own and pipe else own
                self._ready[pipe] += shift
                self._done[pipe] += shift
            for channel, flags in self._flags.items():
                if flags and loop.inner.holds(channel.home):
                    self._flags[channel] = deque(time + gain for time in flags)
