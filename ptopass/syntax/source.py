"""The text being parsed, and places in it."""

import re
from bisect import bisect_right
from functools import cached_property

from ptopass.diagnostics import CompileError, Location, Note

STRING = r'"(?:[^"\\\n]|\\.)*+"'
_ESCAPES = {b"n": b"\n", b"t": b"\t"}
_MAX_ALIAS_DEPTH = 8


def unquote(literal: str) -> str:
    """The text of an MLIR string literal, in which `\\XX` is a byte of UTF-8."""

    def unescape(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else _ESCAPES.get(code, code)

    raw = literal[1:-1].encode(errors="replace")
    return re.sub(rb"\\([0-9a-fA-F]{2}|.)", unescape, raw).decode(errors="replace")


def quote(text: str) -> str:
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(plain)}"'


class Source:
    def __init__(self, text: str, filename: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.filename = filename
        self.loc_aliases: dict[str, str] = {}

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text)), len(self.text) + 1]

    def locate(self, offset: int, loc: str = "") -> Location:
        line = bisect_right(self._line_starts, offset)
        begin, end = self._line_starts[line - 1 : line + 1]
        return Location(self.filename, line, offset - begin + 1, self.text[begin : end - 1], self._origin(loc))

    def _origin(self, loc: str) -> Location | None:
        """The first file, line and column that a `loc(...)` holds, itself or through aliases."""
        for _ in range(_MAX_ALIAS_DEPTH):
            parts = re.findall(rf"({STRING})(?:\s*:\s*([0-9]{{1,9}})(?:\s*:\s*([0-9]{{1,9}}))?)?|(#[\w.$]+)", loc)
            for file, line, column, _ in parts:
                if line:
                    return Location(unquote(file), int(line), int(column or 0))
            loc = next((self.loc_aliases.get(alias, "") for *_, alias in parts if alias), "")
            if not loc:
                break
        return None

    def error(self, offset: int, message: str, *notes: Note | str, loc: str = "") -> CompileError:
        return CompileError(message, self.locate(offset, loc), notes)
