"""The values that a run gives to scalar arguments and loaded scalars."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from types import MappingProxyType
from typing import NamedTuple

_SMALL = tuple(range(10))
_SIZES = (0, 1, 2, 16, 17, 33, 64, 128, 256)
_SPARSE = (-1,) * 12 + (0, 1, 2)
"""Tables in memory mark their unused entries with -1. No argument is ever negative."""

BLOCKS, BLOCK, LANE = "block_num", "block_idx", "subblock_idx"
"""Pinning one of these says where the core is in its launch. PyPTO passes that in arguments whose names end so."""


class Inputs(NamedTuple):
    choices: Sequence[int]
    seed: int = 0
    pinned: Mapping[str, int | float] = MappingProxyType({})
    """Arguments by name."""
    same_tensor: tuple[int, ...] = ()
    """The numbers of pointer arguments that are given one tensor."""

    def draw(self, *key: int) -> int:
        """The same key gives the same value, in any process."""
        return self.choices[(hash((self.seed, *key)) >> 8) % len(self.choices)]

    def argument(self, name: str, number: int, is_boolean: bool) -> int | float:
        """Only the first block and lane are sure to have work."""
        value = max(self.draw(number), 0)
        if name.endswith("block_idx") and self.seed % 2 == 0:
            value = 0
        elif is_boolean or name.endswith("subblock_idx"):
            value %= 2
        elif name.endswith("block_num"):
            value = max(value, 1)
        if name.endswith(BLOCKS):
            value = int(self.pinned.get(BLOCKS, value))
        elif name.endswith(BLOCK) and not name.endswith(LANE) and BLOCKS in self.pinned:
            value = int(self.pinned.get(BLOCK, value % self.pinned[BLOCKS]))
        elif name.endswith(LANE):
            value = int(self.pinned.get(LANE, value))
        return self.pinned.get(name, value)


def is_place(name: str) -> bool:
    """Whether the argument is one that PyPTO's launch supplies."""
    return name.startswith("__pypto_spmd_") and name.endswith((BLOCKS, BLOCK))


def varied_inputs() -> Iterator[Inputs]:
    """Endless. The simplest come first, so that they are the witnesses."""
    yield from (Inputs((value,)) for value in (1, 2, 0, 3, 4, 5))
    for seed in count(1):
        if seed == 4:
            yield Inputs((17,))  # More iterations than any buffer has slots.
        if seed % 8 == 0:
            yield Inputs(_SPARSE, seed)
        yield Inputs((_SMALL[:3], _SMALL, _SMALL[:5], _SIZES, _SMALL)[(seed - 1) % 5], seed)
