"""Ops within the vector buffer that make, pad, join or transpose tiles."""

from typing import Any

from ptopass.dialects.pto import library as lib
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Option, Retyped, Rule
from ptopass.dialects.pto.effects import Effects, Permit
from ptopass.dialects.pto.extents import Part, Window, cols_of, least, rows_of, scaled, total
from ptopass.dialects.pto.families import (
    ceil_div,
    ends_on_scalar_pipe,
    placeholder_on_a5,
    scalar_steps_on_a3,
    scratch_tile,
    spelling,
    tile_op,
)
from ptopass.dialects.pto.ops.memory import physical_type_of, same_place, valid_of
from ptopass.dialects.pto.queries import constant_of
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, NUMBERS
from ptopass.dialects.pto.tiles import Pad, TileType
from ptopass.target import Arch, Pipe, Space


def _fill_pipe(op: Any, arch: Arch) -> Pipe:
    return Pipe.MTE2 if op.dst.type.space is Space.MAT else Pipe.V


def _fill_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """In mat it ignores the valid shape (TExpandS.hpp)."""
    dst = op.dst.type
    if dst.space is Space.MAT or (dst.boxed and valid_of(op.dst) == (dst.rows, dst.cols)):
        return lib.reaching(effects, 0, Part.WHOLE, Part.WHOLE)
    return lib.reaching(effects, 0, Part.VALID, Part.VALID) if dst.boxed else effects


def _fill_stand_ins(op: Any, arch: Arch) -> dict[str, Retyped]:
    """A3 takes the valid rows for adjacent whenever the type gives their width (a2a3/TExpandS.hpp)."""
    if arch is A5 or op.dst.type.space is Space.MAT:
        return {}
    dst = physical_type_of(op.dst)
    has_gaps = dst.valid_cols not in (None, dst.cols) and 1 not in (dst.rows, dst.valid_rows)
    return {"dst": lib.with_run_time_shape(op, "dst")} if has_gaps else {}


tile_op(
    "texpands",
    "Fills a tile's valid region with a scalar, or in mat the whole tile.",
    "scalar dst",
    pipe=_fill_pipe,
    permits=Permit.ALL,
    refine=_fill_effects,
    stand_ins=_fill_stand_ins,
    rules=lambda: [
        *(r.in_space("dst", "vec mat"), r.same_element("scalar dst"), r.elements("dst", f"{NUMBERS} bf16", "i8")),
        r.when("in vec on A3", lambda op: op.arch is A3 and op.dst.space is Space.VEC, r.row_major("dst")),
        r.when("in mat", lambda op: op.dst.space is Space.MAT, lib.contiguous("dst")),
    ],
)


def _sequence_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    row = Window(1, cols_of(op.dst))
    effects = lib.reaching(effects, 0, row, row)
    return scalar_steps_on_a3(op, arch, effects) if op.tmp else effects


def _sequence_stand_ins(op: Any, arch: Arch) -> dict[str, Retyped]:
    """The call takes only a tile of one row."""
    return {"dst": lib.retyped(op, "dst", rows=1, valid_rows=1)} if physical_type_of(op.dst).rows > 1 else {}


def _sequence_cpp(op: Any, arch: Arch) -> str:
    """With a tmp it is a vector op to the flags around it, but the library's vector forms need care.

    A3's overruns the documented scratch, leaves the mask changed and negates when descending (a2a3/TCI.hpp), so the
    scalar form stands in for it. A5's runs on for a width of 0 (a5/Tci.hpp), and the CPU simulator lacks it.
    """
    plain = f"TCI<^dst, ^start, {op.option('descending'):d}>($dst, $start)"
    if op.tmp is None:
        return plain
    if arch is A3:
        return f"{lib.handshake(Pipe.V, Pipe.S)}; {plain}; {lib.handshake(Pipe.S, Pipe.V)}"
    vector = f"TCI<^dst, ^tmp, ^start, {op.option('descending'):d}>($dst, $start, $tmp)"
    return f"#if defined(__CPU_SIM); {plain}; #else; {lib.unless_empty(op, 'dst', 1)}{vector}; #endif"


