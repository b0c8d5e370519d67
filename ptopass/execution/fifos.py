"""Moves the bytes of pushed and popped tiles, as pto-isa's TPush.hpp does on each chip."""

from collections.abc import Sequence

from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects.pto import Fifo, TileType, TransferOp
from ptopass.dialects.pto.attributes import EpilogueAttr
from ptopass.dialects.pto.tiles import Compact, Order
from ptopass.dialects.pto.values import DTYPES, GlobalData, Storage, TileData
from ptopass.dialects.pto.values.fixpipe import drain
from ptopass.dialects.pto.values.movement import load
from ptopass.dialects.pto.values.storage import Array

_UP_DOWN, _LEFT_RIGHT, _UP_DOWN_ODD, _LEFT_RIGHT_ODD = 1, 2, 3, 4


def unsupported(op: TransferOp, what: str) -> CompileError:
    return error_at(op, f"ptopass cannot run {what}")


def pushed_values(op: TransferOp, fifo: Fifo, tile: TileData, dtype: str, parameters: Array | None) -> Array:
    """After the FIFO's epilogue, which gives elements of `dtype`."""
    epilogue = fifo.init.properties.get("acc_push_epilogue")
    if not isinstance(epilogue, EpilogueAttr):
        return tile.read()
    if epilogue.fields["layout"] != "nz2nd":
        raise unsupported(op, f"a push whose epilogue has the layout {epilogue.fields['layout']}")
    return drain(tile.read(), dtype, epilogue.fields["relu"] != "no_relu", parameters)


def push_to_ring(op: TransferOp, values: Array, dtype: str, ring: Storage, slot: int, lane: int | None) -> None:
    """To a slot of a ring in global memory. `lane` is None on the cube core."""
    rows, cols = values.shape
    _share(op, ring, slot, dtype, rows, cols, lane).write(values)


def pop_from_ring(op: TransferOp, tile: TileData, ring: Storage, slot: int, lane: int | None) -> None:
    load(tile, _share(op, ring, slot, tile.dtype, tile.rows, tile.cols, lane))


def _share(op: TransferOp, ring: Storage, slot: int, dtype: str, rows: int, cols: int, lane: int | None) -> GlobalData:
    """The part of the slot that is this core's."""
    split, size, pitch, offset = op.option("split"), DTYPES[dtype].itemsize, cols, 0
    if lane is not None and split:
        if op.produces and split not in (_UP_DOWN, _LEFT_RIGHT):
            raise unsupported(op, "a vector core's push that is split unevenly")
        odd = lane * (split in (_UP_DOWN_ODD, _LEFT_RIGHT_ODD))
        if split in (_UP_DOWN, _UP_DOWN_ODD):
            offset = lane * (rows + odd) * cols
        else:
            pitch, offset = 2 * cols + (2 * lane - 1) * (split == _LEFT_RIGHT_ODD), lane * (cols + odd)
    return GlobalData(ring, slot + offset * size, dtype, (rows, cols), (pitch * size, size))


def push_to_vectors(op: TransferOp, values: Array, type: TileType, buffers: Sequence[Storage], slot: int) -> None:
    """A5's fixpipe gives the first vector core the tile, or each a half, with the pitch of the pushed tile."""
    split, (rows, cols) = _even_split(op), values.shape
    down, across = 1 + (split == _UP_DOWN), 1 + (split == _LEFT_RIGHT)
    rows, cols, size = rows // down, cols // across, values.itemsize
    for lane, buffer in enumerate(buffers[: down * across]):
        top, left = lane * rows * (down - 1), lane * cols * (across - 1)
        target = GlobalData(buffer, slot, f"ui{8 * size}", (rows, cols), (type.cols // across * size, size))
        target.write(values[top : top + rows, left : left + cols].copy())


def push_to_cube(op: TransferOp, tile: TileData, buffer: Storage, slot: int, lane: int) -> None:
    """On A5 each vector core inserts its part into a tile of boxes."""
    split, type = _even_split(op), tile.type
    down, across = 1 + (split == _UP_DOWN), 1 + (split == _LEFT_RIGHT)
    whole = type.replace(
        rows=type.rows * down,
        cols=type.cols * across,
        valid_rows=None,
        valid_cols=None,
        blayout=Order.COL_MAJOR,
        slayout=Order.ROW_MAJOR,
        compact=Compact.Null,
    )
    target = TileData(buffer, slot, whole, tile.rows * down, tile.cols * across)
    target.write(tile.read(), lane * tile.rows * (down - 1), lane * tile.cols * (across - 1))


def _even_split(op: TransferOp) -> int:
    if op.option("split") > _LEFT_RIGHT:
        raise unsupported(op, "an uneven split on a ring in local memory")
    return int(op.option("split"))
