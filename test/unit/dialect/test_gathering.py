"""What pto-isa's NPU headers say of the ops that fill, join, transpose, gather and sort, and of calls."""

import operator
import re

import pytest
from op_samples import samples
from xdsl.context import Context

import ptopass
from ptopass.dialects import pto
from ptopass.dialects.pto import Part
from ptopass.dialects.pto.extents import Dimension, Window
from ptopass.passes.legalise import Legalise
from ptopass.syntax import parse
from ptopass.target import Pipe

F, W, GM = "f32:16x64", "i32:16x64", "gm:f32:16x64"
ROWS, ELEMENTS = "{coalesce = #pto<coalesce row>}", "{coalesce = #pto<coalesce elem>}"
MATCHES = "dst=ui32:16x64 cdst=ui32:1x16"


def pattern(axis, mask="P0101"):
    return f'{{maskPattern = #pto.mask_pattern<{mask}>, axis = "{axis}"}}'


def text_of(text):
    (sample,) = samples(text)
    return sample.text()


def effects(text):
    module = parse(text_of(text))
    Legalise().apply(Context(), module)
    return pto.effects_of(pto.ops_in(module)[-2], pto.arch_of(module))


def size(of):
    if isinstance(of, int):
        return of
    if isinstance(of, Dimension):
        return (of.of.type.valid_rows, of.of.type.valid_cols)[of.axis]
    return ({"min": min, "max": max}.get(of.operator) or getattr(operator, of.operator))(size(of.left), size(of.right))


def shape(extent):
    return (size(extent.rows), size(extent.cols)) if isinstance(extent, Window) else extent


def cpp(text):
    """With the names of types spelt out."""
    code = ptopass.compile(text if "func" in text else text_of(text)).cpp
    for name, type in re.findall(r"using (\w+) = (.*);", code):
        code = re.sub(rf"\b{name}\b", type, code)
    return code


@pytest.mark.parametrize(
    ("text", "may", "must"),
    [
        ("a3 texpands scalar=f16 dst=mat:f16:64x64:NZ:64x16", Part.WHOLE, Part.WHOLE),
        ("a3 tci start=i32 dst=i32:4x64:ND:4x50", (1, 50), (1, 50)),
        (f"a3 ttrans src={F}:ND:3x50 dst=f32:64x16", (50, 8), (50, 3)),
        ("a3 ttrans src=f32:8x64:ND:3x50 dst=f32:64x8", (50, 3), (50, 3)),
        (f"a5 ttrans src={F}:ND:3x50 dst=f32:64x16", (50, 3), (50, 3)),
        (f"a3 tfillpad src={F}:ND:4x50 dst={F}:ND:9x50:padded", Part.WHOLE, (9, 64)),
        (f"a3 tfillpad src={F}:ND:4x50 dst={F}:ND:9x0:padded", Part.WHOLE, (0, 64)),
        (f"a3 tconcat src0={F}:ND:16x8 src1={F}:ND:16x3 dst={F}", (16, 16), (16, 11)),
        (f"a5 tconcat src0={F}:ND:16x8 src1={F}:ND:16x3 dst={F}", (16, 11), (16, 11)),
        (f"a3 tscatter src={F}:ND:2x8 indexes={W}:ND:2x8 dst={F}:ND:4x8", Part.WHOLE, Part.WHOLE),
        (f"a3 tgatherb src={F} offsets=i32:16x8 dst={F}:ND:16x8", (16, 64), Part.VALID),
        ("a3 tsort32 src=f16:1x64:ND:1x40 idx=ui32:1x64 dst=f16:1x512", (1, 256), (1, 256)),
        ("a3 tmrgsort srcs=f32:1x1024:ND:1x600 blockLen=i32=64 dst=f32:1x1024", (1, 512), (1, 512)),
        (f"a3 mgather mem={GM} idx=i32:1x16 dst={F}:ND:16x30 {ROWS}", (16, 32), Part.VALID),
        ("a5 thistogram src=ui16:32x128:ND:5x128 idx=ui8:32x1:DN dst=ui32:32x256:ND:5x256", (5, 256), (5, 256)),
    ],
)
def test_what_is_written(text, may, must):
    access = effects(text).accesses[0]
    assert (shape(access.may), shape(access.must)) == (may, must)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"a5 tscatter src={F} indexes={W} dst={F}", ["src", "indexes"]),
        (f"a5 tscatter src={F} dst={F} {pattern('row', 'P1111')}", []),
        (f"a3 tgather src={F} indices={W} tmp={W} dst={F}", ["src"]),
        (f"a3 tconcat src0={F}:ND:16x8 src1={F}:ND:16x8 dst={F}", ["src1"]),
        ("a5 ttrans src=f32:16x16 dst=f32:16x16", ["src"]),
        ("a3 ttrans src=f32:8x8 dst=f32:8x8", ["src"]),
        ("a3 ttrans src=f32:16x16 dst=f32:16x16", []),
    ],
)
def test_sources_that_cannot_share_the_destination(text, names):
    assert [pto.name_of(value) for value in effects(text).clobbers] == names


