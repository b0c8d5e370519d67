"""Ops within the vector buffer that pick, spread, sort or count elements."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import CmpAttr, enum
from ptopass.dialects.pto.definition import OPS, Option, PtoOp, Rule
from ptopass.dialects.pto.effects import Effects
from ptopass.dialects.pto.families import (
    ceil_div,
    ends_on_scalar_pipe,
    inner_flags,
    partly_written,
    scalar_steps_on_a3,
    scratch_tile,
    tile_op,
)
from ptopass.dialects.pto.ops.memory import AllocTileOp, valid_of
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, FLOATS, FP8, NUMBERS
from ptopass.dialects.pto.tiles import TileType
from ptopass.dialects.pto.type_syntax import MERGE_COUNTS
from ptopass.target import Arch, Pipe

_PATTERNS = enum("mask_pattern", "P0101 P1010 P0001 P0010 P0100 P1000 P1111", "MaskPattern::", str, dotted=True)
_BY_PATTERN = (Option("maskPattern", _PATTERNS), Option("axis", str))
_PATTERN_FORMS = ("ins($src, {} : *, @axis) outs($dst : *)", "ins($src, {} : *) outs($dst : *)")


def _pattern_rule(dense: str, sparse: str, *more: Rule) -> Rule:
    def fits(op: Any) -> bool:
        times = 4 // op.option("maskPattern").count("1")
        scales = (times, 1) if op.option("axis") == "col" else (1, times)
        spread = (extent and extent * scale for extent, scale in zip(r.valid(getattr(op, dense)), scales, strict=True))
        return all(map(r.agree, spread, r.valid(getattr(op, sparse))))

    return r.when(
        "with maskPattern",
        lambda op: op.option("maskPattern"),
        r.needs('the axis "row" or "col"', lambda op: op.option("axis") in ("row", "col")),
        r.row_major("src dst"),
        r.needs(f"the valid shape of {sparse} to be that of {dense}, spread by the pattern", fits),
        *more,
    )


def _whole_rows(name: str) -> Rule:
    return r.needs(
        f"all columns of {name} to be valid", lambda op: r.agree(getattr(op, name).valid_cols, getattr(op, name).cols)
    )


def _gather_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if op.cdst is None:
        return effects
    # The scalar pipe reads each row's threshold, and on A3 writes its count.
    return ends_on_scalar_pipe(partly_written(effects), "V>S S>V" * (arch is A3))._replace(starts=(Pipe.V, Pipe.S))


def _threshold_in_tile(op: Any) -> list[PtoOp] | None:
    """The call takes a threshold for each row."""
    if op.kValue is None or isinstance(op.kValue.type, TileType):
        return None
    tile = AllocTileOp(scratch_tile(op.src.type.element, 1, op.src.type.rows))
    fill, gather = OPS["pto.texpands"].build(scalar=op.kValue, dst=tile.result), op.clone()
    gather.set_operand("kValue", tile.result)
    return [tile, fill, gather]


def _gather_cpp(op: Any, arch: Arch) -> str:
    if op.cdst:
        return "TGATHER<^dst, ^src, ^kValue, ^cdst, ^tmp, @cmpMode>($dst, $src, $kValue, $cdst, $tmp, @offset)"
    if op.indices:
        return "TGATHER($dst, $src, $indices, $tmp)"
    return f"TGATHER<^dst, ^src, @maskPattern{', GatherAxis::GATHER_COL' * (op.option('axis') == 'col')}>($dst, $src)"


def _gather_rules() -> list[Rule]:
    def one_form(op: Any) -> bool:
        forms = (op.indices is not None, op.cdst is not None, op.option("maskPattern") is not None)
        return sum(forms) == 1 and (op.kValue is not None) == forms[1] and (op.option("axis") is None or forms[2])

    return [
        r.needs("exactly one of indices, kValue with cdst, and maskPattern with an axis", one_form),
        r.in_space("src dst cdst indices tmp", "vec"),
        _pattern_rule(
            "dst",
            "src",
            r.same_width("src dst"),
            r.elements("src dst", f"{NUMBERS} bf16", f"i8 hif8 {FP8}"),
            _whole_rows("dst"),
        ),
        r.when(
            "with indices",
            lambda op: op.indices,
            *(
                r.same_element("src dst"),
                r.elements("dst", NUMBERS, f"i8 bf16 {FP8}"),
                r.elements("indices", "i32", "i16"),
            ),
            *(_whole_rows("dst"), _whole_rows("indices")),
            r.on(
                A3,
                r.needs("a tmp", lambda op: op.tmp),
                r.same_element("indices tmp"),
                r.same_valid("indices tmp dst"),
                r.row_major("indices tmp dst"),
            ),
        ),
        r.when(
            "with kValue",
            lambda op: op.cdst,
            *(
                r.needs("a tmp", lambda op: op.tmp),
                r.row_major("src dst cdst tmp"),
                r.elements("dst", "i32"),
                r.same_element("dst cdst"),
            ),
            r.elements("src", "i32 f16 f32", "i16"),
            r.needs(
                "kValue to be a scalar of the element type of src, or a tile",
                lambda op: isinstance(op.kValue, TileType) or op.kValue == op.src.element,
            ),
            r.needs("cmpMode eq or gt", lambda op: op.option("cmpMode") in ("eq", "gt")),
            r.on(
                A3,
                r.needs("cmpMode eq for integers", lambda op: op.src.scalar.is_float or op.option("cmpMode") == "eq"),
            ),
        ),
    ]


tile_op(
    "tgather",
    "Picks elements of `src` by flat indices or by a pattern; or lists and counts those that compare with `kValue`.",
    "src:some dst cdst?:write:some indices? tmp? kValue?:any:some",
    forms=(
        "ins($src, $indices <<, $tmp>> : *) outs($dst : *)",
        "ins($src, $kValue, $tmp : *) outs($dst, $cdst : *)",
        *_PATTERN_FORMS,
    ),
    options=(*_BY_PATTERN, Option("cmpMode", CmpAttr, "eq"), Option("offset", int, 0)),
    refine=_gather_effects,
    lower=_threshold_in_tile,
    scratch=lambda op, arch: scratch_tile(op.indices.type.element, 1, 1) if op.indices else None,
    cpp=_gather_cpp,
    rules=_gather_rules,
)
tile_op(
    "tgatherb",
    "Picks 32-byte blocks of `src` by their byte offsets.",
    "src:some offsets:some dst:some",
    rules=lambda: [
        r.in_space("src offsets dst", "vec"),
        r.elements("dst", ALL_NUMBERS),
        r.on(A3, r.row_major("offsets dst"), r.elements("offsets", "i32"), r.same_rows("offsets dst")),
    ],
)
tile_op(
    "tscatter",
    "Zeroes `dst`, then spreads the elements of `src` over it by flat indices or by a pattern.",
    "src dst:some indexes?",
    forms=("ins($src, $indexes : *) outs($dst : *)", *_PATTERN_FORMS),
    options=_BY_PATTERN,
    refine=lambda op, arch, effects: scalar_steps_on_a3(op, arch, effects) if op.indexes else effects,
    cpp=lambda op, arch: (
        "TSCATTER($dst, $src, $indexes)"
        if op.indexes
        else f"TSCATTER<@maskPattern, ScatterAxis::SCATTER_{op.option('axis').upper()}>($dst, $src)"
    ),
    rules=lambda: [
        r.needs(
            "exactly one of indexes and maskPattern",
            lambda op: (op.indexes is None) != (op.option("maskPattern") is None),
        ),
        *(r.in_space("src dst indexes", "vec"), r.row_major("src dst indexes"), r.same_element("src dst")),
        r.elements("dst", ALL_NUMBERS),
        _pattern_rule("src", "dst"),
        r.when(
            "with indexes",
            lambda op: op.indexes,
            *(
                r.needs("no axis", lambda op: op.option("axis") is None),
                r.elements("indexes", "i16 i32"),
                r.same_valid("src indexes"),
            ),
            r.needs(
                "indexes as wide as the elements, or 16 bits",
                lambda op: op.indexes.element_bits == max(op.src.element_bits, 16),
            ),
            r.needs(
                "dst to be valid wherever src is", lambda op: all(map(r.at_least, r.valid(op.dst), r.valid(op.src)))
            ),
        ),
    ],
)
tile_op(
    "tsort32",
    "Sorts each 32 elements, falling, into pairs of a value and its index.",
    "src idx:some tmp? dst:some",
    scratch_on_a5=True,
    scratch=lambda op, arch: (
        scratch_tile(op.src.type.element, op.src.type.rows, ceil_div(op.src.type.cols, 32) * 32)
        if (valid_of(op.src)[1] or 1) % 32
        else None
    ),
    rules=lambda: [
        *(r.in_space("src idx tmp dst", "vec"), r.row_major("src idx tmp dst"), r.same_element("src dst")),
        *(r.elements("src", FLOATS), r.elements("idx", "i32")),
        r.on(A3, r.holds_bytes("tmp", "the size of src", lambda op: op.src.nbytes)),
    ],
)


def _merged_cols(op: Any) -> int:
    return int(max(sum(source.type.cols for source in op.srcs), op.dst.type.cols))


def _merge_rules() -> list[Rule]:
    tiles = "srcs tmp dst"
    return [
        *(r.in_space(tiles, "vec"), r.same_element(tiles), r.elements("dst", FLOATS)),
        r.needs("tiles of one row", lambda op: all(tile.rows == 1 for _, tile in op.each(tiles))),
        r.needs(
            "one source and blockLen, or 2 to 4 sources and a vector<4xi16>",
            lambda op: (
                (len(op.op.srcs), op.excuted)
                in ([(1, None)] if op.blockLen else [(n, MERGE_COUNTS) for n in (2, 3, 4)])
            ),
        ),
        r.when("with blockLen", lambda op: op.blockLen, r.same_shape("srcs dst")),
        r.needs(
            "blockLen to be a positive multiple of 64",
            lambda op: (n := op.constant("blockLen")) is None or (n > 0 and n % 64 == 0),
            True,
        ),
        r.needs(
            "tmp to be as wide as dst, and as the sources together",
            lambda op: op.tmp is None or op.tmp.cols >= _merged_cols(op.op),
        ),
    ]


tile_op(
    "tmrgsort",
    "Merges sorted runs: each four of `blockLen` in one tile, or those of 2 to 4 tiles.",
    "srcs...:some blockLen?:index dst:some tmp? excuted?:any:none",
    forms=(
        "ins($srcs..., $blockLen : *) outs($dst : *)",
        "ins($srcs..., $tmp {} : *) outs($dst, $excuted : *)",
        "ins($srcs... no_tmp {} : *) outs($dst, $excuted : *)",
    ),
    options=(Option("exhausted", bool, False),),
    scratch_on_a5=True,
    scratch=lambda op, arch: None if op.blockLen else scratch_tile(op.dst.type.element, 1, _merged_cols(op)),
    refine=lambda op, arch, effects: effects if op.blockLen else effects._replace(inner_flags=inner_flags("V>S")),
    cpp=lambda op, arch: (
        "TMRGSORT($dst, $srcs, $blockLen:uint32_t)"
        if op.blockLen
        else "TMRGSORT<^dst, ^tmp, $srcs:types, @exhausted>($dst, $excuted, $tmp, $srcs:list)"
    ),
    rules=_merge_rules,
)


def _histogram_byte(op: Any) -> int:
    return int(op.option("byte") if op.option("isMSB") is None else op.option("isMSB"))


def _filters_fit(op: Any) -> bool:
    """Only elements whose higher bytes equal those in `idx` are counted."""
    src, idx, byte = op.src, op.idx, _histogram_byte(op)
    if src.element_bits == 16:
        return byte <= 1 and idx.layout == "DN" and (idx.rows, idx.cols) == (src.rows, 1)
    return byte == 3 or (idx.layout == "ND" and (idx.rows, idx.cols) == (3 - byte, src.cols))


tile_op(
    "thistogram",
    "A cumulative histogram of one byte of each row's elements.",
    "src idx:some dst:some",
    options=(Option("byte", int, 1), Option("isMSB", bool)),
    cpp=lambda op, arch: f"THISTOGRAM<HistByte::BYTE_{_histogram_byte(op)}>($dst, $src, $idx)",
    rules=lambda: [
        r.needs(
            "byte and isMSB to agree",
            lambda op: "byte" not in op.op.properties or op.option("byte") == _histogram_byte(op),
        ),
        *(r.in_range("byte", 0, 3), r.only_on(A5), r.in_space("src idx dst", "vec"), r.laid_out("src dst", "ND")),
        *(r.elements("src", "i16 i32"), r.elements("idx", "i8"), r.elements("dst", "i32"), r.same_rows("src dst")),
        r.needs("idx to be a column for 16-bit elements, and else a row for each higher byte", _filters_fit),
        r.needs(
            "dst to have 256 valid columns",
            lambda op: op.dst.cols >= 256 and r.at_least(op.dst.valid_cols or None, 256),
        ),
    ],
)
