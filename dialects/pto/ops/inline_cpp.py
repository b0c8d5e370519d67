"""C++ that the input gives as text. Nothing is known of it, so all is assumed."""

import re
from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Definition, Option, PtoOp
from ptopass.dialects.pto.effects import Effects, Remote, Role, somewhere_in
from ptopass.dialects.pto.queries import core_of, pointers_at
from ptopass.target import PIPES, Arch, Pipe, pipes_of

_LITERAL_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//.*|/\*[\s\S]*?\*/""")


def _effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if not op.runs:
        return effects
    core = core_of(op)
    pipes = tuple(sorted(pipes_of(core) if core else PIPES, key=lambda pipe: (pipe is not Pipe.S, pipe)))
    accesses = tuple(somewhere_in(value, Role.UPDATE) for value in pointers_at(op))
    return Effects(pipes, pipes, accesses, drains=True, cached=True, remote=~Remote.NONE)


def _code_lines(op: Any) -> list[str]:
    """Its lines as the preprocessor joins them, with no blanks, comments or contents of literals."""
    text = _LITERAL_OR_COMMENT.sub(lambda match: "0" * bool(match[1]), op.option("value").replace("\\\n", ""))
    return ["".join(line.split()) for line in text.splitlines() if line.strip()]


def _stands_alone(op: Any) -> bool:
    """A line, a block or a conditional that it left open would take in the code after it, or the flags for that."""
    lines = _code_lines(op)
    code = "".join(lines)
    opened, closed = (sum(line.startswith(word) for line in lines) for word in ("#if", "#endif"))
    has_arm = any(line.startswith("#el") for line in lines)
    is_whole = code.count("{") == code.count("}") and code.find("{") <= code.find("}") and opened == closed >= has_arm
    return (op.op.at_file_scope or is_whole) and "/*" not in code and not op.option("value").rstrip().endswith("\\")


class InlineCppOp(PtoOp):
    definition = Definition(
        "inline_cpp",
        "Prints its text as it is, in a function or before all functions. It may be written `emitc.verbatim`.",
        forms=("@value",),
        options=(Option("value", str, required=True),),
        pipe=Pipe.S,
        refine=_effects,
        rules=lambda: [
            r.needs("text that closes each brace, comment, line and #if that it opens", _stands_alone, True)
        ],
    )

    @property
    def at_file_scope(self) -> bool:
        return getattr(self.parent_op(), "name", "") == "builtin.module"

    @property
    def runs(self) -> bool:
        """Whether it holds more than comments and directives."""
        return not all(line[0] == "#" for line in _code_lines(self))
