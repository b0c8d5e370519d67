"""Decides where the sets, waits and barriers of one dependence stand.

scf.if %c                    A set follows the source at once, and a wait stands right before the first sink.
  tload -> %a                The scope, the innermost body around both, passes one of each on every path:
  set MTE2->V
  tload -> %b                - An arm without a source sets as it starts, and one without a sink waits as it ends.
else                         - A flag enters a branch only to get past other work of its pipe, here the load of %b.
  set MTE2->V                - It never enters a loop.
wait MTE2->V
scf.for %i
  texp %a

If only one arm goes back to global memory, set and wait both stand in that arm, and the other waits for nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain

from ptopass.analysis.program import Body, Branch, Loop, Node, outside_loops
from ptopass.dialects.pto import SectionOp
from ptopass.passes.sync.canonical import CanonicalDependence
from ptopass.passes.sync.events import Events, Packed
from ptopass.passes.sync.flags import Barrier, Cause, Channel, Plan, Set, SyncNode, Wait, ancestor_in
from ptopass.target import Pipe, Space

_Site = tuple[Node, bool]
"""Before (False) or after (True) a node."""


class Placement:
    def __init__(self, plan: Plan, events: Events) -> None:
        self._plan, self._events = plan, events
        self.carried: dict[Loop, list[Channel]] = {}
        """By outermost loop. Their seeds and drains can move, by their anchors, until `place_seeds_and_drains`."""

    def add_barrier(self, barrier: Barrier, carrier: Loop | None) -> None:
        _, source, sink = barrier.cause
        scope = carrier.inner if carrier else source.body.shared_with(sink.body)
        self._plan.attach(barrier, outside_loops(sink, scope), after=False)

    def add_channel(
        self, dependence: CanonicalDependence, events: Packed, cause: Cause, sinks: Iterable[Node], by_slot: bool
    ) -> Channel:
        """Orders `events` before the cause's sink, and before the dependence's sinks in later arms of its branches.

        `by_slot` allows an id for each slot of a rotation, which stays set while iterations skip the sink's arm.
        """
        scope, distance = cause.source.body.shared_with(cause.sink.body), 0
        if dependence.loop:
            scope, distance = self._carried_scope(dependence.loop, dependence.distance, events, cause, by_slot)
        setter, waiter = ancestor_in(scope, cause.source), ancestor_in(scope, cause.sink)
        if stays_in_arm := not dependence.loop and _is_for_one_arm(dependence, cause, sinks, setter, waiter):
            scope, waiter = cause.sink.body, cause.sink
            setter = next(
                node for node in reversed(scope.nodes) if node.order < waiter.order and not isinstance(node, SyncNode)
            )
        channel = Channel(dependence.source_pipe, dependence.sink_pipe, scope, distance)
        set_sites, wait_sites = [(setter, True)], [(waiter, False)]
        if (
            not (stays_in_arm or _are_one_test(setter, waiter))
            and channel.direction not in self._plan.budget.outside_arms
        ):
            later = (
                [sink for sink in sinks if cause.sink.order <= sink.order <= waiter.last_order] if waiter.bodies else []
            )
            set_sites = self._sites(setter, channel.source, True, lambda arm: self._last_source(events, arm))
            wait_sites = self._sites(waiter, channel.sink, False, lambda arm: _first_sink(later, arm))
        if len(set_sites) + len(wait_sites) > 2:
            self._plan.in_arms.add(channel.direction)
        channel.sets, channel.waits = [Set(channel) for _ in set_sites], [Wait(channel) for _ in wait_sites]
        for node, site in zip((*channel.sets, *channel.waits), set_sites + wait_sites, strict=True):
            self._plan.attach(node, *site)
        channel.causes.append(cause)
        self._plan.channels.append(channel)
        if channel.loop and channel.seed and channel.drain:
            nest = channel.loop.outermost
            channel.seed.anchor, channel.drain.anchor = nest.body.nodes[0], _end_of_block(nest)
            self.carried.setdefault(nest, []).append(channel)
        return channel

    def place_seeds_and_drains(self) -> None:
        for channel in chain(*self.carried.values()):
            assert channel.seed and channel.drain
            self._plan.attach(channel.seed, channel.seed.anchor, after=True)
            self._plan.attach(channel.drain, channel.drain.anchor, after=False)

    def _carried_scope(
        self, loop: Loop, distance: int, events: Packed, cause: Cause, by_slot: bool
    ) -> tuple[Body, int]:
        """The scope, and the distance that the loop's budget of ids allows."""
        scope = cause.sink.body.shared_with(cause.source.body).shared_with(self._events.earliest(events).body)
        scope = outside_loops(scope.nodes[0], loop.inner).body
        most = self._plan.budget.rings[loop]
        if _sets_first(scope, cause) or (min(distance, most) > 1 and not by_slot):
            scope = loop.inner
        # A flag that is set before it is awaited takes one id more.
        return scope, min(distance, most - _sets_first(scope, cause))

    def _last_source(self, events: Packed, arm: Body) -> Node | None:
        own = self._events.within(events, arm)
        return self._events.latest(own) if own[0] else None

    def _sites(self, node: Node, pipe: Pipe, after: bool, find: Callable[[Body], Node | None]) -> list[_Site]:
        """Beside the node, or in each of its arms beside what `find` gives."""
        # Arms that take turns are the slots of one rotation, which one flag around the branch serves.
        if not isinstance(node, Branch) or self._plan.program.footprints.of(node.op.operands[0]).cyclic:
            return [(node, after)]
        sites: list[_Site] = []
        gains = False
        for arm in node.bodies:
            if found := find(arm):
                anchor = ancestor_in(arm, found)
                sites += (inner := self._sites(anchor, pipe, after, find))
                gains |= len(inner) > 1
            else:
                # In an idle arm the waits come first, so that the sets carry them, which frees their ids sooner.
                at_start = after != arm.idle
                anchor = arm.nodes[0 if at_start else -1]
                sites.append((anchor, at_start))
            at = arm.nodes.index(anchor)
            gains = gains or _uses(arm.nodes[at + 1 :] if after else arm.nodes[:at], pipe)
        return sites if gains else [(node, after)]


