"""What it takes to put an op somewhere else: its operands, and the tile that it writes."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.liveness import Buffer, Liveness
from ptopass.analysis.program import Instruction, Node
from ptopass.dialects import pto
from ptopass.dialects.pto import Permit, Role
from ptopass.passes.editing import copy_of, producers
from ptopass.passes.optimize.base import Analyses
from ptopass.passes.optimize.sharing import can_float, declare_in


class ScalarInputs(NamedTuple):
    """What values are computed from, through pure ops."""

    nodes: list[Node]
    depth: int
    """How many loops lie around the innermost place where any changes."""
    traps: bool
    """They cannot be computed anywhere else: a divisor may be 0, or a descriptor is read that changes."""


def scalar_inputs(analyses: Analyses, values: list[SSAValue]) -> ScalarInputs:
    ops = list(producers(values, pto.is_pure))
    owners = dict.fromkeys(value.owner for value in (*values, *(each for op in ops for each in op.operands)))
    blocks = [owner for owner in owners if isinstance(owner, Block)]
    nodes = [analyses.nodes[op] for op in owners if isinstance(op, Operation) and op in analyses.nodes]
    depth = max([0, *map(analyses.program.footprints.depth, blocks), *(node.body.depth for node in nodes)])
    return ScalarInputs(nodes, depth, any(_may_trap(op) or not analyses.floats(op) for op in ops))


def _may_trap(op: Operation) -> bool:
    if isinstance(op, pto.AllocOp):
        return op.addr is None and not can_float(op)
    divides = op.name.startswith("arith.") and ("div" in op.name or "rem" in op.name) and op.name[-1] == "i"
    return divides and (pto.constant_of(op.operands[1]) or 0) <= 0


def rematerialise(
    analyses: Analyses, values: list[SSAValue], user: Operation, within: Block | None, outside: Block | None = None
) -> list[SSAValue]:
    """Computes again, before `user`, what of the values is computed within a block.

    A tile that has no address is not made twice, but declared at the start of `outside`, or else of `within`.
    """
    assert within is not None
    copies: dict[SSAValue, SSAValue] = {}
    for op in list(producers(values, lambda op: pto.is_pure(op) and within.is_ancestor(op))):
        if isinstance(op, pto.AllocOp) and op.addr is None:
            declare_in(outside or within, op, analyses.constant)
        elif (number := pto.constant_of(op.results[0])) is not None:
            copies[op.results[0]] = analyses.constant(number, op.results[0].type)
        else:
            Rewriter.insert_op(copy_of(op, copies), InsertPoint.before(user))
    return [copies.get(value, value) for value in values]


def only_computes(liveness: Liveness, instruction: Instruction) -> bool:
    """Whether all that it does is to write tiles that have no address."""
    return bool(_plain_results(liveness, instruction))


def _plain_results(liveness: Liveness, instruction: Instruction) -> list[Buffer]:
    """The tiles that it writes; none if it does anything else."""
    written = []
    for access in instruction.accesses:
        if access.role.writes and access.declared:
            if not (buffer := liveness.buffer_of.get(access)) or not buffer.is_plain:
                return []
            written.append(buffer)
    return [] if instruction.op.results else written


def only_result(liveness: Liveness, instruction: Instruction) -> Buffer | None:
    """The tile that it writes, if it may be run more or less often, has just one, and nothing else writes that."""
    assert instruction.effects is not None
    if Permit.REPEAT not in instruction.effects.permits or not (written := _plain_results(liveness, instruction)):
        return None
    (first, *others), (result, *scratch) = instruction.accesses, written
    if first.role is not Role.WRITE or result in map(liveness.buffer_of.get, others):
        return None
    if scratch and not all(len(each.origins) == 1 and each.is_value for each in scratch):
        return None
    return result if len(result.writes) == 1 and result.is_value else None
