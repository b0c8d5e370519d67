"""The C++ for arith and math ops, with MLIR's meaning: integers wrap, and the op says whether they are signed."""

import operator
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr
from xdsl.ir import Operation

from ptopass.dialects.arith import SCALAR_OPS
from ptopass.dialects.pto.types import ScalarInfo, scalar_of
from ptopass.emit.expressions import (
    ATOM,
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


def _truncated(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_FOLDS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "floordiv")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "and": operator.and_,
    "or": operator.or_,
    "shl": lambda left, right: left << (right & 127),
    "shr": lambda left, right: left >> (right & 127),
    "div": _truncated,
    "rem": lambda left, right: left - right * _truncated(left, right),
    "ceildiv": lambda left, right: -(-left // right),
    "min": min,
    "max": max,
}


def expression(op: Operation, operands: Sequence[Expr]) -> Expr:
    name = op.name.partition(".")[2]
    type: Any = scalar_of(op.results[0].type)
    if name == "constant":
        value: Any = op.properties["value"]
        return (floating if isinstance(value, FloatAttr) else typed_integer)(value.value.data, type)
    if name == "select":
        return choice(*operands)
    source: Any = scalar_of(op.operands[0].type)
    if len(operands) == 1:
        return _unary(name, operands[0], source, type)
    left, right = operands
    if name.startswith("cmp"):
        words = arith.CMPF_COMPARISON_OPERATIONS if source.is_float else arith.CMPI_COMPARISON_OPERATIONS
        predicate: Any = op.properties["predicate"]
        return (_compare_floats if source.is_float else _compare)(words[predicate.value.data], left, right, source)
    if type.is_float:
        return _float_binary(name[:-1], left, right, type)
    unsigned = name.endswith("ui") and name != "muli"
    return _integer_binary(name[: -2 if name.endswith(("si", "ui")) else -1], left, right, type, unsigned)


def _as(operand: Expr, type: ScalarInfo, unsigned: bool) -> Expr:
    """The operand's bits read as an unsigned or a signed number."""
    if type.bits == 1:
        return (
            operand
            if unsigned
            else binary(ZERO, "-", operand)
            if operand.constant is None
            else integer(-operand.constant)
        )
    if unsigned == (type.dtype[0] == "u") or (operand.low >= 0 and (unsigned or operand.high < 1 << (type.bits - 1))):
        return operand
    if operand.constant is not None:
        return integer(operand.constant + ((1 << type.bits) if unsigned else -(1 << type.bits)))
    return cast(f"{'u' * unsigned}int{type.bits}_t", operand)


def _integer_binary(name: str, left: Expr, right: Expr, type: ScalarInfo, unsigned: bool) -> Expr:
    signs_matter = name not in ("add", "sub", "mul", "shl", "and", "or", "xor")
    a, b = (_as(left, type, unsigned), _as(right, type, unsigned)) if signs_matter else (left, right)
    if a.constant is not None and b.constant is not None and (b.constant or not name.endswith(("div", "rem"))):
        return typed_integer(_FOLDS[name](a.constant, b.constant), type)
    if not signs_matter:
        return _wrapping(name, a, b, type)
    natural = left.low >= 0 and right.low >= 0
    if name in ("min", "max"):
        smaller = binary(a, "<", b) if unsigned else _compare("slt", left, right, type)
        smaller = integer(0) if not unsigned and a.low >= b.high else smaller
        result = choice(smaller, *((left, right) if name == "min" else (right, left)))
        pick = _FOLDS[name]
        bounds = pick(left.low, right.low), pick(left.high, right.high)  # type: ignore[arg-type]
        return result._replace(low=bounds[0], high=bounds[1]) if natural or not unsigned else result
    if name == "shr" and a.constant is not None:
        a = cast(f"{'u' * unsigned}int{max(type.bits, 32)}_t", a)
    if name in ("ceildiv", "floordiv") and not (natural and name == "floordiv"):
        inexact = binary(binary(a, "%", b), "!=", ZERO)
        same_sign = binary(binary(a, "<", ZERO), "==" if name == "ceildiv" else "!=", binary(b, "<", ZERO))
        step = inexact if unsigned or natural else binary(inexact, "&&", same_sign)
        result = binary(binary(a, "/", b), "+" if name == "ceildiv" else "-", step)
    else:
        result = binary(a, _SYMBOLS[name.removeprefix("floor")], b)
    result = result if a is left and b is right else cast(type.cpp, result)
    if name == "rem" and right.low > 0 and right.high < inf and right.high > 1 and (unsigned or left.low >= 0):
        return result._replace(low=0, high=right.high - 1)
    return result._replace(low=0) if natural else result


def _wrapping(name: str, left: Expr, right: Expr, type: ScalarInfo) -> Expr:
    if type.bits == 1:
        return binary(left, {"and": "&&", "mul": "&&", "or": "||"}.get(name, "!="), right)
    if name in ("and", "or", "xor"):
        masked = name == "and" and (right.constant or 0) > 0
        return binary(left, _SYMBOLS[name], right, *((0, right.high) if masked else (-inf, inf)))
    if type.dtype == "index" and name != "shl":  # indices are taken not to overflow
        if name == "sub":
            return binary(left, "-", right) if right.constant is None else add(left, integer(-right.constant))
        return (add if name == "add" else multiply)(left, right)
    wide = f"uint{max(type.bits, 32)}_t"
    return cast(type.cpp, binary(cast(wide, left), _SYMBOLS[name], right))


def _compare(predicate: str, left: Expr, right: Expr, type: ScalarInfo) -> Expr:
    if len(predicate) == 3:
        left, right = _as(left, type, predicate[0] == "u"), _as(right, type, predicate[0] == "u")
    if left.constant is not None and right.constant is not None:
        holds = int(_FOLDS[predicate[-2:]](left.constant, right.constant))
        return Expr("true" if holds else "false", ATOM, holds, holds)
    return binary(left, _SYMBOLS[predicate[-2:]], right)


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
        result = binary(a, _SYMBOLS[name], b)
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
    if name == "absi":
        return choice(_compare("slt", operand, ZERO, type), _wrapping("sub", ZERO, operand, type), operand)
    if name == "bitcast" and (source.is_float or type.is_float):
        return Expr(f"ptopass_bit_cast<{type.cpp}, {source.cpp}>({operand.text})")
    if source.is_float:
        wide = _widened(operand, source)
        if wide is not operand and type.cpp == "float":
            return wide
        return cast(type.cpp, cast(f"uint{max(type.bits, 8)}_t", wide) if name == "fptoui" else wide)
    given = operand
    if name not in ("trunci", "bitcast"):
        unsigned = name in ("extui", "uitofp", "index_castui") or (name.endswith("_cast") and source.dtype[0] == "u")
        operand = _as(operand, source, unsigned)
    if type.is_float:
        return cast(type.cpp, cast("float", operand) if type.bits < 32 else operand)
    if operand.constant is not None:
        return typed_integer(operand.constant, type)
    if type.bits == 1:
        return binary(binary(operand, "&", integer(1)), "!=", ZERO)
    if source.cpp == type.cpp and operand is given:
        return operand
    widens = type.bits > source.bits and type.dtype[0] != "u"
    return cast(type.cpp, operand)._replace(low=operand.low, high=operand.high) if widens else cast(type.cpp, operand)
