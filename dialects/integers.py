"""What the integer ops compute: on constants, and on ranges. The analyses and the emitter both ask here.

    arith.divui %a, %b : i8      reads -2 as 254          fold(op, (-2, 4)) == 63
    arith.muli %a, %b : i8       wraps its result         fold(op, (100, 2)) == -56

An op reads its operands as signed or unsigned numbers, computes as mathematics does, and wraps the result to its type.
A value is kept signed, unless its type is `i1` or unsigned.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType, IntegerType, Signedness
from xdsl.ir import Operation, OpResult, SSAValue

from ptopass.dialects.xdsl_internals import operands_of, value_type

_INTEGER_TYPES = frozenset((IndexType, IntegerType))

MAX_TRIP_COUNT = 1 << 48
"""No loop runs this many iterations."""


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @staticmethod
    @cache
    def of_width(bits: int, signed: bool) -> "Interval":
        return Interval(-(1 << bits - 1), (1 << bits - 1) - 1) if signed else Interval(0, (1 << bits) - 1)

    @property
    def size(self) -> int:
        return self.high - self.low + 1

    def holds(self, low: float, high: float) -> bool:
        return self.low <= low and high <= self.high

    def clip(self, low: float, high: float) -> "Interval":
        if self.low <= low <= high <= self.high:
            return Interval(int(low), int(high))
        return Interval(int(min(max(low, self.low), self.high)), int(max(min(high, self.high), self.low)))

    def wrap(self, number: int) -> int:
        return (number - self.low) % (self.high - self.low + 1) + self.low


INT64 = Interval.of_width(64, signed=True)


def _truncating_division(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
OPERATIONS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "floordiv", "abs", *COMPARISONS)},
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "div": _truncating_division,
    "rem": lambda a, b: a - b * _truncating_division(a, b),
    "ceildiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "cast": operator.pos,
}

_Meaning = tuple[str, bool | None]
"""A key of OPERATIONS, and whether the operands are read as signed. None if they are read as they are kept."""
_MEANINGS: dict[str, _Meaning] = {
    **{f"arith.{name}i": (name, None) for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{f"arith.{name}si": (name, True) for name in ("div", "rem", "ceildiv", "floordiv", "min", "max", "shr")},
    **{f"arith.{name}ui": (name, False) for name in ("div", "rem", "ceildiv", "min", "max", "shr")},
    **dict.fromkeys(("arith.extui", "arith.index_castui"), ("cast", False)),
    **dict.fromkeys(("arith.extsi", "arith.index_cast", "builtin.unrealized_conversion_cast"), ("cast", True)),
    **dict.fromkeys(("arith.trunci", "arith.bitcast"), ("cast", None)),
    "math.absi": ("abs", True),
}
_PREDICATES: list[_Meaning] = [
    (word[-2:], {"s": True, "u": False}.get(word[0])) for word in arith.CMPI_COMPARISON_OPERATIONS
]


def type_range(value: SSAValue) -> Interval:
    """What its type can hold. An address has 64 bits."""
    kind: Any = value_type(value)
    if type(kind) is not IntegerType:
        return INT64
    return Interval.of_width(kind.width.data, kind.width.data > 1 and kind.signedness.data is not Signedness.UNSIGNED)


def range_of(value: SSAValue) -> Interval:
    """What it can be, whatever it is computed from. The chip counts its blocks in 32 bits."""
    whole = type_range(value)
    counts_blocks = type(value) is OpResult and value.op.name.startswith(("pto.get_block_", "pto.get_subblock_"))
    return whole.clip(0, (1 << 32) - 1) if counts_blocks else whole


def is_foldable(op: Operation) -> bool:
    """Whether it is a `select`, or computes an integer from integers."""
    if op.name not in _MEANINGS:
        return op.name in ("arith.select", "arith.cmpi")
    return _INTEGER_TYPES.issuperset(map(type, map(value_type, operands_of(op) + op.results)))


def meaning_of(op: Operation) -> tuple[str, Interval]:
    """A foldable op's key in OPERATIONS, and the range into which it wraps its operands. Not for a `select`."""
    name, signed = _PREDICATES[op.predicate.value.data] if type(op) is arith.CmpiOp else _MEANINGS[op.name]
    kept = type_range(next(iter(operands_of(op))))
    if signed is None or signed == (kept.low < 0) or (op.name.endswith("_cast") and kept.high > 1):
        return name, kept
    return name, Interval.of_width(kept.size.bit_length() - 1, signed)


def shift_mask(operands: Interval) -> int:
    """A shift by the width or more has no defined result, so the C++ takes just these bits of the amount."""
    return 63 if operands.size > 1 << 32 else 31


def fold(op: Operation, operands: Sequence[int]) -> int:
    """The result of a foldable op. A division by zero raises ArithmeticError."""
    if op.name == "arith.select":
        return operands[1] if operands[0] else operands[2]
    name, read = meaning_of(op)
    numbers = [read.wrap(operand) for operand in operands]
    if name in ("shl", "shr"):
        numbers[1] &= shift_mask(read)
    return type_range(*op.results).wrap(OPERATIONS[name](*numbers))


def unwrapped_range(name: str, read: Interval, a: Interval, b: Interval) -> Interval:
    """Holds an operation's result before it is wrapped. With one operand, `b` is `a`."""
    if name in COMPARISONS:
        return Interval(0, 1)
    if name == "cast":
        return a
    if name == "abs":
        return Interval(0, max(-a.low, a.high))
    if name == "rem":
        largest = max(-b.low, b.high, 1) - 1
        return Interval(min(0, max(a.low, -largest)), max(0, min(a.high, largest)))
    if name == "and" and max(a.low, b.low) >= 0:
        return Interval(0, min(side.high for side in (a, b) if side.low >= 0))
    if name in ("and", "or", "xor"):
        return Interval.of_width(max(a.high, b.high).bit_length(), False) if min(a.low, b.low) >= 0 else read
    if name.endswith("div") and b.low <= 0 <= b.high:
        largest = max(-a.low, a.high)
        return Interval(-largest if min(a.low, b.low) < 0 else 0, largest)
    if name in ("shl", "shr") and not Interval(0, shift_mask(read)).holds(*b):
        b = Interval(0, shift_mask(read))
    corners = [OPERATIONS[name](x, y) for x in a for y in b]  # what is left is monotonic in each operand
    return Interval(min(corners), max(corners))
