"""Makes a failing kernel smaller by deleting lines and regions, for as long as it still fails."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from writer import BALLAST, PINNED

_VALUE = re.compile(r"%[\w.]+")
_FIFO_OPS = ("pto.aic_init", "pto.aiv_init", "pto.tpush", "pto.tfree")
_FLAG = re.compile(r"_flag(\[.*\])")


def shrink(text: str, fails: Callable[[str], bool]) -> str:
    """Takes one op a line, indented as it nests. Outer ops are tried first, since they take most with them."""
    lines, before, deepest = text.splitlines(), None, 2
    while before != len(lines) or deepest < max(map(_indent, lines)):
        before, at, deepest = len(lines), len(lines) - 1, deepest + 2
        while at > 2:
            for smaller in _without(lines, at) if _indent(lines[at]) <= deepest else ():
                if fails("\n".join(pruned := _pruned(smaller)) + "\n"):
                    at, lines = at - sum(line not in pruned for line in lines[:at]), pruned
                    break
            at = min(at, len(lines)) - 1
    return "\n".join(lines) + "\n"


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _without(lines: list[str], at: int) -> Iterator[list[str]]:
    """Kernels that lack the op at that line."""
    line = lines[at].strip()
    if line.startswith(("}", "return", "scf.yield", "scf.condition", "func.func", *_FIFO_OPS)) or line.endswith(PINNED):
        return
    if "pto.tpop" in line:
        free = next(n for n in range(at, len(lines)) if "pto.tfree" in lines[n])
        yield lines[:at] + lines[at + 1 : free] + lines[free + 1 :]
    elif flag := _FLAG.search(line):
        yield [other for other in lines if flag[1] not in other]
    elif " {" not in line or "scf." not in line:
        if not line.startswith("%"):
            yield lines[:at] + lines[at + 1 :]
    else:
        edges = [n for n in range(at, len(lines)) if _indent(lines[n]) == _indent(lines[at])]
        edges = edges[: next(number for number, edge in enumerate(edges) if lines[edge].strip() == "}") + 1]
        rest = lines[edges[-1] + 1 :]
        yield lines[:at] + rest
        counter = re.search(r"scf\.for (\S+) = (\S+)", line)
        for begin, end in pairwise(edges):
            body = [
                inner[2:]
                for inner in lines[begin + 1 : end]
                if not inner[_indent(lines[at]) + 2 :].startswith("scf.yield")
            ]
            if counter:
                body = [re.sub(rf"{counter[1]}\b", counter[2], inner) for inner in body]
            yield lines[:at] + body + rest


def _pruned(lines: list[str]) -> list[str]:
    """Without the one-line ops whose result is not used."""
    used, kept = set[str](), []
    for line in reversed(lines):
        names = _VALUE.findall(line)
        if (
            not line.lstrip().startswith("%")
            or names[0] in used
            or any(word in line for word in ("scf.", "tpop", BALLAST))
        ):
            used.update(names)
            kept.append(line)
    return kept[::-1]
