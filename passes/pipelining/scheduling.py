"""Reorders each body's nodes by list scheduling, within the memory that is spare.

A pipe's queue is as long as need be, so what counts is the order within each pipe, and that transfers are issued
before the scalar pipe stalls. On A3, independent vector ops that stand together share one barrier.
"""

from __future__ import annotations

from itertools import accumulate

from ptopass.analysis.costs import step_cost
from ptopass.analysis.program import Body, Node, Step
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.passes.pipelining.occupancy import Occupancy
from ptopass.passes.pipelining.order import Order
from ptopass.target import PIPES, Pipe, Space, has_barrier
from ptopass.target.chip import CHAIN_BYTES
from ptopass.target.costs import ISSUE_CYCLES, Cost, Table

_WINDOW = 96
"""How far a node may move up, which keeps the work linear."""

_LOOP_CYCLES = 1000
"""A loop or a branch counts as one long step."""


def schedule(kernel: Kernel) -> None:
    order, occupancy = Order(kernel), Occupancy(kernel)
    local: dict[Body, list[Web]] = {}
    for web, ((begin, end), _) in occupancy.claims.items():
        body = web.body
        if body.nodes[0].order < begin and end <= body.nodes[-1].order:
            local.setdefault(body, []).append(web)
    bodies = [kernel.program.body, *(body for node in kernel.program.body.walk() for body in node.bodies)]
    # Inner bodies go first, since what they spend is not there for the body around them.
    for body in reversed(bodies):
        if len(body.nodes) > 3 and not body.idle:
            nodes = _Scheduler(kernel, body, order.predecessors(body), occupancy, local.get(body, [])).run()
            kernel.note("ops reordered", sum(new is not old for new, old in zip(nodes, body.nodes[1:-1], strict=True)))
            body.nodes[1:-1] = nodes
    kernel.renumber()


class _Scheduler:
    def __init__(
        self, kernel: Kernel, body: Body, before: dict[Node, set[Node]], occupancy: Occupancy, local: list[Web]
    ) -> None:
        self.kernel, self.body, self.before, self.occupancy = kernel, body, before, occupancy
        self.nodes = body.nodes[1:-1]
        if self.nodes[-1].op and self.nodes[-1].op.name == "scf.condition":
            before[self.nodes[-1]] = set(self.nodes[:-1])
        self.index = {node: index for index, node in enumerate(self.nodes)}
        self.after: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for earlier in before[node]:
                self.after[earlier].append(node)
        self.pipe = {node: node.effects.pipe if node.effects else None for node in self.nodes}
        self.cost = {node: _cost(node) for node in self.nodes}
        self.self_ordered = not has_barrier(kernel.program.arch, Pipe.V)
        self.height: dict[Node, float] = {}
        for node in reversed(self.nodes):
            rest = (self.height[later] + self._delay(node, later) for later in self.after[node])
            self.height[node] = self.cost[node].busy + max(rest, default=self.cost[node].latency)
        self.free = [0.0] * len(PIPES)
        self.end: dict[Node, float] = {}
        self.arrival: dict[Node, float] = dict.fromkeys(self.nodes, 0.0)
        self._pressure = _Pressure(body, self.index, occupancy, local)

    def run(self) -> list[Node]:
        waiting = {node: len(self.before[node]) for node in self.nodes}
        ready: list[Node] = []
        result: list[Node] = []
        first = admitted = 0
        while first < len(self.nodes):
            while admitted < min(first + _WINDOW, len(self.nodes)):
                ready += [self.nodes[admitted]] * (not waiting[self.nodes[admitted]])
                admitted += 1
            ready.sort(key=self._urgency)
            node = next(node for node in ready if self._pressure.allows(node, first))
            ready.remove(node)
            result.append(node)
            self._pressure.place(node)
            self._issue(node)
            for later in self.after[node]:
                waiting[later] -= 1
                self.arrival[later] = max(self.arrival[later], self.end[node] + self._delay(node, later))
                if not waiting[later] and self.index[later] < admitted:
                    ready.append(later)
            while first < len(self.nodes) and self.nodes[first] in self.end:
                first += 1
        self._pressure.settle()
        return self._with_stores_last(result) if self.body.depth else result

    def _delay(self, earlier: Node, later: Node) -> float:
        if self.pipe[earlier] is self.pipe[later] and self.pipe[later] in (Pipe.V, Pipe.M):
            assert isinstance(earlier, Step)
            large = bool(earlier.uses) and earlier.uses[0].footprint.region.run >= CHAIN_BYTES
            if self.self_ordered or large:
                return 0
        return self.cost[earlier].latency

    def _urgency(self, node: Node) -> tuple[float, bool, float, int]:
        pipe, start = self.pipe[node], self.arrival[node]
        if node.bodies:
            # Whatever is ready may as well be under way while it runs.
            return max(start, *self.free), True, 0, self.index[node]
        computes = pipe in (Pipe.S, Pipe.V, Pipe.M)
        start = max(start, self.free[pipe if computes and pipe else Pipe.S])
        return (
            max(start, self.free[Pipe.S]),
            pipe is Pipe.S and self.cost[node].busy > 1,
            -self.height[node],
            self.index[node],
        )

    def _issue(self, node: Node) -> None:
        pipe, free = self.pipe[node], self.free
        if node.bodies:
            self.end[node] = max(self.arrival[node], *free) + self.cost[node].busy
            free[:] = [self.end[node]] * len(free)
            return
        free[Pipe.S] += ISSUE_CYCLES
        lane = pipe or Pipe.S
        self.end[node] = free[lane] = max(free[lane], free[Pipe.S], self.arrival[node]) + self.cost[node].busy

    def _with_stores_last(self, nodes: list[Node]) -> list[Node]:
        """In a loop, stores that stand together can share their flags, which leaves ids for deeper rings."""
        late: list[Node] = []
        for node in reversed(nodes):
            if node.bodies or len(late) >= _WINDOW:
                break
            if self.pipe[node] is Pipe.MTE3:
                if not all(later in late for later in self.after[node]) or not self._pressure.may_linger(node):
                    break
                late.append(node)
        return [node for node in nodes if node not in late] + late[::-1]