@pytest.mark.parametrize(
    ("text", "cached"),
    [
        (f"a3 mgather mem={GM} idx={W} dst={F} {ELEMENTS}", True),
        (f"a3 mscatter src={F} idx={W} mem={GM}", True),
        (f"a3 mgather mem={GM} idx=i32:1x16 dst={F} {ROWS}", False),
        (f"a5 mgather mem={GM} idx={W} dst={F} {ELEMENTS}", False),
        (f"a5 mgather mem={GM} idx={W}:ND:1x1 dst={F}:ND:1x1 {ELEMENTS}", True),
        (f"a5 mgather mem={GM} idx=gm:{W} dst=mat:{F} scratch={GM} {ELEMENTS}", True),
        (f"a3 tprint src={GM}", True),
    ],
)
def test_what_goes_through_the_scalar_cache(text, cached):
    assert effects(text).cached is cached


@pytest.mark.parametrize(
    ("text", "flag", "used"),
    [
        (f"a3 tscatter src=f32:16x32 dst={F} {pattern('row')}", (Pipe.S, Pipe.V, 0), True),
        (f"a3 comm.tput dst=gm:f32:128x64 src=gm:f32:128x64 ping={F}", (Pipe.MTE2, Pipe.MTE3, 1), True),
        (f"a3 comm.tput dst={GM} src={GM} ping={F}", (Pipe.MTE2, Pipe.MTE3, 1), False),
    ],
)
def test_inner_flags(text, flag, used):
    assert (flag in effects(text).inner_flags) is used


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a3 tci start=i32 dst=i32:1x64", r"TCI<.*>\(dst, start\)"),
        (
            "a3 tci start=i32 tmp=f32:1x192 dst=i32:1x64",
            r"wait_flag\(PIPE_V, PIPE_S.*\s+TCI<.*>\(dst, start\);\s+set_flag\(PIPE_S, PIPE_V",
        ),
        ("a5 tci start=i32 tmp=f32:1x8 dst=i32:1x64:ND:1x0", r"if \(dst.GetValidCol\(\) > 0\) TCI"),
        ("a5 tci start=i32 dst=i32:4x64", r"TCI<Tile<TileType::Vec, int32_t, 1, 64,"),
        ("a5 ttrans src=f32:16x8:ND:0x8 dst=f32:8x16", r"if \(src.GetValidRow\(\) > 0\) TTRANS"),
        (f"a3 texpands scalar=f32 dst={F}:ND:4x8", r"RowMajor, -1, -1, .* dst_view\((?s:.*)TEXPANDS\(dst_view,"),
        (f"a3 texpands scalar=f32 dst={F}:ND:4x64", r"TEXPANDS\(dst,"),
        (f"a3 tfillpad src={F}:ND:4x3:padded dst={F}:ND:16x64:padded", r"PadValue::Null.* src_view;"),
        (f"a5 tfillpad src={F} dst={F}:ND:8x64:padded", r"src_view\(.* : \(int64_t\)dst.GetValidRow\(\), "),
        ("a5 ttri diagonal=i32=0 dst=f32:64x16", r"TEXPANDS\(dst, \(float\)1\);\s+TTRI<.*>\(dst_view, 0\)"),
        (f"a5 ttri diagonal=i32 dst={F}", r"TTRI<.*>\(dst, diagonal\)"),
        (f"a5 tgather src={F} dst=f32:8x64 {pattern('col')}", r"src_view\(dst.GetValidRow\(\), src.GetValidCol\(\)\)"),
        (f"a3 tgather src={W} kValue=i32 tmp=ui8:1x32 {MATCHES}", r"uint8_t, 16, 32, .* \w+_view;"),
        (f"a5 tgather src={W} kValue=i32:1x16 tmp=ui8:1x32 {MATCHES}", r"uint32_t, 1, 16, .* kValue_view;"),
        (f"a3 tgather src={F} kValue=f32=3.0 tmp=ui8:1x32 {MATCHES}", r"TCVT(?s:.*)TGATHER"),
        (f"a5 tgather src={F} kValue=f32=3.0 tmp=ui8:1x32 {MATCHES}", r"TCVT(?s:.*)TGATHER"),
        (f"a5 tgather src=ui16:16x64 kValue=ui16:1x16 tmp=ui8:1x32 {MATCHES}", r" int16_t, 16, 64, .* src_view;"),
        ("a3 tsort32 src=f32:1x64 idx=i32:1x64 dst=f32:1x128", r"uint32_t, 1, 64, .* idx_view;"),
        (f"a3 mscatter src={F} idx={W} mem={GM}", r"MSCATTER<Coalesce::Elem>"),
        (f"a3 mgather mem={GM} idx=i32:16x1:DN dst={F} {ROWS}", r"int32_t, 1, 16, BLayout::RowMajor.* idx_view;"),
        (f"a3 mgather mem={GM} idx=gm:i32:1x16 dst=mat:{F} {ROWS}", r"dcci\(.*\s+MGATHER"),
        (f"a3 comm.tget dst=gm:f32:20x64 src=gm:f32:20x64 ping={F}", r"RowMajor, -1, -1, .* ping_view\("),
    ],
)
def test_calls_that_need_help(text, expected):
    assert re.search(expected, cpp(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a3 tfillpad src=f32:16x8:DN:9x8 dst=f32:16x8:DN:16x8:padded", "layout ND"),
        ("a3 tfillpad src=f32:512x8:ND:512x3 dst=f32:512x8:ND:512x8:padded", "at most 510 valid rows"),
        ("a3 tfillpad src=mat:f16:16x64:ZN:9x64:padded dst=mat:f16:16x64:ZN:9x64:padded", "layout NZ"),
        ("a5 tconcat src0=i8:16x32 src1=i8:16x32 dst=i8:16x64", "can address 256 elements of dst"),
        (f"a3 ttrans src={F} dst=f32:32x16", "room in dst"),
        ("a3 ttrans src=f32:8x64 tmp=f32:8x64 dst=f32:64x16", "at least 4096 bytes"),
        ("a5 ttrans src=i8:512x160 dst=i8:160x512", "can address 65536 elements of src"),
        (f"a5 tgather src={F} indices=i16:16x64 dst={F}", "32-bit indices for 32-bit elements"),
        (f"a3 tgather src={F} kValue=f32=0.5 tmp=ui8:1x32 {MATCHES}", "whole constant"),
        (f"a3 tgather src={F} kValue=f32:1x16 tmp=ui8:1x32 {MATCHES}", "hold integers"),
        (f"a5 tgather src={F} kValue=f32:1x16 tmp=ui8:1x32 {MATCHES}", "hold integers"),
        (f"a5 tgather src=f16:16x32 kValue=i16:1x16 tmp=ui8:1x32 {MATCHES}", "multiple of 64 columns"),
        (f"a3 tgatherb src={F} offsets=i32:16x8 dst=f32:16x32", "multiple of 256 bytes"),
        (f"a3 tscatter src=i8:8x64 dst=i8:16x64 {pattern('col')}", "at least 16 bits"),
        ("a3 tsort32 src=f32:1x64 idx=ui32:1x64 dst=f32:1x64", "8 bytes in a row of dst"),
        ("a5 tsort32 src=f32:1x40 idx=ui32:1x64 tmp=f32:1x40 dst=f32:1x128", "at least 256 bytes"),
        ("a5 thistogram src=ui16:32x128 idx=ui8:32x1:DN dst=ui32:32x512", "exactly 256 columns"),
        (f"a3 mscatter src={F} idx=i32:16x8:ND:16x1 mem={GM}", "adjacent indices"),
        (f"a5 mgather mem={GM} idx=i32:1x16 dst={F}:ND:16x32 {ROWS}", "as wide as dst is valid"),
        (
            f"a3 mscatter src={F} idx={W} mem={GM} {ELEMENTS[:-1]}, scatterAtomicOp = #pto<scatter_atomic_op max>}}",
            "only on A5",
        ),
        (f"a3 mgather mem={GM} idx=gm:{W} dst=mat:{F} scratch=gm:f32:1x64 {ELEMENTS}", "as large as dst"),
    ],
)
def test_what_the_library_gets_wrong_is_refused(text, message):
    with pytest.raises(ptopass.CompileError, match=message):
        cpp(text)


