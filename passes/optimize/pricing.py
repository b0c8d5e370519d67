"""The modelled cycles of functions with their sync planned, for choosing between versions of them.

Where the input decides, loops run a middling number of iterations and branches take the arm with more work. The first
iterations of a loop are timed, and the rest are taken to follow at the same pace. The two ends of a FIFO are timed
together: a pop waits for its push.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Operation

from ptopass.analysis.costs import cache_line, instruction_cost
from ptopass.analysis.dependences import Dependences
from ptopass.analysis.linear import Atom
from ptopass.analysis.memory_ssa import Purpose
from ptopass.analysis.program import Body, Branch, Instruction, Loop, Node, Program
from ptopass.dialects import pto
from ptopass.passes.optimize.forecast import USUAL_TRIP_COUNT, assumed_trip_count
from ptopass.passes.sync.flags import Barrier, Channel, Plan, Set, Wait
from ptopass.passes.sync.planning import plan_sync
from ptopass.target import PIPES, Arch, Pipe
from ptopass.target.costs import Case, Cost
from ptopass.target.timer import Timer

_TIMED_BY_HEIGHT = (16, 4, 3, 2)
"""The iterations that are timed, for a loop with no, one, two or three levels of loops inside."""
_TIMED_EXCHANGES = (16, 3, 2)
"""The same for a loop with FIFO ops, counting only the loops around those, so that both cores time as many."""

_Ring = tuple[int, object]
"""A FIFO's direction and id."""


class Price(NamedTuple):
    cycles: tuple[float, ...]
    """Under each `Case`."""
    bounds: tuple[tuple[str, ...], ...]
    """What limits each core, under each `Case`."""
    issuing: float = 0
    """On a busy chip, the share of the time for which the scalar pipe still has ops to issue."""
    utilisation: float = 0
    """Alone, the share of the time for which the busiest pipe works."""


def planned(program: Program) -> Plan:
    return plan_sync(Dependences(program, Purpose.SYNC))


def price(plans: Sequence[Plan]) -> Price:
    """Of cores that run together."""
    runs = [_rehearse(plans, case, USUAL_TRIP_COUNT) for case in Case]
    cycles = tuple(max(1.0, *(timer.cycles for timer in timers)) for timers in runs)
    issuing = max((timer.free[Pipe.S] / max(1.0, timer.now, timer.traffic) for timer in runs[Case.BUSY]), default=0)
    utilisation = max((max(timer.work) for timer in runs[Case.ALONE]), default=0) / cycles[Case.ALONE]
    bounds = tuple(tuple(map(_bound, timers)) for timers in zip(*runs, strict=True))
    return Price(cycles, bounds, issuing, utilisation)


def short_run(plans: Sequence[Plan], trip_count: int) -> float:
    """The cycles alone, if each loop whose length the input decides runs that often."""
    return max(1.0, *(timer.cycles for timer in _rehearse(plans, Case.ALONE, trip_count)))


def _ring_of(fifo: pto.Fifo) -> _Ring:
    return fifo.direction, fifo.init.option("flag_base" if fifo.init.results else "id")


def _bound(timer: Timer) -> str:
    if timer.traffic >= max(1.0, timer.now):
        return "the chip's bandwidth"
    pipe = max(PIPES, key=timer.work.__getitem__)
    share = f"{pipe.name} works for {min(1.0, timer.work[pipe] / max(1.0, timer.now)):.0%} of the time"
    return share if 2 * timer.work[pipe] >= timer.now else f"latency, as {share}"


def _rehearse(plans: Sequence[Plan], case: Case, trip_count: int) -> list[Timer]:
    pushed: defaultdict[_Ring, deque[float]] = defaultdict(deque)
    cores = [_Rehearsal(plan, case, trip_count, pushed) for plan in plans]
    waiting: dict[Iterator[_Ring], _Ring | None] = {each.run(each.body, first=True): None for each in cores}
    while waiting:
        # If all wait, the guesses at their loops do not fit each other, and one goes on regardless.
        run = next((run for run, ring in waiting.items() if ring is None or pushed[ring]), next(iter(waiting)))
        if (ring := next(run, None)) is None:
            del waiting[run]
        else:
            waiting[run] = ring
    return [each.timer for each in cores]


