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


WIDE = {
    "LEFT": "!pto.tile_buf<left, 32x64xf16, slayout=row_major, valid=?x?>",
    "RIGHT": "!pto.tile_buf<right, 64x16xf16, slayout=col_major, valid=?x?>",
    "ACC": "!pto.tile_buf<acc, 32x16xf32, blayout=col_major, slayout=row_major, fractal=1024>",
}


def test_a_run_time_depth_that_cannot_be_packed_is_refused():
    body = """%l = pto.alloc_tile valid_row = %c32 valid_col = %c64 : $LEFT
        %r = pto.alloc_tile valid_row = %n valid_col = %c16 : $RIGHT
        name %l: LEFT
        name %r: RIGHT
        tile %sum: ACC
        pto.set_validshape %l, %c32, %n : $LEFT
        tmatmul %l %r %sum"""
    with pytest.raises(ptopass.CompileError, match="lhs to be packed by a valid shape that is given at run time"):
        ptopass.compile(kernel(body, core="cube", **WIDE), level=2)
    packed = {**WIDE, "LEFT": WIDE["LEFT"].replace(">", ", compact=1>")}
    assert "TMATMUL" in ptopass.compile(kernel(body, core="cube", **packed), level=2).cpp


def test_a5_keeps_the_rows_of_an_accumulator_that_is_read_packed():
    types = {
        "LEFT": "!pto.tile_buf<left, 32x16xf16, blayout=col_major, slayout=row_major>",
        "RIGHT": "!pto.tile_buf<right, 16x32xf16, slayout=col_major>",
        "ACC": "!pto.tile_buf<acc, 32x32xf32, blayout=col_major, slayout=row_major, fractal=1024, valid=?x?>",
        "VEC": "!pto.tile_buf<vec, 32x32xf32>",
    }
    body = """tile %l: LEFT\ntile %r: RIGHT\ntile %v: VEC
        %sum = pto.alloc_tile valid_row = %c32 valid_col = %c32 : $ACC
        name %sum: ACC
        tmatmul %l %r %sum
        pto.set_validshape %sum, %c16, %c32 : $ACC
        tmov %sum %v"""
    with pytest.raises(ptopass.CompileError, match="cannot change after its product"):
        ptopass.compile(kernel(body, arch="a5", core="cube", **types), level=2)
