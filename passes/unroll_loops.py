"""The unrolling of -O2, alone."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.analysis.program import Program, cores_of
from ptopass.dialects import pto
from ptopass.passes.check_sync import has_own_sync
from ptopass.passes.pipelining.unrolling import choose_factors, unroll


@dataclass(frozen=True)
class UnrollLoops(ModulePass):
    """Unroll the loops whose trips are too small to hide a transfer's latency."""

    name = "unroll-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in pto.functions_of(op):
            if pto.core_of(function) and cores_of(function) and not has_own_sync(function):
                unroll(function, choose_factors(Program(function)))
