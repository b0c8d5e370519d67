"""The definitions of the ops, a family to a file. Importing this registers them in `OPS`."""

from ptopass.dialects.pto.ops import fifo, first, memory, scalars, sync

__all__ = ["fifo", "first", "memory", "scalars", "sync"]
