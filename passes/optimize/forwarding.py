"""Fills a tile from the tiles that were just stored, in place of loading their bytes back.

    tstore %a -> %g[0:8, 0:64]                  tstore %a -> %g[0:8, 0:64];    tmov %a -> %c[0:8, 0:64]
    tstore %b -> %g[0:8, 64:128]       ->       tstore %b -> %g[0:8, 64:128];  tmov %b -> %c[0:8, 64:128]
    tload %g[0:8, 0:128] -> %c

A copy of a whole tile is then dropped like any other.
"""

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.liveness import peak
from ptopass.analysis.program import Instruction
from ptopass.dialects import pto
from ptopass.dialects.pto import Role
from ptopass.dialects.pto.tiles import BLOCK_BYTES
from ptopass.passes.editing import common_block, erase
from ptopass.passes.optimize.base import Analyses, Edit
from ptopass.passes.optimize.sharing import can_float, declare_in
from ptopass.passes.optimize.transfers import RowTransfer, row_transfer
from ptopass.target import Space

_MOST_PIECES = 16
_COPIED_BITS = (8, 16, 32)
"""pto-isa loads and stores wider elements too, but does not copy them between tiles."""


class _Piece(NamedTuple):
    """What a store gives to a load. Columns count bytes."""

    store: RowTransfer
    source: tuple[int, int]
    target: tuple[int, int]
    """Its first row and column in the stored tile, and in the loaded one."""
    rows: int
    cols: int


def forward_stores(analyses: Analyses) -> None:
    liveness, stored, plans = analyses.liveness, set[object](), []
    for each in analyses.program.instructions:
        if each.op.name == "pto.tstore":
            stored.add(each.accesses[0].footprint.root)
        elif stored and each.op.name == "pto.tload" and each.accesses[1].footprint.root in stored:
            load = row_transfer(analyses, each)
            plans += [(load, pieces)] if load and (pieces := _pieces_of(analyses, load)) else []
    if not plans:
        return
    buffers, forwarded = liveness.buffers(Space.VEC), 0
    spare = analyses.planners[Space.VEC].room - peak((buffer.size, buffer.lifetime) for buffer in buffers)[0]
    for load, pieces in plans:
        if load.buffer.size <= spare:
            _forward(analyses, load, pieces)
            spare, forwarded = spare - load.buffer.size, forwarded + 1
    analyses.changed("stores forwarded to loads", forwarded, Edit.TILES)


def _pieces_of(analyses: Analyses, load: RowTransfer) -> list[_Piece]:
    """Empty unless stores that run before it, whenever it runs, have written each of its bytes once and last."""
    instruction, declaration = load.instruction, load.buffer.declaration
    starts_its_life = load.buffer.is_value and load.buffer.lifetime[0] == instruction.order
    if load.tile.element_bits not in _COPIED_BITS:
        return []
    if not (starts_its_life and isinstance(declaration, pto.AllocTileOp)):
        return []
    if declaration.result is not instruction.op.operands[1] or not can_float(declaration):
        return []
    dependences = [each for each in analyses.ordering.of(instruction) if not each.sink.role.writes]
    writers = {(writer, each.loop) for each in dependences for writer in each.source.instructions()}
    pieces, missing = list[_Piece](), load.tile.rows * load.row_bytes
    earlier = {writer for writer, _ in writers if writer.order < instruction.order}
    for writer in sorted(earlier, key=lambda each: -each.order)[:_MOST_PIECES]:
        piece = _piece(analyses, writer, load)
        if not piece or any(_meet(piece, other) for other in pieces):
            return []
        if len(load.buffer.writes) > 1 and writer.body.loop is not instruction.body.loop:
            return []  # each iteration needs the tile afresh
        pieces.append(piece)
        if not (missing := missing - piece.rows * piece.cols):
            is_last = not any(loop and loop.order > writer.order for _, loop in writers)
            return pieces * is_last
    return []


def _piece(analyses: Analyses, writer: Instruction, load: RowTransfer) -> _Piece | None:
    is_sure = writer.op.name == "pto.tstore" and writer.body.ancestor_of(load.instruction)
    store = row_transfer(analyses, writer) if is_sure and writer.accesses[0].role is Role.WRITE else None
    if not store or (store.base, store.tile.element) != (load.base, load.tile.element):
        return None
    stride, *others = {store.stride, load.stride} - {0} or {1 << 40}
    if others or stride < max(store.row_bytes, load.row_bytes):
        return None
    down, across = divmod(store.address - load.address, stride)
    if across >= load.row_bytes:
        down, across = down + 1, across - stride
    elif across + store.row_bytes > stride:
        return None  # its rows run on into the next ones of the load
    source, target = (max(0, -down), max(0, -across)), (max(0, down), max(0, across))
    rows = min(store.tile.rows - source[0], load.tile.rows - target[0])
    cols = min(store.row_bytes - source[1], load.row_bytes - target[1])
    is_aligned = not (across % BLOCK_BYTES or cols % BLOCK_BYTES)
    return _Piece(store, source, target, rows, cols) if is_aligned and min(rows, cols) > 0 else None


def _meet(first: _Piece, second: _Piece) -> bool:
    sides = zip(first.target, (first.rows, first.cols), second.target, (second.rows, second.cols), strict=True)
    return all(start < other + length and other < start + size for start, size, other, length in sides)


def _forward(analyses: Analyses, load: RowTransfer, pieces: list[_Piece]) -> None:
    declaration, size, constant = load.buffer.declaration, load.tile.element_bits // 8, analyses.constant
    assert isinstance(declaration, pto.AllocTileOp)
    declare_in(common_block([declaration, *(piece.store.instruction.op for piece in pieces)]), declaration, constant)
    for piece in pieces:
        store, ops = piece.store.instruction.op, list[Operation]()
        shape, tiles = (piece.rows, piece.cols // size), list[SSAValue]()
        for tile, (row, col) in ((store.operands[0], piece.source), (declaration.result, piece.target)):
            ops.append(pto.SubviewOp(tile, [constant(row), constant(col // size)], shape, *map(constant, shape)))
            tiles.append(ops[-1].results[0])
        ops.append(pto.OPS["pto.tmov"].build([], src=tiles[0], dst=tiles[1]))
        for op in ops:
            op.location = load.instruction.op.location
        Rewriter.insert_op(ops, InsertPoint.after(store))
    erase(load.instruction.op)
