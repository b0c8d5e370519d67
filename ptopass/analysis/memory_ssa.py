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

from collections.abc import Hashable
from itertools import chain

from ptopass.analysis.areas import AreaAccess, Areas
from ptopass.analysis.memory_definitions import MemoryDefinition, MemoryRoute, Purpose, Reaching, phi_of, shared_depth
from ptopass.analysis.overlap import FAR, may_overlap
from ptopass.analysis.program import Body, Branch, Instruction, Loop, MemoryAccess, Program
from ptopass.dialects.pto import Role
from ptopass.target import Space

__all__ = ["MemoryDefinition", "MemorySSA", "Purpose"]

_MAX_ENTRIES = 32
"""An area's oldest accesses are lumped together beyond this many, which keeps the analysis linear."""
_NEAR_LEVELS = 2
"""A loop's phis are found by walking it and so many levels of loops in it. Deeper ones add their own phis' inputs."""


_Entries = tuple[Reaching, ...]
_State = dict[Hashable, _Entries]
"""By area."""


class MemorySSA:
    def __init__(self, program: Program, purpose: Purpose) -> None:
        self.program, self.footprints, self.purpose = program, program.footprints, purpose
        self._values, self._on_pipes = purpose is Purpose.VALUES, purpose is Purpose.SYNC
        areas = Areas(program, purpose)
        self._touches, self._declared_at, self._barriers = areas.touches, areas.declared_at, areas.barriers
        self.conflicts: dict[MemoryAccess, list[Reaching]] = {}
        """For each access, the earlier ones that it may overlap and must follow."""
        self._state: _State = areas.at_entry
        self._undo: _State = {}
        self._left_by: dict[Loop, _State] = {}
        self._has_lumps = False
        self._walk_depth = 0
        """While a loop's phis are being found: the depth at which loops are no longer walked."""
        for loop in reversed(program.loops):
            self._left_by[loop] = self._left(loop)
        self._walk(program.body, record=True)

    def accesses_of(self, instruction: Instruction) -> list[MemoryAccess]:
        """Those that may conflict with any."""
        return [touch.access for touch in self._touches.get(instruction, ())]

    def _walk(self, body: Body, record: bool) -> None:
        for node in body.nodes:
            if touches := self._touches.get(node):
                self._instruction(touches, record)
            elif type(node) is Branch:
                self._branch(node, record)
            elif type(node) is Loop:
                self._loop(node, record)

    def _loop(self, loop: Loop, record: bool) -> None:
        is_walked = record or loop.body.depth < self._walk_depth
        start = self._loop_phis(loop) if record else None
        changes = self._changes(loop.inner, record, start) if is_walked else self._left_by[loop]
        # A tile that is declared far inside starts afresh there, so the loops further out need not follow it.
        left = {
            area: tuple([entry for entry in entries if entry.loop is not loop])
            for area, entries in changes.items()
            if self._declared_at.get(area, 0) < loop.inner.depth + _NEAR_LEVELS
        }
        self._join(loop.body, [left] if loop.min_trip_count and is_walked else [left, {}])

    def _instruction(self, touches: list[AreaAccess], record: bool) -> None:
        if record:
            for touch in touches:
                self.conflicts[touch.access] = self._conflicts_of(touch)
            for touch in touches if self._has_lumps else ():
                if touch.retires_lumps:
                    self._retire_lumps(touch)
        for writes in (True,) if self._values else (False, True):
            for touch in touches:
                if touch.access.role.writes is writes:
                    self._define(touch)

    def _retire_lumps(self, touch: AreaAccess) -> None:
        """Once an access has followed a lump, so has all later work of its pipe."""
        if lumps := [entry for entry in self.conflicts[touch.access] if entry.definition.is_lump]:
            entries = (
                Reaching(each.definition, each.live & ~touch.may, each.loop) if each in lumps else each
                for each in self._state[touch.area]
            )
            self._set(touch.area, tuple([entry for entry in entries if entry.live]))

    def _branch(self, branch: Branch, record: bool) -> None:
        loop = branch.body.loop
        taken = branch.on_first_iteration if self._values else None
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

    def _loop_phis(self, loop: Loop) -> _State:
        """What enters the loop, with what an iteration leaves for the next."""
        return {
            area: (*self._state.get(area, ()), *[Reaching(each.definition, each.live, loop) for each in entries])
            for area, entries in self._left_by[loop].items()
        }

    def _left(self, loop: Loop) -> _State:
        """What one iteration leaves of its own accesses."""
        state, self._state, self._walk_depth = self._state, {}, loop.inner.depth + _NEAR_LEVELS
        left = self._changes(loop.inner, record=False)
        self._state = state
        return left

    def _changes(self, body: Body, record: bool, start: _State | None = None) -> _State:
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
        if area not in self._undo:
            self._undo[area] = self._state.get(area, ())
        self._state[area] = entries if len(entries) <= _MAX_ENTRIES else self._lumped(entries)

    def _join(self, body: Body, paths: list[_State]) -> None:
        for area in dict.fromkeys(chain(*paths)):
            before = self._state.get(area, ())
            found: dict[tuple[MemoryDefinition, Loop | None], Reaching] = {}
            for path in paths:
                for entry in path.get(area, before):
                    if (other := found.setdefault(key := (entry.definition, entry.loop), entry)) is not entry:
                        found[key] = Reaching(entry.definition, entry.live | other.live, entry.loop)
            groups: dict[Hashable, list[Reaching]] = {}
            for entry in found.values():
                groups.setdefault((self._canonical(entry.definition, body), entry.loop, entry.live), []).append(entry)
            self._set(area, tuple([phi_of(group) if len(group) > 1 else group[0] for group in groups.values()]))

    def _canonical(self, definition: MemoryDefinition, body: Body) -> Hashable:
        """The definitions for which this is equal become one phi where paths join in the body."""
        footprint = definition.footprint
        place: Hashable = footprint
        if self._on_pipes and footprint.depth > body.depth and not (footprint.guards or footprint.clamped):
            # Of a loop that has ended, only the range of its induction variable matters.
            terms = tuple(
                ((atom.low, atom.high) if atom.counts and atom.depth > body.depth else atom, factor)
                for atom, factor in footprint.base.terms
            )
            place = (footprint.root, footprint.region, footprint.base.constant, terms, footprint.exact)
        return place, definition.pipe, definition.route, definition.kind

    def _lumped(self, entries: _Entries) -> _Entries:
        keep, self._has_lumps = _MAX_ENTRIES // 2, True
        groups: dict[Hashable, list[Reaching]] = {}
        for entry in entries[:-keep]:
            definition = entry.definition
            groups.setdefault((definition.pipe, definition.route, definition.writes, entry.loop), []).append(entry)
        lumps = []
        for group in groups.values():
            if len(group) == 1 and group[0].definition.is_lump:
                lumps += group
            else:
                lumps.append(phi_of(group, self.footprints.hull([entry.definition.footprint for entry in group])))
        return (*lumps, *entries[-keep:])

    def _define(self, touch: AreaAccess) -> None:
        access, own, killed = touch.access, touch.entries[0].definition, touch.killed
        footprint, route, kind = own.footprint, own.route, own.kind
        writes = own.writes and not (kind is Role.ATOMIC and self._on_pipes)
        # A scalar store refreshes only its own line of what a transfer has left stale in the cache.
        ends_all = writes and route is MemoryRoute.DIRECT
        ends_alike = (self._on_pipes or writes) and (
            route is MemoryRoute.DIRECT or not writes or footprint.region.run < FAR
        )
        kept = []
        for entry in self._state.get(touch.area, ()):
            earlier = entry.definition
            if ends_all or (
                ends_alike and earlier.kind is kind and earlier.pipe in access.effects.ends and earlier.route is route
            ):
                if entry.live & killed == entry.live or (
                    earlier.footprint is footprint
                    and touch.replaces
                    and footprint.depth <= shared_depth(entry, access.instruction)
                ):
                    continue
                if entry.live & killed:
                    entry = Reaching(earlier, entry.live & ~killed, entry.loop)
            kept.append(entry)
        self._set(touch.area, (*kept, *touch.entries))

    def _conflicts_of(self, touch: AreaAccess) -> list[Reaching]:
        own, may, starts = touch.entries[0].definition, touch.may, touch.access.effects.starts
        footprint, on_pipes = own.footprint, self._on_pipes
        unordered = starts[0] if on_pipes and len(starts) == 1 and starts[0] not in self._barriers else None
        found = []
        for entry in self._state.get(touch.area, ()):
            source = entry.definition
            if own.writes or source.writes:
                if on_pipes and own.role is source.role is Role.ATOMIC:
                    continue
            elif not (on_pipes and footprint.space is Space.ACC and (source.pipe,) != starts):
                continue
            if (source.pipe is unordered and source.route is own.route) or not entry.live & may:
                continue
            if source.footprint is footprint or may_overlap(source.footprint, footprint):
                found.append(entry)
        return found
