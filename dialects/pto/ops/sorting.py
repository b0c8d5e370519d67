"""Ops within the vector buffer that sort or count elements."""

from typing import Any

from ptopass.dialects.pto import library as lib
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects, Permit
from ptopass.dialects.pto.extents import Formula, Window, cols_of, rows_of, scaled
from ptopass.dialects.pto.families import ceil_div, inner_flags, scratch_tile, tile_op
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.queries import constant_of
from ptopass.dialects.pto.rules import A3, A5, FLOATS
from ptopass.dialects.pto.tiles import TileType
from ptopass.dialects.pto.type_syntax import MERGE_COUNTS
from ptopass.target import Arch

_RUN = 32
_MAX_REPEATS = 255
_BINS = 256


def _per_pair(tile: TileType) -> int:
    """A value and its index take 8 bytes."""
    return 64 // tile.element_bits


def _sort_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The rows are those of `dst`, and the columns those of `src` in whole runs (TSort32.hpp)."""
    rows, cols = rows_of(op.dst), cols_of(op.src)
    pairs = Window(rows, scaled(cols, _RUN * _per_pair(op.dst.type), _RUN))
    effects = lib.reaching(lib.reaching(effects, 0, pairs, pairs), 1, Window(rows, cols))
    # The pairs of one run cover the next runs. A row with a tail may first be copied to tmp.
    width = valid_of(op.src)[1] or 0
    outruns = not width % _RUN and width * op.src.type.element_bits // 8 > lib.REPEAT_BYTES
    effects = effects._replace(clobbers=(op.src, op.idx) * outruns)
    return lib.reaching(effects, 2, Window(rows, scaled(cols, _RUN, _RUN)))


def _sort_rules() -> list[Rule]:
    def runs(op: Any) -> int:
        return ceil_div(valid_of(op.op.src)[1] or 0, _RUN)

    def has_tail(op: Any) -> bool:
        cols = valid_of(op.op.src)[1]
        return cols is None or cols % _RUN > 0

    def sorts_last_runs(op: Any) -> bool:
        """The call takes the number of runs in its last instruction modulo 255 (TSort32.hpp)."""
        splits = runs(op) > _MAX_REPEATS or (op.arch is A5 and has_tail(op))
        return not (runs(op) and runs(op) % _MAX_REPEATS == 0 and splits)

    def row_bytes(op: Any) -> int:
        """Of a very long row, only the tail goes through the scratch tile."""
        cols = _RUN if runs(op) > _MAX_REPEATS else ceil_div(lib.at_most(op.op.src)[1], _RUN) * _RUN
        return int(cols * op.src.element_bits // 8)

    return [
        *(r.in_space("src idx tmp dst", "vec"), r.row_major("src idx tmp dst"), r.same_element("src dst")),
        *(r.elements("src", FLOATS), r.elements("idx", "i32")),
        r.needs(
            "8 bytes in a row of dst for each element of src, in whole runs of 32",
            lambda op: op.dst.cols >= runs(op) * _RUN * _per_pair(op.dst),
            contextual=True,
        ),
        r.needs("a number of runs that is no multiple of 255", sorts_last_runs, contextual=True),
        r.when(
            "with a tail",
            has_tail,
            r.holds_bytes("tmp", "a row of src in whole runs", row_bytes),
            lib.contiguous("tmp"),
        ),
        r.on(A3, r.holds_bytes("tmp", "the size of src", lambda op: op.src.nbytes)),
    ]


tile_op(
    "tsort32",
    "Sorts each 32 elements, falling, into pairs of a value and its index.",
    "src idx tmp? dst",
    scratch_on_a5=True,
    scratch=lambda op, arch: (
        scratch_tile(op.src.type.element, op.src.type.rows, ceil_div(op.src.type.cols, 32) * 32)
        if (valid_of(op.src)[1] or 1) % 32
        else None
    ),
    permits=Permit.ALL,
    refine=_sort_effects,
    stand_ins=lambda op, arch: lib.unsigned(op, "idx"),
    rules=_sort_rules,
)


def _merge_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """One source is merged in whole groups of four runs. Several go through `tmp`, in blocks (TMrgSort.hpp)."""
    if op.blockLen:
        effects = effects._replace(clobbers=(op.srcs[0],))
        cols, group = cols_of(op.srcs[0]), 4 * (constant_of(op.blockLen) or 0)
        if not group:
            return lib.reaching(effects, 0, Window(1, cols))
        merged = Window(1, scaled(Formula("floordiv", cols, group), group))
        return lib.reaching(effects, 0, merged, merged)
    effects = lib.reaching(effects, 0, Window(1, lib.in_blocks(cols_of(op.dst), op.dst.type)))
    if not op.option("exhausted"):
        return effects._replace(permits=Permit.RELOCATE | Permit.REORDER)
    return effects._replace(inner_flags=inner_flags("V>S"), permits=Permit.RELOCATE)  # it also sets the counts


def _merged_cols(op: Any) -> int:
    return int(max(sum(source.type.cols for source in op.srcs), op.dst.type.cols))


def _merge_rules() -> list[Rule]:
    tiles = "srcs tmp dst"
    return [
        *(r.in_space(tiles, "vec"), r.same_element(tiles), r.elements("dst", FLOATS), r.row_major(tiles)),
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
            "at most 255 groups of four runs",
            lambda op: (
                not (n := op.constant("blockLen")) or (valid_of(op.op.srcs[0])[1] or 0) // (4 * n) <= _MAX_REPEATS
            ),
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
    permits=Permit.ALL,
    refine=_merge_effects,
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
        is_column = idx.layout == "DN" and (idx.rows, idx.cols) == (src.rows, 1)
        return byte <= 1 and is_column and r.agree(idx.valid_rows, src.valid_rows)
    is_valid = r.agree(idx.valid_rows or None, idx.rows) and r.agree(idx.valid_cols, src.valid_cols)
    return byte == 3 or (idx.layout == "ND" and (idx.rows, idx.cols) == (3 - byte, src.cols) and is_valid)


tile_op(
    "thistogram",
    "A cumulative histogram of one byte of each row's elements.",
    "src idx:whole dst",
    options=(Option("byte", int, 1), Option("isMSB", bool)),
    permits=Permit.ALL,
    refine=lambda op, arch, effects: lib.reaching(effects, 0, *[Window(rows_of(op.src), _BINS)] * 2),
    stand_ins=lambda op, arch: lib.unsigned(op, "src idx dst"),
    cpp=lambda op, arch: f"THISTOGRAM<HistByte::BYTE_{_histogram_byte(op)}>($dst, $src, $idx)",
    rules=lambda: [
        r.needs(
            "byte and isMSB to agree",
            lambda op: "byte" not in op.op.properties or op.option("byte") == _histogram_byte(op),
        ),
        *(r.in_range("byte", 0, 3), r.only_on(A5), r.in_space("src idx dst", "vec"), r.laid_out("src dst", "ND")),
        *(r.elements("src", "i16 i32"), r.elements("idx", "i8"), r.elements("dst", "i32"), r.same_rows("src dst")),
        r.needs("idx to be a column for 16-bit elements, or a row for each higher byte, valid as src is", _filters_fit),
        r.needs(
            "dst to have 256 valid columns",
            lambda op: op.dst.cols >= 256 and r.at_least(op.dst.valid_cols or None, 256),
        ),
        r.needs(  # it takes that for the pitch (a5/THistogram.hpp)
            "dst to have exactly 256 columns, if src has several rows",
            lambda op: physical_type_of(op.op.dst).cols == _BINS or lib.at_most(op.op.src)[0] <= 1,
            contextual=True,
        ),
    ],
)
