"""The only uses of xDSL's private fields: look here first when xDSL is upgraded.

The getters run for every op, and are several times quicker than the public properties that they stand for.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING

from xdsl.ir import Attribute, Operation, SSAValue

if TYPE_CHECKING:
    from xdsl.parser import AttrParser

operands_of: Callable[[Operation], tuple[SSAValue, ...]] = attrgetter("_operands")
next_op_of: Callable[[Operation], Operation | None] = attrgetter("_next_op")
value_type: Callable[[SSAValue], Attribute] = attrgetter("_type")
hint_of: Callable[[SSAValue], str | None] = attrgetter("_name")


def set_hint(value: SSAValue, hint: str | None) -> None:
    """Unlike `name_hint`, it keeps a numeric suffix."""
    value._name = hint


def skip_to(parser: "AttrParser", position: int) -> None:
    parser._resume_from(position)
