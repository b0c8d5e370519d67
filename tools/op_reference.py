#!/usr/bin/env python3
"""Writes docs/ops.md from the ops' definitions."""

import re
from collections import defaultdict
from pathlib import Path

from ptopass.dialects import pto
from ptopass.dialects.pto.forms import describe

PAGE = Path(__file__).resolve().parent.parent / "docs" / "ops.md"
HEAD = """# Op reference

`tools/op_reference.py` writes this page from the ops' definitions. [The dialect](dialect.md) explains the types.

Parts in `⟦ ⟧` are optional, and attributes go in `{...}` anywhere in an op. An operand is a tile that is read unless
it says otherwise. In the rules, `i8` stands for `ui8` too, and so on, and the layouts are those of
[tile types](dialect.md#tiles). "By operands" means that the pipe or call depends on their spaces or on attributes.
"""
TITLES = {
    "memory": "Tiles",
    "tensor_views": "Views and pointers",
    "tile_pointers": "Pointers into tiles",
    "transfers": "Loads and stores",
    "movement": "Copies",
    "elementwise": "Elementwise",
    "selection": "Comparison and selection",
    "reductions": "Reductions",
    "broadcasts": "Broadcasts",
    "rearranging": "Filling, joining and transposing",
    "interleaving": "Interleaving",
    "gathering": "Gathering and scattering",
    "sorting": "Sorting and counting",
    "indirect": "Indexed global memory",
    "conversion": "Conversion",
    "matrix": "Matrix products",
    "convolution": "Convolution",
    "scalars": "Scalars",
    "inline_cpp": "C++ as text",
    "sync": "Synchronisation",
    "fifo": "FIFOs",
    "comm": "Other devices",
    "urma": "Gathers between devices",
}
ROLES = {pto.Role.WRITE: "written", pto.Role.UPDATE: "read and written", pto.Role.SCRATCH: "scratch"}


def operand_text(operand: pto.Operand) -> str:
    remarks = [operand.kind.value] * (operand.kind is not pto.Kind.TILE) + ["a list"] * operand.variadic
    remarks += [ROLES[operand.role]] if operand.role in ROLES else []
    return f"`{operand.name}`" + (f" ({', '.join(remarks)})" if remarks else "")


def option_text(option: pto.Option) -> str:
    is_enum = issubclass(option.kind, pto.EnumAttr)
    values = ", ".join(option.kind.cases) if is_enum else option.kind.__name__.removesuffix("Attr").lower()
    default = "" if option.default is None else f"; default {option.default}".replace("False", "false")
    return f"`{option.name}` ({values}{'; required' * option.required}{default})"


def entry(name: str, definition: pto.Definition) -> str:
    pipe, cpp = definition.pipe, definition.cpp
    call = (
        re.sub(r"([$^@])(\w+)(\?|:\w+)?", lambda m: f"{m[2]}_type" if m[1] == "^" else m[2], cpp)
        if isinstance(cpp, str)
        else ""
    )
    facts = {
        "Operands": ", ".join(map(operand_text, definition.operands)),
        "Attributes": ", ".join(map(option_text, definition.options)),
        "Pipe": "by operands" if callable(pipe) else "" if pipe is None else pipe.name,
        "C++": "by operands" if callable(cpp) else call and f"`{call}`",
        "May be `dst`": ", ".join(definition.in_place.split()),
        "Rules": "; ".join(rule.text for rule in definition.rules()),
    }
    forms = "\n".join(f"{name} {describe(form)}".rstrip() for form in dict.fromkeys(definition.forms))
    lines = "".join(f"- {label}: {text}\n" for label, text in facts.items() if text)
    return f"### {definition.mnemonic}\n\n{definition.summary}\n\n```\n{forms}\n```\n\n{lines}".rstrip() + "\n"


def family_of(op_class: type[pto.PtoOp]) -> str:
    """The file that defines it."""
    return op_class.__module__.rpartition(".")[2]


def page() -> str:
    families = defaultdict(list)
    for name, op_class in sorted(pto.OPS.items()):
        families[family_of(op_class)].append(entry(name, op_class.definition))
    in_order = sorted(families, key=list(TITLES).index)
    return "\n".join([HEAD, *(f"## {TITLES[family]}\n\n" + "\n".join(families[family]) for family in in_order)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
