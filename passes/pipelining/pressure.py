"""Keeps a schedule within the memory that is spare."""

from __future__ import annotations

from itertools import accumulate

from ptopass.analysis.program import Body, Node
from ptopass.passes.pipelining.kernel import Web
from ptopass.passes.pipelining.occupancy import Occupancy
from ptopass.target import Space

_SHARE = 0.75
"""Of the spare memory; the rest makes up for what placement loses to gaps."""


class Pressure:
    """Lets a node move up only if the original order could still be finished in the memory that is left."""

    def __init__(self, body: Body, index: dict[Node, int], occupancy: Occupancy, local: list[Web]) -> None:
        """`local` has the webs that are born and die within one run of the body."""
        self.body, self.index, self.occupancy = body, index, occupancy
        self.touched: dict[Node, list[Web]] = {node: [] for node in index}
        self.born: dict[Web, int] = {}
        self.users: dict[Web, int] = {}
        for web in local:
            holders = {holder for access in web.accesses if (holder := body.ancestor_of(access.instruction))}
            self.born[web], self.users[web] = min(index[node] for node in holders), len(holders)
            for node in holders:
                self.touched[node].append(web)
        self.spare: dict[Space, list[int]] = {}
        for space in {web.space for web in local}:
            peaks = [max(occupancy.used[space][node.order : node.last_order + 1]) for node in index]
            self.spare[space] = [occupancy.room[space] - peak for peak in accumulate(reversed(peaks), max)][::-1]
        self.restart()

    def restart(self) -> None:
        self.left = dict(self.users)
        self.early: set[Web] = set()
        self.open: set[Web] = set()
        self.spent = dict.fromkeys(self.spare, 0)

    def allows(self, node: Node, first: int) -> bool:
        """`first` is the index of the first node that is not placed yet."""
        if self.index[node] == first:
            return True
        self.early = {web for web in self.early if self.born[web] >= first}
        new = [web for web in self.touched[node] if web not in self.open]
        for space in {web.space for web in new}:
            wanted = sum(web.size for web in (*self.early, *new) if web.space is space)
            if wanted > self.spare[space][first] * _SHARE:
                return False
            self.spent[space] = max(self.spent[space], wanted)
        return True

    def place(self, node: Node) -> None:
        for web in self.touched[node]:
            if web not in self.open:
                self.open.add(web)
                self.early.add(web)
            self.left[web] -= 1
            if not self.left[web]:
                self.early.discard(web)

    def may_linger(self, node: Node) -> bool:
        for web in self.touched[node]:
            self.spent[web.space] += web.size
            if self.spent[web.space] > self.spare[web.space][0] * _SHARE:
                return False
        return True

    def settle(self) -> None:
        begin, end = self.body.nodes[0].order, self.body.nodes[-1].order
        for space, nbytes in self.spent.items():
            used = self.occupancy.used[space]
            used[begin:end] = [each + nbytes for each in used[begin:end]]
