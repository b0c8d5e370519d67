"""A random kernel while it is being drawn: its text so far, what is in scope, and the features that it may use.

Each kernel first draws its features, since a few features used densely find more than all used thinly.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import TypeVar

from tiles import DrawnTile
from writer import Index, Writer

from ptopass.target import Arch, Core, Space

T = TypeVar("T")

FEATURES = (
    "atomics",
    "branches",
    "calls",
    "carried tiles",
    "computed addresses",
    "dynamic shapes",
    "few ids",
    "fifo",
    "flags",
    "idioms",
    "loose ops",
    "narrow integers",
    "nests",
    "odd bounds",
    "overlap",
    "prefetch",
    "rings",
    "round trips",
    "samples",
    "scalars",
    "sections",
    "subviews",
    "tight memory",
    "while",
)
_ODDS = {"samples": 0.7, "idioms": 0.35, "nests": 0.35} | dict.fromkeys(
    ("atomics", "calls", "few ids", "fifo", "flags", "sections"), 0.15
)

Typed = DrawnTile | tuple[str, str]
"""A value and its type."""


@dataclass
class DrawnLoop:
    counter: str
    start: Index
    step: Index
    end: Index
    wrapping: dict[int, str] = field(default_factory=dict)
    """Counters in iter_args, by their period."""


class Draft:
    core: Core
    element: str

    def __init__(self, random: Random, arch: Arch, placed: bool, avoided: Collection[str] = ()) -> None:
        self.random, self.arch, self.placed = random, arch, placed
        self.out = Writer()
        self.features = {feature for feature in FEATURES if self.chance(_ODDS.get(feature, 0.45))}
        self.features.difference_update(avoided)
        self.budget = random.randint(1, self.pick(4, 8, 14))
        self.loops: list[DrawnLoop] = []
        self.indices = ["%n", "%m", "%k"]
        self.tiles: list[DrawnTile] = []
        """Those that a branch or a loop hands on."""
        self.periods: list[int] = []
        self.functions: dict[str, None] = {}
        """The others that the kernel needs."""
        self.allocated = Counter[Space]()
        self.has_negatives = self.in_section = False

    def chance(self, probability: float) -> bool:
        return self.random.random() > 1 - probability

    def may(self, feature: str, probability: float) -> bool:
        return feature in self.features and self.chance(probability)

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def pick_index(self, *options: Index) -> Index:
        return self.random.choice(options)

    @contextmanager
    def scope(self) -> Iterator[None]:
        indices, tiles = list(self.indices), list(self.tiles)
        yield
        self.indices, self.tiles = indices, tiles

    def op(self, name: str, sources: Sequence[Typed], destination: Typed, suffix: str = "") -> None:
        names, types = (", ".join(str(source[field]) for source in sources) for field in (0, 1))
        self.out.line(f"pto.{name} ins({names} : {types}) outs({destination[0]} : {destination[1]}){suffix}")
