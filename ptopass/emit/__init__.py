"""Prints a module as pto-isa C++."""

from ptopass.emit.module import emit_cpp

__all__ = ["emit_cpp"]
