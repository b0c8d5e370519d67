"""The cube core's products of a matrix with a matrix or a vector."""

from functools import partial
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Option, Rule
from ptopass.dialects.pto.effects import Effects, Permit, exactly
from ptopass.dialects.pto.extents import Part, Window, cols_of, rows_of
from ptopass.dialects.pto.families import tile_op
from ptopass.dialects.pto.ops.matrix_scales import bind_scales, groups_in
from ptopass.dialects.pto.ops.memory import has_gaps, physical_type_of, valid_of
from ptopass.dialects.pto.ops.movement_effects import packs_by_valid_shape, pinned_by_unit_flags
from ptopass.dialects.pto.rules import A5, FP4, FP8
from ptopass.dialects.pto.tiles import Compact
from ptopass.target import Arch, Pipe, Space

MAX_EXTENT = 4095

_PRODUCTS = ("pto.tmatmul", "pto.tgemv")
_PHASE = (Option("accPhase", enum("acc_phase", "unspecified partial final", "AccPhase::"), "unspecified"),)


def _is_packed(tile: SSAValue[Any], rows: int | None, cols: int | None) -> bool | None:
    """Whether so many of its rows and columns lie where the cube core looks for them; None if that is not known.

    The cube core knows no strides: it takes each operand to be packed by M, K and N (TMatmul.hpp).
    """
    layout = physical_type_of(tile)
    if layout.compact is not Compact.Normal:
        return layout.is_packed(rows, cols)
    length = valid_of(tile)[layout.row_major]
    return length is None or layout.is_packed(rows, cols, length) is not False


def _is_packed_by_its_move(tile: SSAValue[Any], arch: Arch) -> bool:
    """Some moves pack a tile that is not compact: those that transpose bytes, and A5's out of the accumulator."""
    users: list[Any] = [use.operation for use in tile.uses if not use.operation.name.startswith(_PRODUCTS)]
    if tile.type.space is Space.ACC:
        by_valid_rows = arch is A5 and tile.type.valid_rows is None
        return by_valid_rows and any(user.name.startswith(("pto.tmov", "pto.tpush")) for user in users)
    moves = (user for user in users if user.name in ("pto.tmov", "pto.textract"))
    return any(packs_by_valid_shape(move, arch) for move in moves)


class _Extents(NamedTuple):
    m: int | None
    k: int | None
    n: int | None
    widened: tuple[str, ...] = ()
    """The factors that are multiplied at their full size, since the cube core would not find their valid part."""


def _extents(op: Any, arch: Arch) -> _Extents:
    """A tile that is not compact is filled whole, so more rows or columns of it give more of the result, no other."""
    (m, k), (depth, n), widened = valid_of(op.lhs), valid_of(op.rhs), []
    lhs, rhs, dst = op.lhs.type, op.rhs.type, op.dst.type
    if _takes_depth_from_rhs(op):
        return _Extents(1, depth, n)
    if (m, n) == (lhs.rows, rhs.cols) or op.option("accPhase") != "unspecified" or "mx" in op.name:
        return _Extents(m, k, n)

    def is_plain(tile: SSAValue[Any]) -> bool:
        return tile.type.compact is Compact.Null and not has_gaps(tile) and not _is_packed_by_its_move(tile, arch)

    packed = _is_packed(op.lhs, m, k) and _is_packed(op.dst, m, n)
    if m != 0 and not packed and lhs.rows == dst.rows and is_plain(op.lhs) and is_plain(op.dst):
        m, widened = lhs.rows, ["lhs"]
    room = min(dst.cols, op.bias.type.cols if op.operand("bias") else dst.cols) >= rhs.cols
    if n != 0 and not _is_packed(op.rhs, k, n) and room and is_plain(op.rhs) and not has_gaps(op.dst):
        n, widened = rhs.cols, [*widened, "rhs"]
    return _Extents(m, k, n, tuple(widened))


def _takes_depth_from_rhs(op: Any) -> bool:
    return bool(op.name.startswith("pto.tgemv") and "mx" not in op.name)


