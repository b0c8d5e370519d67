"""The test of the arguments goes between the ops that open FIFOs and the work."""

import re
from pathlib import Path

import pytest

import ptopass
from ptopass.passes.optimize import tune

MIXED = (Path(__file__).parents[3] / "examples" / "matmul_relu.pto").read_text()


def in_sections(outside, more=""):
    """Both functions as one. The lines that match go ahead of the sections."""
    head, cube, vector = re.split(r"func\.func .*\n.*\n", MIXED)
    vector = re.sub(r"%(c\d+|slots)\b", r"%\1_v", vector)
    bodies = [body.split("return")[0].splitlines() for body in (cube, vector)]
    lifted = [line for body in bodies for line in body if re.search(f"arith.constant|{outside}", line)]
    cube, vector = ("\n".join(line for line in body if line not in lifted) for body in bodies)
    start = re.search(r"func\.func @multiply.*", MIXED)[0].replace("multiply", "activate")
    sections = f"pto.section.cube {{\n{cube}\n}}\npto.section.vector {{\n{vector}\n}}"
    return "\n".join([f"{head}{start} {{", *lifted, sections, more, "return\n}}"])


@pytest.mark.parametrize("outside", ["alloc_tile", "make_tensor_view", "reserve"])
def test_sections_may_take_values_from_their_function(outside, monkeypatch):
    text = in_sections(outside)
    monkeypatch.setattr(tune._Choice, "_wins", lambda *_: True)
    monkeypatch.setattr(tune, "_SHORT_RUNS", [(1, 0)])
    result = ptopass.compile(text, optimize=2)
    assert "arguments tested" in str(result.report)
    before, after = (ptopass.run(each, {"rows": 96}, level=level) for each, level in ((text, 2), (result.ir, 3)))
    assert not after.faults and after.difference("y", before.arrays["y"], 0, 0) is None


def test_a_core_with_a_second_section_is_left_as_written():
    text = in_sections("alloc_tile", "pto.section.vector {\npto.trelu ins(%result : !half) outs(%result : !half)\n}")
    assert "a core enters more than one" in str(ptopass.compile(text, optimize=2).report)


def test_a_ring_whose_place_is_loaded_is_left_as_written():
    place = """%table = pto.castptr %w : !pto.ptr<f16> -> !pto.ptr<i32>
        %loaded = pto.load_scalar %table[%c0] : !pto.ptr<i32> -> i32
        %offset = arith.index_cast %loaded : i32 to index
        %own_ring = pto.addptr %ring, %offset : !pto.ptr<f32> -> !pto.ptr<f32>
        %slots ="""
    text = MIXED.replace("%slots =", place).replace("buffer = %ring", "buffer = %own_ring")
    assert str(ptopass.compile(text, optimize=2).report).count("needs the result of the") == 2
