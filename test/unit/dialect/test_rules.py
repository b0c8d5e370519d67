"""Inputs that break one rule each, of ptoas 0.80 or of pto-isa's headers, and some that only seem to."""

import re

import pytest
from op_samples import AT, COLUMN, MASK, MX, ROW, SCALED, SHORT, F, W, samples

import ptopass

FP8, SCALE = "f8E4M3FN:16x64", "!pto.f8E8M0"
WIDE = "f32:16x128:ND:16x64"
TO_FP8, TO_FP4 = "quant_type = #pto<quant_type MXFP8>", "quant_type = #pto<quant_type MXFP4_E2M1>"
DOWN = "grpAxis = #pto<mx_group_axis axis0>"
INTERLEAVED = f"{DOWN}, interleave = true"
HALVES = "src=f16:16x64 dst=i8:16x64 exp=ui8:1x32 max=f16:1x32 scaling=f16:1x128:ND:1x32"
COLUMNS = "src=f16:64x{0} max=f16:2x{0} scaling=f16:2x{0}"
SCALES = f"src=mat:{SCALE}:32x4:ZZ dst=scaling:{SCALE}:16x2"
GEMV = f"tgemv.mx.bias {SCALED.format(1)}"
BYTE_0 = "{byte = 0 : i32}"

