"""Ops that compute each element of the destination from the same element of their sources."""

from collections.abc import Callable
from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import OPS, PtoOp, Rule
from ptopass.dialects.pto.effects import Effects, Permit
from ptopass.dialects.pto.families import (
    Refinement,
    ceil_div,
    ends_on_scalar_pipe,
    overwriting,
    placeholder_on_a5,
    scalar_steps_on_a3,
    scratch_like,
    scratch_tile,
)
from ptopass.dialects.pto.ops import vector_rules as v
from ptopass.dialects.pto.ops.memory import physical_type_of, same_place
from ptopass.dialects.pto.ops.vector_effects import (
    MASK_ELEMENT,
    REPEAT_BYTES,
    follows_dst,
    idle_if_unlike_on_a3,
    pairs_bytes_on_a3,
    reuses_dst_on_a3,
    row_bytes,
    vector_op,
)
from ptopass.dialects.pto.ops.vector_operands import by_rows, with_unsigned_mask
from ptopass.dialects.pto.queries import constant_of
from ptopass.dialects.pto.rules import A3, A5, FLOATS, NUMBERS
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.dialects.pto.types import scalar_of
from ptopass.target import Arch

INTEGERS = "i8 i16 i32"
More = Callable[[], list[Rule]]


def _elementwise(
    name: str,
    summary: str,
    signature: str,
    dtypes: str,
    on_a5: str = "",
    more: More = list,
    steps: tuple[Refinement, ...] = (),
    any_order: bool = False,
    unsigned_on: tuple[Arch, ...] = (A5,),
    **fields: Any,
) -> None:
    """Its tiles are in vec, with one element type and valid shape; each source may be the destination."""
    sources = [word for word in signature.split() if word not in ("scalar", "tmp?", "dst") and ":" not in word]
    tiles = " ".join([*sources, "dst"])

    def rules() -> list[Rule]:
        shared = [r.in_space(f"{tiles} tmp" if "tmp?" in signature else tiles, "vec"), r.same_element(tiles)]
        order = [] if any_order else [r.row_major(tiles)]
        signs = [
            r.on(arch, v.signed("dst"))
            for arch, allowed in ((A3, dtypes), (A5, dtypes + on_a5))
            if arch not in unsigned_on and "i" in allowed
        ]
        types = [r.elements("dst", dtypes, on_a5), *signs]
        types += [_integer_scalar()] * ("scalar" in signature and "f" not in dtypes)
        return [*shared, *types, *order, r.same_valid(tiles), v.one_layout(tiles), *more()]

    if any_order:
        fields.setdefault("cpp", by_rows(f"{name.upper()}($dst, $src{', $scalar' * ('scalar' in signature)})"))
    vector_op(name, summary, signature, follows_dst, *steps, rules=rules, in_place=" ".join(sources), **fields)


def _unary(name: str, summary: str, dtypes: str, on_a5: str = "", **fields: Any) -> None:
    fields.setdefault("more", _unary_rules)
    _elementwise(name, summary, "src dst", dtypes, on_a5, **fields)


def _binary(name: str, summary: str, dtypes: str, on_a5: str = "", **fields: Any) -> None:
    _elementwise(name, summary, f"src0 src1{' tmp?' * ('scratch' in fields)} dst", dtypes, on_a5, **fields)


def _with_scalar(name: str, summary: str, dtypes: str, on_a5: str = "", **fields: Any) -> None:
    signature = f"src scalar{' tmp?' * ('scratch' in fields)} dst"
    _elementwise(name, summary, signature, dtypes, on_a5, **fields)


def _unary_rules() -> list[Rule]:
    return [r.on(A3, v.whole_rows_reached("src", unary=True))]


def _scalar_rules() -> list[Rule]:
    return [r.on(A3, v.whole_rows_reached("src", unary=False))]


def _strict_scalar_rules() -> list[Rule]:
    return [r.on(A3, v.same_known_valid("src"), v.whole_rows_reached("src", unary=False))]


def _scratch_rules(text: str, least: Callable[[Any], int], *more: Rule) -> list[Rule]:
    return [r.on(A3, r.same_element("tmp dst"), r.row_major("tmp"), r.holds_bytes("tmp", text, least), *more)]


def _integer_scalar() -> Rule:
    """C++ would drop the fraction of a float."""
    return r.needs("scalar to be an integer", lambda op: not r.dtype_of(op.scalar).startswith(("f", "bf")))


def _scalar_is_element() -> list[Rule]:
    return [r.same_element("scalar dst")]


def _apart() -> list[Rule]:
    return [r.on(A3, r.distinct("src dst"))]


