"""Ops that compute each element of the destination from the same element of their sources."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import i8, i32

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import CmpAttr
from ptopass.dialects.pto.definition import OPS, Option, PtoOp, Rule
from ptopass.dialects.pto.effects import Effects
from ptopass.dialects.pto.families import (
    ceil_div,
    ends_on_scalar_pipe,
    inner_flags,
    overwriting,
    placeholder_on_a5,
    scalar_steps_on_a3,
    scratch_like,
    scratch_tile,
    tile_op,
)
from ptopass.dialects.pto.ops.memory import same_place
from ptopass.dialects.pto.rules import A3, A5, FLOATS, NUMBERS
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.dialects.pto.types import scalar_of
from ptopass.target import Arch

INTEGERS = "i8 i16 i32"
More = Callable[[], list[Rule]]


def _elementwise(
    name: str, summary: str, signature: str, dtypes: str, on_a5: str = "", more: More = list, **fields: Any
) -> None:
    """Its tiles are in vec, with one element type and valid shape; each source may be the destination."""
    sources = [word for word in signature.split() if word not in ("scalar", "tmp?", "dst") and ":" not in word]
    tiles = " ".join([*sources, "dst"])
    any_order = fields.pop("any_order", False)

    def rules() -> list[Rule]:
        shared = [r.in_space(f"{tiles} tmp" if "tmp?" in signature else tiles, "vec"), r.same_element(tiles)]
        order = [] if any_order else [r.row_major(tiles)]
        return [*shared, r.elements("dst", dtypes, on_a5), *order, r.same_valid(tiles), *more()]

    fields.setdefault("in_place", " ".join(sources))
    tile_op(name, summary, signature, rules=rules, **fields)


def _unary(name: str, summary: str, dtypes: str, on_a5: str = "", **fields: Any) -> None:
    _elementwise(name, summary, "src dst", dtypes, on_a5, **fields)


def _binary(name: str, summary: str, dtypes: str, on_a5: str = "", **fields: Any) -> None:
    _elementwise(name, summary, f"src0 src1{' tmp?' * ('scratch' in fields)} dst", dtypes, on_a5, **fields)


def _with_scalar(name: str, summary: str, dtypes: str, on_a5: str = "", **fields: Any) -> None:
    signature = f"src scalar{' tmp?' * ('scratch' in fields)} dst"
    fields.setdefault("any_order", True)
    _elementwise(name, summary, signature, dtypes, on_a5, **fields)


def _scratch_rules(text: str, least: Callable[[Any], int], *more: Rule) -> list[Rule]:
    return [r.on(A3, r.same_element("tmp dst"), r.row_major("tmp"), r.holds_bytes("tmp", text, least), *more)]


def _row_bytes(tile: TileType) -> int:
    return tile.cols * tile.element_bits // 8


def _scalar_is_element() -> list[Rule]:
    return [r.same_element("scalar dst")]


def _apart() -> list[Rule]:
    return [r.distinct("src dst")]


_unary("tabs", "`dst = |src|`", FLOATS, "i8 i16 i32")
_unary("tneg", "`dst = -src`", NUMBERS, "i8 bf16", any_order=True)
_unary("tnot", "`dst = ~src`", "i16", "i8 i32")
_unary("trelu", "`dst = max(src, 0)`", "i32 f16 f32")
_unary("texp", "`dst = exp(src)`", FLOATS, precision="exp")
_unary("tlog", "`dst = ln(src)`", FLOATS, precision="log")
_unary("tsqrt", "`dst = sqrt(src)`", FLOATS, precision="sqrt")
_unary("trecip", "`dst = 1 / src`", FLOATS, precision="recip", in_place="", more=lambda: [r.on(A3, *_apart())])
_elementwise(
    "trsqrt",
    "`dst = 1 / sqrt(src)`, more precisely with a `tmp`.",
    "src dst tmp?",
    FLOATS,
    precision="rsqrt",
    in_place="",
    scratch_on_a5=True,
    more=lambda: [
        r.row_major("tmp"),
        r.needs("a tmp for high precision", lambda op: op.tmp or op.option("precisionType") == "default"),
    ],
)

for _name, _formula in (
    ("add", "{} + {}"),
    ("sub", "{} - {}"),
    ("mul", "{} * {}"),
    ("max", "max({}, {})"),
    ("min", "min({}, {})"),
):
    _binary(f"t{_name}", f"`dst = {_formula.format('src0', 'src1')}`", NUMBERS, "bf16" if _name == "mul" else "i8 bf16")
    _with_scalar(f"t{_name}s", f"`dst = {_formula.format('src', 'scalar')}`", NUMBERS, "i8 bf16")

_binary("tdiv", "`dst = src0 / src1`", FLOATS, "i16 i32", precision="div")
_binary("tfmod", "The remainder of `src0 / src1`, with the sign of `src0`.", NUMBERS, precision="fmod", in_place="")
_with_scalar(
    "tfmods",
    "The remainder of `src / scalar`, with the sign of `src`.",
    NUMBERS,
    "bf16",
    in_place="",
    any_order=False,
    more=_scalar_is_element,
)
_with_scalar("tlrelu", "`dst = src > 0 ? src : src * scalar`", FLOATS)


def _dividend_is_tile(op: PtoOp) -> bool:
    return isinstance(op.type_of("src"), TileType)


def _division_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if op.dst.type.scalar.is_float:
        # A3 divides a scalar by first filling the destination with it.
        in_place = _dividend_is_tile(op) or arch is A5
        return effects._replace(in_place=(effects.accesses[1].value,) * in_place)
    effects = effects._replace(in_place=(effects.accesses[1].value,))
    return scalar_steps_on_a3(op, arch, effects) if arch is A3 else ends_on_scalar_pipe(effects)


def _division_rules() -> list[Rule]:
    def with_tile(tile: str, other: str) -> Rule:
        tiles = f"{tile} dst"
        return r.when(
            f"with a tile as {tile}",
            lambda op: isinstance(getattr(op, tile), TileType),
            r.needs(f"{other} to be a scalar", lambda op: scalar_of(getattr(op, other))),
            *(r.in_space(tiles, "vec"), r.same_element(tiles), r.same_valid(tiles)),
        )

    return [
        r.needs("a tile and a scalar", lambda op: isinstance(op.src, TileType) or isinstance(op.scalar, TileType)),
        with_tile("src", "scalar"),
        with_tile("scalar", "src"),
        r.elements("dst", NUMBERS, "i8"),
    ]


tile_op(
    "tdivs",
    "A tile divided by a scalar or, with the scalar first, a scalar by a tile; integers on the scalar pipe.",
    "src:any scalar:any dst",
    precision="div",
    refine=_division_effects,
    rules=_division_rules,
)


def _remainder_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 turns integer sources into floats where they lie, and back again."""
    if arch is A5 or op.dst.type.scalar.is_float:
        return effects
    return overwriting(effects, *map(op.operand, ("src", "src0", "src1")))


