"""Tiles and views as operands: descriptors that read and write matrices in a memory's real bytes."""

from __future__ import annotations

from copy import copy
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from ptopass.dialects.pto.tiles import BLOCK_BYTES, Compact, Order, TileType
from ptopass.dialects.pto.values.formats import DTYPES
from ptopass.dialects.pto.values.storage import Array, Patch, Storage

BOX_LINES = 16
REPEAT_BYTES = 256
"""What a vector instruction takes at once."""

Axes = tuple[tuple[int, int], ...]
"""The extent and byte stride of each digit of a row's or a column's number, highest first. That one has no limit."""


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class Lattice(NamedTuple):
    """Where the elements of a matrix lie."""

    size: int
    down: Axes
    across: Axes


def _merged(axes: Axes) -> Axes:
    (_, outer), *inner = axes
    return _merged(tuple(inner)) if inner and outer == inner[0][0] * inner[0][1] else axes


def _as_strides(axes: Axes, first: int, count: int) -> tuple[int, Axes] | None:
    """The offset and axes of some consecutive rows or columns, if strides can describe them."""
    (_, stride), *inner = axes = _merged(axes)
    step = prod(extent for extent, _ in inner)
    return None if first % step or count % step else (first // step * stride, ((count // step, stride), *inner))


def _offsets(axes: Axes, first: int, count: int) -> Array:
    numbers, offsets = np.arange(first, first + count), np.zeros(count, np.int64)
    for extent, stride in axes[:0:-1]:
        numbers, digits = np.divmod(numbers, extent)
        offsets += digits * stride
    return offsets + numbers * axes[0][1]


@lru_cache(maxsize=2048)
def _window(lattice: Lattice, row: int, col: int, rows: int, cols: int) -> Patch:
    size, down, across = lattice
    if rows <= 0 or cols <= 0:
        return Patch.strided(size, (rows, cols), (0, 0))
    if (lines := _as_strides(down, row, rows)) and (columns := _as_strides(across, col, cols)):
        shape, strides = zip(*lines[1], *columns[1], strict=True)
        return Patch.strided(size, shape, strides, lines[0] + columns[0])
    return Patch.scattered(size, _offsets(down, row, rows)[:, None] + _offsets(across, col, cols))


@lru_cache(maxsize=2048)
def _tile_lattice(type: TileType, packed: tuple[int, int] | None) -> Lattice:
    size = type.element_bits // 8
    if packed:
        type = type.replace(rows=max(packed[0], 1), cols=max(packed[1], 1), valid_rows=None, valid_cols=None)
    (down, across), (box_rows, box_cols) = type.strides, type.box
    if not type.boxed:
        return dense(size, down, across)
    inner = (box_cols * size, size) if type.slayout is Order.ROW_MAJOR else (size, box_rows * size)
    return Lattice(size, ((0, down), (box_rows, inner[0])), ((0, across), (box_cols, inner[1])))


def dense(size: int, down: int, across: int) -> Lattice:
    """A matrix without boxes."""
    return Lattice(size, ((0, down),), ((0, across),))


class MatrixData:
    """`rows` x `cols` valid elements at an address. A window may go beyond them, as the chip's would."""

    storage: Storage
    address: int
    dtype: str
    lattice: Lattice
    rows: int
    cols: int

    @property
    def size(self) -> int:
        """Of an element, in bytes."""
        return self.lattice.size

    @property
    def per_block(self) -> int:
        return BLOCK_BYTES // self.lattice.size

    @property
    def is_empty(self) -> bool:
        return self.rows <= 0 or self.cols <= 0

    def but(self, **changes: Any) -> Self:
        """Another descriptor, with these fields changed."""
        other = copy(self)
        other.__dict__.update(changes)
        return other

    def patch(self, rows: int, cols: int, row: int = 0, col: int = 0) -> Patch:
        return _window(self.lattice, row, col, rows, cols)

    def read(self, rows: int | None = None, cols: int | None = None, row: int = 0, col: int = 0) -> Array:
        """A copy of a window, by default of the valid region."""
        rows, cols = max(self.rows if rows is None else rows, 0), max(self.cols if cols is None else cols, 0)
        words = self.storage.read(self.address, _window(self.lattice, row, col, rows, cols))
        return words.reshape(rows, cols).view(DTYPES[self.dtype])

    def write(self, values: Array, row: int = 0, col: int = 0) -> None:
        """Stores the bits of a matrix whose elements have the right size."""
        self.storage.write(self.address, _window(self.lattice, row, col, *values.shape), values)

    def fill(self, value: Array, rows: int, cols: int, row: int = 0, col: int = 0) -> None:
        self.storage.write(self.address, self.patch(rows, cols, row, col), value)

    def spoil(self, rows: int, cols: int, row: int = 0, col: int = 0) -> None:
        self.storage.spoil(self.address, self.patch(rows, cols, row, col))

    def flat(self, dtype: str = "", pitch: int = 0) -> Self:
        """The same bytes as one long row of such elements, or as rows that are `pitch` bytes apart."""
        size = DTYPES[dtype or self.dtype].itemsize
        return self.but(dtype=dtype or self.dtype, lattice=dense(size, pitch, size))

    def take(self, indices: Array) -> Array:
        """The elements at these flat offsets."""
        return self.storage.read(self.address, self._picked(indices)).view(DTYPES[self.dtype])

    def put(self, indices: Array, values: Array) -> None:
        self.storage.write(self.address, self._picked(indices), values)

    def _picked(self, indices: Array) -> Patch:
        return Patch.scattered(self.size, indices.astype(np.int64) * self.size)

    def overlaps(self, other: MatrixData, rows: int, cols: int) -> bool:
        """Whether the ranges of bytes that hold so many rows and columns of each do."""
        if self.storage is not other.storage:
            return False
        mine, theirs, gap = self.patch(rows, cols), other.patch(rows, cols), other.address - self.address
        return mine.begin < gap + theirs.end and gap + theirs.begin < mine.end


class TileData(MatrixData):
    """`type` is that of the C++ tile, so a window has its parent's pitch; see `physical_type_of`."""

    def __init__(self, storage: Storage, address: int, type: TileType, rows: int, cols: int) -> None:
        self.storage, self.address, self.type, self.dtype = storage, address, type, type.dtype
        self.rows, self.cols = rows, cols
        self.lattice = _tile_lattice(type, (rows, cols) if type.boxed and type.compact is Compact.Normal else None)

    @property
    def pitch(self) -> int:
        """The bytes from one row to the next, in a tile without boxes."""
        return self.lattice.down[0][1]

    def packed(self, rows: int, cols: int) -> TileData:
        """As a tile of just so many rows and columns would lie."""
        return self.but(lattice=_tile_lattice(self.type, (rows, cols)), rows=rows, cols=cols)

    def in_pairs(self) -> TileData:
        """Outside vec, 4-bit floats are counted singly. This gives the tile that counts their bytes."""
        type = self.type
        down, across = (1, 2) if type.slayout is Order.ROW_MAJOR or type.layout == "ND" else (2, 1)
        type = type.replace(rows=type.rows // down, cols=type.cols // across, valid_rows=None, valid_cols=None)
        return TileData(self.storage, self.address, type, -(-self.rows // down), -(-self.cols // across))

    def first_row(self) -> TileData:
        """Every row is the first."""
        return self.but(lattice=self.lattice._replace(down=((0, 0),)))

    def first_columns(self, count: int) -> TileData:
        """The first columns, over and over."""
        return self.but(lattice=self.lattice._replace(across=((0, 0), (count, self.size))))

    def shares_bytes_with(self, other: TileData) -> bool:
        gap = other.address - self.address
        return self.storage is other.storage and -other.type.nbytes < gap < self.type.nbytes


class GlobalData(MatrixData):
    """A view of global memory, or without a shape a pointer. Strides count bytes.

    As a matrix, its leading dimensions add rows, or in the layouts `dn` and `nz` columns. An MX view of two dimensions
    takes the strides of `emit.mx_scales.dense_strides`.
    """

    def __init__(
        self,
        storage: Storage,
        address: int,
        dtype: str,
        shape: tuple[int, ...] = (),
        strides: tuple[int, ...] = (),
        layout: str = "nd",
    ) -> None:
        self.storage, self.address, self.dtype = storage, address, dtype
        self.shape, self.strides, self.layout = shape, strides, layout
        self.lattice, self.rows, self.cols = _view_lattice(DTYPES[dtype].itemsize, shape, strides, layout)

    def in_pairs(self) -> GlobalData:
        """For a view that counts 4-bit floats singly, the one that counts their bytes."""
        fastest = len(self.shape) - 1 - (self.layout == "dn")
        shape = tuple(-(-extent // 2) if dim == fastest else extent for dim, extent in enumerate(self.shape))
        strides = tuple(stride // 2 for stride in self.strides)
        return GlobalData(self.storage, self.address, self.dtype, shape, strides, self.layout)

    def laid_out(self, layout: str) -> GlobalData:
        if layout == self.layout:
            return self
        return GlobalData(self.storage, self.address, self.dtype, self.shape, self.strides, layout)


@lru_cache(maxsize=2048)
def _view_lattice(size: int, shape: tuple[int, ...], strides: tuple[int, ...], layout: str) -> tuple[Lattice, int, int]:
    """A transfer moves adjacent elements along the fastest dimension, whatever stride the view gives it."""
    if layout.startswith("mx") and len(shape) == 2:
        return _scales_lattice(strides, layout), shape[0], shape[1]
    axes = ((1, 0),) * (5 - len(shape)) + tuple(zip(shape, strides, strict=True))
    fastest = 3 if layout == "dn" else 4
    axes = (*axes[:fastest], (axes[fastest][0], size), *axes[fastest + 1 :])
    of_rows = _ROW_DIMENSIONS.get(layout, _ROW_DIMENSIONS["nd"])
    down = tuple(axes[dim] for dim in of_rows)
    across = tuple(axis for dim, axis in enumerate(axes) if dim not in of_rows)
    rows, cols = (prod(max(extent, 0) for extent, _ in each) for each in (down, across))
    down, across = (tuple(axis for axis in each if axis[0] > 1) or each[-1:] for each in (down, across))
    return Lattice(size, down, across), rows, cols


_ROW_DIMENSIONS = {
    "nd": (0, 1, 2, 3),
    "dn": (3,),
    "nz": (2, 3),
    "mx_a_zz": (0, 1, 3),
    "mx_a_nd": (0, 1, 2),
    "mx_a_dn": (0, 1, 3),
    "mx_b_nn": (2, 4),
    "mx_b_nd": (2, 4),
    "mx_b_dn": (3, 4),
}


def _scales_lattice(strides: tuple[int, ...], layout: str) -> Lattice:
    """Scales are stored in pairs along K, and in the boxed layouts by 16 lines."""
    of_left = layout.startswith("mx_a")
    line, group = strides if of_left else strides[::-1]
    lines = ((0, BOX_LINES * line), (BOX_LINES, 2)) if layout in ("mx_a_zz", "mx_b_nn") else ((0, line),)
    groups = ((0, 2 * group), (2, 1))
    return Lattice(1, lines, groups) if of_left else Lattice(1, groups, lines)