_unary("tabs", "`dst = |src|`", FLOATS, "i8 i16 i32", unsigned_on=())
_unary("tneg", "`dst = -src`", NUMBERS, "bf16", any_order=True, more=_scalar_rules)
_unary("tnot", "`dst = ~src`", "i16", "i8 i32", unsigned_on=(A3, A5))
_unary("trelu", "`dst = max(src, 0)`", "i32 f16 f32", unsigned_on=())
_unary("texp", "`dst = exp(src)`", FLOATS, precision="exp")
_unary("tlog", "`dst = ln(src)`", FLOATS, precision="log")
_unary("tsqrt", "`dst = sqrt(src)`", FLOATS, precision="sqrt")
# It is TDIVS with the scalar first (common/pto_instr.hpp).
_unary(
    "trecip",
    "`dst = 1 / src`",
    FLOATS,
    precision="recip",
    steps=(reuses_dst_on_a3, idle_if_unlike_on_a3),
    more=lambda: [*_apart(), *_strict_scalar_rules()],
)
_elementwise(
    "trsqrt",
    "`dst = 1 / sqrt(src)`, more precisely with a `tmp`.",
    "src dst tmp?",
    FLOATS,
    precision="rsqrt",
    scratch_on_a5=True,
    more=lambda: [
        r.row_major("tmp"),
        r.needs("a tmp for high precision", lambda op: op.tmp or op.option("precisionType") == "default"),
        r.when("without a tmp", lambda op: op.tmp is None, *_unary_rules()),
    ],
)


def _subtraction_cpp(op: Any, arch: Arch) -> str:
    """A3 negates the scalar as a float, which rounds a large integer (a2a3/TSubS.hpp)."""
    rounds = arch is A3 and op.dst.type.dtype == "i32" and abs(constant_of(op.scalar) or 0) > 2**24
    return by_rows("TADDS($dst, $src, -($scalar))" if rounds else "TSUBS($dst, $src, $scalar)")(op, arch)


for _name, _formula in (
    ("add", "{} + {}"),
    ("sub", "{} - {}"),
    ("mul", "{} * {}"),
    ("max", "max({}, {})"),
    ("min", "min({}, {})"),
):
    _more, _is_strict = "bf16" if _name == "mul" else "i8 bf16", _name in ("add", "sub", "min")
    _binary(f"t{_name}", f"`dst = {_formula.format('src0', 'src1')}`", NUMBERS, _more)
    _with_scalar(
        f"t{_name}s",
        f"`dst = {_formula.format('src', 'scalar')}`",
        NUMBERS,
        _more,
        any_order=True,
        steps=(idle_if_unlike_on_a3,) * _is_strict,
        more=_strict_scalar_rules if _is_strict else _scalar_rules,
        **({"cpp": _subtraction_cpp} if _name == "sub" else {}),
    )

_binary("tdiv", "`dst = src0 / src1`", FLOATS, "i16 i32", precision="div")
_binary(
    "tfmod",
    "The remainder of `src0 / src1`, with the sign of `src0`.",
    "f32",
    "i16 i32 f16",
    precision="fmod",
    steps=(reuses_dst_on_a3,),
)
_with_scalar(
    "tfmods",
    "The remainder of `src / scalar`, with the sign of `src`.",
    "f32",
    "i16 i32 f16 bf16",
    steps=(reuses_dst_on_a3,),
    more=_scalar_is_element,
)
_with_scalar("tlrelu", "`dst = src > 0 ? src : src * scalar`", FLOATS, any_order=True, more=_scalar_rules)


def _division_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    tile = effects.accesses[1].value
    if not op.dst.type.scalar.is_float:
        effects = effects._replace(in_place=(tile,))
        return scalar_steps_on_a3(op, arch, effects) if arch is A3 else ends_on_scalar_pipe(effects)
    if arch is A5:
        return effects._replace(in_place=(tile,))
    # A3 first fills dst with the scalar. A dividend in place is multiplied by the rounded reciprocal (a2a3/TDivS.hpp).
    return effects if tile is op.src else effects._replace(clobbers=(tile,))


def _division_rules() -> list[Rule]:
    def with_tile(tile: str, other: str) -> Rule:
        tiles = f"{tile} dst"
        return r.when(
            f"with a tile as {tile}",
            lambda op: isinstance(getattr(op, tile), TileType),
            r.needs(f"{other} to be a scalar", lambda op: scalar_of(getattr(op, other))),
            *(r.in_space(tiles, "vec"), r.same_element(tiles), r.same_valid(tiles), v.one_layout(tiles)),
        )

    return [
        r.needs("a tile and a scalar", lambda op: isinstance(op.src, TileType) or isinstance(op.scalar, TileType)),
        with_tile("src", "scalar"),
        with_tile("scalar", "src"),
        r.elements("dst", NUMBERS, "i8"),
        r.when("with a tile as src", lambda op: isinstance(op.src, TileType), r.elements("dst", NUMBERS)),
        r.on(A3, v.signed("dst"), v.same_known_valid("src"), v.same_known_valid("scalar")),
        r.when(
            "for floats on A3",
            lambda op: op.arch is A3 and op.dst.scalar.is_float,
            *(v.whole_rows_reached(name, unary=False) for name in ("src", "scalar")),
        ),
    ]


