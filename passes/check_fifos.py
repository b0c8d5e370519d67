"""Refuses FIFOs between the cube core and the vector cores that are certain to hang or to corrupt data."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.dialects.pto import TransferOp, ops_in


@dataclass(frozen=True)
class CheckFifos(ModulePass):
    """Refuse FIFOs whose two ends do not fit each other."""

    name = "check-fifos"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(inner, TransferOp) for inner in ops_in(op)):
            from ptopass.passes.fifos.checks import Fifos

            if error := next(Fifos(op).errors(), None):
                raise error
