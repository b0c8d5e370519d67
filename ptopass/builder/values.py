"""The values that a frontend holds: one class for each kind of type, so that a type checker tells them apart."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, TypeAlias

from xdsl.dialects import arith
from xdsl.ir import Attribute, Operation, SSAValue

from ptopass.builder.cursor import Cursor, blaming_the_caller, misuse, scalar_type
from ptopass.dialects import pto
from ptopass.syntax.standard import DEFAULTS, op_class, predicate


class Value:
    """An SSA value of the kernel being built."""

    def __init__(self, cursor: Cursor, ssa: SSAValue[Any]) -> None:
        self._cursor, self.ssa = cursor, ssa

    def named(self, name: str) -> Self:
        """Give it a name, which the C++ and all messages then use."""
        pto.set_name(self.ssa, re.sub(r"\W", "_", name, flags=re.ASCII))
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} %{pto.name_of(self.ssa)} : {pto.type_text(self.ssa.type)}>"

    def _indices(self, numbers: Sequence[Index]) -> list[SSAValue]:
        return [unwrap(self._cursor, number) for number in numbers]


def _arithmetic(
    signed: str, unsigned: str, floating: str, reflected: bool = False
) -> Callable[[Scalar, Number], Scalar]:
    def apply(self: Scalar, other: Number) -> Scalar:
        operands = [self.ssa, self._like(other)]
        return self._make(
            self._pick(signed, unsigned, floating), operands[::-1] if reflected else operands, self.ssa.type
        )

    return apply


def _comparison(signed: str, unsigned: str, floating: str) -> Callable[[Scalar, Any], Any]:
    def apply(self: Scalar, other: Number) -> Scalar:
        name = self._pick("cmpi", "cmpi", "cmpf")
        how = predicate(f"arith.{name}", self._pick(signed, unsigned, floating))
        return self._make(name, [self.ssa, self._like(other)], scalar_type("i1"), predicate=how)

    return apply


class Scalar(Value):
    """A run-time number. Python's operators work on it, but `//` and `%` round toward zero, as in C."""

    __add__ = __radd__ = _arithmetic("addi", "addi", "addf")
    __mul__ = __rmul__ = _arithmetic("muli", "muli", "mulf")
    __and__ = __rand__ = _arithmetic("andi", "andi", "")
    __or__ = __ror__ = _arithmetic("ori", "ori", "")
    __xor__ = __rxor__ = _arithmetic("xori", "xori", "")
    __sub__, __rsub__ = _arithmetic("subi", "subi", "subf"), _arithmetic("subi", "subi", "subf", True)
    __truediv__, __rtruediv__ = _arithmetic("", "", "divf"), _arithmetic("", "", "divf", True)
    __floordiv__, __rfloordiv__ = _arithmetic("divsi", "divui", ""), _arithmetic("divsi", "divui", "", True)
    __mod__, __rmod__ = _arithmetic("remsi", "remui", ""), _arithmetic("remsi", "remui", "", True)
    __lshift__, __rshift__ = _arithmetic("shli", "shli", ""), _arithmetic("shrsi", "shrui", "")
    min, max = _arithmetic("minsi", "minui", "minimumf"), _arithmetic("maxsi", "maxui", "maximumf")
    __eq__, __ne__ = _comparison("eq", "eq", "oeq"), _comparison("ne", "ne", "une")
    __lt__, __le__ = _comparison("slt", "ult", "olt"), _comparison("sle", "ule", "ole")
    __gt__, __ge__ = _comparison("sgt", "ugt", "ogt"), _comparison("sge", "uge", "oge")
    __hash__ = Value.__hash__

    def __neg__(self) -> Scalar:
        return self._make("negf", [self.ssa], self.ssa.type) if self._facts.is_float else 0 - self

    def __bool__(self) -> NoReturn:
        raise misuse("a run-time value has no truth in Python; use Kernel.when, and & or | to combine conditions")

    def cast(self, dtype: str) -> Scalar:
        """The same number as another type."""
        to = scalar_type(dtype)
        old, new = self._facts, pto.scalar_of(to)
        assert new is not None
        unsigned = old.dtype.startswith("u") or old.bits == 1
        if old.text == new.text:
            return self
        if old.is_float and new.is_float:
            if old.bits == new.bits:
                return self.cast("f32").cast(dtype)
            name = "extf" if old.bits < new.bits else "truncf"
        elif "index" in (old.dtype, new.dtype):
            if "i64" not in (old.dtype, new.dtype) and (old.is_float or new.is_float or unsigned):
                return self.cast("i64").cast(dtype)
            name = "index_cast"
        elif old.is_float or new.is_float:
            name = (
                ("fptoui" if dtype.startswith("u") else "fptosi")
                if old.is_float
                else "uitofp"
                if unsigned
                else "sitofp"
            )
        else:
            name = (
                "trunci"
                if old.bits > new.bits
                else "bitcast"
                if old.bits == new.bits
                else "extui"
                if unsigned
                else "extsi"
            )
        return self._make(name, [self.ssa], to)

    def select(self, then: Scalar, otherwise: Number) -> Scalar:
        """`then` if this condition holds, else `otherwise`."""
        return Scalar(
            self._cursor, self._cursor.insert(arith.SelectOp(self.ssa, then.ssa, then._like(otherwise))).result
        )

    @property
    def _facts(self) -> pto.types.ScalarInfo:
        facts = pto.scalar_of(self.ssa.type)
        assert facts is not None
        return facts

    def _like(self, other: Number) -> SSAValue:
        value = unwrap(self._cursor, other, self.ssa.type)
        if value.type != self.ssa.type:
            raise misuse(f"cannot combine {self._facts.text} with {pto.type_text(value.type)}; use cast()")
        return value

    def _pick(self, signed: str, unsigned: str, floating: str) -> str:
        name = floating if self._facts.is_float else unsigned if self._facts.dtype.startswith("u") else signed
        if not name:
            raise misuse(f"{self._facts.text} does not have this operator")
        return name

    def _make(self, name: str, operands: list[SSAValue], type: Attribute, **properties: Attribute) -> Scalar:
        name = f"arith.{name}"
        op = op_class(name).create(
            operands=operands, result_types=[type], properties={**DEFAULTS.get(name, {}), **properties}
        )
        return Scalar(self._cursor, self._cursor.insert(op).results[0])


