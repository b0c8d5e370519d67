"""The one cost model: modelled cycles, good for ranking schedules and not for predicting time.

The figures are pto-isa's for A3 and serve both architectures. It has two bandwidth tables that differ by up to 6.7x,
so every cost is given under both.
"""

from enum import IntEnum
from typing import NamedTuple

from ptopass.target.chip import Pipe, Space

ISSUE_CYCLES = 1
"""What the scalar pipe spends on dispatching any instruction."""

FLAG_CYCLES = 2
"""From a flag's being set to the waiting pipe's going on."""

_BYTES_PER_CYCLE_PER_GIB = 1.073741824 / 1.85
_REPEAT_BYTES = 256


class Table(IntEnum):
    FLAT = 0
    FITTED = 1


class Cost(NamedTuple):
    busy: float
    """Cycles for which the op occupies its pipe."""
    latency: float
    """Further cycles until its result can be used."""


# (GiB/s, start-up cycles) under the flat and the fitted table.
_GM_TO_VEC = ((100.9, 214), (247.16, 214))
_GM_TO_MAT = ((135, 67), (28.61, 67))
_VEC_OUT = ((188.46, 107), (28.19, 107))
_MAT_OUT = ((32, 107), (32, 107))
_ACC_OUT = ((70, 107), (41.25, 1216))
_ACC_TO_MAT = ((128, 20), (128, 20))
_MAT_TO_LEFT = ((441, 20), (441, 20))
_MAT_TO_RIGHT = ((220.5, 20), (220.5, 20))


def transfer(table: Table, pipe: Pipe, source: Space, destination: Space, nbytes: int) -> Cost:
    """A copy on MTE1, MTE2, MTE3 or FIX."""
    if pipe is Pipe.MTE2:
        path = _GM_TO_MAT if destination is Space.MAT else _GM_TO_VEC
    elif pipe is Pipe.MTE3:
        path = _MAT_OUT if source is Space.MAT else _VEC_OUT
    elif pipe is Pipe.FIX:
        path = _ACC_TO_MAT if destination is Space.MAT else _ACC_OUT
    else:
        path = _MAT_TO_RIGHT if destination is Space.RIGHT else _MAT_TO_LEFT
    gib_per_second, startup = path[table]
    return Cost(nbytes / (gib_per_second * _BYTES_PER_CYCLE_PER_GIB), startup)


def matmul(m: int, n: int, k: int, element_bits: int) -> Cost:
    boxes = -(-m // 16) * -(-n // 16) * -(-k * element_bits // 256)
    return Cost(boxes * (2 if element_bits == 32 else 1), 20)


def vector(nbytes: int) -> Cost:
    """Tile arithmetic whose largest operand has `nbytes`."""
    return Cost(2 * -(-nbytes // _REPEAT_BYTES), 25)


def scalar(nbytes: int) -> Cost:
    """Scalar work, which goes through a tile a word at a time."""
    return Cost(max(1, nbytes // 4), 0)
