"""Where a tile's elements lie."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_samples import type_text

from ptopass.dialects.pto import MultiTileType, parse_type


def tile(spec):
    return parse_type(type_text(spec))


@pytest.mark.parametrize(
    ("spec", "row", "col", "offset"),
    [
        ("f32:16x64", 2, 3, 2 * 256 + 12),
        ("f32:16x64:DN", 2, 3, 3 * 64 + 8),
        ("mat:f16:32x64", 16, 0, 512),
        ("mat:f16:32x64", 1, 17, 1024 + 32 + 2),
        ("right:f16:32x64", 16, 0, 2048),
        ("right:f16:32x64", 1, 17, 512 + 32 + 2),
        ("acc:f32:32x64", 16, 16, 3072),
    ],
)
def test_offsets(spec, row, col, offset):
    assert tile(spec).offset_of(row, col) == offset


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.sampled_from(["i8", "f16", "f32"]),
    st.sampled_from(["ND", "DN", "NZ", "ZN", "ZZ", "NN"]),
    st.tuples(*[st.integers(0, 40)] * 4),
)
def test_spans_are_the_boxes_that_a_window_meets(element, layout, window):
    type, (row, col, rows, cols) = tile(f"{element}:32x64:{layout}"), window
    box_of = lambda at: (at[0] // type.box[0], at[1] // type.box[1])  # noqa: E731
    met = set(map(box_of, product(range(row, min(row + rows, 32)), range(col, min(col + cols, 64)))))
    offsets = {type.offset_of(*at) for at in product(range(32), range(64)) if box_of(at) in met}
    spans = type.spans(*window)
    assert [at for begin, end in spans for at in range(begin, end, type.element_bits // 8)] == sorted(offsets)


def test_padded_rows_and_slots():
    assert parse_type("!pto.tile_buf<vec, 16x16xf32, compact=2>").nbytes == 16 * 17 * 4
    assert MultiTileType(tile("left:f16:1x16"), 3).slot_bytes == 512
    assert MultiTileType(tile("f16:1x16"), 3).nbytes == 96
