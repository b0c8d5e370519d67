"""Small edits of the IR that several passes make."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from ptopass.dialects import pto

_Op = TypeVar("_Op", bound=Operation)


def copy_of(op: _Op, values: dict[SSAValue, SSAValue]) -> _Op:
    """As xDSL's `clone`, which walks the op twice and shortens a name such as `x_1` to `x`."""
    copy = op.clone_without_regions(values, clone_name_hints=False)
    for old, new in zip(op.results, copy.results, strict=True):
        pto.set_name(new, pto.name_of(old))
    for region, new_region in zip(op.regions, copy.regions, strict=True):
        for block in region.blocks:
            new_region.add_block(new_block := Block(arg_types=block.arg_types))
            for argument, new_argument in zip(block.args, new_block.args, strict=True):
                pto.set_name(new_argument, pto.name_of(argument))
                values[argument] = new_argument
            new_block.add_ops([copy_of(inner, values) for inner in block.ops])
    return copy


def erase(op: Operation) -> None:
    """With the pure ops that only it used. Constants stay, since passes keep them at hand."""
    pending = [op]
    while pending:
        if block := (op := pending.pop()).parent:
            sources = [value.owner for value in op.operands]
            block.detach_op(op).drop_all_references()
            pending += [source for source in sources if isinstance(source, Operation) and is_unused(source)]


def is_unused(op: Operation) -> bool:
    return type(op) is not arith.ConstantOp and pto.is_pure(op) and op.results[0].first_use is None


def move_before(op: Operation, anchor: Operation) -> None:
    assert op.parent and anchor.parent
    anchor.parent.insert_op_before(op.parent.detach_op(op), anchor)


def blocks_around(op: Operation) -> Iterator[Block]:
    """From the inside out."""
    block = op.parent
    while block:
        yield block
        block = block.parent_block()


def common_block(ops: list[Operation]) -> Block:
    """The innermost that holds them all."""
    first, *others = {op.parent: op for op in ops}.values()
    outer = [set(blocks_around(other)) for other in others]
    return next(block for block in blocks_around(first) if all(block in blocks for blocks in outer))


def producers(values: list[SSAValue], wanted: Callable[[Operation], bool]) -> Iterator[Operation]:
    """The wanted ops that the values are computed by, each once and after those that it uses."""
    seen: set[Operation] = set()
    pending: list[tuple[object, bool]] = [(value.owner, False) for value in reversed(values)]
    while pending:
        op, is_ready = pending.pop()
        if isinstance(op, Operation):
            if is_ready:
                yield op
            elif op not in seen and wanted(op):
                seen.add(op)
                pending += [(op, True), *((value.owner, False) for value in reversed(op.operands))]
