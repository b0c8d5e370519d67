"""Drops needless work: copies, repeated computations and results that nothing reads."""

from __future__ import annotations

from collections.abc import Hashable
from math import inf

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ptopass.analysis.footprints import Use
from ptopass.analysis.memory_ssa import Definition
from ptopass.analysis.program import Step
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
    for step in kernel.program.steps:
        copies = step.effects and step.effects.copies and all(use in kernel.web_of for use in step.uses)
        if copies and (_read_the_source(kernel, step) or _write_the_destination(kernel, step, operands)):
            kernel.forget(step)
            dropped.append(step)
    kernel.remove(dropped)
    kernel.note("copies dropped", len(dropped))
    if dropped:
        sink_fills(kernel)
    if spend:
        _drop_repeats(kernel)
    for web in kernel.webs():
        kernel.measure(web)


def only_computes(kernel: Kernel, step: Step) -> bool:
    """Whether all that the step does is to write tiles that may move."""
    assert step.effects is not None
    written = [use for use in step.uses if use.role.writes and use.access]
    webs = [kernel.web_of.get(use) for use in written]
    return bool(webs) and not (step.effects.remote or step.op.results) and all(web and not web.pinned for web in webs)


def single_result(kernel: Kernel, step: Step) -> Web | None:
    """The web that the step writes, if it has just one and nothing else writes that."""
    if not only_computes(kernel, step) or step.uses[0].role is not Role.WRITE:
        return None
    written = [kernel.web_of[use] for use in step.uses if use.role.writes and use.access]
    results = [web for web in written if len(web.uses) > 1]
    alone = results in ([], written[:1]) and all(web.movable and len(web.writes) == 1 for web in written)
    reads_itself = any(kernel.web_of.get(use) is written[0] for use in step.uses[1:])
    return written[0] if alone and not reads_itself else None


def _drop_dead(kernel: Kernel) -> None:
    dead: set[Step] = set()

    def is_read(write: Use | Definition) -> bool:
        return any(
            isinstance(reader, Definition) or reader.step not in dead for reader in kernel.readers.get(write, ())
        )

    for step in reversed(kernel.program.steps):
        if only_computes(kernel, step) and not any(is_read(use) for use in step.uses if use.role.writes):
            dead.add(step)
    kernel.remove(dead)
    kernel.note("dead ops dropped", len(dead))


def _same_shape(first: Use, second: Use) -> bool:
    a, b = first.footprint, second.footprint
    return (a.region[1:], a.exact, a.extent) == (b.region[1:], b.exact, b.extent) and bool(a.exact or a.extent)


def _read_the_source(kernel: Kernel, copy: Step) -> bool:
    """The copy's readers can have its source, if that does not change while they need it."""
    into, out_of = copy.uses[:2]
    result, source = kernel.web_of[into], kernel.web_of[out_of]
    if single_result(kernel, copy) is None or source.pinned or source.rigid or not _same_shape(into, out_of):
        return False
    if into.footprint.base.terms or out_of.footprint.base.terms or not copy.body.holds(result.body):
        return False
    begin, end = result.lifetime()
    if any(begin <= write.step.order < end for write in source.writes):
        return False
    kernel.merge(source, result, source.region(out_of).start - result.region(into).start)
    return True


def _write_the_destination(kernel: Kernel, copy: Step, operands: Operands) -> bool:
    """What fills the copy's source can fill its destination, if nothing needs that in the meantime."""
    into, out_of = copy.uses[:2]
    target, source = kernel.web_of[into], kernel.web_of[out_of]
    if source is target or not source.movable or target.rigid or target.pinned or not _same_shape(into, out_of):
        return False
    if source.body is not copy.body or out_of.footprint.base.terms:
        return False
    begin, end = source.lifetime()
    held = source.region(out_of)
    if not all(_same_shape(use, out_of) and source.region(use) == held for use in source.writes):
        return False
    for use in target.uses:
        if use is not into and begin <= use.step.order < end and target.meet(use, into):
            if use.step.order > copy.order and not use.role.writes:
                continue
            if not _works_in_place(use, into, source, target):
                return False
    if any(write.step.order > copy.order for write in source.writes):
        return False
    if not into.footprint.base.terms:
        kernel.merge(target, source, target.region(into).start - held.start)
        return True
    writes = source.writes
    if len(writes) != len(source.uses) - 1 or not all(_can_redirect(write, into, operands) for write in writes):
        return False
    for write in writes:
        assert write.access and into.access
        write.step.op.operands = [into.access.value if v is write.access.value else v for v in write.step.op.operands]
        write.access, write.tile = write.access._replace(value=into.access.value), into.tile
        write.footprint, write.shaped_by = into.footprint, into.shaped_by
        source.uses.remove(write)
        target.uses.append(write)
        target.shifts[write], kernel.web_of[write] = target.shifts[into], target
    return True


