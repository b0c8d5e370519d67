"""Ops that repeat one value for each row, or for each column, alone or as a side of an arithmetic op."""

from typing import Any

from xdsl.ir import SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Rule
from ptopass.dialects.pto.effects import Effects
from ptopass.dialects.pto.extents import Part, Window, cols_of, least, most, rows_of, scaled, valid_in_either
from ptopass.dialects.pto.families import ceil_div, scalar_steps_on_a3, scratch_tile, with_access
from ptopass.dialects.pto.library import at_most
from ptopass.dialects.pto.ops import vector_rules as v
from ptopass.dialects.pto.ops.memory import physical_type_of, same_place, valid_of
from ptopass.dialects.pto.ops.vector_effects import (
    MAX_REPEATS,
    REPEAT_BYTES,
    in_shape_of,
    per_block,
    per_repeat,
    reading,
    rounded_up,
    row_bytes,
    valid_alike,
    vector_op,
    writes_in_steps,
)
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, FLOATS, NUMBERS
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.target import Arch


def _does_work(op: Any) -> bool:
    return not r.is_empty(op.dst)


def _reading_column(effects: Effects, line: SSAValue, width: int = 1) -> Effects:
    """The call reads `width` elements for each valid row of the destination."""
    dst, (rows, cols) = effects.accesses[0].value, valid_of(line)
    if rows is not None and rows == valid_of(dst)[0] and (cols or 0) >= width:
        return effects
    window = Window(most(rows_of(line), rows_of(dst)), most(cols_of(line), width))
    return reading(effects, lambda tile: window if tile is line else None)


def _reading_row(effects: Effects, line: SSAValue, step: int = 1) -> Effects:
    """The call reads the first row as far as the destination is valid, to a multiple of `step` elements."""
    dst, (rows, cols) = effects.accesses[0].value, valid_of(line)
    if rows and cols is not None and cols == valid_of(dst)[1] and cols % step == 0:
        return effects
    window = Window(most(rows_of(line), 1), rounded_up(most(cols_of(line), cols_of(dst)), step))
    return reading(effects, lambda tile: window if tile is line else None)


def _overwriting_column(effects: Effects, line: SSAValue) -> Effects:
    """The rows are done in turn, so a first row that is longer than the column's step overwrites the next values."""
    dst, column = effects.accesses[0].value, physical_type_of(line)
    rows, cols = at_most(dst)
    size = cols * column.element_bits // 8
    return effects._replace(clobbers=(line,) * (rows > 1 and size > column.strides[0] and rows * size > REPEAT_BYTES))


def _row_fill_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 writes 8-bit elements in pairs (a2a3/TRowExpand.hpp)."""
    effects = _overwriting_column(_reading_column(effects, op.src), op.src)
    return writes_in_steps(effects, 2) if arch is A3 and op.dst.type.element_bits == 8 else effects


def _column_fill_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 copies whole blocks, and nothing from an empty source (a2a3/TColExpand.hpp)."""
    src, dst = op.src, op.dst
    if arch is A5:
        return _reading_row(effects, src)
    effects = writes_in_steps(_reading_row(effects, src, per_block(dst.type)), per_block(dst.type))
    if all(valid_of(src)):
        return effects
    any_valid = least(rows_of(src), cols_of(src))
    return with_access(effects, 0, must=Window(least(rows_of(dst), scaled(any_valid, dst.type.rows)), cols_of(dst)))


def _is_one_column(tile: TileType) -> bool:
    """A5 steps down a column-major tile by its number of columns (a5/TRowExpand.hpp, TRowExpandBinOp.hpp)."""
    return tile.row_major or tile.cols == 1


vector_op(
    "trowexpand",
    "Fills each row with the first element of that row of `src`.",
    "src dst",
    *(scalar_steps_on_a3, _row_fill_effects),
    rules=lambda: [
        *(r.in_space("src dst", "vec"), r.laid_out("src", "ND DN"), r.laid_out("dst", "ND")),
        *(r.same_element("src dst"), r.elements("dst", ALL_NUMBERS)),
        r.when("with a dst that is not valid 0x0", _does_work, r.same_rows("src dst"), r.not_empty("src dst")),
        r.on(
            A5,
            r.needs("src to have one valid column", lambda op: op.src.valid_cols in (None, 0, 1)),
            v.in_context("a column-major src to have one column", lambda op: _is_one_column(v.physical(op, "src"))),
        ),
    ],
)
vector_op(
    "tcolexpand",
    "Fills each row with the first row of `src`.",
    "src dst",
    _column_fill_effects,
    rules=lambda: [
        *(r.in_space("src dst", "vec"), r.laid_out("src dst", "ND"), r.same_cols("src dst")),
        *(r.same_element("src dst"), r.elements("dst", ALL_NUMBERS)),
    ],
)


