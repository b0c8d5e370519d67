"""The C++ spellings of types."""

from collections.abc import Sequence
from functools import lru_cache

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute

from ptopass.dialects.pto import Handles, PointerType, StructType, TileType, scalar_of
from ptopass.dialects.pto.attributes import ConvLayoutAttr, LayoutAttr, camel
from ptopass.dialects.pto.views import MAX_RANK, Extents
from ptopass.target import Space

_QUALIFIERS = {
    Space.GM: "__gm__",
    Space.VEC: "__ubuf__",
    Space.MAT: "__cbuf__",
    Space.LEFT: "__ca__",
    Space.RIGHT: "__cb__",
    Space.ACC: "__cc__",
    Space.BIAS: "__bt__",
    Space.SCALING: "__fbuf__",
}
_HANDLES: dict[Attribute, str] = {
    Handles.SESSION: "comm::AsyncSession",
    Handles.EVENT: "comm::AsyncEvent",
    Handles.PREFETCH_CONTEXT: "PrefetchAsyncContext",
}


def plain_type(type: Attribute) -> str | None:
    """Of a scalar, a pointer or a handle; None for any other."""
    if scalar := scalar_of(type):
        return scalar.cpp
    if isinstance(type, PointerType):
        return f"{_QUALIFIERS[type.space]} {type.scalar.cpp}*"
    return "MrgSortExecutedNumList" if isinstance(type, VectorType) else _HANDLES.get(type)


def struct_type(type: Attribute) -> str:
    if not isinstance(type, StructType):
        return plain_type(type) or ""
    return f"struct {{ {' '.join(f'{struct_type(member)} f{n};' for n, member in enumerate(type.members))} }}"


def _extents(extents: Extents) -> str:
    return ", ".join("-1" if extent is None else str(extent) for extent in extents)


def packing(tile: TileType) -> tuple[int, int]:
    """How many rows and columns of pto-isa's tile one element is: in vec, it counts 4-bit floats singly."""
    if tile.space is not Space.VEC or not tile.dtype.startswith("f4"):
        return 1, 1
    return (1, 2) if tile.row_major else (2, 1)


@lru_cache(maxsize=1024)
def tile_type(tile: TileType, role: str = "") -> tuple[str, str]:
    """A short name, and the full type. `role` replaces the tile's space."""
    role = role or tile.space.capitalize()
    down, across = packing(tile)
    shape = _extents((tile.rows * down, tile.cols * across))
    # A tile with a static extent of 0 has no GetValidRow or GetValidCol (common/pto_tile.hpp).
    valid = _extents(((tile.valid_rows or 0) * down or None, (tile.valid_cols or 0) * across or None))
    full = (
        f"Tile<TileType::{role}, {tile.scalar.cpp}, {shape}, BLayout::{camel(tile.blayout)}, {valid}, "
        f"SLayout::{camel(tile.slayout)}, {tile.fractal}, PadValue::{tile.pad.name}, CompactMode::{tile.compact.name}>"
    )
    return f"{role}{tile.dtype.upper()}_{tile.rows}x{tile.cols}", full


def view_type(dtype: str, element: str, shape: Extents, strides: Extents, layout: str) -> tuple[str, str]:
    """A short name, and the full type. `strides` has all five dimensions."""
    padded: Sequence[int | None] = [*[1] * (MAX_RANK - len(shape)), *shape]
    extents = f"pto::Shape<{_extents(padded)}>, pto::Stride<{_extents(strides)}>"
    full = f"GlobalTensor<{element}, {extents}, {LayoutAttr.cases.get(layout) or ConvLayoutAttr.cases[layout]}>"
    return f"Gm{dtype.upper()}_{'x'.join('N' if extent is None else str(extent) for extent in shape)}", full
