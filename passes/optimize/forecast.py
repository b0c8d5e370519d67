"""One pass through a function with the flow of data as the only order: how long tiles are held, and pipes busy.

    for: tload -> %x (80 busy, 420 latency); texp %x -> %y (40); tstore %y (60)

has an initiation interval of 80, and holds %x for 573 cycles, so it takes 8 slots of %x to start every 80 cycles.
"""

from __future__ import annotations

from xdsl.dialects.builtin import IntegerAttr

from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.liveness import Buffer, Liveness
from ptopass.analysis.program import Body, Branch, Instruction, Loop
from ptopass.target import EVENT_IDS, PIPES, Pipe, has_barrier
from ptopass.target.costs import Case
from ptopass.target.timer import Timer

UNROLLED = "pto.unrolled"
"""On a loop: how many iterations of the input's loop one of its own is."""

PEELED = "pto.peeled"
"""On a loop: one iteration of the input's loop runs outside it."""

USUAL_TRIP_COUNT = 48


def assumed_trip_count(loop: Loop, unknown: int = USUAL_TRIP_COUNT) -> int:
    """`unknown` is that of a loop of the input whose bounds do not tell."""
    factor = loop.op.attributes.get(UNROLLED)
    usual = unknown // (factor.value.data if isinstance(factor, IntegerAttr) else 1) - (PEELED in loop.op.attributes)
    if loop.max_trip_count < EVENT_IDS:
        usual = min(usual, int(loop.max_trip_count + 1) // 2)
    return int(min(loop.max_trip_count, max(usual, loop.min_trip_count)))


class Forecast:
    def __init__(self, liveness: Liveness, case: Case) -> None:
        self._liveness, self._timer = liveness, Timer(case)
        self._work: dict[Body, list[float]] = {}
        self._written: dict[Buffer | None, float] = {}
        self._times: dict[Instruction, tuple[float, float]] = {}
        """When each starts, and when its result is there."""
        self._repeated: dict[Loop, float] = {}
        self._walk(liveness.program.body)

    def interval(self, loop: Loop) -> float:
        """The cycles from one iteration to the next that its busiest pipe allows."""
        return max(1.0, *self._work[loop.inner])

    def held(self, buffer: Buffer) -> float:
        """From its first write to its last read, if that write were not made until it is needed."""
        pipe, loop = min(buffer.origins, key=lambda access: access.instruction.order).effects.pipe, buffer.body.loop
        own = [self._span(access.instruction, loop) for access in buffer.origins if access.effects.pipe is pipe]
        others = [self._span(access.instruction, loop) for access in buffer.origins if access.effects.pipe is not pipe]
        spans = (max(end for _, end in times) - min(start for start, _ in times) for times in (own, others))
        return max(1.0, sum(spans))  # After a deep nest the clock is so far on that a short span rounds to nothing.

    def _walk(self, body: Body) -> list[float]:
        work, overheads = self._work.setdefault(body, [0.0] * len(self._timer.work)), self._timer.overheads
        for node in body.nodes:
            more = None
            if isinstance(node, Instruction) and node.effects:
                work[node.effects.pipe] += self._run(node)
                work[Pipe.S] += overheads.issue + overheads.sync
            elif isinstance(node, Branch):
                more = [max(cycles) for cycles in zip(*map(self._walk, node.bodies), strict=True)]
            elif isinstance(node, Loop):
                once, count = self._walk(node.inner), assumed_trip_count(node)
                more = [cycles * count for cycles in once]
                self._repeated[node] = max(once) * max(0, count - 1)
                for pipe in PIPES[1:]:
                    self._timer.hold(pipe, self._timer.free[pipe] + self._repeated[node] * bool(once[pipe]))
            if more:
                work[:] = map(sum, zip(work, more, strict=True))
        return work

    def _run(self, instruction: Instruction) -> float:
        assert instruction.effects is not None
        arch, timer, buffer_of = self._liveness.program.arch, self._timer, self._liveness.buffer_of
        pipe, cost = instruction.effects.pipe, instruction_cost(instruction, arch, timer.case)
        inputs = (
            self._written.get(buffer_of.get(each), 0) for each in instruction.accesses if each.role.reads and each.tile
        )
        timer.run(pipe, cost, after=max(inputs, default=0))
        end = timer.free[pipe]
        self._times[instruction] = (end - cost.busy, end + cost.latency)
        for access in instruction.accesses:
            if access.role.writes and access.tile:
                self._written[buffer_of.get(access)] = end + cost.latency * (
                    pipe is not Pipe.V or has_barrier(arch, pipe)
                )
        return cost.busy

    def _span(self, instruction: Instruction, around: Loop | None) -> tuple[float, float]:
        """From its first run to its last, within one iteration of a loop."""
        (start, end), loop = self._times[instruction], instruction.body.loop
        while loop and loop is not around:
            end, loop = end + self._repeated[loop], loop.body.loop
        return start, end
