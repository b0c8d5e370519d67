"""Compares an error with the `// expected-error {{text}}` comment of a test, in the manner of MLIR."""

import re

from ptopass.diagnostics import CompileError

_EXPECTATION = re.compile(r"//\s*expected-error\s*(?:@(?P<place>[+-]\d+|above|below))?\s*\{\{(?P<text>.*)\}\}")
_OFFSETS = {None: 0, "above": -1, "below": 1}


def mismatches(text: str, filename: str, error: CompileError | None) -> list[str]:
    """A message for each expected error that did not come, and for an error that nothing expects."""
    message = "" if error is None else "\n".join([error.message, *(note.message for note in error.notes)])
    line = error.location.line if error and error.location else None
    found, expected = [], False
    for number, source in enumerate(text.split("\n"), 1):
        if match := _EXPECTATION.search(source):
            place = match["place"]
            if line == number + (_OFFSETS[place] if place in _OFFSETS else int(place)) and match["text"] in message:
                expected = True
            else:
                found.append(f"{filename}:{number}:{match.start() + 1}: error: this expected error did not come")
    return found if error is None or expected else [*found, str(error)]
