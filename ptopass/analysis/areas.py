"""Splits memory into areas that no access crosses, so that the memory SSA can follow each on its own.

    vec [0, 512), [256, 1024)      one area, of 32 blocks of 32 bytes
    vec [2048, 4096)               another
    all that is behind %out        one area of global memory, which has no blocks

The areas that cannot hold a conflict are left out.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter

from ptopass.analysis.addresses import UNPLACED, declaration_of
from ptopass.analysis.linear import ZERO
from ptopass.analysis.memory_definitions import MemoryDefinition, Purpose, Reaching, route_of
from ptopass.analysis.overlap import Footprint
from ptopass.analysis.program import MemoryAccess, Node, Program
from ptopass.analysis.regions import Dims, Region, clusters
from ptopass.analysis.state import StateAccess, state_accesses
from ptopass.dialects.pto import AllocOp, Role
from ptopass.target import PIPES, Pipe, Space, has_barrier

_bounds = attrgetter("footprint.low", "footprint.high")
_BLOCK = 32


class AreaAccess:
    """What an access does to its area, worked out once for all the walks that pass it."""

    retires_lumps = False
    """Whether a lump that it follows need no longer be followed by its pipe."""

    def __init__(self, access: MemoryAccess, area: Hashable, origin: int, values: bool, pipes: Sequence[Pipe]) -> None:
        self.access, self.area = access, area
        footprint, role, body = access.footprint, access.role, access.instruction.body
        self.may, self.killed = _blocks_of(footprint, origin)
        self.entries = [Reaching(MemoryDefinition(footprint, pipe, role, body, access), self.may) for pipe in pipes]
        # What sync orders before this access is ordered before all that follow it, whichever bytes it really touches.
        self.replaces = not values or (role.writes and access.overwrites_all)
        """Whether it ends the life of an earlier definition with the same footprint, even one of a run-time shape."""
        if values and not (self.replaces and footprint.exact):
            part = role.writes and access.overwritten
            self.killed = _blocks_of(part, origin)[1] if part and part.exact else 0


class Areas:
    def __init__(self, program: Program, purpose: Purpose) -> None:
        self._program, self._values, self._on_pipes = program, purpose is Purpose.VALUES, purpose is Purpose.SYNC
        self.barriers = {pipe for pipe in (*PIPES, Pipe.ALL) if has_barrier(program.arch, pipe)}
        """The pipes that do not keep their own accesses in order."""
        self.touches: dict[Node, list[AreaAccess]] = {}
        self.at_entry: dict[Hashable, tuple[Reaching, ...]] = {}
        """For `Purpose.VALUES`: what each area holds when the function is entered."""
        self.declared_at: dict[Hashable, int] = {}
        """For the areas of tiles that have no address yet: how many loops lie around their declarations."""
        accesses = [access for instruction in program.instructions for access in instruction.accesses]
        areas = overlapping([access for access in accesses if access.space is not Space.GM])
        if not self._values:
            areas += ((0, members) for members in self._by_root(accesses))
        found: dict[MemoryAccess, AreaAccess] = {}
        for area, (origin, members) in enumerate(areas):
            if self._may_conflict(members):
                for each in self._touches_of(area, origin, members):
                    found[each.access] = each
        for access in accesses:
            if touch := found.get(access):
                self.touches.setdefault(access.instruction, []).append(touch)
        if purpose is Purpose.REORDERING:
            self._add_states()

    def _touches_of(self, area: int, origin: int, members: list[MemoryAccess]) -> list[AreaAccess]:
        touches = [
            AreaAccess(access, area, origin, self._values, access.effects.ends[: None if self._on_pipes else 1])
            for access in members
            if access.footprint.region.run
        ]
        if self._values:
            whole = self._program.footprints.hull([access.footprint for access in members])
            undefined = MemoryDefinition(whole, Pipe.ALL, Role.WRITE, self._program.body, None)
            self.at_entry[area] = (Reaching(undefined, _blocks_of(whole, origin)[0]),)
        if self._on_pipes and members[0].space is Space.GM:
            _note_followers(touches)
        elif origin >= UNPLACED and members[0].instruction.body.depth > 1:
            self.declared_at[area] = min(map(self._declaration_depth, members))
        return touches

    def _add_states(self) -> None:
        """Each is an area of one byte."""
        footprints: dict[Hashable, Footprint] = {}
        for instruction, states in state_accesses(self._program).items():
            for state, role in states:
                if (footprint := footprints.get(state)) is None:
                    footprint = footprints[state] = Footprint(Space.GM, None, ZERO, Region(0, 1), 0, 1, True)
                touch = AreaAccess(StateAccess(instruction, state, role, footprint), footprint, 0, False, (Pipe.ALL,))
                self.touches.setdefault(instruction, []).append(touch)

    def _declaration_depth(self, access: MemoryAccess) -> int:
        op = access.declared and declaration_of(access.declared.value).owner
        return self._program.footprints.depth(op.parent) if isinstance(op, AllocOp) and op.addr is None else 0

    def _by_root(self, accesses: list[MemoryAccess]) -> list[list[MemoryAccess]]:
        """Those to global memory, by the argument that they go through. One that is not known joins them all."""
        groups: dict[Hashable, list[MemoryAccess]] = {}
        for access in accesses:
            if access.space is Space.GM and access.declared:
                groups.setdefault(self._program.footprints.root_of(access.declared.value), []).append(access)
        return [list(chain(*groups.values()))] if None in groups else list(groups.values())

    def _may_conflict(self, members: list[MemoryAccess]) -> bool:
        if self._values:
            return True
        written = any(access.role.writes for access in members)
        if not self._on_pipes:
            return written
        pipes = {pipe for access in members for pipe in access.effects.starts + access.effects.ends}
        unordered = len(pipes) > 1 or pipes <= self.barriers or len(set(map(route_of, members))) > 1
        return (written or members[0].space is Space.ACC) and unordered


def _note_followers(touches: list[AreaAccess]) -> None:
    """Global memory has no blocks, and no write ends a lump there. So its bits are the pipes yet to follow it.

    `Pipe.ALL` stands for the accesses that stay on the list: those that the scalar cache or a test at run time may
    keep in order, and not a flag.
    """
    everyone = writers = 0
    for touch in touches:
        footprint, starts = touch.access.footprint, touch.access.effects.starts
        is_plain = len(starts) == 1 and not (touch.access.effects.cached or footprint.clamped or footprint.unanalysed)
        touch.may, touch.retires_lumps = 1 << (starts[0] if is_plain else Pipe.ALL), is_plain
        everyone, writers = everyone | touch.may, writers | touch.may * touch.access.role.writes
    for touch in touches:
        for entry in touch.entries:
            entry.live = everyone if touch.access.role.writes else writers


def _blocks_of(footprint: Footprint, origin: int) -> tuple[int, int]:
    """The blocks that it may touch, and those that it covers wherever its base is, in an area that starts there."""
    if footprint.space is Space.GM:
        return 1, 0
    origin -= origin % _BLOCK
    if footprint.base.terms:
        return _blocks(footprint.low - origin, footprint.high - footprint.low, ())[0], 0
    start, run, dims = footprint.region
    may, must = _blocks(start - origin, run, dims)
    return may, must if footprint.fixed else 0


@lru_cache(maxsize=4096)
def _blocks(first: int, run: int, dims: Dims) -> tuple[int, int]:
    starts = [first]
    for count, stride in dims:
        starts = [start + index * stride for start in starts for index in range(count)]
    may = must = 0
    for start in starts:
        may |= _bits(start // _BLOCK, -(-(start + run) // _BLOCK))
        must |= _bits(-(-start // _BLOCK), (start + run) // _BLOCK)
    return may, must


def overlapping(accesses: list[MemoryAccess]) -> list[tuple[int, list[MemoryAccess]]]:
    """Groups accesses to local memory whose bounds overlap, and gives each group's first byte."""
    by_space: dict[Space, list[MemoryAccess]] = {}
    for access in accesses:
        if access.footprint.region.run:
            by_space.setdefault(access.footprint.space, []).append(access)
    return [group for members in by_space.values() for group in clusters(members, _bounds)]


def _bits(begin: int, end: int) -> int:
    return ((1 << end - begin) - 1) << begin if end > begin else 0
