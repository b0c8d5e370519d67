"""The C++ for arith and math ops, with MLIR's meaning: integers wrap, and the op says whether they are signed.

%i * 16 + 1       i * 16 + 1                             where the ranges show that nothing overflows
%n * 16 + 1       (int64_t)((uint64_t)n * 16 + 1)        elsewhere, since C++ wraps only unsigned numbers
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr
from xdsl.ir import Operation, SSAValue

from ptopass.dialects import integers
from ptopass.dialects.arith import SCALAR_OPS
from ptopass.dialects.integers import COMPARISONS, Interval
from ptopass.dialects.pto.types import ScalarInfo, scalar_of
from ptopass.emit.expressions import (
    ATOM,
    ONE,
    PREFIX,
    ZERO,
    Expr,
    add,
    binary,
    cast,
    choice,
    floating,
    integer,
    multiply,
    typed_integer,
)

REPEAT_OPERANDS = frozenset(
    name for name in SCALAR_OPS if any(word in name for word in ("min", "max", "ceil", "floor", "abs", "cmpf"))
)
"""The ops whose C++ names an operand twice."""

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_SYMBOLS |= {"shl": "<<", "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def expression(op: Operation, operands: Sequence[Expr]) -> Expr:
    name = op.name.partition(".")[2]
    type: Any = scalar_of(op.results[0].type)
    if name == "constant":
        value: Any = op.properties["value"]
        return (floating if isinstance(value, FloatAttr) else typed_integer)(value.value.data, type)
    if name == "select":
        return choice(*operands)
    source: Any = scalar_of(op.operands[0].type)
    if not (source.is_float or type.is_float):
        return _integer(op, operands, source, type)
    if len(operands) == 1:
        return _unary(name, operands[0], source, type)
    left, right = operands
    if name == "cmpf":
        predicate: Any = op.properties["predicate"]
        return _compare_floats(arith.CMPF_COMPARISON_OPERATIONS[predicate.value.data], left, right, source)
    return _float_binary(name[:-1], left, right, type)


def bounded(expr: Expr, value: SSAValue) -> Expr:
    """With bounds no wider than the value's type."""
    low, high = integers.range_of(value).clip(expr.low, expr.high)
    return Expr(expr.text, expr.level, low, high, expr.unsigned)


def induction_variable(name: str, bounds: Sequence[Expr], variable: SSAValue) -> tuple[Expr, str]:
    """The variable of a loop with that lower bound, upper bound and step, and the statement that advances it."""
    lower, upper, step = bounds
    high = min(upper.high - 1, lower.high + max(step.high, 1) * integers.MAX_TRIP_COUNT)
    counter = Expr(name, ATOM, lower.low, max(high, lower.low + 1))
    if lower.constant is not None and step.constant:
        high -= (high - lower.constant) % step.constant
    if high + step.high <= integers.type_range(variable).high:
        return counter, f"++{name}" if step.constant == 1 else f"{name} += {step.text}"
    room = binary(binary(cast("uint64_t", upper), "-", counter), ">", cast("uint64_t", step))
    return counter, f"{name} = {choice(room, binary(counter, '+', step), upper).text}"


def _integer(op: Operation, given: Sequence[Expr], source: ScalarInfo, type: ScalarInfo) -> Expr:
    constants = [constant for operand in given if (constant := operand.constant) is not None]
    if len(constants) == len(given):
        with suppress(ArithmeticError):
            return typed_integer(integers.fold(op, constants), type)
    (name, read), into = integers.meaning_of(op), integers.type_range(op.results[0])
    kept = [bounded(operand, value) for operand, value in zip(given, op.operands, strict=True)]
    numbers = [_read(operand, source, read) for operand in kept]
    a, b = numbers[0], numbers[-1]
    bounds = integers.unwrapped_range(name, read, read.clip(a.low, a.high), read.clip(b.low, b.high))
    fits = into.holds(*bounds)
    if bounds.low == bounds.high:
        return typed_integer(bounds.low, type)
    if name in ("shl", "shr") and not 0 <= b.low <= b.high <= integers.shift_mask(read):
        b = binary(b, "&", integer(integers.shift_mask(read)))
    if name in COMPARISONS:
        result = binary(a, _SYMBOLS[name], b)
    elif name in ("min", "max"):
        smaller = ZERO if a.low >= b.high else ONE if a.high <= b.low else binary(a, "<", b)
        result = choice(smaller, *(kept if name == "min" else kept[::-1]))
    elif name == "abs":
        result = choice(binary(a, "<", ZERO), _wrapping("sub", ZERO, kept[0], type), kept[0])
    elif name == "cast":
        result = given[0] if source.cpp == type.cpp else _narrowed(a, type)
    elif name in ("add", "sub", "mul") and fits and type.bits >= 32:
        result = multiply(a, b) if name == "mul" else add(a, b) if name == "add" else _subtract(a, b)
    elif name in ("add", "sub", "mul", "shl"):
        result = _wrapping(name, a, b, type)
    elif name in ("and", "or", "xor"):
        result = binary(a, {"and": "&&", "or": "||", "xor": "!="}[name] if type.bits == 1 else _SYMBOLS[name], b)
    else:
        result = _divide(name, a, b, read)
        result = result if numbers == kept and a.constant is None and type.bits > 1 else _narrowed(result, type)
    return Expr(result.text, result.level, *(bounds if fits else into), result.unsigned)


