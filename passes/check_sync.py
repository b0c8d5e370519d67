"""Refuses a hand-synchronised function in which the checker witnesses a race or a hang."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import BarrierOp, FlagOp, MutexOp, arch_of, core_of, effects_of, ops_in
from ptopass.target import Pipe

_WAYS_OUT = "--enable-insert-sync adds missing sync; --no-check compiles the function as it is"


def has_own_sync(op: Operation) -> bool:
    return any(isinstance(inner, FlagOp | MutexOp) for inner in ops_in(op))


def _is_judged(function: FuncOp) -> bool:
    """One that is for no particular core and does no work is a helper, whose flags may pair up with a caller's."""
    arch = arch_of(function)
    return has_own_sync(function) and bool(core_of(function) or any(effects_of(op, arch) for op in ops_in(function)))


@dataclass(frozen=True)
class CheckSync(ModulePass):
    """Refuse a hand-synchronised function that races or hangs on some input."""

    name = "check-sync"

    may_drain: bool = True
    """Whether to end a function with a barrier if it would return during a store."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not has_own_sync(op):
            return
        from ptopass.machine.explore import QUICK, explore
        from ptopass.machine.interpreter import interpreters_of
        from ptopass.report.describe import describe

        for kernel in interpreters_of(op):
            faults = explore(kernel, {}, QUICK).faults if _is_judged(kernel.function) else []
            for witness in faults:
                if witness.finding.step is not None:
                    error = describe(witness).error()
                    raise CompileError(error.message, error.location, [*error.notes, _WAYS_OUT])
            # What is left are stores in flight at the return. Kernels that the host launches often leave them so.
            if faults and self.may_drain and (last := kernel.function.body.blocks[-1].last_op):
                Rewriter.insert_op(BarrierOp(Pipe.ALL), InsertPoint.before(last))
