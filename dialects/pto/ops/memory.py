"""Ops that declare tiles and FIFO entries, or alias tiles. None of them moves data."""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import Attribute, Operation, SSAValue

from ptopass.dialects.pto.definition import Definition, Option, PtoOp, define
from ptopass.dialects.pto.ops import memory_rules
from ptopass.dialects.pto.queries import constant_of, folded_value_of
from ptopass.dialects.pto.tiles import Compact, MultiTileType, TileType
from ptopass.dialects.pto.types import INDEX, TensorViewType
from ptopass.dialects.xdsl_internals import users_of

Groups = Mapping[str, Sequence[SSAValue]]
Properties = Mapping[str, Attribute]
_MAX_USES_SEARCHED = 256
_PLACED = "addr?:index valid_row?:index valid_col?:index"
_PLACED_FORM = "<<addr = $addr>> <<valid_row = $valid_row>> <<valid_col = $valid_col>> {} : ^"


def type_of_first(groups: Groups, _: Properties) -> list[Attribute]:
    return [next(iter(groups.values()))[0].type]


class AllocOp(PtoOp):
    """Declares local memory. `addr` is in bytes; the valid extents are given where the type has `?`."""

    addr: SSAValue | None
    valid_row: SSAValue | None
    valid_col: SSAValue | None

    def __init__(
        self,
        type: TileType | MultiTileType,
        addr: SSAValue | None = None,
        valid_row: SSAValue | None = None,
        valid_col: SSAValue | None = None,
    ) -> None:
        super().__init__([type], addr=addr, valid_row=valid_row, valid_col=valid_col)

    @property
    def tile_type(self) -> TileType:
        """The type of the tile, or of each slot."""
        type: TileType | MultiTileType = self.result.type
        return type if isinstance(type, TileType) else type.tile


class AllocTileOp(AllocOp):
    definition = Definition(
        "alloc_tile",
        "Declares a tile. Tiles alias wherever their addresses overlap.",
        _PLACED,
        (_PLACED_FORM,),
        results=(TileType,),
        pure=True,
        rules=memory_rules.tile,
    )


class AllocMultiTileOp(AllocOp):
    definition = Definition(
        "alloc_multi_tile",
        "Declares 2 to 16 slots of one tile type, side by side.",
        _PLACED,
        (_PLACED_FORM,),
        results=(MultiTileType,),
        pure=True,
        rules=memory_rules.slots,
    )


class MultiTileGetOp(PtoOp):
    definition = Definition(
        "multi_tile_get",
        "The tile in one slot.",
        "source:slots:none slot:index",
        ("$source[$slot] {} : ^source -> ^",),
        results=(TileType,),
        infer=lambda groups, _: [getattr(groups["source"][0].type, "tile", INDEX)],
        pure=True,
        rules=memory_rules.slot,
    )
    source: SSAValue[MultiTileType]
    slot: SSAValue

    def __init__(self, source: SSAValue, slot: SSAValue) -> None:
        super().__init__(source=source, slot=slot)


def _window_type(groups: Groups, properties: Properties) -> list[Attribute]:
    parent = groups["source"][0].type
    sizes = [size.value.data for size in getattr(properties.get("sizes"), "data", ())]
    if not isinstance(parent, TileType) or len(sizes) != 2 or min(sizes) <= 0:
        raise ValueError("pto.subview takes a tile and two positive sizes")
    valid_rows, valid_cols = (
        constant_of(groups[name][0]) if groups[name] else size
        for name, size in zip(("valid_row", "valid_col"), sizes, strict=True)
    )
    return [parent.replace(rows=sizes[0], cols=sizes[1], valid_rows=valid_rows, valid_cols=valid_cols)]


