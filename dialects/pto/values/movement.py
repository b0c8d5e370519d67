"""Values of copies between memories, whole or by windows."""

from math import prod
from typing import Any

import numpy as np

from ptopass.dialects.pto.bursts import Bursts, bursts_of
from ptopass.dialects.pto.ops.movement_rules import call_for_move
from ptopass.dialects.pto.tiles import Compact, Order, Pad
from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.conversion import in_scale_boxes
from ptopass.dialects.pto.values.fixpipe import drain
from ptopass.dialects.pto.values.formats import DTYPES, is_packed, padding, scalar
from ptopass.dialects.pto.values.memory import GlobalData, TileData, round_up
from ptopass.dialects.pto.values.storage import Array
from ptopass.dialects.pto.values.vector import sweep
from ptopass.target import Arch, Space


def _bursts(op: Any, arch: Arch) -> Bursts:
    loads = op.name == "pto.tload"
    return bursts_of(*((op.src, op.dst) if loads else (op.dst, op.src)), arch, loads)


def _described(call: OpCall, view: GlobalData, tile: TileData) -> GlobalData:
    """The view that the C++ passes in its place."""
    layout, axes, _ = call.fact(_bursts)
    if not axes:
        return view
    shape = [prod(view.shape[dim] for dim in axis.dims) if axis.extent is None else axis.extent for axis in axes]
    for at, limit in ((-2, tile.rows), (-1, tile.cols)):
        shape[at] = min(shape[at], limit) if axes[at].cut else shape[at]
    strides = tuple(view.strides[axis.dims[-1]] * axis.step for axis in axes)
    return GlobalData(view.storage, view.address, view.dtype, tuple(shape), strides, layout)


def _transferred(tile: TileData, view: GlobalData) -> tuple[GlobalData, int, int]:
    """The view as the transfer takes it, and the rows and columns that are moved.

    The view says how many bursts there are, and a tile without boxes how long they are (tload_common.hpp).
    """
    if tile.is_empty or view.is_empty:
        return view, 0, 0
    if tile.type.boxed:
        is_by_view = tile.type.space is Space.MAT and view.layout in ("nd", "dn")
        return (view, view.rows, view.cols) if is_by_view else (view, tile.rows, tile.cols)
    if not view.layout.startswith("mx"):
        view = view.laid_out("nd" if tile.type.row_major else "dn")
    if view.rows * view.cols == tile.rows * tile.cols:
        return view, view.rows, view.cols
    return (view, view.rows, tile.cols) if tile.type.row_major else (view, tile.rows, view.cols)


def _tile_shape(tile: TileData, rows: int, cols: int) -> tuple[int, int]:
    return (tile.rows, tile.cols) if rows * cols == tile.rows * tile.cols else (rows, cols)


def load(dst: TileData, view: GlobalData) -> None:
    """A burst's last block is filled up: in boxes with zeros, and otherwise with the tile's pad value, if any."""
    if is_packed(dst.dtype) and dst.type.space is not Space.VEC:
        dst, view = dst.in_pairs(), view.in_pairs()
    view, rows, cols = _transferred(dst, view)
    values, type = view.read(rows, cols), dst.type
    rows, cols = _tile_shape(dst, rows, cols)
    dst.write(values.reshape(rows, cols))
    if (type.space is Space.MAT and type.fractal != 32) if type.boxed else type.pad:
        value = padding(Pad.Zero if type.boxed else type.pad, dst.dtype)
        if type.slayout is Order.ROW_MAJOR or type.layout == "ND":
            dst.fill(value, rows, -cols % dst.per_block, 0, cols)
        else:
            dst.fill(value, -rows % dst.per_block, cols, rows, 0)


computes("tload")(lambda call: load(call.dst, _described(call, call.src, call.dst)))


@computes("tprefetch")
def _prefetch(call: OpCall) -> None:
    type = call.op.type_of("dst")
    call.dst.spoil(type.rows, type.cols)


def _outgoing(call: OpCall, values: Array) -> Array:
    """The source's elements as the destination gets them."""
    if call.src.type.space is not Space.ACC:
        return values
    parameters = None
    if call.fp:
        parameters = call.fp.flat("ui64").read(1, values.shape[1])
    elif call.preQuantScalar is not None:
        parameters = scalar(call.preQuantScalar, "ui64").reshape(1, 1)
    return drain(values, call.dst.dtype, call.reluPreMode != "no_relu", parameters)


@computes("tstore")
def _store(call: OpCall) -> None:
    view, rows, cols = _transferred(call.src, _described(call, call.dst, call.src))
    values = _outgoing(call, call.src.read(*_tile_shape(call.src, rows, cols))).reshape(rows, cols)
    if call.atomicType == "atomic_add":
        values = view.read(rows, cols) + values.view(DTYPES[view.dtype])
    view.write(values)


