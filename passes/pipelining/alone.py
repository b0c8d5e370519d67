"""Runs one step of -O2 as a pass of its own, whatever the cost model would say."""

from collections.abc import Callable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.passes.pipelining.kernel import Kernel, LeftAlone, check_supported
from ptopass.passes.pipelining.rewrite import rewrite
from ptopass.passes.plan_memory import PlanMemory


def run_alone(module: ModuleOp, step: Callable[[Kernel], object]) -> None:
    """Tiles are renamed before the step and placed after it."""
    PlanMemory().apply(Context(), module)
    for function in pto.functions_of(module):
        try:
            kernel = Kernel(function) if check_supported(function) else None
        except LeftAlone:
            continue
        if kernel:
            step(kernel)
            for space in kernel.spaces():
                if not kernel.place(space):
                    raise error_at(function, f"the renamed tiles do not fit in {space} memory")
            rewrite(kernel)
