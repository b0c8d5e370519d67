"""The written forms of the arith, math, scf, cf and func ops that kernels use."""

import re
import struct
from collections.abc import Mapping, Sequence
from importlib import import_module
from math import isfinite
from typing import Any, NamedTuple

from xdsl.dialects import arith, builtin, func, scf
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, IntegerType, i1, i16, i64
from xdsl.ir import Attribute, Operation, SSAValue

from ptopass.diagnostics import listed
from ptopass.dialects.arith import CASTS, FLOAT_BINARY, INTEGER_BINARY, UNARY, IndexCastUIOp, RemFOp
from ptopass.dialects.pto import scalar_of, type_text
from ptopass.dialects.pto.type_syntax import MERGE_COUNTS


class Standard(NamedTuple):
    forms: tuple[str, ...]
    result: str = ""
    """Where the forms give no result type: the operand that has it, or `i1`."""

    def result_types(self, operands: Mapping[str, Sequence[SSAValue]]) -> list[Attribute]:
        return [] if not self.result else [i1] if self.result == "i1" else [operands[self.result][0].type]


class Expansion:
    """The ops that one op of the text is read as, and the values that stand for its results."""

    def __init__(self, name: str, ops: list[Operation], results: Sequence[SSAValue]) -> None:
        self.name, self.ops, self.results = name, ops, results


_FLAGS = "<<overflow @flags>> <<fastmath @flags>> {}"
_BINARY = Standard((f"$lhs, $rhs {_FLAGS} : ^lhs",), "lhs")
_UNARY = Standard((f"$operand {_FLAGS} : *",), "operand")
_CAST = Standard((f"$input {_FLAGS} : * to ^",))
_COMPARE = Standard((f"@predicate, $lhs, $rhs {_FLAGS} : ^lhs",), "i1")
_TERMINATOR = Standard(("{} <<$values... : *>>",))

STANDARD = {
    **dict.fromkeys((*INTEGER_BINARY, *FLOAT_BINARY), _BINARY),
    **dict.fromkeys(CASTS, _CAST),
    **dict.fromkeys(UNARY, _UNARY),
    **dict.fromkeys(("arith.cmpi", "arith.cmpf"), _COMPARE),
    **dict.fromkeys(("scf.yield", "func.return"), _TERMINATOR),
    "arith.constant": Standard(("{} @value <<: ^>>",)),
    "arith.select": Standard(
        ("$condition, $lhs, $rhs {} : ^lhs", "$condition, $lhs, $rhs {} : ^condition, ^lhs"), "lhs"
    ),
    "scf.condition": Standard(("($condition) {} <<$values... : ^values...>>",)),
    "func.call": Standard(("@callee($values...) {} : (*) -> ^", "@callee($values...) {} : (*) -> (^...)")),
    "cf.br": Standard(("@then <<($values... : *)>>",)),
    "cf.cond_br": Standard(
        ("$condition, @then <<($values... : ^values...)>>, @otherwise <<($others... : ^others...)>>",)
    ),
}
STRUCTURED = {"builtin.module": 1, "func.func": 1, "scf.for": 1, "scf.if": 2, "scf.while": 2}
"""The number of regions of each."""
SPELLINGS = {
    "return": "func.return",
    "call": "func.call",
    "pto.constant": "arith.constant",
    "emitc.verbatim": "pto.inline_cpp",
}
PREDICATES = {"arith.cmpi": arith.CMPI_COMPARISON_OPERATIONS, "arith.cmpf": arith.CMPF_COMPARISON_OPERATIONS}

_CLASSES = {op.name: op for dialect in (arith.Arith, builtin.Builtin, func.Func, scf.Scf) for op in dialect.operations}
_CLASSES |= {op.name: op for op in (IndexCastUIOp, RemFOp)}
_OVERFLOW = {"overflowFlags": arith.IntegerOverflowAttr("none")}
_FASTMATH = {"fastmath": arith.FastMathFlagsAttr("none")}
DEFAULTS: dict[str, Mapping[str, Attribute]] = {
    **dict.fromkeys(("arith.addi", "arith.subi", "arith.muli", "arith.shli"), _OVERFLOW),
    **dict.fromkeys((*FLOAT_BINARY, "arith.negf", "arith.cmpf", "math.absf"), _FASTMATH),
}
"""The properties that xDSL's verifier wants and the text leaves out."""


def op_class(name: str) -> type[Operation]:
    """Few kernels use math or cf, so those dialects are imported on demand."""
    if name in _CLASSES:
        return _CLASSES[name]
    dialect = name.partition(".")[0]
    ops: Any = getattr(import_module(f"xdsl.dialects.{dialect}"), dialect.capitalize()).operations
    return next(op for op in ops if op.name == name)  # type: ignore[no-any-return]


def predicate(op_name: str, word: str) -> Attribute:
    words = PREDICATES[op_name]
    if word.strip('"') not in words:
        raise ValueError(f"the predicate must be {listed(words)}")
    return IntegerAttr(words.index(word.strip('"')), i64)


_PACKING = {"f16": "<e", "bf16": "<f", "f32": "<f", "f64": "<d"}


def number(text: str, type: Any) -> Attribute:
    """The attribute for a literal of that type. Raises ValueError."""
    scalar = scalar_of(type)
    if type == MERGE_COUNTS and (dense := re.fullmatch(r"dense<\s*\[?([^\]]*)\]?\s*>", text)):
        counts: list[Any] = [number(count.strip(), i16) for count in dense[1].split(",")]
        if len(counts) in (1, 4):
            return DenseIntOrFPElementsAttr.from_list(MERGE_COUNTS, [count.value.data for count in counts])
    if scalar is None or (scalar.is_float and scalar.dtype not in _PACKING):
        raise ValueError(f"a constant cannot have the type {type_text(type)}")
    text = {"true": "1", "false": "0"}.get(text, text) if type == i1 else text
    is_hex = text.lstrip("-").startswith("0x")
    if len(text) > 400 or not text.lstrip("-")[:1].isdigit() or (not scalar.is_float and "." in text):
        raise ValueError(f"'{text[:40]}' is not a value of type {scalar.text}")
    if scalar.is_float and not is_hex:
        try:
            return FloatAttr(float(text), type)
        except OverflowError:
            return FloatAttr(float(text) * float("inf"), type)
    value = int(text, 16 if is_hex else 10)
    signedness = type.signedness.data if isinstance(type, IntegerType) else builtin.Signedness.SIGNED
    low, high = (0, 1 << scalar.bits) if scalar.is_float else signedness.value_range(scalar.bits)
    if not low <= value < high:
        raise ValueError(f"{text[:40]} does not fit {scalar.text}")
    if not scalar.is_float:
        return IntegerAttr(value, type)
    packing = _PACKING[scalar.dtype]
    bits = value << 16 if scalar.dtype == "bf16" else value
    return FloatAttr(struct.unpack(packing, bits.to_bytes(struct.calcsize(packing), "little"))[0], type)


def number_text(attribute: Any) -> str:
    """The literal of an integer or float attribute, without its type."""
    value, scalar = attribute.value.data, scalar_of(attribute.type)
    if isinstance(attribute, IntegerAttr):
        return ("true" if value else "false") if attribute.type == i1 else str(value)
    if isfinite(value):
        mantissa, e, exponent = repr(value).partition("e")
        return f"{mantissa if '.' in mantissa else mantissa + '.0'}{e}{exponent}"
    assert scalar is not None
    bits = int.from_bytes(struct.pack(_PACKING[scalar.dtype], value), "little")
    return f"0x{bits >> 16 if scalar.dtype == 'bf16' else bits:X}"
