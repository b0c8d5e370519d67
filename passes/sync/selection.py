"""Chooses flags and barriers: inner loops first, near trips first, and only for what is not known already.

Each choice adds to what the pipes know, so that the needs which others imply on every path get nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ptopass.analysis.dependences import Dependence
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.program import Body, Branch, Instruction, Loop, Node, outside_loops
from ptopass.dialects.pto import SectionOp
from ptopass.passes.sync.bits import lowest, without
from ptopass.passes.sync.flags import Barrier, Cause, Channel, Direction, Plan, Set, Wait
from ptopass.passes.sync.knowledge import Events, Walker
from ptopass.passes.sync.narrowing import arm_of_sink, arm_of_sources
from ptopass.passes.sync.needs import Need, Needs
from ptopass.passes.sync.scatters import row_store
from ptopass.passes.sync.snapshots import Snapshot
from ptopass.target import PIPES, Pipe

_Key = tuple[Loop | None, int, bool]


class _Fresh(NamedTuple):
    """Something added on this trip, which the paths walked before it was do not reflect."""

    pipe: Pipe
    token: int
    site: Node
    """It holds from here on."""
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
                for level in (need.loop,) if need.loop else self._levels(node, need.events):
                    self._needs.setdefault((level, trips, need.from_outside), {}).setdefault(node, []).append(need)
                if trips and not (need.multiples_only and need.trips % trips == 0):
                    self._irregular.add((need.loop, trips, need.from_outside))
        self._last_trip: dict[tuple[Loop | None, bool], int] = {}
        for loop, trips, from_outside in self._needs:
            self._last_trip[loop, from_outside] = max(trips, self._last_trip.get((loop, from_outside), 0))
            if loop and from_outside:
                self._last_trip.setdefault((loop.body.loop, False), 0)
        self._current: Needs = {}
        self._fresh: list[_Fresh] = []
        self._offered: list[_Fresh] = []
        self._new: list[Channel] = []
        self._barriers: list[Barrier] = []
        self._unplaced: list[Channel] = []
        self._branch_starts: dict[Branch, int] = {}

    def _levels(self, sink: Node, events: int) -> Iterator[Loop | None]:
        """The loops, or the function, that may be the innermost around the sink and one of its sources."""
        if not self.events.issued:
            level, outermost = sink.body.loop, 0
        else:
            first, last = (self.events.nodes[bit][0].body for bit in (lowest(events), events.bit_length() - 1))
            level, outermost = last.shared_with(sink.body).loop, first.shared_with(sink.body).depth
        while level and level.inner.depth > outermost:
            yield level
            level = level.body.loop
        yield level

    def run(self) -> None:
        for level in [*reversed(self.plan.program.loops), None]:
            self.begin(level)
            for trip in range(self._last_trip.get((level, False), -1) + 1):
                self._current = self._needs.get((level, trip, False), {})
                start = self.known, self.issued, self._own_flags
                if self._select_on_trip():
                    # What was chosen in one arm did not know of the flags in the other, so look again.
                    self.plan.remove(*self._barriers)
                    self.plan.commit()
                    self.known, self.issued, self._own_flags = start
                    self.history.pop()
                    self._select_on_trip()
        for channel in self._unplaced:
            assert channel.seed and channel.drain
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
        self._forget_fresh(node)
        for pipe in dict.fromkeys(need.pipe for need in needs):
            wanted = 0
            for need in needs:
                if need.pipe is pipe and not need.only_if_clamped:
                    wanted |= need.events
            while pending := without(wanted, self.known[pipe]):
                # The latest comes first, since it often implies the rest.
                latest = 1 << (without(pending, self.events.on_pipe[pipe]) or pending).bit_length() - 1
                source = next(each for each in PIPES if self.events.on_pipe[each] & latest)
                events = pending & self.events.on_pipe[source]
                sources = sorted(self.events.places(events), key=lambda each: -each.order)
                why = next(need.why for need in needs if need.events & latest and not need.only_if_clamped)
                cause = Cause(why, sources[0], node)
                if source is pipe and self._check_rows(sources, cause):
                    break
                self._order((source, pipe), sources, events, cause)
                assert self.known[pipe] & latest, "the new flag does not cover its dependence"
        for need in needs:
            if need.only_if_clamped and need.events & ~self.known[need.pipe]:
                self._guard_clamps(need, node)

    def _forget_fresh(self, node: Node) -> None:
        """Only a branch or loop that is being walked looks back at them, and each is as large as the function."""
        if node.body is (self.level.inner if self.level else self.plan.program.body):
            self._fresh = []

    def branch(self, branch: Branch) -> None:
        self._forget_fresh(branch)
        first, offered = len(self._fresh), self._offered
        self._branch_starts[branch] = first
        super().branch(branch)
        self._offered = offered
        self._carry_out(branch, first)

    def enter_arm(self, branch: Branch, arm: Body) -> None:
        for fresh in self._fresh[self._branch_starts[branch] :]:
            if fresh.reach <= branch.body.level:
                if fresh.site.order <= branch.order:
                    self.learn(fresh.pipe, fresh.token)
                elif fresh.channel:
                    self._offered = [*self._offered, fresh]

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

    def _order(self, direction: Direction, sources: list[Node], events: int, cause: Cause) -> None:
        (source, pipe), limits, sink = direction, self.plan.limits, cause.sink
        carrier = self.level if self.trip and self.timed is self.level else None
        meets = frozenset(direction) in limits.meetings
        # Flags in return follow the flags that they answer, and rings keep to their loop's body.
        may_narrow = bool(self.events.issued) and self.trip <= bool(carrier)
        if source is pipe:
            self._barrier(Barrier(pipe, cause), sources[0], carrier)
        elif not limits.free_ids[direction] or (meets and not limits.free_ids[pipe, source]):
            self._barrier(Barrier(Pipe.ALL, cause), sources[0], carrier)
        elif meets:
            self._barrier(Barrier(min(direction), cause, max(direction)), sources[0], carrier)
        elif self._take_offer(direction, sources, events, cause):
            pass
        elif may_narrow and (arm := arm_of_sink(self.events, direction, sources[0], sink, carrier)):
            self._add(Channel(source, pipe, arm), [], cause, sunk=True)
        elif carrier:
            self._carried_channel(direction, carrier, sources, cause)
        elif may_narrow and (arm := arm_of_sources(self.events, direction, sources, sink)):
            self._add_within(Channel(source, pipe, arm), sources, cause)
        elif self.level or not self._use_seed_or_drain(direction, sources[0], events, cause):
            self._add(Channel(source, pipe, sources[0].body.shared_with(sink.body)), sources, cause, sunk=True)

    def _barrier(self, barrier: Barrier, source: Node, carrier: Loop | None) -> None:
        sink = barrier.cause.sink
        within = carrier.inner if carrier else source.body.shared_with(sink.body)
        site = outside_loops(sink, within)
        self.plan.attach(barrier, site, after=False)
        self._barriers.append(barrier)
        at = (self.known, self.issued) if site is sink else self._before(site)
        for pipe, token in self.barrier_tokens(barrier.pipe, barrier.other, at):
            self._hold(_Fresh(pipe, token, site, site.body.level))

    def _before(self, loop: Node) -> Snapshot:
        entry = loop.bodies[0].nodes[0]
        return self.history[self.trip if self.timed is self.level else 0][entry]

    def _carried_channel(self, direction: Direction, loop: Loop, sources: list[Node], cause: Cause) -> None:
        sink = cause.sink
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
        channel = Channel(*direction, home, loop if distance else None, distance)
        if distance:
            channel.seed, channel.drain = Set(channel), Wait(channel)
            channel.seed.anchor, channel.drain.anchor = loop.outermost.body.nodes[0], _end_of_block(loop.outermost)
            self._unplaced.append(channel)
        self._add(channel, sources, cause, sunk=setter is not waiter)

    def _add(self, channel: Channel, sources: list[Node], cause: Cause, sunk: bool) -> None:
        """`sunk` lets the sets and waits go into the branches of the channel's home."""
        channel.sources = sources if sunk else []
        self._place_sets(channel, channel.home, sources, sunk)
        self.plan.channels.append(channel)
        self._new.append(channel)
        site = outside_loops(cause.sink, channel.home) if sunk else _holder(channel.home, cause.sink)
        self._place_wait(channel, site, self._token_of_new(channel), cause)

    def _add_within(self, channel: Channel, sources: list[Node], cause: Cause) -> None:
        """The channel's home is the sources' arm, and the wait goes at its end."""
        self._place_sets(channel, channel.home, sources, sunk=True)
        self.plan.channels.append(channel)
        channel.waits, channel.causes = [Wait(channel)], [cause]
        self.plan.attach(channel.waits[0], channel.home.nodes[-1], after=False)
        self._new.append(channel)
        token = self._token_of_new(channel) & self.events.inside(channel.home)
        self._hold(_Fresh(channel.sink, token, channel.waits[0], channel.home.shared_with(cause.sink.body).level))

    def _hold(self, fresh: _Fresh) -> None:
        self.learn(fresh.pipe, fresh.token)
        self._fresh.append(fresh)

    def _token_of_new(self, channel: Channel) -> int:
        return self.received(channel) if self.timed is self.level else self.sent(channel, self.history[0])

    def _place_sets(self, channel: Channel, body: Body, sources: list[Node], sunk: bool) -> None:
        """Straight after the last source on each path. An arm that has none sets the flag as it starts."""
        sources = [source for source in sources if body.ancestor_of(source)]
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
        self._hold(_Fresh(channel.sink, token, site, channel.home.level, channel))

    def _fill_waits(self, channel: Channel, body: Body, waits: list[Wait]) -> None:
        """An arm that does not need the flag takes it as it ends."""
        waits = [wait for wait in waits if body.ancestor_of(wait)]
        if not waits:
            channel.waits.append(node := Wait(channel))
            self.plan.attach(node, body.nodes[-1], after=False)
        elif waits[0].body is not body:
            for arm in _holder(body, waits[0]).bodies:
                self._fill_waits(channel, arm, waits)

    def _take_offer(self, direction: Direction, sources: list[Node], events: int, cause: Cause) -> bool:
        """Shares the flag that the other arm of a branch awaits."""
        for offer in self._offered:
            channel = offer.channel
            if not channel or channel.direction != direction:
                continue
            site = outside_loops(cause.sink, channel.home)
            split = channel.waits[-1].body.shared_with(site.body)
            fork = split.ancestor_of(site)
            if not isinstance(fork, Branch) or fork is site or fork is not split.ancestor_of(channel.waits[-1]):
                continue
            if events & ~self._token_of_new(channel) and _in_other_arms(channel, sources):
                self.plan.remove(*channel.sets)
                channel.sets, channel.sources = [], sorted({*sources, *channel.sources}, key=lambda node: -node.order)
                self._place_sets(channel, channel.home, channel.sources, sunk=True)
            if not events & ~(token := self._token_of_new(channel)):
                self._place_wait(channel, site, token, cause)
                return True
        return False

    def _use_seed_or_drain(self, direction: Direction, source: Node, events: int, cause: Cause) -> bool:
        """What enters or leaves a loop's phi can use the flags that the loop has anyway."""
        sink = cause.sink
        for channel in self._unplaced:
            if channel.direction != direction:
                continue
            assert channel.loop and channel.seed and channel.drain
            nest = channel.loop.outermost
            if source.order < nest.order < sink.order and _awaited_before(channel, sink, self.timed, self.trip):
                after = nest.body.ancestor_of(source) or nest.body.nodes[0]
                channel.seed.anchor = max(after, channel.seed.anchor, key=lambda node: node.order)
                channel.seed_causes.append(cause)
                token, site, reach = self.seeded(channel), sink, channel.home.level
            elif (
                (site_after := nest.body.ancestor_of(sink))
                and nest.order < site_after.order < channel.drain.anchor.order
                and nest.inner.ancestor_of(source)
                and self.drained(channel) >> events.bit_length() - 1 & 1
            ):
                channel.drain.anchor = site_after
                channel.drain_causes.append(cause)
                token, site, reach = self.drained(channel), site_after, nest.body.level
            else:
                continue
            self._hold(_Fresh(channel.sink, token, site, reach))
            return True
        return False

    def _check_rows(self, sources: list[Node], cause: Cause) -> bool:
        """Leaves it to run time, if all are stores to rows that are picked from data."""
        sink, why = cause.sink, cause.why
        if isinstance(why, str) or not why.sink.footprint.unanalysed or self.plan.program.in_sections:
            return False
        stores = {
            instruction: row_store(instruction, self.footprints)
            for instruction in (sink, *sources)
            if isinstance(instruction, Instruction)
        }
        if len({store and store.columns for store in stores.values()}) != 1 or None in stores.values():
            return False
        if not why.loop and why.source.footprint is why.sink.footprint:
            return False
        for instruction in stores:
            self.plan.row_checks.setdefault(instruction, cause)
        return True

    def _guard_clamps(self, need: Need, sink: Node) -> None:
        dependence = need.why
        assert isinstance(dependence, Dependence)
        pipe = need.pipe if dependence.source.pipe is need.pipe else Pipe.ALL
        earlier = [(each.access, True) for each in dependence.source.leaves() if each.access]
        for access, after in (*earlier, (dependence.sink, False)):
            if access.footprint.clamped:
                cause = Cause(dependence, earlier[0][0].instruction, sink)
                offsets, other, cause = self.plan.clamp_guards.get((access.instruction, after), ({}, pipe, cause))
                offsets.update(dict.fromkeys(access.footprint.clamped))
                self.plan.clamp_guards[access.instruction, after] = (
                    offsets,
                    pipe if pipe is other else Pipe.ALL,
                    cause,
                )


