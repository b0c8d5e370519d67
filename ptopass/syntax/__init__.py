"""Reads and writes `.pto` text."""

from xdsl.ir import Operation

from ptopass.syntax.parser import parse

__all__ = ["parse", "print_ir"]


def print_ir(module: Operation) -> str:
    """The module as text that parses back to the same module."""
    from ptopass.syntax import printer  # a compile to C++ never needs it

    return printer.print_ir(module)
