"""A tile that is loaded in part and read whole, as a product's last rows are, can have slots."""

import pytest
from steps import LOOP, after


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
    types = {
        "SOME": "!pto.tile_buf<vec, 8x64xf32, valid=?x?>",
        "VIEW": "!pto.tensor_view<?x?xf32>",
        "ROWS": "!pto.partition_tensor_view<?x64xf32>",
    }
    (load,) = (op for op in after("multi-buffer", body, **types).walk() if op.name == "pto.tload")
    assert (load.dst.owner.name == "pto.multi_tile_get") is slots
