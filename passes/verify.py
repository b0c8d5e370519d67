"""Refuses what the chip cannot run."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.dialects import pto


@dataclass(frozen=True)
class Verify(ModulePass):
    """Refuses what the chip cannot run."""

    name = "verify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pto.callees_first(op)
