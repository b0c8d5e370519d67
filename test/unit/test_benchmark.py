import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import ptopass

PROJECT = Path(__file__).resolve().parents[2]
BENCHMARK = PROJECT / "tools" / "benchmark"
FAMILIES = runpy.run_path(str(BENCHMARK / "generated.py"))["FAMILIES"]


@pytest.mark.parametrize("name", FAMILIES)
def test_generated_kernels_compile_and_grow_tenfold(name):
    generate, size = FAMILIES[name]
    assert generate(10 * size).count("pto.tload") == 10 * generate(size).count("pto.tload")
    assert "wait_flag" in ptopass.compile(generate(max(size // 50, 2))).cpp


def test_every_way_to_compile_a_folder_is_run(tmp_path):
    (tmp_path / "add.pto").write_text((PROJECT / "examples" / "add.pto").read_text())
    done = subprocess.run(
        [sys.executable, BENCHMARK, tmp_path, "--only=folder", "--ptoas="], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert all(f"| {row}" in done.stdout for row in ("batch, `-j 1`", "library calls", "`check`"))


def test_every_command_is_timed():
    kernel = f"{PROJECT / 'examples' / 'add.pto'},rows=32"
    done = subprocess.run(
        [sys.executable, BENCHMARK / "commands.py", kernel, "--runs=1"], capture_output=True, text=True
    )
    title, *seconds = done.stdout.splitlines()[-1].strip("| ").split(" | ")
    assert (title, len([*map(float, seconds)])) == ("`add.pto`", 8)
