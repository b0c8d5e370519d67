"""From a module to `.pto` text that parses back to the same module."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    DictionaryAttr,
    FloatAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i1,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue, TypeAttribute

from ptopass.dialects.pto import INDEX, InitializePipeOp, Position, PtoOp, SectionOp, forms, name_of, type_text
from ptopass.dialects.pto.attributes import EventAttr, PipeAttr
from ptopass.dialects.pto.definition import SEGMENTS, python_value
from ptopass.dialects.pto.ops.fifo import ReserveBufferOp, SetQuantOp, TransferOp
from ptopass.names import UniqueNames
from ptopass.syntax.source import quote
from ptopass.syntax.standard import PREDICATES, STANDARD, number_text

_IDENTIFIER = re.compile(r"(?!(?:index|[su]?i\d+|b?f\d\w*)$)[A-Za-z_][\w$.]*", re.ASCII)
Groups = Mapping[str, Sequence[SSAValue]]


def print_ir(module: Operation) -> str:
    printer = _Printer()
    printer.op(module, "")
    return "\n".join(printer.lines) + "\n"


def _identifier(text: str) -> str:
    return text if _IDENTIFIER.fullmatch(text) else quote(text)


def attribute_text(attribute: Any, typed: bool = True) -> str:
    if isinstance(attribute, IntegerAttr | FloatAttr):
        return number_text(attribute) + (f" : {type_text(attribute.type)}" if typed and attribute.type != i1 else "")
    if isinstance(attribute, DenseIntOrFPElementsAttr):
        return f"dense<{list(attribute.get_values())}>" + f" : {attribute.type}" * typed
    if isinstance(attribute, StringAttr):
        return quote(attribute.data)
    if isinstance(attribute, SymbolRefAttr):
        return f"@{_identifier(attribute.root_reference.data)}"
    if isinstance(attribute, ArrayAttr):
        return f"[{', '.join(map(attribute_text, attribute.data))}]"
    if isinstance(attribute, DictionaryAttr):
        return _dictionary(attribute.data) or "{}"
    return type_text(attribute) if isinstance(attribute, TypeAttribute) else str(attribute)


def _dictionary(entries: Mapping[str, Attribute], before: str = "", typed: bool = True) -> str:
    texts = (
        _identifier(key) + ("" if isinstance(value, UnitAttr) else f" = {attribute_text(value, typed)}")
        for key, value in entries.items()
    )
    return f"{before}{{{', '.join(texts)}}}" if entries else ""


def _types(types: Iterable[Attribute]) -> str:
    return ", ".join(map(type_text, types))


def _results(types: Sequence[Attribute]) -> str:
    return f" -> ({_types(types)})" if types else ""


@lru_cache(maxsize=4096)
def _form_for(
    written: tuple[str, ...], present: frozenset[str], attributes: frozenset[str], results: int
) -> tuple[forms.FormElement, ...] | None:
    """The first way to write exactly these operands, with its result types if it can have them."""

    def fits(elements: tuple[forms.FormElement, ...]) -> bool:
        single, lists = ({e.name for e in elements if e.sigil == "$" and e.many == many} for many in (False, True))
        typed = [element for element in elements if element.sigil == "^" and not element.name]
        return (
            single <= present <= single | lists
            and all(element.name in attributes for element in elements if element.sigil == "@")
            and (len(typed) in (0, results) or typed[0].many)
        )

    def types_given(elements: tuple[forms.FormElement, ...]) -> bool:
        return any(element.sigil == "^" and not element.name for element in elements)

    return max(filter(fits, forms.expand(written)), key=types_given, default=None)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[SSAValue, str] = {}
        self.unique = UniqueNames()
        self.labels: dict[Block, str] = {}

    def define(self, value: SSAValue) -> str:
        name = name_of(value)
        if name[:1].isdigit() and (not name.isdigit() or name in self.unique):
            name = f"v{name}"
        self.names[value] = f"%{self.unique.take(name or 'v')}"
        return self.names[value]

    def values(self, values: Iterable[SSAValue]) -> str:
        return ", ".join([self.names.get(value) or self.define(value) for value in values])

    def typed(self, arguments: Iterable[SSAValue]) -> list[str]:
        return [f"{self.values([argument])}: {type_text(argument.type)}" for argument in arguments]

    def bindings(self, arguments: Sequence[SSAValue], first: Sequence[SSAValue]) -> str:
        return ", ".join(f"{self.define(a)} = {self.values([b])}" for a, b in zip(arguments, first, strict=True))

    def op(self, op: Operation, indent: str) -> None:
        head = indent + (f"{self.values(op.results)} = " if op.results else "")
        if op.regions:
            self.structured(op, head, indent)
        else:
            self.lines.append(head + self.plain(op))
        place: Any = op.location
        if isinstance(place, Position) and place.loc and (origin := place.locate().origin):
            self.lines[-1] += f" loc({quote(origin.file)}:{origin.line}:{origin.column})"

    def region(self, region: Region, indent: str, label_entry: bool = False) -> None:
        """Continues the last line with the region."""
        self.lines[-1] += " {"
        self.labels |= {block: f"^bb{number}" for number, block in enumerate(region.blocks)}
        for number, block in enumerate(region.blocks):
            if number or (label_entry and block.args):
                arguments = f"({', '.join(self.typed(block.args))})" if block.args else ""
                self.lines.append(f"{indent}{self.labels[block]}{arguments}:")
            for op in block.ops:
                if not _is_implicit(op):
                    self.op(op, indent + "  ")
        self.lines.append(indent + "}")

    def structured(self, op: Operation, head: str, indent: str) -> None:
        attributes, after = _dictionary(op.attributes, " attributes "), _dictionary(op.attributes, " ")
        if isinstance(op, ModuleOp):
            symbol = f" @{_identifier(op.sym_name.data)}" if op.sym_name else ""
            self.lines.append(f"{head}module{symbol}{attributes}")
            self.region(op.body, indent)
        elif isinstance(op, func.FuncOp):
            self.unique = UniqueNames()
            self.lines.append(f"{head}func.func {self.signature(op)}{attributes}")
            if op.body.blocks:
                self.region(op.body, indent)
        elif isinstance(op, scf.ForOp):
            counter, *carried = op.body.block.args
            lower, upper, step = (self.values([bound]) for bound in (op.lb, op.ub, op.step))
            head += f"scf.for {self.define(counter)} = {lower} to {upper} step {step}"
            if carried:
                head += f" iter_args({self.bindings(carried, op.iter_args)}){_results(op.result_types)}"
            self.lines.append(head + ("" if counter.type == INDEX else f" : {type_text(counter.type)}"))
            self.region(op.body, indent)
            self.lines[-1] += after
        elif isinstance(op, scf.IfOp):
            self.lines.append(f"{head}scf.if {self.values([op.cond])}{_results(op.result_types)}")
            self.region(op.true_region, indent)
            if not all(map(_is_implicit, (inner for block in op.false_region.blocks for inner in block.ops))):
                self.lines[-1] += " else"
                self.region(op.false_region, indent)
            self.lines[-1] += after
        elif isinstance(op, scf.WhileOp):
            bindings = self.bindings(op.before_region.block.args, op.arguments)
            self.lines.append(
                f"{head}scf.while ({bindings}) : ({_types(op.operand_types)}) -> ({_types(op.result_types)})"
            )
            self.region(op.before_region, indent)
            self.lines[-1] += " do"
            self.region(op.after_region, indent, label_entry=True)
            self.lines[-1] += attributes
        elif isinstance(op, SectionOp):
            self.lines.append(head + op.name)
            self.region(op.body, indent)
            self.lines[-1] += after
        else:
            self.lines.append(f"{head}{quote(op.name)}({self.values(op.operands)}) (")
            for number, region in enumerate(op.regions):
                self.lines[-1] += "," * bool(number)
                self.region(region, indent, label_entry=True)
            self.lines[-1] += f"){self.generic_tail(op)}"

    def signature(self, function: func.FuncOp) -> str:
        blocks, type = function.body.blocks, function.function_type
        parameters = self.typed(blocks[0].args) if blocks else list(map(type_text, type.inputs))
        for index, attributes in enumerate(function.arg_attrs or ()):
            parameters[index] += _dictionary(attributes.data, " ")
        visibility = f"{function.sym_visibility.data} " if function.sym_visibility else ""
        name = _identifier(function.sym_name.data)
        return f"{visibility}@{name}({', '.join(parameters)}){_results(type.outputs.data)}"

    def generic_tail(self, op: Operation) -> str:
        entries: dict[str, Any] = op.properties | op.attributes
        if isinstance(op, PtoOp) and SEGMENTS in entries:
            entries[SEGMENTS] = f"array<i32: {', '.join(map(str, entries[SEGMENTS].data))}>"
        return f"{_dictionary(entries, ' ')} : ({_types(op.operand_types)}) -> ({_types(op.result_types)})"

    def plain(self, op: Operation) -> str:
        attributes: dict[str, Any] = dict(op.attributes)
        if isinstance(op, PtoOp):
            written = op.definition.forms
            groups: Groups = {operand.name: op.group(operand.name) for operand in op.definition.operands}
            attributes = {
                o.name: op.properties[o.name] for o in op.definition.options if o.name in op.properties
            } | attributes
            inline = {key: _inline(value) for key, value in attributes.items() if key in op.properties}
        elif op.name in STANDARD:
            written = STANDARD[op.name].forms
            groups, inline = self.standard_parts(op)
        else:
            written, groups, inline = (), {}, {}
        present = frozenset(name for name, group in groups.items() if group)
        elements = _form_for(written, present, frozenset(inline), len(op.results))
        if elements is None:
            return f"{quote(op.name)}({self.values(op.operands)}){self.generic_tail(op)}"
        if op.name == "arith.constant" and op.results[0].type == i1:
            elements = elements[:-2]
        return ("return" if op.name == "func.return" else op.name) + self.fill(op, elements, groups, inline, attributes)

    def fill(
        self,
        op: Operation,
        elements: Sequence[forms.FormElement],
        groups: Groups,
        inline: dict[str, str],
        attributes: Any,
    ) -> str:
        for element in elements:
            if element.sigil == "@":
                attributes.pop(element.name, None)
        # ptoas reads the numbers in these ops' dictionaries without types.
        typed = not isinstance(op, TransferOp | SetQuantOp | InitializePipeOp | ReserveBufferOp)
        dictionary = _dictionary(attributes, typed=typed)
        text, results = "", iter(op.result_types)
        untyped: list[SSAValue] = []
        for space, sigil, name, many in elements:
            if sigil == "$":
                piece = self.values(groups[name])
                untyped += groups[name]
            elif sigil == "*":
                piece, untyped = _types(value.type for value in untyped), []
            elif sigil == "^":
                piece = _types((value.type for value in groups[name]) if name else results if many else [next(results)])
            elif sigil == "{}":
                piece, dictionary = dictionary, ""
            else:
                piece = inline[name] if sigil else name
            if piece:
                text += (space if text else " " * (piece not in "([")) + piece
        return text + f" {dictionary}" * bool(dictionary)

    def standard_parts(self, op: Any) -> tuple[Groups, dict[str, str]]:
        properties, operands = op.properties, list(op.operands)
        inline = {key: attribute_text(properties[key], typed=False) for key in ("value", "callee") if key in properties}
        inline |= {key: self.labels[block] for key, block in zip(("then", "otherwise"), op.successors, strict=False)}
        if "predicate" in properties:
            inline["predicate"] = PREDICATES[op.name][python_value(properties["predicate"])]
        if op.name == "cf.cond_br":
            return {"condition": operands[:1], "values": op.then_arguments, "others": op.else_arguments}, inline
        declared = [element for element in forms.expand(STANDARD[op.name].forms[:1])[-1] if element.sigil == "$"]
        return {e.name: operands[at : None if e.many else at + 1] for at, e in enumerate(declared)}, inline


def _inline(attribute: Attribute) -> str:
    if isinstance(attribute, ArrayAttr):
        return ", ".join(attribute_text(item, typed=False) for item in attribute.data)
    short = isinstance(attribute, (PipeAttr, EventAttr))
    return f"<{python_value(attribute)}>" if short else attribute_text(attribute, typed=False)


def _is_implicit(op: Operation) -> bool:
    return isinstance(op, scf.YieldOp) and not op.operands and isinstance(op.parent_op(), scf.ForOp | scf.IfOp)
