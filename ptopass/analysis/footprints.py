"""Gives each instruction its uses: the bytes behind each of its accesses."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property, reduce
from typing import Any

from xdsl.dialects import arith, scf
from xdsl.ir import SSAValue

from ptopass.analysis.addresses import Addresses, Tile
from ptopass.analysis.linear import ZERO, Atom, Linear
from ptopass.analysis.overlap import FAR, Footprint, Guard
from ptopass.analysis.program import Body, Branch, Instruction, Loop, Program
from ptopass.analysis.regions import EMPTY, Region
from ptopass.analysis.scalars import FIRST_UNSIGNED_COMPARISON, fold, is_foldable
from ptopass.dialects import pto
from ptopass.dialects.pto import Access, Compact, Effects, Part, Role, TileType, ViewType
from ptopass.dialects.pto.extents import Dimension, Element, Extent, Size, Window
from ptopass.target import LIBRARY_SCRATCH, Space, capacity

_CACHE_LINE = 64
_EVERYWHERE = Region(-FAR, 2 * FAR)
_NO_TILES: dict[SSAValue, Tile] = {}


class MemoryAccess:
    """One access of one instruction."""

    def __init__(
        self, footprints: Footprints, instruction: Instruction, effects: Effects, declared: Access | None
    ) -> None:
        self.instruction, self.effects = instruction, effects
        self.declared = declared
        """None for the library's own scratch memory."""
        self.role = declared.role if declared else Role.SCRATCH
        self.space: Space = declared.value.type.space if declared else Space.VEC  # type: ignore[attr-defined]
        self.tile: Tile | None = None
        self.shaped_by: pto.SetValidShapeOp | None = None
        """What last changed the tile's valid shape, if that is known."""
        self.guards: tuple[Guard, ...] = ()
        self._footprints = footprints

    @cached_property
    def footprint(self) -> Footprint:
        """What it may touch. Worked out on demand, since nothing asks about most of what is only ever read."""
        return self._footprints.may_touch(self)

    @cached_property
    def overwritten(self) -> Footprint | None:
        """What it surely writes, if the analysis can name that."""
        return self._footprints.must_write(self)

    @property
    def overwrites_all(self) -> bool:
        """Whether it surely writes all that it may."""
        return self.overwritten is self.footprint


