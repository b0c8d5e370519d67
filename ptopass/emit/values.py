"""What stands for each SSA value in a function's C++."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

from xdsl.ir import Operation, SSAValue

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.ops.memory import rebinds
from ptopass.dialects.pto.peers import connections_of
from ptopass.dialects.pto.views import MAX_RANK, layout_of
from ptopass.dialects.xdsl_internals import users_of
from ptopass.emit.code import Code
from ptopass.emit.expressions import ONE, PREFIX, Expr, binary, integer, multiply, scaled
from ptopass.emit.mx_scales import holds_scales, stored
from ptopass.emit.types import packing, plain_type, tile_type, view_type
from ptopass.target import Arch, Space

_MAX_INLINED = 72
"""Characters of an expression that is written where it is used."""


class ViewExprs(NamedTuple):
    base: Expr
    shape: Sequence[Expr]
    strides: Sequence[Expr]

    def five_strides(self) -> list[Expr]:
        """pto-isa has five dimensions; each added one spans all that is inside it."""
        outer = multiply(self.shape[0], self.strides[0]) if self.shape else ONE
        return [*[outer] * (MAX_RANK - len(self.strides)), *self.strides]


def _braced(extents: Iterable[Expr]) -> str:
    return "{" + ", ".join(extent.text for extent in extents) + "}"


class Values:
    def __init__(self, arch: Arch, taken: Iterable[str]) -> None:
        self.arch, self.code = arch, Code(taken)
        self.exprs: dict[SSAValue, Expr] = {}
        self.types: dict[SSAValue, str] = {}
        """Of the tiles, views and FIFOs."""
        self.views: dict[SSAValue, ViewExprs] = {}
        self.addresses: dict[SSAValue, Expr] = {}
        """Of the tiles and multi-tile buffers that stay in one place."""
        self.fifos: dict[Operation, tuple[str, str]] = {}
        """The variable and the type of each initialize op."""
        self._popped: dict[Operation, str] = {}

    def name(self, value: SSAValue) -> str:
        kind = (
            "tile" if isinstance(value.type, pto.TileType) else "view" if isinstance(value.type, pto.ViewType) else "v"
        )
        name = self.code.name(pto.name_of(value), kind)
        self.exprs[value] = Expr(name)
        return name

    def index(self, value: SSAValue) -> Expr:
        """An integer of any width as an `int64_t`."""
        expr = self.exprs[value]
        if expr.constant is not None or plain_type(value.type) == "int64_t":
            return expr
        return Expr(f"(int64_t){expr.within(PREFIX)}", PREFIX, expr.low, expr.high)

    def bind(self, value: SSAValue, expr: Expr, inline: bool = False) -> None:
        """Gives a scalar or pointer its value: in a variable, unless it is trivial or may be inlined."""
        if expr.constant is not None or (inline and len(expr.text) <= _MAX_INLINED):
            self.exprs[value] = expr
            return
        name = self.name(value)
        self.code.line(f"{self.type_of(value)} {name} = {expr.text};", name)
        self.exprs[value] = Expr(name, low=expr.low, high=expr.high)

    def type_of(self, value: SSAValue) -> str:
        if value not in self.types:
            alias, full = self.spelling(value)
            self.types[value] = self.code.alias(alias, full) if alias else full
        return self.types[value]

    def spelling(self, value: SSAValue[Any]) -> tuple[str, str]:
        """A short name if the type wants one, and the type. A view from elsewhere has run-time strides."""
        type = value.type
        if isinstance(type, pto.TileType):
            return tile_type(pto.physical_type_of(value), _scale_role(value))
        if isinstance(type, pto.ViewType):
            shape, layout = type.shape, layout_of(value)
            if holds_scales(layout, len(shape)):
                extents = [Expr("") if extent is None else integer(extent) for extent in shape]
                shape = tuple(extent.constant for extent in stored(extents, extents, layout)[0])
            return view_type(type.dtype, type.scalar.cpp, shape, [None] * MAX_RANK, layout)
        if (plain := plain_type(type)) is None:
            raise error_at(_source_op(value), f"a value of type {type} cannot be passed on, yielded or selected")
        return "", plain

    def declare_view(self, value: SSAValue[Any], view: ViewExprs, layout: str | None = None) -> str:
        self.views[value], name = view, self.name(value)
        self.types[value] = self.tensor(name, value.type, view, layout or layout_of(value))
        return name

    def tensor(self, name: str, type: pto.MemoryType, view: ViewExprs, layout: str) -> str:
        """Declares a GlobalTensor, and gives its type."""
        if holds_scales(layout, len(view.shape)):
            view = ViewExprs(view.base, *stored(view.shape, view.strides, layout))
        shape, strides = view.shape, view.five_strides()
        known = [extent.constant for extent in shape], [stride.constant for stride in strides]
        alias = self.code.alias(*view_type(type.dtype, type.scalar.cpp, *known, layout))
        arguments = [view.base.text]
        if None in known[0] or None in known[1]:
            arguments += (_braced(each for each in group if each.constant is None) for group in (shape, strides))
        self.code.line(f"{alias} {name}({', '.join(arguments)});", name)
        return alias

    def view(self, value: SSAValue[Any]) -> ViewExprs:
        if value in self.views:
            return self.views[value]
        _refuse_scales(value)
        name, first = self.exprs[value].text, MAX_RANK - len(value.type.shape)
        dims = list(enumerate(value.type.shape, first))
        shape = [Expr(f"{name}.GetShape({dim})") if extent is None else integer(extent) for dim, extent in dims]
        return ViewExprs(Expr(f"{name}.data()"), shape, [Expr(f"{name}.GetStride({dim})") for dim, _ in dims])

    def converted(self, value: SSAValue, target: SSAValue[Any], type: str = "") -> Expr:
        """The value in the C++ type of `target`, which may be given as `type`."""
        expr = self.exprs[value]
        if isinstance(value.type, pto.TileType) and self.spelling(value) != self.spelling(target):
            assert isinstance(value.owner, Operation)
            raise error_at(
                value.owner,
                "this window's rows are not adjacent, so it cannot be passed on, yielded or selected",
                ["pass the whole tile and the offsets instead, and take the subview there"],
            )
        if not isinstance(value.type, pto.ViewType) or self.type_of(value) == (type := type or self.type_of(target)):
            return expr
        _refuse_scales(value)
        view = _in_rank_of(value, self.view(value))
        dynamic = (given for given, extent in zip(view.shape, target.type.shape, strict=True) if extent is None)
        return Expr(f"{type}({view.base.text}, {_braced(dynamic)}, {_braced(view.five_strides())})")

    def popped_element(self, end: pto.InitializePipeOp) -> str:
        """The element type of the tiles that come out of a FIFO."""
        if end not in self._popped:
            for connection in connections_of(cast(Operation, end.get_toplevel_object())):
                tiles = (op.entry.type for op in connection.transfers if isinstance(op, pto.PopOp) and op.entry)
                self._popped |= dict.fromkeys(connection.ends, next((tile.scalar.cpp for tile in tiles), ""))
        return self._popped[end]

    def pointer(self, value: SSAValue) -> Expr:
        """A pointer, or that to a view's first element."""
        return self.view(value).base if isinstance(value.type, pto.ViewType) else self.exprs[value]

    def address(self, tile: SSAValue) -> Expr:
        return self.addresses.get(tile) or Expr(f"(uint64_t){self.exprs[tile].text}.data()", PREFIX)

    def valid_extents(self, tile: SSAValue[Any]) -> list[Expr]:
        extents, type = [], tile.type
        for known, getter, packed in zip(
            (type.valid_rows, type.valid_cols), ("Row", "Col"), packing(type), strict=True
        ):
            asked = Expr(f"{self.exprs[tile].text}.GetValid{getter}()", low=0)
            extents.append(
                integer(known) if known is not None else asked if packed == 1 else binary(asked, "/", integer(packed))
            )
        return extents

    def declare_tile(self, tile: SSAValue[Any], valid: Sequence[Expr | None] = (None, None)) -> str:
        """Run-time valid extents that are not given are those of the whole tile."""
        name = self.name(tile)
        self.code.line(f"{self.type_of(tile)} {name}{tile_arguments(tile.type, valid)};", name)
        return name

    def place_tile(self, tile: SSAValue, address: Expr, valid: Sequence[Expr | None] = (None, None)) -> None:
        name = self.declare_tile(tile, valid)
        self.code.line(f"TASSIGN({name}, {address.text});", name)
        # An address that is asked of another tile holds only until that one is moved.
        if ".data()" not in address.text and not any(rebinds(user, tile) for user in users_of(tile)):
            self.addresses[tile] = address


