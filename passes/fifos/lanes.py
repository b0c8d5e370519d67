"""Finds the tensors in which the two vector cores of a block surely store to different bytes, however they are skewed.

    for %i
      tstore -> %out[32 * %i + 16 * %lane]       rows [32*i, 32*i + 32) hold both lanes', and no other iteration's

Otherwise one lane's store might rely on the FIFOs to follow the other's of an earlier iteration.
"""

from collections.abc import Iterator

from xdsl.dialects import scf
from xdsl.ir import BlockArgument, OpResult, SSAValue

from ptopass.analysis.linear import Atom, Linear
from ptopass.analysis.overlap import FAR, Footprint, Pair
from ptopass.analysis.peers import Arguments
from ptopass.analysis.program import MemoryAccess, Program
from ptopass.analysis.regions import Region
from ptopass.dialects import pto
from ptopass.passes.editing import producers
from ptopass.target import Space

_LANE, _PYPTO_LANE = "pto.get_subblock_idx", "__pypto_spmd_subblock_idx"


def stored_apart(program: Program, shared: set[int]) -> Iterator[int]:
    """By argument. `shared` are the numbers of the arguments that all the block's cores are given alike."""
    number_of, accesses = Arguments(program).number_of, dict[int | None, list[MemoryAccess]]()
    for access in (each for instruction in program.instructions for each in instruction.accesses):
        if access.space is Space.GM and access.declared:
            accesses.setdefault(number_of(access.declared.value), []).append(access)
    for number, (store, *others) in accesses.items():
        both = _of_both_lanes(program, store, shared) if store.role.writes and not others else None
        if number is not None and both and not _overlaps_itself(both, store):
            yield number


def _of_both_lanes(program: Program, store: MemoryAccess, shared: set[int]) -> Footprint | None:
    """None unless the lanes' places differ by a constant."""
    assert store.declared is not None
    ops, form = list(producers([store.declared.value], lambda op: not op.regions)), program.footprints.of
    values = {value for op in ops for value in op.operands}
    lanes = {atom for value in filter(_is_lane, values) for atom, _ in form(value).terms}
    alike = {value for value in values if not _is_lane(value) and _is_given_alike(value, program, shared)}
    for op in ops:
        if op.name.startswith("pto.get_block_") or (op.name != _LANE and pto.is_pure(op) and alike >= {*op.operands}):
            alike.update(op.results)
    known: set[Atom] = {atom for value in alike if pto.scalar_of(value.type) for atom, _ in form(value).terms}
    footprint = store.footprint
    terms = tuple(term for term in footprint.base.terms if term[0] not in lanes)
    if not all(atom in known or atom.counts for atom, _ in terms):
        return None
    gap = sum(factor for atom, factor in footprint.base.terms if atom in lanes)
    region = Region.contiguous(
        footprint.region.start + min(gap, 0), footprint.region.end - footprint.region.start + abs(gap)
    )
    return Footprint(Space.GM, footprint.root, Linear(0, terms), region, -FAR, FAR, False)


def _is_lane(value: SSAValue) -> bool:
    return value.op.name == _LANE if isinstance(value, OpResult) else pto.name_of(value) == _PYPTO_LANE


def _is_given_alike(value: SSAValue, program: Program, shared: set[int]) -> bool:
    """An argument that both lanes get, or the index of a loop whose start and step are constants."""
    if isinstance(value, OpResult):
        return False
    assert isinstance(value, BlockArgument)
    if isinstance(loop := value.block.parent_op(), scf.ForOp):
        return not value.index and None not in map(pto.constant_of, (loop.lb, loop.step))
    return loop is program.function and value.index in shared


def _overlaps_itself(footprint: Footprint, store: MemoryAccess) -> bool:
    loop = store.instruction.body.loop
    while loop and not Pair(footprint, footprint, loop.body.depth, loop.op).distance(loop.max_trip_count):
        loop = loop.body.loop
    return loop is not None
