"""Inlines calls of tile code, so that memory and flags are planned across them."""

from collections.abc import Sequence

from xdsl.dialects import func, scf
from xdsl.ir import Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.ops.memory import has_gaps
from ptopass.dialects.pto.queries import MAX_NESTING, folded_value_of, makes_pointer
from ptopass.dialects.pto.verification import OpChecker
from ptopass.target import Space

MAX_INLINED_OPS = 200_000


def inline_tile_code(module: Operation) -> None:
    """A call stays if its callee only computes scalars from its arguments, or if it starts a kernel for a core."""
    budget = MAX_INLINED_OPS
    inlined: set[func.FuncOp] = set()
    callers: set[func.FuncOp] = set()
    tile_code: dict[func.FuncOp, bool] = {}
    for function in pto.callees_first(module):
        for call in [op for op in function.walk() if isinstance(op, func.CallOp)]:
            callee = pto.callee_of(call)
            if callee is None or not tile_code.get(callee) or _launches(call, callee):
                continue
            budget -= sum(1 for _ in callee.walk())
            if budget < 0 or _depth(call) + max(map(_depth, callee.walk())) > MAX_NESTING:
                limits = f"{MAX_INLINED_OPS} ops or {MAX_NESTING} levels of nesting"
                raise error_at(call, f"inlining the calls of tile code would pass {limits}")
            _inline(call, callee)
            inlined.add(callee)
            callers.add(function)
        tile_code[function] = any(map(_is_tile_work, function.walk()))
    called = {op.callee.root_reference.data for op in pto.ops_in(module) if isinstance(op, func.CallOp)}
    for function in inlined:
        if pto.is_private(function) and function.sym_name.data not in called:
            Rewriter.erase_op(function)
    for function in pto.functions_of(module):
        if function in callers:
            _check_again(function, OpChecker(pto.arch_of(module)))


def _check_again(outer: Operation, checker: OpChecker) -> None:
    """The verifier took each tile argument to be dense, and knew no argument's strides, valid shape or value."""
    for region in _regions_that_may_run(outer):
        for op in region.ops:
            if op.regions:
                _check_again(op, checker)
            elif isinstance(op, pto.PtoOp) and (
                op.definition.pipe is not None
                or any(isinstance(value.type, pto.TileType) and has_gaps(value) for value in op.operands)
            ):
                checker.check(op, pto.core_of(op))


def _regions_that_may_run(op: Operation) -> Sequence[Region]:
    """A callee may guard an op against the very constant that it is called with."""
    if isinstance(op, scf.IfOp) and (taken := folded_value_of(op.cond)) is not None:
        return [op.true_region if taken else op.false_region] if taken or op.false_region.blocks else []
    if isinstance(op, scf.ForOp):
        lower, upper = folded_value_of(op.lb), folded_value_of(op.ub)
        return op.regions if lower is None or upper is None or lower < upper else []
    return op.regions


def _is_tile_work(op: Operation) -> bool:
    if isinstance(op, pto.FlagOp | pto.BarrierOp | pto.MutexOp | pto.StoreScalarOp) or makes_pointer(op):
        return True
    return isinstance(op, pto.PtoOp) and any(
        isinstance(value.type, pto.ViewType) or getattr(value.type, "space", Space.GM) is not Space.GM
        for value in op.operands
    )


def _launches(call: func.CallOp, callee: func.FuncOp) -> bool:
    here, there = pto.core_of(call), pto.core_of(callee)
    has_fifos = any(isinstance(op, pto.InitializePipeOp | pto.ReserveBufferOp) for op in callee.walk())
    takes_tiles = any(isinstance(value.type, pto.TileType) for value in call.arguments)
    return has_fifos or (there is not None and there is not here and not (here is None and takes_tiles))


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
