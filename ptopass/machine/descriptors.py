"""Executes the ops that issue nothing: those on tiles' and views' descriptors, and on local variables."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import Any

from xdsl.ir import BlockArgument

from ptopass.dialects import pto
from ptopass.dialects.pto import MemoryType, MultiTileType, PointerType, TileType, ViewType, name_of
from ptopass.dialects.pto.types import LocalArrayType
from ptopass.dialects.pto.views import layout_of
from ptopass.machine.byte_sets import Memory
from ptopass.machine.frame import Action, Frame
from ptopass.machine.handles import Geometry, Stop, TileHandle, ViewHandle
from ptopass.machine.inputs import BLOCK, BLOCKS, LANE
from ptopass.target import Space

Builder = Callable[[Frame, Any], Action]
DESCRIPTOR_OPS: dict[str, Builder] = {}

_ARGUMENT_SHIFT = 48
"""As an integer, a pointer has its argument's number above this bit."""
_UNKNOWN_EXTENT = 64
_BYTES_PER_SCALE = 16
_LANES, _UNKNOWN_BLOCKS = 2, 4


class Unplaced(int):
    """The address of a reserved buffer that has none yet."""

    memory: Memory


def _executes(*mnemonics: str) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        DESCRIPTOR_OPS.update({f"pto.{mnemonic}": builder for mnemonic in mnemonics})
        return builder

    return register


def argument_name(argument: BlockArgument[Any]) -> str:
    return name_of(argument) or f"arg{argument.index}"


def argument_value(frame: Frame, argument: BlockArgument[Any]) -> TileHandle | ViewHandle | None:
    """None for a scalar."""
    type, name = argument.type, f"%{argument_name(argument)}"
    if isinstance(type, TileType | MultiTileType):
        tile = type if isinstance(type, TileType) else type.tile
        return new_tile(tile, Memory(type.space, name, placed=False), 0)
    if not isinstance(type, MemoryType):
        return None
    memory = frame.pointers[argument.index] = Memory(Space.GM, name, argument=argument.index)
    return dense_view(type, memory, 0)


def new_tile(
    type: TileType, memory: Memory, address: int, rows: int | None = None, cols: int | None = None
) -> TileHandle:
    rows, cols = (type.valid_rows if rows is None else rows), (type.valid_cols if cols is None else cols)
    return TileHandle(
        memory, address, Geometry.of(type), type.rows if rows is None else rows, type.cols if cols is None else cols
    )


