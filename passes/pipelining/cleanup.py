"""Drops needless work: copies, repeated computations and results that nothing reads."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ptopass.analysis.memory_ssa import MemoryDefinition
from ptopass.analysis.program import Instruction, MemoryAccess
from ptopass.dialects import pto
from ptopass.dialects.pto import MemoryType, Role
from ptopass.passes.memory.planner import can_overwrite
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.passes.pipelining.operands import Operands
from ptopass.passes.pipelining.sinking import sink_fills
from ptopass.target import Pipe, Space


def clean_up(kernel: Kernel, spend: bool = True) -> None:
    """`spend` allows results to be kept for longer than they were."""
    _drop_dead(kernel)
    sink_fills(kernel)
    operands, dropped = Operands(kernel), []
    for instruction in kernel.program.instructions:
        copies = (
            instruction.effects
            and instruction.effects.copies
            and all(access in kernel.web_of for access in instruction.accesses)
        )
        if copies and (_read_the_source(kernel, instruction) or _write_the_destination(kernel, instruction, operands)):
            kernel.forget(instruction)
            dropped.append(instruction)
    kernel.remove(dropped)
    kernel.note("copies dropped", len(dropped))
    if dropped:
        sink_fills(kernel)
    if spend:
        _drop_repeats(kernel)
    for web in kernel.webs():
        kernel.measure(web)


def only_computes(kernel: Kernel, instruction: Instruction) -> bool:
    """Whether all that the instruction does is to write tiles that may move."""
    assert instruction.effects is not None
    written = [access for access in instruction.accesses if access.role.writes and access.declared]
    webs = [kernel.web_of.get(access) for access in written]
    return (
        bool(webs)
        and not (instruction.effects.remote or instruction.op.results)
        and all(web and not web.pinned for web in webs)
    )


def single_result(kernel: Kernel, instruction: Instruction) -> Web | None:
    """The web that the instruction writes, if it has just one and nothing else writes that."""
    if not only_computes(kernel, instruction) or instruction.accesses[0].role is not Role.WRITE:
        return None
    written = [kernel.web_of[access] for access in instruction.accesses if access.role.writes and access.declared]
    results = [web for web in written if len(web.accesses) > 1]
    alone = results in ([], written[:1]) and all(web.movable and len(web.writes) == 1 for web in written)
    reads_itself = any(kernel.web_of.get(access) is written[0] for access in instruction.accesses[1:])
    return written[0] if alone and not reads_itself else None


def _drop_dead(kernel: Kernel) -> None:
    dead: set[Instruction] = set()

    def is_read(write: MemoryAccess | MemoryDefinition) -> bool:
        return any(
            isinstance(reader, MemoryDefinition) or reader.instruction not in dead
            for reader in kernel.readers.get(write, ())
        )

    for instruction in reversed(kernel.program.instructions):
        if only_computes(kernel, instruction) and not any(
            is_read(access) for access in instruction.accesses if access.role.writes
        ):
            dead.add(instruction)
    kernel.remove(dead)
    kernel.note("dead ops dropped", len(dead))


def _same_shape(first: MemoryAccess, second: MemoryAccess) -> bool:
    a, b = first.footprint, second.footprint
    return (a.region[1:], a.exact, a.extent) == (b.region[1:], b.exact, b.extent) and first.overwrites_all


def _read_the_source(kernel: Kernel, copy: Instruction) -> bool:
    """The copy's readers can have its source, if that does not change while they need it."""
    into, out_of = copy.accesses[:2]
    result, source = kernel.web_of[into], kernel.web_of[out_of]
    if single_result(kernel, copy) is None or source.pinned or source.rigid or not _same_shape(into, out_of):
        return False
    if into.footprint.base.terms or out_of.footprint.base.terms or not copy.body.holds(result.body):
        return False
    begin, end = result.lifetime()
    if any(begin <= write.instruction.order < end for write in source.writes):
        return False
    kernel.merge(source, result, source.region(out_of).start - result.region(into).start)
    return True


def _write_the_destination(kernel: Kernel, copy: Instruction, operands: Operands) -> bool:
    """What fills the copy's source can fill its destination, if nothing needs that in the meantime."""
    into, out_of = copy.accesses[:2]
    target, source = kernel.web_of[into], kernel.web_of[out_of]
    if source is target or not source.movable or target.rigid or target.pinned or not _same_shape(into, out_of):
        return False
    if source.body is not copy.body or out_of.footprint.base.terms:
        return False
    begin, end = source.lifetime()
    held = source.region(out_of)
    if not all(_same_shape(access, out_of) and source.region(access) == held for access in source.writes):
        return False
    for access in target.accesses:
        if access is not into and begin <= access.instruction.order < end and target.meet(access, into):
            if access.instruction.order > copy.order and not access.role.writes:
                continue
            if not _works_in_place(access, into, source, target):
                return False
    if any(write.instruction.order > copy.order for write in source.writes):
        return False
    if not into.footprint.base.terms:
        kernel.merge(target, source, target.region(into).start - held.start)
        return True
    writes = source.writes
    if len(writes) != len(source.accesses) - 1 or not all(_can_redirect(write, into, operands) for write in writes):
        return False
    for write in writes:
        assert write.declared and into.declared
        write.instruction.op.operands = [
            into.declared.value if v is write.declared.value else v for v in write.instruction.op.operands
        ]
        write.declared, write.tile = write.declared._replace(value=into.declared.value), into.tile
        write.footprint = into.footprint
        write.overwritten = into.overwritten
        source.accesses.remove(write)
        target.accesses.append(write)
        target.shifts[write], kernel.web_of[write] = target.shifts[into], target
    return True


