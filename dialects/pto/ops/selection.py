"""Comparisons, and ops that choose between sources by a mask of packed bits or by where each is valid."""

from typing import Any

from xdsl.dialects.builtin import i32

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import CmpAttr
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects
from ptopass.dialects.pto.extents import Part, valid_in_either
from ptopass.dialects.pto.families import (
    SCALAR_STEPS,
    ceil_div,
    inner_flags,
    placeholder_on_a5,
    scratch_tile,
    tile_op,
    with_access,
)
from ptopass.dialects.pto.ops import vector_rules as v
from ptopass.dialects.pto.ops.memory import valid_of
from ptopass.dialects.pto.ops.vector_effects import (
    follows_dst,
    in_shape_of,
    in_steps,
    is_window,
    reading,
    row_bytes,
    valid_alike,
    vector_op,
)
from ptopass.dialects.pto.ops.vector_operands import with_unsigned_mask
from ptopass.dialects.pto.rules import A3, A5, FLOATS, NUMBERS
from ptopass.dialects.pto.tiles import BLOCK_BYTES
from ptopass.target import Arch, Pipe


def _partial_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 copies what only one source has in whole rows, valid or not (a2a3/TPartOp.hpp)."""
    if valid_alike(op.src0, op.dst) and valid_alike(op.src1, op.dst):
        return effects
    return reading(effects, lambda _: Part.WHOLE if arch is A3 else Part.SHAPE)


def _copies_only_its_own(op: Any) -> bool:
    """A copy of whole rows would overwrite the rest of the window's parent."""
    pairs = [("dst", "src0", "src1"), *[("dstIdx", "src0Idx", "src1Idx")] * op.op.name.startswith("pto.tpartarg")]
    return all(valid_alike(op.op.dst, source) for source in (op.op.src0, op.op.src1)) or not any(
        is_window(op.op.operand(dst)) and v.physical(op, dst).cols == v.physical(op, source).cols
        for dst, *sources in pairs
        for source in sources
    )


def _partial_rules(indexed: bool) -> list[Rule]:
    def covered(op: Any) -> bool:
        return all(all(map(r.at_least, v.known(op, "dst"), v.known(op, source))) for source in ("src0", "src1"))

    def one_is_whole(op: Any) -> bool:
        return any(all(map(r.agree, v.known(op, source), v.known(op, "dst"))) for source in ("src0", "src1"))

    def one_is_larger(op: Any) -> bool:
        first, second = v.known(op, "src0"), v.known(op, "src1")
        return 0 in first + second or all(map(r.at_least, first, second)) or all(map(r.at_least, second, first))

    tiles, indices = "src0 src1 dst", "src0Idx src1Idx dstIdx"
    rules = [
        *(r.in_space(tiles, "vec"), r.same_element(tiles), r.laid_out(tiles, "ND")),
        r.elements("dst", FLOATS) if indexed else r.elements("dst", NUMBERS, "i8 bf16"),
        v.in_context("no source's valid shape to exceed that of dst", covered),
        r.on(A5, v.in_context("one source to be valid wherever the other is", one_is_larger)),
        r.on(
            A3,
            *[v.signed("dst")] * (not indexed),
            v.in_context("one source to have the valid shape of dst", one_is_whole),
            v.in_context("dst not to be a window with the pitch of a source, if one is partial", _copies_only_its_own),
        ),
    ]
    pairs = (r.same_valid(f"{tile} {tile}Idx") for tile in tiles.split())
    more = [r.elements(indices, "i32"), r.same_element(indices), r.laid_out(indices, "ND"), *pairs] if indexed else []
    return [*rules, *more]


for _name, _what in (("add", "sum"), ("mul", "product"), ("max", "maximum"), ("min", "minimum")):
    vector_op(
        f"tpart{_name}",
        f"The {_what} where both sources are valid, and elsewhere the one that is.",
        "src0 src1 dst:some",
        _partial_effects,
        rules=lambda: _partial_rules(indexed=False),
    )
