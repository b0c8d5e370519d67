"""Parts the loads at the start of a branch from the rest of it, so that the scheduler can move them on their own.

    if %c { tload -> %x; tstore %x }        ->        if %c { tload -> %x };  if %c { tstore %x }

In an unrolled loop the loads of several iterations can then stand together and share a flag, which lets more than eight
be in flight. Each load still runs only where it did.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.program import Branch, Loop
from ptopass.dialects import pto
from ptopass.passes.editing import copy_of, erase, is_unused, producers
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass, Setting
from ptopass.passes.optimize.precedence import used_by
from ptopass.passes.optimize.sharing import can_float, declare_in
from ptopass.target import Pipe

SPLIT = "branches split"


@dataclass(frozen=True)
class SplitBranches(OptimisingPass):
    """Give the loads that open a branch a branch of their own."""

    name = "split-branches"

    def run(self, analyses: Analyses) -> None:
        nodes = analyses.program.body.walk() if Setting.SPLIT in analyses.settings else ()
        branches = [node.op for node in nodes if isinstance(node, Branch) and not _holds_loop(node)]
        splitter = _Splitter(analyses)
        split = sum(splitter.split(op) for op in reversed(branches) if isinstance(op, scf.IfOp))
        analyses.changed(SPLIT, split, Edit.LOOPS)


def _holds_loop(branch: Branch) -> bool:
    return any(isinstance(node, Loop) for arm in branch.bodies for node in arm.walk())


def has_guarded_loads(loop: Loop) -> bool:
    """Whether it loads a tile only on some iterations."""
    loads = (node for node in loop.inner.walk() if node.effects and node.effects.pipe is Pipe.MTE2)
    return any(isinstance(each.body.owner, Branch) for each in loads)


class _Splitter:
    def __init__(self, analyses: Analyses) -> None:
        self.analyses = analyses
        self._loading = {each.op for each in analyses.program.instructions if each.op.name == "pto.tload"}
        """The loads, and the branches that do nothing else."""
        self._leading = {each.op for each in analyses.program.instructions if isinstance(each.op, pto.LoadScalarOp)}
        """What else may go with them."""

    def split(self, branch: scf.IfOp) -> bool:
        arms = [region.first_block for region in branch.regions]
        work = [[op for op in arm.ops if not pto.is_pure(op)][:-1] if arm else [] for arm in arms]
        heads = [self._head(ops) for ops in work]
        if heads == work and any(heads):
            self._loading.add(branch)
        if heads == work or not any(heads) or branch.results or not self.analyses.is_own(branch):
            return False
        needs = [
            list(producers([value for op in head for value in used_by(op)], self._is_in(arm)))
            for head, arm in zip(heads, arms, strict=True)
        ]
        handed: list[SSAValue] = [value for head in heads for op in head for value in op.results]
        if not all(map(self._can_leave, (op for ops in needs for op in ops))):
            return False
        if not all(isinstance(value.type, IntegerType | IndexType) for value in handed):
            return False
        self._loading.add(self._lift(branch, heads, needs, handed))
        return True

    def _head(self, ops: list[Operation]) -> list[Operation]:
        head = list(takewhile(lambda op: op in self._loading or op in self._leading, ops))
        while head and head[-1] not in self._loading:
            head.pop()
        return head

    @staticmethod
    def _is_in(arm: Block | None) -> Callable[[Operation], bool]:
        return lambda op: op.parent is arm and pto.is_pure(op)

    def _can_leave(self, op: Operation) -> bool:
        if not self.analyses.floats(op) or self.analyses.is_rebound(op.results[0]):
            return False
        return not isinstance(op, pto.AllocOp) or op.addr is not None or can_float(op)

    def _lift(
        self, branch: scf.IfOp, heads: list[list[Operation]], needs: list[list[Operation]], handed: list[SSAValue]
    ) -> scf.IfOp:
        constant, blocks, old = self.analyses.constant, list[Block](), list[Operation]()
        assert branch.parent
        for head, pure in zip(heads, needs, strict=True):
            for tile in (op for op in pure if isinstance(op, pto.AllocOp) and op.addr is None):
                declare_in(branch.parent, tile, constant)
            wanted, copies = {*head, *pure}, dict[SSAValue, SSAValue]()
            ops = [op for op in head[0].parent.ops if op in wanted] if head and head[0].parent else []
            blocks.append(Block([copy_of(op, copies) for op in ops]))
            blocks[-1].add_op(scf.YieldOp(*(copies.get(value) or constant(0, value.type) for value in handed)))
            old += reversed(ops)
        loads = scf.IfOp(branch.cond, [value.type for value in handed], Region(blocks[0]), Region(blocks[1]))
        loads.location = branch.location
        Rewriter.insert_op(loads, InsertPoint.before(branch))
        for value, result in zip(handed, loads.results, strict=True):
            pto.set_name(result, pto.name_of(value))
            value.replace_all_uses_with(result)
        for op in old:
            if op.parent and (not pto.is_pure(op) or is_unused(op)):
                erase(op)
        return loads
