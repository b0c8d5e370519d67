"""Plans one core's sync: reduces the dependences, colours the flags, and tries again until the event ids suffice."""

from __future__ import annotations

from collections import Counter
from itertools import count, product

from xdsl.dialects import func

from ptopass.analysis.dependences import Dependences
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.linear import tabulate
from ptopass.analysis.program import Instruction, Loop, Node, Program
from ptopass.dialects import pto
from ptopass.passes.sync.canonical import Canonicaliser
from ptopass.passes.sync.flags import Channel, Direction, IdBudget, Plan
from ptopass.passes.sync.ids import IdInterference
from ptopass.passes.sync.pressure import IdPressure
from ptopass.passes.sync.reduction import Reduction
from ptopass.target import EVENT_IDS, PIPES, Pipe, has_flag

_MAX_ROUNDS = 16
_MANY_COPIES = 4
_CAREFUL_PLANS = 12
"""After so many, a cut holds for all loops. A long function could otherwise need a new plan for each of them."""


def plan_sync(dependences: Dependences, event_ids: int = EVENT_IDS, strict_vector_barriers: bool = True) -> Plan:
    program = dependences.program
    canonical = Canonicaliser(dependences, strict_vector_barriers)
    rings = {loop: event_ids if loop.countable else 1 for loop in program.loops}
    budget = IdBudget(_free_ids(program, event_ids), rings)
    attempts = count()
    while True:
        plan = Plan(dependences, budget)
        Reduction(plan, canonical.events, canonical.table).run()
        if not plan.channels or _allocate_ids(plan, next(attempts)):
            return plan


def _allocate_ids(plan: Plan, attempt: int) -> bool:
    """False if the budget had to be cut, so that planning must start again."""
    budget = plan.budget
    if hopeless := _nested_too_deep(plan):
        budget.rendezvous.update(map(frozenset, hopeless))
        return False
    for _ in range(_MAX_ROUNDS):
        plan.program.renumber()
        interference = IdInterference(plan)
        crowded = {(each.sink_pipe, each.source_pipe) for each in interference.acknowledgements}
        if not crowded:
            eased = _colour(interference)
            if not (crowded := set(eased)):
                return True
            if plan.shorter_rings or not any(eased.values()):
                break
        Reduction(plan, interference.events, interference.acknowledgements).run()
    if plan.shorter_rings:
        _cut_rings(budget.rings, plan.shorter_rings, everywhere=attempt >= _CAREFUL_PLANS)
        return False
    both_ways = crowded | {(sink, source) for source, sink in crowded}
    last_resort = crowded & budget.outside_arms
    if not (last_resort or both_ways & plan.in_arms):
        last_resort = crowded  # Keeping their flags out of branches would only make the same plan again.
    budget.rendezvous.update(map(frozenset, last_resort))
    budget.outside_arms |= both_ways
    return False


def _nested_too_deep(plan: Plan) -> set[Direction]:
    """Each loop that carries a flag holds an id throughout, which the loops inside it cannot have."""
    carried: dict[Loop | None, set[Direction]] = {}
    for channel in plan.channels:
        if channel.loop and not channel.conditional and channel.waits[-1].order < channel.sets[0].order:
            carried.setdefault(channel.loop, set()).add(channel.direction)
    held: dict[Loop | None, Counter[Direction]] = {None: Counter()}
    for loop in plan.program.loops:
        held[loop] = held[loop.body.loop] + Counter(carried.get(loop, ()))
    free = plan.budget.free_ids
    return {direction for each in held.values() for direction, ids in each.items() if ids > len(free[direction])}


def _cut_rings(rings: dict[Loop, int], cuts: dict[Loop, int], everywhere: bool) -> None:
    """Of many copies of a loop, each would ask for the same cut in turn, and planning would start again each time."""
    rings.update(cuts)
    copies: dict[object, list[Loop]] = {}
    for loop in rings:
        looks = everywhere or (loop.body.depth, tuple(node.op.name for node in loop.inner.walk() if node.op))
        copies.setdefault(looks, []).append(loop)
    for loops in (each for each in copies.values() if len(each) >= _MANY_COPIES):
        if least := min((cuts[loop] for loop in loops if loop in cuts), default=0):
            rings.update((loop, min(rings[loop], least)) for loop in loops)


def _colour(interference: IdInterference) -> dict[Direction, bool]:
    """Colours every direction, and says of each whose channels did not fit whether the pressure could be eased."""
    plan = interference.plan
    by_direction: dict[Direction, list[Channel]] = {}
    for channel in plan.channels:
        by_direction.setdefault(channel.direction, []).extend(channel.members[:1])
    pressures = {direction: IdPressure(interference, direction, each) for direction, each in by_direction.items()}
    plan.channels = [channel for channel in plan.channels if channel not in pressures[channel.direction].merged]
    plan.commit()
    return {direction: each.eased for direction, each in pressures.items() if not each.fits}


def _free_ids(program: Program, event_ids: int) -> dict[Direction, list[int]]:
    """What hand-written flags and library calls leave. Many calls use id 0 to or from the scalar pipe."""
    taken: set[tuple[Pipe, Pipe, int]] = set()
    for node in program.body.walk():
        if node.effects and _may_use_any_flag(node):
            return {direction: [] for direction in product(PIPES, PIPES)}
        if node.effects:
            taken.update(node.effects.inner_flags)
        elif isinstance(node, Instruction) and isinstance(op := node.op, pto.FlagOp):
            taken.update((op.source, op.sink, id) for id in _ids_of(op, program.footprints))
    return {
        (source, sink): [id for id in range(Pipe.S in (source, sink), EVENT_IDS) if (source, sink, id) not in taken][
            :event_ids
        ]
        if has_flag(program.core, source, sink)
        else []
        for source, sink in product(PIPES, PIPES)
    }


def _may_use_any_flag(node: Node) -> bool:
    """A callee that is not inlined has flags of its own, so none of ours may be set while it runs."""
    if isinstance(node.op, pto.InlineCppOp):
        return node.op.runs
    if not (isinstance(call := node.op, func.CallOp) and node.effects and len(node.effects.starts) > 1):
        return False
    callee = pto.callee_of(call)
    return bool(callee and callee.body.blocks) or any(isinstance(each.type, pto.MemoryType) for each in call.operands)


def _ids_of(op: pto.FlagOp, footprints: Footprints) -> list[int]:
    if isinstance(op, pto.StaticFlagOp):
        return [op.id]
    id = footprints.of(op.operands[0])
    table = None if (digits := id.digits()) is None else tabulate(digits, id.at)
    return list(table.values()) if table else [each for each in range(EVENT_IDS) if id.low <= each <= id.high]