TILE_OPS = [
    (f"a3,a5 trsqrt src={F} dst={F} tmp={FP8}", "tmp of integers or wider floats"),
    (f"a3,a5 tsels mask={FP8} src={F} scalar=f32 dst={F}", "mask of integers or wider floats"),
    (f"a3,a5 tgatherb src={FP8} offsets=ui32:16x8 dst={F}", "src of integers or wider floats"),
    ("a3 tmov src=acc:f32:32x32 dst=mat:i8:32x32 fp=scaling:f8E4M3FN:1x32", "fp of integers or wider floats"),
    ("a5 tmov src=i64:16x32 dst=i64:16x32", "64-bit elements"),
    ("a5 tmov src=ui64:16x1:DN dst=ui64:16x1:DN", "64-bit elements"),
    ("a5 tmov src=i16:16x32 dst=i16:16x32:NZ", "i16 into boxes"),
    ("a5 tmov src=ui32:16x32 dst=ui32:16x32:ZN", "ui32 into boxes"),
    ("a3 tmov src=i1:16x256 dst=i1:16x256", "elements of the type i1"),
    (f"a3,a5 tands src={SHORT} scalar=f32 dst={SHORT}", "scalar to be an integer"),
    (f"a3 trem src0={F} src1={F} tmp=f32:2x128:ND:2x32 dst={F}", "a valid row as wide as those of dst"),
    (f"a3 trems src={F} scalar=f32 tmp=f32:1x128:ND:0x128 dst={F}", "a valid row as wide as those of dst"),
    (f"a3 trowargmax src={F} tmp=f32:32x1:DN:32x0 dst=i32:16x1:DN", "room for a value and an index"),
    (f"a3 tcolargmax src={F} tmp={F}:ND:0x64 dst=i32:1x64", "tmp to have valid rows"),
    ("a3 tci start=i32 tmp=f16:1x512 dst=i32:1x64", "tmp of i32 or f32"),
    ("a3 tci start=i32 tmp=f32:16x64:NZ dst=i32:1x64", "tmp to have the layout ND"),
    ("a3 tci start=i16 tmp=f32:1x192 dst=i16:1x64", "at least 1792 bytes"),
    ("a3 ttrans src=f32:32x64:ND:16x64 tmp=f32:16x64 dst=f32:64x16", "at least 8192 bytes"),
    (f"a3 tsort32 src=f32:2x64:ND:1x50 idx=ui32:1x64 tmp={ROW} dst=f32:1x128", "at least 512 bytes"),
    (f"a3,a5 tpartsel mask=i32:16x8 src0={F} src1={F} dst={F}", "mask of i8"),
    (f"a3,a5 tconcatidx src0={F} src1={F} src0Idx=i32:16x8:ND:16x0 src1Idx=i32:16x8 dst={F}", "a valid column"),
    (f'a3 tgather src={F} tmp={F} dst=f32:16x32 {{maskPattern = #pto.mask_pattern<P0101>, axis = "row"}}', "no tmp"),
    (f"a5 tgatherb src={F} offsets=ui32:16x8 dst=f32:16x96", "room for one for each 32 valid bytes"),
    (f"a5 tgatherb src={F} offsets=ui32:8x8 dst={F}", "room for one for each 32 valid bytes"),
    (f"a3 tgatherb src={F} offsets=ui32:16x8 dst=f32:16x128", "a valid offset for each 32 bytes"),
    (f"a3,a5 mgather mem=gm:{F} idx=gm:i32:1x1 dst=mat:{ROW} {{coalesce = #pto<coalesce row>}}", "multiple of 16 rows"),
    (f"a5 thistogram src=ui16:32x128 idx=ui8:32x1:DN:16x1 dst=ui32:32x256 {BYTE_0}", "valid as src is"),
    (f"a5 thistogram src=ui32:8x128 idx=ui8:3x128:ND:2x128 dst=ui32:8x256 {BYTE_0}", "valid as src is"),
    (f"a3,a5 tmov src={F} dst={F} {{stPhase = #pto<st_phase final>}}", "with stPhase needs src in acc"),
    (f"a5 textract src=mat:f16:32x64 dst=scaling:f16:16x64 {AT}", "dst of f8E8M0"),
    (f"a5 textract {SCALES}:NN {AT}", "one layout"),
    (f"a5 textract {SCALES}:ZZ indexRow=index=8 indexCol=index=0", "a multiple of 16"),
    (f"a5 textract {SCALES}:ZZ indexRow=index=0 indexCol=index=1", "a multiple of 2"),
    (f"a5 tget_scale_addr src=left:f8E4M3FN:32x64:NZ:16x64 dst=scaling:{SCALE}:16x2:ZZ", "a scale for each 32"),
    (f"a5 tquant.mx {HALVES} {{{TO_FP8}, quantScaleAlg = #pto<quant_scale_alg nv>}}", "ocp, and exp in one row"),
    (f"a5 tquant.mx src={F} {MX.replace('ui8:1x32', 'ui8:2x32:ND:1x32')} {{{TO_FP8}}}", "one row if just one is valid"),
    (f"a5 tquant.mx src={F} {MX} exp_zz=ui8:1x64 {{{TO_FP8}, storeMode = #pto<vec_store_mode nz>}}", "as exp"),
    (
        f"a5 tquant.mx {COLUMNS.format(64)} dst=i8:64x64 exp=ui8:2x128:ND:1x128 {{{TO_FP8}, {INTERLEAVED}}}",
        "a row for each 64",
    ),
    (
        f"a5 tquant.mx {COLUMNS.format(64)} dst=!pto.f4E2M1x2:64x64:ND:64x32 exp=ui8:2x64 {{{TO_FP4}, {DOWN}}}",
        "rows of one length",
    ),
    (f"a5 tquant.mx {COLUMNS.format(32)} dst=!pto.f4E2M1x2:64x16 exp=ui8:2x32 {{{TO_FP4}, {DOWN}}}", "of 64 columns"),
    (f"a3 comm.tbroadcast src=gm:{F} ping={F} members=gm:f32:8x64 {{root = 0 : i32}}", "members of one shape"),
    ("a3 comm.tnotify signal=gm:ui32:1x1 value=i32 {notifyOp = #pto<notify_op set>}", "a signed signal"),
]

HARMLESS = [
    f"a5 trem src0={F} src1={F} tmp={F}:NZ dst={F}",
    f"a5 tprelu src0={F} src1={F} tmp={F}:DN dst={F}",
    f"a5 trowargmax src={F} tmp={F}:DN dst=i32:16x1:DN",
    f"a5 tpow base={F} exp={F} dst={F} tmp={W}",
    f"a5 tpows src={F} scalar=f32 dst={F} tmp={ROW}",
    f"a5 trowexpandmax src0={F} src1={COLUMN} tmp={W} dst={F}",
    "a3 trowargmax src=f32:16x128 tmp=f32:32x128:ND:16x64 dst=i32:16x1:DN",
    f"a3,a5 taddc src0={F} src1={F} src2={WIDE} dst={F}",
    f"a3,a5 tpartmax src0={F} src1={WIDE} dst={F}",
    f"a3,a5 tpartargmin src0={F} src1={F} src0Idx={W} src1Idx={W} dst={F} dstIdx=i32:32x64:ND:16x64",
    f"a3,a5 tcolexpandadd src0={WIDE} src1={ROW} dst={F}",
    f"a5 thistogram src=ui16:32x128 idx=ui8:32x1:DN dst=ui32:64x256:ND:32x256 {BYTE_0}",
    f"a5 {GEMV} bias=bias:f32:1x64:ND:1x32",
    f"a5 {GEMV} bias=bias:f32:1x32:ND:1x16",
    "a5 tcmp src0=f16:16x64 src1=f16:16x128:ND:16x64 dst=ui8:16x32",
]
"""ptoas refuses these, but the headers follow each tile's own pitch, or leave the scratch alone."""

