"""What an instruction costs, from the sizes of its footprints."""

from collections.abc import Hashable, Mapping
from math import prod

from ptopass.analysis.addresses import UNPLACED
from ptopass.analysis.linear import Atom
from ptopass.analysis.overlap import FAR
from ptopass.analysis.program import Instruction, MemoryAccess
from ptopass.dialects.pto.cost import Volume, cost_of
from ptopass.target import Arch, Pipe, Space
from ptopass.target.costs import CACHE_LINE_BYTES, Case, Cost

_COMPUTING = (Pipe.S, Pipe.V, Pipe.M)


def instruction_cost(instruction: Instruction, arch: Arch, case: Case) -> Cost:
    """Run-time extents count as the largest they can be."""
    if not instruction.costs:
        op, effects, volumes = instruction.op, instruction.effects, _volumes(instruction)
        assert effects is not None
        alone = cost_of(op, arch, effects, volumes, Case.ALONE)
        shares_bandwidth = effects.pipe not in _COMPUTING
        instruction.costs = alone, cost_of(op, arch, effects, volumes, Case.BUSY) if shares_bandwidth else alone
    return instruction.costs[case]


def _volumes(instruction: Instruction) -> list[Volume]:
    local = [_volume(access) if access.tile else None for access in instruction.accesses]
    moved = max((volume.nbytes for volume in local if volume), default=0)
    return [volume or _in_global(access, moved) for volume, access in zip(local, instruction.accesses, strict=True)]


def _volume(access: MemoryAccess) -> Volume:
    footprint = access.footprint
    region = footprint.region
    address = footprint.low if footprint.low < UNPLACED else None  # of the first slot, if it has several
    return Volume(region.run, prod(count for count, _ in region.dims), address)


def _in_global(access: MemoryAccess, moved: int) -> Volume:
    run = access.footprint.region.run if moved and access.space is Space.GM else FAR
    return Volume(run, -(-moved // run)) if 0 < run < moved else Volume(moved)


def cache_line(instruction: Instruction, iterations: Mapping[Atom, int]) -> Hashable:
    """For a scalar load from global memory: its line on those iterations, if all else that it depends on is 0."""
    if not (instruction.effects and instruction.effects.cached and instruction.op.results):
        return None
    footprint = instruction.accesses[0].footprint
    return footprint.root, (footprint.base.at(iterations) + footprint.region.start) // CACHE_LINE_BYTES
