"""Operands whose values the verifier cannot see, and bytes and flags that an op uses without being given them."""

import re

import pytest
from sketch import SIGNAL, TYPES, kernel

import ptopass

MORE = {
    "NARROW": "!pto.tile_buf<vec, 8x4xf32>",
    "ROW": "!pto.tile_buf<vec, 1x64xf32>",
    "FEW": "!pto.tile_buf<vec, 1x4xf32>",
    "SHORT": "!pto.tile_buf<vec, 8x8xf32, valid=8x4>",
    "RUNS": "!pto.tile_buf<vec, 1x256xf32>",
    "ORDER": "!pto.tile_buf<vec, 1x256xui32>",
    "PAIRS": "!pto.tile_buf<vec, 1x512xf32>",
    "CUBE": "!pto.tensor_view<?x?x?xf32>",
    "VIEW": "!pto.tensor_view<?x?xf32>",
    "MAT": "!pto.tile_buf<mat, 32x32xf16, blayout=col_major, slayout=row_major>",
    "BOX": "!pto.tile_buf<mat, 16x16xf16, blayout=col_major, slayout=row_major>",
    "LEFT": "!pto.tile_buf<left, 16x16xf16, blayout=row_major, slayout=row_major>",
}
SORT = "pto.tsort32 ins(%source, %order : $RUNS, $ORDER) outs(%result : $PAIRS)"
WAIT = re.sub(r"tnotify(.*)\{.*\}", r"twait\1{cmp = #pto<wait_cmp eq>}", SIGNAL)
LOAD = "{} = pto.load_scalar %out[%c0] : !pto.ptr<f32> -> f32"
STORE = "pto.store_scalar {}, %out[%c64] : !pto.ptr<f32>, f32"


def compiled(body, callee="", **settings):
    callee = re.sub(r"\$(\w+)", lambda match: (TYPES | MORE)[match[1]], callee)
    text = kernel(body, **settings, **MORE).replace("func.func @k", f"{callee}\nfunc.func @k")
    return ptopass.compile(text, level=3 if " @ " in body else 2)


def refusal(*arguments, **settings):
    with pytest.raises(ptopass.CompileError) as error:
        compiled(*arguments, **settings)
    return str(error.value)


def strided(stride):
    return f"""%whole = pto.make_tensor_view %in, shape = [%c8, %c64], strides = [%c128, {stride}] : $VIEW
    %part = pto.partition_view %whole, offsets = [%c0, %c0], sizes = [%c8, %c64] : $VIEW -> $PART
    name %part PART
    tile %t: V"""


def test_a_stride_that_is_computed_from_constants_is_checked():
    assert "2 apart" in refusal(f"%s = arith.addi %c1, %c1 : index\n{strided('%s')}\nload %part %t")


def test_the_strides_of_a_chosen_view_are_checked():
    chosen = """%b = arith.cmpi eq, %n, %c0 : index
    %view = arith.select %b, %in0, %part : $PART
    name %view PART
    load %view %t"""
    assert "2 apart" in refusal(f"{strided('%c2')}\n{chosen}")
    assert "TLOAD" in compiled(f"{strided('%c1')}\n{chosen}").cpp


def test_a_chosen_window_that_drops_a_dimension_keeps_its_strides():
    chosen = """%all = pto.make_tensor_view %in, shape = [%c8, %c4, %c64], strides = [%c256, %c64, %c1] : $CUBE
    %part = pto.partition_view %all, offsets = [%c0, %c1, %c0], sizes = [{}, %c64] : $CUBE -> $PART
    %b = arith.cmpi eq, %n, %c0 : index
    %view = arith.select %b, %in0, %part : $PART
    name %view PART
    tile %t: V
    load %view %t"""
    assert "(in + 64, {}, {2048, 2048, 2048, 256, 1})" in compiled(chosen.format("%c8, %c1")).cpp
    assert "another shape than its type" in refusal(chosen.format("%c4, %c2"))


def test_an_index_that_follows_a_loop_is_checked():
    loop = """tile %t: V
    tile %half: HALF
    load %in0 %t
    scf.for %i = %c0 to %c32 step {} {{
    pto.textract ins(%t, %c0, %i : $V, index, index) outs(%half : $HALF)
    }}"""
    assert "a multiple of 8 here, and it is, on some iterations, 4 past one" in refusal(loop.format("%c4"))
    assert "TEXTRACT" in compiled(loop.format("%c8")).cpp


def test_a_window_of_mat_must_start_on_a_block():
    loop = """tile %m: MAT
    tile %l: LEFT
    scf.for %i = %c0 to %c16 step %c8 {
    %w = pto.subview %m[%c0, %i] sizes [16, 16] : $MAT -> $BOX
    name %w BOX
    tmov %w %l
    }"""
    assert "mat tiles that start on 32 bytes" in refusal(loop, core="cube")


def test_a_constant_argument_is_checked_unless_the_callee_guards_against_it():
    callee = """func.func private @f(%t: $V, %at: index, %b: i1) {
    %zero = arith.constant 0 : index
    %short = pto.alloc_tile : $HALF
    scf.if %b { pto.textract ins(%t, %zero, %at : $V, index, index) outs(%short : $HALF) }
    return }"""
    call = "tile %t: V\nload %in0 %t\n%b = arith.constant {}\nfunc.call @f(%t, %c40, %b) : ($V, index, i1) -> ()"
    assert "the window to lie within src" in refusal(call.format("true"), callee)
    assert "TEXTRACT" in compiled(call.format("false"), callee).cpp


