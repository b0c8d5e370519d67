"""Values of casts and quantisation."""

import numpy as np

from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.formats import DTYPES, ROUNDINGS, decode, encode, is_float, is_packed
from ptopass.dialects.pto.values.memory import BOX_LINES, REPEAT_BYTES, TileData, round_up
from ptopass.dialects.pto.values.storage import Array
from ptopass.dialects.pto.values.vector import sweep

MX_GROUP = 32
_MAY_WRAP_ON_A3 = {("f16", "ui8"), ("f16", "i8"), ("f32", "i16"), ("f16", "i16"), ("i64", "i32"), ("i32", "i16")}
_BIAS, _NAN_SCALE = 127, 0xFF


def _saturates(call: OpCall) -> bool:
    """Without a scratch tile, A3 honours `satmode` for a few pairs only (`kIsNarrowingCvt`)."""
    old, new = call.src.dtype, call.dst.dtype
    if is_float(new):
        return call.satmode == "ON" and not call.on_a3 and new != "f32"
    return call.satmode == "ON" or (call.on_a3 and call.tmp is None and (old, new) not in _MAY_WRAP_ON_A3)


@computes("tcvt")
def _convert(call: OpCall) -> None:
    src, dst, saturate = call.src, call.dst, _saturates(call)
    rounding = call.rmode.removeprefix("CAST_")
    if rounding == "NONE" or (rounding == "ODD" and (src.dtype, dst.dtype) != ("f32", "f16")):
        rounding = "RINT" if is_float(dst.dtype) else "TRUNC"

    def cast(values: Array) -> Array:
        if src.dtype == dst.dtype and is_float(dst.dtype):  # To its own type, a float is rounded to a whole number.
            return ROUNDINGS[rounding](values).astype(values.dtype)
        return encode(decode(values, src.dtype), dst.dtype, rounding, saturate)

    if is_packed(src.dtype) or is_packed(dst.dtype):
        dst.write(cast(src.read(dst.rows, dst.cols * 2 if is_packed(dst.dtype) else dst.cols // 2)))
        return
    # A3 converts the whole repeats of all rows, and then their tails.
    tail = dst.cols % (REPEAT_BYTES // max(src.size, dst.size)) if call.on_a3 else 0
    sweep(dst, cast, src, columns=range(dst.cols - tail))
    sweep(dst, cast, src, columns=range(dst.cols - tail, dst.cols))


@computes("tquant")
def _quantise(call: OpCall) -> None:
    src = call.src
    values = src.read() * call.fp.flat().read(1, src.rows).T
    if call.offset:
        values += call.offset.flat().read(1, src.rows).T
    if call.on_a3:
        src.spoil(src.rows, src.cols)
    call.dst.write(encode(values, "ui8" if call.offset else "i8", saturate=True))


@computes("tdequant")
def _dequantise(call: OpCall) -> None:
    dst = call.dst
    scale, offset = (tile.first_columns(1) for tile in (call.scale, call.offset))
    sweep(dst, lambda values, by, zero: (values.astype(np.float32) - zero) * by, call.src, scale, offset)


def in_scale_boxes(scales: Array) -> Array:
    """One row with the bytes of a matrix of MX scales, in boxes of 16 lines by 2 groups."""
    lines, groups = scales.shape
    padded = np.pad(scales.view(np.uint8), ((0, round_up(lines, BOX_LINES) - lines), (0, 0)))
    return padded.reshape(-1, BOX_LINES, groups // 2, 2).transpose(0, 2, 1, 3).reshape(1, -1)


def _shared_exponents(largest: Array, algorithm: str, of_fp8: bool) -> Array:
    """OCP takes the exponent of a group's maximum. NV rounds up, so that the maximum never saturates."""
    if algorithm == "ocp":
        exponents = np.maximum((largest.view(np.int32) >> 23) - (8 if of_fp8 else 2), 0)
    else:
        bits = (largest * (np.float32(1) / np.float32(448 if of_fp8 else 6))).view(np.int32)
        exponents = np.minimum((bits >> 23) + ((bits & 0x7FFFFF) > np.where(bits >> 23, 0, 0x400000)), 254)
    return np.where(np.isnan(largest), _NAN_SCALE, exponents)


def _store_for_groups(tile: TileData, values: Array) -> None:
    if tile.rows == len(values):
        tile.write(values)
    else:
        tile.flat().write(values.reshape(1, -1))


@computes("tquant.mx")
def _quantise_in_groups(call: OpCall) -> None:
    """For a 16-bit source, the header keeps each group's factor, and with OCP its maximum, as bf16."""
    src, by_columns, of_fp8 = call.src, call.grpAxis == "axis0", call.quant_type == "MXFP8"
    values = src.read().astype(np.float32)
    axis = 0 if by_columns else 1
    largest = np.maximum.reduceat(np.abs(values), np.arange(0, values.shape[axis], MX_GROUP), axis)
    exponents = _shared_exponents(largest, call.quantScaleAlg, of_fp8)
    factors = np.where(exponents == _NAN_SCALE, np.nan, np.ldexp(1.0, _BIAS - exponents)).astype(np.float32)
    scaled = values * factors.repeat(MX_GROUP, axis)
    if src.size == 2:
        src.fill(np.zeros((), np.uint16), src.rows, src.type.cols - src.cols, 0, src.cols)
    narrow = "f32" if src.size == 4 else "bf16"
    _store_for_groups(call.max, encode(largest, narrow if call.quantScaleAlg == "ocp" else src.dtype, "TRUNC"))
    _store_for_groups(call.scaling, factors.astype(DTYPES[narrow]))
    scales = exponents.astype(np.uint8)
    if call.interleave:
        scales = scales.reshape(-1, 2, src.cols).transpose(0, 2, 1).reshape(-1, 2 * src.cols)
    _store_for_groups(call.exp, scales)
    if call.exp_zz:
        call.exp_zz.flat().write(in_scale_boxes(scales))
    call.dst.write(encode(scaled, "f8E4M3" if of_fp8 else "f4E2M1x2", saturate=True))
