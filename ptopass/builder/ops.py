"""A method for every op of the dialect. `ops.pyi` shows them to type checkers and editors."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute

from ptopass.builder.cursor import Cursor, blaming_the_caller, scalar_type
from ptopass.builder.signatures import RESULT_TYPE, methods, parameter_name, signature_of
from ptopass.builder.values import Value, results_of, unwrap
from ptopass.dialects.pto import INDEX, Kind, Operand, PtoOp, parse_type


class Ops:
    _cursor: Cursor


def _method(name: str, kind: type[PtoOp]) -> Callable[..., Any]:
    signature = signature_of(kind.definition)

    def method(*args: Any, **keywords: Any) -> Any:
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{name}(): {error}") from None
        cursor = given.pop("self")._cursor
        with blaming_the_caller():
            op = _build(cursor, kind, {key: value for key, value in given.items() if value is not None})
        return results_of(cursor, cursor.insert(op))

    method.__name__, method.__doc__, method.__signature__ = name, kind.definition.summary, signature
    return method


def _build(cursor: Cursor, kind: type[PtoOp], given: dict[str, Any]) -> PtoOp:
    types = (value.ssa.type for value in given.values() if isinstance(value, Value))
    element = next((type.element for type in types if hasattr(type, "element")), None)
    named: dict[str, Any] = {}
    for operand in kind.definition.operands:
        if (value := given.get(parameter_name(operand.name))) is not None:
            type = _literal_type(operand, element)
            named[operand.name] = (
                [unwrap(cursor, each, type) for each in value] if operand.variadic else unwrap(cursor, value, type)
            )
    for option in kind.definition.options:
        named[option.name] = given.get(parameter_name(option.name))
    result = given.get(RESULT_TYPE)
    if isinstance(result, str):
        result = parse_type(result) if "<" in result else scalar_type(result)
    return kind.build([] if result is None else [result], **named)


def _literal_type(operand: Operand, element: Attribute | None) -> Attribute | None:
    """The type that a Python number takes: a scalar goes with the elements of the op's first tile or view."""
    if operand.kind is Kind.INDEX:
        return i64 if operand.name == "addr" else INDEX
    return element if operand.kind is Kind.SCALAR else None


for _name, _kind in methods().items():
    setattr(Ops, _name, _method(_name, _kind))
