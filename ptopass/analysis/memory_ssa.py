"""Memory SSA over byte ranges: which earlier accesses each access must come after.

    scf.for %k                           3 = loop phi(2)
      scf.if %first
        tmatmul     -> %acc              0 = write          after 3 (WAW)
      else
        tmatmul.acc -> %acc              1 = write          after 3 (RAW)
                                         2 = phi(0, 1)
    tstore %acc                          4 = read           after 2 (RAW)

A state holds the last writers of each byte and the readers since. Where paths join, the accesses of one pipe to the
same bytes become one phi, whatever their ops: that canonical writer (or reader) is what flags are made for.
Accesses to different bytes never merge.

The one query is `MemorySSA.conflicts[access]`, which `dependences.py` refines.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, Flag, auto
from typing import NamedTuple

from xdsl.dialects.func import CallOp

from ptopass.analysis.linear import ZERO
from ptopass.analysis.overlap import FAR, Footprint, may_overlap
from ptopass.analysis.program import Body, Branch, Instruction, Loop, MemoryAccess, Program
from ptopass.analysis.regions import Region, clusters
from ptopass.analysis.state import StateAccess, state_accesses
from ptopass.caching import cached_property
from ptopass.dialects.pto.effects import Role
from ptopass.target import Pipe, Space, has_barrier

_BLOCK = 32
_MAX_ENTRIES = 32
"""An area's oldest accesses are lumped together beyond this many, which keeps the analysis linear."""


class MemoryRoute(Flag):
    """How an access reaches its memory."""

    DIRECT = auto()
    CACHED = auto()
    """Through the scalar data cache, which no flag keeps coherent with direct accesses to global memory."""
    EITHER = DIRECT | CACHED


def route_of(access: MemoryAccess) -> MemoryRoute:
    if not (access.effects.cached and access.space is Space.GM):
        return MemoryRoute.DIRECT
    general_call = isinstance(access.instruction.op, CallOp) and len(access.effects.starts) > 1
    return MemoryRoute.EITHER if general_call else MemoryRoute.CACHED


class MemoryDefinition:
    """One access as seen on one pipe, or a phi of several."""

    def __init__(
        self,
        footprint: Footprint,
        pipe: Pipe,
        role: Role,
        body: Body,
        access: MemoryAccess | None,
        inputs: Sequence[MemoryDefinition] = (),
    ) -> None:
        self.footprint, self.pipe, self.role, self.access, self.inputs = footprint, pipe, role, access, inputs
        self.writes = role.writes
        self.route: MemoryRoute = route_of(access) if access else inputs[0].route if inputs else MemoryRoute.DIRECT
        self.body = body
        """The innermost body that holds all its accesses."""
        self.last_order: int = (
            access.instruction.order if access else max((other.last_order for other in inputs), default=0)
        )
        self.undefined: bool = not access and (not inputs or any(other.undefined for other in inputs))
        """It is, or may be, what memory held when the function was entered."""

    def leaves(self) -> Iterator[MemoryDefinition]:
        seen, pending = {self}, [self]
        while pending:
            if (definition := pending.pop()).access:
                yield definition
            pending += [other for other in definition.inputs if other not in seen]
            seen.update(definition.inputs)

    def instructions(self) -> Iterator[Instruction]:
        return (each.access.instruction for each in self.leaves() if each.access)


class Reaching(NamedTuple):
    """A definition that reaches some place."""

    definition: MemoryDefinition
    live: int
    """The blocks of the area that nothing has overwritten since, as bits."""
    loop: Loop | None = None
    """The loop whose phi it came through."""


_Entries = tuple[Reaching, ...]


class Purpose(Enum):
    VALUES = auto()
    """Whose bytes a read of local memory may see."""
    SYNC = auto()
    """What flags and barriers must order, given that each pipe starts its work in the order of the text."""
    REORDERING = auto()
    """What must keep its order if ops are moved, on any pipes and for any reason."""


