"""The multi-buffering of -O2, alone."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.passes.pipelining.alone import run_alone
from ptopass.passes.pipelining.slots import Slots


@dataclass(frozen=True)
class MultiBuffer(ModulePass):
    """Give the tiles that pass between pipes in a loop several slots."""

    name = "multi-buffer"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_alone(op, lambda kernel: Slots(kernel).place())
