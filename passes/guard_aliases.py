"""Keeps the kernel as written for callers that pass one tensor as two arguments.

    tload %a; tstore %out; tload %b        ->        if %out == %b { as written } else { to be optimised }

The passes of -O2 take different pointers to be different tensors. No test is needed for two pointers whose accesses
would overlap only where a load feeds the store, since the flow of data orders those in any version.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import UnitAttr, i64
from xdsl.ir import Block, Operation, Region, SSAValue

from ptopass.analysis.overlap import Pair
from ptopass.analysis.program import Instruction, MemoryAccess
from ptopass.dialects import pto
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.passes.editing import copy_of, producers
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass
from ptopass.target import Space

_MAX_COMPARED = 256
"""Pairs of accesses; with more, testing the pointers is quicker than telling whether that is needed."""
_SET_UP = (pto.InitializePipeOp, pto.ReserveBufferOp, pto.ImportBufferOp)
"""What a function may have only once."""


@dataclass(frozen=True)
class GuardAliases(OptimisingPass):
    """Run the kernel as written if two of its pointers are the same."""

    name = "guard-aliases"

    def run(self, analyses: Analyses) -> None:
        block = _block_to_guard(analyses)
        if not any(SAME_TENSORS in op.attributes for op in block.ops) and (pairs := list(_risky_pairs(analyses))):
            _guard(block, pairs)
            analyses.changed("pairs of pointers tested", len(pairs), Edit.LOOPS)


def _block_to_guard(analyses: Analyses) -> Block:
    """The function's, or else that of the section which opens the core's FIFOs."""
    ops = (each.op for each in analyses.program.other_instructions if isinstance(each.op, _SET_UP))
    return next((op.parent for op in ops if op.parent), analyses.function.body.block)


def _risky_pairs(analyses: Analyses) -> Iterator[tuple[SSAValue, SSAValue]]:
    function, footprints = analyses.function, analyses.program.footprints
    behind: dict[object, list[MemoryAccess]] = {}
    for instruction in analyses.program.instructions:
        for access in instruction.accesses:
            if access.space is Space.GM and access.declared:
                behind.setdefault(footprints.root_of(access.declared.value), []).append(access)
    pointers = [
        (each, behind.get(footprints.root_of(each), []))
        for each in function.args
        if isinstance(each.type, pto.PointerType)
    ]
    for at, (first, mine) in enumerate(pointers):
        for second, theirs in pointers[at + 1 :]:
            stores = [[access for access in side if access.role.writes] for side in (mine, theirs)]
            pairs = len(stores[0]) * len(theirs) + len(stores[1]) * len(mine)
            both = (*product(stores[0], theirs), *product(stores[1], mine)) if pairs <= _MAX_COMPARED else ()
            if pairs > _MAX_COMPARED or any(_might_race(analyses, store, other) for store, other in both):
                yield first, second


def _might_race(analyses: Analyses, store: MemoryAccess, other: MemoryAccess) -> bool:
    """If they were in one tensor, whose start both footprints are counted from."""
    body = store.instruction.body.shared_with(other.instruction.body)
    a, b, loop = store.footprint, other.footprint, body.loop
    while loop:
        if any(Pair(*pair, loop.body.depth, loop.op).distance(loop.max_trip_count) for pair in ((a, b), (b, a))):
            return True
        loop = loop.body.loop
    return Pair(a, b, body.depth).overlap() and (
        other.role.writes or not _feeds(analyses, other.instruction, store.instruction)
    )


def _feeds(analyses: Analyses, load: Instruction, store: Instruction) -> bool:
    """Whether every run of the load is followed by a chain of reads of its result that ends in the store."""
    pending, seen = [store], {store}
    while pending and load not in seen:
        reader = pending.pop()
        for read in (access for access in reader.accesses if access.role.reads):
            for dependence in analyses.values.writes_seen_by(read):
                writer = dependence.source.access and dependence.source.access.instruction
                if (
                    writer
                    and not dependence.loop
                    and writer.body is store.body
                    and writer.order >= load.order
                    and writer not in seen
                ):
                    seen.add(writer)
                    pending.append(writer)
    return load in seen


def _guard(block: Block, pairs: list[tuple[SSAValue, SSAValue]]) -> None:
    end = block.last_op if isinstance(block.last_op, func.ReturnOp) else None
    set_up = [op for op in block.ops if isinstance(op, _SET_UP)]
    kept = {*set_up, *producers([value for op in set_up for value in op.operands], pto.is_pure), end}
    ops = [block.detach_op(op) for op in list(block.ops) if op not in kept and not isinstance(op, arith.ConstantOp)]
    returned, copies = list(end.operands) if end else [], dict[SSAValue, SSAValue]()
    as_written = Block(
        [*(copy_of(op, copies) for op in ops), scf.YieldOp(*(copies.get(each, each) for each in returned))]
    )
    pointers = dict.fromkeys(pointer for pair in pairs for pointer in pair)
    addresses = {pointer: pto.OPS["pto.ptrtoint"].build([i64], input=pointer) for pointer in pointers}
    tests: list[Operation] = [arith.CmpiOp(addresses[first], addresses[second], "eq") for first, second in pairs]
    unions: list[Operation] = []
    same = reduce(lambda first, second: unions.append(arith.OrIOp(first, second)) or unions[-1], tests).results[0]  # type: ignore[func-returns-value]
    pto.set_name(same, "same_tensor")
    branch = scf.IfOp(
        same, [each.type for each in returned], Region(as_written), Region(Block([*ops, scf.YieldOp(*returned)]))
    )
    branch.attributes[SAME_TENSORS] = UnitAttr()
    for op in (*addresses.values(), *tests, *unions, branch):
        block.insert_op_before(op, end) if end else block.add_op(op)
    if end:
        end.operands = branch.results