VIEWS = """module attributes {pto.target_arch = "a5"} {
func.func @k(%p: !pto.ptr<!pto.f8E8M0>) {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %4 = arith.constant 4 : index
  %32 = arith.constant 32 : index
  %v = pto.make_tensor_view %p, shape = [%32, %4], strides = [%4, %1] {layout = #pto.layout<mx_a_zz>}
    : !pto.tensor_view<?x?x!pto.f8E8M0>
  %w = pto.partition_view %v, offsets = [%0, %0], sizes = [%32, %4]
    : !pto.tensor_view<?x?x!pto.f8E8M0> -> !pto.partition_tensor_view<32x4x!pto.f8E8M0>
  %t = pto.alloc_tile : !pto.tile_buf<mat, 32x4x!pto.f8E8M0, slayout=row_major, fractal=32>
  pto.tload ins(%w : !pto.partition_tensor_view<32x4x!pto.f8E8M0>)
    outs(%t : !pto.tile_buf<mat, 32x4x!pto.f8E8M0, slayout=row_major, fractal=32>)
  return
}}"""

FIFO = """!acc = !pto.tile_buf<acc, 16x16xf32, blayout=col_major, slayout=row_major, fractal=1024>
!popped = !pto.tile_buf<vec, 16x16xf32>
module attributes {pto.target_arch = "a3"} {
func.func @cube(%gm: !pto.ptr<f32>, %scale: f32) attributes {pto.kernel_kind = #pto.kernel_kind<cube>} {
  %far = pto.import_reserved_buffer {name = "ring", peer_func = @vector} -> i32
  pto.aic_initialize_pipe {id = 0, dir_mask = 1, slot_size = 1024}
    (gm_slot_buffer = %gm : !pto.ptr<f32>, c2v_consumer_buf = %far : i32)
  %t = pto.alloc_tile : !acc
  pto.tpush_to_aiv(%t : !acc) {id = 0, split = 0}
  return
}
func.func @vector(%gm: !pto.ptr<f32>) attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
  %own = pto.reserve_buffer {name = "ring", size = 8192, location = #pto.address_space<vec>, auto = true} -> i32
  pto.aiv_initialize_pipe {id = 0, dir_mask = 1, slot_size = 1024 }
    (gm_slot_buffer = %gm : !pto.ptr<f32>, c2v_consumer_buf = %own : i32)
  %t = pto.tpop_from_aic {id = 0, split = 0} -> !popped
  pto.tfree_from_aic {id = 0, split = 0}
  return
}}"""
EPILOGUE = (
    "nosplit = true, acc_push_epilogue = #pto.acc_push_epilogue<layout = nz2nd, quant = no_convert, relu = no_relu>"
)

BY_HANDLE = """!slot = !pto.tensor_view<16x16xf32>
func.func @k(%gm: !slot, %at: i32) attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
  %h = pto.initialize_l2g2l_pipe {dir_mask = 1, slot_size = 1024, slot_num = 8, flag_base = 0}
    (%gm : !slot) -> !pto.pipe
  %entry = pto.declare_global -> !slot
  pto.tpop(%entry, %h : !slot, !pto.pipe) {split = 0}
  pto.tfree(%entry, %h : !slot, !pto.pipe) {split = 0}
  return
}"""

URMA = """!b = !pto.ptr<i8>
!s = !pto.async_session<urma>
!e = !pto.async_event<urma>
module attributes {pto.target_arch = "a5"} {
func.func @k(%space: !b, %far: !b, %n: ui32) attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
  %s, %opened = pto.comm.build_urma_session workspace(%space : !b) -> !s, i1
  %other, %too = pto.comm.build_urma_session workspace(%far : !b) -> !s, i1
  %put, %ok = pto.comm.tput_async_gather destinations(%far, %n : !b, ui32) segments(%far, %n : !b, ui32)
    session(%s : !s) {batch_size = 4 : ui32} -> !e, i1
  %done = pto.comm.wait_async_event(%put, %s : !e, !s) -> i1
  return
}}"""

