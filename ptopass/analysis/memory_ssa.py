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
from functools import lru_cache
from itertools import chain
from operator import attrgetter

from xdsl.dialects.func import CallOp

from ptopass.analysis.addresses import UNPLACED, declaration_of
from ptopass.analysis.linear import ZERO
from ptopass.analysis.overlap import FAR, Footprint, may_overlap
from ptopass.analysis.program import Body, Branch, Instruction, Loop, MemoryAccess, Node, Program
from ptopass.analysis.regions import Dims, Region, clusters
from ptopass.analysis.state import StateAccess, state_accesses
from ptopass.dialects.pto import AllocOp, Role
from ptopass.target import PIPES, Pipe, Space, has_barrier

_bounds = attrgetter("footprint.low", "footprint.high")
_BLOCK = 32
_MAX_ENTRIES = 32
"""An area's oldest accesses are lumped together beyond this many, which keeps the analysis linear."""
_NEAR_LEVELS = 2
"""A loop's phis are found by walking it and so many levels of loops in it. Deeper ones add their own phis' inputs."""


class MemoryRoute(Flag):
    """How an access reaches its memory."""

    DIRECT = auto()
    CACHED = auto()
    """Through the scalar data cache, which no flag keeps coherent with direct accesses to global memory."""
    EITHER = DIRECT | CACHED

    __hash__ = object.__hash__  # that of `Enum` runs Python code


def route_of(access: MemoryAccess) -> MemoryRoute:
    if not (access.effects.cached and access.space is Space.GM):
        return MemoryRoute.DIRECT
    general_call = isinstance(access.instruction.op, CallOp) and len(access.effects.starts) > 1
    return MemoryRoute.EITHER if general_call else MemoryRoute.CACHED


class MemoryDefinition:
    """One access as seen on one pipe, or a phi of several."""

    is_lump = False
    """Whether it stands for many accesses to different bytes, and so has the bounds of them all."""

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
        self.kind = role if role is Role.READ or role is Role.ATOMIC else Role.WRITE
        self.body = body
        """The innermost body that holds all its accesses."""
        self.route: MemoryRoute = route_of(access) if access else inputs[0].route if inputs else MemoryRoute.DIRECT
        self.last_order: int = access.instruction.order if access else 0
        self.undefined: bool = not (access or inputs)
        """It is, or may be, what memory held when the function was entered."""
        for other in inputs:
            self.last_order, self.undefined = max(self.last_order, other.last_order), self.undefined or other.undefined

    def leaves(self) -> Iterator[MemoryDefinition]:
        seen, pending = {self}, [self]
        while pending:
            if (definition := pending.pop()).access:
                yield definition
            pending += [other for other in definition.inputs if other not in seen]
            seen.update(definition.inputs)

    def instructions(self) -> Iterator[Instruction]:
        return (each.access.instruction for each in self.leaves() if each.access)


class Reaching:
    """A definition that reaches some place."""

    __slots__ = ("definition", "live", "loop")

    def __init__(self, definition: MemoryDefinition, live: int, loop: Loop | None = None) -> None:
        self.definition = definition
        self.live = live
        """As bits, the blocks of the area that nothing has overwritten since; but see `_note_followers`."""
        self.loop = loop
        """The loop whose phi it came through."""


_Entries = tuple[Reaching, ...]
_State = dict[Hashable, _Entries]
"""By area."""


