"""C++ that the input gives as text. Nothing is known of it, so all is assumed."""

import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Definition, Option, PtoOp
from ptopass.dialects.pto.effects import Effects, Remote, Role, somewhere_in
from ptopass.dialects.pto.queries import core_of, pointers_at
from ptopass.target import PIPES, Arch, Pipe, pipes_of

_LITERAL_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//.*|/\*[\s\S]*?\*/""")
_CONDITIONALS = (("#if", (1,)), ("#el", (-1, 1)), ("#endif", (-1,)))


def _effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if not op.runs:
        return effects
    core = core_of(op)
    pipes = tuple(sorted(pipes_of(core) if core else PIPES, key=lambda pipe: (pipe is not Pipe.S, pipe)))
    accesses = tuple(somewhere_in(value, Role.UPDATE) for value in pointers_at(op))
    return Effects(pipes, pipes, accesses, drains=True, cached=True, remote=~Remote.NONE)


def _code(text: str) -> str:
    """With lines joined as the preprocessor joins them, and no comments or contents of literals."""
    return _LITERAL_OR_COMMENT.sub(lambda match: "0" if match[1] else " ", text.replace("\\\n", ""))


def _code_lines(text: str) -> list[str]:
    return ["".join(line.split()) for line in _code(text).splitlines() if line.strip()]


def _nests(steps: Iterable[int]) -> bool:
    depths = [0, *accumulate(steps)]
    return min(depths) == depths[-1] == 0


def _stands_alone(op: Any) -> bool:
    """What it left open would take in the code after it, or the flags for that."""
    last = op.op
    text = op.option("value")
    if last.at_file_scope:  # texts with no function between them stay together
        if isinstance(last.next_op, InlineCppOp):
            return True
        while isinstance(last := last.prev_op, InlineCppOp):
            text = f"{last.option('value')}\n{text}"
    lines = _code_lines(text)
    code = "".join(line for line in lines if line[0] != "#")
    conditionals = [step for line in lines for word, steps in _CONDITIONALS if line.startswith(word) for step in steps]
    ends = op.op.at_file_scope or not code or code[-1] in ";}"
    is_whole = ends and _nests(conditionals) and _nests((char == "{") - (char == "}") for char in code)
    return is_whole and "/*" not in _code(text) and not text.rstrip().endswith("\\")


class InlineCppOp(PtoOp):
    definition = Definition(
        "inline_cpp",
        "Prints its text as it is, in a function or before all functions. It may be written `emitc.verbatim`.",
        forms=("@value",),
        options=(Option("value", str, required=True),),
        pipe=Pipe.S,
        refine=_effects,
        rules=lambda: [
            r.needs("text that closes each brace, statement, comment, line and #if that it opens", _stands_alone, True)
        ],
    )

    @property
    def at_file_scope(self) -> bool:
        return getattr(self.parent_op(), "name", "") == "builtin.module"

    @property
    def runs(self) -> bool:
        """Whether it holds more than comments and directives, or includes a file that may."""
        return any(line[0] != "#" or line.startswith("#include") for line in _code_lines(self.option("value")))

    @property
    def names(self) -> list[str]:
        """What it may declare or define, and so hide or clash with."""
        return re.findall(r"[A-Za-z_]\w*", _code(self.option("value")))
