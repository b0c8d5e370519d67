"""What a caller may give to `run`, and compare its results with."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from sketch import kernel

import ptopass
from ptopass.builder import Kernel
from ptopass.cli.failure import CommandError
from ptopass.cli.run import main

COPY = kernel("tile %x: V\nload %in0 %x\nstore %x %out0")


def storing(dtype, compute):
    built = Kernel("k", "vector")
    out, given = built.pointer("out", dtype), built.scalar("given", dtype)
    built.store(out, 0, compute(given))
    return built.module


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_float_argument_is_rounded_to_its_type(dtype):
    assert ptopass.run(storing(dtype, lambda given: given - 0.1), {"given": 0.1}).arrays["out"].tolist() == [0]


def test_integers_are_compared_within_a_tolerance_if_one_is_given():
    result = ptopass.run(storing("i64", lambda given: given), {"given": 100})
    assert result.difference("out", [101], atol=1) is None
    assert result.difference("%out", [102], rtol=0.05) is None
    assert result.difference("out", [102], atol=1).message == "out[0] is 100, but 102 is expected"
    assert ptopass.run(storing("i64", lambda given: given), {"given": 1 << 60}).difference("out", [(1 << 60) + 1])


@pytest.mark.parametrize(
    ("expected", "keywords", "message"), [(["1"], {}, "cannot be compared"), ([1], {"atol": -1}, "cannot be negative")]
)
def test_comparisons_that_mean_nothing(expected, keywords, message):
    with pytest.raises(ptopass.CompileError, match=message):
        ptopass.run(storing("i32", lambda given: given), {"given": 1}).difference("out", expected, **keywords)


@pytest.mark.parametrize(
    ("function", "keywords"),
    [(ptopass.run, {"blocks": None}), (ptopass.estimate, {"blocks": None}), (ptopass.estimate, {"loaded": "1"})],
)
def test_counts_are_integers(function, keywords):
    with pytest.raises(ptopass.CompileError, match="must be an integer"):
        function(COPY, **keywords)


def test_a_numpy_seed_and_one_name_to_dump():
    dumps = []
    ptopass.run(COPY, seed=np.int64(1), dump="%x", on_dump=dumps.append)
    assert np.array_equal(dumps[0].values, ptopass.run(COPY, seed=1).arrays["in"][:8])


@pytest.mark.parametrize(("op", "value"), [("tmin", -1000), ("tmax", 1 << 30)])
def test_unwritten_memory_is_found_behind_a_minimum_or_a_maximum(op, value):
    built = Kernel("k", "vector")
    out = built.view(built.pointer("out", "i32"), [8, 64]).window([0, 0], [8, 64])
    known, unwritten = (built.tile("vec", [8, 64], "i32") for _ in range(2))
    built.texpands(value, known)
    getattr(built, op)(known, unwritten, known)
    built.tstore(known, out)
    (fault,) = ptopass.run(built.module).faults
    assert "which nothing has written" in fault.message


@pytest.mark.parametrize("index", [4, -1])
def test_an_index_outside_a_local_array_ends_the_run(index):
    text = kernel("""%table = pto.declare_local_array -> !pto.local_array<4xf32>
    pto.local_array_set %table[%n], %two : !pto.local_array<4xf32>, f32
    %read = pto.local_array_get %table[%n] : !pto.local_array<4xf32> -> f32
    pto.store_scalar %read, %out[%c0] : !pto.ptr<f32>, f32""")
    assert ptopass.run(text, {"n": 3}).arrays["out"].flat[0] == 2
    with pytest.raises(ptopass.CompileError, match="outside a local array") as error:
        ptopass.run(text, {"n": index})
    assert "local_array_set" in str(error.value)


def test_an_array_too_large_to_make_up_is_reported_where_it_is_reached():
    text = kernel("pto.store_scalar %two, %out[%n] : !pto.ptr<f32>, f32")
    with pytest.raises(ptopass.CompileError, match="must be given") as error:
        ptopass.run(text, {"n": 1 << 40})
    assert "store_scalar" in str(error.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--expect unnamed.npz", "no array 'arr_0'; it has in and out"),
        ("--expect damaged.npz", "not a numpy file"),
        ("--expect text.npz", "cannot stand for"),
        ("--arg in", "needs a value"),
        ("--arg in=in.npy -o in.npy", "is the input file"),
    ],
)
def test_files_that_the_command_cannot_use(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("copy.pto").write_text(COPY)
    np.save("in.npy", array := np.arange(512, dtype=np.float32))
    np.savez("unnamed.npz", array)
    np.savez_compressed("damaged.npz", out=array)
    with open("damaged.npz", "r+b") as file:
        file.seek(60)
        file.write(bytes(range(40)))
    with ZipFile("text.npz", "w") as archive:
        archive.writestr("out", "words")
    with pytest.raises(CommandError, match=message):
        main(["copy.pto", *flags.split()])


def test_an_array_is_made_up_alike_piece_by_piece_and_at_once():
    built = Kernel("k", "vector")
    source, out, tile = built.pointer("in", "f32"), built.pointer("out", "f32"), built.tile("vec", [8, 64], "f32")
    with built.loop(0, 64) as step:
        views = [built.view(built.addptr(each, step * 512), [8, 64]) for each in (source, out)]
        built.tload(views[0].window([0, 0], [8, 64]), tile)
        built.tstore(tile, views[1].window([0, 0], [8, 64]))
    assert np.array_equal(ptopass.run(built.module).arrays["out"], ptopass.run(COPY).arrays["in"].reshape(-1))
