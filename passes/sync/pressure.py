"""What to give up under event-id pressure, cheapest first. Each step only orders more.

tload -> %a                              tload -> %a
set MTE2->V id 0       with one id,      tload -> %b
tload -> %b            the two flags     set MTE2->V id 0
set MTE2->V id 1       are merged:       wait MTE2->V id 0
wait MTE2->V id 0                        texp %a
texp %a                                  texp %b
wait MTE2->V id 1
texp %b
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, islice, pairwise
from operator import attrgetter

from ptopass.analysis.program import Loop
from ptopass.passes.sync.flags import Channel, Direction, Set, Wait, ancestor_in
from ptopass.passes.sync.ids import Colouring, IdInterference

_order = attrgetter("order")
_NEIGHBOURS = 3
"""How many users at either end of an id's list are looked at, which bounds the work for one channel."""
_FAR_NEIGHBOURS = 32
"""As many are searched for one that is in the way, if none of those is."""


class _Chain:
    """Where the carried channels that share one seed lie."""

    def __init__(self, members: list[Channel]) -> None:
        self.rests = all(member.ring == member.distance for member in members)
        """Whether all its ids are set between iterations. Only then can the next loop start at any of them."""
        self._loops = {member.loop for member in members if member.loop}
        nests = sorted((loop.outermost for loop in self._loops), key=_order)
        self.first, self.last = nests[0], nests[-1]
        self._scopes = {member.scope for member in members}
        self._around = set(self._scopes)
        for body in self._scopes:
            while body.depth and body.owner:
                self._around.add(body := body.owner.body)

    def can_join(self, other: _Chain) -> bool:
        return (
            self.first.body is other.first.body
            and self._loops.isdisjoint(other._loops)
            and self._scopes.isdisjoint(other._around)
            and other._scopes.isdisjoint(self._around)
        )

    def join(self, other: _Chain) -> None:
        self.first, self.last = min(self.first, other.first, key=_order), max(self.last, other.last, key=_order)
        self._loops |= other._loops
        self._scopes |= other._scopes
        self._around |= other._around


