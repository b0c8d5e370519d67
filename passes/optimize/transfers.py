"""The loads and stores that copy rows byte for byte, and so may be cut and joined."""

from collections.abc import Hashable
from typing import NamedTuple

from ptopass.analysis.liveness import Buffer
from ptopass.analysis.program import Instruction
from ptopass.dialects import pto
from ptopass.dialects.pto import Permit, TileType
from ptopass.dialects.pto.views import layout_of
from ptopass.passes.optimize.base import Analyses
from ptopass.target import Space


class RowTransfer(NamedTuple):
    instruction: Instruction
    form: Hashable
    """Equal for those that differ in nothing but their two addresses, and those by constants."""
    address: int
    """In global memory, from its `base`."""
    base: Hashable
    stride: int
    """From row to row there, in bytes; 0 if it has just one."""
    buffer: Buffer
    offset: int
    """Of its tile in that buffer."""
    tile: TileType
    """With the pitch of the buffer and its valid shape."""

    @property
    def row_bytes(self) -> int:
        return (self.tile.valid_cols or 0) * self.tile.element_bits // 8


def row_transfer(analyses: Analyses, instruction: Instruction) -> RowTransfer | None:
    """None unless it is a plain copy of the rows of a vec tile, of a known shape."""
    op, effects = instruction.op, instruction.effects
    if len(op.operands) != 2 or not (effects and Permit.REORDER in effects.permits and analyses.is_own(op)):
        return None
    local, remote = sorted(instruction.accesses[:2], key=lambda access: access.space is Space.GM)
    tile, buffer = local.tile, analyses.liveness.buffer_of.get(local)
    if not (tile and tile.address and tile.rows and tile.cols and buffer and buffer.is_plain and remote.declared):
        return None
    kind, part, rows, cols = tile.layout, remote.declared.value, tile.rows.constant, tile.cols.constant
    size = kind.element_bits // 8
    if tile.address.terms or tile.rows.terms or tile.cols.terms or not rows * cols * size:
        return None
    if (kind.space, kind.layout) != (Space.VEC, "ND") or kind.compact or kind.pad or kind.element != part.type.element:  # type: ignore[attr-defined]
        return None
    cut, view = part.owner, analyses.program.footprints.view(part)
    if not (view and isinstance(cut, pto.PartitionViewOp) and isinstance(cut.source.owner, pto.MakeTensorViewOp)):
        return None
    if any(each.terms for each in (*view.sizes, *view.strides)) or layout_of(part) != "nd":
        return None
    *outer, last = ((count.constant, stride.constant) for count, stride in zip(view.sizes, view.strides, strict=True))
    (count, stride), *more = [each for each in outer if each[0] != 1] or [(1, 0)]
    if more or last != (cols, size) or count != rows or any(each.type != pto.INDEX for each in cut.offsets):
        return None
    if rows > 1 and stride < cols * size:
        return None  # its rows share bytes, as those of a broadcast do
    kind = kind.replace(rows=rows, valid_rows=rows, valid_cols=cols)
    form = (op.parent, tuple(sorted(op.properties.items())), kind, stride, view.address.terms)
    offset = tile.address.constant - buffer.origins[local]
    return RowTransfer(instruction, form, view.address.constant, view.address.terms, stride, buffer, offset, kind)