def _found_by_the_cube(op: Any) -> str | None:
    m, k, n, _ = _extents(op.op, op.arch)
    for name, rows, cols in (("lhs", m, k), ("rhs", k, n), ("dst", m, n)):
        tile = op.op.operand(name)
        packed = _is_packed(tile, rows, cols)
        if not packed and (has_gaps(tile) or (packed is False and not _is_packed_by_its_move(tile, op.arch))):
            fix = (
                "give it a tile of its own"
                if has_gaps(tile)
                else "give it that shape, or that valid shape and compact=1"
            )
            return f"takes the boxes of {name} to be packed as {rows or '?'}x{cols or '?'}, which they are not; {fix}"
    return None


def _cpp(template: str, op: Any, arch: Arch) -> str:
    for name in _extents(op, arch).widened:
        template = template.replace(f"${name}", f"${name}:full")
    return template


def _effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """M and K are the valid shape of lhs, and N the valid columns of rhs. No other valid extent is looked at."""
    m, k, n, widened = _extents(op, arch)
    rows, inner = rows_of(op.lhs), rows_of(op.rhs) if _takes_depth_from_rhs(op) else cols_of(op.lhs)
    result = Window(rows, cols_of(op.rhs)), m, n
    used = {op.lhs: (Window(rows, inner), m, k), op.rhs: (Window(inner, cols_of(op.rhs)), k, n), op.dst: result}
    if (acc_in := op.operand("acc_in")) is not None:
        # The chip adds to the destination and ignores the input accumulator, so the two must be one.
        used[acc_in] = result
        effects = effects._replace(tied=acc_in, in_place=(acc_in,), accumulates=True)
    accesses = []
    for access in effects.accesses:
        if access.value in used:
            window, *known = used[access.value]
            fits = not widened and _is_packed(access.value, *known)
            access = exactly(access.value, access.role, window)._replace(may=window if fits else Part.WHOLE)
        elif access.value is op.operand("bias"):
            access = access._replace(may=Part.SHAPE if widened else Window(1, cols_of(op.rhs)))
        accesses.append(access)
    return pinned_by_unit_flags(op, effects._replace(accesses=tuple(accesses)), "accPhase")


def _multiplies(op: Any) -> bool:
    left, right, result = op.lhs, op.rhs, op.dst
    if r.is_one_of(result, "i32"):
        return r.is_one_of(left, "i8") and r.is_one_of(right, "i8")
    same = left.dtype == right.dtype and r.is_one_of(left, "f16 bf16 f32" + " hif8" * (op.arch is A5))
    return result.dtype == "f32" and (same or (op.arch is A5 and _both(op, FP8)))


def _both(op: Any, dtypes: str) -> bool:
    return r.is_one_of(op.lhs, dtypes) and r.is_one_of(op.rhs, dtypes)


def _shapes_chain(op: Any) -> bool:
    """A run-time extent may be anything up to the physical one."""

    def meet(first: Any, first_dim: str, second: Any, second_dim: str) -> bool:
        ends = ((first, first_dim), (second, second_dim))
        (a, a_most), (b, b_most) = ((getattr(tile, f"valid_{dim}"), getattr(tile, dim)) for tile, dim in ends)
        return r.agree(a, b) and r.at_least(a_most, b) and r.at_least(b_most, a)

    return (
        meet(op.lhs, "rows", op.dst, "rows")
        and meet(op.lhs, "cols", op.rhs, "rows")
        and meet(op.rhs, "cols", op.dst, "cols")
    )


def _scale_rules(is_vector: bool) -> list[Rule]:
    def fit(op: Any) -> bool:
        (m, k), n = r.valid(op.lhs), op.rhs.valid_cols
        given = (*r.valid(op.lhs_scale), *r.valid(op.rhs_scale))
        physical = (op.lhs_scale.rows, op.lhs_scale.cols, op.rhs_scale.rows, op.rhs_scale.cols)
        rows, depth = (m, groups_in(k)) if is_vector else (op.lhs.rows, groups_in(op.lhs.cols))
        expected = (m, groups_in(k), groups_in(k), n, rows, depth, depth, op.rhs.cols)
        return all(map(r.agree, given + physical, expected))

    rules = [
        r.needs(
            "two fp4 inputs, or two of f8E4M3FN or f8E5M2",
            lambda op: _both(op, FP4) or {op.lhs.scalar.text, op.rhs.scalar.text} <= {"f8E4M3FN", "f8E5M2"},
        ),
        *(r.elements("dst", "f32"), r.in_space("lhs_scale rhs_scale", "scaling"), r.not_empty("lhs rhs")),
        r.needs("lhs_scale to be M x ceil(K/32) and rhs_scale ceil(K/32) x N", fit),
    ]
    boxes = [
        r.needs("K to be a multiple of 64", lambda op: op.lhs.cols % 64 == 0 == op.rhs.rows % 64),
        *(r.laid_out("lhs_scale", "ZZ"), r.laid_out("rhs_scale", "NN")),
        r.needs("scales with fractal=32", lambda op: op.lhs_scale.fractal == 32 == op.rhs_scale.fractal),
    ]
    return rules if is_vector else rules + boxes