class SubviewOp(PtoOp):
    definition = Definition(
        "subview",
        "A window of a tile, in the tile's own layout.",
        "source:none offsets...:index valid_row?:index valid_col?:index",
        ("$source[$offsets...] sizes [@sizes...] <<valid [$valid_row, $valid_col]>> {} : ^source <<-> ^>>",),
        (Option("sizes", tuple, required=True),),
        results=(TileType,),
        infer=_window_type,
        pure=True,
        rules=memory_rules.subview,
    )
    source: SSAValue[TileType]
    offsets: tuple[SSAValue, ...]
    """The row and the column."""
    valid_row: SSAValue | None
    valid_col: SSAValue | None

    def __init__(
        self,
        source: SSAValue,
        offsets: Sequence[SSAValue],
        sizes: Sequence[int],
        valid_row: SSAValue | None = None,
        valid_col: SSAValue | None = None,
    ) -> None:
        super().__init__(source=source, offsets=offsets, sizes=sizes, valid_row=valid_row, valid_col=valid_col)

    def physical_type(self) -> TileType:
        """The C++ tile that stands for the window, at `physical_type_of(source).offset_of(row, col)`.

        A C++ tile has no stride of its own, so a window whose lines are not adjacent keeps its parent's shape.
        """
        parent, window = physical_type_of(self.source), self.result.type
        assert isinstance(window, TileType)
        lines = window.rows if window.row_major else window.cols
        if parent.strides == window.strides or (lines == 1 and not window.boxed and window.nbytes % 32 == 0):
            return window
        # A compact tile would take its pitch from its own valid shape.
        compact = Compact.Null if window.compact is Compact.Normal else window.compact
        return window.replace(rows=parent.rows, cols=parent.cols, compact=compact)

    def seems_in_source(self) -> bool:
        """Whether all of it lies within the source and starts on a box, if its run-time offsets are taken for 0."""
        parent: TileType = self.source.type
        offsets = (constant_of(at) or 0 for at in self.offsets)
        window = zip(offsets, self.option("sizes"), (parent.rows, parent.cols), parent.box, strict=True)
        return all(at >= 0 and at % step == 0 and at + size <= whole for at, size, whole, step in window)

    def cuts_packed_boxes(self) -> bool:
        """A compact tile's lines lie as far apart as its valid shape says, which a window cannot follow."""
        parent = self.source.type
        if not parent.boxed or parent.compact is not Compact.Normal:
            return False
        valid = valid_of(self.source)
        if parent.is_packed(*valid) is not False:
            return False
        same_pitch = valid_of(self.result)[parent.row_major] == valid[parent.row_major] and not has_gaps(self.result)
        return not same_pitch or any(constant_of(offset) != 0 for offset in self.offsets)


def physical_type_of(tile: SSAValue) -> TileType:
    """The type that lays out a tile's bytes, which for a subview may be larger than its own."""
    while isinstance(owner := tile.owner, AssignOp):
        tile = owner.tile
    type = owner.physical_type() if isinstance(owner, (SubviewOp, AliasOp)) else tile.type
    assert isinstance(type, TileType)
    return type


def has_gaps(tile: SSAValue[Any]) -> bool:
    """Whether it is a window whose lines are not adjacent."""
    own: TileType = tile.type
    return (whole := physical_type_of(tile)) is not own and own.lines > 1 and whole.pitch != own.pitch


def _place(tile: SSAValue) -> tuple[object, int]:
    """What the tile's address is counted from, and its offset from there."""
    op = tile.owner
    if isinstance(op, AssignOp) or any(rebinds(user, tile) for user in users_of(tile, _MAX_USES_SEARCHED)):
        return object(), 0
    if isinstance(op, ReinterpretOp):
        (base, start), offset = _place(op.src), constant_of(op.offset)
        return (tile, 0) if offset is None else (base, start + offset)
    if isinstance(op, AliasOp):
        return _place(op.src)
    if isinstance(op, SubviewOp):
        (base, start), (row, col) = _place(op.source), map(constant_of, op.offsets)
        if row is not None and col is not None:
            return base, start + physical_type_of(op.source).offset_of(row, col)
    elif isinstance(op, MultiTileGetOp):
        (base, start), slot = _place(op.source), constant_of(op.slot)
        return ((base, op.slot), start) if slot is None else (base, start + slot * op.source.type.slot_bytes)
    elif isinstance(op, AllocOp) and op.addr is not None:
        address = constant_of(op.addr)
        return (op.addr, 0) if address is None else (op.tile_type.space, address)
    return tile, 0


def same_place(first: SSAValue, second: SSAValue) -> bool:
    """Whether two tiles certainly start at the same byte."""
    return first is second or _place(first) == _place(second)


def rebinds(op: Operation, tile: SSAValue) -> bool:
    """Whether an op that uses the tile gives it another address."""
    if op.name == "pto.tget_scale_addr":
        return op.operands[1] is tile
    return isinstance(op, AssignOp) or op.name.startswith("pto.tpop")


def valid_of(tile: SSAValue[Any]) -> tuple[int | None, int | None]:
    """A tile's valid extents, as far as its type or the constants that it is declared with give them for good."""
    rows, cols, op = (kind := tile.type).valid_rows, kind.valid_cols, tile.owner
    op = op.source.owner if type(op) is MultiTileGetOp else op
    if (rows is not None and cols is not None) or not isinstance(op, (AllocOp, ReinterpretOp, SubviewOp)):
        return rows, cols
    users = users_of(tile, _MAX_USES_SEARCHED)
    if len(users) == _MAX_USES_SEARCHED or not {SetValidShapeOp, AssignOp}.isdisjoint(map(type, users)):
        return rows, cols
    return (
        _known_extent(op.operand("valid_row"), kind.rows) if rows is None else rows,
        _known_extent(op.operand("valid_col"), kind.cols) if cols is None else cols,
    )


def _known_extent(given: SSAValue | None, whole: int) -> int | None:
    """One beyond the tile is cut at run time, or lies under a guard that is never taken."""
    return known if (known := folded_value_of(given)) is not None and 0 <= known <= whole else None


