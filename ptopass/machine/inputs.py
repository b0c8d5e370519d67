"""The values that a run gives to scalar arguments and loaded scalars."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from types import MappingProxyType
from typing import NamedTuple

_SMALL = tuple(range(10))
_SIZES = (0, 1, 2, 16, 17, 33, 64, 128, 256)
_SPARSE = (-1,) * 12 + (0, 1, 2)
"""Tables in memory mark their unused entries with -1. No argument is ever negative."""

BLOCKS, BLOCK, LANE = "the count of blocks", "the block", "the lane"
"""Pinning one of these, which no argument can be called, says where the core is in its launch."""
_PLACES = {"__pypto_spmd_subblock_idx": LANE, "__pypto_spmd_block_idx": BLOCK, "__pypto_spmd_block_num": BLOCKS}


class Inputs(NamedTuple):
    choices: Sequence[int]
    seed: int = 0
    pinned: Mapping[str, int | float] = MappingProxyType({})
    """Arguments by name. Pointers that are pinned to the same number are given one tensor."""
    fresh_tiles: bool = False
    """Whether an `alloc_tile` without an address gives other memory each time, as it does before tiles are rotated."""

    def draw(self, *key: int) -> int:
        """The same key gives the same value, in any process."""
        return self.choices[(hash((self.seed, *key)) >> 8) % len(self.choices)]

    def argument(self, name: str, number: int, is_boolean: bool) -> int | float:
        """Only the first block and lane are sure to have work."""
        value, place = max(self.draw(number), 0), place_of(name)
        if place in (BLOCK, LANE) and self.seed % 2 == 0:
            value = 0
        elif is_boolean or place == LANE:
            value %= 2
        elif place == BLOCKS:
            value = max(value, 1)
        elif place == BLOCK and BLOCKS in self.pinned:
            value %= int(self.pinned[BLOCKS])
        return self.pinned.get(name, self.pinned.get(place, value))


def place_of(name: str) -> str:
    """PyPTO passes a core its place in arguments such as `__pypto_spmd_block_idx`. Empty for any other."""
    return _PLACES.get(name, "")


def same_tensors(pointers: Iterable[str], pinned: Mapping[str, int | float]) -> dict[str, str]:
    """For each pointer argument that is the same tensor as an earlier one, the first of those."""
    firsts: dict[int | float, str] = {}
    found = {name: firsts.setdefault(pinned[name], name) for name in pointers if name in pinned}
    return {name: first for name, first in found.items() if name != first}


def varied_inputs() -> Iterator[Inputs]:
    """Endless. The simplest come first, so that they are the witnesses."""
    yield from (Inputs((value,)) for value in (1, 2, 0, 3, 4, 5))
    for seed in count(1):
        if seed == 4:
            yield Inputs((17,))  # More iterations than any buffer has slots.
        if seed % 8 == 0:
            yield Inputs(_SPARSE, seed)
        yield Inputs((_SMALL[:3], _SMALL, _SMALL[:5], _SIZES, _SMALL)[(seed - 1) % 5], seed)
