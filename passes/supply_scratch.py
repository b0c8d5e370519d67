"""Gives A3's row broadcasts scratch tiles of their own, in memory that the kernel leaves free.

Without one they all use the library's scratch memory, which puts a barrier between any two of them.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ptopass.analysis.liveness import extent_of
from ptopass.dialects import pto
from ptopass.passes.legalise import supply_scratch
from ptopass.target import Arch, Space, plannable

_USING_MORE = (func.CallOp, pto.AssignOp, pto.FlagOp, pto.InitializePipeOp)
"""With these, a function may use bytes that it does not declare, or count on its ops being as written."""


@dataclass(frozen=True)
class SupplyScratch(ModulePass):
    """Give optional scratch tiles to the ops of a function whose tiles are placed."""

    name = "supply-scratch"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions = pto.functions_of(op)
        if pto.arch_of(op) is Arch.A3 and len(functions) == 1:
            ops = pto.ops_in(functions[0])
            wanted = {each: kind.nbytes for each in ops if (kind := optional_scratch(each, Arch.A3))}
            if len(wanted) > 1 and sum(wanted.values()) <= _room_above(functions[0], ops):
                for each in wanted:
                    supply_scratch(each, Arch.A3)


def optional_scratch(op: Operation, arch: Arch) -> pto.TileType | None:
    return pto.omitted_scratch(op, arch) if isinstance(op, pto.PtoOp) and op.definition.scratch_is_optional else None


def _room_above(function: func.FuncOp, ops: list[Operation]) -> int:
    """The bytes of the vector buffer above all that the function uses."""
    tiles = [(pto.constant_of(op.addr), *extent_of(op)) for op in ops if isinstance(op, pto.AllocOp)]
    takes_tiles = any(isinstance(argument.type, pto.TileType) for argument in function.args)
    if takes_tiles or any(isinstance(op, _USING_MORE) for op in ops) or any(at is None for at, _, _ in tiles):
        return 0
    return plannable(Arch.A3, Space.VEC) - max((at or 0) + size for at, space, size in tiles if space is Space.VEC)