class AliasOp(PtoOp):
    """The bytes of `src` under another type."""

    src: SSAValue[TileType]

    def __init__(self, src: SSAValue, type: TileType) -> None:
        super().__init__([type], src=src)

    def physical_type(self) -> TileType:
        """Where `src` has gaps, the result has the same lines at the same pitch."""
        new: TileType = self.result.type
        old, whole = self.src.type, physical_type_of(self.src)
        if whole is old or (old.lines == 1 and new != old) or not self.keeps_lines():
            return new
        if new.row_major != old.row_major:
            whole = whole.transposed()
        length = (whole.cols if new.row_major else whole.rows) * old.element_bits // new.element_bits
        rows, cols = (whole.rows, length) if new.row_major else (length, whole.cols)
        return new.replace(rows=rows, cols=cols, compact=whole.compact)

    def keeps_lines(self) -> bool:
        old, new = self.src.type, self.result.type
        same_boxes = not old.boxed or (old.element_bits, old.fractal) == (new.element_bits, new.fractal)
        return same_boxes and (old.lines, old.pitch, old.compact) == (new.lines, new.pitch, new.compact)

    def loses_gaps(self) -> bool:
        """A C++ tile's pitch is its width, so only lines that stay whole can stay apart (common/pto_tile.hpp)."""
        return has_gaps(self.src) and not self.keeps_lines()


class ReshapeOp(AliasOp):
    definition = Definition(
        "treshape",
        "The same bytes in another shape.",
        "src:none",
        ("$src {} : * -> ^",),
        results=(TileType,),
        pure=True,
        rules=memory_rules.reshape,
    )


class BitcastOp(AliasOp):
    definition = Definition(
        "bitcast",
        "The same bytes as other elements.",
        "src:none",
        ("$src {} : * -> ^",),
        results=(TileType,),
        pure=True,
        rules=memory_rules.bitcast,
    )


class ReinterpretOp(AliasOp):
    definition = Definition(
        "reinterpret_tile",
        "A tile of any type, `offset` bytes into a declared tile or a slot. It goes wherever that is placed.",
        "src:none offset:index valid_row?:index valid_col?:index",
        ("$src[$offset] <<valid_row = $valid_row>> <<valid_col = $valid_col>> {} : ^src -> ^",),
        results=(TileType,),
        pure=True,
        rules=memory_rules.reinterpret,
    )
    offset: SSAValue
    valid_row: SSAValue | None
    valid_col: SSAValue | None


class CopyDescriptorOp(AliasOp):
    definition = Definition(
        "copy_tile_descriptor",
        "The same tile, under a descriptor of its own.",
        "src:none",
        ("$src {} : *",),
        results=(TileType,),
        infer=type_of_first,
        cpp="$src",
        rules=memory_rules.copy_descriptor,
    )


class SetValidShapeOp(PtoOp):
    definition = Definition(
        "set_validshape",
        "Changes a tile's valid extents for the ops that follow.",
        "source:none valid_row:index valid_col:index",
        ("$source, $valid_row, $valid_col {} : ^source",),
        cpp="$source.SetValidShape($valid_row:extent, $valid_col:extent)",
        rules=memory_rules.set_valid_shape,
    )
    source: SSAValue[TileType]
    valid_row: SSAValue
    valid_col: SSAValue

    def __init__(self, source: SSAValue, valid_row: SSAValue, valid_col: SSAValue) -> None:
        super().__init__(source=source, valid_row=valid_row, valid_col=valid_col)


class GetValidShapeOp(PtoOp):
    definition = Definition(
        "get_validshape", "A tile's valid rows and columns.", "source:none", ("$source {} : *",), results=(INDEX, INDEX)
    )
    source: SSAValue[TileType]


for _extent in ("rows", "cols"):
    define(
        f"tile_valid_{_extent}",
        f"A tile's valid {_extent}.",
        "src:none",
        forms=("$src {} : * <<-> ^>>",),
        results=(INDEX,),
    )


class DeclareTileOp(PtoOp):
    definition = Definition(
        "declare_tile",
        "A tile with no address until `tpop` or `tassign` binds one.",
        forms=("{} -> ^",),
        results=(TileType,),
    )


class DeclareGlobalOp(PtoOp):
    definition = Definition(
        "declare_global",
        "A view with no address until `talloc` or `tpop` binds one.",
        forms=("{} -> ^",),
        results=(TensorViewType,),
    )


class AssignOp(PtoOp):
    definition = Definition(
        "tassign",
        "Moves a tile to another address. The result is that same tile.",
        "tile:none addr:index",
        ("$tile, $addr {} : ^tile -> ^",),
        results=(TileType,),
        infer=type_of_first,
        rules=memory_rules.assign,
    )
    tile: SSAValue[TileType]
    addr: SSAValue

    def __init__(self, tile: SSAValue, addr: SSAValue) -> None:
        super().__init__(tile=tile, addr=addr)
