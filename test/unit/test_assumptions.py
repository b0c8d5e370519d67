"""What docs/limits.md leaves to the caller is found by `run`, and what it does not is settled when compiling."""

import re
from pathlib import Path

import numpy as np
import pytest
from sketch import kernel

import ptopass

CONVOLUTION = (Path(__file__).parents[1] / "lit" / "emit" / "convolution.pto").read_text()
CUBE = {
    "MAT": "!pto.tile_buf<mat, 32x64xf32, blayout=col_major, slayout=row_major>",
    "ROW": "!pto.tile_buf<left, 1x128xf32, slayout=row_major>",
    "BOXES": "!pto.tile_buf<left, 16x128xf32, valid=1x128, slayout=row_major>",
    "SMALL": "!pto.tile_buf<left, 16x64xf32, slayout=row_major>",
    "RIGHT": "!pto.tile_buf<right, 128x16xf32, slayout=col_major>",
    "ACC": "!pto.tile_buf<acc, 16x16xf32, valid=1x16, blayout=col_major, slayout=row_major, fractal=1024>",
}
ANY = "!pto.tensor_view<?x?xf32>"


def breaches(body, n, **settings):
    arrays = {name: np.zeros((512, 64), np.float32) for name in ("in", "out")}
    return [fault.message for fault in ptopass.run(kernel(body, **settings), {**arrays, "n": n}).faults]


def view(shape, strides):
    return f"%v = pto.make_tensor_view %in, shape = [{shape}], strides = [{strides}] : {ANY}\nname %v: ANY\n"


def window(offsets):
    cut = f"pto.partition_view %in_view, offsets = [{offsets}], sizes = [%c8, %c64]"
    return f"%w = {cut} : {ANY} -> $PART\nname %w: PART\n"


EXTRACT = "tile %m: MAT\ntile %l: SMALL\npto.textract ins(%m, %n, %c0 : $MAT, index, index) outs(%l : $SMALL)"
OPEN = "%d = pto.alloc_tile valid_row = {} valid_col = {} : $DYN\nname %d: DYN\n"
RUN_TIME = {
    "stride": (view("%c8, %c64", "%c256, %n") + "tile %x: V\nload %v %x", 1, 2, "adjacent .* they are 2 apart"),
    "pitch": (view("%c8, %c64", "%n, %c1") + "tile %x: V\nload %v %x", 64, 32, "only 32 apart"),
    "long view": (view("%n, %c64", "%c64, %c1") + "tile %x: V\nload %v %x", 8, 9, "all 9 rows .* %x has 8 valid"),
    "narrow view": (view("%c8, %n", "%c64, %c1") + "tile %x: V\nload %v %x", 64, 32, "all 64 valid columns"),
    "window": (window("%c0, %n") + "tile %x: V\nload %w %x", 0, 8, r"reads \[8, 72\) of dimension 1 of %in_view"),
    "valid part": (window("%c0, %c16") + OPEN.format("%c8", "%n") + "load %w %d", 48, 56, r"reads \[16, 72\)"),
    "index": (EXTRACT, 16, 8, "indexRow to be a multiple of 16 here, not 8"),
    "room": (
        OPEN.format("%c16", "%n") + OPEN.format("%c16", "%c64").replace("%d", "%e") + "tconcat %d %d %e",
        *(32, 40, "room in dst for both"),
    ),
}


@pytest.mark.parametrize("case", RUN_TIME)
def test_a_run_holds_its_values_to_the_rules_for_constants(case):
    body, fine, wrong, message = RUN_TIME[case]
    settings = {"core": "cube" if body is EXTRACT else "vector", "ANY": ANY, **CUBE}
    assert breaches(body, fine, **settings) == []
    (found,) = breaches(body, wrong, **settings)
    assert re.search(message, found)


@pytest.mark.parametrize(("rows", "stride", "leaves"), [(4, 256, False), (5, 320, True), (4, 512, True)])
def test_a_window_may_take_whole_matrices_of_a_dense_tensor_as_one(rows, stride, leaves):
    body = f"""%v = pto.make_tensor_view %in, shape = [%c2, %c{rows}, %c64], strides = [%c{stride}, %c64, %c1] : $ALL
    %w = pto.partition_view %v, offsets = [%c0, %c0, %c0], sizes = [%c1, %c8, %c64] : $ALL -> $FLAT
    name %w: FLAT\ntile %x: V\nload %w %x"""
    types = {"ALL": "!pto.tensor_view<?x?x?xf32>", "FLAT": "!pto.partition_tensor_view<1x8x64xf32>"}
    assert len(ptopass.compile(kernel(body, **types)).warnings) == len(breaches(body, 0, **types)) == leaves


