"""What holds of every compiled kernel, tried on the hazard kernels and on random ones."""

import os
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from judge import options_for
from kernels import draw_kernel

import ptopass
from ptopass import pipeline
from ptopass.dialects import pto

HAZARDS = sorted((Path(__file__).parents[1] / "kernels" / "hazards").glob("*.pto"))


def sync_ops(module):
    return [op for op in pto.ops_in(module) if isinstance(op, pto.FlagOp | pto.BarrierOp)]


@pytest.mark.parametrize("seed", range(30))
def test_each_inserted_flag_has_a_reason_and_the_ir_reads_back(seed):
    text = draw_kernel(Random(seed))
    result = ptopass.compile(text, level=options_for(text).level, sync="insert")
    explained = {reason.op for reason in result.reasons if reason.text}
    written = len(sync_ops(pipeline.load(text)))
    assert len([op for op in sync_ops(result.module) if op not in explained]) <= written
    assert len(sync_ops(pipeline.load(result.ir))) == len(sync_ops(result.module))


@pytest.mark.parametrize("optimize", ["-O0", "-O2"])
def test_output_does_not_depend_on_hashing(optimize, tmp_path):
    kernels = [str(path) for path in HAZARDS if "level2" in path.read_text().partition("\n")[0]]
    outputs = []
    for seed in "12":
        command = [sys.executable, "-m", "ptopass", *kernels, optimize, "--enable-insert-sync", "-j1"]
        subprocess.run([*command, "--out-dir", tmp_path / seed], env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        outputs.append({path.name: path.read_text() for path in (tmp_path / seed).rglob("*.cpp")})
    assert len(outputs[0]) == len(kernels) > 20
    assert outputs[0] == outputs[1]