vector_op(
    "tdivs",
    "A tile divided by a scalar or, with the scalar first, a scalar by a tile; integers on the scalar pipe.",
    "src:any scalar:any dst",
    *(follows_dst, _division_effects, idle_if_unlike_on_a3),
    precision="div",
    cpp=by_rows("TDIVS<@precisionType?>($dst, $src, $scalar)"),
    rules=_division_rules,
)


def _remainder_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 turns integer sources into floats where they lie, and not all of them back (a2a3/TRem.hpp, TRemS.hpp)."""
    if arch is A5 or op.dst.type.scalar.is_float:
        return effects
    return overwriting(effects, *map(op.operand, ("src", "src0", "src1")))._replace(permits=Permit.ALL & ~Permit.REPEAT)


def _remainder_bytes(dst: TileType) -> int:
    """A row of quotients; then, a pitch of dst further on, the place of a mask, which is filled as wide as a row."""
    return row_bytes(dst) + (max(REPEAT_BYTES, dst.cols // 8 + BLOCK_BYTES) if dst.dtype == "f32" else row_bytes(dst))


def _remainder_rules() -> list[Rule]:
    def covers(op: Any) -> bool:
        return op.tmp is None or (op.tmp.valid_rows != 0 and r.at_least(op.tmp.valid_cols, op.dst.valid_cols))

    return [r.on(A3, r.needs("tmp to have a valid row as wide as those of dst", covers))]


_binary(
    "trem",
    "The remainder of `src0 / src1`, with the sign of `src1`. On A3 it destroys an integer `src1`.",
    "i32 f32",
    "i16 f16",
    precision="rem",
    steps=(reuses_dst_on_a3, _remainder_effects),
    scratch=placeholder_on_a5(
        lambda op: scratch_tile(op.dst.type.element, 2, 2 * physical_type_of(op.dst).cols + 64),
    ),
    more=lambda: [
        *_remainder_rules(),
        *_scratch_rules("two rows of dst", lambda op: 2 * row_bytes(op.dst)),
        r.on(A3, v.scratch_holds("a pitch of dst and a mask", lambda op: _remainder_bytes(v.physical(op, "dst")))),
        r.when("for i32 on A3", lambda op: op.arch is A3 and op.dst.dtype == "i32", r.distinct("src0 src1")),
    ],
)
_with_scalar(
    "trems",
    "The remainder of `src / scalar`, with the sign of `scalar`.",
    "i32 f32",
    "i16 f16",
    steps=(reuses_dst_on_a3, _remainder_effects),
    scratch=placeholder_on_a5(lambda op: scratch_tile(op.dst.type.element, 1, 2 * op.dst.type.cols + 64)),
    more=lambda: [
        *_scalar_is_element(),
        *_remainder_rules(),
        *_scratch_rules("a row of dst", lambda op: row_bytes(op.dst)),
    ],
)


def _power_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """For floats, A3 looks at the sources again once it has written dst (a2a3/TPow.hpp)."""
    return effects if arch is A3 and not op.dst.type.scalar.is_float else effects._replace(in_place=())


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
        steps=(scalar_steps_on_a3, _power_effects),
        unsigned_on=(A3, A5),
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
_power("tpows", "`dst = src ** scalar`", "src scalar", lambda: [*_scalar_is_element(), *_scalar_rules()])


def _stays_put_on_a3(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    """A debug build asserts that no two operands start together (a2a3/TXor.hpp)."""
    return effects._replace(in_place=()) if arch is A3 else effects


_ANY_SIGN = (A3, A5)
for _name, _symbol in (("and", "&"), ("or", "|")):
    _binary(f"t{_name}", f"`dst = src0 {_symbol} src1`", INTEGERS, steps=(pairs_bytes_on_a3,), unsigned_on=_ANY_SIGN)
    _with_scalar(
        f"t{_name}s",
        f"`dst = src {_symbol} scalar`",
        "i8 i16",
        "i32",
        steps=(reuses_dst_on_a3, pairs_bytes_on_a3),
        unsigned_on=_ANY_SIGN,
        more=_apart,
    )

_XOR_SCRATCH = placeholder_on_a5(lambda op: scratch_like(op.dst.type))


def _xor_rules() -> list[Rule]:
    """A3 works out `src0 | src1` as far as `tmp` is valid."""
    covers = v.in_context(
        "tmp to be valid wherever dst is", lambda op: all(map(r.at_least, v.known(op, "tmp"), v.known(op, "dst")))
    )
    scratch = _scratch_rules("the size of dst", lambda op: op.dst.nbytes)
    return [*scratch, r.when("with a tmp on A3", lambda op: op.tmp and op.arch is A3, covers)]


_binary(
    "txor",
    "`dst = src0 ^ src1`",
    INTEGERS,
    steps=(_stays_put_on_a3, pairs_bytes_on_a3),
    unsigned_on=_ANY_SIGN,
    scratch=_XOR_SCRATCH,
    more=lambda: [*_xor_rules(), r.on(A3, r.same_valid("tmp dst"))],
)
_with_scalar(
    "txors",
    "`dst = src ^ scalar`",
    "i8 i16",
    "i32",
    steps=(reuses_dst_on_a3, pairs_bytes_on_a3),
    unsigned_on=_ANY_SIGN,
    scratch=_XOR_SCRATCH,
    more=lambda: [*_apart(), *_xor_rules()],
)
for _name, _symbol in (("shl", "<<"), ("shr", ">>")):
    _binary(f"t{_name}", f"`dst = src0 {_symbol} src1`", INTEGERS, steps=(scalar_steps_on_a3,), unsigned_on=_ANY_SIGN)
    _with_scalar(
        f"t{_name}s",
        f"`dst = src {_symbol} scalar`",
        "i16 i32",
        "i8 i64",
        unsigned_on=_ANY_SIGN,
        more=lambda: [r.in_range("scalar", 0), *_scalar_rules()],
    )


def _leaky_effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 multiplies into dst, and then compares `src0` (a2a3/TPrelu.hpp)."""
    return effects._replace(in_place=(), clobbers=(op.src0,)) if arch is A3 else effects


