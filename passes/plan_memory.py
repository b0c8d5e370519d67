"""Places the tiles that have no address, and checks the addresses of those that have one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ptopass.analysis.addresses import Addresses
from ptopass.analysis.carried import origins
from ptopass.analysis.dependences import Dependences
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.linear import tabulate
from ptopass.analysis.memory_ssa import Purpose
from ptopass.analysis.program import MemoryAccess, Program, cores_of
from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects import pto
from ptopass.passes.counters import Constants
from ptopass.passes.memory.planner import Buffer, Planner, Span, can_overwrite, peak
from ptopass.target import Core, Space, alignment, capacity

_SHOWN_TILES = 5

Declaration = pto.AllocOp | pto.ReserveBufferOp


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Give every tile an address, or check the one it has."""

    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in pto.functions_of(op):
            declarations = [each for each in pto.ops_in(function) if isinstance(each, Declaration)]
            taken = _check_given(function, declarations)
            if unplaced := [each for each in declarations if _address_of(each) is None]:
                for space, span in _rings_at_constants(function):
                    taken.setdefault(space, set()).add(span)
                _FunctionPlanner(function, unplaced, taken).run()


def _address_of(op: Declaration) -> SSAValue | int | None:
    return op.addr if isinstance(op, pto.AllocOp) else op.base


def _extent_of(op: Declaration) -> tuple[Space, int]:
    return (op.result.type.space, op.result.type.nbytes) if isinstance(op, pto.AllocOp) else (op.space, op.size)


def _name(op: Declaration) -> str:
    return f"%{pto.name_of(op.result)}"


def _check_given(function: func.FuncOp, declarations: list[Declaration]) -> dict[Space, set[Span]]:
    """Returns the bytes that they take."""
    taken: dict[Space, set[Span]] = {}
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
        space, nbytes = _extent_of(op)
        for address in candidates:
            if address % alignment(space):
                raise error_at(op, f"address {address} is misaligned: {space} tiles start on {alignment(space)} bytes")
            if address < 0 or address + nbytes > capacity(arch, space):
                limit = f"{space} has {capacity(arch, space)} bytes on {arch}"
                raise error_at(op, f"bytes {address}..{address + nbytes} of {_name(op)} are out of range: {limit}")
            taken.setdefault(space, set()).add((address, address + nbytes))
    return taken


def _rings_at_constants(function: func.FuncOp) -> Iterator[tuple[Space, Span]]:
    """The FIFO slots in this core's memory that no `reserve_buffer` stands for."""
    for fifo in (pto.fifo_of(op) for op in pto.ops_in(function) if isinstance(op, pto.PopOp)):
        if fifo.base and (base := pto.constant_of(fifo.base)) is not None:
            yield fifo.space, (base, base + fifo.local_slots * fifo.slot_bytes)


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


