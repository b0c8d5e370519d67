"""Footprints, and the iterations of a loop on which two of them overlap.

    [0, 256) + 256*iterations(%i)        against itself      never on different iterations
    [0, 256) + [0, 256][iterations mod 2]                    at distance 2 and its multiples
    rows [%a, %a + %n) of a tile         against the rows from %a + %n on: never, whatever %a and %n are

Each residue of the rotating atoms is tried in turn. Every other atom that may differ between the two accesses becomes
one more axis of the later one's region.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import product
from math import lcm
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ptopass.analysis.linear import Atom, Linear, combinations
from ptopass.analysis.regions import Region, overlaps
from ptopass.caching import cached_property
from ptopass.target import EVENT_IDS, Space

FAR = 1 << 48
"""More bytes, or more iterations, than there can be."""

_MAX_PERIOD = 64

Guard = tuple[Linear, bool]
"""A rotating condition, and the arm that is taken."""


class Rectangle(NamedTuple):
    """Rows and columns of a tile, whose run-time extents a region could only bound."""

    address: Linear
    layout: Hashable
    sides: tuple[tuple[Linear, Linear], ...]
    """The first row and the one past the last; then the same for columns, if the bytes follow them too."""

    @property
    def values(self) -> list[Linear]:
        return [edge for side in self.sides for edge in side]


@dataclass(eq=False)
class Footprint:
    """The bytes of `region`, moved by `base`. Equal footprints are one object."""

    space: Space
    root: Atom | None
    """The pointer argument that global memory is reached through, if that is known."""
    base: Linear
    region: Region
    low: int
    high: int
    """Whatever the base is, no byte lies outside these bounds."""
    exact: bool
    """Whether these are just the bytes that the op's definition names, or only hold them."""
    extent: tuple[Hashable, Linear, Linear] | None = None
    """For a tile with a run-time valid shape: its layout, rows and columns, which fix the bytes."""
    guards: tuple[Guard, ...] = ()
    unclamped: Linear | None = None
    """The base if none of `clamped` is negative."""
    clamped: tuple[SSAValue, ...] = ()
    """Offsets that the view takes the maximum of with 0."""
    rectangle: Rectangle | None = None
    """It holds all the bytes that are really touched."""

    def __post_init__(self) -> None:
        self.values = [self.base]
        self.fixed = True
        """Whether its region says all that is known of its bytes."""
        self.depth = 0
        """How many loops lie around the innermost place where it changes."""
        self.rotates = False
        if self.base.terms or self.guards or self.extent or self.rectangle:
            self.values += [condition for condition, _ in self.guards]
            edges = self.rectangle.values if self.rectangle else []
            self.fixed = not (self.base.terms or self.guards or any(edge.terms for edge in edges))
            self.depth = max([value.depth for value in (*self.values, *edges, *(self.extent or ())[1:])])
            self.rotates = any(value.cyclic for value in self.values)

    @cached_property
    def unanalysed(self) -> list[str]:
        """The run-time values that leave its place open."""
        atoms = [digit for atom, _ in self.base.terms for digit in atom.digits or (atom,)]
        return [atom.label for atom in atoms if atom.counts is None]

    def __str__(self) -> str:
        where = f"{self.space} {self.root.label}" if self.root else str(self.space)
        if self.region.run >= FAR:
            return f"{where} anywhere"
        return f"{where} {self.region}" + (f" + {self.base}" if self.base.terms else "")


class Distance(NamedTuple):
    trips: int
    """The fewest iterations between two accesses that overlap."""
    multiples_only: bool = False
    """They overlap only at multiples of that, as the uses of one slot do."""


