import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def copies(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("add.pto", path)


def written(folder="out"):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("processes", ["1", "2"])
def test_one_bad_kernel_does_not_stop_the_others(ptopass, processes):
    copies("model/a.pto", "model/layer/z.pto", "model/._a.pto", "model/notes.txt")
    Path("model/bad.pto").write_text("module {")
    command = [sys.executable, "-m", "ptopass", "model", "--out-dir", "out", "-j", processes]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("model/bad.pto:1:")
    assert "compiled 2 of 3 kernels" in done.stderr and done.stderr.endswith("failed: model/bad.pto\n")
    assert written() == ["a.cpp", "layer/z.cpp"]
    assert Path("out/layer/z.cpp").read_text() == ptopass("add.pto").out


def test_several_folders_keep_their_names(ptopass):
    copies("a3/add.pto", "a5/add.pto")
    assert ptopass("a3", "--out-dir", "out", "a5/", "add.pto", "./add.pto", "-j1").status == 0
    assert written() == ["a3/add.cpp", "a5/add.cpp", "add.cpp"]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("add.pto other/add.pto --out-dir out", "would both be written to out/add.cpp"),
        ("other --out-dir other --emit-pto-ir", "is an input file"),
        ("empty --out-dir out", "no .pto file in empty"),
    ],
)
def test_nothing_is_written_when_the_plan_is_bad(ptopass, argv, message):
    copies("other/add.pto")
    Path("empty").mkdir()
    status, _, err = ptopass(*argv.split())
    assert status == 1 and message in err
    assert written(".") == ["add.pto", "other/add.pto"]


def test_earlier_output_is_not_input(ptopass):
    for _ in range(2):
        assert ptopass(".", "--out-dir", "out", "--emit-pto-ir").status == 0
    assert written() == ["add.pto"]


def test_progress_shows_only_on_a_terminal(ptopass, monkeypatch):
    copies("b.pto")
    assert "1/2" not in ptopass(".", "--out-dir", "out", "-j1").err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "] 1/2" in ptopass(".", "--out-dir", "out", "-j1").err