def _cost(node: Node) -> Cost:
    if isinstance(node, Step):
        return step_cost(node, Table.FLAT) if node.effects else Cost(0, 0)
    return Cost(0 if all(body.idle for body in node.bodies) else _LOOP_CYCLES, 0)


class _Pressure:
    """Lets a node move up only if the original order could still be finished in the memory that is left."""

    def __init__(self, body: Body, index: dict[Node, int], occupancy: Occupancy, local: list[Web]) -> None:
        self.body, self.index, self.occupancy = body, index, occupancy
        self.touched: dict[Node, list[Web]] = {node: [] for node in index}
        self.born: dict[Web, int] = {}
        self.left: dict[Web, int] = {}
        for web in local:
            holders = {body.holder_of(use.step) for use in web.uses}
            self.born[web], self.left[web] = min(index[node] for node in holders if node), len(holders)
            for node in holders:
                assert node is not None
                self.touched[node].append(web)
        self.spare: dict[Space, list[int]] = {}
        for space in {web.space for web in local}:
            used = occupancy.used[space]
            peaks = [max(used[node.order : node.last_order + 1]) for node in index]
            self.spare[space] = [occupancy.room[space] - peak for peak in accumulate(reversed(peaks), max)][::-1]
        self.early: set[Web] = set()
        self.open: set[Web] = set()
        self.spent = dict.fromkeys(self.spare, 0)

    def allows(self, node: Node, first: int) -> bool:
        if self.index[node] == first:
            return True
        if not all(body.idle for body in node.bodies):
            return False
        self.early = {web for web in self.early if self.born[web] >= first}
        new = [web for web in self.touched[node] if web not in self.open]
        for space in {web.space for web in new}:
            wanted = sum(web.size for web in (*self.early, *new) if web.space is space)
            if wanted > self.spare[space][first] * _SHARE:
                return False
            self.spent[space] = max(self.spent[space], wanted)
        return True

    def place(self, node: Node) -> None:
        for web in self.touched[node]:
            if web not in self.open:
                self.open.add(web)
                self.early.add(web)
            self.left[web] -= 1
            if not self.left[web]:
                self.early.discard(web)

    def may_linger(self, node: Node) -> bool:
        for web in self.touched[node]:
            self.spent[web.space] += web.size
            if self.spent[web.space] > self.spare[web.space][0] * _SHARE:
                return False
        return True

    def settle(self) -> None:
        begin, end = self.body.nodes[0].order, self.body.nodes[-1].order
        for space, nbytes in self.spent.items():
            used = self.occupancy.used[space]
            used[begin:end] = [each + nbytes for each in used[begin:end]]


_SHARE = 0.75
"""Of the spare memory; the rest makes up for what placement loses to gaps."""
