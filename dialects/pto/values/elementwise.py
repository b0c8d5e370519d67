"""Values of the ops that compute each element of the destination from the same element of their sources."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptopass.dialects.pto.values.calls import OpCall, computes
from ptopass.dialects.pto.values.formats import encode, is_float, scalar
from ptopass.dialects.pto.values.memory import REPEAT_BYTES, TileData, round_up
from ptopass.dialects.pto.values.storage import WORDS, Array
from ptopass.dialects.pto.values.vector import (
    BINARY,
    COMPARISONS,
    Arithmetic,
    divide,
    exp,
    is_integer,
    rounded_once,
    sweep,
)

_log = rounded_once(np.log)


def _sources(call: OpCall, names: str) -> list[Any]:
    given = (getattr(call, name) for name in names.split())
    return [each if type(each) is TileData else scalar(each, call.dst.dtype) for each in given]


def _define(mnemonic: str, names: str, arithmetic: Arithmetic) -> None:
    computes(mnemonic)(lambda call: sweep(call.dst, arithmetic, *_sources(call, names)))


def _leaky_relu(values: Array, slope: Array) -> Array:
    return np.where(values > 0, values, values * slope)


_UNARY: dict[str, Arithmetic] = {
    "tabs": np.abs,
    "tneg": np.negative,
    "tnot": np.invert,
    "trelu": lambda values: np.where(values <= 0, np.zeros((), values.dtype), values),
    "texp": exp,
    "tlog": _log,
    "tsqrt": np.sqrt,
}
for _name, _arithmetic in _UNARY.items():
    _define(_name, "src", _arithmetic)

_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "shl": np.left_shift, "shr": np.right_shift}
for _name, _arithmetic in (BINARY | _BITWISE).items():
    _define(f"t{_name}", "src0 src1", _arithmetic)
    if _name != "div":
        _define(f"t{_name}s", "src scalar", _arithmetic)
_define("tlrelu", "src scalar", _leaky_relu)
_define("tprelu", "src0 src1", _leaky_relu)
_define("txor", "src0 src1", np.bitwise_xor)
_define("txors", "src scalar", np.bitwise_xor)


def _divide_with_scalar(call: OpCall, left: Any, right: Any) -> None:
    """For floats, A3 fills the destination with the scalar and then divides (a2a3/TDivS.hpp)."""
    dst, tile_first = call.dst, type(left) is TileData
    tile, number = (left, right) if tile_first else (right, left)
    if not (call.on_a3 and is_float(dst.dtype) and dst.overlaps(tile, dst.rows, dst.cols)):
        sweep(dst, divide, left, right)
    elif tile_first and dst.address == tile.address:
        sweep(dst, np.multiply, dst, scalar(1 / number.astype(np.float32), dst.dtype))
    elif dst.address == tile.address:
        dst.fill(number, dst.rows, dst.cols)
        sweep(dst, divide, dst, tile)
    else:
        sweep(dst, divide, left, right)


computes("tdivs")(lambda call: _divide_with_scalar(call, *_sources(call, "src scalar")))
computes("trecip")(lambda call: _divide_with_scalar(call, scalar(1, call.dst.dtype), call.src))


@computes("trsqrt")
def _reciprocal_root(call: OpCall) -> None:
    """Only A3 has an instruction for it, which it uses when there is no scratch."""

    def in_steps(values: Array) -> Array:
        return np.ones((), values.dtype) / np.sqrt(values)

    at_once = call.on_a3 and call.tmp is None
    sweep(call.dst, rounded_once(in_steps) if at_once else in_steps, call.src)


@computes("taxpy")
def _multiply_add(call: OpCall) -> None:
    factor = scalar(call.scalar, call.src.dtype)
    sweep(call.dst, rounded_once(lambda old, values, by: old + values * by), call.dst, call.src, factor)


def _remainder(call: OpCall, names: str, floors: bool) -> None:
    """Floats go by way of the rounded quotient, in 32 bits; A3 builds up the result in the destination."""
    dst, (dividend, divisor) = call.dst, _sources(call, names)
    whole = np.floor if floors else np.trunc

    def multiple(left: Array, right: Array) -> Array:
        return whole(left.astype(np.float32) / right.astype(np.float32)) * right.astype(np.float32)

    def rest(left: Array, part: Array, right: Array) -> Array:
        found = encode(left.astype(np.float32) - part.astype(np.float32), dst.dtype, "TRUNC")
        return np.where(found * right < 0, found + right, found) if floors else found

    if not is_float(dst.dtype) or getattr(call, "precisionType", "default") != "default":
        sweep(dst, np.mod if floors else np.fmod, dividend, divisor)
    elif call.on_a3 and dst.dtype == "f32":
        sweep(dst, multiple, dividend, divisor)
        sweep(dst, rest, dividend, dst, divisor)
    else:
        sweep(dst, lambda left, right: rest(left, multiple(left, right), right), dividend, divisor)


computes("tfmod")(lambda call: _remainder(call, "src0 src1", floors=False))
computes("tfmods")(lambda call: _remainder(call, "src scalar", floors=False))
computes("trem")(lambda call: _remainder(call, "src0 src1", floors=True))
computes("trems")(lambda call: _remainder(call, "src scalar", floors=True))


def _power(base: Array, exponent: Array) -> Array:
    """Floats go by way of the logarithm, and the special cases are put right afterwards (a2a3/TPow.hpp)."""
    if is_integer(base):
        reciprocal = np.where(np.abs(base) == 1, base ** (exponent & 1), 0)
        return np.where(exponent < 0, reciprocal, base ** np.maximum(exponent, 0)).astype(base.dtype)
    size, is_whole = exp(_log(np.abs(base)) * exponent), exponent == np.trunc(exponent)
    cases = (
        (exponent == 0, 1),
        (base == 0, np.where(exponent > 0, 0, np.inf)),
        ((base == -1) & np.isinf(exponent), 1),
        ((base < 0) & ~is_whole, np.nan),
        ((base < 0) & (np.abs(np.fmod(exponent, 2)) == 1), -size),
    )
    return np.select([test for test, _ in cases], [value for _, value in cases], size).astype(base.dtype)


@computes("tpow", "tpows")
def _raise(call: OpCall) -> None:
    arithmetic = _power if call.precisionType == "default" else rounded_once(np.power)
    sweep(call.dst, arithmetic, *_sources(call, "base exp" if call.mnemonic == "tpow" else "src scalar"))


def _partly(call: OpCall, combine: Callable[..., list[Array]], suffixes: tuple[str, ...]) -> None:
    """Combines the sources where both are valid, and copies each where it alone is."""
    dst = call.dst
    shapes = [(min(tile.rows, dst.rows), min(tile.cols, dst.cols)) for tile in (call.src0, call.src1)]
    sides = [[getattr(call, f"src{n}{suffix}").read(*shapes[n]) for suffix in suffixes] for n in (0, 1)]
    rows, cols = map(min, *shapes)
    both = combine(*(values[:rows, :cols] for side in sides for values in side))
    for results in (*sides, both):
        for suffix, values in zip(suffixes, results, strict=True):
            getattr(call, f"dst{suffix}").write(values)


@computes("tpartadd", "tpartmul", "tpartmax", "tpartmin")
def _partial(call: OpCall) -> None:
    _partly(call, lambda left, right: [BINARY[call.mnemonic[-3:]](left, right)], ("",))


@computes("tpartargmax", "tpartargmin")
def _partial_with_indices(call: OpCall) -> None:
    def pick(left: Array, left_index: Array, right: Array, right_index: Array) -> list[Array]:
        wins = left >= right if call.mnemonic.endswith("max") else left <= right
        return [np.where(wins, left, right), np.where(wins, left_index, right_index)]

    _partly(call, pick, ("", "Idx"))


def _mask_bytes(mask: TileData) -> TileData:
    return mask.flat("ui8", mask.pitch)


@computes("tcmp", "tcmps")
def _compare(call: OpCall) -> None:
    """Each row of the mask is written in whole vectors, lowest bit first."""
    src = call.src0 if call.mnemonic == "tcmp" else call.src
    left, mode, mask = src.read(), call.cmpMode, _mask_bytes(call.dst)
    right = call.src1.read(*left.shape) if call.mnemonic == "tcmp" else scalar(call.scalar, src.dtype)
    if call.on_a3 and is_integer(left):  # A3 tests 32-bit integers only for equality, and takes others for halves.
        mode = mode if mode == "ne" or src.size == 2 else "eq"
        left, right = (left.view(np.float16), right.view(np.float16)) if src.size == 2 else (left, right)
    bits = np.packbits(COMPARISONS[mode](left, right), axis=1, bitorder="little")
    (rows, used), vector = bits.shape, REPEAT_BYTES // src.size // 8
    if call.on_a3:
        mask.spoil(rows, max(round_up(used, vector), call.dst.pitch * (mode == "ne")) - used, 0, used)
    else:
        mask.fill(np.zeros((), np.uint8), rows, round_up(used, max(vector, 16)) - used, 0, used)
    mask.write(bits)


@computes("tsel", "tpartsel", "tsels")
def _select(call: OpCall) -> None:
    dst = call.dst
    packed = _mask_bytes(call.mask).read(dst.rows, round_up(dst.cols, 8) // 8)
    bits, words = np.unpackbits(packed, axis=1, bitorder="little").view(np.bool_), WORDS[dst.size]
    sources = _sources(call, "src scalar" if call.mnemonic == "tsels" else "src0 src1")
    sweep(dst, lambda mask, left, right: np.where(mask, left.view(words), right.view(words)), bits, *sources)
