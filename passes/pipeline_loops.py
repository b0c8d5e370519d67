"""Runs the early ops of a loop an iteration ahead of the late ones, where the late ones would stall waiting for them.

    for %i = 0 to %n                    if 0 < %n
      tload %ids[%i] -> %t                early(0)                                   the prologue
      %id = tgetval %t         ->         for %i = 1 to %n { early(%i); late(%i - 1) }
      tload %rows[%id] -> %x              late(%n - 1)                               the epilogue

Every op runs exactly as often as before, on the same data. A tile that passes from an early op to a late one gets two
slots, and a scalar is handed round the loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.dependences import Dependence
from ptopass.analysis.peers import EARLY_TRANSFERS
from ptopass.analysis.program import Instruction, Loop, Node, Program
from ptopass.analysis.state import FIFOS, StateAccess, is_popped
from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.passes.editing import copy_of, producers
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass, Setting
from ptopass.passes.optimize.forecast import PEELED
from ptopass.passes.optimize.precedence import used_by
from ptopass.passes.optimize.sharing import can_float, rotate
from ptopass.target import Pipe, Space


@dataclass(frozen=True)
class PipelineLoops(OptimisingPass):
    """Run what a loop would stall on an iteration ahead."""

    name = "pipeline-loops"

    def run(self, analyses: Analyses) -> None:
        plans: dict[Loop, _Stages] = {}
        for loop in analyses.program.loops:
            cut = loop.op.attributes.get(EARLY_TRANSFERS)
            if isinstance(cut, IntegerAttr):
                transfers = [node for node in loop.inner.nodes if isinstance(node.op, pto.TransferOp)]
                if not (stages := _stages(analyses, loop, transfers[: cut.value.data], transfers[cut.value.data :])):
                    raise error_at(loop.op, "the other core counts on this loop being pipelined, and it cannot be")
                plans[loop] = stages
        for loop in reversed(analyses.program.loops) if Setting.PIPELINE in analyses.settings else ():
            if not any(loop.inner.holds(other.inner) or other.inner.holds(loop.inner) for other in plans):
                plans.update({loop: stages} if (stages := _stages_without_stall(analyses, loop)) else {})
        for loop, stages in plans.items():
            assert isinstance(loop.op, scf.ForOp)
            _expand(analyses, loop.op, stages)
        analyses.changed("loops pipelined", len(plans), Edit.LOOPS)


def can_pipeline(analyses: Analyses) -> bool:
    """Whether a loop stalls, and need not."""
    program = analyses.program
    return _may_stall(program) and any(_stages_without_stall(analyses, loop) for loop in program.loops)


def _stages_without_stall(analyses: Analyses, loop: Loop) -> _Stages | None:
    found = (_stages(analyses, loop, sources, [stalled]) for stalled, sources in _stalls(analyses, loop))
    return next(filter(None, found), None)


def _may_stall(program: Program) -> bool:
    """A quick test for whether `_stalls` could find any."""
    stored: set[object] = set()
    for each in (each for each in program.instructions if each.body.loop):
        views = (access.declared.value for access in each.accesses if access.space is Space.GM and access.declared)
        places = {(each.body.loop, program.footprints.root_of(view)) for view in views}
        if _reads_tile_as_scalar(each) or (each.op.name == "pto.tload" and places & stored):
            return True
        stored |= places if each.op.name == "pto.tstore" else set()
    return False


def _reads_tile_as_scalar(instruction: Instruction) -> bool:
    """Nothing issues until the tile is filled."""
    reads_tile = any(access.tile and access.role.reads for access in instruction.accesses)
    return bool(reads_tile and instruction.effects and instruction.effects.pipe is Pipe.S)


def _stalls(analyses: Analyses, loop: Loop) -> Iterator[tuple[Node, list[Node]]]:
    """Each node that waits for others of the same iteration while it holds up an in-order pipe, and those others."""
    for node in loop.inner.nodes:
        sources = [
            loop.inner.ancestor_of(source)
            for each in _instructions_in(node)
            if _reads_tile_as_scalar(each) or each.op.name == "pto.tload"
            for dependence in analyses.ordering.of(each)
            if dependence.kind == "RAW" and not dependence.loop and not isinstance(dependence.sink, StateAccess)
            for source in dependence.source.instructions()
            if source.effects and source.effects.pipe is not Pipe.S and source.order < node.order
        ]
        if found := list(filter(None, sources)):
            yield node, found


def _instructions_in(node: Node) -> list[Instruction]:
    nodes = (node, *(inner for body in node.bodies for inner in body.walk()))
    return [each for each in nodes if isinstance(each, Instruction)]


class _Stages(NamedTuple):
    early: list[Operation]
    late: list[Operation]
    """Both in the order of the text. A pure op may be in both."""
    scalars: list[SSAValue]
    tiles: list[pto.AllocTileOp]
    """What passes from the one to the other."""


def _stages(analyses: Analyses, loop: Loop, wanted: list[Node], stalled: list[Node]) -> _Stages | None:
    """With the wanted nodes early and the stalled ones late; None if they cannot be parted."""
    op, block = loop.op, loop.inner.block
    if not (isinstance(op, scf.ForOp) and block and analyses.is_own(op)) or op.iter_args or loop.max_trip_count < 2:
        return None
    nodes = {node.op: node for node in loop.inner.nodes if node.op}
    if (
        (pto.constant_of(op.step) or 0) <= 0
        or op.lb.type != pto.INDEX
        or any(each.parent is not block for each in nodes)
    ):
        return None
    if any(each.regions and each not in nodes for each in block.ops):
        return None

    def is_pure_here(each: Operation) -> bool:
        return each.parent is block and pto.is_pure(each)

    needs = {each: list(producers(used_by(each), is_pure_here)) for each in nodes}
    inputs = {
        node: {value for user in (each, *needs[each]) for value in used_by(user) if value.owner in nodes}
        for each, node in nodes.items()
    }
    early, pending = set(wanted), list(wanted)
    while pending:
        node = pending.pop()
        earlier = [nodes[value.owner] for value in inputs[node]]  # type: ignore[index]
        # Only a scalar can be handed on.
        held = {value for value in (node.op.results if node.op else ()) if not pto.scalar_of(value.type)}
        users = [user for user, values in inputs.items() if held and not held.isdisjoint(values)]
        more = {*earlier, *users, *_sources(analyses, loop, node, skews=EARLY_TRANSFERS in op.attributes)} - early
        early |= more
        pending += more
    transfers = [node for node in early for each in _instructions_in(node) if isinstance(each.op, pto.TransferOp)]
    if not early.isdisjoint(stalled) or any(node not in wanted for node in transfers):
        return None
    if transfers and _is_ordered_by_fifos(analyses, loop):
        return None
    stages = [
        {other for each, node in nodes.items() if (node in early) is is_early for other in (each, *needs[each])}
        for is_early in (True, False)
    ]
    shared = [each for each in block.ops if each in stages[0] and each in stages[1]]
    if not all(_can_be_shared(analyses, each) for each in shared):
        return None
    handed = {value for node, values in inputs.items() if node not in early for value in values}
    scalars = [value for each in block.ops if nodes.get(each) in early for value in each.results if value in handed]
    tiles = [each for each in shared if isinstance(each, pto.AllocTileOp) and each.addr is None]
    first, second = ([each for each in block.ops if each in stage] for stage in stages)
    return _Stages(first, second, scalars, tiles)


def _sources(analyses: Analyses, loop: Loop, node: Node, skews: bool) -> Iterator[Node]:
    """The nodes of the loop that it must follow, in its own iteration or the one before."""
    for each in _instructions_in(node):
        for dependence in analyses.ordering.of(each):
            if not (dependence.loop is loop and _is_lifted(analyses, dependence, skews)):
                sources = map(loop.inner.ancestor_of, dependence.source.instructions())
                yield from (
                    source for source in sources if source and (dependence.loop is loop or source.order < node.order)
                )


def _is_lifted(analyses: Analyses, dependence: Dependence, skews: bool) -> bool:
    """Whether a dependence on an earlier iteration still holds, or is gone, once the loop is pipelined."""
    sink, loop = dependence.sink, dependence.loop
    if dependence.distance.trips > 1 and not (skews and is_popped(sink)):
        return True
    if isinstance(sink, StateAccess):
        # A popped tile is a new one each time, in whichever slot comes next.
        return skews and (sink.state == FIFOS or isinstance(getattr(sink.state, "owner", None), pto.PopOp))
    buffer = analyses.liveness.buffer_of.get(sink)
    is_fresh = buffer and loop and not buffer.live_in and loop.op.is_ancestor(buffer.declaration)
    return bool(is_fresh) or (skews and is_popped(sink))


def _is_ordered_by_fifos(analyses: Analyses, loop: Loop) -> bool:
    """Whether it touches memory that the other core may use between two of its FIFO ops."""
    return any(
        isinstance(access, StateAccess) and access.state == FIFOS and not access.role.writes
        for each in _instructions_in(loop)
        for access in analyses.ordering.ssa.accesses_of(each)
    )


def _can_be_shared(analyses: Analyses, op: Operation) -> bool:
    """Whether each stage can compute the pure op for itself."""
    if not analyses.floats(op) or analyses.is_rebound(op.results[0]):
        return False
    if not isinstance(op, pto.AllocOp) or op.addr is not None:
        return True
    buffer = analyses.liveness.declared.get(op)
    is_plain = buffer is None or (buffer.is_plain and not buffer.live_in)
    return isinstance(op, pto.AllocTileOp) and is_plain and can_float(op)


def _expand(analyses: Analyses, loop: scf.ForOp, stages: _Stages) -> None:
    constant, index, step = analyses.constant, loop.body.block.args[0], loop.step
    assert loop.parent
    counting: list[Operation] = []
    if stages.tiles:
        counting = [span := arith.SubiOp(index, loop.lb), trip := arith.DivUIOp(span, step)]
        counting.append(slot := arith.RemUIOp(trip, constant(2)))
        pto.set_name(slot.result, "stage_slot")
        Rewriter.insert_op(counting, InsertPoint.at_start(loop.body.block))
    slots: dict[Operation, Operation] = {
        tile: rotate(tile, 2, slot.result, loop.parent, constant) for tile in stages.tiles
    }

    def run(ops: list[Operation], at: SSAValue, handed: list[SSAValue], into: list[Operation]) -> list[SSAValue]:
        values = {index: at, **dict(zip(stages.scalars, handed, strict=False))}
        into += [copy_of(slots.get(op, op), values) for op in (*counting, *ops)]
        return [values[each] for each in stages.scalars]

    ops: list[Operation] = []
    handed = run(stages.early, loop.lb, [], ops)
    body = Block(arg_types=[index.type, *(each.type for each in handed)])
    pto.set_name(body.args[0], pto.name_of(index))
    steady: list[Operation] = [behind := arith.SubiOp(body.args[0], step)]
    ahead = run(stages.early, body.args[0], [], steady)
    run(stages.late, behind.result, list(body.args[1:]), steady)
    body.add_ops([*steady, scf.YieldOp(*ahead)])
    ops += [second := arith.AddiOp(loop.lb, step), main := scf.ForOp(second, loop.ub, step, handed, Region(body))]
    ops += [length := arith.SubiOp(loop.ub, loop.lb), within := arith.SubiOp(length, constant(1))]
    ops += [
        whole := arith.DivUIOp(within, step),
        distance := arith.MuliOp(whole, step),
        last := arith.AddiOp(loop.lb, distance),
    ]
    run(stages.late, last.result, list(main.results), ops)
    runs = arith.CmpiOp(loop.lb, loop.ub, "slt")
    for op, name in ((behind, "behind"), (second, "second"), (last, "last"), (runs, "runs")):
        pto.set_name(op.results[0], name)
    main.location, main.attributes[PEELED] = loop.location, UnitAttr()
    if analyses.program.footprints.trip_count(loop)[0]:
        runs.drop_all_references()
    else:
        ops = [runs, scf.IfOp(runs, [], Region(Block([*ops, scf.YieldOp()])), Region(Block([scf.YieldOp()])))]
    Rewriter.replace_op(loop, ops, [])