FUNCTIONS = """!t = !pto.tile_buf<vec, 16x64xf32, valid=?x?>
func.func private @elsewhere()
func.func @k(%given: !t, %n: index) {
  %own = pto.alloc_tile valid_row = %n valid_col = %n : !t
  pto.set_validshape %own, %n, %n : !t
  return
}"""
CALLER = "\nfunc.func @caller(%t: !t, %n: index) {\nfunc.call @k(%t, %n) : (!t, index) -> ()\nreturn\n}"

IMPORT = '%again = pto.import_reserved_buffer {name = "ring", peer_func = @vector} -> i32\n'
CHANGES = [
    (VIEWS, {'"a5"': '"a3"'}, "exists only on A5"),
    (VIEWS, {"!pto.f8E8M0": "i8"}, "result of f8E8M0"),
    (VIEWS, {"strides = [%4, %1]": "strides = [%32, %1]"}, "dense rows"),
    (VIEWS, {"[%4, %1] {layout = #pto.layout<mx_a_zz>}": "[%32, %1]"}, "dense rows, or"),
    (VIEWS, {"mx_a_zz": "mx_a_dn"}, "dense columns"),
    (VIEWS, {"mx_a_zz": "nz"}, "five dimensions"),
    (VIEWS, {"[%0, %0], sizes = [%32": "[%4, %0], sizes = [%4", "view<32x4": "view<4x4"}, "starts on a box"),
    (VIEWS, {"?x?x!pto.f8E8M0": "?x?x!pto.f8E8M0, #pto.layout<dn>"}, "that of its type"),
    (
        VIEWS,
        {
            "?x?x!pto.f8E8M0": "?x?x!pto.f8E8M0, #pto.layout<mx_a_zz>",
            "4x!pto.f8E8M0>": "4x!pto.f8E8M0, #pto.layout<nd>>",
        },
        "the layout of source",
    ),
    (FIFO, {"  %t = pto.alloc_tile": f"{IMPORT}  %t = pto.alloc_tile"}, "imported twice"),
    (FIFO, {"1024 }": "1024, local_slot_num = 2}"}, "differ in local_slot_num: 8 and 2"),
    (FIFO, {"1024 }": "1024, subBlockId = 1}"}, "no attribute 'subBlockId'"),
    (FIFO, {"split = 0": "split = 3"}, "an odd one for 3 or 4"),
    (FIFO, {"split = 0": "split = 1", "acc, 16x16xf32": "acc, 16x16xf32, valid=15x16"}, "an even valid extent"),
    (FIFO, {"split = 0": "split = 3", "acc, 16x16xf32": "acc, 16x16xf32, valid=15x16"}, "each core's valid extents"),
    (FIFO, {"pto.tpush": "pto.set_quant_scalar(%scale : f32) {id = 0}\npto.tpush"}, "epilogue takes such a scale"),
    (FIFO, {"slot_size = 1024": f"slot_size = 512, {EPILOGUE}"}, "a slot_size of at least 1024"),
    (BY_HANDLE, {" attributes {pto.kernel_kind = #pto.kernel_kind<vector>}": ""}, "inside a cube or vector kernel"),
    (BY_HANDLE, {"slot_num = 8": "slot_num = 8, local_slot_num = 2"}, "a local_addr for local_slot_num"),
    (BY_HANDLE, {"(%gm : !slot)": "(%gm : !slot, %at : i32)"}, "without a local address"),
    (BY_HANDLE, {"slot_size = 1024": "slot_size = 2048"}, "a slot's 2048 bytes"),
    (BY_HANDLE, {"split = 0": "split = 3"}, "a tile, not a view"),
    (URMA, {"= 4 : ui32": "= 0 : ui32, submit_mode = #pto.async_submit_mode<defer>"}, "batch_size to be at least 1"),
    (URMA, {"4 : ui32": "4 : ui32, cqe_policy = #pto.urma_cqe_policy<no_cqe>"}, "which no_cqe turns off"),
    (URMA, {"(%put, %s": "(%put, %other"}, "the session that made it"),
    (FUNCTIONS, {"@elsewhere()": "@elsewhere() attributes {pto.entry}"}, "needs a body"),
    (FUNCTIONS + CALLER, {"set_validshape %own": "set_validshape %given"}, "not an argument"),
]


