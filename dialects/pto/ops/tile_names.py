"""The names under which an op may reach the contents of a left or acc tile, so that all can change their packing."""

from collections.abc import Collection, Hashable
from typing import Any

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ptopass.dialects.pto.ops.memory import AllocOp, MultiTileGetOp
from ptopass.dialects.pto.queries import constant_of, function_of, ops_in
from ptopass.dialects.pto.tiles import Compact, MultiTileType, TileType
from ptopass.dialects.xdsl_internals import users_of
from ptopass.target import Space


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


def passes_on(op: Operation) -> bool:
    """Whether it only hands its tiles to other names."""
    return isinstance(op, scf.ForOp | scf.YieldOp | arith.SelectOp)


def _tied_at(op: Operation | None, index: int) -> list[SSAValue[Any]] | None:
    """All the values that a loop, branch or select may pass on as that result. None for any other op."""
    if isinstance(op, arith.SelectOp):
        return [op.lhs, op.rhs, op.result]
    if not isinstance(op, scf.ForOp | scf.IfOp):
        return None
    carried = [op.iter_args[index], op.body.block.args[index + 1]] if isinstance(op, scf.ForOp) else []
    return [*carried, op.results[index], *(last.operands[index] for arm in op.regions if (last := arm.block.last_op))]


def _tied_to(name: SSAValue[Any]) -> list[SSAValue[Any]] | None:
    """The other slots, what control flow makes of it or makes it of, and the other side of an accumulation."""
    owner, index = name.owner, getattr(name, "index", 0)
    if isinstance(alloc := declaration_of_slot(name), AllocOp):
        groups: list[list[SSAValue[Any]] | None] = [_tiles_of(alloc)]
    else:
        groups = [_tied_at(owner.parent_op(), index - 1) if isinstance(owner, Block) else _tied_at(owner, index)]
    for use in name.uses:
        user: Any = use.operation
        if isinstance(user, scf.YieldOp):
            groups.append(_tied_at(user.parent_op(), use.index))
        elif passes_on(user):
            groups.append(_tied_at(user, use.index - len(user.operands) + len(user.results)))
        elif user.name.endswith(".acc") and name.type.space is Space.ACC:
            groups.append([user.acc_in, user.dst])
    return None if None in groups else [value for group in groups for value in group or ()]


def _inherits_contents(tiles: Collection[SSAValue[Any]], users: list[Any]) -> bool:
    """Whether the first use of these tiles may need what another name has left in their bytes."""
    first = next((op for op in users if any(operand in tiles for operand in op.operands)), None)
    if first is None:
        return False
    fills = first.name in ("pto.tmov", "pto.textract") or first.name.startswith(("pto.tmatmul", "pto.tgemv"))
    return not fills or first.dst not in tiles or first.operand("acc_in") is not None


def names_of(tile: SSAValue[Any]) -> list[SSAValue[Any]]:
    """With those that are tied to it, and their other declarations. Empty if there may be more."""
    function = function_of(tile.owner if isinstance(tile.owner, Operation) else next(iter(tile.uses)).operation)
    ops = ops_in(function) if function else []
    declared: dict[Hashable, list[AllocOp]] = {}
    for op in ops:
        if isinstance(op, AllocOp) and op.tile_type.space is tile.type.space:
            declared.setdefault(_identity(op), []).append(op)
    own: list[AllocOp] = []
    names, seen = [tile], {tile}
    for name in names:
        if (found := _tied_to(name)) is None:
            return []
        if isinstance(alloc := declaration_of_slot(name), AllocOp) and (twins := declared.pop(_identity(alloc), None)):
            own.append(alloc)
            found += (each for twin in twins for each in _tiles_of(twin))
        names += (new := [other for other in dict.fromkeys(found) if other not in seen])
        seen.update(new)
    users = [op for op in ops if op.name != "pto.set_validshape"]
    neighbours = [allocs for allocs in declared.values() if any(_may_overlap(allocs[0], alloc) for alloc in own)]
    if neighbours and _inherits_contents(seen, [op for op in users if not passes_on(op)]):
        return []
    theirs = ({each for alloc in allocs for each in _tiles_of(alloc)} for allocs in neighbours)
    return [] if any(_inherits_contents(tiles, users) for tiles in theirs) else names


def set_compact(names: list[SSAValue[Any]], compact: Compact) -> None:
    slots = dict.fromkeys(name.owner.source for name in names if isinstance(name.owner, MultiTileGetOp))
    for value in (*names, *slots):
        old = value.type
        new: TileType | MultiTileType = getattr(old, "tile", old).replace(compact=compact)
        if isinstance(old, MultiTileType) and isinstance(new, TileType):
            new = MultiTileType(new, old.count)
        Rewriter.replace_value_with_new_type(value, new)
