"""Types and attributes, from tokens and parse trees."""

import re
from typing import Any

from lark import Tree
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute

from ptopass.dialects.pto import ENUMS, EnumAttr, EpilogueAttr, MultiTileType, Option, Order, TileType, VerbatimAttr
from ptopass.dialects.pto.type_syntax import parse_type
from ptopass.syntax.source import Source, unquote
from ptopass.syntax.standard import number
from ptopass.target import Arch, Space

_MAX_TYPE_TEXT = 4096
_ALIAS = re.compile(r"![\w$.]+")
_ENUM = re.compile(r"#pto(?:\.(\w+)<\s*(\w+)\s*>|<\s*(\w+)\s+(\w+)\s*>)")


def _for_chip(type: Attribute, arch: Arch) -> Attribute:
    """Each chip fixes the order of boxes in its left buffer, whatever the text says."""
    if isinstance(type, MultiTileType) and type.space is Space.LEFT:
        return MultiTileType(type.tile.replace(blayout=_LEFT_ORDER[arch]), type.count)
    if isinstance(type, TileType) and type.space is Space.LEFT:
        return type.replace(blayout=_LEFT_ORDER[arch])
    return type


_LEFT_ORDER = {Arch.A3: Order.ROW_MAJOR, Arch.A5: Order.COL_MAJOR}


class Literals:
    """Reads the types and attributes of one file, with its aliases."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.arch = Arch.A3
        self.has_conv_layouts = False
        self._type_aliases: dict[str, str] = {}
        self._attribute_aliases: dict[str, Attribute] = {}
        self._types: dict[str, Attribute] = {}
        self._numbers: dict[tuple[str, int], Attribute] = {}

    def choose(self, arch: Arch) -> None:
        self.arch = arch
        self._types.clear()

    def define_alias(self, name: Any, value: Any) -> None:
        if name.text in self._type_aliases or name.text in self._attribute_aliases:
            raise self.source.error(name.offset, f"the alias {name.text} is defined twice")
        if name.type == "TYPE":
            self._type_aliases[name.text] = self._expanded(value.text, value.offset)
            self.type(value.text, value.offset)
        elif isinstance(value, Tree):
            if value.data != "literal":  # lists of lists would grow exponentially
                raise self.source.error(name.offset, "an attribute alias must stand for a single value")
            self._attribute_aliases[name.text] = self.attribute(value)
        else:
            self.source.loc_aliases[name.text] = value.text

    def _expanded(self, text: str, offset: int) -> str:
        if self._type_aliases and len(text) <= _MAX_TYPE_TEXT:
            text = _ALIAS.sub(lambda alias: self._type_aliases.get(alias[0], alias[0]), text)
        if len(text) > _MAX_TYPE_TEXT:
            raise self.source.error(offset, f"a type may have at most {_MAX_TYPE_TEXT} characters")
        return text

    def type(self, text: str, offset: int) -> Attribute:
        if (type := self._types.get(text)) is None:
            try:
                type = self._types[text] = _for_chip(parse_type(self._expanded(text, offset)), self.arch)
            except ValueError as error:
                raise self.source.error(offset, str(error)) from None
            self.has_conv_layouts = self.has_conv_layouts or "conv_layout" in str(getattr(type, "data", ""))
        return type

    def types(self, tree: Any) -> list[Attribute]:
        """Of a `parameters` or `results` tree, or of None."""
        if tree is None:
            return []
        if tree.data == "results":
            only = tree.children[0]
            return self.types(only) if isinstance(only, Tree) else [self.type(only.text, only.offset)]
        return [self.type(type.text, type.offset) for _, type, *_ in (each.children for each in tree.children)]

    def number(self, text: str, type: Attribute, offset: int) -> Attribute:
        if (attribute := self._numbers.get((text, id(type)))) is None:
            try:
                attribute = self._numbers[text, id(type)] = number(text, type)
            except ValueError as error:
                raise self.source.error(offset, str(error)) from None
        return attribute

    def dictionary(self, tree: Any) -> dict[str, Attribute]:
        entries: dict[str, Attribute] = {}
        for key, *value in (entry.children for entry in tree.children) if tree else ():
            name = unquote(key.text) if key.type == "STRING" else key.text
            if name in entries:
                raise self.source.error(key.offset, f"the attribute '{name}' is given twice")
            entries[name] = self.attribute(value[0]) if value else UnitAttr()
        return entries

    def attribute(self, tree: Any) -> Attribute:
        if tree.data == "dictionary":
            return DictionaryAttr(self.dictionary(tree))
        if tree.data == "array":
            return ArrayAttr([self.attribute(item) for item in tree.children])
        if tree.data == "function_type":
            return FunctionType.from_lists(*map(self.types, tree.children))
        token, type = tree.children
        if token.type == "TYPE":
            return self.type(token.text, token.offset)
        if type is not None and (token.type in ("NUMBER", "WORD") or token.text.startswith("dense")):
            return self.number(token.text, self.type(type.text, type.offset), token.offset)
        return self.literal(token.text, token.offset)

    def literal(self, text: str, offset: int) -> Attribute:
        if text[0] == '"':
            return StringAttr(unquote(text))
        if text[0] == "@":
            return SymbolRefAttr(unquote(text[1:]) if text[1] == '"' else text[1:])
        if text[0] == "-" or text[0].isdigit() or text in ("true", "false"):
            return self.number(text, i1 if text.isalpha() else f64 if "." in text else i64, offset)
        if text == "unit":
            return UnitAttr()
        if text.startswith("#pto.acc_push_epilogue<"):
            fields = "".join(text.partition("<")[2][:-1].split())
            return EpilogueAttr(fields.replace("=", " = ").replace(",", ", "))
        if (enum := _ENUM.fullmatch(text)) and (kind := ENUMS.get(enum[1] or enum[3])):
            return self._case(kind, enum[2] or enum[4], offset)
        if text[0] == "#" and "<" not in text and "." not in text and text not in self._attribute_aliases:
            raise self.source.error(offset, f"the alias {text} is not defined")
        return self._attribute_aliases.get(text) or VerbatimAttr(text)

    def _case(self, kind: Any, word: str, offset: int) -> Attribute:
        try:
            return kind.of(word)  # type: ignore[no-any-return]
        except ValueError as error:
            raise self.source.error(offset, str(error)) from None

    def as_option(self, option: Option, attribute: Attribute, offset: int) -> Attribute:
        """An enumeration's case may be written bare, in `<>`, as a string, or as that of a kindred enumeration."""
        if issubclass(option.kind, EnumAttr) and not isinstance(attribute, option.kind):
            if isinstance(attribute, StringAttr) or (isinstance(attribute, VerbatimAttr) and attribute.data[0] != "#"):
                return self._case(option.kind, attribute.data.strip("<> "), offset)
            if isinstance(attribute, EnumAttr) and attribute.data in option.kind.cases:
                return option.kind(attribute.data)
        return attribute
