"""Gives a tile that outlives its iteration enough slots that the next ones do not overwrite it.

    scf.for ... iter_args(%prev = %x)            %slots = alloc_multi_tile, 2 slots
      %cur = alloc_tile                          scf.for ... iter_args(%prev = %x, %turn = 0)
      tload -> %cur                                %cur = %slots[%turn % 2]
      tsub %cur, %prev                             ...
      scf.yield %cur                               scf.yield %cur, %turn + 1

A tile whose last use comes before the next one is written, or is an op that can work in place, keeps its one buffer.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.addresses import declaration_of
from ptopass.analysis.ages import Ages
from ptopass.analysis.carried import origins
from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.passes.counters import Constants, count_before, nest_of

_MAX_SLOTS = 16


@dataclass(frozen=True)
class RotateCarriedTiles(ModulePass):
    """Give rotating slots to a tile that is declared in a loop and used after the next one is written."""

    name = "rotate-carried-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in pto.functions_of(op):
            for alloc in _yielded_declarations(function):
                if slots := _slots_needed(function, alloc):
                    _rotate(alloc, slots, Constants(function))


def _yielded_declarations(function: func.FuncOp) -> list[pto.AllocTileOp]:
    """Those without an address that a loop around them may hand to its next iteration."""
    yields = (op for op in pto.ops_in(function) if type(op) is scf.YieldOp and type(op.parent_op()) is not scf.IfOp)
    tiles = [value for op in yields for value in op.operands if isinstance(value.type, pto.TileType)]
    for tile in tiles:
        tiles += [each for each in map(declaration_of, origins(tile)) if each not in tiles]
    allocs = (tile.owner for tile in dict.fromkeys(tiles))
    return [op for op in allocs if isinstance(op, pto.AllocTileOp) and op.addr is None and nest_of(op)]


def _slots_needed(function: func.FuncOp, alloc: pto.AllocTileOp) -> int | None:
    uses = Ages(function, [alloc], _MAX_SLOTS).uses
    user = next((op for (op, _), age in uses.items() if age.overwritten), None)
    if user is None:
        return None
    slots, obstacle = max(age.runs for age in uses.values()) + 1, None
    if slots > _MAX_SLOTS:
        obstacle = f"it may be kept for {_MAX_SLOTS} iterations or more"
    elif any(isinstance(op, pto.SectionOp) for op in nest_of(alloc)):
        obstacle = "a section cannot hand a slot's number on"
    for op, _ in uses:
        effects = pto.effects_of(op, pto.arch_of(op))
        if effects and effects.tied not in (None, effects.accesses[0].value):
            obstacle = f"{op.name} needs its source and result at one address"
    if obstacle:
        name = f"%{pto.name_of(alloc.result)}"
        message = f"{user.name} uses the {name} of an earlier iteration, which a later one has overwritten"
        fix = "declare a tile before the loop, and copy into it what is to be kept"
        raise error_at(user, message, [(f"{name} cannot take turns in several slots: {obstacle}", alloc), fix])
    return slots


def _rotate(alloc: pto.AllocTileOp, slots: int, constant: Constants) -> None:
    type, name = alloc.tile_type, pto.name_of(alloc.result)
    rows, cols = alloc.valid_row and constant(type.rows), alloc.valid_col and constant(type.cols)
    ring = pto.AllocMultiTileOp(pto.MultiTileType(type, slots), None, rows, cols)
    Rewriter.insert_op(ring, InsertPoint.before(nest_of(alloc)[-1]))

    step, _ = count_before(alloc, constant, "turn")
    slot = arith.RemUIOp(step.lhs, constant(slots))
    ops = [slot, tile := pto.MultiTileGetOp(ring.result, slot.result)]
    if rows or cols:
        valid = alloc.valid_row or constant(type.valid_rows or 0), alloc.valid_col or constant(type.valid_cols or 0)
        ops.append(pto.SetValidShapeOp(tile.result, *valid))
    for op in (ring, step, *ops):
        op.location = alloc.location
    Rewriter.replace_op(alloc, ops, [tile.result])
    for op, suffix in ((ring, "_slots"), (step, "_next_turn"), (slot, "_slot"), (tile, "")):
        pto.set_name(op.results[0], name + suffix)
