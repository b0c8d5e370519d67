"""The values and blocks that the text being read may refer to."""

from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ptopass.diagnostics import Note, suggestion
from ptopass.dialects.pto import Position
from ptopass.syntax.source import Source


class NameTable:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.values: dict[str, SSAValue] = {}
        """In the order of their definitions."""
        self.blocks: dict[str, Block] = {}

    def define(self, name: str, value: SSAValue, offset: int) -> None:
        if name in self.values:
            owner = self.values[name].owner
            first: Any = owner.location if isinstance(owner, Operation) else None
            notes = [Note("it is first defined here", first.locate())] if isinstance(first, Position) else []
            raise self.source.error(offset, f"{name} is defined twice", *notes)
        self.values[name] = value

    def use(self, name: str, offset: int) -> SSAValue:
        value = self.values.get(name) or self.values.get(name.removesuffix("#0"))
        if value is None:
            near = suggestion(name, list(self.values)[-2000:])
            raise self.source.error(offset, f"{name[:80]} is not defined here{near}")
        return value
