"""What a step costs, from the sizes of its footprints."""

from math import prod

from ptopass.analysis.footprints import Use
from ptopass.analysis.program import Step
from ptopass.dialects.pto.cost import cost_of
from ptopass.target.costs import Cost, Table


def step_cost(step: Step, table: Table) -> Cost:
    """Run-time extents count as the largest they can be."""
    assert step.effects is not None
    local = [_nbytes(use) if use.tile else None for use in step.uses]
    moved = max((nbytes for nbytes in local if nbytes is not None), default=0)
    return cost_of(step.effects, [moved if nbytes is None else nbytes for nbytes in local], table)


def _nbytes(use: Use) -> int:
    region = use.footprint.region
    return region.run * prod(count for count, _ in region.dims)
