"""What must hold in both arms of the test of the arguments, and where that test cannot help."""

import re

import pytest
from sketch import SIGNAL, kernel

import ptopass

CUT = "sizes = [%c8, %c64] : !pto.tensor_view<?x?xf32> -> $PART"
SHIFTED = f"""tile %x: V
    scf.for %i = %c0 to %n step %c8 {{
    %next = arith.addi %i, %c8 : index
    %src = pto.partition_view %in_view, offsets = [%i, %c0], {CUT}
    %dst = pto.partition_view %out_view, offsets = [%next, %c0], {CUT}
    name %src: PART
    name %dst: PART
    load %src %x
    store %x %dst
    }}
"""


def test_each_arm_writes_a_scalar_back_before_a_signal():
    body = f"{SHIFTED}pto.store_scalar %two, %out[%c0] : !pto.ptr<f32>, f32\n{SIGNAL}"
    cpp = ptopass.compile(kernel(body), level=2, optimize=2).cpp
    before_signals = re.findall(r"(?s)\] = 2\.0f;(.*?)TNOTIFY", cpp)
    assert ["dcci" in text for text in before_signals] == [True, True]


@pytest.mark.parametrize(("second", "is_optimised"), [("%b", True), ("%inside", False)])
def test_a_callee_that_is_given_two_pointers_into_one_tensor_is_left_as_written(second, is_optimised):
    pointer = "!pto.ptr<f32>"
    caller = f"""func.func @entry(%a: {pointer}, %b: {pointer}, %n: index) attributes {{pto.entry}} {{
        %far = arith.constant 512 : index
        %inside = pto.addptr %a, %far : {pointer} -> {pointer}
        func.call @k(%a, {second}, %n) : ({pointer}, {pointer}, index) -> ()
        return
        }}}}"""
    report = str(ptopass.compile(kernel(SHIFTED)[:-1] + caller, level=2, optimize=2).report)
    assert ("multi-buffered" in report, "two pointers into one tensor" in report) == (is_optimised, not is_optimised)
