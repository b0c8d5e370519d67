"""Chooses flags and barriers: inner loops first, near trips first, and only for what is not known already.

Each choice adds to what the pipes know, so that the needs which others imply on every path get nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptopass.analysis.costs import step_cost
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.memory_ssa import Dependence
from ptopass.analysis.program import Body, Branch, Loop, Node, Step
from ptopass.passes.sync.flags import Barrier, Cause, Channel, Plan, Set, Wait
from ptopass.passes.sync.knowledge import Events, Snapshot, Walker
from ptopass.passes.sync.needs import Need, Needs
from ptopass.passes.sync.scatters import row_store
from ptopass.target import PIPES, Pipe
from ptopass.target.costs import Table

_NEGLIGIBLE_CYCLES = 16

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
        self._barriers: list[Barrier] = []
        self._unplaced: list[Channel] = []
        self._branch_starts: dict[Branch, int] = {}

    def run(self) -> None:
        for level in [*reversed(self.plan.program.loops), None]:
            self.begin(level)
            for trip in range(self._last_trip.get((level, False), 0) + 1):
                self._current = self._needs.get((level if trip else None, trip, False), {})
                start = self.known, self.issued, self._own_flags
                if self._select_on_trip():
                    # What was chosen in one arm did not know of the flags in the other, so look again.
                    self.plan.remove(*self._barriers)
                    self.plan.commit()
                    self.known, self.issued, self._own_flags = start
                    self.history.pop()
                    self._select_on_trip()
        for channel in self._unplaced:
            assert channel.seed and channel.seed.anchor and channel.drain and channel.drain.anchor
            self.plan.attach(channel.seed, channel.seed.anchor, after=True)
            self.plan.attach(channel.drain, channel.drain.anchor, after=False)
        self.plan.commit()

    def _select_on_trip(self) -> bool:
        """True if a flag was put in several arms."""
        self._new, self._fresh, self._barriers = [], [], []
        self.run_trip()
        for channel in self._new:
            self._fill_waits(channel, channel.home, list(channel.waits))
        self.plan.commit()
        return bool(self.level) and any(len(channel.waits) + len(channel.sets) > 2 for channel in self._new)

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
                own = pending & self.events.on_pipe[source]
                why = next(need.why for need in needs if need.events & latest and not need.only_if_clamped)
                if source is pipe and self._check_rows(sources, Cause(why, sources[0], node)):
                    break
                self._order(source, pipe, sources, own, Cause(why, sources[0], node))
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
        elif (
            frozenset((source, pipe)) in limits.meetings
            and limits.free_ids[source, pipe]
            and limits.free_ids[pipe, source]
        ):
            self._barrier(Barrier(min(source, pipe), cause, max(source, pipe)), sources, carried)
        elif frozenset((source, pipe)) in limits.meetings or not limits.free_ids[source, pipe]:
            self._barrier(Barrier(Pipe.ALL, cause), sources, carried)
        elif self._take_offer((source, pipe), sources, events, cause):
            pass
        elif arm := self._arm_of_its_own(source, pipe, sources[0], sink):
            self._add(Channel(source, pipe, arm), [], cause, sunk=True)
        elif carried:
            self._carried_channel(source, pipe, sources, cause)
        elif arm := self._arm_of_sources(source, pipe, sources, sink):
            channel = Channel(source, pipe, arm)
            self._add(channel, sources, cause, sunk=True, at_end=True)
        elif self.level or not self._use_seed_or_drain((source, pipe), sources[0], events, cause):
            self._add(Channel(source, pipe, sources[0].body.shared_with(sink.body)), sources, cause, sunk=True)

    def _barrier(self, barrier: Barrier, sources: Sequence[Node], carried: bool) -> None:
        sink = barrier.cause.sink
        within = self.level.inner if carried and self.level else sources[0].body.shared_with(sink.body)
        site = _outside_loops(sink, within)
        self.plan.attach(barrier, site, after=False)
        self._barriers.append(barrier)
        at = (self.known, self.issued) if site is sink else self._before(site)
        for pipe, token in self.barrier_tokens(barrier.pipe, barrier.other, at):
            self.learn(pipe, token)
            self._fresh.append(_Fresh(pipe, token, site, site.body.level))

    def _before(self, loop: Node) -> Snapshot:
        entry = loop.bodies[0].nodes[0]
        return self.history[self.trip if self.timed is self.level else 0][entry]

    def _arm_of_its_own(self, source: Pipe, pipe: Pipe, latest: Node, sink: Node) -> Body | None:
        """The sink's arm, if a flag set there comes no later and the other arms have no use for it."""
        events = self.events
        if not events.issued or self.trip > (self.timed is self.level):
            return None
        outer = self.level.inner if self.level and self.trip else latest.body.shared_with(sink.body)
        path, body = [], _outside_loops(sink, outer).body
        while body is not outer and body.owner:
            path.append(body)
            body = body.owner.body
        found = None
        for arm in reversed(path):
            assert arm.owner is not None
            since, until = (1 << events.issued[latest]) - 1, (1 << events.ranges[arm][0]) - 1
            between = (~since | until) & events.inside(outer) if self.trip else until & ~since
            other = next(each for each in arm.owner.bodies if each is not arm)
            if arm.owner.op.name != "scf.if" or between & events.on_pipe[source] & ~(
                0 if self.trip else events.inside(other)
            ):
                break
            if events.inside(other) & events.on_pipe[pipe]:
                break
            if not (self.trip and arm.holder_of(latest) and latest.order >= sink.order):
                found = arm
        return found

    def _arm_of_sources(self, source: Pipe, pipe: Pipe, sources: list[Node], sink: Node) -> Body | None:
        """The arm that has all the sources, if a wait at its end holds up next to nothing."""
        events, outer = self.events, sources[0].body.shared_with(sink.body)
        arm = _outside_loops(sources[0], outer).body.shared_with(sources[-1].body)
        if not events.issued or self.trip or arm.level <= outer.level or _outside_loops(sink, outer) is not sink:
            return None
        between = (1 << events.issued[sink] - 1) - 1 & ~((1 << events.ranges[arm][1]) - 1)
        body = arm
        while body is not outer and body.owner:
            other = next(events.inside(each) for each in body.owner.bodies if each is not body)
            if body.owner.op.name != "scf.if" or other & events.on_pipe[source]:
                return None
            between, body = between & ~other, body.owner.body
        held_up = 0.0
        for step in self._nodes(between & events.on_pipe[pipe]):
            assert isinstance(step, Step)
            held_up += step_cost(step, Table.FLAT).busy
            if held_up > _NEGLIGIBLE_CYCLES or step.body.depth > outer.depth:
                return None
        return arm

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

    def _add(self, channel: Channel, sources: list[Node], cause: Cause, sunk: bool, at_end: bool = False) -> None:
        channel.sources = sources if sunk else []
        self._place_sets(channel, channel.home, sources, sunk)
        self.plan.channels.append(channel)
        self._new.append(channel)
        if at_end:
            channel.waits, channel.causes = [Wait(channel)], [cause]
            self.plan.attach(channel.waits[0], channel.home.nodes[-1], after=False)
            token = self._token_of_new(channel) & self.events.inside(channel.home)
            self.learn(channel.sink, token)
            self._fresh.append(_Fresh(channel.sink, token, cause.sink, channel.home.shared_with(cause.sink.body).level))
            return
        site = _outside_loops(cause.sink, channel.home) if sunk else _holder(channel.home, cause.sink)
        self._place_wait(channel, site, self._token_of_new(channel), cause)

    def _token_of_new(self, channel: Channel) -> int:
        return self.received(channel) if self.timed is self.level else self.sent(channel, self.history[0])

    def _place_sets(self, channel: Channel, body: Body, sources: list[Node], sunk: bool) -> None:
        """Straight after the last source on each path. An arm that has none sets the flag as it starts."""
        sources = [source for source in sources if body.holder_of(source)]
        last = _holder(body, sources[0]) if sources else body.nodes[-1 if body.idle else 0]
        if isinstance(last, Branch) and sunk:
            for arm in last.bodies:
                self._place_sets(channel, arm, sources, sunk)
        else:
            channel.sets.append(node := Set(channel))
            self.plan.attach(node, last, after=last is not body.nodes[-1])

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

    def _take_offer(self, direction: tuple[Pipe, Pipe], sources: list[Node], events: int, cause: Cause) -> bool:
        """Shares the flag that the other arm of a branch awaits."""
        for offer in self._offered:
            channel = offer.channel
            if not channel or channel.direction != direction:
                continue
            site = _outside_loops(cause.sink, channel.home)
            split = channel.waits[-1].body.shared_with(site.body)
            fork = split.holder_of(site)
            if not isinstance(fork, Branch) or fork is site or fork is not split.holder_of(channel.waits[-1]):
                continue
            if events & ~self._token_of_new(channel) and _in_other_arms(channel, sources):
                self.plan.remove(*channel.sets)
                channel.sets, channel.sources = [], sorted({*sources, *channel.sources}, key=lambda node: -node.order)
                self._place_sets(channel, channel.home, channel.sources, sunk=True)
            if not events & ~(token := self._token_of_new(channel)):
                self._place_wait(channel, site, token, cause)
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

    def _check_rows(self, sources: list[Node], cause: Cause) -> bool:
        """Leaves it to run time, if all are stores to rows that are picked from data."""
        sink, why = cause.sink, cause.why
        if isinstance(why, str) or not why.sink.footprint.unanalysed or self.plan.program.in_sections:
            return False
        stores = {step: row_store(step, self.footprints) for step in (sink, *sources) if isinstance(step, Step)}
        if len({store and store.columns for store in stores.values()}) != 1 or None in stores.values():
            return False
        if not why.loop and why.source.footprint is why.sink.footprint:
            return False
        for step in stores:
            self.plan.row_checks.setdefault(step, cause)
        return True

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


def _in_other_arms(channel: Channel, sources: list[Node]) -> bool:
    """Whether the channel's last source and these are in different arms of one branch, so that only one of them runs."""
    if not channel.sources or not channel.home.holder_of(sources[0]):
        return False
    shared = channel.sources[0].body.shared_with(sources[0].body)
    fork = _holder(shared, sources[0])
    return isinstance(fork, Branch) and fork is _holder(shared, channel.sources[0])


def _awaited_before(channel: Channel, sink: Node, timed: Loop | None, trip: int) -> bool:
    """Whether every path into the loops passes the channel's wait before it comes to the sink."""
    if channel.home.holder_of(sink) is None:
        return False
    if trip and channel.loop is timed and not channel.conditional:
        return True
    return all(_precedes(wait, sink) for wait in channel.waits)


def _precedes(wait: Wait, sink: Node) -> bool:
    """A wait in an arm that the sink is not in has a twin in the arm that it is in."""
    shared = wait.body.shared_with(sink.body)
    own, other = _holder(shared, wait), _holder(shared, sink)
    return own.order < other.order or (own is other and isinstance(own, Branch))
