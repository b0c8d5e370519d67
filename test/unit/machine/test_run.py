from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from sketch import SIGNAL, kernel

import ptopass
from ptopass.cli.failure import CommandError
from ptopass.cli.run import main

EXAMPLES = Path(__file__).parents[3] / "examples"
MIXED, ADD = ((EXAMPLES / f"{name}.pto").read_text() for name in ("matmul_relu", "add"))
ON_A5 = (
    MIXED.replace('"a3"', '"a5"')
    .replace("gm_slot_buffer = %ring : !pto.ptr<f32>, ", "")
    .replace("32x64xf16, blayout=row_major", "32x64xf16, blayout=col_major")
)
RANDOM = np.random.default_rng(0)
COPY = "tile %x: V\nload %in0 %x\nstore %x %out0"


def arrays():
    return {"in": np.arange(512 * 64, dtype=np.float32).reshape(512, 64), "out": np.zeros((512, 64), np.float32)}


@pytest.mark.parametrize("optimize", [0, 2])
@pytest.mark.parametrize("text", [MIXED, ON_A5], ids=["a3", "a5"])
def test_tiles_pass_through_a_fifo_whose_ring_wraps(text, optimize):
    x, w = (RANDOM.integers(-4, 5, shape).astype(np.float16) for shape in ((192, 64), (64, 64)))
    y = np.zeros((192, 64), np.float32)
    result = ptopass.run(text, {"x": x, "w": w, "y": y, "rows": 192}, optimize=optimize)
    assert np.array_equal(result.arrays["y"], np.maximum(x.astype(np.float32) @ w, 0))
    assert (result.faults, result.written, y.any()) == ([], ["y"], False)


def test_an_index_into_unwritten_memory_is_found():
    body = """tile %x: V\ntile %at: ROW\ntcolargmin %x %at
    %ints = pto.castptr %out : !pto.ptr<f32> -> !pto.ptr<i32>
    %all = pto.make_tensor_view %ints, shape = [%c1, %c64], strides = [%c64, %c1] : !pto.tensor_view<?x?xi32>
    %row = pto.partition_view %all, offsets = [%c0, %c0], sizes = [%c1, %c64] : !pto.tensor_view<?x?xi32>
    pto.tstore ins(%at : $ROW) outs(%row : !pto.partition_tensor_view<1x64xi32>)"""
    (fault,) = ptopass.run(kernel(body, arch="a5", ROW="!pto.tile_buf<vec, 1x64xi32>")).faults
    assert "depends on local memory" in fault.message


def test_a_signal_need_not_wait_for_a_push():
    push = "pto.tpush_to_aiv(%product : !product) {split = 1}"
    notify = SIGNAL.replace("%in :", "%y :").replace("%three", "%c1_i32")
    text = MIXED.replace(push, f"{push}\n%c1_i32 = arith.constant 1 : i32\n{notify}")
    assert not ptopass.check(text, {"rows": 64}, sync="insert").findings


def test_arrays_that_are_not_given_come_from_the_seed():
    first, again, other = (ptopass.run(ADD, {"rows": 32}, seed=seed).arrays for seed in (0, 0, 1))
    assert first["out"].shape == (32, 256)
    assert np.array_equal(first["out"], first["a"] + first["b"])
    assert np.array_equal(first["a"], again["a"])
    assert not np.array_equal(first["a"], other["a"])


def test_made_up_arrays_keep_their_size_when_transfers_get_other_views():
    text = """!row = !pto.partition_tensor_view<1x64xf32>
    !tile = !pto.tile_buf<vec, 1x64xf32>
    func.func @k(%a: !pto.ptr<f32>, %out: !pto.ptr<f32>, %half: index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      %c64 = arith.constant 64 : index
      %rows = arith.addi %half, %half : index
      %from = pto.make_tensor_view %a, shape = [%rows, %c64], strides = [%c64, %c1] : !pto.tensor_view<?x?xf32>
      %to = pto.make_tensor_view %out, shape = [%rows, %c64], strides = [%c64, %c1] : !pto.tensor_view<?x?xf32>
      scf.for %i = %c0 to %c8 step %c1 {
        %x = pto.alloc_tile : !tile
        %p = pto.partition_view %from, offsets = [%i, %c0], sizes = [%c1, %c64] : !pto.tensor_view<?x?xf32>
        %q = pto.partition_view %to, offsets = [%i, %c0], sizes = [%c1, %c64] : !pto.tensor_view<?x?xf32>
        pto.tload ins(%p : !row) outs(%x : !tile)
        pto.tstore ins(%x : !tile) outs(%q : !row)
      }
      return
    }"""
    assert "transfers merged" in str(ptopass.compile(text, optimize=2).report)
    plain, merged = (ptopass.run(text, {"half": 10}, optimize=level).arrays["out"] for level in (0, 2))
    assert plain.shape == (20, 64)
    assert np.array_equal(plain, merged)


