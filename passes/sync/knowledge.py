"""Follows what each pipe knows to be finished, as one bit an event, on all paths at once.

A loop is studied on its own: the events of one trip are marked, and the trips after it show when each pipe has heard
of them. The loops inside it are passed once, since more trips only add to what is known. An arm that is not taken
counts as finished, and a join keeps what both arms know.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

from ptopass.analysis.footprints import Footprints
from ptopass.analysis.program import Body, Branch, Instruction, Loop, Node
from ptopass.dialects import pto
from ptopass.passes.sync.bits import without
from ptopass.passes.sync.flags import Barrier, Channel, Plan, Set, Wait
from ptopass.passes.sync.snapshots import BATCH, Known, Snapshot, pack_latest
from ptopass.target import PIPES, Pipe


@dataclass
class Events:
    """The numbering of the events that are followed: instructions on their pipes, or waits."""

    nodes: list[Sequence[Node]] = field(default_factory=list)
    """Where each happens."""
    on_pipe: list[int] = field(default_factory=lambda: [0] * len(PIPES))
    issued: dict[Node, int] = field(default_factory=dict)
    """For instructions: the count of events up to and with this one."""
    passed: dict[Node, int] = field(default_factory=dict)
    """For waits: the event, which the waiting pipe knows of at once."""
    ranges: dict[Body, tuple[int, int]] = field(default_factory=dict)

    def places(self, events: int) -> Iterator[Node]:
        """The highest first."""
        while events:
            bit = events.bit_length() - 1
            yield from self.nodes[bit]
            events ^= 1 << bit

    def inside(self, body: Body) -> int:
        first, end = self.ranges[body]
        return ((1 << end - first) - 1) << first


class Walker:
    def __init__(self, plan: Plan, footprints: Footprints, events: Events) -> None:
        self.plan, self.footprints, self.events = plan, footprints, events
        self.known: Known = ()
        self.issued = 0
        self.level: Loop | None = None
        """The loop that is studied; None for the function."""
        self.trip = 0
        self.history: list[dict[Node, Snapshot]] = []
        """For each trip of `timed`: the state after each node."""
        self.timed: Loop | None = None
        self.marking = True
        self._own_flags: dict[object, int] = {}

    def begin(self, level: Loop | None) -> None:
        body = level.inner if level else self.plan.program.body
        self.level = self.timed = level
        self.known = (self.events.inside(self.plan.program.body) ^ self.events.inside(body),) * len(PIPES)
        self.issued, self.history, self._own_flags = self.events.ranges[body][0] if self.events.issued else 0, [], {}

    def run_trip(self) -> None:
        self.trip, self.marking = len(self.history), not self.history
        self.history.append({})
        self.walk(self.level.inner if self.level else self.plan.program.body)

    def visit(self, node: Node) -> None:
        """Called just before each instruction and each set."""

    def walk(self, body: Body) -> None:
        seen, issued, passed = self.history[-1], self.events.issued, self.events.passed if self.marking else {}
        for node in body.nodes:
            if isinstance(node, Instruction):
                self._step(node)
                if node in issued:
                    self.issued = max(self.issued, issued[node])
            elif isinstance(node, Set):
                self.visit(node)
            elif isinstance(node, Wait):
                token = self._arriving(node)
                self.learn(node.channel.sink, token | 1 << passed[node] if node in passed else token)
            elif isinstance(node, Barrier):
                self.pass_barrier(node.pipe, node.other)
            elif isinstance(node, Branch):
                self.branch(node)
            elif isinstance(node, Loop):
                self.loop(node)
            seen[node] = (self.known, self.issued)
            if not len(seen) % BATCH:
                pack_latest(seen)

    def branch(self, branch: Branch) -> None:
        before, results = (self.known, self._own_flags), []
        for arm, other in zip(branch.bodies, reversed(branch.bodies), strict=True):
            self.known, self._own_flags = self._without(before, other)
            self.enter_arm(branch, arm)
            self.walk(arm)
            results.append((self.known, self._own_flags))
        self._join(*results)

    def enter_arm(self, branch: Branch, arm: Body) -> None:
        pass

    def loop(self, loop: Loop) -> None:
        skipped = self._without((self.known, self._own_flags), loop.inner)
        self.walk(loop.inner)
        self.after_first_trip(loop)
        for node in loop.inner.nodes:
            if isinstance(node, Wait) and node.channel.loop is loop and loop.min_trip_count > node.channel.distance:
                self.learn(
                    node.channel.sink, self.sent(node.channel, self.history[-1]) & ~self.events.inside(loop.inner)
                )
        if not loop.min_trip_count:
            self._join((self.known, self._own_flags), skipped)

    def after_first_trip(self, loop: Loop) -> None:
        pass

    def learn(self, pipe: Pipe, token: int) -> None:
        known = self.known
        if pipe is Pipe.S:
            # The scalar pipe issues everything, so what it has awaited every pipe has.
            shared = without(token, self.events.on_pipe[Pipe.S]) if self.events.issued else token
            self.known = (known[0] | token, *(bits | shared for bits in known[1:]))
        else:
            self.known = (*known[:pipe], known[pipe] | token, *known[pipe + 1 :])

    def token(self, pipe: Pipe, snapshot: Snapshot | None = None) -> int:
        """What a flag from the pipe tells."""
        known, issued = snapshot or (self.known, self.issued)
        own = self.events.on_pipe[pipe] if issued else 0
        return known[pipe] | (own & (1 << issued) - 1 if own.bit_length() > issued else own)

    def sent(self, channel: Channel, seen: dict[Node, Snapshot]) -> int:
        return reduce(and_, [self.token(channel.source, seen.get(node) or seen[node.anchor]) for node in channel.sets])

    def received(self, channel: Channel) -> int:
        """What the channel's wait tells on this trip."""
        if channel.loop is None:
            return self.sent(channel, self.history[-1])
        if channel.loop is not self.timed or self.trip < channel.distance:
            return self.seeded(channel)
        if not channel.conditional:
            return self.sent(channel, self.history[self.trip - channel.distance])
        if channel.distance > 1 and self.trip != channel.distance:
            return 0
        # Nothing but the marked trip is known to have come this way.
        return self.sent(channel, self.history[0]) & self.events.inside(channel.home) * (self.timed is self.level)

    def seeded(self, channel: Channel) -> int:
        seed = channel.leader.seed
        if self.level or not seed:
            return 0
        return self.token(channel.source, self.history[0].get(seed) or self.history[0][seed.anchor])

    def drained(self, channel: Channel) -> int:
        assert channel.loop is not None
        token, body = self.sent(channel, self.history[0]), channel.home
        while body.depth:
            if not (isinstance(body.owner, Loop) and body.owner.min_trip_count):
                return token & (self.events.inside(channel.home) | self.seeded(channel))
            body = body.owner.body
        return token

    def pass_barrier(self, pipe: Pipe, other: Pipe | None = None) -> None:
        for learner, token in self.barrier_tokens(pipe, other, (self.known, self.issued)):
            self.learn(learner, token)

    def barrier_tokens(self, pipe: Pipe, other: Pipe | None, at: Snapshot) -> list[tuple[Pipe, int]]:
        if other is not None:
            return [(other, self.token(pipe, at)), (pipe, self.token(pipe, at) | self.token(other, at))]
        pipes, token = PIPES if pipe is Pipe.ALL else (pipe,), 0
        for each in pipes:
            token |= self.token(each, at)
        return [(each, token) for each in pipes]

    def _arriving(self, wait: Wait) -> int:
        if wait is not wait.channel.drain:
            return self.received(wait.channel)
        token = 0
        for member in wait.channel.members:
            token |= self.drained(member)
        return token

    def _step(self, instruction: Instruction) -> None:
        op, effects = instruction.op, instruction.effects
        if effects:
            if effects.drains:
                self.pass_barrier(Pipe.ALL)
            self.visit(instruction)
            if len(effects.ends) > 1 and not self.events.issued:
                for pipe in set(effects.ends) - set(effects.starts):
                    self.learn(pipe, self.known[effects.pipe])
        elif isinstance(op, pto.BarrierOp):
            self.pass_barrier(op.pipe)
        elif isinstance(op, pto.FlagOp):
            self._own_flag(op)

    def _own_flag(self, op: pto.FlagOp) -> None:
        """A wait tells at least what any earlier set of that flag did."""
        id = op.id if isinstance(op, pto.StaticFlagOp) else self.footprints.of(op.operands[0])
        key: object = (op.source, op.sink, id if isinstance(id, int) or id.terms else id.constant)
        if not isinstance(id, int) and id.depth:
            key = (key, self.trip, self.timed)
        if op.sets:
            self._own_flags = self._own_flags | {key: self.token(op.source)}
        else:
            self.learn(op.sink, self._own_flags.get(key, 0))

    def _without(self, state: tuple[Known, dict[object, int]], skipped: Body) -> tuple[Known, dict[object, int]]:
        absent = self.events.inside(skipped) if self.marking else 0
        if not absent:
            return state
        return tuple(bits | absent for bits in state[0]), {key: bits | absent for key, bits in state[1].items()}

    def _join(self, first: tuple[Known, dict[object, int]], second: tuple[Known, dict[object, int]]) -> None:
        self.known = (
            first[0] if first[0] is second[0] else tuple(a & b for a, b in zip(first[0], second[0], strict=True))
        )
        self._own_flags = {key: bits & second[1][key] for key, bits in first[1].items() if key in second[1]}
