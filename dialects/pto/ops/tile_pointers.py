"""Pointers into tiles. They become accesses to the tile itself, so that its memory is planned and synchronised."""

from typing import Any

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.diagnostics import error_at
from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.definition import define
from ptopass.dialects.pto.ops.memory import AssignOp
from ptopass.dialects.pto.ops.scalars import GetValueOp, LoadScalarOp, SetValueOp, StoreScalarOp
from ptopass.dialects.pto.ops.tensor_views import AddPtrOp
from ptopass.dialects.pto.queries import name_of, set_name
from ptopass.dialects.pto.types import INDEX, PointerType
from ptopass.dialects.xdsl_internals import users_of


def _access_tile_instead(op: Any) -> list[Any]:
    if any(isinstance(user, AssignOp) for user in users_of(op.src)):
        raise error_at(op, "pto.tile_buf_addr cannot follow a tile that pto.tassign moves", [_ADVICE])
    pointers: list[tuple[SSAValue, SSAValue | None]] = [(op.result, None)]
    for pointer, start in pointers:
        for user in users_of(pointer):
            if not isinstance(user, AddPtrOp | LoadScalarOp | StoreScalarOp):
                raise error_at(user, f"{user.name} cannot take a pointer into a tile", [_ADVICE])
            new: list[Operation] = [arith.IndexCastOp(user.offset, INDEX)] if user.offset.type != INDEX else []
            offset = new[-1].results[0] if new else user.offset
            if start is not None:
                new.append(arith.AddiOp(start, offset))
                offset = new[-1].results[0]
            if isinstance(user, AddPtrOp):
                pointers.append((user.result, offset))
            elif isinstance(user, StoreScalarOp):
                new.append(SetValueOp(dst=op.src, offset=offset, val=user.value))
            else:
                new.append(load := GetValueOp([user.result.type], src=op.src, offset=offset))
                set_name(load.result, name_of(user.result))
                user.result.replace_all_uses_with(load.result)
            for each in new:
                each.location = user.location
            Rewriter.insert_op(new, InsertPoint.before(user))
    for pointer, _ in reversed(pointers):
        for user in users_of(pointer):
            Rewriter.erase_op(user)
    return []


_ADVICE = "load and store through the pointer where it is made, or pass the tile itself"
define(
    "tile_buf_addr",
    "A pointer to a tile's first element. Loads and stores through it become `tgetval` and `tsetval`.",
    "src:none",
    forms=("$src {} : * -> ^",),
    results=(PointerType,),
    lower=_access_tile_instead,
    rules=lambda: [r.in_space("src result", "vec"), r.same_element("src result")],
)
