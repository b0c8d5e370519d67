"""Follows which events happen before each pipe's next instruction, on all paths at once.

                         MTE2     V        MTE3
    0: tload -> %a       {}       {}       {}
    set, wait MTE2->V    {}       {0}      {}        a set carries its pipe's events, and what happened before them
    scf.if %c
      1: texp %a -> %b   {}       {0}      {}
      set, wait V->MTE3  {}       {0}      {0, 1}
    (join)               {}       {0}      {1}       an event of a skipped arm counts as finished on that path

A loop is studied on its own. The events are those of one iteration, and walking the body again shows how many
iterations later each is ordered. A loop inside it counts as one iteration, since more only order more, and is passed
by its summary unless something in it needs a visit. So a nest costs no more than its loops would in a row.

The sets of a study have bits for just that loop's events. Below those lies a probe for each pipe, which stands for all
that a set on that pipe would have carried before the loop. Where the probes get to is the loop's summary.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from ptopass.analysis.program import Body, Instruction, Loop, Node
from ptopass.dialects import pto
from ptopass.passes.sync.events import Events, Packed, trimmed, without
from ptopass.passes.sync.flags import Barrier, Channel, Plan, Set, Wait
from ptopass.passes.sync.snapshots import BATCH, MANY_EVENTS, Finished, Snapshot, pack_latest
from ptopass.target import PIPES, Pipe

_SCALAR, _ALL = Pipe.S, Pipe.ALL
_PROBES = len(PIPES)


class _OtherPath(NamedTuple):
    """The way past a loop, or through the other arm of a branch, that the walk is inside."""

    fork: Node
    finished: Finished
    written_flags: dict[object, int]
    walked: bool = False


class HappensBeforeWalk:
    adds_sync = False
    """If so, a set may yet be put after any node, so the state after each is kept, and not just that at each set."""

    def __init__(self, plan: Plan, events: Events) -> None:
        self.plan, self.events = plan, events
        self.loop: Loop | None = None
        """The loop that is studied; None for the function."""
        self.watched: set[Node] = set()
        self._summaries: dict[Loop, Finished] = {}
        """The state after one iteration of each loop."""
        self._other_paths: list[_OtherPath] = []

    def study(self, loop: Loop | None) -> None:
        self.loop, self._body = loop, loop.inner if loop else self.plan.program.body
        first, end = self.events.ranges[self._body]
        self.origin = first - _PROBES
        """The number of the event that bit 0 would stand for."""
        self.finished: Finished = (0,) * len(PIPES)
        self.iteration, self._issued = 0, first
        self._history: list[dict[Node, Snapshot]] = []
        """For each iteration: the states that are kept."""
        self._written_flags: dict[object, int] = {}
        """What each of the input's own flags carries."""
        own = (1 << end - first) - 1
        self._on_pipe = [(each >> first & own) << _PROBES | 1 << pipe for pipe, each in enumerate(self.events.on_pipe)]
        self._scalar_work = self._on_pipe[_SCALAR] if self.events.nodes and self.events.nodes[0].effects else 0
        """The scalar pipe's own accesses, which, unlike its waits, other pipes do not follow without a flag."""

    def walk_iteration(self) -> None:
        self.iteration = len(self._history)
        self._history.append({})
        self._walk(self._body)

    def summarise(self, loop: Loop) -> None:
        """Call it after the first iteration of that loop's study, once its sync is complete."""
        finished = self.finished
        self._leave(loop)
        self._summaries[loop], self.finished = self.finished, finished

    def unfinished(self, events: Packed, pipe: Pipe) -> Packed:
        """Those that do not happen before the pipe's next instruction. Those before the studied loop all do."""
        bits, shift = events
        if (early := self.origin + _PROBES - shift) > 0:
            bits, shift = bits >> early, shift + early
        bits ^= bits & self.finished[pipe] >> shift - self.origin
        return self.events.within(trimmed(bits, shift), self._body) if bits else (0, 0)

    # What a subclass decides

    def nodes_of(self, body: Body) -> Sequence[Node]:
        return body.nodes

    def must_enter(self, loop: Loop) -> bool:
        """Whether an inner loop has a node to visit, as far as the state before it tells."""
        return False

    def is_done(self) -> bool:
        """On a later iteration and outside all branches: whether the rest of the walk can be left out."""
        return False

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
        return self._sent(channel, 0) & self._inside(channel.scope)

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
                return events & (self._inside(channel.scope) | self.carried_by_seed(channel))
            body = body.owner.body
        return events

    def carried_by_barrier(self, pipe: Pipe, other: Pipe | None, before: Node | None = None) -> dict[Pipe, int]:
        """For each pipe that waits. The barrier is here, or before a loop that the walk is inside."""
        at = self._history[-1][before.bodies[0].nodes[0]] if before else (self.finished, self._issued)
        events = 0 if pipe is _ALL else self._released(pipe, at)
        if other is not None:
            return {other: events, pipe: events | self._released(other, at)}
        if pipe is not _ALL:
            return {pipe: events}
        for each in PIPES:
            events |= self._released(each, at)
        return dict.fromkeys(PIPES, events)

    def _sent(self, channel: Channel, iteration: int) -> int:
        after, events = self._history[iteration], None
        for node in channel.sets:
            released = self._released(channel.source, after.get(node) or after[node.anchor])
            events = released if events is None else events & released
        return events or 0

    def _released(self, pipe: Pipe, at: Snapshot) -> int:
        """What a set on the pipe carries."""
        (finished, issued), own = at, self._on_pipe[pipe]
        issued -= self.origin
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
        may_stop, is_long = self.iteration and body is self._body, len(self.events.nodes) > MANY_EVENTS
        keeps_all, asked_at = self.adds_sync, None
        for node in self.nodes_of(body):
            if may_stop and asked_at is not self.finished:
                if self.is_done():
                    return
                asked_at = self.finished
            if (effects := node.effects) and effects.drains:
                self._pass_barrier(_ALL)
            if node in watched:
                self.visit(node)
            if effects:
                pass
            elif type(node) is Wait:
                channel = node.channel
                if node is channel.drain:
                    events = reduce(or_, map(self.carried_by_drain, channel.members))
                else:
                    events = self.carried_by(channel)
                self.receive(channel.sink, events | 1 << issued[node] - 1 - self.origin if node in issued else events)
            elif type(node) is Barrier:
                self._pass_barrier(node.pipe, node.other)
            elif type(node) is Instruction:
                self._pass_written_sync(node)
            elif type(node) is Loop:
                self._walk_loop(node)
            elif node.bodies:
                self._walk_branch(node)
            if node in issued:
                self._issued = issued[node]
            if keeps_all or type(node) is Set:
                after[node] = (self.finished, self._issued)
                if is_long and not len(after) % BATCH:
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
        # Seeds and the input's own flags reach into a loop, which a summary cannot tell.
        if self.loop and not self.plan.has_written_flags and not self.must_enter(loop):
            return self._pass_loop(loop)
        self._other_paths.append(self._skipping(loop, loop.inner))
        self._walk(loop.inner)
        skipped = self._other_paths.pop()
        return self._leave(loop) if loop.min_trip_count else self._join(skipped)

    def _leave(self, loop: Loop) -> None:
        """A flag that surely goes round the loop also carries what came before it."""
        for node in self.nodes_of(loop.inner) if loop.min_trip_count > 1 else ():
            if type(node) is Wait and node.channel.loop is loop and loop.min_trip_count > node.channel.distance:
                self.receive(node.channel.sink, without(self._sent(node.channel, -1), self._inside(loop.inner)))

    def _pass_loop(self, loop: Loop) -> None:
        if self.iteration and not loop.min_trip_count:
            return
        if loop not in self._summaries:
            inner = HappensBeforeWalk(self.plan, self.events)
            inner._summaries = self._summaries
            inner.study(loop)
            inner.walk_iteration()
            inner.summarise(loop)
        summary, finished = self._summaries[loop], list(self.finished)
        for source in PIPES if loop.min_trip_count else ():
            if sinks := [sink for sink in PIPES if summary[sink] >> source & 1]:
                events = self._released(source, (self.finished, self._issued))
                events = events if source is _SCALAR else without(events, self._scalar_work)
                for sink in sinks:
                    finished[sink] |= events
        if not self.iteration:
            first, self._issued = self.events.ranges[loop.inner]
            for pipe in PIPES:
                finished[pipe] |= summary[pipe] >> _PROBES << first - self.origin
        self.finished = tuple(finished)

    def _inside(self, body: Body) -> int:
        return self.events.inside(body, self.origin)

    def _skipping(self, fork: Node, body: Body) -> _OtherPath:
        if self.iteration or not (absent := self._inside(body)):
            return _OtherPath(fork, self.finished, self._written_flags)
        flags = self._written_flags and {flag: events | absent for flag, events in self._written_flags.items()}
        return _OtherPath(fork, tuple([events | absent for events in self.finished]), flags)

    def _join(self, path: _OtherPath) -> None:
        if path.finished is not self.finished:
            self.finished = tuple(map(and_, self.finished, path.finished))
        if self._written_flags:
            theirs = path.written_flags
            self._written_flags = {
                flag: ours & theirs[flag] for flag, ours in self._written_flags.items() if flag in theirs
            }

    def _pass_barrier(self, pipe: Pipe, other: Pipe | None = None) -> None:
        if other is None and pipe is not _ALL:  # The usual case, in short.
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
