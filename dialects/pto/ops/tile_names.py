"""The names under which an op may reach the contents of a left or acc tile, so that all can change their packing."""

from collections.abc import Hashable
from typing import Any

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ptopass.dialects.pto.ops.memory import AllocOp, MultiTileGetOp
from ptopass.dialects.pto.queries import constant_of, function_of, ops_in
from ptopass.dialects.pto.tiles import Compact, MultiTileType, TileType
from ptopass.dialects.xdsl_internals import users_of


def declaration_of_slot(tile: SSAValue[Any]) -> Any:
    """What makes the tile, or the buffer of which it is a slot."""
    return tile.owner.source.owner if isinstance(tile.owner, MultiTileGetOp) else tile.owner


def _tiles_of(alloc: AllocOp) -> list[SSAValue[Any]]:
    slots = [user.result for user in users_of(alloc.result) if isinstance(user, MultiTileGetOp)]
    return slots or [alloc.result]


def _identity(alloc: AllocOp) -> Hashable:
    """Frontends declare the same tile anew for each result."""
    given = (alloc.addr, alloc.valid_row, alloc.valid_col)
    values = (value if (known := constant_of(value)) is None else known for value in given)
    return alloc if alloc.addr is None else (alloc.result.type, *values)


def _may_overlap(first: AllocOp, second: AllocOp) -> bool:
    if first.addr is None or second.addr is None or first.tile_type.space is not second.tile_type.space:
        return False
    ours, theirs = constant_of(first.addr), constant_of(second.addr)
    return ours is None or theirs is None or -second.result.type.nbytes < theirs - ours < first.result.type.nbytes


def _inherits_contents(allocs: list[AllocOp], ops: list[Operation]) -> bool:
    """Whether the first use of these tiles may need what another name has left in their bytes."""
    tiles = {tile for alloc in allocs for tile in _tiles_of(alloc)}
    first: Any = next((op for op in ops if not tiles.isdisjoint(op.operands) and op.name != "pto.set_validshape"), None)
    if first is None:
        return False
    fills = first.name in ("pto.tmov", "pto.textract") or first.name.startswith(("pto.tmatmul", "pto.tgemv"))
    return not fills or first.dst not in tiles or first.operand("acc_in") is not None


def names_of(tile: SSAValue[Any]) -> list[SSAValue[Any]]:
    """Its slots, its other declarations, and the accumulators tied to it. Empty if there may be more."""
    names = [tile]
    for name in names:
        if not isinstance(alloc := declaration_of_slot(name), AllocOp):
            return []
        tied = (
            getattr(user, role) for user in users_of(name) if user.name.endswith(".acc") for role in ("acc_in", "dst")
        )
        found = (*_tiles_of(alloc), *(other for other in tied if other.type.space is tile.type.space))
        names += [other for other in dict.fromkeys(found) if other not in names]
    own = [declaration_of_slot(name) for name in names]
    if all(alloc.addr is None for alloc in own) or (function := function_of(own[0])) is None:
        return names
    ops, groups, ours = ops_in(function), dict[Hashable, list[AllocOp]](), set(map(_identity, own))
    for op in ops:
        if isinstance(op, AllocOp) and any(_may_overlap(op, alloc) for alloc in own):
            groups.setdefault(None if _identity(op) in ours else _identity(op), []).append(op)
    if None not in groups or any(_inherits_contents(group, ops) for group in groups.values()):
        return []
    return list(dict.fromkeys(names + [name for alloc in groups[None] for name in _tiles_of(alloc)]))


def set_compact(names: list[SSAValue[Any]], compact: Compact) -> None:
    slots = dict.fromkeys(name.owner.source for name in names if isinstance(name.owner, MultiTileGetOp))
    for value in (*names, *slots):
        old = value.type
        new: TileType | MultiTileType = getattr(old, "tile", old).replace(compact=compact)
        if isinstance(old, MultiTileType) and isinstance(new, TileType):
            new = MultiTileType(new, old.count)
        Rewriter.replace_value_with_new_type(value, new)
