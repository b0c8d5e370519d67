"""Walks a JSON object an array element at a time.

A dump of 100,000 tasks would fill a gibibyte as Python dicts. This way also tells where each record is, for errors
and for adding records without disturbing the rest of the text.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

_SPACE = re.compile(r"[ \t\r\n]*")


class JsonStream:
    """Raises JSONDecodeError. After each key, the caller takes its value with `value` or `elements`."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._decode = json.JSONDecoder().raw_decode
        self.position = 0
        self._advance(0)

    def keys(self) -> Iterator[str]:
        for _ in self._items("{", "}"):
            if not self.is_at('"'):
                raise self._error("expected a key in double quotes")
            key = self.value()
            self._expect(":")
            yield key
        if self.position < len(self._text):
            raise self._error("text after the end of the object")

    def elements(self) -> Iterator[tuple[int, Any]]:
        """Each element of an array, with its position."""
        for _ in self._items("[", "]"):
            yield self.position, self.value()

    def value(self) -> Any:
        try:
            value, end = self._decode(self._text, self.position)
        except json.JSONDecodeError:
            raise
        except RecursionError:
            raise self._error("the value is nested too deeply") from None
        except ValueError:
            raise self._error("the value holds a number with too many digits") from None
        self._advance(end)
        return value

    def is_at(self, mark: str) -> bool:
        return self._text.startswith(mark, self.position)

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if not self.is_at(closing):
            yield
            while self.is_at(","):
                self._advance(self.position + 1)
                yield
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        if not self.is_at(mark):
            raise self._error(f"expected '{mark}'")
        self._advance(self.position + 1)

    def _advance(self, position: int) -> None:
        space = _SPACE.match(self._text, position)
        assert space
        self.position = space.end()

    def _error(self, message: str) -> json.JSONDecodeError:
        return json.JSONDecodeError(message, self._text, self.position)
