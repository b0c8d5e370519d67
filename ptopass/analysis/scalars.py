"""Evaluates SSA integers to `Linear` forms. Equal computations give equal forms.

    scf.for %i = 0 to %n step 2              2*iterations(%i)
      %row = muli %i, 16 : index             32*iterations(%i)      its range shows that it cannot wrap
      %low = index_cast %row : i32           a new atom, since it may; but that atom is congruent to 32*iterations(%i),
      %odd = andi %low, 63 : i32             [0, 32][iterations(%i) mod 2]      so residues see through it

A value's form equals the value exactly. Nothing is assumed but that no loop runs `MAX_TRIP_COUNT` iterations.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from math import gcd, inf
from typing import cast

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ptopass.analysis.linear import OPEN_ENDED, ZERO, Atom, Digits, Linear, add_digits, tabulate
from ptopass.dialects.integers import (
    MAX_TRIP_COUNT,
    Interval,
    fold,
    is_foldable,
    meaning_of,
    range_of,
    type_range,
    unwrapped_range,
)
from ptopass.dialects.pto import constant_of, name_of
from ptopass.dialects.xdsl_internals import operands_of

_MAX_TERMS = 16


def yielded(block: Block, index: int) -> SSAValue:
    assert block.last_op is not None
    return block.last_op.operands[index]


class Scalars:
    def __init__(self) -> None:
        self._known: dict[SSAValue, Linear] = {}
        self._atoms: dict[Hashable, Atom] = {}
        self._depths: dict[Block, int] = {}

    def of(self, value: SSAValue) -> Linear:
        known = self._known
        if (form := known.get(value)) is not None:
            return form
        pending = [value]  # a chain of computations may be longer than Python's stack
        while pending:
            if (last := pending.pop()) in known:
                continue
            if (constant := constant_of(last)) is not None:
                known[last] = Linear(type_range(last).wrap(constant))
            elif None in (inputs := [*map(known.get, needed := self._inputs(last))]):
                pending += last, *needed
            else:
                form = self._compute(last, cast("list[Linear]", inputs))
                known[last] = form if len(form.terms) <= _MAX_TERMS else self.unknown(last)
        return known[value]

    def trip_count(self, loop: Operation) -> tuple[int, float]:
        """The least and the most that a loop may run. The most is infinite if little but a type bounds it."""
        least, most = self._trip_counts(loop) if isinstance(loop, scf.ForOp) else (1, MAX_TRIP_COUNT)
        return least, most if most - least < OPEN_ENDED else inf

    def _trip_counts(self, loop: scf.ForOp) -> Interval:
        lower, upper, stride, *_ = operands_of(loop)
        span, step = self.of(upper).plus(self.of(lower), -1), self.of(stride).value
        if step is None or step <= 0:
            return Interval(int(span.low > 0), MAX_TRIP_COUNT * (span.high > 0))
        # With `lb + n` as its bound it runs no further than `n`, unless a negative `n` can wrap to a shorter loop than
        # the longest there is.
        modulus = type_range(lower).size
        plain = span.unwrapped(modulus)
        bounded = plain.low >= 0 or plain.low + modulus >= step * MAX_TRIP_COUNT
        longest = min(span.high, plain.high if bounded else modulus)
        return Interval(0, MAX_TRIP_COUNT).clip(-(-span.low // step), -(-longest // step))

    def iterations(self, loop: scf.ForOp, in_all: bool = False) -> Linear:
        """The loop's finished iterations since it was last entered, or in all since the function was."""
        depth = self.depth(loop.body.block)
        in_all = in_all and depth > 1
        if (atom := self._atoms.get((loop, in_all))) is None:
            least, most = self._trip_counts(loop)
            high = max(0, (MAX_TRIP_COUNT if in_all else most) - 1)
            atom = self._atom((loop, in_all), f"iterations(%{name_of(loop.body.block.args[0])})", depth, 0, high)
            atom.counts = loop
            # From %n to %n + 2 it runs twice, or not at all if the sum wraps.
            span = self.of(loop.ub).plus(self.of(loop.lb), -1).unwrapped(type_range(loop.lb).size)
            even = least == most or ((span.value or 0) > 0 and self.of(loop.step).value)
            atom.restarts = 0 if in_all or depth == 1 else most if even else 1
        return Linear.of(atom)

    def depth(self, block: Block | None) -> int:
        """The number of loops around a block."""
        if block is None or (owner := block.parent_op()) is None:
            return 0
        if block not in self._depths:
            self._depths[block] = self.depth(owner.parent) + (type(owner) in (scf.ForOp, scf.WhileOp))
        return self._depths[block]

    def unknown(self, value: SSAValue, low: float = -inf, high: float = inf, tag: Hashable = None) -> Linear:
        """Stands for whatever `value` is."""
        owner = value.owner
        depth = self.depth(owner if isinstance(owner, Block) else owner.parent)
        return Linear.of(self._atom((value, tag), f"%{name_of(value)}", depth, *range_of(value).clip(low, high)))

    def one_of(self, value: SSAValue, candidates: Iterable[int], tag: Hashable = "which") -> Linear:
        options = sorted(set(candidates))
        which = self.unknown(value, 0, len(options) - 1, tag).terms[0][0]
        table = self.table({which: len(options)}, lambda residues: options[residues[which]], False)
        return table or self.unknown(value, options[0], options[-1])

    def wrap(self, form: Linear, value: SSAValue, into: Interval | None = None) -> Linear:
        """The form, wrapped as the value's type wraps, or into another range whose size is a power of two."""
        into = into or type_range(value)
        if into.holds(form.low, form.high):
            return form
        size = into.size
        if size == 2:
            return self.modulo(form.shifted(-into.low), 2).shifted(into.low)
        if len((plain := form.unwrapped(size)).terms) <= _MAX_TERMS:
            form = plain
        nearest = Interval(-size // 2, size // 2 - 1).wrap
        form = Linear(nearest(form.constant), tuple((atom, nearest(c)) for atom, c in form.terms if c % size))
        if into.holds(low := into.wrap(form.low), low + form.high - form.low):
            return form.shifted(low - form.low)
        digits = form.digits()
        if digits and (table := self.table(digits, lambda residues: into.wrap(form.at(residues)), form.cyclic)):
            return table
        if (factor := gcd(size, *(c for _, c in form.terms))) > 1:  # the low bits are known, and stay so
            upper = self.wrap(self.divide(form, factor), value, Interval(into.low // factor, into.high // factor))
            return upper.times(factor).shifted(form.constant % factor)
        result = self._derived(("wrap", into), (form,), *into, f"%{name_of(value)}")
        result.terms[0][0].congruent = (form, size)
        return result

    def read(self, value: SSAValue, into: Interval) -> Linear:
        """The value's bits as a number in that range."""
        return self.of(value) if into == type_range(value) else self.wrap(self.of(value), value, into)

    def modulo(self, dividend: Linear, modulus: int) -> Linear:
        """The remainder that is never negative."""
        if dividend.low >= 0 and dividend.high < modulus and (dividend.cyclic or not dividend.terms):
            return dividend
        plain = dividend.unwrapped(modulus)
        table = self.table(plain.digits_modulo(modulus), lambda residues: plain.at(residues) % modulus, True)
        return table or self._derived("mod", (plain, Linear(modulus)), 0, modulus - 1)

    def divide(self, dividend: Linear, divisor: int) -> Linear:
        """The quotient, rounded down."""
        if all(coefficient % divisor == 0 for _, coefficient in dividend.terms):
            return Linear(dividend.constant // divisor, tuple((atom, c // divisor) for atom, c in dividend.terms))
        digits = dividend.digits()
        if digits and (table := self.table(digits, lambda residues: dividend.at(residues) // divisor, dividend.cyclic)):
            return table
        low, high = dividend.low // divisor, dividend.high // divisor
        result = self._derived("floordiv", (dividend, Linear(divisor)), low, high)
        if not any(atom.quotient and any(a.quotient for a, _ in atom.quotient[0].terms) for atom, _ in dividend.terms):
            result.terms[0][0].quotient = (dividend, divisor)
        return result

    def multiply(self, a: Linear, b: Linear) -> Linear:
        if not (a.terms and b.terms):
            return a.times(b.constant) if a.terms else b.times(a.constant)
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        return self._derived("mul", (a, b), min(corners), max(corners))

    def extreme(self, which: str, a: Linear, b: Linear, label: str = "") -> Linear:
        """The `min` or the `max`."""
        gap, pick = a.plus(b, -1), max if which == "max" else min
        if gap.low >= 0 or gap.high <= 0:
            return a if (gap.low >= 0) == (which == "max") else b
        result = self._derived(which, (a, b), pick(a.low, b.low), pick(a.high, b.high), label)
        result.terms[0][0].extreme = (which, a, b)
        return result

    def table(self, digits: Digits, compute: Callable[[Mapping[Atom, int]], int], cyclic: bool) -> Linear | None:
        """None if the table would be too large, or has an undefined entry."""
        digits = dict(sorted(digits.items(), key=lambda digit: digit[0].index))
        try:
            table = tabulate(digits, compute)
        except ArithmeticError:
            return None
        if table is None:
            return None
        values = tuple(table.values())
        if min(values) == max(values):
            return Linear(values[0])
        label = f"{list(values[:16])}[{', '.join(f'{atom.label} mod {modulus}' for atom, modulus in digits.items())}]"
        depth = max(atom.depth for atom in digits)
        atom = self._atom((tuple(digits.items()), values, cyclic), label, depth, min(values), max(values))
        atom.digits, atom.table, atom.cyclic = digits, table, cyclic
        return Linear.of(atom)

    def _atom(self, key: Hashable, label: str, depth: int, low: int, high: int) -> Atom:
        if (atom := self._atoms.get(key)) is None:
            atom = self._atoms[key] = Atom(len(self._atoms), label, depth, low, high)
        return atom

    def _derived(self, name: Hashable, inputs: Sequence[Linear], low: int, high: int, label: str = "") -> Linear:
        depth = max(value.depth for value in inputs)
        return Linear.of(self._atom((name, *inputs), label or str(name), depth, low, high))

    def _inputs(self, value: SSAValue) -> Sequence[SSAValue]:
        if type(value) is not OpResult:
            return ()
        if type(op := value.op) is scf.IfOp:
            return op.cond, *(yielded(arm.block, value.index) for arm in op.regions)
        return operands_of(op) if is_foldable(op) else ()

    def _compute(self, value: SSAValue, inputs: list[Linear]) -> Linear:
        if inputs and type(value) is OpResult:
            if value.op.name in ("scf.if", "arith.select"):
                return self._choice(value, *inputs)
            return self._arithmetic(value.op, inputs)
        owner = value.owner
        loop = owner.parent_op() if isinstance(owner, Block) else owner
        if isinstance(loop, scf.ForOp) and isinstance(value, BlockArgument) and value.index == 0:
            first, step, count = self.of(loop.lb), self.of(loop.step), self.iterations(loop)
            if step.terms:  # a step is positive, and stops short of the bound
                span = max(0, min(self.of(loop.ub).high - 1 - first.low, step.high * count.high))
                return first.plus(self._derived(loop, (count,), 0, span, f"%{name_of(value)}"))
            return first.plus(count, step.constant)
        return self._other(value)

    def _other(self, value: SSAValue) -> Linear:
        return self.unknown(value)

    def _choice(self, value: SSAValue, condition: Linear, yes: Linear, no: Linear) -> Linear:
        if yes == no or not condition.terms:
            return yes if condition.constant or yes == no else no
        digits = joint_digits((condition, yes, no))
        cyclic = condition.cyclic or yes.cyclic or no.cyclic
        table = digits and self.table(digits, lambda at: (yes if condition.at(at) else no).at(at), cyclic)
        return table or self.unknown(value, min(yes.low, no.low), max(yes.high, no.high))

    def _arithmetic(self, op: Operation, inputs: list[Linear]) -> Linear:
        if not (inputs[0].terms or inputs[-1].terms):
            with suppress(ArithmeticError):
                return Linear(fold(op, [each.constant for each in inputs]))
        (name, read), (result,) = meaning_of(op), op.results
        numbers, into = [self.read(operand, read) for operand in operands_of(op)], type_range(result)
        a, b = numbers[0], numbers[-1]
        bounds = unwrapped_range(name, read, read.clip(a.low, a.high), read.clip(b.low, b.high))
        form = self._linear(name, a, b) if a.terms or b.terms else None
        if form is None and (table := self._tabulated(op, name, inputs)):
            return table
        if form is None and name == "mul":
            form = self.multiply(a, b)
        elif form is None and name in ("min", "max"):
            form = self.extreme(name, a, b, f"%{name_of(result)}")
        elif form is None:
            form = self._derived((name, read), numbers, *bounds, f"%{name_of(result)}")
        return form if into.holds(*bounds) else self.wrap(form, result)

    def _linear(self, name: str, a: Linear, b: Linear) -> Linear | None:
        """The result before it is wrapped, if more can be said of it than its range."""
        if name == "cast":
            return a
        if name in ("add", "sub"):
            return a.plus(b, 1 if name == "add" else -1)
        if name in ("min", "max"):
            gap = a.plus(b, -1)
            return self.extreme(name, a, b) if gap.low >= 0 or gap.high <= 0 else None
        if name in ("mul", "and") and b.terms:
            a, b = b, a
        if name == "mul" and not b.terms:
            return a.times(b.constant)
        return self._by_constant(name, a, b.constant) if not b.terms and b.constant > 0 else None

    def _by_constant(self, name: str, a: Linear, b: int) -> Linear | None:
        if name == "and" and b & (b + 1) == 0:
            return a if b == 1 and a.low >= 0 and a.high <= 1 else self.modulo(a, b + 1)
        if name in ("shl", "shr") and b < 32:
            return a.times(1 << b) if name == "shl" else self.divide(a, 1 << b)
        if name == "ceildiv":
            return self.divide(a.shifted(b - 1), b)
        rounds_down = a.low >= 0 or (a.constant % b == 0 and all(c % b == 0 for _, c in a.terms))
        if name == "floordiv" or (name == "div" and rounds_down):
            return self.divide(a, b)
        if name == "rem" and rounds_down:
            return self.modulo(a, b)
        if name == "rem" and a.digits() is None:
            result = self._derived(name, (a, Linear(b)), 1 - b, b - 1, str(a))
            atom = result.terms[0][0]
            atom.congruent, atom.if_not_negative = (a.unwrapped(b), b), self.modulo(a, b)
            return result
        return None

    def _tabulated(self, op: Operation, name: str, inputs: list[Linear]) -> Linear | None:
        if name in ("eq", "ne") and ZERO in inputs:
            inputs = [value.if_not_negative() for value in inputs]  # both remainders are 0 for the same dividends
        if (digits := joint_digits(inputs)) is None:
            return None
        cyclic = any(value.cyclic for value in inputs)
        return self.table(digits, lambda residues: fold(op, [value.at(residues) for value in inputs]), cyclic)


def joint_digits(values: Iterable[Linear]) -> Digits | None:
    joint: Digits = {}
    for value in values:
        if (digits := value.digits()) is None:
            return None
        add_digits(joint, digits)
    return joint
