"""-O2 does to an op only what its definition, and the guards around it, permit."""

import numpy as np
import pytest
from sketch import kernel
from steps import LOOP, addresses, after, outline
from xdsl.context import Context

import ptopass
from ptopass import pipeline
from ptopass.analysis.placement import memory_plan
from ptopass.registry import find_pass

TILES = "tile %x: V\ntile %y: V\ntile %z: V\nload %in0 %x\n"
STORES = "\nstore %y %out0\nstore %z %out8"


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("tdivs %x %two %y", "tdivs %x %two %z", 1),
        ("tdivs %x %two %y", "tdivs %two %x %z", 2),
        ("texp %x %y", "pto.texp ins(%x : $V) outs(%z : $V) {my.mark}", 2),
        ("texp %x %y", "pto.texp ins(%x : $V) outs(%z : $V) {precisionType = #pto<exp_precision high_precision>}", 2),
    ],
)
def test_ops_merge_only_if_all_operands_and_attributes_agree(first, second, count):
    module = after("clean-up-tiles", f"{TILES}{first}\n{second}{STORES}")
    assert outline(module).count(first.split()[0]) == count


@pytest.mark.parametrize(
    ("between", "loads"), [("", 1), ("barrier ALL", 2), ("store %y %in4", 2), ("store %y %in8", 1)]
)
def test_a_load_is_repeated_after_a_barrier_or_a_store_to_its_bytes(between, loads):
    body = f"tile %y: V\ntile %z: V\nload %in0 %y\n{between}\nload %in0 %z{STORES}"
    assert outline(after("clean-up-tiles", body)).count("tload") == loads


def test_a_polling_loop_keeps_its_load():
    body = f"""{TILES}%first = pto.tgetval ins(%x, %c0 : $V, index) outs : f32
        scf.while : () -> () {{
        barrier ALL
        load %in0 %y
        %now = pto.tgetval ins(%y, %c0 : $V, index) outs : f32
        %differs = arith.cmpf one, %now, %first : f32
        scf.condition(%differs)
        }} do {{
        scf.yield
        }}"""
    assert outline(after("clean-up-tiles hoist-tiles schedule-ops", body)) == "tload tgetval while tload tgetval"


POLL = """tile %flag: V
    scf.while : () -> () {
    load %in8 %flag
    %now = pto.tgetval ins(%flag, %c0 : $V, index) outs : f32
    %waits = arith.cmpf oeq, %now, %two : f32
    scf.condition(%waits)
    } do {
    scf.yield
    }"""


@pytest.mark.parametrize(("begin", "end", "expected"), [("", "", ""), (LOOP, "}", "for ")])
def test_no_load_passes_a_polling_loop_that_has_no_barrier(begin, end, expected):
    body = f"{TILES}{begin}\n{POLL}\nload %in0 %y\ntadd %x %y %x\n{end}\nstore %x %out0"
    module = after("clean-up-tiles hoist-tiles schedule-ops", body)
    assert outline(module) == f"tload {expected}while tload tgetval tload tadd tstore"


def test_a_fill_stays_under_a_copy_of_fewer_rows():
    body = """%x = pto.alloc_tile valid_row = %c4 valid_col = %c64 : $DYN
        name %x DYN
        %y = pto.alloc_tile valid_row = %c8 valid_col = %c64 : $DYN
        name %y DYN
        texpands %two %x
        texpands %two %y
        tmov %x %y
        store %y %out0"""
    assert outline(after("clean-up-tiles", body)).count("texpands") == 2


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("tile %r: ROW\npto.textract ins(%x, %c3, %c0 : $V, index, index) outs(%r : $ROW)", "tload textract for if"),
        ("tile %r: ROW\npto.textract ins(%x, %n, %c0 : $V, index, index) outs(%r : $ROW)", "tload for if textract"),
        (
            "%r = pto.alloc_tile valid_row = %c4 valid_col = %c64 : $DYN\nname %r DYN\ntexpands %two %r",
            "tload texpands for if",
        ),
        (
            "%r = pto.alloc_tile valid_row = %n valid_col = %c64 : $DYN\nname %r DYN\ntexpands %two %r",
            "tload for if texpands",
        ),
    ],
)
def test_an_op_leaves_its_guard_only_if_it_is_legal_without(op, expected):
    body = f"{TILES}%fits = arith.cmpi slt, %n, %c8 : index\n{LOOP}\nscf.if %fits {{\n{op}\nUSE\n}}\n}}"
    kind = "$ROW" if "ROW" in op else "$DYN"
    module = after("hoist-tiles", body.replace("USE", f"%v = pto.tgetval ins(%r, %c0 : {kind}, index) outs : f32"))
    assert outline(module) == f"{expected} tgetval"


@pytest.mark.parametrize(
    ("op", "in_place"), [("texp %x %y", True), ("tdivs %x %two %y", False), ("trecip %x %y", False)]
)
def test_a_result_is_put_on_its_source_only_where_that_is_exact(op, in_place):
    body = f"tile %x: V\ntile %y: V\ntile %z: V\ntexpands %two %x\n{op}\ntabs %y %z\nstore %z %out0"
    source, result = addresses(after("work-in-place", body), f"pto.{op.split()[0]}")
    assert (source == result) is in_place