tile_op(
    "tci",
    "Fills the first row with consecutive integers from `start`; on the scalar pipe unless it has a `tmp`.",
    "start:scalar tmp? dst",
    options=(Option("descending", bool, False),),
    pipe=lambda op, arch: Pipe.V if op.tmp else Pipe.S,
    permits=Permit.ALL,
    refine=_sequence_effects,
    stand_ins=_sequence_stand_ins,
    cpp=_sequence_cpp,
    rules=lambda: [
        *(r.in_space("tmp dst", "vec"), r.elements("dst", "i16 i32"), r.same_element("start dst")),
        *(r.needs("dst to have more than one column", lambda op: op.dst.cols > 1), r.laid_out("dst", "ND")),
        r.on(
            A3,
            *(r.elements("tmp", "i32 f32"), r.laid_out("tmp", "ND")),
            r.holds_bytes("tmp", "768 bytes, or 1,792 for i16", lambda op: 768 if op.dst.element_bits == 32 else 1792),
        ),
    ],
)


def _triangle_overruns(op: Any, arch: Arch) -> bool:
    """Where the diagonal leaves a row, A5 goes on to the end of the repeat (a5/TTri.hpp)."""
    cols, diagonal = valid_of(op.dst)[1], constant_of(op.diagonal)
    if arch is A3 or cols is None:
        return arch is A5
    return bool(cols % lib.per_repeat(op.dst.type)) and (diagonal is None or lib.at_most(op.dst)[0] + diagonal > cols)


def _triangle_stand_ins(op: Any, arch: Arch) -> dict[str, Retyped]:
    """The rows that the diagonal has not left. The others are all alike, and a fill makes them."""
    if not _triangle_overruns(op, arch):
        return {}
    rows, crossed = f"(int64_t){lib.valid_text('dst', 0)}", f"(int64_t){lib.valid_text('dst', 1)} - $diagonal:int64_t"
    top = f"{crossed} < 0 ? 0 : {crossed} < {rows} ? {crossed} : {rows}"
    return {"dst": lib.with_run_time_shape(op, "dst")._replace(rows=top)}


def _triangle_cpp(op: Any, arch: Arch) -> str:
    fill = f"TEXPANDS($dst:own, ({op.dst.type.scalar.cpp}){1 - op.option('upperOrLower')}); "
    return fill * _triangle_overruns(op, arch) + "TTRI<^dst, @upperOrLower>($dst, $diagonal)"


tile_op(
    "ttri",
    "Ones on and below a diagonal, or with `upperOrLower = 1` on and above it, and zeros elsewhere.",
    "diagonal:index dst",
    forms=("ins($diagonal {} : *) outs($dst : *)",),
    options=(Option("upperOrLower", int, 0),),
    permits=Permit.ALL,
    stand_ins=_triangle_stand_ins,
    cpp=_triangle_cpp,
    rules=lambda: [
        *(r.in_space("dst", "vec"), r.laid_out("dst", "ND"), r.elements("dst", NUMBERS, "i8 bf16")),
        r.in_range("upperOrLower", 0, 1),
    ],
)
_WORDS = "key0 key1 counter0 counter1 counter2 counter3"
tile_op(
    "trandom",
    "Fills a tile with random bits from a key and a counter.",
    " ".join(f"{word}:index" for word in _WORDS.split()) + " dst",
    options=(Option("rounds", int, 10),),
    permits=Permit.ALL,
    cpp="TRANDOM<@rounds>($dst, $key0:key, $counter0:counter)",
    rules=lambda: [
        *(r.only_on(A5), r.in_space("dst", "vec"), r.laid_out("dst", "ND"), r.elements(f"{_WORDS} dst", "i32")),
        r.needs("7 or 10 rounds", lambda op: op.option("rounds") in (7, 10)),
    ],
)


