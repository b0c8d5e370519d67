"""Gives each step its uses: the bytes behind each of its accesses."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from math import prod
from typing import Any

from xdsl.dialects import arith, scf
from xdsl.ir import SSAValue

from ptopass.analysis.addresses import Addresses, Tile
from ptopass.analysis.linear import ZERO, Atom, Linear
from ptopass.analysis.overlap import FAR, Footprint, Guard
from ptopass.analysis.program import Body, Branch, Loop, Program, Step
from ptopass.analysis.regions import EMPTY, Region
from ptopass.analysis.scalars import FIRST_UNSIGNED_COMPARISON, fold, is_foldable
from ptopass.dialects import pto
from ptopass.dialects.pto import Access, Effects, Part, Role, TileType
from ptopass.target import LIBRARY_SCRATCH, Space, capacity

_CACHE_LINE = 64
_EVERYWHERE = Region(-FAR, 2 * FAR)


class Use:
    """One access of one step."""

    def __init__(self, footprints: Footprints, step: Step, effects: Effects, access: Access | None) -> None:
        self.step, self.effects = step, effects
        self.access = access
        """None for the library's own scratch memory."""
        self.role = access.role if access else Role.SCRATCH
        self.tile: Tile | None = None
        self.shaped_by: pto.SetValidShapeOp | None = None
        """What last changed the tile's valid shape, if that is known."""
        self._footprints = footprints
        self._guards: tuple[Guard, ...] = ()

    @cached_property
    def footprint(self) -> Footprint:
        """Worked out on demand, since nothing asks about most of what is only ever read."""
        return self._footprints.of_use(self, self._guards)

    @property
    def space(self) -> Space:
        kind: Any = self.access and self.access.value.type
        return Space(kind.space) if kind else Space.VEC


