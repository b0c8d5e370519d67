"""Tile types, and where a tile's elements lie in its bytes."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum, StrEnum
from typing import Any, Literal

from xdsl.ir import Attribute

from ptopass.dialects.pto.types import MemoryType, PtoType, element_fields, shape_text, type_text
from ptopass.target import Space, alignment

Spans = tuple[tuple[int, int], ...]
BLOCK_BYTES = 32
MAX_SLOTS = 16


class Order(StrEnum):
    """The order of boxes in a tile (`blayout`), or of elements in a box (`slayout`)."""

    ROW_MAJOR = "row_major"
    COL_MAJOR = "col_major"
    NONE_BOX = "none_box"


class Pad(IntEnum):
    Null = 0
    Zero = 1
    Max = 2
    Min = 3


class Compact(IntEnum):
    Null = 0
    Normal = 1
    """Boxes are packed by the valid extent instead of the physical one."""
    RowPlusOne = 2
    """Each row, or column of boxes, is one element or row longer, which avoids bank conflicts."""


def _ceil_div(value: int, step: int) -> int:
    return -(-value // step)


class TileType(MemoryType):
    """`rows` x `cols` elements of a local memory, whose top left `valid_rows` x `valid_cols` hold data.

    A valid extent of None is given at run time; left out, it is the physical one.
    """

    name = "pto.tile_buf"
    rows: int
    cols: int
    valid_rows: int | None
    valid_cols: int | None
    blayout: Order
    slayout: Order
    fractal: int
    pad: Pad
    compact: Compact
    row_major: bool
    boxed: bool
    box: tuple[int, int]
    """The rows and columns of a box; (1, 1) without boxes."""
    nbytes: int

    def __init__(
        self,
        space: Space,
        element: Attribute,
        rows: int,
        cols: int,
        valid_rows: int | Literal["all"] | None = "all",
        valid_cols: int | Literal["all"] | None = "all",
        blayout: Order = Order.ROW_MAJOR,
        slayout: Order = Order.NONE_BOX,
        fractal: int = 512,
        pad: Pad = Pad.Null,
        compact: Compact = Compact.Null,
    ) -> None:
        fields: dict[str, Any] = {
            "space": Space(space),
            "element": element,
            "rows": rows,
            "cols": cols,
            "valid_rows": rows if valid_rows == "all" else valid_rows,
            "valid_cols": cols if valid_cols == "all" else valid_cols,
            "blayout": Order(blayout),
            "slayout": Order(slayout),
            "fractal": fractal,
            "pad": Pad(pad),
            "compact": Compact(compact),
        }
        v_row, v_col = ("?" if fields[key] is None else fields[key] for key in ("valid_rows", "valid_cols"))
        text = (
            f"loc={space}, dtype={type_text(element)}, rows={rows}, cols={cols}, v_row={v_row}, v_col={v_col}, "
            f"blayout={blayout}, slayout={slayout}, fractal={fractal}, pad={pad:d}"
        ) + (f", compact={compact:d}" if compact else "")
        super().__init__(text, **(fields | element_fields(element)), _fields=fields)
        self.__dict__.update(row_major=blayout == Order.ROW_MAJOR, boxed=slayout != Order.NONE_BOX)
        self.__dict__["box"] = self._box()
        self.__dict__["nbytes"] = self._lines(rows, cols) * self.pitch

    def replace(self, **changes: Any) -> TileType:
        """The same type but for the given constructor arguments."""
        return TileType(**(self.__dict__["_fields"] | changes))

    def transposed(self) -> TileType:
        """The type that reads the same bytes with rows and columns exchanged."""
        other = {Order.ROW_MAJOR: Order.COL_MAJOR, Order.COL_MAJOR: Order.ROW_MAJOR, Order.NONE_BOX: Order.NONE_BOX}
        shape = {"rows": self.cols, "cols": self.rows, "valid_rows": self.valid_cols, "valid_cols": self.valid_rows}
        return self.replace(**shape, blayout=other[self.blayout], slayout=other[self.slayout])

    @property
    def layout(self) -> str:
        """`ND` or `DN` without boxes; otherwise `NZ`, `ZN`, `ZZ` or `NN`, for the order of and within boxes."""
        if not self.boxed:
            return "ND" if self.row_major else "DN"
        return ("Z" if self.row_major else "N") + ("Z" if self.slayout is Order.ROW_MAJOR else "N")

    def _box(self) -> tuple[int, int]:
        if not self.boxed:
            return 1, 1
        width = {1024: 16, 32: 2}.get(self.fractal, BLOCK_BYTES * 8 // self.element_bits)
        return (16, width) if self.slayout is Order.ROW_MAJOR else (width, 16)

    def _lines(self, rows: int, cols: int) -> int:
        """The rows of boxes in that extent, or the columns if the tile is column-major."""
        return _ceil_div(rows, self.box[0]) if self.row_major else _ceil_div(cols, self.box[1])

    @property
    def lines(self) -> int:
        return self._lines(self.rows, self.cols)

    @property
    def pitch(self) -> int:
        """The bytes from one line to the next."""
        length, box_length, box_depth = (self.cols, *self.box[::-1]) if self.row_major else (self.rows, *self.box)
        padded = _ceil_div(length, box_length) * box_length + (self.compact is Compact.RowPlusOne)
        return padded * box_depth * self.element_bits // 8

    @property
    def strides(self) -> tuple[int, int]:
        """The bytes from one box to the next, down and across."""
        box_bytes = self.box[0] * self.box[1] * self.element_bits // 8
        return (self.pitch, box_bytes) if self.row_major else (box_bytes, self.pitch)

    def is_packed(self, rows: int | None, cols: int | None, length: int | None = None) -> bool | None:
        """Whether the boxes of so many rows and columns follow each other with no gaps; None if that is not known.

        `length` is that of the tile's lines in elements, where it is not the physical one.
        """
        sides = [(rows, self.rows, self.box[0]), (cols, self.cols, self.box[1])]
        (lines, most_lines, depth), (used, whole, step) = sides if self.row_major else sides[::-1]
        if whole <= step or (most_lines if lines is None else lines) <= depth or used == 0:
            return True
        if used is not None and _ceil_div(used, step) == _ceil_div(length or whole, step):
            return True
        return None if used is None or lines is None else False

    def offset_of(self, row: int, col: int) -> int:
        """The byte offset of an element."""
        (box_rows, box_cols), (down, across) = self.box, self.strides
        (box_row, row), (box_col, col) = divmod(row, box_rows), divmod(col, box_cols)
        inside = col * box_rows + row if self.slayout is Order.COL_MAJOR else row * box_cols + col
        return box_row * down + box_col * across + inside * self.element_bits // 8

    def spans(self, row: int, col: int, rows: int, cols: int) -> Spans:
        """The rising byte ranges of a window, cut to the tile, in whole boxes.

        A compact tile's boxes move with its valid extent, so any window of it gives all its bytes.
        """
        end_row, end_col = min(row + rows, self.rows), min(col + cols, self.cols)
        row, col = max(row, 0), max(col, 0)
        if end_row <= row or end_col <= col:
            return ()
        if self.compact is Compact.Normal and self.boxed:
            return ((0, self.nbytes),)
        down = range(row // self.box[0], _ceil_div(end_row, self.box[0]))
        across = range(col // self.box[1], _ceil_div(end_col, self.box[1]))
        (lines, boxes), (pitch, step) = ((down, across), self.strides)
        if not self.row_major:
            lines, boxes, pitch, step = boxes, lines, step, pitch
        begin, end = boxes.start * step, boxes.stop * step
        if end - begin == pitch:
            return ((lines.start * pitch, lines.stop * pitch),)
        return tuple((line * pitch + begin, line * pitch + end) for line in lines)


class MultiTileType(PtoType):
    """`count` tiles of one type, side by side."""

    name = "pto.multi_tile_buf"
    tile: TileType
    count: int
    space: Space
    slot_bytes: int
    """The aligned distance from one slot to the next."""
    nbytes: int

    def __init__(self, tile: TileType, count: int) -> None:
        slot_bytes = _ceil_div(tile.nbytes, alignment(tile.space)) * alignment(tile.space)
        sizes = {"slot_bytes": slot_bytes, "nbytes": slot_bytes * count}
        super().__init__(f"{tile}, count={count}", tile=tile, count=count, space=tile.space, **sizes)


class ConvTileType(PtoType):
    """An image or a set of filters in L1. It lasts only until the file has been read."""

    name = "pto.conv_tile_buf"
    shape: tuple[int, ...]
    layout: str
    plain: TileType
    """The tile that holds its bytes."""

    def __init__(self, shape: Sequence[int], element: Attribute, layout: str, size: int) -> None:
        block = BLOCK_BYTES * 8 // element_fields(element)["element_bits"]
        plain = TileType(Space.MAT, element, _ceil_div(size, block), block)
        text = f"mat, {shape_text(shape, element)}, buffer_size={size} : i64, layout=#pto.conv_layout<{layout}>"
        super().__init__(text, shape=tuple(shape), layout=layout, plain=plain)
