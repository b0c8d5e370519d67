"""Gives ops the scratch tiles that they can do without, since -O2 chooses the addresses.

With one, `tci` runs on the vector pipe instead of as a scalar loop, and A3's row broadcasts stop sharing the library's
scratch memory, which forces a barrier between any two of them.
"""

from xdsl.dialects import func
from xdsl.dialects.builtin import f32, i64
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.dialects import pto
from ptopass.dialects.pto import TileType
from ptopass.passes.counters import Constants
from ptopass.target import Arch, Space

_PLACEHOLDER = TileType(Space.VEC, f32, 1, 8)
"""A5 chooses the vector form of `tci` by the operand, and does not touch it."""


def supply_scratch(function: func.FuncOp) -> int:
    arch, count = pto.arch_of(function), 0
    for op in pto.ops_in(function):
        if isinstance(op, pto.PtoOp) and op.definition.scratch_is_optional and op.operand("tmp") is None:
            if kind := pto.omitted_scratch(op, arch):
                scratch = pto.AllocTileOp(kind)
            elif arch is Arch.A5 and op.name == "pto.tci" and op.type_of("dst").rows == 1:
                scratch = pto.AllocTileOp(_PLACEHOLDER, Constants(function)(0, i64))
            else:
                continue
            scratch.location = op.location
            pto.set_name(scratch.result, "scratch")
            Rewriter.insert_op(scratch, InsertPoint.before(op))
            op.set_operand("tmp", scratch.result)
            count += 1
    return count
