"""Loops are pipelined within a core, and skewed across two."""

import re
from pathlib import Path

import pytest
from steps import LOOP, after, outline
from xdsl.context import Context

import ptopass
from ptopass import pipeline
from ptopass.passes.optimize.base import Setting
from ptopass.passes.pair_cores import PairCores

PIPELINE = Setting.SPEND | Setting.PIPELINE
ATTENTION = (Path(__file__).parents[2] / "kernels" / "plain" / "flash_attention.pto").read_text()


def scaled(loop=LOOP, source="in", row="%i"):
    """Each tile is multiplied by its own first element, which the scalar pipe has to wait for."""
    cut = "sizes = [%c8, %c64] : !pto.tensor_view<?x?xf32> -> $PART"
    return f"""tile %x: V
        {loop}
        %row = arith.muli %i, %c8 : index
        %next = arith.addi %row, %c8 : index
        %src = pto.partition_view %{source}_view, offsets = [%row, %c0], {cut}
        %dst = pto.partition_view %out_view, offsets = [%next, %c0], {cut}
        name %src: PART
        name %dst: PART
        load %src %x
        %first = pto.tgetval ins(%x, %c0 : $V, index) outs : f32
        pto.tmuls ins(%x, %first : $V, f32) outs(%x : $V)
        store %x %dst
        }}"""


@pytest.mark.parametrize("loop", [LOOP, "scf.for %i = %c3 to %n step %c2 {", "scf.for %i = %n to %c7 step %c3 {"])
def test_the_load_runs_an_iteration_ahead_for_any_trip_count(loop):
    module = after("pipeline-loops", scaled(loop), choices=PIPELINE)
    assert outline(module) == "if tload for tload tgetval tmuls tstore tgetval tmuls tstore"


def test_a_loop_that_surely_runs_needs_no_guard():
    assert outline(after("pipeline-loops", scaled(LOOP.replace("%n", "%c5")), choices=PIPELINE)).startswith("tload for")


def test_a_load_of_what_the_last_iteration_stored_stays_behind_it():
    assert outline(after("pipeline-loops", scaled(source="out"), choices=PIPELINE)) == "for tload tgetval tmuls tstore"


def cuts(text):
    module = pipeline.load(text)
    PairCores().apply(Context(), module)
    return re.findall(r"pto\.early_transfers = (\d+)", ptopass.print_ir(module))


def test_both_cores_run_their_first_exchange_ahead():
    assert cuts(ATTENTION) == ["1", "3"]
    assert str(ptopass.compile(ATTENTION, level=2, optimize=2).report).count("loops pipelined: 1") == 2


def test_a_ring_too_short_for_the_skew_keeps_its_order():
    """With two tiles each way, both cores would be stuck pushing."""
    twice = re.sub(r"pto\.tpush_to_ai.\(%(scores|weights).*\n", r"\g<0>\g<0>", ATTENTION)
    pops = r"%(scores|weights) (= pto\.tpop_(from_ai.).*\n)"
    twice = re.sub(pops, r"%other \2pto.tfree_\3 {split = 1}\n\g<0>", twice)
    assert cuts(twice) == ["2", "6"]
    assert cuts(twice.replace("slot_size = 16384", "slot_size = 16384, slot_num = 1")) == []


def test_cores_that_may_be_given_other_tensors_keep_their_order():
    cube, vector = ATTENTION.split("func.func @flash_attention_aiv")
    assert cuts(cube + "func.func @flash_attention_aiv" + vector.replace("%k: !pto", "%other: !pto")) == []


def test_if_one_core_cannot_be_skewed_neither_is():
    pinned = ATTENTION.replace("pto.tpush_to_aiv(%product", "pto.barrier <PIPE_ALL>\npto.tpush_to_aiv(%product")
    assert cuts(pinned) == ["1", "3"]
    assert "pipelined" not in str(ptopass.compile(pinned, level=2, optimize=2).report)


def test_the_cube_core_does_not_run_ahead_alone_if_the_vector_cores_may_read_each_other():
    """Its next push tells each that the other has pushed."""
    one_way = re.sub(r".*%product.*!(sum\) \{split|wide).*\n(.*tfree_from_aic.*\n)?", "", ATTENTION)
    assert cuts(one_way) == ["1"]
    reload = "pto.tload ins(%out_part : !pto.partition_tensor_view<16x128xf32>) outs(%work : !wide)\n"
    assert cuts(one_way.replace("pto.tstore", reload + "pto.tstore")) == []


def test_nothing_is_known_of_a_core_that_may_poll():
    poll = """%no = arith.constant false
        scf.while : () -> () {
        scf.condition(%no)
        } do {
        scf.yield
        }
        %lane ="""
    assert cuts(ATTENTION.replace("%lane =", poll)) == []


@pytest.mark.parametrize(("rows", "skewed"), [("%c32", True), ("%c16", False)], ids=["apart", "over the other lane's"])
def test_a_store_on_each_iteration_allows_a_skew_if_the_lanes_never_meet(rows, skewed):
    before, _, part, store, end = re.fullmatch(
        r"(?s)(.*)(%row = .*)(%out_part = .*)(pto.tstore.*)(return.*)", ATTENTION
    ).groups()
    place = f"%own = arith.muli %lane, %c16 : index\n%first = arith.muli %block, {rows} : index\n"
    place += "%row = arith.addi %first, %own : index\n"
    head, _, tail = before.rpartition("    }\n")
    text = f"{head}{place}{part}{store}}}\n{tail}{end}"
    assert ("pipelined" in str(ptopass.compile(text, level=2, optimize=2).report)) is skewed