class Footprints(Addresses):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._footprints: dict[Hashable, Footprint] = {}
        self._windows: dict[Hashable, Region] = {}
        self._reshaped: dict[SSAValue, Tile] = {}
        self._shaped_by: dict[SSAValue, pto.SetValidShapeOp] = {}
        self._reshaped_at: dict[Instruction, dict[SSAValue, Tile]] = {}
        self._walk(program.body, ())

    def induction_of(self, loop: Loop) -> Atom | None:
        return self.tick(loop.op).terms[0][0] if isinstance(loop.op, scf.ForOp) else None

    def on_first_iteration(self, branch: Branch) -> bool | None:
        """For a branch that every trip of a loop passes: which way the first goes, if that is known."""
        loop, test = branch.body.loop, branch.op.operands[0].owner
        if not (loop and loop.inner is branch.body and isinstance(test, arith.CmpiOp) and is_foldable(test)):
            return None
        first, second = (self.of(side) for side in test.operands)
        gap, tick = first.plus(second, -1), self.induction_of(loop)
        if not gap.terms or any(atom is not tick for atom, _ in gap.terms):
            return None
        return bool(fold(test, (gap.constant, 0))) if test.predicate.value.data < FIRST_UNSIGNED_COMPARISON else None

    def root_of(self, value: SSAValue) -> Atom | None:
        """The pointer argument behind a view or pointer, if that is known."""
        while isinstance(op := value.owner, pto.PartitionViewOp | pto.MakeTensorViewOp | pto.AddPtrOp):
            value = op.operands[0]
        roots = [(atom, factor) for atom, factor in self.of(value).terms if atom in self.roots]
        return roots[0][0] if len(roots) == 1 and roots[0][1] == 1 else None

    def hull(self, parts: Sequence[Footprint]) -> Footprint:
        """Somewhere within the bounds of footprints in one memory."""
        space, root = parts[0].space, parts[0].root
        if space is Space.GM:
            return self._anywhere(root if all(part.root is root for part in parts) else None)
        return self._within(space, min(part.low for part in parts), max(part.high for part in parts))

    def _walk(self, body: Body, guards: tuple[Guard, ...]) -> None:
        for node in body.nodes:
            if isinstance(node, Instruction):
                self._visit(node, guards)
            elif isinstance(node, Loop):
                node.min_trip_count, node.max_trip_count = self.trips(node.op)
                self._walk(node.inner, guards)
            elif isinstance(node, Branch):
                condition = self.of(node.op.operands[0])
                digits = [digit for atom, _ in condition.terms for digit in atom.digits]
                rotates = condition.cyclic and any(digit.counts for digit in digits)
                for arm, taken in zip(node.bodies, (True, False), strict=True):
                    self._walk(arm, (*guards, (condition, taken)) if rotates else guards)

    def _visit(self, instruction: Instruction, guards: tuple[Guard, ...]) -> None:
        op, effects = instruction.op, instruction.effects
        if isinstance(op, pto.SetValidShapeOp) and op.source not in self.reshaped_elsewhere:
            rows, cols = self.of(op.valid_row), self.of(op.valid_col)
            self._reshaped[op.source] = self.tile(op.source)._replace(rows=rows, cols=cols)
            self._shaped_by[op.source] = op
        if effects:
            accesses = (*effects.accesses, None) if effects.library_scratch else effects.accesses
            instruction.accesses = [MemoryAccess(self, instruction, effects, access) for access in accesses]
            for access in instruction.accesses:
                access.guards = guards
                if access.declared and isinstance(access.declared.value.type, TileType):
                    value = access.declared.value
                    access.tile, access.shaped_by = self._current(value), self._shaped_by.get(value)
            if self._reshaped and not self._reshaped.keys().isdisjoint(op.operands):
                self._reshaped_at[instruction] = {
                    value: self._current(value) for value in op.operands if value in self._reshaped
                }

    def _current(self, value: SSAValue) -> Tile:
        return self._reshaped.get(value) or self.tile(value)

    def may_touch(self, access: MemoryAccess) -> Footprint:
        if access.declared is None:
            return self._within(Space.VEC, *LIBRARY_SCRATCH)
        if access.tile:
            return self._of_tile(access, access.tile, access.declared.may)
        if access.space is Space.GM:
            return self._of_global(access.declared, access.effects.cached, access.guards)
        return self._within(access.space, 0, capacity(self.program.arch, access.space))

    def must_write(self, access: MemoryAccess) -> Footprint | None:
        if not (access.tile and access.declared) or (extent := access.declared.must) is Part.NOTHING:
            return None
        footprint = access.footprint if extent == access.declared.may else self._of_tile(access, access.tile, extent)
        return footprint if footprint.exact or footprint.extent else None

    def _size(self, size: Size, instruction: Instruction) -> Linear:
        if isinstance(size, int):
            return Linear(size)
        if isinstance(size, Dimension):
            return self._dimension(size, instruction)
        left, right = self._size(size.left, instruction), self._size(size.right, instruction)
        if size.operator == "add":
            return left.plus(right)
        if size.operator == "mul":
            return self.multiply(left, right)
        if size.operator == "floordiv":
            return self.divide(left, right.constant)
        return self.extreme(size.operator, left, right)

    def _dimension(self, size: Dimension, instruction: Instruction) -> Linear:
        value, kind = size.of, size.of.type
        if isinstance(kind, TileType):
            tile = self._reshaped_at.get(instruction, _NO_TILES).get(value) or self.tile(value)
            return self._valid_size(tile, size.axis, instruction, value)
        assert isinstance(kind, ViewType)
        op = value.owner
        if None not in kind.shape:
            sizes = [Linear(extent or 0) for extent in kind.shape]
        elif isinstance(op, pto.PartitionViewOp | pto.MakeTensorViewOp):
            sizes = [self.of(each) for each in (op.sizes if isinstance(op, pto.PartitionViewOp) else op.shape)]
        else:
            return self.unknown(value, 0, tag=size.axis)
        return sizes[-1] if size.axis else reduce(self.multiply, sizes[:-1], Linear(1))

    def _valid_size(self, tile: Tile, axis: int, instruction: Instruction, value: SSAValue) -> Linear:
        """One that is not known may be another at every instruction."""
        if known := tile.cols if axis else tile.rows:
            return known
        limit = tile.layout.cols if axis else tile.layout.rows
        return Linear.of(self._atom((instruction, value, axis), "a valid extent", instruction.body.depth, 0, limit))

    def _of_tile(self, access: MemoryAccess, tile: Tile, extent: Extent) -> Footprint:
        assert access.declared is not None
        layout, base, value = tile.layout, tile.address, access.declared.value
        if base is None:
            return self._within(layout.space, tile.low, tile.high)
        exact, shape = not tile.askew, None
        if isinstance(extent, Element):
            size = layout.element_bits // 8
            base, region = base.plus(self.of(extent.offset).if_not_negative(), size), Region(0, size)
        elif extent is Part.WHOLE or extent is Part.SHAPE:
            own: Any = layout if extent is Part.WHOLE else value.type
            region = self._window(layout, 0, 0, own.rows, own.cols)
        else:
            if isinstance(extent, Window):
                sizes = self._size(extent.rows, access.instruction), self._size(extent.cols, access.instruction)
                (row, col), by_rows = map(self.of, extent.at) if extent.at else (ZERO, ZERO), extent.by_rows
            else:
                sizes = (
                    self._valid_size(tile, 0, access.instruction, value),
                    self._valid_size(tile, 1, access.instruction, value),
                )
                row, col, by_rows = ZERO, ZERO, False
            rows, cols = _at_most(sizes[0], layout.rows), _at_most(sizes[1], layout.cols)
            packed = layout.boxed and layout.compact is Compact.Normal
            if packed and (row.terms or col.terms):
                return self._within(layout.space, tile.low, tile.high)
            if by_rows and not packed and row == ZERO == col:
                line, blocks = layout.box[1] * layout.element_bits // 8, -(-cols // layout.box[1])
                region = Region.strided(0, (blocks,), (layout.strides[1],), rows * line)
                exact = not cols % layout.box[1]
            elif row.terms or col.terms:
                base = base.plus(self.offset_in(layout, row, col, of_box=True))
                splits = self.splits_boxes(layout, row, col)
                spill = [(box - 1) * split for box, split in zip(layout.box, splits, strict=True)]
                region = self._window(layout, 0, 0, rows + spill[0], cols + spill[1])
                exact &= not (any(spill) or rows % layout.box[0] or cols % layout.box[1])
            else:
                region = self._window(layout, row.constant, col.constant, rows, cols)
                exact &= _fills_boxes(layout, row.constant, col.constant, rows, cols)
            exact &= not (sizes[0].terms or sizes[1].terms or (packed and (rows, cols) != (layout.rows, layout.cols)))
            if (by_rows or not exact) and row == ZERO == col:
                shape = ((layout.strides, layout.box), *sizes)
        region = region.shifted(base.constant)
        low, high = region.start, region.end
        if (base := Linear(0, base.terms)).terms:
            low, high = int(max(tile.low, low + base.low)), int(min(tile.high, high + base.high))
        if high <= low:
            region = EMPTY
        return self._intern(layout.space, None, base, region, low, high, exact, shape, access.guards)

    def _window(self, layout: TileType, row: int, col: int, rows: int, cols: int) -> Region:
        key = (layout.data, row, col, rows, cols)
        if (region := self._windows.get(key)) is None:
            spans, region = layout.spans(row, col, rows, cols), EMPTY
            if spans:
                (begin, end), pitch = spans[0], spans[1][0] - spans[0][0] if len(spans) > 1 else 0
                region = Region.strided(begin, (len(spans),), (pitch,), end - begin)
            self._windows[key] = region
        return region

    def _of_global(self, access: Access, cached: bool, guards: tuple[Guard, ...]) -> Footprint:
        value, root = access.value, self.root_of(access.value)
        kind: Any = value.type
        size, clamped = kind.element_bits // 8, ()
        if root and isinstance(access.may, Element):
            base = unclamped = self.of(value).plus(self.of(access.may.offset), size)
            # A dirty line is written back whole.
            reach = _CACHE_LINE - size if cached and access.role.writes else 0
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


def _fills_boxes(layout: TileType, row: int, col: int, rows: int, cols: int) -> bool:
    sides = zip((row, col), (row + rows, col + cols), layout.box, (layout.rows, layout.cols), strict=True)
    return all(not start % box and (end >= size or not end % box) for start, end, box, size in sides)


def _at_most(extent: Linear, limit: int) -> int:
    return int(max(0, min(extent.high, limit) if extent.terms else min(extent.constant, limit)))