class MemorySSA:
    def __init__(self, program: Program, purpose: Purpose) -> None:
        self.program, self.footprints, self.purpose = program, program.footprints, purpose
        self.values = purpose is Purpose.VALUES
        self.conflicts: dict[MemoryAccess, list[Reaching]] = {}
        """For each access, the earlier ones that it may overlap and must follow."""
        self.definitions: dict[MemoryAccess, list[MemoryDefinition]] = {}
        self._of_state: dict[Instruction, list[MemoryAccess]] = {}
        self._area: dict[Footprint, Hashable] = {}
        self._origin: dict[Footprint, int] = {}
        self._blocks: dict[Footprint, tuple[int, int]] = {}
        self._state: dict[Hashable, _Entries] = {}
        self._undo: dict[Hashable, _Entries] = {}
        self._find_areas()
        self._walk(program.body, record=True)

    def accesses_of(self, instruction: Instruction) -> list[MemoryAccess]:
        """Those that may conflict with any."""
        found = [access for access in instruction.accesses if access in self.definitions]
        return found + self._of_state[instruction] if instruction in self._of_state else found

    @cached_property
    def _barriers(self) -> set[Pipe]:
        return {pipe for pipe in Pipe if has_barrier(self.program.arch, pipe)}

    def _find_areas(self) -> None:
        """Splits memory where no access crosses, and drops the areas that cannot hold a conflict."""
        accesses = [access for instruction in self.program.instructions for access in instruction.accesses]
        areas: dict[Hashable, list[MemoryAccess]] = {}
        for origin, members in overlapping([access for access in accesses if access.space is not Space.GM]):
            areas[members[0].space, origin] = members
            self._origin.update((access.footprint, origin // _BLOCK) for access in members)
            if self.values:
                whole = self.footprints.hull([access.footprint for access in members])
                self._origin.setdefault(whole, origin // _BLOCK)
                at_entry = MemoryDefinition(whole, Pipe.ALL, Role.WRITE, self.program.body, None)
                self._state[whole.space, origin] = (Reaching(at_entry, self._blocks_of(whole)[0]),)
        if not self.values:
            roots = {
                access: self.footprints.root_of(access.declared.value)
                for access in accesses
                if access.declared and access.space is Space.GM
            }
            all_known = all(roots.values())
            for access, root in roots.items():
                areas.setdefault(root if all_known else None, []).append(access)
        for area, members in areas.items():
            if self._may_conflict(members):
                for access in members:
                    if access.footprint.region.run:
                        self._add(access, area, access.effects.ends[: None if self.purpose is Purpose.SYNC else 1])
        if self.purpose is Purpose.REORDERING:
            footprints: dict[Hashable, Footprint] = {}
            for instruction, states in state_accesses(self.program).items():
                for state, role in states:
                    footprint = footprints.get(state) or footprints.setdefault(state, _fresh_footprint())
                    self._of_state.setdefault(instruction, []).append(
                        access := StateAccess(instruction, state, role, footprint)
                    )
                    self._add(access, footprint, (Pipe.ALL,))

    def _may_conflict(self, members: list[MemoryAccess]) -> bool:
        written = any(access.role.writes for access in members)
        if self.purpose is not Purpose.SYNC:
            return written or self.values
        pipes = {pipe for access in members for pipe in (*access.effects.starts, *access.effects.ends)}
        unordered = len(pipes) > 1 or pipes <= self._barriers or len(set(map(route_of, members))) > 1
        return (written or members[0].space is Space.ACC) and unordered

    def _add(self, access: MemoryAccess, area: Hashable, pipes: tuple[Pipe, ...]) -> None:
        self._area[access.footprint], body = area, access.instruction.body
        self.definitions[access] = [
            MemoryDefinition(access.footprint, pipe, access.role, body, access) for pipe in pipes
        ]

    def _walk(self, body: Body, record: bool) -> None:
        for node in body.nodes:
            if isinstance(node, Instruction):
                if accesses := self.accesses_of(node):
                    if record:
                        self.conflicts.update((access, self._conflicts_of(access)) for access in accesses)
                    for access in sorted(accesses, key=lambda access: access.role.writes):
                        self._define(access)
            elif isinstance(node, Branch):
                self._branch(node, record)
            elif isinstance(node, Loop):
                changes = self._changes(node.inner, record, self._loop_phis(node) if record else {})
                left = {area: tuple(e for e in entries if e.loop is not node) for area, entries in changes.items()}
                self._join(body, [left] if node.min_trip_count else [left, {}])

    def _branch(self, branch: Branch, record: bool) -> None:
        loop = branch.body.loop
        taken = branch.on_first_iteration if self.values else None
        if taken is None or loop is None:
            self._join(branch.body, [self._changes(arm, record) for arm in branch.bodies])
            return
        # What the first iteration overwrites cannot reach the other arm, as with `tmatmul` and then `tmatmul.acc`.
        first = self._changes(branch.bodies[not taken], record)

        def from_outside(entry: Reaching) -> bool:
            return entry.loop is not loop if entry.loop else not loop.inner.holds(entry.definition.body)

        later = {
            area: (*filter(from_outside, entries), *(e for e in self._state.get(area, ()) if not from_outside(e)))
            for area, entries in first.items()
        }
        self._join(branch.body, [first, self._changes(branch.bodies[taken], record, later)])

    def _loop_phis(self, loop: Loop) -> dict[Hashable, _Entries]:
        """What enters the loop, with what an iteration leaves for the next."""
        state, self._state = self._state, {}
        left = self._changes(loop.inner, record=False)
        self._state = state
        return {
            area: (*state.get(area, ()), *(entry._replace(loop=loop) for entry in entries))
            for area, entries in left.items()
        }

    def _changes(
        self, body: Body, record: bool, start: dict[Hashable, _Entries] | None = None
    ) -> dict[Hashable, _Entries]:
        """The areas that the body touches, as it leaves them. The state itself is put back."""
        outer, self._undo = self._undo, {}
        for area, entries in (start or {}).items():
            self._set(area, entries)
        self._walk(body, record)
        changes = {area: self._state[area] for area in self._undo}
        self._state.update(self._undo)
        self._undo = outer
        return changes

    def _set(self, area: Hashable, entries: _Entries) -> None:
        self._undo.setdefault(area, self._state.get(area, ()))
        self._state[area] = entries if len(entries) <= _MAX_ENTRIES else self._lumped(entries)

    def _join(self, body: Body, paths: list[dict[Hashable, _Entries]]) -> None:
        for area in dict.fromkeys(area for path in paths for area in path):
            live: dict[tuple[MemoryDefinition, Loop | None], int] = {}
            for path in paths:
                for definition, blocks, loop in path.get(area, self._state.get(area, ())):
                    live[definition, loop] = live.get((definition, loop), 0) | blocks
            groups: dict[Hashable, list[Reaching]] = {}
            for (definition, loop), blocks in live.items():
                key = (self._canonical(definition, body), loop, blocks)
                groups.setdefault(key, []).append(Reaching(definition, blocks, loop))
            self._set(area, tuple(_phi(group, group[0].definition.footprint) for group in groups.values()))

    def _canonical(self, definition: MemoryDefinition, body: Body) -> Hashable:
        """The definitions for which this is equal become one phi where paths join in the body."""
        footprint = definition.footprint
        place: Hashable = footprint
        if (
            self.purpose is Purpose.SYNC
            and footprint.depth > body.depth
            and not (footprint.guards or footprint.clamped)
        ):
            # Of a loop that has ended, only the range of its induction variable matters.
            terms = tuple(
                ((atom.low, atom.high) if atom.counts and atom.depth > body.depth else atom, factor)
                for atom, factor in footprint.base.terms
            )
            place = (footprint.root, footprint.region, footprint.base.constant, terms, footprint.exact)
        return place, definition.pipe, definition.route, _kind(definition.role)

    def _lumped(self, entries: _Entries) -> _Entries:
        keep = _MAX_ENTRIES // 2
        groups: dict[Hashable, list[Reaching]] = {}
        for entry in entries[:-keep]:
            definition = entry.definition
            groups.setdefault((definition.pipe, definition.route, definition.writes, entry.loop), []).append(entry)
        lumps = []
        for group in groups.values():
            hull = self.footprints.hull([entry.definition.footprint for entry in group])
            self._origin.setdefault(hull, self._origin.get(group[0].definition.footprint, 0))
            lumps.append(_phi(group, hull))
        return (*lumps, *entries[-keep:])

    def _define(self, access: MemoryAccess) -> None:
        footprint, definitions = access.footprint, self.definitions[access]
        on_pipes = self.purpose is Purpose.SYNC
        writes = access.role.writes and (access.role is not Role.ATOMIC or not on_pipes)
        if self.values and not access.role.writes:
            return
        may, must = self._blocks_of(footprint)
        # What sync orders before this access is ordered before all that follow it, whichever bytes it really touches.
        replaces = (access.overwrites_all and footprint.exact) or not self.values
        killed = must if replaces else 0
        if not replaces and (part := access.overwritten) and part.exact:
            self._origin.setdefault(part, self._origin[footprint])
            killed = self._blocks_of(part)[1]
        kept, route = [], definitions[0].route
        for entry in self._state.get(area := self._area[footprint], ()):
            earlier = entry.definition
            # A scalar store refreshes only its own line of what a transfer has left stale in the cache.
            if (writes and route is MemoryRoute.DIRECT) or (
                (on_pipes or writes)
                and _kind(earlier.role) is _kind(access.role)
                and earlier.pipe in access.effects.ends
                and earlier.route is route
                and (route is MemoryRoute.DIRECT or not writes or footprint.region.run < FAR)
            ):
                if (
                    earlier.footprint is footprint
                    and replaces
                    and footprint.depth <= shared_depth(entry, access.instruction)
                ):
                    continue
                if entry.live & killed:
                    if not entry.live & ~killed:
                        continue
                    entry = Reaching(earlier, entry.live & ~killed, entry.loop)
            kept.append(entry)
        self._set(area, (*kept, *(Reaching(definition, may) for definition in definitions)))

    def _blocks_of(self, footprint: Footprint) -> tuple[int, int]:
        """The blocks that it may touch, and those that its region covers wherever the base is."""
        if footprint.space is Space.GM:
            return 1, 0
        if (known := self._blocks.get(footprint)) is None:
            region, origin = footprint.region, self._origin[footprint]
            if footprint.base.terms:
                region = Region.contiguous(footprint.low, footprint.high - footprint.low)
            starts = [region.start]
            for count, stride in region.dims:
                starts = [start + index * stride for start in starts for index in range(count)]
            may = must = 0
            for start in starts:
                may |= _bits(start // _BLOCK - origin, -(-(start + region.run) // _BLOCK) - origin)
                must |= _bits(-(-start // _BLOCK) - origin, (start + region.run) // _BLOCK - origin)
            known = self._blocks[footprint] = (may, must if footprint.fixed else 0)
        return known

    def _conflicts_of(self, access: MemoryAccess) -> list[Reaching]:
        footprint, role, starts = access.footprint, access.role, access.effects.starts
        may, writes, on_pipes = self._blocks_of(footprint)[0], role.writes, self.purpose is Purpose.SYNC
        unordered = starts[0] if on_pipes and len(starts) == 1 and starts[0] not in self._barriers else None
        found, route = [], route_of(access)
        for entry in self._state.get(self._area[footprint], ()):
            source = entry.definition
            if (source.pipe is unordered and source.route is route) or not entry.live & may:
                continue
            if not (
                writes or source.writes or (on_pipes and footprint.space is Space.ACC and (source.pipe,) != starts)
            ):
                continue
            if on_pipes and role is Role.ATOMIC and source.role is Role.ATOMIC:
                continue
            if may_overlap(source.footprint, footprint):
                found.append(entry)
        return found


def overlapping(accesses: list[MemoryAccess]) -> list[tuple[int, list[MemoryAccess]]]:
    """Groups accesses to local memory whose bounds overlap, and gives each group's first byte."""
    by_space: dict[Space, list[MemoryAccess]] = {}
    for access in accesses:
        if access.footprint.region.run:
            by_space.setdefault(access.footprint.space, []).append(access)
    return [group for members in by_space.values() for group in clusters(members, _bounds)]


def _bounds(access: MemoryAccess) -> tuple[int, int]:
    return access.footprint.low, access.footprint.high


def _fresh_footprint() -> Footprint:
    return Footprint(Space.GM, None, ZERO, Region(0, 1), 0, 1, True)


def shared_depth(entry: Reaching, instruction: Instruction) -> int:
    """How many loops stay on one iteration from the entry's accesses to the instruction."""
    return entry.loop.body.depth if entry.loop else entry.definition.body.shared_with(instruction.body).depth


def _kind(role: Role) -> Role:
    return role if role is Role.READ or role is Role.ATOMIC else Role.WRITE


def _phi(entries: list[Reaching], footprint: Footprint) -> Reaching:
    first = entries[0].definition
    if len(entries) == 1 and footprint is first.footprint:
        return entries[0]
    inputs, body, live = [entry.definition for entry in entries], first.body, 0
    for entry in entries:
        body, live = body.shared_with(entry.definition.body), live | entry.live
    role = _kind(first.role) if all(_kind(other.role) is _kind(first.role) for other in inputs) else Role.WRITE
    return Reaching(MemoryDefinition(footprint, first.pipe, role, body, None, inputs), live, entries[0].loop)


def _bits(begin: int, end: int) -> int:
    return ((1 << end - begin) - 1) << begin if end > begin else 0
