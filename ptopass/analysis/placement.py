"""Reads the memory plan off a placed module."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ptopass.diagnostics import Location, location_of
from ptopass.dialects import pto
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.target import Space


@dataclass(frozen=True)
class PlacedTile:
    function: str
    name: str
    space: Space
    address: int | None
    """None if it is computed at run time."""
    nbytes: int
    """Of all its slots."""
    slots: int
    location: Location | None


def memory_plan(module: ModuleOp) -> list[PlacedTile]:
    """The tiles and reserved buffers, in the order of their declarations.

    The copy of a kernel that `-O2` keeps for callers who pass one tensor twice is left out.
    """
    plan = []
    for function in pto.functions_of(module):
        ops = pto.ops_in(function)
        spare = {inner for op in ops if SAME_TENSORS in op.attributes for inner in op.regions[0].walk()}
        for op in ops:
            if op in spare:
                continue
            if isinstance(op, pto.AllocOp):
                kind = op.result.type
                place = (kind.space, pto.constant_of(op.addr), kind.nbytes, getattr(kind, "count", 1))
            elif isinstance(op, pto.ReserveBufferOp):
                place = (op.space, op.base, op.size, 1)
            else:
                continue
            plan.append(PlacedTile(function.sym_name.data, pto.name_of(op.result), *place, location_of(op)))
    return list(dict.fromkeys(plan))
