"""Looks ahead in a whole graph for the point from which a task can be nobody's direct predecessor.

Task 0 reads rows 0 and 1, task 5 writes row 0 and task 7 writes row 1. Whatever conflicts with task 0 after that also
conflicts with 5 or 7, which follow it. So task 0 expires with task 7, and its ancestors need not be kept any longer.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ptopass.analysis.regions import Dims
from ptopass.tasks.history import TaskAccess

_MAX_PIECES = 16


def expiring(waits: Sequence[Sequence[int]], accesses: Sequence[Sequence[TaskAccess]] = ()) -> dict[int, list[int]]:
    """By task, those that expire with it, given the edges into each and the accesses whose conflicts get ordered."""
    last_needed = _last_conflicts(accesses) if accesses else list(range(len(waits)))
    for task, predecessors in enumerate(waits):
        for predecessor in predecessors:
            if last_needed[predecessor] < task:
                last_needed[predecessor] = task
    expired = defaultdict(list)
    for task, last in enumerate(last_needed):
        expired[last].append(task)
    return expired


def _last_conflicts(accesses: Sequence[Sequence[TaskAccess]]) -> list[int]:
    """For each task, one after which no conflict with it needs an edge. It may be later than necessary."""
    last_needed = list(range(len(accesses)))
    last_use: dict[Hashable, int] = {}
    last_write: dict[Hashable, int] = {}
    next_write: dict[tuple[Hashable, int, Dims], tuple[int, int]] = {}  # From where it starts to its task and run.
    for task in reversed(range(len(accesses))):
        for buffer, (start, run, dims), writes in accesses[task]:
            last = (last_use if writes else last_write).get(buffer, task)
            end, overwritten, pieces = start + run, task, 0
            while start < end and pieces < _MAX_PIECES and (write := next_write.get((buffer, start, dims))):
                overwritten = max(overwritten, write[0])
                start += write[1]
                pieces += 1
            last_needed[task] = max(last_needed[task], last if start < end else overwritten)
        for buffer, (start, run, dims), writes in accesses[task]:
            last_use.setdefault(buffer, task)
            if writes and run:
                last_write.setdefault(buffer, task)
                next_write[buffer, start, dims] = task, run
    return last_needed
