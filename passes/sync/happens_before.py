"""Follows which events happen before each pipe's next instruction, on all paths at once.

                         MTE2     V        MTE3
    0: tload -> %a       {}       {}       {}
    set, wait MTE2->V    {}       {0}      {}        a set carries its pipe's events, and what happened before them
    scf.if %c
      1: texp %a -> %b   {}       {0}      {}
      set, wait V->MTE3  {}       {0}      {0, 1}
    (join)               {}       {0}      {1}       an event of a skipped arm counts as finished on that path

A loop is studied on its own. The events are those of one iteration, and walking the body again shows how many
iterations later each is ordered. Loops inside it are walked once, since more iterations only order more.
"""

from __future__ import annotations

from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from ptopass.analysis.program import Body, Instruction, Loop, Node
from ptopass.dialects import pto
from ptopass.passes.sync.events import Events, without
from ptopass.passes.sync.flags import Barrier, Channel, Plan, Wait
from ptopass.passes.sync.snapshots import BATCH, MANY_EVENTS, Finished, Snapshot, pack_latest
from ptopass.target import PIPES, Pipe

_SCALAR = Pipe.S


class _OtherPath(NamedTuple):
    """The way past a loop, or through the other arm of a branch, that the walk is inside."""

    fork: Node
    finished: Finished
    written_flags: dict[object, int]
    walked: bool = False


