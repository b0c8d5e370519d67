"""Two-dimensional views of MX scales, which pto-isa describes with five dimensions of its own.

One axis counts the rows of a left operand (`mx_a_*`) or the columns of a right one (`mx_b_*`), here called lines. The
other counts groups of elements, whose scales are stored in pairs. The tensor is dense, whatever strides it states.
"""

from collections.abc import Sequence

from ptopass.emit.expressions import ONE, Expr, add, binary, integer, scaled

_BOX_LINES, _PAIR = 16, 2
_BOXED, _BY_LINES = ("mx_a_zz", "mx_b_nn"), ("mx_a_nd", "mx_b_dn")


def holds_scales(layout: str, rank: int) -> bool:
    return rank == 2 and layout.startswith("mx")


def _lines_first(pair: Sequence[Expr], layout: str) -> Sequence[Expr]:
    return pair if layout.startswith("mx_a") else pair[::-1]


def _count(extent: Expr, size: int) -> Expr:
    last = add(extent, integer(size - 1))
    return binary(last, "/", integer(size)) if last.constant is None else integer(last.constant // size)


def dense_strides(shape: Sequence[Expr], layout: str) -> Sequence[Expr]:
    """What a row and a column add to the offset of a window that starts on a whole box or pair."""
    lines, groups = _lines_first(shape, layout)
    if layout in _BOXED:
        return _lines_first([groups, integer(_BOX_LINES)], layout)
    return _lines_first([groups, ONE] if layout in _BY_LINES else [integer(_PAIR), lines], layout)


def stored(shape: Sequence[Expr], strides: Sequence[Expr], layout: str) -> tuple[list[Expr], list[Expr]]:
    """The shape and strides of pto-isa's `TileShape2D` and `BaseShape2D`, without the leading extents of 1."""
    (lines, groups), (line_stride, group_stride) = _lines_first(shape, layout), _lines_first(strides, layout)
    pairs, pair_stride = _count(groups, _PAIR), scaled(group_stride, _PAIR)
    if layout in _BOXED:
        extents = [_count(lines, _BOX_LINES), pairs, integer(_BOX_LINES)]
        steps = [scaled(line_stride, _BOX_LINES), pair_stride, integer(_PAIR)]
    else:
        extents = [lines, pairs] if layout in _BY_LINES else [pairs, lines]
        steps = [line_stride, pair_stride] if layout in _BY_LINES else [pair_stride, line_stride]
    return [*extents, integer(_PAIR)], [*steps, ONE]
