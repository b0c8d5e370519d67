"""Tokens for the grammar. A type or a `loc(...)` is one token, and so is each stretch of an op's custom form."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lark.lexer import Lexer

from ptopass.diagnostics import suggestion
from ptopass.dialects.pto import OPS, forms
from ptopass.dialects.pto.queries import MAX_NESTING
from ptopass.syntax.source import STRING, Source
from ptopass.syntax.standard import SPELLINGS, STANDARD, STRUCTURED, Standard

MAX_RUN = 4096
"""Tokens in the text of one op."""

_GAP = r"\s*+(?://.*+\s*+)*+"
_NAME = r"[\w$.-]++"
_TOKEN = re.compile(
    rf"""{_GAP}(?:
      (?P<RESULTS>%{_NAME}(?::\d++)?+(?:\s*+,\s*+%{_NAME}(?::\d++)?+){{0,255}}+\s*+=(?={_GAP}[a-z"]))
    | (?P<VALUE>%{_NAME}(?:\#\d++)?+)
    | (?P<MARK>->|[(){{}}\[\],:=>])
    | (?P<TYPE>(?:![\w$.]++|(?:memref|vector|tensor)(?=<))(?:<[^<>/]*+>)?+|(?:index|[su]?i\d++|b?f\d\w*+)(?![\w.]))
    | (?P<LOC>loc\s*+(?:\("[^"\\\n]*+":\d++:\d++\)|(?=\()))
    | (?P<ATTRIBUTE>(?:\#[\w$.]++|(?:dense|array)(?=<))(?:<[^<>/"]*+>)?+)
    | (?P<WORD>[A-Za-z_][\w$.]*+)
    | (?P<NUMBER>-?(?:0x[0-9a-fA-F]++|\d++(?:\.\d*+(?:[eE][-+]?\d++)?+)?+))
    | (?P<GENERIC>"[\w.]++"(?=\s*+\())
    | (?P<STRING>{STRING})
    | (?P<SYMBOL>@(?:[\w$.]++|{STRING}))
    | (?P<LABEL>\^{_NAME})
    | (?P<ANGLED><(?!\s*+\{{)(?:[^<>/"]*+>)?+)
    | (?P<OTHER>.|\Z))""",
    re.ASCII | re.VERBOSE,
)
_BRACKETS = re.compile(rf"{STRING}|//.*|->|[<>()]")
_SHAPES = {"VALUE": forms.VALUE, "TYPE": forms.TYPE, "ANGLED": forms.ANGLED}
_SHAPES |= dict.fromkeys(("ATTRIBUTE", "NUMBER", "STRING", "SYMBOL"), forms.LITERAL)
_STRUCTURED = {
    "module": "MODULE",
    "builtin.module": "MODULE",
    "func.func": "FUNCTION",
    "scf.for": "FOR",
    "scf.if": "IF",
    "scf.while": "WHILE",
    "scf.execute_region": "EXECUTE",
    "scf.index_switch": "SWITCH",
    "pto.section.cube": "SECTION",
    "pto.section.vector": "SECTION",
}
_VPTO = re.compile(
    r"pto\.(v[a-z]|ub\.|mte_|copy_(cbuf|gm|ubuf|matrix)|mad|load_(cbuf|l1)|p(set|ge|lt|ld|st|and|or|xor|not|sel)|simt|section\.simt|"
    r"strict_vecscope|fusion_region|yield$|mem_bar|get_tid|syncthreads|atomic_|shuffle_|redux_|"
    r"tensor_view_addr|tdump|sdma_|session_init|(ld|st)(_dev|g)$|dcci|dsb|[gs]et_(ctrl|clock)|set_atomic)"
)
_UNDOTTED_OPS = ("module", "return", "call")


def scalar_family() -> Mapping[str, Standard]:
    """The forms of the ops that are read as `arith`. Few frontends print them, so they are imported on demand."""
    from ptopass.syntax.scalar_family import FAMILY

    return FAMILY


def unknown_op(name: str) -> str:
    if _VPTO.match(name):
        return f"{name} belongs to the VPTO vector-register backend, which ptopass does not support"
    if name.startswith("emitc."):
        return f"{name[:80]} is not supported; give the C++ as the text of an emitc.verbatim"
    return f"unknown op '{name[:80]}'{suggestion(name, [*OPS, *STANDARD, *STRUCTURED, *scalar_family()], cutoff=0.8)}"


class Token:
    __slots__ = ("offset", "text", "type")
    start_pos = end_pos = line = end_line = column = end_column = None  # lark asks; `offset` says it all

    def __init__(self, type: str, text: str, offset: int) -> None:
        self.type, self.text, self.offset = type, text, offset


class TokenRun(Token):
    """Consecutive tokens of an op: the shape that its forms are matched against, and each one's text and offset."""

    __slots__ = ("offsets", "shape", "texts")

    def __init__(self, offset: int) -> None:
        self.type, self.text, self.offset = "RUN", "", offset
        self.shape: list[str] = []
        self.texts: list[str] = []
        self.offsets: list[int] = []


class PtoLexer(Lexer):
    """Asks the parser's state whether a word begins an op or is a keyword, as lark's contextual lexer does."""

    __future_interface__ = 2

    def __init__(self, configuration: Any) -> None:
        self.fixed = {terminal.pattern.value: terminal.name for terminal in configuration.terminals}

    def lex(self, lexer_state: Any, parser_state: Any) -> Iterator[Any]:
        source: Source = lexer_state.text
        expected, stack = parser_state.parse_conf.states, parser_state.state_stack
        depth = 0
        op_depth = -1  # the depth of the plain op being read, if any
        run: TokenRun | None = None
        for kind, text, offset in _scan(source):
            if depth == op_depth:
                shape = _SHAPES.get(kind) or _mark(kind, text, source, offset)
                if shape:
                    if run is None:
                        run = TokenRun(offset)
                    elif len(run.shape) > MAX_RUN:
                        raise source.error(offset, f"an op may have at most {MAX_RUN} tokens")
                    run.shape.append(shape)
                    run.texts.append(text)
                    run.offsets.append(offset)
                    continue
                if run is not None:
                    yield run
                    run = None
                if text != "{":
                    op_depth = -1
            if kind == "WORD":
                acceptable = expected[stack[-1]]
                if "OP" in acceptable and ("." in text or text in _UNDOTTED_OPS):
                    kind = _STRUCTURED.get(text, "OP")
                    op_depth = depth if kind == "OP" else -1
                    known = kind != "OP" or text in OPS or text in STANDARD or text in SPELLINGS
                    if not known and text not in scalar_family():
                        raise source.error(offset, unknown_op(text))
                elif self.fixed.get(text) in acceptable:
                    kind = self.fixed[text]
            elif kind == "MARK":
                kind = self.fixed[text]
                depth += (text in "{[(") - (text in "}])")
                if depth > MAX_NESTING:
                    raise source.error(offset, f"regions and brackets may nest at most {MAX_NESTING} deep")
                op_depth = op_depth if depth >= op_depth else -1
            yield Token(kind, text, offset)
        if run is not None:
            yield run


def _mark(kind: str, text: str, source: Source, offset: int) -> str:
    """The shape of a token that stands for itself in an op's text; empty if it ends that text."""
    if kind == "MARK":
        return "" if text in "{}" else text
    if kind == "LABEL":
        # A successor follows the name of a branch, or a comma.
        before = source.text[max(offset - 200, 0) : offset].rstrip()
        return forms.LITERAL if before.endswith((",", "cf.br")) else ""
    return text if kind == "WORD" and "." not in text and text not in _UNDOTTED_OPS else ""


def _scan(source: Source) -> Iterator[tuple[str, str, int]]:
    text, match, end = source.text, _TOKEN.match, 0
    while True:
        found: Any = match(text, end)
        kind = found.lastgroup
        begin, end = found.span(kind)
        token = text[begin:end]
        if kind in ("TYPE", "ATTRIBUTE", "LOC", "ANGLED") and token[-1] not in ">)":
            opening = end - (kind == "ANGLED")
            if text.startswith("(" if kind == "LOC" else "<", opening):
                end = _closing(source, opening)
                token = text[begin:end]
        elif kind == "OTHER":
            if not token:
                return
            if token != "<":
                what = "a string with no closing quote" if token == '"' else f"unexpected character {token!a}"
                raise source.error(begin, what)
            kind = "MARK"
        yield kind, token, begin


def _closing(source: Source, opening: int) -> int:
    """The offset after the bracket that closes the one at `opening`."""
    depth = 0
    for bracket in _BRACKETS.finditer(source.text, opening):
        depth += (bracket[0] in ("<", "(")) - (bracket[0] in (">", ")"))
        if not depth:
            return bracket.end()
        if depth > MAX_NESTING:
            raise source.error(bracket.start(), f"brackets may nest at most {MAX_NESTING} deep")
    raise source.error(opening, f"this '{source.text[opening]}' is never closed")