class _Touch:
    """What an access does to its area, worked out once for all the walks that pass it."""

    retires_lumps = False

    def __init__(self, access: MemoryAccess, area: Hashable, origin: int, values: bool, pipes: Sequence[Pipe]) -> None:
        self.access, self.area = access, area
        footprint, role, body = access.footprint, access.role, access.instruction.body
        self.may, self.killed = _blocks_of(footprint, origin)
        self.entries = [Reaching(MemoryDefinition(footprint, pipe, role, body, access), self.may) for pipe in pipes]
        # What sync orders before this access is ordered before all that follow it, whichever bytes it really touches.
        self.replaces = not values or (role.writes and access.overwrites_all and footprint.exact)
        if not self.replaces:
            part = role.writes and access.overwritten
            self.killed = _blocks_of(part, origin)[1] if part and part.exact else 0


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
        self._values, self._on_pipes = purpose is Purpose.VALUES, purpose is Purpose.SYNC
        self._barriers = {pipe for pipe in (*PIPES, Pipe.ALL) if has_barrier(program.arch, pipe)}
        self.conflicts: dict[MemoryAccess, list[Reaching]] = {}
        """For each access, the earlier ones that it may overlap and must follow."""
        self._touches: dict[Node, list[_Touch]] = {}
        self._state: _State = {}
        self._undo: _State = {}
        self._declared_at: dict[Hashable, int] = {}
        """For the areas of tiles that have no address yet: how many loops lie around their declarations."""
        self._left_by: dict[Loop, _State] = {}
        self._walk_depth = 0
        """While a loop's phis are being found: the depth at which loops are no longer walked."""
        self._find_areas()
        for loop in reversed(program.loops):
            self._left_by[loop] = self._left(loop)
        self._walk(program.body, record=True)

    def accesses_of(self, instruction: Instruction) -> list[MemoryAccess]:
        """Those that may conflict with any."""
        return [touch.access for touch in self._touches.get(instruction, ())]

    def _find_areas(self) -> None:
        """Splits memory where no access crosses, and drops the areas that cannot hold a conflict."""
        accesses = [access for instruction in self.program.instructions for access in instruction.accesses]
        areas = overlapping([access for access in accesses if access.space is not Space.GM])
        if self._values:
            for area, (origin, members) in enumerate(areas):
                whole = self.footprints.hull([access.footprint for access in members])
                at_entry = MemoryDefinition(whole, Pipe.ALL, Role.WRITE, self.program.body, None)
                self._state[area] = (Reaching(at_entry, _blocks_of(whole, origin)[0]),)
        else:
            areas += ((0, members) for members in self._by_root(accesses))
        found: dict[MemoryAccess, _Touch] = {}
        for area, (origin, members) in enumerate(areas):
            if self._may_conflict(members):
                touches = [
                    _Touch(access, area, origin, self._values, access.effects.ends[: None if self._on_pipes else 1])
                    for access in members
                    if access.footprint.region.run
                ]
                found.update((touch.access, touch) for touch in touches)
                if self._on_pipes and members[0].space is Space.GM:
                    _note_followers(touches)
                elif origin >= UNPLACED and len(self.program.loops) > _NEAR_LEVELS:
                    self._declared_at[area] = min(map(self._declaration_depth, members))
        for access in accesses:
            if touch := found.get(access):
                self._touches.setdefault(access.instruction, []).append(touch)
        if self.purpose is Purpose.REORDERING:
            footprints: dict[Hashable, Footprint] = {}
            for instruction, states in state_accesses(self.program).items():
                for state, role in states:
                    footprint = footprints.get(state) or footprints.setdefault(state, _fresh_footprint())
                    touch = _Touch(StateAccess(instruction, state, role, footprint), footprint, 0, False, (Pipe.ALL,))
                    self._touches.setdefault(instruction, []).append(touch)

    def _declaration_depth(self, access: MemoryAccess) -> int:
        op = access.declared and declaration_of(access.declared.value).owner
        return self.footprints.depth(op.parent) if isinstance(op, AllocOp) and op.addr is None else 0

    def _by_root(self, accesses: list[MemoryAccess]) -> list[list[MemoryAccess]]:
        """Those to global memory, by the argument that they go through. One that is not known joins them all."""
        groups: dict[Hashable, list[MemoryAccess]] = {}
        for access in accesses:
            if access.space is Space.GM and access.declared:
                groups.setdefault(self.footprints.root_of(access.declared.value), []).append(access)
        return [list(chain(*groups.values()))] if None in groups else list(groups.values())

    def _may_conflict(self, members: list[MemoryAccess]) -> bool:
        written = any(access.role.writes for access in members)
        if not self._on_pipes:
            return written or self._values
        pipes = {pipe for access in members for pipe in access.effects.starts + access.effects.ends}
        unordered = len(pipes) > 1 or pipes <= self._barriers or len(set(map(route_of, members))) > 1
        return (written or members[0].space is Space.ACC) and unordered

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

    def _instruction(self, touches: list[_Touch], record: bool) -> None:
        for touch in touches if record else ():
            self.conflicts[touch.access] = self._conflicts_of(touch)
        for touch in touches if record else ():
            if touch.retires_lumps:
                self._retire_lumps(touch)
        for writes in (True,) if self._values else (False, True):
            for touch in touches:
                if touch.access.role.writes is writes:
                    self._define(touch)

    def _retire_lumps(self, touch: _Touch) -> None:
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
            self._set(area, tuple([_phi(group) if len(group) > 1 else group[0] for group in groups.values()]))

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
        keep = _MAX_ENTRIES // 2
        groups: dict[Hashable, list[Reaching]] = {}
        for entry in entries[:-keep]:
            definition = entry.definition
            groups.setdefault((definition.pipe, definition.route, definition.writes, entry.loop), []).append(entry)
        lumps = []
        for group in groups.values():
            if len(group) == 1 and group[0].definition.is_lump:
                lumps += group
            else:
                lumps.append(_phi(group, self.footprints.hull([entry.definition.footprint for entry in group])))
        return (*lumps, *entries[-keep:])

    def _define(self, touch: _Touch) -> None:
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

    def _conflicts_of(self, touch: _Touch) -> list[Reaching]:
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


def _note_followers(touches: list[_Touch]) -> None:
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


def _fresh_footprint() -> Footprint:
    return Footprint(Space.GM, None, ZERO, Region(0, 1), 0, 1, True)


def shared_depth(entry: Reaching, instruction: Instruction) -> int:
    """How many loops stay on one iteration from the entry's accesses to the instruction."""
    return entry.loop.body.depth if entry.loop else entry.definition.body.shared_with(instruction.body).depth


def _phi(entries: list[Reaching], hull: Footprint | None = None) -> Reaching:
    first = entries[0].definition
    inputs, body, live, role = [entry.definition for entry in entries], first.body, 0, first.kind
    for entry in entries:
        body, live = body.shared_with(entry.definition.body), live | entry.live
        role = role if entry.definition.kind is role else Role.WRITE
    phi = MemoryDefinition(hull or first.footprint, first.pipe, role, body, None, inputs)
    phi.is_lump = hull is not None or first.is_lump
    return Reaching(phi, live, entries[0].loop)


def _bits(begin: int, end: int) -> int:
    return ((1 << end - begin) - 1) << begin if end > begin else 0
