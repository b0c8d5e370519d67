"""The tiles at the two ends of a FIFO, and whether they agree."""

from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects import pto
from ptopass.dialects.pto import Fifo, PopOp, TileType, TransferOp
from ptopass.target import Core

_UP_DOWN, _LEFT_RIGHT = 1, 2


def converts(op: TransferOp, fifo: Fifo) -> bool:
    return op.produces and fifo.init.option("acc_push_epilogue") is not None


def tile_type(op: TransferOp) -> TileType:
    assert op.entry is not None and isinstance(op.entry.type, TileType)
    return op.entry.type


def physical_type(op: TransferOp) -> TileType:
    assert op.entry is not None
    return pto.physical_type_of(op.entry)


def bytes_spanned(op: TransferOp, shape: tuple[int, int]) -> int:
    """From the first to the last valid byte of a popped tile, whose lines keep their pitch in its slot."""
    type = tile_type(op)
    return type.offset_of(shape[0] - 1, shape[1] - 1) + type.element_bits // 8 if all(shape) else 0


def valid_shape(op: TransferOp) -> tuple[int, int] | None:
    """Of the tile that is pushed or popped, where it is certain."""
    tile = op.entry
    if tile is None or not isinstance(type := tile.type, TileType):
        return None
    shape = [type.valid_rows, type.valid_cols]
    if None in shape:
        owner = tile.owner
        if not isinstance(owner, pto.AllocTileOp | PopOp) or any(
            isinstance(use.operation, pto.SetValidShapeOp) for use in tile.uses
        ):
            return None
        for axis, (name, extent) in enumerate((("valid_row", type.rows), ("valid_col", type.cols))):
            if shape[axis] is None:
                shape[axis] = pto.constant_of(owner.operand(name)) if owner.operand(name) else extent
    rows, cols = shape
    return None if rows is None or cols is None else (rows, cols)


def mismatch(push: TransferOp, pop: TransferOp, fifo: Fifo) -> CompileError | None:
    if not all(op.entry and isinstance(op.entry.type, TileType) for op in (push, pop)):
        return None
    given, taken = tile_type(push), tile_type(pop)
    if given.dtype.removeprefix("u") != taken.dtype.removeprefix("u") and not converts(push, fifo):
        message = f"the FIFO's ends differ in element type: {taken.dtype} is popped where {given.dtype} was pushed"
        return error_at(pop, message, [("it is pushed here", push)])
    split = pop.option("split")
    if split not in (0, _UP_DOWN, _LEFT_RIGHT):
        return None
    shapes = []
    for op in (push, pop):
        type, valid = physical_type(op), valid_shape(op)
        lanes = (1 + (split == _UP_DOWN), 1 + (split == _LEFT_RIGHT)) if pto.core_of(op) is Core.VECTOR else (1, 1)
        shapes.append(
            [shape and (shape[0] * lanes[0], shape[1] * lanes[1]) for shape in (valid, (type.rows, type.cols))]
        )
    if None in shapes[0] + shapes[1] or set(shapes[0]) & set(shapes[1]):
        # Each end lays a slot out by its own tile: in global memory by the valid columns, else by all (TPush.hpp).
        axis = int(taken.row_major or fifo.in_gm)
        ours, theirs = (shape and shape[axis] for shape in (each[not fifo.in_gm] for each in shapes))
        lines = (valid_shape(pop) or (taken.rows, taken.cols))[1 - axis]
        if not (ours and theirs) or ours == theirs or lines <= (1 if fifo.in_gm else taken.box[1 - axis]):
            return None
        what = f"{'valid ' * fifo.in_gm}{('rows', 'columns')[axis]}"
        message = f"the FIFO's ends differ in pitch: {theirs} {what} are popped where {ours} were pushed"
        return error_at(pop, message, [(f"it is pushed here; give both tiles as many {what}", push)])
    texts = ["{}x{}".format(*(shape[0] or ())) for shape in shapes]
    halves = ", counting both vector cores" * bool(split)
    message = f"the FIFO's ends differ in shape: {texts[1]} is popped where {texts[0]} was pushed{halves}"
    return error_at(pop, message, [("it is pushed here", push)])