class Footprints(Addresses):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._footprints: dict[Hashable, Footprint] = {}
        self._windows: dict[Hashable, Region] = {}
        self._reshaped: dict[SSAValue, Tile] = {}
        self._shaped_by: dict[SSAValue, pto.SetValidShapeOp] = {}
        self._walk(program.body, ())

    def tick_of(self, loop: Loop) -> Atom | None:
        return self.tick(loop.op).terms[0][0] if isinstance(loop.op, scf.ForOp) else None

    def on_first_trip(self, branch: Branch) -> bool | None:
        """For a branch that every trip of a loop passes: which way the first goes, if that is known."""
        loop, test = branch.body.loop, branch.op.operands[0].owner
        if not (loop and loop.inner is branch.body and isinstance(test, arith.CmpiOp) and is_foldable(test)):
            return None
        first, second = (self.of(side) for side in test.operands)
        gap, tick = first.plus(second, -1), self.tick_of(loop)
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
            if isinstance(node, Step):
                self._visit(node, guards)
            elif isinstance(node, Loop):
                node.least_trips, node.most_trips = self.trips(node.op)
                self._walk(node.inner, guards)
            elif isinstance(node, Branch):
                condition = self.of(node.op.operands[0])
                digits = [digit for atom, _ in condition.terms for digit in atom.digits]
                rotates = condition.cyclic and any(digit.counts for digit in digits)
                for arm, taken in zip(node.bodies, (True, False), strict=True):
                    self._walk(arm, (*guards, (condition, taken)) if rotates else guards)

    def _visit(self, step: Step, guards: tuple[Guard, ...]) -> None:
        op, effects = step.op, step.effects
        if isinstance(op, pto.SetValidShapeOp) and op.source not in self.reshaped_elsewhere:
            rows, cols = self.of(op.valid_row), self.of(op.valid_col)
            self._reshaped[op.source] = self.tile(op.source)._replace(rows=rows, cols=cols)
            self._shaped_by[op.source] = op
        if effects:
            accesses = (*effects.accesses, None) if effects.library_scratch else effects.accesses
            step.uses = [Use(self, step, effects, access) for access in accesses]
            for use in step.uses:
                use._guards = guards
                if use.access and isinstance(use.access.value.type, TileType):
                    use.tile, use.shaped_by = self._current(use.access.value), self._shaped_by.get(use.access.value)
                    if use.access.like:
                        use.footprint = self.of_use(use, guards)  # the other tile's valid shape may change

    def _current(self, value: SSAValue) -> Tile:
        return self._reshaped.get(value) or self.tile(value)

    def of_use(self, use: Use, guards: tuple[Guard, ...]) -> Footprint:
        if use.access is None:
            return self._within(Space.VEC, *LIBRARY_SCRATCH)
        if use.tile:
            short = use.step.op.name == "pto.tload" and not self._view_fills(use.step.op.operands[0], use.tile)
            return self._of_tile(use.tile, use.access._replace(part=Part.SOME) if short else use.access, guards)
        if use.space is Space.GM:
            return self._of_global(use.access, use.effects.cached, guards)
        return self._within(use.space, 0, capacity(self.program.arch, use.space))

    def _view_fills(self, value: SSAValue, tile: Tile) -> bool:
        """Whether a load surely fills the valid part of the tile. It copies no more than its view holds."""
        kind: Any = value.type
        if None in (stated := kind.shape):
            sizes = [self.of(size) for size in op.sizes] if isinstance(op := value.owner, pto.PartitionViewOp) else []
        else:
            sizes = [Linear(size) for size in stated]
        if sizes[-2:] in ([tile.rows, tile.cols], [tile.cols, tile.rows]):
            return True
        wanted = _at_most(tile.rows, tile.layout.rows) * _at_most(tile.cols, tile.layout.cols)
        return bool(sizes) and prod(max(0, size.low) for size in sizes) >= wanted

    def _of_tile(self, tile: Tile, access: Access, guards: tuple[Guard, ...]) -> Footprint:
        layout, base, part = tile.layout, tile.address, access.part
        if base is None:
            return self._within(layout.space, tile.low, tile.high)
        exact, extent = part is not Part.SOME and not tile.askew, None
        if part is Part.ELEMENT:
            size = layout.element_bits // 8
            base, region = base.plus(self.of(access.at[0]).if_not_negative(), size), Region(0, size)
        elif part is Part.WHOLE or part is Part.SOME:
            own = access.value.type
            assert isinstance(own, TileType)
            shape = own if layout is not own and part is Part.SOME else layout
            region = self._window(layout, 0, 0, shape.rows, shape.cols)
        else:
            shaped = self._current(access.like) if access.like else tile
            rows, cols = _at_most(shaped.rows, shaped.layout.rows), _at_most(shaped.cols, shaped.layout.cols)
            exact &= bool(shaped.rows and shaped.cols and not shaped.rows.terms and not shaped.cols.terms)
            row, col = map(self.of, access.at) if part is Part.WINDOW else (ZERO, ZERO)
            if row.terms or col.terms:
                if layout.boxed and layout.compact:
                    return self._within(layout.space, tile.low, tile.high)
                base = base.plus(self.offset_in(layout, row, col, of_box=True))
                spill = [
                    (box - 1) * splits
                    for box, splits in zip(layout.box, self.splits_boxes(layout, row, col), strict=True)
                ]
                region = self._window(layout, 0, 0, rows + spill[0], cols + spill[1])
                exact &= not (any(spill) or rows % layout.box[0] or cols % layout.box[1])
            else:
                region = self._window(layout, row.constant, col.constant, rows, cols)
                exact &= _fills_boxes(layout, row.constant, col.constant, rows, cols)
            if not exact and part is Part.VALID and tile.rows and tile.cols:
                extent = ((layout.strides, layout.box), tile.rows, tile.cols)
            if layout.boxed and layout.compact and (rows, cols) != (layout.rows, layout.cols):
                exact = False
        region = region.shifted(base.constant)
        low, high = region.start, region.end
        if (base := Linear(0, base.terms)).terms:
            low, high = int(max(tile.low, low + base.low)), int(min(tile.high, high + base.high))
        if high <= low:
            region = EMPTY
        return self._intern(layout.space, None, base, region, low, high, exact, extent, guards)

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
        if root and access.part is Part.ELEMENT:
            base = unclamped = self.of(value).plus(self.of(access.at[0]), size)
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


def _at_most(extent: Linear | None, limit: int) -> int:
    return limit if extent is None else int(max(0, min(extent.high, limit)))
