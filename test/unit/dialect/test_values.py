"""What the ops compute, on numbers small enough to work out by hand."""

import numpy as np
import pytest
from op_runs import SampleRun

from ptopass.dialects.pto.values import GlobalData, OpCall, OutOfBounds, Storage, decode, encode

F, W, M = "f32:2x8:ND:2x3", "i32:2x8:ND:2x3", "ui8:2x32:ND:2x1"
COLUMN, ROW = "f32:8x1:DN:2x1", "f32:1x8:ND:1x3"
A, B = [[1, -2, 7], [4, 5, -6]], [[2, 4, -2], [8, 5, 4]]


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        (f"a5 tsub src0={F} src1={F} dst={F}", {"src0": A, "src1": B}, [[-1, -6, 9], [-4, 0, -10]]),
        (f"a5 tdiv src0={W} src1={W} dst={W}", {"src0": A, "src1": B}, [[0, 0, -3], [0, 1, -1]]),
        (f"a3 trem src0={F} src1={F} dst={F}", {"src0": A, "src1": B}, [[1, 2, -1], [4, 0, 2]]),
        (f"a5 tfmod src0={F} src1={F} dst={F}", {"src0": A, "src1": B}, [[1, -2, 1], [4, 0, -2]]),
        (f"a3 tpow base={W} exp={W} dst={W}", {"base": A, "exp": B}, [[1, 16, 0], [65536, 3125, 1296]]),
        (f"a3 tcmp src0={F} src1={F} dst={M} {{cmpMode = #pto<cmp lt>}}", {"src0": A, "src1": B}, [[3], [5]]),
        (f"a3 tsels mask={M} src={F} scalar=f32=9.0 dst={F}", {"mask": [[1], [6]], "src": A}, [[1, 9, 9], [9, 5, -6]]),
        (
            f"a5 tpartsel mask={M} src0={F} src1={F} dst={F}",
            {"mask": [[1], [6]], "src0": A, "src1": B},
            [[1, 4, -2], [8, 5, -6]],
        ),
        (f"a3 trowsum src={F} dst={COLUMN}", {"src": A}, [[6], [3]]),
        (f"a3 tcolsum src={W} dst=i32:1x8:ND:1x3", {"src": A}, [[5, 3, 1]]),
        (f"a3 tcolargmax src={F} dst=i32:1x8:ND:1x3", {"src": A}, [[1, 1, 0]]),
        (
            f"a3 trowexpandsub src0={COLUMN} src1={F} dst={F}",
            {"src0": [[1], [2]], "src1": A},
            [[0, 3, -6], [-2, -3, 8]],
        ),
        (f"a5 tcolexpandmul src0={F} src1={ROW} dst={F}", {"src0": A, "src1": [1, 2, 3]}, [[1, -4, 21], [4, 10, -18]]),
        (f"a5 ttrans src={F} dst=f32:8x8:ND:3x2", {"src": A}, [[1, 4], [-2, 5], [7, -6]]),
        (f"a5 ttri diagonal=i32=1 dst={F}", {}, [[1, 1, 0], [1, 1, 1]]),
        (f"a3 tfillpad src={F}:padded dst=f32:2x8:ND:2x4:padded", {"src": A}, [[1, -2, 7, 0], [4, 5, -6, 0]]),
        (f"a5 tfillpad src={F} dst=f32:2x8:ND:2x4:padded", {"src": A}, [[1, -2, 7, 0], [4, 5, -6, 0]]),
        ("a5 tgather src=f32:2x8 indices=i32:1x8 dst=f32:1x8", {"src": A, "indices": [9, 2] * 4}, [[5, 7] * 4]),
        (
            f"a5 tquant src={F} fp={COLUMN} dst=i8:2x32:ND:2x3 {{quant_type = #pto<quant_type INT8_SYM>}}",
            {"src": A, "fp": [[0.5], [30]]},
            [[0, -1, 4], [120, 127, -128]],
        ),
        (
            "a5 tmatmul.bias lhs=left:f16:16x16:NZ:2x3 rhs=right:f16:16x16:ZN:3x2 bias=bias:f32:1x16 "
            "dst=acc:f32:16x16:NZ:2x2",
            {"lhs": A, "rhs": np.transpose(B), "bias": [100, 200]},
            [[80, 226], [140, 233]],
        ),
        (
            "a3 tstore src=acc:f32:16x16:NZ:2x3 dst=gm:i8:2x3 preQuantScalar=i64",
            {"src": A, "preQuantScalar": 1 << 46 | 0x1FF << 37 | 0x42000000},  # times 32, minus 1
            [[31, -65, 127], [127, 127, -128]],
        ),
        (
            f"a3 mscatter src={F} idx={W} mem=gm:f32:1x3 "
            "{coalesce = #pto<coalesce elem>, scatterAtomicOp = #pto<scatter_atomic_op add>, "
            "scatterOob = #pto<scatter_oob skip>}",
            {"src": A, "idx": [[0, 0, 2], [3, 2, -1]], "mem": [10, 20, 30]},
            [[9, 20, 42]],
        ),
        (
            "a5 trandom key0=i32=0 key1=i32=0 counter0=i32=0 counter1=i32=0 counter2=i32=0 counter3=i32=0 "
            "dst=ui32:1x8:ND:1x4",
            {},
            [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]],  # Philox's known answer for zeros
        ),
    ],
)
def test_value(text, given, expected):
    assert SampleRun(text)(**given).tolist() == expected


