"""Reorders the independent ops of each block, within the memory that is spare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue

from ptopass.analysis.liveness import Buffer
from ptopass.analysis.memory_ssa import MemoryDefinition
from ptopass.analysis.program import Body, Instruction, Loop, Node
from ptopass.dialects import pto
from ptopass.passes.editing import move_before, producers
from ptopass.passes.optimize.base import Analyses, OptimisingPass, Setting
from ptopass.passes.optimize.list_scheduler import WINDOW, ListScheduler
from ptopass.passes.optimize.occupancy import Occupancy
from ptopass.passes.optimize.pressure import MemoryPressure


@dataclass(frozen=True)
class ScheduleOps(OptimisingPass):
    """Reorder independent ops by list scheduling."""

    name = "schedule-ops"

    def run(self, analyses: Analyses) -> None:
        if Setting.SPEND not in analyses.settings:
            return
        program, occupancy, moved = analyses.program, Occupancy(analyses), 0
        local = _local_buffers(occupancy)
        bodies = [program.body, *(body for node in program.body.walk() for body in node.bodies)]
        # Inner bodies go first, since what they spend is not there for the body around them.
        for body in reversed(bodies):
            for ops in _straight_runs(analyses, body):
                nodes = [analyses.nodes[op] for op in ops if op in analyses.nodes]
                if len(nodes) > 1:
                    pressure = MemoryPressure(
                        {node: at for at, node in enumerate(nodes)}, occupancy, local.get(body, [])
                    )
                    order = ListScheduler(predecessors(analyses, ops), pressure, program.arch).best()
                    if order != nodes:
                        _lay_out(ops, order)
                        moved += sum(new is not old for new, old in zip(order, nodes, strict=True))
        analyses.changed("ops reordered", moved)


def _local_buffers(occupancy: Occupancy) -> dict[Body, list[Buffer]]:
    """For each body, those that are born and die within one run of it."""
    local: dict[Body, list[Buffer]] = {}
    for buffer, ((begin, end), _) in occupancy.claims.items():
        body: Body | None = buffer.body
        while body:
            if body.nodes[0].order < begin and end <= body.nodes[-1].order:
                local.setdefault(body, []).append(buffer)
            body = None if body.owner is None or isinstance(body.owner, Loop) else body.owner.body
    return local


def _straight_runs(analyses: Analyses, body: Body) -> Iterator[list[Operation]]:
    """The stretches of the body's blocks in which every op is a node or may float."""
    blocks = {node.op.parent: node.op for node in body.nodes if node.op and analyses.is_own(node.op)}
    for block in blocks if len(body.nodes) > 3 else ():
        ops: list[Operation] = []
        for op in list(block.ops) if block else ():
            if (op in analyses.nodes and type(op) is not scf.ConditionOp) or analyses.floats(op):
                if ops or type(op) is not arith.ConstantOp:
                    ops.append(op)
            else:
                yield ops
                ops = []
        yield ops


def predecessors(analyses: Analyses, ops: list[Operation]) -> dict[Node, set[Node]]:
    """For each node among the ops, the earlier ones within the scheduler's window that it must follow."""
    before: dict[Node, set[Node]] = {}
    needs: dict[object, set[Node]] = {}
    nodes: list[Node] = []
    for op in ops:
        inputs = {source for value in _used_by(op) for source in needs.get(value.owner, ())}
        if (node := analyses.nodes.get(op)) is None:
            needs[op] = inputs
            continue
        horizon = nodes[max(0, len(nodes) - 2 * WINDOW)].order if nodes else node.order
        for inner in (node, *(each for body in node.bodies for each in body.walk())):
            for dependence in analyses.ordering.of(inner) if isinstance(inner, Instruction) else ():
                for source in () if dependence.loop else _since(dependence.source, horizon):
                    if (earlier := node.body.ancestor_of(source)) in before and earlier:
                        inputs.add(earlier)
        before[node], needs[op] = inputs, {node}
        nodes.append(node)
    return before


def _since(definition: MemoryDefinition, order: int) -> Iterator[Instruction]:
    pending, seen = [definition], set()
    while pending:
        if (definition := pending.pop()).last_order >= order and definition not in seen:
            seen.add(definition)
            pending += definition.inputs
            if definition.access:
                yield definition.access.instruction


def _used_by(op: Operation) -> list[SSAValue]:
    return [value for each in (op, *(pto.ops_in(op) if op.regions else ())) for value in each.operands]


def _lay_out(ops: list[Operation], order: list[Node]) -> None:
    """Each pure op goes before its first user."""
    anchor, unplaced = ops[-1].next_op, dict.fromkeys(ops)
    if anchor is None:  # a section has no terminator
        assert ops[-1].parent is not None
        ops[-1].parent.add_op(anchor := scf.YieldOp())
    for user in (*(node.op for node in order), *ops):
        if user in unplaced and user:
            for op in (*producers(_used_by(user), unplaced.__contains__), user):
                move_before(op, anchor)
                del unplaced[op]
    if anchor.parent and isinstance(anchor, scf.YieldOp) and isinstance(anchor.parent_op(), pto.SectionOp):
        anchor.parent.detach_op(anchor)
