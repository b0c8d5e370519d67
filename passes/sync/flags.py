"""Sync that is planned: nodes in the program tree, until `materialise` makes ops of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import SSAValue

from ptopass.analysis.dependences import Dependence
from ptopass.analysis.program import Body, Instruction, Loop, Node, Program
from ptopass.target import Pipe

Direction = tuple[Pipe, Pipe]


class Cause(NamedTuple):
    why: Dependence | str
    source: Node
    sink: Node


class Sync(Node):
    anchor: Node
    """The node that it was put next to."""


class Set(Sync):
    def __init__(self, channel: Channel) -> None:
        self.op, self.channel = None, channel


class Wait(Sync):
    def __init__(self, channel: Channel) -> None:
        self.op, self.channel = None, channel


class Barrier(Sync):
    """On one pipe or ALL; or, with `other`, a meeting of two pipes that needs just one id each way."""

    def __init__(self, pipe: Pipe, cause: Cause, other: Pipe | None = None) -> None:
        self.op, self.pipe, self.cause, self.other = None, pipe, cause, other


class Channel:
    """Flags from one pipe to another. Every run of `home` passes one of `sets` and one of `waits`.

    With a `loop`, a wait takes the flag that was set `distance` trips before. The seed supplies those of the first
    trips and the drain takes those of the last; both lie outside all loops.
    """

    def __init__(self, source: Pipe, sink: Pipe, home: Body, loop: Loop | None = None, distance: int = 0) -> None:
        self.source, self.sink, self.home, self.loop, self.distance = source, sink, home, loop, distance
        self.sets: list[Set] = []
        self.waits: list[Wait] = []
        self.sources: list[Node] = []
        """What the sets follow, the latest first."""
        self.causes: list[Cause] = []
        self.seed: Set | None = None
        self.drain: Wait | None = None
        self.seed_causes: list[Cause] = []
        self.drain_causes: list[Cause] = []
        self.members = [self]
        """The channels that use this one's seed, drain and ids in turn. Empty if it uses another's."""
        self.leader = self
        self.ring = 1
        """How many ids it goes through, one a trip."""
        self.first_id = -1

    @property
    def direction(self) -> Direction:
        return self.source, self.sink

    @property
    def conditional(self) -> bool:
        """Whether some trips of its loop may pass it by."""
        return self.loop is not None and self.home is not self.loop.inner

    @property
    def rests(self) -> bool:
        """Whether all its ids are set between trips, so that it does not matter which comes next."""
        return all(member.ring == member.distance for member in self.members)

    @property
    def width(self) -> int:
        return max(member.ring for member in self.members)

    @property
    def openers(self) -> list[Set]:
        return [self.seed] if self.seed else self.sets

    @property
    def closers(self) -> list[Wait]:
        return [self.drain] if self.drain else self.waits

    @property
    def span(self) -> tuple[int, int]:
        """Where its ids are taken, in the text."""
        return min(node.order for node in self.openers), max(node.order for node in self.closers)


@dataclass
class Limits:
    """What selection must keep to, for the ids to suffice."""

    free_ids: dict[Direction, list[int]]
    rings: dict[Loop, int]
    meetings: set[frozenset[Pipe]] = field(default_factory=set)
    """Pairs of pipes that have no channels, but meet wherever one needs the other."""


class Plan:
    def __init__(self, program: Program, limits: Limits) -> None:
        self.program, self.limits = program, limits
        self.channels: list[Channel] = []
        self.clamp_guards: dict[tuple[Instruction, bool], tuple[dict[SSAValue, None], Pipe, Cause]] = {}
        """Before (False) or after (True) an instruction: the barrier that runs if one of the offsets is negative."""
        self.row_checks: dict[Instruction, Cause] = {}
        """The stores that need a barrier only if their row repeats."""
        self._attached: dict[Node, tuple[list[Sync], list[Sync]]] = {}
        self._removed: set[Sync] = set()
        for body in list(self.bodies()):
            body.nodes = [node for node in body.nodes if not isinstance(node, Sync)]
        program.renumber()

    def bodies(self) -> Iterator[Body]:
        """Outer ones first."""
        yield self.program.body
        yield from (body for node in self.program.body.walk() for body in node.bodies)

    def attach(self, node: Sync, anchor: Node, after: bool) -> None:
        """Takes effect at the next `commit`."""
        node.body, node.anchor = anchor.body, anchor
        node.order = anchor.last_order + 1 if after else anchor.order - 1
        self._attached.setdefault(anchor, ([], []))[after].append(node)

    def remove(self, *nodes: Sync | None) -> None:
        self._removed.update(node for node in nodes if node)

    def commit(self) -> None:
        for body in {node.body for node in (*self._attached, *self._removed)}:
            body.nodes = [node for anchor in body.nodes for node in self._around(anchor) if node not in self._removed]
        self._attached.clear()
        self._removed.clear()

    def _around(self, anchor: Node) -> list[Node]:
        before, after = self._attached.get(anchor, ((), ()))
        if not (before or after):
            return [anchor]
        return [*(n for s in before for n in self._around(s)), anchor, *(n for s in after for n in self._around(s))]