@pytest.mark.parametrize(
    ("mode", "wholes"),
    {
        "RINT": [2, -2, 4],
        "ROUND": [3, -3, 4],
        "FLOOR": [2, -3, 3],
        "CEIL": [3, -2, 4],
        "TRUNC": [2, -2, 3],
        "ODD": [3, -3, 3],
    }.items(),
)
def test_rounding(mode, wholes):
    numbers = np.float32([2.5, -2.5, 3.75])
    assert encode(numbers, "i8", mode).tolist() == wholes
    base = np.copysign(1024, numbers)  # From here on, halves are whole numbers.
    assert (encode(numbers + base, "f16", mode) - base).tolist() == wholes


def test_a_product_of_fewer_rows_is_widened_as_in_the_cpp():
    run = SampleRun("a5 tmatmul lhs=left:f16:48x32:NZ:17x32 rhs=right:f16:32x32:ZN dst=acc:f32:48x32:NZ:17x32")
    lhs, rhs = np.arange(17 * 32).reshape(17, 32) % 7, np.arange(32 * 32).reshape(32, 32) % 5
    assert np.array_equal(run(lhs=lhs, rhs=rhs), lhs @ rhs)


def test_a_store_moves_no_more_rows_than_are_valid():
    run = SampleRun("a3 tstore src=f32:4x8:ND:2x8 dst=gm:f32:4x8")
    assert run(src=np.ones((2, 8)), dst=np.zeros((4, 8))).sum(1).tolist() == [8, 8, 0, 0]


@np.errstate(over="ignore")
def test_overflow():
    numbers = np.float32([300, -1e9, np.nan])
    assert encode(numbers, "i8", saturate=True).tolist() == [127, -128, 0]
    assert encode(numbers, "i8").tolist() == [44, 0, 0]
    assert [encode(numbers, "f16", mode)[1] for mode in ("RINT", "TRUNC")] == [-np.inf, -65504]


def test_narrow_floats():
    assert encode(np.float32([0.75, -6.5, 2.5, 5]), "f4E2M1x2").tolist() == [0xF2, 0x64]
    codes = np.arange(256, dtype=np.uint8)
    assert decode(codes, "hif8")[[0x01, 0x08, 0x18, 0x6E, 0xEF]].tolist() == [2**-22, 1, 0.5, 32768, -np.inf]
    for dtype in ("hif8", "f4E2M1x2", "f4E1M2x2"):
        assert (encode(decode(codes, dtype), dtype) == codes).all()


@pytest.mark.parametrize("layout", ["ND", "DN", "NZ", "ZN", "ZZ", "NN"])
@pytest.mark.parametrize("window", [(32, 48, 0, 0), (5, 20, 14, 3)])
def test_windows_lie_where_the_type_says(layout, window):
    tile = SampleRun(f"a5 texpands scalar=i16 dst=mat:i16:32x48:{layout}")["dst"]
    tile.storage.data[tile.address :].view(np.int16)[: 32 * 48] = 2 * np.arange(32 * 48)
    rows, cols, row, col = window
    offsets = [[tile.type.offset_of(row + down, col + across) for across in range(cols)] for down in range(rows)]
    assert tile.read(*window).tolist() == offsets


def test_access_outside_an_array():
    view = GlobalData(Storage("%x", np.zeros(40, np.uint8)), 0, "f32", (2, 3), (32, 4))
    with pytest.raises(OutOfBounds, match="reads bytes 0 to 43 of %x, which has 40"):
        SampleRun(f"a3 tload src=gm:f32:2x3 dst={F}")(src=view)


