"""What keeps large task graphs cheap, counted in steps and objects rather than in seconds."""

import random

import pytest

from ptopass.analysis.regions import Region, overlaps
from ptopass.tasks import TaskGraph, Tensor, history, reduction
from ptopass.tasks.expiry import expiring
from ptopass.tasks.history import TaskAccess


def reads(start, size):
    return TaskAccess("x", Region.contiguous(start, size), False)


def writes(start, size):
    return TaskAccess("x", Region.contiguous(start, size), True)


def expiry_of_first(*accesses):
    expired = expiring([[] for _ in accesses], [[access] for access in accesses])
    return next(last for last, tasks in expired.items() if 0 in tasks)


def test_a_task_expires_once_all_its_bytes_are_overwritten():
    assert expiry_of_first(reads(0, 8), writes(4, 4), writes(0, 4), writes(0, 8)) == 2
    assert expiry_of_first(reads(0, 8), writes(0, 4), writes(0, 4), writes(6, 2), reads(0, 8)) == 3
    assert expiry_of_first(writes(0, 8), reads(0, 8), writes(0, 8), reads(0, 8)) == 2
    assert expiry_of_first(writes(0, 8), reads(0, 8), reads(0, 8)) == 2
    assert expiry_of_first(reads(0, 8), reads(0, 8)) == 0


def test_a_task_outlives_its_edges():
    assert expiring([[], [0], [1], [0]]) == {2: [1, 2], 3: [0, 3]}


def test_a_stencil_keeps_only_its_last_steps_and_its_borders():
    rows, steps = 50, 40
    accesses = [
        [reads(step % 2 * 100 + row, 3), writes((1 - step % 2) * 100 + row + 1, 1)]
        for step in range(steps)
        for row in range(rows)
    ]
    expired = expiring([[] for _ in accesses], accesses)
    assert sum(last - task > 2 * rows for last, tasks in expired.items() for task in tasks) <= 2 * steps


@pytest.fixture
def comparisons(monkeypatch):
    made = []
    monkeypatch.setattr(history, "overlaps", lambda a, b: made.append(a) or overlaps(a, b))
    return made


def test_random_rectangles_are_compared_with_few_others_and_need_no_tree(comparisons, monkeypatch):
    monkeypatch.delattr(history, "RegionTree")
    pick, matrix, graph = random.Random(0).randrange, Tensor.new((1024, 1024)), TaskGraph()
    for _ in range(1500):
        old, new = (matrix[pick(1000) :, pick(1000) :][: pick(8, 64), : pick(8, 64)] for _ in range(2))
        graph.submit(inputs=[old], inouts=[new])
    assert len(comparisons) < 30 * len(graph)


def test_large_views_beside_many_small_ones_are_not_compared_with_them_all(comparisons):
    vector, graph = Tensor.new((2000,)), TaskGraph()
    for element in range(1000):
        graph.submit(outputs=[vector[element]])
    assert {graph.submit(inputs=[vector[999:]]).predecessors for _ in range(500)} == {(999,)}
    assert len(comparisons) < 30 * 500


def test_independent_chains_reuse_the_bits_of_their_expired_tasks(monkeypatch):
    monkeypatch.setattr(reduction, "_LEAST_BATCH", 8)
    taken, take = [], reduction._Bits.take
    monkeypatch.setattr(reduction._Bits, "take", lambda bits: taken.append(take(bits)) or taken[-1])
    wanted = [[earlier for earlier in (task - 10, task - 20) if earlier >= 0] for task in range(2000)]
    edges = list(reduction.unimplied([[]] * 2000, wanted, expiring(wanted)))
    assert edges == [tuple(earlier[:1]) for earlier in wanted]
    assert max(taken) < 40
