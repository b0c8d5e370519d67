"""Reads the ops that have no grammar rule: by their written forms, or in MLIR's generic form."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, StringAttr, i1, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ptopass.diagnostics import suggestion
from ptopass.dialects.pto import INDEX, OPS, Definition, PtoOp, TileType, forms, scalar_of, type_text
from ptopass.dialects.pto.definition import SEGMENTS
from ptopass.dialects.xdsl_internals import initialise
from ptopass.syntax import standard
from ptopass.syntax.lexer import TokenRun, scalar_family, unknown_op
from ptopass.syntax.literals import Literals
from ptopass.syntax.names import NameTable
from ptopass.syntax.standard import STANDARD, STRUCTURED, Expansion

Groups = dict[str, list[SSAValue]]
_PROPERTIES = ("value", "predicate", "callee", "sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")
_LINES_TRIED = 16
_PADDING = {"pad_mode": 3, "init_out_buffer": 3}
_PADDING |= dict.fromkeys(("pad_value", "left_padding_num", "right_padding_num", "init_condition"), 5)
"""The tokens in each padding clause of a load."""


class PlainOps:
    def __init__(self, names: NameTable, literals: Literals) -> None:
        self.names, self.source, self.literals = names, names.source, literals
        self._unseen: set[SSAValue] = set()
        """The results of `pto.constant`, which ptoas takes as unknown where it infers a type."""

    def check_type(self, name: str, value: SSAValue, written: Attribute, offset: int) -> None:
        if written is not value.type and written != value.type:
            difference = ""
            if isinstance(written, TileType) and isinstance(value.type, TileType):
                defined, given = (set(type.data.split(", ")) for type in (value.type, written))
                difference = f"{', '.join(sorted(defined - given))}, not {', '.join(sorted(given - defined))}"
            difference = difference or f"the type {type_text(value.type)}, not {type_text(written)}"
            raise self.source.error(offset, f"{name} is defined with {difference}")

    def custom(self, token: Any, parts: Sequence[Any]) -> Operation | Expansion:
        name = standard.SPELLINGS.get(token.text, token.text)
        op_class = OPS.get(name)
        known = op_class.definition if op_class else STANDARD.get(name) or scalar_family()[name]
        attributes: dict[str, Attribute] = {}
        run: TokenRun | None = None
        for part in parts:
            if not isinstance(part, TokenRun):
                attributes |= self.literals.dictionary(part)
            elif run is None:
                run = part
            else:
                run.shape += part.shape
                run.texts += part.texts
                run.offsets += part.offsets
        run = run or TokenRun(token.offset)
        if "=" in run.shape and name == "pto.tload":
            self._drop_padding(run, attributes)
        reading, groups = self._choose(name, known, run, token.offset)
        texts, offsets = run.texts, run.offsets
        for type_at, value_at in reading.types:
            if run.shape[type_at] == forms.TYPE:
                value = self.names.use(texts[value_at], offsets[value_at])
                written = self.literals.type(texts[type_at], offsets[type_at])
                self.check_type(texts[value_at], value, written, offsets[type_at])
        types = [self._result_type(op_class, texts[at], offsets[at]) for at in reading.results]
        try:
            if (op_class is None and name not in STANDARD) or (name == "pto.bitcast" and scalar_of(types[0])):
                words = {key: texts[at] for key, (at,) in reading.attributes.items()}
                return _expanded(name, [*chain.from_iterable(groups.values())], types, attributes, words)
            if op_class is None:
                op = self._standard(name, reading, run, groups, types, attributes)
                if token.text == "pto.constant":
                    self._unseen.update(op.results)
                return op
            for key, tokens in reading.attributes.items():
                items = [self.literals.literal(texts[at], offsets[at]) for at in tokens]
                is_list = op_class.definition.option_named[key].kind is tuple
                attributes[key] = ArrayAttr(items) if is_list else items[0]
            return self._pto(op_class, groups, types or None, attributes, [], token.offset)
        except ValueError as error:
            raise self.source.error(token.offset, str(error)) from None

    def _drop_padding(self, run: TokenRun, attributes: dict[str, Attribute]) -> None:
        """TLOAD takes none of these clauses, so all that is kept of them is that the load asked for padding."""
        for clause, length in _PADDING.items():
            at = run.shape.index(clause) if clause in run.shape else len(run.shape)
            if run.shape[at + 1 : at + 2] == ["="] and at + length <= len(run.shape):
                text, offset = run.texts[at + 2], run.offsets[at + 2]
                if length > 3:
                    self.names.use(text, offset)
                if text != "false":
                    attributes.setdefault("pad_mode", StringAttr(text if clause == "pad_mode" else "PadValue"))
                del run.shape[at : at + length], run.texts[at : at + length], run.offsets[at : at + length]

    def _choose(self, name: str, known: Any, run: TokenRun, offset: int) -> tuple[forms.Reading, Groups]:
        """The reading in which every operand is of its kind, or else the first, which the verifier will fault."""
        candidates = forms.readings(known.forms, tuple(run.shape))
        if not candidates:
            self._blame_later_line(known, run, offset)
            shown = (f"it is written: {name} {forms.describe(form)}" for form in known.forms[:4])
            raise self.source.error(offset, f"cannot read this {name}", *shown)
        use, texts, offsets = self.names.use, run.texts, run.offsets
        first = None
        for reading in candidates:
            groups = {key: [use(texts[at], offsets[at]) for at in tokens] for key, tokens in reading.operands.items()}
            if len(candidates) == 1 or not isinstance(known, Definition) or _kinds_fit(known, groups):
                return reading, groups
            first = first or (reading, groups)
        assert first is not None
        return first

    def _blame_later_line(self, known: Any, run: TokenRun, offset: int) -> None:
        """An op's text runs on to the next op, so it takes in any line that does not start like one."""
        breaks = zip([offset, *run.offsets], run.offsets, strict=False)
        starts = [at for at, (begin, end) in enumerate(breaks) if self.source.text.find("\n", begin, end) >= 0]
        for at in reversed(starts[:_LINES_TRIED]):
            if forms.readings(known.forms, tuple(run.shape[:at])):
                near = suggestion(f"pto.{run.texts[at]}", OPS, cutoff=0.9)
                raise self.source.error(run.offsets[at], f"unexpected '{run.texts[at][:40]}'; expected an op{near}")

    def _result_type(self, op_class: type[PtoOp] | None, text: str, offset: int) -> Attribute:
        """MLIR leaves out the name of a type that the op fixes, as in `<f32>`."""
        if text[0] == "<" and op_class and isinstance(expected := op_class.definition.results[0], type):
            text = f"!{expected.name}{text}"
        return self.literals.type(text, offset)

    def _pto(
        self,
        op_class: type[PtoOp],
        groups: Groups,
        types: Sequence[Attribute] | None,
        attributes: dict[str, Attribute],
        regions: list[Region],
        offset: int,
    ) -> Operation:
        definition = op_class.definition
        properties: dict[str, Attribute] = {}
        for key in list(attributes):
            if option := definition.option_named.get(key):
                properties[option.name] = self.literals.as_option(option, attributes.pop(key), offset)
        values = [groups.setdefault(operand.name, []) for operand in definition.operands]
        if types is None:
            if self._unseen and definition.infer:
                unknown = Block(arg_types=[INDEX]).args[0]
                groups = {key: [unknown if v in self._unseen else v for v in group] for key, group in groups.items()}
            types = op_class.inferred_types(groups, properties) if definition.results else ()
        return op_class.__new__(op_class).fill(values, types, properties, attributes, regions)

    def _standard(
        self,
        name: str,
        reading: forms.Reading,
        run: TokenRun,
        groups: Groups,
        types: list[Attribute],
        attributes: dict[str, Attribute],
    ) -> Operation:
        properties = dict(standard.DEFAULTS.get(name, ()))
        successors = []
        for key, (at,) in reading.attributes.items():
            text, offset = run.texts[at], run.offsets[at]
            if key == "value":
                types = types or [i1 if text.isalpha() else i64]
                properties[key] = self.literals.number(text, types[0], offset)
            elif key == "predicate":
                properties[key] = standard.predicate(name, text)
            elif key == "callee":
                properties[key] = self.literals.literal(text, offset)
            elif key != "flags":
                if text not in self.names.blocks:
                    raise self.source.error(offset, f"this region has no block {text}")
                successors.append(self.names.blocks[text])
        if name == "cf.cond_br":
            sizes = [len(groups.get(key, ())) for key in ("condition", "values", "others")]
            properties[SEGMENTS] = DenseArrayBase.from_list(i32, sizes)
        kind, types = standard.op_class(name), types or STANDARD[name].result_types(groups)
        op = initialise(kind.__new__(kind), chain.from_iterable(groups.values()), types, properties, attributes)
        if successors:
            op.successors = successors
        return op

    def generic(
        self,
        name: str,
        operands: list[SSAValue],
        types: list[Attribute],
        attributes: dict[str, Attribute],
        regions: list[Region],
        offset: int,
    ) -> Operation | Expansion:
        name = standard.SPELLINGS.get(name, name)
        op_class = OPS.get(name)
        is_known = op_class or name in STANDARD or name in STRUCTURED
        if not is_known and (regions or name not in scalar_family()):
            raise self.source.error(offset, unknown_op(name))
        if not is_known or (name == "pto.bitcast" and types and scalar_of(types[0])):
            try:
                return _expanded(name, operands, types, attributes, {})
            except ValueError as error:
                raise self.source.error(offset, str(error)) from None
        if len(regions) != (wanted := op_class.definition.regions if op_class else STRUCTURED.get(name, 0)):
            raise self.source.error(offset, f"{name} has {wanted} regions, not {len(regions)}")
        segments = attributes.pop(SEGMENTS, None)
        if op_class is None:
            properties = {key: attributes.pop(key) for key in _PROPERTIES if key in attributes}
            attributes = {key: value for key, value in attributes.items() if key not in ("overflowFlags", "fastmath")}
            properties |= standard.DEFAULTS.get(name, {})
            return standard.op_class(name).create(
                operands=operands, result_types=types, properties=properties, attributes=attributes, regions=regions
            )
        groups = _split(op_class.definition, operands, segments)
        if groups is None:
            expected = ", ".join(operand.name for operand in op_class.definition.operands) or "none"
            raise self.source.error(offset, f"the operands do not fit {name}", f"its operands are: {expected}")
        return self._pto(op_class, groups, types, attributes, regions, offset)


