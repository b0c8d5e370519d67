"""-O2 as a whole: `plan-memory`, `pair-cores`, `tune`, those in `PASSES` and `plan-memory`. See docs/optimising.md."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ptopass.analysis.program import Program, Programs
from ptopass.passes.optimize.report import Report
from ptopass.passes.optimize.tune import tune
from ptopass.passes.optimize.versions import arms_as_written
from ptopass.passes.pair_cores import PairCores
from ptopass.passes.plan_memory import PlanMemory
from ptopass.passes.sync.flags import Plan


@dataclass(frozen=True)
class Optimize(ModulePass):
    """All of -O2, kept only where the cost model says that it wins."""

    name = "optimize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PlanMemory().apply(ctx, op)
        PairCores().apply(ctx, op)
        optimize(op, keep_best=True)


def optimize(
    module: ModuleOp, keep_best: bool, keep_sync: bool = False, programs: Programs | None = None
) -> tuple[Report, list[Plan]]:
    """Tunes a placed module. `keep_best` takes each winning copy, which is what the passes would make again.

    With the report come the plans that sync insertion would make again.
    """
    report, plans, tuned = Report(), [], tune(module, keep_sync, programs or Programs(module))
    for function, (outcome, best) in tuned.items():
        if function.body.blocks:
            report.functions.append(outcome)
        if best and best.function and keep_best:
            Rewriter.replace_op(function, best.function)
            # What a function does to its FIFOs and callees is known only once they too are done.
            plans += [plan for plan in best.plans if len(tuned) == 1 and _covers_its_root(plan.program)]
    return report, plans


def _covers_its_root(program: Program) -> bool:
    """Whether no other core, and nothing that was kept as written, has code in the same block."""
    is_arm = program.body.block is not program.function.body.block
    return is_arm or not (program.in_sections or arms_as_written(program.function))
