"""Descriptors that are declared for one call, where pto-isa would do the wrong thing with the operand's own."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.attributes import camel
from ptopass.dialects.pto.bursts import Axis, TransferError, bursts_of
from ptopass.dialects.pto.ops.memory import valid_of
from ptopass.dialects.pto.views import layout_of
from ptopass.emit.expressions import ONE, ZERO, Expr, binary, cast, choice, floating, integer, multiply, scaled
from ptopass.emit.types import packing, tile_type
from ptopass.emit.values import Values, ViewExprs, tile_arguments
from ptopass.target import Space


class StandIn(NamedTuple):
    name: str
    type: str


def _least(first: Expr, second: Expr) -> Expr:
    if first.constant is not None and second.constant is not None:
        return integer(min(first.constant, second.constant))
    return choice(binary(first, "<", second), first, second)


def _valid(values: Values, tile: SSAValue[Any]) -> list[Expr]:
    """As `int64_t`, and as constants where they are known."""
    extents = zip(valid_of(tile), values.valid_extents(tile), strict=True)
    return [cast("int64_t", asked) if known is None else integer(known) for known, asked in extents]


def _described(values: Values, view: ViewExprs, axes: Sequence[Axis], valid: Sequence[Expr]) -> ViewExprs:
    shape = []
    for number, axis in enumerate(axes):
        extent = (
            reduce(multiply, (view.shape[dim] for dim in axis.dims)) if axis.extent is None else integer(axis.extent)
        )
        if axis.cut and (extent := _least(valid[number == len(axes) - 1], extent)).constant is None:
            name = values.code.name("cols" if number == len(axes) - 1 else "rows")
            values.code.line(f"int64_t {name} = {extent.text};", name)
            extent = Expr(name)
        shape.append(Expr("0") if extent.constant == 0 else extent)  # A static extent must be positive.
    return ViewExprs(view.base, shape, [scaled(view.strides[axis.dims[-1]], axis.step) for axis in axes])


def transferred_view(values: Values, op: pto.PtoOp, name: str) -> StandIn:
    """The view of a load or store as `bursts.py` describes it, counting elements as the op's tile does."""
    value, tile = op.operand(name), op.operand("src" if name == "dst" else "dst")
    try:
        bursts = bursts_of(value, tile, values.arch, loads=name == "src")
    except TransferError as error:  # Inlining may have shown more of the view than the verifier saw.
        raise error_at(op, f"{op.name} {error}") from None
    packed = prod(packing(tile.type)) > 1
    offset = op.operand("offset")
    if offset is not None and op.option("cache_policy") != "l2_bypass":
        offset = None
    if not bursts.axes and not packed and offset is None:
        return StandIn(values.exprs[value].text, values.type_of(value))
    view = values.view(value)
    if offset is not None:
        moved = binary(cast("__gm__ uint8_t*", view.base), "+", values.exprs[offset])
        view = view._replace(base=cast(f"__gm__ {value.type.scalar.cpp}*", moved))
    if bursts.axes:
        rows, cols = _valid(values, tile)
        if tile.type.space is Space.ACC:  # The header divides by the view's width, which must not be cut to 0.
            cols = choice(binary(cols, ">", ZERO) if cols.constant is None else cols, cols, ONE)
        view = _described(values, view, bursts.axes, (rows, cols))
    if packed:
        along = max(len(view.shape) - 2 + tile.type.row_major, 0)
        shape = [scaled(extent, 1 + (dim == along)) for dim, extent in enumerate(view.shape)]
        view = ViewExprs(
            view.base, shape, [scaled(stride, 1 + (dim != along)) for dim, stride in enumerate(view.strides)]
        )
    variable = values.code.name(f"{values.exprs[value].text}_{'unpacked' if packed else 'moved'}")
    return StandIn(variable, values.tensor(variable, value.type, view, bursts.layout or layout_of(value)))


