"""Drops an op that would compute again what an earlier one has left in its tile.

Two ops compute the same if their names, attributes and operands agree, each in its place, and the same writes reach
what they read. A barrier or another core's signal counts as a write to all global memory.
"""

from collections.abc import Hashable

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ptopass.analysis.liveness import Buffer, peak
from ptopass.analysis.program import Instruction, MemoryAccess
from ptopass.dialects import pto
from ptopass.dialects.pto import Permit, Role
from ptopass.dialects.pto.views import layout_of
from ptopass.passes.editing import erase
from ptopass.passes.optimize.base import Analyses
from ptopass.passes.optimize.motion import only_result
from ptopass.passes.optimize.sharing import share
from ptopass.target import Space

_SHARE_OF_SPARE = 4
"""A tile that is kept for later takes room, and holds up the load that would have reused it."""


def drop_repeats(analyses: Analyses) -> None:
    liveness, dropped = analyses.liveness, 0
    candidates = _of_equal_inputs(analyses)
    spare = {
        space: analyses.planners[space].room - peak((each.size, each.lifetime) for each in liveness.buffers(space))[0]
        for space in {each.accesses[0].space for each in candidates} & analyses.planners.keys()
    }
    latest: dict[Hashable, Instruction] = {}
    for instruction in candidates:
        result, write = only_result(liveness, instruction), instruction.accesses[:1]
        if result is None or not write[0].overwrites_all or not (key := _computation(analyses, instruction)):
            continue
        earlier = latest.get(key)
        if (
            earlier
            and result.size * _SHARE_OF_SPARE <= spare[result.space]
            and _still_holds(analyses, earlier, instruction)
        ):
            kept = liveness.buffer_of[earlier.accesses[0]]
            if share(analyses, kept, result, kept.region(earlier.accesses[0]).start - result.region(write[0]).start):
                for access in filter(liveness.buffer_of.__contains__, instruction.accesses):
                    liveness.buffer_of[access].forget(access)
                erase(instruction.op)
                spare[result.space] -= result.size
                dropped += 1
                continue
        latest[key] = instruction
    analyses.changed("repeated ops dropped", dropped)


def _of_equal_inputs(analyses: Analyses) -> list[Instruction]:
    """A quick way to rule out most: those with a twin whose inputs are, or may become, the same."""
    buffer_of, twins = analyses.liveness.buffer_of, dict[Hashable, list[Instruction]]()
    value_of: dict[Buffer, Hashable] = {}
    """For a tile with one write, the first op like that."""
    for instruction in analyses.program.instructions:
        key: list[Hashable] = [instruction.op.name]
        for access in instruction.accesses[1:]:
            if buffer := buffer_of.get(access):
                key.append(access.role.reads and value_of.get(buffer, buffer))
            elif access.space is Space.GM:
                key.append(access.footprint)
        (alike := twins.setdefault(tuple(key), [])).append(instruction)
        if instruction.accesses and (result := buffer_of.get(instruction.accesses[0])) and len(result.writes) == 1:
            value_of[result] = alike[0]
    return sorted(
        (each for alike in twins.values() if alike[1:] for each in alike if each.accesses), key=lambda each: each.order
    )


def _computation(analyses: Analyses, instruction: Instruction) -> Hashable:
    """None if what it reads has no name."""
    op, accesses = instruction.op, {each.declared.value: each for each in instruction.accesses if each.declared}
    if not instruction.effects or Permit.DROP not in instruction.effects.permits:
        return None
    operands = [_operand(analyses, value, accesses.get(value)) for value in instruction.operands]
    return None if None in operands else (op.name, tuple(sorted(op.properties.items())), *operands)


def _operand(analyses: Analyses, value: SSAValue, access: MemoryAccess | None) -> Hashable:
    footprints, op = analyses.program.footprints, value.owner
    if not isinstance(value.type, pto.MemoryType):
        return op.value if isinstance(op, arith.ConstantOp) else (footprints.of(value), value.type)
    if access is None or access.role is Role.SCRATCH:
        return value.type  # only a scratch operand of an op that may be repeated goes untouched
    if tile := access.tile:
        buffer = analyses.liveness.buffer_of.get(access)
        if not (buffer and buffer.is_value and len(buffer.writes) == 1 and tile.address and tile.rows and tile.cols):
            return None
        place = None if access.role.writes else (buffer, tile.address.shifted(-buffer.origins[access]))
        return (
            None
            if access.footprint.base.terms and not place
            else (place, value.type, tile.layout, tile.rows, tile.cols)
        )
    view = footprints.view(value)
    return view and (view.address, tuple(view.sizes), tuple(view.strides), value.type, layout_of(value))


def _still_holds(analyses: Analyses, earlier: Instruction, later: Instruction) -> bool:
    def writes_seen(instruction: Instruction) -> set[object]:
        """To global memory and to state. Each tile that it reads has one write, before both."""
        found = analyses.ordering.of(instruction)
        return {(each.source, each.loop) for each in found if not each.sink.tile and not each.sink.role.writes}

    return earlier.body.ancestor_of(later) is not None and writes_seen(earlier) == writes_seen(later)
