"""xDSL's own verifier and passes are right about kernels."""

from pathlib import Path

import pytest
from sketch import SIGNAL, kernel
from xdsl.context import Context
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination
from xdsl.transforms.loop_invariant_code_motion import LoopInvariantCodeMotionPass
from xdsl.utils.exceptions import VerifyException

from ptopass import pipeline
from ptopass.dialects import pto
from ptopass.machine.explore import QUICK, check_against
from ptopass.options import Options
from ptopass.syntax import print_ir

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.pto"))
TILES = "tile %x: V @ 0\ntile %y: V @ 2048\ntile %i: INT @ 4096\n"
LOOP = "scf.for %k = %c0 to %n step %c1 {\n"
GET = "pto.tgetval ins(%x, %c0 : $V, index) outs : f32"
POLL = "pto.load_scalar %in[%c0] : !pto.ptr<f32> -> f32"
NAMES = "name %a: f32\nname %b: f32\n"
RESIZED = "%d = pto.alloc_tile valid_row = %c16 valid_col = %c64 : $DYN\n"


def named(module, mnemonic):
    return [op for op in module.walk() if op.name == f"pto.{mnemonic}"]


def simplified(module):
    for each in (LoopInvariantCodeMotionPass, CommonSubexpressionElimination, DeadCodeElimination):
        each().apply(Context(), module)
    module.verify()
    return module


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y, integers, view: [x], "takes the operands"),
        (lambda x, y, integers, view: [x, view, y], "to be a tile"),
        (lambda x, y, integers, view: [x, integers, y], "element type"),
    ],
)
def test_verify_refuses_a_malformed_op(change, message):
    module = pipeline.load(kernel(TILES + "load %in0 %x\ntmul %x %x %y"))
    module.verify()
    tiles = [op.result for op in named(module, "alloc_tile")]
    named(module, "tmul")[0].operands = change(*tiles, named(module, "tload")[0].src)
    with pytest.raises(VerifyException, match=message):
        module.verify()


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_passes_keep_dataflow_and_sync(path):
    module = pipeline.load(path.read_text())
    pipeline.lower(simplified(module), Options())
    again = pipeline.load(print_ir(simplified(module)))
    verdicts = check_against(again, pipeline.load(path.read_text()), effort=QUICK)
    assert verdicts and all(verdict.is_clean and verdict.compared for verdict in verdicts)


@pytest.mark.parametrize(
    ("body", "mnemonic"),
    [
        ("barrier V\nbarrier V", "barrier"),
        ("sync V MTE2\nsync V MTE2", "wait_flag"),
        ("texp %x %x\ntexp %x %x", "texp"),
        (f"%a = {POLL}\n%b = {POLL}", "load_scalar"),
        ("tile %p: COL\ntile %q: COL\ntmov %p %q", "alloc_tile"),
        (f"%a = {GET}\ntile %alias: V @ 0\n{NAMES}tadds %y %a %alias\n%b = {GET}\ntadds %y %b %y", "tgetval"),
        (f"{SIGNAL}\n{SIGNAL.splitlines()[-1]}", "comm.tnotify"),
    ],
)
def test_two_alike_stay_two_and_in_their_loop(body, mnemonic):
    module = simplified(pipeline.load(kernel(f"{TILES}{LOOP}{body}\n}}", f32="f32")))
    assert [op.parent_op().name for op in named(module, mnemonic)] == ["scf.for"] * 2


def test_a_descriptor_is_read_where_it_was():
    body = f"""{RESIZED}{LOOP}pto.set_validshape %d, %k, %c64 : $DYN
    %b = pto.bitcast %d : $DYN -> $BITS
    name %b: BITS
    tadds %b %three %b
    }}"""
    module = simplified(pipeline.load(kernel(body, BITS="!pto.tile_buf<vec, 16x64xi32, valid=?x?>")))
    assert named(module, "bitcast")[0].prev_op.name == "pto.set_validshape"


def test_what_has_no_effect_is_hoisted_merged_and_dropped():
    view = "pto.partition_view %in_view, offsets = [%c1, %c0], sizes = [%c8, %c64] : !pto.tensor_view<?x?xf32> -> $PART"
    body = f"{TILES}{LOOP}%a = {view}\n%b = {view}\nname %a: PART\nname %b: PART\nload %a %x\nload %b %y\n}}"
    module = simplified(pipeline.load(kernel(body)))
    assert [op.parent_op().name for op in named(module, "partition_view")] == ["func.func"]
    assert {pto.name_of(op.result) for op in named(module, "alloc_tile")} == {"x", "y"}
