"""Gives channels their event ids, as a register allocator colours live ranges.

A flag is one bit, and a pipe may run far ahead of another. So an id is set again only where the last wait on it
happens before that set, and not merely where the wait stands earlier in the text.

    set, wait MTE2->V    a: id 0
    set, wait MTE2->V    b: id 1, since MTE2 may get here before V has taken a
    set, wait V->MTE2    V has taken a and b, so this acknowledges them
    set, wait MTE2->V    c: id 0 again

In a loop the same holds between a channel and its own later iterations, so it goes through a ring of several ids.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ptopass.analysis.program import Body, Loop, Node
from ptopass.passes.sync.canonical import CanonicalDependence, DependenceTable
from ptopass.passes.sync.events import Events, Packed, aligned, intersect, united
from ptopass.passes.sync.flags import Barrier, Channel, Direction, Plan, Set, Wait
from ptopass.passes.sync.happens_before import HappensBeforeWalk
from ptopass.target import Pipe

_REUSED_ID = "the event id is used again, so the last wait on it must have passed"


class IdInterference(HappensBeforeWalk):
    """Sizes the rings, and finds the channels that cannot share an id. Its events are the waits."""

    def __init__(self, plan: Plan) -> None:
        self._outlines: dict[Body, list[Node]] = {}
        self._outline(plan.program.body)
        super().__init__(plan, Events(plan.program.body, lambda n: (n.channel.sink,) if type(n) is Wait else ()))
        self.acknowledgements: DependenceTable = {}
        """Sets that must yet be ordered after waits, by a flag in the other direction."""
        self.frees = {each: self.events.of(each.last_waits, each.sink) for each in plan.channels if each.members}
        """The waits that free each channel's ids."""
        self.pending: dict[Channel, Packed] = dict.fromkeys(plan.channels, (0, 0))
        """The waits of its direction that may be yet to come when the channel takes its ids."""
        self._live: dict[Direction, Packed] = {}
        """The waits that free the ids which have been taken so far."""
        self._unsettled: list[tuple[Packed, Pipe]] = []
        """The waits of the studied iteration, by direction, each with the pipe that has yet to learn of them."""
        self._overtaking: set[Channel] = set()
        """Those whose set, on this iteration, may overtake their wait of the studied one."""
        self.watched = {node for each in plan.channels for node in (*each.sets, *each.first_sets)}
        in_loop: dict[Loop | None, list[Channel]] = {}
        for channel in plan.channels:
            in_loop.setdefault(channel.scope.loop, []).append(channel)
        self._in_nest: dict[Loop | None, dict[Direction, list[Packed]]] = defaultdict(lambda: defaultdict(list))
        """The waits in each loop, at any depth, of the channels that give their ids up within an iteration."""
        for loop in reversed(plan.program.loops):
            if loop in in_loop or loop in self._in_nest:
                self._study_loop(loop, in_loop.get(loop, []))
        for channel in self.frees:
            channel.width = max([member.ring for member in channel.members])
        self.study(None)
        self._live = {}
        self.walk_iteration()

    def _outline(self, body: Body) -> bool:
        """Notes the nodes that can order a wait, and says if there are any. A pipe's own barrier adds nothing to it."""
        self._outlines[body] = nodes = []
        for node in body.nodes:
            if node.effects:
                matters = node.effects.drains
            elif node.bodies:
                matters = sum(map(self._outline, node.bodies)) > 0
            elif type(node) is Barrier:
                matters = node.pipe is Pipe.ALL or node.other is not None
            else:
                matters = type(node) is not Node
            if matters:
                nodes.append(node)
        return bool(nodes)

    def _study_loop(self, loop: Loop, channels: list[Channel]) -> None:
        by_direction, carried = self._in_nest[loop], []
        for channel in channels:
            if channel.loop:
                carried.append((self.events.of(channel.waits, channel.sink), channel.source))
            else:
                by_direction[channel.direction].append(self.frees[channel])
        self._live = {direction: united(waits) for direction, waits in by_direction.items()}
        for direction, waits in self._live.items():
            self._in_nest[loop.body.loop][direction].append(waits)
        self._unsettled = carried + [(waits, source) for (source, _), waits in self._live.items()]
        self.study(loop)
        self.walk_iteration()
        if loop.body.loop:
            self.summarise(loop)
        self._size_rings(loop, channels)

    def nodes_of(self, body: Body) -> Sequence[Node]:
        return self._outlines[body]

    def must_enter(self, loop: Loop) -> bool:
        directions = self._in_nest.get(loop, ()) if self.iteration == 1 else ()
        return any(self.unfinished(self._live[each], each[0])[0] for each in directions)

    def is_done(self) -> bool:
        while self._unsettled and not self.unfinished(*self._unsettled[-1])[0]:
            self._unsettled.pop()
        return not self._unsettled

    def interfere(self, a: Channel, b: Channel) -> bool:
        return intersect(self.pending[a], self.frees[b]) or intersect(self.pending[b], self.frees[a])

    def acknowledge(self, waits: list[Wait], sets: list[Set], loop: Loop | None, distance: int) -> None:
        """Asks that the waits happen before the sets of that many iterations later."""
        channel, by_slot = waits[0].channel, waits[0].channel is sets[0].channel and not waits[0].channel.loop
        events = self.events.of(waits, channel.sink)
        key = CanonicalDependence(
            channel.sink, channel.source, channel, events, loop if distance else None, distance, by_slot
        )
        self.acknowledgements.setdefault(key, {}).update(dict.fromkeys(sets, _REUSED_ID))

    def visit(self, node: Node) -> None:
        """The function's study finds what is pending from earlier in the text; a loop's, from the iteration before."""
        assert isinstance(node, Set)
        channel = node.channel
        may_overtake = self.loop and self.loop is channel.scope.loop and (self.iteration or channel.loop)
        if may_overtake and self.unfinished(self.events.of(channel.waits, channel.sink), channel.source)[0]:
            self._overtaking.add(channel)
        if (node is channel.seed or not channel.loop) and self.iteration == bool(self.loop):
            live = self._live.get(channel.direction)
            if live and (pending := self.unfinished(live, channel.source))[0]:
                earlier = self.pending[channel]
                self.pending[channel] = united([pending, earlier]) if earlier[0] else pending
            if not self.loop:
                self._live[channel.direction] = united([live, self.frees[channel]]) if live else self.frees[channel]

    def _size_rings(self, loop: Loop, channels: list[Channel]) -> None:
        """Walks on until each id is free again when its turn comes, or the ring can grow no more."""
        most = self.plan.budget.rings[loop]
        usual = min(most, max([2, *(channel.distance for channel in channels)]))
        while True:
            ended = not loop.body.depth and self.iteration >= loop.max_trip_count
            growing = []
            for channel in channels:
                channel.ring = channel.distance + self.iteration
                if channel.ring and (ended or channel not in self._overtaking):
                    continue
                if channel.ring < (channel.distance if channel.conditional else most):
                    growing.append(channel)
                    continue
                lag = 0 if channel.waits[-1].order < channel.sets[0].order else max(1, usual - channel.distance)
                channel.ring = channel.distance + lag
                self.acknowledge(channel.waits, channel.sets, loop, lag)
            channels = growing
            self._overtaking.clear()
            if self.iteration and not channels:
                return
            self.walk_iteration()