def _expands(op: Any) -> bool:
    src, dst = physical_type_of(op.src), physical_type_of(op.dst)
    return (src.rows, src.cols) != (dst.rows, dst.cols)


def _note_padding_in_place(op: Any) -> None:
    """pto-isa has a call of its own for that, so from here on the two tiles must stay together, or else apart."""
    if op.dst.type.space is Space.VEC and not _expands(op) and same_place(op.src, op.dst):
        op.set_option("inPlace", True)


def _padding_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """It pads whole rows, as many as `dst` has valid; on A3 none if `dst` has no valid column (TFillPad.hpp)."""
    dst = op.dst.type
    if dst.space is Space.MAT:
        return lib.reaching(effects, 0, Part.WHOLE)._replace(tied=op.src, in_place=(op.src,))  # it only pads
    if op.option("inPlace"):
        effects = effects._replace(tied=op.src, in_place=(op.src,))
    if valid_of(op.dst) != (dst.rows, dst.cols):
        rows = rows_of(op.dst) if arch is A5 else least(rows_of(op.dst), scaled(cols_of(op.dst), dst.rows))
        effects = lib.reaching(effects, 0, Part.WHOLE, Window(rows, dst.cols))
    return ends_on_scalar_pipe(effects) if arch is A3 and dst.element_bits == 8 else effects


def _padding_stand_ins(op: Any, arch: Arch) -> dict[str, Retyped]:
    """A3 takes a source with the same pad value to be padded to the end of its block already (a2a3/TFillPad.hpp).

    A5 runs on if the source has more valid rows than `dst` (a5/TFillPad.hpp).
    """
    if op.src.type.space is not Space.VEC:
        return {}
    if arch is A3:
        return {"src": lib.retyped(op, "src", pad=Pad.Null)} if op.src.type.pad == op.dst.type.pad else {}
    if (valid_of(op.dst)[0] or 0) >= lib.at_most(op.src)[0]:
        return {}
    own, limit = (f"(int64_t){lib.valid_text(name, 0)}" for name in ("src", "dst"))
    return {"src": lib.with_run_time_shape(op, "src")._replace(rows=f"{own} < {limit} ? {own} : {limit}")}


def _pads_every_row(op: Any) -> bool:
    """A3 pads the last valid block of no more than twice 255 rows (a2a3/TFillPad.hpp)."""
    rows, cols = valid_of(op.op.src)
    return (rows or 0) <= 510 or (cols is not None and cols % lib.per_block(op.src) == 0)


def _padding_rules() -> list[Rule]:
    def is_no_smaller(op: Any) -> bool:
        src, dst = map(physical_type_of, (op.op.src, op.op.dst))
        return dst.rows >= src.rows and dst.cols >= src.cols

    return [
        r.needs("no 'mode', which follows from shapes and addresses", lambda op: "mode" not in op.op.attributes, True),
        *(r.in_space("src dst", "vec mat"), r.same_width("src dst")),
        r.needs("elements of at most 32 bits", lambda op: op.dst.element_bits <= 32),
        lib.contiguous("dst"),
        r.needs("dst to be no smaller than src, or than the tile that src is a window of", is_no_smaller, True),
        r.needs(
            "src and dst to have the same type in mat",
            lambda op: Space.MAT not in (op.src.space, op.dst.space) or op.src == op.dst,
        ),
        r.needs("dst to have a pad value", lambda op: op.dst.pad),
        r.when(
            "with padValue",
            lambda op: op.option("padValue"),
            r.in_space("dst", "mat"),
            r.needs("it to be the pad of dst", lambda op: op.option("padValue") == op.dst.pad.name.lower()),
        ),
        r.when(
            "in mat",
            lambda op: op.dst.space is Space.MAT,
            *(r.laid_out("dst", "NZ"), r.needs("the pad value zero", lambda op: op.dst.pad is Pad.Zero)),
        ),
        r.when(
            "in vec",
            lambda op: op.dst.space is Space.VEC,
            r.laid_out("src dst", "ND"),
            r.on(A3, r.needs("at most 510 valid rows, unless they end on 32 bytes", _pads_every_row, True)),
        ),
    ]


