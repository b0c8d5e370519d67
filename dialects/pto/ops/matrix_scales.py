"""Keeps the scales of an MX product where the chip reads them: beside its left and right tiles."""

from typing import Any

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.dialects.pto.definition import OPS
from ptopass.dialects.pto.families import ceil_div
from ptopass.dialects.pto.ops.memory import AllocTileOp
from ptopass.dialects.pto.queries import constant_of

MX_GROUP = 32
"""The elements along K that share a scale."""
_BYTES_PER_SCALE = 16
"""The chip reads the scales of a left or right tile at its address divided by this (a5/utils.hpp)."""


def groups_in(extent: int | None) -> int | None:
    return None if extent is None else ceil_div(extent, MX_GROUP)


def _lies_beside(scales: SSAValue, tile: SSAValue) -> bool:
    """Whether the input takes care of the pairing, by binding the scales or by the addresses that it gives."""
    if any(use.operation.name == "pto.tget_scale_addr" and use.operation.operands[0] is tile for use in scales.uses):
        return True
    if not isinstance(scales.owner, AllocTileOp):
        return True
    if scales.owner.addr is None:
        return False
    place, own = constant_of(getattr(tile.owner, "addr", None)), constant_of(scales.owner.addr)
    return place is None or own is None or place == own * _BYTES_PER_SCALE


def _is_known_at(value: SSAValue, op: Operation) -> bool:
    owner = value.owner
    block = owner if isinstance(owner, Block) else owner.parent
    inside = None if block is None else block.find_ancestor_op_in_block(op)
    return inside is not None and (isinstance(owner, Block) or owner.is_before_in_block(inside))


def bind_scales(op: Any) -> None:
    """The product does not read the scale tiles that it names, so they must lie where the chip looks."""
    for tile, scales in ((op.lhs, op.lhs_scale), (op.rhs, op.rhs_scale)):
        if _lies_beside(scales, tile):
            continue
        users = [use.operation for use in scales.uses]
        fills = [user for user in users if user.name in ("pto.tmov", "pto.textract")]
        is_shared = any(user not in fills and tile not in user.operands for user in users)
        at_fills = not is_shared and all(_is_known_at(tile, fill) for fill in fills)
        for user in fills if at_fills else [op]:
            binding = OPS["pto.tget_scale_addr"].build(src=tile, dst=scales)
            binding.location = op.location
            Rewriter.insert_op(binding, InsertPoint.before(user))
            if not at_fills:
                bind_before_filling(binding)


def bind_before_filling(op: Any) -> None:
    """Frontends fill the scale tile first and bind it afterwards; the chip needs it the other way round."""
    earlier: Operation | None = op.prev_op
    source_is_later = False
    while earlier is not None and op.dst not in earlier.operands:
        source_is_later = source_is_later or earlier is op.src.owner
        earlier = earlier.prev_op
    if earlier is None or earlier.name != "pto.tmov" or earlier.operands[1] is not op.dst:
        return
    block = op.parent
    if source_is_later:
        block.insert_op_after(block.detach_op(earlier), op)
    else:
        block.insert_op_before(block.detach_op(op), earlier)
