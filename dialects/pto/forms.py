"""The written forms of an op. One form, such as `ins($src <<, $tmp>> : *) outs($dst : *)`, serves to read and print.

| Element | Meaning |
|---|---|
| `$name`, `$name...` | an operand; any number of them |
| `*` | the types of the operands since the last `*` |
| `^name`, `^name...` | the type of that operand, or of each in that list |
| `^`, `^...` | a result's type; any number of them |
| `@name`, `@name...` | an attribute's value; any number of integers |
| `{}` | where the other attributes are printed, by default at the end; they are read anywhere |
| `<< ... >>` | an optional part |
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

VALUE, TYPE, ANGLED, LITERAL = "%", "!", "<>", "#"
"""The shape of an op's text has one of these for each value, type, `<...>` and attribute; other tokens stand as is."""

_ELEMENT = re.compile(r"(\s*)(?:([$^@])(\w*)(\.\.\.)?|(\{\}|\*)|(->|\w+|\S))")


class FormElement(NamedTuple):
    space: str
    sigil: str
    """Empty for a literal token, whose text is `name`."""
    name: str
    many: bool


class Reading(NamedTuple):
    """What each token of a shape is, by its position."""

    operands: dict[str, tuple[int, ...]]
    types: tuple[tuple[int, int], ...]
    """Each operand type, and the value that must have it."""
    results: tuple[int, ...]
    attributes: dict[str, tuple[int, ...]]


def _alternatives(form: str) -> Iterator[str]:
    """The form with each optional part left in or out, the shortest first."""
    optional = re.search(r"(\s*)<<((?:(?!<<).)*?)>>", form)
    if optional is None:
        yield form
        return
    before, after = form[: optional.start()], form[optional.end() :]
    yield from _alternatives(before + after)
    yield from _alternatives(before + ("" if optional[2][0] == "," else optional[1]) + optional[2] + after)


@lru_cache(maxsize=1024)
def expand(forms: tuple[str, ...]) -> tuple[tuple[FormElement, ...], ...]:
    """Every way to write the op, as a flat list of elements."""
    return tuple(
        tuple(
            FormElement(space, sigil or mark, name or literal, bool(many))
            for space, sigil, name, many, mark, literal in _ELEMENT.findall(flat)
        )
        for flat in dict.fromkeys(flat for form in forms for flat in _alternatives(form))
    )


@lru_cache(maxsize=4096)
def readings(forms: tuple[str, ...], shape: tuple[str, ...]) -> tuple[Reading, ...]:
    """The ways in which a text of this shape fits the forms."""
    return tuple(
        _reading(elements, taken)
        for elements in expand(forms)
        for taken in _match([element for element in elements if element.sigil != "{}"], shape, 0, 0)
    )


def _fits(sigil: str, token: str) -> bool:
    if sigil == "@":
        return token in (LITERAL, ANGLED) or token.isidentifier()
    return token == VALUE if sigil == "$" else token in (TYPE, ANGLED)


def _match(elements: Sequence[FormElement], shape: Sequence[str], at: int, untyped: int) -> Iterator[list[range]]:
    """Yields the tokens that each element takes. `untyped` counts the operands since the last `*`."""
    if not elements:
        if at == len(shape):
            yield []
        return
    _, sigil, name, many = elements[0]
    counts: Iterable[int]
    if not sigil:
        counts = [1] if at < len(shape) and shape[at] == name else []
    else:
        most = 0
        while (
            (next := at + 2 * most) < len(shape) and _fits(sigil, shape[next]) and (not most or shape[next - 1] == ",")
        ):
            most += 1
        wanted = untyped if sigil == "*" else 1
        # No form has more than two single elements of a kind straight after a list of that kind.
        counts = range(most, max(most - 3, -1), -1) if many else [wanted] if most >= wanted else []
    for count in counts:
        after = 0 if sigil == "*" else untyped + count * (sigil == "$")
        for rest in _match(elements[1:], shape, at + max(2 * count - 1, 0), after):
            yield [range(at, at + 2 * count, 2), *rest]


def _reading(elements: Sequence[FormElement], taken: Sequence[range]) -> Reading:
    operands: dict[str, tuple[int, ...]] = {}
    attributes: dict[str, tuple[int, ...]] = {}
    types: list[tuple[int, int]] = []
    results: list[int] = []
    untyped: list[int] = []
    for (_, sigil, name, _), tokens in zip((e for e in elements if e.sigil != "{}"), taken, strict=True):
        if sigil == "$":
            operands[name] = tuple(tokens)
            untyped += tokens
        elif sigil == "*":
            types += zip(tokens, untyped, strict=True)
            untyped = []
        elif sigil == "^" and name:
            types += zip(tokens, operands[name], strict=False)
        elif sigil == "^":
            results += tokens
        elif sigil == "@":
            attributes[name] = tuple(tokens)
    return Reading(operands, tuple(types), tuple(results), attributes)


def describe(form: str) -> str:
    """The form as a manual shows it, with optional parts in `⟦ ⟧`."""
    text = (
        form.replace(", {}", ", {...}")
        .replace(" {}", "")
        .replace("{} ", "")
        .replace("<<", "⟦")
        .replace(">>", "⟧")
        .replace("*", "types")
    )
    return re.sub(r"\^\w*", "type", re.sub(r"@(\w+)", lambda name: name[1].upper(), text)).replace("$", "%")
