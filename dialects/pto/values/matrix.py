"""Values of the cube core's products."""

import numpy as np

from ptopass.dialects.pto.ops.matrix_packing import extents_multiplied
from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.conversion import MX_GROUP
from ptopass.dialects.pto.values.formats import DTYPES, decode, is_packed
from ptopass.dialects.pto.values.memory import BOX_LINES, TileData, round_up
from ptopass.dialects.pto.values.storage import Array


def _lines(tile: TileData, lines: int, depth: int, form: str) -> Array:
    """The rows of a left operand, the columns of a right one, or a vector, as rows of float64."""
    if form == "right":
        elements = tile.packed(depth, lines).read().T
    else:
        elements = (tile.flat() if form == "vector" else tile.packed(lines, depth)).read(lines, depth)
    numbers = decode(elements, tile.dtype)
    return (numbers.astype(np.float32) if tile.size < 4 else numbers).astype(np.float64)


def _scaled(values: Array, scales: TileData, form: str) -> Array:
    lines, depth = values.shape
    factors = _lines(scales.but(dtype="f8E8M0"), lines, round_up(depth, 2 * MX_GROUP) // MX_GROUP, form)
    return values * factors.repeat(MX_GROUP, 1)[:, :depth]


def _as_tf32(values: Array, rounding: str) -> Array:
    """A5's TF32 keeps 10 bits of the mantissa (common/pto_tile.hpp)."""
    mantissa, exponent = np.frexp(values)
    steps = mantissa * 2048
    whole = np.rint(steps) if rounding == "round_even" else np.trunc(steps + np.copysign(0.5, steps))
    return np.asarray(np.ldexp(whole, exponent - 11))


@computes(*(f"{base}{mx}{to}" for base in ("tmatmul", "tgemv") for mx in ("", ".mx") for to in ("", ".acc", ".bias")))
def _multiply(call: OpCall) -> None:
    """The cube core knows no strides: it takes each operand to be packed by M, K and N (TMatmul.hpp).

    Where a factor is not, the C++ multiplies all of it, and so does this.
    The order of its additions is not published, so the sum is taken in 64 bits and rounded once.
    """
    lhs, rhs, variant = call.lhs, call.rhs, call.mnemonic.split(".")
    is_vector, is_scaled = variant[0] == "tgemv", "mx" in variant
    m, k, n = 1 if is_vector else lhs.rows, rhs.rows if is_vector and not is_scaled else lhs.cols, rhs.cols
    widened = call.fact(extents_multiplied).widened
    m, n = lhs.type.rows if "lhs" in widened else m, rhs.type.cols if "rhs" in widened else n
    if min(m, k, n) <= 0:
        return
    form = "vector" if is_vector else "left"
    depth = k // 2 if is_packed(lhs.dtype) else k
    left, right = _lines(lhs, m, depth, form), _lines(rhs, n, depth, "right")
    if "tf32_mode" in call.op.properties:
        left, right = _as_tf32(left, call.tf32_mode), _as_tf32(right, call.tf32_mode)
    if is_scaled:
        left, right = _scaled(left, call.lhs_scale, form), _scaled(right, call.rhs_scale, "right")
    dst, total = call.dst.packed(m, n), left @ right.T
    if "acc" in variant:  # The chip adds to the destination, and ignores `acc_in`.
        total += dst.read()
    elif "bias" in variant:
        total += call.bias.flat().read(1, n)
    dst.write((total if dst.dtype == "f32" else total.astype(np.int64)).astype(DTYPES[dst.dtype]))
    # It writes whole boxes.
    dst.spoil(-m % BOX_LINES, round_up(n, BOX_LINES), m, 0)
    dst.spoil(m, -n % BOX_LINES, 0, n)
