"""Which bytes of an operand an op touches, in terms of the valid shapes that its operands have at run time.

A copy that goes only as far as both tiles are valid writes

    Window(least(rows_of(src), rows_of(dst)), least(cols_of(src), cols_of(dst)))

The analyses evaluate such sizes to linear forms, and the machine to numbers.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Literal, NamedTuple, TypeAlias

from xdsl.ir import SSAValue


class Part(Enum):
    VALID = auto()
    """A tile's valid region, or all of a view."""
    SHAPE = auto()
    """The shape in a tile's type, all of a view, or anything behind a pointer."""
    WHOLE = auto()
    """The C++ tile. For a window whose rows are not adjacent, that has the shape of the parent."""
    NOTHING = auto()

    __hash__ = object.__hash__  # that of `Enum` runs Python code


class Dimension(NamedTuple):
    """The valid rows or columns of a tile. A view's columns are its last dimension, and its rows all the others."""

    of: SSAValue
    axis: int


class Formula(NamedTuple):
    operator: Literal["min", "max", "add", "mul", "floordiv"]
    left: Size
    right: Size
    """A positive number for `floordiv`."""


Size: TypeAlias = int | Dimension | Formula


class Window(NamedTuple):
    """Rows and columns of a tile, cut to the tile. Boxes are touched whole, unless `by_rows`."""

    rows: Size
    cols: Size
    at: tuple[SSAValue, ...] = ()
    """The row and the column of its corner, if not 0."""
    by_rows: bool = False
    """In an NZ tile, the other rows of its boxes are left alone."""


class Element(NamedTuple):
    """One element of a tile or behind a pointer."""

    offset: SSAValue


Extent: TypeAlias = Part | Window | Element


def rows_of(value: SSAValue) -> Dimension:
    return Dimension(value, 0)


def cols_of(value: SSAValue) -> Dimension:
    return Dimension(value, 1)


def least(left: Size, right: Size) -> Size:
    return left if left == right else Formula("min", left, right)


def most(left: Size, right: Size) -> Size:
    return left if left == right else Formula("max", left, right)


def total(left: Size, right: Size) -> Size:
    return Formula("add", left, right)


def scaled(size: Size, times: int = 1, per: int = 1) -> Size:
    """`ceil(size / per) * times`"""
    size = Formula("floordiv", total(size, per - 1), per) if per > 1 else size
    return Formula("mul", size, times) if times > 1 else size


def shaped_like(value: SSAValue, at: tuple[SSAValue, ...] = ()) -> Window:
    """The window that has another operand's valid shape."""
    return Window(Dimension(value, 0), Dimension(value, 1), at)


def valid_in_both(first: SSAValue, second: SSAValue) -> Window:
    return Window(least(rows_of(first), rows_of(second)), least(cols_of(first), cols_of(second)))


def valid_in_either(first: SSAValue, second: SSAValue) -> Window:
    return Window(most(rows_of(first), rows_of(second)), most(cols_of(first), cols_of(second)))