def kernel(body, before=""):
    """`%left` and `%right` are the two halves of a tensor's rows."""
    return f"""!t = !pto.tile_buf<vec, 16x64xf32, pad=1>
!half = !pto.tile_buf<vec, 16x32xf32, pad=1>
!i = !pto.tile_buf<vec, 16x32xi32>
!v = !pto.tensor_view<16x64xf32>
!p = !pto.partition_tensor_view<16x32xf32>
{before}
func.func @k(%a: !pto.ptr<f32>) attributes {{pto.kernel_kind = #pto.kernel_kind<vector>}} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %v = pto.make_tensor_view %a, shape = [%c16, %c64], strides = [%c64, %c1] : !v
  %left = pto.partition_view %v, offsets = [%c0, %c0], sizes = [%c16, %c32] : !v -> !p
  %right = pto.partition_view %v, offsets = [%c0, %c32], sizes = [%c16, %c32] : !v -> !p
  %address = pto.ptrtoint %a : !pto.ptr<f32> -> i64
  %x = pto.alloc_tile : !half
  %y = pto.alloc_tile : !half
  {body}
  return
}}"""


STORE = "pto.tstore ins(%x : !half) outs(%right : !p)"


def test_a_window_is_not_padded_over_its_neighbours():
    body = """%wide = pto.alloc_tile : !t
    %window = pto.subview %wide[%c0, %c0] sizes [16, 32] : !t -> !half
    pto.tfillpad ins(%x : !half) outs(%window : !half)"""
    with pytest.raises(ptopass.CompileError, match="would write beside dst"):
        cpp(kernel(body))


