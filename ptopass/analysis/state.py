"""What orders instructions besides the bytes that they name, as accesses to memory that does not exist.

    tload %flag -> %t        reads OUTSIDE
    barrier <PIPE_ALL>       writes OUTSIDE
    tload %flag -> %t        reads OUTSIDE, so it neither passes the barrier nor repeats the first load

Sync insertion has no use for these, since it moves nothing.
"""

from collections.abc import Callable, Hashable, Iterator

from xdsl.dialects import scf

from ptopass.analysis.addresses import UNPLACED, declaration_of
from ptopass.analysis.overlap import Footprint
from ptopass.analysis.peers import Arguments, peer_uses
from ptopass.analysis.program import Instruction, MemoryAccess, Program
from ptopass.dialects import pto
from ptopass.dialects.pto import Effects, Permit, Role, TileType
from ptopass.target import Pipe, Space

OUTSIDE = "what other cores see"
FIFOS = "the order of FIFO ops, which is that of what their peer sees"
VARIABLES = "the scalar pipe's own state"
UNMODELLED = "whatever a definition does not model"


class StateAccess(MemoryAccess):
    effects = Effects((Pipe.ALL,), (Pipe.ALL,))
    declared = tile = None
    space = Space.GM

    def __init__(self, instruction: Instruction, state: Hashable, role: Role, footprint: Footprint) -> None:
        self.instruction, self.state, self.role, self.footprint = instruction, state, role, footprint


def state_accesses(program: Program) -> dict[Instruction, list[tuple[Hashable, Role]]]:
    """Only those to state that something writes."""
    written = {each: list(_written(each)) for each in (*program.instructions, *program.other_instructions)}
    changing = {state for states in written.values() for state in states}
    found, is_seen = {}, _seen_by_peer(program) if FIFOS in changing else None
    for instruction, states in written.items() if changing else ():
        reads = [state for state in _read(instruction, OUTSIDE in changing) if state in changing]
        reads += [FIFOS] * bool(is_seen and any(map(is_seen, instruction.accesses)))
        if states or reads:
            found[instruction] = list((dict.fromkeys(reads, Role.READ) | dict.fromkeys(states, Role.UPDATE)).items())
    return found


def is_popped(access: MemoryAccess) -> bool:
    return bool(access.tile and access.declared) and isinstance(declaration_of(access.declared.value).owner, pto.PopOp)  # type: ignore[union-attr]


def _is_reachable(access: MemoryAccess) -> bool:
    """Another core or a FIFO can reach only a tile whose address was given."""
    return access.space is Space.GM or bool(access.tile and access.tile.low < UNPLACED)


def _seen_by_peer(program: Program) -> Callable[[MemoryAccess], bool]:
    uses, arguments = peer_uses(program), Arguments(program)

    def is_seen(access: MemoryAccess) -> bool:
        if uses and access.space is Space.GM and access.declared:
            return uses.conflicts_with(arguments.number_of(access.declared.value), access.role.writes)
        return _is_reachable(access) and not is_popped(access)

    return is_seen


def _written(instruction: Instruction) -> Iterator[Hashable]:
    op, effects = instruction.op, instruction.effects
    if isinstance(op, pto.FlagOp | pto.MutexOp):
        yield UNMODELLED
    elif isinstance(op, pto.TransferOp):
        yield FIFOS
    elif isinstance(op, pto.BarrierOp) or (effects and (effects.remote or effects.drains)):
        yield OUTSIDE
    elif not effects:
        yield VARIABLES
    elif Permit.REORDER not in effects.permits:
        yield UNMODELLED
    if instruction.accesses and op.results and _is_in_while(instruction):
        yield OUTSIDE  # the loop may poll until another core has changed this scalar
    if not effects or isinstance(op, pto.PopOp):
        # It may change a tile's descriptor.
        yield from (declaration_of(value) for value in op.operands if isinstance(value.type, TileType))


def _is_in_while(instruction: Instruction) -> bool:
    loop = instruction.body.loop
    while loop and not isinstance(loop.op, scf.WhileOp):
        loop = loop.body.loop
    return loop is not None


def _read(instruction: Instruction, outside: bool) -> Iterator[Hashable]:
    yield UNMODELLED
    if instruction.effects and instruction.effects.remote:
        yield from (VARIABLES, OUTSIDE)
    for access in instruction.accesses:
        if access.tile and access.declared:
            yield declaration_of(access.declared.value)
        if outside and _is_reachable(access):
            yield OUTSIDE
