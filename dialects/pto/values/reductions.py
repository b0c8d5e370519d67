"""Values of reductions and broadcasts along rows or columns."""

import numpy as np

from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.memory import TileData
from ptopass.dialects.pto.values.storage import Array, Patch
from ptopass.dialects.pto.values.vector import BINARY, Arithmetic, exp, is_integer, sweep
from ptopass.target import LIBRARY_SCRATCH

_REDUCERS: dict[str, Arithmetic] = {
    "sum": np.sum,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "argmax": np.argmax,
    "argmin": np.argmin,
}
_BROADCASTS: dict[str, Arithmetic] = BINARY | {"expdif": lambda left, right: exp(left - right)}


def _in_pairs(values: Array) -> Array:
    """An odd row goes into the first sum of its level."""
    while len(values) > 1:
        sums = values[:-1:2] + values[1::2]
        if len(values) % 2:
            sums[0] += values[-1]
        values = sums
    return values


@computes(*(f"t{line}{name}" for line in ("row", "col") for name in _REDUCERS))
def _reduce(call: OpCall) -> None:
    """Floats are summed in 64 bits and rounded once, except that A3's column sums keep the order of TColSum.hpp."""
    if call.src.is_empty or call.dst.rows == 0 == call.dst.cols:
        return
    values, name = call.src.read(), call.mnemonic[4:]
    if call.mnemonic == "tcolsum" and call.on_a3:
        sums = _in_pairs(values) if call.tmp and call.isBinary else np.add.accumulate(values, dtype=values.dtype)
        call.dst.write(sums[-1:])
        return
    wide = values if is_integer(values) else values.astype(np.float64)
    found = _REDUCERS[name](wide, axis=int(call.mnemonic[1:4] == "row"), keepdims=True)
    if not name.startswith("arg"):
        call.dst.write(found.astype(values.dtype))
        return
    call.dst.write(found.astype(f"int{8 * call.dst.size}"))
    if call.dstVal is not None:
        call.dstVal.write(np.take_along_axis(values, found, int(call.mnemonic[1:4] == "row")))


@computes("trowexpand")
def _fill_rows(call: OpCall) -> None:
    sweep(call.dst, np.asarray, call.src.first_columns(1), step=call.dst.cols)


@computes("tcolexpand")
def _fill_columns(call: OpCall) -> None:
    sweep(call.dst, np.asarray, call.src.first_row())


def _has_shape_of(tile: TileData, dst: TileData) -> bool:
    return (tile.rows, tile.cols) == (dst.rows, dst.cols)


@computes(*(f"trowexpand{name}" for name in _BROADCASTS))
def _along_rows(call: OpCall) -> None:
    """Either source may be the broadcast one: a column, or a row-major tile with a block for each row."""
    dst, sources = call.dst, [call.src0, call.src1]
    if dst.is_empty:
        return
    first_is_whole = call.src0.type.row_major and _has_shape_of(call.src0, dst)
    side = int(first_is_whole or not (call.src1.type.row_major and _has_shape_of(call.src1, dst)))
    line = sources[side]
    sources[side] = line.first_columns(line.per_block if line.type.row_major else 1)
    if call.on_a3 and not line.type.row_major:  # The column is first spread over blocks in scratch.
        sources[side] = np.broadcast_to(line.read(dst.rows, 1), (dst.rows, dst.cols))
        begin, end = LIBRARY_SCRATCH
        if call.tmp is None and dst.storage.data.size >= end:
            dst.storage.spoil(begin, Patch.strided(1, (end - begin,), (1,)))
    sweep(dst, _BROADCASTS[call.mnemonic.removeprefix("trowexpand")], *sources, step=dst.cols)


@computes(*(f"tcolexpand{name}" for name in _BROADCASTS))
def _along_columns(call: OpCall) -> None:
    """The row is read anew for each row of the destination, which therefore must not hold it."""
    dst, left, right = call.dst, call.src0, call.src1
    swapped = not _has_shape_of(left, dst) and _has_shape_of(right, dst)
    sources = (left.first_row(), right) if swapped else (left, right.first_row())
    sweep(dst, _BROADCASTS[call.mnemonic.removeprefix("tcolexpand")], *sources)