def test_scalars_are_computed_at_their_own_width():
    body = """%a = pto.load_scalar %in[%c1] : !pto.ptr<f32> -> f32
%big = arith.constant 16777216.0 : f32
%sum = arith.addf %big, %a : f32
%lost = arith.subf %sum, %big : f32
pto.store_scalar %lost, %out[%c0] : !pto.ptr<f32>, f32
%bits = arith.bitcast %a : f32 to i32
%next = arith.addi %bits, %three : i32
%near = arith.bitcast %next : i32 to f32
pto.store_scalar %near, %out[%c1] : !pto.ptr<f32>, f32"""
    assert ptopass.run(kernel(body), arrays()).arrays["out"][0, :2].tolist() == [0, 1 + 3 * 2**-23]


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("tile %x: V\ntexp %x %x\nstore %x %out8", {}, "out[8, 0] gets a value that depends on local memory"),
        (COPY, {"blocks": 2}, "blocks 0 and 1 both write out[0, 0]"),
        (COPY + "\nbarrier ALL", {"sync": "none"}, "race: tstore on MTE3 reads %x"),
    ],
)
def test_faults_name_the_store(body, options, message):
    text = kernel(body)
    (fault,) = ptopass.run(text, arrays(), **options).faults
    assert fault.message.startswith(message)
    assert "tstore" in text.splitlines()[fault.location.line - 1]


def test_atomic_adds_of_several_blocks_are_no_fault():
    text = kernel(COPY).replace("outs(%out0 : !pto.partition_tensor_view<8x64xf32>)", r"\0")
    text = text.replace(
        r"\0", "outs(%out0 : !pto.partition_tensor_view<8x64xf32>) {atomicType = #pto<atomic_type atomic_add>}"
    )
    result = ptopass.run(text, arrays(), blocks=3)
    assert result.faults == []
    assert np.array_equal(result.arrays["out"][:8], 3 * arrays()["in"][:8])


@pytest.mark.parametrize(
    ("body", "args", "message"),
    [
        (COPY, {"in": np.zeros(100, np.float32)}, "tload reads bytes 0 to 2047 of %in, which has 400"),
        (COPY, {"in": np.zeros(512, np.float64)}, "'in' needs an array of float32, not of float64"),
        (
            "%x = pto.alloc_tile valid_row = %n valid_col = %c64 : $DYN\nname %x: DYN\ntexpands %two %x",
            {"n": 17},
            "%x has the valid shape 17x64, but the shape 16x64",
        ),
        ("%q = arith.divsi %c8, %n : index", {"n": 0}, r"(?s)divides by zero\n.*arith.divsi"),
    ],
)
def test_faults_that_end_the_run(body, args, message):
    with pytest.raises(ptopass.CompileError, match=message):
        ptopass.run(kernel(body), args)


def test_the_command_saves_compares_and_dumps(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.pto").write_text(
        ADD.replace("f32", "bf16").replace("tadd ins(%x, %y : !tile, !tile)", "tmov ins(%x : !tile)")
    )
    np.save("a.npy", a := RANDOM.standard_normal((32, 256)).astype(ml_dtypes.bfloat16))
    given = ["k.pto", "--arg", "rows=32", "--arg", "a=a.npy"]
    assert main([*given, "-o", "out.npz", "--dump", "%sum"]) == 0
    assert capsys.readouterr().out.count("%sum after line 25") == 2
    assert main([*given, "-O2", "--expect", "out.npz"]) == 0
    a[17, 3] = 100
    np.savez("want.npz", out=a.astype(np.float32))
    assert main([*given, "--expect", "want.npz"]) == 1
    error = capsys.readouterr().err
    assert error.startswith("k.pto:26:7: error: out[17, 3] is ")
    assert "iteration 1 of the loop" in error
    with pytest.raises(CommandError, match="not a numpy file"):
        main([*given, "--arg", "b=k.pto"])