for _name in ("max", "min"):
    vector_op(
        f"tpartarg{_name}",
        f"`tpart{_name}`, which also picks each winner's index.",
        "src0 src1 src0Idx:some src1Idx:some dst:some dstIdx:write:some",
        _partial_effects,
        cpp=f"TPARTARG{_name.upper()}($dst, $src0, $src1, $dstIdx, $src0Idx, $src1Idx)",
        rules=lambda: _partial_rules(indexed=True),
    )


def _comparison_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """It goes by the first source's valid shape. For `ne`, A3 compares for `eq` and inverts whole rows (TCmp.hpp)."""
    first, *others = (access.value for access in effects.accesses[1:])
    cols = valid_of(first)[1]
    if cols is not None and cols % 8 == 0:
        effects = in_shape_of(first, effects, *others)
    else:
        effects = reading(effects, lambda tile: in_steps(valid_in_either(tile, first), 8))  # whole bytes of the mask
    return with_access(effects, 0, may=Part.WHOLE) if arch is A3 and op.option("cmpMode") == "ne" else effects


def _has_bit_for_each(mask: str, tile: str) -> Rule:
    def test(op: Any) -> bool:
        (rows, cols), bits = v.known(op, tile), getattr(op, mask)
        return r.at_least(bits.rows, rows) and row_bytes(bits) >= ceil_div(cols or 0, 8)

    return v.in_context(f"{mask} to have a bit for each valid element of {tile}, row by row", test)


def _comparison_rules(sources: str, dtypes: str, on_a5: str) -> list[Rule]:
    first = sources.split()[0]
    return [
        *(r.in_space(f"{sources} dst", "vec"), r.laid_out(f"{sources} dst", "ND"), r.elements(first, dtypes, on_a5)),
        *(r.same_rows(f"{first} dst"), _has_bit_for_each("dst", first)),
        r.when(
            "for 32-bit integers on A3",
            lambda op: op.arch is A3 and r.is_one_of(getattr(op, first), "i32"),
            v.signed(first),
            r.needs("cmpMode eq or ne (or a pto.tcvt to f32 first)", lambda op: op.option("cmpMode") in _EQUALITY),
        ),
        r.when(
            "for ne on A3",
            lambda op: op.arch is A3 and op.option("cmpMode") == "ne",
            v.in_context("dst not to be a window of some columns", lambda op: not is_window(op.op.dst)),
        ),
    ]


def _has_one_pitch(op: Any) -> bool:
    """a5/TCmp.hpp steps through each source with the pitch of the other for half of the repeats."""
    return v.physical(op, "src0").cols == v.physical(op, "src1").cols or v.largest(op, "src0")[0] <= 1


_COMPARISON, _EQUALITY = (Option("cmpMode", CmpAttr, "eq"),), ("eq", "ne")
vector_op(
    "tcmp",
    "Compares two tiles into a mask of packed bits.",
    "src0 src1 dst:some",
    _comparison_effects,
    forms=("ins($src0, $src1 {} : *) outs($dst : *)",),
    options=_COMPARISON,
    cpp="TCMP($dst, $src0, $src1, @cmpMode)",
    rules=lambda: [
        *(r.same_element("src0 src1"), r.elements("dst", "i8")),
        *_comparison_rules("src0 src1", "i32 f16 f32", "i8 i16 bf16"),
        r.on(A3, r.same_valid("src0 src1")),
        r.when(
            "for 32-bit elements on A5",
            lambda op: op.arch is A5 and op.src0.element_bits == 32,
            v.in_context("the rows of src0 and src1 to be equally far apart", _has_one_pitch),
        ),
    ],
)
vector_op(
    "tcmps",
    "Compares a tile with a scalar into a mask of packed bits.",
    "src scalar dst:some",
    _comparison_effects,
    forms=("ins($src, $scalar {} : *) outs($dst : *)",),
    options=_COMPARISON,
    cpp="TCMPS($dst, $src, $scalar, @cmpMode)",
    lower=with_unsigned_mask("dst"),
    rules=lambda: [r.elements("dst", "i8", "i16 i32 f16 bf16 f32"), *_comparison_rules("src", NUMBERS, "i8 bf16")],
)