def _padding_cpp(op: Any, arch: Arch) -> str:
    mode = "TFillPadMode::Expand" if _expands(op) else "TFillPadMode::InPlace" * op.option("inPlace")
    return f"TFILLPAD<{'^dst, @padValue' if op.option('padValue') else mode}>($dst, $src)"


tile_op(
    "tfillpad",
    "Copies the valid region of `src`, and fills the rest of the valid rows of `dst` with the pad value of its type.",
    "src dst:whole",
    options=(
        Option("padValue", enum("pad_value", "null zero max min", "PadValue::", dotted=True)),
        Option("inPlace", bool, False),
    ),
    pipe=_fill_pipe,
    permits=Permit.ALL,
    refine=_padding_effects,
    lower=_note_padding_in_place,
    stand_ins=_padding_stand_ins,
    cpp=_padding_cpp,
    rules=_padding_rules,
)
spelling("tfillpad_expand", "tfillpad", "src dst")
spelling("tfillpad_inplace", "tfillpad", "src dst")


def _concat_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The rows are those of `dst` and the columns those of the sources; A3 copies whole blocks (TConcat.hpp)."""
    rows, cols, dst = rows_of(op.dst), total(cols_of(op.src0), cols_of(op.src1)), op.dst.type
    may = Window(rows, lib.in_blocks(cols, dst) if arch is A3 else cols)
    effects = lib.reaching(effects, 0, may, Window(rows, cols))
    for index, source in enumerate((op.src0, op.src1), 1):
        effects = lib.reaching(effects, index, Window(rows, cols_of(source)))
    first = valid_of(op.src0)[1]
    if first and valid_of(op.src1)[1] and valid_of(op.dst)[0] and not same_place(op.src0, op.src1):
        effects = effects._replace(clobbers=(op.src1,))
    aligned = first is not None and first % lib.per_block(dst) == 0
    return effects if aligned or arch is A5 else ends_on_scalar_pipe(effects, "V>S MTE2>S")


def _concat_rules(tiles: str) -> list[Rule]:
    data = "src0 src1 dst"
    return [
        *(r.in_space(tiles, "vec"), r.same_element(data), r.elements("dst", ALL_NUMBERS), r.same_rows(tiles)),
        r.laid_out(data, "ND"),
        # The second source is scattered by indices as wide as its elements (a5/TConcat.hpp).
        r.on(A5, r.row_major(tiles), lib.fits_index("dst", lambda op: op.dst.element_bits)),
    ]


tile_op(
    "tconcat",
    "Puts the valid columns of two tiles side by side.",
    "src0 src1 dst",
    permits=Permit.ALL,
    refine=_concat_effects,
    rules=lambda: [
        *_concat_rules("src0 src1 dst"),
        r.needs(
            "room in dst for both",
            lambda op: (valid_of(op.op.src0)[1] or 0) + (valid_of(op.op.src1)[1] or 0) <= op.dst.cols,
            contextual=True,
        ),
    ],
)


def _indexed_concat_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 reads the lengths on the scalar pipe, and moves unaligned rows there too (a2a3/TConcat.hpp)."""
    effects = lib.reaching(effects, 0, Part.WHOLE)
    if arch is A5:
        return effects
    return ends_on_scalar_pipe(effects, "V>S S>V MTE2>S S>MTE3")._replace(starts=(Pipe.V, Pipe.S))


tile_op(
    "tconcatidx",
    "`tconcat`, with the length of each row of each source in an index tile.",
    "src0:whole src1:whole src0Idx:some src1Idx:some dst:some",
    permits=Permit.RELOCATE | Permit.REORDER,
    refine=_indexed_concat_effects,
    cpp="TCONCAT($dst, $src0, $src1, $src0Idx, $src1Idx)",
    rules=lambda: [
        *_concat_rules("src0 src1 src0Idx src1Idx dst"),
        *(r.same_element("src0Idx src1Idx"), r.elements("src0Idx", "i8 i16 i32")),
        r.needs("a valid column of lengths", lambda op: 0 not in (op.src0Idx.valid_cols, op.src1Idx.valid_cols)),
    ],
)


