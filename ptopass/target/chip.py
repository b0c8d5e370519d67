"""Cores, pipes, flags and memories of Ascend A2/A3 and A5."""

from enum import IntEnum, StrEnum

KIB = 1024
EVENT_IDS = 8
"""Flag ids in each direction."""

LIBRARY_SCRATCH = (184 * KIB, 192 * KIB)
"""The bytes of A3's vector buffer that some pto-isa calls overwrite."""

CHAIN_BYTES = 4 * KIB
"""An A3 vector op that reads exactly the contiguous bytes another wrote needs no barrier from this size on."""

ACCUMULATE_BOXES = 10
"""Accumulating again into a tile of fewer 16x16 boxes than this needs a matrix barrier."""


class Arch(StrEnum):
    """A2 behaves as A3 does."""

    A3 = "a3"
    A5 = "a5"


class Core(StrEnum):
    CUBE = "cube"
    VECTOR = "vector"


class Pipe(IntEnum):
    S = 0
    V = 1
    M = 2
    MTE1 = 3
    MTE2 = 4
    MTE3 = 5
    FIX = 6
    ALL = 7


PIPES = tuple(pipe for pipe in Pipe if pipe is not Pipe.ALL)


class Space(StrEnum):
    VEC = "vec"
    MAT = "mat"
    LEFT = "left"
    RIGHT = "right"
    ACC = "acc"
    BIAS = "bias"
    SCALING = "scaling"
    GM = "gm"


_KIB_ON_A3_AND_A5 = {
    Space.VEC: (192, 256),
    Space.MAT: (512, 512),
    Space.LEFT: (64, 64),
    Space.RIGHT: (64, 64),
    Space.ACC: (128, 256),
    Space.BIAS: (1, 4),
    Space.SCALING: (2, 4),
}
_PIPES_OF = {
    Core.VECTOR: frozenset({Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE3}),
    Core.CUBE: frozenset({Pipe.S, Pipe.M, Pipe.MTE1, Pipe.MTE2, Pipe.MTE3, Pipe.FIX}),
}


def capacity(arch: Arch, space: Space) -> int:
    """The size of a local memory in bytes."""
    return _KIB_ON_A3_AND_A5[space][arch is Arch.A5] * KIB


def plannable(arch: Arch, space: Space) -> int:
    """The bytes that tiles are placed in, if they fit.

    Above them lie the library's scratch on A3, and on A5 what a launch for gathers and scatters takes.
    """
    return (216 if arch is Arch.A5 else 184) * KIB if space is Space.VEC else capacity(arch, space)


def usable(arch: Arch, space: Space) -> int:
    """The bytes for tiles that need more. The top 8 KiB of A5's vector buffer are the system's."""
    return capacity(arch, space) - (8 * KIB if arch is Arch.A5 and space is Space.VEC else 0)


def alignment(space: Space) -> int:
    return 512 if space in (Space.LEFT, Space.RIGHT, Space.ACC) else 32


def pipes_of(core: Core) -> frozenset[Pipe]:
    return _PIPES_OF[core]


def has_flag(core: Core, source: Pipe, sink: Pipe) -> bool:
    """Whether the core has flags from one pipe to the other."""
    ends = {source, sink}
    if len(ends) == 1 or not ends <= _PIPES_OF[core]:
        return False
    return core is Core.VECTOR or (Pipe.S not in ends and ends != {Pipe.M, Pipe.MTE3})


def has_barrier(arch: Arch, pipe: Pipe) -> bool:
    """Whether the pipe has a barrier. One that has none orders its own dependent ops."""
    return pipe is not Pipe.S and not (pipe is Pipe.V and arch is Arch.A5)
