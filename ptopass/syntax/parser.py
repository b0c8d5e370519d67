"""From text to a module."""

from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, UnexpectedToken
from xdsl.dialects.builtin import ModuleOp

from ptopass.diagnostics import CompileError, listed
from ptopass.syntax.lexer import PtoLexer
from ptopass.syntax.reader import Reader
from ptopass.syntax.source import Source
from ptopass.target import Arch

MAX_CHARACTERS = 64 << 20
_DESCRIPTIONS = {"OP": "an op", "VALUE": "a %value", "TYPE": "a type", "SYMBOL": "an @name", "WORD": "a name"}


@cache
def _lark() -> Lark:
    return Lark(Path(__file__).with_name("grammar.lark").read_text(), parser="lalr", lexer=PtoLexer)


def parse(text: str, filename: str = "<input>", arch: Arch | None = None) -> ModuleOp:
    """Reads `.pto` text, without verifying it. `arch` overrides the module's `pto.target_arch`."""
    if len(text) > MAX_CHARACTERS:
        raise Source("", filename).error(0, f"the input may have at most {MAX_CHARACTERS >> 20} MiB")
    source: Any = Source(text, filename)
    try:
        tree = _lark().parse(source)
    except UnexpectedToken as error:
        raise _unexpected(source, error.token, error.expected) from None
    return Reader(source, arch).file(tree)


def _unexpected(source: Source, token: Any, expected: set[str]) -> CompileError:
    names = {terminal.name: f"'{terminal.pattern.value}'" for terminal in _lark().terminals}
    wanted = sorted(filter(None, map((names | _DESCRIPTIONS).get, expected)))
    hint = "; expected an op" if "OP" in expected else f"; expected {listed(wanted)}" if 0 < len(wanted) <= 4 else ""
    if token.type == "$END":
        return source.error(len(source.text.rstrip()), f"the input ends too early{hint}")
    return source.error(token.offset, f"unexpected '{(token.text or token.texts[0])[:40]}'{hint}")
