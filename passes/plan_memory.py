"""Places the tiles that have no address, and checks the addresses of those that have one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith, func
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.addresses import Addresses
from ptopass.analysis.dependences import Dependences
from ptopass.analysis.linear import tabulate
from ptopass.analysis.liveness import LIVE_IN, Buffer, Liveness, extent_of, peak
from ptopass.analysis.memory_ssa import Purpose
from ptopass.analysis.program import Instruction, MemoryAccess, Program, cores_of
from ptopass.diagnostics import CompileError, byte_range, error_at
from ptopass.dialects import pto
from ptopass.passes.counters import Constants
from ptopass.passes.editing import erase
from ptopass.passes.memory.in_place import in_place_pairs
from ptopass.passes.memory.planner import Placement, Planner, taken_by
from ptopass.target import Arch, Core, Space, alignment, capacity, usable

_SHOWN_TILES = 5

Declaration = pto.AllocOp | pto.ReserveBufferOp


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Give every tile an address, or check the one it has."""

    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in pto.functions_of(op):
            plan_memory(function)


def plan_memory(function: func.FuncOp, may_exceed: bool = True, programs: list[Program] | None = None) -> None:
    """`may_exceed` lets tiles that need it lie above the bytes that are safest to use. `programs` may be at hand."""
    ops = [op for op in pto.ops_in(function) if isinstance(op, Declaration | pto.ReinterpretOp)]
    declarations = [op for op in ops if isinstance(op, Declaration)]
    _check_given(function, declarations)
    constant = Constants(function) if ops else None
    if constant and (unplaced := [op for op in declarations if _address_of(op) is None]):
        programs = programs or [Program(function, core, as_written=False) for core in cores_of(function)]
        addresses = _FunctionPlanner(programs, unplaced, may_exceed).addresses
        for op in unplaced:
            op.attributes.pop(LIVE_IN, None)
            if isinstance(op, pto.ReserveBufferOp):
                op.place(addresses[op])
            else:
                op.set_operand("addr", constant(addresses.get(op, 0), i64))  # one that nothing touches needs no room
    for alias in ops:
        if constant and isinstance(alias, pto.ReinterpretOp):
            _declare_at_its_address(alias, constant)


def _address_of(op: Declaration) -> SSAValue | int | None:
    return op.addr if isinstance(op, pto.AllocOp) else op.base


def _name(op: Operation) -> str:
    return f"%{pto.name_of(op.results[0])}"


def _check_given(function: func.FuncOp, declarations: list[Declaration]) -> None:
    arch, addresses = pto.arch_of(function), None
    for op in declarations:
        given = _address_of(op)
        if given is None:
            continue
        known = given if isinstance(given, int) else pto.constant_of(given)
        candidates = [] if known is None else [known]
        if known is None and not isinstance(given, int):
            addresses = addresses or Addresses(function)
            candidates = _rotation(addresses, op, given)
        space, nbytes = extent_of(op)
        for address in candidates:
            if address % alignment(space):
                raise error_at(op, f"address {address} is misaligned: {space} tiles start on {alignment(space)} bytes")
            if address < 0 or address + nbytes > capacity(arch, space):
                limit = f"{space} has {capacity(arch, space)} bytes on {arch}"
                raise error_at(op, f"{byte_range(address, address + nbytes)} of {_name(op)} are out of range: {limit}")


def _rotation(addresses: Addresses, op: Operation, value: SSAValue) -> list[int]:
    """The values of a computed address, where it surely takes them all if its loop runs long enough."""
    address, around = addresses.of(value), op.parent_op()
    while around and around.name in ("scf.for", "func.func", "pto.section.cube", "pto.section.vector"):
        if around.name == "func.func":
            digits = address.digits()
            if digits is None or any(not digit.counts or digit.high + 1 < size for digit, size in digits.items()):
                break
            return sorted(set((tabulate(digits, address.at) or {}).values()))
        around = around.parent_op()
    return [address.constant] * (not address.terms)


