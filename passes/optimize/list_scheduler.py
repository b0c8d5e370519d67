"""Orders neighbouring nodes by list scheduling: of those whose inputs are placed, the one that can start first goes.

    tload %a; texp %a; tload %b; texp %b       ->       tload %a; tload %b; texp %a; texp %b

A pipe's queue is as long as need be, so what counts is the order within each pipe, and that transfers are issued
before the scalar pipe stalls. On A3, independent vector ops that stand together share one barrier.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from ptopass.analysis.costs import cache_line, instruction_cost
from ptopass.analysis.program import Instruction, Loop, Node
from ptopass.dialects.pto import PopOp, PushOp
from ptopass.passes.optimize.pressure import MemoryPressure
from ptopass.target import EVENT_IDS, PIPES, Arch, Pipe, Space, has_barrier
from ptopass.target.costs import OVERHEADS, Case, Cost
from ptopass.target.timer import Timer

WINDOW = 96
"""How far a node may move up, which keeps the work linear."""

_LOOP_CYCLES = 1000
_SMALL_STORE_CYCLES = 32
_ANSWER_CYCLES = 2000
"""A guess at the time from a push to the pop of what the other core makes of it."""


class _Job(NamedTuple):
    """An instruction; or a branch, as one instruction on the pipe that it starts on."""

    pipe: Pipe | None
    """None for what holds a loop, which takes every pipe for a long time."""
    cost: Cost


def _job(node: Node, arch: Arch) -> _Job:
    if isinstance(node, Instruction):
        return (
            _Job(node.effects.pipe, instruction_cost(node, arch, Case.ALONE)) if node.effects else _Job(Pipe.S, Cost(0))
        )
    inside = [inner for body in node.bodies for inner in body.walk()]
    if any(each.effects for each in inside) and any(isinstance(each, Loop) for each in (node, *inside)):
        return _Job(None, Cost(_LOOP_CYCLES))
    jobs = [_job(inner, arch) for inner in inside if inner.effects]
    pipe = next((job.pipe for job in jobs if job.pipe is not Pipe.S), Pipe.S)
    own, latency = sum(job.cost.busy for job in jobs if job.pipe is pipe), {job.pipe: job.cost.latency for job in jobs}
    return _Job(pipe, Cost(own, sum(latency.values()) + sum(job.cost.busy for job in jobs) - own))


class ListScheduler:
    def __init__(self, predecessors: dict[Node, set[Node]], pressure: MemoryPressure, arch: Arch) -> None:
        self.nodes, self.predecessors, self.pressure = list(predecessors), predecessors, pressure
        self.index, self.jobs = pressure.index, {node: _job(node, arch) for node in predecessors}
        self._expect_misses()
        self._behind_barrier: dict[Node, list[Node]] = {}
        """On A3: the vector ops that need a barrier after each, which waits for all vector ops before it."""
        self.successors: dict[Node, list[tuple[Node, float]]] = {node: [] for node in self.nodes}
        for node, earlier_ones in predecessors.items():
            for earlier in sorted(earlier_ones, key=self.index.__getitem__):
                pipe, cost = self.jobs[earlier]
                streams = pipe is self.jobs[node].pipe and (pipe is Pipe.M or (pipe and not has_barrier(arch, pipe)))
                if pipe is self.jobs[node].pipe is Pipe.V and not streams:
                    self._behind_barrier.setdefault(earlier, []).append(node)
                self.successors[earlier].append((node, 0 if streams else cost.latency))
        pushes, pops = ([node for node in self.nodes if isinstance(node.op, kind)] for kind in (PushOp, PopOp))
        for push, pop in zip(pushes, pops, strict=False):
            if self.index[push] < self.index[pop]:
                self.successors[push] = [each for each in self.successors[push] if each[0] is not pop]
                self.successors[push].append((pop, _ANSWER_CYCLES))
                predecessors[pop].add(push)

    def _expect_misses(self) -> None:
        """Nothing issues while a scalar load fetches its line. The other loads from that line follow it."""
        first_of: dict[object, Node] = {}
        for node in self.nodes:
            if isinstance(node, Instruction) and (line := cache_line(node, {})):
                if first_of.setdefault(line, node) is node:
                    self.jobs[node] = _Job(Pipe.S, Cost(OVERHEADS[Case.ALONE].line))
                else:
                    self.predecessors[node].add(first_of[line])

    def best(self) -> list[Node]:
        """The longest chain first hides latency; the text's order gets the first results on their way sooner."""
        height: dict[Node, float] = {}
        for node in reversed(self.nodes):
            rest, cost = (height[later] + delay for later, delay in self.successors[node]), self.jobs[node].cost
            height[node] = cost.busy + max(rest, default=cost.latency)
        priorities: list[Mapping[Node, float]] = [
            self.index,
            {node: self.jobs[node].cost.busy - height[node] for node in height},
        ]
        tries = [self._run(priority, patient=False) for priority in priorities]
        if any(map(self._blocks_issue, self.nodes)):
            tries += [self._run(priority, patient=True) for priority in priorities]
            tries = [(cycles * self._when_busy(nodes), nodes, spent) for cycles, nodes, spent in tries]
        _, nodes, self.pressure.spent = min(tries, key=lambda each: each[0])
        small_stores = sum(pipe is Pipe.MTE3 and cost.busy <= _SMALL_STORE_CYCLES for pipe, cost in self.jobs.values())
        if nodes[0].body.depth or small_stores > EVENT_IDS:
            nodes = self._with_stores_last(nodes)
        self.pressure.settle()
        return nodes

    def _when_busy(self, nodes: list[Node]) -> float:
        """On a busy chip issue is dearer, and loads come sooner, which favours issuing all that can be."""
        timer, arrival = Timer(Case.BUSY), dict.fromkeys(nodes, 0.0)
        for node in nodes:
            pipe, cost = self.jobs[node]
            timer.fetch(node)
            timer.run(pipe or Pipe.S, cost, after=arrival[node])
            for later, delay in self.successors[node]:
                arrival[later] = max(arrival[later], timer.free[pipe or Pipe.S] + delay / (1 + (pipe is Pipe.MTE2)))
        return timer.now

    def _blocks_issue(self, node: Node) -> bool:
        return self.jobs[node].pipe is Pipe.S and self.jobs[node].cost.busy > _SMALL_STORE_CYCLES

    def _run(self, priority: Mapping[Node, float], patient: bool) -> tuple[float, list[Node], dict[Space, int]]:
        """When the last node finishes, the order, and the memory that it takes.

        If `patient`, what blocks the scalar pipe waits for all else that can be issued, however late that will start.
        """
        nodes, jobs, index, pressure, timer = self.nodes, self.jobs, self.index, self.pressure, Timer(Case.ALONE)
        free, arrival = timer.free, dict.fromkeys(nodes, 0.0)
        barred: set[Node] = set()
        waiting = {node: len(self.predecessors[node]) for node in nodes}

        def urgency(node: Node) -> tuple[float, bool, float, int]:
            pipe, cost = jobs[node]
            if pipe is None:
                # Whatever is ready may as well be under way while it runs.
                return max(arrival[node], *free), True, 0, index[node]
            start = max(arrival[node], free[Pipe.S], free[pipe] if pipe <= Pipe.M else 0)
            blocks = pipe is Pipe.S and cost.busy > _SMALL_STORE_CYCLES
            return inf if blocks and patient else start, blocks, priority[node], index[node]

        def may_go(node: Node) -> bool:
            return index[node] == first or (jobs[node].pipe is not None and pressure.allows(node, first))

        pressure.restart()
        ready: list[Node] = []
        placed: dict[Node, None] = {}
        first = admitted = 0
        while first < len(nodes):
            while admitted < min(first + WINDOW, len(nodes)):
                ready += [nodes[admitted]] * (not waiting[nodes[admitted]])
                admitted += 1
            ready.sort(key=urgency)
            ready.remove(node := next(filter(may_go, ready)))
            placed[node] = None
            pressure.place(node)
            pipe, cost = jobs[node]
            if pipe is None:
                end = max(arrival[node], *free) + cost.busy
                for each in PIPES:
                    timer.hold(each, end)
            else:
                if node in barred:
                    timer.barrier(pipe)
                    barred.clear()
                barred.update(self._behind_barrier.get(node, ()))
                timer.run(pipe, cost, after=arrival[node])
                end = free[pipe]
            for later, delay in self.successors[node]:
                waiting[later] -= 1
                arrival[later] = max(arrival[later], end + delay)
                if not waiting[later] and index[later] < admitted:
                    ready.append(later)
            while first < len(nodes) and nodes[first] in placed:
                first += 1
        return timer.now, list(placed), pressure.spent

    def _with_stores_last(self, nodes: list[Node]) -> list[Node]:
        """Stores that stand together can share their flags, when ids run short."""
        late: dict[Node, None] = {}
        for node in reversed(nodes):
            if node.bodies or len(late) >= WINDOW or self.index[node] < len(nodes) - WINDOW:
                break
            if self.jobs[node].pipe is Pipe.MTE3:
                if not all(later in late for later, _ in self.successors[node]) or not self.pressure.may_linger(node):
                    break
                late[node] = None
        return [*(node for node in nodes if node not in late), *reversed(late)]
