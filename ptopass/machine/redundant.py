"""Finds the flags that no order relies on.

    tload x; set MTE2->V; wait MTE2->V; set MTE3->V; wait MTE3->V; texp x

Each advance of a pipe's clock is noted with the flags that carried it. `texp` needs the load to happen before it, and
so relies on the flags that first established that: the first pair. The flags that are left, here the second pair, are
redundant and can all go at once.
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

    def redundant(self) -> list[list[Operation]]:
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
    lookback = 32

    def __init__(self, run: Run, use: FlagUse) -> None:
        super().__init__(run)
        self._use = use
        self._moments: list[list[list[int]]] = [[[-1] for _ in PIPES] for _ in PIPES]
        self._carriers: list[list[list[Carriers]]] = [[[()] for _ in PIPES] for _ in PIPES]

    def is_ordered(self, pipe: Pipe, other: Pipe, moment: int) -> bool:
        known = super().is_ordered(pipe, other, moment)
        if known:
            self._use.relied_on.update(self._first_carriers(pipe, other, moment))
        return known

    def join(self, pipe: Pipe, clock: Clock, sender: int | None = None) -> None:
        sent = None if sender is None else self.run.instructions[sender]
        own: Carriers = ()
        if isinstance(sent, SyncInstruction) and sent.verb is Verb.SET:
            own = (sent.op,)
            self._use.pairs[sent.op, self.run.instructions[self.now].op] = None
        for waiter in PIPES if pipe is Pipe.S else (pipe,):
            for other, moment in zip(PIPES, clock, strict=True):
                if moment > self.clocks[waiter][other]:
                    carriers = own
                    if isinstance(sent, SyncInstruction) and sent.source is not other:
                        carriers += self._first_carriers(sent.source, other, moment)
                    self._moments[waiter][other].append(moment)
                    self._carriers[waiter][other].append(carriers)
        super().join(pipe, clock, sender)

    def _first_carriers(self, pipe: Pipe, other: Pipe, moment: int) -> Carriers:
        return self._carriers[pipe][other][bisect_left(self._moments[pipe][other], moment)]