def _declare_at_its_address(op: pto.ReinterpretOp, constant: Constants) -> None:
    """pto-isa and ptoas know tiles only by their addresses."""
    kind, whole, ops = op.result.type, op.src.owner, list[Operation]()
    assert isinstance(whole, Operation)

    def plus(first: SSAValue, second: SSAValue) -> SSAValue:
        if None not in (known := [pto.constant_of(value) for value in (first, second)]):
            return constant(sum(filter(None, known)), i64)
        ops.append(arith.AddiOp(first, second))
        return ops[-1].results[0]

    slots = whole.source if isinstance(whole, pto.MultiTileGetOp) else None
    declaration = slots.owner if slots else whole
    assert isinstance(declaration, pto.AllocOp) and declaration.addr is not None
    address = plus(declaration.addr, op.offset)
    if slots is None:
        ops.append(pto.AllocTileOp(kind, address, op.valid_row, op.valid_col))
    elif (own := pto.MultiTileType(kind, slots.type.count)).slot_bytes == slots.type.slot_bytes and not kind.compact:
        ops.append(ring := pto.AllocMultiTileOp(own, address, op.valid_row, op.valid_col))
        pto.set_name(ring.result, f"{pto.name_of(op.result)}_slots")
        ops.append(pto.MultiTileGetOp(ring.result, whole.operands[1]))
    else:
        # The tile is a part of its slot, so the slots lie farther apart than its own would.
        ops.append(index := arith.IndexCastOp(whole.operands[1], i64))
        ops.append(slot := arith.RemUIOp(index, constant(slots.type.count, i64)))
        ops.append(step := arith.MuliOp(slot, constant(slots.type.slot_bytes, i64)))
        ops.append(pto.AllocTileOp(kind, plus(address, step.result), op.valid_row, op.valid_col))
    for new in ops:
        new.location = op.location
    pto.set_name(ops[-1].results[0], pto.name_of(op.result))
    Rewriter.insert_op(ops, InsertPoint.before(op))
    op.result.replace_all_uses_with(ops[-1].results[0])
    erase(op)


def _needs_both(instruction: Instruction, result: Buffer, source: Buffer) -> Instruction | None:
    """An op of its block that fills the result while the source waits, or reads the source while the result does."""
    accesses = (each for buffer in (result, source) for each in buffer.origins if each.instruction is not instruction)
    ordered = sorted(
        (each for each in accesses if each.instruction.body is instruction.body),
        key=lambda each: each.instruction.order,
    )
    earlier = [each for each in ordered if each.instruction.order < instruction.order and each.role.writes]
    if earlier and earlier[-1] in result.origins and any(each in source.origins for each in earlier):
        return earlier[-1].instruction
    later = [each for each in ordered if each.instruction.order > instruction.order]
    firsts = [next((each for each in later if each in buffer.origins), None) for buffer in (source, result)]
    return firsts[0].instruction if firsts[0] and all(each and each.role.reads for each in firsts) else None