class Colouring:
    """The ids of one direction, low ones first."""

    def __init__(self, interference: IdInterference, direction: Direction) -> None:
        self._interference, self.free = interference, interference.plan.budget.free_ids[direction]
        self.users: dict[int, list[Channel]] = {id: [] for id in self.free}
        self._frees = dict.fromkeys(self.free, 0)
        self._pending = dict.fromkeys(self.free, 0)
        self._by_width: dict[int, dict[int, range]] = {}

    def ranges(self, channel: Channel) -> list[range]:
        """The ids that it had before come first, so that what was done to free them is not lost."""
        ranges = self._ranges(channel.width)
        return [ranges[channel.first_id], *ranges.values()] if channel.first_id in ranges else list(ranges.values())

    def _ranges(self, width: int) -> dict[int, range]:
        if width not in self._by_width:
            candidates = (range(first, first + width) for first in self.free)
            self._by_width[width] = {ids.start: ids for ids in candidates if all(id in self.users for id in ids)}
        return self._by_width[width]

    def is_taken(self, id: int, channel: Channel) -> bool:
        frees, freed_from = self._interference.frees[channel]
        pending, pending_from = self._interference.pending[channel]
        return bool((pending and self._frees[id] >> pending_from & pending) or self._pending[id] >> freed_from & frees)

    def colour(self, channel: Channel) -> bool:
        for ids in self.ranges(channel):
            for id in ids:
                if self.is_taken(id, channel):
                    break
            else:
                self.assign(channel, ids)
                return True
        return False

    def assign(self, channel: Channel, ids: range) -> None:
        for member in channel.members:
            member.first_id = ids.start
        frees, pending = aligned(self._interference.frees[channel], 0), aligned(self._interference.pending[channel], 0)
        for id in ids:
            self.users[id].append(channel)
            self._frees[id] |= frees
            self._pending[id] |= pending
