"""What a run leaves behind: the instructions that one core issues, in program order."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ptopass.dialects.pto.effects import Effects, Role
from ptopass.machine.byte_sets import ByteSet
from ptopass.target import Arch, Core, Pipe


class Iteration(NamedTuple):
    loop: Operation
    number: int
    """Counted from 0."""


Iterations = tuple[Iteration, ...]
"""The loops around an instruction, outermost first."""


class TracedAccess(NamedTuple):
    """An access, less its bytes."""

    value: SSAValue | None
    """None for the library's scratch."""
    role: Role
    reads: bool
    writes: bool

    @classmethod
    def of(cls, value: SSAValue | None, role: Role) -> "TracedAccess":
        return cls(value, role, role.reads, role.writes)


class Work(NamedTuple):
    """An op that has effects."""

    op: Operation
    iterations: Iterations
    effects: Effects
    accesses: tuple[TracedAccess, ...]
    touched: list[ByteSet]
    """The bytes that each access may touch."""
    wild: bool = False
    """Its view leaves the tensor, so these inputs say nothing about its accesses to global memory."""


class Verb(StrEnum):
    SET = "set_flag"
    WAIT = "wait_flag"
    BARRIER = "barrier"
    LOCK = "get_buf"
    UNLOCK = "rls_buf"


class SyncInstruction(NamedTuple):
    """A barrier or a mutex names its pipe twice."""

    op: Operation
    iterations: Iterations
    verb: Verb
    source: Pipe
    sink: Pipe
    id: int = 0

    @property
    def key(self) -> tuple[Pipe, Pipe, int] | int:
        """What a set shares with its wait, or a release with the next to take the mutex."""
        return self.id if self.verb in (Verb.LOCK, Verb.UNLOCK) else (self.source, self.sink, self.id)


class Invalidate(NamedTuple):
    """The scalar cache is written back and dropped."""

    op: Operation
    iterations: Iterations
    line: ByteSet | None
    """None for the whole cache."""


Issued = Work | SyncInstruction | Invalidate


class Message(NamedTuple):
    """A tile, a slot's credit or a signal from another core of the block."""

    core: int
    instruction: int
    """The numbers of the core and of the instruction that sent it."""


@dataclass
class Run:
    function: FuncOp
    arch: Arch
    core: Core | None
    """None when nothing tells."""
    arguments: dict[str, int | float] = field(default_factory=dict)
    """The scalar arguments that are used, by name."""
    same_tensors: dict[str, str] = field(default_factory=dict)
    """The pointer arguments that were given an earlier one's tensor, and that one."""
    loaded: list[tuple[Operation, int | float]] = field(default_factory=list)
    """The values made up for what it read from memory or asked of the chip."""
    instructions: list[Issued] = field(default_factory=list)
    executed: int = 0
    """About how many ops."""
    stopped: str = ""
    """Why it did not reach the return."""
    stopped_at: Operation | None = None
    failed_assertion: Operation | None = None
    """If there is one, the inputs are not the kernel's business."""
    number: int | None = None
    """Among several cores that run together: 0 for the cube core, then 1 and 2."""
    received: dict[int, list[Message]] = field(default_factory=dict)
    """What each instruction, by its number, waited for."""
    waits_at: Operation | None = None
    """The op at which it waits for another core."""
