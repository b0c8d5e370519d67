"""What the memory SSA is made of: the definitions that accesses and phis make, and their ways to later accesses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, Flag, auto

from xdsl.dialects.func import CallOp

from ptopass.analysis.overlap import Footprint
from ptopass.analysis.program import Body, Instruction, Loop, MemoryAccess
from ptopass.dialects.pto import Role
from ptopass.target import Pipe, Space


class Purpose(Enum):
    VALUES = auto()
    """Whose bytes a read of local memory may see."""
    SYNC = auto()
    """What flags and barriers must order, given that each pipe starts its work in the order of the text."""
    REORDERING = auto()
    """What must keep its order if ops are moved, on any pipes and for any reason."""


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
        """As bits, the blocks of the area that nothing has overwritten since. `areas.py` has global memory's bits."""
        self.loop = loop
        """The loop whose phi it came through."""


def shared_depth(entry: Reaching, instruction: Instruction) -> int:
    """How many loops stay on one iteration from the entry's accesses to the instruction."""
    return entry.loop.body.depth if entry.loop else entry.definition.body.shared_with(instruction.body).depth


def phi_of(entries: list[Reaching], hull: Footprint | None = None) -> Reaching:
    first = entries[0].definition
    inputs, body, live, role = [entry.definition for entry in entries], first.body, 0, first.kind
    for entry in entries:
        body, live = body.shared_with(entry.definition.body), live | entry.live
        role = role if entry.definition.kind is role else Role.WRITE
    phi = MemoryDefinition(hull or first.footprint, first.pipe, role, body, None, inputs)
    phi.is_lump = hull is not None or first.is_lump
    return Reaching(phi, live, entries[0].loop)
