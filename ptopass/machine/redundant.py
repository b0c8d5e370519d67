"""Finds the flags that no order relies on.

Each thing that a pipe learns comes with the flags that carried it. An order that the run needs relies on the flags
that first established it, and the flags that are left can all go at once.
"""

from bisect import bisect_left
from collections.abc import Hashable

from xdsl.ir import Operation
from xdsl.utils.disjoint_set import DisjointSet

from ptopass.machine.races import Clock, RaceDetector
from ptopass.machine.trace import Run, SyncInstruction, Verb
from ptopass.target import PIPES, Pipe

Carriers = tuple[Operation, ...]


class FlagUse:
    """Gathers, over several runs, which sets and waits pair up and which are relied on."""

    def __init__(self) -> None:
        self.pairs: dict[tuple[Operation, Operation], None] = {}
        self.relied_on: set[Operation] = set()

    def spare(self) -> list[list[Operation]]:
        """Groups of sets and waits that serve no purpose."""
        ops = list(dict.fromkeys(op for pair in self.pairs for op in pair))
        partners = DisjointSet(ops)
        for set_op, wait_op in self.pairs:
            partners.union(set_op, wait_op)
        groups: dict[Hashable, list[Operation]] = {}
        for op in ops:
            groups.setdefault(partners.find(op), []).append(op)
        return [group for group in groups.values() if self.relied_on.isdisjoint(group)]


class TracingRaceDetector(RaceDetector):
    hindsight = 32

    def __init__(self, run: Run, use: FlagUse) -> None:
        super().__init__(run)
        self._use = use
        self._moments: list[list[list[int]]] = [[[-1] for _ in PIPES] for _ in PIPES]
        self._carriers: list[list[list[Carriers]]] = [[[()] for _ in PIPES] for _ in PIPES]

    def knows(self, pipe: Pipe, other: Pipe, moment: int) -> bool:
        known = super().knows(pipe, other, moment)
        if known:
            self._use.relied_on.update(self._first_carriers(pipe, other, moment))
        return known

    def learn(self, pipe: Pipe, news: Clock, teller: int | None = None) -> None:
        told = None if teller is None else self.run.instructions[teller]
        own: Carriers = ()
        if isinstance(told, SyncInstruction) and told.verb is Verb.SET:
            own = (told.op,)
            self._use.pairs[told.op, self.run.instructions[self.now].op] = None
        for learner in PIPES if pipe is Pipe.S else (pipe,):
            for other, moment in zip(PIPES, news, strict=True):
                if moment > self.clocks[learner][other]:
                    carriers = own
                    if isinstance(told, SyncInstruction) and told.source is not other:
                        carriers += self._first_carriers(told.source, other, moment)
                    self._moments[learner][other].append(moment)
                    self._carriers[learner][other].append(carriers)
        super().learn(pipe, news, teller)

    def _first_carriers(self, pipe: Pipe, other: Pipe, moment: int) -> Carriers:
        return self._carriers[pipe][other][bisect_left(self._moments[pipe][other], moment)]
