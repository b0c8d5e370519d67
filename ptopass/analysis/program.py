"""What one core runs of a function, as a tree of instructions, branches and loops. Pure ops are left out.

    scf.for %i                    Loop
      %p = partition_view ...
      tload %p -> %t                Instruction on MTE2, with a MemoryAccess for %t and one for %p
      scf.if %c                     Branch, with a Body for each arm

It describes the function as it was when the tree was made. A pass that changes the function makes another.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from ptopass.analysis.addresses import LocatedTile
from ptopass.analysis.footprints import Footprints, Site
from ptopass.analysis.linear import Atom
from ptopass.analysis.overlap import Footprint, Guard
from ptopass.caching import cached_property
from ptopass.dialects.pto import (
    Access,
    Part,
    PtoOp,
    Role,
    SectionOp,
    SetValidShapeOp,
    TileType,
    arch_of,
    core_of,
    effects_of,
    is_pure,
    ops_in,
)
from ptopass.dialects.pto.effects import Effects
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.dialects.xdsl_internals import operands_of, ops_of, value_type
from ptopass.target import Core, Space
from ptopass.target.costs import Cost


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
        self.op, self.effects, self.operands = op, effects, operands_of(op)
        self.accesses: list[MemoryAccess] = []
        self.located = False
        """Whether its accesses hold wherever it stands, until its tiles are looked up afresh."""
        self.costs: Sequence[Cost] = ()
        """In each `Case`. Kept here by `costs.instruction_cost`."""


class MemoryAccess:
    """One access of one instruction."""

    def __init__(self, instruction: Instruction, declared: Access | None, site: Site, footprints: Footprints) -> None:
        assert instruction.effects is not None
        self.instruction, self.effects, self.site = instruction, instruction.effects, site
        self.declared = declared
        """None for the library's own scratch memory."""
        self.role = declared.role if declared else Role.SCRATCH
        kind: Any = declared and value_type(declared.value)
        self.space: Space = kind.space if declared else Space.VEC
        self.tile: LocatedTile | None = (
            footprints.tile_at(declared.value, site) if type(kind) is TileType and declared else None
        )
        self._footprints = footprints

    @cached_property
    def footprint(self) -> Footprint:
        """What it may touch. Worked out on demand, since nothing asks about most of what is only ever read."""
        if self.tile and self.declared:
            return self._footprints.of_tile(self.declared.value, self.tile, self.declared.may, self.site)
        return self._footprints.of_access(self.declared, self.site, self.effects.cached)

    @cached_property
    def overwritten(self) -> Footprint | None:
        """What it surely writes, if the analysis can name that."""
        if not (self.tile and self.declared) or self.declared.must is Part.NOTHING:
            return None
        value, _, may, must = self.declared
        footprint = self.footprint if must == may else self._footprints.of_tile(value, self.tile, must, self.site)
        return footprint if footprint.exact or footprint.extent else None

    @property
    def overwrites_all(self) -> bool:
        """Whether it surely writes all that it may."""
        return self.overwritten is self.footprint

    @property
    def shaped_by(self) -> SetValidShapeOp | None:
        """What last changed the tile's valid shape, if that is known."""
        return self.site.shapes.get(self.declared.value) if self.declared else None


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

    def number(self, order: int) -> int:
        """Gives its nodes their `order`, from that one on. Returns the next."""
        for node in self.nodes:
            node.order, order = order, order + 2
            for body in node.bodies:
                order = body.number(order)
        return order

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
    on_first_iteration: bool | None = None
    """If every iteration of a loop passes it: which way the first goes, if that is known."""