def test_a_division_that_was_in_place_stays_so():
    body = "tile %x: V @ 0\ntile %y: V @ 0\nload %in0 %x\ntdivs %x %two %y\nstore %y %out0"
    source, result = addresses(after("", body), "pto.tdivs")
    assert source == result


def test_a_narrow_counter_is_not_unrolled_past_its_range():
    body = """%start = arith.constant 0 : i8
        %step = arith.constant 32 : i8
        %end = arith.index_cast %n : index to i8
        tile %x: V
        scf.for %i = %start to %end step %step : i8 {
        load %in0 %x
        store %x %out0
        }"""
    assert outline(after("unroll-loops", body)) == "for tload tstore"


@pytest.mark.parametrize(("arch", "limit"), [("a3", 184), ("a5", 216)])
def test_slots_stay_within_the_bytes_that_are_safe(arch, limit):
    big = {"V": "!pto.tile_buf<vec, 8x1024xf32, valid=8x64>"}
    text = kernel(
        f"tile %x: V\ntile %y: V\n{LOOP}\nload %in0 %x\ntexp %x %y\nstore %y %in8\nstore %y %in0\n}}", arch, **big
    )
    module = pipeline.load(text)
    for name in ("plan-memory", "rename-tiles", "multi-buffer", "plan-memory"):
        find_pass(name)().apply(Context(), module)
    plan = memory_plan(module)
    assert max(tile.slots for tile in plan) > 1
    assert max(tile.address + tile.nbytes for tile in plan) <= limit * 1024


def test_a_window_of_a_tile_at_a_run_time_address_moves_with_it():
    body = """%odd = arith.remui %n, %c2 : index
        %step = arith.muli %odd, %c4096 : index
        %address = arith.index_cast %step : index to i64
        %big = pto.alloc_tile addr = %address : $BIG
        %window = pto.subview %big[%c8, %c0] sizes [8, 64] : $BIG -> $V
        name %window: V
        load %in0 %window
        store %window %out0"""
    assert outline(after("", body)) == "tload tstore"


@pytest.mark.parametrize(
    ("between", "tested"),
    [
        ("", False),
        ("%last = arith.cmpi eq, %i, %c1 : index\nscf.if %last {\ntexpands %two %w\n}", True),
        ("%moving = pto.subview %big[%row, %c0] sizes [8, 64] : $BIG -> $V", True),
    ],
    ids=["always", "unless overwritten", "unless the window has moved"],
)
def test_pointers_are_tested_unless_the_load_feeds_the_store_on_every_iteration(between, tested):
    cut = "offsets = [%row, %c0], sizes = [%c8, %c64] : !pto.tensor_view<?x?xf32> -> $PART"
    body = f"""tile %big: BIG
        texpands %two %big
        %w = pto.subview %big[%c0, %c0] sizes [8, 64] : $BIG -> $V
        name %w: V
        scf.for %i = %c0 to %c2 step %c1 {{
        %row = arith.muli %i, %c8 : index
        %src = pto.partition_view %in_view, {cut}
        %dst = pto.partition_view %out_view, {cut}
        pto.tload ins(%src : $PART) outs(%w : $V)
        {between}
        pto.tstore ins({"%moving" if "%moving" in between else "%w"} : $V) outs(%dst : $PART)
        }}"""
    assert ("ptrtoint" in ptopass.print_ir(after("", body, first="guard-arguments"))) is tested


@pytest.mark.parametrize(("bound", "rows"), [(-(2**63), 0), (-5, 0), (20, 19)])
def test_an_unrolled_loop_runs_as_often_however_far_below_its_start_it_ends(bound, rows):
    cut = "offsets = [%i, %c0], sizes = [%c1, %c64] : !pto.tensor_view<?x?xf32>"
    body = f"""tile %x: ROW
        scf.for %i = %c1 to %n step %c1 {{
        %dst = pto.partition_view %out_view, {cut}
        texpands %two %x
        pto.tstore ins(%x : $ROW) outs(%dst : !pto.partition_tensor_view<1x64xf32>)
        }}"""
    module = after("", body, first="unroll-loops")
    assert outline(module).count("for") == 2
    stored = ptopass.run(module, {"n": bound, "out": np.zeros((512, 64), np.float32)}, level=3).arrays["out"]
    assert np.count_nonzero(stored) == rows * 64


def test_a_store_through_a_chosen_pointer_may_go_to_either_tensor():
    body = f"""{TILES}%one = arith.cmpi eq, %n, %c1 : index
        %chosen = arith.select %one, %in, %out : !pto.ptr<f32>
        %all = pto.make_tensor_view %chosen, shape = [%c8, %c64], strides = [%c64, %c1] : !pto.tensor_view<?x?xf32>
        %any = pto.partition_view %all, offsets = [%c0, %c0], sizes = [%c8, %c64] : !pto.tensor_view<?x?xf32>
        name %any: PART
        store %x %out0
        texp %x %y
        store %y %any
        load %out0 %z
        store %z %out8"""
    assert outline(after("clean-up-tiles", body, first="guard-arguments")).endswith("texp tstore tload tstore")
