"""How a view must be described for TLOAD or TSTORE to move the elements that it names.

pto-isa copies bursts of adjacent elements along the tile's lines, and ignores the view's stride in that direction. It
takes the number of bursts from the view and their length from the tile, and into or out of boxes it takes only a
matrix (tload_common.hpp and tstore_common.hpp, in common/arch/memory for A3 and common/arch/register for A5).
"""

from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ptopass.dialects.pto.extents import Dimension, Size, Window, least
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.dialects.pto.views import MAX_RANK, Extents, extents_of, layout_of, strides_of
from ptopass.target import Arch, Space

_MAX_BURSTS = 4095
_MAX_BOXING_STRIDE = 65535
_LINES = ("column", "row")


class TransferError(Exception):
    """No description makes pto-isa do it rightly. The text follows the op's name."""


class Axis(NamedTuple):
    """A dimension of the description, in terms of the view's own."""

    dims: tuple[int, ...]
    """The dimensions that it merges. It has the stride of the last."""
    extent: int | None
    step: int = 1
    """What that stride is multiplied by."""
    cut: bool = False
    """It ends where the tile's valid shape does, if that is sooner."""


class _Counted(IntEnum):
    """Where the number of rows, or of columns, that are moved comes from."""

    IN_TILE = 0
    IN_VIEW = 1
    IN_BOTH = 2


class Bursts(NamedTuple):
    layout: str = ""
    axes: tuple[Axis, ...] = ()
    """Empty if the view is right as it stands."""
    window: Window | None = None
    """The part of the tile that is moved, unless that is its valid region."""


def bursts_of(view: SSAValue[Any], tile: SSAValue[Any], arch: Arch, loads: bool, strides: Extents = ()) -> Bursts:
    """`strides` are those of one of the views that this one may be, where that is chosen at run time."""
    of_view = layout_of(view), tuple(extents_of(view)), tuple(strides or strides_of(view))
    layout, axes, counted = _describe(*of_view, tile.type, physical_type_of(tile), valid_of(tile), arch, loads)
    if not any(counted):
        return Bursts(layout, axes)
    rows, cols = (_size(how, Dimension(tile, number), Dimension(view, number)) for number, how in enumerate(counted))
    return Bursts(layout, axes, Window(rows, cols))


def dims_of(view: SSAValue[Any], tile: SSAValue[Any], arch: Arch, loads: bool) -> tuple[tuple[int, ...], ...]:
    """The view's dimensions that count the tile's rows, and those that count its columns, outermost first."""
    layout, axes, _ = bursts_of(view, tile, arch, loads)
    dims = tuple(range(len(extents_of(view))))
    if len(axes) == 2:  # Of a view with one dimension, both axes name it.
        return tuple(axis.dims if axis.extent != 1 else () for axis in axes)
    if not layout:
        return ((2, 3), (0, 1, 4)) if layout_of(view) == "nz" and len(dims) == MAX_RANK else (dims[-2:-1], dims[-1:])
    return (dims[-2:-1], dims[:-2] + dims[-1:]) if layout == "dn" and not tile.type.boxed else (dims[:-1], dims[-1:])


def _size(how: _Counted, own: Dimension, given: Dimension) -> Size:
    return own if how is _Counted.IN_TILE else given if how is _Counted.IN_VIEW else least(own, given)


@lru_cache(maxsize=1024)
def _describe(
    stated: str,
    shape: Extents,
    strides: Extents,
    type: TileType,
    whole: TileType,
    valid: Extents,
    arch: Arch,
    loads: bool,
) -> tuple[str, tuple[Axis, ...], tuple[_Counted, ...]]:
    if _is_stored_in_boxes(stated, len(shape), type):
        return "", (), ()
    layout = _layout_for(type, stated, arch, loads)
    inner, own = int(layout == "nd"), _own_axes(shape)
    if not (inner or type.boxed) and len(shape) > 2 and (len(own) > 2 or valid[0] == 1):
        # Here pto-isa sets the matrices of the leading dimensions side by side.
        _check_adjacent(strides[-2], shape[-2], type, inner)
        return layout, _as_written(shape) if stated != layout else (), ()
    axes = _reshaped(own, strides, valid, type)
    reshaped = axes is not None
    matrix_only = type.boxed or not inner or (type.space is Space.MAT and type.rows == 1)
    if axes is None:
        axes = _cut(_merged(own, strides, valid[0], matrix_only, loads), valid)
    along, across = (axes[-1], axes[-2]) if inner else (axes[-2], axes[-1])
    length = 1 if valid[inner] == 1 else along.extent
    _check_adjacent(_stride(along, strides), length, type, inner)
    if stated != layout and _stride(along, strides) is None and 1 not in (length, across.extent):
        raise TransferError(_not_adjacent(type, inner, f"the view has the layout {stated}"))
    by_view = _sized_by_view(type, arch, loads, inner)
    _check_room(axes, valid, type, by_view, arch, loads)
    if across.extent != 1 and not 0 <= (pitch := _stride(across, strides) or 0) <= _max_stride(type):
        raise TransferError(f"needs lines that are from 0 to {_max_stride(type)} elements apart, not {pitch}")
    if arch is Arch.A3 and type.space is not Space.ACC:
        _check_a3_limits(whole, valid[inner], _stride(across, strides), across, loads)
    relabelled = stated != layout and (loads or type.boxed or 1 not in (type.rows, type.cols))
    squeezed = matrix_only and len(axes) == 2 and any(extent != 1 for extent in shape[:-2])
    changed = reshaped or relabelled or squeezed or axes[-1].cut or axes[-2].cut
    return layout, axes if changed else (), () if reshaped else _counted(axes, valid, by_view)


