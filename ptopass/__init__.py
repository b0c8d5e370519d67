"""A compiler from .pto tile kernels to race-free pto-isa C++.

Names are imported on first use, so that a command which needs no compiler does not pay for xDSL.
"""

import importlib
from typing import TYPE_CHECKING

from ptopass.version import VERSION as __version__

if TYPE_CHECKING:
    from ptopass.api import Result, compile
    from ptopass.checking import CheckResult, check
    from ptopass.diagnostics import CompileError, CompileWarning, Location
    from ptopass.estimation import Estimate, estimate
    from ptopass.execution.launcher import RunResult, run
    from ptopass.syntax import parse, print_ir
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'ptopass' has no attribute '{name}'")
        return getattr(importlib.import_module(f"ptopass.{_HOMES[name]}"), name)


__all__ = [
    "CheckResult",
    "CompileError",
    "CompileWarning",
    "Estimate",
    "Location",
    "Result",
    "RunResult",
    "__version__",
    "check",
    "compile",
    "estimate",
    "parse",
    "print_ir",
    "run",
]
_HOMES = {
    "CheckResult": "checking",
    "CompileError": "diagnostics",
    "CompileWarning": "diagnostics",
    "Estimate": "estimation",
    "Location": "diagnostics",
    "Result": "api",
    "RunResult": "execution.launcher",
    "check": "checking",
    "compile": "api",
    "estimate": "estimation",
    "parse": "syntax",
    "print_ir": "syntax",
    "run": "execution.launcher",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
