"""Which nodes of a body must stay before which."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ptopass.analysis.overlap import Pair, may_overlap
from ptopass.analysis.program import Body, Instruction, MemoryAccess, Node
from ptopass.dialects import pto
from ptopass.passes.pipelining.hoisting import is_fence
from ptopass.passes.pipelining.kernel import Kernel, declaration_of
from ptopass.passes.pipelining.operands import Operands
from ptopass.target import Space

_MAX_COMPARED = 16
"""Beyond this many unordered accesses to one thing, the next is taken to conflict with them all."""

_OUTSIDE = "what other cores see"
_VARIABLES = "the scalar pipe's own state"


class _Touch(NamedTuple):
    thing: Hashable
    writes: bool
    access: MemoryAccess | None = None
    """Its bytes, if they are told apart."""


class Order:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._operands = kernel, Operands(kernel)
        instructions = kernel.program.instructions
        stored = [
            access.footprint.root
            for instruction in instructions
            for access in instruction.accesses
            if access.space is Space.GM and access.role.writes
        ]
        self._stored = set(stored)
        self._by_root = all(
            kernel.footprints.root_of(access.declared.value)
            for instruction in instructions
            for access in instruction.accesses
            if access.declared and access.space is Space.GM
        )

    def predecessors(self, body: Body) -> dict[Node, set[Node]]:
        before: dict[Node, set[Node]] = {}
        open_touches: dict[Hashable, list[tuple[Node, _Touch]]] = {}
        for node in body.nodes[1:-1]:
            inside = [node, *(inner for each in node.bodies for inner in each.walk() if inner.op)]
            needed = {source for inner in inside for source in self._operands.of(inner).nodes}
            for each in node.bodies + tuple(b for inner in inside[1:] for b in inner.bodies):
                yielded = each.block.last_op.operands if each.block and each.block.last_op else ()
                needed.update(source for value in yielded for source in self._operands.behind(value).nodes)
            before[node] = {source for source in needed if source.body is body and source is not node}
            touches = [touch for inner in inside if isinstance(inner, Instruction) for touch in self._touches(inner)]
            if node.bodies:
                touches = _summary(touches)
            for touch in touches:
                earlier = open_touches.setdefault(touch.thing, [])
                crowded = touch.writes and len(earlier) > _MAX_COMPARED
                settles = crowded or (touch.writes and touch.access is None)
                for other, seen in earlier if touch.writes else (each for each in earlier if each[1].writes):
                    if other is not node and (settles or self._meet(seen, touch, body)):
                        before[node].add(other)
                if settles:
                    earlier.clear()
                earlier.append((node, touch._replace(access=None) if settles else touch))
        return before

    def _touches(self, instruction: Instruction) -> Iterator[_Touch]:
        op = instruction.op
        if is_fence(instruction):
            yield _Touch(_OUTSIDE, True)
        elif not instruction.effects or op.name == "func.call":
            yield _Touch(_VARIABLES, True)
        if not instruction.effects and any(isinstance(value.type, pto.TileType) for value in op.operands):
            yield _Touch(declaration_of(op.operands[0]), True)
        if isinstance(op, pto.TransferOp):
            yield _Touch(_VARIABLES, False)
        for access in instruction.accesses:
            web = self._kernel.web_of.get(access)
            if (
                access.declared
                and access.tile
                and not self._kernel.is_plain(root := declaration_of(access.declared.value))
            ):
                yield _Touch(root, False)
            if access.space is Space.GM or (web and web.pinned):
                yield _Touch(_OUTSIDE, False)
            if web:
                yield (
                    _Touch((web.space, "pinned"), access.role.writes)
                    if web.pinned
                    else _Touch(web, access.role.writes, access)
                )
            elif access.space is Space.GM and access.declared:
                pointer = self._kernel.footprints.root_of(access.declared.value)
                if not self._by_root or pointer in self._stored:
                    yield _Touch(pointer if self._by_root else Space.GM, access.role.writes, access)

    def _meet(self, earlier: _Touch, later: _Touch, body: Body) -> bool:
        if earlier.access is None or later.access is None:
            return True
        if web := self._kernel.web_of.get(later.access):
            return web.meet(earlier.access, later.access)
        a, b = earlier.access.footprint, later.access.footprint
        return may_overlap(a, b) and (a.root is not b.root or Pair(a, b, body.depth).overlap())


def _summary(touches: list[_Touch]) -> list[_Touch]:
    writes: dict[Hashable, bool] = {}
    for touch in touches:
        writes[touch.thing] = writes.get(touch.thing, False) or touch.writes
    return [_Touch(thing, written) for thing, written in writes.items()]
