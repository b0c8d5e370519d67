"""What an instruction costs, from the sizes of its footprints."""

from math import prod

from ptopass.analysis.addresses import UNPLACED
from ptopass.analysis.overlap import FAR
from ptopass.analysis.program import Instruction, MemoryAccess
from ptopass.dialects.pto.cost import Volume, cost_of
from ptopass.target import Arch, Space
from ptopass.target.costs import Case, Cost


def instruction_cost(instruction: Instruction, arch: Arch, case: Case) -> Cost:
    """Run-time extents count as the largest they can be."""
    assert instruction.effects is not None
    return cost_of(instruction.op, arch, instruction.effects, volumes_of(instruction), case)


def volumes_of(instruction: Instruction) -> list[Volume]:
    if instruction.volumes is None:
        instruction.volumes = _volumes(instruction)
    return instruction.volumes


def _volumes(instruction: Instruction) -> list[Volume]:
    local = [_volume(access) if access.tile else None for access in instruction.accesses]
    moved = max((volume.nbytes for volume in local if volume), default=0)
    return [volume or _in_global(access, moved) for volume, access in zip(local, instruction.accesses, strict=True)]


def _volume(access: MemoryAccess) -> Volume:
    footprint = access.footprint
    region = footprint.region
    placed = footprint.low < UNPLACED and not footprint.base.terms
    return Volume(region.run, prod(count for count, _ in region.dims), region.start if placed else None)


def _in_global(access: MemoryAccess, moved: int) -> Volume:
    run = access.footprint.region.run if moved and access.space is Space.GM else FAR
    return Volume(run, -(-moved // run)) if 0 < run < moved else Volume(moved)