def _holder(body: Body, node: Node) -> Node:
    holder = body.ancestor_of(node)
    assert holder is not None
    return holder


def _end_of_block(loop: Loop) -> Node:
    """The first node past the loop's block. That may be a section, outside which its trips cannot be counted."""
    nodes = loop.body.nodes
    if not isinstance(loop.op.parent_op(), SectionOp):
        return nodes[-1]
    later = (node for node in nodes if node.order > loop.order)
    return next((node for node in later if node.op and node.op.parent is not loop.op.parent), nodes[-1])


def _in_other_arms(channel: Channel, sources: list[Node]) -> bool:
    """Whether the channel's last source and these are in different arms of one branch."""
    if not channel.sources or not channel.home.ancestor_of(sources[0]):
        return False
    shared = channel.sources[0].body.shared_with(sources[0].body)
    fork = _holder(shared, sources[0])
    return isinstance(fork, Branch) and fork is _holder(shared, channel.sources[0])


def _awaited_before(channel: Channel, sink: Node, timed: Loop | None, trip: int) -> bool:
    """Whether every path into the loops passes the channel's wait before it comes to the sink."""
    if channel.home.ancestor_of(sink) is None:
        return False
    if trip and channel.loop is timed and not channel.conditional:
        return True
    return all(_precedes(wait, sink) for wait in channel.waits)


def _precedes(wait: Wait, sink: Node) -> bool:
    """A wait in an arm that the sink is not in has a twin in the arm that it is in."""
    shared = wait.body.shared_with(sink.body)
    own, other = _holder(shared, wait), _holder(shared, sink)
    return own.order < other.order or (own is other and isinstance(own, Branch))
