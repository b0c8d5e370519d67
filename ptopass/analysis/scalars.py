"""Evaluates SSA integers to `Linear` forms. Equal computations give equal forms."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import inf, isinf

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ptopass.analysis.linear import ZERO, Atom, Digits, Linear, add_digits, tabulate
from ptopass.dialects.pto import constant_of, name_of

_MAX_TERMS = 16
_CASTS = frozenset({"arith.index_cast", "arith.extsi", "arith.trunci", "builtin.unrealized_conversion_cast"})
_UNSIGNED_CASTS = frozenset({"arith.extui", "arith.index_castui"})
_COMPARISONS = (operator.eq, operator.ne, *(operator.lt, operator.le, operator.gt, operator.ge) * 2)
FIRST_UNSIGNED_COMPARISON = 6


def _truncating_division(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_SIGNED: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _truncating_division,
    "arith.remsi": lambda a, b: a - b * _truncating_division(a, b),
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.select": lambda condition, a, b: a if condition else b,
    **dict.fromkeys(_CASTS, operator.pos),
}
_NOT_NEGATIVE: dict[str, Callable[..., int]] = {
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.minui": min,
    "arith.maxui": max,
    "arith.shli": lambda a, b: a << min(b, 64),
    "arith.shrsi": operator.rshift,
    "arith.shrui": operator.rshift,
    **dict.fromkeys(_UNSIGNED_CASTS, operator.pos),
}


def _width(value: SSAValue) -> int:
    """0 for what is no integer."""
    kind = value.type
    return 64 if isinstance(kind, IndexType) else kind.width.data if isinstance(kind, IntegerType) else 0


def is_foldable(op: Operation) -> bool:
    """Whether the op computes what mathematics would. Narrow integers wrap too easily for that."""
    name = op.name
    if name == "arith.select":
        return True
    if name != "arith.cmpi" and name not in _SIGNED and name not in _NOT_NEGATIVE:
        return False
    if len(op.operands) == 0 or len(op.results) != 1:
        return False
    taken, given = _width(op.operands[0]), _width(op.results[0])
    if taken == 1:
        return name in ("arith.andi", "arith.ori", "arith.xori") or name in _UNSIGNED_CASTS
    return taken >= 32 and (given >= 32 or name == "arith.cmpi")


def fold(op: Operation, operands: Sequence[int]) -> int:
    """The result of a foldable op. Raises ArithmeticError where it is undefined or has wrapped."""
    if isinstance(op, arith.CmpiOp):
        predicate = op.predicate.value.data
        compute, signed = _COMPARISONS[predicate], predicate < FIRST_UNSIGNED_COMPARISON
    else:
        compute, signed = _SIGNED.get(op.name) or _NOT_NEGATIVE[op.name], op.name in _SIGNED
    if not signed and min(operands) < 0:
        raise ArithmeticError
    result = int(compute(*operands))
    if (width := _width(op.results[0])) > 1 and not -(1 << width - 1) <= result < 1 << width - 1:
        raise ArithmeticError
    return result


def yielded(block: Block, index: int) -> SSAValue:
    assert block.last_op is not None
    return block.last_op.operands[index]


class Scalars:
    """Signed arithmetic on 32 bits or more is taken not to overflow, as C++ takes it."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, Linear] = {}
        self._atoms: dict[Hashable, Atom] = {}
        self._depths: dict[Block, int] = {}

    def of(self, value: SSAValue) -> Linear:
        known = self._known
        if value not in known:
            pending = [value]  # a chain of computations may be longer than Python's stack
            while pending:
                if (last := pending[-1]) in known:
                    pending.pop()
                elif missing := [needed for needed in self._inputs(last) if needed not in known]:
                    pending += missing
                else:
                    result = self._compute(pending.pop())
                    known[last] = result if len(result.terms) <= _MAX_TERMS else self.unknown(last)
        return known[value]

    def trip_count(self, loop: Operation) -> tuple[int, float]:
        """The least and the most that a loop may run."""
        if not isinstance(loop, scf.ForOp):
            return 1, inf
        span, step = self.of(loop.ub).plus(self.of(loop.lb), -1), self.of(loop.step).value
        if step is None or step <= 0:
            return int(span.low > 0), inf if span.high > 0 else 0
        least = 0 if span.low <= 0 else -(-int(span.low) // step)
        return least, inf if isinf(span.high) else max(0, -(-int(span.high) // step))

    def iterations(self, loop: scf.ForOp, in_all: bool = False) -> Linear:
        """The loop's finished trips since it was last entered, or in all since the function was."""
        depth = self.depth(loop.body.block)
        least, most = self.trip_count(loop)
        in_all = in_all and depth > 1
        atom = self._atom((loop, in_all), f"trips(%{name_of(loop.body.block.args[0])})", depth, 0)
        atom.counts = loop
        if not in_all:
            atom.high = max(0, most - 1)
        atom.restarts = 0 if in_all or depth == 1 else least if least == most else 1
        return Linear.of(atom)

    def depth(self, block: Block | None) -> int:
        """The number of loops around a block."""
        if block is None or (owner := block.parent_op()) is None:
            return 0
        if block not in self._depths:
            self._depths[block] = self.depth(owner.parent) + isinstance(owner, scf.ForOp | scf.WhileOp)
        return self._depths[block]

    def unknown(self, value: SSAValue, low: float = -inf, high: float = inf, tag: Hashable = None) -> Linear:
        """Stands for whatever `value` is."""
        if _width(value) == 1:
            low, high = 0, 1
        owner = value.owner
        depth = self.depth(owner if isinstance(owner, Block) else owner.parent)
        return Linear.of(self._atom((value, tag), f"%{name_of(value)}", depth, low, high))

    def one_of(self, value: SSAValue, candidates: Iterable[int], tag: Hashable = "which") -> Linear:
        options = sorted(set(candidates))
        which = self.unknown(value, 0, len(options) - 1, tag).terms[0][0]
        table = self.table({which: len(options)}, lambda residues: options[residues[which]], False)
        return table or self.unknown(value, options[0], options[-1])

    def modulo(self, dividend: Linear, modulus: int) -> Linear:
        """The remainder that is never negative."""
        if dividend.low >= 0 and dividend.high < modulus and (dividend.cyclic or not dividend.terms):
            return dividend
        table = self.table(dividend.digits_modulo(modulus), lambda residues: dividend.at(residues) % modulus, True)
        return table or self._derived("mod", (dividend, Linear(modulus)), 0, modulus - 1)

    def divide(self, dividend: Linear, divisor: int) -> Linear:
        """The quotient, rounded down."""
        if all(coefficient % divisor == 0 for _, coefficient in dividend.terms):
            return Linear(dividend.constant // divisor, tuple((atom, c // divisor) for atom, c in dividend.terms))
        digits = dividend.digits()
        if digits and (table := self.table(digits, lambda residues: dividend.at(residues) // divisor, dividend.cyclic)):
            return table
        low, high = (bound if isinf(bound) else bound // divisor for bound in (dividend.low, dividend.high))
        result = self._derived("floordiv", (dividend, Linear(divisor)), low, high)
        if not any(atom.quotient and any(a.quotient for a, _ in atom.quotient[0].terms) for atom, _ in dividend.terms):
            result.terms[0][0].quotient = (dividend, divisor)
        return result

    def multiply(self, a: Linear, b: Linear) -> Linear:
        if not (a.terms and b.terms):
            return a.times(b.constant) if a.terms else b.times(a.constant)
        natural = a.low >= 0 and b.low >= 0
        return self._derived("mul", (a, b), 0 if natural else -inf, max(a.high, 1) * max(b.high, 1) if natural else inf)

    def extreme(self, which: str, a: Linear, b: Linear) -> Linear:
        """The `min` or the `max`."""
        if a == b:
            return a
        gap, pick = a.plus(b, -1), max if which == "max" else min
        if gap.low >= 0 or gap.high <= 0:
            return a if (gap.low >= 0) == (which == "max") else b
        return self._derived(which, (a, b), pick(a.low, b.low), pick(a.high, b.high))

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

    def _atom(self, key: Hashable, label: str, depth: int, low: float = -inf, high: float = inf) -> Atom:
        if (atom := self._atoms.get(key)) is None:
            atom = self._atoms[key] = Atom(len(self._atoms), label, depth, low, high)
        return atom

    def _derived(self, name: Hashable, inputs: Sequence[Linear], low: float, high: float, label: str = "") -> Linear:
        depth = max(value.depth for value in inputs)
        return Linear.of(self._atom((name, *inputs), label or str(name), depth, low, high))

    def _inputs(self, value: SSAValue) -> Sequence[SSAValue]:
        owner = value.owner
        if isinstance(owner, scf.IfOp):
            assert isinstance(value, OpResult)
            return owner.cond, *(yielded(arm.block, value.index) for arm in owner.regions)
        return owner.operands if isinstance(owner, Operation) and is_foldable(owner) else ()

    def _compute(self, value: SSAValue) -> Linear:
        if (constant := constant_of(value)) is not None:
            return Linear(constant)
        if inputs := [self._known[needed] for needed in self._inputs(value)]:
            op = value.owner
            assert isinstance(op, Operation)
            if op.name in ("scf.if", "arith.select"):
                return self._choice(value, *inputs)
            return self._arithmetic(op, inputs) or self._tabulated(op, inputs) or self._bounded(op, inputs)
        owner = value.owner
        loop = owner.parent_op() if isinstance(owner, Block) else owner
        if isinstance(loop, scf.ForOp) and isinstance(value, BlockArgument) and value.index == 0:
            return self.of(loop.lb).plus(self.multiply(self.of(loop.step), self.iterations(loop)))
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

    def _arithmetic(self, op: Operation, inputs: list[Linear]) -> Linear | None:
        name, a, b = op.name, inputs[0], inputs[-1]
        if not (a.terms or b.terms):
            return None
        if name == "arith.trunci":
            half = 1 << _width(op.results[0]) - 1
            return a if -half <= a.low and a.high < half else None
        if name in _CASTS or (name in _UNSIGNED_CASTS and a.low >= 0):
            return a
        if name in ("arith.addi", "arith.subi"):
            return a.plus(b, 1 if name == "arith.addi" else -1)
        if name == "arith.muli":
            return None if a.terms and b.terms else self.multiply(a, b)
        if name in ("arith.maxsi", "arith.minsi"):
            gap = a.plus(b, -1)
            larger, smaller = (a, b) if gap.low >= 0 else (b, a) if gap.high <= 0 else (None, None)
            return larger if name == "arith.maxsi" else smaller
        if name == "arith.andi" and b.terms:
            a, b = b, a
        if b.terms or b.constant <= 0:
            return None
        return self._by_constant(name, a, b.constant, _width(op.results[0]))

    def _by_constant(self, name: str, a: Linear, b: int, width: int) -> Linear | None:
        if name == "arith.andi" and b & (b + 1) == 0:
            return self.modulo(a, b + 1) if width > 1 else a
        if name == "arith.shli" and b < 32:
            return a.times(1 << b)
        if (name == "arith.shrsi" or (name == "arith.shrui" and a.low >= 0)) and b < width:
            return self.divide(a, 1 << b)
        exact = a.constant % b == 0 and all(coefficient % b == 0 for _, coefficient in a.terms)
        if (name == "arith.divsi" and exact) or (name in ("arith.divsi", "arith.divui") and a.low >= 0):
            return self.divide(a, b)
        if (name == "arith.remui" and b & (b - 1) == 0) or (name in ("arith.remsi", "arith.remui") and a.low >= 0):
            return self.modulo(a, b)
        if name == "arith.remsi" and a.digits() is None:
            result = self._derived(name, (a, Linear(b)), 1 - b, b - 1)
            result.terms[0][0].wrapped = self.modulo(a, b)
            return result
        return None

    def _tabulated(self, op: Operation, inputs: list[Linear]) -> Linear | None:
        if isinstance(op, arith.CmpiOp) and op.predicate.value.data <= 1 and ZERO in inputs:
            inputs = [value.if_not_negative() for value in inputs]  # both remainders are 0 for the same dividends
        if (digits := joint_digits(inputs)) is None:
            return None
        cyclic = any(value.cyclic for value in inputs)
        return self.table(digits, lambda residues: fold(op, [value.at(residues) for value in inputs]), cyclic)

    def _bounded(self, op: Operation, inputs: list[Linear]) -> Linear:
        name, a, b = op.name, inputs[0], inputs[-1]
        low, high = -inf, inf
        if name == "arith.muli" and a.terms and b.terms:
            return self.multiply(a, b)
        if _width(op.results[0]) == 1:
            low, high = 0, 1
        elif name in ("arith.maxsi", "arith.minsi"):
            pick = max if name == "arith.maxsi" else min
            low, high = pick(a.low, b.low), pick(a.high, b.high)
        elif name == "arith.remui" and b.low > 0:
            low, high = 0, b.high - 1
        elif name in ("arith.divsi", "arith.remsi") and a.low >= 0 and b.low > 0:
            low, high = 0, a.high
        key = (name, _width(op.results[0]), op.predicate.value.data if isinstance(op, arith.CmpiOp) else None)
        return self._derived(key, inputs, low, high, f"%{name_of(op.results[0])}")


def joint_digits(values: Iterable[Linear]) -> Digits | None:
    joint: Digits = {}
    for value in values:
        if (digits := value.digits()) is None:
            return None
        add_digits(joint, digits)
    return joint