def test_sorting():
    run = SampleRun("a3 tsort32 src=f32:1x32:ND:1x4 idx=ui32:1x32 dst=f32:1x64:ND:1x8")
    found = run(src=[1, -3, 7, 1], idx=[10, 11, 12, 13])[0]
    assert (found[::2].tolist(), found.view(np.int32)[1::2].tolist()) == ([7, 1, 1, -3], [12, 10, 13, 11])


def test_shared_exponents():
    run = SampleRun(
        "a5 tquant.mx src=f32:1x32 dst=f8E4M3FN:1x32 exp=ui8:1x32:ND:1x1 max=f32:1x8:ND:1x1 scaling=f32:1x64:ND:1x1 "
        "{quant_type = #pto<quant_type MXFP8>}"
    )
    assert run(src=[1, -3.9] * 16)[0, :2].tolist() == [128, -448]
    assert run["exp"].read().tolist() == [[120]]


def in_place(text, source="src", **given):
    run = SampleRun(text)
    return run(dst=run["dst"].but(storage=run[source].storage), **given)


def test_division_in_place():
    text = f"tdivs src={F} scalar=f32=3.0 dst={F}"
    assert in_place(f"a5 {text}", src=A)[1, 1] == np.float32(5) / np.float32(3)
    assert in_place(f"a3 {text}", src=A)[1, 1] == np.float32(5) * np.float32(1 / 3) != np.float32(5) / np.float32(3)
    assert (in_place(f"a3 trecip src={F} dst={F}", src=A) == 1).all()


@pytest.mark.parametrize(("arch", "cols", "right"), [("a3", 64, True), ("a3", 80, False), ("a5", 80, True)])
def test_narrowing_in_place(arch, cols, right):
    values = np.arange(4 * cols).reshape(4, cols)
    assert (in_place(f"{arch} tcvt src=f32:4x{cols} dst=f16:4x{cols}", src=values) == values).all() == right


def test_broadcast_over_its_own_row():
    found = in_place(f"a3 tcolexpandadd src0={F} src1={ROW} dst={F}", "src1", src0=A, src1=[1, 1, 1])
    assert found.tolist() == [[2, -1, 8], [6, 4, 2]]


def test_scratch_is_spoilt():
    run = SampleRun(f"a3 trowmax src={F} tmp={F} dst={COLUMN}")
    assert run(src=A).tolist() == [[7], [5]]
    assert np.isnan(run["tmp"].read()).all()


def counting_view(dtype, shape, strides, layout):
    return GlobalData(Storage("%x", np.arange(2048).astype(np.uint8)), 0, dtype, shape, strides, layout)


@pytest.mark.parametrize(
    ("tile", "view"),
    [
        ("mat:i8:32x64:NZ", ("i8", (1, 2, 2, 16, 32), (2048, 1024, 512, 32, 1), "nz")),
        ("mat:!pto.f8E8M0:32x4:ZZ", ("f8E8M0", (32, 4), (4, 16), "mx_a_zz")),
        ("mat:!pto.f8E8M0:4x32:NN", ("f8E8M0", (1, 2, 2, 16, 2), (128, 64, 32, 2, 1), "mx_b_nn")),
        ("mat:!pto.f4E2M1x2:16x64:NZ", ("f4E2M1x2", (16, 64), (64, 1), "nd")),
    ],
)
def test_a_view_in_the_layout_of_its_tile_loads_byte_for_byte(tile, view):
    _, element, shape, _ = tile.split(":")
    run, view = SampleRun(f"a5 tload src=gm:{element}:{shape} dst={tile}"), counting_view(*view)
    run(src=view)
    count = run["dst"].type.nbytes // (2 if "x2" in element else 1)
    assert (run["dst"].flat("ui8").read(1, count)[0] == view.storage.data[:count]).all()


def test_scaled_product_of_four_bit_floats():
    run = SampleRun(
        "a5 tmatmul.mx lhs=left:!pto.f4E2M1x2:16x64 lhs_scale=scaling:!pto.f8E8M0:16x2:ZZ "
        "rhs=right:!pto.f4E2M1x2:64x16 rhs_scale=scaling:!pto.f8E8M0:2x16:NN dst=acc:f32:16x16"
    )
    run["lhs"].storage.data[:], run["rhs"].storage.data[:] = 0x42, 0x15  # 1 and 2; 3 and 0.5
    assert (run(lhs_scale=[[1, 4]] * 16, rhs_scale=[[2] * 16] * 2) == 16 * 4 * (1 + 4) * 2).all()


