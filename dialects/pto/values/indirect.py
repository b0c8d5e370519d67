"""Values of loads and stores of global memory by a tile of indices."""

import numpy as np

from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.formats import DTYPES
from ptopass.dialects.pto.values.gathering import unsigned
from ptopass.dialects.pto.values.memory import TileData
from ptopass.dialects.pto.values.storage import Array
from ptopass.target import Space

_ATOMICS: dict[str, np.ufunc] = {"add": np.add, "max": np.maximum, "min": np.minimum}


def _places(call: OpCall, tile: TileData, out_of_bounds: str) -> tuple[Array, Array]:
    """The flat offset in `mem` of each valid element of the tile, and which of them take part."""
    table, by_rows = call.mem, call.coalesce != "elem"
    # A5's vector core knows only the last matrix of a table, and takes its rows to be as wide as the tile's.
    is_dense = not call.on_a3 and tile.type.space is Space.VEC
    if by_rows:
        indices = unsigned(call.idx.flat().read(1, tile.rows)).T
        limit = table.shape[-2] if is_dense and len(table.shape) > 1 else table.rows
    else:
        indices, limit = unsigned(call.idx.read(tile.rows, tile.cols)), table.rows * table.cols
    if out_of_bounds == "clamp":
        indices = np.minimum(indices, limit - 1)
    elif out_of_bounds == "wrap":
        indices = indices % limit
    wanted = (indices < limit) | (out_of_bounds == "undefined")
    if by_rows:
        pitch = table.strides[-2] // table.size if len(table.shape) > 1 else table.cols
        indices = indices * (tile.cols if is_dense else pitch) + np.arange(tile.cols)
    return indices, np.broadcast_to(wanted, indices.shape)


@computes("mgather")
def _gather(call: OpCall) -> None:
    dst = call.dst
    places, wanted = _places(call, dst, call.gatherOob)
    values = np.zeros(places.shape, DTYPES[dst.dtype])
    values[wanted] = call.mem.take(places[wanted])
    if dst.type.space is Space.MAT and (call.scratch or call.gatherOob == "zero"):
        dst.fill(np.zeros((), values.dtype), dst.type.rows, dst.type.cols)
    if call.scratch:  # The whole tile is put together there.
        call.scratch.flat().spoil(1, dst.type.rows * dst.type.cols)
    dst.write(values)


@computes("mscatter")
def _scatter(call: OpCall) -> None:
    """Elements go in order, so of several for one place the last stays."""
    places, wanted = _places(call, call.src, call.scatterOob)
    places, values = places[wanted], call.src.read()[wanted]
    if atomic := _ATOMICS.get(call.scatterAtomicOp):
        places, which = np.unique(places, return_inverse=True)
        operands, values = values, call.mem.take(places)
        atomic.at(values, which, operands)
    call.mem.put(places, values)
