"""Turns a function, or an `scf.execute_region`, of several blocks into structured control flow."""

from xdsl.dialects import cf, func, scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from ptopass.diagnostics import error_at
from ptopass.dialects.pto.queries import MAX_NESTING
from ptopass.dialects.xdsl_internals import hint_of, set_hint

_MAX_GROWTH = 16


def structure(function: func.FuncOp) -> None:
    """Each branch becomes an `scf.if` whose arms run up to the first block that both must reach."""
    first = function.body.blocks[0]
    body = Block(arg_types=first.arg_types)
    for new, old in zip(body.args, first.args, strict=True):
        set_hint(new, hint_of(old))
    returned = _Structurer(function).run(first, list(body.args), None, body, {}, 0)
    body.add_op(func.ReturnOp(*returned))
    for block in list(function.body.blocks):
        block.drop_all_references()
    function.regions = ()
    function.add_region(Region(body))


def flatten(scope: scf.ExecuteRegionOp) -> None:
    """Its code, structured likewise, takes its place."""
    code = Block()
    yielded = _Structurer(scope).run(scope.region.blocks[0], [], None, code, {}, 0)
    Rewriter.replace_op(scope, [code.detach_op(op) for op in code.ops], yielded)


class _Structurer:
    def __init__(self, outer: Operation) -> None:
        self.budget = _MAX_GROWTH * sum(1 for _ in outer.walk())
        self.outer = outer
        # For each block, those that every path from it passes, nearest first.
        self.passes: dict[Block, list[Block]] = {}
        for block in reversed(outer.regions[0].blocks):
            last = block.last_op
            assert last is not None
            if any(successor not in self.passes for successor in last.successors):
                raise error_at(last, "a branch must go to a later block; write a loop with scf.for or scf.while")
            if len(self.passes) >= MAX_NESTING:
                raise error_at(outer, f"{outer.name} may have at most {MAX_NESTING} blocks")
            paths = [[successor, *self.passes[successor]] for successor in last.successors]
            self.passes[block] = [later for later in paths[0] if later in paths[-1]] if paths else []

    def run(
        self,
        block: Block,
        arguments: list[SSAValue],
        stop: Block | None,
        into: Block,
        values: dict[SSAValue, SSAValue],
        depth: int,
    ) -> list[SSAValue]:
        """Copies the code from `block` up to `stop`, and gives what is passed there, or else returned."""
        while block is not stop:
            values |= zip(block.args, arguments, strict=True)
            *ops, last = block.ops
            self.budget -= len(ops) + 1
            if self.budget < 0 or depth > MAX_NESTING // 2:
                raise error_at(self.outer, "these branches are too tangled; write them with scf.if")
            for op in (*ops, last):
                self.check_dominance(op, values)
                if op is not last:
                    into.add_op(op.clone(values))
            arguments = [values.get(operand, operand) for operand in last.operands]
            if isinstance(last, cf.ConditionalBranchOp):
                join = next(iter(self.passes[block]), None)
                arguments = self.branch(last, arguments, join, into, values, depth)
                if join is None:
                    break
                block = join
            elif last.successors:
                block = last.successors[0]
            else:
                break
        return arguments

    def branch(
        self,
        op: Operation,
        operands: list[SSAValue],
        join: Block | None,
        into: Block,
        values: dict[SSAValue, SSAValue],
        depth: int,
    ) -> list[SSAValue]:
        condition, *passed = operands
        arms = []
        for successor in op.successors:
            arm, count = Block(), len(successor.args)
            results = self.run(successor, passed[:count], join, arm, dict(values), depth + 1)
            arm.add_op(scf.YieldOp(*results))
            arms.append(Region(arm))
            passed = passed[count:]
        choice = scf.IfOp(condition, [result.type for result in results], arms[0], arms[1])
        choice.location = op.location
        into.add_op(choice)
        return list(choice.results)

    def check_dominance(self, op: Operation, values: dict[SSAValue, SSAValue]) -> None:
        for inner in op.walk():
            for operand in inner.operands:
                if (
                    operand not in values
                    and not op.is_ancestor(operand.owner)
                    and self.outer.is_ancestor(operand.owner)
                ):
                    raise error_at(inner, f"{inner.name} uses a value that is not defined on every path to it")
