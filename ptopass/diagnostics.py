"""Places in the input, the one exception type, and warnings. Importing this does not import xDSL."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from xdsl.ir import Operation

_EXCERPT_WIDTH = 160


@dataclass(frozen=True)
class Location:
    """Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0
    text: str = ""
    """The source line."""
    origin: Location | None = None
    """The place in the frontend's source, from `loc(...)`."""

    def __str__(self) -> str:
        return ":".join([_printable(self.file), *(str(part) for part in (self.line, self.column) if part)])

    def excerpt(self) -> list[str]:
        """The source line with a caret under the column, cut to a readable width."""
        if not self.text.strip():
            return []
        column = max(self.column - 1, 0)
        begin = 0 if column < _EXCERPT_WIDTH * 3 // 4 else column - _EXCERPT_WIDTH // 2
        head, tail = "..." if begin else "", "..." if len(self.text) > begin + _EXCERPT_WIDTH else ""
        shown = _printable(self.text[begin : begin + _EXCERPT_WIDTH])
        return [f"  {head}{shown}{tail}", " " * (2 + len(head) + column - begin) + "^"]


class Note(NamedTuple):
    message: str
    location: Location | None = None


class CompileError(Exception):
    """A fault in the input. `str()` gives the whole report, as the command line prints it."""

    def __init__(self, message: str, location: Location | None = None, notes: Iterable[Note | str] = ()) -> None:
        self.message = message
        self.location = location
        self.notes = tuple(Note(note) if isinstance(note, str) else note for note in notes)
        super().__init__(message, location, self.notes)

    def __str__(self) -> str:
        return _with_notes("error", self)


class CompileWarning(NamedTuple):
    """Something in the input that is likely a mistake, but may be harmless. `str()` gives the whole report."""

    message: str
    location: Location | None
    notes: tuple[Note, ...]

    def __str__(self) -> str:
        return _with_notes("warning", self)


def _with_notes(severity: str, diagnostic: CompileError | CompileWarning) -> str:
    lines = _report(severity, diagnostic.message, diagnostic.location)
    for note in diagnostic.notes:
        lines += _report("note", *note)
    return "\n".join(lines)


def _report(severity: str, message: str, location: Location | None) -> list[str]:
    if location is None:
        return [f"{severity}: {message}"]
    origin = f" (from {location.origin})" if location.origin else ""
    return [f"{location}: {severity}: {message}{origin}", *location.excerpt()]


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def location_of(op: Operation) -> Location | None:
    """Where the op was written. One that a pass made has the place of the op around it."""
    around: Operation | None = op
    while around is not None:
        place: Any = around.location
        if place.name == "pto.position":
            location: Location = place.locate()
            return location
        if place.name == "file_line_loc":
            return Location(place.filename.data, place.line.data, place.column.data)
        around = around.parent_op()
    return None


def error_at(op: Operation, message: str, notes: Iterable[Note | str | tuple[str, Operation]] = ()) -> CompileError:
    """An error at `op`. A note is a text, or a text and the op that it is about."""

    def located(note: Note | str | tuple[str, Operation]) -> Note | str:
        return note if isinstance(note, Note | str) else Note(note[0], location_of(note[1]))

    return CompileError(message, location_of(op), map(located, notes))


def warning_at(op: Operation, message: str, notes: Iterable[Note | str | tuple[str, Operation]] = ()) -> CompileWarning:
    error = error_at(op, message, notes)
    return CompileWarning(message, error.location, error.notes)


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """`; did you mean 'x'?` for the nearest known word, or nothing if none is near."""
    from difflib import get_close_matches

    near = get_close_matches(word[:80], list(known), n=1, cutoff=cutoff)
    return f"; did you mean '{near[0]}'?" if near else ""


def byte_range(begin: int, end: int) -> str:
    """Names the first byte and the last, which lies before `end`."""
    return f"bytes {begin} to {end - 1}"


def listed(words: Iterable[object], conjunction: str = "or") -> str:
    """`a, b or c`."""
    *rest, last = map(str, words)
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last
