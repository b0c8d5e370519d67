"""The C++ for ops that declare or describe things: tiles, views, pointers, local variables and FIFOs."""

from collections.abc import Callable
from math import prod
from typing import Any

from xdsl.ir import SSAValue

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.ops import fifo
from ptopass.dialects.pto.views import extents_of, layout_of, root_of, slot_view_of
from ptopass.emit.calls import render
from ptopass.emit.expressions import ONE, ZERO, Expr, add, binary, cast, choice, integer, offset
from ptopass.emit.mx_scales import dense_strides, holds_scales
from ptopass.emit.types import packing, struct_type
from ptopass.emit.values import Values, ViewExprs
from ptopass.target import Arch

_SPLITS = ("NO_SPLIT", "UP_DOWN", "LEFT_RIGHT", "UP_DOWN_ODD", "LEFT_RIGHT_ODD")


def _valid(values: Values, op: Any) -> list[Expr | None]:
    return [values.exprs.get(op.operand(name)) for name in ("valid_row", "valid_col")]


def _alloc(values: Values, op: pto.AllocOp) -> None:
    if op.addr is None:
        if op.result.first_use is None:
            return
        raise error_at(op, "this tile has no address", ["run plan-memory before printing C++"])
    if isinstance(op, pto.AllocTileOp):
        values.place_tile(op.result, values.exprs[op.addr], _valid(values, op))
    else:
        values.addresses[op.result] = values.index(op.addr)


def _slot(values: Values, op: pto.MultiTileGetOp) -> None:
    slots, slot = op.source.type, values.index(op.slot)
    if not 0 <= slot.low <= slot.high < slots.count:
        count = integer(slots.count)
        if slot.constant is not None:
            slot = integer(slot.constant % slots.count)
        else:
            slot = binary(slot if slot.low >= 0 else add(binary(slot, "%", count), count), "%", count)
    address = offset(values.addresses[op.source], [(slot, integer(slots.slot_bytes))])
    values.place_tile(op.result, address, _valid(values, op.source.owner))


def _subview(values: Values, op: pto.SubviewOp) -> None:
    parent = pto.physical_type_of(op.source)
    row, col = map(values.index, op.offsets)
    terms = []
    for index, box, stride, step in zip((row, col), parent.box, parent.strides, ((1, 0), (0, 1)), strict=True):
        inside = parent.offset_of(*step)
        if index.constant is not None:
            terms.append((ONE, integer(parent.offset_of(*(index.constant * each for each in step)))))
        elif inside * box == stride:
            terms.append((index, integer(inside)))
        else:
            terms += [
                (binary(index, "/", integer(box)), integer(stride)),
                (binary(index, "%", integer(box)), integer(inside)),
            ]
    extents = [_at_most(given, size) for given, size in zip(_valid(values, op), op.option("sizes"), strict=True)]
    values.place_tile(op.result, offset(values.address(op.source), terms), extents)


def _at_most(extent: Expr | None, size: int) -> Expr | None:
    if extent is None or extent.high <= size:
        return extent
    return None if extent.low >= size else choice(binary(extent, "<", integer(size)), extent, integer(size))


def _alias(values: Values, op: pto.AliasOp) -> None:
    source, old, new = values.exprs[op.src].text, pto.physical_type_of(op.src), pto.physical_type_of(op.result)
    if isinstance(op, pto.BitcastOp):
        values.place_tile(op.result, values.address(op.src), values.valid_extents(op.src))
    elif old.nbytes != new.nbytes or packing(old) != packing(new):
        values.place_tile(op.result, values.address(op.src))
    else:
        name = values.declare_tile(op.result)
        values.code.line(f"TRESHAPE({name}, {source});", name)


def _assign(values: Values, op: pto.AssignOp) -> None:
    values.code.line(render(values, op, "TASSIGN($tile, $addr);"))
    values.exprs[op.result], values.types[op.result] = values.exprs[op.tile], values.type_of(op.tile)


def _valid_shape(values: Values, op: pto.PtoOp) -> None:
    extents = values.valid_extents(op.operands[0])
    for result, extent in zip(op.results, extents[op.name.endswith("cols") :], strict=False):
        values.bind(result, extent)