class Loop(Node):
    op: Operation
    min_trip_count = 0
    max_trip_count = float("inf")
    induction: Atom | None = None
    """Counts the finished iterations of an `scf.for`."""

    @property
    def inner(self) -> Body:
        return self.bodies[0]

    @property
    def countable(self) -> bool:
        """Whether its iterations can be counted across outer loops: only `scf.for` and `scf.if` hand a count on."""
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
    def __init__(
        self,
        function: func.FuncOp,
        core: Core | None = None,
        as_written: bool = True,
        footprints: Footprints | None = None,
        earlier: Mapping[Operation, Instruction] = MappingProxyType({}),
        root: Block | None = None,
    ) -> None:
        """Without `as_written`, a branch on `SAME_TENSORS` stands for its second arm. `root` is one of `roots_of`.

        After an edit, it can take over the `footprints` of an earlier tree, and the effects of the `earlier`
        instructions whose tiles have not moved. Those that are `located` by these footprints are used again whole.
        """
        self._as_written, self._earlier = as_written, earlier
        self.function, self.arch = function, arch_of(function)
        self.core = core or core_of(function) or Core.VECTOR
        self.instructions: list[Instruction] = []
        """Those that have effects."""
        self.other_instructions: list[Instruction] = []
        self.loops: list[Loop] = []
        """Each before those inside it."""
        self.in_sections = False
        """Whether another kind of core runs the function too."""
        self.footprints = footprints or Footprints(function)
        self._shapes: dict[SSAValue, SetValidShapeOp] = {}
        self.body = self._body(root or (function.body.block if as_written else roots_of(function)[-1]), None, ())
        self.renumber()

    def renumber(self) -> None:
        self.body.number(0)

    def _body(self, block: Block | None, owner: Branch | Loop | None, guards: tuple[Guard, ...]) -> Body:
        body = Body(block, owner)
        if block is not None:
            self._fill(body, block, guards)
        body.add(Node())
        return body

    def _fill(self, body: Body, block: Block, guards: tuple[Guard, ...]) -> None:
        for op in ops_of(block):
            kind = type(op)
            if isinstance(op, PtoOp) and not op.regions:
                if not op.definition.pure:
                    self._instruction(body, op, guards)
            elif kind is scf.ForOp or kind is scf.WhileOp:
                self._loop(body, op, guards)
            elif kind is scf.IfOp and not self._as_written and SAME_TENSORS in op.attributes:
                self._fill(body, op.regions[1].block, guards)
            elif kind is scf.IfOp:
                self._branch(body, op, [arm.first_block for arm in op.regions], guards)
            elif kind is scf.ConditionOp:
                assert body.owner is not None
                self._branch(body, op, [body.owner.op.regions[1].block, None], guards)
            elif op.regions:
                self.in_sections = core_of(self.function) is None
                if core_of(op) is self.core and op.regions[0].first_block:
                    self._fill(body, op.regions[0].block, guards)
            elif kind is not scf.YieldOp and kind is not func.ReturnOp and not is_pure(op):
                self._instruction(body, op, guards)

    def _loop(self, body: Body, op: Operation, guards: tuple[Guard, ...]) -> None:
        body.add(loop := Loop(op))
        self.loops.append(loop)
        loop.min_trip_count, loop.max_trip_count = self.footprints.trip_count(op)
        if isinstance(op, scf.ForOp):
            loop.induction = self.footprints.iterations(op).terms[0][0]
        loop.bodies = (self._body(op.regions[0].block, loop, guards),)

    def _branch(self, body: Body, op: Operation, arms: list[Block | None], guards: tuple[Guard, ...]) -> None:
        body.add(branch := Branch(op))
        condition = self.footprints.of(op.operands[0])
        if body.owner and isinstance(body.owner.op, scf.ForOp):
            branch.on_first_iteration = self.footprints.on_first_iteration(op.operands[0], body.owner.op)
        rotates = condition.cyclic and any(digit.counts for atom, _ in condition.terms for digit in atom.digits)
        branch.bodies = tuple(
            self._body(arm, branch, (*guards, (condition, taken)) if rotates else guards)
            for arm, taken in zip(arms, (True, False), strict=True)
        )

    def _instruction(self, body: Body, op: Operation, guards: tuple[Guard, ...]) -> None:
        known = self._earlier.get(op)
        if known and known.operands is not operands_of(op):
            known = None
        if known and known.located and not (guards or self._shapes):
            body.add(known)
            self.instructions.append(known)
            return
        body.add(instruction := Instruction(op, effects := known.effects if known else effects_of(op, self.arch)))
        (self.instructions if effects else self.other_instructions).append(instruction)
        if effects:
            shapes = self._shapes and {value: self._shapes[value] for value in op.operands if value in self._shapes}
            site, instruction.located = Site(op, guards, shapes or {}), not guards
            declared = (*effects.accesses, None) if effects.library_scratch else effects.accesses
            instruction.accesses = [MemoryAccess(instruction, access, site, self.footprints) for access in declared]
        elif isinstance(op, SetValidShapeOp) and op.source not in self.footprints.reshaped_elsewhere:
            self._shapes[op.source] = op


class Programs:
    """Hands trees from a pass that only reads a module to a later pass, unless the module has changed in between."""

    def __init__(self, module: Operation) -> None:
        self._module = module
        self._kept: dict[func.FuncOp, Program] = {}
        self._as_it_was: list[object] = []

    def keep(self, program: Program) -> None:
        """The taker edits each core's code in turn, which may outdate the tree of a later core or of a caller."""
        if not any(type(each.op) is func.CallOp for each in program.instructions):
            self._kept.setdefault(program.function, program)
            self._as_it_was = self._as_it_was or self._snapshot()

    def drop_if_changed(self) -> None:
        if self._kept and self._as_it_was != self._snapshot():
            self._kept.clear()

    def take(self, function: func.FuncOp, core: Core, root: Block | None = None) -> Program:
        kept, root = self._kept.pop(function, None), root or function.body.block
        return kept if kept and kept.core is core and kept.body.block is root else Program(function, core, root=root)

    def _snapshot(self) -> list[object]:
        ops = (self._module, *ops_in(self._module))
        return [(op, op.parent, operands_of(op), op.properties.copy(), op.attributes.copy()) for op in ops]


def outside_loops(node: Node, within: Body) -> Node:
    """The node, or the outermost loop around it in that body."""
    while node.body.loop and node.body.depth > within.depth:
        node = node.body.loop
    return node


def roots_of(function: func.FuncOp) -> list[Block]:
    """The blocks of which one does all its work: the arms of a branch on `SAME_TENSORS`, or else its body."""
    body = function.body.block
    work = [op for op in ops_of(body)[:-1] if not is_pure(op)]
    if len(work) == 1 and type(work[0]) is scf.IfOp and SAME_TENSORS in work[0].attributes and core_of(function):
        return [arm.block for arm in work[0].regions if arm.blocks]
    return [body]


def cores_of(function: func.FuncOp) -> list[Core]:
    """The cores that run a function: its own, or those that it has sections for."""
    if not function.body.blocks:
        return []
    if core := core_of(function):
        return [core]
    found = {core_of(op) for op in ops_in(function) if op.regions}
    return [core for core in Core if core in found] or [Core.VECTOR]
