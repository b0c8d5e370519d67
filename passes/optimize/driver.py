"""-O2 as a whole: `plan-memory`, `pair-cores`, `tune`, those in `PASSES` and `plan-memory`. See docs/optimising.md."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.passes.optimize.report import Report
from ptopass.passes.optimize.tune import tune
from ptopass.passes.pair_cores import PairCores
from ptopass.passes.plan_memory import PlanMemory


@dataclass(frozen=True)
class Optimize(ModulePass):
    """All of -O2, kept only where the cost model says that it wins."""

    name = "optimize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PlanMemory().apply(ctx, op)
        PairCores().apply(ctx, op)
        optimize(op, keep_best=True)


def optimize(module: ModuleOp, keep_best: bool, keep_sync: bool = False) -> Report:
    """Tunes a placed module. `keep_best` takes each winning copy, which is what the passes would make again."""
    report = Report()
    for function, (outcome, best) in tune(module, keep_sync).items():
        if function.body.blocks:
            report.functions.append(outcome)
        if best and keep_best:
            function.body.detach_block(0).drop_all_references()
            best.body.move_blocks(function.body)
    return report
