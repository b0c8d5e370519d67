"""Keeps the kernel as written for the arguments that the passes of -O2 do not expect.

    tload %a; tstore %out; tload %b        ->        if %out == %b { as written } else { to be optimised }

They take different pointers to be different tensors. No test is needed for two pointers whose accesses would overlap
only where a load feeds the store, since the flow of data orders those in any version.

PyPTO clamps each offset at 0, so that the rows of a negative block would all be the same. Where a test rules that out,
the analyses can tell the rows apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, product
from typing import ClassVar

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import UnitAttr, i32, i64
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.footprints import Footprints
from ptopass.analysis.overlap import Pair
from ptopass.analysis.peers import EARLY_TRANSFERS, Arguments, peer_uses
from ptopass.analysis.program import Instruction, MemoryAccess
from ptopass.dialects import pto
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.passes.counters import Constants
from ptopass.passes.editing import copy_of, extend, producers
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass
from ptopass.passes.optimize.precedence import used_by
from ptopass.passes.optimize.set_up import SET_UP, block_to_guard
from ptopass.passes.sync.reasons import mention
from ptopass.target import Space

_MAX_COMPARED = 256
"""Pairs of accesses; with more, testing the pointers is quicker than telling whether that is needed."""
_INDICES, _MOST_INDEX = (pto.INDEX, i32, i64), (1 << 31) - 1


@dataclass(frozen=True)
class GuardArguments(OptimisingPass):
    """Run the kernel as written if two of its pointers are the same, or an index is negative."""

    name = "guard-arguments"
    takes_own_sync: ClassVar[bool] = True

    def run(self, analyses: Analyses) -> None:
        block, arguments = block_to_guard(analyses.function, analyses.core), analyses.function.args
        # Of cores that share the block, the first makes the tests of all.
        cores = [each for each in analyses.all_cores if block_to_guard(each.function, each.core) is block]
        if cores[0] is not analyses or any(SAME_TENSORS in op.attributes for op in block.ops):
            return
        pairs = sorted({pair for each in cores for pair in _pairs_to_test(each)})
        indices = sorted({index for each in cores if not _is_skewed(each) for index in _clamped_arguments(each)})
        if pairs or indices:
            pointers = [(arguments[first], arguments[second]) for first, second in pairs]
            _guard(block, pointers, [arguments[index] for index in indices], analyses.constant)
            analyses.changed("arguments tested", len({*indices, *chain(*pairs)}), Edit.LOOPS)


def overlaps_at_calls(functions: list[func.FuncOp]) -> Iterator[tuple[str, str]]:
    """The callees whose pointers may overlap in part, which no test here would see. Each comes with the reason."""
    for caller in functions if len(functions) > 1 else ():
        if not (calls := [op for op in pto.ops_in(caller) if type(op) is func.CallOp]):
            continue
        root_of = Footprints(caller).root_of
        for call in calls:
            pointers = {value for value in call.operands if isinstance(value.type, pto.PointerType)}
            roots = {root_of(pointer) for pointer in pointers}
            if len(pointers) > 1 and (None in roots or len(roots) < len(pointers)):
                yield call.callee.root_reference.data, f"the {mention(call)} may give it two pointers into one tensor"


def _is_skewed(analyses: Analyses) -> bool:
    """Then both cores must take the same arm, so they make the same tests."""
    return any(EARLY_TRANSFERS in loop.op.attributes for each in analyses.all_cores for loop in each.program.loops)


def _pairs_to_test(analyses: Analyses) -> Iterator[tuple[int, int]]:
    program, theirs = analyses.program, peer_uses(analyses.program)
    accesses = (access for each in program.instructions for access in each.accesses)
    # `pair-cores` notes nothing on a core whose pointers it cannot trace.
    if theirs is not None and (ours := Arguments(program).uses(accesses)) is not None:
        if _is_skewed(analyses):
            ours = theirs = ours.joined(theirs)
        pairs = (*product(ours.writes, theirs.reads | theirs.writes), *product(ours.reads, theirs.writes))
        yield from ((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])
    if not _is_skewed(analyses):
        yield from _risky_pairs(analyses)


def _clamped_arguments(analyses: Analyses) -> Iterator[int]:
    """The integer arguments behind the clamped offsets of tensors that are accessed more than once."""
    offsets: dict[object, list[MemoryAccess]] = {}
    for instruction in analyses.program.instructions:
        for access in instruction.accesses:
            if access.space is Space.GM and access.footprint.clamped:
                offsets.setdefault(access.footprint.root, []).append(access)
    repeated = (each for each in offsets.values() if len(each) > 1 or each[0].instruction.body.loop)
    raw = [value for accesses in repeated for access in accesses for value in access.footprint.clamped]
    for value in (*raw, *(each for op in producers(raw, pto.is_pure) for each in op.operands)):
        if isinstance(value, BlockArgument) and value.owner is analyses.function.body.block and value.type in _INDICES:
            yield value.index


def _risky_pairs(analyses: Analyses) -> Iterator[tuple[int, int]]:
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
                yield first.index, second.index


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
            pending += (new := _sure_writers(analyses, read, load.order) - seen)
            seen |= new
    return load in seen


def _sure_writers(analyses: Analyses, read: MemoryAccess, since: int) -> set[Instruction]:
    """Those from that place on whose bytes it sees on every iteration. Unrolling may show that others are not seen."""
    sources = [each.source for each in analyses.values.writes_seen_by(read) if not each.loop]
    writes, wanted = [source.access for source in sources if source.last_order >= since], read.footprint
    sure = [
        write.instruction
        for write in writes
        if write
        and write.instruction.body is read.instruction.body
        and write.footprint.base == wanted.base
        and ((write.footprint.exact and wanted.exact) or (len(writes) == 1 and write.footprint.low == wanted.low))
    ]
    return set(sure) if len(sure) == len(writes) else set()


def _is_remade(op: Operation) -> bool:
    return pto.is_pure(op) and not isinstance(op, arith.ConstantOp)


def _guard(
    block: Block, pairs: list[tuple[BlockArgument, BlockArgument]], indices: list[BlockArgument], constant: Constants
) -> None:
    end = block.last_op if isinstance(block.last_op, func.ReturnOp) else None
    set_up = [op for op in block.ops if isinstance(op, SET_UP)]
    kept = {*set_up, *producers([value for op in set_up for value in op.operands], pto.is_pure), end}
    ops = [block.detach_op(op) for op in list(block.ops) if op not in kept and not isinstance(op, arith.ConstantOp)]
    returned, copies = list(end.operands) if end else [], dict[SSAValue, SSAValue]()
    # What a section takes from the function may be renamed or dropped, so this arm has its own.
    outer = producers(
        [] if end else [value for op in ops for value in used_by(op)],
        lambda op: op.parent is not None and op.parent is block.parent_block() and _is_remade(op),
    )
    as_written = extend(Block(), [copy_of(op, copies) for op in (*outer, *ops)])
    as_written.add_op(scf.YieldOp(*(copies.get(each, each) for each in returned)))
    pointers = dict.fromkeys(pointer for pair in pairs for pointer in pair)
    addresses = {pointer: pto.OPS["pto.ptrtoint"].build([i64], input=pointer) for pointer in pointers}
    tests: list[Operation] = [arith.CmpiOp(addresses[first], addresses[second], "eq") for first, second in pairs]
    tests += [arith.CmpiOp(index, constant(_MOST_INDEX, index.type), "ugt") for index in indices]
    unions: list[Operation] = []
    same = reduce(lambda first, second: unions.append(arith.OrIOp(first, second)) or unions[-1], tests).results[0]  # type: ignore[func-returns-value]
    pto.set_name(same, "as_written")
    usual = extend(Block(), [*ops, scf.YieldOp(*returned)])
    for index in indices:
        # Within its bounds it is itself, and this is how the analyses learn of them.
        uses = [use for use in index.uses if usual.is_ancestor(use.operation)]
        floor = arith.MaxSIOp(index, constant(0, index.type))
        Rewriter.insert_op(
            [floor, bounded := arith.MinSIOp(floor, constant(_MOST_INDEX, index.type))], InsertPoint.at_start(usual)
        )
        pto.set_name(bounded.result, f"{pto.name_of(index)}_bounded")
        for use in uses:
            use.operation.operands[use.index] = bounded.result
    branch = scf.IfOp(same, [each.type for each in returned], Region(as_written), Region(usual))
    branch.attributes[SAME_TENSORS] = UnitAttr()
    for op in (*addresses.values(), *tests, *unions, branch):
        block.insert_op_before(op, end) if end else block.add_op(op)
    if end:
        end.operands = branch.results
