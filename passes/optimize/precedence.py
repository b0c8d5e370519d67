"""Which neighbouring ops must keep their order, for the passes that move ops within a block."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue

from ptopass.analysis.memory_ssa import MemoryDefinition
from ptopass.analysis.program import Body, Instruction, Node
from ptopass.dialects import pto
from ptopass.dialects.xdsl_internals import operands_of, ops_of
from ptopass.passes.optimize.base import Analyses
from ptopass.passes.optimize.list_scheduler import WINDOW

_DEEPEST = 3
"""A nest of more loops than this follows all that stands before it, so that each level need not look through it."""


def straight_runs(analyses: Analyses, body: Body) -> Iterator[list[Operation]]:
    """The stretches of the body's blocks in which every op is a node or may float."""
    blocks = {node.op.parent: node.op for node in body.nodes if node.op and analyses.is_own(node.op)}
    for block in blocks if len(body.nodes) > 3 else ():
        ops: list[Operation] = []
        for op in ops_of(block) if block else ():
            if (op in analyses.nodes and type(op) is not scf.ConditionOp) or analyses.floats(op):
                if ops or type(op) is not arith.ConstantOp:
                    ops.append(op)
            else:
                yield ops
                ops = []
        yield ops


def predecessors(analyses: Analyses, ops: list[Operation]) -> dict[Node, set[Node]]:
    """For each node among the ops, the earlier ones within the scheduler's window that it must follow."""
    before: dict[Node, set[Node]] = {}
    needs: dict[object, set[Node]] = {}
    nodes: list[Node] = []
    for op in ops:
        inputs: set[Node] = set()
        for value in used_by(op):
            if sources := needs.get(value.owner):
                inputs |= sources
        if (node := analyses.nodes.get(op)) is None:
            needs[op] = inputs
            continue
        horizon = nodes[max(0, len(nodes) - 2 * WINDOW)].order if nodes else node.order
        for inner in chain((node,), *map(Body.walk, node.bodies)):
            if inner.body.depth > node.body.depth + _DEEPEST:
                inputs.update(nodes[-2 * WINDOW :])
                break
            for dependence in analyses.ordering.of(inner) if isinstance(inner, Instruction) else ():
                for source in () if dependence.loop else _since(dependence.source, horizon):
                    if (earlier := node.body.ancestor_of(source)) in before and earlier:
                        inputs.add(earlier)
        before[node], needs[op] = inputs, {node}
        nodes.append(node)
    return before


def _since(definition: MemoryDefinition, order: int) -> Iterator[Instruction]:
    pending, seen = [definition], set()
    while pending:
        if (definition := pending.pop()).last_order >= order and definition not in seen:
            seen.add(definition)
            pending += definition.inputs
            if definition.access:
                yield definition.access.instruction


def used_by(op: Operation) -> list[SSAValue]:
    values = [*operands_of(op)]
    for inner in pto.ops_in(op) if op.regions else ():
        values += operands_of(inner)
    return values