Index: TypeAlias = int | Scalar
Number: TypeAlias = float | Scalar


class Pointer(Value):
    """Points into global memory."""


class View(Value):
    """A strided array in global memory."""

    def window(self, offsets: Sequence[Index], sizes: Sequence[Index]) -> View:
        """The part that `tload` or `tstore` moves."""
        with blaming_the_caller():
            op = pto.PartitionViewOp(self.ssa, self._indices(offsets), self._indices(sizes))
        return View(self._cursor, self._cursor.insert(op).result)


class Tile(Value):
    @property
    def type(self) -> pto.TileType:
        type: pto.TileType = self.ssa.type
        return type

    def window(self, offsets: Sequence[Index], sizes: Sequence[int]) -> Tile:
        """A part of the tile, in the same bytes."""
        with blaming_the_caller():
            op = pto.SubviewOp(self.ssa, self._indices(offsets), tuple(sizes))
        return Tile(self._cursor, self._cursor.insert(op).result)


class Slots(Value):
    """A multi-tile buffer: `slots[i % 2]` is a tile."""

    __iter__ = None  # or Python would iterate by indexing for ever

    def __getitem__(self, slot: Index) -> Tile:
        return Tile(self._cursor, self._cursor.insert(pto.MultiTileGetOp(self.ssa, *self._indices([slot]))).result)


CLASSES: dict[type[Attribute], type[Value]] = {
    pto.TileType: Tile,
    pto.MultiTileType: Slots,
    pto.ViewType: View,
    pto.PointerType: Pointer,
}


def class_for(kind: type[Attribute]) -> type[Value]:
    return next((made for held, made in CLASSES.items() if issubclass(kind, held)), Value)


def wrap(cursor: Cursor, ssa: SSAValue) -> Any:
    return (Scalar if pto.scalar_of(ssa.type) else class_for(type(ssa.type)))(cursor, ssa)


def results_of(cursor: Cursor, op: Operation) -> Any:
    """None, the one result, or a tuple of them."""
    results = tuple(wrap(cursor, result) for result in op.results)
    return results if len(results) > 1 else results[0] if results else None


def unwrap(cursor: Cursor, value: Value | float, type: Attribute | None = None) -> SSAValue:
    """A Python number becomes a constant of `type`; by default an index, an i1 or an f32."""
    if isinstance(value, Value):
        return value.ssa
    if hasattr(value, "__index__") and not isinstance(value, bool):
        value = operator.index(value)  # NumPy's integers
    natural = "i1" if isinstance(value, bool) else "f32" if isinstance(value, float) else "index"
    return cursor.constant(value, scalar_type(natural) if type is None else type)