def _shape(values: Values, view: SSAValue, given: tuple[SSAValue, ...]) -> list[Expr]:
    return [
        values.index(v) if known is None else integer(known) for known, v in zip(extents_of(view), given, strict=True)
    ]


def _make_view(values: Values, op: pto.MakeTensorViewOp) -> None:
    base = values.exprs[op.ptr]
    if op.ptr.type.scalar.cpp != op.result.type.scalar.cpp:
        base = cast(f"__gm__ {op.result.type.scalar.cpp}*", base)
    shape, layout = _shape(values, op.result, op.shape), layout_of(op.result)
    strides = dense_strides(shape, layout) if holds_scales(layout, len(shape)) else [*map(values.index, op.strides)]
    values.declare_view(op.result, ViewExprs(base, shape, strides), layout)


def _partition(values: Values, op: pto.PartitionViewOp) -> None:
    whole, layout = values.view(op.source), layout_of(op.result)
    if holds_scales(layout, len(whole.shape)) and layout != layout_of(op.source):  # only the load states it
        whole = whole._replace(strides=dense_strides(values.view(root_of(op.source)).shape, layout))
    base = offset(whole.base, zip(map(values.index, op.offsets), whole.strides, strict=True))
    values.declare_view(op.result, ViewExprs(base, _shape(values, op.result, op.sizes), whole.strides), layout)


def _view_query(values: Values, op: Any) -> None:
    view, dim = values.view(op.tensor_view), values.index(op.dim_index)
    *others, result = view.shape if op.name.endswith("dim") else view.strides
    for number, other in enumerate(others):
        result = choice(
            binary(dim, "==", integer(number)) if dim.constant is None else integer(dim.constant == number),
            other,
            result,
        )
    values.bind(op.result, result)


def _declare_entry(values: Values, entry: SSAValue[Any]) -> None:
    """A tile or view that a FIFO binds to one of its slots."""
    if isinstance(entry.type, pto.TileType):
        values.declare_tile(entry, _valid(values, entry.owner))
        return
    slots, shape = slot_view_of(entry), entry.type.shape
    like = values.views.get(slots) if slots is not None else None
    if like is not None and slots is not None and len(like.shape) == len(shape):
        extents = [
            whole if extent is None else integer(extent) for whole, extent in zip(like.shape, shape, strict=True)
        ]
        view, layout = ViewExprs(Expr("nullptr"), extents, like.strides), layout_of(slots)
    else:
        sizes = [extent or 1 for extent in shape]
        dense = [integer(prod(sizes[dim + 1 :])) for dim in range(len(sizes))]
        view, layout = ViewExprs(Expr("nullptr"), [*map(integer, sizes)], dense), "nd"
    name = values.declare_view(entry, view, layout)
    values.views[entry] = view._replace(base=Expr(f"{name}.data()"))


def _pointer_cast(values: Values, op: pto.PointerCastOp) -> None:
    value = values.exprs[op.input]
    if not isinstance(op.input.type, pto.PointerType):
        value = cast("uint64_t", value)
    values.bind(op.result, cast(values.type_of(op.result), value))


def _declare_local(values: Values, op: pto.PtoOp) -> None:
    name, type = values.name(op.result), op.result.type
    if isinstance(type, pto.StructType):
        declaration = f"{struct_type(type)} {name}"
    elif isinstance(type, pto.EventArrayType):
        declaration = f"int64_t {name}[{type.size}]"
    else:
        declaration = f"{type.scalar.cpp} {name}{''.join(f'[{extent}]' for extent in type.shape)}"
    values.code.line(f"{declaration};", name)


def _buffer(values: Values, op: pto.ReserveBufferOp | pto.ImportBufferOp) -> None:
    reserved = op if isinstance(op, pto.ReserveBufferOp) else op.reserved
    if reserved is None or reserved.base is None:
        raise error_at(op, "this buffer has no address", ["run plan-memory before printing C++"])
    values.exprs[op.result] = integer(reserved.base)


