"""A compiler from .pto tile kernels to race-free pto-isa C++.

Names are imported on first use, so that a command which needs no compiler does not pay for xDSL.
"""

import importlib
from typing import TYPE_CHECKING

from ptopass.version import VERSION as __version__

if TYPE_CHECKING:
    from ptopass.api import Result, compile
    from ptopass.diagnostics import CompileError, CompileWarning, Location
    from ptopass.syntax import parse, print_ir
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'ptopass' has no attribute '{name}'")
        return getattr(importlib.import_module(f"ptopass.{_HOMES[name]}"), name)


__all__ = ["CompileError", "CompileWarning", "Location", "Result", "__version__", "compile", "parse", "print_ir"]
_HOMES = {
    "CompileError": "diagnostics",
    "CompileWarning": "diagnostics",
    "Location": "diagnostics",
    "Result": "api",
    "compile": "api",
    "parse": "syntax",
    "print_ir": "syntax",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
