"""What the checker can find."""

from enum import StrEnum
from typing import NamedTuple

from ptopass.machine.byte_sets import Span
from ptopass.machine.trace import Issued, TracedAccess
from ptopass.target import Pipe


class FindingKind(StrEnum):
    RACE = "race"
    MISSING_BARRIER = "missing barrier"
    HANG = "hang"
    DOUBLE_SET = "double set"
    LEFT_SET = "left set"
    ILLEGAL = "illegal sync"
    LIBRARY_CLASH = "library clash"
    UNFINISHED = "unfinished store"
    STALE_CACHE = "stale cache"
    OUT_OF_RANGE = "out of range"
    EARLY_REUSE = "early reuse"
    """Whether this is a fault is an open question about the hardware."""


class Clash(NamedTuple):
    """Two accesses to the same bytes, each by its number in its instruction."""

    earlier: int
    later: int
    shared: Span


class Finding(NamedTuple):
    kind: FindingKind
    instruction: Issued | None
    """None at the return."""
    earlier: Issued | None = None
    source: Pipe = Pipe.ALL
    sink: Pipe = Pipe.ALL
    """The order that is lacking runs from the source to the sink."""
    clash: Clash | None = None


def hazard(earlier: TracedAccess, later: TracedAccess) -> str:
    first, second = ("write" if access.writes else "read" for access in (earlier, later))
    return f"{'read' if earlier.writes and later.reads else second} after {first}"
