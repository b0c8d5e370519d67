"""Integers as sums of multiples of atoms, some of which repeat with the residues of others.

    %slot = (3 * %i + 1) % 2   in   scf.for %i = 0 to %n step 1

is one atom with the table [1, 0] over the digit "iterations so far, modulo 2". Every spelling of rotation ends up as
such a table, so nothing downstream knows about spellings. A form is a number of mathematics, and never wraps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from math import gcd, lcm, prod
from typing import NamedTuple

from xdsl.ir import Operation

MAX_TABLE = 512
OPEN_ENDED = 1 << 16
"""A loop that may run this often is taken for one of unknown length."""
_MAX_SMALL_RANGE = 16
_MAX_EXPANSIONS = 4

Digits = dict["Atom", int]
"""The moduli of the atoms whose residues decide a value."""


class Atom:
    """An integer that is no sum of others."""

    def __init__(self, index: int, label: str, depth: int, low: int, high: int) -> None:
        self.index = index
        self.label = label
        self.depth = depth
        """How many loops lie around the innermost place where it changes."""
        self.low, self.high = low, high
        self.counts: Operation | None = None
        """The loop on each of whose iterations it grows by one."""
        self.restarts = 1
        """For a counter: it goes back to 0 only after a multiple of this many iterations. 0 if it never does."""
        self.digits: Digits = {}
        self.table: dict[tuple[int, ...], int] = {}
        """Its value for each combination of the residues of `digits`."""
        self.cyclic = False
        """Whether the table describes a rotation, and not merely a function on a small range."""
        self.quotient: tuple[Linear, int] | None = None
        """It is the floor of this fraction."""
        self.congruent: tuple[Linear, int] | None = None
        """It equals this form modulo this number, as a remainder or a wrapped result does."""
        self.if_not_negative: Linear | None = None
        """For a signed remainder: its value whenever that is not negative."""
        self.extreme: tuple[str, Linear, Linear] | None = None
        """It is the `min` or the `max` of these."""

    @property
    def open_ended(self) -> bool:
        """Whether it counts a loop of unknown length."""
        return self.counts is not None and self.high >= OPEN_ENDED

    def at(self, residues: Mapping[Atom, int]) -> int:
        if self.table:
            return self.table[tuple([residues.get(digit, 0) % modulus for digit, modulus in self.digits.items()])]
        if self.quotient and self not in residues:
            return self.quotient[0].at(residues) // self.quotient[1]
        return residues.get(self, 0)


class Linear(NamedTuple):
    constant: int
    terms: tuple[tuple[Atom, int], ...] = ()

    @staticmethod
    def of(atom: Atom) -> Linear:
        return Linear(0, ((atom, 1),))

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        """self + factor * other"""
        constant = self.constant + factor * other.constant
        if not (other.terms and factor):
            return self if constant == self.constant else Linear(constant, self.terms)
        if not self.terms:
            return Linear(constant, tuple([(atom, factor * coefficient) for atom, coefficient in other.terms]))
        terms = dict(self.terms)
        for atom, coefficient in other.terms:
            terms[atom] = terms.get(atom, 0) + factor * coefficient
        return Linear(constant, tuple(sorted([t for t in terms.items() if t[1]], key=lambda term: term[0].index)))

    def times(self, factor: int) -> Linear:
        return ZERO.plus(self, factor)

    def shifted(self, amount: int) -> Linear:
        return Linear(self.constant + amount, self.terms)

    def at(self, residues: Mapping[Atom, int]) -> int:
        total = self.constant
        for atom, coefficient in self.terms:
            total += coefficient * atom.at(residues)
        return total

    @property
    def value(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def low(self) -> int:
        total = self.constant
        for atom, coefficient in self.terms:
            total += coefficient * (atom.low if coefficient > 0 else atom.high)
        return total

    @property
    def high(self) -> int:
        total = self.constant
        for atom, coefficient in self.terms:
            total += coefficient * (atom.high if coefficient > 0 else atom.low)
        return total

    @property
    def depth(self) -> int:
        return max([atom.depth for atom, _ in self.terms]) if self.terms else 0

    @property
    def cyclic(self) -> bool:
        return bool(self.terms) and any(atom.cyclic for atom, _ in self.terms)

    def digits(self) -> Digits | None:
        """What decides the value, if residues do."""
        found: Digits = {}
        for atom, _ in self.terms:
            if atom.table:
                add_digits(found, atom.digits)
            elif atom.low >= 0 and atom.high < _MAX_SMALL_RANGE:
                add_digits(found, {atom: atom.high + 1})
            else:
                return None
        return found

    def digits_modulo(self, modulus: int) -> Digits:
        """What decides the value's residue."""
        found: Digits = {}
        for atom, coefficient in self.terms:
            period = modulus // gcd(coefficient, modulus)
            if period == 1:
                continue
            if atom.table:
                add_digits(found, atom.digits)
            elif atom.quotient:
                add_digits(found, atom.quotient[0].digits_modulo(period * atom.quotient[1]))
            else:
                add_digits(found, {atom: period})
        return found

    def if_not_negative(self) -> Linear:
        """The value, given that it is not negative, as a tile's row must be."""
        if len(self.terms) == 1 and not self.constant:
            atom, coefficient = self.terms[0]
            if atom.if_not_negative and coefficient > 0:
                return atom.if_not_negative.times(coefficient)
        return self

    def unwrapped(self, modulus: int) -> Linear:
        """A form with the same residue, without the remainders and wraps that make no difference to it."""
        result = self
        for atom, coefficient in self.terms:
            if atom.congruent and coefficient * atom.congruent[1] % modulus == 0:
                result = result.plus(atom.congruent[0].plus(Linear.of(atom), -1), coefficient)
        return result

    def never_negative(self, expansions: int = _MAX_EXPANSIONS) -> bool:
        """Sees further than `low`: `a - min(a, b)` is never negative, whatever their ranges."""
        if self.low >= 0:
            return True
        atom, coefficient = next((term for term in reversed(self.terms) if term[0].extreme), (None, 0))
        if not (expansions and atom and atom.extreme):
            return False
        which, *sides = atom.extreme
        rest = self.plus(Linear.of(atom), -coefficient)
        cases = (rest.plus(side, coefficient).never_negative(expansions - 1) for side in sides)
        return any(cases) if (coefficient > 0) == (which == "max") else all(cases)

    def __str__(self) -> str:
        parts = [atom.label if c == 1 else f"{c}*{atom.label}" for atom, c in self.terms]
        return " + ".join(parts + [str(self.constant)] * (bool(self.constant) or not parts))


ZERO = Linear(0)


def add_digits(digits: Digits, more: Digits) -> None:
    for atom, modulus in more.items():
        digits[atom] = lcm(digits.get(atom, 1), modulus)


def combinations(moduli: Iterable[int]) -> Iterator[tuple[int, ...]] | None:
    """All residues, or None if there are too many to try."""
    sizes = list(moduli)
    return product(*map(range, sizes)) if prod(sizes) <= MAX_TABLE else None


def tabulate(digits: Digits, compute: Callable[[Mapping[Atom, int]], int]) -> dict[tuple[int, ...], int] | None:
    keys = combinations(digits.values())
    return None if keys is None else {key: compute(dict(zip(digits, key, strict=True))) for key in keys}
