"""The dialect's own scalar ops, as ptodsl prints them, give what their `arith` forms are defined to."""

import math
from itertools import product

import pytest

import ptopass
from ptopass.machine.scalars import constant_value, function_for, wrap
from ptopass.pipeline import load
from ptopass.syntax import parse, print_ir


def evaluate(type, result, body, a, b=0):
    module = load(f"func.func @k(%a: {type}, %b: {type}) -> {result} {{\n{body}\nreturn %r : {result}\n}}")
    assert "pto." not in print_ir(module).partition("func.func")[2]
    block = module.body.block.first_op.body.block
    values = dict(zip(block.args, (a, b), strict=True))
    for op in list(block.ops)[:-1]:
        operands = [values[operand] for operand in op.operands]
        values[op.results[0]] = function_for(op)(*operands) if operands else constant_value(op)
    return values[block.last_op.operands[0]]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("addi %a, %b overflow<nsw, nuw>", -5),
        ("subi %a, %b", -9),
        ("muli %a, %b", -14),
        ("divi %a, %b signed", -3),
        ("divi %a, %b unsigned", 124),
        ("floordiv %a, %b signed", -4),
        ("floordiv %a, %b unsigned", 124),
        ("ceildiv %a, %b signed", -3),
        ("ceildiv %a, %b unsigned", 125),
        ("remi %a, %b signed", -1),
        ("remi %a, %b unsigned", 1),
        ("and %a, %b", 0),
        ("or %a, %b", -5),
        ("xor %a, %a", 0),
        ("shl %a, %b", -28),
        ("shr %a, %b signed", -2),
        ("shr %a, %b unsigned", 62),
        ("maxi %a, %b signed", 2),
        ("maxi %a, %b unsigned", -7),
        ("mini %a, %b signed", -7),
        ("mini %a, %b unsigned", 2),
        ("negi %b", -2),
        ("absi %a signed", 7),
        ("absi %a unsigned", -7),
        ("constant 3", 3),
    ],
)
def test_integers(text, value):
    assert evaluate("i8", "i8", f"%r = pto.{text} : i8", -7, 2) == value


@pytest.mark.parametrize(
    ("type", "result", "text", "a", "b", "value"),
    [
        ("i32", "i1", "%r = pto.cmpi lt %a, %b signed : i32", -1, 1, 1),
        ("i32", "i1", "%r = pto.cmpi lt %a, %b unsigned : i32", -1, 1, 0),
        ("i32", "i1", "%r = pto.cmpi ne %a, %b unsigned : i32", -1, 1, 1),
        ("f32", "i1", "%r = pto.cmpf lt %a, %b : f32", math.nan, 1.0, 0),
        ("f32", "i1", "%r = pto.cmpf uno %a, %b fastmath<nsz> : f32", math.nan, 1.0, 1),
        ("f32", "f32", "%r = pto.remf %a, %b : f32", -7.5, 2.0, -1.5),
        ("f32", "f32", "%c = pto.cmpf gt %a, %b : f32\n%r = pto.select %c, %a, %b : f32", 1.0, 2.0, 2.0),
        ("f32", "i32", "%r = pto.ftoi %a signed : f32 -> i32", -2.5, 0.0, -2),
        ("f16", "bf16", "%r = pto.ftof %a : f16 -> bf16", 1.5, 0.0, 1.5),
        ("i8", "i32", "%r = pto.exti %a unsigned : i8 -> i32", -1, 0, 255),
        ("i8", "index", "%r = pto.index_cast %a signed : i8 -> index", -1, 0, -1),
        ("i8", "index", "%r = pto.index_cast %a unsigned : i8 -> index", -1, 0, 255),
        ("i32", "i8", "%r = pto.trunci %a : i32 -> i8", 200, 0, -56),
        ("i8", "i1", "%s, %r = pto.addui_extended %a, %b : i8, i1", -1, 1, 1),
        ("i8", "i1", "%s, %r = arith.addui_extended %a, %b : i8, i1", 127, 1, 0),
        ("i8", "i8", '%r = "pto.shr"(%a, %b) <{signedness = #pto.signedness<unsigned>}> : (i8, i8) -> i8', -2, 1, 127),
        ("i8", "i8", "%r = scf.execute_region -> i8 { %s = pto.muli %a, %b : i8 scf.yield %s : i8 }", 3, 4, 12),
    ],
)
def test_comparisons_and_casts(type, result, text, a, b, value):
    assert evaluate(type, result, text, a, b) == value


