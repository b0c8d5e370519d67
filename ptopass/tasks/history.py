"""The access history, indexed to find those that conflict with a new task and are not yet ordered before it.

Nothing is forgotten when a write covers it: a graph with missing edges may leave any old access unordered. Instead,
the distinct regions of a buffer are the leaves of a B-tree by position, and each node knows where its regions lie and
which tasks touched them. A search skips a node whose bytes lie elsewhere, or whose tasks are all ancestors already.

Tasks 0 to 99 each write one row of x, and task 100 reads row 7. Its search goes down one path, to the leaf of task 7.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from ptopass.analysis.regions import Region, overlaps
from ptopass.tasks.order import Ancestors, TaskSet

_FAN_OUT = 10
_KEY_AXES = 4
_MAX_TREES = 16  # Per buffer, since a search asks each in turn.
_NO_PHASES: list[tuple[int, int]] = []
_Key = tuple[int, Region]
_key = attrgetter("key")


class TaskAccess(NamedTuple):
    """Bytes that a task reads or writes. Different buffers never overlap."""

    buffer: Hashable
    region: Region
    writes: bool


class _Node(TaskSet):
    """The tasks that touched `region` (a leaf), or any region under the node.

    Slices of columns all have much the same hull, so a node also bounds its bytes modulo each stride, in `phases`.
    """

    __slots__ = ("children", "end", "key", "phases", "region", "start")

    def __init__(self, task: int, region: Region, key: _Key, strides: Sequence[int]) -> None:
        super().__init__(task)
        self.region = region
        self.key = key  # The least of its leaves.
        self.start, self.end = region.start, region.end
        self.phases = [_phase(region, stride) for stride in strides] if strides else _NO_PHASES
        self.children: list[_Node] | None = None

    def enclose(self, other: "_Node") -> None:
        if other.key < self.key:
            self.key = other.key
        if other.start < self.start:
            self.start = other.start
        if other.end > self.end:
            self.end = other.end
        for axis, (low, high) in enumerate(other.phases):
            least, most = self.phases[axis]
            if low < least or high > most:
                self.phases[axis] = min(low, least), max(high, most)


def _parent(children: list[_Node]) -> _Node:
    node = _Node(-1, children[0].region, children[0].key, ())
    node.phases = children[0].phases.copy()
    node.children = children
    for child in children:
        node.enclose(child)
    node.become_union(children)
    return node


def _phase(region: Region, stride: int) -> tuple[int, int]:
    """A range that holds every byte of `region`, give or take a multiple of `stride`."""
    low = region.start % stride
    high = low + region.run
    for repeats, step in region.dims:
        high += (repeats - 1) * (step % stride)
    return low, high


class _Tree:
    """The regions of one buffer that have the same strides. The tree without strides can hold any region."""

    __slots__ = ("first", "root", "strides")

    def __init__(self, task: int, region: Region, strides: tuple[int, ...]) -> None:
        self.first = region
        self.strides = strides
        self.root = _Node(task, region, self._key_of(region), strides)

    def record(self, task: int, region: Region) -> None:
        node = self.root
        if node.children is None:
            if node.region == region:
                return node.add(task)
            node = self.root = _parent([node])
        key = self._key_of(region)
        path = []
        while node.children:
            node.add(task)
            position = bisect_right(node.children, key, key=_key)
            path.append((node, node.children, position))
            node = node.children[max(position - 1, 0)]
        if node.region == region:
            return node.add(task)
        leaf = _Node(task, region, key, self.strides)
        path[-1][1].insert(position, leaf)
        halves = None
        for node, children, position in reversed(path):
            node.enclose(leaf)
            if halves:
                children[max(position - 1, 0) : max(position, 1)] = halves
            full = len(children) > _FAN_OUT
            halves = [_parent(children[: _FAN_OUT // 2]), _parent(children[_FAN_OUT // 2 :])] if full else None
        if halves:
            self.root = _parent(halves)

    def _key_of(self, region: Region) -> _Key:
        """Z-order, in units of the first region's size, keeps regions that are close on every axis together."""
        if not self.strides:
            return region.start, region
        rest, coordinates = region.start, []
        for repeats, stride in self.first.dims[:_KEY_AXES]:
            index, rest = divmod(rest, stride)
            coordinates.append(index // repeats)
        coordinates.append(rest // self.first.run)
        z_order = 0
        for coordinate in coordinates:
            # Reading binary digits in a larger base spreads them out.
            z_order = z_order * 2 + int(f"{coordinate:b}", 1 << len(coordinates))
        return z_order, region


class _Lookup:
    """A region to look for in a tree."""

    __slots__ = ("end", "phases", "region")

    def __init__(self, region: Region, tree: _Tree) -> None:
        self.region = region
        self.end = region.end
        self.phases = [(stride, *_phase(region, stride)) for stride in tree.strides]

    def near(self, nodes: list[_Node]) -> list[_Node]:
        """Those whose bounds the region overlaps."""
        for axis, (stride, low, high) in enumerate(self.phases):
            last, slack = high - 1, high - low - 1
            nodes = [
                node
                for node in nodes
                if (last - (bounds := node.phases[axis])[0]) % stride < bounds[1] - bounds[0] + slack
            ]
        start, end = self.region.start, self.end
        return [node for node in nodes if start < node.end and node.start < end]


Suspect = tuple[_Tree, Region]


class TaskHistory:
    def __init__(self) -> None:
        self._reads: dict[Hashable, list[_Tree]] = {}
        self._writes: dict[Hashable, list[_Tree]] = {}

    def record(self, task: int, accesses: Iterable[TaskAccess]) -> None:
        for buffer, region, writes in accesses:
            if region.run:
                trees = (self._writes if writes else self._reads).setdefault(buffer, [])
                strides = tuple([stride for _, stride in region.dims]) if region.dims else ()
                if len(trees) >= _MAX_TREES and all(tree.strides != strides for tree in trees):
                    strides = ()
                for tree in trees:
                    if tree.strides == strides:
                        tree.record(task, region)
                        break
                else:
                    trees.append(_Tree(task, region, strides))

    def suspects(self, accesses: Iterable[TaskAccess]) -> Iterator[Suspect]:
        """Where a search for conflicts with `accesses` begins."""
        for buffer, region, writes in accesses:
            for table in (self._writes, self._reads) if writes else (self._writes,):
                for tree in table.get(buffer, ()):
                    yield tree, region


def unordered(suspects: Iterable[Suspect], ancestors: Ancestors) -> Iterator[int]:
    """Each conflicting task that is not in `ancestors`, latest first. `ancestors` may grow between two of them."""
    queue: list[tuple[int, int, _Node, _Lookup]] = []
    tickets = count(0, -1)
    below = ancestors.task

    def enqueue(node: _Node, search: _Lookup) -> None:
        task = node.latest_outside(ancestors, below)
        if task >= 0:
            heappush(queue, (-task, next(tickets), node, search))

    for tree, region in suspects:
        if (task := tree.root.latest_outside(ancestors, below)) >= 0:
            heappush(queue, (-task, next(tickets), tree.root, _Lookup(region, tree)))
    while queue:
        task, _, node, search = heappop(queue)
        task = -task
        if task >= below or task in ancestors:
            enqueue(node, search)
        elif node.children:
            for child in search.near(node.children):
                enqueue(child, search)
        elif overlaps(node.region, search.region):
            below = task
            yield task
            enqueue(node, search)
