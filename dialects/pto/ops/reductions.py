"""Ops that reduce each row, or each column, to one element."""

from typing import Any

from xdsl.ir import SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects
from ptopass.dialects.pto.extents import Window, cols_of, least, most, rows_of
from ptopass.dialects.pto.families import (
    ceil_div,
    placeholder_on_a5,
    scalar_steps_on_a3,
    scratch_like,
    scratch_tile,
    with_access,
)
from ptopass.dialects.pto.ops import vector_rules as v
from ptopass.dialects.pto.ops.memory import valid_of
from ptopass.dialects.pto.ops.vector_effects import (
    REPEAT_BYTES,
    per_block,
    per_repeat,
    reading,
    rounded_up,
    row_bytes,
    vector_op,
)
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, NUMBERS
from ptopass.dialects.pto.tiles import TileType
from ptopass.target import Arch

_LIKE_SOURCE = placeholder_on_a5(lambda op: scratch_like(op.src.type))
_WITH_VALUE = "src tmp? dst dstVal?:write:some"
_HALVED_AT_ONCE = ((64, 128), (32, 256), (16, 512), (8, 1024))
"""The f32 shapes that A3 reduces block by block, in an eighth of their size (a2a3/TRowReduceOps.hpp)."""


def _into_column(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The first column is written, for each valid row of the source, whatever the destination's valid shape."""
    src, dst = op.src, op.dst
    rows, cols = valid_of(src)
    if not cols or rows is None or valid_of(dst) != (rows, 1):
        may = Window(most(rows_of(src), rows_of(dst)), 1)
        effects = with_access(effects, 0, may=may, must=Window(rows_of(src), least(cols_of(src), 1)))
    is_vector_work = op.name in ("pto.trowsum", "pto.trowmax", "pto.trowmin") and dst.type.scalar.is_float
    return effects if is_vector_work else scalar_steps_on_a3(op, arch, effects)


def _into_row(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The first row is written as far as the source is valid. A3 starts with a copy of whole blocks."""
    src, dst = op.src, op.dst
    step, (rows, cols) = per_block(src.type) if arch is A3 else 1, valid_of(src)
    if rows and cols is not None and cols % step == 0 and valid_of(dst) == (1, cols):
        return effects

    def copied(tile: SSAValue) -> Window:
        return Window(most(rows_of(tile), 1), rounded_up(cols_of(tile), step))

    may = Window(1, rounded_up(most(cols_of(src), cols_of(dst)), step))
    return reading(with_access(effects, 0, may=may, must=Window(least(rows_of(src), 1), cols_of(src))), copied)


def _does_work(op: Any) -> bool:
    return not r.is_empty(op.dst)


def _has_room(op: Any, axis: int) -> bool:
    return r.at_least((op.dst.rows, op.dst.cols)[axis], v.known(op, "src")[axis])


def _row_rules(on_a5: str, *more: Rule, finds_index: bool = False) -> list[Rule]:
    def signs_matter(op: Any) -> bool:
        return bool(op.arch is A3 if finds_index else op.src.element_bits > 8)

    extents = (
        r.not_empty("src"),
        r.same_rows("src dst"),
        r.needs("dst to have one valid column", lambda op: r.agree(op.dst.valid_cols, 1)),
    )
    return [
        *(r.in_space("src tmp dst", "vec"), r.laid_out("src", "ND"), r.laid_out("dst", "ND DN")),
        r.needs("a column-major dst to have one column", lambda op: op.dst.row_major or op.dst.cols == 1),
        *(extents if finds_index else [r.when("with a dst that is not valid 0x0", _does_work, *extents)]),
        r.elements("src", NUMBERS, on_a5),
        r.when("on A3" if finds_index else "beyond 8 bits", signs_matter, v.signed("src")),
        r.on(A3, r.same_element("src tmp")),
        v.in_context("dst to have a row for each valid row of src", lambda op: _has_room(op, 0)),
        *more,
    ]


def _column_rules(*more: Rule) -> list[Rule]:
    return [
        *(r.in_space("src tmp dst", "vec"), r.laid_out("src dst", "ND")),
        r.when("with a dst that is not valid 0x0", _does_work, r.same_cols("src dst"), r.on(A5, r.not_empty("src"))),
        v.in_context("dst to have a column for each valid column of src", lambda op: _has_room(op, 1)),
        *more,
    ]


def _holds_partial_results(op: Any) -> bool:
    """A3 folds each long row of floats into one repeat in `tmp`, and does nothing if that is too narrow."""
    (rows, cols), src, tmp = v.known(op, "src"), op.src, op.tmp
    repeats = (cols or 0) // per_repeat(src)
    if (cols or 0) <= per_repeat(src):
        return True
    whole, is_column = v.physical(op, "src"), op.dst.layout == "DN" and op.dst.valid_cols == 1
    if src.dtype == "f32" and r.valid(src) == (whole.rows, whole.cols) in _HALVED_AT_ONCE and is_column:
        return bool(tmp.nbytes * 8 >= src.nbytes)
    width = REPEAT_BYTES * (max(repeats // 2, 1) if op.op.name == "pto.trowsum" else 1)
    return row_bytes(op.tmp) >= width and r.at_least(op.tmp.rows, rows)


def _fold_rule() -> Rule:
    text = "tmp to have, for each valid row of src, a row of 256 bytes, or for a sum of half that row if that is more"
    return r.when(
        "for floats on A3",
        lambda op: op.arch is A3 and op.tmp and op.src.scalar.is_float,
        v.in_context(text, _holds_partial_results),
    )


def _has_own_scratch_shape(op: Any) -> bool:
    return op.arch is A3 and op.tmp is not None and r.valid(op.tmp) != r.valid(op.src)


def _holds_stages(op: Any) -> bool:
    """An arg reduction keeps a value and an index for each repeat of a row, then the winners of those."""
    if op.src.valid_cols is None:
        return True
    return r.at_least(op.tmp.valid_cols, _stage_cols(op.src, op.src.valid_cols))


def _stage_cols(src: TileType, cols: int) -> int:
    block, repeats = per_block(src), ceil_div(cols, per_repeat(src))
    return (ceil_div(2 * repeats, block) + ceil_div(repeats, block)) * block


def _holds_declared_stages(op: Any) -> bool:
    rows, cols = v.known(op, "src")
    if cols is None or cols <= per_repeat(op.src):
        return True
    return bool(op.tmp.row_major and op.tmp.cols >= _stage_cols(op.src, cols) and r.at_least(op.tmp.rows, rows))


def _fits_row_arg_scratch(op: Any) -> bool:
    src, tmp = op.src, op.tmp
    if src.valid_cols is None or src.valid_cols * src.element_bits > REPEAT_BYTES * 8:
        return tmp.row_major and r.at_least(tmp.valid_rows, src.valid_rows) and _holds_stages(op)
    if tmp.layout == "DN":
        return r.agree(tmp.cols, tmp.valid_cols, 1) and r.at_least(tmp.valid_rows, 2 * (src.valid_rows or 0))
    return tmp.layout == "ND" and r.at_least(tmp.valid_rows, src.valid_rows) and r.at_least(tmp.valid_cols, 2)


def _arg_scratch_rule(fits: r.Test) -> Rule:
    text = "tmp to have the valid shape of src, or room for a value and an index for each 256 bytes of a row"
    return r.when("on A3", _has_own_scratch_shape, r.needs(text, fits))


def _column_arg_cols(src: TileType, cols: int) -> int:
    """A3 keeps a counter and the best values for one repeat, and 16-bit indices too (a2a3/TColReduceIdx.hpp)."""
    width = min(ceil_div(cols, per_block(src)) * per_block(src), per_repeat(src))
    return width * (3 if src.element_bits == 16 else 2)


def _column_arg_scratch(op: Any) -> TileType:
    src = op.src.type
    least_cols = _column_arg_cols(src, src.cols)
    like = scratch_like(src)
    return like if like.rows * like.cols >= least_cols else scratch_tile(src.element, 1, least_cols)


def _column_arg_bytes(op: Any) -> int:
    return int(_column_arg_cols(op.src, v.known(op, "src")[1] or 0) * op.src.element_bits // 8)


def _result_rules(by_rows: bool) -> list[Rule]:
    """Of an arg reduction, with its value or without (TRowReduceIdx.hpp, TColReduceIdx.hpp)."""

    def index_fits(op: Any) -> bool:
        return r.is_one_of(op.dst, f"i{op.src.element_bits}" + " i32" * by_rows) and op.src.element_bits > 8

    def has_room(op: Any) -> bool:
        axis, value = int(not by_rows), op.dstVal
        return r.at_least((value.rows, value.cols)[axis], v.known(op, "src")[axis])

    def pair_bytes(op: Any) -> int:
        return int((v.known(op, "src")[0] or 0) * op.src.element_bits // 4)

    column = [
        r.needs("a column-major dstVal to have one column", lambda op: op.dstVal.row_major or op.dstVal.cols == 1),
        r.on(A3, v.scratch_holds("a value and an index for each row", pair_bytes)),
    ]
    return [
        r.when("without dstVal", lambda op: op.dstVal is None, r.elements("dst", "i32")),
        r.when(
            "with dstVal",
            lambda op: op.dstVal,
            *(r.in_space("dstVal", "vec"), r.same_element("src dstVal"), r.same_valid("dst dstVal")),
            r.laid_out("dstVal", "ND DN" if by_rows else "ND"),
            r.needs(f"indices of {'32 bits or ' * by_rows}as many bits as the elements, 16 or 32", index_fits),
            v.in_context("dstVal to have room for each result", has_room),
            *column * by_rows,
        ),
    ]


def _reduction(name: str, what: str) -> None:
    wider = "i8" * (name in ("max", "min"))
    vector_op(
        f"trow{name}",
        f"The {what} of each row.",
        "src tmp? dst",
        _into_column,
        scratch=_LIKE_SOURCE,
        rules=lambda: _row_rules(wider, r.same_element("src dst"), *[_fold_rule()] * (name != "prod")),
    )
    if name != "sum":
        vector_op(
            f"tcol{name}",
            f"The {what} of each column.",
            "src dst",
            _into_row,
            rules=lambda: _column_rules(
                r.same_element("src dst"), r.elements("src", NUMBERS, f"{wider} bf16"), r.on(A3, v.signed("src"))
            ),
        )


for _name, _what in (("sum", "sum"), ("prod", "product"), ("max", "maximum"), ("min", "minimum")):
    _reduction(_name, _what)

for _name, _what in (("max", "maximum"), ("min", "minimum")):
    vector_op(
        f"trowarg{_name}",
        f"The column of each row's {_what}, and in `dstVal` that {_what}.",
        _WITH_VALUE,
        _into_column,
        cpp=f"TROWARG{_name.upper()}($dstVal, $dst, $src, $tmp)",
        scratch=_LIKE_SOURCE,
        rules=lambda: _row_rules(
            "bf16",
            *(*_result_rules(by_rows=True), _arg_scratch_rule(_fits_row_arg_scratch)),
            r.when(
                "with a tmp on A3",
                lambda op: op.tmp and op.arch is A3,
                v.in_context("tmp to hold a value and an index for each 256 bytes of a row", _holds_declared_stages),
            ),
            finds_index=True,
        ),
    )
    vector_op(
        f"tcolarg{_name}",
        f"The row of each column's {_what}, and in `dstVal` that {_what}.",
        _WITH_VALUE,
        _into_row,
        cpp=f"TCOLARG{_name.upper()}($dstVal, $dst, $src, $tmp)",
        scratch=placeholder_on_a5(_column_arg_scratch),
        rules=lambda: _column_rules(
            *(r.elements("src", ALL_NUMBERS), *_result_rules(by_rows=False), r.row_major("tmp"), r.not_empty("src")),
            r.needs("dst to have one valid row", lambda op: r.agree(op.dst.valid_rows, 1)),
            r.on(
                A3,
                *(r.elements("src", "ui16 ui32 f16 f32"), r.same_element("src tmp"), r.not_empty("tmp")),
                v.scratch_holds("two repeats of a row, or three of 16-bit elements", _column_arg_bytes),
            ),
            _arg_scratch_rule(_holds_stages),
        ),
    )


def _half_the_rows(src: TileType) -> TileType:
    return scratch_tile(src.element, ceil_div(src.valid_rows or src.rows, 2), src.valid_cols or src.cols)


def _holds_half_the_rows(op: Any) -> bool:
    rows, cols = (extent or 0 for extent in v.known(op, "src"))
    fits = op.tmp.cols >= cols and op.tmp.rows >= rows // 2
    return bool(fits and op.tmp.rows * op.tmp.cols >= ceil_div(rows, 2) * cols)


vector_op(
    "tcolsum",
    "The sum of each column; with `isBinary`, by a tree of additions.",
    "src tmp? dst",
    _into_row,
    forms=("ins($src : *) outs($dst : *)", "ins($src, $tmp {} : *) outs($dst : *)"),
    options=(Option("isBinary", bool, False),),
    scratch_on_a5=True,
    scratch=lambda op, arch: _half_the_rows(op.src.type) if op.option("isBinary") else None,
    cpp=lambda op, arch: "TCOLSUM($dst, $src, $tmp, @isBinary)" if op.tmp else "TCOLSUM($dst, $src)",
    rules=lambda: _column_rules(
        *(r.same_element("src tmp dst"), r.elements("src", NUMBERS, "i8 bf16"), r.laid_out("tmp", "ND")),
        r.on(A3, v.signed("src")),
        r.when(
            "with isBinary",
            lambda op: op.tmp and op.option("isBinary"),
            v.in_context("tmp to hold half the valid rows of src", _holds_half_the_rows),
        ),
    ),
)