def test_a_step_that_is_not_positive_is_refused_or_ends_the_run():
    with pytest.raises(ptopass.CompileError, match="needs a positive step, not -4"):
        ptopass.compile(kernel("%back = arith.subi %c4, %c8 : index\nscf.for %i = %c0 to %c8 step %back {\n}"))
    with pytest.raises(ptopass.CompileError, match="step is not positive"):
        breaches("tile %x: V\nscf.for %i = %c0 to %c8 step %n {\nload %in0 %x\n}", 0)


@pytest.mark.parametrize(("shift", "is_stale"), [(0, False), (64, False), (-64, True)])
def test_a_gather_in_place_may_not_pick_what_it_has_overwritten(shift, is_stale):
    body = """%ints = pto.castptr %out : !pto.ptr<f32> -> !pto.ptr<i32>
    %v = pto.make_tensor_view %ints, shape = [%c8, %c64], strides = [%c64, %c1] : $ANY\nname %v: ANY
    tile %x: V\ntile %at: INT\nload %in0 %x\nload %v %at\ntgather %x %at %x"""
    indices = np.clip(np.arange(512) + shift, 0, 511).astype(np.int32).view(np.float32)
    text = kernel(body, arch="a5", ANY=ANY.replace("f32", "i32"))
    found = [fault.message for fault in ptopass.run(text, {"out": indices}).faults]
    assert found == ["tgather picks element 0 of src after its result has overwritten it"] * is_stale


@pytest.mark.parametrize(("start", "overlaps"), [(4, True), (512, False)])
def test_arrays_that_overlap_in_part_are_a_fault_if_one_is_written(start, overlaps):
    whole, text = np.zeros((1024, 64), np.float32), kernel("tile %x: V\nload %in0 %x\nstore %x %out0")
    faults = ptopass.run(text, {"in": whole[:512], "out": whole[start : start + 512]}).faults
    assert [fault.message for fault in faults] == [
        "'in' and 'out' overlap in part, and the kernel writes one"
    ] * overlaps


@pytest.mark.parametrize(("op", "right", "wrong"), [("tgemv", "ROW", "BOXES"), ("tmatmul", "BOXES", "ROW")])
def test_a_product_takes_its_left_tile_as_it_is_filled(op, right, wrong):
    body = "tile %l: {}\ntile %r: RIGHT\ntile %a: ACC\n{} %l %r %a"
    assert f"{op.upper()}(" in ptopass.compile(kernel(body.format(right, op), core="cube", **CUBE)).cpp
    with pytest.raises(ptopass.CompileError, match="needs lhs to be declared with"):
        ptopass.compile(kernel(body.format(wrong, op), core="cube", **CUBE))


UNFOLD = "  pto.timg2col %left, %image, pos_m = %c0 : !l, !image\n"
COPY = "  pto.textract ins(%plain, %c0, %c0 : !m, index, index) outs(%left : !l)\n"


def convolution(ops, arch="a3"):
    declared = "!m = !pto.tile_buf<mat, 64x144xf16, blayout=col_major, slayout=row_major>\n"
    text = declared + CONVOLUTION.replace(UNFOLD, f"  %plain = pto.alloc_tile : !m\n{ops}")
    return re.findall(r"\b(SETFMATRIX|TIMG2COL|TEXTRACT(?=\(left)|for(?= \())", ptopass.compile(text, arch=arch).cpp)


def test_the_images_size_is_set_again_after_a_copy_that_overwrites_it():
    loop = f"scf.for %i = %c0 to %c8 step %c1 {{\n{UNFOLD}{COPY}}}\n"
    assert convolution(COPY + UNFOLD) == ["SETFMATRIX", "TEXTRACT", "SETFMATRIX", "TIMG2COL"]
    assert convolution(loop) == ["SETFMATRIX", "for", "SETFMATRIX", "TIMG2COL", "TEXTRACT"]
    assert convolution(UNFOLD + COPY) == ["SETFMATRIX", "TIMG2COL", "TEXTRACT"]
    assert convolution(COPY + UNFOLD, "a5") == ["SETFMATRIX", "TEXTRACT", "TIMG2COL"]


