"""Tiles with a run-time valid shape, as the last rows of a tensor have, can have slots too."""

import pytest
from steps import LOOP, after

TYPES = {
    "SOME": "!pto.tile_buf<vec, 8x64xf32, valid=?x?>",
    "VIEW": "!pto.tensor_view<?x?xf32>",
    "ROWS": "!pto.partition_tensor_view<?x64xf32>",
}


@pytest.mark.parametrize(("limit", "slots"), [("%n", True), ("%i", False)], ids=["same rows", "other rows each time"])
def test_it_has_slots_unless_it_keeps_rows_of_an_earlier_iteration(limit, slots):
    body = f"""tile %whole: V @ 0
        tile %y: V @ 4096
        {LOOP}
        %rows = arith.minsi {limit}, %c8 : index
        %x = pto.alloc_tile addr = %at0 valid_row = %rows valid_col = %c64 : $SOME
        %src = pto.partition_view %in_view, offsets = [%i, %c0], sizes = [%rows, %c64] : $VIEW -> $ROWS
        pto.tload ins(%src : $ROWS) outs(%x : $SOME)
        texp %whole %y
        %first = pto.alloc_tile addr = %at4096 valid_row = %rows valid_col = %c64 : $SOME
        %dst = pto.partition_view %out_view, offsets = [%i, %c0], sizes = [%rows, %c64] : $VIEW -> $ROWS
        pto.tstore ins(%first : $SOME) outs(%dst : $ROWS)
        }}"""
    (load,) = (op for op in after("multi-buffer", body, **TYPES).walk() if op.name == "pto.tload")
    assert (load.dst.owner.name == "pto.multi_tile_get") is slots


@pytest.mark.parametrize("reshapes_first", [True, False])
def test_a_tile_that_each_iteration_reshapes_has_slots_unless_it_keeps_a_shape(reshapes_first):
    reshape = "pto.set_validshape %x, %rows, %c64 : $SOME"
    body = f"""%x = pto.alloc_tile valid_row = %c0 valid_col = %c64 : $SOME
        {LOOP}
        %rows = arith.minsi %i, %c8 : index
        {reshape * reshapes_first}
        %first = arith.muli %i, %c8 : index
        %src = pto.partition_view %in_view, offsets = [%first, %c0], sizes = [%c8, %c64] : $VIEW -> $PART
        %dst = pto.partition_view %out_view, offsets = [%first, %c0], sizes = [%c8, %c64] : $VIEW -> $PART
        pto.tload ins(%src : $PART) outs(%x : $SOME)
        pto.tstore ins(%x : $SOME) outs(%dst : $PART)
        {reshape * (not reshapes_first)}
        }}"""
    names = {op.name for op in after("multi-buffer", body, **TYPES).walk()}
    assert ("pto.multi_tile_get" in names) is reshapes_first
