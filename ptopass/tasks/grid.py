"""A grid over a buffer, which tells in constant time which tasks touched bytes near a region.

One axis is the address, and each other is the address modulo a stride, so the cells of a matrix are its tiles. A cell
is as large as a typical region. It may name tasks that do not overlap the region, but it leaves none out.
"""

from collections.abc import Sequence
from statistics import median_low

from ptopass.analysis.regions import Region
from ptopass.tasks.order import TaskMasks, add_to, remove_from

_MAX_CELLS = 36  # For one region.


def phase(region: Region, stride: int) -> tuple[int, int]:
    """A range that holds every byte of `region`, give or take a multiple of `stride`."""
    low = region.start % stride
    high = low + region.run
    for repeats, step in region.dims:
        high += (repeats - 1) * (step % stride)
    return low, high


class Grid:
    __slots__ = ("_axes", "_cells", "_height", "_large", "_origin")

    def __init__(self, sample: Sequence[Region], strides: Sequence[int]) -> None:
        self._origin = sample[0].start  # Equal tiles then lie in one cell each.
        self._height = median_low(region.end - region.start for region in sample)
        self._axes = []  # Each stride, and how many cells it is cut into.
        for stride in strides:
            width = median_low(high - low for low, high in (phase(region, stride) for region in sample))
            self._axes.append((stride, max(1, stride // width)))
        self._cells: dict[int, TaskMasks] = {}
        self._large: TaskMasks = {}  # The tasks of regions that lie in too many cells.

    def add(self, task: int, region: Region) -> None:
        cells = self._cells_of(region)
        if not cells:
            add_to(self._large, task)
        for cell in cells:
            add_to(self._cells.setdefault(cell, {}), task)

    def remove(self, task: int, region: Region) -> None:
        cells = self._cells_of(region)
        if not cells:
            remove_from(self._large, task)
        for cell in cells:
            remove_from(self._cells[cell], task)

    def near(self, region: Region) -> list[TaskMasks] | None:
        """Sets that hold every task which overlaps `region`, or None if it is too large to look up."""
        cells = self._cells_of(region)
        if not cells:
            return None
        return [*filter(None, (self._large, *map(self._cells.get, cells)))]

    def _cells_of(self, region: Region) -> Sequence[int]:
        """Empty if they are too many."""
        origin = self._origin
        first, last = (region.start - origin) // self._height, (region.end - 1 - origin) // self._height
        if last - first >= _MAX_CELLS:
            return ()
        cells: Sequence[int] = range(first, last + 1)
        for stride, parts in self._axes:
            low, high = phase(region, stride)
            first, last = (low - origin) * parts // stride, (high - 1 - origin) * parts // stride
            across = min(last - first + 1, parts)
            if across * len(cells) > _MAX_CELLS:
                return ()
            cells = [cell * parts + part % parts for cell in cells for part in range(first, first + across)]
        return cells
