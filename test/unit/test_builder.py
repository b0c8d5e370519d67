import inspect
import re
import runpy
from pathlib import Path

import pytest

import ptopass
from ptopass import pipeline
from ptopass.builder import Kernel
from ptopass.builder.signatures import parameter_name
from ptopass.dialects import pto
from ptopass.machine.explore import QUICK, check

PROJECT = Path(__file__).resolve().parents[2]
TOYS = runpy.run_path(str(PROJECT / "examples" / "toy_frontend.py"))


def compiled(kernel, **options):
    """The C++, once the module has passed xDSL's verifier and its text has given the same result."""
    kernel.module.verify()
    cpp = ptopass.compile(kernel.module, **options).cpp
    assert ptopass.compile(ptopass.print_ir(kernel.module), **options).cpp.count(";") == cpp.count(";")
    return cpp


def lines(kernel):
    return [line.strip() for line in ptopass.print_ir(kernel.module).splitlines()]


@pytest.mark.parametrize("optimize", [0, 2])
@pytest.mark.parametrize(("name", "call"), [("matmul", "TMATMUL_ACC(total"), ("softmax", "TROWEXPANDDIV(")])
def test_the_toy_frontend_gives_race_free_kernels(name, call, optimize):
    kernel = TOYS[name]()
    assert call in compiled(kernel)
    module = pipeline.load(ptopass.compile(kernel.module, optimize=optimize).ir)
    assert [fault for verdict in check(module, {}, QUICK) for fault in verdict.faults] == []


def test_the_stub_is_current():
    tool = runpy.run_path(str(PROJECT / "tools" / "builder_stub.py"))
    assert tool["STUB"].read_text() == tool["stub"](), "run: python tools/builder_stub.py"


def test_every_op_has_a_method_that_names_its_operands_and_attributes():
    for name, op in pto.OPS.items():
        if not issubclass(op, pto.SectionOp):
            taken = inspect.signature(getattr(Kernel, parameter_name(name[4:]))).parameters
            declared = [each.name for each in (*op.definition.operands, *op.definition.options)]
            assert set(declared) <= {parameter.removesuffix("_") for parameter in taken}, name


@pytest.mark.parametrize(
    ("dtype", "expression", "op"),
    [
        ("index", lambda x: 2 - x, "arith.subi %c2, %x : index"),
        ("index", lambda x: x % 2, "arith.remsi %x, %c2 : index"),
        ("index", lambda x: x < 2, "arith.cmpi slt, %x, %c2 : index"),
        ("index", lambda x: x.cast("f32"), "arith.sitofp %v : i64 to f32"),
        ("i32", lambda x: -x, "arith.subi %c0, %x : i32"),
        ("i32", lambda x: x.cast("i8"), "arith.trunci %x : i32 to i8"),
        ("i32", lambda x: (x != 0).select(x, 1), "arith.select %v, %x, %c1 : i32"),
        ("i1", lambda x: x.cast("i32"), "arith.extui %x : i1 to i32"),
        ("f32", lambda x: 1 / x, "arith.divf %cst, %x : f32"),
        ("f32", lambda x: x >= 0, "arith.cmpf oge, %x, %cst : f32"),
        ("f32", lambda x: x.cast("index"), "arith.index_cast %v : i64 to index"),
        ("f16", lambda x: x.cast("bf16"), "arith.truncf %v : f32 to bf16"),
    ],
)
def test_scalar_operators(dtype, expression, op):
    kernel = Kernel("f", "vector")
    expression(kernel.scalar("x", dtype)).named("y")
    kernel.module.verify()
    assert f"%y = {op}" in lines(kernel)


