"""Regions against plain sets of bytes."""

import random
from itertools import product

from ptopass.analysis.regions import EMPTY, Region, clusters, covers, overlaps


def random_view(rng):
    rank = rng.randint(0, 3)
    shape = [rng.choice([0, *range(1, 7), *range(2, 7), *range(2, 5)]) for _ in range(rank)]
    strides = [rng.choice([rng.randint(-9, 40), 2 ** rng.randint(0, 6)]) for _ in range(rank)]
    return rng.randint(0, 40), shape, strides, rng.choice([1, 1, 2, 4, 8])


def bytes_of(offset, shape, strides, size):
    axes = [[index * stride for index in range(count)] for count, stride in zip(shape, strides, strict=True)]
    return {offset + sum(steps) for steps in product(*axes, range(size))}


def test_random_views_agree_with_byte_sets():
    rng = random.Random(0)
    views = [random_view(rng) for _ in range(250)]
    cases = [(Region.strided(*view), bytes_of(*view)) for view in views]
    for region, expected in cases:
        shape, strides = [count for count, _ in region.dims], [stride for _, stride in region.dims]
        assert bytes_of(region.start, shape, strides, region.run) == expected
        assert region.hull == (Region(min(expected), max(expected) - min(expected) + 1) if expected else EMPTY)
    for (a, a_bytes), (b, b_bytes) in product(cases, repeat=2):
        assert overlaps(a, b) == bool(a_bytes & b_bytes), (a, b)
        if len(a.dims) < 2:
            assert covers(a, b) == (b_bytes <= a_bytes), (a, b)
        elif covers(a, b):
            assert b_bytes <= a_bytes, (a, b)


def test_spellings_of_the_same_bytes_are_equal():
    whole = Region.contiguous(64, 4 * 6 * 4)
    assert Region.strided(64, (4, 6), (24, 4), 4) == whole
    assert Region.strided(64, (6, 1, 4), (4, 999, 24), 4) == whole
    assert Region.strided(64 + 94, (48, 5), (-2, 0), 2) == whole
    assert Region.strided(0, (4, 6), (24, 4), 4).shifted(64) == whole
    assert Region.strided(64, (4, 0), (24, 4), 4) == EMPTY == EMPTY.shifted(8)


def test_huge_views_are_answered_exactly():
    rows = 10**9
    left, right = (Region.strided(start, (rows, 64), (512, 4), 4) for start in (0, 256))
    assert not overlaps(left, right)
    assert overlaps(left, right.shifted(-1))
    # Strides with no common factor: the two columns first meet after a million rows.
    column = Region.strided(0, (rows,), (1_000_003,), 1)
    assert not overlaps(column, Region.strided(1, (1_000_002,), (1_000_004,), 1))
    assert overlaps(column, Region.strided(1, (1_000_003,), (1_000_004,), 1))


def test_a_block_covers_its_slices():
    block = Region.strided(0, (100, 50, 16), (2**20, 2**10, 4), 4)
    inside = Region.strided(2**20 + 2**10 + 8, (40, 20, 7), (2**21, 2**11, 8), 2)
    assert covers(block, inside)
    assert not covers(block, inside.shifted(8))
    assert not covers(inside, block)


def test_a_search_that_is_cut_off_answers_safely():
    rng = random.Random(1)
    a, b = (Region.strided(at, [2] * 30, [rng.randrange(2**70, 2**71) for _ in range(30)], 1) for at in (0, 1))
    assert overlaps(a, b)
    assert not covers(a, b)


def test_clusters_split_where_nothing_crosses():
    bounds = {"next": (8, 12), "long": (-4, 8), "inside": (0, 2), "late": (6, 7)}
    assert clusters(bounds, bounds.get) == [(-4, ["long", "inside", "late"]), (8, ["next"])]
