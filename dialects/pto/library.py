"""What definitions need to hold a call of pto-isa to its op: the C++ tiles as they really are, stand-ins and guards."""

from collections.abc import Callable, Container
from typing import Any

from xdsl.dialects.builtin import IntegerType, Signedness
from xdsl.ir import SSAValue

from ptopass.diagnostics import listed
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import PtoOp, Retyped, Rule
from ptopass.dialects.pto.effects import Access, Effects, Role, somewhere_in
from ptopass.dialects.pto.extents import Extent, Part, Size, scaled
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.ops.tensor_views import MakeTensorViewOp
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.dialects.pto.views import root_of
from ptopass.target import Pipe

REPEAT_BYTES = 256
"""What one repeat of a vector instruction covers."""
FLUSH_CACHE = "dcci((__gm__ void*)0, cache_line_t::ENTIRE_DATA_CACHE)"


def per_block(tile: TileType) -> int:
    return BLOCK_BYTES * 8 // tile.element_bits


def per_repeat(tile: TileType) -> int:
    return REPEAT_BYTES * 8 // tile.element_bits


def in_blocks(cols: Size, tile: TileType) -> Size:
    """Rounded up to whole blocks."""
    return scaled(cols, per_block(tile), per_block(tile))


def at_most(tile: SSAValue[Any]) -> tuple[int, int]:
    """A tile's valid extents where they are known, and else the most that they can be."""
    rows, cols = valid_of(tile)
    return tile.type.rows if rows is None else rows, tile.type.cols if cols is None else cols


def reaching(effects: Effects, index: int, may: Extent, must: Extent = Part.NOTHING) -> Effects:
    """Sets the extents of an access by a call that walks rows of elements. A tile of boxes has no such rows."""
    accesses = list(effects.accesses)
    value: Any = accesses[index].value
    if value.type.boxed and may is not Part.WHOLE:
        may, must = Part.WHOLE, Part.NOTHING
    role = accesses[index].role
    accesses[index] = Access(value, role, may, must if role is Role.WRITE else Part.NOTHING)
    return effects._replace(accesses=tuple(accesses))


def beyond_views(effects: Effects, views: Container[SSAValue]) -> Effects:
    """The call may leave these views, and so touch anything behind their pointers."""
    more = [
        somewhere_in(maker.ptr, access.role)
        for access in effects.accesses
        if access.value in views and isinstance(maker := root_of(access.value).owner, MakeTensorViewOp)
    ]
    return effects._replace(accesses=(*effects.accesses, *more))


def contiguous(names: str) -> Rule:
    """For an operand that the call writes as one run of bytes."""

    def check(op: r.Subject) -> str | None:
        for name in names.split():
            if (tile := op.op.operand(name)) and tile.type.pitch != physical_type_of(tile).pitch:
                return f"would write beside {name}, which is a window of a wider tile; give it a tile of its own"
        return None

    return Rule(f"{listed(names.split(), 'and')} no window of a wider tile", check, contextual=True)


def fits_index(name: str, bits: Callable[[Any], int]) -> Rule:
    """For an operand whose elements the call numbers in a narrow register."""

    def check(op: r.Subject) -> str | None:
        tile = physical_type_of(op.op.operand(name))
        count, limit = tile.rows * tile.cols, 1 << bits(op)
        return None if count <= limit else f"can address {limit} elements of {name}, not {count}; split the tile"

    return Rule(f"no more elements in {name} than the call can number", check, contextual=True)


def handshake(source: Pipe, sink: Pipe) -> str:
    """The C++ of an inner flag."""
    return "; ".join(f"{verb}_flag(PIPE_{source.name}, PIPE_{sink.name}, EVENT_ID0)" for verb in ("set", "wait"))


def valid_text(name: str, axis: int) -> str:
    """The C++ of an operand's valid rows or columns."""
    return f"${name}.GetValid{('Row', 'Col')[axis]}()"


def unless_empty(op: PtoOp, name: str, axis: int) -> str:
    """What to put before a call that would run on if that valid extent were 0."""
    return "" if valid_of(op.operand(name))[axis] else f"if ({valid_text(name, axis)} > 0) "


def retyped(op: PtoOp, name: str, **changes: Any) -> Retyped:
    """The operand with its valid shape, under a changed type."""
    return Retyped(physical_type_of(op.operand(name)).replace(**changes), valid_text(name, 0), valid_text(name, 1))


def with_run_time_shape(op: PtoOp, name: str) -> Retyped:
    return retyped(op, name, valid_rows=None, valid_cols=None)


def unsigned(op: PtoOp, names: str) -> dict[str, Retyped]:
    """Stand-ins for those operands that are not of unsigned integers already."""
    types = {name: op.type_of(name) for name in names.split()}
    return {
        name: retyped(op, name, element=IntegerType(type.element_bits, Signedness.UNSIGNED))
        for name, type in types.items()
        if not type.dtype.startswith("ui")
    }
