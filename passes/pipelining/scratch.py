"""Gives ops the scratch tiles that they can do without, since -O2 chooses the addresses.

With one, A3's row broadcasts stop sharing the library's scratch memory, which forces a barrier between any two of them.
"""

from xdsl.dialects import func
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.dialects import pto


def supply_scratch(function: func.FuncOp) -> int:
    arch, count = pto.arch_of(function), 0
    for op in pto.ops_in(function):
        if isinstance(op, pto.PtoOp) and op.definition.scratch_is_optional and (kind := pto.omitted_scratch(op, arch)):
            scratch = pto.AllocTileOp(kind)
            scratch.location = op.location
            pto.set_name(scratch.result, "scratch")
            Rewriter.insert_op(scratch, InsertPoint.before(op))
            op.set_operand("tmp", scratch.result)
            count += 1
    return count
