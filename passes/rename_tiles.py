"""Recovers values from addresses. A write and the reads that may see it form a web, which gets a tile of its own.

    %a = alloc_tile addr = 0                     %a = alloc_tile
    tload -> %a;  tstore %a          becomes     tload -> %a;  tstore %a
    %b = alloc_tile addr = 0                     %b = alloc_tile
    tload -> %b;  tstore %b                      tload -> %b;  tstore %b        need not wait for the first store

The new tile has no address. It is declared in the innermost block that holds the web and every loop that carries it.
Where a web is used as several types, those are `reinterpret_tile`s of it. A web that cannot move keeps its address.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr, i8, i64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.addresses import declaration_of
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.liveness import LIVE_IN, Span, declarations_behind
from ptopass.analysis.memory_ssa import MemoryDefinition
from ptopass.analysis.overlap import may_overlap
from ptopass.analysis.program import Instruction, Loop, MemoryAccess
from ptopass.analysis.state import is_popped
from ptopass.dialects import pto
from ptopass.dialects.pto import Permit, TileType
from ptopass.dialects.pto.ops.memory import rebinds
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.dialects.pto.tiles import BLOCK_BYTES
from ptopass.passes.editing import common_block, copy_of, erase, is_unused, move_before
from ptopass.passes.legalise import supply_scratch
from ptopass.passes.memory.in_place import can_overwrite
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass
from ptopass.passes.optimize.report import HeldBack
from ptopass.passes.optimize.sharing import can_float, declare_in, tile_in
from ptopass.passes.supply_scratch import optional_scratch
from ptopass.target import Space, alignment, capacity

_SHAPE_OPS = ("pto.set_validshape", "pto.get_validshape", "pto.tile_valid_rows", "pto.tile_valid_cols")


@dataclass(frozen=True)
class RenameTiles(OptimisingPass):
    """Give each value a tile of its own, with no address."""

    name = "rename-tiles"

    def run(self, analyses: Analyses) -> None:
        _declare_where_shaped(analyses)
        webs = _Webs(analyses)
        renamer = _Renamer(analyses, webs)
        for instruction in analyses.program.instructions:
            renamer.rename(instruction)
        renamer.tidy()
        analyses.note(HeldBack.PINNED, renamer.leaves_some)
        arch = analyses.program.arch
        for op in (each.op for each in analyses.program.instructions if optional_scratch(each.op, arch)):
            supply_scratch(op, arch)
            analyses.note("scratch tiles supplied", 1)
        analyses.changed("", edit=Edit.ADDRESSES)


def _declare_where_shaped(analyses: Analyses) -> None:
    """A tile whose every use follows a `set_validshape` in one inner block is declared there, to be traced."""
    moved = 0
    for tile in analyses.program.footprints.reshaped_elsewhere:
        declaration, users = tile.owner, {use.operation for use in tile.uses}
        if not (isinstance(declaration, pto.AllocTileOp) and declaration.addr and users):
            continue
        block = common_block(list(users))
        outermost = set(map(block.find_ancestor_op_in_block, users))
        first = next(op for op in block.ops if op in outermost)
        is_local = block is not declaration.parent and all(isinstance(user, pto.PtoOp) for user in users)
        is_shaped = isinstance(first, pto.SetValidShapeOp) and first in analyses.nodes
        if is_local and is_shaped and not any(rebinds(user, tile) for user in users):
            move_before(declaration, first)
            moved += 1
    analyses.changed("", moved, Edit.ADDRESSES)


@dataclass(eq=False)
class _Web:
    accesses: list[MemoryAccess] = field(default_factory=list)
    carriers: set[Loop] = field(default_factory=set)
    live_in: bool = False
    """It may be read where nothing has written it."""


class _Webs:
    def __init__(self, analyses: Analyses) -> None:
        self.analyses, self._parent = analyses, dict[Hashable, Hashable]()
        self.rigid: set[object] = set()
        """The declarations that cannot be made again at each use. All that is cut from one is in one web."""
        self.pinned: set[object] = set()
        accesses = [each for instruction in analyses.program.instructions for each in instruction.accesses if each.tile]
        self.declarations = {each: list(declarations_behind(each.declared.value)) for each in accesses if each.declared}
        self._classify_declarations()
        footprints, pinned = analyses.program.footprints, (op for op in self.pinned if isinstance(op, pto.AllocOp))
        self._reserved = {(op.tile_type.space, *_bounds(footprints, op)) for op in pinned}
        """The bytes of the tiles that ops use in ways that their definitions do not say."""
        seen = {each: analyses.values.writes_seen_by(each) for each in accesses if each.role.reads}
        for access in accesses:
            self._join_operands(access)
            for dependence in seen.get(access, ()):
                self._join_sources(access, dependence.source)
        webs: dict[Hashable, _Web] = {}
        self.of = {access: webs.setdefault(self._find(access), _Web()) for access in accesses}
        for access, web in self.of.items():
            web.accesses.append(access)
            web.carriers.update(each.loop for each in seen.get(access, ()) if each.loop)
            web.live_in |= any(each.source.undefined for each in seen.get(access, ()))

    def can_move(self, web: _Web) -> bool:
        """What is only ever read was put there by something else."""
        touching = [access for access in web.accesses if access.footprint.region.run]
        if touching and not any(access.role.writes for access in touching):
            return False
        return all(
            access.tile
            and access.tile.address
            and Permit.RELOCATE in access.effects.permits
            and all(isinstance(each, pto.AllocOp) and each not in self.pinned for each in self.declarations[access])
            and not any(
                space is access.space and low < access.tile.high and access.tile.low < high
                for space, low, high in self._reserved
            )
            for access in web.accesses
        )

    def _classify_declarations(self) -> None:
        footprints = self.analyses.program.footprints
        for access, declarations in self.declarations.items():
            assert access.declared is not None
            own = declaration_of(access.declared.value).owner
            if not isinstance(own, pto.AllocTileOp) or footprints.of(own.result).terms:
                self.rigid.update(declarations)
        for window in footprints.overrunning:
            self.pinned.update(declarations_behind(window.results[0]))
        for instruction in self.analyses.program.other_instructions:
            for tile in (value for value in instruction.op.operands if isinstance(value.type, TileType)):
                if instruction.op.name not in _SHAPE_OPS:
                    self.pinned.update(declarations_behind(tile))
                elif not self._is_restated(instruction.op, tile):
                    self.rigid.update(declarations_behind(tile))

    def _is_restated(self, op: Operation, tile: SSAValue) -> bool:
        """Whether the op only sets a valid shape that each later user can be declared with instead."""
        if not isinstance(op, pto.SetValidShapeOp) or tile in self.analyses.program.footprints.reshaped_elsewhere:
            return False
        users = (use.operation for use in tile.uses)
        return isinstance(tile.owner, pto.AllocTileOp) and all(
            isinstance(user, pto.PtoOp) and not isinstance(user, pto.BitcastOp) for user in users
        )

    def _join_operands(self, access: MemoryAccess) -> None:
        for declaration in self.declarations[access]:
            if declaration in self.rigid or declaration in self.pinned:
                self._join(access, declaration)
        assert access.declared is not None
        self._join(access, (access.instruction, access.declared.value))  # one operand has one address
        for other in access.instruction.accesses if access.role.writes else ():
            if other is not access and other.tile and other.declared and self._stay_together(access, other):
                self._join(access, other)

    def _stay_together(self, write: MemoryAccess, other: MemoryAccess) -> bool:
        """An op may give another result out of place, unless its definition says that it does not."""
        assert write.tile and other.tile and other.declared
        if other.declared.value is other.effects.tied:
            return True
        is_exact = write is write.instruction.accesses[0] and write.tile.address == other.tile.address
        return may_overlap(write.footprint, other.footprint) and not (is_exact and can_overwrite(write, other))

    def _join_sources(self, read: MemoryAccess, definition: MemoryDefinition) -> None:
        """Ties a read to a definition, and each phi behind that to its inputs."""
        pending: list[tuple[Hashable, MemoryDefinition]] = [(read, definition)]
        while pending:
            reader, source = pending.pop()
            if key := source.access or (source.inputs and source):
                if key not in self._parent:
                    pending += [(source, other) for other in source.inputs]
                self._join(reader, key)

    def _find(self, item: Hashable) -> Hashable:
        parent = self._parent
        while (above := parent.setdefault(item, item)) != item:
            parent[item] = parent[above]
            item = above
        return item

    def _join(self, first: Hashable, second: Hashable) -> None:
        self._parent[self._find(first)] = self._find(second)


class _Renamer:
    def __init__(self, analyses: Analyses, webs: _Webs) -> None:
        self.analyses, self.webs, self.footprints = analyses, webs, analyses.program.footprints
        self._made: dict[Hashable, SSAValue] = {}
        self._tiles = {web: self._declare(web) for web in dict.fromkeys(webs.of.values()) if webs.can_move(web)}
        staying = (access for access, web in webs.of.items() if web not in self._tiles)
        self.leaves_some = any(access.role.writes and not is_popped(access) for access in staying)
        for web, (tile, start) in self._tiles.items():
            for declaration in self._declarations(web):
                if declaration in webs.rigid:
                    self._move_rigid(declaration, tile, start)
        webs.rigid.update(tile.owner for tile, _ in self._tiles.values())  # what is cut from them has moved already

    def _declarations(self, web: _Web) -> list[pto.AllocOp]:
        found = (each for access in web.accesses for each in self.webs.declarations[access])
        return [each for each in dict.fromkeys(found) if isinstance(each, pto.AllocOp)]

    def _declare(self, web: _Web) -> tuple[SSAValue, int]:
        """The web's new tile, and the old address of its first byte."""
        declarations = self._declarations(web)
        bounds = [_bounds(self.footprints, each) for each in declarations]
        bounds += [(each.footprint.low, each.footprint.high) for each in web.accesses if each.footprint.region.run]
        first, rigid = declarations[0], [each for each in declarations if each in self.webs.rigid]
        step = alignment(first.tile_type.space)
        start, end = min(low for low, _ in bounds) // step * step, max(high for _, high in bounds)
        whole = [op for op, span in zip(declarations, bounds, strict=False) if span == (start, end) and op not in rigid]
        op: pto.AllocOp
        if (
            declarations == [first]
            and isinstance(first, pto.AllocMultiTileOp)
            and can_float(first)
            and bounds[0] == (start, end)
        ):
            op = pto.AllocMultiTileOp(first.result.type, None, first.valid_row, first.valid_col)
            model: pto.AllocOp | None = first
        elif model := next(filter(can_float, whole), None):
            op = pto.AllocTileOp(model.tile_type, None, model.valid_row, model.valid_col)
        else:
            # A left tile's layout is the chip's, so there both its rows and its columns must fill blocks.
            rows = BLOCK_BYTES if first.tile_type.space is Space.LEFT else 1
            cols = -(-(end - start) // (step := max(step, rows * rows))) * step // rows
            op = pto.AllocTileOp(TileType(first.tile_type.space, i8, rows, cols))
        op.location = first.location
        pto.set_name(op.result, pto.name_of((model or first).result) + "_bytes" * (not model))
        if web.live_in:
            op.attributes[LIVE_IN] = UnitAttr()
        users = [*(access.instruction.op for access in web.accesses), *(loop.op for loop in web.carriers), *rigid]
        declare_in(common_block(users), op, self.analyses.constant)
        return op.result, start

    def _offset(self, declaration: pto.AllocOp, start: int, before: Operation) -> SSAValue:
        address = self.footprints.of(declaration.result)
        if not address.terms or declaration.addr is None:
            return self.analyses.constant(address.constant - start, i64)
        return _inserted(arith.SubiOp(_as_i64(declaration.addr, before), self.analyses.constant(start, i64)), before)

    def _move_rigid(self, declaration: pto.AllocOp, whole: SSAValue, start: int) -> None:
        if isinstance(whole.type, pto.MultiTileType):
            declaration.result.replace_all_uses_with(whole)
            return
        offset, constant = self._offset(declaration, start, declaration), self.analyses.constant
        if isinstance(declaration, pto.AllocTileOp):
            declaration.result.replace_all_uses_with(
                tile_in(whole, offset, declaration, declaration, declaration, is_own=True)
            )
            return
        slots = declaration.result.type
        for get in [use.operation for use in declaration.result.uses]:
            slot = _inserted(arith.RemUIOp(_as_i64(get.operands[1], get), constant(slots.count, i64)), get)
            at = _inserted(
                arith.AddiOp(offset, _inserted(arith.MuliOp(slot, constant(slots.slot_bytes, i64)), get)), get
            )
            get.results[0].replace_all_uses_with(tile_in(whole, at, get, declaration, get, is_own=True))

    def rename(self, instruction: Instruction) -> None:
        op = instruction.op
        accesses = {each.declared.value: each for each in instruction.accesses if each.tile and each.declared}
        tiles = (value for value in op.operands if isinstance(value.type, TileType))
        if new := {tile: made for tile in tiles if (made := self._new_tile(tile, accesses.get(tile), op))}:
            op.operands = [new.get(value, value) for value in op.operands]

    def _new_tile(self, tile: SSAValue, access: MemoryAccess | None, user: Operation) -> SSAValue | None:
        declaration, web = declaration_of(tile).owner, access and self.webs.of[access]
        if not isinstance(declaration, pto.AllocTileOp) or declaration in self.webs.rigid:
            return None
        if access is None or web is None:
            # An operand that is not touched.
            placeholder = declaration.addr and declaration not in self.webs.pinned and declaration.result is tile
            if not placeholder:
                return None
            return _inserted(
                pto.AllocTileOp(declaration.tile_type, None, declaration.valid_row, declaration.valid_col), user
            )
        return self._remade(tile, web, access.shaped_by, user) if web in self._tiles else None

    def _remade(self, tile: SSAValue, web: _Web, shape: Operation | None, user: Operation) -> SSAValue:
        """The same chain of windows and aliases, cut from the web's tile."""
        key, op = (tile, web, shape, user.parent), tile.owner
        assert isinstance(op, Operation)
        if key not in self._made:
            whole, start = self._tiles[web]
            if isinstance(op, pto.AllocOp):
                self._made[key] = tile_in(whole, self._offset(op, start, user), op, shape or op, user)
            elif isinstance(op, pto.ReinterpretOp) and isinstance(outer := op.src.owner, pto.AllocOp):
                offset = self._offset(outer, start, user)
                if None in (known := [pto.constant_of(each) for each in (offset, op.offset)]):
                    offset = _inserted(arith.AddiOp(offset, op.offset), user)
                else:
                    offset = self.analyses.constant(sum(filter(None, known)), i64)
                self._made[key] = tile_in(whole, offset, op, op, user)
            else:
                source = self._remade(op.operands[0], web, None, user)
                self._made[key] = _inserted(copy_of(op, {op.operands[0]: source}), user)
        return self._made[key]

    def tidy(self) -> None:
        """Drops what nothing uses any more."""
        ops, as_written = pto.ops_in(self.analyses.function), set[Operation]()
        for branch in (op for op in ops if op.regions and SAME_TENSORS in op.attributes):
            as_written.update(branch.regions[0].walk())
        for op in reversed(ops):
            if op.parent and op not in as_written and (is_unused(op) or _shapes_nothing(op)):
                erase(op)


def _bounds(footprints: Footprints, declaration: pto.AllocOp) -> Span:
    """Wherever it may lie."""
    address, kind = footprints.of(declaration.result), declaration.result.type
    if not address.terms:
        return address.constant, address.constant + kind.nbytes
    return int(max(0, address.low)), int(min(address.high + kind.nbytes, capacity(footprints.arch, kind.space)))


def _shapes_nothing(op: Operation) -> bool:
    def users() -> Iterator[Operation]:
        return (use.operation for use in op.operands[0].uses if not is_unused(use.operation))

    is_shape = isinstance(op, pto.SetValidShapeOp) and isinstance(op.source.owner, pto.AllocTileOp)
    return is_shape and all(isinstance(user, pto.SetValidShapeOp) for user in users())


def _inserted(op: Operation, before: Operation) -> SSAValue:
    op.location = before.location
    Rewriter.insert_op(op, InsertPoint.before(before))
    return op.results[0]


def _as_i64(value: SSAValue, before: Operation) -> SSAValue:
    if value.type == i64:
        return value
    return _inserted((arith.IndexCastOp if value.type == pto.INDEX else arith.ExtSIOp)(value, i64), before)