def _product_rules(is_vector: bool, scaled: bool, variant: str) -> list[Rule]:
    rules = [r.only_on(A5)] * scaled + [
        *(
            r.in_space("lhs", "left"),
            r.in_space("rhs", "right"),
            r.in_space("acc_in dst" if variant == "acc" else "dst", "acc"),
        ),
        *[r.needs("lhs and dst to have one valid row", lambda op: r.agree(op.lhs.valid_rows, op.dst.valid_rows, 1))]
        * is_vector,
        r.needs("the shapes lhs[M, K], rhs[K, N] and dst[M, N]", _shapes_chain),
        r.needs(
            f"M, K and N of at most {MAX_EXTENT}",
            lambda op: all(r.at_least(MAX_EXTENT, extent) for extent in (*r.valid(op.lhs), op.rhs.valid_cols)),
        ),
        r.on(A5, r.laid_out("lhs dst", "NZ"), r.laid_out("rhs", "ZN")),
    ]
    types = "i8 x i8 into i32, or f16, bf16 or f32 pairs (on A5 also fp8 or hif8) into f32"
    rules += _scale_rules(is_vector) if scaled else [r.needs(types, _multiplies)]
    if variant == "acc":
        rules += [r.same_element("acc_in dst"), r.same_valid("acc_in dst")]
    elif variant == "bias":
        rules += [r.in_space("bias", "bias"), r.same_element("bias dst"), r.on(A5, r.row_major("bias"))]
        rules += [
            r.needs(
                "bias to be one row, with a value for each column",
                lambda op: op.bias.rows == 1 and r.at_least(op.bias.cols, op.dst.valid_cols),
            )
        ]
    return [*rules, Rule("tiles whose valid boxes are packed", _found_by_the_cube, contextual=True)]


def _product(base: str, scaled: bool, variant: str) -> None:
    factors = "lhs lhs_scale:some rhs rhs_scale:some" if scaled else "lhs rhs"
    sources = {"": factors, "acc": f"acc_in {factors}", "bias": f"{factors} bias"}[variant]
    call = "_".join(filter(None, (base, "mx" if scaled else variant))).upper()
    arguments = ", ".join(f"${source.partition(':')[0]}" for source in sources.split())
    formula = {"": "lhs @ rhs", "acc": "acc_in + lhs @ rhs", "bias": "lhs @ rhs + bias"}[variant]
    remarks = [" for one row" * (base == "tgemv"), ", with a scale for each 32 elements along K" * scaled]
    tile_op(
        ".".join(filter(None, (base, "mx" * scaled, variant))),
        f"`dst = {formula}`{''.join(remarks)}.",
        f"{sources} dst:update" if variant == "acc" else f"{sources} dst",
        options=_PHASE,
        pipe=Pipe.M,
        refine=_effects,
        lower=bind_scales if scaled else None,
        # The chip reads the scales of a tile at its address / 16, whichever tiles the op names (a5/TMatmul.hpp).
        permits=Permit.NONE if scaled else Permit.ALL,
        cpp=partial(_cpp, f"{call}<@accPhase?>($dst, {arguments})"),
        rules=lambda: _product_rules(base == "tgemv", scaled, variant),
    )


for _base in ("tmatmul", "tgemv"):
    for _scaled in (False, True):
        for _variant in ("", "acc", "bias"):
            _product(_base, _scaled, _variant)
