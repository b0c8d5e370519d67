"""Launches of several kernels, blocks and cores: whose arguments are meant, who is blamed, and what is left intact."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest
from sketch import kernel

import ptopass
from ptopass.cli import check, compile, run, tasks
from ptopass.cli.failure import CommandError

EXAMPLES = Path(__file__).parents[3] / "examples"
MIXED, ADD = ((EXAMPLES / f"{name}.pto").read_text() for name in ("matmul_relu", "add"))
COPY = kernel("tile %x: V\nload %in0 %x\nstore %x %out0")
STORE = """func.func @{0}(%out: !pto.ptr<{1}>, %s: {1}) {{
  %c0 = arith.constant 0 : index
  pto.store_scalar %s, %out[%c0] : !pto.ptr<{1}>, {1}
  return
}}
"""
TWO = STORE.format("wide", "f32") + STORE.format("narrow", "f16")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.pto").write_text(COPY)


def test_each_kernel_has_its_own_arguments():
    Path("k.pto").write_text(TWO)
    np.savez("want.npz", out=np.float32([0.1]))
    assert run.main(["k.pto", "--function=wide", "--arg=s=0.1", "--expect=want.npz"]) == 0
    values = [verdict.values["s"] for verdict in ptopass.check(TWO, {"s": 0.1}).verdicts]
    assert values == [{float(np.float32(0.1))}, {float(np.float16(0.1))}]
    assert ptopass.estimate(STORE.format("a", "i32") + STORE.format("b", "i8"), {"s": 1000}, function="a").alone


def test_a_helpers_arguments_are_not_the_kernels():
    call = "tile %x: V\nload %in0 %x\nfunc.call @helper(%x) : ($V) -> ()\nstore %x %out0"
    helper = "func.func private @helper(%out: !pto.tile_buf<vec, 8x64xf32>) { return }"
    Path("k.pto").write_text(f"{kernel(call)[:-1]}\n{helper}}}")
    np.savez("want.npz", out=ptopass.run(COPY).arrays["out"])
    assert run.main(["k.pto", "--expect=want.npz"]) == 0


def test_only_pyptos_names_are_supplied_by_the_launch():
    text = STORE.format("k", "i32")
    assert ptopass.run(text.replace("%s", "%__pypto_spmd_block_num")).arrays["out"].tolist() == [1]
    with pytest.raises(ptopass.CompileError, match="'kv_block_num' must be given"):
        ptopass.run(text.replace("%s", "%kv_block_num"))


def test_equal_strided_views_are_one_tensor():
    wide = np.zeros((512, 128), np.float32)
    assert not ptopass.run(COPY, {"in": wide[:, :64], "out": wide[:, :64]}).faults
    assert "overlap in part" in ptopass.run(COPY, {"in": wide[:, :64], "out": wide[:, ::2]}).faults[0].message


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (run, "k.pto --expect name_map.json -o name_map.json"),
        (tasks, "k.pto --names name_map.json -o name_map.json"),
        (tasks, "k.pto -o name_map.json"),
        (compile, "0_before-set-target.mlir --mlir-print-ir-before-all --mlir-print-ir-tree-dir=."),
    ],
)
def test_no_input_is_overwritten(command, words):
    for name in ("name_map.json", "0_before-set-target.mlir"):
        Path(name).write_text(COPY)
    with pytest.raises(CommandError, match="is the input file"):
        command.main(words.split())


@pytest.mark.parametrize("output", ["-", "/dev/stdout"])
def test_arrays_have_standard_output_to_themselves(output, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO()))
    assert run.main(["k.pto", "--dump=x", "-o", output]) == 0
    assert stream.buffer.getvalue().startswith(b"PK")
    assert b"512x64 float32" not in stream.buffer.getvalue()
    assert "%x after line" in capsys.readouterr().err


def test_integers_are_summarised_exactly(capsys):
    Path("k.pto").write_text(STORE.format("k", "i32"))
    run.main(["k.pto", "--arg=s=2147483647"])
    assert "from 2147483647 to 2147483647" in capsys.readouterr().out


def test_an_expected_array_of_another_size():
    with pytest.raises(ptopass.CompileError, match="has 4,096 elements, but 5,000 are expected"):
        ptopass.run(ADD, {"rows": 16}).difference("out", np.zeros(5000))


def test_a_check_fails_if_the_given_arguments_fail_an_assertion(capsys):
    result = ptopass.check(MIXED, {"rows": 100})
    assert (result.ok, result.findings[0].kind) == (False, "assertion")
    assert check.main([str(EXAMPLES / "matmul_relu.pto"), "--arg=rows=100", "--enable-insert-sync"]) == 1
    report = capsys.readouterr().out
    assert "the given arguments fail this assertion" in report
    assert "rows=100" in report


def moving(place, source, target, more="", **settings):
    """Rows of `in` go to `out`. `%own` is 8 times the block or the lane, and `%next` is 8 more."""
    cut = "pto.partition_view %{}_view, offsets = [{}, %c0], sizes = [%c8, %c64] : !pto.tensor_view<?x?xf32> -> $PART"
    body = f"""%place = pto.get_{place}_idx
    %index = arith.index_cast %place : i64 to index
    %own = arith.muli %index, %c8 : index
    %next = arith.addi %own, %c8 : index
    %from = {cut.format("in", source)}\nname %from: PART\n%to = {cut.format("out", target)}\nname %to: PART
    tile %x: V\nload %from %x\n{more}\nstore %x %to"""
    return kernel(body, **settings)


@pytest.mark.parametrize(("place", "where"), [("block", "block 1"), ("subblock", "block 0, vector core 1")])
@pytest.mark.parametrize(
    "stop",
    [
        '%first = arith.cmpi eq, %own, %c0 : index\npto.assert %first {message = "first"} : i1',
        "%left = arith.subi %c8, %own : index\n%share = arith.divsi %c8, %left : index\n"
        "pto.store_scalar %two, %out[%share] : !pto.ptr<f32>, f32",
    ],
)
def test_the_core_that_stops_is_named(place, where, stop):
    with pytest.raises(ptopass.CompileError) as error:
        ptopass.run(moving(place, "%own", "%own", stop), blocks=2)
    assert error.value.notes[-1].message == f"in {where}"


def test_dumps_name_the_lane():
    dumps = []
    ptopass.run(moving("subblock", "%own", "%own"), dump="x", on_dump=dumps.append)
    assert [dump.where for dump in dumps] == ["block 0, vector core 0", "block 0, vector core 1"]


SYNCALL = "pto.syncall() mode = #pto.sync_all_mode<hard>, core_type = #pto.sync_core_type<aiv_only>"
POLL = "scf.for %i = %c0 to %c8 step %c1 {\n%flag = pto.load_scalar %out[%c512] : !pto.ptr<f32> -> f32\n}"


@pytest.mark.parametrize(
    ("text", "blocks", "race"),
    [
        (moving("subblock", "%own", "%next"), 1, "vector core 1 reads in[8, 0], which block 0, vector core 0 writes"),
        (moving("block", "%own", "%next"), 2, "block 1 reads in[8, 0], which block 0 writes"),
        (moving("block", "%next", "%own"), 2, "block 0 reads in[8, 0], which block 1 writes"),
        (moving("block", "%own", "%own"), 2, None),
        (moving("block", "%next", "%own", SYNCALL), 2, None),
        (moving("block", "%own", "%next", POLL), 2, None),
    ],
    ids=["lanes", "earlier block", "later block", "in place", "syncall", "poll"],
)
def test_races_between_cores_that_nothing_orders(text, blocks, race):
    faults = [fault.message for fault in ptopass.run(text, {"out": "%in"}, blocks=blocks).faults]
    assert [race in fault for fault in faults] == [True] if race else not faults
