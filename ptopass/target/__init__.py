"""What the compiler may assume about the chips."""

from ptopass.target.chip import (
    EVENT_IDS,
    LIBRARY_SCRATCH,
    PIPES,
    Arch,
    Core,
    Pipe,
    Space,
    alignment,
    capacity,
    has_barrier,
    has_flag,
    pipes_of,
    plannable,
    usable,
)

__all__ = [
    "EVENT_IDS",
    "LIBRARY_SCRATCH",
    "PIPES",
    "Arch",
    "Core",
    "Pipe",
    "Space",
    "alignment",
    "capacity",
    "has_barrier",
    "has_flag",
    "pipes_of",
    "plannable",
    "usable",
]
