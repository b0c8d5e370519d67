"""What orders instructions besides the bytes that they name, as accesses to memory that does not exist.

    tload %flag -> %t        reads OUTSIDE
    barrier <PIPE_ALL>       writes OUTSIDE
    tload %flag -> %t        reads OUTSIDE, so it neither passes the barrier nor repeats the first load

Sync insertion has no use for these, since it moves nothing.
"""

from collections.abc import Hashable, Iterator

from ptopass.analysis.addresses import UNPLACED, declaration_of
from ptopass.analysis.overlap import Footprint
from ptopass.analysis.program import Instruction, MemoryAccess, Program
from ptopass.dialects import pto
from ptopass.dialects.pto import Effects, Permit, Role, TileType
from ptopass.target import Pipe, Space

OUTSIDE = "what other cores see"
VARIABLES = "the scalar pipe's own state"
UNMODELLED = "whatever a definition does not model"


class StateAccess(MemoryAccess):
    effects = Effects((Pipe.ALL,), (Pipe.ALL,))
    declared = tile = None
    space = Space.GM

    def __init__(self, instruction: Instruction, role: Role, footprint: Footprint) -> None:
        self.instruction, self.role, self.footprint = instruction, role, footprint


def state_accesses(program: Program) -> dict[Instruction, list[tuple[Hashable, Role]]]:
    """Only those to state that something writes."""
    written = {each: list(_written(each)) for each in (*program.instructions, *program.other_instructions)}
    changing = {state for states in written.values() for state in states}
    found = {}
    for instruction, states in written.items() if changing else ():
        reads = [state for state in _read(instruction, OUTSIDE in changing) if state in changing]
        if states or reads:
            found[instruction] = list((dict.fromkeys(reads, Role.READ) | dict.fromkeys(states, Role.UPDATE)).items())
    return found


def _written(instruction: Instruction) -> Iterator[Hashable]:
    op, effects = instruction.op, instruction.effects
    if isinstance(op, pto.FlagOp | pto.MutexOp):
        yield UNMODELLED
    elif isinstance(op, pto.BarrierOp) or (effects and (effects.remote or effects.drains)):
        yield OUTSIDE
    elif not effects:
        yield VARIABLES
    elif Permit.REORDER not in effects.permits:
        yield UNMODELLED
    if not effects or isinstance(op, pto.PopOp):
        # It may change a tile's descriptor.
        yield from (declaration_of(value) for value in op.operands if isinstance(value.type, TileType))


def _read(instruction: Instruction, outside: bool) -> Iterator[Hashable]:
    yield UNMODELLED
    if instruction.effects and instruction.effects.remote:
        yield VARIABLES
    for access in instruction.accesses:
        if access.tile and access.declared:
            yield declaration_of(access.declared.value)
        # Another core or a FIFO can reach only a tile whose address was given.
        if outside and (access.space is Space.GM or (access.tile and access.tile.low < UNPLACED)):
            yield OUTSIDE
