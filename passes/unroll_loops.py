"""Unrolls loops whose iterations are too small to hide a transfer's latency.

    for %i = 0 to %n { A(%i) }     ->     for %i = 0 to %end step 2 { A(%i); A(%i + 1) }; for %i = %end to %n { A(%i) }

Eight event ids keep at most eight iterations in flight. Once several are one, the scheduler lifts their loads above
the first one's work and they share a flag; on A3 their vector ops share barriers too.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, IntegerType, i64
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.program import Branch, Instruction, Loop, Program
from ptopass.dialects import pto
from ptopass.dialects.integers import INT64, fold, is_foldable
from ptopass.dialects.xdsl_internals import operands_of, ops_of
from ptopass.passes.counters import Constants
from ptopass.passes.editing import copy_of, extend
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass, Setting
from ptopass.passes.optimize.forecast import UNROLLED
from ptopass.target import EVENT_IDS, PIPES, Pipe, has_barrier
from ptopass.target.costs import OVERHEADS, Case

_MAX_WHOLE, _MAX_PART = 256, 96
"""The most ops that touch memory in a loop unrolled whole, or in part. Code must fit the instruction cache."""

_MAX_COMPACT = 24
"""On a busy chip, fetching an op for the first time costs more than issuing it twice."""

_FACTORS = (8, 4, 2)
_FEW_ITERATIONS = 4
"""So short a loop is mostly its start and its end, which the scheduler can overlap with the code around it."""
_WHOLE = 0


@dataclass(frozen=True)
class UnrollLoops(OptimisingPass):
    """Unroll the loops whose iterations are too small to hide a transfer's latency."""

    name = "unroll-loops"

    def run(self, analyses: Analyses) -> None:
        if Setting.UNROLL not in analyses.settings:
            return
        factors = unroll_factors(analyses.program, analyses.settings)
        unroller, form = _Unroller(analyses.constant), analyses.program.footprints.of
        ops = [loop.op for loop in factors if isinstance(loop.op, scf.ForOp)]
        wrapping = {op for op in ops if form(op.ub).low - form(op.lb).high < INT64.low}
        for result in (result for op in ops for result in op.results):
            analyses.moved(result)  # it may become a constant
        for loop, factor in factors.items():
            assert isinstance(loop.op, scf.ForOp)
            if factor is _WHOLE:
                unroller.whole(loop.op, loop.min_trip_count)
            else:
                is_exact = loop.min_trip_count == loop.max_trip_count and loop.min_trip_count % factor == 0
                unroller.in_part(loop.op, factor, is_exact, loop.op in wrapping)
        analyses.changed("loops unrolled", len(factors), Edit.LOOPS)


class _Iteration(NamedTuple):
    """What one holds, with the loops in it unrolled."""

    instructions: int
    busy: float
    """The cycles of the busiest pipe."""
    latency: float
    """The cycles that its transfers, or its small vector ops, leave exposed."""
    branches: bool


def unroll_factors(program: Program, settings: Setting) -> dict[Loop, int]:
    """For the loops that are worth unrolling, inner ones first: how many iterations to make one of."""
    factors: dict[Loop, int] = {}
    for loop in reversed(program.loops):
        op, inner = loop.op, (node for node in loop.inner.walk() if isinstance(node, Loop))
        plain = isinstance(op, scf.ForOp) and (pto.constant_of(op.step) or 0) > 0 and pto.core_of(op) is program.core
        # The loop for the iterations that are left over would hide that a window can leave its tile.
        plain = plain and not any(map(op.is_ancestor, program.footprints.overrunning))
        if (
            plain
            and all(factors.get(each) is _WHOLE for each in inner)
            and (factor := _factor(loop, _iteration(program, loop), settings)) != 1
        ):
            factors[loop] = factor
    return factors


def unrolled_length(factors: dict[Loop, int]) -> int:
    """How many ops that touch memory those loops then hold."""

    def copies(loop: Loop | None) -> int:
        return (factors[loop] or loop.min_trip_count) * copies(loop.body.loop) if loop in factors and loop else 1

    outermost = (loop for loop in factors if loop.body.loop not in factors)
    return sum(copies(node.body.loop) for loop in outermost for node in loop.inner.walk() if node.effects)


