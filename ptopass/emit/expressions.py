"""C++ expressions, with constants folded and only the parentheses that a reader wants."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from math import inf, isfinite, isnan
from typing import NamedTuple

from ptopass.dialects.integers import INT64
from ptopass.dialects.pto.types import ScalarInfo

ATOM, PREFIX, PRODUCT, SUM, COMPARISON, LOOSE = range(6)
"""How tightly an expression binds, tightest first."""

_LEVELS = {"*": PRODUCT, "/": PRODUCT, "%": PRODUCT, "+": SUM, "-": SUM}
_LEVELS |= dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), COMPARISON)


class Expr(NamedTuple):
    text: str
    level: int = ATOM
    low: float = -inf
    """With `high`, the bounds of an integer's value."""
    high: float = inf
    unsigned: Expr | None = None
    """For a result that may wrap: the unsigned arithmetic that it is cast from."""

    @property
    def constant(self) -> int | None:
        return int(self.low) if self.low == self.high else None

    def within(self, level: int) -> str:
        """The text as an operand that must bind at least that tightly."""
        return self.text if self.level <= level else f"({self.text})"


def integer(value: int) -> Expr:
    if value in (-(1 << 31), -(1 << 63)):  # as literals, these would have a wider type
        return Expr(f"INT{value.bit_length()}_MIN", ATOM, value, value)
    return Expr(f"{value}{'u' * (value >= 1 << 63)}", PREFIX if value < 0 else ATOM, value, value)


ZERO, ONE = integer(0), integer(1)


def typed_integer(value: int, type: ScalarInfo) -> Expr:
    """The value, wrapped to the type."""
    value &= (1 << type.bits) - 1
    if type.bits == 1:
        return Expr("true" if value else "false", ATOM, value, value)
    if type.dtype[0] == "u":
        return Expr(f"{value}{'u' * (value >= 1 << 31)}", ATOM, value, value)
    return integer(value - (1 << type.bits) if value >> (type.bits - 1) else value)


def floating(value: float, type: ScalarInfo) -> Expr:
    if not isfinite(value):
        text = '__builtin_nanf("")' if isnan(value) else f"{'-' * (value < 0)}__builtin_inff()"
    else:
        text = repr(value) if type.bits == 64 else f"{_shortest_single(value)}f"
    literal = Expr(text, PREFIX if text[0] == "-" else ATOM)
    return literal if type.bits >= 32 else cast(type.cpp, literal)


def _shortest_single(value: float) -> str:
    """The fewest digits that give the same 32-bit float."""
    shortened = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return repr(next((short for short in shortened if array("f", [short])[0] == value), value))


def cast(type: str, operand: Expr) -> Expr:
    return Expr(f"({type}){operand.within(PREFIX)}", PREFIX)


def binary(left: Expr, operator: str, right: Expr, low: float = -inf, high: float = inf) -> Expr:
    level = _LEVELS.get(operator, LOOSE)
    if level >= COMPARISON:
        tight = SUM if level == COMPARISON else COMPARISON if operator in ("&&", "||") else PREFIX
        return Expr(f"{left.within(tight)} {operator} {right.within(tight)}", level, low, high)
    return Expr(f"{left.within(level)} {operator} {right.within(level - 1)}", level, low, high)


def choice(condition: Expr, yes: Expr, no: Expr) -> Expr:
    if condition.constant is not None:
        return yes if condition.constant else no
    return Expr(f"{condition.within(COMPARISON)} ? {yes.within(SUM)} : {no.within(SUM)}", LOOSE)


def add(left: Expr, right: Expr) -> Expr:
    """Of what cannot overflow, such as the parts of an address."""
    if left.constant is not None and right.constant is not None:
        return integer(INT64.wrap(left.constant + right.constant))
    if left.constant == 0 or right.constant == 0:
        return right if left.constant == 0 else left
    low, high = left.low + right.low, left.high + right.high
    if right.constant is not None and -(1 << 31) < right.constant < 0:
        return binary(left, "-", integer(-right.constant), low, high)
    return binary(left, "+", right, low, high)


def multiply(left: Expr, right: Expr) -> Expr:
    """Of what cannot overflow."""
    if left.constant is not None and right.constant is not None:
        return integer(INT64.wrap(left.constant * right.constant))
    if left.constant == 0 or right.constant == 0:
        return ZERO
    if left.constant == 1 or right.constant == 1:
        return right if left.constant == 1 else left
    return binary(left, "*", right, 0 if left.low >= 0 and right.low >= 0 else -inf)


def scaled(index: Expr, factor: int) -> Expr:
    return index if factor == 1 else multiply(index, integer(factor))


def offset(base: Expr, terms: Iterable[tuple[Expr, Expr]]) -> Expr:
    """`base` plus each product, with the constant ones gathered."""
    constant = 0
    for index, stride in terms:
        product = multiply(index, stride)
        if product.constant is None:
            base = add(base, product)
        else:
            constant += product.constant
    return add(base, integer(INT64.wrap(constant)))