def test_an_overwritten_size_that_a_branch_chose_is_refused():
    other = """%other = pto.alloc_tile {config = #pto.conv_tile_config<fmap_h=4, fmap_w=16>} : !image
    %p = arith.cmpi eq, %c0, %c1 : index\nscf.if %p {\npto.set_fmatrix %other : !image\n}\n"""
    with pytest.raises(ptopass.CompileError, match="one of several settings"):
        convolution(other + COPY + UNFOLD)


@pytest.mark.parametrize("optimize", [0, 2])
def test_slots_that_are_declared_in_a_loop_keep_their_values(optimize):
    """Each iteration stores the rows that the one before it loaded. The large tiles make the planner reuse bytes."""
    body = f"""scf.for %i = %c0 to %c4 step %c1 {{
      %slots = pto.alloc_multi_tile : $SLOTS
      %next = arith.addi %i, %c1 : index\n%a = arith.remui %i, %c2 : index\n%b = arith.remui %next, %c2 : index
      %old = pto.multi_tile_get %slots[%a] : $SLOTS -> $V\n%new = pto.multi_tile_get %slots[%b] : $SLOTS -> $V
      name %old: V\nname %new: V\n%row = arith.muli %i, %c8 : index
      {window("%row, %c0")}{window("%row, %c0").replace("%w", "%u").replace("%in", "%out")}load %w %new
      %p = arith.cmpi ne, %i, %c0 : index\nscf.if %p {{\nstore %old %u\n}}
      tile %y: HUGE\ntexpands %two %y\ntile %z: HUGE\ntexpands %two %z
    }}"""
    types = {"SLOTS": "!pto.multi_tile_buf<vec, 8x64xf32, count=2>", "HUGE": "!pto.tile_buf<vec, 512x64xf32>"}
    result = ptopass.run(kernel(body, **types), optimize=optimize)
    assert np.array_equal(result.arrays["out"][8:32], result.arrays["in"][:24]) and not result.faults


def cut_from(shape, strides, sizes):
    """`%w` is the start of a view of `%in`."""
    whole = f"!pto.tensor_view<{'?x' * len(sizes)}f32>"
    at, counts = ", ".join(["%c0"] * len(sizes)), ", ".join(f"%c{size}" for size in sizes)
    body = f"""%v = pto.make_tensor_view %in, shape = [{shape}], strides = [{strides}] : {whole}
    %w = pto.partition_view %v, offsets = [{at}], sizes = [{counts}] : {whole} -> $W\nname %w: W\n"""
    return body, f"!pto.partition_tensor_view<{'x'.join(map(str, sizes))}xf32>"


@pytest.mark.parametrize("arch", ["a3", "a5"])
@pytest.mark.parametrize(
    ("window", "tile", "most"),
    [
        (cut_from("%c5, %c4, %c64", "%c256, %c64, %c1", [16, 1, 64]), "16x64xf32, valid=?x64", 5),
        (cut_from("%c1, %c8, %c64", "%c512, %c64, %c1", [2, 8, 64]), "16x64xf32, valid=?x64", 8),
        (cut_from("%c10", "%c1", [16]), "16x1xf32, valid=?x1, blayout=col_major", 10),
    ],
)
def test_a_window_leaves_its_tensor_only_by_the_rows_that_are_moved(window, tile, most, arch):
    body = window[0] + "%d = pto.alloc_tile valid_row = %n : $T\nname %d: T\nload %w %d"
    types = {"arch": arch, "W": window[1], "T": f"!pto.tile_buf<vec, {tile}>"}
    assert not breaches(body, most, **types)
    (breach,) = breaches(body, most + 1, **types)
    assert "of dimension 0 of %v" in breach


def test_a5_loads_fewer_rows_from_a_view_of_run_time_shape():
    assert not breaches(view("%n, %c64", "%c64, %c1") + "tile %x: V\nload %v %x", 5, arch="a5", ANY=ANY)


@pytest.mark.parametrize("row", ["%n", "%c13"])
def test_an_extract_within_vec_needs_room_for_its_valid_rows(row):
    extract = f"tile %x: BIG\ntile %y: FEW\npto.textract ins(%x, {row}, %c0 : $BIG, index, index) outs(%y : $FEW)"
    assert not breaches(extract, 13, FEW="!pto.tile_buf<vec, 8x64xf32, valid=3x64>")
    with pytest.raises(ptopass.CompileError, match="to lie within src"):
        breaches(extract.replace(row, "%c13"), 13, FEW="!pto.tile_buf<vec, 8x64xf32, valid=4x64>")
