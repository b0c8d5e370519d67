"""The constraints that op families share. Each names operands in a string, and passes over those that are absent."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ptopass.diagnostics import listed
from ptopass.dialects.pto.definition import PtoOp, Rule
from ptopass.dialects.pto.queries import constant_of
from ptopass.dialects.pto.types import scalar_of, type_text
from ptopass.dialects.xdsl_internals import operands_of, value_type
from ptopass.target import Arch

A3, A5 = Arch.A3, Arch.A5
FLOATS = "f16 f32"
NUMBERS = "i16 i32 f16 f32"
ALL_NUMBERS = "i8 i16 i32 f16 bf16 f32"
FP8 = "f8E4M3 f8E5M2"
FP4 = "f4E2M1x2 f4E1M2x2"
LOW_PRECISION = f"{FP8} hif8 f8E8M0 {FP4}"


class Subject:
    """An op as rules see it: each operand's name gives its type, or None if it is absent."""

    def __init__(self, op: PtoOp, arch: Arch) -> None:
        self.op: Any = op
        self.arch, self.option = arch, op.option
        types = [*map(value_type, operands_of(op))]
        for name, index in op.layout.index.items():  # a lookup that ends in `__getattr__` is slow
            setattr(self, name, types[index])
        self.result: Any = value_type(op.result) if op.results else None

    def __getattr__(self, name: str) -> Any:
        return self.op.type_of(name)

    def each(self, names: str) -> Iterator[tuple[str, Any]]:
        """The name and type of each value of those operands."""
        for name in names.split():
            values = self.op.results if name == "result" else self.op.group(name) if self.op.operand(name) else ()
            yield from ((name, value.type) for value in values)

    def constant(self, name: str) -> int | None:
        """For a contextual rule."""
        return constant_of(self.op.operand(name))


Test = Callable[[Subject], object]


def dtype_of(type: Any) -> str:
    """Of a tile, view, pointer or scalar."""
    scalar = getattr(type, "scalar", None) or scalar_of(type)
    return scalar.dtype if scalar else type_text(type)


def is_one_of(type: Any, dtypes: str) -> bool:
    """`i8` stands for `ui8` too, and so on; `ui8` stands only for itself."""
    dtype = dtype_of(type)
    return not {dtype, dtype.removeprefix("u")}.isdisjoint(dtypes.split())


def agree(*extents: int | None) -> bool:
    """Whether the known ones are equal."""
    return len(set(extents) - {None}) <= 1


def at_least(extent: int | None, least: int | None) -> bool:
    return extent is None or least is None or extent >= least


def valid(tile: Any) -> tuple[int | None, int | None]:
    return tile.valid_rows, tile.valid_cols


def is_empty(tile: Any) -> bool:
    """A valid shape of 0x0 marks an op that this core skips."""
    return valid(tile) == (0, 0)


def _names(names: str) -> str:
    return listed(names.split(), "and")


def needs(text: str, test: Test, contextual: bool = False) -> Rule:
    """`text` completes "the op needs ..."."""
    return Rule(text, lambda op: None if test(op) else f"needs {text}", contextual=contextual)


def on(arch: Arch, *rules: Rule) -> Rule:
    return when(f"on {arch.upper()}", lambda op: op.arch is arch, *rules)


def when(condition: str, test: Test, *rules: Rule) -> Rule:
    """The rules hold only where the test does. `condition` completes a sentence, as "with a tmp" does."""

    def check(op: Subject) -> str | None:
        faults = (rule.check(op) for rule in rules) if test(op) else ()
        return next((f"{condition} {fault}" for fault in faults if fault), None)

    text = f"{condition}: ({'; '.join(rule.text for rule in rules)})" if rules[1:] else f"{condition}: {rules[0].text}"
    return Rule(text, check, any(rule.contextual for rule in rules))


def only_on(arch: Arch) -> Rule:
    return Rule(f"{arch.upper()} only", lambda op: None if op.arch is arch else f"exists only on {arch.upper()}")


def _each(names: str, text: str, wanted: str, has: Callable[[Any], object], fits: Callable[[Any], bool]) -> Rule:
    def check(op: Subject) -> str | None:
        wrong = ((name, type) for name, type in op.each(names) if not fits(type))
        return next((f"needs {name} {wanted}, not {has(type)}" for name, type in wrong), None)

    return Rule(f"{_names(names)} {text}", check)


def in_space(names: str, spaces: str) -> Rule:
    wanted = f"in {listed(spaces.split())}"
    return _each(names, wanted, wanted, lambda type: f"in {type.space}", lambda type: type.space in spaces.split())


def row_major(names: str) -> Rule:
    return _each(names, "row-major", "to be row-major", lambda _: "column-major", lambda type: type.row_major)


_LAYOUTS = {
    "ND": "row_major, none_box",
    "DN": "col_major, none_box",
    "NZ": "col_major, row_major",
    "ZN": "row_major, col_major",
    "ZZ": "row_major, row_major",
    "NN": "col_major, col_major",
}


