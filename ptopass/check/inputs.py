"""The values that a run gives to scalar arguments and loaded scalars."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, cycle
from types import MappingProxyType
from typing import NamedTuple

_SMALL = tuple(range(10))
_SIZES = (0, 1, 2, 16, 17, 33, 64, 128, 256)


class Inputs(NamedTuple):
    choices: Sequence[int]
    seed: int = 0
    pinned: Mapping[str, int | float] = MappingProxyType({})
    """Arguments by name."""

    def draw(self, *key: int) -> int:
        """The same key gives the same value, in any process."""
        return self.choices[(hash((self.seed, *key)) >> 8) % len(self.choices)]


def varied_inputs() -> Iterator[Inputs]:
    """Endless. The simplest come first, so that they are the witnesses."""
    yield from (Inputs((value,)) for value in (1, 2, 0, 3, 4, 5))
    for seed in count(1):
        if seed == 4:
            yield Inputs((17,))  # More trips than any buffer has slots.
        yield Inputs((_SMALL[:3], _SMALL, _SMALL[:5], _SIZES, _SMALL)[(seed - 1) % 5], seed)


def inputs_around(constants: Sequence[int]) -> Iterator[Inputs]:
    """Endless. These are likely to turn a branch that compares with the constants."""
    near = list(dict.fromkeys(max(0, constant + offset) for offset in (0, 1, -1) for constant in constants))
    for seed, value in enumerate(cycle(near or _SIZES)):
        if seed < len(near):
            yield Inputs((value,))
        yield Inputs((value, seed % 2, *(near if seed % 3 == 2 else ())), seed)
