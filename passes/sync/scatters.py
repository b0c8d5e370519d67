"""Stores to rows that are chosen at run time, as into a paged cache.

Two of them need a barrier only if they hit one row, which they seldom do. So the scalar pipe keeps a bit for each row,
modulo 64, that has been stored to since the last such barrier, and looks there first.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation, Region, SSAValue

from ptopass.analysis.footprints import Footprints
from ptopass.analysis.program import Instruction, Node
from ptopass.dialects import pto
from ptopass.dialects.pto import LocalArrayType
from ptopass.passes.counters import Constants
from ptopass.target import Pipe, Space

_ROW_BITS = 64


class RowStore(NamedTuple):
    columns: Hashable
    """Stores with equal columns meet only if their rows are equal."""
    window: pto.PartitionViewOp


def row_store(node: Node, footprints: Footprints) -> RowStore | None:
    """Describes a store to a part of one row of a matrix."""
    if not (
        isinstance(node, Instruction)
        and node.op.name == "pto.tstore"
        and node.effects
        and node.effects.pipe is Pipe.MTE3
    ):
        return None
    target = node.accesses[0]
    assert target.declared is not None
    window = target.declared.value.owner
    if target.space is not Space.GM or not isinstance(window, pto.PartitionViewOp) or len(window.offsets) != 2:
        return None
    whole, part = footprints.view(window.source), footprints.view(window.result)
    column, row = footprints.of(window.offsets[1]).value, window.offsets[0]
    if not (whole and part) or whole.address.depth or column is None or row.type != pto.INDEX:
        return None
    (down, across), (rows, width) = ((value.value for value in pair) for pair in (part.strides, part.sizes))
    if rows != 1 or not (down and across and width) or across < 0 or not 0 <= column * across <= down - width * across:
        return None
    return RowStore((whole.address, down, across, column, width), window)


class RowBits:
    """A word for each range of columns."""

    def __init__(self, words: int, constant: Constants) -> None:
        self._words, self._constant = words, constant
        self.declaration = pto.OPS["pto.declare_local_array"].build([LocalArrayType([words], i64)])
        pto.set_name(self.declaration.result, "rows_in_flight")

    def clear(self) -> list[Operation]:
        return [self._set(word, self._constant(0, i64)) for word in range(self._words)]

    def check(self, word: int, row: SSAValue, barrier: Operation) -> list[Operation]:
        residue = arith.AndIOp(row, self._constant(_ROW_BITS - 1))
        position = arith.IndexCastOp(residue, i64)
        bit = arith.ShLIOp(self._constant(1, i64), position)
        pto.set_name(bit.result, "row_bit")
        before, after = self._get(word), self._get(word)
        common, grown = arith.AndIOp(before, bit), arith.OrIOp(after, bit)
        repeats = arith.CmpiOp(common, self._constant(0, i64), "ne")
        branch = only_if(repeats, barrier, *self.clear())
        return [residue, position, bit, before, common, repeats, branch, after, grown, self._set(word, grown.result)]

    def _get(self, word: int) -> Operation:
        op = pto.OPS["pto.local_array_get"].build(array=self.declaration.result, indices=[self._constant(word)])
        pto.set_name(op.result, "rows")
        return op

    def _set(self, word: int, value: SSAValue) -> Operation:
        array, indices = self.declaration.result, [self._constant(word)]
        return pto.OPS["pto.local_array_set"].build(array=array, indices=indices, value=value)


def only_if(condition: Operation, *ops: Operation) -> Operation:
    return scf.IfOp(condition, [], Region(Block([*ops, scf.YieldOp()])), Region(Block([scf.YieldOp()])))
