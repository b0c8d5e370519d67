"""The exact bytes that one executed access touches.

Three rows of 8 bytes at address 100, in a tile whose rows are 32 bytes apart:

    strided(memory, 100, 8, ((32, 3),)).spans() == [(100, 108), (132, 140), (164, 172)]
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from ptopass.target import Space
from ptopass.target.costs import CACHE_LINE_BYTES

Span = tuple[int, int]
Axes = tuple[tuple[int, int], ...]
"""A stride in bytes and a count for each axis."""

_MAX_SPANS = 1 << 13
"""A set of more pieces than this counts as everything between its ends."""


@dataclass(frozen=True, eq=False)
class Memory:
    """A local memory, a tile that has no address yet, or what lies behind one pointer argument."""

    space: Space
    name: str
    placed: bool = True
    argument: int = -1
    nbytes: int | None = None
    """Of a tile that has no address yet."""


class ByteSet(NamedTuple):
    """A run of bytes, repeated along each axis."""

    memory: Memory
    begin: int
    end: int
    run: int
    axes: Axes = ()

    @property
    def size(self) -> int:
        return self.run * prod(count for _, count in self.axes) if self.axes else self.run

    def spans(self) -> list[Span]:
        begin, run = self.begin, self.run
        return [(begin + at, begin + at + run) for at in _offsets(self.axes)] if run else []


def contiguous(memory: Memory, begin: int, size: int) -> ByteSet:
    return ByteSet(memory, begin, begin + size, size)


def cache_line(memory: Memory, address: int) -> ByteSet:
    return contiguous(memory, address - address % CACHE_LINE_BYTES, CACHE_LINE_BYTES)


def strided(memory: Memory, begin: int, run: int, axes: Axes) -> ByteSet:
    first, length, run, axes = _normalise(run, axes)
    return ByteSet(memory, begin + first, begin + first + length, run, axes)


def shared_bytes(a: ByteSet, b: ByteSet) -> Span | None:
    """The first range that two sets in one memory have in common."""
    if a.end <= b.begin or b.end <= a.begin:
        return None
    if not a.axes and not b.axes:
        return max(a.begin, b.begin), min(a.end, b.end)
    found = _first_shared(a.run, a.axes, b.run, b.axes, b.begin - a.begin)
    return found and (a.begin + found[0], a.begin + found[1])


def uncovered(spans: Iterable[Span], cover: Iterable[Span]) -> Span | None:
    """The first of the spans that the cover does not hold in full."""
    merged: list[Span] = []
    for begin, end in sorted(cover):
        if merged and begin <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((begin, end))
    at = 0
    for begin, end in sorted(spans):
        while at < len(merged) and merged[at][1] <= begin:
            at += 1
        if at == len(merged) or begin < merged[at][0] or end > merged[at][1]:
            return begin, end
    return None


@lru_cache(maxsize=1 << 12)
def _normalise(run: int, axes: Axes) -> tuple[int, int, int, Axes]:
    """The offset of the first byte, the distance to the end, the longest run, and the other axes, widest first."""
    if run <= 0 or any(count <= 0 for _, count in axes):
        return 0, 0, 0, ()
    first = sum(stride * (count - 1) for stride, count in axes if stride < 0)
    length = run + sum(abs(stride) * (count - 1) for stride, count in axes)
    rest = sorted(((abs(stride), count) for stride, count in axes if stride and count > 1), reverse=True)
    while rest and rest[-1][0] <= run:
        stride, count = rest.pop()
        run += stride * (count - 1)
    if prod(count for _, count in rest) > _MAX_SPANS:
        return first, length, length, ()
    return first, length, run, tuple(rest)


@lru_cache(maxsize=1 << 8)
def _offsets(axes: Axes) -> tuple[int, ...]:
    offsets = [0]
    for stride, count in axes:
        offsets = [at + stride * step for at in offsets for step in range(count)]
    return tuple(sorted(offsets))


@lru_cache(maxsize=1 << 14)
def _first_shared(run: int, axes: Axes, other_run: int, other_axes: Axes, distance: int) -> Span | None:
    mine, others = _offsets(axes), _offsets(other_axes)
    i = j = 0
    while i < len(mine) and j < len(others):
        begin, other_begin = mine[i], others[j] + distance
        if begin + run <= other_begin:
            i += 1
        elif other_begin + other_run <= begin:
            j += 1
        else:
            return max(begin, other_begin), min(begin + run, other_begin + other_run)
    return None
