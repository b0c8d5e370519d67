"""What the arithmetic ops share: calls that work in one operand's valid shape, whatever the others' are."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import IntegerType, Signedness
from xdsl.ir import SSAValue

from ptopass.dialects.pto.definition import PtoOp
from ptopass.dialects.pto.effects import Access, Effects, Permit, Role
from ptopass.dialects.pto.extents import (
    Formula,
    Part,
    Size,
    Window,
    cols_of,
    least,
    most,
    rows_of,
    scaled,
    shaped_like,
    total,
    valid_in_either,
)
from ptopass.dialects.pto.families import Refinement, tile_op, with_access
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.tiles import BLOCK_BYTES, TileType
from ptopass.target import Arch

REPEAT_BYTES = 256
"""What one repeat of a vector instruction covers."""
MAX_REPEATS = 255
"""A3 counts the repeats of an instruction, and the blocks from one to the next, in a byte."""
MASK_ELEMENT = IntegerType(8, Signedness.UNSIGNED)


def vector_op(name: str, summary: str, signature: str, *steps: Refinement | None, **fields: Any) -> None:
    """An op whose header keeps no state between calls. Each step refines its effects in turn."""
    chain = [step for step in steps if step]

    def refine(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
        for step in chain:
            effects = step(op, arch, effects)
        last = effects.accesses[-1]
        if last.role is Role.SCRATCH and is_window(last.value):
            return with_access(effects, -1, may=Part.WHOLE)  # most calls take scratch as one run of bytes
        return effects

    tile_op(name, summary, signature, refine=refine, permits=Permit.ALL, **fields)


def per_repeat(tile: TileType) -> int:
    return REPEAT_BYTES * 8 // tile.element_bits


def per_block(tile: TileType) -> int:
    return BLOCK_BYTES * 8 // tile.element_bits


def row_bytes(tile: TileType) -> int:
    return tile.cols * tile.element_bits // 8


def is_window(tile: SSAValue) -> bool:
    """Whether other bytes lie between its lines."""
    return physical_type_of(tile) != tile.type


def valid_alike(first: SSAValue, second: SSAValue) -> bool:
    """Whether two tiles are sure to have one valid shape."""
    return first is second or (None not in (shape := valid_of(first)) and shape == valid_of(second))


def reading(effects: Effects, extent: Callable[[SSAValue], Part | Window | None]) -> Effects:
    """Gives each source's extent, or None to leave it."""
    accesses = [
        Access(access.value, Role.READ, may) if access.role is Role.READ and (may := extent(access.value)) else access
        for access in effects.accesses
    ]
    return effects._replace(accesses=tuple(accesses))


def in_shape_of(shape: SSAValue, effects: Effects, *sources: SSAValue) -> Effects:
    """The call reads these sources as far as `shape` is valid, even where they are not."""
    others = [source for source in sources if not valid_alike(source, shape)]
    if not others:
        return effects
    return reading(effects, lambda tile: valid_in_either(tile, shape) if tile in others else None)


def follows_dst(op: Any, arch: Arch, effects: Effects) -> Effects:
    return in_shape_of(op.dst, effects, *(a.value for a in effects.accesses[1:] if a.may is Part.VALID))


def idle_if_unlike_on_a3(op: Any, arch: Arch, effects: Effects) -> Effects:
    """The call does nothing unless its source has the valid shape of dst (a2a3/TAddS.hpp, and others)."""
    dst, src = op.dst, effects.accesses[1].value
    if arch is not Arch.A3 or valid_alike(src, dst):
        return effects
    gaps = (_distance(size(src), size(dst)) for size in (rows_of, cols_of))
    rows = most(0, total(rows_of(dst), Formula("mul", total(*gaps), -dst.type.rows)))
    return with_access(effects, 0, must=Window(rows, cols_of(dst)))._replace(in_place=())


def _distance(left: Size, right: Size) -> Size:
    return total(most(left, right), Formula("mul", least(left, right), -1))


def rounded_up(size: Size, step: int) -> Size:
    return scaled(size, step, step)


def in_steps(window: Window, step: int) -> Window:
    return Window(window.rows, rounded_up(window.cols, step))


def writes_in_steps(effects: Effects, step: int) -> Effects:
    """The call writes each row of the destination to a multiple of `step` elements."""
    dst = effects.accesses[0].value
    cols = valid_of(dst)[1]
    if cols is not None and cols % step == 0:
        return effects
    return with_access(effects, 0, may=in_steps(shaped_like(dst), step))


def pairs_bytes_on_a3(op: Any, arch: Arch, effects: Effects) -> Effects:
    """A3 takes 8-bit elements two at a time (`B82B16Trait` in common/utils.hpp)."""
    dst = op.dst
    if arch is not Arch.A3 or dst.type.element_bits != 8 or (wider := writes_in_steps(effects, 2)) is effects:
        return effects
    return reading(wider, lambda tile: in_steps(valid_in_either(tile, dst), 2))._replace(in_place=())


def reuses_dst_on_a3(op: PtoOp, arch: Arch, effects: Effects) -> Effects:
    """A3 keeps a first result in the destination, and then reads the sources again."""
    return effects._replace(in_place=(), clobbers=effects.in_place) if arch is Arch.A3 else effects
