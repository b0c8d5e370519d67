"""Warns where the two cores of one function share global memory, and nothing orders them."""

from collections.abc import Iterator, Sequence

from xdsl.ir import SSAValue

from ptopass.analysis.program import MemoryAccess, Program
from ptopass.diagnostics import CompileWarning, warning_at
from ptopass.dialects import pto
from ptopass.target import Space


def unordered_cores(programs: Sequence[Program]) -> Iterator[CompileWarning]:
    """Takes the trees of one function, one for each core."""
    if any(each.effects and each.effects.remote for program in programs for each in program.instructions):
        return
    for writer, reader in (programs, programs[::-1]):
        stores = {pointer: access for pointer, access in _global_accesses(writer) if access.role.writes}
        for pointer, load in _global_accesses(reader):
            if load.role.reads and (store := stores.get(pointer)):
                op, other = load.instruction.op, store.instruction.op
                message = f"{op.name} may read what the other core stores, and the cores do not wait for each other"
                advice = "order them with pto.sync.set and pto.sync.wait, or pass the tile through a FIFO"
                yield warning_at(op, message, [("the other core stores here", other), advice])
                return


def _global_accesses(program: Program) -> Iterator[tuple[SSAValue, MemoryAccess]]:
    """Those of its sections, each with the argument that it goes through."""
    arguments = (value for value in program.function.args if isinstance(value.type, pto.PointerType))
    pointers = {program.footprints.root_of(value): value for value in arguments}
    for instruction in program.instructions:
        for access in instruction.accesses if pto.core_of(instruction.op) else ():
            if access.space is Space.GM and (root := access.footprint.root) and root in pointers:
                yield pointers[root], access
