"""Where the next op goes, and which line of the frontend asked for it."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from xdsl.dialects import arith, func
from xdsl.dialects.builtin import FileLineColLoc, FloatAttr, IntAttr, IntegerAttr, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ptopass.diagnostics import CompileError, Location, suggestion
from ptopass.dialects.pto import scalar_of, set_name, type_text
from ptopass.dialects.pto.types import SCALARS
from ptopass.syntax.standard import number as literal

_Op = TypeVar("_Op", bound=Operation)
_PACKAGE = __name__.rpartition(".")[0]


def caller() -> Location:
    """The innermost Python line outside the builder."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith((_PACKAGE, contextlib.__name__)):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


def misuse(message: str) -> CompileError:
    return CompileError(message, caller())


@contextlib.contextmanager
def blaming_the_caller() -> Iterator[None]:
    """An op that cannot infer its result type or read an attribute raises ValueError."""
    try:
        yield
    except ValueError as error:
        raise misuse(str(error)) from error


def located(op: _Op) -> _Op:
    place = caller()
    op.location = FileLineColLoc(StringAttr(place.file), IntAttr(place.line), IntAttr(0))
    return op


def scalar_type(dtype: str) -> Attribute:
    scalar = SCALARS.get(dtype) or SCALARS.get(f"!pto.{dtype}")
    if scalar is None:
        raise misuse(f"unknown element type '{dtype}'{suggestion(dtype, SCALARS)}")
    return scalar.type


class Cursor:
    def __init__(self, function: func.FuncOp) -> None:
        self._entry = function.body.block
        self._return = located(func.ReturnOp())
        self._entry.add_op(self._return)
        self._open = [self._entry]
        self._constants: dict[tuple[str, Attribute], SSAValue] = {}

    @property
    def last_op(self) -> Operation | None:
        return self._return.prev_op if self._open[-1] is self._entry else self._open[-1].last_op

    def insert(self, op: _Op) -> _Op:
        for value in op.operands:
            if (value.owner if isinstance(value.owner, Block) else value.owner.parent) not in self._open:
                raise misuse(f"{op.name} uses a value from another kernel, or from a loop or branch that has ended")
        if self._open[-1] is self._entry:
            self._entry.insert_op_before(located(op), self._return)
        else:
            self._open[-1].add_op(located(op))
        return op

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        self._open.append(block)
        try:
            yield
        finally:
            self._open.pop()

    def constant(self, number: float, type: Any) -> SSAValue:
        """Each constant is made once, at the top of the function."""
        key = (repr(number), type)
        if key not in self._constants:
            op = located(arith.ConstantOp(_attribute(number, type)))
            set_name(op.result, f"c{number}" if isinstance(op.value, IntegerAttr) else "cst")
            if self._constants:
                self._entry.insert_op_after(op, next(reversed(self._constants.values())).owner)  # type: ignore[arg-type]
            else:
                self._entry.insert_op_before(op, self._entry.first_op or self._return)
            self._constants[key] = op.result
        return self._constants[key]


def _attribute(number: float, type: Any) -> Any:
    scalar = scalar_of(type)
    if not isinstance(number, int | float) or scalar is None or not (scalar.is_float or isinstance(number, int)):
        raise misuse(f"{number!r} is not a value of type {type_text(type)}")
    try:
        return FloatAttr(float(number), type) if scalar.is_float else literal(str(int(number)), type)
    except (ValueError, OverflowError) as error:
        raise misuse(f"{number!r} does not fit {type_text(type)}") from error
