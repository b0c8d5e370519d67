"""C++ that the input gives as text. Nothing is known of it, so all is assumed."""

from typing import Any

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import Definition, Option, PtoOp
from ptopass.dialects.pto.effects import Effects, Remote, Role, somewhere_in
from ptopass.dialects.pto.queries import core_of, pointers_at
from ptopass.target import PIPES, Arch, Pipe, pipes_of


def _effects(op: Any, arch: Arch, effects: Effects) -> Effects:
    if not op.runs:
        return effects
    core = core_of(op)
    pipes = tuple(sorted(pipes_of(core) if core else PIPES, key=lambda pipe: (pipe is not Pipe.S, pipe)))
    accesses = tuple(somewhere_in(value, Role.UPDATE) for value in pointers_at(op))
    return Effects(pipes, pipes, accesses, drains=True, cached=True, remote=~Remote.NONE)


def _stands_alone(op: Any) -> bool:
    """A block or a conditional that it left open would take in ops without the flags that order them."""
    text = op.option("value")
    lines = [line.replace(" ", "") for line in text.splitlines()]
    opened, closed = (sum(line.startswith(word) for line in lines) for word in ("#if", "#endif"))
    has_arm = any(line.startswith("#el") for line in lines)
    is_whole = (
        text.count("{") == text.count("}") and text.find("{") <= text.find("}") and text.count("/*") == text.count("*/")
    )
    return op.op.at_file_scope or (is_whole and opened == closed >= has_arm)


class InlineCppOp(PtoOp):
    definition = Definition(
        "inline_cpp",
        "Prints its text as it is, in a function or before all functions. It may be written `emitc.verbatim`.",
        forms=("@value",),
        options=(Option("value", str, required=True),),
        pipe=Pipe.S,
        refine=_effects,
        rules=lambda: [r.needs("text that closes each brace, comment and #if that it opens", _stands_alone, True)],
    )

    @property
    def at_file_scope(self) -> bool:
        return getattr(self.parent_op(), "name", "") == "builtin.module"

    @property
    def runs(self) -> bool:
        """Whether it holds more than comments and directives."""
        return not all(
            line.lstrip()[:2] in ("", "//") or line.lstrip()[0] == "#" for line in self.option("value").splitlines()
        )
