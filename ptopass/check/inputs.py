"""The values that a run gives to scalar arguments and loaded scalars."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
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


def varied_inputs(constants: Sequence[int] = ()) -> Iterator[Inputs]:
    """Endless. The simplest come first, so that they are the witnesses; later ones lie around the given constants."""
    yield from (Inputs((value,)) for value in (1, 2, 0, 3, 4, 5))
    near = sorted({max(0, constant + offset) for constant in constants for offset in (-1, 0, 1)}) or _SIZES
    for seed in count(1):
        if seed == 4:
            yield Inputs((17,))  # More trips than any buffer has slots.
        yield Inputs((_SMALL[:3], _SMALL, _SMALL[:5], _SIZES, _SMALL, (*near, *_SMALL[:3]))[(seed - 1) % 6], seed)
