"""Scalar arithmetic as the chip does it. An integer is kept signed at its width, but an `i1` as 0 or 1."""

import math
import operator
import struct
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from xdsl.ir import Operation, SSAValue

from ptopass.dialects.pto.types import scalar_of

Function = Callable[..., Any]


def _divide(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _ceil_divide(left: int, right: int) -> int:
    return -(-left // right)


def _whole(value: float) -> int:
    return int(value) if math.isfinite(value) else 0


def _compare_floats(order: Function, if_unordered: bool, left: float, right: float) -> bool:
    return if_unordered if math.isnan(left) or math.isnan(right) else order(left, right)


_EXACT: dict[str, Function] = {
    "maxsi": max,
    "minsi": min,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "select": lambda condition, yes, no: copy(yes if condition else no),
    "addf": operator.add,
    "subf": operator.sub,
    "mulf": operator.mul,
    "divf": lambda left, right: left / right if right else left * math.copysign(math.inf, right),
    "remf": lambda left, right: math.fmod(left, right) if right and math.isfinite(left) else math.nan,
    "negf": operator.neg,
    "absf": abs,
    "maximumf": lambda left, right: right if math.isnan(right) else max(left, right),
    "minimumf": lambda left, right: right if math.isnan(right) else min(left, right),
    "maxnumf": lambda left, right: right if math.isnan(left) else max(left, right),
    "minnumf": lambda left, right: right if math.isnan(left) else min(left, right),
    **dict.fromkeys(("sitofp", "uitofp", "extf", "truncf"), float),
}
_SIGNED: dict[str, Function] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": _divide,
    "remsi": lambda left, right: left - right * _divide(left, right),
    "floordivsi": operator.floordiv,
    "ceildivsi": _ceil_divide,
    "shli": lambda left, right: left << (right & 63),
    "shrsi": lambda left, right: left >> (right & 63),
    "absi": abs,
    **dict.fromkeys(("index_cast", "trunci", "extsi"), int),
    **dict.fromkeys(("fptosi", "fptoui"), _whole),
}
_UNSIGNED: dict[str, Function] = {
    "divui": operator.floordiv,
    "remui": operator.mod,
    "ceildivui": _ceil_divide,
    "maxui": max,
    "minui": min,
    "shrui": lambda left, right: left >> (right & 63),
    **dict.fromkeys(("extui", "index_castui"), int),
}
_FORMATS = {"f16": (11, 16), "bf16": (8, 128), "f32": (24, 128)}
"""The binary digits of each, and the power of two at which it overflows."""
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_INTEGER_PREDICATES: tuple[Function, ...] = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)
_FIRST_UNSIGNED = 6
_FLOAT_ORDERS = (operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne)
_FLOAT_PREDICATES: tuple[Function, ...] = (
    lambda left, right: False,
    *(partial(_compare_floats, order, False) for order in _FLOAT_ORDERS),
    lambda left, right: not (math.isnan(left) or math.isnan(right)),
    *(partial(_compare_floats, order, True) for order in _FLOAT_ORDERS),
    lambda left, right: math.isnan(left) or math.isnan(right),
    lambda left, right: True,
)


def bits_of(value: SSAValue) -> int:
    scalar = scalar_of(value.type)
    return scalar.bits if scalar else 64


def is_float(value: SSAValue) -> bool:
    scalar = scalar_of(value.type)
    return scalar is not None and scalar.is_float


def wrap(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return value & 1 if bits == 1 else (value + half) % (2 * half) - half


def constant_value(op: Operation) -> int | float:
    attribute: Any = op.properties["value"]
    number: int | float = attribute.value.data if scalar_of(op.results[0].type) else 0
    return rounded(number, op.results[0]) if isinstance(number, float) else wrap(number, bits_of(op.results[0]))


def function_for(op: Operation) -> Function | None:
    """What an `arith` or `math` op computes from its operands. A division by zero raises ZeroDivisionError."""
    dialect, _, name = op.name.partition(".")
    if op.name == "builtin.unrealized_conversion_cast" and scalar_of(op.results[0].type):
        return _wrapping(int, bits_of(op.results[0]))
    if op.name == "arith.bitcast":
        return lambda value: _from_bits(_to_bits(value, op.operands[0]), op.results[0])
    if dialect not in ("arith", "math") or not op.operands:
        return None
    if name in _EXACT:
        exact = _unsigned(float, op) if name == "uitofp" else _EXACT[name]
        return _rounding(exact, op.results[0]) if is_float(op.results[0]) else exact
    if name in ("cmpi", "cmpf"):
        predicate: Any = op.properties["predicate"]
        if name == "cmpf":
            return _FLOAT_PREDICATES[int(predicate.value.data)]
        compare = _INTEGER_PREDICATES[int(predicate.value.data)]
        return _unsigned(compare, op) if predicate.value.data >= _FIRST_UNSIGNED else compare
    if name == "extsi" and bits_of(op.operands[0]) == 1:
        return operator.neg
    function = _SIGNED.get(name) or (_unsigned(_UNSIGNED[name], op) if name in _UNSIGNED else None)
    return function and _wrapping(function, bits_of(op.results[0]))


def _unsigned(function: Function, op: Operation) -> Function:
    mask = (1 << bits_of(op.operands[0])) - 1
    if len(op.operands) == 1:
        return lambda value: function(value & mask)
    return lambda left, right: function(left & mask, right & mask)


def _rounding(function: Function, result: SSAValue) -> Function:
    return lambda *operands: rounded(function(*operands), result)


def rounded(number: float, value: SSAValue) -> float:
    """To the nearest that the value's type holds, and of two to the even one."""
    scalar = scalar_of(value.type)
    if not (scalar and scalar.dtype in _FORMATS and math.isfinite(number) and number):
        return number
    digits, top = _FORMATS[scalar.dtype]
    exponent = max(math.frexp(number)[1], 3 - top) - digits
    nearest = abs(round(math.ldexp(number, -exponent))) * 2.0**exponent
    return math.copysign(nearest if nearest < 2.0**top else math.inf, number)


def _to_bits(number: Any, value: SSAValue) -> int:
    if not is_float(value):
        return int(number) % (1 << bits_of(value))
    code, shift = _packing(value)
    return int.from_bytes(struct.pack(code, number)) >> shift


def _from_bits(bits: int, value: SSAValue) -> Any:
    if not is_float(value):
        return wrap(bits, bits_of(value))
    code, shift = _packing(value)
    return struct.unpack(code, (bits << shift).to_bytes(struct.calcsize(code)))[0]


def _packing(value: SSAValue) -> tuple[str, int]:
    """The format of `struct` whose leading bits a float has, and how many bits follow. 8-bit ones count as e5m2."""
    scalar, bits = scalar_of(value.type), bits_of(value)
    return (
        (">f", 16) if scalar and scalar.dtype == "bf16" else {32: (">f", 0), 64: (">d", 0)}.get(bits, (">e", 16 - bits))
    )


def _wrapping(function: Function, bits: int) -> Function:
    limit = 1 << bits - 1

    def wrapped(*operands: int) -> int:
        result: int = function(*operands)
        return result if 0 <= result < limit else wrap(result, bits)

    return wrapped


def as_type_of(number: int | float, value: SSAValue) -> int | float:
    """A number that is given for a name, which kernels may declare with different types."""
    return rounded(float(number), value) if is_float(value) else wrap(int(number), bits_of(value))
