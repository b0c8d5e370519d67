"""What a caller may choose about a compilation."""

from dataclasses import dataclass
from enum import StrEnum

from ptopass.target import EVENT_IDS, Arch

ARCHS = {"a2": Arch.A3, "a3": Arch.A3, "a2a3": Arch.A3, "a5": Arch.A5}
LEVELS = {"level1": 1, "level2": 2, "level3": 3}


class Sync(StrEnum):
    """How the pipes of a core come to be synchronised."""

    AUTO = "auto"
    """Insert flags in each function that has no sync of its own, and leave the others as written."""
    INSERT = "insert"
    """Insert what is missing in every function."""
    MUTEXES = "mutexes"
    """As INSERT, with A5's buffer ids in place of flags."""
    BARRIERS = "barriers"
    """Wait for every pipe before every op: slow, but a quick way to rule sync out as a cause."""
    NONE = "none"


@dataclass(frozen=True)
class Options:
    arch: Arch | None = None
    """None leaves the choice to the module's `pto.target_arch`, and failing that to A3."""
    level: int = 2
    """At level 3 the input gives every address; below it gives none."""
    plan_memory: bool = True
    optimize: int = 0
    sync: Sync = Sync.AUTO
    check: bool = True
    """Whether a race or hang found in a hand-synchronised function, which is left as written, is an error."""
    event_ids: int = EVENT_IDS
    strict_vector_barriers: bool = True
    """False leaves out the A3 vector barriers that ptoas leaves out."""
    annotate: bool = False
