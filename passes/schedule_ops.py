"""Reorders the independent ops of each block, within the memory that is spare."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Operation

from ptopass.analysis.liveness import Buffer
from ptopass.analysis.program import Body, Loop, Node
from ptopass.dialects import pto
from ptopass.passes.editing import move_before, producers
from ptopass.passes.optimize.base import Analyses, OptimisingPass, Setting
from ptopass.passes.optimize.list_scheduler import ListScheduler
from ptopass.passes.optimize.occupancy import Occupancy
from ptopass.passes.optimize.precedence import predecessors, straight_runs, used_by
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
            for ops in straight_runs(analyses, body):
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


def _lay_out(ops: list[Operation], order: list[Node]) -> None:
    """Each pure op goes before its first user."""
    anchor, unplaced = ops[-1].next_op, dict.fromkeys(ops)
    if anchor is None:  # a section has no terminator
        assert ops[-1].parent is not None
        ops[-1].parent.add_op(anchor := scf.YieldOp())
    for user in (*(node.op for node in order), *ops):
        if user in unplaced and user:
            for op in (*producers(used_by(user), unplaced.__contains__), user):
                move_before(op, anchor)
                del unplaced[op]
    if anchor.parent and isinstance(anchor, scf.YieldOp) and isinstance(anchor.parent_op(), pto.SectionOp):
        anchor.parent.detach_op(anchor)
