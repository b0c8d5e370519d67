"""A product accumulates in place, so the planner gives its source and its result one address."""

import pytest
from sketch import kernel

import ptopass

TYPES = {
    "LEFT": "!pto.tile_buf<left, 16x16xf16, slayout=row_major>",
    "RIGHT": "!pto.tile_buf<right, 16x16xf16, slayout=col_major>",
    "ACC": "!pto.tile_buf<acc, 16x16xf32, blayout=col_major, slayout=row_major, fractal=1024>",
    "SQUARE": "!pto.partition_tensor_view<16x16xf32>",
}
START = """tile %l: LEFT\ntile %r: RIGHT\ntile %old: ACC\ntile %new: ACC
    %to = pto.partition_view %out_view, offsets = [%c0, %c0], sizes = [%c16, %c16] : !pto.tensor_view<?x?xf32>
    name %to: SQUARE
    tmatmul %l %r %old
"""
ADD = "tmatmul.acc %old %l %r %new\n"


def compiled(body):
    return ptopass.compile(kernel(START + body, core="cube", **TYPES), level=2)


def test_a_source_that_ends_with_the_op_shares_its_result():
    assert "TMATMUL_ACC" in compiled(ADD + "store %new %to").cpp


@pytest.mark.parametrize(
    "body", ["tmatmul %l %r %new\nstore %new %to\n" + ADD + "store %new %to", ADD + "store %new %to\nstore %old %to"]
)
def test_two_values_at_once_are_refused(body):
    with pytest.raises(ptopass.CompileError, match="hold two values at once"):
        compiled(body)
