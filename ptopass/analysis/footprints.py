"""The bytes behind an access.

    %t = alloc_tile addr = 1024 : 16x64xf32
    %w = subview %t[%i, 32] sizes [1, 32]          in a loop over %i
    texp ... outs(%w)                              vec [1152, 1280) + 256*iterations(%i)

What cannot be analysed touches all its candidates.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from xdsl.dialects import arith, func, scf
from xdsl.ir import Operation, SSAValue

from ptopass.analysis.addresses import Addresses, LocatedTile
from ptopass.analysis.linear import ZERO, Atom, Linear
from ptopass.analysis.overlap import FAR, Footprint, Guard, Rectangle
from ptopass.analysis.regions import EMPTY, Region
from ptopass.dialects import pto
from ptopass.dialects.integers import OPERATIONS, meaning_of
from ptopass.dialects.pto import Access, Compact, Part, TileType, ViewType
from ptopass.dialects.pto.extents import Dimension, Element, Extent, Size, Window
from ptopass.dialects.xdsl_internals import operands_of, value_type
from ptopass.target import LIBRARY_SCRATCH, Space, capacity
from ptopass.target.costs import CACHE_LINE_BYTES

_EVERYWHERE = Region(-FAR, 2 * FAR)
_INTO_GLOBAL = (pto.PartitionViewOp, pto.MakeTensorViewOp, pto.AddPtrOp)


class Site(NamedTuple):
    """Where an op stands."""

    op: Operation
    guards: tuple[Guard, ...]
    shapes: Mapping[SSAValue, pto.SetValidShapeOp]
    """What last changed the valid shapes of its tiles."""


class Footprints(Addresses):
    def __init__(self, function: func.FuncOp) -> None:
        super().__init__(function)
        self._footprints: dict[Hashable, Footprint] = {}
        self._valid_regions: dict[Hashable, Footprint] = {}

    def on_first_iteration(self, condition: SSAValue, loop: scf.ForOp) -> bool | None:
        """The value of a condition that changes with the loop alone."""
        test = condition.owner
        if not isinstance(test, arith.CmpiOp):
            return None
        name, read = meaning_of(test)
        first, second = (self.read(side, read) for side in test.operands)
        gap, induction = first.plus(second, -1), self.iterations(loop).terms[0][0]
        if name in ("eq", "ne") and abs((plain := gap.unwrapped(read.size)).constant) < read.size:
            gap = plain
        if not gap.terms or any(atom is not induction for atom, _ in gap.terms):
            return None
        return bool(OPERATIONS[name](gap.constant, 0))

    def root_of(self, value: SSAValue) -> Atom | None:
        """The pointer argument behind a view or pointer, if that is known."""
        while isinstance(op := value.owner, _INTO_GLOBAL):
            value, *_ = operands_of(op)
        roots = [term for term in self.of(value).terms if term[0] in self.roots]
        return roots[0][0] if len(roots) == 1 and roots[0][1] == 1 else None

    def hull(self, parts: Sequence[Footprint]) -> Footprint:
        """Somewhere within the bounds of footprints in one memory."""
        space, root = parts[0].space, parts[0].root
        if space is Space.GM:
            return self._anywhere(root if all(part.root is root for part in parts) else None)
        return self._within(space, min(part.low for part in parts), max(part.high for part in parts))

    def tile_at(self, value: SSAValue, site: Site) -> LocatedTile:
        """With the valid shape that it has there."""
        tile, shape = self.tile(value), site.shapes and site.shapes.get(value)
        return tile._replace(rows=self.of(shape.valid_row), cols=self.of(shape.valid_col)) if shape else tile

    def of_access(self, access: Access | None, site: Site, cached: bool) -> Footprint:
        """What it may touch, if it is not to a tile. None stands for the library's own scratch memory."""
        if access is None:
            return self._within(Space.VEC, *LIBRARY_SCRATCH)
        kind: Any = value_type(access.value)
        if kind.space is Space.GM:
            return self._of_global(access, cached, site.guards)
        return self._within(kind.space, 0, capacity(self.arch, kind.space))

    def _size(self, size: Size, site: Site) -> Linear:
        if isinstance(size, int):
            return Linear(size)
        if isinstance(size, Dimension):
            return self._dimension(size, site)
        left, right = self._size(size.left, site), self._size(size.right, site)
        if size.operator == "add":
            return left.plus(right)
        if size.operator == "mul":
            return self.multiply(left, right)
        if size.operator == "floordiv":
            return self.divide(left, right.constant)
        return self.extreme(size.operator, left, right)

    def _dimension(self, size: Dimension, site: Site) -> Linear:
        if type(kind := value_type(value := size.of)) is TileType:
            return self._valid_size(self.tile_at(value, site), size.axis, site, value)
        assert isinstance(kind, ViewType)
        op = value.owner
        if None not in kind.shape:
            sizes = [Linear(extent or 0) for extent in kind.shape]
        elif isinstance(op, (pto.PartitionViewOp, pto.MakeTensorViewOp)):
            sizes = [self.of(each) for each in (op.sizes if isinstance(op, pto.PartitionViewOp) else op.shape)]
        else:
            return self.unknown(value, 0, tag=size.axis)
        return sizes[-1] if size.axis else reduce(self.multiply, sizes[:-1], Linear(1))

    def _valid_size(self, tile: LocatedTile, axis: int, site: Site, value: SSAValue) -> Linear:
        """One that is not known may be another at every instruction."""
        if known := tile.cols if axis else tile.rows:
            return known
        limit = tile.layout.cols if axis else tile.layout.rows
        return Linear.of(self._atom((site.op, value, axis), "a valid extent", self.depth(site.op.parent), 0, limit))

    def of_tile(self, value: SSAValue, tile: LocatedTile, extent: Extent, site: Site) -> Footprint:
        if extent is not Part.VALID or not (tile.address and tile.rows and tile.cols) or self.cut_at_run_time:
            return self._of_tile(value, tile, extent, site)
        # Most accesses are of this kind, and frontends declare the same bytes anew for each result.
        if (footprint := self._valid_regions.get(key := (tile, site.guards))) is None:
            footprint = self._valid_regions[key] = self._of_tile(value, tile, extent, site)
        return footprint

    def _of_tile(self, value: SSAValue, tile: LocatedTile, extent: Extent, site: Site) -> Footprint:
        layout, base = tile.layout, tile.address
        if base is None:
            return self._within(layout.space, tile.low, tile.high)
        exact, shape, rectangle, limit = not tile.askew, None, None, tile.high
        if isinstance(extent, Element):
            size = layout.element_bits // 8
            base, region = base.plus(self.offset(extent.offset).if_not_negative(), size), Region(0, size)
        elif extent is Part.WHOLE or extent is Part.SHAPE:
            own: Any = layout if extent is Part.WHOLE else value.type
            region = _window(layout, 0, 0, own.rows, own.cols)[0]
            if extent is Part.WHOLE and isinstance(value.owner, pto.SubviewOp):
                limit += layout.nbytes  # it has its parent's shape, from wherever it starts
        else:
            if isinstance(extent, Window):
                sizes = self._size(extent.rows, site), self._size(extent.cols, site)
                (row, col), by_rows = map(self.offset, extent.at) if extent.at else (ZERO, ZERO), extent.by_rows
            else:
                sizes = self._valid_size(tile, 0, site, value), self._valid_size(tile, 1, site, value)
                row, col, by_rows = ZERO, ZERO, False
            rows, cols = _at_most(sizes[0], layout.rows), _at_most(sizes[1], layout.cols)
            packed = layout.boxed and layout.compact is Compact.Normal
            if packed and (row.terms or col.terms):
                return self._within(layout.space, tile.low, tile.high)
            by_rows = by_rows and not packed and not self.splits_boxes(layout, ZERO, col)[1]
            if by_rows and tile.corner:
                limit = min(limit, tile.corner[0].high)
            if self.cut_at_run_time and (by_rows or not layout.boxed):
                rectangle = self._rectangle(value, site, (row, col), sizes)
            if by_rows:
                line, blocks = layout.box[1] * layout.element_bits // 8, -(-cols // layout.box[1])
                base = base.plus(self.offset_in(layout, row, col))
                region = Region.strided(0, (blocks,), (layout.strides[1],), rows * line)
                exact = not cols % layout.box[1]
            elif row.terms or col.terms:
                base = base.plus(self.offset_in(layout, row, col, of_box=True))
                splits = self.splits_boxes(layout, row, col)
                spill = [(box - 1) * split for box, split in zip(layout.box, splits, strict=True)]
                region = _window(layout, 0, 0, rows + spill[0], cols + spill[1])[0]
                exact &= not (any(spill) or rows % layout.box[0] or cols % layout.box[1])
            else:
                region, fills_boxes = _window(layout, row.constant, col.constant, rows, cols)
                exact &= fills_boxes
            exact &= not (sizes[0].terms or sizes[1].terms or (packed and (rows, cols) != (layout.rows, layout.cols)))
            if (by_rows or not exact) and row == ZERO == col:
                shape = ((layout.strides, layout.box), *sizes)
        region = region.shifted(base.constant)
        low, high = region.start, region.end
        if (base := Linear(0, base.terms) if base.terms else ZERO).terms:
            low, high = max(tile.low, low + base.low), min(limit, high + base.high)
        if high <= low:
            region = EMPTY
        return self._intern(layout.space, None, base, region, low, high, exact, shape, site.guards, None, (), rectangle)

    def _rectangle(
        self, value: SSAValue, site: Site, at: Sequence[Linear], sizes: Sequence[Linear]
    ) -> Rectangle | None:
        tile = self.tile_at(value, site)
        whole, top, left = tile.corner or (tile, ZERO, ZERO)
        if not whole.address or whole.address not in self.cut_at_run_time:
            return None
        if isinstance(value.owner, pto.SubviewOp) and not tile.corner:
            return None
        # What goes past the end of a window's valid line may run on into the tile's next line.
        layout, along = whole.layout, int(whole.layout.row_major)
        spare = self._valid_size(tile, along, site, value).plus(at[along].plus(sizes[along]), -1)
        if (top, left)[along] != ZERO and not spare.never_negative():
            return None
        starts = top.plus(at[0]), left.plus(at[1])
        sides = tuple((start, start.plus(size)) for start, size in zip(starts, sizes, strict=True))
        # The columns of an NZ tile are touched a box at a time.
        return Rectangle(whole.address, (layout.strides, layout.box, layout.element_bits), sides[: 2 - layout.boxed])

    def _of_global(self, access: Access, cached: bool, guards: tuple[Guard, ...]) -> Footprint:
        value, root = access.value, self.root_of(access.value)
        kind: Any = value.type
        size, clamped = kind.element_bits // 8, ()
        if root and isinstance(access.may, Element):
            base = unclamped = self.of(value).plus(self.offset(access.may.offset), size)
            # A dirty line is written back whole.
            reach = CACHE_LINE_BYTES - size if cached and access.role.writes else 0
            region = Region(-reach, size + 2 * reach)
        elif root and (view := self.view(value)) and not any(stride.terms for stride in view.strides):
            base, unclamped, clamped = view.address, view.unclamped, view.clamped  # type: ignore[assignment]
            counts = [_at_most(extent, 1 << 32) for extent in view.sizes]
            region = Region.strided(0, counts, [stride.constant for stride in view.strides], size)
        else:
            return self._anywhere(root)
        origin = Linear.of(root).shifted(base.constant)
        likely = unclamped.plus(origin, -1) if clamped else None
        region, base = region.shifted(base.constant), base.plus(origin, -1)
        return self._intern(Space.GM, root, base, region, -FAR, FAR, False, None, guards, likely, clamped)

    def _anywhere(self, root: Atom | None) -> Footprint:
        return self._intern(Space.GM, root, ZERO, _EVERYWHERE, -FAR, FAR, False)

    def _within(self, space: Space, low: int, high: int) -> Footprint:
        return self._intern(space, None, ZERO, Region.contiguous(low, high - low), low, high, False)

    def _intern(self, *fields: Any) -> Footprint:
        if (footprint := self._footprints.get(fields)) is None:
            footprint = self._footprints[fields] = Footprint(*fields)
        return footprint


@lru_cache(maxsize=4096)
def _window(layout: TileType, row: int, col: int, rows: int, cols: int) -> tuple[Region, bool]:
    """The bytes of the boxes that it touches, and whether it fills them."""
    spans, region = layout.spans(row, col, rows, cols), EMPTY
    if spans:
        (begin, end), pitch = spans[0], spans[1][0] - spans[0][0] if len(spans) > 1 else 0
        region = Region.strided(begin, (len(spans),), (pitch,), end - begin)
    sides = zip((row, col), (row + rows, col + cols), layout.box, (layout.rows, layout.cols), strict=True)
    return region, all(not start % box and (end >= size or not end % box) for start, end, box, size in sides)


def _at_most(extent: Linear, limit: int) -> int:
    return max(0, min(extent.high, limit))
