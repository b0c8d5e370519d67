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
from collections.abc import Iterator

from ptopass.analysis.program import Loop, Node
from ptopass.passes.sync.canonical import CanonicalDependence, DependenceTable
from ptopass.passes.sync.events import Events, trimmed, without
from ptopass.passes.sync.flags import Channel, Direction, Plan, Set, Wait
from ptopass.passes.sync.happens_before import HappensBeforeWalk

_REUSED_ID = "the event id is used again, so the last wait on it must have passed"


class IdInterference(HappensBeforeWalk):
    """Sizes the rings, and finds the channels that cannot share an id. Its events are the waits."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, Events(plan.program.body, lambda n: (n.channel.sink,) if type(n) is Wait else ()))
        self.acknowledgements: DependenceTable = {}
        """Sets that must yet be ordered after waits, by a flag in the other direction."""
        self.frees = {
            channel: self.events.of(channel.last_waits, channel.sink) for channel in plan.channels if channel.members
        }
        """The waits that free each channel's ids."""
        self._pending = dict.fromkeys(plan.channels, (0, 0))
        self._live: defaultdict[Direction, int] = defaultdict(int)
        self._overtaking: set[Channel] = set()
        """Those whose set, on this iteration, may overtake their wait of the studied one."""
        self.watched = {node for each in plan.channels for node in (*each.sets, *each.first_sets)}
        in_loop: dict[Loop | None, list[Channel]] = {}
        for channel in plan.channels:
            in_loop.setdefault(channel.scope.loop, []).append(channel)
        for loop in [*plan.program.loops, None]:
            if self.events.inside(loop.inner if loop else plan.program.body):
                self.study(loop)
                self._live.clear()
                self.walk_iteration()
                if loop:
                    self._size_rings(loop, in_loop.get(loop, []))

    def pending_at(self, channel: Channel) -> int:
        """The waits of its direction that may be yet to come when the channel takes its ids."""
        bits, shift = self._pending[channel]
        return bits << shift

    def interfere(self, a: Channel, b: Channel) -> bool:
        return bool(self.pending_at(a) & self.frees[b] or self.pending_at(b) & self.frees[a])

    def acknowledge(self, waits: list[Wait], sets: list[Set], loop: Loop | None, distance: int) -> None:
        """Asks that the waits happen before the sets of that many iterations later."""
        channel, by_slot = waits[0].channel, waits[0].channel is sets[0].channel and not waits[0].channel.loop
        events = trimmed(self.events.of(waits, channel.sink))
        key = CanonicalDependence(
            channel.sink, channel.source, channel, events, loop if distance else None, distance, by_slot
        )
        self.acknowledgements.setdefault(key, {}).update(dict.fromkeys(sets, _REUSED_ID))

    def visit(self, node: Node) -> None:
        assert isinstance(node, Set)
        channel = node.channel
        finished = self.finished[channel.source]
        if (
            self.loop
            and self.loop is channel.scope.loop
            and without(self.events.of(channel.waits, channel.sink), finished)
        ):
            self._overtaking.add(channel)
        if (node is channel.seed or not channel.loop) and self.iteration <= 1:
            if pending := without(self._live[channel.direction], finished):
                self._pending[channel] = trimmed(pending | self.pending_at(channel))
            if not self.iteration:
                self._live[channel.direction] |= self.frees[channel]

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

    def ranges(self, channel: Channel) -> Iterator[range]:
        """The ids that it had before come first, so that what was done to free them is not lost."""
        for first in (channel.first_id, *self.free):
            ids = range(first, first + channel.width)
            if all(id in self.users for id in ids):
                yield ids

    def colour(self, channel: Channel) -> bool:
        frees, pending = self._interference.frees[channel], self._interference.pending_at(channel)
        for ids in self.ranges(channel):
            if not any(self._frees[id] & pending or self._pending[id] & frees for id in ids):
                self.assign(channel, ids)
                return True
        return False

    def assign(self, channel: Channel, ids: range) -> None:
        for member in channel.members:
            member.first_id = ids.start
        for id in ids:
            self.users[id].append(channel)
            self._frees[id] |= self._interference.frees[channel]
            self._pending[id] |= self._interference.pending_at(channel)
