"""From text to a module."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zlib import crc32

import lark
from lark import Lark, UnexpectedToken
from xdsl.dialects.builtin import ModuleOp

from ptopass.diagnostics import CompileError, listed
from ptopass.syntax.lexer import PtoLexer
from ptopass.syntax.reader import Reader
from ptopass.syntax.source import Source
from ptopass.target import Arch
from ptopass.version import VERSION

MAX_CHARACTERS = 64 << 20
_DESCRIPTIONS = {"OP": "an op", "VALUE": "a %value", "TYPE": "a type", "SYMBOL": "an @name", "WORD": "a name"}


@cache
def _lark() -> Lark:
    """Building the tables takes a seventh of a small compile, so they are kept in the user's cache if that can be."""
    grammar = Path(__file__).with_name("grammar.lark").read_text()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ptopass")
    tables = folder / f"grammar-{VERSION}-{lark.__version__}-{crc32(grammar.encode()):x}.tables"
    if not folder.is_absolute():
        return Lark(grammar, parser="lalr", lexer=PtoLexer)
    with suppress(OSError, EOFError, UnpicklingError), tables.open("rb") as file:
        return Lark.load(file)
    parser = Lark(grammar, parser="lalr", lexer=PtoLexer)
    # Frontends start many compilers at once, and none may read what another is still writing.
    draft = tables.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with draft.open("wb") as out:
            parser.save(out)
        draft.replace(tables)
    return parser


def parse(text: str, filename: str = "<input>", arch: Arch | None = None) -> ModuleOp:
    """Reads `.pto` text, without verifying it. `arch` overrides the module's `pto.target_arch`."""
    if len(text) > MAX_CHARACTERS:
        raise Source("", filename).error(0, f"the input may have at most {MAX_CHARACTERS >> 20} MiB")
    source: Any = Source(text, filename)
    try:
        tree = _lark().parse(source)
    except UnexpectedToken as error:
        raise _unexpected(source, error.token, error.expected) from None
    reader = Reader(source, arch)
    module = reader.file(tree)
    if reader.literals.has_conv_layouts:
        from ptopass.syntax.conv_tiles import flatten_conv_tiles

        flatten_conv_tiles(module)
    return module


def _unexpected(source: Source, token: Any, expected: set[str]) -> CompileError:
    names = {terminal.name: f"'{terminal.pattern.value}'" for terminal in _lark().terminals}
    wanted = sorted(filter(None, map((names | _DESCRIPTIONS).get, expected)))
    hint = "; expected an op" if "OP" in expected else f"; expected {listed(wanted)}" if 0 < len(wanted) <= 4 else ""
    if token.type == "$END":
        return source.error(len(source.text.rstrip()), f"the input ends too early{hint}")
    return source.error(token.offset, f"unexpected '{(token.text or token.texts[0])[:40]}'{hint}")