def tile_alias(values: Values, tile: SSAValue, suffix: str, type: pto.TileType, valid: Sequence[Expr]) -> StandIn:
    """Another descriptor at the tile's address."""
    own = values.exprs[tile].text
    alias = StandIn(values.code.name(f"{own}_{suffix}"), values.code.alias(*tile_type(type)))
    values.code.line(f"{alias.type} {alias.name}{tile_arguments(type, valid)};")
    if type.nbytes == pto.physical_type_of(tile).nbytes:
        values.code.line(f"TRESHAPE({alias.name}, {own});")
    else:
        values.code.line(f"TASSIGN({alias.name}, {values.address(tile).text});")
    return alias


def flipped(values: Values, op: pto.PtoOp, name: str) -> StandIn:
    """A column-major tile as the row-major one with the same bytes."""
    tile = op.operand(name)
    return tile_alias(
        values, tile, "flipped", pto.physical_type_of(tile).transposed(), values.valid_extents(tile)[::-1]
    )


def valid_in_both(values: Values, op: pto.PtoOp, name: str) -> StandIn:
    """A tile of a copy, with no more lines than its own, and valid as far as both tiles are.

    Its valid rows are left to run time, since a static shape of 1x1 would be copied on the scalar pipe.
    """
    tile = op.operand(name)
    type, own = pto.physical_type_of(tile), tile.type
    valid = [*map(_least, _valid(values, op.operand("src")), _valid(values, op.operand("dst")))]
    lines = {"rows": own.rows} if own.row_major else {"cols": own.cols}
    return tile_alias(
        values, tile, "common", type.replace(**lines, valid_rows=None, valid_cols=valid[1].constant), valid
    )


def boxed(values: Values, op: pto.PtoOp, name: str) -> StandIn:
    """An ND tile that is one block wide, as the NZ tile with the same bytes."""
    tile = op.operand(name)
    type = tile.type.replace(blayout=pto.Order.COL_MAJOR, slayout=pto.Order.ROW_MAJOR, fractal=512)
    return tile_alias(values, tile, "boxed", type, values.valid_extents(tile))


def with_static_width(values: Values, op: pto.PtoOp, name: str) -> StandIn:
    tile = op.operand(name)
    type = pto.physical_type_of(tile).replace(valid_cols=valid_of(tile)[1])
    return tile_alias(values, tile, "sized", type, values.valid_extents(tile))


def at_full_pitch(values: Values, op: pto.PtoOp, name: str) -> StandIn:
    """The left factor with all its rows valid, or the right one with all its columns."""
    tile = op.operand(name)
    type = pto.physical_type_of(tile)
    type = type.replace(valid_rows="all") if name == "lhs" else type.replace(valid_cols="all")
    return tile_alias(values, tile, "full", type, values.valid_extents(tile))


def as_conv_tile(values: Values, op: Any, name: str) -> StandIn:
    """The `ConvTile` that the op's attributes describe, at the tile's address."""
    tile = op.operand(name)
    type, shape = tile.type, ", ".join(map(str, op.option("shape")))
    layout = f"Layout::{op.option('conv_layout').upper()}"
    full = f"ConvTile<TileType::Mat, {type.scalar.cpp}, {type.rows * type.cols}, {layout}, ConvTileShape<{shape}>>"
    alias = StandIn(values.code.name(f"{values.exprs[tile].text}_conv"), values.code.alias("Conv", full))
    values.code.line(f"{alias.type} {alias.name};")
    values.code.line(f"TASSIGN({alias.name}, {values.address(tile).text});")
    for field, text in op.settings.items():
        number = floating(float(text), type.scalar).text if field == "pad_value" and type.scalar.is_float else text
        if field == "pad_list":
            for side, size in enumerate(text.split("x")):
                values.code.line(f"{alias.name}.SetPadList({side}, {int(size)});")
        else:
            values.code.line(f"{alias.name}.Set{camel(field)}({int(number) if number.isdigit() else number});")
    return alias