_binary(
    "trem",
    "The remainder of `src0 / src1`, with the sign of `src1`.",
    "i32 f32",
    "i16 f16",
    precision="rem",
    in_place="",
    refine=_remainder_effects,
    scratch=placeholder_on_a5(lambda op: scratch_tile(op.dst.type.element, 2, 2 * op.dst.type.cols + 64)),
    more=lambda: _scratch_rules("two rows of dst", lambda op: 2 * _row_bytes(op.dst)),
)
_with_scalar(
    "trems",
    "The remainder of `src / scalar`, with the sign of `scalar`.",
    "i32 f32",
    "i16 f16",
    in_place="",
    any_order=False,
    refine=_remainder_effects,
    scratch=placeholder_on_a5(lambda op: scratch_tile(op.dst.type.element, 1, 2 * op.dst.type.cols + 64)),
    more=lambda: [*_scalar_is_element(), *_scratch_rules("a row of dst", lambda op: _row_bytes(op.dst))],
)


def _power(name: str, summary: str, sources: str, more: More = list) -> None:
    def is_float(op: Any) -> bool:
        return bool(op.dst.scalar.is_float)

    def is_precise(op: Any) -> bool:
        return bool(op.option("precisionType") == "high_precision")

    call = f"{name.upper()}<@precisionType?>($dst, ${', $'.join(sources.split())}, "
    _elementwise(
        name,
        summary,
        f"{sources} dst tmp?",
        "i8 i16 i32 f32",
        "f16 bf16",
        precision="pow",
        in_place="",
        refine=scalar_steps_on_a3,
        scratch=lambda op, arch: scratch_like(op.dst.type) if op.dst.type.scalar.is_float else None,
        # The call always takes a scratch tile, and leaves it alone for integers.
        cpp=lambda op, arch: call + ("$tmp)" if op.tmp else "$dst)"),
        more=lambda: [
            r.when("with high precision", is_precise, r.only_on(A5), r.elements("dst", "f16 bf16 f32")),
            r.needs("high precision for bf16", lambda op: op.dst.dtype != "bf16" or is_precise(op)),
            r.needs("no tmp for integers", lambda op: is_float(op) or op.tmp is None),
            *_scratch_rules("the size of dst", lambda op: op.dst.nbytes, r.same_valid("tmp dst")),
            *more(),
        ],
    )


_power("tpow", "`dst = base ** exp`", "base exp")
_power("tpows", "`dst = src ** scalar`", "src scalar", _scalar_is_element)

