"""Chooses flags and barriers: inner loops first, near trips first, and only for what is not known already.

Each choice adds to what the pipes know, so that the needs which others imply on every path get nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptopass.analysis.footprints import Footprints
from ptopass.analysis.memory_ssa import Dependence
from ptopass.analysis.program import Body, Branch, Loop, Node
from ptopass.passes.sync.flags import Barrier, Cause, Channel, Plan, Set, Wait
from ptopass.passes.sync.knowledge import Events, Snapshot, Walker
from ptopass.passes.sync.needs import Need, Needs
from ptopass.target import PIPES, Pipe

_Key = tuple[Loop | None, int, bool]


class _Fresh(NamedTuple):
    """Something added on this trip, which the paths walked before it was do not reflect."""

    pipe: Pipe
    token: int
    site: Node
    reach: int
    """The level of the body on all of whose paths it holds."""
    channel: Channel | None = None


class Selection(Walker):
    def __init__(self, plan: Plan, footprints: Footprints, events: Events, needs: Needs) -> None:
        super().__init__(plan, footprints, events)
        self._needs: dict[_Key, Needs] = {}
        self._irregular: set[_Key] = set()
        for node, wanted in needs.items():
            for need in wanted:
                trips = min(need.trips, plan.limits.rings[need.loop]) if need.loop else 0
                key = (need.loop, trips, need.from_outside)
                self._needs.setdefault(key, {}).setdefault(node, []).append(need)
                if trips and not (need.multiples_only and need.trips % trips == 0):
                    self._irregular.add(key)
        self._last_trip: dict[tuple[Loop | None, bool], int] = {}
        for loop, trips, from_outside in self._needs:
            self._last_trip[loop, from_outside] = max(trips, self._last_trip.get((loop, from_outside), 0))
        self._current: Needs = {}
        self._fresh: list[_Fresh] = []
        self._offered: list[_Fresh] = []
        self._new: list[Channel] = []
        self._unplaced: list[Channel] = []
        self._branch_starts: dict[Branch, int] = {}

    def run(self) -> None:
        for level in [*reversed(self.plan.program.loops), None]:
            self.begin(level)
            for trip in range(self._last_trip.get((level, False), 0) + 1):
                self._current = self._needs.get((level if trip else None, trip, False), {})
                self.run_trip()
                for channel in self._new:
                    self._fill_waits(channel, channel.home, list(channel.waits))
                self._new.clear()
                self._fresh.clear()
                self.plan.commit()
        for channel in self._unplaced:
            assert channel.seed and channel.seed.anchor and channel.drain and channel.drain.anchor
            self.plan.attach(channel.seed, channel.seed.anchor, after=True)
            self.plan.attach(channel.drain, channel.drain.anchor, after=False)
        self.plan.commit()

    def visit(self, node: Node) -> None:
        needs = self._current.get(node)
        if not needs:
            return
        for pipe in dict.fromkeys(need.pipe for need in needs):
            wanted = 0
            for need in needs:
                if need.pipe is pipe and not need.only_if_clamped:
                    wanted |= need.events
            while pending := wanted & ~self.known[pipe]:
                # The latest comes first, since it often implies the rest.
                latest = 1 << (pending & ~self.events.on_pipe[pipe] or pending).bit_length() - 1
                source = next(each for each in PIPES if self.events.on_pipe[each] & latest)
                sources = list(self._nodes(pending & self.events.on_pipe[source]))
                why = next(need.why for need in needs if need.events & latest and not need.only_if_clamped)
                self._order(source, pipe, sources, pending & self.events.on_pipe[source], Cause(why, sources[0], node))
                assert self.known[pipe] & latest, "the new flag does not cover its dependence"
        for need in needs:
            if need.only_if_clamped and need.events & ~self.known[need.pipe]:
                self._guard_clamps(need, node)

    def branch(self, branch: Branch) -> None:
        first, offered = len(self._fresh), self._offered
        self._branch_starts[branch] = first
        super().branch(branch)
        self._offered = offered
        self._carry_out(branch, first)

    def enter_arm(self, branch: Branch, arm: Body) -> None:
        for fresh in self._fresh[self._branch_starts[branch] :]:
            if fresh.reach > branch.body.level:
                continue
            if fresh.channel and fresh.site.body.level > branch.body.level:
                self._offered = [*self._offered, fresh]
            elif not fresh.channel or fresh.site.order <= branch.order:
                self.learn(fresh.pipe, fresh.token)

    def loop(self, loop: Loop) -> None:
        first = len(self._fresh)
        super().loop(loop)
        self._carry_out(loop, first)

    def after_first_trip(self, loop: Loop) -> None:
        """Goes on through the trips on which the loop first meets what was done before it."""
        last = self._last_trip.get((loop, True), 0)
        if not last or self.trip or loop.body.loop is not self.level:
            return
        saved = self.known, self.issued, self._own_flags, self._current, self.history
        self.timed, self.marking, self.history = loop, False, list(self.history)
        for self.trip in range(1, last + 1):
            self._current = self._needs.get((loop, self.trip, True), {})
            self.history.append({})
            self.walk(loop.inner)
        self.known, self.issued, self._own_flags, self._current, self.history = saved
        self.timed, self.marking, self.trip = self.level, True, 0

    def _carry_out(self, node: Node, first: int) -> None:
        self._fresh[first:] = [fresh for fresh in self._fresh[first:] if fresh.reach <= node.body.level]
        for fresh in self._fresh[first:]:
            self.learn(fresh.pipe, fresh.token)

    def _nodes(self, events: int) -> Iterator[Node]:
        """The latest first."""
        while events:
            bit = events.bit_length() - 1
            yield from self.events.nodes[bit]
            events ^= 1 << bit

    def _order(self, source: Pipe, pipe: Pipe, sources: list[Node], events: int, cause: Cause) -> None:
        limits, sink = self.plan.limits, cause.sink
        sources.sort(key=lambda node: -node.order)
        carried = self.trip > 0 and self.timed is self.level
        if source is pipe:
            self._barrier(Barrier(pipe, cause), sources, carried)
        elif frozenset((source, pipe)) in limits.meetings and limits.free_ids[source, pipe] and limits.free_ids[pipe, source]:
            self._barrier(Barrier(min(source, pipe), cause, max(source, pipe)), sources, carried)
        elif frozenset((source, pipe)) in limits.meetings or not limits.free_ids[source, pipe]:
            self._barrier(Barrier(Pipe.ALL, cause), sources, carried)
        elif self._take_offer((source, pipe), events, cause):
            pass
        elif carried:
            self._carried_channel(source, pipe, sources, cause)
        elif self.level or not self._use_seed_or_drain((source, pipe), sources[0], events, cause):
            self._add(Channel(source, pipe, sources[0].body.shared_with(sink.body)), sources, cause, sunk=True)

    def _barrier(self, barrier: Barrier, sources: Sequence[Node], carried: bool) -> None:
        sink = barrier.cause.sink
        within = self.level.inner if carried and self.level else sources[0].body.shared_with(sink.body)
        site = _outside_loops(sink, within)
        self.plan.attach(barrier, site, after=False)
        at = (self.known, self.issued) if site is sink else self._before(site)
        for pipe, token in self.barrier_tokens(barrier.pipe, barrier.other, at):
            self.learn(pipe, token)
            self._fresh.append(_Fresh(pipe, token, site, site.body.level))

    def _before(self, loop: Node) -> Snapshot:
        entry = loop.bodies[0].nodes[0]
        return self.history[self.trip if self.timed is self.level else 0][entry]

    def _carried_channel(self, source: Pipe, pipe: Pipe, sources: list[Node], cause: Cause) -> None:
        loop, sink = self.level, cause.sink
        assert loop is not None
        home = sink.body.shared_with(sources[0].body).shared_with(sources[-1].body)
        while home.loop is not loop:
            assert home.owner is not None
            home = home.owner.body
        setter, waiter = _holder(home, sources[0]), _holder(home, sink)
        if setter.order < waiter.order or (self.trip > 1 and (loop, self.trip, False) in self._irregular):
            home = loop.inner
            setter, waiter = _holder(home, sources[0]), _holder(home, sink)
        # A flag that is set before it is awaited takes one id more.
        distance = min(self.trip, self.plan.limits.rings[loop] - (setter.order < waiter.order))
        channel = Channel(source, pipe, home, loop if distance else None, distance)
        if distance:
            channel.seed, channel.drain = Set(channel), Wait(channel)
            around = loop.outermost.body
            channel.seed.anchor, channel.drain.anchor = around.nodes[0], around.nodes[-1]
            self._unplaced.append(channel)
        self._add(channel, sources, cause, sunk=setter is not waiter)

    def _add(self, channel: Channel, sources: list[Node], cause: Cause, sunk: bool) -> None:
        self._place_sets(channel, channel.home, sources, sunk)
        self.plan.channels.append(channel)
        self._new.append(channel)
        site = _outside_loops(cause.sink, channel.home) if sunk else _holder(channel.home, cause.sink)
        token = self.received(channel) if self.timed is self.level else self.sent(channel, self.history[0])
        self._place_wait(channel, site, token, cause)

    def _place_sets(self, channel: Channel, body: Body, sources: list[Node], sunk: bool) -> None:
        """Straight after the last source on each path. An arm that has none sets the flag as it starts."""
        sources = [source for source in sources if body.holder_of(source)]
        last = _holder(body, sources[0]) if sources else body.nodes[0]
        if isinstance(last, Branch) and sunk:
            for arm in last.bodies:
                self._place_sets(channel, arm, sources, sunk)
        else:
            channel.sets.append(node := Set(channel))
            self.plan.attach(node, last, after=True)

    def _place_wait(self, channel: Channel, site: Node, token: int, cause: Cause) -> None:
        channel.waits.append(node := Wait(channel))
        channel.causes.append(cause)
        self.plan.attach(node, site, after=False)
        self.learn(channel.sink, token)
        self._fresh.append(_Fresh(channel.sink, token, site, channel.home.level, channel))

    def _fill_waits(self, channel: Channel, body: Body, waits: list[Wait]) -> None:
        """An arm that does not need the flag takes it as it ends."""
        waits = [wait for wait in waits if body.holder_of(wait)]
        if not waits:
            channel.waits.append(node := Wait(channel))
            self.plan.attach(node, body.nodes[-1], after=False)
        elif waits[0].body is not body:
            for arm in _holder(body, waits[0]).bodies:
                self._fill_waits(channel, arm, waits)

    def _take_offer(self, direction: tuple[Pipe, Pipe], events: int, cause: Cause) -> bool:
        """Shares the flag that the other arm of a branch awaits."""
        for offer in self._offered:
            channel = offer.channel
            if channel and channel.direction == direction and not events & ~offer.token:
                site = _outside_loops(cause.sink, channel.home)
                split = channel.waits[-1].body.shared_with(site.body)
                fork = split.holder_of(site)
                if isinstance(fork, Branch) and fork is not site and fork is split.holder_of(channel.waits[-1]):
                    self._place_wait(channel, site, offer.token, cause)
                    return True
        return False

    def _use_seed_or_drain(self, direction: tuple[Pipe, Pipe], source: Node, events: int, cause: Cause) -> bool:
        """What enters or leaves a loop's phi can use the flags that the loop has anyway."""
        sink = cause.sink
        for channel in self._unplaced:
            if channel.direction != direction:
                continue
            assert channel.loop and channel.seed and channel.seed.anchor and channel.drain and channel.drain.anchor
            nest = channel.loop.outermost
            if source.order < nest.order < sink.order and _awaited_before(channel, sink, self.timed, self.trip):
                after = nest.body.holder_of(source) or nest.body.nodes[0]
                channel.seed.anchor = max(after, channel.seed.anchor, key=lambda node: node.order)
                channel.seed_causes.append(cause)
                token, site, reach = self.seeded(channel), sink, channel.home.level
            elif (
                (site_after := nest.body.holder_of(sink))
                and nest.order < site_after.order < channel.drain.anchor.order
                and nest.inner.holder_of(source)
                and self.drained(channel) >> events.bit_length() - 1 & 1
            ):
                channel.drain.anchor = site_after
                channel.drain_causes.append(cause)
                token, site, reach = self.drained(channel), site_after, nest.body.level
            else:
                continue
            self.learn(channel.sink, token)
            self._fresh.append(_Fresh(channel.sink, token, site, reach))
            return True
        return False

    def _guard_clamps(self, need: Need, sink: Node) -> None:
        dependence = need.why
        assert isinstance(dependence, Dependence)
        pipe = need.pipe if dependence.source.pipe is need.pipe else Pipe.ALL
        earlier = [(each.use, True) for each in dependence.source.accesses() if each.use]
        for use, after in (*earlier, (dependence.sink, False)):
            if use.footprint.clamped:
                cause = Cause(dependence, earlier[0][0].step, sink)
                offsets, other, cause = self.plan.clamp_guards.get((use.step, after), ({}, pipe, cause))
                offsets.update(dict.fromkeys(use.footprint.clamped))
                self.plan.clamp_guards[use.step, after] = (offsets, pipe if pipe is other else Pipe.ALL, cause)


def _holder(body: Body, node: Node) -> Node:
    holder = body.holder_of(node)
    assert holder is not None
    return holder


def _outside_loops(node: Node, within: Body) -> Node:
    """The node, or the outermost loop around it in that body."""
    while node.body.loop and node.body.depth > within.depth:
        node = node.body.loop
    return node


def _awaited_before(channel: Channel, sink: Node, timed: Loop | None, trip: int) -> bool:
    """Whether every path into the loops passes the channel's wait before it comes to the sink."""
    holder = channel.home.holder_of(sink)
    if holder is None:
        return False
    if trip and channel.loop is timed and not channel.conditional:
        return True
    return all(
        _holder(channel.home, wait).order < holder.order or (wait.body is channel.home and wait.anchor is holder)
        for wait in channel.waits
    )
