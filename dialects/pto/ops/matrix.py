"""The cube core's products of a matrix with a matrix or a vector."""

from typing import Any

from xdsl.ir import Operation, SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import enum
from ptopass.dialects.pto.definition import Option, Rule, define
from ptopass.dialects.pto.effects import Effects, Permit, exactly
from ptopass.dialects.pto.extents import Part, Window, cols_of, rows_of
from ptopass.dialects.pto.families import ceil_div, tile_op
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.ops.movement_effects import pinned_by_unit_flags
from ptopass.dialects.pto.rules import A5, FP4, FP8
from ptopass.dialects.pto.tiles import Compact
from ptopass.target import Arch, Pipe

MAX_EXTENT = 4095
MX_GROUP = 32
"""The elements along K that share a scale."""

_PHASE = (Option("accPhase", enum("acc_phase", "unspecified partial final", "AccPhase::"), "unspecified"),)


def _has_pitch_of(tile: SSAValue, rows: int | None, cols: int | None) -> bool | None:
    """Whether the boxes of so many rows and columns lie side by side in the tile. None if that is not known.

    The cube core knows no strides: it takes each operand to be packed by M, K and N (TMatmul.hpp).
    """
    layout = physical_type_of(tile)
    sides = [(rows, layout.rows, layout.box[0]), (cols, layout.cols, layout.box[1])]
    (lines, most_lines, depth), (length, pitch, step) = sides if layout.row_major else sides[::-1]
    if pitch <= step or (most_lines if lines is None else lines) <= depth:
        return True
    if length is not None and ceil_div(length, step) == ceil_div(pitch, step):
        return True
    return None if length is None or lines is None else False


def _effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    """M and K are the valid shape of lhs, and N the valid columns of rhs. No other valid extent is looked at."""
    (m, k), (depth, n) = valid_of(op.lhs), valid_of(op.rhs)
    rows, inner = rows_of(op.lhs), cols_of(op.lhs)
    if op.name.startswith("pto.tgemv") and "mx" not in op.name:
        k, inner = depth, rows_of(op.rhs)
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
            fits = _is_compact(access.value) or _has_pitch_of(access.value, *known)
            access = exactly(access.value, access.role, window)._replace(may=window if fits else Part.WHOLE)
        elif access.value is op.operand("bias"):
            access = access._replace(may=Window(1, cols_of(op.rhs)))
        accesses.append(access)
    return pinned_by_unit_flags(op, effects._replace(accesses=tuple(accesses)), "accPhase")


def _is_compact(tile: SSAValue[Any]) -> bool:
    return tile.type.compact is Compact.Normal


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


def _groups(extent: int | None) -> int | None:
    return None if extent is None else ceil_div(extent, MX_GROUP)


def _scale_rules(is_vector: bool) -> list[Rule]:
    def fit(op: Any) -> bool:
        (m, k), n = r.valid(op.lhs), op.rhs.valid_cols
        given = (*r.valid(op.lhs_scale), *r.valid(op.rhs_scale))
        physical = (op.lhs_scale.rows, op.lhs_scale.cols, op.rhs_scale.rows, op.rhs_scale.cols)
        rows, depth = (m, _groups(k)) if is_vector else (op.lhs.rows, _groups(op.lhs.cols))
        expected = (m, _groups(k), _groups(k), n, rows, depth, depth, op.rhs.cols)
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
    return rules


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
        # The chip reads the scales of a tile at its address / 16, whichever tiles the op names (a5/TMatmul.hpp).
        permits=Permit.NONE if scaled else Permit.ALL,
        cpp=f"{call}<@accPhase?>($dst, {arguments})",
        rules=lambda: _product_rules(base == "tgemv", scaled, variant),
    )


for _base in ("tmatmul", "tgemv"):
    for _scaled in (False, True):
        for _variant in ("", "acc", "bias"):
            _product(_base, _scaled, _variant)


def _bind_before_filling(op: Any) -> None:
    """Frontends fill the scale tile first and bind it afterwards; the chip needs it the other way round."""
    earlier: Operation | None = op.prev_op
    source_is_later = False
    while earlier is not None and op.dst not in earlier.operands:
        source_is_later = source_is_later or earlier is op.src.owner
        earlier = earlier.prev_op
    if earlier is None or earlier.name != "pto.tmov" or earlier.operands[1] is not op.dst:
        return
    block = op.parent
    if source_is_later:
        block.insert_op_after(block.detach_op(earlier), op)
    else:
        block.insert_op_before(block.detach_op(op), earlier)


def _scales_fit(op: Any) -> bool:
    rows, cols = r.valid(op.src)
    return all(
        map(r.agree, r.valid(op.dst), (rows, _groups(cols)) if op.src.space == "left" else (_groups(rows), cols))
    )


define(
    "tget_scale_addr",
    "Binds a tile of MX scales to the place that the chip pairs with a left or right tile.",
    "src:none dst:none",
    forms=("ins($src : *) outs($dst : *)",),
    cpp="TASSIGN($dst, GetScaleAddr($src.data()))",
    lower=_bind_before_filling,
    rules=lambda: [
        *(r.only_on(A5), r.in_space("src", "left right"), r.in_space("dst", "scaling")),
        r.needs("dst to hold a scale for each 32 elements of src along K", _scales_fit),
    ],
)
