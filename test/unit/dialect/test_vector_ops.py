"""What the NPU headers of the arithmetic ops do, against what their definitions say."""

import operator
import re

import pytest
from op_samples import samples
from xdsl.context import Context

import ptopass
from ptopass.diagnostics import CompileError
from ptopass.dialects import pto
from ptopass.dialects.pto.effects import Permit
from ptopass.dialects.pto.extents import Dimension, Part
from ptopass.passes.legalise import Legalise
from ptopass.passes.verify import Verify
from ptopass.syntax import parse
from ptopass.target import Pipe

F, W, SHORT, MASK, COLUMN, ROW = "f32:16x64", "i32:16x64", "i16:16x64", "ui8:16x32", "f32:16x1:DN", "f32:1x64"
FREE = f"{F}:ND:?x?"
OPERATORS = {"min": min, "max": max, "add": operator.add, "mul": operator.mul, "floordiv": operator.floordiv}


def module_text(sample, **declared):
    """A tile whose valid shape is `?x?` gets the constants in `declared`, or else arguments."""

    def declare(match):
        name, type = match.groups()
        if name not in declared:
            return f"%{name} = pto.alloc_tile valid_row = %{name}_r valid_col = %{name}_c : {type}"
        constants = "".join(f"%{name}_k{axis} = arith.constant {n} : index\n" for axis, n in enumerate(declared[name]))
        return f"{constants}%{name} = pto.alloc_tile valid_row = %{name}_k0 valid_col = %{name}_k1 : {type}"

    text = re.sub(r"%(\w+) = pto.alloc_tile : (.*\?x\?.*)", declare, samples(sample)[0].text())
    arguments = ", ".join(f"{name}: index" for name in re.findall(r"%\w+_[rc]\b", text))
    return re.sub(r"@k\((.*?)\)", lambda m: f"@k({', '.join(filter(None, [arguments, m[1]]))})", text)


def effects(sample, **declared):
    module = parse(module_text(sample, **declared))
    for each in (Verify(), Legalise(), Verify()):
        each.apply(Context(), module)
    return pto.effects_of(pto.ops_in(module)[-2], pto.arch_of(module))


def touched(sample, name, field, **shapes):
    """The rows and columns of an extent, when the tiles have these valid shapes at run time."""

    def size(of):
        if isinstance(of, Dimension):
            return shapes[pto.name_of(of.of)][of.axis]
        return of if isinstance(of, int) else OPERATORS[of.operator](size(of.left), size(of.right))

    (extent,) = (getattr(access, field) for access in effects(sample).accesses if pto.name_of(access.value) == name)
    return shapes[name] if extent is Part.VALID else (size(extent.rows), size(extent.cols))


ADD, ADDS = f"tadd src0={FREE} src1={FREE} dst={FREE}", f"tadds src={FREE} scalar=f32 dst={FREE}"
ROW_SUM, COLUMN_MAX = f"trowsum src={FREE} dst={COLUMN}:?x?", f"tcolmax src={FREE} dst={FREE}"
COLUMN_FILL = f"tcolexpand src={ROW}:ND:?x? dst={FREE}"
BYTES = "i8:16x64:ND:?x?"


@pytest.mark.parametrize(
    ("sample", "name", "field", "shapes", "expected"),
    [
        (f"a3 {ADD}", "src1", "may", {"src1": (2, 60), "dst": (9, 8)}, (9, 60)),
        (f"a5 {ADD}", "src0", "may", {"src0": (0, 0), "dst": (9, 8)}, (9, 8)),
        # a2a3/TAddS.hpp does nothing unless the valid shapes agree.
        (f"a3 {ADDS}", "dst", "must", {"src": (9, 8), "dst": (9, 8)}, (9, 8)),
        (f"a3 {ADDS}", "dst", "must", {"src": (16, 9), "dst": (16, 8)}, (0, 8)),
        (f"a5 {ADDS}", "dst", "must", {"src": (16, 9), "dst": (16, 8)}, (16, 8)),
        (f"a5 {ROW_SUM}", "dst", "must", {"src": (3, 64), "dst": (16, 1)}, (3, 1)),
        (f"a3 {ROW_SUM}", "dst", "may", {"src": (16, 64), "dst": (3, 1)}, (16, 1)),
        # a2a3/TColReduceOps.hpp and TColExpand.hpp copy whole blocks, and return on an empty source.
        (f"a3 {COLUMN_MAX}", "dst", "may", {"src": (4, 9), "dst": (16, 9)}, (1, 16)),
        (f"a5 {COLUMN_MAX}", "dst", "may", {"src": (4, 9), "dst": (16, 9)}, (1, 9)),
        (f"a3 {COLUMN_MAX}", "dst", "must", {"src": (0, 9), "dst": (1, 9)}, (0, 9)),
        (f"a3 {COLUMN_FILL}", "dst", "may", {"src": (1, 4), "dst": (8, 4)}, (8, 8)),
        (f"a3 {COLUMN_FILL}", "dst", "must", {"src": (1, 4), "dst": (8, 4)}, (8, 4)),
        (f"a3 {COLUMN_FILL}", "dst", "must", {"src": (0, 4), "dst": (8, 4)}, (0, 4)),
        (f"a5 {COLUMN_FILL}", "src", "may", {"src": (1, 4), "dst": (8, 8)}, (1, 8)),
        (f"a3 tand src0={BYTES} src1={BYTES} dst={BYTES}", "dst", "may", {"dst": (2, 5)}, (2, 6)),
        (
            f"a3 trowexpandmul src0={FREE} src1={COLUMN}:?x? dst={FREE}",
            *("src1", "may", {"src1": (2, 1), "dst": (9, 64)}, (9, 1)),
        ),
        # a5/TDeQuant.hpp masks only by the first repeat.
        (
            f"a5 tdequant src=i8:16x128:ND:?x? scale={COLUMN} offset={COLUMN} dst=f32:16x128:ND:?x?",
            *("dst", "may", {"dst": (3, 70)}, (3, 128)),
        ),
    ],
)
def test_extents_follow_the_header(sample, name, field, shapes, expected):
    assert touched(sample, name, field, **shapes) == expected


