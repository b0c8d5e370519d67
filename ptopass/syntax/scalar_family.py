"""Reads the dialect's own scalar ops as `arith`, so that no pass knows a second spelling.

%q = pto.floordiv %a, %b signed : index        %q = arith.floordivsi %a, %b : index
%n = pto.negi %a : i32                         %0 = arith.constant 0 : i32
                                               %n = arith.subi %0, %a : i32
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import IndexType, IntegerAttr, IntegerType, Signedness, f32, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from ptopass.dialects.pto import scalar_of, type_text
from ptopass.syntax import standard
from ptopass.syntax.standard import Expansion, Standard

_ANY_SIGN = {
    **{name: name for name in ("addi", "subi", "muli", "addf", "subf", "mulf", "divf", "remf")},
    **{"and": "andi", "or": "ori", "xor": "xori", "shl": "shli"},
    **{"maxf": "maxnumf", "minf": "minnumf", "maximum": "maximumf", "minimum": "minimumf"},
}
_BY_SIGN = {
    "divi": ("divsi", "divui"),
    "floordiv": ("floordivsi", "divui"),
    "ceildiv": ("ceildivsi", "ceildivui"),
    "remi": ("remsi", "remui"),
    "shr": ("shrsi", "shrui"),
    "maxi": ("maxsi", "maxui"),
    "mini": ("minsi", "minui"),
}
_CASTS_BY_SIGN = {
    "exti": ("extsi", "extui"),
    "ftoi": ("fptosi", "fptoui"),
    "itof": ("sitofp", "uitofp"),
    "index_cast": ("index_cast", "index_castui"),
}
_SIZED = ("exti", "trunci", "itof", "ftoi", "shl", "shr")
_ORDERS = ("lt", "le", "gt", "ge")
_FLAGS = "<<overflow @flags>> <<fastmath @flags>> {}"


def _written(names: str | Mapping[str, object], form: str) -> dict[str, Standard]:
    return dict.fromkeys(
        (name if "." in name else f"pto.{name}" for name in (names.split() if isinstance(names, str) else names)),
        Standard((form,)),
    )


FAMILY = {
    **_written(_ANY_SIGN, f"$lhs, $rhs {_FLAGS} : ^lhs"),
    **_written(_BY_SIGN, "$lhs, $rhs @signedness {} : ^lhs"),
    **_written(_CASTS_BY_SIGN, "$src @signedness {} : * -> ^"),
    **_written("negi negf absf", f"$value {_FLAGS} : *"),
    **_written("absi", "$value @signedness {} : *"),
    **_written("cmpi", "@predicate $lhs, $rhs @signedness {} : ^lhs"),
    **_written("cmpf", f"@predicate $lhs, $rhs {_FLAGS} : ^lhs"),
    **_written("trunci", f"$src {_FLAGS} : * -> ^"),
    **_written("ftof", f"$src <<round(@roundingmode)>> {_FLAGS} : * -> ^"),
    **_written("select", "$condition, $lhs, $rhs {} : ^lhs"),
    **_written("addui_extended arith.addui_extended", "$lhs, $rhs {} : ^lhs, ^"),
    **_written("mul_extended", "$lhs, $rhs @signedness {} : ^lhs"),
    **_written("arith.mulsi_extended arith.mului_extended", "$lhs, $rhs {} : ^lhs"),
}
"""The written forms. `pto.constant` is a spelling of `arith.constant`; `pto.bitcast` has the tile op's form."""


@dataclass
class _Writer:
    """Collects the `arith` ops that one op stands for."""

    operands: Sequence[SSAValue]
    type: Attribute
    """Of the result, if the op is a cast."""
    words: Mapping[str, str]
    ops: list[Operation] = field(default_factory=list)

    @property
    def unsigned(self) -> bool:
        if self.words.get("signedness") not in ("signed", "unsigned"):
            raise ValueError("the op must say 'signed' or 'unsigned'")
        return self.words["signedness"] == "unsigned"

    def add(self, name: str, *operands: SSAValue, type: Attribute | None = None, **properties: Attribute) -> SSAValue:
        """The result has the type of the last operand, unless one is given."""
        name = name if "." in name else f"arith.{name}"
        op = standard.op_class(name).create(
            operands=operands,
            result_types=[type or operands[-1].type],
            properties={**standard.DEFAULTS.get(name, {}), **properties},
        )
        self.ops.append(op)
        return op.results[0]

    def constant(self, number: int, like: SSAValue[Any]) -> SSAValue:
        return self.add("constant", type=like.type, value=IntegerAttr(number, like.type))

    def compare(self, name: str, predicate: str, left: SSAValue, right: SSAValue) -> SSAValue:
        return self.add(name, left, right, type=i1, predicate=standard.predicate(f"arith.{name}", predicate))


def _bits(type: Attribute, floating: bool = False) -> int:
    scalar = scalar_of(type)
    if scalar is None or scalar.is_float != floating:
        raise ValueError(f"the op takes {'floats' if floating else 'integers'}, not {type_text(type)}")
    return scalar.bits


def _negate(w: _Writer, value: SSAValue) -> list[SSAValue]:
    _bits(value.type)
    return [w.add("subi", w.constant(0, value), value)]


