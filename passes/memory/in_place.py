"""Finds the results that may take the place of a source that dies with their op."""

from collections.abc import Callable, Iterator

from ptopass.analysis.liveness import Buffer, Liveness
from ptopass.analysis.program import MemoryAccess
from ptopass.dialects.pto import Role


def can_overwrite(result: MemoryAccess, source: MemoryAccess) -> bool:
    """Whether the op gives the same result if that starts where this source does."""
    if not (result.tile and source.tile and source.declared) or source.declared.value not in source.effects.in_place:
        return False
    written, read = result.tile.layout, source.tile.layout
    alike = (written.rows, written.cols, written.layout) == (read.rows, read.cols, read.layout)
    return alike and written.element_bits <= read.element_bits


def in_place_pairs(liveness: Liveness, wanted: Callable[[Buffer], bool]) -> Iterator[tuple[Buffer, Buffer, int]]:
    """A source, a result, and how far into the source that would lie. The caller may merge them at once."""
    for instruction in liveness.program.instructions:
        if not instruction.accesses:
            continue
        write, *others = instruction.accesses
        result = liveness.buffer_of.get(write)
        if not (result and write.role is Role.WRITE and result.is_value and wanted(result)):
            continue
        if result.lifetime[0] != instruction.order or write.footprint.base.terms:
            continue
        for read in others:
            source = liveness.buffer_of.get(read)
            if not source or source is result or not source.is_value or source.lifetime[1] != instruction.order + 1:
                continue
            start, shared = _start(source, read), [each for each in others if liveness.buffer_of.get(each) is source]
            if start is None or not wanted(source):
                continue
            if all(
                each.role is Role.READ and _start(source, each) == start and can_overwrite(write, each)
                for each in shared
            ):
                yield source, result, start - (_start(result, write) or 0)
                break


def _start(buffer: Buffer, access: MemoryAccess) -> int | None:
    """Where the operand starts in its buffer, if that is fixed."""
    address = access.tile and access.tile.address
    return address.constant - buffer.origins[access] if address and not address.terms else None
