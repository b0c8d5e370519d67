"""Barriers that run only if a test finds two accesses to overlap, which they seldom do.

PyPTO clamps view offsets at 0. Accesses that overlap only if a clamp takes effect get

    if (offset < 0) pipe_barrier(...)

Stores to rows that are picked from data, as in a paged cache, overlap only if a row repeats. The scalar pipe keeps a
bit for each row, modulo 64, that has been stored to since the last such barrier:

    if (rows & bit) { pipe_barrier(PIPE_MTE3); rows = 0; }
    rows |= bit;
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.dependences import Dependence
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.program import Instruction, MemoryAccess, Program
from ptopass.dialects import pto
from ptopass.dialects.pto import LocalArrayType
from ptopass.passes.counters import Constants
from ptopass.passes.sync.flags import Cause, Plan
from ptopass.passes.sync.materialise import insert_for
from ptopass.passes.sync.reasons import Reason, reason_for_check
from ptopass.target import Pipe, Space

_ROW_BITS = 64


def can_check_at_run_time(cause: Cause, program: Program) -> bool:
    if isinstance(why := cause.why, str):
        return False
    if why.only_if_clamped:
        return True
    if not why.sink.footprint.unanalysed or program.in_sections:
        return False
    if not (store := _row_store(why.sink.instruction, program.footprints)):
        return False
    others = (_row_store(each, program.footprints) for each in why.source.instructions())
    may_differ = bool(why.loop) or why.source.footprint is not why.sink.footprint
    return may_differ and all(other and other.columns == store.columns for other in others)


def insert_runtime_checks(plan: Plan) -> list[Reason]:
    """Call it before `Materialiser`, which changes the loops that the analysis describes."""
    if not plan.runtime_checks:
        return []
    clamps: dict[tuple[Instruction, bool], list[tuple[MemoryAccess, Dependence, Cause]]] = {}
    stores: dict[Instruction, Cause] = {}
    for cause in plan.runtime_checks:
        why = cause.why
        assert isinstance(why, Dependence)
        for access, after in ((why.sink, False), *((each.access, True) for each in why.source.leaves() if each.access)):
            if not why.only_if_clamped:
                stores.setdefault(access.instruction, cause)
            elif access.footprint.clamped:
                clamps.setdefault((access.instruction, after), []).append((access, why, cause))
    constant = Constants(plan.program.function)
    reasons = list(_check_rows(plan.program, stores, constant)) if stores else []
    for (instruction, after), found in clamps.items():
        pipes = {pipe for _, why, _ in found for pipe in (why.source.pipe, *why.sink.effects.starts)}
        barrier = pto.BarrierOp(pipes.pop() if len(pipes) == 1 else Pipe.ALL)
        reasons.append(reason_for_check(barrier, "a negative offset was clamped to 0", found[0][2]))
        tests: list[Operation] = []
        for offset in dict.fromkeys(offset for access, _, _ in found for offset in access.footprint.clamped):
            negative = arith.CmpiOp(offset, constant(0, offset.type), "slt")
            tests += [negative, arith.OrIOp(tests[-1], negative)] if tests else [negative]
        where = InsertPoint.after(instruction.op) if after else InsertPoint.before(instruction.op)
        insert_for(plan.program, [*tests, _only_if(tests[-1], barrier)], where)
    return reasons


def _check_rows(program: Program, causes: dict[Instruction, Cause], constant: Constants) -> Iterator[Reason]:
    stores = {each: store for each in causes if (store := _row_store(each, program.footprints))}
    words = list(dict.fromkeys(store.columns for store in stores.values()))
    rows = _RowBits(len(words), constant)
    first = next(op for op in program.function.body.ops if not isinstance(op, arith.ConstantOp))
    Rewriter.insert_op([rows.declaration, *rows.clear()], InsertPoint.before(first))
    for instruction, store in stores.items():
        barrier = pto.BarrierOp(Pipe.MTE3)
        check = rows.check(words.index(store.columns), store.window.offsets[0], barrier)
        Rewriter.insert_op(check, InsertPoint.before(instruction.op))
        yield reason_for_check(barrier, "this row may still be being stored to", causes[instruction])


class _RowStore(NamedTuple):
    columns: Hashable
    """Stores with equal columns overlap only if their rows are equal."""
    window: pto.PartitionViewOp


def _row_store(node: Instruction, footprints: Footprints) -> _RowStore | None:
    """Describes a store to a part of one row of a matrix."""
    if not (node.op.name == "pto.tstore" and node.effects and node.effects.pipe is Pipe.MTE3):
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
    return _RowStore((whole.address, down, across, column, width), window)


class _RowBits:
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
        branch = _only_if(repeats, barrier, *self.clear())
        return [residue, position, bit, before, common, repeats, branch, after, grown, self._set(word, grown.result)]

    def _get(self, word: int) -> Operation:
        op = pto.OPS["pto.local_array_get"].build(array=self.declaration.result, indices=[self._constant(word)])
        pto.set_name(op.result, "rows")
        return op

    def _set(self, word: int, value: SSAValue) -> Operation:
        array, indices = self.declaration.result, [self._constant(word)]
        return pto.OPS["pto.local_array_set"].build(array=array, indices=indices, value=value)


def _only_if(condition: Operation, *ops: Operation) -> Operation:
    return scf.IfOp(condition, [], Region(Block([*ops, scf.YieldOp()])), Region(Block([scf.YieldOp()])))