class _FunctionPlanner:
    def __init__(self, programs: list[Program], unplaced: list[Declaration], may_exceed: bool) -> None:
        self.arch, self.may_exceed = programs[0].arch, may_exceed
        self.addresses: dict[Operation, int] = {}
        self._cores = {program.core: Liveness(program) for program in programs}
        self._taken = [each for liveness in self._cores.values() for each in taken_by(liveness.program)]
        self._rings = [Buffer(op) for op in unplaced if isinstance(op, pto.ReserveBufferOp)]
        self._within: dict[Buffer, tuple[Buffer, int]] = {}
        """For a buffer that shares another's bytes: that one, and how far into it it lies."""
        spaces = [space for liveness in self._cores.values() for space in liveness.spaces()]
        for space in dict.fromkeys(spaces + [ring.space for ring in self._rings]):
            self._plan({op: index for index, op in enumerate(unplaced)}, space)

    def _plan(self, position: dict[Declaration, int], space: Space) -> None:
        own = self._cores.get(Core.VECTOR if space is Space.VEC else Core.CUBE) or next(iter(self._cores.values()))
        for other in self._cores.values():
            for buffer in other.buffers(space) if other is not own else ():
                # Another core touches it, at no time that is known here.
                own.declared.pop(buffer.declaration, None)
                self._rings.append(Buffer(buffer.declaration))
        for instruction in own.program.instructions:
            for access in instruction.accesses[1:]:
                if access.space is space and access.declared and access.declared.value is access.effects.tied:
                    self._tie(own, instruction.accesses[0], access)

        def buffers() -> list[Buffer]:
            found = [*own.buffers(space), *(ring for ring in self._rings if ring.space is space)]
            return sorted(found, key=lambda buffer: position[buffer.declaration])

        planner = Planner(own.program, space, self._taken)
        placement = planner.apart(buffers()) or self._reuse(own, planner, buffers)
        self.addresses.update((buffer.declaration, address) for buffer, address in placement.items())
        for buffer, (keeper, offset) in reversed(self._within.items()):
            self.addresses[buffer.declaration] = self.addresses[keeper.declaration] + offset

    def _reuse(self, liveness: Liveness, planner: Planner, buffers: Callable[[], list[Buffer]]) -> Placement:
        space, program = planner.space, liveness.program
        if carried := [buffer for buffer in liveness.buffers(space) if not buffer.is_value and buffer.body.depth]:
            liveness.shorten(carried, Dependences(program, Purpose.VALUES))
        for buffer in carried:
            if isinstance(buffer.declaration, pto.AllocMultiTileOp) and any(
                a.footprint.rotates for a in buffer.origins
            ):
                buffer.depth = min(buffer.depth, buffer.body.depth - 1)  # its slots are there to overlap iterations
        if placement := planner.place(buffers()):
            return placement
        for source, result, offset in in_place_pairs(liveness, lambda buffer: buffer.space is space):
            if offset >= 0 and not offset % alignment(space):
                self._merge(liveness, source, result, offset)
        placement = planner.place(buffers())
        if not placement and self.may_exceed:
            gathers = any(
                instruction.op.name in ("pto.mgather", "pto.mscatter") for instruction in program.instructions
            )
            planner.limit = planner.limit if gathers and program.arch is Arch.A5 else usable(program.arch, space)
            placement = planner.place(buffers())
        if not placement:
            raise self._shortfall(planner, buffers())
        return placement

    def _tie(self, liveness: Liveness, result: MemoryAccess, source: MemoryAccess) -> None:
        """For an op that can only work in place."""
        assert result.declared and source.declared
        written, choices = (
            {self._keeper(b): 0 for b in liveness.behind(a.value)} for a in (result.declared, source.declared)
        )
        if written.keys() == choices.keys():
            return
        op = source.instruction

        def is_filled(buffer: Buffer) -> bool:
            return any(each.instruction is not op and each.instruction.body.ancestor_of(op) for each in buffer.writes)

        if sum(map(is_filled, choices)) > 1:
            chosen = "its source is chosen at run time among tiles that each hold a value"
            raise error_at(op.op, f"{op.op.name} works in place, and {chosen}: make that same tile its result")
        if (
            source.effects.accumulates
            and len(written) == len(choices) == 1
            and (clash := _needs_both(op, *written, *choices))
        ):
            message = f"{op.op.name} works in place, but its source and its result hold two values at once"
            raise error_at(op.op, f"{message}: make them one tile", [("the other value is used here", clash.op)])
        keeper, *others = written | choices
        for other in others:
            self._merge(liveness, keeper, other, 0)

    def _keeper(self, buffer: Buffer) -> Buffer:
        while buffer in self._within:
            buffer = self._within[buffer][0]
        return buffer

    def _merge(self, liveness: Liveness, keeper: Buffer, other: Buffer, offset: int) -> None:
        liveness.merge(keeper, other, offset)
        self._within[other] = keeper, offset

    def _shortfall(self, planner: Planner, buffers: list[Buffer]) -> CompileError:
        needed, when = peak((buffer.size, buffer.lifetime) for buffer in buffers)
        live = [buffer for buffer in buffers if buffer.lifetime[0] <= when < buffer.lifetime[1]]
        live.sort(key=lambda buffer: -buffer.size)
        lack = f"{needed - planner.room} too few" if needed > planner.room else "but not in large enough pieces"
        free = f"{planner.room} are free on {self.arch}"
        accesses = (access for buffer in live for access in buffer.origins)
        at = next((each.instruction.op for each in accesses if each.instruction.order == when), live[0].declaration)
        notes = [
            (f"{_name(each.declaration)} takes {each.size} bytes", each.declaration) for each in live[:_SHOWN_TILES]
        ]
        rest = live[_SHOWN_TILES:]
        more = [f"{len(rest)} more take {sum(each.size for each in rest)} bytes"] * bool(rest)
        message = f"{planner.space} memory does not fit: {needed} bytes are live here and {free}, {lack}"
        return error_at(at, message, [*notes, *more])
