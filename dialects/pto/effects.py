"""What an op does to memory and on which pipes. Sync insertion, -O2 and the checker know ops only through this."""

from enum import Enum, Flag, auto
from typing import NamedTuple

from xdsl.ir import SSAValue

from ptopass.target import Pipe


class Role(Enum):
    READ = "read"
    WRITE = "write"
    UPDATE = "update"
    """Read, then written."""
    SCRATCH = "scratch"
    """Written, with nothing of use left behind."""
    ATOMIC = "atomic"
    """Updated in a way that commutes with other atomic updates."""

    @property
    def reads(self) -> bool:
        return self is not Role.WRITE and self is not Role.SCRATCH

    @property
    def writes(self) -> bool:
        return self is not Role.READ


class Part(Enum):
    """Which bytes of the operand are touched."""

    VALID = auto()
    """Exactly a tile's valid region, or all of a view."""
    WHOLE = auto()
    """Exactly the physical tile."""
    ELEMENT = auto()
    """The element of a tile or pointer at offset `at[0]`."""
    WINDOW = auto()
    """The window of a tile at row and column `at` that has the valid extent of the tile `like`."""
    SOME = auto()
    """Any bytes of the physical tile, of the view, or behind the pointer; a write may leave others as they were."""


class Access(NamedTuple):
    value: SSAValue
    """A tile, a view or a pointer."""
    role: Role
    part: Part = Part.VALID
    at: tuple[SSAValue, ...] = ()
    like: SSAValue | None = None


class Remote(Flag):
    """How an op deals with other cores. Ops that do so keep their order."""

    NONE = 0
    ORDERED = auto()
    """Observable from outside, as a FIFO op, a remote copy or a print is."""
    ACQUIRES = auto()
    """After it, memory may hold what another core stored."""
    RELEASES = auto()
    """After it, another core may use memory, so earlier accesses must be complete as seen from the op's pipe."""


class Effects(NamedTuple):
    starts: tuple[Pipe, ...]
    """The pipes that must know of earlier conflicting work. The first is the op's own pipe."""
    ends: tuple[Pipe, ...]
    """The pipes on which its accesses may outlast the call. The op orders after `starts[0]` any that is not a start."""
    accesses: tuple[Access, ...] = ()
    """The destination comes first."""
    in_place: tuple[SSAValue, ...] = ()
    """The sources that may have the destination's address."""
    tied: SSAValue | None = None
    """The source that must have the destination's address, as the input accumulator must."""
    accumulates: bool = False
    """A matrix op that adds to its destination."""
    copies: bool = False
    """The destination becomes the source, the second access, byte for byte."""
    library_scratch: bool = False
    """It overwrites `target.LIBRARY_SCRATCH`."""
    inner_flags: tuple[tuple[Pipe, Pipe, int], ...] = ()
    """The source, sink and id of each flag that the library call sets and awaits."""
    drains: bool = False
    """It waits for every pipe before it starts."""
    cached: bool = False
    """It reaches global memory through the scalar data cache."""
    remote: Remote = Remote.NONE

    @property
    def pipe(self) -> Pipe:
        return self.starts[0]
