"""Undoes a prefetch that was written by hand into the one tile, so that the tile can be given slots.

    tload x(0) -> %t                                for %i = 0 to %n
    for %i = 0 to %n                     ->           if %i == 0 { tload x(0) -> %t } else { tload y(%i - 1) -> %t }
      use %t                                          use %t
      if %i + 1 < %n { tload y(%i) -> %t }

On the left %t is carried round the loop, and each load waits for the last use. On the right it lives for one iteration.
The loads stay in their order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.linear import ZERO, Linear
from ptopass.analysis.program import Instruction, Loop
from ptopass.dialects import pto
from ptopass.dialects.integers import type_range
from ptopass.dialects.pto import Permit
from ptopass.passes.editing import copy_of, erase, move_before, producers
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass
from ptopass.passes.optimize.sharing import can_float, declare_in

_BEFORE = ("slt", "ne")


@dataclass(frozen=True)
class SinkPrefetches(OptimisingPass):
    """Move a load for the next iteration to the start of that iteration."""

    name = "sink-prefetches"

    def run(self, analyses: Analyses) -> None:
        found = [(loop.op, *pair) for loop in analyses.program.loops for pair in _prefetches(analyses, loop)]
        for loop, first, later in found:
            assert isinstance(loop, scf.ForOp)
            _sink(analyses, loop, first, later)
        analyses.changed("prefetches given slots", len(found), Edit.LOOPS)


def _prefetches(analyses: Analyses, loop: Loop) -> Iterator[tuple[Operation, Operation]]:
    """For each of the last loads of its body, from the end: the load before the loop, and that one."""
    if not (isinstance(op := loop.op, scf.ForOp) and loop.max_trip_count > 1 and analyses.is_own(op)):
        return
    loads = [each for each in loop.inner.walk() if isinstance(each, Instruction) and each.op.name == "pto.tload"]
    for later in reversed(loads):
        if not _runs_until_last(analyses, later.op, op):
            return
        if not (_can_be_repeated_later(analyses, later.op, op) and (first := _first(analyses, later, loop))):
            return
        if not (_can_wait(analyses, first, loop.order) and _can_wait(analyses, later, loop.last_order)):
            return
        yield first.op, later.op


def _runs_until_last(analyses: Analyses, load: Operation, loop: scf.ForOp) -> bool:
    """Whether it has no guard but `i + step < n` or `i < n - step`, or one of them with `!=`."""
    guard = load.parent_op()
    if not (isinstance(guard, scf.IfOp) and guard.parent_op() is loop and load.parent is guard.true_region.block):
        return guard is loop
    test, index, form = guard.cond.owner, loop.body.block.args[0], analyses.program.footprints.of
    if not isinstance(test, arith.CmpiOp) or arith.CMPI_COMPARISON_OPERATIONS[test.predicate.value.data] not in _BEFORE:
        return False

    def gap(first: SSAValue, second: SSAValue) -> Linear:
        """Nothing wraps here while another iteration follows."""
        return form(first).plus(form(second), -1).unwrapped(type_range(index).size)

    return (gap(test.lhs, index), gap(loop.ub, test.rhs)) in ((form(loop.step), ZERO), (ZERO, form(loop.step)))


def _can_be_repeated_later(analyses: Analyses, load: Operation, loop: scf.ForOp) -> bool:
    """Whether its tile is declared outside the loop, and what it takes from the loop follows from the index."""
    if not isinstance(tile := load.operands[1].owner, pto.AllocTileOp) or loop.is_ancestor(tile) or not can_float(tile):
        return False
    ops = list(producers(list(load.operands), loop.is_ancestor))
    inputs = [value for op in (load, *ops) for value in op.operands]
    is_carried = not set(loop.body.block.args[1:]).isdisjoint(inputs)
    return all(map(analyses.floats, ops)) and not is_carried and not any(map(analyses.is_rebound, inputs))


def _first(analyses: Analyses, later: Instruction, loop: Loop) -> Instruction | None:
    """The tile's only other write, if that loads the same bytes before the loop, and only the loop reads them."""
    buffer = analyses.liveness.buffer_of.get(write := later.accesses[0])
    if not (buffer and buffer.is_plain and not buffer.live_in and buffer.writes[1:] == [write]):
        return None
    first, tile = buffer.writes[0].instruction, later.op.operands[1]
    if first.op.name != later.op.name or first.op.operands[1] is not tile or first.op.parent is not loop.op.parent:
        return None
    if buffer.writes[0].footprint is not write.footprint or not (write.overwrites_all and write.footprint.exact):
        return None
    reads = (access.instruction for access in buffer.origins if access not in buffer.writes)
    users = (use.operation for use in tile.uses if use.operation is not first.op)
    is_local = all(map(loop.op.is_ancestor, users)) and all(each.order < later.order for each in reads)
    return first if is_local else None


def _can_wait(analyses: Analyses, load: Instruction, until: int) -> bool:
    """Whether nothing up to that place must follow it. It does not run at all if no iteration is left."""
    if not load.effects or load.effects.permits != Permit.ALL:
        return False
    body = load.body.owner.body if load.body.owner and load.body.owner.last_order < until else load.body
    passed = (each for each in body.walk() if load.order < each.order <= until)
    return not any(
        not dependence.loop and load in dependence.source.instructions()
        for each in passed
        if isinstance(each, Instruction)
        for dependence in analyses.ordering.of(each)
    )


def _sink(analyses: Analyses, loop: scf.ForOp, first: Operation, later: Operation) -> None:
    body, tile = loop.body.block, later.operands[1].owner
    assert isinstance(tile, pto.AllocTileOp)
    behind = arith.SubiOp(body.args[0], loop.step)
    values: dict[SSAValue, SSAValue] = {body.args[0]: behind.result}
    ops = [copy_of(op, values) for op in (*producers(list(later.operands), loop.is_ancestor), later)]
    starts = arith.CmpiOp(body.args[0], loop.lb, "eq")
    arms = Block([end := scf.YieldOp()]), Block([behind, *ops, scf.YieldOp()])
    pto.set_name(starts.result, "starts")
    pto.set_name(behind.result, "behind")
    Rewriter.insert_op([starts, scf.IfOp(starts, [], Region(arms[0]), Region(arms[1]))], InsertPoint.at_start(body))
    move_before(first, end)
    declare_in(body, tile, analyses.constant)
    guard = later.parent_op()
    erase(later)
    if not isinstance(guard, scf.IfOp) or guard.results:
        return
    if all(pto.is_pure(op) or type(op) is scf.YieldOp for op in pto.ops_in(guard)):
        erase(guard)