def _is_masked_rightly_on_a5(op: Any) -> bool:
    """a5/TSel.hpp takes the mask's pitch in elements for one in bytes, and steps by 128 bits through 8-bit rows."""
    rows, cols = v.largest(op, "dst")
    return (op.mask.element_bits == 8 or rows <= 1) and (op.dst.element_bits > 8 or cols <= 256)


vector_op(
    "tsel",
    "`dst = mask ? src0 : src1`, with a mask of packed bits.",
    "mask:some src0 src1 tmp? dst",
    follows_dst,
    in_place="src0 src1",
    scratch=placeholder_on_a5(lambda op: scratch_tile(i32, 1, 16)),
    rules=lambda: [
        *(r.in_space("mask src0 src1 tmp dst", "vec"), r.same_element("src0 src1 dst")),
        *(r.laid_out("mask src0 src1 dst", "ND"), r.row_major("tmp")),
        *(r.elements("dst", f"{NUMBERS} bf16", "i8"), r.elements("mask", "i8 i16 i32")),
        _has_bit_for_each("mask", "dst"),
        r.on(A3, r.holds_bytes("tmp", "a bit for each element of a repeat", lambda op: 256 // op.dst.element_bits)),
        r.on(A5, v.in_context("a mask of i8, and at most 256 valid columns of i8", _is_masked_rightly_on_a5)),
    ],
)


def _unknown_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """For a call whose header is not known: it may touch all of its tiles, from the scalar pipe too."""
    accesses = tuple(access._replace(may=Part.WHOLE, must=Part.NOTHING) for access in effects.accesses)
    pipes = (Pipe.V, Pipe.S)
    return Effects(pipes, pipes, accesses, library_scratch=arch is A3, inner_flags=SCALAR_STEPS)


tile_op(
    "tpartsel",
    "`tsel` for tiles of different physical shapes. It needs a pto-isa that has `TPARTSEL`.",
    "mask src0 src1 tmp? dst",
    refine=_unknown_effects,
    scratch=placeholder_on_a5(lambda op: scratch_tile(i32, 1, 16)),
    rules=lambda: [
        *(r.in_space("mask src0 src1 tmp dst", "vec"), r.same_element("src0 src1 dst")),
        *(r.row_major("src0 src1 dst"), r.elements("dst", f"{NUMBERS} bf16", "i8"), _has_bit_for_each("mask", "dst")),
        *(r.elements("mask", "i8"), r.row_major("tmp"), r.on(A3, r.elements("tmp", "i32 f32"))),
    ],
)


def _scalar_selection_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """On A3 the scalar pipe stores the scalar in `tmp`, and no flag comes before that (a2a3/TSels.hpp)."""
    return effects._replace(starts=(Pipe.V, Pipe.S), inner_flags=inner_flags("S>V")) if arch is A3 else effects


def _part_scratch_from_result(op: Any) -> None:
    """The call is done with `tmp` before it writes, so it may be `dst`; but later passes want a tile of its own."""
    if op.tmp is op.dst:
        op.set_operand("tmp", None)


vector_op(
    "tsels",
    "`dst = mask ? src : scalar`, with a mask of packed bits.",
    "mask:some src tmp? scalar dst",
    *(follows_dst, _scalar_selection_effects),
    in_place="src",
    lower=_part_scratch_from_result,
    scratch=placeholder_on_a5(lambda op: scratch_tile(op.src.type.element, 1, 1)),
    rules=lambda: [
        *(r.in_space("mask src tmp dst", "vec"), r.same_element("src dst"), r.same_valid("src dst")),
        *(r.laid_out("mask src dst", "ND"), r.full_precision("mask"), _has_bit_for_each("mask", "dst")),
        *(r.on(A3, r.elements("dst", f"{NUMBERS} bf16")), r.on(A5, r.elements("dst", f"{NUMBERS} i8 i64"))),
        r.on(
            A3, r.same_element("tmp dst"), r.row_major("tmp"), r.holds_bytes("tmp", "one block", lambda _: BLOCK_BYTES)
        ),
    ],
)
