"""A tile that is loaded for the next iteration is loaded at its start instead, and can then have slots."""

import pytest
from steps import LOOP, after, outline

CUT = "sizes = [%c8, %c64] : !pto.tensor_view<?x?xf32> -> $PART"
GUARD = "%more = arith.cmpi slt, %next, %n : index"


def prefetching(guard=GUARD, source="in", last="", then="", loop=LOOP, step="%c1"):
    return f"""tile %x: V
        tile %y: V
        %head = pto.partition_view %{source}_view, offsets = [%c0, %c0], {CUT}
        name %head: PART
        load %head %x
        {loop}
        %next = arith.addi %i, {step} : index
        %row = arith.muli %next, %c8 : index
        %src = pto.partition_view %{source}_view, offsets = [%row, %c0], {CUT}
        %dst = pto.partition_view %out_view, offsets = [%row, %c0], {CUT}
        name %src: PART
        name %dst: PART
        pto.texp ins(%x : $V) outs(%y : $V)
        {guard}
        {"scf.if %more {" * bool(guard)}
        load %src %x
        {"}" * bool(guard)}
        {last}
        store %y %dst
        }}
        {then}"""


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"guard": ""},
        {"guard": "%last = arith.subi %n, %c1 : index\n%more = arith.cmpi ne, %i, %last : index"},
        {"loop": "scf.for %i = %c3 to %n step %c2 {", "step": "%c2"},
    ],
    ids=["guarded", "unguarded", "not the last", "with a step"],
)
def test_the_load_moves_to_the_start_and_gets_slots(settings):
    module = after("sink-prefetches multi-buffer", prefetching(**settings))
    assert outline(module) == "for if tload tload texp tstore"
    assert sum(op.name == "pto.alloc_multi_tile" for op in module.walk()) == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"guard": "%more = arith.cmpi slt, %next, %c3 : index"},
        {"loop": "scf.for %i = %c0 to %n step %c1 {", "step": "%c2"},
        {"source": "out"},
        {"last": "pto.barrier <PIPE_ALL>"},
        {"last": "pto.tadd ins(%x, %y : $V, $V) outs(%y : $V)"},
        {
            "then": "%end = pto.partition_view %out_view, offsets = [%c0, %c0], "
            + CUT
            + "\nname %end: PART\nstore %x %end"
        },
    ],
    ids=["stops early", "another step", "stored over", "a barrier", "read after it", "read after the loop"],
)
def test_it_stays_where_the_move_would_be_seen(settings):
    assert outline(after("sink-prefetches", prefetching(**settings))).startswith("tload for texp")
