"""Gives channels their event ids.

A flag is one bit, and a pipe may run far ahead of another. So an id is used again only where the setting pipe is known
to have heard of the last wait on it, not merely where that wait stands earlier in the text.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ptopass.analysis.footprints import Footprints
from ptopass.analysis.program import Body, Loop, Node
from ptopass.passes.sync.bits import trimmed, without
from ptopass.passes.sync.flags import Channel, Direction, Plan, Set, Wait
from ptopass.passes.sync.knowledge import Events, Walker
from ptopass.passes.sync.needs import Need, Needs

REUSED_ID = "the event id is used again, so the last wait on it must have passed"


class Reuse(Walker):
    """Finds, at each set, the waits that its pipe has not heard of."""

    def __init__(self, plan: Plan, footprints: Footprints) -> None:
        super().__init__(plan, footprints, Events())
        self.closed: dict[Channel, int] = {}
        """The number of the wait, or the drain, that frees a channel's ids."""
        self.awaited: dict[Channel, int] = {}
        """The number of the wait in its home."""
        self._unheard: dict[Channel, tuple[int, int]] = dict.fromkeys(plan.channels, (0, 0))
        """As bits and their shift."""
        self.acknowledgements: Needs = {}
        self._early: set[Channel] = set()
        self._opened: defaultdict[Direction, int] = defaultdict(int)
        homed: dict[Body, list[tuple[Channel, list[Wait]]]] = {}
        in_loop: dict[Loop | None, list[Channel]] = {}
        for channel in plan.channels:
            homed.setdefault(channel.home, []).append((channel, channel.waits))
            in_loop.setdefault(channel.home.loop, []).append(channel)
            if channel.drain:
                homed.setdefault(channel.drain.body, []).append((channel, [channel.drain]))
        self._number(plan.program.body, homed)
        for level in [*plan.program.loops, None]:
            if self.events.inside(level.inner if level else plan.program.body):
                self._study(level, in_loop.get(level, []))

    def _number(self, body: Body, homed: dict[Body, list[tuple[Channel, list[Wait]]]]) -> None:
        events, first = self.events, len(self.events.nodes)
        for channel, waits in homed.get(body, ()):
            event = len(events.nodes)
            events.nodes.append(waits)
            events.on_pipe[channel.sink] |= 1 << event
            events.passed.update(dict.fromkeys(waits, event))
            if waits is channel.waits:
                self.awaited[channel] = event
            if waits[0] is channel.closers[0]:
                self.closed[channel] = event
        for node in body.nodes:
            for inner in node.bodies:
                self._number(inner, homed)
        events.ranges[body] = (first, len(events.nodes))

    def _study(self, level: Loop | None, own: list[Channel]) -> None:
        """Sizes the rings of the loop's own channels: each id must be free again when its turn comes."""
        self.begin(level)
        self._opened.clear()
        self.run_trip()
        if level is None:
            return
        limit = self.plan.limits.rings[level]
        runs_once = not level.body.depth
        while True:
            for channel in own:
                channel.ring = channel.distance + self.trip
            own = [
                channel
                for channel in own
                if not channel.ring
                or (channel in self._early and not (runs_once and self.trip >= level.max_trip_count))
            ]
            full = [channel for channel in own if channel.ring >= (channel.distance if channel.conditional else limit)]
            for channel in full:
                self._acknowledge(channel, level, limit)
            own = [channel for channel in own if channel not in full]
            if self.trip and not own:
                return
            self._early.clear()
            self.run_trip()

    def _acknowledge(self, channel: Channel, loop: Loop, limit: int) -> None:
        """Nothing tells the setting pipe of the wait, so a flag in the other direction must."""
        waits_first = channel.distance and max(w.order for w in channel.waits) < min(s.order for s in channel.sets)
        lag = 0 if waits_first else max(1, min(limit, self._usual_ring(loop)) - channel.distance)
        channel.ring = channel.distance + lag
        need = Need(
            1, channel.source, REUSED_ID, loop if lag else None, lag, not channel.loop, shift=self.awaited[channel]
        )
        for node in channel.sets:
            self.acknowledgements.setdefault(node, []).append(need)

    def _usual_ring(self, loop: Loop) -> int:
        return max([2, *(channel.distance for channel in self.plan.channels if channel.loop is loop)])

    def visit(self, node: Node) -> None:
        if not isinstance(node, Set):
            return
        channel = node.channel
        known = self.known[channel.source]
        if node is not channel.seed and self.level is channel.home.loop and not known >> self.awaited[channel] & 1:
            self._early.add(channel)
        if (node is channel.seed or not channel.loop) and self.trip <= 1:
            opened = self._opened[channel.direction]
            if unheard := self.unheard(channel) | without(opened, known):
                self._unheard[channel] = trimmed(unheard)
            if not self.trip:
                self._opened[channel.direction] = opened | 1 << self.closed[channel]

    def unheard(self, channel: Channel) -> int:
        bits, shift = self._unheard[channel]
        return bits << shift


class Colouring:
    """The ids of one direction, low ones first."""

    def __init__(self, reuse: Reuse, direction: Direction) -> None:
        self.reuse, self.free = reuse, reuse.plan.limits.free_ids[direction]
        self.users: dict[int, list[Channel]] = {id: [] for id in self.free}
        self._closed = dict.fromkeys(self.free, 0)
        self._unheard = dict.fromkeys(self.free, 0)

    def ranges(self, channel: Channel) -> Iterator[range]:
        """The ids that it had before come first, so that what was done to free them is not lost."""
        for first in (channel.first_id, *self.free):
            ids = range(first, first + channel.width)
            if all(id in self.users for id in ids):
                yield ids

    def colour(self, channel: Channel) -> bool:
        closed, unheard = 1 << self.reuse.closed[channel], self.reuse.unheard(channel)
        for ids in self.ranges(channel):
            if not any(self._closed[id] & unheard or self._unheard[id] & closed for id in ids):
                self.assign(channel, ids)
                return True
        return False

    def assign(self, channel: Channel, ids: range) -> None:
        for member in channel.members:
            member.first_id = ids.start
        for id in ids:
            self.users[id].append(channel)
            self._closed[id] |= 1 << self.reuse.closed[channel]
            self._unheard[id] |= self.reuse.unheard(channel)

    def clash(self, a: Channel, b: Channel) -> bool:
        closed, unheard = self.reuse.closed, self.reuse.unheard
        return bool((unheard(b) >> closed[a] | unheard(a) >> closed[b]) & 1)
