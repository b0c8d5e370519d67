"""Keeps the states along a long walk in linear space: each has a bit for every event, but neighbours differ in few."""

from __future__ import annotations

from functools import reduce
from itertools import islice
from operator import or_
from typing import NamedTuple, TypeAlias

from ptopass.analysis.program import Node
from ptopass.passes.sync.events import lowest

Finished = tuple[int, ...]
"""For each pipe, the events that happen before its next instruction."""
BATCH = 1024
MANY_EVENTS = 4096
"""With fewer, the states are small enough as they are."""


class _Column(NamedTuple):
    """One pipe's events in each state of a batch, as the bits from `shift` on in which they differ from `base`."""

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


Snapshot: TypeAlias = tuple[Finished | _Packed, int]
"""That, and how many events have been issued."""


def pack_latest(seen: dict[Node, Snapshot]) -> None:
    latest = list(islice(reversed(seen.items()), BATCH))
    states = {id(finished): finished for _, (finished, _) in latest if isinstance(finished, tuple)}
    columns = [_column(bits) for bits in zip(*states.values(), strict=True)]
    packed = {key: _Packed(columns, row) for row, key in enumerate(states)}
    seen.update({node: (packed.get(id(finished), finished), issued) for node, (finished, issued) in latest})


def _column(states: tuple[int, ...]) -> _Column:
    keys = list(map(id, states))
    base = states[-1]
    changes = {key: bits ^ base for key, bits in dict(zip(keys, states, strict=True)).items()}
    shift = lowest(reduce(or_, changes.values()))
    changes = {key: bits >> shift for key, bits in changes.items()}
    return _Column(base, shift, list(map(changes.__getitem__, keys)))
