"""Fills in the C++ template of an op's definition."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from ptopass.dialects import pto
from ptopass.emit.expressions import ATOM, ONE, PREFIX, Expr, cast, integer, scaled
from ptopass.emit.stand_ins import (
    StandIn,
    as_conv_tile,
    at_full_pitch,
    boxed,
    flipped,
    tile_alias,
    transferred_view,
    valid_in_both,
    with_static_width,
)
from ptopass.emit.types import packing
from ptopass.emit.values import Values, ViewExprs
from ptopass.target import EVENT_IDS

_PLACEHOLDER = re.compile(r"(, )?([$^@])(\w+)(\?|:\w+)?")


@lru_cache(maxsize=2048)
def _pieces(template: str) -> tuple[str, tuple[tuple[Any, ...], ...]]:
    """The text before the first placeholder; then each placeholder's parts with the text after it."""
    first, *rest = _PLACEHOLDER.split(template)
    return first, tuple(tuple(rest[at : at + 5]) for at in range(0, len(rest), 5))


def declare_stand_ins(values: Values, op: pto.PtoOp) -> dict[str, StandIn]:
    """Those that the op's definition asks for."""
    wanted = op.definition.stand_ins(op, values.arch) if op.definition.stand_ins else {}
    return {
        name: tile_alias(values, op.operand(name), "view", type, [Expr(render(values, op, text)) for text in valid])
        for name, (type, *valid) in wanted.items()
    }


def render(values: Values, op: pto.PtoOp, template: str, declared: Mapping[str, StandIn] | None = None) -> str:
    text, placeholders = _pieces(template)
    stand_ins = dict(declared) if declared else {}
    for comma, sigil, name, how, after in placeholders:
        if sigil == "@":
            piece = _option(op, name, skip_default=how == "?")
        elif (value := op.result if name == "result" else op.operand(name)) is None:
            piece = ""
        elif (how[1:] in _STAND_INS) if how else (declared and name in declared):
            if name not in stand_ins:
                stand_ins[name] = _STAND_INS[how[1:]](values, op, name)
            piece = stand_ins[name].type if sigil == "^" else stand_ins[name].name
        elif sigil == "^":
            piece = values.type_of(value)
        elif how:
            form = _FORMS.get(how[1:])
            piece = form(values, op, name) if form else _converted(values.exprs[value], how[1:])
        else:
            piece = values.exprs[value].within(ATOM) if after[:1] in (".", "[") else values.exprs[value].text
        if piece:
            text += piece if not comma or text[-1] in "<(" else comma + piece
        text += after
    return text.replace("<>(", "(")


def _option(op: pto.PtoOp, name: str, skip_default: bool) -> str:
    value, option = op.option(name), op.definition.option_named[name]
    if value is None or (skip_default and value == option.default):
        return ""
    if issubclass(option.kind, pto.EnumAttr):
        cases = option.kind.cases
        return "" if skip_default and cases[value] == cases.get(option.default) else cases[value]
    return _string_literal(value) if isinstance(value, str) else str(value).lower()


def _string_literal(text: str) -> str:
    """With octal escapes for all that C++, or a frontend's edits of the C++, could take for code."""
    plain = b"%.,:=+-_[]' "
    escaped = (
        chr(b) if bytes([b]).isalnum() or b in plain else "\\n" if b == 10 else f"\\{b:03o}" for b in text.encode()
    )
    return f'"{"".join(escaped)}"'


def _converted(expr: Expr, type: str) -> str:
    if type == "event_t" and 0 <= expr.low == expr.high < EVENT_IDS:
        return f"EVENT_ID{expr.constant}"
    return expr.text if type == "uint16_t" and 0 <= expr.low == expr.high < 1 << 16 else cast(type, expr).text


def _workspace(values: Values, op: pto.PtoOp, name: str) -> str:
    """A view, which for a pointer covers the cache line there."""
    value = op.operand(name)
    if isinstance(value.type, pto.ViewType):
        return values.exprs[value].text
    variable = values.code.name("workspace")
    values.tensor(variable, value.type, ViewExprs(values.exprs[value], [integer(16)], [ONE]), "nd")
    return variable


def _valid_extent(values: Values, op: pto.PtoOp, name: str) -> str:
    return scaled(values.exprs[op.operand(name)], packing(op.type_of("source"))[name == "valid_col"]).text


def _group(values: Values, op: pto.PtoOp, name: str) -> str:
    """The ranks of a collective."""
    members = op.group(name)
    same = len({values.type_of(member) for member in members}) == 1
    type = values.type_of(members[0]) if same else values.code.alias(*values.spelling(members[0]))
    array, group = values.code.name("ranks"), values.code.name("group")
    items = ", ".join(values.converted(member, member, type).text for member in members)
    values.code.line(f"{type} {array}[] = {{{items}}};")
    values.code.line(
        f"auto {group} = comm::ParallelGroup<{type}>::Create({array}, {len(members)}, {op.option('root')});"
    )
    return group


def _array(type: str) -> Callable[[Values, pto.PtoOp, str], str]:
    """The operands whose names differ from the given one only in the last digit."""

    def declare(values: Values, op: pto.PtoOp, name: str) -> str:
        members = [op.operand(operand.name) for operand in op.definition.operands if operand.name[:-1] == name[:-1]]
        variable = values.code.name(name[:-1])
        values.code.line(
            f"{type} {variable} = {{{', '.join(cast('uint32_t', values.exprs[m]).text for m in members)}}};"
        )
        return variable

    return declare


def _saved_control(values: Values, op: pto.PtoOp, name: str) -> StandIn:
    """The control register as it was before the op."""
    variable = values.code.name("ctrl")
    values.code.line(f"uint64_t {variable} = get_ctrl();")
    return StandIn(variable, "uint64_t")


def _joined(separator: str) -> Callable[[Values, pto.PtoOp, str], str]:
    return lambda values, op, name: separator.join(values.exprs[value].text for value in op.group(name))


_STAND_INS: dict[str, Callable[[Values, pto.PtoOp, str], StandIn]] = {
    "bursts": transferred_view,
    "flipped": flipped,
    "common": valid_in_both,
    "boxed": boxed,
    "sized": with_static_width,
    "full": at_full_pitch,
    "conv": as_conv_tile,
    "ctrl": _saved_control,
}
"""The forms that declare another descriptor for the operand. `^operand:form` gives its type."""

_FORMS: dict[str, Callable[[Values, pto.PtoOp, str], str]] = {
    "own": lambda values, op, name: values.exprs[op.operand(name)].text,
    "second": lambda values, op, name: values.exprs[op.results[1]].text,
    "list": _joined(", "),
    "backwards": lambda values, op, name: ", ".join(values.exprs[value].text for value in op.group(name)[::-1]),
    "subscripts": _joined("]["),
    "types": lambda values, op, name: ", ".join(map(values.type_of, op.group(name))),
    "data": lambda values, op, name: values.pointer(op.operand(name)).within(PREFIX),
    "address": lambda values, op, name: f"&{values.exprs[op.operand(name)].text}",
    "bytes": lambda values, op, name: cast("__gm__ uint8_t*", values.exprs[op.operand(name)]).text,
    "workspace": _workspace,
    "extent": _valid_extent,
    "group": _group,
    "key": _array("TRandomKey"),
    "counter": _array("TRandomCounter"),
}
"""What `$operand:form` gives. Any other form is a cast to that type."""