def test_equal_declared_shapes_keep_plain_extents():
    found = effects(f"a3 {ADDS}", src=(9, 8), dst=(9, 8))
    assert [(access.may, access.must) for access in found.accesses] == [
        (Part.VALID, Part.VALID),
        (Part.VALID, Part.NOTHING),
    ]
    assert len(found.in_place) == 1


@pytest.mark.parametrize(
    ("sample", "in_place", "clobbers"),
    [
        (f"a3 tadd src0={F} src1={F} dst={F}", "src0 src1", ""),
        (f"a3 {ADDS}", "", ""),
        (f"a3 trsqrt src={F} dst={F}", "src", ""),
        (f"a3 trecip src={F} dst={F}", "", "src"),
        (f"a5 trecip src={F} dst={F}", "src", ""),
        (f"a3 tdivs src={F} scalar=f32 dst={F}", "", ""),
        (f"a3 tdivs src=f32 scalar={F} dst={F}", "", "scalar"),
        (f"a3 tdivs src=i32 scalar={W} dst={W}", "scalar", ""),
        (f"a5 tdivs src={F} scalar=f32 dst={F}", "src", ""),
        (f"a3 tfmod src0={F} src1={F} dst={F}", "", "src0 src1"),
        (f"a3 tands src={SHORT} scalar=i16 dst={SHORT}", "", "src"),
        (f"a5 tands src={SHORT} scalar=i16 dst={SHORT}", "src", ""),
        (f"a3 tcolexpandsub src0={F} src1={ROW} dst={F}", "src0", "src1"),
        (f"a3 tcolexpandsub src0={FREE} src1={FREE} dst={FREE}", "", ""),
        (f"a3 trowexpandsub src0={COLUMN} src1={F} dst={F}", "src1", ""),
        ("a3 tcvt src=f32:16x128 dst=f16:16x128", "src", ""),
        ("a3 tcvt src=f32:16x48 dst=f16:16x48", "src", ""),
        ("a3 tcvt src=f32:1x96 dst=f16:1x96", "src", ""),
        ("a3 tcvt src=f32:16x96 dst=i32:16x96", "src", ""),
        ("a3 tcvt src=f32:16x96 dst=f16:16x96", "", "src"),
        ("a3 tcvt src=f32:16x128:ND:?x? dst=f16:16x128:ND:?x?", "", ""),
        ("a5 tcvt src=f32:16x96 dst=f16:16x96", "src", ""),
        ("a5 tcvt src=f16:16x128 dst=f32:16x128", "", "src"),
    ],
)
def test_in_place(sample, in_place, clobbers):
    found = effects(sample)
    assert [" ".join(map(pto.name_of, values)) for values in (found.in_place, found.clobbers)] == [in_place, clobbers]


def test_a_tile_that_is_also_the_broadcast_row_stays_put():
    text = samples(f"a3 tcolexpandsub src0={F} src1={F} dst={F}")[0].text().replace("%src0, %src1,", "%src0, %src0,")
    module = parse(text)
    found = pto.effects_of(pto.ops_in(module)[-2], pto.arch_of(module))
    assert (found.in_place, len(found.clobbers)) == ((), 1)


def test_state_beyond_the_operands_withdraws_permission():
    quantise = (
        f"a5 tquant.mx src={F} dst=i8:16x64 exp=ui8:1x32 max=f32:1x32 scaling=f32:1x64:ND:1x32 "
        "{quant_type = #pto<quant_type MXFP8>}"
    )
    assert effects(quantise).permits is Permit.RELOCATE
    assert Permit.REPEAT not in effects(f"a3 trem src0={W} src1={W} dst={W}").permits


def test_the_scalar_pipe_starts_a_scalar_selection_on_a3():
    select = f"tsels mask={MASK} src={F} scalar=f32 dst={F}"
    assert (effects(f"a3 {select}").starts, effects(f"a5 {select}").starts) == ((Pipe.V, Pipe.S), (Pipe.V,))