@pytest.mark.parametrize(("bits", "sign"), [*product((16, 32, 64), ("signed", "unsigned"))])
def test_wide_products(bits, sign):
    numbers = (-1, 3, -(1 << bits - 1), wrap(0x9E3779B97F4A7C15, bits), wrap(0x7FFFFFFF8000FFFF, bits))
    for a, b in product(numbers, repeat=2):
        whole = a * b if sign == "signed" else a % (1 << bits) * (b % (1 << bits))
        for names, half in (("%r, %high", whole), ("%low, %r", whole >> bits)):
            text = f"{names} = pto.mul_extended %a, %b {sign} : i{bits}"
            assert evaluate(f"i{bits}", f"i{bits}", text, a, b) == wrap(half, bits)


def test_a_kernel_as_ptodsl_prints_it():
    cpp = ptopass.compile("""
    module attributes {pto.target_arch = "a5"} { module attributes {pto.backend = "emitc", pto.target_arch = "a5"} {
      func.func @k(%p: !pto.ptr<f32, gm>, %n: index, %bits: i32) attributes {pto.entry, pto.sched_mode = 1 : i32} {
        %0 = pto.constant 0 : index
        %1 = pto.constant 1 : index
        %64 = pto.constant 64 : index
        %t = pto.alloc_tile valid_row = %n : !pto.tile_buf<vec, 16x64xf32, valid=?x64>
        %all = pto.make_tensor_view %p, shape = [%64, %64], strides = [%64, %1] : !pto.tensor_view<64x64xf32>
        %part = pto.partition_view %all, offsets = [%0, %0], sizes = [%n, %64] : !pto.tensor_view<64x64xf32>
        %f = pto.bitcast %bits : i32 -> f32
        %g = pto.remf %f, %f : f32
        pto.texpands ins(%g : f32) outs(%t : !pto.tile_buf<vec, 16x64xf32, valid=?x64>)
        pto.tstore ins(%t : !pto.tile_buf<vec, 16x64xf32, valid=?x64>) outs(%part : !pto.partition_tensor_view<?x?xf32>)
        return
      }
    }}""").cpp
    assert 'extern "C" __schedmode__(1) __global__ AICORE void k(' in cpp
    assert "ptopass_bit_cast<float, int32_t>(bits)" in cpp
    assert "__builtin_fmodf(f, f)" in cpp


def test_a_switch_is_a_chain_of_branches():
    arms = "case 4 { scf.yield %a : i32 } case 7 { scf.yield %b : i32 } default { scf.yield %c : i32 }"
    text = f"""func.func @k(%n: index, %a: i32, %b: i32, %c: i32) -> i32 {{
      %r = scf.index_switch %n -> i32 {arms}
      return %r : i32
    }}"""
    words = [word.strip("();") for word in ptopass.compile(text).cpp.split()]
    assert [word for word in words if word in ("4", "7", "a", "b", "c")][-5:] == ["4", "a", "7", "b", "c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%r = pto.divi %a, %a : i32", "cannot read this pto.divi"),
        ("%r = pto.divi %a, %a sined : i32", "must say 'signed' or 'unsigned'"),
        ("%r = pto.cmpi slt %a, %a signed : i32", "the predicate must be eq, ne"),
        ("%r = pto.ftoi %f signed : f32 -> ui32", "integers without a sign"),
        ("%r = pto.ftoi %f signed : f32 -> index", "does not take index"),
        ("%r = pto.index_cast %a signed : i32 -> i64", "between index and an integer"),
        ("%r = pto.negi %f : f32", "takes integers, not f32"),
        ("%r = pto.ftof %f round(z) : f32 -> f16", "round to nearest"),
        ('%r = "pto.addi"(%a) : (i32) -> i32', "takes 2 scalars"),
        ("%r = scf.execute_region -> f32 { scf.yield %a : i32 }", "must yield values of the types"),
    ],
)
def test_errors(text, message):
    with pytest.raises(ptopass.CompileError, match=message) as error:
        parse(f"func.func @k(%a: i32, %f: f32) {{\n{text}\nreturn\n}}")
    assert error.value.location.line == 2
