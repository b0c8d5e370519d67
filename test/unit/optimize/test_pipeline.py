"""-O2 is a list of passes, each of which leaves valid IR."""

import re
from pathlib import Path

import pytest
from sketch import kernel
from xdsl.context import Context

import ptopass
from ptopass import pipeline
from ptopass.cli.compile import main
from ptopass.passes.optimize.base import Setting
from ptopass.passes.optimize.versions import PASSES
from ptopass.passes.unroll_loops import UnrollLoops
from ptopass.registry import find_pass
from ptopass.syntax import print_ir

PROJECT = Path(__file__).parents[3]
PLAIN = sorted((PROJECT / "test" / "kernels" / "plain").glob("*.pto"))
KERNELS = sorted([*(PROJECT / "examples").glob("*.pto"), *(PROJECT / "test" / "kernels" / "hazards").glob("*.pto")])
STEPS = ["plan-memory", "pair-cores", "tune", *(each.name for each in PASSES), "plan-memory"]


def apply(name, module):
    find_pass(name)().apply(Context(), module)


@pytest.mark.parametrize("path", [*KERNELS[::3], *PLAIN[::2]], ids=lambda path: path.stem)
def test_the_passes_by_name_give_what_optimize_gives(path):
    text = path.read_text()
    arch = "a5" if "--pto-arch a5" in text else None
    whole, by_steps = pipeline.load(text, arch=arch), pipeline.load(text, arch=arch)
    apply("optimize", whole)
    for name in STEPS:
        apply(name, by_steps)
        apply("verify", ptopass.parse(ptopass.print_ir(by_steps)))
    assert ptopass.print_ir(whole) == ptopass.print_ir(by_steps)


def test_every_step_is_dumped_and_dumping_changes_nothing(tmp_path, capsys):
    kernel = str(PROJECT / "examples" / "matmul.pto")
    main([kernel, "-O2", "-o", str(tmp_path / "plain.cpp")])
    main([kernel, "-O2", "-o", str(tmp_path / "dumped.cpp"), "--mlir-print-ir-after-all"])
    dumps = dict(re.findall(r"IR Dump After (\S+) //----- //\n(.*?)(?=// -----// |\Z)", capsys.readouterr().err, re.S))
    assert set(STEPS) <= dumps.keys()
    assert "alloc_multi_tile : " in dumps["multi-buffer"]
    assert "alloc_multi_tile" not in dumps["schedule-ops"]
    assert (tmp_path / "plain.cpp").read_text() == (tmp_path / "dumped.cpp").read_text()


def test_unrolled_windows_that_are_only_partly_in_their_tile_read_back():
    text = kernel(
        """tile %x: V
        scf.for %i = %c0 to %c4 step %c1 {
          %row = arith.muli %i, %c2 : index
          %part = pto.subview %x[%row, %c0] sizes [8, 64] valid [%c2, %c64] : $V -> $TOP
          %rows = pto.partition_view %in_view, offsets = [%row, %c0], sizes = [%c2, %c64] : $ALL -> $ROWS
          pto.tload ins(%rows : $ROWS) outs(%part : $TOP)
        }
        store %x %out0""",
        TOP="!pto.tile_buf<vec, 8x64xf32, valid=2x64>",
        ALL="!pto.tensor_view<?x?xf32>",
        ROWS="!pto.partition_tensor_view<2x64xf32>",
    )
    module = pipeline.load(text)
    Setting.UNROLL.put_on(next(iter(module.ops)))
    UnrollLoops().apply(Context(), module)
    unrolled = print_ir(module)
    assert unrolled.count("pto.subview") == 4
    arrays = ptopass.run(unrolled).arrays
    assert (arrays["out"][:8] == arrays["in"][:8]).all()
