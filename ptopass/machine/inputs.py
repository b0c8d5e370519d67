"""The values that a run gives to scalar arguments and loaded scalars."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from types import MappingProxyType
from typing import NamedTuple

_SMALL = tuple(range(10))
_SIZES = (0, 1, 2, 16, 17, 33, 64, 128, 256)
_SPARSE = (-1,) * 12 + (0, 1, 2)
"""Tables in memory mark their unused entries with -1. No argument is ever negative."""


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
        """PyPTO passes a core its place by name, and only the first block and lane are sure to have work."""
        value = max(self.draw(number), 0)
        if name.endswith("block_idx") and self.seed % 2 == 0:
            value = 0
        elif is_boolean or name.endswith("subblock_idx"):
            value %= 2
        elif name.endswith("block_num"):
            value = max(value, 1)
        return self.pinned.get(name, value)


def varied_inputs() -> Iterator[Inputs]:
    """Endless. The simplest come first, so that they are the witnesses."""
    yield from (Inputs((value,)) for value in (1, 2, 0, 3, 4, 5))
    for seed in count(1):
        if seed == 4:
            yield Inputs((17,))  # More iterations than any buffer has slots.
        if seed % 8 == 0:
            yield Inputs(_SPARSE, seed)
        yield Inputs((_SMALL[:3], _SMALL, _SMALL[:5], _SIZES, _SMALL)[(seed - 1) % 5], seed)