for _name, _symbol in (("and", "&"), ("or", "|")):
    _binary(f"t{_name}", f"`dst = src0 {_symbol} src1`", INTEGERS)
    _with_scalar(
        f"t{_name}s", f"`dst = src {_symbol} scalar`", "i8 i16", "i32", in_place="", any_order=False, more=_apart
    )

_XOR_SCRATCH = placeholder_on_a5(lambda op: scratch_like(op.dst.type))
_binary(
    "txor",
    "`dst = src0 ^ src1`",
    INTEGERS,
    in_place="",
    scratch=_XOR_SCRATCH,
    more=lambda: _scratch_rules("the size of dst", lambda op: op.dst.nbytes, r.same_valid("tmp dst")),
)
_with_scalar(
    "txors",
    "`dst = src ^ scalar`",
    "i8 i16",
    "i32",
    in_place="",
    any_order=False,
    scratch=_XOR_SCRATCH,
    more=lambda: [*_apart(), *_scratch_rules("the size of dst", lambda op: op.dst.nbytes)],
)
for _name, _symbol in (("shl", "<<"), ("shr", ">>")):
    _binary(f"t{_name}", f"`dst = src0 {_symbol} src1`", INTEGERS, refine=scalar_steps_on_a3)
    _with_scalar(
        f"t{_name}s",
        f"`dst = src {_symbol} scalar`",
        "i16 i32",
        "i8 i64",
        any_order=False,
        more=lambda: [r.in_range("scalar", 0)],
    )


def _mask_cols(tile: TileType) -> int:
    return ceil_div(tile.cols if tile.valid_cols is None else tile.valid_cols, 8)


_binary(
    "tprelu",
    "`dst = src0 > 0 ? src0 : src0 * src1`",
    FLOATS,
    in_place="",
    scratch=placeholder_on_a5(lambda op: scratch_tile(i8, op.dst.type.rows + 1, _mask_cols(op.dst.type))),
    more=lambda: [
        r.same_shape("src0 src1 dst"),
        r.when(
            "with a tmp on A3",
            lambda op: op.tmp and op.arch is A3,
            r.elements("tmp", "i8"),
            r.row_major("tmp"),
            r.needs(
                "tmp to have one row more than dst has valid", lambda op: r.at_least(op.tmp.rows - 1, op.dst.valid_rows)
            ),
            r.needs(
                "tmp to have a valid column for each 8 of dst",
                lambda op: op.dst.valid_cols is None or r.at_least(op.tmp.valid_cols, _mask_cols(op.dst)),
            ),
            r.distinct("src0 src1 tmp dst"),
        ),
    ],
)
tile_op(
    "taxpy",
    "`dst += scalar * src`",
    "src scalar dst:update",
    rules=lambda: [
        *(r.in_space("src dst", "vec"), r.row_major("src dst"), r.same_valid("src dst"), r.same_shape("src dst")),
        r.elements("src", FLOATS, "bf16"),
        r.converts({"f16": "f16 f32", "f32": "f32", "bf16": "bf16"}),
        r.same_element("scalar src"),
    ],
)


def _two_steps(name: str, summary: str, first: str, signature: str) -> None:
    """No chip has the op, so it becomes one that writes the destination and one that finishes it in place."""
    left, right, *rest = signature.split()

    def lower(op: Any) -> list[PtoOp]:
        names = [operand.name for operand in OPS[first].definition.operands]
        begin = OPS[first].build(**dict(zip(names, (op.operand(left), op.operand(right), op.dst), strict=True)))
        if not rest:
            return [begin, OPS["pto.trelu"].build(src=op.dst, dst=op.dst)]
        return [begin, OPS["pto.tadd"].build(src0=op.dst, src1=op.operand(rest[0]), dst=op.dst)]

    def more() -> list[Rule]:
        if not rest:
            return [r.only_on(A3)]
        text = f"dst and {rest[0]} at different addresses"
        return [r.needs(text, lambda op: not same_place(op.op.dst, op.op.operand(rest[0])), contextual=True)]

    dtypes = (NUMBERS, "i8 bf16") if rest else (FLOATS, "")
    _elementwise(name, summary, f"{signature} dst", *dtypes, more, in_place="", cpp="", lower=lower)


_two_steps("taddc", "`dst = src0 + src1 + src2`, as two ops.", "pto.tadd", "src0 src1 src2")
_two_steps("tsubc", "`dst = src0 - src1 + src2`, as two ops.", "pto.tsub", "src0 src1 src2")
_two_steps("taddsc", "`dst = src0 + scalar + src1`, as two ops.", "pto.tadds", "src0 scalar src1")
_two_steps("tsubsc", "`dst = src0 - scalar + src1`, as two ops.", "pto.tsubs", "src0 scalar src1")
_two_steps("taddrelu", "`dst = max(src0 + src1, 0)`, as two ops.", "pto.tadd", "src0 src1")


