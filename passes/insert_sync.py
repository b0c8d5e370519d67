"""Inserts the flags and barriers that order a core's pipes. See docs/sync.md."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.analysis.dependences import Dependences
from ptopass.analysis.memory_ssa import Purpose
from ptopass.analysis.program import Programs, cores_of, roots_of
from ptopass.dialects import pto
from ptopass.passes.check_sync import has_own_sync
from ptopass.passes.sync.caches import finish, flush_caches, flushes_by_hand
from ptopass.passes.sync.flags import Plan
from ptopass.passes.sync.materialise import Materialiser
from ptopass.passes.sync.planning import plan_sync
from ptopass.passes.sync.reasons import Reason
from ptopass.passes.sync.runtime_checks import insert_runtime_checks
from ptopass.target import EVENT_IDS

__all__ = ["InsertSync", "Reason", "synchronise"]


@dataclass(frozen=True)
class InsertSync(ModulePass):
    """Insert the flags and barriers that are missing."""

    name = "insert-sync"

    only_unsynchronised: bool = False
    """Leave the functions that have flags or mutexes of their own as they are."""
    mutexes: bool = False
    """Use A5's buffer mutexes in place of flags."""
    event_ids: int = EVENT_IDS
    chain_barriers: bool = True
    """False drops, as ptoas does, A3's vector barrier between a large write and the read of exactly those bytes."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        synchronise(op, self)


def synchronise(
    module: ModuleOp, options: InsertSync, programs: Programs | None = None, planned: Sequence[Plan] = ()
) -> list[Reason]:
    """`planned` are plans for code of the module as it is now, made with the default options."""
    reasons: list[Reason] = []
    (programs := programs or Programs(module)).drop_if_changed()
    settings = options.event_ids, options.chain_barriers
    plans = {plan.program.body.block: plan for plan in planned if settings == (EVENT_IDS, True)}
    for function in pto.functions_of(module):
        if options.only_unsynchronised and has_own_sync(function):
            continue
        by_hand = flushes_by_hand(function)
        for core in cores_of(function):
            done = []
            for root in roots_of(function):
                if not (plan := plans.get(root)):
                    plan = plan_sync(Dependences(programs.take(function, core, root), Purpose.SYNC), *settings)
                reasons += insert_runtime_checks(plan) + Materialiser(plan, options.mutexes).run()
                reasons += flush_caches(plan.dependences, by_hand)
                done.append(plan.program)
            reasons += finish(*done)
    return reasons
