import subprocess
import sys
from pathlib import Path

import pytest


def test_the_shim_compiles_as_pypto_calls_it(ptopass):
    for _ in range(2):
        assert ptopass("shim", "it's a $folder").status == 0
    Path("ptopass.py").write_text("raise SystemExit('the working directory is on the import path')")
    flags = ["--enable-insert-sync", "--pto-level=level2", "--pto-arch", "a3"]
    subprocess.run(
        ["it's a $folder/ptoas", "add.pto", "-o", "my add.cpp", *flags], check=True, env={"PTOPASS_NO_WARM": "1"}
    )
    assert Path("my add.cpp").read_text() == ptopass("add.pto").out


def test_an_odd_interpreter_path_stays_text(ptopass, monkeypatch):
    python = Path("a 'b' $(touch c)").absolute()
    python.write_text('#!/bin/sh\necho "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    ptopass("shim", "shim")
    assert subprocess.check_output(["shim/ptoas", "x"]).endswith(b"client.py x\n")
    assert not Path("c").exists()


@pytest.mark.parametrize("launcher", ["ptoas", "bin/ptoas"])
def test_a_real_ptoas_is_neither_replaced_nor_hidden(ptopass, launcher):
    Path("root/bin").mkdir(parents=True)
    Path("root", launcher).write_text("real")
    status, _, err = ptopass("shim", "root")
    assert status == 1 and "is not a shim" in err
    assert [path.read_text() for path in Path("root").rglob("ptoas")] == ["real"]
