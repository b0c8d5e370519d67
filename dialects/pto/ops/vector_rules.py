"""The shapes and types for which the arithmetic calls of pto-isa would not build, or would compute something else."""

from collections.abc import Callable
from typing import Any

from ptopass.diagnostics import listed
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Rule
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.ops.vector_effects import MAX_REPEATS, per_repeat, row_bytes
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType

MAX_PITCH = MAX_REPEATS * BLOCK_BYTES


def physical(op: r.Subject, name: str) -> TileType:
    return physical_type_of(op.op.operand(name))


def known(op: r.Subject, name: str) -> tuple[int | None, int | None]:
    return valid_of(op.op.operand(name))


def largest(op: r.Subject, name: str) -> tuple[int, int]:
    """The largest valid shape that the operand can have."""
    (rows, cols), tile = known(op, name), getattr(op, name)
    return tile.rows if rows is None else rows, tile.cols if cols is None else cols


def in_context(text: str, test: Callable[[Any], object]) -> Rule:
    return r.needs(text, test, contextual=True)


def signed(names: str) -> Rule:
    def test(op: r.Subject) -> bool:
        return not any(r.dtype_of(type).startswith("u") for _, type in op.each(names))

    return r.needs(f"{listed(names.split(), 'and')} not to be unsigned (pto.bitcast changes that)", test)


def is_dense(tile: TileType) -> bool:
    """Whether its type says that the valid elements are one run of bytes, which the calls take as such."""
    whole_columns = tile.valid_rows == tile.rows or (not tile.boxed and (tile.row_major or tile.cols == 1))
    return tile.valid_cols == tile.cols and whole_columns


def one_layout(names: str) -> Rule:
    """The calls know rows and a pitch, and nothing of boxes."""

    def test(op: r.Subject) -> bool:
        tiles = [type for _, type in op.each(names) if isinstance(type, TileType)]
        if not any(tile.boxed for tile in tiles):
            return len({tile.row_major for tile in tiles}) == 1
        return len({(tile.layout, tile.box) for tile in tiles}) == 1 and all(map(is_dense, tiles))

    return r.needs(f"{listed(names.split(), 'and')} to have one layout, and to be wholly valid if it has boxes", test)


def same_known_valid(name: str) -> Rule:
    """For a call that would otherwise do nothing."""

    def test(op: r.Subject) -> bool:
        if not isinstance(getattr(op, name), TileType):
            return True
        shape = known(op, "dst")
        return 0 in shape or all(map(r.agree, shape, known(op, name)))

    return in_context(f"{name} and dst to be declared with the same valid shape", test)


def whole_rows_reached(name: str, unary: bool) -> Rule:
    """Where rows lie too far apart for one instruction, a2a3/TUnaryOp.hpp and TBinSOp.hpp leave out part of each."""

    def test(op: Any) -> bool:
        if not isinstance(getattr(op, name), TileType) or not op.dst.row_major:
            return True
        src = physical(op, name)
        if row_bytes(src) <= MAX_PITCH and not (unary and src.rows > MAX_REPEATS):
            return True
        dst = physical(op, "dst")
        step, rows = per_repeat(dst), dst.rows if unary else max(dst.rows, src.rows)
        by_columns = dst.cols // step < rows and dst.rows <= step and not (is_dense(src) and is_dense(dst))
        return not by_columns or largest(op, "dst")[1] < step + (not unary)

    apart = f"over {MAX_PITCH} bytes wide" + f" or {MAX_REPEATS} rows high" * unary
    return in_context(f"{name} not to be part of a tile {apart}, unless its rows are short (pto.tmov copies it)", test)


def scratch_holds(text: str, least: Callable[[Any], int]) -> Rule:
    """Like `rules.holds_bytes`, for an amount that depends on declared valid shapes or on the pitch of a window."""
    return r.holds_bytes("tmp", text, least)._replace(contextual=True)
