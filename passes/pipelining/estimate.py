"""One pass through a kernel with data flow as the only constraint: how long tiles are occupied, and pipes busy."""

from __future__ import annotations

from xdsl.dialects.builtin import IntegerAttr

from ptopass.analysis.costs import step_cost
from ptopass.analysis.program import Body, Branch, Loop, Step
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.target import EVENT_IDS, PIPES, Pipe, has_barrier
from ptopass.target.costs import ISSUE_CYCLES, Table

UNROLLED = "pto.unrolled"
"""On a loop: how many trips of the input's loop one of its own is."""

_UNKNOWN_TRIPS = 48
_ISSUED_PER_STEP = 1.5 * ISSUE_CYCLES
"""The op, and its share of the flags."""


def assumed_trips(loop: Loop) -> int:
    factor = loop.op.attributes.get(UNROLLED)
    usual = _UNKNOWN_TRIPS // (factor.value.data if isinstance(factor, IntegerAttr) else 1)
    if loop.most_trips < EVENT_IDS:
        usual = int(loop.most_trips + 1) // 2
    return int(min(loop.most_trips, max(usual, loop.least_trips)))


class Estimate:
    def __init__(self, kernel: Kernel, table: Table) -> None:
        self._kernel, self._table = kernel, table
        self._work: dict[Body, list[float]] = {}
        self._free = [0.0] * len(PIPES)
        self._written: dict[Web | None, float] = {}
        self._times: dict[Step, tuple[float, float]] = {}
        """When each starts, and when its result is there."""
        self._repeated: dict[Loop, float] = {}
        self._walk(kernel.program.body)

    def interval(self, loop: Loop) -> float:
        return max(1.0, *self._work[loop.inner])

    def occupied(self, web: Web) -> float:
        """From its first write to its last read, if that write were not made until it is needed."""
        pipe = min(web.uses, key=lambda use: use.step.order).effects.pipe
        loop = web.body.loop
        own = [self._span(use.step, loop) for use in web.uses if use.effects.pipe is pipe]
        others = [self._span(use.step, loop) for use in web.uses if use.effects.pipe is not pipe]
        return sum(max(end for _, end in times) - min(start for start, _ in times) for times in (own, others))

    def _walk(self, body: Body) -> list[float]:
        work = self._work[body] = [0.0] * len(PIPES)
        for node in body.nodes:
            more = None
            if isinstance(node, Step) and node.effects:
                work[node.effects.pipe] += self._run(node)
                work[Pipe.S] += _ISSUED_PER_STEP
            elif isinstance(node, Branch):
                arms = [self._walk(arm) for arm in node.bodies]
                more = [max(cycles) for cycles in zip(*arms, strict=True)]
            elif isinstance(node, Loop):
                once, trips = self._walk(node.inner), assumed_trips(node)
                more = [cycles * trips for cycles in once]
                self._repeat(node, max(once) * max(0, trips - 1))
            if more:
                work[:] = map(sum, zip(work, more, strict=True))
        return work

    def _run(self, step: Step) -> float:
        assert step.effects is not None
        pipe, cost, web_of = step.effects.pipe, step_cost(step, self._table), self._kernel.web_of
        start = max(
            self._free[pipe],
            0,
            *(self._written.get(web_of.get(use), 0) for use in step.uses if use.role.reads and use.tile),
        )
        exposed = pipe is not Pipe.V or has_barrier(self._kernel.program.arch, pipe)
        self._free[pipe] = start + cost.busy
        self._times[step] = (start, start + cost.busy + cost.latency)
        for use in step.uses:
            if use.role.writes:
                self._written[web_of.get(use)] = start + cost.busy + cost.latency * exposed
        return cost.busy

    def _repeat(self, loop: Loop, cycles: float) -> None:
        """Adds the loop's other trips."""
        for pipe, busy in enumerate(self._work[loop.inner]):
            self._free[pipe] += cycles if busy and pipe else 0
        self._repeated[loop] = cycles

    def _span(self, step: Step, around: Loop | None) -> tuple[float, float]:
        """From the step's first run to its last, within one trip of a loop."""
        (start, end), loop = self._times[step], step.body.loop
        while loop and loop is not around:
            end, loop = end + self._repeated[loop], loop.body.loop
        return start, end
