"""What an op does to memory and on which pipes. Sync insertion, -O2 and the checker know ops only through this."""

from enum import Enum, Flag, auto
from typing import NamedTuple

from xdsl.ir import SSAValue

from ptopass.dialects.pto.extents import Extent, Part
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

    __hash__ = object.__hash__  # that of `Enum` runs Python code

    def __init__(self, word: str) -> None:
        self.reads, self.writes = word not in ("write", "scratch"), word != "read"


class Access(NamedTuple):
    value: SSAValue
    """A tile, a view or a pointer."""
    role: Role
    may: Extent = Part.VALID
    """All the bytes that it may write, or whose values it may depend on. These order the op, and keep tiles away."""
    must: Extent = Part.NOTHING
    """The bytes that it surely overwrites. These alone end the life of what they held."""


def exactly(value: SSAValue, role: Role, extent: Extent = Part.VALID) -> Access:
    """An access that writes all that it may, if it writes."""
    return Access(value, role, extent, extent if role.writes else Part.NOTHING)


def somewhere_in(value: SSAValue, role: Role) -> Access:
    return Access(value, role, Part.SHAPE)


class Permit(Flag):
    """What `-O2` may do to an op. It does nothing that the op's definition does not permit."""

    NONE = 0
    RELOCATE = auto()
    """Give its tiles other addresses: nothing but their bytes ties them to each other or to another op."""
    REORDER = auto()
    """Let it pass any op whose accesses do not conflict with its own: it reads and changes no other state."""
    DROP = auto()
    """Leave it out if nothing reads what it writes."""
    REPEAT = auto()
    """Run it more or less often: equal operands give equal results, so it may be merged, hoisted or copied."""
    ALL = RELOCATE | REORDER | DROP | REPEAT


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
    """The sources that give the same result, bit for bit, whether or not the destination starts where they do.

    That must hold for every valid shape that can occur. Any other overlap of operands is left as it was written.
    """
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
    permits: Permit = Permit.NONE
    clobbers: tuple[SSAValue, ...] = ()
    """The sources that it is certain to overwrite before it has read them, if the destination starts where they do."""

    @property
    def pipe(self) -> Pipe:
        return self.starts[0]
