"""Warnings reach the library's result and the command line, and stop nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

import ptopass

KERNEL = """\
func.func @k() {
  %x = pto.alloc_tile : !pto.tile_buf<vec, 16x64xf32>
  pto.texp ins(%x : !pto.tile_buf<vec, 16x64xf32>) outs(%x : !pto.tile_buf<vec, 16x64xf32>)
  return
}
"""
WARNING = "k.pto:3:3: warning: pto.texp reads %x, which nothing has written"


def test_the_result_holds_them() -> None:
    result = ptopass.compile(KERNEL, filename="k.pto")
    assert [str(warning).splitlines()[0] for warning in result.warnings] == [WARNING]
    assert "TEXP" in result.cpp
    assert not ptopass.compile(KERNEL, check=False).warnings


@pytest.mark.parametrize("output", [["-o", "k.cpp"], ["--out-dir", "."]])
def test_the_command_prints_them(tmp_path: Path, output: list[str]) -> None:
    (tmp_path / "k.pto").write_text(KERNEL)
    command = [sys.executable, "-m", "ptopass", "k.pto", *output]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.startswith(WARNING)
    assert "TEXP" in (tmp_path / "k.cpp").read_text()
