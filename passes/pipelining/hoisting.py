"""Moves loads and computations that give the same tile on every trip out of their loop."""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Region

from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.program import Body, Branch, Instruction, Loop, Node
from ptopass.dialects import pto
from ptopass.passes.pipelining.cleanup import single_result
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.passes.pipelining.occupancy import Occupancy
from ptopass.passes.pipelining.operands import Operands
from ptopass.target import Pipe, Space
from ptopass.target.costs import Case

_CHEAP_CYCLES = 64
"""Work this small may be done even if the loop or the arm then does not run."""


def hoist_invariants(kernel: Kernel) -> None:
    if not kernel.program.loops:
        return
    operands, occupancy = Operands(kernel), Occupancy(kernel)
    for loop in reversed(kernel.program.loops):
        if isinstance(loop.op, scf.ForOp) and loop.max_trip_count > 1:
            _Hoisting(kernel, loop, operands, occupancy).run()
    kernel.renumber()


class _Hoisting:
    def __init__(self, kernel: Kernel, loop: Loop, operands: Operands, occupancy: Occupancy) -> None:
        self.kernel, self.loop, self.operands, self.occupancy = kernel, loop, operands, occupancy
        self.instructions = [node for node in loop.inner.walk() if isinstance(node, Instruction)]
        accesses = [
            access for instruction in self.instructions for access in instruction.accesses if access.role.writes
        ]
        self.changing: set[Web | None] = {kernel.web_of.get(access) for access in accesses}
        self.stored = {access.footprint.root for access in accesses if access.space is Space.GM}
        self.fenced = None in self.stored or any(map(is_fence, self.instructions))

    def run(self) -> None:
        moved: list[Instruction] = []
        must_run = False
        for instruction in self.instructions:
            if instruction.effects and instruction.body.loop is self.loop and (result := self._invariant(instruction)):
                speculative = self._is_cheap(instruction)
                if (speculative or instruction.body is self.loop.inner) and self.occupancy.extend(result, self.loop):
                    moved.append(instruction)
                    self.changing.discard(result)
                    must_run |= not speculative
        if moved:
            self._move(moved, guarded=must_run and not self.loop.min_trip_count)
            self.kernel.note("ops hoisted out of loops", len(moved))

    def _invariant(self, instruction: Instruction) -> Web | None:
        result = single_result(self.kernel, instruction)
        if result is None or not self.loop.inner.holds(result.body):
            return None
        inputs = self.operands.of(instruction)
        if (
            inputs.traps
            or inputs.depth > self.loop.body.depth
            or any(node.order > self.loop.order for node in inputs.nodes)
        ):
            return None
        for access in instruction.accesses:
            if access.space is Space.GM:
                if self.fenced or access.footprint.root is None or access.footprint.root in self.stored:
                    return None
            elif access.role.reads and (
                (web := self.kernel.web_of.get(access)) in self.changing or not web or web.rigid
            ):
                return None
        return result

    def _is_cheap(self, instruction: Instruction) -> bool:
        assert instruction.effects is not None
        local = instruction.effects.pipe in (Pipe.V, Pipe.S) and all(
            access.space is not Space.GM for access in instruction.accesses
        )
        return local and instruction_cost(instruction, self.kernel.program.arch, Case.ALONE).busy <= _CHEAP_CYCLES

    def _move(self, instructions: list[Instruction], guarded: bool) -> None:
        loop, gone = self.loop, set(instructions)
        for body in {instruction.body for instruction in instructions}:
            body.nodes = [node for node in body.nodes if node not in gone]
        nodes: list[Node] = [self._guard(instructions)] if guarded else list(instructions)
        for node in nodes:
            node.body = loop.body
        for node in (*nodes, *instructions):
            node.order = loop.order
        index = loop.body.nodes.index(loop)
        loop.body.nodes[index:index] = nodes

    def _guard(self, instructions: list[Instruction]) -> Branch:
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
        for instruction in instructions:
            guard.bodies[0].add(instruction)
        for arm in guard.bodies:
            arm.add(Node())
            for node in (arm.nodes[0], arm.nodes[-1]):
                node.order = self.loop.order
        return guard


def is_fence(instruction: Instruction) -> bool:
    """Whether accesses to global memory must stay on their side of the instruction."""
    return isinstance(instruction.op, pto.BarrierOp) or bool(
        instruction.effects and (instruction.effects.remote or instruction.effects.drains)
    )