def _deliver(call: OpCall, values: Array, row: int = 0, col: int = 0) -> None:
    """The fixpipe may write to either vector core, or give each a half."""
    dst, mode = call.dst, call.accToVecMode or "single_mode_vec0"
    shares: list[Array | None] = [values, None] if mode.endswith("0") else [None, values]
    if mode.startswith("dual"):
        shares = [*np.array_split(values, 2, axis=int(mode.endswith("n")))]
    for storage, share in zip((dst.storage, dst.storage.twin), shares, strict=True):
        if storage and share is not None:
            dst.but(storage=storage).write(share, row, col)


def _from_mat(src: TileData, dst: TileData, row: int = 0, col: int = 0) -> None:
    """Unless it is compact, a left or right tile is filled whatever its valid shape (textract_common.hpp)."""
    if is_packed(dst.dtype):
        along_rows = src.type.slayout is not Order.COL_MAJOR
        src, dst, row, col = src.in_pairs(), dst.in_pairs(), row // (2 - along_rows), col // (1 + along_rows)
    type = dst.type
    if not type.boxed:  # A table of biases or quantisation parameters. Biases of 16 bits are widened.
        values = src.read(1, type.cols, row, col)
        dst.write(values if src.size == dst.size else values.astype(DTYPES[dst.dtype]))
    elif src.type.rows == 1 and not src.type.boxed:  # A vector stays dense.
        dst.flat().write(src.read(1, type.cols, row, col))
    elif type.compact is Compact.Normal:
        dst.write(src.read(round_up(dst.rows, type.box[0]), round_up(dst.cols, type.box[1]), row, col))
    elif type.space is Space.SCALING:
        dst.write(src.read(dst.rows, dst.cols, row, col))
    else:
        dst.write(src.read(type.rows, type.cols, row, col))


def _from_acc(call: OpCall) -> None:
    """Into boxes every row is copied. Into a plain vec tile, src is taken to be packed by its run-time valid rows."""
    src, dst = call.src, call.dst
    if dst.type.space is Space.VEC and not dst.type.boxed and src.type.valid_rows is None:
        src = src.packed(src.rows, src.cols)
    whole = dst.type.boxed and not src.is_empty and src.type.compact is not Compact.Normal
    _deliver(call, _outgoing(call, src.read(src.type.rows if whole else src.rows)))


def _regroup_scales(call: OpCall) -> None:
    src, dst, scratch = call.src, call.dst, call.op.type_of("fp")
    shape = (src.rows, src.cols) if call.grpAxis == "axis0" else (dst.rows, dst.cols)
    scales = src.flat().read(1, shape[0] * shape[1]).reshape(shape)
    call.fp.spoil(scratch.rows, scratch.cols)
    dst.flat().write(in_scale_boxes(scales.T if call.grpAxis == "axis0" else scales))


@computes("tmov")
def _move(call: OpCall) -> None:
    src, dst = call.src, call.dst
    rows, cols = min(src.rows, dst.rows), min(src.cols, dst.cols)
    if call.fp and call.fp.type.space is not Space.SCALING:
        _regroup_scales(call)
    elif src.type.space is Space.MAT:
        _from_mat(src, dst)
    elif src.type.space is Space.ACC:
        _from_acc(call)
    elif src.type.layout == dst.type.layout == "ND" and src.size == dst.size:
        # A3's TMOV copies whole blocks.
        cols = round_up(cols, dst.per_block) if call.on_a3 and call.fact(call_for_move) == "TMOV" else cols
        sweep(dst.but(rows=rows, cols=cols), np.asarray, src)
    elif src.type.layout == "ND" and dst.type.layout == "NZ" and dst.type.space is Space.VEC:
        dst.packed(dst.rows, dst.cols).write(src.read(rows, cols))  # The pitch follows the valid rows (a5/TMov.hpp).
    else:
        dst.write(src.read(rows, cols))


@computes("textract")
def _extract(call: OpCall) -> None:
    src, dst, row, col = call.src, call.dst, call.indexRow & 0xFFFF, call.indexCol & 0xFFFF
    if src.type.space is Space.MAT:
        _from_mat(src, dst, row, col)
        return
    mode = call.accToVecMode or ""
    rows, cols = dst.rows * (1 + mode.endswith("split_m")), dst.cols * (1 + mode.endswith("split_n"))
    _deliver(call, _outgoing(call, src.read(rows, cols, row, col)))


@computes("tinsert")
def _insert(call: OpCall) -> None:
    _deliver(call, _outgoing(call, call.src.read()), call.indexRow & 0xFFFF, call.indexCol & 0xFFFF)