def _sides(op: Any) -> tuple[str, str]:
    """Which source of a row broadcast has the destination's shape, and which is broadcast."""
    src0, src1, dst = (op.type_of(name) for name in ("src0", "src1", "dst"))
    if not src0.row_major or not src1.row_major:
        return ("src1", "src0") if src1.row_major else ("src0", "src1")
    swapped = not all(map(r.agree, valid_of(op.src0), valid_of(op.dst))) or src0.cols < min(src1.cols, dst.cols)
    return ("src1", "src0") if swapped else ("src0", "src1")


def _spreads_column(op: Any, arch: Arch) -> bool:
    """A3 first spreads a column-major source over blocks, in `tmp` or else in the library's scratch."""
    return arch is A3 and not (op.src0.type.row_major and op.src1.type.row_major)


def _spread_bytes(rows: int) -> int:
    return ceil_div(rows, 8) * REPEAT_BYTES if rows <= MAX_REPEATS else 30 * REPEAT_BYTES


def _spread_scratch(op: Any, arch: Arch) -> TileType | None:
    dst = op.dst.type
    size = min(ceil_div(dst.valid_rows or dst.rows, 8) * REPEAT_BYTES, 8192)
    return scratch_tile(dst.element, 1, size * 8 // dst.element_bits) if _spreads_column(op, arch) else None


def _rows_spread(rows: int) -> int:
    """From 256 rows on, A3 works in runs of 240, and takes a last run of 233 or more for a whole one."""
    return ceil_div(rows, 240) * 240 if rows > MAX_REPEATS and rows % 240 > 232 else rows


def _may_round_rows_up(dst: SSAValue[Any]) -> bool:
    rows = valid_of(dst)[0]
    return bool(dst.type.rows > 240 + 232 if rows is None else _rows_spread(rows) > rows)


def _row_broadcast_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    dst, (whole, line) = op.dst, map(op.operand, _sides(op))
    effects = in_shape_of(dst, effects, whole)
    if line is not whole:
        width = per_block(line.type) if line.type.row_major else 1
        effects = _reading_column(effects, line, width)._replace(in_place=(whole,))
    if not _spreads_column(op, arch):
        return effects if line is whole else _overwriting_column(effects, line)
    if _may_round_rows_up(dst):
        effects = reading(with_access(effects, 0, may=Part.SHAPE), lambda _: Part.SHAPE)._replace(in_place=())
    return effects._replace(library_scratch=op.tmp is None)


def _is_row_broadcast(op: Any) -> bool:
    whole, line = map(op.op.type_of, _sides(op.op))
    width = per_block(line) if line.row_major else 1
    is_line = r.agree(line.valid_rows, op.dst.valid_rows) and r.agree(line.valid_cols, width)
    return all(map(r.agree, r.valid(whole), r.valid(op.dst))) and is_line


def _keeps_its_sides(op: Any) -> bool:
    """The call takes `src0` for the broadcast side whenever its valid shape is not that of dst."""
    whole, shape = _sides(op.op)[0], v.known(op, "dst")
    return 0 in shape or (getattr(op, whole).row_major and all(map(r.agree, v.known(op, whole), shape)))


def _has_expected_pitches(op: Any) -> bool:
    """Both chips step through a row-major line by one block, whatever its pitch (TRowExpandBinOp.hpp)."""
    line = v.physical(op, _sides(op.op)[1])
    is_packed = row_bytes(line) == BLOCK_BYTES if line.row_major else op.arch is A3 or _is_one_column(line)
    return is_packed or v.largest(op, "dst")[0] <= 1


def _shares_pitch_on_a5(op: Any) -> bool:
    """With a short, wholly valid dst, A5 steps through the source as through dst (a5/TRowExpandBinOp.hpp)."""
    dst = physical_type_of(op.op.dst)
    if dst.valid_cols != dst.cols or dst.cols >= per_repeat(dst) or dst.rows == 1:
        return True
    return v.physical(op, _sides(op.op)[0]).cols == dst.cols


def _row_broadcast_rules(checks_shapes: bool) -> list[Rule]:
    """Without `checks_shapes`, the broadcast source may have more valid rows than dst, which does no harm."""
    shapes = v.in_context(
        "one source with the valid shape of dst, and one with a column-major column or a row-major 32 bytes a row",
        _is_row_broadcast,
    )
    scratch = r.when(
        "with a tmp on A3",
        lambda op: op.tmp and op.arch is A3,
        r.needs("the broadcast source to be column-major", lambda op: _spreads_column(op.op, A3)),
        *(r.in_space("tmp", "vec"), r.same_element("tmp dst")),
        v.scratch_holds("32 bytes a row", lambda op: _spread_bytes(v.known(op, "dst")[0] or 1)),
    )
    sides = v.in_context("a row-major source that is declared with the valid shape of dst", _keeps_its_sides)
    pitches = v.in_context("a broadcast source of one column, or of 32 bytes a row", _has_expected_pitches)
    work = [*[r.not_empty("dst"), shapes] * checks_shapes, sides, pitches]
    return [
        r.when("with a dst that is not valid 0x0", _does_work, *work),
        scratch,
        r.when(
            "with a column-major source on A3",
            lambda op: _spreads_column(op.op, op.arch),
            v.in_context(
                "dst to have a multiple of 8 rows, if its valid rows are just under a multiple of 240",
                lambda op: _rows_spread(v.largest(op, "dst")[0]) <= op.dst.rows,
            ),
        ),
        r.on(A5, v.in_context("a source as wide as dst, if that is under 256 bytes", _shares_pitch_on_a5)),
    ]


def _column_broadcast_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """Each row reads the broadcast row anew. That is `src0` if its valid shape is not dst's (TColExpandBinOp.hpp)."""
    dst, whole, line = op.dst, op.src0, op.src1
    if not valid_alike(whole, dst) and line.type.rows > 1:
        if all(map(r.agree, valid_of(whole), valid_of(dst))):
            return reading(effects, lambda tile: valid_in_either(tile, dst))
        whole, line = line, whole
    effects = in_shape_of(dst, effects, whole)
    keeps_row = op.name.endswith(("max", "min")) and same_place(whole, line)
    clobbers = (line,) * (at_most(dst)[0] > 1 and not keeps_row)
    if line is whole:
        return effects._replace(clobbers=clobbers)
    return _reading_row(effects, line)._replace(in_place=(whole,), clobbers=clobbers)


def _has_whole_source(op: Any) -> bool:
    shape = v.known(op, "dst")
    return 0 in shape or any(all(map(r.agree, v.known(op, name), shape)) for name in ("src0", "src1"))


def _fits_one_instruction(op: Any) -> bool:
    """Where all columns of dst are valid, A3 has one repeat for each row (a2a3/TColExpandBinOp.hpp)."""
    dst = v.physical(op, "dst")
    if dst.valid_cols != dst.cols or (rows := v.largest(op, "dst")[0]) <= 1:
        return True
    return rows <= MAX_REPEATS and max(row_bytes(dst), row_bytes(v.physical(op, "src0"))) <= v.MAX_PITCH


def _column_broadcast_rules() -> list[Rule]:
    text = f"at most {MAX_REPEATS} rows of {v.MAX_PITCH} bytes, unless the valid columns of dst are given at run time"
    return [
        *(r.laid_out("src0 src1", "ND"), r.same_valid("src0 dst"), r.same_cols("src1 dst")),
        v.in_context("a source that is declared with the valid shape of dst", _has_whole_source),
        r.on(A3, v.in_context(text, _fits_one_instruction)),
    ]


def _broadcast(name: str, formula: str, dtypes: str, on_a5: str) -> None:
    tiles, precision = "src0 src1 dst", "div" * (name == "div")

    def shared() -> list[Rule]:
        types = [r.same_element(tiles), r.elements("dst", dtypes, on_a5)]
        types += [r.on(A3, v.signed("dst"))] * ("i" in dtypes)
        return [r.in_space(tiles, "vec"), *types, r.laid_out("dst", "ND"), r.laid_out("src0 src1", "ND DN")]

    vector_op(
        f"trowexpand{name}",
        f"`dst = {formula}`, with one value of `src1` for each row.",
        "src0 src1 tmp? dst",
        _row_broadcast_effects,
        precision=precision,
        scratch=None if name == "expdif" else _spread_scratch,
        scratch_is_optional=True,
        rules=lambda: [*shared(), *_row_broadcast_rules(name in ("add", "max", "min", "expdif"))],
    )
    vector_op(
        f"tcolexpand{name}",
        f"`dst = {formula}`, with one value of `src1` for each column.",
        "src0 src1 dst",
        _column_broadcast_effects,
        precision=precision,
        rules=lambda: [*shared(), *_column_broadcast_rules()],
    )


_broadcast("add", "src0 + src1", NUMBERS, "i8 bf16")
_broadcast("sub", "src0 - src1", NUMBERS, "i8 bf16")
_broadcast("mul", "src0 * src1", NUMBERS, "i8 bf16")
_broadcast("div", "src0 / src1", FLOATS, "i8 i16 i32 bf16")
_broadcast("max", "max(src0, src1)", NUMBERS, "i8 bf16")
_broadcast("min", "min(src0, src1)", NUMBERS, "i8 bf16")
_broadcast("expdif", "exp(src0 - src1)", FLOATS, "")
