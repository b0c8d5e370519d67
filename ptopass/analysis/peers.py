"""What `pair-cores` has noted of the core at the other end of a function's FIFOs.

    pto.aic_initialize_pipe {..., pto.peer_reads = "2", pto.peer_writes = "3"}

The numbers are those of this function's own arguments. Without the notes, the peer may touch any memory.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

from ptopass.analysis.program import MemoryAccess, Program
from ptopass.dialects import pto
from ptopass.target import Space

_NOTES = ("pto.peer_reads", "pto.peer_writes")
EARLY_TRANSFERS = "pto.early_transfers"
"""On a loop that both cores count on being pipelined: how many of its FIFO ops run an iteration ahead."""


class PointerUses(NamedTuple):
    """Pointer arguments, by number."""

    reads: frozenset[int] = frozenset()
    writes: frozenset[int] = frozenset()

    def joined(self, other: PointerUses) -> PointerUses:
        return PointerUses(self.reads | other.reads, self.writes | other.writes)

    def conflicts_with(self, number: int | None, writes: bool) -> bool:
        """None stands for a pointer that may be any."""
        others = self.writes | self.reads if writes else self.writes
        return number in others or (number is None and bool(others))

    def note_on(self, end: Operation) -> None:
        for name, numbers in zip(_NOTES, self, strict=True):
            end.attributes[name] = StringAttr(" ".join(map(str, sorted(numbers))))


def forget_notes(op: Operation) -> None:
    for name in (*_NOTES, EARLY_TRANSFERS):
        op.attributes.pop(name, None)


def peer_uses(program: Program) -> PointerUses | None:
    """None if that is not known."""
    found = PointerUses()
    for end in (each.op for each in program.other_instructions if isinstance(each.op, pto.InitializePipeOp)):
        notes = [end.attributes.get(name) for name in _NOTES]
        numbers = [frozenset(map(int, note.data.split())) for note in notes if isinstance(note, StringAttr)]
        if len(numbers) != len(_NOTES):
            return None
        found = found.joined(PointerUses(*numbers))
    return found


class Arguments:
    """Tells which pointer argument an access to global memory goes through."""

    def __init__(self, program: Program) -> None:
        self._root_of = program.footprints.root_of
        pointers = (each for each in program.function.args if isinstance(each.type, pto.PointerType))
        self._numbers = {self._root_of(each): each.index for each in pointers}

    def number_of(self, value: SSAValue) -> int | None:
        return self._numbers.get(self._root_of(value))

    def uses(self, accesses: Iterable[MemoryAccess]) -> PointerUses | None:
        """None if one may go through any."""
        found = {
            (self.number_of(each.declared.value), each.role.writes)
            for each in accesses
            if each.space is Space.GM and each.declared
        }
        reads, writes = (
            frozenset(number for number, written in found if written is wanted and number is not None)
            for wanted in (False, True)
        )
        return None if any(number is None for number, _ in found) else PointerUses(reads, writes)
