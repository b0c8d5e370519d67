"""Tiles, views and pointers at run time: where they lie, without their data."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from ptopass.dialects.pto.tiles import Compact, TileType
from ptopass.machine.byte_sets import Axes, ByteSet, Memory, contiguous, strided

_FAR = 1 << 60


class Stop(Exception):
    """The run cannot go on, most often because the kernel is not meant for its inputs. Says what it does."""


class Geometry(NamedTuple):
    rows: int
    cols: int
    box_rows: int
    box_cols: int
    down: int
    across: int
    """The bytes from one box to the next."""
    element: int
    packed: bool
    """Boxes lie as if the tile had only its valid extent."""
    top: int = 0
    left: int = 0
    """How far into its first box a subview starts."""

    @classmethod
    def of(cls, type: TileType) -> "Geometry":
        packed = type.boxed and type.compact is Compact.Normal
        return cls(type.rows, type.cols, *type.box, *type.strides, type.element_bits // 8, packed)

    def offset_of(self, row: int, col: int) -> int:
        """Of the box that holds the element."""
        if not (0 <= row < self.rows and 0 <= col < self.cols):
            raise Stop("reaches outside a tile")
        return (row + self.top) // self.box_rows * self.down + (col + self.left) // self.box_cols * self.across


@dataclass(slots=True)
class TileHandle:
    memory: Memory
    address: int
    geometry: Geometry
    valid_rows: int
    valid_cols: int

    def copy(self) -> "TileHandle":
        return TileHandle(self.memory, self.address, self.geometry, self.valid_rows, self.valid_cols)

    @property
    def is_misshapen(self) -> bool:
        rows, cols = self.valid_rows, self.valid_cols
        return min(rows, cols) < 0 or (min(rows, cols) > 0 and (rows > self.geometry.rows or cols > self.geometry.cols))

    def valid(self) -> ByteSet:
        return self.window(0, 0, self.valid_rows, self.valid_cols)

    def whole(self, rows: int = 0, cols: int = 0) -> ByteSet:
        """Its own shape, or the larger one that the C++ tile of a subview has."""
        geometry = self.geometry._replace(rows=rows, cols=cols) if rows else self.geometry
        return strided(self.memory, self.address, *_window(geometry, 0, 0, geometry.rows, geometry.cols))

    def window(self, row: int, col: int, rows: int, cols: int, by_rows: bool = False) -> ByteSet:
        if rows <= 0 or cols <= 0:
            return contiguous(self.memory, self.address, 0)
        geometry = _packed(self.geometry, self.valid_rows, self.valid_cols) if self.geometry.packed else self.geometry
        begin = self.address + geometry.offset_of(row, col)
        run, axes = _window(geometry, row, col, rows, cols)
        if by_rows:
            line = run // geometry.box_rows
            begin += (row + geometry.top) % geometry.box_rows * line
            run, axes = min(rows, geometry.rows - row) * line, axes[1:]
        return strided(self.memory, begin, run, axes)

    def element(self, index: int) -> ByteSet:
        found = contiguous(self.memory, self.address + index * self.geometry.element, self.geometry.element)
        if index < 0 or found.end > self.whole().end:
            raise Stop("reaches outside a tile")
        return found


@lru_cache(maxsize=1 << 12)
def _window(geometry: Geometry, row: int, col: int, rows: int, cols: int) -> tuple[int, Axes]:
    """The bytes of a box, and how the boxes that the window overlaps follow each other."""
    box_rows, box_cols = geometry.box_rows, geometry.box_cols
    bottom, right = min(row + rows, geometry.rows) + geometry.top, min(col + cols, geometry.cols) + geometry.left
    down = -(-bottom // box_rows) - (row + geometry.top) // box_rows
    across = -(-right // box_cols) - (col + geometry.left) // box_cols
    return box_rows * box_cols * geometry.element, ((geometry.down, down), (geometry.across, across))


def _packed(geometry: Geometry, rows: int, cols: int) -> Geometry:
    if geometry.down > geometry.across:
        return geometry._replace(down=-(-min(cols, geometry.cols) // geometry.box_cols) * geometry.across)
    return geometry._replace(across=-(-min(rows, geometry.rows) // geometry.box_rows) * geometry.down)


class ViewHandle(NamedTuple):
    """A pointer has no shape."""

    memory: Memory
    address: int
    element_bytes: int
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    """In bytes."""
    wild: bool = False
    """It is not inside the view that it was cut from."""

    def valid(self) -> ByteSet:
        if not self.shape:
            return ByteSet(self.memory, -_FAR, _FAR, 2 * _FAR)
        return strided(self.memory, self.address, self.element_bytes, tuple(zip(self.strides, self.shape, strict=True)))

    def whole(self) -> ByteSet:
        return self.valid()

    def element(self, index: int) -> ByteSet:
        return contiguous(self.memory, self.address + index * self.element_bytes, self.element_bytes)

    def somewhere(self, *offsets: int) -> "ViewHandle":
        """All of a dense tensor, for a window whose bytes its strides do not give. Unit axes keep the offsets."""
        shape = (prod(self.shape), *(1 for _ in offsets))
        return self._replace(shape=shape, strides=(self.element_bytes, *offsets))

    def part(self, offsets: tuple[int, ...], sizes: tuple[int, ...]) -> "ViewHandle":
        address, wild = self.address, self.wild
        for offset, size, extent, stride in zip(offsets, sizes, self.shape, self.strides, strict=False):
            address += offset * stride
            wild = wild or offset < 0 or offset + size > extent
        return ViewHandle(self.memory, address, self.element_bytes, sizes, self.strides, wild)