def _expanded(
    name: str, operands: list[SSAValue], types: list[Attribute], attributes: dict[str, Attribute], words: dict[str, str]
) -> Expansion:
    from ptopass.syntax.scalar_family import expand

    cases = {key: re.findall(r"\w+", f"none {attribute}")[-1] for key, attribute in attributes.items()}
    return expand(name, operands, types, cases | words)


def _kinds_fit(definition: Definition, groups: Groups) -> bool:
    return all(o.kind.accepts(value.type) for o in definition.operands for value in groups.get(o.name, ()))


def _split(definition: Definition, values: list[SSAValue], segments: Attribute | None) -> Groups | None:
    """Deals the values out to the declared operands. Without segment sizes, optional ones are filled in order."""
    declared = definition.operands
    if segments is not None:
        sizes = [int(size) for size in re.findall(r"\b\d{1,6}\b", str(getattr(segments, "data", "")))]
        if definition.mnemonic == "tload" and len(sizes) == 7 and not any(sizes[2:6]):
            del sizes[2:6]  # ptoas's padding operands
        sizes += [0] * (len(declared) - len(sizes))
    else:
        extra, sizes = len(values) - sum(not (o.optional or o.variadic) for o in declared), []
        for operand in declared:
            taken = max(extra if operand.variadic else min(extra, operand.optional), 0)
            sizes.append(taken if operand.optional or operand.variadic else 1)
            extra -= taken
    if sum(sizes) != len(values) or any(sizes[len(declared) :]):
        return None
    groups, rest = {}, iter(values)
    for operand, size in zip(declared, sizes, strict=False):
        if not (size == 1 or operand.variadic or (operand.optional and not size)):
            return None
        groups[operand.name] = [next(rest) for _ in range(size)]
    return groups