def _partial_rules(indexed: bool) -> list[Rule]:
    def covered(op: Any) -> bool:
        pairs = (zip(r.valid(op.dst), r.valid(source), strict=True) for source in (op.src0, op.src1))
        return all(r.at_least(whole, part) for pair in pairs for whole, part in pair)

    def one_is_whole(op: Any) -> bool:
        return any(all(map(r.agree, r.valid(source), r.valid(op.dst))) for source in (op.src0, op.src1))

    rules = [
        *(r.in_space("src0 src1 dst", "vec"), r.same_element("src0 src1 dst"), r.elements("dst", NUMBERS, "i8 bf16")),
        r.needs("no source's valid shape to exceed that of dst", covered),
        r.on(A3, r.needs("one source to have the valid shape of dst", one_is_whole)),
    ]
    indices = "src0Idx src1Idx dstIdx"
    pairs = (r.same_valid(f"{tile} {tile}Idx") for tile in ("src0", "src1", "dst"))
    return [*rules, r.elements(indices, "i32"), r.same_element(indices), *pairs] if indexed else rules


for _name, _what in (("add", "sum"), ("mul", "product"), ("max", "maximum"), ("min", "minimum")):
    tile_op(
        f"tpart{_name}",
        f"The {_what} where both sources are valid, and elsewhere the one that is.",
        "src0 src1 dst:some",
        rules=lambda: _partial_rules(indexed=False),
    )
for _name in ("max", "min"):
    tile_op(
        f"tpartarg{_name}",
        f"`tpart{_name}`, which also picks each winner's index.",
        "src0 src1 src0Idx src1Idx dst:some dstIdx:write:some",
        cpp=f"TPARTARG{_name.upper()}($dst, $src0, $src1, $dstIdx, $src0Idx, $src1Idx)",
        rules=lambda: _partial_rules(indexed=True),
    )

_COMPARISON = (Option("cmpMode", CmpAttr, "eq"),)
tile_op(
    "tcmp",
    "Compares two tiles into a mask of packed bits.",
    "src0 src1 dst:some",
    forms=("ins($src0, $src1 {} : *) outs($dst : *)",),
    options=_COMPARISON,
    cpp="TCMP($dst, $src0, $src1, @cmpMode)",
    rules=lambda: [
        *(
            r.in_space("src0 src1 dst", "vec"),
            r.same_element("src0 src1"),
            r.elements("src0", "i32 f16 f32", "i8 i16 bf16"),
        ),
        *(r.elements("dst", "i8"), r.on(A3, r.same_valid("src0 src1")), r.same_rows("src0 dst")),
    ],
)
tile_op(
    "tcmps",
    "Compares a tile with a scalar into a mask of packed bits.",
    "src scalar dst:some",
    forms=("ins($src, $scalar {} : *) outs($dst : *)",),
    options=_COMPARISON,
    cpp="TCMPS($dst, $src, $scalar, @cmpMode)",
    rules=lambda: [
        r.in_space("src dst", "vec"),
        r.elements("src", NUMBERS, "i8 bf16"),
        r.elements("dst", r.ALL_NUMBERS),
        r.same_rows("src dst"),
    ],
)
tile_op(
    "tsel",
    "`dst = mask ? src0 : src1`, with a mask of packed bits.",
    "mask:some src0 src1 tmp? dst",
    in_place="src0 src1",
    scratch=placeholder_on_a5(lambda op: scratch_tile(i32, 1, 16)),
    rules=lambda: [
        *(
            r.in_space("mask src0 src1 tmp dst", "vec"),
            r.same_element("src0 src1 dst"),
            r.row_major("src0 src1 tmp dst"),
        ),
        r.elements("dst", f"{NUMBERS} bf16", "i8"),
        r.elements("mask", INTEGERS),
        r.on(A3, r.holds_bytes("tmp", "a bit for each element of a repeat", lambda op: 256 // op.dst.element_bits)),
    ],
)
tile_op(
    "tsels",
    "`dst = mask ? src : scalar`, with a mask of packed bits.",
    "mask:some src tmp? scalar dst",
    refine=lambda op, arch, effects: effects._replace(inner_flags=inner_flags("S>V" * (arch is A3))),
    scratch=placeholder_on_a5(lambda op: scratch_tile(op.src.type.element, 1, 1)),
    rules=lambda: [
        *(
            r.in_space("mask src tmp dst", "vec"),
            r.same_element("src dst"),
            r.same_valid("src dst"),
            r.row_major("src dst"),
        ),
        r.elements("dst", NUMBERS, "i8 i64 bf16"),
        r.on(A5, r.row_major("mask")),
        *_scratch_rules("one block", lambda op: BLOCK_BYTES),
    ],
)