def _works_in_place(read: Use, into: Use, source: Web, target: Web) -> bool:
    """Whether the read is of the very op that makes the copy's source, as in `new = old + x; old = new`."""
    step, result = read.step, read.step.uses[0]
    return (
        source.writes == [result]
        and step.body is into.step.body
        and read.access is not None
        and read.access.value in read.effects.in_place
        and not read.footprint.base.terms
        and target.region(read) == target.region(into)
        and can_overwrite(result, read)
    )


def _can_redirect(write: Use, into: Use, operands: Operands) -> bool:
    """Loads and fills take a window of another tile as readily as a tile."""
    assert write.tile and into.tile and into.access
    old, new = write.tile.layout, into.tile.layout
    if write.step.op.name not in ("pto.tload", "pto.texpands") or into.shaped_by:
        return False
    if (old.layout, old.element, old.pad, old.cols, write.tile.rows, write.tile.cols) != (
        new.layout, new.element, new.pad, new.cols, into.tile.rows, into.tile.cols,
    ):  # fmt: skip
        return False
    base = into.footprint.base
    # Transfers to rows that may repeat would need a barrier each, which costs more than the copy.
    if write.effects.pipe is not Pipe.V and not all(atom.counts and atom.high < inf for atom, _ in base.terms):
        return False
    inputs = operands.behind(into.access.value)
    return old.layout == "ND" and all(node.last_order < write.step.order for node in inputs.nodes) and not inputs.traps


def _drop_repeats(kernel: Kernel) -> None:
    footprints, steps = kernel.footprints, kernel.program.steps
    stored = {use.footprint.root for step in steps for use in step.uses if use.space is Space.GM and use.role.writes}
    changing = None in stored or any(step.effects and step.effects.remote for step in steps)
    spare = {space: kernel.spare(space) for space in kernel.spaces()}
    first: dict[Hashable, Step] = {}
    dropped = []
    for step in steps:
        result = single_result(kernel, step)
        if result is None or not (step.uses[0].footprint.exact or step.uses[0].footprint.extent):
            continue
        inputs: list[Hashable] = []
        for use in step.uses:
            if use.role is Role.SCRATCH or use.access is None:
                continue
            if use.tile:
                web = kernel.web_of.get(use)
                constant = web and web.movable and len(web.writes) == 1 and not use.footprint.base.terms
                place = web and use is not step.uses[0] and (web, web.region(use))
                inputs.append(
                    constant and (place, use.access.value.type, use.tile.rows, use.tile.cols, use.tile.layout)
                )
            else:
                root = use.footprint.root
                may_change = changing or root in stored or (root is None and stored)
                view = None if may_change else footprints.view(use.access.value)
                inputs.append(
                    view and (view.address, tuple(view.sizes), tuple(view.strides), _view_kind(use.access.value))
                )
        if not all(inputs):
            continue
        scalars = tuple(_scalar(kernel, value) for value in step.op.operands if not isinstance(value.type, MemoryType))
        key = (step.op.name, tuple(step.op.properties.items()), scalars, tuple(inputs))
        earlier = first.get(key)
        # A loaded tile that is kept for later takes room, and holds up the load that would have reused it.
        if earlier and earlier.body.holder_of(step) and result.size * _SHARE_OF_SPARE <= spare[result.space]:
            kept = kernel.web_of[earlier.uses[0]]
            kernel.merge(kept, result, kept.region(earlier.uses[0]).start - result.region(step.uses[0]).start)
            spare[result.space] -= kept.size
            kernel.forget(step)
            dropped.append(step)
        else:
            first[key] = step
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
