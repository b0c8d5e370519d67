"""Holds a kernel to its level: either the input gives every address, or it gives none."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.diagnostics import error_at
from ptopass.dialects.pto import AllocOp, AssignOp, PtoOp, ReserveBufferOp, arch_of, lacks_scratch, ops_in
from ptopass.target import Arch


@dataclass(frozen=True)
class LevelRules(ModulePass):
    """Refuse a given address below level 3, and a missing one at level 3."""

    name = "level-rules"

    level: int = 2
    plan_memory: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        arch = arch_of(op)
        for each in ops_in(op):
            if not isinstance(each, PtoOp):
                continue
            if self.level < 3 and (given := _given_address(each)):
                hint = "pass --pto-level=level3, or leave every address out for ptopass to choose"
                raise error_at(each, f"{given} is only supported when --pto-level=level3", [hint])
            if (self.level == 3 or not self.plan_memory) and (needed := _missing_address(each, arch)):
                cause = "--pto-level=level3" if self.level == 3 else "--enable-plan-memory=false"
                raise error_at(
                    each, f"{each.name} requires {needed} when {cause}", [f"with {cause}, nothing is placed for you"]
                )


def _given_address(op: PtoOp) -> str | None:
    if isinstance(op, AllocOp) and op.addr is not None:
        return f"the 'addr' operand of {op.name}"
    if isinstance(op, ReserveBufferOp) and not op.option("auto"):
        return f"{op.name} with an explicit 'base' (auto = false)"
    if isinstance(op, ReserveBufferOp) and op.base is not None:
        return f"a 'base' on {op.name}"
    return op.name if isinstance(op, AssignOp) else None


def _missing_address(op: PtoOp, arch: Arch) -> str | None:
    if isinstance(op, AllocOp) and op.addr is None:
        return "an 'addr' operand"
    if isinstance(op, ReserveBufferOp) and op.option("auto"):
        return "'auto = false' and an explicit 'base'"
    return "an explicit tmp tile" if lacks_scratch(op, arch) else None
