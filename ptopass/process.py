"""Whether ptopass is a guest in someone's program, or has the process to itself."""

is_own = False
"""Set by a command before it imports xDSL."""
