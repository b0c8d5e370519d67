"""What the values of vector ops share: their arithmetic, and the order in which they go through a tile."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptopass.dialects.pto.values.memory import REPEAT_BYTES, TileData
from ptopass.dialects.pto.values.storage import Array

Arithmetic = Callable[..., Array]


def rounded_once(function: Arithmetic) -> Arithmetic:
    """The chip's own approximations are not published, so these give the nearest element."""
    return lambda first, *rest: function(*(each.astype(np.float64) for each in (first, *rest))).astype(first.dtype)


def is_integer(values: Array) -> bool:
    return values.dtype.kind in "iu"


def divide(left: Array, right: Array) -> Array:
    """Integers round towards zero. What the chip makes of a zero divisor is not known; here it gives -1."""
    if not is_integer(left):
        return left / right
    return np.where(right == 0, ~np.zeros_like(left), (left - np.fmod(left, right)) // right)


exp = rounded_once(np.exp)
BINARY: dict[str, Arithmetic] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": divide,
    "max": np.maximum,
    "min": np.minimum,
}
COMPARISONS: dict[str, Arithmetic] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def sweep(dst: TileData, arithmetic: Arithmetic, *sources: Any, columns: range | None = None, step: int = 0) -> None:
    """Computes the valid region of `dst` from the same elements of tiles or matrices, and from scalars.

    The chip goes row by row, and `step` elements at a time, so it may overwrite a source before it has read all of it.
    """
    rows, columns = dst.rows, range(dst.cols) if columns is None else columns
    if rows <= 0 or not columns:
        return
    tiles = [source for source in sources if type(source) is TileData]
    windows = [(rows, len(columns), 0, columns.start)]
    if any(_overtakes(dst, tile, rows, columns.stop) for tile in tiles):
        step = step or REPEAT_BYTES // max(tile.size for tile in (dst, *tiles))
        windows = [(1, min(step, columns.stop - col), row, col) for row in range(rows) for col in columns[::step]]
    for window in windows:
        dst.write(arithmetic(*[_part(source, *window) for source in sources]), *window[2:])


def _part(source: Any, rows: int, cols: int, row: int, col: int) -> Any:
    if type(source) is TileData:
        return source.read(rows, cols, row, col)
    return source[row : row + rows, col : col + cols] if source.ndim else source


def _overtakes(dst: TileData, source: TileData, rows: int, cols: int) -> bool:
    """Whether writing `dst` may get ahead of reading the source."""
    if not dst.overlaps(source, rows, cols):
        return False
    if dst.address <= source.address and dst.lattice == source.lattice:
        return False
    (_, along), *more = source.lattice.across
    return bool(more) or dst.address > source.address or dst.size > along or (rows > 1 and dst.pitch > source.pitch)
