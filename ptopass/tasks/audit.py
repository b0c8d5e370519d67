"""Finds the conflicts that a dump's edges leave unordered, and the fewest edges that order them.

Tasks 0, 1 and 2 each write x, and the dump has no edge. All three pairs conflict, and 0 -> 1 and 1 -> 2 order them.
"""

from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ptopass.analysis.regions import overlaps
from ptopass.tasks.dump import Direction, Dump
from ptopass.tasks.expiry import expiring
from ptopass.tasks.graph import TaskGraph
from ptopass.tasks.history import ConflictSearch, TaskAccess, TaskHistory
from ptopass.tasks.lifetimes import Use, resolve_uses
from ptopass.tasks.order import HappensBefore
from ptopass.tasks.reduction import unimplied
from ptopass.tasks.whole_buffers import split_whole_buffers

# One edge missing from a loop of n iterations leaves n * n / 2 pairs unordered.
DEFAULT_MAX_PAIRS = 10_000


class TaskConflict(NamedTuple):
    """Two accesses to the same bytes, at least one a write. Tasks are given by number."""

    earlier: int
    earlier_use: Use
    later: int
    later_use: Use
    needs_edge: bool  # An edge between the two is among the missing ones.

    @property
    def kind(self) -> str:
        if Direction.NO_DEP in (self.earlier_use.direction, self.later_use.direction):
            return "overlap"
        if not self.earlier_use.access.writes:
            return "WAR"
        return "WAW" if self.later_use.access.writes else "RAW"


@dataclass
class Listing:
    """Conflicts in the order of their later task."""

    limit: int | None
    conflicts: list[TaskConflict] = field(default_factory=list)
    complete: bool = True

    def take(self, tasks: Iterator[int]) -> list[int]:
        """As many as there is room for, but at least the first, so that no part of the graph goes unseen."""
        if self.limit is None:
            return list(tasks)
        taken = list(islice(tasks, max(1, self.limit - len(self.conflicts))))
        if self.complete and next(tasks, None) is not None:
            self.complete = False
        return taken


@dataclass
class Findings:
    missing_edges: list[tuple[int, int]]
    errors: Listing
    exempt: Listing  # In a manual scope or on a no-dep argument.


def audit(dump: Dump, *, strict: bool = False, max_pairs: int | None = DEFAULT_MAX_PAIRS) -> Findings:
    """With `strict`, manual scopes and no-dep arguments are not exempt."""
    uses = resolve_uses(dump)
    if strict:
        uses = [[use._replace(tracked=True) for use in task] for task in uses]
    waits = [dump.waits_for(task) for task in dump.tasks]
    missing = _missing_predecessors(waits, uses)
    edges = [(pred, succ) for succ, preds in missing.items() for pred in preds]
    findings = Findings(edges, Listing(max_pairs), Listing(max_pairs))
    errors, exempt = findings.errors, findings.exempt
    if missing:
        searches = _unordered_tasks(waits, uses, tracked=True)
        for later in range(len(uses)):
            # Past the limit, the pairs that need an edge are enough.
            found = errors.take(next(searches)) if errors.complete else ()
            needed = missing.get(later, ())
            errors.conflicts += _conflicts(sorted({*found, *needed}, reverse=True), later, uses, True, set(needed))
    if not all(use.tracked for task in uses for use in task):
        for later, search in enumerate(_unordered_tasks(waits, uses, tracked=False)):
            exempt.conflicts += _conflicts(exempt.take(search), later, uses, False)
    return findings


def _accesses(uses: list[Use], *, tracked: bool) -> list[TaskAccess]:
    return [use.access for use in uses if use.tracked == tracked]


def _missing_predecessors(waits: list[list[int]], uses: list[list[Use]]) -> dict[int, tuple[int, ...]]:
    follows, accesses = split_whole_buffers([_accesses(own, tracked=True) for own in uses])
    expired = expiring([known + after for known, after in zip(waits, follows, strict=True)], accesses)
    if not any(accesses):
        return {task: needed for task, needed in enumerate(unimplied(waits, follows, expired)) if needed}
    graph, missing = TaskGraph(), {}
    for number, known in enumerate(waits):
        if predecessors := graph.submit_accesses(accesses[number], follows[number], known).predecessors:
            missing[number] = predecessors
        for task in expired.pop(number, ()):
            graph.forget(task, accesses[task])
    return missing


def _unordered_tasks(waits: list[list[int]], uses: list[list[Use]], *, tracked: bool) -> Iterator[Iterator[int]]:
    """For each task in turn, those that it conflicts with and that the dump's own edges do not put before it.

    No access is forgotten here, since a graph with missing edges may leave any old one unordered.
    """
    order, search, tracked_history, exempt_history = HappensBefore(), ConflictSearch(), TaskHistory(), TaskHistory()
    expired = expiring(waits)
    for number, predecessors in enumerate(waits):
        ancestors = order.add_task()
        for predecessor in predecessors:
            order.add_edge(predecessor, ancestors)
        own_tracked, own_exempt = _accesses(uses[number], tracked=True), _accesses(uses[number], tracked=False)
        if tracked:
            yield search.unordered(tracked_history.suspects(own_tracked), ancestors)
        else:
            suspects = tracked_history.suspects(own_exempt) + exempt_history.suspects(own_tracked + own_exempt)
            yield search.unordered(suspects, ancestors)
            exempt_history.record(number, own_exempt)
        tracked_history.record(number, own_tracked)
        for task in expired.pop(number, ()):
            order.forget(task)


def _conflicts(
    tasks: list[int], later: int, uses: list[list[Use]], tracked: bool, needed: Container[int] = ()
) -> Iterable[TaskConflict]:
    """Each pair of arguments once, though it may overlap in several of the buffers that it could lie in."""
    by_buffer: dict[Hashable, list[Use]] = {}
    for use in uses[later] if tasks else ():
        by_buffer.setdefault(use.access.buffer, []).append(use)
    return {
        (earlier, first.idx, first.address, second.idx): TaskConflict(earlier, first, later, second, earlier in needed)
        for earlier in tasks
        for first in uses[earlier]
        for second in by_buffer.get(first.access.buffer, ())
        if (first.access.writes or second.access.writes)
        and (first.tracked and second.tracked) == tracked
        and overlaps(first.access.region, second.access.region)
    }.values()