def _magnitude(w: _Writer, value: SSAValue) -> list[SSAValue]:
    _bits(value.type)
    return [value if w.unsigned else w.add("math.absi", value)]


def _compare_integers(w: _Writer, left: SSAValue, right: SSAValue) -> list[SSAValue]:
    word, sign = w.words.get("predicate", ""), "su"[w.unsigned]
    if word not in ("eq", "ne", *_ORDERS):
        raise ValueError("the predicate must be eq, ne, lt, le, gt or ge")
    return [w.compare("cmpi", sign * (word in _ORDERS) + word, left, right)]


def _compare_floats(w: _Writer, left: SSAValue, right: SSAValue) -> list[SSAValue]:
    word = w.words.get("predicate", "")
    return [w.compare("cmpf", "o" * (word in ("eq", "ne", *_ORDERS)) + word, left, right)]


def _convert_float(w: _Writer, value: SSAValue) -> list[SSAValue]:
    old, new = _bits(value.type, floating=True), _bits(w.type, floating=True)
    if w.words.get("roundingmode", "r") not in ("r", "to_nearest_even"):
        raise ValueError("the scalar unit's casts round to nearest; write round(r), or convert a tile with pto.tcvt")
    if old == new and value.type != w.type:
        return [w.add("truncf", w.add("extf", value, type=f32), type=w.type)]
    return [w.add("extf" if new > old else "truncf", value, type=w.type)]


def _add_with_carry(w: _Writer, left: SSAValue, right: SSAValue) -> list[SSAValue]:
    total = w.add("addi", left, right)
    return [total, w.compare("cmpi", "ult", total, left)]


def _multiply_wide(w: _Writer, left: SSAValue, right: SSAValue) -> list[SSAValue]:
    """The low and the high half."""
    bits, low = _bits(left.type), w.add("muli", left, right)
    if bits < 64:
        product = w.add("muli", *(w.add("extui" if w.unsigned else "extsi", x, type=i64) for x in (left, right)))
        return [low, w.add("trunci", w.add("shrui", product, w.constant(bits, product)), type=left.type)]
    # By halves of 32 bits, since no pass knows wider integers.
    mask, half = w.constant(0xFFFFFFFF, left), w.constant(32, left)
    (a0, a1), (b0, b1) = ((w.add("andi", x, mask), w.add("shrui", x, half)) for x in (left, right))
    first = w.add("addi", w.add("muli", a1, b0), w.add("shrui", w.add("muli", a0, b0), half))
    second = w.add("addi", w.add("muli", a0, b1), w.add("andi", first, mask))
    high = w.add("addi", w.add("muli", a1, b1), w.add("addi", *(w.add("shrui", x, half) for x in (first, second))))
    for one, other in () if w.unsigned else ((left, right), (right, left)):
        high = w.add("subi", high, w.add("andi", w.add("shrsi", one, w.constant(63, one)), other))
    return [low, high]


_WRITERS: dict[str, Callable[..., list[SSAValue]]] = {
    "negi": _negate,
    "absi": _magnitude,
    "cmpi": _compare_integers,
    "cmpf": _compare_floats,
    "ftof": _convert_float,
    "addui_extended": _add_with_carry,
    **dict.fromkeys(("mul_extended", "mulsi_extended", "mului_extended"), _multiply_wide),
}
_IMPLIED_SIGNS = {"mulsi_extended": {"signedness": "signed"}, "mului_extended": {"signedness": "unsigned"}}


def _check_types(mnemonic: str, types: Sequence[Attribute]) -> None:
    for type in types:
        if isinstance(type, IntegerType) and type.signedness.data is not Signedness.SIGNLESS:
            raise ValueError(f"the op takes integers without a sign, such as i32, not {type_text(type)}")
    indices = sum(isinstance(type, IndexType) for type in types)
    if mnemonic == "index_cast" and indices != 1:
        raise ValueError("the op converts between index and an integer")
    if indices and mnemonic in _SIZED:
        raise ValueError("the op does not take index; convert it with pto.index_cast")


def expand(name: str, operands: Sequence[SSAValue], types: Sequence[Attribute], words: Mapping[str, str]) -> Expansion:
    """`words` has the text of each attribute. Raises ValueError."""
    mnemonic = name.partition(".")[2]
    if len(operands) != (count := FAMILY[name].forms[0].count("$") if name in FAMILY else 1):
        raise ValueError(f"{name} takes {count} scalars")
    w = _Writer(operands, types[0] if types else operands[-1].type, {**words, **_IMPLIED_SIGNS.get(mnemonic, {})})
    if name.startswith("pto."):
        _check_types(mnemonic, [*(operand.type for operand in operands), w.type])
    if mnemonic in _WRITERS:
        return Expansion(name, w.ops, _WRITERS[mnemonic](w, *operands))
    if signs := _BY_SIGN.get(mnemonic) or _CASTS_BY_SIGN.get(mnemonic):
        mnemonic = signs[w.unsigned]
    plain = "math.absf" if mnemonic == "absf" else _ANY_SIGN.get(mnemonic, mnemonic)
    return Expansion(name, w.ops, [w.add(plain, *operands, type=w.type)])
