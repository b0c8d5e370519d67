"""Moves loads and computations that give the same tile on every iteration out of their loop.

    for %i = 0 to %n                      if 0 < %n { tload %weights -> %w }
      tload %weights -> %w       ->       for %i = 0 to %n
      tmul %x, %w -> %y                     tmul %x, %w -> %y

An op goes under a test that the loop runs, unless it is cheap and legal whatever guarded it. After long loads the first
iteration is peeled off, so that the scheduler can start it before they have all arrived.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.peers import EARLY_TRANSFERS
from ptopass.analysis.program import Instruction, Loop, MemoryAccess
from ptopass.dialects import pto
from ptopass.dialects.pto import Part, Permit, Role
from ptopass.dialects.pto.extents import Window
from ptopass.passes.editing import copy_of, erase, is_unused, move_before
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass, Setting
from ptopass.passes.optimize.forecast import PEELED
from ptopass.passes.optimize.motion import only_result, rematerialise, scalar_inputs
from ptopass.passes.optimize.occupancy import Occupancy
from ptopass.target import Pipe
from ptopass.target.costs import Case

_CHEAP_CYCLES = 64
_LONG_CYCLES = 1000
_MOST_PEELED = 128
"""Nodes."""


@dataclass(frozen=True)
class HoistTiles(OptimisingPass):
    """Move loop-invariant loads and computations out of their loops."""

    name = "hoist-tiles"

    def run(self, analyses: Analyses) -> None:
        if Setting.SPEND not in analyses.settings or not analyses.program.loops:
            return
        occupancy, hoisted = Occupancy(analyses), set[Instruction]()
        guarded: set[Instruction] = set()
        peeled: dict[scf.ForOp, Operation] = {}
        for loop in reversed(analyses.program.loops):
            if not (isinstance(loop.op, scf.ForOp) and loop.max_trip_count > 1 and analyses.is_own(loop.op)):
                continue
            moved: dict[Instruction, bool] = {}
            for each in loop.inner.walk():
                if not (isinstance(each, Instruction) and each.effects) or each in guarded:
                    continue
                if _is_directly_in(each.op, loop) and _can_be_hoisted(analyses, each, loop, moved):
                    speculates = _can_be_speculated(analyses, each)
                    result = analyses.liveness.buffer_of[each.accesses[0]]
                    if (speculates or each.op.parent is loop.inner.block) and occupancy.extend([result], loop):
                        moved[each] = speculates
            needs_guard = not all(moved.values()) and not loop.min_trip_count
            if _is_worth_peeling(analyses, loop, list(moved)) and not any(map(loop.op.is_ancestor, peeled)):
                peeled[loop.op] = _move(analyses, list(moved), loop.op, needs_guard)
            else:
                _move(analyses, list(moved), loop.op, needs_guard)
            hoisted.update(moved)
            guarded.update(moved if needs_guard else ())
        for op, anchor in peeled.items():
            _peel(op, anchor)
        analyses.changed("ops hoisted out of loops", len(hoisted), Edit.LOOPS if peeled else Edit.OPS)


def _is_worth_peeling(analyses: Analyses, loop: Loop, moved: list[Instruction]) -> bool:
    loads = [each for each in moved if each.effects and each.effects.pipe is Pipe.MTE2]
    cycles = sum(instruction_cost(each, analyses.program.arch, Case.ALONE).busy for each in loads[1:])
    inside = list(loop.inner.walk())
    is_plain = not loop.op.results and EARLY_TRANSFERS not in loop.op.attributes and not loop.body.loop
    return cycles > _LONG_CYCLES and is_plain and len(inside) <= _MOST_PEELED


def _peel(loop: scf.ForOp, anchor: Operation) -> None:
    """`anchor` is the loop, or ends the guard under which it runs."""
    values: dict[SSAValue, SSAValue] = {loop.body.block.args[0]: loop.lb}
    first = [copy_of(op, values) for op in list(loop.body.block.ops)[:-1]]
    Rewriter.insert_op([*first, second := arith.AddiOp(loop.lb, loop.step)], InsertPoint.before(anchor))
    if anchor is not loop:
        move_before(loop, anchor)
    loop.operands[0], loop.attributes[PEELED] = second.result, UnitAttr()


def _is_directly_in(op: Operation, loop: Loop) -> bool:
    around = op.parent_op()
    while isinstance(around, scf.IfOp):
        around = around.parent_op()
    return around is loop.op


def _can_be_hoisted(analyses: Analyses, instruction: Instruction, loop: Loop, moved: dict[Instruction, bool]) -> bool:
    result = only_result(analyses.liveness, instruction)
    if not (result and instruction.effects and Permit.REORDER in instruction.effects.permits):
        return False
    inputs = scalar_inputs(analyses, list(instruction.op.operands))
    if inputs.traps or inputs.depth > loop.body.depth or not loop.inner.holds(result.body):
        return False
    return not any(
        source.access and source.access.instruction not in moved and loop.inner.holds(source.body)
        for dependence in analyses.ordering.of(instruction)
        if not dependence.sink.role.writes
        for source in dependence.source.leaves()
    )


def _can_be_speculated(analyses: Analyses, instruction: Instruction) -> bool:
    """Whether it may run where it would not have: no guard, and no data, decides what it touches."""
    assert instruction.effects is not None
    if instruction.effects.ends != (Pipe.V,) and instruction.op.name != "pto.tci":
        return False
    cheap = instruction_cost(instruction, analyses.program.arch, Case.ALONE).busy <= _CHEAP_CYCLES
    divides_integers = bool(instruction.effects.inner_flags) and instruction.op.name != "pto.textract"
    return cheap and not divides_integers and all(map(_is_always_legal, instruction.accesses))


def _is_always_legal(access: MemoryAccess) -> bool:
    if access.declared is None:
        return True
    tile, extent, kind = access.tile, access.declared.may, access.declared.value.type
    if not (tile and tile.address and tile.rows and tile.cols and isinstance(kind, pto.TileType)):
        return False
    if tile.address.terms or not (
        0 <= tile.rows.low <= tile.rows.high <= kind.rows and 0 <= tile.cols.low <= tile.cols.high <= kind.cols
    ):
        return False
    if isinstance(extent, Window):
        corner = [pto.constant_of(each) for each in extent.at]
        return (
            None not in corner
            and access.footprint.exact
            and (not corner or access.instruction.op.name == "pto.textract")
        )
    return extent is Part.VALID or access.role is Role.SCRATCH or access.instruction.op.name == "pto.tci"


def _move(analyses: Analyses, instructions: list[Instruction], loop: scf.ForOp, needs_guard: bool) -> Operation:
    """Returns the op that they go before."""
    anchor: Operation = loop
    if needs_guard:
        runs = arith.CmpiOp(loop.lb, loop.ub, "slt")
        pto.set_name(runs.result, "runs")
        guard = scf.IfOp(runs, [], Region(Block([anchor := scf.YieldOp()])), Region(Block([scf.YieldOp()])))
        Rewriter.insert_op([runs, guard], InsertPoint.before(loop))
    for op in (instruction.op for instruction in instructions):
        old = list(op.operands)
        move_before(op, anchor)
        op.operands = rematerialise(analyses, old, op, within=loop.body.block, outside=loop.parent)
        for source in {value.owner: 0 for value in old}:
            if isinstance(source, Operation) and is_unused(source):
                erase(source)
    return anchor