def laid_out(names: str, layouts: str) -> Rule:
    wanted = f"to have the layout {listed(f'{layout} ({_LAYOUTS[layout]})' for layout in layouts.split())}"
    text = f"laid out {listed(layouts.split())}"
    return _each(names, text, wanted, lambda type: type.layout, lambda type: type.layout in layouts.split())


def elements(names: str, dtypes: str, more_on_a5: str = "") -> Rule:
    def of(allowed: str) -> Rule:
        wanted = f"of {listed(allowed.split())}"
        return _each(names, wanted, wanted, dtype_of, lambda type: is_one_of(type, allowed))

    if not more_on_a5:
        return of(dtypes)
    chips = on(A3, of(dtypes)), on(A5, of(f"{dtypes} {more_on_a5}"))
    text = f"{of(dtypes).text}, on A5 also {listed(more_on_a5.split())}"
    return Rule(text, lambda op: chips[op.arch is A5].check(op))


def full_precision(names: str) -> Rule:
    wanted = "not of 8-bit or 4-bit floats"
    return _each(names, wanted, "of integers or wider floats", dtype_of, lambda t: not is_one_of(t, LOW_PRECISION))


def _same(names: str, what: str, of: Callable[[Any], tuple[Any, ...]]) -> Rule:
    def check(op: Subject) -> str | None:
        given = [(name, of(type)) for name, type in op.each(names)]
        for index, (name, mine) in enumerate(given):
            for other, theirs in given[:index]:
                if not all(map(agree, mine, theirs)):
                    first, second = ("x".join("?" if x is None else str(x) for x in each) for each in (theirs, mine))
                    return f"needs {other} and {name} to have the same {what}, not {first} and {second}"
        return None

    return Rule(f"{_names(names)} of one {what}", check)


def same_element(names: str) -> Rule:
    return _same(names, "element type", lambda type: (dtype_of(type),))


def same_width(names: str) -> Rule:
    return _same(names, "element size", lambda type: (f"{type.element_bits} bits",))


def same_shape(names: str) -> Rule:
    return _same(names, "shape", lambda type: getattr(type, "shape", None) or (type.rows, type.cols))


def same_valid(names: str) -> Rule:
    return _same(names, "valid shape", valid)


def same_rows(names: str) -> Rule:
    return _same(names, "number of valid rows", lambda type: (type.valid_rows,))


def same_cols(names: str) -> Rule:
    return _same(names, "number of valid columns", lambda type: (type.valid_cols,))


def not_empty(names: str) -> Rule:
    return _each(
        names, "with no valid extent of 0", "to have valid rows and columns", lambda _: "0", lambda t: 0 not in valid(t)
    )


def holds_bytes(name: str, text: str, least: Callable[[Subject], int]) -> Rule:
    """`text` says how many bytes, for the op reference."""

    def check(op: Subject) -> str | None:
        type = op.op.type_of(name)
        if type is None or type.nbytes >= least(op):
            return None
        return f"needs {name} to hold at least {least(op)} bytes, not {type.nbytes}"

    return Rule(f"{name} of at least {text}", check)


def converts(pairs: dict[str, str], source: str = "src", to: str = "dst", exact: bool = False) -> Rule:
    """From each group of element types, to those that it may become. If `exact`, `i8` does not stand for `ui8`."""

    def is_among(type: Any, dtypes: str) -> bool:
        return dtype_of(type) in dtypes.split() if exact else is_one_of(type, dtypes)

    def check(op: Subject) -> str | None:
        old, new = op.op.type_of(source), op.op.type_of(to)
        allowed = " ".join(results for sources, results in pairs.items() if is_among(old, sources))
        if is_among(new, allowed):
            return None
        others = f"only to {listed(allowed.split())}" if allowed else f"only from {listed(' '.join(pairs).split())}"
        return f"cannot convert {dtype_of(old)} to {dtype_of(new)}, {others}"

    return Rule(", ".join(f"{'/'.join(old.split())} to {'/'.join(new.split())}" for old, new in pairs.items()), check)


def in_range(name: str, low: int, high: int | None = None) -> Rule:
    """Of an attribute, or of an operand if it is a constant."""
    text = f"at least {low}" if high is None else f"from {low} to {high}"

    def check(op: Subject) -> str | None:
        numbers = [op.option(name)] if name in op.op.properties else []
        numbers += map(constant_of, op.op.group(name) if op.op.operand(name) else ())
        wrong = (n for n in numbers if n is not None and (n < low or (high is not None and n > high)))
        return next((f"needs {name} to be {text}, not {number}" for number in wrong), None)

    return Rule(f"{name} {text}", check, contextual=True)


def distinct(names: str) -> Rule:
    def test(op: Subject) -> bool:
        values = [value for name in names.split() if (value := op.op.operand(name))]
        return len(set(values)) == len(values)

    return needs(f"{_names(names)} to be different tiles", test, contextual=True)
