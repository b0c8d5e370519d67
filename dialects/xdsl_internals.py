"""The only uses of xDSL's private fields: look here first when xDSL is upgraded.

These run for every op, and are several times quicker than the public properties and methods that they stand for.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from xdsl.dialects.arith import SignlessIntegerBinaryOperation
from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue, SSAValues, Use
from xdsl.irdl import IRDLOperation

from ptopass import process

if TYPE_CHECKING:
    from xdsl.parser import AttrParser

_Op = TypeVar("_Op", bound=Operation)

operands_of: Callable[[Operation], tuple[SSAValue, ...]] = attrgetter("_operands")
value_type: Callable[[SSAValue], Attribute] = attrgetter("_type")
hint_of: Callable[[SSAValue], str | None] = attrgetter("_name")


def set_hint(value: SSAValue, hint: str | None) -> None:
    """Unlike `name_hint`, it keeps a numeric suffix."""
    value._name = hint


def ops_of(block: Block) -> list[Operation]:
    ops, op = [], block._first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


def users_of(value: SSAValue, limit: int = -1) -> list[Operation]:
    """The op of each use, or of the first `limit`."""
    users: list[Operation] = []
    use = value.first_use
    while use is not None and len(users) != limit:
        users.append(use._operation)
        use = use._next_use
    return users


def initialise(
    op: _Op,
    operands: Iterable[SSAValue],
    result_types: Sequence[Attribute],
    properties: dict[str, Attribute],
    attributes: dict[str, Attribute],
    location: Any = UNKNOWN_LOC,
) -> _Op:
    """As `Operation.__init__`, but it keeps the dictionaries that it is given, and adds no default to them."""
    op._operands, uses = SSAValues(operands), []
    for index, operand in enumerate(op._operands):
        uses.append(use := Use(op, index, None, following := operand.first_use))
        if following is not None:
            following._prev_use = use
        operand.first_use = use
    op._operand_uses = tuple(uses)
    op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(result_types)])
    op.properties, op.attributes, op.location = properties, attributes, location
    op.regions, op.parent, op._next_op, op._prev_op = (), None, None, None
    return op


def append(block: Block, op: Operation) -> None:
    """As `add_op`, for an op that is new, and so cannot hold the block."""
    op.parent, op._prev_op = block, block._last_op
    if block._last_op is None:
        block._first_op = op
    else:
        block._last_op._next_op = op
    block._last_op = op


def insert_before(op: Operation, anchor: Operation) -> None:
    """As `insert_op_before`, for a detached op that does not hold the anchor."""
    assert anchor.parent is not None
    op.parent = anchor.parent
    anchor._insert_prev_op(op)
    if op._prev_op is None:
        anchor.parent._first_op = op


def skip_to(parser: "AttrParser", position: int) -> None:
    parser._resume_from(position)


def speed_up_xdsl() -> None:
    """Has C do what xDSL does in Python. Hashes change, so nothing may yet keep ops or values in a dictionary."""
    kind: Any
    for kind in (SSAValue, Block, Operation, IRDLOperation, SignlessIntegerBinaryOperation):
        kind.__hash__, kind.__eq__ = object.__hash__, object.__eq__
    for kind, name, field in ((SSAValue, "type", "_type"), (OpResult, "owner", "op")):
        setattr(kind, name, property(attrgetter(field)))


if process.is_own:
    speed_up_xdsl()