def _iteration(program: Program, loop: Loop) -> _Iteration:
    busy, latency, count, branches = [0.0] * len(PIPES), [0.0] * len(PIPES), 0, False
    for node in loop.inner.walk():
        branches |= isinstance(node, Branch) and not all(arm.idle for arm in node.bodies)
        if isinstance(node, Instruction) and node.effects:
            if node.effects.remote:
                return _Iteration(_MAX_WHOLE + 1, 0, 0, True)
            times, around = 1, node.body.loop
            while around and around is not loop:
                times, around = times * around.min_trip_count, around.body.loop
            pipe, cost = node.effects.pipe, instruction_cost(node, program.arch, Case.ALONE)
            count += times
            busy[pipe] += cost.busy * times
            busy[Pipe.S] += OVERHEADS[Case.ALONE].issue * times
            if pipe is not Pipe.V:
                latency[pipe] = cost.latency
            elif has_barrier(program.arch, pipe):
                latency[pipe] += cost.latency * EVENT_IDS * times
    return _Iteration(count, max(busy), sum(latency), branches)


def _factor(loop: Loop, each: _Iteration, settings: Setting) -> int:
    count, is_known = loop.min_trip_count, loop.min_trip_count == loop.max_trip_count
    if not each.latency:
        return 1
    size, is_small = count * each.instructions, each.busy < each.latency
    if Setting.SPLIT in settings and each.branches and count > _FEW_ITERATIONS:
        is_known &= size <= _MAX_COMPACT
    if Setting.COMPACT in settings and is_known and size > _MAX_COMPACT and not each.branches:
        return next(
            (factor for factor in _FACTORS if not count % factor and factor * each.instructions <= _MAX_COMPACT), 1
        )
    if (
        is_known
        and size <= _MAX_WHOLE
        and (count <= _FEW_ITERATIONS or (is_small and (not each.branches or size <= _MAX_PART)))
    ):
        return _WHOLE
    # The bounds of the new loops are computed from the old ones, which narrow integers could not hold.
    if each.busy * EVENT_IDS >= each.latency or loop.op.operands[0].type not in (pto.INDEX, i64):
        return 1
    if each.branches:
        fitting = [factor for factor in _FACTORS[1:] if factor * each.instructions <= _MAX_COMPACT + 8]
        return max(fitting, default=1) if Setting.SPLIT in settings else 1
    fitting = [
        factor for factor in _FACTORS if factor * each.instructions <= _MAX_PART and 2 * factor <= loop.max_trip_count
    ]
    return next((factor for factor in fitting if is_known and count % factor == 0), max(fitting, default=1))


