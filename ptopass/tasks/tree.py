"""A B-tree of regions by position, whose searches stay short however much the regions differ in size.

The distinct regions are the leaves, and each node knows where its regions lie and which tasks touched them. A search
skips a node whose bytes lie elsewhere, or whose tasks are all ancestors already.

Tasks 0 to 99 each write one row of x, and task 100 reads row 7. Its search goes down one path, to the leaf of task 7.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter

from ptopass.analysis.regions import Region, overlaps
from ptopass.tasks.grid import phase
from ptopass.tasks.order import Ancestors, TaskSet

_FAN_OUT = 10
_KEY_AXES = 4
_NO_PHASES: list[tuple[int, int]] = []
_Key = tuple[int, Region]
_key = attrgetter("key")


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
        self.phases = [phase(region, stride) for stride in strides] if strides else _NO_PHASES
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


class RegionTree:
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

    def __init__(self, region: Region, tree: RegionTree) -> None:
        self.region = region
        self.end = region.end
        self.phases = [(stride, *phase(region, stride)) for stride in tree.strides]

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


def search_trees(suspects: Iterable[tuple[RegionTree, Region]], ancestors: Ancestors, below: int) -> Iterator[int]:
    """Each task before `below` that overlaps and is not in `ancestors`, latest first. Those may grow meanwhile."""
    queue: list[tuple[int, int, _Node, _Lookup]] = []
    tickets = count(0, -1)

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