def _works_in_place(read: MemoryAccess, into: MemoryAccess, source: Web, target: Web) -> bool:
    """Whether the read is of the very op that makes the copy's source, as in `new = old + x; old = new`."""
    instruction, result = read.instruction, read.instruction.accesses[0]
    return (
        source.writes == [result]
        and instruction.body is into.instruction.body
        and read.declared is not None
        and read.declared.value in read.effects.in_place
        and not read.footprint.base.terms
        and target.region(read) == target.region(into)
        and can_overwrite(result, read)
    )


def _can_redirect(write: MemoryAccess, into: MemoryAccess, operands: Operands) -> bool:
    """Loads and fills take a window of another tile as readily as a tile."""
    assert write.tile and into.tile and into.declared
    old, new = write.tile.layout, into.tile.layout
    if write.instruction.op.name not in ("pto.tload", "pto.texpands") or into.shaped_by:
        return False
    if (old.layout, old.element, old.pad, old.cols, write.tile.rows, write.tile.cols) != (
        new.layout, new.element, new.pad, new.cols, into.tile.rows, into.tile.cols,
    ):  # fmt: skip
        return False
    base = into.footprint.base
    # Transfers to rows that may repeat would need a barrier each, which costs more than the copy.
    if write.effects.pipe is not Pipe.V and not all(atom.counts and not atom.open_ended for atom, _ in base.terms):
        return False
    inputs = operands.behind(into.declared.value)
    return (
        old.layout == "ND"
        and all(node.last_order < write.instruction.order for node in inputs.nodes)
        and not inputs.traps
    )


def _drop_repeats(kernel: Kernel) -> None:
    footprints, instructions = kernel.footprints, kernel.program.instructions
    stored = {
        access.footprint.root
        for instruction in instructions
        for access in instruction.accesses
        if access.space is Space.GM and access.role.writes
    }
    changing = None in stored or any(instruction.effects and instruction.effects.remote for instruction in instructions)
    spare = {space: kernel.spare(space) for space in kernel.spaces()}
    first: dict[Hashable, Instruction] = {}
    dropped = []
    for instruction in instructions:
        result = single_result(kernel, instruction)
        if result is None or not instruction.accesses[0].overwrites_all:
            continue
        inputs: list[Hashable] = []
        for access in instruction.accesses:
            if access.role is Role.SCRATCH or access.declared is None:
                continue
            if access.tile:
                web = kernel.web_of.get(access)
                constant = web and web.movable and len(web.writes) == 1 and not access.footprint.base.terms
                place = web and access is not instruction.accesses[0] and (web, web.region(access))
                inputs.append(
                    constant
                    and (place, access.declared.value.type, access.tile.rows, access.tile.cols, access.tile.layout)
                )
            else:
                root = access.footprint.root
                may_change = changing or root in stored or (root is None and stored)
                view = None if may_change else footprints.view(access.declared.value)
                inputs.append(
                    view and (view.address, tuple(view.sizes), tuple(view.strides), _view_kind(access.declared.value))
                )
        if not all(inputs):
            continue
        scalars = tuple(
            _scalar(kernel, value) for value in instruction.op.operands if not isinstance(value.type, MemoryType)
        )
        key = (instruction.op.name, tuple(instruction.op.properties.items()), scalars, tuple(inputs))
        earlier = first.get(key)
        # A loaded tile that is kept for later takes room, and holds up the load that would have reused it.
        if earlier and earlier.body.ancestor_of(instruction) and result.size * _SHARE_OF_SPARE <= spare[result.space]:
            kept = kernel.web_of[earlier.accesses[0]]
            kernel.merge(
                kept, result, kept.region(earlier.accesses[0]).start - result.region(instruction.accesses[0]).start
            )
            spare[result.space] -= kept.size
            kernel.forget(instruction)
            dropped.append(instruction)
        else:
            first[key] = instruction
    kernel.remove(dropped)
    kernel.note("repeated ops dropped", len(dropped))


_SHARE_OF_SPARE = 4


def _scalar(kernel: Kernel, value: SSAValue) -> Hashable:
    op = value.owner
    return op.value if isinstance(op, arith.ConstantOp) else (kernel.footprints.of(value), value.type)


def _view_kind(view: SSAValue) -> Hashable:
    kind = view.type
    while isinstance(op := view.owner, pto.PartitionViewOp):
        view = op.source
    return kind, isinstance(op, pto.MakeTensorViewOp) and op.option("layout")
