"""One pass through a kernel with data flow as the only constraint: how long tiles are occupied, and pipes busy."""

from __future__ import annotations

from xdsl.dialects.builtin import IntegerAttr

from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.program import Body, Branch, Instruction, Loop
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.target import EVENT_IDS, PIPES, Pipe, has_barrier
from ptopass.target.costs import Case

UNROLLED = "pto.unrolled"
"""On a loop: how many trips of the input's loop one of its own is."""

_UNKNOWN_TRIPS = 48
_ISSUED_PER_STEP = 6
"""The op, and its share of the flags."""


def assumed_trips(loop: Loop) -> int:
    factor = loop.op.attributes.get(UNROLLED)
    usual = _UNKNOWN_TRIPS // (factor.value.data if isinstance(factor, IntegerAttr) else 1)
    if loop.max_trip_count < EVENT_IDS:
        usual = int(loop.max_trip_count + 1) // 2
    return int(min(loop.max_trip_count, max(usual, loop.min_trip_count)))


class Estimate:
    def __init__(self, kernel: Kernel, table: Case) -> None:
        self._kernel, self._table = kernel, table
        self._work: dict[Body, list[float]] = {}
        self._free = [0.0] * len(PIPES)
        self._written: dict[Web | None, float] = {}
        self._times: dict[Instruction, tuple[float, float]] = {}
        """When each starts, and when its result is there."""
        self._repeated: dict[Loop, float] = {}
        self._walk(kernel.program.body)

    def interval(self, loop: Loop) -> float:
        return max(1.0, *self._work[loop.inner])

    def occupied(self, web: Web) -> float:
        """From its first write to its last read, if that write were not made until it is needed."""
        pipe = min(web.accesses, key=lambda access: access.instruction.order).effects.pipe
        loop = web.body.loop
        own = [self._span(access.instruction, loop) for access in web.accesses if access.effects.pipe is pipe]
        others = [self._span(access.instruction, loop) for access in web.accesses if access.effects.pipe is not pipe]
        return sum(max(end for _, end in times) - min(start for start, _ in times) for times in (own, others))

    def _walk(self, body: Body) -> list[float]:
        work = self._work[body] = [0.0] * len(PIPES)
        for node in body.nodes:
            more = None
            if isinstance(node, Instruction) and node.effects:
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

    def _run(self, instruction: Instruction) -> float:
        assert instruction.effects is not None
        pipe, cost, web_of = (
            instruction.effects.pipe,
            instruction_cost(instruction, self._kernel.program.arch, self._table),
            self._kernel.web_of,
        )
        start = max(
            self._free[pipe],
            0,
            *(
                self._written.get(web_of.get(access), 0)
                for access in instruction.accesses
                if access.role.reads and access.tile
            ),
        )
        exposed = pipe is not Pipe.V or has_barrier(self._kernel.program.arch, pipe)
        self._free[pipe] = start + cost.busy
        self._times[instruction] = (start, start + cost.busy + cost.latency)
        for access in instruction.accesses:
            if access.role.writes:
                self._written[web_of.get(access)] = start + cost.busy + cost.latency * exposed
        return cost.busy

    def _repeat(self, loop: Loop, cycles: float) -> None:
        """Adds the loop's other trips."""
        for pipe, busy in enumerate(self._work[loop.inner]):
            self._free[pipe] += cycles if busy and pipe else 0
        self._repeated[loop] = cycles

    def _span(self, instruction: Instruction, around: Loop | None) -> tuple[float, float]:
        """From the instruction's first run to its last, within one trip of a loop."""
        (start, end), loop = self._times[instruction], instruction.body.loop
        while loop and loop is not around:
            end, loop = end + self._repeated[loop], loop.body.loop
        return start, end
