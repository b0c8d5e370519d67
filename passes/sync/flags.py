"""Sync that is planned: nodes in the program tree, until `materialise` makes ops of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ptopass.analysis.dependences import Dependence, Dependences
from ptopass.analysis.program import Body, Loop, Node
from ptopass.dialects.pto import FlagOp
from ptopass.target import Pipe

Direction = tuple[Pipe, Pipe]


class Cause(NamedTuple):
    why: Dependence | str
    source: Node
    sink: Node


class SyncNode(Node):
    anchor: Node
    """The node that it was put next to."""


class Set(SyncNode):
    def __init__(self, channel: Channel) -> None:
        self.op, self.channel = None, channel


class Wait(SyncNode):
    def __init__(self, channel: Channel) -> None:
        self.op, self.channel = None, channel


class Barrier(SyncNode):
    """On one pipe or ALL; or, with `other`, a rendezvous of two pipes, which takes just one id each way."""

    def __init__(self, pipe: Pipe, cause: Cause, other: Pipe | None = None) -> None:
        self.op, self.pipe, self.cause, self.other = None, pipe, cause, other


class Channel:
    """The flags of one canonical dependence. Every run of `scope` passes one of `sets` and one of `waits`.

    With a `loop`, a wait takes the flag that was set `distance` iterations before. The seed sets those of the first
    iterations and the drain takes those of the last; both lie outside all loops.
    """

    def __init__(self, source: Pipe, sink: Pipe, scope: Body, distance: int = 0) -> None:
        self.source, self.sink, self.direction = source, sink, (source, sink)
        self.scope, self.distance, self.loop = scope, distance, scope.loop if distance else None
        self.sets: list[Set] = []
        self.waits: list[Wait] = []
        """Like `sets`, in the order of the text."""
        self.seed: Set | None = Set(self) if distance else None
        self.drain: Wait | None = Wait(self) if distance else None
        self.causes: list[Cause] = []
        self.seed_causes: list[Cause] = []
        self.drain_causes: list[Cause] = []
        self.members = [self]
        """The channels that take this one's seed, drain and ids in turn. Empty if it takes another's."""
        self.ring = 1
        """How many ids it goes through, one an iteration."""
        self.width = 1
        """How many ids it takes: the longest ring among its members."""
        self.first_id = -1

    @property
    def conditional(self) -> bool:
        """Whether some iterations of its loop may pass it by."""
        return self.loop is not None and self.scope is not self.loop.inner

    @property
    def first_sets(self) -> list[Set]:
        return [self.seed] if self.seed else self.sets

    @property
    def last_waits(self) -> list[Wait]:
        return [self.drain] if self.drain else self.waits

    @property
    def live_range(self) -> tuple[int, int]:
        """Where in the text its ids are taken."""
        return self.first_sets[0].order, self.last_waits[-1].order


@dataclass
class IdBudget:
    """What a plan must keep to, for the event ids to suffice."""

    free_ids: dict[Direction, list[int]]
    rings: dict[Loop, int]
    """The most ids that one channel of a loop may go through."""
    outside_arms: set[Direction] = field(default_factory=set)
    """The directions whose flags go round branches and not into them, so that fewer are live at once."""
    rendezvous: set[frozenset[Pipe]] = field(default_factory=set)
    """The pairs of pipes that have no channels, but a rendezvous at each dependence."""


class Plan:
    def __init__(self, dependences: Dependences, budget: IdBudget) -> None:
        self.dependences, self.program, self.budget = dependences, dependences.program, budget
        self.channels: list[Channel] = []
        self.runtime_checks: list[Cause] = []
        """The dependences whose barrier runs only if a test finds that the accesses overlap."""
        self.shorter_rings: dict[Loop, int] = {}
        """The cuts in the budget that the next plan must keep to."""
        self.in_arms: set[Direction] = set()
        """The directions that have had a flag put into a branch."""
        self.has_written_flags = any(isinstance(each.op, FlagOp) for each in self.program.other_instructions)
        self._attached: dict[Node, tuple[list[SyncNode], list[SyncNode]]] = {}
        self._removed: set[SyncNode] = set()
        for body in list(self.bodies()):
            body.nodes = [node for node in body.nodes if not isinstance(node, SyncNode)]
        self.program.renumber()

    def bodies(self) -> Iterator[Body]:
        """Outer ones first."""
        yield self.program.body
        yield from (body for node in self.program.body.walk() for body in node.bodies)

    def attach(self, node: SyncNode, anchor: Node, after: bool) -> None:
        """Takes effect at the next `commit`, as `remove` does."""
        node.body, node.anchor = anchor.body, anchor
        node.order = anchor.last_order + 1 if after else anchor.order - 1
        self._attached.setdefault(anchor, ([], []))[after].append(node)

    def remove(self, *nodes: SyncNode) -> None:
        self._removed.update(nodes)

    def commit(self) -> None:
        for body in {node.body for node in (*self._attached, *self._removed)}:
            nodes: list[Node] = []
            for anchor in body.nodes:
                around = self._attached.get(anchor)
                nodes += (*around[0], anchor, *around[1]) if around else (anchor,)
            body.nodes = [node for node in nodes if node not in self._removed]
        self._attached.clear()
        self._removed.clear()


def ancestor_in(body: Body, node: Node) -> Node:
    ancestor = body.ancestor_of(node)
    assert ancestor is not None
    return ancestor