def test_a_window_stays_where_it_was_cut_when_its_parent_moves():
    cpp = compiled("""tile %t: BIG @ 0
    %w = pto.subview %t[%c8, %c0] sizes [8, 64] : $BIG -> $V
    %moved = pto.tassign %t, %at8192 : $BIG -> $BIG
    %row = pto.subview %w[%c1, %c0] sizes [1, 64] : $V -> $ROW
    name %row ROW
    texpands %two %row""").cpp
    assert "TASSIGN(row, (uint64_t)w.data() + 256)" in cpp


def test_a_copy_to_a_tile_that_has_moved_away_is_kept():
    moved = "tile %a: V @ 0\ntile %b: V @ 0\n%moved = pto.tassign %b, %at8192 : $V -> $V\nload %in0 %a\ntmov %a %b"
    assert "TMOV(b, a)" in compiled(moved).cpp


def test_a_copy_into_a_narrow_window_spares_its_neighbour():
    cpp = compiled("""tile %t: V
    tile %u: V
    load %in0 %t
    load %in8 %u
    %to = pto.subview %t[%c0, %c0] sizes [8, 4] : $V -> $NARROW
    %from = pto.subview %u[%c0, %c0] sizes [8, 4] : $V -> $NARROW
    pto.tmov ins(%from : $NARROW) outs(%to : $NARROW)
    store %t %out0""").cpp
    assert "TEXTRACT(" in cpp
    assert "TMOV(" not in cpp


def test_whole_blocks_may_not_spill_over_a_value():
    reduced = """tile %t: V
    tile %u: SHORT
    load %in0 %t
    texpands %two %u
    %w = pto.subview %t[%c0, %c0] sizes [1, 4] : $V -> $FEW
    name %w FEW
    tcolmax %u %w
    {} %w"""
    assert "past the lines of %w" in refusal(reduced.format("store %t %out0\ntabs %w"))
    assert "TCOLMAX" in compiled(reduced.format("tabs %w")).cpp


def test_the_library_scratch_may_not_hold_a_value():
    broadcast = """tile %kept: V @ {}
    tile %t: V @ 0
    tile %column: COL @ 4096
    tile %tmp: V @ 8192
    load %in0 %kept
    load %in8 %t
    trowmax %t %tmp %column
    trowexpandmul %t %column %t
    store %kept %out0"""
    assert "%kept holds a value" in refusal(broadcast.format(184 * 1024))
    assert "TROWEXPANDMUL" in compiled(broadcast.format(185 * 1024)).cpp


@pytest.mark.parametrize(
    ("source", "result", "op", "arch"),
    [
        ("COL", "V", "trowexpand %source %result", "a3"),
        ("COL", "V", "tile %t: V @ 16384\ntrowexpandmul %t %source %result", "a5"),
        ("ROW", "V", "tile %t: V @ 16384\ntcolexpandmax %t %source %result", "a3"),
        ("RUNS", "PAIRS", "tile %order: ORDER @ 16384\n" + SORT, "a3"),
        ("RUNS", "RUNS", "pto.tmrgsort ins(%source, %c64 : $RUNS, index) outs(%result : $RUNS)", "a3"),
    ],
)
def test_a_result_that_outruns_its_source_cannot_start_with_it(source, result, op, arch):
    body = f"tile %source: {source} @ 0\ntile %result: {result} @ {{}}\n{op}"
    assert "overwrites its source %source" in refusal(body.format(0), arch=arch)
    assert compiled(body.format(8192), arch=arch).cpp


def test_a5_leaves_the_top_of_vec_to_its_gathers():
    gather = """tile %index: INT @ 0
    tile %t: V @ {}
    pto.mgather ins(%in0, %index : $PART, $INT) outs(%t : $V) {{coalesce = #pto<coalesce elem>}}"""
    assert "A5 leaves only 221184" in refusal(gather.format(215 * 1024), arch="a5")
    assert "MGATHER" in compiled(gather.format(214 * 1024), arch="a5").cpp


NOT_INLINED = """func.func private @f(%s: f32) attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
%ring = pto.reserve_buffer {name = "ring", size = 32, location = #pto.address_space<vec>, auto = true} -> i32
%own = pto.alloc_tile : $V
pto.texpands ins(%s : f32) outs(%own : $V)
return }"""
CALL = "func.call @f(%two) : (f32) -> ()"


def test_no_tile_lives_across_a_callee_that_places_its_own():
    assert "across this call" in refusal(f"tile %t: V\nload %in0 %t\n{CALL}\nstore %t %out0", NOT_INLINED)


def test_no_flag_is_left_set_across_a_callee():
    loop = f"tile %t: V\nscf.for %i = %c0 to %n step %c1 {{\n{CALL}\nload %in0 %t\nstore %t %out0\n}}"
    cpp = compiled(loop, NOT_INLINED).cpp
    assert "set_flag" not in cpp
    assert re.search(r"TLOAD.*pipe_barrier\(PIPE_ALL\).*TSTORE", cpp, re.S)


def test_a_scalar_store_is_written_back_before_a_signal():
    assert re.search(r"= 2.0f.*dcci.*TNOTIFY", compiled(f"{STORE.format('%two')}\n{SIGNAL}").cpp, re.S)


def test_a_line_that_was_cached_before_a_wait_is_dropped_after_it():
    again = f"{WAIT}\n{LOAD.format('%new')}\n{STORE.format('%new')}"
    flushed = re.compile(r"TWAIT.*dcci.*= out\[0\]", re.S)
    assert flushed.search(compiled(f"{LOAD.format('%old')}\n{again}").cpp)
    assert not flushed.search(compiled(again).cpp)