def _box_rows(tile: TileType) -> int:
    return 32 if tile.element_bits == 8 else 16


def _transposed_scratch(tile: TileType, rows: int, cols: int) -> TileType:
    """It holds the result, whose rows are padded to whole boxes."""
    return scratch_tile(tile.element, ceil_div(rows, _box_rows(tile)) * _box_rows(tile), cols)


def _transposes_through_scratch(op: Any) -> bool:
    """On A3. Otherwise the scalar pipe moves each element (a2a3/TTrans.hpp)."""
    dst = physical_type_of(op.dst)
    return dst.row_major and dst.cols % _box_rows(dst) == 0


def _transpose_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """It goes as far as `src` is valid, and from the scratch tile it copies whole blocks (TTrans.hpp)."""
    rows, cols = cols_of(op.src), rows_of(op.src)
    if arch is A3 and _transposes_through_scratch(op):
        effects = lib.reaching(effects, 0, Window(rows, lib.in_blocks(cols, op.dst.type)), Window(rows, cols))
        return effects._replace(in_place=(op.src,))
    effects = lib.reaching(effects, 0, Window(rows, cols), Window(rows, cols))
    same_pitch = physical_type_of(op.src).strides == physical_type_of(op.dst).strides
    if same_pitch and all((extent or 0) > 1 for extent in valid_of(op.src)):
        effects = effects._replace(clobbers=(op.src,))
    return scalar_steps_on_a3(op, arch, effects)


def _transpose_cpp(op: Any, arch: Arch) -> str:
    """A5 runs on if the side that it cuts into repeats is empty (a5/TTrans.hpp)."""
    src = physical_type_of(op.src)
    return lib.unless_empty(op, "src", int(src.rows < src.cols)) * (arch is A5) + "TTRANS($dst, $src, $tmp)"


def _transpose_rules() -> list[Rule]:
    def has_room(op: Any) -> bool:
        rows, cols = valid_of(op.op.src)
        return r.at_least(op.dst.rows, cols) and r.at_least(op.dst.cols, rows)

    def scratch_bytes(op: Any) -> int:
        return int(max(_transposed_scratch(op.src, *lib.at_most(op.op.src)).nbytes, op.src.nbytes))

    def indexed(name: str, text: str, is_wide: bool) -> Rule:
        def test(op: Any) -> bool:
            src = physical_type_of(op.op.src)
            return (src.rows < src.cols) == is_wide

        return r.when(text, test, lib.fits_index(name, lambda op: max(op.src.element_bits, 16)))

    scratch = r.holds_bytes("tmp", "the size of src, and its valid region in whole boxes", scratch_bytes)
    return [
        *(r.in_space("src tmp dst", "vec"), r.same_element("src tmp dst"), r.elements("src", ALL_NUMBERS)),
        *(r.laid_out("src", "ND"), r.needs("room in dst for the valid region of src, transposed", has_room, True)),
        r.when("unless dst is a column on A3", lambda op: op.arch is A5 or op.dst.cols > 1, r.laid_out("dst", "ND")),
        r.when(
            "on A3, where the rows of dst are whole boxes,",
            lambda op: op.arch is A3 and _transposes_through_scratch(op.op),
            *(scratch, lib.contiguous("tmp")),
        ),
        r.on(A5, indexed("dst", "for a wide src", True), indexed("src", "for a tall src", False)),
    ]


tile_op(
    "ttrans",
    "Transposes the valid region of `src`.",
    "src tmp? dst",
    permits=Permit.ALL,
    refine=_transpose_effects,
    scratch_on_a5=True,
    scratch=placeholder_on_a5(lambda op: _transposed_scratch(op.src.type, op.src.type.rows, op.src.type.cols)),
    cpp=_transpose_cpp,
    rules=_transpose_rules,
)
