"""What happens to the accumulator's elements on their way out: relu, quantisation and a cast."""

import numpy as np

from ptopass.dialects.pto.values.formats import DTYPES, encode, is_float
from ptopass.dialects.pto.values.storage import Array


def drain(values: Array, dtype: str, relu: bool = False, parameters: Array | None = None) -> Array:
    """`parameters` has one 64-bit word, or one for each column.

    Bits 13-31 are the top of an f32 factor, 32-35 a shift less one, 37-45 a signed offset, and 46 asks for a sign.
    """
    if relu:
        values = np.where(values < 0, np.zeros((), values.dtype), values)
    if parameters is None:
        return values if values.dtype == DTYPES[dtype] else encode(values, dtype)
    words = parameters.view(np.int64)
    if dtype in ("i16", "ui16"):
        return encode(values >> (words >> 32 & 15) + 1, "i16", saturate=True)
    scaled = values.astype(np.float32) * (words & 0xFFFFE000).astype(np.uint32).view(np.float32)
    if is_float(dtype):
        return encode(scaled, dtype, saturate=DTYPES[dtype].itemsize < 4)
    offset, signed = (words >> 37 & 0xFF) - (words >> 37 & 0x100), words >> 46 & 1
    whole = encode(scaled, "i16", saturate=True).clip(-256, 255) + offset
    return whole.clip(-128 * signed, 255 - 128 * signed).astype(DTYPES[dtype])  # type: ignore[no-any-return]
