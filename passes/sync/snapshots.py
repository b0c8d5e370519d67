"""Keeps the states along a long walk in linear space: each has a bit for every event, but neighbours differ in few."""

from __future__ import annotations

from functools import reduce
from itertools import islice
from operator import or_
from typing import NamedTuple, TypeAlias

from ptopass.analysis.program import Node
from ptopass.passes.sync.bits import lowest

Known = tuple[int, ...]
BATCH = 1024


class _Column(NamedTuple):
    """What one pipe knows in each state of a batch, as the bits from `shift` on in which that differs from `base`."""

    base: int
    shift: int
    changes: list[int]


class _Packed:
    __slots__ = ("columns", "row")

    def __init__(self, columns: list[_Column], row: int) -> None:
        self.columns, self.row = columns, row

    def __getitem__(self, pipe: int) -> int:
        base, shift, changes = self.columns[pipe]
        return base ^ changes[self.row] << shift


Snapshot: TypeAlias = tuple[Known | _Packed, int]
"""What the pipes know, and how many of the numbered instructions have been issued."""


def pack_latest(seen: dict[Node, Snapshot]) -> None:
    latest = list(islice(reversed(seen.items()), BATCH))
    states = {id(known): known for _, (known, _) in latest if isinstance(known, tuple)}
    columns = [_column(bits) for bits in zip(*states.values(), strict=True)]
    packed = {key: _Packed(columns, row) for row, key in enumerate(states)}
    seen.update({node: (packed.get(id(known), known), issued) for node, (known, issued) in latest})


def _column(states: tuple[int, ...]) -> _Column:
    keys = list(map(id, states))
    base = states[-1]
    changes = {key: bits ^ base for key, bits in dict(zip(keys, states, strict=True)).items()}
    shift = lowest(reduce(or_, changes.values()))
    changes = {key: bits >> shift for key, bits in changes.items()}
    return _Column(base, shift, list(map(changes.__getitem__, keys)))
