"""Ops along rows or columns: reductions, and their opposite, broadcasts."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects
from ptopass.dialects.pto.families import (
    ceil_div,
    partly_written,
    placeholder_on_a5,
    scalar_steps_on_a3,
    scratch_like,
    scratch_tile,
    tile_op,
)
from ptopass.dialects.pto.rules import A3, ALL_NUMBERS, FLOATS, NUMBERS
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.target import Arch

_REPEAT_BYTES = 256
_LIKE_SOURCE = placeholder_on_a5(lambda op: scratch_like(op.src.type))


def _into_column(op: Any, arch: Arch, effects: Effects) -> Effects:
    """Only the first column is written, whatever the destination's valid shape."""
    dst = op.dst.type
    effects = effects if 1 in (dst.cols, dst.valid_cols) else partly_written(effects)
    return effects if op.name == "pto.trowsum" and dst.scalar.is_float else scalar_steps_on_a3(op, arch, effects)


def _into_row(op: Any, arch: Arch, effects: Effects) -> Effects:
    return effects if 1 in (op.dst.type.rows, op.dst.type.valid_rows) else partly_written(effects)


def _does_work(op: Any) -> bool:
    return not r.is_empty(op.dst)


def _row_rules(*more: Rule, finds_index: bool = False) -> list[Rule]:
    extents = (
        r.not_empty("src"),
        r.same_rows("src dst"),
        r.needs("dst to have one valid column", lambda op: r.agree(op.dst.valid_cols, 1)),
    )
    return [
        *(r.in_space("src tmp dst", "vec"), r.laid_out("src", "ND"), r.laid_out("dst", "ND DN")),
        r.needs("a column-major dst to have one column", lambda op: op.dst.row_major or op.dst.cols == 1),
        *(extents if finds_index else [r.when("with a dst that is not valid 0x0", _does_work, *extents)]),
        r.elements("src", NUMBERS, "bf16" if finds_index else "i8"),
        r.on(A3, r.same_element("src tmp")),
        *more,
    ]


def _column_rules(*more: Rule) -> list[Rule]:
    return [
        *(r.in_space("src tmp dst", "vec"), r.laid_out("src dst", "ND")),
        r.when("with a dst that is not valid 0x0", _does_work, r.same_cols("src dst"), r.on(r.A5, r.not_empty("src"))),
        *more,
    ]


def _has_own_scratch_shape(op: Any) -> bool:
    return op.arch is A3 and op.tmp is not None and r.valid(op.tmp) != r.valid(op.src)


def _holds_stages(op: Any) -> bool:
    """An arg reduction keeps a value and an index for each repeat of a row, then the winners of those."""
    if op.src.valid_cols is None:
        return True
    per_block = BLOCK_BYTES * 8 // op.src.element_bits
    repeats = ceil_div(op.src.valid_cols * op.src.element_bits, _REPEAT_BYTES * 8)
    return r.at_least(op.tmp.valid_cols, (ceil_div(2 * repeats, per_block) + ceil_div(repeats, per_block)) * per_block)


def _fits_row_arg_scratch(op: Any) -> bool:
    src, tmp = op.src, op.tmp
    if src.valid_cols is None or src.valid_cols * src.element_bits > _REPEAT_BYTES * 8:
        return tmp.row_major and r.at_least(tmp.valid_rows, src.valid_rows) and _holds_stages(op)
    if tmp.layout == "DN":
        return tmp.cols == 1 and r.at_least(tmp.valid_rows, 2 * (src.valid_rows or 0))
    return tmp.layout == "ND" and r.at_least(tmp.valid_rows, src.valid_rows) and r.at_least(tmp.valid_cols, 2)


def _arg_scratch_rule(fits: r.Test) -> Rule:
    text = "tmp to have the valid shape of src, or room for a value and an index for each 256 bytes of a row"
    return r.when("on A3", _has_own_scratch_shape, r.needs(text, fits))


