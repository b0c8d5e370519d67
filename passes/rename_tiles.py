"""The first step of -O2, alone."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.passes.pipelining.alone import run_alone
from ptopass.passes.pipelining.in_place import work_in_place


@dataclass(frozen=True)
class RenameTiles(ModulePass):
    """Give each value an address of its own."""

    name = "rename-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_alone(op, lambda kernel: work_in_place(kernel, transfers_too=False))