def _is_stored_in_boxes(layout: str, rank: int, tile: TileType) -> bool:
    """Such a view is passed on as it is, since its strides do not describe its elements."""
    if layout.startswith("mx") or (tile.boxed and tile.dtype == "f8E8M0"):
        return True
    if layout == "nz" and tile.layout != "NZ" and rank != MAX_RANK:
        raise TransferError(f"needs an NZ tile for a view with the layout nz, not one that is {tile.layout}")
    return layout == "nz" and tile.layout == "NZ"


def _layout_for(tile: TileType, stated: str, arch: Arch, loads: bool) -> str:
    if not tile.boxed or (not loads and tile.space is not Space.ACC and 1 in (tile.rows, tile.cols)):
        return "nd" if tile.row_major else "dn"
    if tile.space is Space.ACC:
        return "nd"
    if not loads or tile.space is not Space.MAT or tile.layout not in ("NZ", "ZN"):
        wanted = (
            "a view with the layout nz for an NZ" if tile.layout == "NZ" else f"another layout than {tile.layout} for a"
        )
        raise TransferError(f"needs {wanted} tile in {tile.space}")
    if tile.fractal != 512 or tile.element_bits == 64:
        raise TransferError("fills boxes only with fractal=512 and elements of at most 32 bits")
    return "dn" if tile.layout == "ZN" or (arch is Arch.A5 and stated == "dn") else "nd"


def _as_written(shape: Extents) -> tuple[Axis, ...]:
    return tuple(Axis((dim,), extent) for dim, extent in enumerate(shape))


def _own_axes(shape: Extents) -> tuple[Axis, ...]:
    """At least one for the rows, and one for the columns. Other dimensions of one element are left out."""
    *leading, columns = _as_written(shape)
    rows = [axis for axis in leading if axis.extent != 1] or leading[-1:] or [Axis((0,), 1, shape[0] or 1)]
    return (*rows, columns)


def _stride(axis: Axis, strides: Extents) -> int | None:
    stride = strides[axis.dims[-1]]
    return stride and stride * axis.step


def _count(axes: tuple[Axis, ...]) -> int | None:
    extents = [axis.extent for axis in axes if axis.extent is not None]
    return prod(extents) if len(extents) == len(axes) else None


def _joined(axes: tuple[Axis, ...], strides: Extents) -> Axis | None:
    """One axis in the place of several, if their elements are evenly spaced."""
    for outer, inner in pairwise(axes):
        stride = _stride(inner, strides)
        if stride is None or inner.extent is None or _stride(outer, strides) != stride * inner.extent:
            return None
    return Axis(tuple(dim for axis in axes for dim in axis.dims), _count(axes))


def _reshaped(axes: tuple[Axis, ...], strides: Extents, valid: Extents, tile: TileType) -> tuple[Axis, ...] | None:
    """For a view that has the tile's valid elements in another shape, which are then taken row by row."""
    (rows, cols), (height, width) = valid, (_count(axes[:-1]), axes[-1].extent)
    if height == 1 != width and tile.cols == 1:
        return axes[-1]._replace(cut=width is not None and (rows is None or rows < width)), axes[0]
    if not (rows and cols and height and width) or height == rows or height * width != rows * cols:
        return None
    line = _joined(tuple(axis for axis in axes if axis.extent != 1), strides)
    if line is None:
        raise TransferError(f"cannot take a {height}x{width} view with gaps for {rows}x{cols} valid elements")
    return Axis(line.dims, rows, cols), Axis(line.dims, cols)


