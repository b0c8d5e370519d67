"""Prints .pto text: names, constants, integer arithmetic and regions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

Index = str | int
"""The name of an `index` value, or a constant."""
PINNED = "  // pinned"
"""Ends the lines whose ops must run as often as written, and in that order."""
BALLAST = "%ballast"
"""Takes so much memory that tiles must share the rest."""
SYNCHRONISED = "  // -O2 takes the IR that the default level makes of this, as a kernel synchronised by hand."


class Writer:
    def __init__(self) -> None:
        self._constants: dict[str, str] = {}
        self._lines: list[str] = []
        self._depth = 2
        self._names = 0

    def name(self, hint: str) -> str:
        self._names += 1
        return f"%{hint}_{self._names}"

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def define(self, hint: str, text: str) -> str:
        name = self.name(hint)
        self.line(f"{name} = {text}")
        return name

    def constant(self, value: int, type: str = "index") -> str:
        name = f"%c{value}" if type == "index" else f"%c{value}_{type}"
        name = name.replace("-", "n")
        self._constants[name] = f"{value}.0 : {type}" if type.startswith(("f", "bf")) else f"{value} : {type}"
        return name

    def index(self, value: Index, type: str = "index") -> str:
        return self.constant(value, type) if isinstance(value, int) else value

    def arith(self, op: str, left: Index, right: Index, type: str = "index") -> str:
        if (op, right) in (("addi", 0), ("subi", 0), ("muli", 1), ("divsi", 1)):
            return self.index(left, type)
        return self.define("t", f"arith.{op} {self.index(left, type)}, {self.index(right, type)} : {type}")

    def cast(self, value: str, source: str, target: str) -> str:
        return value if source == target else self.define("t", f"arith.index_cast {value} : {source} to {target}")

    def affine(self, scale: int, value: Index, offset: Index) -> str:
        return self.arith("addi", self.arith("muli", value, scale), offset)

    def compare(self, predicate: str, left: Index, right: Index) -> str:
        return self.define("p", f"arith.cmpi {predicate}, {self.index(left)}, {self.index(right)} : index")

    def select(self, condition: str, yes: str, no: str, type: str = "index") -> str:
        return self.define("t", f"arith.select {condition}, {yes}, {no} : {type}")

    def results(self, count: int) -> tuple[str, list[str]]:
        """What an op with that many results starts with, and their names."""
        name = self.name("r")
        if count < 2:
            return (f"{name} = ", [name]) if count else ("", [])
        return f"{name}:{count} = ", [f"{name}#{number}" for number in range(count)]

    def yield_(self, values: Sequence[str], types: Sequence[str]) -> None:
        if values:
            self.line(f"scf.yield {', '.join(values)} : {', '.join(types)}")

    @contextmanager
    def region(self, opening: str, closes: bool = True) -> Iterator[None]:
        self.line(opening)
        self._depth += 1
        yield
        self._depth -= 1
        if closes:
            self.line("}")

    def body(self) -> str:
        constants = [f"    {name} = arith.constant {value}" for name, value in self._constants.items()]
        return "\n".join(constants + self._lines)
