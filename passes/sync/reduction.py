"""Decides which dependences get a flag or a barrier: those that the sync so far does not imply on every path.

    scf.for %i
      0: tload -> %a
      1: tload -> %b
      2: tadd %a, %b -> %c

    iteration 0, at 2    1 -> 2 gets a flag, which implies 0 -> 2
    iteration 1, at 0    2 -> 0 at distance 1 gets a flag, which implies 0 -> 0, 1 -> 1, 2 -> 1 and 2 -> 2

So the order is what implies most: inner loops first, short distances first, and at each sink the latest source first.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from math import inf
from operator import attrgetter

from ptopass.analysis.program import Body, Loop, Node
from ptopass.passes.sync.canonical import CanonicalDependence, DependenceTable, Sinks
from ptopass.passes.sync.events import Events, Packed, aligned, without
from ptopass.passes.sync.flags import Barrier, Cause, Channel, Plan, Wait, ancestor_in
from ptopass.passes.sync.happens_before import HappensBeforeWalk
from ptopass.passes.sync.placement import Placement
from ptopass.passes.sync.runtime_checks import can_check_at_run_time
from ptopass.target import Pipe

_Due = dict[Node, list[tuple[CanonicalDependence, Sinks]]]
"""The dependences of one distance, by their sinks."""


class Reduction(HappensBeforeWalk):
    """Adds to the plan what the table's dependences lack."""

    adds_sync = True

    def __init__(self, plan: Plan, events: Events, table: DependenceTable) -> None:
        super().__init__(plan, events)
        self._placement = Placement(plan, events)
        self._due: _Due = {}
        self._ahead: list[Node] = []
        """The sinks of `_due`, the next one last."""
        self._farthest = 0
        self._waits_ahead: dict[Node, list[tuple[Pipe, int]]] = {}
        """By their anchors, the new waits in arms that are yet to be walked."""
        self._by_loop: dict[Loop | None, dict[int, _Due]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        self._irregular: set[tuple[Loop | None, int]] = set()
        """Where not all dependences are those of a slot on itself."""
        loops_around = cache(_loops_around)
        for item in sorted(table.items(), key=_priority):
            dependence, sinks = item
            if loop := dependence.loop:
                distance = min(dependence.distance, plan.budget.rings[loop])
                if not (dependence.multiples_only and dependence.distance % distance == 0):
                    self._irregular.add((loop, distance))
                for sink in sinks:
                    self._by_loop[loop][distance][sink].append(item)
                continue
            first, last = events.earliest(dependence.events).body, events.latest(dependence.events).body
            for sink in sinks:
                for loop in loops_around(first, last, sink.body):
                    self._by_loop[loop][0][sink].append(item)

    def run(self) -> None:
        for loop in [*reversed(self.plan.program.loops), None]:
            if by_distance := self._by_loop.get(loop):
                self.study(loop)
                self._farthest = max(by_distance)
                for distance in range(self._farthest + 1):
                    self._due = by_distance[distance]
                    self.watched = set(self._due)
                    self._ahead = sorted(self._due, key=attrgetter("order"), reverse=True)
                    self.walk_iteration()
                    self.plan.commit()
        self._placement.place_seeds_and_drains()
        self.plan.commit()

    def must_enter(self, loop: Loop) -> bool:
        # What a sink must follow of the inner loop's own events was settled when that loop was studied.
        return self._lacks_sync(loop.last_order, inf if self.iteration else self.events.ranges[loop.inner][0])

    def is_done(self) -> bool:
        return self.iteration == self._farthest and not self._lacks_sync(inf, inf)

    def _lacks_sync(self, last_order: float, end: float) -> bool:
        """Whether a sink up to that place lacks an event below `end`. It strikes off the sinks that do not."""
        while self._ahead and self._ahead[-1].order <= last_order:
            for dependence, _ in self._due.get(self._ahead[-1], ()):
                bits, first = self.unfinished(dependence.events, dependence.sink_pipe)
                if bits and first < end:
                    return True
            self._due.pop(self._ahead.pop(), None)
        return False

    def visit(self, node: Node) -> None:
        for pipe, carried in self._waits_ahead.pop(node, ()):
            self.receive(pipe, carried)
        seldom = []
        for dependence, sinks in self._due.pop(node, ()):
            if (events := self.unfinished(dependence.events, dependence.sink_pipe))[0]:
                cause = Cause(sinks[node], self.events.latest(events), node)
                if can_check_at_run_time(cause, self.plan.program):
                    seldom.append((dependence, cause))
                else:
                    self._enforce(dependence, events, cause, sinks)
                    assert not self.unfinished(events, dependence.sink_pipe)[0], "the new sync misses its source"
        for each, cause in seldom:
            if self.unfinished(each.events, each.sink_pipe)[0]:
                self.plan.runtime_checks.append(cause)

    def _enforce(self, dependence: CanonicalDependence, events: Packed, cause: Cause, sinks: Sinks) -> None:
        source, sink, budget = dependence.source_pipe, dependence.sink_pipe, self.plan.budget
        rendezvous = bool(budget.rendezvous) and frozenset((source, sink)) in budget.rendezvous
        if source is sink:
            self._add_barrier(Barrier(sink, cause), dependence.loop)
        elif not budget.free_ids[source, sink] or (rendezvous and not budget.free_ids[sink, source]):
            self._add_barrier(Barrier(Pipe.ALL, cause), dependence.loop)
        elif rendezvous:
            self._add_barrier(Barrier(min(source, sink), cause, max(source, sink)), dependence.loop)
        elif self.loop or not any(
            self._use_seed(channel, cause) or self._use_drain(channel, events, cause)
            for loop in (cause.sink.body.loop, cause.source.body.loop)
            if loop
            for channel in self._placement.carried.get(loop.outermost, ())
            if channel.direction == (source, sink)
        ):
            by_slot = (self.loop, self.iteration) not in self._irregular
            self._take_in(self._placement.add_channel(dependence, events, cause, sinks, by_slot), cause.sink)

    def _add_barrier(self, barrier: Barrier, carrier: Loop | None) -> None:
        self._placement.add_barrier(barrier, carrier)
        hoisted = None if barrier.anchor is barrier.cause.sink else barrier.anchor
        for pipe, events in self.carried_by_barrier(barrier.pipe, barrier.other, hoisted).items():
            self.assume(pipe, events, barrier.anchor, barrier.body)

    def _take_in(self, channel: Channel, sink: Node) -> None:
        events = self.carried_by(channel)
        for wait in channel.waits:
            if _dominates(wait, sink):
                self.assume(channel.sink, events, wait, channel.scope)
            elif wait.order > sink.order:
                self.watched.add(wait.anchor)
                self._waits_ahead.setdefault(wait.anchor, []).append((channel.sink, events))

    def _use_seed(self, channel: Channel, cause: Cause) -> bool:
        """A source before a loop is the first input of the loop's phi, so the seed can follow it."""
        assert channel.loop and channel.seed
        nest, wait = (
            channel.loop.outermost,
            next((each for each in channel.waits if _dominates(each, cause.sink)), None),
        )
        if not wait or cause.source.order > nest.order:
            return False
        source = nest.body.ancestor_of(cause.source) or nest.body.nodes[0]
        channel.seed.anchor = max(source, channel.seed.anchor, key=lambda node: node.order)
        channel.seed_causes.append(cause)
        self.assume(channel.sink, self.carried_by_seed(channel), wait, channel.scope)
        return True

    def _use_drain(self, channel: Channel, events: Packed, cause: Cause) -> bool:
        """A sink after a loop takes the last flags of the loop's phi."""
        assert channel.loop and channel.drain
        nest = channel.loop.outermost
        if not (
            nest.inner.ancestor_of(cause.source) and nest.last_order < cause.sink.order < channel.drain.anchor.order
        ):
            return False
        if without(aligned(events, self.origin), drained := self.carried_by_drain(channel)):
            return False
        channel.drain.anchor = ancestor_in(nest.body, cause.sink)
        channel.drain_causes.append(cause)
        self.assume(channel.sink, drained, channel.drain.anchor, nest.body)
        return True


def _loops_around(first: Body, last: Body, sink: Body) -> list[Loop | None]:
    """The loops, or the function, that may be the innermost around a sink and one of its source's events."""
    depth, loops = first.shared_with(sink).depth, [last.shared_with(sink).loop]
    while (loop := loops[-1]) and loop.inner.depth > depth:
        loops.append(loop.body.loop)
    return loops


def _priority(item: tuple[CanonicalDependence, Sinks]) -> tuple[bool, int]:
    """Flags before barriers, which they often imply; then the latest source first."""
    dependence = item[0]
    bits, shift = dependence.events
    return dependence.source_pipe is dependence.sink_pipe, -shift - bits.bit_length()


def _dominates(wait: Wait, sink: Node) -> bool:
    return wait.order < sink.order and wait.body.ancestor_of(sink) is not None