class Pair:
    """An earlier and a later access. Atoms up to `depth` have one value for both, and `loop` may go round between."""

    def __init__(
        self, earlier: Footprint, later: Footprint, depth: int, loop: Operation | None = None, unclamped: bool = False
    ) -> None:
        self.footprints, self.depth, self.loop = (earlier, later), depth, loop
        self.bases = [(unclamped and footprint.unclamped) or footprint.base for footprint in self.footprints]
        self.moduli: dict[tuple[Atom, int], int] = {}
        self.free: dict[tuple[Atom, int], int] = {}
        self._known_bases: dict[tuple[int, tuple[tuple[Atom, int], ...]], set[int]] = {}
        self.per_iteration = 0
        """How far the later access moves on each iteration, rotation aside."""
        for side, (footprint, base) in enumerate(zip(self.footprints, self.bases, strict=True)):
            for atom, coefficient in base.terms:
                if not atom.table:
                    key = self._variable(atom, side)
                    self.free[key] = self.free.get(key, 0) + (coefficient if side else -coefficient)
                    self.per_iteration += coefficient if side and self._counts(atom) else 0
            for value in (base, *footprint.values[1:]):
                for digit, modulus in (item for atom, _ in value.terms for item in atom.digits.items()):
                    key = self._variable(digit, side)
                    self.moduli[key] = lcm(self.moduli.get(key, 1), modulus)

    def overlap(self, distance: int = 0) -> bool:
        """Whether they may share a byte, that many iterations apart."""
        if self._side_by_side(distance, distance):
            return False
        return self._overlap(self.per_iteration * distance, [], self._offsets(distance))

    def distance(self, max_trip_count: float) -> Distance | None:
        """None if they never overlap on different iterations."""
        farthest = int(min(max_trip_count - 1, FAR))
        if farthest < 1 or self._side_by_side(1, farthest):
            return None
        period = lcm(*(modulus for (atom, _), modulus in self.moduli.items() if self._counts(atom)))
        if period > _MAX_PERIOD:
            return Distance(1)
        if self.per_iteration:
            anywhere = {offset for distance in range(period) for offset in self._offsets(distance)}
            if not self._overlap(self.per_iteration, [(farthest, self.per_iteration)], anywhere):
                return None
            return Distance(next((distance for distance in range(1, EVENT_IDS) if self.overlap(distance)), EVENT_IDS))
        found = [each for each in range(1, min(period, farthest) + 1) if self._overlap(0, [], self._offsets(each))]
        if not found:
            return None
        nearest = min(found[0], EVENT_IDS)
        return Distance(nearest, period % nearest == 0 and all(each % nearest == 0 for each in found))

    def continues(self) -> bool:
        """Whether the rotation goes on from one run of the loop to the next, as if there were no gap."""
        return not any(atom.depth for atom, _ in self.free) and all(
            atom.restarts % modulus == 0 if self._counts(atom) else not atom.depth
            for (atom, _), modulus in self.moduli.items()
        )

    def _counts(self, atom: Atom) -> bool:
        return atom.counts is not None and atom.counts is self.loop

    def _variable(self, atom: Atom, side: int) -> tuple[Atom, int]:
        return atom, 0 if atom.depth <= self.depth or self._counts(atom) else side

    def _side_by_side(self, nearest: int, farthest: int) -> bool:
        """Whether one rectangle ends before the other starts, at every distance in that range."""
        first, second = (footprint.rectangle for footprint in self.footprints)
        if not (first and second) or first[:2] != second[:2] or first.address.depth > self.depth:
            return False
        return any(
            self._never_negative(earlier, later, nearest, farthest)
            for (start, end), (later_start, later_end) in zip(first.sides, second.sides, strict=True)
            for earlier, later in ((end.times(-1), later_start), (start, later_end.times(-1)))
        )

    def _never_negative(self, earlier: Linear, later: Linear, nearest: int, farthest: int) -> bool:
        """Of the sum of two forms, each taken at its own access."""
        total, low, high = Linear(earlier.constant + later.constant), 0, 0
        for side, form in enumerate((earlier, later)):
            for atom, coefficient in form.terms:
                if self._counts(atom) and atom.depth == self.depth + 1:
                    total, ends = total.plus(Linear.of(atom), coefficient), (side * nearest, side * farthest)
                elif atom.depth <= self.depth:
                    total, ends = total.plus(Linear.of(atom), coefficient), (0, 0)
                else:
                    ends = atom.low, atom.high
                least, most = sorted(coefficient * end for end in ends)
                low, high = low + least, high + most
        # Edges within a tile are small, so a gap that is small modulo 2**64 is just that.
        plain = total.unwrapped(1 << 64)
        return total.shifted(low).never_negative() or (plain.low + low >= 0 and plain.high + high < 1 << 62)

    def _overlap(self, shift: int, axes: list[tuple[int, int]], offsets: set[int | None]) -> bool:
        earlier, later = self.footprints
        if None in offsets:
            return True
        for (atom, _), coefficient in self.free.items():
            if coefficient:
                shift += coefficient * atom.low
                axes = [*axes, (atom.high - atom.low + 1, coefficient)]
        region = later.region
        if axes:
            counts, strides = zip(*axes, *region.dims, strict=True)
            region = Region.strided(region.start, counts, strides, region.run)
        return any(overlaps(earlier.region, region.shifted(shift + (offset or 0))) for offset in offsets)

    def _offsets(self, distance: int) -> set[int | None]:
        """What the later base may exceed the earlier by, free atoms aside. None stands for anything."""
        if not self.moduli:
            return {self.bases[1].constant - self.bases[0].constant}
        if combinations(self.moduli.values()) is None:
            return {None}
        shared = {atom: modulus for (atom, _), modulus in self.moduli.items() if not self._variable(atom, 1)[1]}
        found: set[int | None] = set()
        for choice in product(*map(range, shared.values())):
            earlier = tuple(zip(shared, choice, strict=True))
            later = tuple((atom, (residue + distance * self._counts(atom)) % shared[atom]) for atom, residue in earlier)
            found.update(second - first for first in self._bases(0, earlier) for second in self._bases(1, later))
        return found

    def _bases(self, side: int, shared: tuple[tuple[Atom, int], ...]) -> set[int]:
        """What one base can be, free atoms aside, given the residues that both accesses have in common."""
        if (found := self._known_bases.get((side, shared))) is None:
            footprint, base, at = self.footprints[side], self.bases[side], dict(shared)
            own = {atom: modulus for (atom, whose), modulus in self.moduli.items() if whose == side and atom not in at}
            found = self._known_bases[side, shared] = set()
            for choice in product(*map(range, own.values())):
                at.update(zip(own, choice, strict=True))
                if all(bool(test.at(at)) == taken for test, taken in footprint.guards):
                    found.add(base.constant + sum(c * atom.at(at) for atom, c in base.terms if atom.table))
        return found


def may_overlap(a: Footprint, b: Footprint) -> bool:
    """A quick test that is exact for fixed footprints."""
    if a.space is not b.space or a.high <= b.low or b.high <= a.low or (a.root is not b.root and a.root and b.root):
        return False
    return a is b or bool(a.base.terms or b.base.terms) or overlaps(a.region, b.region)
