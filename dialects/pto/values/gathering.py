"""Values of the ops that pick, spread or count elements within the vector buffer."""

import numpy as np

from ptopass.dialects.pto.tiles import BLOCK_BYTES
from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.formats import DTYPES, encode
from ptopass.dialects.pto.values.memory import REPEAT_BYTES, TileData, dense, round_up
from ptopass.dialects.pto.values.storage import WORDS, Array
from ptopass.dialects.pto.values.vector import COMPARISONS

_BINS = 256


def unsigned(indices: Array) -> Array:
    return indices.view(WORDS[indices.itemsize]).astype(np.int64)


def _by_pattern(call: OpCall, tile: TileData) -> TileData:
    """The rows or columns that the pattern picks. Its last digit stands for the first of them."""
    digits = call.maskPattern[:0:-1]
    first, step = digits.index("1"), len(digits) // digits.count("1")
    if call.axis == "col":
        lattice, offset = dense(tile.size, step * tile.pitch, tile.size), first * tile.pitch
        return tile.but(address=tile.address + offset, lattice=lattice, rows=tile.rows // step)
    lattice, offset = dense(tile.size, tile.pitch, step * tile.size), first * tile.size
    return tile.but(address=tile.address + offset, lattice=lattice, cols=(tile.cols - first + step - 1) // step)


def _list_matches(call: OpCall) -> None:
    """The chips number the elements differently, and A5 counts in bytes (TGather.hpp).

    Thresholds are integers. A5 rounds f32 to integers too, compares all integers without a sign, and looks at whole
    repeats of 16-bit elements.
    """
    src, dst = call.src, call.dst
    pitch = src.type.cols if call.on_a3 else round_up(src.cols, REPEAT_BYTES // dst.size)
    values = src.read(cols=pitch if src.size == 2 and not call.on_a3 else None)
    limits = call.kValue.flat(f"i{8 * src.size}").read(1, src.rows).T
    if call.on_a3:
        limits = encode(limits, src.dtype)
    elif src.dtype != "f16":
        values, limits = (
            unsigned(encode(values, "i32", saturate=True) if src.dtype == "f32" else values),
            unsigned(limits),
        )
    matches = COMPARISONS[call.cmpMode](values, limits)
    for row, found in enumerate(matches):
        dst.write((np.flatnonzero(found) + call.offset + row * pitch).astype(np.uint32)[None], row)
    call.cdst.flat().write((matches.sum(1) * (1 if call.on_a3 else dst.size)).astype(np.uint32)[None])


@computes("tgather")
def _gather(call: OpCall) -> None:
    src, dst = call.src, call.dst
    if call.cdst:
        _list_matches(call)
    elif call.indices:
        indices = unsigned(call.indices.read(dst.rows, dst.cols))
        # Each row is gathered after those before it are written.
        for rows in np.array_split(np.arange(dst.rows), max(dst.rows, 1) if dst.shares_bytes_with(src) else 1):
            if rows.size:
                dst.write(src.take(indices[rows]), int(rows[0]))
    elif call.axis == "col":
        dst.write(_by_pattern(call, src).read(None if call.maskPattern == "P1111" else dst.rows))
    else:  # The picked elements of all rows follow each other without gaps.
        dst.flat().write(_by_pattern(call, src).read().reshape(1, -1))


@computes("tgatherb")
def _gather_blocks(call: OpCall) -> None:
    dst = call.dst
    starts = unsigned(call.offsets.read(dst.rows, round_up(dst.cols, dst.per_block) // dst.per_block))
    blocks = call.src.flat("ui8").take(starts[..., None] + np.arange(BLOCK_BYTES))
    dst.write(blocks.reshape(len(starts), starts.shape[1] * BLOCK_BYTES).view(WORDS[dst.size])[:, : dst.cols])


@computes("tscatter")
def _scatter(call: OpCall) -> None:
    src, dst, indices = call.src, call.dst, call.indexes
    if call.maskPattern != "P1111":
        dst.fill(np.zeros((), DTYPES[dst.dtype]), dst.type.rows, dst.type.cols)
    if indices:
        dst.put(indices.read(), src.read(indices.rows, indices.cols))
    else:
        _by_pattern(call, dst).write(src.read())


@computes("thistogram")
def _histogram(call: OpCall) -> None:
    """Only elements whose higher bytes are those in `idx` count. The rows of the result have no gaps."""
    src, idx, byte = call.src, call.idx, call.byte if call.isMSB is None else int(call.isMSB)
    values = unsigned(src.read())
    counted = np.ones(values.shape, np.bool_)
    for number, higher in enumerate(range(src.size - 1, byte, -1)):
        wanted = idx.flat("ui8").read(1, src.rows).T if src.size == 2 else unsigned(idx.read(1, 1, number))
        counted &= (values >> 8 * higher & 0xFF) == wanted
    bins = (values >> 8 * byte & 0xFF) + _BINS * np.arange(len(values))[:, None]
    counts = np.bincount(bins[counted], minlength=_BINS * len(values)).reshape(-1, _BINS)
    call.dst.flat().write(counts.cumsum(1).astype(np.uint32).reshape(1, -1))
