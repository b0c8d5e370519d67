from itertools import product
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from ptopass.machine.byte_sets import Memory, shared_bytes, strided, uncovered
from ptopass.machine.dataflow import Contents
from ptopass.machine.handles import ViewHandle
from ptopass.machine.history import AccessHistory
from ptopass.target import Space

MEMORY = Memory(Space.GM, "m")
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
axes = st.lists(st.tuples(st.integers(-20, 40), st.integers(0, 4)), max_size=3).map(tuple)
patterns = st.tuples(st.integers(0, 60), st.integers(1, 6), axes)


def bytes_of(begin, run, axes):
    steps = product(*([stride * step for step in range(count)] for stride, count in axes))
    return {begin + sum(offsets) + byte for offsets in steps for byte in range(run)}


@seeded
@given(patterns, patterns)
def test_footprints_agree_with_sets_of_bytes(first, second):
    a, b = strided(MEMORY, *first), strided(MEMORY, *second)
    assert {byte for span in a.spans() for byte in range(*span)} == bytes_of(*first)
    assert (uncovered(a.spans(), b.spans()) is None) == (bytes_of(*first) <= bytes_of(*second))
    if a.run and b.run:
        common, shared = bytes_of(*first) & bytes_of(*second), shared_bytes(a, b)
        assert bool(shared) == bool(common)
        assert not shared or set(range(*shared)) <= common


@seeded
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 10)), max_size=8))
def test_contents_agree_with_a_list(writes):
    contents, expected = Contents(0), [0] * 40
    for name, (begin, length) in enumerate(writes, 2):
        contents.assign(begin, begin + length, (name, 0))
        expected[begin : begin + length] = [name] * length
    assert [name for begin, end, (name, _) in contents.cells_in(0, 40) for _ in range(begin, end)] == expected


def test_a_window_of_mx_scales_stands_for_its_whole_tensor():
    tensor = ViewHandle(MEMORY, 64, 1, (32, 8), (8, 1))
    first, second = tensor.somewhere(0, 0), tensor.somewhere(16, 2)
    assert first.valid().spans() == second.valid().spans() == [(64, 64 + 256)]
    assert first != second


def test_a_long_history_gives_every_access_that_overlaps_newest_first():
    random, history, latest = Random(0), AccessHistory(), {}
    for moment in range(1000):
        bytes = strided(MEMORY, 8 * random.randrange(2000), 8, ((64, random.randint(1, 3)),))
        found = [record[0] for other, record in history.near(bytes, moment) if shared_bytes(other, bytes)]
        assert found == sorted((at for other, at in latest.items() if shared_bytes(other, bytes)), reverse=True)
        history.add(bytes, (moment, None, 0))
        latest[bytes] = moment
    assert len(list(history.near(bytes, 1000))) < 100
