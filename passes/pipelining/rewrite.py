"""Puts a placed `Kernel` back into its function."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation, SSAValue

from ptopass.analysis.program import Body, Instruction, Loop, MemoryAccess
from ptopass.dialects import pto
from ptopass.dialects.pto import MultiTileType
from ptopass.passes.counters import Counters
from ptopass.passes.pipelining.kernel import Kernel, Web, declaration_of


def rewrite(kernel: Kernel) -> None:
    _Rewrite(kernel).run()


class _Rewrite:
    """Lays out the nodes in their new order. Each pure op goes before its first user, or nowhere."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.function = kernel, kernel.program.function
        self.counters = Counters(kernel.program, kernel.footprints)
        self._rotates_in: dict[Web, Loop] = {}
        self._homes: dict[Operation, Block] = {}
        """The pure ops that are yet to be placed, and the block that each belongs in."""
        self._cursors: dict[Block, Operation] = {}
        """For the blocks being laid out: the op that the next one goes before."""
        self._made: dict[Hashable, SSAValue] = {}
        self._moved: dict[pto.AllocOp, int] = {}

    def run(self) -> None:
        for web in self.kernel.webs():
            if web.slots > 1 and (loop := web.body.loop):
                self._rotates_in[web] = loop
                self.counters.require(loop, web.slots)
        self.counters.create()
        for instruction in self.kernel.program.instructions:
            self._redeclare(instruction)
        for declaration, address in self._moved.items():
            declaration.set_operand("addr", self.counters.constant(address, i64))
        kept = {node.op for node in self.kernel.program.body.walk()}
        entry, leftovers = self.function.body.block, list(self._homes)
        for op in pto.ops_in(self.function):
            block = op.parent
            assert block is not None
            if op is block.last_op or (block is entry and isinstance(op, arith.ConstantOp)):
                continue
            if pto.is_pure(op):
                self._homes[op] = block
            if op not in kept:
                leftovers.append(op)
            block.detach_op(op)
        self._lay_out(self.kernel.program.body)
        for op in leftovers:
            if op.parent is None:
                op.drop_all_references()
        for op in list(entry.ops):
            if isinstance(op, arith.ConstantOp) and op.result.first_use is None:
                entry.erase_op(op)

    def _lay_out(self, body: Body) -> None:
        block = body.block
        if block is None:
            return
        end = block.last_op
        assert end is not None
        for node in body.nodes[1:-1]:
            assert node.op is not None
            self._cursors[block] = end
            self._supply(node.op)
            if node.op is not end:
                block.insert_op_before(node.op, end)
            self._cursors[block] = node.op
            for inner in node.bodies:
                self._lay_out(inner)
        self._cursors[block] = end
        self._supply(end)
        del self._cursors[block]

    def _supply(self, user: Operation) -> None:
        """Places the pure ops that an op needs. Those of a loop that it has been hoisted out of come along."""
        current, homes = next(reversed(self._cursors)), self._homes
        # The loop may use them too, so they stay outside the guard that was put around what was hoisted.
        current = self.kernel.guards.get(current, current)
        pending = [user]
        while pending:
            if missing := [op for value in pending[-1].operands if (op := value.owner) in homes]:
                pending += reversed(missing)  # type: ignore[arg-type]
            elif (op := pending.pop()) in homes:
                home = homes.pop(op)
                home = home if home in self._cursors else current
                home.insert_op_before(op, self._cursors[home])

    def _redeclare(self, instruction: Instruction) -> None:
        handles = {
            access.declared.value: self._handle(access, access.declared.value)
            for access in instruction.accesses
            if access.declared and access.tile
        }
        if any(new is not old for old, new in handles.items()):
            instruction.op.operands = [handles.get(value, value) for value in instruction.op.operands]

    def _handle(self, access: MemoryAccess, tile: SSAValue) -> SSAValue:
        web, op = self.kernel.web_of.get(access), tile.owner
        if not self.kernel.is_plain(root := declaration_of(tile)):
            if web and isinstance(declared := root.owner, pto.AllocOp):
                address = web.address + self.kernel.declared(access)[0] + web.shifts[access]
                self._moved[declared] = address
            return tile
        assert isinstance(op, Operation) and access.instruction.body.block and access.declared
        shaped_by = access.shaped_by if tile is access.declared.value else None
        key = (tile, web, web and web.shifts[access], shaped_by, access.instruction.body)
        if key not in self._made:
            if isinstance(op, pto.AllocTileOp):
                made = self._declare(op, access, web, shaped_by)
            else:
                made = op.clone({op.operands[0]: self._handle(access, op.operands[0])})
            made.location = op.location
            pto.set_name(made.results[0], pto.name_of(tile))
            self._made[key] = self._add(made, access.instruction.body.block)
        return self._made[key]

    def _declare(
        self, old: pto.AllocTileOp, access: MemoryAccess, web: Web | None, shaped_by: pto.SetValidShapeOp | None
    ) -> Operation:
        kind, block, constant = old.tile_type, access.instruction.body.block, self.counters.constant
        assert block is not None
        rows, cols = (shaped_by or old).valid_row, (shaped_by or old).valid_col
        if web is None:
            return pto.AllocTileOp(kind, old.addr or constant(0, i64), rows, cols)
        address = constant(web.address + self.kernel.declared(access)[0] + web.shifts[access], i64)
        if web.slots == 1:
            return pto.AllocTileOp(kind, address, rows, cols)
        slot, slots = self.counters.slot(self._rotates_in[web], web.slots), MultiTileType(kind, web.slots)
        if slots.slot_bytes == web.slot_bytes:
            ring = pto.AllocMultiTileOp(slots, address, rows, cols)
            ring.location = old.location
            pto.set_name(ring.result, f"{pto.name_of(old.result)}_slots")
            return pto.MultiTileGetOp(self._add(ring, block), slot)
        # The tile is a part of its web, whose slots are farther apart than its own would be.
        index = self._add(arith.IndexCastOp(slot, i64), block)
        offset = self._add(arith.MuliOp(index, constant(web.slot_bytes, i64)), block)
        return pto.AllocTileOp(kind, self._add(arith.AddiOp(address, offset), block), rows, cols)

    def _add(self, op: Operation, block: Block) -> SSAValue:
        self._homes[op] = block
        return op.results[0]
