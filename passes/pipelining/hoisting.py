"""Moves loads and computations that give the same tile on every trip out of their loop."""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Region

from ptopass.analysis.costs import step_cost
from ptopass.analysis.program import Body, Branch, Loop, Node, Step
from ptopass.dialects import pto
from ptopass.passes.pipelining.cleanup import single_result
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.passes.pipelining.occupancy import Occupancy
from ptopass.passes.pipelining.operands import Operands
from ptopass.target import Pipe, Space
from ptopass.target.costs import Table

_CHEAP_CYCLES = 64
"""Work this small may be done even if the loop or the arm then does not run."""


def hoist_invariants(kernel: Kernel) -> None:
    if not kernel.program.loops:
        return
    operands, occupancy = Operands(kernel), Occupancy(kernel)
    for loop in reversed(kernel.program.loops):
        if isinstance(loop.op, scf.ForOp) and loop.most_trips > 1:
            _Hoisting(kernel, loop, operands, occupancy).run()
    kernel.renumber()


class _Hoisting:
    def __init__(self, kernel: Kernel, loop: Loop, operands: Operands, occupancy: Occupancy) -> None:
        self.kernel, self.loop, self.operands, self.occupancy = kernel, loop, operands, occupancy
        self.steps = [node for node in loop.inner.walk() if isinstance(node, Step)]
        uses = [use for step in self.steps for use in step.uses if use.role.writes]
        self.changing: set[Web | None] = {kernel.web_of.get(use) for use in uses}
        self.stored = {use.footprint.root for use in uses if use.space is Space.GM}
        self.fenced = None in self.stored or any(map(is_fence, self.steps))

    def run(self) -> None:
        moved: list[Step] = []
        must_run = False
        for step in self.steps:
            if step.effects and step.body.loop is self.loop and (result := self._invariant(step)):
                speculative = self._is_cheap(step)
                if (speculative or step.body is self.loop.inner) and self.occupancy.extend(result, self.loop):
                    moved.append(step)
                    self.changing.discard(result)
                    must_run |= not speculative
        if moved:
            self._move(moved, guarded=must_run and not self.loop.least_trips)
            self.kernel.note("ops hoisted out of loops", len(moved))

    def _invariant(self, step: Step) -> Web | None:
        result = single_result(self.kernel, step)
        if result is None or not self.loop.inner.holds(result.body):
            return None
        inputs = self.operands.of(step)
        if (
            inputs.traps
            or inputs.depth > self.loop.body.depth
            or any(node.order > self.loop.order for node in inputs.nodes)
        ):
            return None
        for use in step.uses:
            if use.space is Space.GM:
                if self.fenced or use.footprint.root is None or use.footprint.root in self.stored:
                    return None
            elif use.role.reads and ((web := self.kernel.web_of.get(use)) in self.changing or not web or web.rigid):
                return None
        return result

    def _is_cheap(self, step: Step) -> bool:
        assert step.effects is not None
        local = step.effects.pipe in (Pipe.V, Pipe.S) and all(use.space is not Space.GM for use in step.uses)
        return local and step_cost(step, Table.FLAT).busy <= _CHEAP_CYCLES

    def _move(self, steps: list[Step], guarded: bool) -> None:
        loop, gone = self.loop, set(steps)
        for body in {step.body for step in steps}:
            body.nodes = [node for node in body.nodes if node not in gone]
        nodes: list[Node] = [self._guard(steps)] if guarded else list(steps)
        for node in nodes:
            node.body = loop.body
        for node in (*nodes, *steps):
            node.order = loop.order
        index = loop.body.nodes.index(loop)
        loop.body.nodes[index:index] = nodes

    def _guard(self, steps: list[Step]) -> Branch:
        """A loop that does not run must not load."""
        op = self.loop.op
        assert isinstance(op, scf.ForOp) and op.parent
        runs = arith.CmpiOp(op.lb, op.ub, "slt")
        pto.set_name(runs.result, "runs")
        guard = Branch(scf.IfOp(runs, [], Region(Block([scf.YieldOp()])), Region(Block([scf.YieldOp()]))))
        op.parent.insert_ops_before([runs, guard.op], op)
        self.kernel.guards[guard.op.regions[0].block] = op.parent
        guard.body = self.loop.body
        guard.bodies = tuple(Body(arm.block, guard) for arm in guard.op.regions)
        for step in steps:
            guard.bodies[0].add(step)
        for arm in guard.bodies:
            arm.add(Node())
            for node in (arm.nodes[0], arm.nodes[-1]):
                node.order = self.loop.order
        return guard


def is_fence(step: Step) -> bool:
    """Whether accesses to global memory must stay on their side of the step."""
    return isinstance(step.op, pto.BarrierOp) or bool(step.effects and (step.effects.remote or step.effects.drains))
