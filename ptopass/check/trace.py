"""What a run leaves behind: the instructions that one core issues, in program order."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ptopass.check.footprint import Footprint
from ptopass.dialects.pto.effects import Effects, Role
from ptopass.target import Arch, Core, Pipe


class Trip(NamedTuple):
    loop: Operation
    number: int
    """Counted from 0."""


Trips = tuple[Trip, ...]
"""The loops around an instruction, outermost first."""


class Use(NamedTuple):
    """An access, less its bytes."""

    value: SSAValue | None
    """None for the library's scratch."""
    role: Role
    reads: bool
    writes: bool
    partial: bool
    """It may leave some of its bytes as they were."""

    @classmethod
    def of(cls, value: SSAValue | None, role: Role, partial: bool = False) -> "Use":
        return cls(value, role, role.reads, role.writes, partial and role is Role.WRITE)


class Work(NamedTuple):
    """An op that has effects."""

    op: Operation
    trips: Trips
    effects: Effects
    uses: tuple[Use, ...]
    footprints: list[Footprint]
    """One for each use."""
    wild: bool = False
    """Its view leaves the tensor, so these inputs say nothing about its accesses to global memory."""


class Verb(StrEnum):
    SET = "set_flag"
    WAIT = "wait_flag"
    BARRIER = "barrier"
    LOCK = "get_buf"
    UNLOCK = "rls_buf"


class Sync(NamedTuple):
    """A barrier or a mutex names its pipe twice."""

    op: Operation
    trips: Trips
    verb: Verb
    source: Pipe
    sink: Pipe
    id: int = 0


class Invalidate(NamedTuple):
    """The scalar cache is written back and dropped."""

    op: Operation
    trips: Trips
    line: Footprint | None
    """None for the whole cache."""


Step = Work | Sync | Invalidate


@dataclass
class Run:
    function: FuncOp
    arch: Arch
    core: Core | None
    """None when nothing tells."""
    arguments: dict[str, int | float] = field(default_factory=dict)
    """The scalar arguments that are used, by name."""
    loaded: list[tuple[Operation, int | float]] = field(default_factory=list)
    """The values made up for what it read from memory or asked of the chip."""
    steps: list[Step] = field(default_factory=list)
    executed: int = 0
    """About how many ops."""
    stopped: str = ""
    """Why it did not reach the return."""