def _mask_cols(tile: TileType) -> int:
    return ceil_div(tile.cols if tile.valid_cols is None else tile.valid_cols, 8)


_binary(
    "tprelu",
    "`dst = src0 > 0 ? src0 : src0 * src1`",
    FLOATS,
    steps=(_leaky_effects,),
    lower=with_unsigned_mask("tmp"),
    scratch=placeholder_on_a5(lambda op: scratch_tile(MASK_ELEMENT, op.dst.type.rows + 1, _mask_cols(op.dst.type))),
    more=lambda: [
        r.same_shape("src0 src1 dst"),
        r.when(
            "with a tmp on A3",
            lambda op: op.tmp and op.arch is A3,
            *(r.elements("tmp", "i8"), r.row_major("tmp")),
            r.needs(
                "tmp to have one row more than dst has valid",
                lambda op: r.at_least(op.tmp.rows - 1, v.known(op, "dst")[0]),
                contextual=True,
            ),
            r.needs(
                "tmp to have a valid column for each 8 of dst",
                lambda op: op.dst.valid_cols is None or r.at_least(op.tmp.valid_cols, _mask_cols(op.dst)),
            ),
            r.distinct("src0 src1 tmp dst"),
        ),
    ],
)
vector_op(
    "taxpy",
    "`dst += scalar * src`",
    "src scalar dst:update",
    *(follows_dst, idle_if_unlike_on_a3),
    rules=lambda: [
        *(r.in_space("src dst", "vec"), r.laid_out("src dst", "ND"), r.same_valid("src dst"), r.same_shape("src dst")),
        r.converts({"f16": "f16 f32", "f32": "f32"}),
        r.same_element("scalar src"),
        *_strict_scalar_rules(),
    ],
)


def _not_in_place(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    return effects._replace(in_place=())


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
    _elementwise(name, summary, f"{signature} dst", *dtypes, more, (_not_in_place,), cpp="", lower=lower)


_two_steps("taddc", "`dst = src0 + src1 + src2`, as two ops.", "pto.tadd", "src0 src1 src2")
_two_steps("tsubc", "`dst = src0 - src1 + src2`, as two ops.", "pto.tsub", "src0 src1 src2")
_two_steps("taddsc", "`dst = src0 + scalar + src1`, as two ops.", "pto.tadds", "src0 scalar src1")
_two_steps("tsubsc", "`dst = src0 - scalar + src1`, as two ops.", "pto.tsubs", "src0 scalar src1")
_two_steps("taddrelu", "`dst = max(src0 + src1, 0)`, as two ops.", "pto.tadd", "src0 src1")
