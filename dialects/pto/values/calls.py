"""The registry of values, and one op ready to be executed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ptopass.dialects.pto.definition import PtoOp
from ptopass.dialects.pto.values.memory import TileData
from ptopass.target import Arch

T = TypeVar("T")
Semantics = Callable[["OpCall"], Any]
VALUES: dict[str, Semantics] = {}
"""What each op does, by its full name."""

_SCRATCH_ON_A5 = ("pto.tcolsum", "pto.tsort32", "pto.tmrgsort")


def computes(*mnemonics: str) -> Callable[[Semantics], Semantics]:
    def register(semantics: Semantics) -> Semantics:
        VALUES.update({f"pto.{mnemonic}": semantics for mnemonic in mnemonics})
        return semantics

    return register


class OpCall:
    """An op of `VALUES`. Its options, and during a call its operands, are attributes; an absent operand is None."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, op: PtoOp, arch: Arch) -> None:
        definition, layout = op.definition, op.layout
        vars(self).update({option.name: op.option(option.name) for option in definition.options})
        vars(self).update({operand.name: None for operand in definition.operands})
        self.op, self.arch, self.on_a3, self.mnemonic = op, arch, arch is Arch.A3, definition.mnemonic
        self._facts: dict[Callable[..., Any], Any] = {}
        self._semantics = VALUES[op.name]
        self._names = [operand.name for operand in layout.declared]
        self._lists = [(o.name, layout.slices[o.name]) for o in definition.operands if o.variadic]
        # A3's `tci` is printed in its scalar form, which takes no scratch.
        uses_scratch = op.name != "pto.tci" if self.on_a3 else op.name in _SCRATCH_ON_A5
        self._scratch = op.type_of("tmp") if uses_scratch else None

    def __call__(self, *operands: Any) -> Any:
        """Executes it, and gives its result if it has one. Raises `OutOfBounds`."""
        named = vars(self)
        named.update(zip(self._names, operands, strict=True))
        for name, where in self._lists:
            named[name] = operands[where]
        with np.errstate(all="ignore"):
            return self._semantics(self) if self._scratch is None else self._with_scratch(operands)

    def fact(self, about: Callable[[Any, Arch], T]) -> T:
        """What follows from the op and the chip alone, which is worked out once."""
        if about not in self._facts:
            self._facts[about] = about(self.op, self.arch)
        return cast(T, self._facts[about])

    def _with_scratch(self, operands: tuple[Any, ...]) -> Any:
        """The library uses its scratch after reading the sources, and before writing the destination."""
        tmp, scratch = self.tmp, self._scratch
        assert scratch is not None
        shared = {
            name
            for name, operand in zip(self._names, operands, strict=True)
            if name != "tmp" and isinstance(operand, TileData) and tmp.shares_bytes_with(operand)
        }
        if shared <= {"dst"}:
            tmp.spoil(scratch.rows, scratch.cols)
        result = self._semantics(self)
        if shared and "dst" not in shared:
            tmp.spoil(scratch.rows, scratch.cols)
        return result