def changed(text, changes):
    for old, new in changes.items():
        text = text.replace(old, new)
    return text


BROKEN = [(sample.text(), message) for text, message in TILE_OPS for sample in samples(text)]
BROKEN += [(changed(text, changes), message) for text, changes, message in CHANGES]


@pytest.mark.parametrize(("text", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_a_broken_rule_is_named(text, message):
    with pytest.raises(ptopass.CompileError) as caught:
        ptopass.compile(text)
    assert message in caught.value.message


@pytest.mark.parametrize("text", [VIEWS, FIFO, BY_HANDLE, URMA, FUNCTIONS], ids=range(5))
def test_they_are_right_before_the_change(text):
    assert "void " in ptopass.compile(text).cpp


@pytest.mark.parametrize("sample", [sample for text in HARMLESS for sample in samples(text)], ids=str)
def test_what_the_headers_get_right_is_accepted(sample):
    assert "(dst" in ptopass.compile(sample.text()).cpp


def test_a_kernel_may_change_the_valid_shape_of_its_argument():
    text = changed(FUNCTIONS, {"%own, %n, %n : !t": "%given, %n, %n : !t\npto.tabs ins(%given : !t) outs(%own : !t)"})
    assert "given.SetValidShape(n, n)" in ptopass.compile(text).cpp


def test_scales_are_stored_in_the_boxes_that_they_are_loaded_into():
    stated = ptopass.compile(VIEWS).cpp
    assert "Layout::MX_A_ZZ" in stated
    assert ptopass.compile(VIEWS.replace("{layout = #pto.layout<mx_a_zz>}", "")).cpp == stated


def test_a_layout_that_the_load_states_comes_first():
    text = changed(VIEWS, {"{layout = #pto.layout<mx_a_zz>}": "", "32>)": "32>) {layout = #pto.layout<mx_a_nd>}"})
    assert "Layout::MX_A_ND" in ptopass.compile(text).cpp


@pytest.mark.parametrize(
    "text",
    [f"a3 tgather src={F} indices={W} dst={F}", f"a3,a5 tgather src={F} kValue=f32=3.0 dst={W} cdst=i32:1x16"],
)
def test_a_gather_is_given_its_scratch(text):
    for sample in samples(text):
        result = ptopass.compile(sample.text())
        assert re.search(r"TGATHER.*\(.*tgather_tmp", result.cpp)
        assert "TGATHER" in ptopass.compile(result.ir, level=3).cpp


def test_a_selection_may_keep_its_scalar_in_its_result():
    (sample,) = samples(f"a3 tsels mask={MASK} src={F} tmp={F} scalar=f32 dst={F}")
    assert "TSELS(dst, mask, src, tsels_tmp, scalar)" in ptopass.compile(sample.text().replace("%tmp, ", "%dst, ")).cpp


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_a_store_of_64_bit_elements_is_not_forwarded_by_a_move(arch):
    text = """!t = !pto.tile_buf<vec, 8x32xi64>
    !w = !pto.partition_tensor_view<8x32xi64>
    func.func @k(%p: !pto.ptr<i64>, %from: !w, %to: !w) {
      %0 = arith.constant 0 : index
      %1 = arith.constant 1 : index
      %8 = arith.constant 8 : index
      %32 = arith.constant 32 : index
      %v = pto.make_tensor_view %p, shape = [%8, %32], strides = [%32, %1] : !pto.tensor_view<8x32xi64>
      %w = pto.partition_view %v, offsets = [%0, %0], sizes = [%8, %32] : !pto.tensor_view<8x32xi64> -> !w
      %a = pto.alloc_tile : !t
      %b = pto.alloc_tile : !t
      pto.tload ins(%from : !w) outs(%a : !t)
      pto.tstore ins(%a : !t) outs(%w : !w)
      pto.tload ins(%w : !w) outs(%b : !t)
      pto.tstore ins(%b : !t) outs(%to : !w)
      return
    }"""
    assert ptopass.compile(text.replace("i64", "i32"), arch=arch, optimize=2).cpp.count("TLOAD(") == 1
    assert ptopass.compile(text, arch=arch, optimize=2).cpp.count("TLOAD(") == 2
