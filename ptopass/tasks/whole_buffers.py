"""Finds, without a search, the conflicts on buffers of which every task uses the same bytes.

Task 0 writes x, tasks 1 and 2 read it, and task 3 writes it. Then 1 and 2 must follow 0, and 3 must follow 1 and 2.
That orders all other conflicts on x too, so such a buffer needs no access history.
"""

from collections.abc import Hashable, Sequence

from ptopass.analysis.regions import Region
from ptopass.tasks.history import TaskAccess


def split_whole_buffers(accesses: Sequence[Sequence[TaskAccess]]) -> tuple[list[list[int]], list[list[TaskAccess]]]:
    """For each task, those that it must follow for such buffers, latest first, and its accesses to the others."""
    regions: dict[Hashable, Region] = {}
    cut = {
        buffer
        for own in accesses
        for buffer, region, _ in own
        if regions.setdefault(buffer, region) != region or not region.run
    }
    users: dict[Hashable, list[int]] = {}  # The last writer, or -1, and then the readers since.
    follows, others = [], []
    for task, own in enumerate(accesses):
        earlier: set[int] = set()
        rest = []
        for access in own:
            buffer, _, writes = access
            if buffer in cut:
                rest.append(access)
            elif writes:
                earlier.update(users.get(buffer, ()))
                users[buffer] = [task]
            else:
                latest = users.setdefault(buffer, [-1])
                earlier.add(latest[0])
                latest.append(task)
        follows.append(sorted(earlier - {-1, task}, reverse=True))
        others.append(rest)
    return follows, others
