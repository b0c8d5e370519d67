"""Makes ops of a plan."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.program import Body, Branch, Node, Program
from ptopass.dialects import pto
from ptopass.passes.counters import Counters
from ptopass.passes.sync.flags import Barrier, Channel, Plan, Set, SyncNode, Wait
from ptopass.passes.sync.mutexes import assign_mutexes
from ptopass.passes.sync.reasons import Reason, reason_for
from ptopass.target import Core


class Materialiser:
    def __init__(self, plan: Plan, mutexes: bool = False) -> None:
        self.plan, self.program = plan, plan.program
        self.counters = Counters(self.program, self.program.footprints)
        self.reasons: list[Reason] = []
        self._mutexes = assign_mutexes(plan) if mutexes else {}

    def run(self) -> list[Reason]:
        for channel in self.plan.channels:
            if channel.ring > 1 and channel.scope.loop:
                self.counters.require(
                    channel.scope.loop, channel.ring, total=bool(channel.loop) and channel.ring > channel.distance
                )
        self.counters.create()
        for body in self.plan.bodies():
            self._body(body)
        return self.reasons

    def _body(self, body: Body) -> None:
        """A set follows its source at once, and a wait stands right before its sink."""
        previous: Node | None = None
        run: list[SyncNode] = []
        for node in body.nodes[1:]:
            if isinstance(node, SyncNode):
                run.append(node)
                continue
            if run:
                self._gap(body, previous, run, node)
            previous, run = node, []

    def _gap(self, body: Body, previous: Node | None, run: list[SyncNode], following: Node) -> None:
        if isinstance(previous, Branch) and isinstance(previous.op, scf.ConditionOp):
            for arm in previous.bodies:
                arm.nodes[-1:-1] = run
            return
        split = 0
        if previous and previous.op:
            block, section = previous.op.parent, previous.op.parent_op()
            if (
                block
                and isinstance(section, pto.SectionOp)
                and not (following.op and section.is_ancestor(following.op))
            ):
                # The ids may be computed in the section, which hands nothing out.
                block.add_ops([op for node in run for op in self._ops(node)])
                return
            split = next((index for index, node in enumerate(run) if not isinstance(node, Set)), len(run))
            if split:
                sets = [op for node in run[:split] for op in self._ops(node)]
                insert_for(self.program, sets, InsertPoint.after(previous.op))
        if run[split:]:
            where = InsertPoint.before(following.op) if following.op else self._end_of(body)
            insert_for(self.program, [op for node in run[split:] for op in self._ops(node)], where)

    def _end_of(self, body: Body) -> InsertPoint:
        if body.block is None:
            # The way out of an `scf.while` has no block of its own.
            assert body.owner is not None
            body.block = Block([scf.YieldOp()])
            Rewriter.insert_op(
                scf.IfOp(body.owner.op.operands[0], [], Region(Block([scf.YieldOp()])), Region(body.block)),
                InsertPoint.before(body.owner.op),
            )
        assert body.block.last_op is not None
        return InsertPoint.before(body.block.last_op)

    def _ops(self, node: SyncNode) -> Iterator[Operation]:
        for op in self._barrier(node) if isinstance(node, Barrier) else self._flags(node):
            if isinstance(op, pto.PtoOp):
                self.reasons.append(reason := reason_for(op, node, self.program.core))
                if reason.orders:
                    op.location = reason.orders[0][not isinstance(node, Set)].location
            yield op

    def _barrier(self, barrier: Barrier) -> Iterator[Operation]:
        if barrier.other is None:
            yield pto.BarrierOp(barrier.pipe)
            return
        for direction in ((barrier.pipe, barrier.other), (barrier.other, barrier.pipe)):
            id = self.plan.budget.free_ids[direction][0]
            yield from (pto.SetFlagOp(*direction, id), pto.WaitFlagOp(*direction, id))

    def _flags(self, node: SyncNode) -> Iterator[Operation]:
        assert isinstance(node, Set | Wait)
        channel, sets = node.channel, isinstance(node, Set)
        first, loop = channel.first_id + self._mutexes.get(channel.direction, 0), channel.scope.loop
        ids: list[int | SSAValue]
        if node is channel.seed or (node is channel.drain and channel.ring == channel.distance):
            ids = list(range(first, first + max(member.distance for member in channel.members)))
        elif node is channel.drain:
            assert loop is not None
            ids = [self.counters.after(loop, channel.ring, ahead, first) for ahead in range(channel.distance)]
        elif channel.ring > 1:
            assert loop is not None
            ids = [self.counters.slot(loop, channel.ring, channel.distance * sets, first)]
        else:
            ids = [first]
        pipe = channel.source if sets else channel.sink
        for id in ids:
            if channel.direction not in self._mutexes:
                yield _flag(channel, sets, id)
            elif isinstance(id, int):
                yield from (pto.GetBufOp(pipe, id), pto.RlsBufOp(pipe, id))
            else:
                yield from (pto.GetBufDynOp(pipe, id), pto.RlsBufDynOp(pipe, id))


def insert_for(program: Program, ops: list[Operation], where: InsertPoint) -> None:
    """In code that both kinds of core run, the ops go in a section for the program's own."""
    around = where.block.parent_op()
    if program.in_sections and around and pto.core_of(around) is None:
        ops = [(pto.CubeSectionOp if program.core is Core.CUBE else pto.VectorSectionOp)(Block(ops))]
    Rewriter.insert_op(ops, where)


def _flag(channel: Channel, sets: bool, id: int | SSAValue) -> Operation:
    if isinstance(id, int):
        return (pto.SetFlagOp if sets else pto.WaitFlagOp)(channel.source, channel.sink, id)
    return (pto.SetFlagDynOp if sets else pto.WaitFlagDynOp)(channel.source, channel.sink, id)
