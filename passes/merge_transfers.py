"""Makes one transfer of several short ones whose rows lie evenly spaced in global memory.

    tload %x[%i]     -> %a : 1x64                 tload %x[%i : %i + 2] -> %rows : 2x64
    tload %x[%i + 1] -> %b : 1x64       ->        %a = reinterpret_tile %rows[0]
                                                  %b = reinterpret_tile %rows[256]

A merged load stands where the first did, and a merged store where the last did. It moves the very same bytes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.program import Node
from ptopass.dialects import pto
from ptopass.dialects.pto.tiles import BLOCK_BYTES
from ptopass.passes.editing import erase
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass, Setting
from ptopass.passes.optimize.list_scheduler import WINDOW
from ptopass.passes.optimize.precedence import predecessors, straight_runs
from ptopass.passes.optimize.sharing import can_shift, declare_in, share
from ptopass.passes.optimize.transfers import RowTransfer, row_transfer

_SHORT_BYTES = 1024
"""Such a transfer takes no longer than the shortest."""
_MOST_BYTES = 8192
"""The first row of a merged load arrives no sooner than the last."""
_MOST_STRIDE = 1 << 31
_STRIDES_TRIED = 4


@dataclass(frozen=True)
class MergeTransfers(OptimisingPass):
    """Make one load or store of several short ones."""

    name = "merge-transfers"

    def run(self, analyses: Analyses) -> None:
        for name in ("pto.tload", "pto.tstore") if Setting.SPEND in analyses.settings else ():
            alike: dict[Hashable, list[RowTransfer]] = {}
            for instruction in analyses.program.instructions:
                transfer = row_transfer(analyses, instruction) if instruction.op.name == name else None
                if transfer and transfer.tile.rows * transfer.row_bytes <= _SHORT_BYTES:
                    alike.setdefault(transfer.form, []).append(transfer)
            merger = _Merger(analyses)
            for transfers in alike.values():
                merger.merge_among(transfers)
            analyses.changed("transfers merged", merger.finish(), Edit.TILES)


class _Merger:
    def __init__(self, analyses: Analyses) -> None:
        self.analyses = analyses
        self._before: dict[Node, set[Node]] = {}
        self._after: dict[Node, list[Node]] = {}
        self._position: dict[Node, tuple[int, int]] = {}
        """Which straight run each node is in, and where."""
        self._found: list[list[RowTransfer]] = []
        self._claimed: set[object] = set()
        """The transfers that will move, and the buffers that will."""

    def merge_among(self, transfers: list[RowTransfer]) -> None:
        transfers = sorted(transfers, key=lambda each: each.address)
        at = {each.address: each for each in reversed(transfers)}
        for index, first in enumerate(transfers):
            if first.instruction in self._claimed:
                continue
            nearest = (each.address - first.address for each in transfers[index + 1 : index + 1 + _STRIDES_TRIED])
            steps = [first.stride * first.tile.rows] if first.stride else nearest
            series = max((list(self._series(first, step, at)) for step in steps), key=len, default=[])
            if len(series) > 1:
                self._found.append(series)
                self._claimed.update(each.instruction for each in series)
                self._claimed.update(each.buffer for each in series if series[0].buffer is not series[1].buffer)

    def _series(self, first: RowTransfer, step: int, at: dict[int, RowTransfer]) -> Iterator[RowTransfer]:
        """As many as can go together, each `step` bytes after the one before."""
        series = [first]
        while first.row_bytes <= step // first.tile.rows < _MOST_STRIDE and (
            later := at.get(series[-1].address + step)
        ):
            longer = [*series, later]
            if later.instruction in self._claimed or not (self._lie_in_order(longer) and self._can_meet(longer)):
                break
            series = longer
        return iter(series)

    def _lie_in_order(self, series: list[RowTransfer]) -> bool:
        """Whether their tiles are evenly spaced rows of one buffer, or can become that."""
        first, buffers = series[0], {each.buffer for each in series}
        if len(series) * first.tile.nbytes > _MOST_BYTES or not self._claimed.isdisjoint(buffers):
            return False
        if len(buffers) == 1:
            gap, *others = {later.offset - each.offset for each, later in pairwise(series)}
            fits = first.offset + gap * len(series) <= first.buffer.nbytes and not gap % BLOCK_BYTES
            return (
                not others and fits and (gap == first.tile.nbytes or (first.tile.rows == 1 and gap > first.tile.nbytes))
            )
        return len(buffers) == len(series) and all(
            each.buffer.is_value
            and (each.buffer.body, each.buffer.nbytes, each.offset) == (each.instruction.body, each.tile.nbytes, 0)
            and can_shift(each.buffer)
            for each in series
        )

    def _can_meet(self, series: list[RowTransfer]) -> bool:
        """Whether nothing that lies between them must follow a store, or go before a load."""
        nodes = [each.instruction for each in series]
        if nodes[0] not in self._position:
            self._order(nodes[0])
        places = [self._position.get(node, (-1, 0)) for node in nodes]
        (run, first), (last_run, last) = min(places), max(places)
        if run != last_run or run < 0 or last - first > WINDOW:
            return False
        if nodes[0].op.name == "pto.tload":
            return all(self._position[each][1] < first for node in nodes for each in self._before[node])
        return all(self._position[each][1] > last for node in nodes for each in self._after.get(node, ()))

    def _order(self, inside: Node) -> None:
        for ops in straight_runs(self.analyses, inside.body):
            before, run = predecessors(self.analyses, ops), len(self._before)
            self._before.update(before)
            for index, (node, earlier_ones) in enumerate(before.items()):
                self._position[node] = run, index
                for earlier in earlier_ones:
                    self._after.setdefault(earlier, []).append(node)

    def finish(self) -> int:
        """Returns how many transfers it has merged."""
        for series in self._found:
            _merge(self.analyses, series)
        return sum(map(len, self._found))


def _merge(analyses: Analyses, series: list[RowTransfer]) -> None:
    first, second, constant = series[0], series[1], analyses.constant
    ops = [each.instruction.op for each in sorted(series, key=lambda each: each.instruction.order)]
    is_load, size = ops[0].name == "pto.tload", first.tile.element_bits // 8
    anchor, rows = ops[0] if is_load else ops[-1], len(series) * first.tile.rows
    kind, new = first.tile.replace(rows=rows, valid_rows=rows), list[Operation]()
    tile: pto.PtoOp
    assert anchor.parent
    if first.buffer is second.buffer:
        kind = kind.replace(cols=(second.offset - first.offset) // first.tile.rows // size)
        whole, offset = first.buffer.declaration.result, constant(first.offset, i64)
        new.append(tile := pto.ReinterpretOp.build([kind], src=whole, offset=offset))
    else:
        declare_in(anchor.parent, tile := pto.AllocTileOp(kind), constant)
        pto.set_name(tile.result, f"{pto.name_of(first.buffer.declaration.result)}_rows")
        tile.location, (joint,) = anchor.location, analyses.liveness.behind(tile.result)
        for index, each in enumerate(series):
            share(analyses, joint, each.buffer, index * each.tile.nbytes)
    own = next(each for each in series if each.instruction.op is anchor)
    shape = [constant(rows), constant(kind.valid_cols or 0)]
    strides = [constant((second.address - first.address) // first.tile.rows // size), constant(1)]
    pointer = _pointer_to(analyses, anchor.operands[not is_load], (first.address - own.address) // size, new)
    new.append(view := pto.MakeTensorViewOp(pointer, shape, strides, "nd"))
    new.append(part := pto.PartitionViewOp(view.result, [constant(0)] * 2, shape))
    new.append(merged := anchor.clone_without_regions())
    merged.operands = [part.result, tile.result] if is_load else [tile.result, part.result]
    for op in new:
        op.location = anchor.location
    Rewriter.insert_op(new, InsertPoint.before(anchor))
    for op in ops:
        erase(op)


def _pointer_to(analyses: Analyses, part: SSAValue, further: int, ops: list[Operation]) -> SSAValue:
    """That many elements on from the start of a partition."""
    cut = part.owner
    assert isinstance(cut, pto.PartitionViewOp)
    view = cut.source.owner
    assert isinstance(view, pto.MakeTensorViewOp)
    offset: SSAValue | None = None
    for index, stride in zip(cut.offsets, analyses.program.footprints.view(part).strides, strict=True):  # type: ignore[union-attr]
        step = stride.constant * 8 // view.ptr.type.element_bits
        if (known := pto.constant_of(index)) is not None:
            further += known * step
            continue
        ops += [arith.MuliOp(index, analyses.constant(step))] * (step != 1)
        term = index if step == 1 else ops[-1].results[0]
        ops += [arith.AddiOp(offset, term)] if offset else []
        offset = ops[-1].results[0] if offset else term
    if offset and further:
        ops.append(arith.AddiOp(offset, analyses.constant(further)))
    ops.append(
        pto.AddPtrOp(view.ptr, (ops[-1].results[0] if further else offset) if offset else analyses.constant(further))
    )
    return ops[-1].results[0]
