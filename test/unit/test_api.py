import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest
from xdsl.passes import ModulePass

import ptopass
from ptopass.dialects import pto

PROJECT = Path(__file__).resolve().parents[2]
EXAMPLES = [
    (PROJECT / "examples" / f"{name}.pto").read_text() for name in ("add", "double_buffer", "matmul", "rms_norm")
]
ADD = EXAMPLES[0]


def test_the_result_holds_the_code_the_ir_the_plan_and_the_reasons():
    result = ptopass.compile(ADD, arch="a3", level=2)
    assert "TADD(sum, x, y);" in result.cpp and result.report is None
    plan = sorted(result.memory_plan, key=lambda tile: tile.address)
    assert {(tile.name, tile.space, tile.nbytes) for tile in plan} == {
        (name, "vec", 16384) for name in ("x", "y", "sum")
    }
    assert all(low.address + low.nbytes <= high.address for low, high in pairwise(plan))
    flags = {op for op in result.module.walk() if isinstance(op, pto.FlagOp | pto.BarrierOp)}
    assert flags and flags == {reason.op for reason in result.reasons if reason.text}


@pytest.mark.parametrize("text", EXAMPLES)
def test_the_ir_compiles_again_to_the_same_code(text):
    result = ptopass.compile(text)
    assert ptopass.compile(result.ir, level="level3").cpp == result.cpp


@pytest.mark.parametrize("optimize", [0, 2])
def test_a_module_gives_what_its_text_gives_and_is_not_changed(optimize):
    text = ADD.replace("%x", "%x_1").replace("%y", "%x_2").replace("%row,", "%0,").replace("%row ", "%0 ")
    module = ptopass.parse(text)
    before = ptopass.print_ir(module)
    assert ptopass.compile(module, optimize=optimize).cpp == ptopass.compile(text, optimize=optimize).cpp
    assert ptopass.print_ir(module) == before


def test_an_error_has_a_structured_location():
    text = ADD.replace("%sum = pto.alloc_tile : !tile", '%sum = pto.alloc_tile addr = %c0 : !tile loc("model.py":7:3)')
    with pytest.raises(ptopass.CompileError) as raised:
        ptopass.compile(text, filename="add.pto")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.location.file, error.location.line, error.location.column) == ("add.pto", 18, 5)
    assert str(error.location.origin) == "model.py:7:3" and "level3" in error.message


@pytest.mark.parametrize("option", [{"arch": "a4"}, {"level": 4}, {"optimize": "2"}, {"sync": "all"}, {"event_ids": 0}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ptopass.CompileError, match=f"{next(iter(option))} must be"):
        ptopass.compile(ADD, **option)


def test_threads_do_not_disturb_each_other():
    shared = ptopass.parse(ADD)
    jobs = [(kernel, arch, level) for kernel in [*EXAMPLES, shared] for arch in ("a3", "a5") for level in (0, 2)]

    def run(job):
        return ptopass.compile(job[0], arch=job[1], optimize=job[2]).cpp

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(run, jobs * 2))
    finally:
        sys.setswitchinterval(interval)
    assert together == list(map(run, jobs)) * 2


@dataclass(frozen=True)
class StoreTwice(ModulePass):
    name = "store-twice"
    misplaced: bool = False

    def apply(self, ctx, op):
        load, store = (next(each for each in op.walk() if each.name == name) for name in ("pto.tload", "pto.tstore"))
        again = store.clone()
        again.set_operand("src", load.src if self.misplaced else load.dst)
        store.parent.insert_op_after(again, store)


def test_what_a_users_pass_adds_is_synchronised():
    cpp = ptopass.compile(ADD, passes=[StoreTwice()]).cpp
    assert cpp.count("TSTORE") == 2 and "wait_flag(PIPE_MTE3, PIPE_MTE2" in cpp


def test_what_a_users_pass_leaves_is_verified():
    with pytest.raises(ptopass.CompileError, match=r"tstore .*\(from the pass 'store-twice'\)"):
        ptopass.compile(ADD, passes=[StoreTwice(misplaced=True)])


@pytest.mark.parametrize("text", EXAMPLES)
def test_the_plan_lists_each_tile_once(text):
    written = [tile.name for tile in ptopass.compile(text).memory_plan]
    plan = ptopass.compile(text, optimize=2).memory_plan
    assert len({(tile.name, tile.address) for tile in plan}) == len(plan)
    assert "pto.same_tensors" not in ptopass.compile(text, optimize=2).ir or len(plan) < 2 * len(written)


@pytest.mark.parametrize("name", ["main", "TLOAD", "TMATMUL_ACC", "Tile", "int", "set_flag"])
def test_a_function_cannot_take_a_name_of_the_printed_code(name):
    with pytest.raises(ptopass.CompileError, match=f"'{name}' cannot be the name of a C"):
        ptopass.compile(f"func.func @{name}() {{ return }}")


def test_optimising_passes_over_a_function_that_is_only_declared():
    assert "void far(" in ptopass.compile("func.func private @far(i32)", optimize=2).cpp
