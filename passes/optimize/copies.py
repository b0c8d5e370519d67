"""Drops a copy between two tiles that can be one.

texp %x -> %a; tmov %a -> %b; tstore %b        the store can read %a
tadd %sum, %x -> %new; tmov %new -> %sum       the add can write %sum
"""

from ptopass.analysis.liveness import Buffer
from ptopass.analysis.program import Instruction, MemoryAccess
from ptopass.analysis.regions import overlaps
from ptopass.dialects.pto import Permit, PtoOp
from ptopass.passes.editing import erase
from ptopass.passes.memory.in_place import can_overwrite
from ptopass.passes.optimize.base import Analyses
from ptopass.passes.optimize.motion import only_result, rematerialise, scalar_inputs
from ptopass.passes.optimize.sharing import share
from ptopass.target import Pipe


def drop_copies(analyses: Analyses) -> None:
    buffer_of, dropped = analyses.liveness.buffer_of, 0
    written_earlier: set[Buffer] = set()
    """Those whose liveness is out of date."""
    for copy in analyses.program.instructions:
        if not (copy.effects and copy.effects.copies and Permit.DROP in copy.effects.permits):
            continue
        write, read = copy.accesses[:2]
        target, source = buffer_of.get(write), buffer_of.get(read)
        if not (target and source and _same_shape(write, read)) or source in written_earlier:
            continue
        if _is_fixed(write, read) and _make_one(analyses, copy, target, source):
            buffer_of[read].forget(read)
            buffer_of[write].forget(write)
        elif (
            not _is_fixed(write)
            and _writers_can_have_target(copy, target, source)
            and _redirect(analyses, source, write)
        ):
            written_earlier.add(target)
        else:
            continue
        erase(copy.op)
        dropped += 1
    analyses.changed("copies dropped", dropped)


def _make_one(analyses: Analyses, copy: Instruction, target: Buffer, source: Buffer) -> bool:
    write, read = copy.accesses[:2]
    gap = source.region(read).start - target.region(write).start
    if target is source:
        return not gap
    unneeded = _readers_can_have_source(analyses, copy) or _writers_can_have_target(copy, target, source)
    return unneeded and share(analyses, source, target, gap)


def _same_shape(write: MemoryAccess, other: MemoryAccess) -> bool:
    a, b = write.footprint, other.footprint
    return write.overwrites_all and (a.region[1:], a.exact, a.extent) == (b.region[1:], b.exact, b.extent)


def _is_fixed(*accesses: MemoryAccess) -> bool:
    return not any(access.footprint.base.terms for access in accesses)


def _readers_can_have_source(analyses: Analyses, copy: Instruction) -> bool:
    """So they can if it does not change while they need it."""
    result = only_result(analyses.liveness, copy)
    if result is None or not copy.body.holds(result.body):
        return False
    begin, end = result.lifetime
    return not any(
        begin <= write.instruction.order < end for write in analyses.liveness.buffer_of[copy.accesses[1]].writes
    )


def _writers_can_have_target(copy: Instruction, target: Buffer, source: Buffer) -> bool:
    """So they can if they write just what is copied, and nothing needs the target in the meantime."""
    into, out_of = copy.accesses[:2]
    if source is target or not (source.is_value and target.is_plain and source.body is copy.body and _is_fixed(out_of)):
        return False
    (begin, end), copied, filled = source.lifetime, source.region(out_of), target.region(into)
    if not all(
        _same_shape(write, out_of) and source.region(write) == copied and write.instruction.order < copy.order
        for write in source.writes
    ):
        return False
    return all(
        (access.instruction.order > copy.order and not access.role.writes) or _updates(access, into, source, target)
        for access in target.origins
        if access is not into and begin <= access.instruction.order < end and overlaps(target.region(access), filled)
    )


def _updates(read: MemoryAccess, into: MemoryAccess, source: Buffer, target: Buffer) -> bool:
    """Whether the read is of the very op that makes the copy's source, which can work in place."""
    result = read.instruction.accesses[0]
    return (
        source.writes == [result]
        and not read.role.writes
        and read.instruction.body is into.instruction.body
        and _is_fixed(read, into)
        and target.region(read) == target.region(into)
        and can_overwrite(result, read)
    )


def _redirect(analyses: Analyses, source: Buffer, into: MemoryAccess) -> bool:
    """An op takes a moving window of another tile as readily as a tile of that shape; loads and fills, of any."""
    window, writes = into.instruction.op.operands[1], source.writes
    inputs = scalar_inputs(analyses, [window])
    if len(writes) != len(source.origins) - 1 or into.shaped_by or inputs.traps:
        return False
    first = min(write.instruction.order for write in writes)
    if not all(_can_write_to(write, into) for write in writes) or any(each.order >= first for each in inputs.nodes):
        return False
    for write in writes:
        op = write.instruction.op
        assert isinstance(op, PtoOp)
        op.set_operand("dst", *rematerialise(analyses, [window], op, within=into.instruction.op.parent))
    return True


def _can_write_to(write: MemoryAccess, into: MemoryAccess) -> bool:
    assert write.tile and into.tile
    old, new = (
        (tile.layout.layout, tile.layout.element, tile.layout.pad, tile.layout.cols, tile.rows, tile.cols)
        for tile in (write.tile, into.tile)
    )
    op = write.instruction.op
    is_alike = write.tile.layout.rows == into.tile.layout.rows and write.effects.pipe is Pipe.V
    if not (op.name in ("pto.tload", "pto.texpands") or is_alike) or old != new or old[0] != "ND":
        return False
    if not (isinstance(op, PtoOp) and write.declared and op.operand("dst") is write.declared.value) or write.role.reads:
        return False
    # Transfers to rows that may repeat would need a barrier each, which costs more than the copy.
    return write.effects.pipe is Pipe.V or all(
        atom.counts and not atom.open_ended for atom, _ in into.footprint.base.terms
    )