def test_numbers_take_the_type_that_the_op_needs():
    kernel = Kernel("f", "vector", entry=True)
    half, wide = (
        kernel.tile("vec", [8, 64], dtype, address=at).named(dtype) for dtype, at in (("f16", 0), ("f32", 4096))
    )
    kernel.tadds(half, 2, half)
    kernel.tcvt(half, wide, rmode="FLOOR")
    assert {"%cst = arith.constant 2.0 : f16", "%c4096 = arith.constant 4096 : i64"} <= set(lines(kernel))
    cpp = compiled(kernel, level=3)
    assert "RoundMode::CAST_FLOOR" in cpp and 'extern "C" __global__' in cpp


def test_default_strides_are_dense():
    kernel = Kernel("f", "vector")
    kernel.view(kernel.pointer("p", "f32"), [2, 3, 4, 5])
    assert any("strides = [%c60, %c20, %c5, %c1]" in line for line in lines(kernel))


def test_loops_and_branches_carry_values():
    kernel = Kernel("f", "vector")
    out, n = kernel.pointer("out", "i32"), kernel.scalar("n", "i32")
    ping, pong = (kernel.tile("vec", [8, 64], "f32") for _ in range(2))

    def swap(i, total, front, back):
        kernel.texp(front, back)
        return [total + i, back, front]

    total, *_ = kernel.fold(0, n, 1, [0, ping, pong], swap)
    (halved,) = kernel.repeat([total], lambda value: value > 9, lambda value: [value // 2])
    (chosen,) = kernel.choose(n > 0, lambda: [halved.cast("i32")], lambda: [-1])
    kernel.store(out, 0, chosen)
    cpp = compiled(kernel)
    assert all(word in cpp for word in ("for (", "while (", "TEXP(", "-1", "out[0] ="))


def test_sections_and_calls():
    helper = Kernel("put", arch="a5")
    helper.store(helper.pointer("to", "i32"), 0, helper.scalar("value", "i32"))
    kernel = Kernel("main_kernel", beside=helper)
    out = kernel.pointer("out", "i32")
    with kernel.section("vector"):
        kernel.call(helper, out, 7)
    assert re.search(r"(?s)void main_kernel.*__DAV_VEC__.*(put\(out, 7\)|out\[0\] = 7);", compiled(kernel))


def leak(kernel):
    with kernel.loop(0, 4) as i:
        pass
    return i + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (leak, "a loop or branch that has ended"),
        (lambda k: k.tile("ub", [8, 8], "f32"), "the space must be vec, mat"),
        (lambda k: k.tile("vec", [8], "f32"), "number of rows and of columns"),
        (lambda k: k.tile("vec", [8, 8], "f32", valid=[8]), "a number of rows and one of columns"),
        (lambda k: k.tile("vec", [8, 8], "f32").window([0, 0], [0, 8]), "two positive sizes"),
        (lambda k: k.pointer("p", "fp32"), "did you mean 'f32'?"),
        (lambda k: bool(k.scalar("n") == 0), "use Kernel.when"),
        (lambda k: k.scalar("n") + 0.5, "0.5 is not a value of type index"),
        (lambda k: k.scalar("n") + k.scalar("m", "i32"), "cannot combine index with i32"),
        (lambda k: k.constant(300, "i8"), "300 does not fit i8"),
        (lambda k: k.otherwise().__enter__(), "straight after"),
        (lambda k: k.barrier("PIPE_X"), "did you mean 'PIPE_FIX'?"),
        (lambda k: k.texp(k.pointer("p", "f32"), k.tile("vec", [8, 8], "f32")), "a tile"),
        (lambda k: k.tadd(*(k.tile("vec", [8, 64], dtype) for dtype in ("f32", "f16", "f32"))), "f16"),
        (lambda k: k.slots(17, "vec", [8, 8], "f32"), "16"),
    ],
)
def test_a_mistake_cites_the_frontends_line(mistake, message):
    kernel = Kernel("f", "vector")
    with pytest.raises(ptopass.CompileError) as raised:
        mistake(kernel)
        ptopass.compile(kernel.module)
    source, first = inspect.getsourcelines(mistake)
    assert message in raised.value.message
    assert (raised.value.location.file, raised.value.location.line) == (__file__, first + len(source) - 1)
