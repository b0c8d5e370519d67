"""The access history, indexed to find those that conflict with a new task and are not yet ordered before it.

A grid gives the tasks near a region as bit masks, from which the new task's ancestors are struck out a block at a time.
The few that remain are compared exactly. Where the grid proposes too many that do not overlap, as when regions differ
widely in size, the search goes on in a tree. That costs more for each access, so it is only filled when it is asked.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from ptopass.analysis.regions import Region, overlaps
from ptopass.tasks.grid import Grid
from ptopass.tasks.order import Ancestors, TaskMasks, add_to, outside, remove_from
from ptopass.tasks.tree import RegionTree, search_trees

_MAX_GROUPS = 16  # Per buffer, since a search asks each in turn.
_FIRST_GRID = 8  # Tasks. The grid is fitted again whenever they have grown by this factor.
_SAMPLE = 64
_MISSES_PER_LOOKUP = 12  # About what a lookup in a tree costs.
_MAX_CREDIT = 1024


class TaskAccess(NamedTuple):
    """Bytes that a task reads or writes. Different buffers never overlap."""

    buffer: Hashable
    region: Region
    writes: bool


class _AccessGroup:
    """The reads, or the writes, of one buffer that have the same strides. The group without strides can hold any."""

    __slots__ = ("_grid", "_in_tree", "_refit_at", "_tasks", "_tree", "regions", "strides")

    def __init__(self, strides: tuple[int, ...]) -> None:
        self.strides = strides
        self.regions: dict[int, tuple[Region, ...]] = {}  # By task, in submission order.
        self._tasks: TaskMasks = {}
        self._grid: Grid | None = None
        self._refit_at = _FIRST_GRID
        self._tree: RegionTree | None = None
        self._in_tree = -1  # The latest task that the tree has.

    def record(self, task: int, region: Region) -> None:
        self.regions[task] = (*self.regions.get(task, ()), region)
        add_to(self._tasks, task)
        if len(self.regions) >= self._refit_at:
            self._refit_at *= _FIRST_GRID
            self._fit_grid()
        elif self._grid:
            self._grid.add(task, region)

    def forget(self, task: int) -> None:
        remove_from(self._tasks, task)
        for region in self.regions.pop(task, ()):
            if self._grid:
                self._grid.remove(task, region)

    def near(self, region: Region) -> list[TaskMasks]:
        cells = self._grid.near(region) if self._grid else None
        return [self._tasks] if cells is None else cells

    def tree(self) -> RegionTree:
        for task in sorted(takewhile(self._in_tree.__lt__, reversed(self.regions))):
            for region in self.regions[task]:
                if self._tree:
                    self._tree.record(task, region)
                else:
                    self._tree = RegionTree(task, region, self.strides)
            self._in_tree = task
        assert self._tree
        return self._tree

    def _fit_grid(self) -> None:
        sample = [regions[0] for regions in islice(reversed(self.regions.values()), _SAMPLE)]
        if len(set(sample)) == 1 and not self._grid and len(self.regions) <= _SAMPLE:
            return  # A buffer that is always used whole needs none.
        self._grid = Grid(sample, self.strides)
        for task, regions in self.regions.items():
            for region in regions:
                self._grid.add(task, region)


Suspect = tuple[_AccessGroup, Region]


class TaskHistory:
    def __init__(self) -> None:
        self._reads: dict[Hashable, list[_AccessGroup]] = {}
        self._writes: dict[Hashable, list[_AccessGroup]] = {}

    def record(self, task: int, accesses: Iterable[TaskAccess]) -> None:
        for buffer, region, writes in accesses:
            if region.run:
                groups = (self._writes if writes else self._reads).setdefault(buffer, [])
                strides = tuple([stride for _, stride in region.dims]) if region.dims else ()
                if len(groups) >= _MAX_GROUPS and all(group.strides != strides for group in groups):
                    strides = ()
                for group in groups:
                    if group.strides == strides:
                        break
                else:
                    groups.append(group := _AccessGroup(strides))
                group.record(task, region)

    def forget(self, task: int, accesses: Iterable[TaskAccess]) -> None:
        """`accesses` are all that were recorded for the task."""
        for buffer, _, writes in accesses:
            table = self._writes if writes else self._reads
            groups = table.pop(buffer, [])
            for group in groups:
                group.forget(task)
            if groups := [group for group in groups if group.regions]:
                table[buffer] = groups

    def suspects(self, accesses: Iterable[TaskAccess]) -> list[Suspect]:
        """Where a search for conflicts with `accesses` begins."""
        return [
            (group, region)
            for buffer, region, writes in accesses
            if region.run
            for table in ((self._writes, self._reads) if writes else (self._writes,))
            for group in table.get(buffer, ())
        ]


class ConflictSearch:
    """Chooses between grids and trees by how well the grids have done lately."""

    def __init__(self) -> None:
        self._credit = _MAX_CREDIT  # How many more tasks the grids may propose in vain.

    def unordered(self, suspects: Sequence[Suspect], ancestors: Ancestors) -> Iterator[int]:
        """Each conflicting task that is not in `ancestors`, latest first. `ancestors` may grow between two of them."""
        below = ancestors.task
        self._credit = min(self._credit + _MISSES_PER_LOOKUP * len(suspects), _MAX_CREDIT)
        if self._credit > 0:
            for below in outside([cell for group, region in suspects for cell in group.near(region)], ancestors):
                if _conflicts(below, suspects):
                    yield below
                    continue
                self._credit -= 1
                if self._credit <= 0:
                    self._credit = -_MAX_CREDIT
                    break
            else:
                return
        for task in search_trees([(group.tree(), region) for group, region in suspects], ancestors, below):
            if any(task in group.regions for group, _ in suspects):  # A tree keeps the tasks that were forgotten.
                yield task


def _conflicts(task: int, suspects: Sequence[Suspect]) -> bool:
    for group, region in suspects:
        for other in group.regions.get(task, ()):
            if other == region or overlaps(other, region):
                return True
    return False