for _name, _what in (("sum", "sum"), ("prod", "product"), ("max", "maximum"), ("min", "minimum")):
    tile_op(
        f"trow{_name}",
        f"The {_what} of each row.",
        "src tmp? dst",
        refine=_into_column,
        scratch=_LIKE_SOURCE,
        rules=lambda: _row_rules(r.same_element("src dst")),
    )
    if _name != "sum":
        tile_op(
            f"tcol{_name}",
            f"The {_what} of each column.",
            "src dst",
            refine=_into_row,
            rules=lambda: _column_rules(r.same_element("src dst"), r.elements("src", NUMBERS, "i8 bf16")),
        )

for _name, _what in (("max", "maximum"), ("min", "minimum")):
    tile_op(
        f"trowarg{_name}",
        f"The column of each row's {_what}.",
        "src tmp? dst",
        refine=_into_column,
        scratch=_LIKE_SOURCE,
        rules=lambda: _row_rules(r.elements("dst", "i32"), _arg_scratch_rule(_fits_row_arg_scratch), finds_index=True),
    )
    tile_op(
        f"tcolarg{_name}",
        f"The row of each column's {_what}.",
        "src tmp? dst",
        refine=_into_row,
        scratch=_LIKE_SOURCE,
        rules=lambda: _column_rules(
            *(r.elements("src", ALL_NUMBERS), r.elements("dst", "i32"), r.row_major("tmp"), r.not_empty("src")),
            r.needs("dst to have one valid row", lambda op: r.agree(op.dst.valid_rows, 1)),
            r.on(A3, r.same_element("src tmp")),
            _arg_scratch_rule(_holds_stages),
        ),
    )


def _half_the_rows(src: TileType) -> TileType:
    return scratch_tile(src.element, ceil_div(src.valid_rows or src.rows, 2), src.valid_cols or src.cols)


def _holds_half_the_rows(op: Any) -> bool:
    rows, cols = op.src.valid_rows or 0, op.src.valid_cols or 0
    return bool(op.tmp.cols >= cols and op.tmp.rows * op.tmp.cols >= ceil_div(rows, 2) * cols)


tile_op(
    "tcolsum",
    "The sum of each column; with `isBinary`, by a tree of additions.",
    "src tmp? dst",
    forms=("ins($src : *) outs($dst : *)", "ins($src, $tmp {} : *) outs($dst : *)"),
    options=(Option("isBinary", bool, False),),
    refine=_into_row,
    scratch_on_a5=True,
    scratch=lambda op, arch: _half_the_rows(op.src.type) if op.option("isBinary") else None,
    cpp=lambda op, arch: "TCOLSUM($dst, $src, $tmp, @isBinary)" if op.tmp else "TCOLSUM($dst, $src)",
    rules=lambda: _column_rules(
        *(r.same_element("src tmp dst"), r.elements("src", NUMBERS, "i8 bf16"), r.laid_out("tmp", "ND")),
        r.when(
            "with isBinary",
            lambda op: op.tmp and op.option("isBinary"),
            r.needs("tmp to hold half the valid rows of src", _holds_half_the_rows),
        ),
    ),
)

tile_op(
    "trowexpand",
    "Fills each row with the first element of that row of `src`.",
    "src dst",
    refine=scalar_steps_on_a3,
    rules=lambda: [
        *(r.in_space("src dst", "vec"), r.laid_out("src", "ND DN"), r.laid_out("dst", "ND")),
        *(r.same_element("src dst"), r.elements("dst", ALL_NUMBERS)),
        r.when("with a dst that is not valid 0x0", _does_work, r.same_rows("src dst"), r.not_empty("src dst")),
    ],
)
tile_op(
    "tcolexpand",
    "Fills each row with the first row of `src`.",
    "src dst",
    rules=lambda: [
        *(r.in_space("src dst", "vec"), r.laid_out("src dst", "ND"), r.same_cols("src dst")),
        *(r.same_element("src dst"), r.elements("dst", ALL_NUMBERS)),
    ],
)


def _sides(op: Any) -> tuple[str, str]:
    """Which source of a row broadcast has the destination's shape, and which is broadcast."""
    src0, src1, dst = (op.type_of(name) for name in ("src0", "src1", "dst"))
    swapped = (
        not src0.row_major or not all(map(r.agree, r.valid(src0), r.valid(dst))) or src0.cols < min(src1.cols, dst.cols)
    )
    return ("src1", "src0") if swapped and src1.row_major else ("src0", "src1")


