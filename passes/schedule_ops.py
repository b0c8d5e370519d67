"""The scheduler of -O2, alone."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.passes.pipelining.alone import run_alone
from ptopass.passes.pipelining.scheduling import schedule


@dataclass(frozen=True)
class ScheduleOps(ModulePass):
    """Reorder independent ops so that pipes overlap."""

    name = "schedule-ops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_alone(op, schedule)