LESS, WIDE = "{cmpMode = #pto<cmp lt>}", "f32:4x4096:ND:4x128"


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ("a3 tadd src0=ui32:16x64 src1=ui32:16x64 dst=ui32:16x64", "not to be unsigned"),
        ("a5 tmuls src=i8:16x64 scalar=i8 dst=i8:16x64", "not i8"),
        ("a3 tfmod src0=f16:16x64 src1=f16:16x64 dst=f16:16x64", "of f32, not f16"),
        ("a3 tcvt src=i8:16x64 dst=f32:16x64", "cannot convert i8 to f32, only to f16"),
        ("a5 tcvt src=f16:16x64 dst=bf16:16x64", "cannot convert f16 to bf16"),
        (f"a3 tcmp src0={W} src1={W} dst={MASK} {LESS}", "cmpMode eq or ne"),
        (f"a5 tcmp src0={F} src1=f32:16x128:ND:16x64 dst={MASK}", "equally far apart"),
        (f"a3 tcmps src=f32:16x512 scalar=f32 dst={MASK}", "a bit for each valid element"),
        (f"a5 tsel mask=i32:16x8 src0={F} src1={F} dst={F}", "a mask of i8"),
        (f"a3 texp src={WIDE} dst=f32:4x128", "over 8160 bytes wide"),
        (f"a3 tmuls src={WIDE} scalar=f32 dst=f32:4x128", "over 8160 bytes wide"),
        (f"a5 tmuls src={COLUMN} scalar=f32 dst=f32:16x8:ND:16x1", "one layout"),
        ("a3 tcolexpandmul src0=f32:256x8 src1=f32:1x8 dst=f32:256x8", "at most 255 rows"),
        (f"a3 trowexpandmul src0={F} src1=f32:16x16:ND:16x8 dst={F}", "32 bytes a row"),
        ("a3 trowexpandmul src0=f32:475x8 src1=f32:480x1:DN:475x1 dst=f32:475x8", "multiple of 8 rows"),
        (f"a5 trowexpandmul src0={F}:ND:16x32 src1={COLUMN} dst=f32:16x32", "as wide as dst"),
        (f"a3 trowsum src=f32:16x448 tmp=f32:16x64 dst={COLUMN}", "half that row"),
        (f"a3 trowmax src=f32:16x96 tmp=f32:16x8 dst={COLUMN}", "a row of 256 bytes"),
        ("a3 trem src0=f32:4x8 src1=f32:4x8 tmp=f32:2x8 dst=f32:4x8", "at least 288 bytes"),
        (f"a5 tpartadd src0={F}:ND:8x64 src1={F}:ND:16x32 dst={F}", "valid wherever the other is"),
        (f"a5 tquant src={F} fp=f32:16x8 dst=i8:16x64 {{quant_type = #pto<quant_type INT8_SYM>}}", "adjacent"),
        (f"a3 tdequant src=i8:16x64 scale=f32:1x16 offset=f32:1x16 dst={F}", "a row for each valid row"),
        (f"a3 tcolargmax src={W} dst=i32:1x64", "not i32"),
        (f"a5 tdequant src=i8:16x96 scale={COLUMN} offset={COLUMN} dst=f32:16x96", "multiples of 64"),
        (f"a5 tquant src={F} fp={COLUMN} dst=ui8:16x64 {{quant_type = #pto<quant_type INT8_SYM>}}", "i8 for INT8_SYM"),
    ],
)
def test_what_the_header_gets_wrong_is_refused(sample, message):
    with pytest.raises(CompileError, match=message):
        effects(sample)


def test_declared_shapes_that_would_make_the_call_do_nothing_are_refused():
    with pytest.raises(CompileError, match="declared with the same valid shape"):
        effects(f"a3 {ADDS}", src=(16, 64), dst=(8, 64))
    assert effects(f"a5 {ADDS}", src=(16, 64), dst=(8, 64)).in_place


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (f"a3 tmuls src={COLUMN}:?x? scalar=f32 dst={COLUMN}:?x?", r"TMULS\(dst_flipped, src_flipped, "),
        (f"a3 tmuls src={COLUMN} scalar=f32 dst={COLUMN}", r"TMULS\(dst, src, "),
        (f"a3 tcvt src={COLUMN} dst=f16:16x1:DN", r"TCVT\(dst_flipped, src_flipped, "),
        (f"a3 tsubs src={W} scalar=i32=16777217 dst={W}", r"TADDS\(dst, src, -\(.*16777217"),
        (f"a3 tsubs src={W} scalar=i32=16777216 dst={W}", r"TSUBS\("),
        (f"a3 tprelu src0={F} src1={F} dst={F}", r"uint8_t, 17, 32"),
        (f"a3 tcmps src={F} scalar=f32 dst=i8:16x32", r"uint8_t, 16, 32"),
    ],
)
def test_what_the_header_gets_wrong_is_called_another_way(sample, expected):
    assert re.search(expected, ptopass.compile(module_text(sample)).cpp)
