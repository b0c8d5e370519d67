"""Where tiles, views and pointers point, as `Linear` forms of bytes.

%t = alloc_tile addr = 1024 : 16x64xf32          1024
%w = subview %t[%i, 32]                          1152 + 256*iterations(%i)
%p = addptr %arg0, %i : f32                      %arg0 + 4*iterations(%i)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import arith, func, scf
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ptopass.analysis.carried import carried_value, final_value, origins
from ptopass.analysis.linear import ZERO, Atom, Linear, tabulate
from ptopass.analysis.scalars import Scalars
from ptopass.caching import cached_property
from ptopass.dialects import pto
from ptopass.dialects.integers import INT64, MAX_TRIP_COUNT, type_range
from ptopass.dialects.pto import MultiTileType, PointerType, TileType, constant_of, name_of
from ptopass.dialects.xdsl_internals import operands_of, value_type
from ptopass.target import Arch, capacity

UNPLACED = 1 << 24
"""Buffers that have no address yet get one of their own from here on."""


class LocatedTile(NamedTuple):
    address: Linear | None
    """None if it changes under the same name."""
    layout: TileType
    rows: Linear | None
    cols: Linear | None
    """The valid extents, if known."""
    low: int
    high: int
    """The bounds of the buffer that it is part of."""
    askew: bool = False
    """It may start within a box, so that the boxes counted from its start are not quite its bytes."""
    corner: tuple[LocatedTile, Linear, Linear] | None = None
    """For a window that splits no column of boxes: the whole tile, and its row and column there."""


class StridedView(NamedTuple):
    address: Linear
    unclamped: Linear
    """The address if none of `clamped` is negative."""
    clamped: tuple[SSAValue, ...]
    sizes: Sequence[Linear]
    strides: Sequence[Linear]
    """In bytes."""


class Addresses(Scalars):
    """A tile or a pointer evaluates to its address."""

    def __init__(self, function: func.FuncOp) -> None:
        super().__init__()
        self.function, self.arch = function, pto.arch_of(function)
        self.roots: set[Atom] = set()
        """The pointer arguments."""
        self._next_unplaced = UNPLACED
        self._views: dict[SSAValue, StridedView | None] = {}
        self._pop_counts: dict[Operation, Linear] = {}
        self.forget_tiles()

    def forget_tiles(self) -> None:
        """After an edit of the function that leaves its scalars, views and loops as they were."""
        self._known = {value: form for value, form in self._known.items() if type(value_type(value)) not in _LOCAL}
        vars(self).pop("cut_at_run_time", None)
        vars(self).pop("_has_unplaced", None)
        self.overrunning: list[Operation] = []
        """The windows that move with a loop of unknown length, and so may leave their tile."""
        self._moving_windows: list[pto.SubviewOp] = []
        self._tiles: dict[SSAValue, LocatedTile] = {}
        self._rebinders: dict[SSAValue, list[pto.AssignOp | pto.PopOp]] = {}
        self._untraced: set[SSAValue] = set()
        """The tiles that are moved under a name that is not their declaration's."""
        self._pops: dict[object, list[pto.PopOp]] = {}
        self.reshaped_elsewhere: set[SSAValue] = set()
        """The tiles whose valid shape is changed outside the block that declares them."""
        for op in pto.ops_in(self.function):
            if isinstance(op, _CHANGING):
                self._note_changes(op)

    def forget(self, tile: SSAValue) -> None:
        """After an edit that gives it another place."""
        self._known.pop(tile, None)
        self._tiles.pop(tile, None)

    def offset(self, value: SSAValue) -> Linear:
        """A value that is used to reach memory. It is then far smaller than 2**63, which undoes most wraps.

        For any `%n`, `%n + %i` is a wrapped atom, but as an offset it is `%n + iterations(%i)` again.
        """
        form = self.of(value)
        if not form.terms or (plain := form.unwrapped(INT64.size)) is form:
            return form
        small, room = ZERO, INT64.high - (1 << 56)
        parts = [Linear(plain.constant), *(Linear(0, (term,)) for term in plain.terms)]
        for part in sorted(parts, key=_magnitude):
            if (room := room - _magnitude(part)) >= 0:
                small = small.plus(part)
        return self.wrap(plain.plus(small, -1), value, INT64).plus(small)

    @cached_property
    def cut_at_run_time(self) -> set[Linear | None]:
        """The addresses of the tiles that have a window at a run-time place."""
        return {corner[0].address for op in self._moving_windows if (corner := self.tile(op.result).corner)}

    def _note_changes(self, op: Operation) -> None:
        if isinstance(op, pto.SubviewOp):
            self._moving_windows += [op] * (None in map(constant_of, op.offsets))
        elif isinstance(op, pto.SetValidShapeOp):
            tile = _named(op.source)
            owner, sources = tile.owner, origins(tile)
            if (
                sources != [tile]
                or op.source is not tile
                or op.parent is not (owner if isinstance(owner, Block) else owner.parent)
            ):
                self.reshaped_elsewhere.update((op.source, tile, *sources))
        elif isinstance(op, pto.AssignOp):
            self._note_move(_named(op.tile), op)
        elif isinstance(op, pto.PopOp):
            self._pops.setdefault(_fifo_end(op), []).append(op)
            if not op.results and op.entry:
                self._note_move(op.entry, op)

    def _note_move(self, tile: SSAValue, op: pto.AssignOp | pto.PopOp) -> None:
        self._rebinders.setdefault(tile, []).append(op)
        if not isinstance(tile.owner, (pto.AllocTileOp, pto.DeclareTileOp)):
            self._untraced.update((tile, *map(_named, origins(tile))))

    def tile(self, value: SSAValue) -> LocatedTile:
        """The tile with the valid shape that it is declared with."""
        if (known := self._tiles.get(value)) is None:
            known = self._tiles[value] = self._describe(value)
        return known

    def _describe(self, value: SSAValue) -> LocatedTile:
        op, kind = value.owner, value_type(value)
        assert isinstance(kind, TileType)
        address = self.of(value)
        if type(op) is pto.AllocTileOp and not (self._rebinders or self.reshaped_elsewhere):  # most are
            rows, cols = self._valid(kind.valid_rows, op, "valid_row"), self._valid(kind.valid_cols, op, "valid_col")
            return LocatedTile(address, kind, rows, cols, *self._bounds(address, kind))
        layout = pto.physical_type_of(value)
        declaration = op.source.owner if isinstance(op, pto.MultiTileGetOp) else op
        name, rows, cols = _named(value), None, None
        if name not in self.reshaped_elsewhere:
            rows = self._valid(kind.valid_rows, declaration, "valid_row")
            cols = self._valid(kind.valid_cols, declaration, "valid_col")
        if name in self._untraced:
            return LocatedTile(None, layout, rows, cols, *self._bounds(self.unknown(value, tag="moved"), layout))
        (low, high), askew, corner = self._bounds(address, layout), False, None
        if isinstance(op, (pto.SubviewOp, pto.AliasOp, pto.AssignOp)):
            parent = self.tile(op.operands[0])
            askew = parent.askew
            rebinders = self._rebinders.get(name, ())
            if parent.address is None and not (isinstance(op, pto.AssignOp) and len(rebinders) == 1):
                return LocatedTile(None, layout, rows, cols, parent.low, parent.high)
            if isinstance(op, pto.SubviewOp):
                # Boxes are touched whole, counted from where the window starts.
                row, col = map(self.offset, op.offsets)
                splits = self.splits_boxes(parent.layout, row, col) if parent.layout.boxed else (False, False)
                askew |= (spills := any(splits))
                linear = not splits[1] and (not splits[0] or parent.layout.layout == "NZ")
                if linear and (parent.corner or not isinstance(op.source.owner, pto.SubviewOp)):
                    whole, top, left = parent.corner or (parent, ZERO, ZERO)
                    corner = whole, top.plus(row), left.plus(col)
                runs_on = any(atom.open_ended for atom, _ in address.terms)
                self.overrunning += [op] * runs_on
                low, high = (
                    max(low, parent.low),
                    high if runs_on else min(high, parent.high + spills * parent.layout.fractal),
                )
            elif isinstance(op, pto.ReinterpretOp):
                low, high = max(low, parent.low), min(high, parent.high)
        elif rebinders := self._rebinders.get(value, ()):
            places = [self._rebound(other) for other in rebinders] + [address] * isinstance(op, pto.AllocOp)
            lows, highs = zip(*(self._bounds(place, layout) for place in places), strict=True)
            settled = len(places) == 1 and not places[0].terms
            return LocatedTile(places[0] if settled else None, layout, rows, cols, min(lows), max(highs))
        elif (sources := origins(value)) != [value]:
            tiles = [self.tile(source) if _is_declared(source) else None for source in sources]
            if not all(tile and tile.address and tile.layout.strides == kind.strides for tile in tiles):
                reach = [(tile.low, tile.high) if tile else self._bounds(self.of(value), layout) for tile in tiles]
                lows, highs = zip(*reach, strict=True)
                return LocatedTile(None, layout, rows, cols, min(lows), max(highs))
            askew = any(tile and tile.askew for tile in tiles)
        return LocatedTile(address, layout, rows, cols, low, high, askew, corner)

    def _valid(self, static: int | None, declaration: object, operand: str) -> Linear | None:
        if static is not None:
            return Linear(static)
        return self.of(given) if (given := getattr(declaration, operand, None)) else None

    def _bounds(self, address: Linear, layout: TileType) -> tuple[int, int]:
        low, high = address.low, address.high + layout.nbytes
        if low >= UNPLACED and high - low < UNPLACED:
            return low, high
        limit = max(capacity(self.arch, layout.space), low + layout.nbytes)
        if high >= UNPLACED and self._has_unplaced:
            limit = max(limit, self._next_unplaced)
        return max(low, 0), min(high, limit)

    @cached_property
    def _has_unplaced(self) -> bool:
        allocations = [op for op in pto.ops_in(self.function) if isinstance(op, pto.AllocOp) and not op.addr]
        return bool([self.of(op.result) for op in allocations])

    def _rebound(self, op: pto.AssignOp | pto.PopOp) -> Linear:
        return self.offset(op.addr) if isinstance(op, pto.AssignOp) else self._popped(op)

    def view(self, value: SSAValue) -> StridedView | None:
        """None if it may point anywhere."""
        if value not in self._views:
            self._views[value] = self._describe_view(value)
        return self._views[value]

    def _describe_view(self, value: SSAValue) -> StridedView | None:
        op = value.owner
        # In the boxed layouts, the stated strides do not give the bytes.
        if isinstance(op, pto.MakeTensorViewOp) and op.option("layout") in (None, "nd", "dn"):
            address, size = self.of(op.ptr), op.result.type.element_bits // 8
            strides = [self.of(stride).times(size) for stride in op.strides]
            return StridedView(address, address, (), [self.of(extent) for extent in op.shape], strides)
        if not isinstance(op, pto.PartitionViewOp) or not (whole := self.view(op.source)):
            return None
        address, unclamped, clamped = whole[:3]
        for offset, stride in zip(op.offsets, whole.strides, strict=True):
            likely = exact = self.offset(offset)
            if (raw := _clamped(offset)) and self.of(raw).low < 0 <= self.of(raw).high:
                likely, clamped = self.offset(raw).if_not_negative(), (*clamped, raw)
            address = address.plus(self.multiply(exact, stride))
            unclamped = unclamped.plus(self.multiply(likely, stride)) if clamped else address
        return StridedView(address, unclamped, clamped, [self.of(size) for size in op.sizes], whole.strides)

    def offset_in(self, layout: TileType, row: Linear, col: Linear, of_box: bool = False) -> Linear:
        """The byte offset of an element, or of its box."""
        if not (row.terms or col.terms or of_box):
            return Linear(layout.offset_of(row.constant, col.constant))
        offset = ZERO
        inside = (0, 0) if of_box else (layout.offset_of(1, 0), layout.offset_of(0, 1))
        for index, box, stride, step in zip((row, col), layout.box, layout.strides, inside, strict=True):
            index = index.if_not_negative()
            offset = offset.plus(self.divide(index, box), stride - box * step).plus(index, step)
        return offset

    def splits_boxes(self, layout: TileType, row: Linear, col: Linear) -> tuple[bool, bool]:
        """Whether a window there may start within a box, down and across."""
        return self.modulo(row, layout.box[0]) != ZERO, self.modulo(col, layout.box[1]) != ZERO

    def _inputs(self, value: SSAValue) -> Sequence[SSAValue]:
        owner = value.owner
        if isinstance(owner, _DERIVED):
            return operands_of(owner)
        if type(owner) is scf.ForOp:
            assert isinstance(value, OpResult)
            return (owner.iter_args[value.index],)
        return super()._inputs(value)

    def _compute(self, value: SSAValue, inputs: list[Linear]) -> Linear:
        op = value.owner
        if isinstance(op, pto.PtoOp) and (address := self._address(value, op)) is not None:
            return address
        if type(op) is scf.ForOp:
            return self._other(value)
        if self._rebinders and (rebinders := self._rebinders.get(value)) and len(rebinders) == 1:
            return self._rebound(rebinders[0])
        return super()._compute(value, inputs)

    def _address(self, value: SSAValue, op: pto.PtoOp) -> Linear | None:
        if isinstance(op, pto.AllocOp):
            return self.offset(given) if (given := op.addr) else self._own_address(op, op.result.type.nbytes)
        if isinstance(op, pto.MultiTileGetOp):
            slots: MultiTileType = op.source.type
            slot = self.modulo(self.of(op.slot), slots.count)
            return self.of(op.source).plus(slot, slots.slot_bytes)
        if isinstance(op, pto.SubviewOp):
            row, col = map(self.offset, op.offsets)
            return self.of(op.source).plus(self.offset_in(pto.physical_type_of(op.source), row, col))
        if isinstance(op, pto.ReinterpretOp):
            return self.of(op.src).plus(self.offset(op.offset))
        if isinstance(op, pto.PointerCastOp) and type_range(value) != INT64:
            return self.wrap(self.of(op.input), value)
        if isinstance(op, (pto.AliasOp, pto.PointerCastOp, pto.AssignOp)):
            return self.offset(op.operands[-1])
        if isinstance(op, pto.AddPtrOp):
            return self.of(op.ptr).plus(self.offset(op.offset), op.ptr.type.element_bits // 8)
        if isinstance(op, pto.ReserveBufferOp):
            return self._own_address(op, op.size) if op.base is None else Linear(op.base)
        return self._popped(op) if isinstance(op, pto.PopOp) else None

    def _other(self, value: SSAValue) -> Linear:
        owner = value.owner
        # While it is worked out, whatever is computed from it sees an unknown.
        unknown = self._known[value] = self.unknown(value)
        found = None
        if owner is self.function.body.block and isinstance(value.type, PointerType):
            self.roots.add(unknown.terms[0][0])
        elif isinstance(value, BlockArgument) and isinstance(value.block.parent_op(), scf.ForOp):
            found = carried_value(self, value)
        elif isinstance(value, OpResult) and isinstance(owner, scf.ForOp):
            found = final_value(self, value)
        if found is None and isinstance(value.type, (TileType, MultiTileType)) and origins(value) != [value]:
            found = self._any_origin(value)
        return found or unknown

    def _choice(self, value: SSAValue, condition: Linear, yes: Linear, no: Linear) -> Linear:
        if isinstance(value.type, PointerType) and yes != no and condition.terms:
            return self.unknown(value)
        return super()._choice(value, condition, yes, no)

    def _any_origin(self, value: SSAValue) -> Linear | None:
        candidates: set[int] = set()
        for source in origins(value):
            address = self.of(source)
            digits = address.digits()
            if digits is None or (table := tabulate(digits, address.at)) is None:
                return None
            candidates.update(table.values())
        return self.one_of(value, candidates)

    def _own_address(self, op: Operation, nbytes: int) -> Linear:
        address = self._next_unplaced
        self._next_unplaced += -(-nbytes // 512) * 512
        return Linear(address)

    def _popped(self, pop: pto.PopOp) -> Linear:
        fifo = pto.fifo_of(pop)
        assert pop.entry is not None
        if fifo.base is None:
            return self.unknown(pop.entry, tag="ring")
        if fifo.in_gm and self.arch is Arch.A5 and _fifo_end(pop) in self._mixed_pops:
            # There the slots lie one popped tile apart, so tiles of different sizes may land on each other.
            return self.of(fifo.base).plus(self.unknown(pop.entry, 0, (fifo.local_slots - 1) * fifo.slot_bytes, "ring"))
        count = self._pops_before(pop)
        return self.of(fifo.base).plus(self.modulo(count, fifo.local_slots), fifo.slot_bytes)

    @cached_property
    def _mixed_pops(self) -> set[object]:
        """The FIFOs from which tiles of several sizes are popped."""
        return {
            end
            for end, pops in self._pops.items()
            if len({pop.entry.type.nbytes for pop in pops if pop.entry and isinstance(pop.entry.type, TileType)}) > 1
        }

    def _pops_before(self, pop: pto.PopOp) -> Linear:
        """How often the FIFO has been popped, up to a number that is the same for the pops beside this one."""
        if pop not in self._pop_counts:
            pops, block = self._pops[_fifo_end(pop)], _block_of(pop)
            inside = [other for other in pops if block.is_ancestor(other)]
            beside = [other for other in inside if _block_of(other) is block]
            if beside == inside:
                first = self._pops_before_all(block, beside, pops)
                self._pop_counts.update((other, first.shifted(index)) for index, other in enumerate(beside))
            else:
                self._pop_counts.update((other, self._earlier_pops(other, self.depth(block))) for other in beside)
        return self._pop_counts[pop]

    def _pops_before_all(self, block: Block, beside: list[pto.PopOp], pops: list[pto.PopOp]) -> Linear:
        count, depth = ZERO, self.depth(block)
        if isinstance(loop := block.parent_op(), scf.ForOp):
            nest: Operation = loop
            while self.depth(nest.parent) and (around := nest.parent_op()):
                nest = around
            alone = sum(map(nest.is_ancestor, pops)) == len(beside)
            count = self.iterations(loop, in_all=alone).times(len(beside))
            depth = 0 if alone else depth - 1
        if len(beside) == len(pops) and not depth:
            return count
        return count.plus(self._earlier_pops(beside[0], depth))

    def _earlier_pops(self, pop: Operation, depth: int) -> Linear:
        label = f"pops before %{name_of(pop.results[0])}" if pop.results else "earlier pops"
        return Linear.of(self._atom((pop, "pops"), label, depth, 0, MAX_TRIP_COUNT))


_LOCAL = (TileType, MultiTileType)
_CHANGING = (pto.SubviewOp, pto.SetValidShapeOp, pto.AssignOp, pto.PopOp)
_PARTS = (pto.MultiTileGetOp, pto.SubviewOp, pto.AliasOp)
_DERIVED = (*_PARTS, pto.PointerCastOp, pto.AddPtrOp)


def declaration_of(tile: SSAValue) -> SSAValue:
    """What a chain of windows, aliases and slots starts from."""
    while isinstance(op := tile.owner, _PARTS):
        tile, *_ = operands_of(op)
    return tile


def _magnitude(form: Linear) -> int:
    return max(-form.low, form.high)


def _fifo_end(pop: pto.PopOp) -> object:
    return pop.key, pto.core_of(pop)


def _block_of(op: Operation) -> Block:
    """Sections aside."""
    while isinstance(around := op.parent_op(), pto.SectionOp):
        op = around
    assert op.parent is not None
    return op.parent


def _is_declared(tile: SSAValue) -> bool:
    """Whether the tile is made from a declaration, with no branch or loop argument on the way."""
    while isinstance(op := tile.owner, (pto.SubviewOp, pto.AliasOp, pto.AssignOp)):
        tile = op.operands[0]
    return origins(tile) == [tile]


def _named(tile: SSAValue) -> SSAValue:
    """The result of a `tassign` is its operand under another name."""
    while isinstance(op := tile.owner, pto.AssignOp):
        tile = op.tile
    return tile


def _clamped(offset: SSAValue) -> SSAValue | None:
    """x, for an offset that is max(x, 0)."""
    if type(op := offset.owner) is arith.MaxSIOp:
        first, second = op.operands
        return first if constant_of(second) == 0 else second if constant_of(first) == 0 else None
    return None
