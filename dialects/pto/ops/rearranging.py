"""Ops within the vector buffer that make, pad, join or transpose tiles."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects, Permit
from ptopass.dialects.pto.extents import Part, Window, cols_of, rows_of, scaled
from ptopass.dialects.pto.families import (
    ceil_div,
    ends_on_scalar_pipe,
    partly_written,
    placeholder_on_a5,
    scalar_steps_on_a3,
    scratch_tile,
    spelling,
    tile_op,
    touching,
    with_access,
)
from ptopass.dialects.pto.ops.memory import same_place, valid_of
from ptopass.dialects.pto.rules import A3, A5, ALL_NUMBERS, NUMBERS
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.target import Arch, Pipe, Space


def _fill_pipe(op: Any, arch: Arch) -> Pipe:
    return Pipe.MTE2 if op.dst.type.space is Space.MAT else Pipe.V


def _fill_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """In mat it ignores the valid shape (TExpandS.hpp)."""
    return touching(effects, 0, Part.WHOLE) if op.dst.type.space is Space.MAT else effects


tile_op(
    "texpands",
    "Fills a tile's valid region with a scalar, or in mat the whole tile.",
    "scalar dst",
    pipe=_fill_pipe,
    permits=Permit.ALL,
    refine=_fill_effects,
    rules=lambda: [
        *(r.in_space("dst", "vec mat"), r.same_element("scalar dst"), r.elements("dst", f"{NUMBERS} bf16", "i8")),
        r.when("in vec on A3", lambda op: op.arch is A3 and op.dst.space is Space.VEC, r.row_major("dst")),
    ],
)


def handshake(source: Pipe, sink: Pipe) -> str:
    """The C++ of an inner flag."""
    return "; ".join(f"{verb}_flag(PIPE_{source.name}, PIPE_{sink.name}, EVENT_ID0)" for verb in ("set", "wait"))


def _unless_empty(op: Any, name: str, *axes: int) -> str:
    """What to put before a call that would run on if one of these valid extents were 0."""
    known = valid_of(op.operand(name))
    tests = [f"${name}.GetValid{('Row', 'Col')[axis]}() > 0" for axis in axes if not known[axis]]
    return f"if ({' && '.join(tests)}) " if tests else ""


def _sequence_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    effects = touching(effects, 0, Window(1, cols_of(op.dst)))
    return scalar_steps_on_a3(op, arch, effects) if op.tmp else effects


def _sequence_cpp(op: Any, arch: Arch) -> str:
    """With a tmp it is a vector op to the flags around it, but the library's vector forms need care.

    A3's overruns the documented scratch, leaves the mask changed and negates when descending (a2a3/TCI.hpp), so the
    scalar form stands in for it. A5's runs on for a width of 0 (a5/Tci.hpp), and the CPU simulator lacks it.
    """
    plain = f"TCI<^dst, ^start, {op.option('descending'):d}>($dst, $start)"
    if op.tmp is None:
        return plain
    if arch is A3:
        return f"{handshake(Pipe.V, Pipe.S)}; {plain}; {handshake(Pipe.S, Pipe.V)}"
    vector = f"TCI<^dst, ^tmp, ^start, {op.option('descending'):d}>($dst, $start, $tmp)"
    return f"#if defined(__CPU_SIM); {plain}; #else; {_unless_empty(op, 'dst', 1)}{vector}; #endif"


tile_op(
    "tci",
    "Fills the first row with consecutive integers from `start`; on the scalar pipe unless it has a `tmp`.",
    "start:scalar tmp? dst",
    options=(Option("descending", bool, False),),
    pipe=lambda op, arch: Pipe.V if op.tmp else Pipe.S,
    permits=Permit.ALL,
    refine=_sequence_effects,
    cpp=_sequence_cpp,
    rules=lambda: [
        *(r.in_space("tmp dst", "vec"), r.elements("dst", "i16 i32"), r.same_element("start dst")),
        r.needs("dst to have more than one column", lambda op: op.dst.cols > 1),
    ],
)
tile_op(
    "ttri",
    "Ones on and below a diagonal, or with `upperOrLower = 1` on and above it, and zeros elsewhere.",
    "diagonal:index dst",
    forms=("ins($diagonal {} : *) outs($dst : *)",),
    options=(Option("upperOrLower", int, 0),),
    cpp="TTRI<^dst, @upperOrLower>($dst, $diagonal)",
    rules=lambda: [
        *(r.in_space("dst", "vec"), r.row_major("dst"), r.elements("dst", NUMBERS, "i8 bf16")),
        r.in_range("upperOrLower", 0, 1),
    ],
)
_WORDS = "key0 key1 counter0 counter1 counter2 counter3"
tile_op(
    "trandom",
    "Fills a tile with random bits from a key and a counter.",
    " ".join(f"{word}:index" for word in _WORDS.split()) + " dst",
    options=(Option("rounds", int, 10),),
    cpp="TRANDOM<@rounds>($dst, $key0:key, $counter0:counter)",
    rules=lambda: [
        *(r.only_on(A5), r.in_space("dst", "vec"), r.row_major("dst"), r.elements(f"{_WORDS} dst", "i32")),
        r.needs("7 or 10 rounds", lambda op: op.option("rounds") in (7, 10)),
    ],
)


def _expands(src: TileType, dst: TileType) -> bool:
    return (src.rows, src.cols) != (dst.rows, dst.cols)


def _note_padding_in_place(op: Any) -> None:
    """pto-isa has a call of its own for that, so from here on the two tiles must stay together, or else apart."""
    if op.dst.type.space is Space.VEC and not _expands(op.src.type, op.dst.type) and same_place(op.src, op.dst):
        op.set_option("inPlace", True)


def _padding_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if op.dst.type.space is Space.MAT:
        return partly_written(effects)._replace(tied=op.src, in_place=(op.src,))  # it only pads
    if op.option("inPlace"):
        effects = effects._replace(tied=op.src, in_place=(op.src,))
    if any(
        extent not in (None, whole)
        for extent, whole in zip(valid_of(op.dst), (op.dst.type.rows, op.dst.type.cols), strict=True)
    ):
        effects = partly_written(effects)  # it pads only as far as dst is valid
    return ends_on_scalar_pipe(effects) if arch is A3 and op.dst.type.element_bits == 8 else effects


def _padding_cpp(op: Any, arch: Arch) -> str:
    mode = (
        "TFillPadMode::Expand" if _expands(op.src.type, op.dst.type) else "TFillPadMode::InPlace" * op.option("inPlace")
    )
    return f"TFILLPAD<{'^dst, @padValue' if op.option('padValue') else mode}>($dst, $src)"


tile_op(
    "tfillpad",
    "Copies the valid region of `src`, and fills the rest of `dst` with the pad value of its type.",
    "src dst:whole",
    options=(
        Option("padValue", enum("pad_value", "null zero max min", "PadValue::", dotted=True)),
        Option("inPlace", bool, False),
    ),
    pipe=_fill_pipe,
    refine=_padding_effects,
    lower=_note_padding_in_place,
    cpp=_padding_cpp,
    rules=lambda: [
        r.needs("no 'mode', which follows from shapes and addresses", lambda op: "mode" not in op.op.attributes, True),
        *(r.in_space("src dst", "vec mat"), r.same_width("src dst")),
        r.needs("elements of at most 32 bits", lambda op: op.dst.element_bits <= 32),
        r.needs("dst to be no smaller than src", lambda op: op.dst.rows >= op.src.rows and op.dst.cols >= op.src.cols),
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
    ],
)
spelling("tfillpad_expand", "tfillpad", "src dst")
spelling("tfillpad_inplace", "tfillpad", "src dst")


def _concat_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    first, second, whole = (valid_of(tile)[1] for tile in (op.src0, op.src1, op.dst))
    if first is None or second is None or first + second != whole:
        effects = partly_written(effects)
    aligned = first is not None and first * op.src0.type.element_bits % (8 * BLOCK_BYTES) == 0
    return effects if aligned or arch is A5 else ends_on_scalar_pipe(effects, "V>S MTE2>S")


def _concat_rules(tiles: str) -> list[Rule]:
    data = "src0 src1 dst"
    return [
        r.in_space(tiles, "vec"),
        r.same_element(data),
        r.elements("dst", ALL_NUMBERS),
        r.same_rows(tiles),
        r.on(A5, r.row_major(tiles)),
    ]


tile_op(
    "tconcat",
    "Puts the valid columns of two tiles side by side.",
    "src0 src1 dst",
    refine=_concat_effects,
    rules=lambda: [
        *_concat_rules("src0 src1 dst"),
        r.needs(
            "room in dst for both", lambda op: (op.src0.valid_cols or 0) + (op.src1.valid_cols or 0) <= op.dst.cols
        ),
    ],
)
tile_op(
    "tconcatidx",
    "`tconcat`, with the length of each row of each source in an index tile.",
    "src0:some src1:some src0Idx src1Idx dst:some",
    # A3 reads the lengths on the scalar pipe, and moves unaligned rows there too.
    refine=lambda op, arch, effects: (
        effects if arch is A5 else ends_on_scalar_pipe(effects, "V>S S>V MTE2>S")._replace(starts=(Pipe.V, Pipe.S))
    ),
    cpp="TCONCAT($dst, $src0, $src1, $src0Idx, $src1Idx)",
    rules=lambda: [
        *_concat_rules("src0 src1 src0Idx src1Idx dst"),
        *(r.same_element("src0Idx src1Idx"), r.elements("src0Idx", "i8 i16 i32")),
    ],
)


def _box_rows(tile: TileType) -> int:
    return 32 if tile.element_bits == 8 else 16


def _transposed_scratch(src: TileType) -> TileType:
    """It holds the result, whose rows are padded to whole boxes."""
    return scratch_tile(src.element, ceil_div(src.rows, _box_rows(src)) * _box_rows(src), src.cols)


def _transposes_through_scratch(src: TileType, dst: TileType) -> bool:
    return dst.cols % _box_rows(src) == 0 and src.cols * src.element_bits <= 255 * 8 * BLOCK_BYTES


def _transpose_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """It goes as far as `src` is valid, and A3's vector form copies whole blocks (TTrans.hpp)."""
    rows, cols = cols_of(op.src), rows_of(op.src)
    block = BLOCK_BYTES * 8 // op.src.type.element_bits if arch is A3 else 1
    effects = with_access(effects, 0, may=Window(rows, scaled(cols, block, block)), must=Window(rows, cols))
    return scalar_steps_on_a3(op, arch, effects)


tile_op(
    "ttrans",
    "Transposes the valid region of `src`.",
    "src tmp? dst",
    permits=Permit.ALL,
    refine=_transpose_effects,
    scratch_on_a5=True,
    scratch=placeholder_on_a5(lambda op: _transposed_scratch(op.src.type)),
    rules=lambda: [
        *(r.in_space("src tmp dst", "vec"), r.same_element("src tmp dst"), r.elements("src", ALL_NUMBERS)),
        r.on(
            A3,
            r.row_major("src"),
            r.holds_bytes(
                "tmp",
                "the size of src",
                lambda op: op.src.nbytes if _transposes_through_scratch(op.src, op.dst) else BLOCK_BYTES,
            ),
        ),
    ],
)