def _read(operand: Expr, type: ScalarInfo, into: Interval) -> Expr:
    """The operand's bits as an unsigned or a signed number."""
    if into.holds(operand.low, operand.high):
        return operand
    if operand.constant is not None:
        return integer(into.wrap(operand.constant))
    if type.bits == 1:
        return binary(ZERO, "-", operand, *into)
    return cast(f"{'u' * (into.low == 0)}int{type.bits}_t", operand)._replace(low=into.low, high=into.high)


def _narrowed(number: Expr, type: ScalarInfo) -> Expr:
    return binary(binary(number, "&", ONE), "!=", ZERO) if type.bits == 1 else cast(type.cpp, number)


def _subtract(a: Expr, b: Expr) -> Expr:
    return add(a, integer(-b.constant)) if b.constant is not None and abs(b.constant) < 1 << 31 else binary(a, "-", b)


def _wrapping(name: str, a: Expr, b: Expr, type: ScalarInfo) -> Expr:
    bits = max(type.bits, 32)
    if b.constant is not None:  # a literal beyond the signed range would make the arithmetic signed and wider
        b = integer(Interval.of_width(bits, signed=True).wrap(b.constant))
    result = binary(a.unsigned or cast(f"uint{bits}_t", a), _SYMBOLS[name], (name != "shl" and b.unsigned) or b)
    return _narrowed(result, type)._replace(unsigned=result if type.bits == bits else None)


def _divide(name: str, a: Expr, b: Expr, read: Interval) -> Expr:
    """Or shifts right."""
    if name == "shr" and a.constant is not None:
        a = cast(f"{'u' * (read.low == 0)}int{integers.shift_mask(read) + 1}_t", a)
    natural = a.low >= 0 and b.low >= 0
    if name not in ("ceildiv", "floordiv") or (natural and name == "floordiv"):
        return binary(a, _SYMBOLS[name.removeprefix("floor")], b)
    inexact = binary(binary(a, "%", b), "!=", ZERO)
    same_sign = binary(binary(a, "<", ZERO), "==" if name == "ceildiv" else "!=", binary(b, "<", ZERO))
    step = inexact if natural else binary(inexact, "&&", same_sign)
    return binary(binary(a, "/", b), "+" if name == "ceildiv" else "-", step)


def _widened(operand: Expr, type: ScalarInfo) -> Expr:
    """The scalar unit computes narrow floats as floats."""
    return cast("float", operand) if type.is_float and type.bits < 32 else operand


def _compare_floats(predicate: str, left: Expr, right: Expr, type: ScalarInfo) -> Expr:
    left, right = _widened(left, type), _widened(right, type)
    if predicate in ("true", "false"):
        return Expr(predicate)
    if predicate in ("oeq", "ogt", "oge", "olt", "ole", "une"):
        return binary(left, _SYMBOLS[predicate[1:]], right)
    if predicate == "ord":
        return binary(binary(left, "==", left), "&&", binary(right, "==", right))
    if predicate == "one":
        return binary(binary(left, "<", right), "||", binary(left, ">", right))
    opposite = {"ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt", "uno": "ord"}[predicate]
    return Expr(f"!{_compare_floats(opposite, left, right, type._replace(bits=64)).within(ATOM)}", PREFIX)


def _float_binary(name: str, left: Expr, right: Expr, type: ScalarInfo) -> Expr:
    a, b = _widened(left, type), _widened(right, type)
    if name in _SYMBOLS:
        remainder = f"__builtin_fmod{'f' * (type.bits < 64)}({a.text}, {b.text})"
        result = Expr(remainder) if name == "rem" else binary(a, _SYMBOLS[name], b)
        return result if a is left else cast(type.cpp, result)
    nan = a if name.endswith("imum") else b  # maximum gives a NaN operand, maxnum the other one
    return choice(
        binary(binary(a, ">" if name.startswith("max") else "<", b), "||", binary(nan, "!=", nan)), left, right
    )


def _unary(name: str, operand: Expr, source: ScalarInfo, type: ScalarInfo) -> Expr:
    if name == "negf":
        negated = Expr(f"-{_widened(operand, type).within(ATOM)}", PREFIX)
        return negated if type.bits >= 32 else cast(type.cpp, negated)
    if name == "absf":
        wide = _widened(operand, type)
        return cast(type.cpp, choice(binary(wide, "<=", ZERO), binary(ZERO, "-", wide), wide))
    if name == "bitcast":
        return Expr(f"ptopass_bit_cast<{type.cpp}, {source.cpp}>({operand.text})")
    if source.is_float:
        wide = _widened(operand, source)
        if wide is not operand and type.cpp == "float":
            return wide
        return cast(type.cpp, cast(f"uint{max(type.bits, 8)}_t", wide) if name == "fptoui" else wide)
    kept = Interval.of_width(source.bits, source.bits > 1 and source.dtype[0] != "u")
    read = Interval.of_width(source.bits, name != "uitofp" and not (name.endswith("_cast") and source.dtype[0] == "u"))
    low, high = kept.clip(operand.low, operand.high)
    operand = _read(operand._replace(low=low, high=high), source, read)
    return cast(type.cpp, cast("float", operand) if type.bits < 32 else operand)