def test_made_up_arrays_compare_equal_although_merged_stores_reach_less_of_them():
    rows = "".join(
        f"""%dst{row} = pto.partition_view %out_view, offsets = [%c{row}, %c0], sizes = [%c1, %c64] : $WHOLE
        tile %x{row}: ROW
        %value{row} = arith.constant {row}.0 : f32
        pto.texpands ins(%value{row} : f32) outs(%x{row} : $ROW)
        pto.tstore ins(%x{row} : $ROW) outs(%dst{row} : !pto.partition_tensor_view<1x64xf32>)
        """
        for row in range(8)
    )
    text = kernel(rows, ROW="!pto.tile_buf<vec, 1x64xf32>", WHOLE="!pto.tensor_view<?x?xf32>")
    text = text.replace(
        "%out_view = pto.make_tensor_view %out, shape = [%c512,",
        """%blocks = pto.get_block_num
        %count = arith.index_cast %blocks : i64 to index
        %height = arith.muli %count, %c512 : index
        %out_view = pto.make_tensor_view %out, shape = [%height,""",
    )
    plain, merged = (ptopass.run(text, {"n": 0}, optimize=level) for level in (0, 2))
    assert merged.arrays["out"].size < plain.arrays["out"].size
    assert plain.difference("out", merged.arrays["out"]) is None
    assert merged.difference("out", plain.arrays["out"]) is None
    with pytest.raises(ptopass.CompileError, match="64 are expected"):
        plain.difference("out", plain.arrays["out"][0])


SHIFT = "tile %x: V\ntile %y: V\nload %in0 %x\nstore %x %out8\nload %in8 %y\nstore %y %out0"


@pytest.mark.parametrize("optimize", [0, 2])
def test_one_array_as_two_arguments_is_one_tensor(optimize):
    x = RANDOM.standard_normal((32, 256)).astype(np.float32)
    for given in ({"a": x, "b": x, "out": x.reshape(-1)}, {"a": "%b", "b": "%out", "out": x}):
        result = ptopass.run(ADD, {**given, "rows": 32}, optimize=optimize)
        assert not result.faults
        assert all(np.array_equal(array.reshape(x.shape), x + x) for array in result.arrays.values())
        assert result.arrays["out"].shape == given["out"].shape


def test_a_race_through_one_tensor_is_found_only_if_it_is_one():
    text, given = kernel(SHIFT), arrays()
    assert not ptopass.run(text, given).faults
    assert ptopass.check(text, given).ok
    (fault,) = ptopass.run(text, {"out": "%in"}).faults
    assert "out=%in" in str(fault)
    assert [each.kind for each in ptopass.check(text, {"in": given["in"], "out": given["in"]}).findings] == ["race"]


def test_made_up_numbers_do_not_depend_on_the_size_of_their_array():
    small, large = (ptopass.run(ADD, {"rows": rows}).arrays["a"].reshape(-1) for rows in (32, 4128))
    assert np.array_equal(small, large[: small.size])
    assert np.array_equal(small, large[(1 << 20) - 3 :][: small.size])


def test_a_launch_is_repeated_only_if_it_reads_unwritten_bytes():
    for body, ops in ((COPY, 2), (f"{COPY}\ntile %y: V\ntadd %x %y %x", 6)):
        calls = []
        assert not ptopass.run(kernel(body), progress=calls.append).faults
        assert len(calls) == ops


@pytest.mark.parametrize("text", [MIXED, ON_A5], ids=["a3", "a5"])
def test_vector_cores_that_store_their_halves_in_one_place_race(text):
    (fault,) = ptopass.run(text.replace("%lane, %c16", "%lane, %c0"), {"rows": 192}).faults
    assert fault.message.startswith("race: vector core 0 and vector core 1 write different values to y[")


@pytest.mark.parametrize(("value", "races"), [("%own", True), ("%two", False)])
def test_vector_cores_on_their_own_may_store_only_the_same_value_in_one_place(value, races):
    body = f"""%lane = pto.get_subblock_idx
    %own = arith.sitofp %lane : i64 to f32
    pto.store_scalar {value}, %out[%c4] : !pto.ptr<f32>, f32"""
    assert ["different values to out[0, 4]" in each.message for each in ptopass.run(kernel(body)).faults] == [
        True
    ] * races


@pytest.mark.parametrize(("before", "races"), [("pto.tpush_to_aiv", False), ("return", True)])
def test_a_push_orders_the_cube_cores_earlier_stores(before, races):
    store = "%mark = arith.constant -1.0 : f32\npto.store_scalar %mark, %y[%c0] : !pto.ptr<f32>, f32\n"
    result = ptopass.run(MIXED.replace(before, store + before, 1), {"rows": 32})
    assert ["the cube core and vector core 0" in each.message for each in result.faults] == [True] * races


def test_the_array_for_a_ring_must_hold_the_slots_that_are_used():
    assert not ptopass.run(MIXED, {"rows": 192, "ring": np.zeros(8192, np.float32)}).faults
    with pytest.raises(ptopass.CompileError, match="needs 32,768 bytes of %ring, which has 32,764"):
        ptopass.run(MIXED, {"rows": 192, "ring": np.zeros(8191, np.float32)})
