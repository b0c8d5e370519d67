"""Element types as numpy has them, and conversion between them in every rounding mode."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptopass.dialects.pto.tiles import Pad
from ptopass.dialects.pto.values.storage import Array

_OF_ML_DTYPES = {"bf16": "bfloat16", "f8E4M3": "float8_e4m3fn", "f8E5M2": "float8_e5m2", "f8E8M0": "float8_e8m0fnu"}


class _ElementTypes(dict[str, np.dtype[Any]]):
    def __missing__(self, name: str) -> np.dtype[Any]:
        """Importing ml_dtypes takes longer than a small kernel's whole run, so only a kernel that needs it does."""
        import ml_dtypes

        return self.setdefault(name, np.dtype(getattr(ml_dtypes, _OF_ML_DTYPES[name])))


DTYPES = _ElementTypes(
    (name, np.dtype(type))
    for name, type in {
        **{f"{u}i{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
        **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
        **dict.fromkeys(("i1", "hif8", "f4E2M1x2", "f4E1M2x2"), "uint8"),
        "index": "int64",
    }.items()
)
"""By the short names of element types. Those that numpy lacks are held as bytes, which `decode` reads."""


def _hif8(code: int) -> float:
    """After the sign, a prefix says how many bits the exponent has; its own leading one is implied."""
    sign, bits = -1.0 if code & 0x80 else 1.0, f"{code & 0x7F:07b}"
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits, 2) - 23) if code & 7 else np.nan if sign < 0 else 0.0
    if bits == "1101111":
        return sign * np.inf
    prefix, width = next(
        pair for pair in (("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)) if bits.startswith(pair[0])
    )
    exponent, fraction = bits[len(prefix) :][:width], bits[len(prefix) + width :]
    power = int("1" + exponent[1:], 2) * (-1 if exponent[0] == "1" else 1) if width else 0
    return sign * 2.0**power * (1 + int(fraction, 2) / (1 << len(fraction)))


def _signed(magnitudes: list[float]) -> Array:
    return np.array(magnitudes + [-each for each in magnitudes], np.float32)


_TABLES = {
    "hif8": np.array([_hif8(code) for code in range(256)], np.float32),
    "f4E2M1x2": _signed([0.0, 0.5, 1, 1.5, 2, 3, 4, 6]),
    "f4E1M2x2": _signed([quarters / 4 for quarters in range(8)]),
}
_HIF8_OVERFLOW = 1.5 * 2**15
"""What the code of infinity would otherwise stand for."""


def is_float(dtype: str) -> bool:
    return "f" in dtype


def is_packed(dtype: str) -> bool:
    return dtype.endswith("x2")


def decode(elements: Array, dtype: str) -> Array:
    """The numbers that elements stand for. Each pair of 4-bit floats becomes two columns, the low half first."""
    if dtype not in _TABLES:
        return elements
    if is_packed(dtype):
        elements = np.stack((elements & 15, elements >> 4), -1).reshape(*elements.shape[:-1], 2 * elements.shape[-1])
    return _TABLES[dtype][elements]


def scalar(value: Any, dtype: str) -> Array:
    """A number as C++ converts it to an element, in an array without dimensions."""
    if is_float(dtype):
        return np.array(value, DTYPES[dtype])
    whole = int(value) if isinstance(value, int) or np.isfinite(value) else 0
    return np.array(whole % (1 << 64), np.uint64).astype(DTYPES[dtype])


def padding(pad: Pad, dtype: str) -> Array:
    """Floats of 8 bits or fewer are always padded with zero bytes (common/constants.hpp)."""
    type = DTYPES[dtype]
    if pad in (Pad.Null, Pad.Zero) or type.itemsize == 8 or (is_float(dtype) and type.itemsize == 1):
        return np.zeros((), type)
    low, high = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(type).min, np.iinfo(type).max)
    return np.array(high if pad is Pad.Max else low, type)


def _half_away(values: Array) -> Array:
    whole = np.trunc(values)
    return np.copysign(np.abs(whole) + (np.abs(values - whole) >= 0.5), values)  # type: ignore[no-any-return]


def _to_odd(values: Array) -> Array:
    whole = np.trunc(values)
    return np.copysign(np.abs(whole) + ((whole != values) & (whole % 2 == 0)), values)  # type: ignore[no-any-return]


ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "RINT": np.rint,
    "ROUND": _half_away,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "TRUNC": np.trunc,
    "ODD": _to_odd,
}


