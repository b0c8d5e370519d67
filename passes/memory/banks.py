"""Which addresses spare the two-source vector ops of A3 their bank conflicts.

    tadd %a, %b -> %c        twice as fast if %a and %b lie 256 bytes apart, modulo 512,
                             and %c lies in another 64 KiB of the memory than either

Buffers are placed one at a time, each where it spoils least for the ops that it is an operand of.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ptopass.analysis.liveness import Buffer
from ptopass.analysis.program import Instruction, MemoryAccess
from ptopass.dialects.pto.cost import BANK_BOUND
from ptopass.target import Arch
from ptopass.target.costs import BANK_BYTES, BANK_GROUP_BYTES, REPEAT_BYTES

_LEAST_BYTES = 8 * REPEAT_BYTES
"""A shorter op is mostly latency."""
_ASSUMED_TRIP_COUNT = 8


def can_gain(instruction: Instruction, arch: Arch) -> bool:
    """Whether its speed depends on where its operands lie."""
    if arch is not Arch.A3 or instruction.op.name not in BANK_BOUND or len(instruction.accesses) != 3:
        return False
    result, first, second = (access.footprint for access in instruction.accesses)
    return result.region.nbytes >= _LEAST_BYTES and first.low != second.low


class _Operand(NamedTuple):
    buffer: Buffer | None
    """None if its address is given."""
    first: int
    last: int
    """Where it starts in the buffer, when it is in the first slot and in the last."""


class _Op(NamedTuple):
    cycles: int
    """What it can save."""
    operands: list[_Operand]
    """The result comes first."""


class Banks:
    def __init__(self, buffers: Sequence[Buffer], arch: Arch) -> None:
        buffer_of = {access: buffer for buffer in buffers for access in buffer.origins}
        self.ops_of: dict[Buffer | None, list[_Op]] = {}
        self._ops: list[_Op] = []
        for each in dict.fromkeys(access.instruction for access in buffer_of):
            if can_gain(each, arch):
                repeats = each.accesses[0].footprint.region.nbytes // REPEAT_BYTES
                operands = [_operand(access, buffer_of.get(access)) for access in each.accesses]
                self._ops.append(op := _Op(repeats * _ASSUMED_TRIP_COUNT**each.body.depth, operands))
                for buffer in dict.fromkeys(operand.buffer for operand in operands):
                    self.ops_of.setdefault(buffer, []).append(op)

    def gain(self, placement: Mapping[Buffer, int], buffer: Buffer | None = None) -> float:
        """The cycles saved in all ops, or in a buffer's, if those that are not placed yet go where they should."""
        return sum(op.cycles * _chance(op.operands, placement) for op in (self.ops_of[buffer] if buffer else self._ops))

    def starts(self, buffer: Buffer, placement: Mapping[Buffer, int], limit: int) -> Iterator[tuple[int, int | None]]:
        """Where to look for a gap: from which address on, and at which remainder modulo twice a bank group."""
        remainders: dict[int | None, None] = {None: None}
        for _, (_, *sources) in self.ops_of[buffer]:
            for own, other in (sources, sources[::-1]):
                if own.buffer is buffer and (at := _addresses(other, placement)):
                    remainders[(at[0] + BANK_GROUP_BYTES - own.first) % (2 * BANK_GROUP_BYTES)] = None
        return ((start, remainder) for start in range(0, limit, BANK_BYTES) for remainder in remainders)


def _operand(access: MemoryAccess, buffer: Buffer | None) -> _Operand:
    footprint, origin = access.footprint, buffer.origins[access] if buffer else 0
    last = footprint.high - (footprint.region.end - footprint.region.start)
    return _Operand(buffer, footprint.low - origin, max(last, footprint.low) - origin)


def _addresses(operand: _Operand, placement: Mapping[Buffer, int]) -> tuple[int, int] | None:
    start = placement.get(operand.buffer) if operand.buffer else 0
    return None if start is None else (start + operand.first, start + operand.last)


def _chance(operands: list[_Operand], placement: Mapping[Buffer, int]) -> float:
    """The share of its runs in which nothing that is placed conflicts."""
    result, first, second = (_addresses(operand, placement) for operand in operands)
    if first and second and (first[0] - second[0]) % (2 * BANK_GROUP_BYTES) != BANK_GROUP_BYTES:
        return 0
    sources = [each for each in (first, second) if each]
    if not result:
        return 1
    return (
        sum(all(at // BANK_BYTES != each[slot] // BANK_BYTES for each in sources) for slot, at in enumerate(result)) / 2
    )
