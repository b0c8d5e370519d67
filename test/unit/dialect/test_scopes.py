"""`scf.execute_region` with branches, and C++ that is given as text."""

import numpy as np
import pytest

import ptopass
from ptopass.syntax import parse, print_ir

SCOPES = """func.func @k(%out: !pto.ptr<i32>, %x: i32) attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
  %at = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %nine = arith.constant 9 : i32
  %clamped = scf.execute_region -> i32 {
    %low = arith.cmpi slt, %x, %zero : i32
    cf.cond_br %low, ^early, ^rest(%x : i32)
  ^early:
    scf.yield %zero : i32
  ^rest(%y: i32):
    %least = scf.execute_region -> i32 {
      %high = arith.cmpi sgt, %y, %nine : i32
      cf.cond_br %high, ^join(%nine : i32), ^join(%y : i32)
    ^join(%z: i32):
      scf.yield %z : i32
    }
    scf.yield %least : i32
  }
  scf.execute_region {
    cf.br ^store
  ^store:
    pto.store %clamped, %out[%at] : !pto.ptr<i32>, index, i32
    scf.yield
  }
  return
}"""


@pytest.mark.parametrize("x", [-4, 5, 12])
def test_each_path_yields_its_own_value(x):
    result = ptopass.run(print_ir(parse(SCOPES)), {"out": np.full(1, -1, np.int32), "x": x})
    assert result.arrays["out"][0] == min(max(x, 0), 9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scf.yield %zero : i32", "scf.yield %at : index", "needs values of the types"),
        ("    scf.yield\n", "", "each block to end with"),
        ("    scf.yield\n", "cf.br ^store\n", "must go to a later block"),
        ("  return", 'emitc.verbatim "if (x) {"\nreturn', "closes each brace"),
        ("  return", 'emitc.verbatim "if (x)"\nreturn', "closes each brace"),
        ("  return", 'emitc.verbatim "{ } } { ;"\nreturn', "closes each brace"),
        ("func.func", 'emitc.verbatim "#if 0"\nfunc.func', "closes each brace"),
        ("  return", 'emitc.verbatim "#if 0"\nreturn', "closes each brace"),
        ("  return", 'emitc.verbatim "/* {} */ /*"\nreturn', "closes each brace"),
        ("  return", 'emitc.verbatim "// path\\\\"\nreturn', "closes each brace"),
    ],
)
def test_faults(old, new, message):
    with pytest.raises(ptopass.CompileError, match=message):
        ptopass.compile(SCOPES.replace(old, new))


@pytest.mark.parametrize(
    ("text", "runs"),
    [(r"say(\"{ /*\", '}');", True), ("// }", False), (r"/* a\0A b */", False), (r"#define F \\\0A f()", False)],
)
def test_literals_and_comments_are_not_code(text, runs):
    cpp = ptopass.compile(f'func.func @k() {{\nemitc.verbatim "{text}"\nreturn\n}}').cpp
    assert ("PIPE_ALL" in cpp) == runs


def test_an_included_file_is_code():
    assert "PIPE_ALL" in ptopass.compile('func.func @k() {\nemitc.verbatim "#include <step.inc>"\nreturn\n}').cpp


def test_neighbours_outside_functions_may_share_a_conditional():
    lines = ["#ifndef N", "#define N 1", "#endif"]
    assert "\n".join(lines) in ptopass.compile("".join(f'emitc.verbatim "{line}"\n' for line in lines) + SCOPES).cpp


def test_text_hides_no_variable():
    cpp = ptopass.compile(SCOPES.replace("    pto.store", 'emitc.verbatim "int out[1];"\npto.store')).cpp
    assert "out_1[0] = " in cpp


def test_text_is_not_run():
    with pytest.raises(ptopass.CompileError, match="cannot be run"):
        ptopass.run(SCOPES.replace("  return", 'emitc.verbatim "tick();"\nreturn'), {"x": 1})


def test_two_modules_cannot_define_one_name():
    with pytest.raises(ptopass.CompileError, match="defined in two modules"):
        ptopass.compile(f"module {{\nmodule {{\n{SCOPES}\n}}\nmodule {{\n{SCOPES}\n}}\n}}")


@pytest.mark.parametrize("name", ["size_t", "NULL", "TGET_SCALE_ADDR"])
def test_a_function_cannot_take_a_name_of_the_headers(name):
    with pytest.raises(ptopass.CompileError, match="cannot be the name"):
        ptopass.compile(SCOPES.replace("@k", f"@{name}"))
