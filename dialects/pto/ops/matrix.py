"""The cube core's products of a matrix with a matrix or a vector."""

from functools import partial
from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Option, Rule, define
from ptopass.dialects.pto.effects import Effects, Permit, exactly
from ptopass.dialects.pto.extents import Part, Window, cols_of, rows_of
from ptopass.dialects.pto.families import tile_op
from ptopass.dialects.pto.library import at_most
from ptopass.dialects.pto.ops.matrix_packing import (
    check_packing,
    compact_if_needed,
    extents_multiplied,
    is_packed,
    takes_depth_from_rhs,
    widened_call,
)
from ptopass.dialects.pto.ops.matrix_scales import bind_before_filling, bind_scales, groups_in
from ptopass.dialects.pto.ops.memory import SubviewOp
from ptopass.dialects.pto.ops.movement_effects import pinned_by_unit_flags
from ptopass.dialects.pto.rules import A5, FP4, FP8
from ptopass.target import Arch, Pipe

MAX_EXTENT = 4095

_PHASE = (Option("accPhase", enum("acc_phase", "unspecified partial final", "AccPhase::"), "unspecified"),)
_TF32 = Option("tf32_mode", enum("tf32_mode", "round_even=sbitset0 round_away=sbitset1"))


def _call(template: str, op: Any, arch: Arch) -> str:
    """Bit 46 of the control register turns TF32 on, and bit 47 chooses its rounding (common/pto_tile.hpp)."""
    call = widened_call(template, op, arch)
    if "tf32_mode" not in op.properties:
        return call
    return f"set_ctrl(@tf32_mode(sbitset1($dst:ctrl, 46), 47)); {call}; set_ctrl($dst:ctrl)"


def _effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """M and K are the valid shape of lhs, and N the valid columns of rhs. No other valid extent is looked at."""
    m, k, n, widened = extents_multiplied(op, arch)
    rows, inner = rows_of(op.lhs), rows_of(op.rhs) if takes_depth_from_rhs(op) else cols_of(op.lhs)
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
            fits = not widened and is_packed(access.value, *known)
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


def _left_form(is_vector: bool) -> Rule:
    """A left tile of one row is filled as a dense vector, and any other in boxes (textract_common.hpp).

    TGEMV reads a vector and TMATMUL boxes, which are the same bytes only as far as the first box goes (TMatmul.hpp).
    """

    def fits(op: Any) -> bool:
        tile = op.op.lhs
        while isinstance(tile.owner, SubviewOp):
            tile = tile.owner.source
        return (tile.type.rows == 1) is is_vector or at_most(op.op.lhs)[1] <= op.lhs.box[1]

    text = "one row, since it is read as a vector" if is_vector else "several rows, since only tgemv reads a vector"
    return r.needs(f"lhs to be declared with {text}", fits, contextual=True)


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
    if not (is_vector or scaled):
        rules += [r.when("with tf32_mode", lambda op: op.option("tf32_mode"), r.only_on(A5), r.elements("lhs", "f32"))]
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
    return [*rules, _left_form(is_vector), Rule("tiles whose valid boxes are packed", check_packing, contextual=True)]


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
        options=(*_PHASE, _TF32) if base == "tmatmul" and not scaled else _PHASE,
        pipe=Pipe.M,
        refine=_effects,
        lower=bind_scales if scaled else compact_if_needed,
        # The chip reads the scales of a tile at its address / 16, whichever tiles the op names (a5/TMatmul.hpp).
        permits=Permit.NONE if scaled else Permit.ALL,
        cpp=partial(_call, f"{call}<@accPhase?>($dst, {arguments})"),
        rules=lambda: _product_rules(base == "tgemv", scaled, variant),
    )


for _base in ("tmatmul", "tgemv"):
    for _scaled in (False, True):
        for _variant in ("", "acc", "bias"):
            _product(_base, _scaled, _variant)


def _scales_fit(op: Any) -> bool:
    rows, cols = r.valid(op.src)
    if op.src.space == "left":
        return op.dst.rows == op.src.rows and all(map(r.agree, r.valid(op.dst), (rows, groups_in(cols))))
    return op.dst.cols == op.src.cols and all(map(r.agree, r.valid(op.dst), (groups_in(rows), cols)))


define(
    "tget_scale_addr",
    "Binds a tile of MX scales to the place that the chip pairs with a left or right tile.",
    "src:none dst:none",
    forms=("ins($src : *) outs($dst : *)",),
    cpp="TASSIGN($dst, GetScaleAddr($src.data()))",
    lower=bind_before_filling,
    rules=lambda: [
        *(r.only_on(A5), r.in_space("src", "left right"), r.in_space("dst", "scaling")),
        r.needs("dst to hold a scale for each 32 elements of src along K", _scales_fit),
    ],
)