class HappensBeforeWalk:
    def __init__(self, plan: Plan, events: Events) -> None:
        self.plan, self.events = plan, events
        self.finished: Finished = ()
        self.loop: Loop | None = None
        """The loop that is studied; None for the function."""
        self.iteration = 0
        self.watched: set[Node] = set()
        self._issued = 0
        self._history: list[dict[Node, Snapshot]] = []
        """For each iteration: the state after each node."""
        self._written_flags: dict[object, int] = {}
        """What each of the input's own flags carries."""
        self._other_paths: list[_OtherPath] = []
        self._scalar_work = events.on_pipe[Pipe.S] if events.nodes and events.nodes[0].effects else 0
        """The scalar pipe's own accesses, which, unlike its waits, other pipes do not follow without a flag."""

    def study(self, loop: Loop | None) -> None:
        whole = self.plan.program.body
        self.loop, self._body = loop, loop.inner if loop else whole
        self.finished = (self.events.inside(whole) ^ self.events.inside(self._body),) * len(PIPES)
        self._issued, self._history, self._written_flags = self.events.ranges[self._body][0], [], {}

    def walk_iteration(self) -> None:
        self.iteration = len(self._history)
        self._history.append({})
        self._walk(self._body)

    def visit(self, node: Node) -> None:
        """Called just before each node that is watched."""

    def assume(self, pipe: Pipe, events: int, site: Node, scope: Body) -> None:
        """Takes in a wait that was added behind the walk: at `site`, and on each other path of `scope` so far."""
        self.receive(pipe, events)
        for index, path in enumerate(self._other_paths):
            if path.fork.order >= site.order or (path.walked and path.fork.body.level >= scope.level):
                self._other_paths[index] = path._replace(finished=self._with(path.finished, pipe, events))

    # What flags and barriers carry

    def carried_by(self, channel: Channel) -> int:
        """What the channel's wait orders on this iteration."""
        if channel.loop is None:
            return self._sent(channel, -1)
        if channel.loop is not self.loop or self.iteration < channel.distance:
            return self.carried_by_seed(channel)
        if not channel.conditional:
            return self._sent(channel, self.iteration - channel.distance)
        if channel.distance > 1 and self.iteration != channel.distance:
            return 0
        # The studied iteration set the flag only if it came this way.
        return self._sent(channel, 0) & self.events.inside(channel.scope)

    def carried_by_seed(self, channel: Channel) -> int:
        if self.loop or not channel.seed:
            return 0
        return self._released(
            channel.source, self._history[0].get(channel.seed) or self._history[0][channel.seed.anchor]
        )

    def carried_by_drain(self, channel: Channel) -> int:
        events, body = self._sent(channel, 0), channel.scope
        while body.depth:
            if not (isinstance(body.owner, Loop) and body.owner.min_trip_count):
                return events & (self.events.inside(channel.scope) | self.carried_by_seed(channel))
            body = body.owner.body
        return events

    def carried_by_barrier(self, pipe: Pipe, other: Pipe | None, before: Node | None = None) -> dict[Pipe, int]:
        """For each pipe that waits. The barrier is here, or before a loop that the walk is inside."""
        at = self._history[-1][before.bodies[0].nodes[0]] if before else (self.finished, self._issued)
        events = 0 if pipe is Pipe.ALL else self._released(pipe, at)
        if other is not None:
            return {other: events, pipe: events | self._released(other, at)}
        if pipe is not Pipe.ALL:
            return {pipe: events}
        for each in PIPES:
            events |= self._released(each, at)
        return dict.fromkeys(PIPES, events)

    def _sent(self, channel: Channel, iteration: int) -> int:
        after = self._history[iteration]
        events = -1
        for node in channel.sets:
            events &= self._released(channel.source, after.get(node) or after[node.anchor])
        return events

    def _released(self, pipe: Pipe, at: Snapshot) -> int:
        """What a set on the pipe carries."""
        (finished, issued), own = at, self.events.on_pipe[pipe]
        return finished[pipe] | (own & (1 << issued) - 1 if own.bit_length() > issued else own)

    def receive(self, pipe: Pipe, events: int) -> None:
        self.finished = self._with(self.finished, pipe, events)

    def _with(self, finished: Finished, pipe: Pipe, events: int) -> Finished:
        if pipe is not _SCALAR:
            changed = list(finished)
            changed[pipe] |= events
            return tuple(changed)
        # The scalar pipe issues everything, so what it has awaited every pipe has.
        shared = without(events, self._scalar_work)
        return (finished[0] | events, *(each | shared for each in finished[1:]))

    # The walk

    def _walk(self, body: Body) -> None:
        after, watched, issued = self._history[-1], self.watched, {} if self.iteration else self.events.issued
        for node in body.nodes:
            if node.effects and node.effects.drains:
                self._pass_barrier(Pipe.ALL)
            if node in watched:
                self.visit(node)
            if node.effects:
                pass
            elif type(node) is Wait:
                channel = node.channel
                if node is channel.drain:
                    events = reduce(or_, map(self.carried_by_drain, channel.members))
                else:
                    events = self.carried_by(channel)
                self.receive(channel.sink, events | 1 << issued[node] - 1 if node in issued else events)
            elif type(node) is Barrier:
                self._pass_barrier(node.pipe, node.other)
            elif type(node) is Instruction:
                self._pass_written_sync(node)
            elif type(node) is Loop:
                self._walk_loop(node)
            elif node.bodies:
                self._walk_branch(node)
            self._issued = issued.get(node, self._issued)
            after[node] = (self.finished, self._issued)
            if not len(after) % BATCH and len(self.events.nodes) > MANY_EVENTS:
                pack_latest(after)

    def _walk_branch(self, branch: Node) -> None:
        first, second = branch.bodies
        self._other_paths.append(self._skipping(branch, first))
        _, self.finished, self._written_flags, _ = self._skipping(branch, second)
        self._walk(first)
        walked = _OtherPath(branch, self.finished, self._written_flags, walked=True)
        (_, self.finished, self._written_flags, _), self._other_paths[-1] = self._other_paths[-1], walked
        self._walk(second)
        self._join(self._other_paths.pop())

    def _walk_loop(self, loop: Loop) -> None:
        self._other_paths.append(self._skipping(loop, loop.inner))
        self._walk(loop.inner)
        skipped = self._other_paths.pop()
        if not loop.min_trip_count:
            return self._join(skipped)
        # A flag that surely goes round the loop also carries what came before it.
        for node in loop.inner.nodes:
            if type(node) is Wait and node.channel.loop is loop and loop.min_trip_count > node.channel.distance:
                self.receive(node.channel.sink, without(self._sent(node.channel, -1), self.events.inside(loop.inner)))

    def _skipping(self, fork: Node, body: Body) -> _OtherPath:
        if self.iteration or not (absent := self.events.inside(body)):
            return _OtherPath(fork, self.finished, self._written_flags)
        flags = {flag: events | absent for flag, events in self._written_flags.items()}
        return _OtherPath(fork, tuple(events | absent for events in self.finished), flags)

    def _join(self, path: _OtherPath) -> None:
        if path.finished is not self.finished:
            self.finished = tuple(map(and_, self.finished, path.finished))
        theirs = path.written_flags
        self._written_flags = {
            flag: ours & theirs[flag] for flag, ours in self._written_flags.items() if flag in theirs
        }

    def _pass_barrier(self, pipe: Pipe, other: Pipe | None = None) -> None:
        if other is None and pipe is not Pipe.ALL:  # The usual case, in short.
            return self.receive(pipe, self._released(pipe, (self.finished, self._issued)))
        for waiter, events in self.carried_by_barrier(pipe, other).items():
            self.receive(waiter, events)

    def _pass_written_sync(self, instruction: Instruction) -> None:
        """A wait orders at least what any earlier set of that flag carried."""
        if isinstance(op := instruction.op, pto.BarrierOp):
            self._pass_barrier(op.pipe)
        elif isinstance(op, pto.FlagOp):
            id = op.id if isinstance(op, pto.StaticFlagOp) else self.plan.program.footprints.of(op.operands[0])
            flag: object = (op.source, op.sink, id if isinstance(id, int) or id.terms else id.constant)
            if not isinstance(id, int) and id.depth:
                flag = (flag, self.iteration)
            if op.sets:
                events = self._released(op.source, (self.finished, self._issued))
                self._written_flags = self._written_flags | {flag: events}
            else:
                self.receive(op.sink, self._written_flags.get(flag, 0))