class IdPressure:
    """Colours the channels of one direction, and changes the plan for those that get no ids."""

    def __init__(self, interference: IdInterference, direction: Direction, channels: list[Channel]) -> None:
        self._plan, self._interference = interference.plan, interference
        self._colouring = Colouring(interference, direction)
        self.fits = True
        """Whether all got ids as they were. If not, the plan must be coloured again."""
        self.eased = False
        self.merged: set[Channel] = set()
        """Those that have become part of another."""
        self._moved = False
        self._reuses: list[tuple[Channel, Channel, Loop | None]] = []
        self._acknowledged: set[Channel] = set()
        self._chains: dict[Channel, _Chain] = {}
        for channel in sorted(channels, key=lambda channel: (-channel.width, channel.live_range)):
            if channel.members and not self._colouring.colour(channel):
                self.fits = False
                self.eased |= self._ease(channel)
        # Acknowledgements that were worked out for flags that have since moved would be of no use.
        for earlier, later, loop in () if self._moved else self._reuses:
            interference.acknowledge(earlier.last_waits, later.first_sets, loop, int(bool(loop)))

    def _ease(self, channel: Channel) -> bool:
        blockers = {id: self._blockers(channel, id) for id in self._colouring.free}
        rivals = list(dict.fromkeys([channel, *(other for others in blockers.values() for other in others)]))
        eased = self._chain(rivals) or self._merge(rivals) or self._acknowledge(channel, blockers)
        if eased or self._tighten(channel, rivals):
            return True
        self._shorten([each for each in rivals if _are_neighbours(each, channel)])
        return False

    def _blockers(self, channel: Channel, id: int) -> list[Channel]:
        def among(others: list[Channel]) -> Iterator[Channel]:
            return (each for each in others if each.members and self._interference.interfere(channel, each))

        users = self._colouring.users[id] if self._colouring.is_taken(id, channel) else []
        return list(among(_ends(users, _NEIGHBOURS))) or list(islice(among(_ends(users, _FAR_NEIGHBOURS)), 1))

    def _chain(self, rivals: list[Channel]) -> bool:
        """Loops that run one after the other hand their flags on, under one seed and one drain."""
        resting = {rival: chain for rival in rivals if rival.loop and (chain := self._chain_of(rival)).rests}
        spans = {each: (*each.live_range, chain.first.order, chain.last.order) for each, chain in resting.items()}
        pairs = [
            (a, b)
            for a, b in combinations(resting, 2)
            if resting[a].can_join(resting[b]) and _cover_each_other(spans[a], spans[b])
        ]
        if not pairs:
            return False
        # The farther apart they are, the less the later one is held up.
        a, b = min(pairs, key=lambda pair: (pair[0].width != pair[1].width, -_apart(*pair)))
        kept, gone = (b, a) if a is rivals[0] else (a, b)
        kept.members += gone.members
        kept.width = max(kept.width, gone.width)
        resting[kept].join(resting[gone])
        self._hand_over(gone, kept, rivals[0])
        return True

    def _chain_of(self, channel: Channel) -> _Chain:
        return self._chains.get(channel) or self._chains.setdefault(channel, _Chain(channel.members))

    def _merge(self, rivals: list[Channel]) -> bool:
        """Two channels become one, with the later set and the earlier wait."""
        alike: dict[object, list[Channel]] = {}
        for rival in sorted(rivals, key=lambda channel: _place(channel.waits)):
            if len(rival.members) == 1:
                alike.setdefault((rival.scope, rival.distance), []).append(rival)
        pairs = [(a, b) for group in alike.values() for a, b in pairwise(group) if _can_merge(a, b)]
        if not pairs:
            return False
        a, b = min(pairs, key=lambda pair: _cost_of_merging(*pair))
        early, late = sorted((a, b), key=lambda channel: _place(channel.sets))
        kept, gone = (b, a) if a is rivals[0] else (a, b)
        self._plan.remove(*early.sets, *b.waits)
        kept.sets, kept.waits, kept.causes = late.sets, a.waits, a.causes + b.causes
        nodes: list[Set | Wait] = [*kept.sets, *kept.waits]
        for node in nodes:
            node.channel = kept
        self.merged.add(gone)
        self._hand_over(gone, kept, rivals[0])
        return True

    def _hand_over(self, gone: Channel, kept: Channel, waiting: Channel) -> None:
        """`gone` gives up its seed and drain to `kept`, and its ids to `waiting`."""
        if kept.seed and kept.drain and gone.seed and gone.drain:
            free_seed, kept.seed = sorted((kept.seed, gone.seed), key=lambda node: node.order)
            kept.drain, free_drain = sorted((kept.drain, gone.drain), key=lambda node: node.order)
            self._plan.remove(free_seed, free_drain)
            kept.seed.channel = kept.drain.channel = kept
            kept.seed_causes += gone.seed_causes
            kept.drain_causes += gone.drain_causes
        gone.members, gone.seed, gone.drain, self._moved = [], None, None, True
        if gone is not waiting and (
            ids := next((each for each in self._colouring.ranges(waiting) if each.start == gone.first_id), None)
        ):
            self._colouring.assign(waiting, ids)

    def _acknowledge(self, channel: Channel, blockers: dict[int, list[Channel]]) -> bool:
        """Takes the ids that were given up longest ago, and asks for a flag in the other direction to free them."""
        begin, options = channel.live_range[0], []
        for ids in self._colouring.ranges(channel):
            others = list(dict.fromkeys(other for id in ids for other in blockers[id]))
            if others and not any(_overlap(other, channel) for other in others):
                earlier = [other for other in others if other.live_range[1] < begin]
                options.append((max((other.live_range[1] for other in earlier), default=-1), ids, others, earlier))
        if not options:
            return False
        options.sort(key=lambda option: option[0])
        _, ids, others, _ = options[0]
        if not self._acknowledged.issuperset(others):
            # One flag can free half of the ids as cheaply as one.
            older = [other for *_, earlier in options[: (len(options) + 1) // 2] for other in earlier]
            others = list(dict.fromkeys(others + [other for other in older if other.scope.loop is channel.scope.loop]))
        for other in others:
            first, second = (other, channel) if other.live_range[1] < begin else (channel, other)
            self._reuses.append((first, second, None))
            self._acknowledged.add(first)
            loop = first.first_sets[0].body.shared_with(second.first_sets[0].body).loop
            if loop and other.first_id in ids:
                self._reuses.append((second, first, loop))
        self._colouring.assign(channel, ids)
        return True

    def _tighten(self, channel: Channel, rivals: list[Channel]) -> bool:
        """Moves a seed or a drain up to its loops, out of the way of what lies before or after them."""
        moved = False
        for rival in rivals[1:]:
            for mover, other in ((rival, channel), (channel, rival)):
                if not (mover.seed and mover.drain):
                    continue
                first, last = self._chain_of(mover).first, self._chain_of(mover).last
                opens, closes = begin, end = other.live_range
                if other.loop:
                    begin, end = self._chain_of(other).first.order, self._chain_of(other).last.last_order
                if end < first.order and mover.seed.order < closes and mover.seed.anchor is not first:
                    self._plan.remove(mover.seed)
                    mover.seed, moved = Set(mover), True
                    self._plan.attach(mover.seed, first, after=False)
                elif begin > last.last_order and mover.drain.order > opens and mover.drain.anchor is not last:
                    self._plan.remove(mover.drain)
                    mover.drain, moved = Wait(mover), True
                    self._plan.attach(mover.drain, last, after=True)
            if moved and channel.width == 1:
                break
        self._moved |= moved
        return moved

    def _shorten(self, rivals: list[Channel]) -> None:
        """Asks for a cut in the budget of the loop with the longest ring, which takes a new plan."""
        longest = max((member for rival in rivals for member in rival.members), key=lambda member: member.ring)
        loop = longest.scope.loop
        if loop is None or (ring := longest.ring) == 1:
            return
        ring = max(1, min(ring - 1, ring * len(self._colouring.free) // sum(rival.width for rival in rivals)))
        if any(other.loop is loop and other.conditional and other.distance > 1 for other in self._plan.channels):
            ring = max(size for size in range(1, ring + 1) if longest.ring % size == 0)
        if ring < self._plan.shorter_rings.get(loop, self._plan.budget.rings[loop]):
            self._plan.shorter_rings[loop] = ring


def _ends(users: list[Channel], count: int) -> list[Channel]:
    return users[:count] + users[max(count, len(users) - count) :]


def _overlap(a: Channel, b: Channel) -> bool:
    (a_begin, a_end), (b_begin, b_end) = a.live_range, b.live_range
    return a_begin <= b_end and b_begin <= a_end


def _are_neighbours(a: Channel, b: Channel) -> bool:
    return bool(a.scope.shared_with(b.scope).depth) or _overlap(a, b)


def _apart(a: Channel, b: Channel) -> int:
    return abs(a.waits[0].order - b.waits[0].order) + abs(a.sets[0].order - b.sets[0].order)


def _cover_each_other(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Each has a live range, then its first and last nest. Both ranges must hold all four nests."""
    return max(a[0], b[0]) < min(a[2], b[2]) and max(a[3], b[3]) < min(a[1], b[1])


def _place(nodes: list[Set] | list[Wait]) -> int:
    """Where a channel's sets or waits are in its scope."""
    return ancestor_in(nodes[0].channel.scope, nodes[0]).order


def _can_merge(a: Channel, b: Channel) -> bool:
    """`a` has the earlier wait. Flags in the arms of one branch have no one order."""
    sets, waits = (_place(a.sets), _place(b.sets)), (_place(a.waits), _place(b.waits))
    if sets[0] == sets[1] or waits[0] == waits[1]:
        return False
    return max(sets) != waits[0] if a.loop else max(sets) < waits[0]


def _cost_of_merging(a: Channel, b: Channel) -> tuple[int, int, int]:
    """Least for those that free the most ids, have been merged the least, and lie closest together."""
    return -min(a.ring, b.ring), len(a.causes) + len(b.causes), _apart(a, b)
