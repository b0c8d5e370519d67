"""Looks through pure ops, for what a value really waits for."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ptopass.analysis.program import Instruction, Node
from ptopass.dialects import pto
from ptopass.passes.pipelining.kernel import Kernel


class Inputs(NamedTuple):
    nodes: frozenset[Node]
    """The nodes whose results it needs."""
    depth: int
    """How many loops lie around the innermost place where it changes."""
    traps: bool
    """It divides by something that may be 0, so it must not be computed where it was not."""


_NONE = Inputs(frozenset(), 0, False)


class Operands:
    def __init__(self, kernel: Kernel) -> None:
        self._depth = kernel.footprints.depth
        self._nodes = {node.op: node for node in kernel.program.body.walk() if node.op}
        self._known: dict[SSAValue, Inputs] = {}

    def of(self, node: Node) -> Inputs:
        """For the node's own op, and for the valid shapes that its tiles have been given."""
        assert node.op is not None
        values = list(node.op.operands)
        for access in node.accesses if isinstance(node, Instruction) else ():
            values += (access.shaped_by.valid_row, access.shaped_by.valid_col) if access.shaped_by else ()
        return _combined([self.behind(value) for value in values])

    def behind(self, value: SSAValue) -> Inputs:
        pending, known = [value], self._known
        while pending:
            if (last := pending[-1]) in known:
                pending.pop()
            elif isinstance(op := last.owner, Block):
                known[last] = Inputs(frozenset(), self._depth(op), False)
            elif not pto.is_pure(op):
                known[last] = Inputs(frozenset([self._nodes[op]]), self._depth(op.parent), False)
            elif missing := [operand for operand in op.operands if operand not in known]:
                pending += missing
            else:
                inputs = _combined([known[operand] for operand in op.operands])
                known[last] = inputs._replace(traps=True) if _may_trap(op) else inputs
        return known[value]


def _combined(parts: list[Inputs]) -> Inputs:
    parts = [part for part in parts if part is not _NONE]
    if len(parts) < 2:
        return parts[0] if parts else _NONE
    nodes = parts[0].nodes.union(*(part.nodes for part in parts[1:]))
    return Inputs(nodes, max(part.depth for part in parts), any(part.traps for part in parts))


def _may_trap(op: Operation) -> bool:
    divides = op.name.startswith("arith.") and ("div" in op.name or "rem" in op.name) and op.name[-1] == "i"
    return divides and (pto.constant_of(op.operands[1]) or 0) <= 0
