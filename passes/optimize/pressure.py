"""Keeps a schedule within the memory that is spare."""

from __future__ import annotations

from itertools import accumulate

from ptopass.analysis.liveness import Buffer
from ptopass.analysis.program import Node
from ptopass.passes.optimize.occupancy import Occupancy
from ptopass.target import Space

_SHARE = 0.75
"""Of the spare vec memory; the rest makes up for what placement loses to gaps. The cube's tiles are of few sizes."""


class MemoryPressure:
    """Lets a node move up only if the original order could still be finished in the memory that is left."""

    def __init__(self, index: dict[Node, int], occupancy: Occupancy, local: list[Buffer]) -> None:
        """`index` numbers neighbouring nodes, and `local` has the buffers that are born and die within their body."""
        self.index, self.occupancy = index, occupancy
        self.touched: dict[Node, list[Buffer]] = {node: [] for node in index}
        self.born: dict[Buffer, int] = {}
        self.users: dict[Buffer, int] = {}
        body = next(iter(index)).body
        for buffer in local:
            users = {
                node for access in buffer.origins if (node := body.ancestor_of(access.instruction)) in index and node
            }
            self.born[buffer], self.users[buffer] = min((index[node] for node in users), default=0), len(users)
            for node in users:
                self.touched[node].append(buffer)
        self.spare: dict[Space, list[float]] = {}
        """While each node runs, in the original order."""
        for space in {buffer.space for buffer in local}:
            used, room, share = occupancy.used[space], occupancy.room[space], _SHARE if space is Space.VEC else 1
            self.spare[space] = [(room - max(used[node.order : node.last_order + 1])) * share for node in index]
        self._least = {space: min(spare) for space, spare in self.spare.items()}
        self.restart()

    def restart(self) -> None:
        self.left = dict(self.users)
        self.early: set[Buffer] = set()
        self.open: set[Buffer] = set()
        self.spent = dict.fromkeys(self.spare, 0)

    def allows(self, node: Node, first: int) -> bool:
        """`first` is the index of the first node that is not placed yet."""
        self.early = {buffer for buffer in self.early if self.born[buffer] > first}
        new = [buffer for buffer in self.touched[node] if buffer not in self.open]
        for space in {buffer.space for buffer in new}:
            early = [(self.born[buffer], buffer.size) for buffer in (*self.early, *new) if buffer.space is space]
            wanted = sum(size for _, size in early)
            if wanted > self._least[space] and not self._fit(early, self.spare[space], first):
                return False
            self.spent[space] = max(self.spent[space], wanted)
        return True

    @staticmethod
    def _fit(early: list[tuple[int, int]], spare: list[float], first: int) -> bool:
        """A buffer that is born early takes more room only until it would have been born."""
        births, sizes = zip(*sorted(early, reverse=True), strict=True)
        needs = zip(births, accumulate(sizes), strict=True)
        return all(born <= first or nbytes <= min(spare[first:born]) for born, nbytes in needs)

    def place(self, node: Node) -> None:
        for buffer in self.touched[node]:
            if buffer not in self.open:
                self.open.add(buffer)
                self.early.add(buffer)
            self.left[buffer] -= 1
            if not self.left[buffer]:
                self.early.discard(buffer)

    def may_linger(self, node: Node) -> bool:
        for buffer in self.touched[node]:
            self.spent[buffer.space] += buffer.size
            if self.spent[buffer.space] > self._least[buffer.space]:
                return False
        return True

    def settle(self) -> None:
        """What was spent is not there for the body around."""
        begin, end = next(iter(self.index)).order, next(reversed(self.index)).last_order + 1
        for space, nbytes in self.spent.items():
            used = self.occupancy.used[space]
            used[begin:end] = [each + nbytes for each in used[begin:end]]