def encode(numbers: Array, dtype: str, rounding: str = "RINT", saturate: bool = False) -> Array:
    """The elements nearest to some numbers. Unless they saturate, integers wrap and floats overflow."""
    if dtype in _TABLES:
        return _to_table(numbers, dtype, rounding, saturate)
    if is_float(dtype):
        return _to_float(numbers, DTYPES[dtype], rounding, saturate)
    type = DTYPES[dtype]
    if numbers.dtype.kind in "iu":
        old, new = np.iinfo(numbers.dtype), np.iinfo(type)
        return (numbers.clip(max(old.min, new.min), min(old.max, new.max)) if saturate else numbers).astype(type)
    # To wrap into a narrow integer, the library first saturates to 32 bits.
    wide = type if saturate else DTYPES["i32" if type.itemsize < 4 else "i64"]
    return _saturated(ROUNDINGS[rounding](numbers.astype(np.float64)), wide).astype(type)


def _saturated(whole: Array, type: np.dtype[Any]) -> Array:
    limits = np.iinfo(type)
    elements: Array = np.where(np.isnan(whole), 0, np.maximum(whole, limits.min)).astype(type)
    elements[whole >= limits.max] = limits.max
    return elements


def _limits_of(type: np.dtype[Any]) -> Any:
    if issubclass(type.type, np.floating):
        return np.finfo(type)
    import ml_dtypes

    return ml_dtypes.finfo(type)  # type: ignore[no-untyped-call]


def _to_float(numbers: Array, type: np.dtype[Any], rounding: str, saturate: bool) -> Array:
    info, old = _limits_of(type), numbers.dtype
    exact = type.itemsize >= 4 and old.itemsize < type.itemsize
    if not saturate and (exact or (rounding == "RINT" and old == np.float32)):
        return numbers.astype(type)
    wide = numbers.astype(np.longdouble if old.kind in "iu" and old.itemsize == 8 else np.float64)
    unit = np.maximum(np.frexp(wide)[1] - 1, info.minexp) - info.nmant
    rounded: Array = np.ldexp(ROUNDINGS[rounding](np.ldexp(wide, -unit)), unit).astype(np.float64, copy=False)
    largest = float(info.max)
    if saturate:
        rounded = rounded.clip(-largest, largest)
    elif rounding not in ("RINT", "ROUND"):  # Rounding towards zero never makes an infinity.
        low, high = -np.inf if rounding == "FLOOR" else -largest, np.inf if rounding == "CEIL" else largest
        rounded = np.where(np.isinf(wide), rounded, rounded.clip(low, high))
    return rounded.astype(np.float32).astype(type) if type.itemsize < 8 else rounded


def _to_table(numbers: Array, dtype: str, rounding: str, saturate: bool) -> Array:
    """Rounds the number's place among the format's magnitudes."""
    table, wide = _TABLES[dtype], numbers.astype(np.float64)
    sign_bit = len(table) // 2
    codes = np.argsort(table[:sign_bit])[: -1 if saturate and dtype == "hif8" else None]
    magnitudes = np.minimum(table[codes], _HIF8_OVERFLOW)
    place = np.copysign(np.interp(np.nan_to_num(np.abs(wide)), magnitudes, np.arange(len(codes))), wide)
    found = codes[np.abs(ROUNDINGS["ROUND" if dtype == "hif8" else rounding](place)).astype(np.intp)]
    if dtype == "hif8":  # It only rounds ties away from zero, and its negative zero is NaN.
        return np.where(np.isnan(wide), sign_bit, found | sign_bit * ((wide < 0) & (found > 0))).astype(np.uint8)
    found = np.where(np.isnan(wide), 0, found | sign_bit * np.signbit(wide))
    return (found[..., ::2] | found[..., 1::2] << 4).astype(np.uint8)