class _Unroller:
    def __init__(self, constant: Constants) -> None:
        self.constant = constant

    def whole(self, loop: scf.ForOp, count: int) -> None:
        ops: list[Operation] = []
        results = self._iterations(loop, loop.lb, list(loop.iter_args), count, ops)
        Rewriter.replace_op(loop, ops, results)

    def in_part(self, loop: scf.ForOp, factor: int, exact: bool, may_wrap: bool) -> None:
        """The loop itself stays, to run the iterations that are left over.

        `may_wrap` says that its upper bound may lie so far below its lower one that their difference is positive.
        """
        step, kind = pto.constant_of(loop.step) or 1, loop.lb.type
        stride = self.constant(step * factor, kind)
        body = Block(arg_types=loop.body.block.arg_types)
        for new, old in zip(body.args, loop.body.block.args, strict=True):
            pto.set_name(new, pto.name_of(old))
        ops: list[Operation] = []
        results = self._iterations(loop, body.args[0], list(body.args[1:]), factor, ops)
        extend(body, [*ops, scf.YieldOp(*results)])
        ops, end = [], loop.ub
        upper = self._apply(arith.MaxSIOp(loop.ub, loop.lb), ops) if may_wrap and not exact else loop.ub
        if not exact:
            # The whole strides that fit, given that the last iteration needs only to start before the bound.
            span = self._apply(arith.SubiOp(upper, loop.lb), ops)
            span = self._apply(arith.MaxSIOp(self._plus(span, step - 1, ops), self.constant(0, kind)), ops)
            span = self._apply(arith.MuliOp(self._apply(arith.DivSIOp(span, stride), ops), stride), ops)
            end = self._apply(arith.AddiOp(loop.lb, span), ops) if pto.constant_of(loop.lb) != 0 else span
            if pto.constant_of(end) is None:
                pto.set_name(end, "unrolled_end")
        main = scf.ForOp(loop.lb, end, stride, loop.iter_args, Region(body))
        main.location, main.attributes[UNROLLED] = loop.location, IntegerAttr(factor, i64)
        if exact:
            Rewriter.replace_op(loop, main)
        else:
            # The bound says that few iterations are left, so they need no rings of flags.
            ops.append(main)
            rest = self._apply(arith.SubiOp(upper, end), ops)
            rest = self._apply(arith.MinSIOp(rest, self.constant(step * (factor - 1), kind)), ops)
            bound = self._apply(arith.AddiOp(end, rest), ops)
            Rewriter.insert_op(ops, InsertPoint.before(loop))
            loop.operands = [end, bound, loop.step, *main.results]

    def _iterations(
        self, loop: scf.ForOp, first: SSAValue, carried: list[SSAValue], count: int, ops: list[Operation]
    ) -> list[SSAValue]:
        body, step = loop.body.block, pto.constant_of(loop.step) or 1
        for iteration in range(count):
            values = dict(zip(body.args, (self._plus(first, iteration * step, ops), *carried), strict=True))
            carried = self._copy(body, values, ops)  # type: ignore[arg-type]
        return carried

    def _copy(self, block: Block, values: dict[SSAValue, SSAValue], ops: list[Operation]) -> list[SSAValue]:
        """Appends the block's ops with constants folded, and returns what it yields."""
        for op in ops_of(block):
            operands = [values.get(value, value) for value in operands_of(op)]
            if type(op) is scf.YieldOp:
                return operands
            if type(op) is scf.IfOp and (taken := pto.constant_of(operands[0])) is not None:
                values.update(
                    zip(
                        op.results,
                        self._copy(arm, values, ops) if (arm := op.regions[not taken].first_block) else (),
                        strict=True,
                    )
                )
            elif (folded := self._folded(op, operands)) is not None:
                values[op.results[0]] = folded
            else:
                copy = copy_of(op, values)
                if type(copy) is pto.SubviewOp and not copy.seems_in_source():
                    self._compute_offsets(copy, ops)
                ops.append(copy)
        raise AssertionError("an scf block ends with a yield")

    def _compute_offsets(self, window: pto.SubviewOp, ops: list[Operation]) -> None:
        """Only its valid part need lie in its source, but the verifier asks more of one whose offsets are constants."""
        for number, offset in enumerate(window.offsets, 1):
            if pto.constant_of(offset):
                ops.append(same := arith.AddiOp(offset, self.constant(0, offset.type)))
                window.operands[number] = same.result

    def _plus(self, value: SSAValue, amount: int, ops: list[Operation]) -> SSAValue:
        return self._apply(arith.AddiOp(value, self.constant(amount, value.type)), ops) if amount else value

    def _apply(self, op: Operation, ops: list[Operation]) -> SSAValue:
        if (folded := self._folded(op, list(op.operands))) is not None:
            op.drop_all_references()
            return folded
        ops.append(op)
        return op.results[0]

    def _folded(self, op: Operation, operands: list[SSAValue]) -> SSAValue | None:
        if not op.name.startswith("arith.") or not is_foldable(op):
            return None
        constants = [constant for value in operands if (constant := pto.constant_of(value)) is not None]
        kind = op.results[0].type
        if len(constants) < len(operands) or not isinstance(kind, IndexType | IntegerType):
            return None
        try:
            return self.constant(fold(op, constants), kind)
        except ArithmeticError:
            return None
