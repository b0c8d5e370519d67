"""Every access so far, indexed to find those that conflict with a new task and are not yet ordered before it.

Nothing is forgotten when a write covers it: a graph with missing edges may leave any old access unordered. Instead,
the distinct regions of a buffer are the leaves of a B-tree by address, and each node knows where its regions lie and
which tasks touched them. A search skips a node whose bytes lie elsewhere, or whose tasks are all ancestors already.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from ptopass.analysis.regions import Region, overlaps
from ptopass.tasks.order import Ancestors, TaskSet

_FAN_OUT = 16
_first_region = attrgetter("region")


class Access(NamedTuple):
    """Bytes that a task reads or writes. Different buffers never overlap."""

    buffer: Hashable
    region: Region
    writes: bool


class _Node(TaskSet):
    """The tasks that touched one region (a leaf), or any region under the node; then `region` is the first of those.

    Slices of columns all have much the same hull, so besides `end` the node bounds its bytes modulo each stride.
    """

    __slots__ = ("children", "end", "parent", "phases", "region")

    def __init__(self, region: Region) -> None:
        super().__init__()
        self.region = region
        self.end = region.end
        self.phases = tuple([_phase(region, stride) for _, stride in region.dims])
        self.parent: _Node | None = None
        self.children: list[_Node] | None = None

    def enclose(self, other: "_Node") -> None:
        if other.region < self.region:
            self.region = other.region
        if other.end > self.end:
            self.end = other.end
        if self.phases != other.phases:
            pairs = zip(self.phases, other.phases, strict=True)
            self.phases = tuple([(min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs])

    def adopt(self, children: "list[_Node]") -> "_Node":
        self.children = children
        self.region, self.end, self.phases = children[0].region, children[0].end, children[0].phases
        for child in children:
            child.parent = self
            self.enclose(child)
        self.absorb([*children])
        return self


# A tree, and a region to search it for.
Suspect = tuple[_Node, Region]


def _phase(region: Region, stride: int) -> tuple[int, int]:
    """A range that holds every byte of `region`, give or take a multiple of `stride`."""
    low = region.start % stride
    high = low + region.run
    for repeats, step in region.dims:
        high += (repeats - 1) * (step % stride)
    return low, high


class _Tree:
    """The regions of one buffer that have the same strides."""

    __slots__ = ("leaves", "root")

    def __init__(self, region: Region) -> None:
        self.root = _Node(region)
        self.leaves = {region: self.root}

    def record(self, region: Region, task: int) -> None:
        node: _Node | None = self.leaves.get(region) or self._insert(region)
        while node:
            node.add(task)
            node = node.parent

    def _insert(self, region: Region) -> _Node:
        leaf = self.leaves[region] = _Node(region)
        if self.root.children is None:
            self.root = _Node(region).adopt([self.root])
        node = self.root
        while node.children:
            node.enclose(leaf)
            parent, siblings = node, node.children
            position = bisect_right(siblings, region, key=_first_region)
            node = siblings[max(position - 1, 0)]
        siblings.insert(position, leaf)
        leaf.parent = parent
        self._split(parent)
        return leaf

    def _split(self, node: _Node) -> None:
        while (children := node.children) and len(children) > _FAN_OUT:
            parent = node.parent
            if parent is None:
                parent = self.root = _Node(node.region).adopt([node])
            assert parent.children
            node.adopt(children[: _FAN_OUT // 2])
            upper = _Node(node.region).adopt(children[_FAN_OUT // 2 :])
            upper.parent = parent
            parent.children.insert(parent.children.index(node) + 1, upper)
            node = parent


class History:
    def __init__(self) -> None:
        self._reads: dict[Hashable, dict[tuple[int, ...], _Tree]] = {}
        self._writes: dict[Hashable, dict[tuple[int, ...], _Tree]] = {}

    def record(self, task: int, accesses: Iterable[Access]) -> None:
        for buffer, region, writes in accesses:
            if region.run:
                trees = (self._writes if writes else self._reads).setdefault(buffer, {})
                strides = tuple([stride for _, stride in region.dims])
                if strides not in trees:
                    trees[strides] = _Tree(region)
                trees[strides].record(region, task)

    def suspects(self, accesses: Iterable[Access]) -> Iterator[Suspect]:
        """Where a search for conflicts with `accesses` begins."""
        for buffer, region, writes in accesses:
            for table in (self._writes, self._reads) if writes else (self._writes,):
                if buffer in table:
                    for tree in table[buffer].values():
                        yield tree.root, region


def unordered(suspects: Iterable[Suspect], ancestors: Ancestors) -> Iterator[int]:
    """Each conflicting task that is not in `ancestors`, latest first. `ancestors` may grow between two of them."""
    queue: list[tuple[int, int, _Node, Region]] = []
    tickets = count(0, -1)
    below = ancestors.task

    def enqueue(node: _Node, region: Region) -> None:
        task = node.latest_outside(ancestors, below)
        if task >= 0:
            heappush(queue, (-task, next(tickets), node, region))

    for root, region in suspects:
        for node in _near([root], region):
            enqueue(node, region)
    while queue:
        task, _, node, region = heappop(queue)
        task = -task
        if task >= below or task in ancestors:
            enqueue(node, region)
        elif node.children:
            for child in _near(node.children, region):
                enqueue(child, region)
        elif overlaps(node.region, region):
            below = task
            yield task
            enqueue(node, region)


def _near(nodes: list[_Node], region: Region) -> list[_Node]:
    """Those of one tree's `nodes` whose bounds `region` meets."""
    start, end = region.start, region.end
    near = [node for node in nodes if start < node.end and node.region.start < end]
    if len(near) > 1:
        for axis, (_, stride) in enumerate(nodes[0].region.dims):
            low, high = _phase(region, stride)
            near = [
                node
                for node in near
                if (high - 1 - (bounds := node.phases[axis])[0]) % stride < bounds[1] - bounds[0] + high - low - 1
            ]
    return near
