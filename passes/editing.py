"""Small edits of the IR that several passes make."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue

from ptopass.dialects import pto
from ptopass.dialects.xdsl_internals import (
    append,
    hint_of,
    initialise,
    insert_before,
    operands_of,
    ops_of,
    set_hint,
    value_type,
)

_Op = TypeVar("_Op", bound=Operation)


def copy_of(op: _Op, values: dict[SSAValue, SSAValue]) -> _Op:
    """As xDSL's `clone`, which walks the op twice and shortens a name such as `x_1` to `x`. Not for `cf` ops."""
    kind, operands = type(op), operands_of(op)
    types, properties, attributes = [*map(value_type, op.results)], op.properties.copy(), op.attributes.copy()
    copy = kind.__new__(kind)
    initialise(copy, map(values.get, operands, operands), types, properties, attributes, op.location)
    if types:
        _stand_for(op.results, copy.results, values)
    for region in op.regions:
        copy.add_region(Region([_copy_of_block(block, values) for block in region.blocks]))
    return copy


def _copy_of_block(block: Block, values: dict[SSAValue, SSAValue]) -> Block:
    copy = Block(arg_types=block.arg_types)
    _stand_for(block.args, copy.args, values)
    return extend(copy, [copy_of(op, values) for op in ops_of(block)])


def extend(block: Block, ops: Iterable[Operation]) -> Block:
    """Appends detached ops, of which none holds the block."""
    for op in ops:
        append(block, op)
    return block


def _stand_for(originals: Iterable[SSAValue], copies: Iterable[SSAValue], values: dict[SSAValue, SSAValue]) -> None:
    for original, copy in zip(originals, copies, strict=True):
        set_hint(copy, hint_of(original))
        values[original] = copy


def erase(op: Operation) -> None:
    """With the pure ops that only it used. Constants stay, since passes keep them at hand."""
    pending = [op]
    while pending:
        if block := (op := pending.pop()).parent:
            sources = [value.op for value in operands_of(op) if type(value) is OpResult]
            block.detach_op(op).drop_all_references()
            pending += filter(is_unused, sources)


def is_unused(op: Operation) -> bool:
    return type(op) is not arith.ConstantOp and pto.is_pure(op) and next(iter(op.results)).first_use is None


def move_before(op: Operation, anchor: Operation) -> None:
    assert op.parent and not (op is anchor or (op.regions and op.is_ancestor(anchor)))
    insert_before(op.parent.detach_op(op), anchor)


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
    pending = [(value.op, False) for value in reversed(values) if type(value) is OpResult]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            yield op
        elif op not in seen and wanted(op):
            seen.add(op)
            pending.append((op, True))
            pending += [(value.op, False) for value in [*operands_of(op)][::-1] if type(value) is OpResult]
