"""The modelled cycles of a function with its sync planned, for choosing between versions of it.

Where the input decides, loops run a middling number of iterations and branches take the arm with more work. The first
iterations of a loop are timed, and the rest are taken to follow at the same pace.
"""

from __future__ import annotations

from collections import deque

from xdsl.dialects import arith
from xdsl.ir import Operation

from ptopass.analysis.costs import cache_line, instruction_cost
from ptopass.analysis.dependences import Dependences
from ptopass.analysis.linear import Atom
from ptopass.analysis.memory_ssa import Purpose
from ptopass.analysis.program import Body, Branch, Instruction, Loop, Node, Program
from ptopass.dialects import pto
from ptopass.passes.optimize.forecast import assumed_trip_count
from ptopass.passes.sync.flags import Barrier, Channel, Plan, Set, Wait
from ptopass.passes.sync.planning import plan_sync
from ptopass.target import PIPES, Pipe
from ptopass.target.costs import Case, Cost
from ptopass.target.timer import Timer

_TIMED_BY_HEIGHT = (16, 4, 3, 2)
"""The iterations that are timed, for a loop with no, one, two or three levels of loops inside."""


def price(program: Program) -> tuple[float, ...]:
    """Under each `Case`."""
    plan = plan_sync(Dependences(program, Purpose.SYNC))
    return tuple(max(1.0, _Rehearsal(plan, case).timer.cycles) for case in Case)


class _Rehearsal:
    def __init__(self, plan: Plan, case: Case) -> None:
        program, self.timer = plan.program, Timer(case)
        self._costs: dict[Node, Cost] = {
            each: instruction_cost(each, program.arch, case) for each in program.instructions
        }
        self._flags: dict[Channel, deque[float]] = {channel: deque() for channel in plan.channels}
        self._written: dict[tuple[Pipe, Pipe], deque[float]] = {}
        self._work: dict[Body, float] = {}
        self._heights: dict[Body, int] = {}
        self._arms: dict[Branch, tuple[Body, Body]] = {}
        """The one that the first iteration takes, and the one that the others do."""
        self._iterations: dict[Atom, int] = {}
        self._cached: set[object] = {None}
        self._measure(program.body)
        self._run(program.body, first=True)

    def _measure(self, body: Body) -> None:
        work, height = 0.0, 0
        for node in body.nodes:
            for inner in node.bodies:
                self._measure(inner)
                height = max(height, self._heights[inner] + isinstance(node, Loop))
            if isinstance(node, Loop):
                work += self._work[node.inner] * assumed_trip_count(node)
            elif isinstance(node, Branch):
                usual, taken = max(node.bodies, key=self._work.__getitem__), node.on_first_iteration
                test = node.op.operands[0].owner
                once = taken is not None and isinstance(test, arith.CmpiOp) and test.predicate.value.data <= 1  # eq, ne
                self._arms[node] = (node.bodies[not taken], node.bodies[bool(taken)]) if once else (usual, usual)
                work += self._work[usual]
            elif node in self._costs:
                work += self._costs[node].busy + self._costs[node].latency
        self._work[body], self._heights[body] = work, height

    def _run(self, body: Body, first: bool) -> None:
        timer = self.timer
        for node in body.nodes:
            if node.effects:
                if node.effects.drains or len(node.effects.starts) > 1:
                    timer.barrier(Pipe.ALL)
                timer.fetch(node)
                timer.run(node.effects.pipe, self._load(node) if node.effects.cached else self._costs[node])
            elif isinstance(node, Set | Wait):
                self._flag(node)
            elif isinstance(node, Barrier):
                timer.barrier(node.pipe if node.other is None else Pipe.ALL)
            elif isinstance(node, Branch):
                self._run(self._arms[node][not first], first)
            elif isinstance(node, Loop):
                self._loop(node)
            elif isinstance(node, Instruction):
                self._written_sync(node.op)

    def _written_sync(self, op: Operation) -> None:
        """Flags between two pipes are taken to be awaited in the order in which they are set, whatever their ids."""
        if isinstance(op, pto.BarrierOp):
            self.timer.barrier(op.pipe)
        elif isinstance(op, pto.FlagOp):
            flags = self._written.setdefault((op.source, op.sink), deque())
            if op.sets:
                flags.append(self.timer.set(op.source))
            elif flags:
                self.timer.wait(op.sink, flags.popleft())

    def _load(self, node: Node) -> Cost:
        assert isinstance(node, Instruction)
        if (line := cache_line(node, self._iterations)) in self._cached:
            return self._costs[node]
        self._cached.add(line)
        return Cost(self.timer.overheads.line)

    def _flag(self, node: Set | Wait) -> None:
        channel = node.channel
        at_ends = node is channel.seed or node is channel.drain
        for member in channel.members if at_ends else (channel,):
            flags = self._flags[member]
            for _ in range(member.distance if at_ends else 1):
                if isinstance(node, Set):
                    flags.append(self.timer.set(channel.source))
                elif flags:
                    self.timer.wait(channel.sink, flags.popleft())

    def _loop(self, loop: Loop) -> None:
        count, height, timer = assumed_trip_count(loop), self._heights[loop.inner], self.timer
        timed = min(count, _TIMED_BY_HEIGHT[height] if height < len(_TIMED_BY_HEIGHT) else 1)
        for iteration in range(timed):
            if iteration == timed // 2:
                done, traffic = list(timer.done), timer.traffic
                done[Pipe.S] = timer.free[Pipe.S]
            if loop.induction:
                self._iterations[loop.induction] = iteration
            self._run(loop.inner, first=not iteration)
        if timed == count:
            return
        skipped = (count - timed) / (timed - timed // 2)
        gains = [((timer.done if pipe else timer.free)[pipe] - done[pipe]) * skipped for pipe in PIPES]
        # The pipes that take part are tied to each other by the loop's flags.
        gain = max(gains)
        timer.skip(
            [gain if own and pipe else own for pipe, own in enumerate(gains)], (timer.traffic - traffic) * skipped
        )
        for channel, flags in self._flags.items():
            if flags and loop.inner.holds(channel.scope):
                self._flags[channel] = deque(time + gain for time in flags)
        self._written = {pipes: deque(time + gain for time in flags) for pipes, flags in self._written.items()}
