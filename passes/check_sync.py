"""Refuses a hand-synchronised function in which the checker witnesses a race or a hang."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import BarrierOp, FlagOp, MutexOp, arch_of, core_of, effects_of, ops_in
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.target import Pipe

if TYPE_CHECKING:
    from ptopass.machine.interpreter import Interpreter

_WAYS_OUT = "--enable-insert-sync adds missing sync; --no-check compiles the function as it is"


def has_own_sync(op: Operation) -> bool:
    """Leaving aside what -O2 has kept as written beside a version of its own."""
    found = [inner for inner in ops_in(op) if isinstance(inner, FlagOp | MutexOp)]
    kept = (
        [inner.regions[0] for inner in ops_in(op) if inner.regions and SAME_TENSORS in inner.attributes]
        if found
        else []
    )
    return any(not any(arm.is_ancestor(inner) for arm in kept) for inner in found)


def _is_judged(function: FuncOp) -> bool:
    """One that is for no particular core and does no work is a helper, whose flags may pair up with a caller's."""
    arch = arch_of(function)
    return has_own_sync(function) and bool(core_of(function) or any(effects_of(op, arch) for op in ops_in(function)))


@dataclass(frozen=True)
class CheckSync(ModulePass):
    """Refuse a hand-synchronised function that races or hangs on some input."""

    name = "check-sync"

    may_drain: bool = True
    """Whether to add the barriers that kernels often leave out: after the last store, and in a large vector chain."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not has_own_sync(op):
            return
        from ptopass.machine.interpreter import Interpreter, interpreters_of

        for kernel in interpreters_of(op):
            mended: set[Operation] = set()
            while _is_judged(kernel.function):
                barriers = {at: pipe for at, pipe in _tolerated_faults(kernel).items() if at not in mended}
                if not (barriers and self.may_drain):
                    break
                for at, pipe in barriers.items():
                    Rewriter.insert_op(BarrierOp(pipe), InsertPoint.before(at))
                mended.update(barriers)
                kernel = Interpreter(kernel.function, kernel.core)  # One fault may have hidden another.


def _tolerated_faults(kernel: "Interpreter") -> dict[Operation, Pipe]:
    """The barrier that each needs, by the op that it goes before. Any other fault is an error."""
    from ptopass.machine.explore import QUICK, explore
    from ptopass.machine.races import is_vector_chain
    from ptopass.machine.trace import Work
    from ptopass.report.describe import describe

    barriers: dict[Operation, Pipe] = {}
    for witness in explore(kernel, {}, QUICK).faults:
        _, later, earlier, source, sink, clash = witness.finding
        fault = describe(witness)
        if later is None:  # Kernels that the host launches often return during a store.
            barriers[fault.op] = Pipe.ALL
        elif (
            source is sink is Pipe.V
            and isinstance(earlier, Work)
            and isinstance(later, Work)
            and clash
            and is_vector_chain(earlier, later, later.touched[clash.later])
        ):
            barriers[fault.op] = Pipe.V
        else:
            error = fault.error()
            raise CompileError(error.message, error.location, [*error.notes, _WAYS_OUT])
    return barriers