def _initialize(values: Values, op: pto.InitializePipeOp) -> None:
    ring, rings = op.gm_ring, [op.ring_address(direction) for direction in (pto.C2V, pto.V2C)]
    direction = {pto.C2V: "C2V", pto.V2C: "V2C", pto.BOTH: "BOTH"}[op.directions]
    if op.in_gm and values.arch is Arch.A5:
        direction += "_GM"
    local_slots = 2 if ring is None else op.option("local_slot_num") or op.slots
    sizes = f"{op.option('slot_size')}, {op.slots}, {local_slots}, {str(bool(op.option('nosplit'))).lower()}"
    type = values.code.alias("Fifo", f"TPipe<{op.option('flag_base') or 0}, Direction::DIR_{direction}, {sizes}>")
    name = values.name(op.result) if op.results else values.code.name("fifo")
    base = Expr("nullptr") if ring is None else values.pointer(ring)
    addresses = ", ".join((values.exprs[address] if address else ZERO).text for address in rings)
    values.code.line(f"{type} {name}({cast('__gm__ void*', base).text}, {addresses});")
    values.fifos[op] = name, type


def _set_scale(values: Values, push: pto.PushOp, init: pto.InitializePipeOp) -> None:
    setter = fifo.quantiser_of(push)
    if setter is not None and setter.operand("scale"):
        values.code.line(render(values, setter, f"SET_QUANT_SCALAR<{values.popped_element(init)}>($scale);"))
    elif setter is not None:
        values.code.line(render(values, setter, "SET_QUANT_VECTOR($scaling_tile);"))


def _transfer(values: Values, op: pto.TransferOp) -> None:
    init, entry = pto.fifo_of(op).init, op.entry
    name, type = values.fifos[init]
    if op.results:
        _declare_entry(values, op.result)
    if isinstance(op, pto.FreeOp) and entry is not None and isinstance(entry.type, pto.TileType):
        entry = None
    mode = f"TileSplitAxis::TILE_{_SPLITS[op.option('split')]}"
    if isinstance(op, pto.PushOp) and (epilogue := fifo.epilogue_cpp(init)):
        mode = values.code.alias("Epilogue", epilogue)
        _set_scale(values, op, init)
    types = [type, *([values.type_of(entry)] if entry else []), mode]
    arguments = [name, *([values.exprs[entry].text] if entry else [])]
    if lane := op.operand("aiv_subblockid"):
        arguments.append(cast("int32_t", values.exprs[lane]).text)
    call = op.name[4:].partition("_")[0].upper()
    values.code.line(f"{call}<{', '.join(types)}>({', '.join(arguments)});")


EMITTERS: dict[type, Callable[[Values, Any], None]] = {
    pto.AllocOp: _alloc,
    pto.MultiTileGetOp: _slot,
    pto.SubviewOp: _subview,
    **dict.fromkeys((pto.ReshapeOp, pto.BitcastOp), _alias),
    pto.AssignOp: _assign,
    **{pto.OPS[f"pto.{name}"]: _valid_shape for name in ("get_validshape", "tile_valid_rows", "tile_valid_cols")},
    pto.MakeTensorViewOp: _make_view,
    pto.PartitionViewOp: _partition,
    pto.AddPtrOp: lambda values, op: values.bind(op.result, add(values.exprs[op.ptr], values.index(op.offset))),
    pto.PointerCastOp: _pointer_cast,
    pto.ReserveBufferOp: _buffer,
    pto.ImportBufferOp: _buffer,
    pto.InitializePipeOp: _initialize,
    pto.TransferOp: _transfer,
    fifo.SetQuantOp: lambda values, op: None,
    **dict.fromkeys((pto.DeclareTileOp, pto.DeclareGlobalOp), lambda values, op: _declare_entry(values, op.result)),
    **{pto.OPS[f"pto.get_tensor_view_{what}"]: _view_query for what in ("dim", "stride")},
    **{pto.OPS[f"pto.declare_{what}"]: _declare_local for what in ("local_array", "eventid_array", "struct")},
}
"""By the op's class or a base of it."""