class _FunctionPlanner:
    def __init__(self, function: func.FuncOp, unplaced: list[Declaration], taken: dict[Space, set[Span]]) -> None:
        self.function, self.taken = function, taken
        self.buffers = {op: Buffer(*_extent_of(op)) for op in unplaced}
        self.programs = [Program(function, core) for core in cores_of(function)]
        self.footprints = [program.footprints for program in self.programs]
        self.used: set[Operation] = {op for op in unplaced if isinstance(op, pto.ReserveBufferOp)}

    def run(self) -> None:
        for program in self.programs:
            for instruction in program.instructions:
                for access in instruction.accesses:
                    for declaration in self._declarations(access):
                        self.buffers[declaration].accesses.append(access)
                    if access.declared and access.declared.value is access.effects.tied:
                        self._tie(instruction.accesses[0], access)
        for space in dict.fromkeys(buffer.space for buffer in self.buffers.values()):
            self._place(space)
        constant = Constants(self.function)
        for op, buffer in self.buffers.items():
            if isinstance(op, pto.ReserveBufferOp):
                op.place(buffer.address)
            else:
                op.set_operand("addr", constant(buffer.address, i64))

    def _declarations(self, access: MemoryAccess) -> Iterator[pto.AllocOp]:
        pending = [access.declared.value] if access.declared and access.tile else []
        seen = set(pending)
        while pending:
            for value in origins(pending.pop()):
                if isinstance(op := value.owner, pto.SubviewOp | pto.AliasOp | pto.MultiTileGetOp):
                    pending += [op.operands[0]] * (op.operands[0] not in seen)
                    seen.add(op.operands[0])
                elif isinstance(op, pto.AllocOp) and op in self.buffers:
                    yield op

    def _tie(self, result: MemoryAccess, source: MemoryAccess) -> None:
        """For an op that can only work in place."""
        if set(self._declarations(result)) == (choices := set(self._declarations(source))):
            return
        instruction = source.instruction
        filled = {
            self.buffers[op]
            for op in choices
            for access in self.buffers[op].accesses
            if access.role.writes
            and access.instruction is not instruction
            and access.instruction.body.ancestor_of(instruction)
        }
        if len(filled) > 1:
            chosen = "its source is chosen at run time among tiles that each hold a value"
            raise error_at(
                instruction.op, f"{instruction.op.name} works in place, and {chosen}: make that same tile its result"
            )
        self._merge(result, source)

    def _merge(self, first: MemoryAccess, second: MemoryAccess) -> None:
        """Puts the buffers behind two uses at one address."""
        ops = [*self._declarations(first), *self._declarations(second)]
        buffers = list(dict.fromkeys(self.buffers[op] for op in ops))
        for other in buffers[1:]:
            buffers[0].accesses += other.accesses
            buffers[0].nbytes = max(buffers[0].nbytes, other.nbytes)
            buffers[0].hold_through(other.held)
        if buffers[1:]:
            self.buffers.update({op: buffers[0] for op, buffer in self.buffers.items() if buffer in buffers})

    def _live(self, space: Space) -> list[Buffer]:
        """A tile that nothing touches needs no room."""
        wanted = (b for op, b in self.buffers.items() if b.space is space and (b.accesses or op in self.used))
        return list(dict.fromkeys(wanted))

    def _place(self, space: Space) -> None:
        home = Core.VECTOR if space is Space.VEC else Core.CUBE
        index = next((index for index, program in enumerate(self.programs) if program.core is home), 0)
        program = self.programs[index]
        planner = Planner(program, space, self.taken.get(space, ()))
        if planner.side_by_side(self._live(space)):
            return
        self._find_held(program, self.footprints[index], space)
        if planner.place(self._live(space)):
            return
        self._work_in_place(program, space)
        if not planner.place(self._live(space)):
            raise self._shortfall(planner)

    def _find_held(self, program: Program, footprints: Footprints, space: Space) -> None:
        ssa, instructions = Dependences(program, Purpose.VALUES), set(program.instructions)
        for op, buffer in self.buffers.items():
            if buffer.space is space and not instructions.issuperset(access.instruction for access in buffer.accesses):
                buffer.accesses = []  # another core touches it, at no time that is known here
                self.used.add(op)
        for access in (
            access
            for instruction in program.instructions
            for access in instruction.accesses
            if access.space is space and access.role.reads
        ):
            for op in self._declarations(access):
                assert access.declared is not None
                passed_on = op.result is not access.declared.value
                for loop in (dependence.loop for dependence in ssa.writes_seen_by(access)):
                    # A declaration in a loop starts afresh on each trip.
                    if loop and (passed_on or not loop.op.is_ancestor(op)):
                        self.buffers[op].hold_through(loop)

    def _work_in_place(self, program: Program, space: Space) -> None:
        """Lets a result take the place of a source that dies with its op."""
        for instruction in program.instructions:
            tiles = {
                access: access.declared.value
                for access in instruction.accesses
                if access.declared and access.space is space
            }
            owners = {access: tile.owner for access, tile in tiles.items()}
            whole = {access: self.buffers.get(op) for access, op in owners.items() if isinstance(op, pto.AllocTileOp)}
            result = whole.get(instruction.accesses[0]) if instruction.accesses else None
            if not result or result.lifetime()[0] != instruction.order:
                continue
            for access, source in whole.items():
                if not source or source is result or tiles[access] not in access.effects.in_place:
                    continue
                alone = [each for each in source.accesses if each.instruction is instruction] == [access]
                if (
                    alone
                    and source.lifetime()[1] == instruction.order + 1
                    and can_overwrite(instruction.accesses[0], access)
                ):
                    self._merge(instruction.accesses[0], access)
                    break

    def _shortfall(self, planner: Planner) -> CompileError:
        space, buffers = planner.space, self._live(planner.space)
        lifetimes = [buffer.lifetime() for buffer in buffers]
        needed, when = peak(buffers, lifetimes)
        declared = {buffer: op for op, buffer in reversed(self.buffers.items())}
        live = [buffer for buffer, (begin, end) in zip(buffers, lifetimes, strict=True) if begin <= when < end]
        live.sort(key=lambda buffer: -buffer.size)
        free = f"{planner.room} are free on {pto.arch_of(self.function)}"
        message = (
            f"{space} memory does not fit: {needed} bytes are live here and {free}, {needed - planner.room} too few"
        )
        if needed <= planner.room:
            message = (
                f"{space} memory does not fit: {needed} bytes are live here and {free}, but not in large enough pieces"
            )
        at = next(
            (
                access.instruction.op
                for buffer in live
                for access in buffer.accesses
                if access.instruction.order == when
            ),
            declared[live[0]],
        )
        notes = [(f"{_name(declared[b])} takes {b.size} bytes", declared[b]) for b in live[:_SHOWN_TILES]]
        rest = live[_SHOWN_TILES:]
        return error_at(
            at, message, [*notes, *[f"{len(rest)} more take {sum(b.size for b in rest)} bytes"] * bool(rest)]
        )