def tile_arguments(type: pto.TileType, valid: Sequence[Expr | None]) -> str:
    """For the constructor: the valid extents that the C++ type leaves open."""
    static, whole = (type.valid_rows, type.valid_cols), (type.rows, type.cols)
    given = [integer(0) if static[n] == 0 else valid[n] or integer(whole[n]) for n in (0, 1)]
    extents = [scaled(given[n], packing(type)[n]).text for n in (0, 1) if not static[n]]
    return f"({', '.join(extents)})" if extents else ""


def _source_op(value: SSAValue) -> Operation:
    return value.owner if isinstance(value.owner, Operation) else cast(Operation, value.owner.parent_op())


def _in_rank_of(value: SSAValue[Any], view: ViewExprs) -> ViewExprs:
    """A window's type may leave out dimensions of one element."""
    spare = len(view.shape) - len(value.type.shape)
    units = [dim for dim, extent in enumerate(view.shape) if extent.constant == 1][:spare]
    kept = [dim for dim in range(len(view.shape)) if dim not in units]
    shape = [view.shape[dim] for dim in kept]
    pairs = zip(value.type.shape, (extent.constant for extent in shape), strict=False)
    if spare and (len(units) != spare or any(typed and given and typed != given for typed, given in pairs)):
        message = "this window has another shape than its type, so it cannot be passed on, yielded or selected"
        raise error_at(_source_op(value), message, ["give its type one dimension for each size"])
    return ViewExprs(view.base, shape, [view.strides[dim] for dim in kept])


def _refuse_scales(view: SSAValue[Any]) -> None:
    if holds_scales(layout_of(view), len(view.type.shape)):
        message = "a view of MX scales cannot be yielded or selected, or cut once it has been passed on"
        raise error_at(_source_op(view), message, ["pass the pointer instead, and make the view where it is used"])


def _scale_role(tile: SSAValue[Any]) -> str:
    """The scales of an MX matmul are declared in `scaling`, but pto-isa gives each side a tile type of its own."""
    type = tile.type
    if type.space is not Space.SCALING or type.dtype != "f8E8M0":
        return ""
    return {"ZZ": "ScaleLeft", "NN": "ScaleRight"}.get(type.layout, "")
