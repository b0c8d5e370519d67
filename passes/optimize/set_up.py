"""The ops that open FIFOs. A function may have each only once, so they stay ahead of the test of its arguments."""

from xdsl.dialects import func
from xdsl.ir import Block, Operation

from ptopass.dialects import pto
from ptopass.passes.editing import producers
from ptopass.passes.sync.reasons import mention
from ptopass.target import Core

SET_UP = (pto.InitializePipeOp, pto.ReserveBufferOp, pto.ImportBufferOp)


def block_to_guard(function: func.FuncOp, core: Core) -> Block:
    """The function's, or the core's section if sections open FIFOs."""
    sections = [op for op in function.body.block.ops if isinstance(op, pto.SectionOp) and op.regions[0].blocks]
    if any(isinstance(op, SET_UP) for section in sections for op in section.regions[0].block.ops):
        return next(section.regions[0].block for section in sections if pto.core_of(section) is core)
    return function.body.block


def obstacle_to_guard(function: func.FuncOp) -> str:
    """Why the test could not stand between the set-up and all the work, if it could not."""
    ops, body = pto.ops_in(function), function.body.block
    set_up: list[Operation] = [op for op in ops if isinstance(op, SET_UP)]
    for op in set_up:
        if op.parent is not body and not isinstance(op.parent_op(), pto.SectionOp):
            return f"the {mention(op)} is in a branch or a loop"
        for source in producers(list(op.operands), lambda _: True):
            if source.parent is op.parent and not (pto.is_pure(source) or isinstance(source, SET_UP)):
                return f"the {mention(op)} needs the result of the {mention(source)}"
    if all(op.parent is body for op in set_up):
        return ""
    cores: set[Core | None] = set()
    for op in ops:
        if isinstance(op, pto.SectionOp):
            if op.parent is not body or pto.core_of(op) in cores:
                return "its sections open FIFOs, and a core enters more than one"
            cores.add(pto.core_of(op))
        elif _uses_tiles(op) and pto.core_of(op) is None:
            return f"its sections open FIFOs, and the {mention(op)} is outside them"
    return ""


def _uses_tiles(op: Operation) -> bool:
    return not pto.is_pure(op) and any(isinstance(value.type, pto.TileType) for value in op.operands)
