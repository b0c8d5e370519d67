"""Gives each task, as it is submitted, the fewest predecessors that order all its conflicts."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ptopass.tasks.history import ConflictSearch, TaskAccess, TaskHistory
from ptopass.tasks.order import Ancestors, HappensBefore
from ptopass.tasks.tensor import Tensor


class Task(NamedTuple):
    """Tasks are numbered from 0 in submission order. No predecessor is an ancestor of another."""

    id: int
    predecessors: tuple[int, ...]


class TaskGraph:
    """A graph that orders every read-after-write, write-after-read and write-after-write, and nothing else."""

    def __init__(self) -> None:
        self._order = HappensBefore()
        self._history = TaskHistory()
        self._search = ConflictSearch()

    def __len__(self) -> int:
        return len(self._order)

    def submit(
        self,
        *,
        inputs: Iterable[Tensor] = (),
        outputs: Iterable[Tensor] = (),
        inouts: Iterable[Tensor] = (),
        after: Iterable[int] = (),
    ) -> Task:
        """Add a task. It also runs after the tasks whose ids are in `after`, whatever they touch."""
        accesses = []
        for views, writes in ((inputs, False), (outputs, True), (inouts, True)):
            if isinstance(views, Tensor):
                raise TypeError("inputs, outputs and inouts are lists of tensors")
            accesses += [TaskAccess(view.buffer, view.region, writes) for view in views]
        wanted = sorted(after, reverse=True)
        for task in wanted:
            if not (isinstance(task, int) and 0 <= task < len(self)):
                raise ValueError(f"`after` holds {task!r}, which is not the id of a submitted task")
        return self.submit_accesses(accesses, after=wanted)

    def submit_accesses(
        self, accesses: Sequence[TaskAccess], after: Sequence[int] = (), known: Sequence[int] = ()
    ) -> Task:
        """`submit` for byte regions. Edges from `known` exist already and are not returned. Both go latest first."""
        suspects = self._history.suspects(accesses)
        ancestors = self._order.add_task()
        for task in known:
            self._order.add_edge(task, ancestors)
        # Latest first: no task can then be implied by one that is added after it. These shorten the search.
        wanted = [task for task in after if self._order.add_edge(task, ancestors)]
        conflicts = self._search.unordered(suspects, ancestors) if suspects else ()
        found = [task for task in conflicts if self._order.add_edge(task, ancestors)]
        if wanted and found and found[0] > wanted[-1]:
            implied = Ancestors(ancestors.task)
            for task in found:
                self._order.add_edge(task, implied)
            wanted = [task for task in wanted if task not in implied]
        self._history.record(ancestors.task, accesses)
        return Task(ancestors.task, tuple(sorted(wanted + found)))

    def forget(self, task: int, accesses: Sequence[TaskAccess]) -> None:
        """Free what is kept for a task that will be the direct predecessor of no other."""
        self._order.forget(task)
        self._history.forget(task, accesses)
