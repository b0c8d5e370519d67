"""Keeps the scalar data cache coherent with DMA, which bypasses it, and ends the kernel with nothing in flight."""

from collections.abc import Iterator

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ptopass.analysis.dependences import Dependences
from ptopass.analysis.memory_definitions import MemoryRoute, Purpose, route_of
from ptopass.analysis.program import Instruction, Program, cores_of
from ptopass.dialects import pto
from ptopass.dialects.pto import Remote
from ptopass.passes.sync.canonical import releases
from ptopass.passes.sync.materialise import insert_for
from ptopass.passes.sync.reasons import Reason, mention
from ptopass.target import Core, Pipe, Space


def keep_coherent(function: func.FuncOp) -> list[Reason]:
    """All of this file's work, for a function whose pipes are ordered by other means."""
    reasons, by_hand = [], flushes_by_hand(function)
    for core in cores_of(function):
        program = Program(function, core)
        reasons += flush_caches(Dependences(program, Purpose.SYNC), by_hand) + finish(program)
    return reasons


def flushes_by_hand(function: func.FuncOp) -> bool:
    """Such an input is left to do so around its signals too. Ask before any flush is inserted."""
    return pto.CacheInvalidOp in map(type, pto.ops_in(function))


def flush_caches(dependences: Dependences, by_hand: bool) -> list[Reason]:
    """Drops the line before a scalar access that follows a DMA write, and writes it back after a scalar store."""
    flushes: dict[tuple[Instruction, bool], Instruction] = {}
    seen = set()
    instructions = dependences.program.instructions
    for instruction in instructions if any(each.effects and each.effects.cached for each in instructions) else ():
        for source, sink, *_ in dependences.of(instruction):
            if sink.space is not Space.GM or not source.writes:
                continue
            if MemoryRoute.DIRECT in source.route and MemoryRoute.CACHED in route_of(sink):
                flushes.setdefault((instruction, False), next(source.instructions()))
            if MemoryRoute.CACHED in source.route and MemoryRoute.DIRECT in route_of(sink) and source not in seen:
                seen.add(source)
                flushes.update(((store, True), instruction) for store in source.instructions())
    for place, signal in () if by_hand else _around_signals(dependences.program):
        flushes.setdefault(place, signal)
    reasons = []
    for (instruction, after), other in flushes.items():
        if not isinstance(instruction.op, pto.CacheInvalidOp):
            ops = list(_flush(instruction.op))
            verb = "writes the scalar store back for" if after else "drops a cached line that is stale after"
            reasons.append(Reason(ops[-1], f"{verb} {mention(other.op)}"))
            insert_for(
                dependences.program,
                ops,
                InsertPoint.after(instruction.op) if after else InsertPoint.before(instruction.op),
            )
    return reasons


def _around_signals(program: Program) -> Iterator[tuple[tuple[Instruction, bool], Instruction]]:
    """Another core neither sees this one's cache nor refreshes it."""
    signals = [each for each in program.instructions if each.effects and each.effects.remote]
    if not signals:
        return
    sets = [each for each in signals if releases(each)]
    waits = [each for each in signals if each.effects and Remote.ACQUIRES in each.effects.remote]
    cached = [
        access
        for each in program.instructions
        if each.effects and each.effects.cached and not each.effects.remote
        for access in each.accesses
        if access.space is Space.GM
    ]
    first = {access.footprint.root: access.instruction for access in reversed(cached)}
    for access in cached:
        own, root = access.instruction, access.footprint.root
        if access.role.writes and (signal := next((each for each in sets if _may_follow(each, own)), None)):
            yield (own, True), signal
        earliest = [each for other, each in first.items() if other is root or None in (other, root)]
        for wait in (each for each in waits if _may_follow(own, each)):
            if any(_may_follow(wait, each) for each in earliest):
                yield (own, False), wait
                break


def _may_follow(later: Instruction, earlier: Instruction) -> bool:
    loop = earlier.body.loop
    return later.order > (loop.outermost if loop else earlier).order


def _flush(op: Operation) -> Iterator[Operation]:
    if isinstance(op, pto.LoadScalarOp | pto.StoreScalarOp) and op.offset.type == pto.INDEX and _has_lines(op.ptr):
        yield (element := pto.AddPtrOp.build(ptr=op.ptr, offset=op.offset))
        pto.set_name(element.result, "line")
        yield pto.CacheInvalidOp(element.result)
    else:
        yield pto.CacheInvalidOp()


def _has_lines(pointer: SSAValue) -> bool:
    """Whether a line can be named through it. What `inttoptr` gives is for scalar loads and stores alone."""
    return not (isinstance(pointer.owner, Operation) and pointer.owner.name == "pto.inttoptr")


def finish(*roots: Program) -> list[Reason]:
    """Of one core, which runs one of them."""
    program = roots[0]
    end = program.function.body.block.last_op
    assert end is not None
    effects = [instruction.effects for each in roots for instruction in each.instructions if instruction.effects]
    last = program.body.nodes[-2].op if len(roots) == 1 else None
    ops: dict[Operation, str] = {}
    if any(each.cached and any(access.role.writes for access in each.accesses) for each in effects):
        ops[pto.CacheInvalidOp()] = "writes scalar stores back before the kernel returns"
        ops[pto.FenceOp()] = "makes the stores visible before the kernel returns"
    drained = (ops and program.core is Core.VECTOR) or (isinstance(last, pto.BarrierOp) and last.pipe is Pipe.ALL)
    if not drained and any(each.ends != (Pipe.S,) for each in effects):
        ops[pto.BarrierOp(Pipe.ALL)] = "every pipe finishes before the kernel returns"
    if ops:
        insert_for(program, list(ops), InsertPoint.before(end))
    return [Reason(op, text) for op, text in ops.items()]
