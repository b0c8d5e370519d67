"""What an op costs in the model of `target.costs`."""

from collections.abc import Sequence
from math import isqrt
from typing import Any

from ptopass.dialects.pto.effects import Effects, Role
from ptopass.target import Pipe, Space, costs
from ptopass.target.costs import Cost, Table

_OPERAND_BOX_BYTES, _RESULT_BOX_BYTES = 512, 1024


def cost_of(effects: Effects, nbytes: Sequence[int], table: Table) -> Cost:
    """`nbytes` holds the size of each of `effects.accesses`; a boxed tile is touched in whole boxes."""
    operands: list[tuple[Any, int]] = [
        (access.value.type, size)
        for access, size in zip(effects.accesses, nbytes, strict=False)
        if access.role is not Role.SCRATCH
    ]
    pipe, sizes = effects.pipe, [size for _, size in operands]
    if pipe is Pipe.S or pipe is Pipe.ALL or not operands:
        in_tiles = [size for type, size in operands if type.space is not Space.GM]
        return costs.scalar(max(in_tiles, default=0))
    if pipe is Pipe.V:
        # A FIFO op on this pipe only waits or signals.
        return costs.vector(0 if effects.remote else max(sizes))
    if pipe is Pipe.M:
        return _matmul(operands)
    return costs.transfer(table, pipe, operands[min(1, len(sizes) - 1)][0].space, operands[0][0].space, min(sizes[:2]))


def _matmul(operands: Sequence[tuple[Any, int]]) -> Cost:
    """The three tiles have m*n, m*k and k*n boxes, which gives k."""
    of_space = {type.space: (type, size) for type, size in reversed(operands)}
    (left, left_bytes), (_, right_bytes) = (of_space.get(space, operands[0]) for space in (Space.LEFT, Space.RIGHT))
    boxes = -(-operands[0][1] // _RESULT_BOX_BYTES)
    depth = isqrt(-(-left_bytes // _OPERAND_BOX_BYTES) * -(-right_bytes // _OPERAND_BOX_BYTES) // max(boxes, 1))
    return costs.matmul(16 * boxes, 16, depth * 256 // left.element_bits, left.element_bits)
