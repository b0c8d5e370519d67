"""Puts one tile that has no address in the bytes of another."""

from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.liveness import LIVE_IN, Buffer
from ptopass.dialects import pto
from ptopass.passes.counters import Constants
from ptopass.passes.editing import common_block, erase
from ptopass.passes.optimize.base import Analyses
from ptopass.target import alignment


def tile_in(
    whole: SSAValue, offset: SSAValue, like: Operation, shape: Operation, before: Operation, is_own: bool = False
) -> SSAValue:
    """A tile with the type and name of `like` and the valid operands of `shape`.

    It is `whole` itself if that will do, unless it needs a descriptor of its own.
    """
    own = whole.owner
    assert isinstance(shape, pto.PtoOp) and isinstance(own, pto.PtoOp)
    valid, kind = {name: shape.operand(name) for name in ("valid_row", "valid_col")}, like.results[0].type
    if (
        not is_own
        and kind == whole.type
        and pto.constant_of(offset) == 0
        and all(_equal(own.operand(n), v) for n, v in valid.items())
    ):
        return whole
    op = pto.ReinterpretOp.build([kind], src=whole, offset=offset, **valid)
    op.location = like.location
    pto.set_name(op.result, pto.name_of(like.results[0]))
    Rewriter.insert_op(op, InsertPoint.before(before))
    return op.result


def _equal(first: SSAValue | None, second: SSAValue | None) -> bool:
    return first is second or pto.constant_of(first) == pto.constant_of(second) is not None


def can_float(declaration: pto.AllocOp) -> bool:
    """Whether it could be declared anywhere."""
    return all(pto.constant_of(value) is not None for value in declaration.operands)


def can_shift(buffer: Buffer) -> bool:
    """Whether `share` can put it anywhere in another."""
    windows = (use.operation for use in buffer.declaration.result.uses)
    return all(pto.constant_of(each.offset) is not None for each in windows if isinstance(each, pto.ReinterpretOp))


def declare_in(block: Block, declaration: pto.AllocOp, constant: Constants) -> None:
    """Puts a declaration that can float at the start of a block."""
    declaration.operands = [constant(pto.constant_of(value) or 0, value.type) for value in declaration.operands]
    if declaration.parent:
        declaration.parent.detach_op(declaration)
    Rewriter.insert_op(declaration, constant.start_of(block))


def rotate(old: pto.AllocTileOp, count: int, slot: SSAValue, outside: Block, constant: Constants) -> pto.MultiTileGetOp:
    """Replaces a declaration that can float by one of that many slots, which are declared in an outer block."""
    ring = pto.AllocMultiTileOp(pto.MultiTileType(old.tile_type, count), None, old.valid_row, old.valid_col)
    tile = pto.MultiTileGetOp(ring.result, slot)
    ring.location = tile.location = old.location
    if LIVE_IN in old.attributes:
        ring.attributes[LIVE_IN] = old.attributes[LIVE_IN]
    pto.set_name(ring.result, f"{pto.name_of(old.result)}_slots")
    pto.set_name(tile.result, pto.name_of(old.result))
    declare_in(outside, ring, constant)
    Rewriter.insert_op(tile, InsertPoint.before(old))
    old.result.replace_all_uses_with(tile.result)
    erase(old)
    return tile


def share(analyses: Analyses, keeper: Buffer, other: Buffer, offset: int) -> bool:
    """Puts `other` that many bytes into `keeper`, if either then lies within the other. The liveness is kept up."""
    if offset < 0 or (not offset and other.nbytes > keeper.nbytes):
        keeper, other, offset = other, keeper, -offset
    whole, part, constant = keeper.declaration, other.declaration, analyses.constant
    if not (isinstance(whole, pto.AllocTileOp) and isinstance(part, pto.AllocTileOp) and can_float(whole)):
        return False
    windows = [use.operation for use in part.result.uses if isinstance(use.operation, pto.ReinterpretOp)]
    if (
        offset + other.nbytes > keeper.nbytes
        or offset % alignment(keeper.space)
        or not (keeper.is_plain and other.is_plain)
    ):
        return False
    if offset and not can_shift(other):
        return False
    analyses.moved(part.result)
    declare_in(common_block([whole, part]), whole, constant)
    for window in windows:
        at = constant(offset + (pto.constant_of(window.offset) or 0), i64) if offset else window.offset
        window.operands = [whole.result, at, *window.operands[2:]]
    if part.result.first_use:
        part.result.replace_all_uses_with(tile_in(whole.result, constant(offset, i64), part, part, part))
    if other.live_in:
        whole.attributes[LIVE_IN] = part.attributes[LIVE_IN]
    erase(part)
    analyses.liveness.merge(keeper, other, offset)
    return True
