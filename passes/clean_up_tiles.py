"""The clean-up of -O2, alone."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.passes.pipelining.alone import run_alone
from ptopass.passes.pipelining.cleanup import clean_up


@dataclass(frozen=True)
class CleanUpTiles(ModulePass):
    """Drop needless copies, repeated ops and dead tiles."""

    name = "clean-up-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_alone(op, clean_up)