def dense_view(type: MemoryType, memory: Memory, address: int) -> ViewHandle:
    shape = tuple(extent or _UNKNOWN_EXTENT for extent in type.shape) if isinstance(type, ViewType) else ()
    strides = tuple(accumulate(shape[:0:-1], mul, initial=type.element_bits // 8))[::-1]
    return ViewHandle(memory, address, type.element_bits // 8, shape, strides)


def unplaced_memory(op: pto.PtoOp, space: Space, nbytes: int | None = None) -> Memory:
    return Memory(space, f"%{name_of(op.result)}", placed=False, nbytes=nbytes)


def _aligned(address: int) -> int:
    if address % 32:
        raise Stop("gives a tile a misaligned address")
    return address


@_executes("alloc_tile", "alloc_multi_tile")
def _alloc(frame: Frame, op: pto.AllocOp) -> Action:
    type = op.tile_type
    whole = op.result.type
    nbytes = whole.count * whole.slot_bytes if isinstance(whole, MultiTileType) else type.nbytes
    memory = frame.memories[type.space] if op.addr else unplaced_memory(op, type.space, nbytes)
    blank = new_tile(type, memory, 0)

    def alloc(address: int | None, rows: int | None, cols: int | None) -> TileHandle:
        if address is None and frame.dataflow:
            frame.dataflow.forget(memory)
        rows, cols = (blank.valid_rows if rows is None else rows), (blank.valid_cols if cols is None else cols)
        if address is None and frame.inputs.fresh_tiles:
            fresh = replace(memory, name=f"{memory.name} of instruction {len(frame.run.instructions)}")
            return TileHandle(fresh, 0, blank.geometry, rows, cols)
        return TileHandle(memory, _aligned(address or 0), blank.geometry, rows, cols)

    return frame.computing(op, alloc, op.addr, op.valid_row, op.valid_col)


@_executes("multi_tile_get")
def _slot(frame: Frame, op: pto.MultiTileGetOp) -> Action:
    type = op.source.type

    def get(first: TileHandle, slot: int) -> TileHandle:
        tile = first.copy()
        tile.address += slot % type.count * type.slot_bytes
        return tile

    return frame.computing(op, get, op.source, op.slot)


@_executes("subview")
def _subview(frame: Frame, op: pto.SubviewOp) -> Action:
    type: TileType = op.result.type
    rows, cols = op.option("sizes")
    packed = Geometry.of(op.physical_type()).packed

    def cut(parent: TileHandle, row: int, col: int, valid_rows: int | None, valid_cols: int | None) -> TileHandle:
        geometry = parent.geometry
        tile = new_tile(type, parent.memory, parent.address, valid_rows, valid_cols)
        tile.valid_rows, tile.valid_cols = min(tile.valid_rows, rows), min(tile.valid_cols, cols)
        # The sizes may reach past the parent, as long as the valid extents do not.
        tile.geometry = geometry._replace(
            rows=min(rows, geometry.rows - row),
            cols=min(cols, geometry.cols - col),
            top=(geometry.top + row) % geometry.box_rows,
            left=(geometry.left + col) % geometry.box_cols,
            packed=packed,
        )
        if tile.valid_rows > 0 and tile.valid_cols > 0:
            if tile.valid_rows > tile.geometry.rows or tile.valid_cols > tile.geometry.cols:
                raise Stop("reaches outside a tile")
            tile.address += geometry.offset_of(row, col)
        return tile

    return frame.computing(op, cut, op.source, *op.offsets, op.valid_row, op.valid_col)


@_executes("treshape", "bitcast")
def _alias(frame: Frame, op: pto.AliasOp) -> Action:
    type: TileType = op.result.type
    keeps_valid = isinstance(op, pto.BitcastOp)
    geometry = Geometry.of(op.physical_type())._replace(rows=type.rows, cols=type.cols)

    def alias(tile: TileHandle) -> TileHandle:
        valid = (tile.valid_rows, tile.valid_cols) if keeps_valid and type.valid_rows is None else ()
        same_bytes = new_tile(type, tile.memory, tile.address, *valid)
        same_bytes.geometry = geometry
        return same_bytes

    return frame.computing(op, alias, op.src)


@_executes("reinterpret_tile")
def _reinterpret(frame: Frame, op: pto.ReinterpretOp) -> Action:
    def place(tile: TileHandle, offset: int, rows: int | None, cols: int | None) -> TileHandle:
        return new_tile(op.result.type, tile.memory, _aligned(tile.address + offset), rows, cols)

    return frame.computing(op, place, op.src, op.offset, op.valid_row, op.valid_col)


@_executes("copy_tile_descriptor")
def _copy(frame: Frame, op: pto.PtoOp) -> Action:
    return frame.computing(op, TileHandle.copy, op.operands[0])


@_executes("tget_scale_addr")
def _bind_scales(frame: Frame, op: pto.PtoOp) -> Action:
    def bind(tile: TileHandle, scales: TileHandle) -> None:
        memory = Memory(Space.SCALING, f"the scales of {tile.memory.name}", placed=False)
        scales.memory, scales.address = frame.scales.setdefault(tile.memory, memory), tile.address // _BYTES_PER_SCALE

    return frame.computing(op, bind, *op.operands)


@_executes("set_validshape")
def _set_valid(frame: Frame, op: pto.SetValidShapeOp) -> Action:
    def resize(tile: TileHandle, rows: int, cols: int) -> None:
        tile.valid_rows, tile.valid_cols = rows, cols

    return frame.computing(op, resize, op.source, op.valid_row, op.valid_col)


@_executes("get_validshape", "tile_valid_rows", "tile_valid_cols")
def _get_valid(frame: Frame, op: pto.PtoOp) -> Action:
    fields = ("valid_cols",) if op.name.endswith("cols") else ("valid_rows", "valid_cols")
    pairs = list(zip(map(frame.slot, op.results), fields, strict=False))

    def get(tile: TileHandle) -> None:
        for slot, field in pairs:
            frame.values[slot] = getattr(tile, field)

    source = frame.slot(op.operands[0])
    return lambda: get(frame.values[source])


@_executes("declare_tile")
def _declare_tile(frame: Frame, op: pto.PtoOp) -> Action:
    return frame.computing(op, new_tile(op.result.type, unplaced_memory(op, op.result.type.space), 0).copy)


@_executes("declare_global")
def _declare_view(frame: Frame, op: pto.PtoOp) -> Action:
    view = dense_view(op.result.type, unplaced_memory(op, Space.GM), 0)
    return frame.computing(op, lambda: view)


@_executes("tassign")
def _assign(frame: Frame, op: pto.AssignOp) -> Action:
    def assign(tile: TileHandle, address: int) -> TileHandle:
        tile.memory, tile.address = frame.memories[tile.memory.space], _aligned(address)
        return tile

    return frame.computing(op, assign, op.tile, op.addr)


@_executes("reserve_buffer")
def _reserve(frame: Frame, op: pto.ReserveBufferOp) -> Action:
    unplaced = Unplaced()
    unplaced.memory = unplaced_memory(op, op.space)
    return frame.computing(op, lambda: unplaced if op.base is None else op.base)


@_executes("make_tensor_view")
def _make_view(frame: Frame, op: pto.MakeTensorViewOp) -> Action:
    size, rank = op.result.type.element_bits // 8, len(op.shape)

    def make(pointer: ViewHandle, *extents: int) -> ViewHandle:
        return ViewHandle(
            pointer.memory, pointer.address, size, extents[:rank], tuple(size * n for n in extents[rank:])
        )

    return frame.computing(op, make, op.ptr, *op.shape, *op.strides)


@_executes("partition_view")
def _partition(frame: Frame, op: pto.PartitionViewOp) -> Action:
    rank = len(op.offsets)
    if rank == 2 and layout_of(op.result).startswith("mx"):
        return frame.computing(op, ViewHandle.somewhere, op.source, *op.offsets)
    return frame.computing(op, lambda view, *at: view.part(at[:rank], at[rank:]), op.source, *op.offsets, *op.sizes)


@_executes("get_tensor_view_dim", "get_tensor_view_stride")
def _extent(frame: Frame, op: pto.PtoOp) -> Action:
    def get(view: ViewHandle, axis: int) -> int:
        if not 0 <= axis < len(view.shape):
            raise Stop("asks for a dimension that a view lacks")
        return view.shape[axis] if op.name.endswith("dim") else view.strides[axis] // view.element_bytes

    return frame.computing(op, get, *op.operands)


@_executes("addptr")
def _add(frame: Frame, op: pto.AddPtrOp) -> Action:
    return frame.computing(op, lambda base, n: base._replace(address=base.element(n).begin), op.ptr, op.offset)


@_executes("castptr", "inttoptr", "ptrtoint")
def _cast(frame: Frame, op: pto.PointerCastOp) -> Action:
    type = op.result.type

    def cast(value: ViewHandle | int) -> ViewHandle | int:
        if isinstance(value, ViewHandle):
            value = (value.memory.argument + 1 << _ARGUMENT_SHIFT) + value.address
        if not isinstance(type, PointerType):
            return value
        number = (value + (1 << _ARGUMENT_SHIFT - 1) >> _ARGUMENT_SHIFT) - 1
        memory = frame.pointers.get(number, frame.memories[Space.GM])
        return dense_view(type, memory, value - (memory.argument + 1 << _ARGUMENT_SHIFT))

    return frame.computing(op, cast, op.input)


@_executes("declare_local_array", "declare_eventid_array", "declare_struct")
def _declare_variable(frame: Frame, op: pto.PtoOp) -> Action:
    return frame.computing(op, dict)


def _element_of(op: pto.PtoOp) -> Callable[[tuple[int, ...]], object]:
    """From an op's indices to the key of that element in its variable."""
    if op.name.startswith("pto.struct"):
        return lambda _: op.option("path")
    type: Any = op.operands[0].type
    shape = type.shape if isinstance(type, LocalArrayType) else (type.size,)

    def key(indices: tuple[int, ...]) -> object:
        if not all(0 <= index < extent for index, extent in zip(indices, shape, strict=True)):
            raise Stop("reaches outside a local array")
        return indices

    return key


@_executes("local_array_get", "eventid_array_get", "struct_get")
def _get(frame: Frame, op: pto.PtoOp) -> Action:
    key = _element_of(op)
    return frame.computing(op, lambda variable, *at: variable.get(key(at), 0), *op.operands)


@_executes("local_array_set", "eventid_array_set", "struct_set")
def _set(frame: Frame, op: pto.PtoOp) -> Action:
    key = _element_of(op)
    return frame.computing(op, lambda variable, *rest: variable.update({key(rest[:-1]): rest[-1]}), *op.operands)


@_executes("get_l2_cache_offset")
def _uncached_mapping(frame: Frame, op: pto.PtoOp) -> Action:
    """The machine has no L2 cache, and so maps global memory once."""
    return frame.computing(op, lambda: 0)


@_executes("get_block_idx", "get_subblock_idx", "get_block_num", "get_subblock_num")
def _query(frame: Frame, op: pto.PtoOp) -> Action:
    of_lanes = "subblock" in op.name

    def count() -> int:
        return _LANES if of_lanes else int(frame.inputs.pinned.get(BLOCKS, _UNKNOWN_BLOCKS))

    def index() -> int | float:
        given = frame.inputs.pinned.get(LANE if of_lanes else BLOCK)
        return frame.make_up(op, frame.inputs.draw(-count()) % count()) if given is None else given

    return frame.computing(op, count if op.name.endswith("num") else index)
