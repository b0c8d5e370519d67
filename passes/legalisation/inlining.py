"""Inlines calls of tile code, so that memory and flags are planned across them."""

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.diagnostics import error_at
from ptopass.dialects import pto

MAX_INLINED_OPS = 200_000
MAX_DEPTH = 100


def inline_tile_code(module: Operation) -> None:
    """A call stays if its callee only computes scalars, or if the caller has no core and starts a kernel for one."""
    budget = MAX_INLINED_OPS
    inlined: set[func.FuncOp] = set()
    tile_code: dict[func.FuncOp, bool] = {}
    for function in pto.callees_first(module):
        for call in [op for op in function.walk() if isinstance(op, func.CallOp)]:
            callee = pto.callee_of(call)
            if callee is None or not tile_code.get(callee) or _launches(call, callee):
                continue
            budget -= sum(1 for _ in callee.walk())
            if budget < 0 or _depth(call) + max(map(_depth, callee.walk())) > MAX_DEPTH:
                limits = f"{MAX_INLINED_OPS} ops or {MAX_DEPTH} levels of nesting"
                raise error_at(call, f"inlining the calls of tile code would pass {limits}")
            _inline(call, callee)
            inlined.add(callee)
        tile_code[function] = any(map(_is_tile_work, function.walk()))
    for function in reversed(pto.callees_first(module)):
        private = function.sym_visibility is not None and function.sym_visibility.data == "private"
        if function in inlined and private and not _is_called(function, module):
            Rewriter.erase_op(function)


def _is_tile_work(op: Operation) -> bool:
    if isinstance(op, pto.FlagOp | pto.BarrierOp | pto.MutexOp | pto.StoreScalarOp):
        return True
    return isinstance(op, pto.PtoOp) and any(
        isinstance(value.type, pto.TileType | pto.ViewType) for value in op.operands
    )


def _launches(call: func.CallOp, callee: func.FuncOp) -> bool:
    here, there = pto.core_of(call), pto.core_of(callee)
    has_fifos = any(isinstance(op, pto.InitializePipeOp | pto.ReserveBufferOp) for op in callee.walk())
    takes_tiles = any(isinstance(value.type, pto.TileType) for value in call.arguments)
    return has_fifos or (there is not None and there is not here and not (here is None and takes_tiles))


def _is_called(function: func.FuncOp, module: Operation) -> bool:
    name = function.sym_name.data
    return any(isinstance(op, func.CallOp) and op.callee.string_value() == name for op in module.walk())


def _depth(op: Operation) -> int:
    depth = 0
    while (parent := op.parent_op()) is not None:
        op, depth = parent, depth + 1
    return depth


def _inline(call: func.CallOp, callee: func.FuncOp) -> None:
    values: dict[SSAValue, SSAValue] = dict(zip(callee.body.block.args, call.arguments, strict=True))
    *ops, leave = callee.body.block.ops
    Rewriter.insert_op([op.clone(values) for op in ops], InsertPoint.before(call))
    Rewriter.replace_op(call, [], [values[value] for value in leave.operands])