def test_flat_indices_reach_the_gaps_of_a_view():
    body = f"""%ix = pto.alloc_tile : !i
    {STORE}
    pto.mgather ins(%left, %ix : !p, !i) outs(%y : !half) {ELEMENTS}"""
    assert re.search(r"TSTORE.*dcci.*MGATHER", cpp(kernel(body)), re.DOTALL)


def test_a_collective_writes_a_part_for_each_member():
    body = """%row = pto.partition_view %v, offsets = [%c0, %c0], sizes = [%c1, %c32] : !v -> !row
    %far = pto.partition_view %v, offsets = [%c0, %c32], sizes = [%c1, %c32] : !v -> !row
    pto.comm.tgather(%row, recv(%x), group(%far, %far) : !row, !half, !row, !row) {root = 0 : i32}
    %seen = pto.load_scalar %a[%c64] : !pto.ptr<f32> -> f32
    pto.texpands ins(%seen : f32) outs(%y : !half)"""
    code = cpp(kernel(body, "!row = !pto.partition_tensor_view<1x32xf32>"))
    assert re.search(r"TGATHER.*wait_flag\(PIPE_MTE3, PIPE_S.*dcci.*TEXPANDS", code, re.DOTALL)


def test_a_callee_that_makes_a_pointer_follows_a_store():
    peek = """func.func private @peek(%address: i64) -> f32 {
      %at = arith.constant 32 : index
      %p = pto.inttoptr %address : i64 -> !pto.ptr<f32>
      %value = pto.load_scalar %p[%at] : !pto.ptr<f32> -> f32
      return %value : f32
    }"""
    body = f"""{STORE}
    %seen = func.call @peek(%address) : (i64) -> f32
    pto.texpands ins(%seen : f32) outs(%y : !half)"""
    assert re.search(r"TSTORE.*wait_flag\(PIPE_MTE3, PIPE_S.*dcci.*TEXPANDS", cpp(kernel(body, peek)), re.DOTALL)


def test_an_unknown_callee_may_use_an_address_in_any_way():
    body = f"""{STORE}
    func.call @elsewhere(%address) : (i64) -> ()
    pto.tload ins(%left : !p) outs(%y : !half)"""
    code = cpp(kernel(body, "func.func private @elsewhere(i64)"))
    before, after = re.search(r"TSTORE(.*)elsewhere\((.*)TLOAD", code, re.DOTALL).groups()
    for between in (before, after):
        assert "dcci" in between
        assert re.search("wait_flag|PIPE_ALL", between)