class _Rehearsal:
    def __init__(self, plan: Plan, case: Case, trip_count: int, pushed: Mapping[_Ring, deque[float]]) -> None:
        program, self.body, self.timer = plan.program, plan.program.body, Timer(case)
        self._trip_count, self._pushed, self._arch = trip_count, pushed, program.arch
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
        self._rings: dict[Node, _Ring] = {
            each: _ring_of(pto.fifo_of(each.op))
            for each in program.instructions
            if isinstance(each.op, pto.PushOp | pto.PopOp)
        }
        self._measure(program.body)

    def _measure(self, body: Body) -> None:
        work, height = 0.0, 0
        for node in body.nodes:
            for inner in node.bodies:
                self._measure(inner)
                height = max(height, self._heights[inner] + isinstance(node, Loop))
            if isinstance(node, Loop):
                work += self._work[node.inner] * assumed_trip_count(node, self._trip_count)
            elif isinstance(node, Branch):
                usual, taken = max(node.bodies, key=self._work.__getitem__), node.on_first_iteration
                test = node.op.operands[0].owner
                once = taken is not None and isinstance(test, arith.CmpiOp) and test.predicate.value.data <= 1  # eq, ne
                self._arms[node] = (node.bodies[not taken], node.bodies[bool(taken)]) if once else (usual, usual)
                work += self._work[usual]
            elif node in self._costs:
                work += self._costs[node].busy + self._costs[node].latency
        self._work[body], self._heights[body] = work, height

    def run(self, body: Body, first: bool) -> Iterator[_Ring]:
        """Pauses before each pop whose tile has not been pushed."""
        timer = self.timer
        for node in body.nodes:
            if node.effects:
                if node.effects.drains or len(node.effects.starts) > 1:
                    timer.barrier(Pipe.ALL)
                timer.fetch(node)
                if node in self._rings:
                    yield from self._transfer(node, node.effects.pipe)
                else:
                    timer.run(node.effects.pipe, self._load(node) if node.effects.cached else self._costs[node])
            elif isinstance(node, Set | Wait):
                self._flag(node)
            elif isinstance(node, Barrier):
                timer.barrier(node.pipe if node.other is None else Pipe.ALL)
            elif isinstance(node, Branch):
                yield from self.run(self._arms[node][not first], first)
            elif isinstance(node, Loop):
                yield from self._loop(node)
            elif isinstance(node, Instruction):
                self._written_sync(node.op)

    def _transfer(self, node: Node, pipe: Pipe) -> Iterator[_Ring]:
        timer, tiles = self.timer, self._pushed[self._rings[node]]
        if isinstance(node.op, pto.PushOp):
            tiles.append(timer.run(pipe, self._costs[node]) + timer.overheads.signal)
            return
        if not tiles:
            yield self._rings[node]
        # On A3 the wait holds up the issue of everything.
        timer.hold(Pipe.S if self._arch is Arch.A3 else pipe, tiles.popleft() if tiles else 0)
        timer.run(pipe, self._costs[node])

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

    def _loop(self, loop: Loop) -> Iterator[_Ring]:
        count, height, timer = assumed_trip_count(loop, self._trip_count), self._heights[loop.inner], self.timer
        timed = min(count, _TIMED_BY_HEIGHT[height] if height < len(_TIMED_BY_HEIGHT) else 1)
        if depths := [each.body.depth - loop.inner.depth for each in self._rings if loop.inner.holds(each.body)]:
            timed = min(count, _TIMED_EXCHANGES[min(max(depths), 2)])
        for iteration in range(timed):
            if iteration == timed // 2:
                done, work, traffic = list(timer.done), list(timer.work), timer.traffic
                done[Pipe.S] = timer.free[Pipe.S]
            if loop.induction:
                self._iterations[loop.induction] = iteration
            yield from self.run(loop.inner, first=not iteration)
        if timed == count:
            return
        skipped = (count - timed) / (timed - timed // 2)
        gains = [((timer.done if pipe else timer.free)[pipe] - done[pipe]) * skipped for pipe in PIPES]
        # The pipes that take part are tied to each other by the loop's flags.
        gain = max(gains)
        timer.skip(
            [gain if own and pipe else own for pipe, own in enumerate(gains)], (timer.traffic - traffic) * skipped
        )
        timer.work[:] = (now + (now - before) * skipped for now, before in zip(timer.work, work, strict=True))
        for channel, flags in self._flags.items():
            if flags and loop.inner.holds(channel.scope):
                self._flags[channel] = deque(time + gain for time in flags)
        self._written = {pipes: deque(time + gain for time in flags) for pipes, flags in self._written.items()}
