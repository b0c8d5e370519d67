"""The emitted scalar arithmetic, run by g++ and compared with MLIR's definitions, folded and not."""

import math
import shutil
import subprocess
from itertools import product
from random import Random

import integer_programs
import pytest

from ptopass.emit import emit_cpp
from ptopass.syntax import parse

pytestmark = pytest.mark.skipif(shutil.which("g++") is None, reason="needs g++")

BITS = {"i8": 8, "i32": 32, "i64": 64, "index": 64}


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


# Each takes its operands as signed (a, b) and as unsigned (u, v) numbers.
BINARY = {
    "addi": lambda a, b, u, v: a + b,
    "subi": lambda a, b, u, v: a - b,
    "muli": lambda a, b, u, v: a * b,
    "divsi": lambda a, b, u, v: quotient(a, b),
    "divui": lambda a, b, u, v: u // v,
    "ceildivsi": lambda a, b, u, v: -(-a // b),
    "ceildivui": lambda a, b, u, v: -(-u // v),
    "floordivsi": lambda a, b, u, v: a // b,
    "remsi": lambda a, b, u, v: a - b * quotient(a, b),
    "remui": lambda a, b, u, v: u % v,
    "minsi": lambda a, b, u, v: min(a, b),
    "minui": lambda a, b, u, v: min(u, v),
    "maxsi": lambda a, b, u, v: max(a, b),
    "maxui": lambda a, b, u, v: max(u, v),
    "andi": lambda a, b, u, v: a & b,
    "ori": lambda a, b, u, v: a | b,
    "xori": lambda a, b, u, v: a ^ b,
    "shli": lambda a, b, u, v: a << b,
    "shrsi": lambda a, b, u, v: a >> b,
    "shrui": lambda a, b, u, v: u >> b,
    "cmpi slt,": lambda a, b, u, v: a < b,
    "cmpi uge,": lambda a, b, u, v: u >= v,
    "cmpi ne,": lambda a, b, u, v: a != b,
}


def run(functions, calls, tmp_path):
    """The value of each call, as a float or an integer."""
    cpp = emit_cpp(parse("\n".join(functions))).replace('#include "pto/pto-inst.hpp"', "")
    head = "#include <cstdint>\n#include <cstdio>\n#define AICORE\nnamespace pto {}\n"
    main = "int main() {\n" + "".join(f'printf("%.21Lg\\n", (long double){call});\n' for call in calls) + "}\n"
    (tmp_path / "k.cpp").write_text(head + cpp + main)
    checks = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["g++", "-std=c++20", "-w", *checks, "k.cpp", "-o", "k"], cwd=tmp_path, check=True)
    lines = subprocess.run([tmp_path / "k"], capture_output=True, text=True, check=True).stdout.split()
    return [int(line) if line.lstrip("-").isdigit() else float(line) for line in lines]


def variants(number, type, result, body, a, b):
    """The function with neither, one and both operands constant, and a call of each."""
    for known in ((), ("a",), ("b",), ("a", "b")):
        name, values = f"k{number}_{''.join(known)}", {"a": a, "b": b}
        constants = "".join(f"%{key} = arith.constant {values[key]} : {type}\n" for key in known)
        free = [key for key in values if key not in known]
        parameters = ", ".join(f"%{key}: {type}" for key in free)
        text = f"func.func @{name}({parameters}) -> {result} {{\n{constants}{body}\nreturn %r : {result}\n}}"
        yield text, f"{name}({', '.join(str(values[key]) for key in free)})"


def check(cases, tmp_path):
    built = [(*made, case[-1]) for number, case in enumerate(cases) for made in variants(number, *case[:-1])]
    results = run([text for text, _, _ in built], [call for _, call, _ in built], tmp_path)
    assert [(text, got, want) for (text, _, want), got in zip(built, results, strict=True) if got != want] == []


@pytest.mark.parametrize("type", BITS)
def test_integer_ops(type, tmp_path):
    bits, cases = BITS[type], []
    large = (1 << bits - 1) - 1
    for (name, meaning), (a, b) in product(BINARY.items(), ((-7, 2), (7, -3), (large, 5))):
        if b > 0 or not name.startswith("sh"):
            value = meaning(a, b, a % (1 << bits), b % (1 << bits))
            result, value = ("i1", int(value)) if "cmp" in name else (type, signed(value, bits))
            cases.append((type, result, f"%r = arith.{name} %a, %b : {type}", a, b, value))
    check(cases, tmp_path)


def test_precedence_and_casts(tmp_path):
    def chain(type, *steps):
        names = ["%a", *(f"%t{n}" for n in range(len(steps) - 1)), "%r"]
        lines = (
            f"{new} = arith.{step.replace('_x', old)}" for old, new, step in zip(names, names[1:], steps, strict=False)
        )
        return "\n".join(line if " : " in line else f"{line} : {type}" for line in lines)

    cases = [
        ("index", "index", chain("index", "addi _x, %b", "subi %a, _x", "muli _x, %b"), 9, 4, -16),
        ("index", "index", chain("index", "divsi _x, %b", "muli %b, _x", "remsi %a, _x"), 11, 4, 3),
        ("index", "index", chain("index", "ori _x, %b", "muli _x, %b", "shrsi _x, %b"), 8, 2, 5),
        ("index", "index", chain("index", "maxsi _x, %b", "minsi _x, %a", "remui _x, %b"), -3, 7, (2**64 - 3) % 7),
        ("i32", "i64", chain("i32", "extui _x : i32 to i64"), -1, 0, 2**32 - 1),
        ("i32", "i64", chain("i32", "trunci _x : i32 to i8", "extsi _x : i8 to i64"), 200, 0, -56),
        ("i32", "index", chain("i32", "index_castui _x : i32 to index", "muli _x, _x : index"), 70000, 0, 70000**2),
        ("i32", "i32", chain("i32", "cmpi sgt, _x, %b", "extsi _x : i1 to i32"), 2, 1, -1),
        ("i32", "i32", chain("i32", "trunci _x : i32 to i1", "select _x, %a, %b"), 2, 5, 5),
        ("i32", "f32", chain("i32", "uitofp _x : i32 to f32"), -256, 0, 2**32 - 256),
        ("i32", "f32", chain("i32", "bitcast _x : i32 to f32"), 0x40200000, 0, 2.5),
        ("f32", "i32", chain("f32", "subf _x, %b", "negf _x", "fptosi _x : f32 to i32"), 1.25, -2.5, -3),
        ("f32", "f32", chain("f32", "negf _x", "negf _x", "divf %b, _x", "maximumf _x, %a"), -0.5, -4.0, 8),
        ("f32", "f32", chain("f32", "divf _x, %b", "minnumf _x, %a"), 0.0, 0.0, 0),
        ("f32", "i1", chain("f32", "divf _x, %b", "cmpf ult, _x, %a"), 0.0, 0.0, 1),
        ("f32", "i1", chain("f32", "divf _x, %b", "cmpf one, _x, %a"), 0.0, 0.0, 0),
        ("f32", "f32", "%r = math.absf %a : f32", -1.5, 0.0, 1.5),
        ("f32", "f32", "%r = arith.constant 0xFF800000 : f32", 0.0, 0.0, -math.inf),
        ("i32", "i32", "%r = math.absi %a : i32", -6, 0, 6),
    ]
    check(cases, tmp_path)


def test_loops_assign_all_their_values_at_once(tmp_path):
    fibonacci = """
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %r, %s = scf.for %i = %c0 to %a step %c1 iter_args(%x = %c0, %y = %b) -> (index, index) {
      %z = arith.addi %x, %y : index
      scf.yield %y, %z : index, index
    }"""
    gcd = """
    %c0 = arith.constant 0 : index
    %s, %r = scf.while (%x = %a, %y = %b) : (index, index) -> (index, index) {
      %more = arith.cmpi ne, %y, %c0 : index
      scf.condition(%more) %y, %x : index, index
    } do {
    ^bb0(%p: index, %q: index):
      %rest = arith.remsi %q, %p : index
      scf.yield %p, %rest : index, index
    }"""
    check([("index", "index", fibonacci, 10, 1, 55), ("index", "index", gcd, 84, 36, 12)], tmp_path)


def test_random_loops_wrap_without_undefined_behaviour(tmp_path):
    texts, calls, expected = [], [], []
    for seed in range(100):
        texts.append(integer_programs.draw(random := Random(seed), f"k{seed}"))
        function = parse(texts[-1]).body.block.first_op
        for given in (integer_programs.arguments(random) for _ in range(4)):
            _, values, trip_count = integer_programs.run(function, given)
            if trip_count <= integer_programs.MAX_ITERATIONS:
                calls.append(f"k{seed}({', '.join(map(str, given))})")
                expected.append(values[function.body.block.last_op.operands[0]])
    assert len(calls) > 250
    assert dict(zip(calls, run(texts, calls, tmp_path), strict=True)) == dict(zip(calls, expected, strict=True))
