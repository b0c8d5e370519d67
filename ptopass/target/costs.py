"""The one cost model: modelled cycles, good for ranking schedules and not for predicting time.

The figures are for A3, and serve A5 too. docs/figures.md says where they come from.
"""

from enum import IntEnum
from typing import NamedTuple

from ptopass.target.chip import Pipe, Space

REPEAT_BYTES = 256
"""What a vector instruction works on at a time."""

BANK_GROUP_BYTES, BANK_BYTES = 256, 1 << 16
"""A3's vector memory: a repeat takes half of its bank groups, and each group has a bank for each 64 KiB."""

CACHE_LINE_BYTES = 64
"""Of the scalar data cache."""

CACHED_OPS = 256
"""The tile ops that the instruction cache holds."""


class Case(IntEnum):
    ALONE = 0
    """One block on an idle chip, with its data in HBM."""
    BUSY = 1
    """All cores at work, with the uncertain costs at the dear end."""


class Cost(NamedTuple):
    busy: float
    """Cycles for which the op occupies its pipe."""
    latency: float = 0
    """Further cycles until its result can be used."""
    traffic: float = 0
    """Cycles that its bytes take of the core's share of the chip's bandwidth."""


class Overheads(NamedTuple):
    """In cycles."""

    issue: float
    """Of a tile op."""
    sync: float
    """Of issuing a set, a wait or a barrier."""
    flag: float
    """From a flag's being set to the waiting pipe's going on."""
    fetch: float
    """Of an op that is not in the instruction cache."""
    line: float
    """Of a scalar load that misses the data cache."""
    signal: float
    """Between the cube core and a vector core."""
    launch: float


OVERHEADS = {Case.ALONE: Overheads(4, 1, 8, 4, 400, 220, 0), Case.BUSY: Overheads(10, 2, 20, 20, 200, 500, 650)}


class _Route(NamedTuple):
    bytes_per_cycle: tuple[float, float]
    latency: tuple[float, float]
    """Both under each `Case`."""
    share: float = 0
    """The bytes a cycle that a busy chip leaves to one core; 0 within the core."""
    per_transfer: float = 0
    per_row: float = 0
    """The least cycles."""


_LOAD_VEC = _Route((58.6, 74), (420, 215), 68, 21, 2)
_LOAD_MAT = _Route((78.4, 78.4), (420, 420), 32, 21, 4.5)
_STORE_VEC = _Route((73, 73), (180, 140), 68, 21, 2)
_STORE_MAT = _Route((18.6, 18.6), (180, 140), 113, 21, 4.5)
_STORE_ACC = _Route((40.6, 118), (164, 164), 113, 80, 4.5)
_ACC_TO_VEC = _Route((118, 118), (164, 164), 0, 80)
_ACC_TO_MAT = _Route((74.3, 74.3), (20, 20))
_TO_LEFT = _Route((256, 256), (20, 20))
_TO_RIGHT = _Route((128, 128), (20, 20))


def transfer(case: Case, pipe: Pipe, source: Space, destination: Space, nbytes: int, rows: int = 0) -> Cost:
    """A copy on MTE1, MTE2, MTE3 or FIX. `rows` counts its pieces of global memory."""
    if pipe is Pipe.MTE2:
        route = _LOAD_MAT if destination is Space.MAT else _LOAD_VEC
    elif pipe is Pipe.MTE3:
        route = _STORE_MAT if source is Space.MAT else _STORE_VEC
    elif pipe is Pipe.FIX:
        route = _ACC_TO_MAT if destination is Space.MAT else _STORE_ACC if rows else _ACC_TO_VEC
    else:
        route = _TO_RIGHT if destination is Space.RIGHT else _TO_LEFT
    busy = max(nbytes / route.bytes_per_cycle[case], route.per_transfer, rows * route.per_row)
    return Cost(busy, route.latency[case], nbytes / route.share if case is Case.BUSY and rows and route.share else 0)


def matmul(m: int, n: int, k: int, element_bits: int) -> Cost:
    boxes = -(-m // 16) * -(-n // 16) * -(-k * element_bits // 256)
    return Cost(boxes * (2 if element_bits == 32 else 1), 20)


def vector(repeats: int, cycles_per_repeat: int = 2, more: int = 0) -> Cost:
    return Cost(max(3, repeats * cycles_per_repeat) + more, 33)


def in_different_banks(result: int, first: int, second: int) -> bool:
    """Whether A3 can read two sources and write a result at these addresses in one cycle."""
    in_other_groups = (first - second) % (2 * BANK_GROUP_BYTES) == BANK_GROUP_BYTES
    return in_other_groups and result // BANK_BYTES not in (first // BANK_BYTES, second // BANK_BYTES)


def scalar(space: Space | None, words: int = 1) -> Cost:
    """Scalar work on one element in a memory, or on a tile a word at a time."""
    return Cost(words if words > 1 or space is None else 3 if space is Space.GM else 11)
