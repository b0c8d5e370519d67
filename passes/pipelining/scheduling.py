"""Reorders each body's nodes by list scheduling, within the memory that is spare.

A pipe's queue is as long as need be, so what counts is the order within each pipe, and that transfers are issued
before the scalar pipe stalls. On A3, independent vector ops that stand together share one barrier.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.program import Body, Instruction, Loop, Node
from ptopass.dialects.pto import arch_of
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.passes.pipelining.occupancy import Occupancy
from ptopass.passes.pipelining.order import Order
from ptopass.passes.pipelining.pressure import Pressure
from ptopass.target import EVENT_IDS, PIPES, Pipe, Space, has_barrier
from ptopass.target.chip import CHAIN_BYTES
from ptopass.target.costs import Case

_WINDOW = 96
"""How far a node may move up, which keeps the work linear."""

_LOOP_CYCLES = 1000
_SMALL_STORE_CYCLES = 40


def schedule(kernel: Kernel) -> None:
    order, occupancy = Order(kernel), Occupancy(kernel)
    local: dict[Body, list[Web]] = {}
    for web, ((begin, end), _) in occupancy.claims.items():
        body: Body | None = web.body
        while body:
            if body.nodes[0].order < begin and end <= body.nodes[-1].order:
                local.setdefault(body, []).append(web)
            body = None if body.owner is None or isinstance(body.owner, Loop) else body.owner.body
    bodies = [kernel.program.body, *(body for node in kernel.program.body.walk() for body in node.bodies)]
    # Inner bodies go first, since what they spend is not there for the body around them.
    for body in reversed(bodies):
        if len(body.nodes) > 3 and not body.idle:
            nodes = _Scheduler(kernel, body, order.predecessors(body), occupancy, local.get(body, [])).best()
            kernel.note("ops reordered", sum(new is not old for new, old in zip(nodes, body.nodes[1:-1], strict=True)))
            body.nodes[1:-1] = nodes
    kernel.renumber()


class _Job(NamedTuple):
    """An instruction; or a branch, as one instruction on the pipe that it starts on."""

    pipe: Pipe | None
    """None for what holds a loop, which takes every pipe for a long time."""
    busy: float
    latency: float


def _job(node: Node) -> _Job:
    if isinstance(node, Instruction):
        return (
            _Job(node.effects.pipe, *instruction_cost(node, arch_of(node.op), Case.ALONE)[:2])
            if node.effects
            else _Job(Pipe.S, 0, 0)
        )
    inside = [inner for body in node.bodies for inner in body.walk()]
    jobs = [_job(inner) for inner in inside if inner.effects]
    if jobs and any(isinstance(each, Loop) for each in (node, *inside)):
        return _Job(None, _LOOP_CYCLES, 0)
    pipe = next((job.pipe for job in jobs if job.pipe is not Pipe.S), Pipe.S)
    latency = sum({job.pipe: job.latency for job in jobs}.values())
    return _Job(
        pipe, sum(j.busy for j in jobs if j.pipe is pipe), latency + sum(j.busy for j in jobs if j.pipe is not pipe)
    )


class _Scheduler:
    def __init__(
        self, kernel: Kernel, body: Body, before: dict[Node, set[Node]], occupancy: Occupancy, local: list[Web]
    ) -> None:
        self.body, self.before, self.nodes = body, before, body.nodes[1:-1]
        if self.nodes[-1].op and self.nodes[-1].op.name == "scf.condition":
            before[self.nodes[-1]] = set(self.nodes[:-1])
        self.index = {node: index for index, node in enumerate(self.nodes)}
        self.jobs = {node: _job(node) for node in self.nodes}
        self.self_ordered = not has_barrier(kernel.program.arch, Pipe.V)
        self.after: dict[Node, list[tuple[Node, float]]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for earlier in before[node]:
                self.after[earlier].append((node, self._delay(earlier, node)))
        self.pressure = Pressure(body, self.index, occupancy, local)

    def best(self) -> list[Node]:
        """The longest chain first hides latency; the text's order gets the first results on their way sooner."""
        height: dict[Node, float] = {}
        for node in reversed(self.nodes):
            rest = (height[later] + delay for later, delay in self.after[node])
            height[node] = self.jobs[node].busy + max(rest, default=self.jobs[node].latency)
        tries = [self._run(self.index), self._run({node: self.jobs[node].busy - height[node] for node in height})]
        _, nodes, self.pressure.spent = min(tries, key=lambda each: each[0])
        stores = [job for job in self.jobs.values() if job.pipe is Pipe.MTE3]
        if self.body.depth or sum(job.busy <= _SMALL_STORE_CYCLES for job in stores) > EVENT_IDS:
            nodes = self._with_stores_last(nodes)
        self.pressure.settle()
        return nodes

    def _run(self, priority: Mapping[Node, float]) -> tuple[float, list[Node], dict[Space, int]]:
        """When the last node finishes, the order, and the memory that it takes."""
        nodes, jobs, index, pressure = self.nodes, self.jobs, self.index, self.pressure
        free, arrival, finish = [0.0] * len(PIPES), dict.fromkeys(nodes, 0.0), 0.0
        waiting = {node: len(self.before[node]) for node in nodes}

        def urgency(node: Node) -> tuple[float, bool, float, int]:
            pipe, busy, _ = jobs[node]
            if pipe is None:
                # Whatever is ready may as well be under way while it runs.
                return max(arrival[node], *free), True, 0, index[node]
            start = max(arrival[node], free[Pipe.S], free[pipe] if pipe <= Pipe.M else 0)
            return start, pipe is Pipe.S and busy > 1, priority[node], index[node]

        def may_go(node: Node) -> bool:
            return index[node] == first or (jobs[node].pipe is not None and pressure.allows(node, first))

        pressure.restart()
        ready: list[Node] = []
        placed: dict[Node, None] = {}
        first = admitted = 0
        while first < len(nodes):
            while admitted < min(first + _WINDOW, len(nodes)):
                ready += [nodes[admitted]] * (not waiting[nodes[admitted]])
                admitted += 1
            ready.sort(key=urgency)
            ready.remove(node := next(filter(may_go, ready)))
            placed[node] = None
            pressure.place(node)
            pipe, busy, latency = jobs[node]
            if pipe is None:
                free[:] = [end := max(arrival[node], *free) + busy] * len(free)
            else:
                free[Pipe.S] += 4
                free[pipe] = end = max(free[pipe], free[Pipe.S], arrival[node]) + busy
            finish = max(finish, end + latency)
            for later, delay in self.after[node]:
                waiting[later] -= 1
                arrival[later] = max(arrival[later], end + delay)
                if not waiting[later] and index[later] < admitted:
                    ready.append(later)
            while first < len(nodes) and nodes[first] in placed:
                first += 1
        return finish, list(placed), pressure.spent

    def _delay(self, earlier: Node, later: Node) -> float:
        pipe, _, latency = self.jobs[earlier]
        if pipe is self.jobs[later].pipe and pipe in (Pipe.V, Pipe.M) and isinstance(earlier, Instruction):
            large = bool(earlier.accesses) and earlier.accesses[0].footprint.region.run >= CHAIN_BYTES
            return 0 if self.self_ordered or large else latency
        return latency

    def _with_stores_last(self, nodes: list[Node]) -> list[Node]:
        """Stores that stand together can share their flags, when ids run short."""
        late: dict[Node, None] = {}
        for node in reversed(nodes):
            if node.bodies or len(late) >= _WINDOW:
                break
            if self.jobs[node].pipe is Pipe.MTE3:
                if not all(later in late for later, _ in self.after[node]) or not self.pressure.may_linger(node):
                    break
                late[node] = None
        return [*(node for node in nodes if node not in late), *reversed(late)]