def _spreads_column(op: Any, arch: Arch) -> bool:
    """A3 first spreads a column-major source over blocks, in `tmp` or else in the library's scratch."""
    return arch is A3 and not op.type_of(_sides(op)[1]).row_major


def _spread_bytes(rows: int) -> int:
    return ceil_div(rows, 8) * _REPEAT_BYTES if rows < 256 else 30 * _REPEAT_BYTES


def _spread_scratch(op: Any, arch: Arch) -> TileType | None:
    dst = op.dst.type
    size = min(ceil_div(dst.valid_rows or dst.rows, 8) * _REPEAT_BYTES, 8192)
    return scratch_tile(dst.element, 1, size * 8 // dst.element_bits) if _spreads_column(op, arch) else None


def _row_broadcast_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    in_library = op.tmp is None and _spreads_column(op, arch)
    return effects._replace(in_place=(op.operand(_sides(op)[0]),), library_scratch=in_library)


def _is_row_broadcast(op: Any) -> bool:
    whole, line = map(op.op.type_of, _sides(op.op))
    width = BLOCK_BYTES * 8 // line.element_bits if line.row_major else 1
    is_line = r.agree(line.valid_rows, op.dst.valid_rows) and r.agree(line.valid_cols, width)
    return whole.row_major and all(map(r.agree, r.valid(whole), r.valid(op.dst))) and is_line


def _broadcast(name: str, formula: str, dtypes: str, on_a5: str) -> None:
    tiles, precision = "src0 src1 dst", "div" * (name == "div")

    def shared() -> list[Rule]:
        return [r.in_space(tiles, "vec"), r.same_element(tiles), r.elements("dst", dtypes, on_a5), r.row_major("dst")]

    def row_rules() -> list[Rule]:
        shapes = r.needs(
            "one source with the valid shape of dst, and one with a column-major column or a row-major 32 bytes a row",
            _is_row_broadcast,
        )
        scratch = r.when(
            "with a tmp on A3",
            lambda op: op.tmp and op.arch is A3,
            r.needs("the broadcast source to be column-major", lambda op: _spreads_column(op.op, A3)),
            *(r.in_space("tmp", "vec"), r.same_element("tmp dst")),
            r.holds_bytes("tmp", "32 bytes a row", lambda op: _spread_bytes(op.dst.valid_rows or 1)),
        )
        # ptoas checks the shapes of the other four only in C++, and its own tests rely on that.
        checked = name in ("add", "max", "min", "expdif")
        return [
            *shared(),
            *[r.when("with a dst that is not valid 0x0", _does_work, r.not_empty("dst"), shapes)] * checked,
            scratch,
        ]

    tile_op(
        f"trowexpand{name}",
        f"`dst = {formula}`, with one value of `src1` for each row.",
        "src0 src1 tmp? dst",
        precision,
        refine=_row_broadcast_effects,
        scratch=None if name == "expdif" else _spread_scratch,
        scratch_is_optional=True,
        rules=row_rules,
    )
    tile_op(
        f"tcolexpand{name}",
        f"`dst = {formula}`, with one value of `src1` for each column.",
        "src0 src1 dst",
        precision,
        in_place="src0",
        rules=lambda: [*shared(), r.row_major("src0 src1"), r.same_valid("src0 dst"), r.same_cols("src1 dst")],
    )


_broadcast("add", "src0 + src1", NUMBERS, "i8 bf16")
_broadcast("sub", "src0 - src1", NUMBERS, "i8 bf16")
_broadcast("mul", "src0 * src1", NUMBERS, "i8 bf16")
_broadcast("div", "src0 / src1", FLOATS, "i8 i16 i32 bf16")
_broadcast("max", "max(src0, src1)", NUMBERS, "i8 bf16")
_broadcast("min", "min(src0, src1)", NUMBERS, "i8 bf16")
_broadcast("expdif", "exp(src0 - src1)", FLOATS, "")
