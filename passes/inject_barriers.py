"""The bluntest synchronisation: if a kernel is still wrong with it, sync within a core is not the cause."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.dialects import pto
from ptopass.passes.sync.caches import keep_coherent
from ptopass.target import Pipe


@dataclass(frozen=True)
class InjectBarriers(ModulePass):
    """Wait for every pipe before each op that touches memory, and before returning."""

    name = "inject-barriers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        arch = pto.arch_of(op)
        for function in pto.functions_of(op):
            keep_coherent(function)
            for each in pto.ops_in(function):
                drained = isinstance(each.prev_op, pto.BarrierOp) and each.prev_op.pipe is Pipe.ALL
                if not drained and pto.effects_of(each, arch) is not None:
                    barrier = pto.BarrierOp(Pipe.ALL)
                    barrier.location = each.location
                    Rewriter.insert_op(barrier, InsertPoint.before(each))
