"""Whether two instructions must keep their order, and how many iterations apart. Every pass asks here.

    scf.for %i                         %a has two slots
      tload  -> %a[%i % 2]             0: WAR on 1, at distance 2
      texp   %a[%i % 2] -> %b          1: RAW on 0, at distance 0; WAW on itself, at distance 1

The memory SSA names the earlier accesses that may conflict with each access. This compares their footprints, to drop
those that never overlap and to find the nearest iteration on which the others do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from itertools import count
from typing import NamedTuple

from ptopass.analysis.memory_definitions import MemoryDefinition, Purpose, Reaching, shared_depth
from ptopass.analysis.memory_ssa import MemorySSA
from ptopass.analysis.overlap import Distance, Footprint, Pair
from ptopass.analysis.program import Instruction, Loop, MemoryAccess, Program
from ptopass.analysis.regions import covers

_SAME_ITERATION, _NEXT_ITERATION = Distance(0), Distance(1)


class Dependence(NamedTuple):
    source: MemoryDefinition
    sink: MemoryAccess
    loop: Loop | None = None
    """The loop whose back edge lies between them."""
    distance: Distance = _SAME_ITERATION
    only_if_clamped: bool = False
    """They overlap only if a negative offset was clamped to 0."""

    @property
    def kind(self) -> str:
        if self.source.writes:
            return "RAW" if self.sink.role.reads else "WAW"
        return "WAR" if self.sink.role.writes else "RAR"


class Dependences:
    def __init__(self, program: Program, purpose: Purpose) -> None:
        self.program, self.ssa = program, MemorySSA(program, purpose)
        self._distances: dict[Hashable, Distance | None] = {}
        self._looks: dict[Footprint, tuple[int | None, int]] = {}
        self._numbers: dict[Hashable, int] = defaultdict(count().__next__)

    def of(self, instruction: Instruction) -> list[Dependence]:
        """Those whose sink it is."""
        found: list[Dependence] = []
        for access in self.ssa.accesses_of(instruction):
            found += self.of_access(access)
        return found

    def of_access(self, access: MemoryAccess) -> list[Dependence]:
        found = []
        for reaching in self.ssa.conflicts.get(access, ()):
            source, loop, footprint = reaching.definition, reaching.loop, access.footprint
            if footprint.fixed and source.footprint.fixed:
                if not loop or loop.max_trip_count > 1:
                    found.append(Dependence(source, access, loop, _NEXT_ITERATION if loop else _SAME_ITERATION))
            elif strict := self._varying(reaching, access, unclamped=False):
                clamps = footprint.clamped or source.footprint.clamped
                likely = self._varying(reaching, access, unclamped=True) if clamps else strict
                if likely:
                    found.append(likely)
                if clamps and likely != strict:
                    found.append(strict._replace(only_if_clamped=True))
        return found

    def writes_seen_by(self, read: MemoryAccess) -> list[Dependence]:
        """For `Purpose.VALUES`: the writes whose bytes it may see."""
        found = self.of_access(read)
        for cover in reversed(found):
            # A write with a run-time shape replaces nothing for sure, but for a read of that very shape.
            write = cover.source.access
            if not (write and write.overwritten) or cover.loop:
                continue
            if _fills(write.overwritten, read.footprint) and write.instruction.body.ancestor_of(read.instruction):
                return [each for each in found if each is cover or _may_follow(each, write.instruction)]
        return found

    def _varying(self, reaching: Reaching, access: MemoryAccess, unclamped: bool) -> Dependence | None:
        source, loop = reaching.definition, reaching.loop
        earlier, later, depth = source.footprint, access.footprint, shared_depth(reaching, access.instruction)
        if loop is None:
            return Dependence(source, access) if self._distance(earlier, later, depth, None, unclamped) else None
        trip_count = loop.max_trip_count
        if trip_count > 1 and earlier.rotates and later.rotates:
            inner = source.body.shared_with(access.instruction.body).loop
            while inner and inner.inner.depth > max(earlier.depth, later.depth, depth + 1):
                inner = inner.body.loop
            if inner and inner is not loop and Pair(earlier, later, depth, inner.op).continues():
                loop, trip_count = inner, float("inf")
        distance = self._distance(earlier, later, depth, (loop, trip_count), unclamped)
        return distance and Dependence(source, access, loop, distance)

    def _distance(
        self, earlier: Footprint, later: Footprint, depth: int, carrier: tuple[Loop, float] | None, unclamped: bool
    ) -> Distance | None:
        """Code repeats itself at other addresses, so the answer is kept for all pairs that lie alike to each other."""
        (guards, form), (later_guards, later_form) = self._look(earlier), self._look(later)
        key: Hashable = (form, later_form, later.region.start - earlier.region.start, depth, carrier, unclamped)
        if guards is not None and later_guards is not None:
            key = (guards, later_guards, depth, carrier)  # The memory SSA has found that their bytes overlap.
        if key not in self._distances:
            pair = Pair(earlier, later, depth, carrier[0].op if carrier else None, unclamped)
            self._distances[key] = pair.distance(carrier[1]) if carrier else Distance(0) if pair.overlap() else None
        return self._distances[key]

    def _look(self, footprint: Footprint) -> tuple[int | None, int]:
        """A number for its guards, if nothing else about it varies; and one for all of it but where it starts."""
        if (look := self._looks.get(footprint)) is None:
            _, run, dims = footprint.region
            form = (footprint.base, footprint.unclamped, footprint.rectangle, footprint.guards, run, dims)
            still = not (footprint.base.terms or footprint.rectangle or footprint.unclamped)
            look = self._looks[footprint] = (
                self._numbers[footprint.guards] if still else None,
                self._numbers[form],
            )
        return look


def _fills(written: Footprint, read: Footprint) -> bool:
    if written.base != read.base or read.guards[: len(written.guards)] != written.guards:
        return False
    if written.exact and covers(written.region, read.region):
        return True
    return written.extent is not None and (written.extent, written.low) == (read.extent, read.low)


def _may_follow(dependence: Dependence, instruction: Instruction) -> bool:
    """Whether the source may have run since the instruction last did."""
    if dependence.loop:
        return dependence.loop.body.depth >= instruction.body.depth
    return dependence.source.last_order > instruction.order