def _merged(
    axes: tuple[Axis, ...], strides: Extents, rows: int | None, matrix_only: bool, loads: bool
) -> tuple[Axis, ...]:
    height = _count(axes[:-1])
    if len(axes) == 2 or not (matrix_only or (height is not None and (rows is None or height > rows))):
        return axes
    if joined := _joined(axes[:-1], strides):
        return joined, axes[-1]
    if (height is None and not loads) or (rows is None and not matrix_only):
        return axes  # At run time the leading extents may be 1, or all the rows valid.
    raise TransferError("needs a view whose rows are evenly spaced; move each matrix of it on its own")


def _cut(axes: tuple[Axis, ...], valid: Extents) -> tuple[Axis, ...]:
    """Where the view's extent is not known, it is trusted to be the tile's."""

    def cut(axis: Axis, limit: int | None) -> Axis:
        return axis._replace(cut=True) if axis.extent is not None and (limit is None or limit < axis.extent) else axis

    return (*((cut(axes[0], valid[0]),) if len(axes) == 2 else axes[:-1]), cut(axes[-1], valid[1]))


def _sized_by_view(tile: TileType, arch: Arch, loads: bool, inner: int) -> tuple[bool, bool]:
    """Whether the rows, and the columns, are counted in the view and not in the tile."""
    if tile.space is Space.ACC:
        return False, False
    if tile.boxed and loads:
        return (True, True) if arch is Arch.A3 else (not tile.row_major, tile.row_major)
    return bool(inner), not inner


def _counted(axes: tuple[Axis, ...], valid: Extents, by_view: tuple[bool, bool]) -> tuple[_Counted, ...]:
    def how(group: tuple[Axis, ...], extent: int | None, in_view: bool) -> _Counted:
        if not in_view or (extent is not None and _count(group) == extent):
            return _Counted.IN_TILE
        return _Counted.IN_BOTH if group[0].cut else _Counted.IN_VIEW

    return tuple(map(how, (axes[:-1], axes[-1:]), valid, by_view))


def _not_adjacent(tile: TileType, inner: int, reason: str) -> str:
    other = {"ND": "DN", "DN": "ND", "NZ": "ZN", "ZN": "NZ"}.get(tile.layout, "ND")
    hint = "" if tile.space is Space.ACC else f"; use a view in which they are, or a tile laid out {other}"
    return f"needs the elements of each {_LINES[inner]} to be adjacent for this {tile.layout} tile, but {reason}{hint}"


def _check_adjacent(stride: int | None, length: int | None, tile: TileType, inner: int) -> None:
    if stride not in (None, 1) and length != 1:
        raise TransferError(_not_adjacent(tile, inner, f"in the view they are {stride} apart"))


def _check_room(
    axes: tuple[Axis, ...], valid: Extents, tile: TileType, by_view: tuple[bool, bool], arch: Arch, loads: bool
) -> None:
    """What is counted in the tile would reach beyond a smaller view, and A5 compares static shapes."""
    compared = arch is Arch.A5 and loads and tile.space is Space.VEC and tile.row_major and tile.valid_rows is not None
    for number, extent in enumerate((_count(axes[:-1]), axes[-1].extent)):
        wanted = valid[number]
        if extent is not None and wanted is not None and extent < wanted and (compared or not by_view[number]):
            what = _LINES[1 - number]
            raise TransferError(f"needs a view with all {wanted} valid {what}s of the tile, not {extent}")


def _max_stride(tile: TileType) -> int:
    """The calls take a stride as an `int`, and count its bytes in 32 bits."""
    return min(1 << 31, (1 << 32) * 8 // tile.element_bits) - 1


def _check_a3_limits(type: TileType, length: int | None, pitch: int | None, across: Axis, loads: bool) -> None:
    """A3 is given the gap between bursts, not their stride, and between mat and global memory in whole blocks."""
    several = across.extent != 1 and pitch is not None
    if type.boxed:
        if several and (pitch or 0) > _MAX_BOXING_STRIDE:
            raise TransferError(f"on A3 fills boxes only from lines at most {_MAX_BOXING_STRIDE} apart, not {pitch}")
        return
    if several and length is not None and (pitch or 0) < length:
        raise TransferError(f"on A3 cannot move lines of {length} elements that are only {pitch} apart in the view")
    lines = type.rows if loads and type.space is Space.VEC and type.row_major else across.extent
    if (lines or 0) > _MAX_BURSTS:
        raise TransferError(f"on A3 moves at most {_MAX_BURSTS} lines at once, not {lines}")
    if type.space is Space.MAT and not (loads and 1 in (type.rows, type.cols)):
        sizes = (length or 0, (pitch or 0) * several)
        if any(size * type.element_bits // 8 % BLOCK_BYTES for size in sizes):
            raise TransferError(
                f"on A3 needs lines whose length and stride are multiples of {BLOCK_BYTES} bytes in mat"
            )
