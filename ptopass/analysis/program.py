"""What one core runs of a function, as a tree of instructions, branches and loops. Pure ops are left out."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation

from ptopass.dialects.pto import SectionOp, arch_of, core_of, effects_of, is_pure, ops_in
from ptopass.dialects.pto.effects import Effects
from ptopass.target import Core

if TYPE_CHECKING:
    from ptopass.analysis.footprints import MemoryAccess


class Node:
    body: Body
    order = 0
    """Its place in the text, among all nodes. Numbers are even, which leaves room for newcomers."""
    bodies: tuple[Body, ...] = ()
    effects: Effects | None = None

    def __init__(self, op: Operation | None = None) -> None:
        self.op = op

    @property
    def last_order(self) -> int:
        """That of the last node inside it."""
        return self.bodies[-1].nodes[-1].order if self.bodies else self.order


class Instruction(Node):
    op: Operation

    def __init__(self, op: Operation, effects: Effects | None) -> None:
        self.op, self.effects = op, effects
        self.accesses: list[MemoryAccess] = []


class Body:
    """A sequence of nodes. It opens and closes with an empty one, so that every place is next to a node."""

    def __init__(self, block: Block | None, owner: Branch | Loop | None) -> None:
        self.block, self.owner = block, owner
        self.nodes: list[Node] = []
        self.level: int = owner.body.level + 1 if owner else 0
        self.loop: Loop | None = owner if isinstance(owner, Loop) else owner.body.loop if owner else None
        self.depth: int = owner.body.depth + isinstance(owner, Loop) if owner else 0
        """The number of loops around it."""
        self.add(Node())

    def add(self, node: Node) -> None:
        node.body = self
        self.nodes.append(node)

    def walk(self) -> Iterator[Node]:
        pending = self.nodes[::-1]
        while pending:
            yield (node := pending.pop())
            for body in reversed(node.bodies):
                pending += reversed(body.nodes)

    @property
    def idle(self) -> bool:
        """Whether nothing in it touches memory."""
        return not any(node.effects or not all(body.idle for body in node.bodies) for node in self.nodes)

    def ancestor_of(self, node: Node) -> Node | None:
        """The node of this body that is or holds the given one."""
        while node.body.level > self.level:
            assert node.body.owner is not None
            node = node.body.owner
        return node if node.body is self else None

    def holds(self, other: Body) -> bool:
        return self.ancestor_of(other.nodes[0]) is not None

    def shared_with(self, other: Body) -> Body:
        """The innermost body that is or holds both."""
        body = self
        while body is not other:
            if body.level < other.level:
                body, other = other, body
            assert body.owner is not None
            body = body.owner.body
        return body


class Branch(Node):
    """An `scf.if`, or the `scf.condition` that decides whether the body of an `scf.while` runs."""

    op: Operation


class Loop(Node):
    op: Operation
    min_trip_count = 0
    max_trip_count = float("inf")

    @property
    def inner(self) -> Body:
        return self.bodies[0]

    @property
    def countable(self) -> bool:
        """Whether its trips can be counted across the loops around it: only `scf.for` and `scf.if` hand a count on."""
        op: Operation | None = self.op
        while op:
            if isinstance(op, scf.WhileOp | SectionOp):
                return False
            op = None if op is self.outermost.op else op.parent_op()
        return True

    @cached_property
    def outermost(self) -> Loop:
        return self.body.loop.outermost if self.body.loop else self


class Program:
    def __init__(self, function: func.FuncOp, core: Core | None = None) -> None:
        self.function, self.arch = function, arch_of(function)
        self.core = core or core_of(function) or Core.VECTOR
        self.instructions: list[Instruction] = []
        """Those that have effects."""
        self.other_instructions: list[Instruction] = []
        self.loops: list[Loop] = []
        """Each before those inside it."""
        self.in_sections = False
        """Whether another kind of core runs the function too."""
        self.body = self._body(function.body.block, None)
        self.renumber()

    def renumber(self) -> None:
        for order, node in enumerate(self.body.walk()):
            node.order = 2 * order

    def _body(self, block: Block | None, owner: Branch | Loop | None) -> Body:
        body = Body(block, owner)
        if block is not None:
            self._fill(body, block)
        body.add(Node())
        return body

    def _fill(self, body: Body, block: Block) -> None:
        for op in block.ops:
            kind = type(op)
            if kind is scf.ForOp or kind is scf.WhileOp:
                body.add(loop := Loop(op))
                self.loops.append(loop)
                loop.bodies = (self._body(op.regions[0].block, loop),)
            elif kind is scf.IfOp:
                body.add(branch := Branch(op))
                branch.bodies = tuple(self._body(arm.first_block, branch) for arm in op.regions)
            elif kind is scf.ConditionOp:
                assert body.owner is not None
                body.add(branch := Branch(op))
                branch.bodies = (self._body(body.owner.op.regions[1].block, branch), self._body(None, branch))
            elif op.regions:
                self.in_sections = core_of(self.function) is None
                if core_of(op) is self.core and op.regions[0].first_block:
                    self._fill(body, op.regions[0].block)
            elif kind is not scf.YieldOp and kind is not func.ReturnOp and not is_pure(op):
                body.add(instruction := Instruction(op, effects_of(op, self.arch)))
                (self.instructions if instruction.effects else self.other_instructions).append(instruction)


def outside_loops(node: Node, within: Body) -> Node:
    """The node, or the outermost loop around it in that body."""
    while node.body.loop and node.body.depth > within.depth:
        node = node.body.loop
    return node


def cores_of(function: func.FuncOp) -> list[Core]:
    """The cores that run a function: its own, or those that it has sections for."""
    if not function.body.blocks:
        return []
    if core := core_of(function):
        return [core]
    found = {core_of(op) for op in ops_in(function) if op.regions}
    return [core for core in Core if core in found] or [Core.VECTOR]
