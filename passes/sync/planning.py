"""Plans one core's sync: selects, colours, and tries again with less until the ids suffice."""

from __future__ import annotations

from itertools import product

from ptopass.analysis.dependences import Dependences
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.linear import tabulate
from ptopass.analysis.program import Instruction, Program
from ptopass.dialects import pto
from ptopass.passes.sync.flags import Direction, Limits, Plan
from ptopass.passes.sync.ids import Reuse
from ptopass.passes.sync.needs import StepNeeds
from ptopass.passes.sync.relief import Relief
from ptopass.passes.sync.selection import Selection
from ptopass.passes.sync.tidy import lift_from_arms
from ptopass.target import EVENT_IDS, PIPES, Pipe, has_flag

_MAX_ROUNDS = 16


def plan_sync(ssa: Dependences, event_ids: int = EVENT_IDS, chain_barriers: bool = True) -> Plan:
    program, footprints = ssa.program, ssa.program.footprints
    instructions = StepNeeds(program, ssa, chain_barriers)
    limits = Limits(
        _free_ids(program, footprints, event_ids), {loop: event_ids if loop.countable else 1 for loop in program.loops}
    )
    while True:
        plan = Plan(program, limits)
        if instructions.needs:
            Selection(plan, footprints, instructions.events, instructions.needs).run()
        if not plan.channels or _allocate(plan, footprints):
            return plan


def _allocate(plan: Plan, footprints: Footprints) -> bool:
    """False if the limits had to be tightened, so that selection must start again."""
    limits = plan.limits
    for _ in range(_MAX_ROUNDS):
        lift_from_arms(plan)
        plan.program.renumber()
        reuse = Reuse(plan, footprints)
        troubled = {node.channel.direction for node in reuse.acknowledgements}  # type: ignore[attr-defined]
        if not troubled:
            relief = Relief(plan, reuse)
            troubled = relief.crowded
            if not troubled:
                return True
            if shorter := {loop: ring for loop, ring in relief.shorter.items() if ring < limits.rings[loop]}:
                limits.rings.update(shorter)
                return False
            if relief.stuck and not relief.changed:
                troubled = relief.stuck
                break
        if reuse.acknowledgements:
            Selection(plan, footprints, reuse.events, reuse.acknowledgements).run()
    limits.meetings.update(map(frozenset, troubled))
    return False


def _free_ids(program: Program, footprints: Footprints, event_ids: int) -> dict[Direction, list[int]]:
    """What hand-written flags and library calls leave. Many calls use id 0 to or from the scalar pipe."""
    taken: set[tuple[Pipe, Pipe, int]] = set()
    for node in program.body.walk():
        if node.effects:
            taken.update(node.effects.inner_flags)
        elif isinstance(node, Instruction) and isinstance(op := node.op, pto.FlagOp):
            taken.update((op.source, op.sink, id) for id in _ids_of(op, footprints))
    return {
        (source, sink): [id for id in range(Pipe.S in (source, sink), EVENT_IDS) if (source, sink, id) not in taken][
            :event_ids
        ]
        if has_flag(program.core, source, sink)
        else []
        for source, sink in product(PIPES, PIPES)
    }


def _ids_of(op: pto.FlagOp, footprints: Footprints) -> list[int]:
    if isinstance(op, pto.StaticFlagOp):
        return [op.id]
    id = footprints.of(op.operands[0])
    table = None if (digits := id.digits()) is None else tabulate(digits, id.at)
    return list(table.values()) if table else [each for each in range(EVENT_IDS) if id.low <= each <= id.high]