def test_merging_stops_at_the_first_run_to_end():
    half = "f32:1x8:ND:1x4"
    run = SampleRun(f"a3 tmrgsort srcs={half},{half} dst=f32:1x8 excuted=vector<4xi16> {{exhausted = true}}")
    for source, records in zip(run.ops[-1].srcs, ([9, 0, 2, 0], [7, 0, 5, 0]), strict=True):
        run.data[source].write(np.float32([records]))
    assert (run()[0, :6:2].tolist(), run.result) == ([9, 7, 5], (1, 2, 0, 0))


def test_interleaving_and_back():
    T = "f32:1x8:ND:1x4"
    run = SampleRun(f"a5 tinterleave src0={T} src1={T} dst0={T} dst1={T}")
    (op,) = run.ops
    first, second, low, high = (run.data[value] for value in op.operands)
    first.write(np.array([[1, 2, 3, 4]], np.float32))
    second.write(np.array([[5, 6, 7, 8]], np.float32))
    OpCall(op, run.arch)(first, second, low, high)
    assert [low.read().tolist(), high.read().tolist()] == [[[1, 5, 2, 6]], [[3, 7, 4, 8]]]
    (op,) = SampleRun(f"a5 tdeinterleave srcs={T},{T} dsts={T},{T}").ops
    OpCall(op, run.arch)(low, high, second, first)
    assert [second.read().tolist(), first.read().tolist()] == [[[1, 2, 3, 4]], [[5, 6, 7, 8]]]


def test_an_arg_reduction_gives_the_value_too():
    run = SampleRun(f"a3 trowargmin src={F} dst=i32:8x1:DN:2x1 dstVal={COLUMN}")
    assert run(src=A).tolist() == [[1], [2]]
    assert run["dstVal"].read().tolist() == [[-2], [-6]]


@pytest.mark.parametrize(("mode", "product"), [("round_even", 1), ("round_away", 1 + 2**-10)])
def test_tf32_rounds_the_factors(mode, product):
    tiles = "lhs=left:f32:16x8:NZ:1x1 rhs=right:f32:8x16:ZN:1x1 dst=acc:f32:16x16:NZ:1x1"
    run = SampleRun(f"a5 tmatmul {tiles} {{tf32_mode = #pto<tf32_mode {mode}>}}")
    assert run(lhs=[1 + 2**-11], rhs=[1]).tolist() == [[product]]


@pytest.mark.parametrize(
    ("element", "threshold", "mode", "matches"),
    [
        ("f32", "f32=3.0", "gt", [0, 3]),  # -1 has all bits set, and 3.25 rounds to 3.
        ("f32", "f32=3.0", "eq", [1, 2]),
        ("f16", "f16=3.0", "gt", [2, 3, 4]),  # It looks past the valid columns.
        ("i32", "i32=3", "gt", [0, 3]),
    ],
)
def test_a5_lists_the_elements_that_compare_as_its_header_has_it(element, threshold, mode, matches):
    run = SampleRun(
        f"a5 tgather src={element}:2x64:ND:2x4 kValue={threshold} tmp=ui8:1x32 dst=ui32:2x64 cdst=ui32:1x8 "
        f"{{cmpMode = #pto<cmp {mode}>}}"
    )
    found = run(src=[[-1, 3, 3.25, 7, 9, *[0] * 59]] * 2)
    assert run["cdst"].read(1, 2).tolist() == [[4 * len(matches)] * 2]
    assert found[:, : len(matches)].tolist() == [matches, [64 + each for each in matches]]


@pytest.mark.parametrize(("chip", "last"), [("a3", 5), ("a5", 2)])
def test_row_indices_are_clamped_to_the_rows_that_the_chip_counts(chip, last):
    run = SampleRun(
        f"{chip} mgather mem=gm:f32:6x8 idx=i32:1x8:ND:1x2 dst=f32:2x8 "
        "{coalesce = #pto<coalesce row>, gatherOob = #pto<gather_oob clamp>}"
    )
    storage = Storage("table", np.arange(6, dtype=np.float32).repeat(8).view(np.uint8))
    assert run(mem=GlobalData(storage, 0, "f32", (2, 3, 8), (96, 32, 4)), idx=[1, 9])[:, 0].tolist() == [1, last]
