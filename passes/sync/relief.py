"""What to give up when a direction runs out of ids, cheapest first. Every instruction only adds to the order."""

from __future__ import annotations

from itertools import combinations, pairwise

from ptopass.analysis.program import Loop, Node
from ptopass.passes.sync.flags import Channel, Direction, Plan, Set, Wait
from ptopass.passes.sync.ids import REUSED_ID, Colouring, Reuse
from ptopass.passes.sync.needs import Need

_NEIGHBOURS = 3
"""How many users of each id are looked at, which keeps the work for one channel bounded."""


class Relief:
    """Colours every channel, and changes the plan or its limits for those that get no ids."""

    def __init__(self, plan: Plan, reuse: Reuse) -> None:
        self.plan, self.reuse = plan, reuse
        self.crowded: set[Direction] = set()
        self.stuck: set[Direction] = set()
        self.changed = self._rearranged = False
        self.shorter: dict[Loop, int] = {}
        self._gone: set[Channel] = set()
        self._acknowledged: set[Channel] = set()
        by_direction: dict[Direction, list[Channel]] = {}
        for channel in plan.channels:
            if channel.members:
                by_direction.setdefault(channel.direction, []).append(channel)
        for direction, channels in by_direction.items():
            colouring, settled = Colouring(reuse, direction), set(reuse.acknowledgements)
            self._rearranged = False
            for channel in sorted(channels, key=lambda channel: (-channel.width, channel.span)):
                if channel not in self._gone and channel.members and not colouring.colour(channel):
                    self.crowded.add(direction)
                    if self._relieve(channel, colouring):
                        self.changed = True
                    else:
                        self.stuck.add(direction)
            if self._rearranged:
                # They were worked out for flags that have moved since.
                for node in [node for node in reuse.acknowledgements if node not in settled]:
                    del reuse.acknowledgements[node]
        plan.channels = [channel for channel in plan.channels if channel not in self._gone]
        plan.commit()

    def _relieve(self, channel: Channel, colouring: Colouring) -> bool:
        blockers = {id: self._blockers(channel, users, colouring) for id, users in colouring.users.items()}
        rivals = list(dict.fromkeys([channel, *(other for others in blockers.values() for other in others)]))
        neighbours = [rival for rival in rivals if _share_loop(rival, channel) or _overlap(rival, channel)]
        # Within a pipelined loop, a flag in return would stall what the rings are there to keep going.
        pipelined = set(neighbours) if any(rival.width > 1 for rival in neighbours) else set()
        far = {id: others for id, others in blockers.items() if pipelined.isdisjoint(others)}
        return (
            self._chain(rivals, colouring)
            or self._merge(rivals, colouring)
            or self._acknowledge(channel, far, colouring)
            or self._tighten(channel, rivals)
            or self._shorten(neighbours, len(colouring.free))
            or self._acknowledge(channel, blockers, colouring)
        )

    def _blockers(self, channel: Channel, users: list[Channel], colouring: Colouring) -> list[Channel]:
        near = users if len(users) <= 2 * _NEIGHBOURS else users[:_NEIGHBOURS] + users[-_NEIGHBOURS:]
        found = [
            other for other in near if other not in self._gone and other.members and colouring.clash(channel, other)
        ]
        return (
            found
            or [
                other
                for other in users
                if other not in self._gone and other.members and colouring.clash(channel, other)
            ][:1]
        )

    def _chain(self, rivals: list[Channel], colouring: Colouring) -> bool:
        """Loops that run one after the other hand their flags on, under one seed and one drain."""
        resting = [rival for rival in rivals if rival.seed and rival.rests]
        options = [(a, b) for a, b in combinations(resting, 2) if _can_chain(a, b)]
        if not options:
            return False
        # The farther apart they are, the less the later one is held up.
        a, b = max(options, key=lambda pair: (pair[0].width == pair[1].width, _apart(*pair)))
        keeper, other = (b, a) if a is rivals[0] else (a, b)
        self._share_ends(keeper, other)
        keeper.members, other.members = keeper.members + other.members, []
        for member in keeper.members:
            member.leader = keeper
        self._hand_over(other, rivals[0], colouring)
        return True

    def _share_ends(self, keeper: Channel, other: Channel) -> None:
        assert keeper.seed and keeper.drain and other.seed and other.drain
        spare_seed, keeper.seed = sorted((keeper.seed, other.seed), key=_order)
        keeper.drain, spare_drain = sorted((keeper.drain, other.drain), key=_order)
        keeper.seed.channel = keeper.drain.channel = keeper
        keeper.seed_causes += other.seed_causes
        keeper.drain_causes += other.drain_causes
        other.seed = other.drain = None
        self.plan.remove(spare_seed, spare_drain)
        self._rearranged = True

    def _hand_over(self, freed: Channel, channel: Channel, colouring: Colouring) -> None:
        if freed is not channel:
            ids = next((ids for ids in colouring.ranges(channel) if ids.start == freed.first_id), None)
            if ids and channel.members and channel not in self._gone:
                colouring.assign(channel, ids)

    def _acknowledge(self, channel: Channel, blockers: dict[int, list[Channel]], colouring: Colouring) -> bool:
        """Takes the ids that were given up longest ago, and has the setting pipe told that they were."""
        begin, end = channel.span
        options = []
        for ids in colouring.ranges(channel):
            if not all(id in blockers for id in ids):
                continue
            others = list(dict.fromkeys(other for id in ids for other in blockers[id]))
            if others and all(other.span[1] < begin or end < other.span[0] for other in others):
                options.append((max((o.span[1] for o in others if o.span[1] < begin), default=-1), ids, others))
        if not options:
            return False
        options.sort(key=lambda option: option[0])
        _, ids, others = options[0]
        if not self._acknowledged.issuperset(others):
            # One flag can free half of the ids as cheaply as one.
            older = [o for _, _, each in options[: (len(options) + 1) // 2] for o in each if o.span[1] < begin]
            others = list(dict.fromkeys(others + [other for other in older if other.home.loop is channel.home.loop]))
        for other in others:
            earlier, later = (other, channel) if other.span[1] < begin else (channel, other)
            self._require(later, earlier, None)
            self._acknowledged.add(earlier)
            loop = earlier.openers[0].body.shared_with(later.openers[0].body).loop
            if loop and other.first_id in ids:
                self._require(earlier, later, loop)
        colouring.assign(channel, ids)
        return True

    def _require(self, channel: Channel, closed: Channel, loop: Loop | None) -> None:
        need = Need(1, channel.source, REUSED_ID, loop, int(bool(loop)), shift=self.reuse.closed[closed])
        for node in channel.openers:
            self.reuse.acknowledgements.setdefault(node, []).append(need)

    def _tighten(self, channel: Channel, rivals: list[Channel]) -> bool:
        """Moves a seed or a drain up to its loops, out of the way of what lies before or after them."""
        moved = False
        for rival in rivals[1:]:
            for mover, other in ((rival, channel), (channel, rival)):
                if not (mover.seed and mover.drain):
                    continue
                first, last = _nests(mover)
                begin, end = (_nests(other)[0].order, _nests(other)[1].last_order) if other.seed else other.span
                if end < first.order and mover.seed.order < other.span[1] and mover.seed.anchor is not first:
                    self.plan.remove(mover.seed)
                    mover.seed = Set(mover)
                    self.plan.attach(mover.seed, first, after=False)
                    moved = True
                elif begin > last.last_order and mover.drain.order > other.span[0] and mover.drain.anchor is not last:
                    self.plan.remove(mover.drain)
                    mover.drain = Wait(mover)
                    self.plan.attach(mover.drain, last, after=True)
                    moved = True
            if moved and channel.width == 1:
                break
        self._rearranged |= moved
        return moved

    def _merge(self, rivals: list[Channel], colouring: Colouring) -> bool:
        """Two channels become one, with the later set and the earlier wait."""
        alike: dict[object, list[Channel]] = {}
        for rival in rivals:
            if len(rival.members) == 1:
                alike.setdefault((rival.home, rival.loop, rival.distance), []).append(rival)
        pairs = []
        for group in alike.values():
            group.sort(key=lambda channel: _place(channel, channel.waits))
            pairs += [(a, b) for a, b in pairwise(group) if _can_merge(a, b)]
        if not pairs:
            return False
        a, b = min(
            pairs,
            key=lambda pair: (
                -min(pair[0].ring, pair[1].ring),
                len(pair[0].causes) + len(pair[1].causes),
                _apart(*pair),
            ),
        )
        early, late = sorted((a, b), key=lambda channel: _place(channel, channel.sets))
        keeper, other = (b, a) if a is rivals[0] else (a, b)
        self.plan.remove(*early.sets, *b.waits)
        keeper.sets, keeper.waits, keeper.causes = late.sets, a.waits, a.causes + b.causes
        nodes: list[Set | Wait] = [*keeper.sets, *keeper.waits]
        for node in nodes:
            node.channel = keeper
        if keeper.loop:
            self._share_ends(keeper, other)
        self._gone.add(other)
        self._rearranged = True
        self._hand_over(other, rivals[0], colouring)
        return True

    def _shorten(self, rivals: list[Channel], supply: int) -> bool:
        longest = max((member for rival in rivals for member in rival.members), key=lambda member: member.ring)
        loop = longest.home.loop
        if longest.ring == 1 or loop is None:
            return False
        ring = min(longest.ring, self.plan.limits.rings[loop])
        demand = sum(rival.width for rival in rivals)
        ring = max(1, min(ring - 1, ring * supply // demand))
        if any(other.loop is loop and other.conditional and other.distance > 1 for other in self.plan.channels):
            ring = max(size for size in range(1, ring + 1) if longest.ring % size == 0)
        self.shorter[loop] = min(ring, self.shorter.get(loop, ring))
        return True


def _order(node: Node) -> int:
    return node.order


def _apart(a: Channel, b: Channel) -> int:
    return abs(a.waits[0].order - b.waits[0].order) + abs(a.sets[0].order - b.sets[0].order)


def _overlap(a: Channel, b: Channel) -> bool:
    return a.span[0] <= b.span[1] and b.span[0] <= a.span[1]


def _share_loop(a: Channel, b: Channel) -> bool:
    return bool(a.home.shared_with(b.home).depth)


def _nests(channel: Channel) -> tuple[Loop, Loop]:
    """The first and the last outermost loop that use the channel's seed."""
    nests = [member.loop.outermost for member in channel.members if member.loop]
    return min(nests, key=_order), max(nests, key=_order)


def _can_chain(a: Channel, b: Channel) -> bool:
    assert a.seed and a.drain and b.seed and b.drain
    nests = (*_nests(a), *_nests(b))
    return (
        a.seed.body is b.seed.body
        and all(seed.order < nest.order for seed in (a.seed, b.seed) for nest in nests)
        and all(drain.order > nest.last_order for drain in (a.drain, b.drain) for nest in nests)
        and all(x.home.shared_with(y.home) not in (x.home, y.home) for x in a.members for y in b.members)
    )


def _place(channel: Channel, nodes: list[Set] | list[Wait]) -> int:
    """Where the sets or the waits are in the channel's home."""
    holder = channel.home.ancestor_of(nodes[0])
    assert holder is not None
    return holder.order


def _can_merge(a: Channel, b: Channel) -> bool:
    """`a` has the earlier wait. Flags in the arms of one branch have no one order."""
    sets, waits = (_place(a, a.sets), _place(b, b.sets)), (_place(a, a.waits), _place(b, b.waits))
    if sets[0] == sets[1] or waits[0] == waits[1]:
        return False
    return max(sets) != waits[0] if a.loop else max(sets) < waits[0]