def _is_for_one_arm(
    dependence: CanonicalDependence, cause: Cause, sinks: Iterable[Node], setter: Node, waiter: Node
) -> bool:
    """Whether only this arm rereads global memory, and the set can wait until there without taking in other work.

    Then the other arm waits for nothing.
    """
    arm, scope = cause.sink.body, waiter.body
    if isinstance(cause.why, str) or cause.why.sink.space is not Space.GM or not isinstance(waiter, Branch):
        return False
    if arm.owner is not waiter or setter is waiter:
        return False
    between = scope.nodes[scope.nodes.index(setter) + 1 : scope.nodes.index(waiter)]
    between += arm.nodes[: arm.nodes.index(cause.sink)]
    elsewhere = (sink for sink in sinks if waiter.order < sink.order <= waiter.last_order and not arm.ancestor_of(sink))
    return not _uses(between, dependence.source_pipe) and not any(elsewhere)


def _are_one_test(first: Node, second: Node) -> bool:
    """Between two branches on one condition a flag stays outside both, where it orders all that follows."""
    if isinstance(first, Branch) and isinstance(second, Branch):
        return first.op.operands[0] is second.op.operands[0]
    return first is second


def _sets_first(scope: Body, cause: Cause) -> bool:
    return ancestor_in(scope, cause.source).order < ancestor_in(scope, cause.sink).order


def _first_sink(sinks: list[Node], arm: Body) -> Node | None:
    return min((sink for sink in sinks if arm.ancestor_of(sink)), key=lambda sink: sink.order, default=None)


def _uses(nodes: list[Node], pipe: Pipe) -> bool:
    """Whether any of the nodes keeps the pipe busy. The scalar pipe issues them all."""
    return any(
        (node.effects and (pipe is Pipe.S or pipe in node.effects.starts or pipe in node.effects.ends))
        or any(_uses(body.nodes, pipe) for body in node.bodies)
        for node in nodes
    )


def _end_of_block(loop: Loop) -> Node:
    """The first node past the loop's block. That may be a section, outside which its iterations cannot be counted."""
    nodes = loop.body.nodes
    if not isinstance(loop.op.parent_op(), SectionOp):
        return nodes[-1]
    later = (node for node in nodes if node.order > loop.order)
    return next((node for node in later if node.op and node.op.parent is not loop.op.parent), nodes[-1])
