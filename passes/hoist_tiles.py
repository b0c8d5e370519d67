"""The hoisting of -O2, alone."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.passes.pipelining.alone import run_alone
from ptopass.passes.pipelining.hoisting import hoist_invariants


@dataclass(frozen=True)
class HoistTiles(ModulePass):
    """Move loop-invariant loads and computations out of their loops."""

    name = "hoist-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_alone(op, hoist_invariants)
