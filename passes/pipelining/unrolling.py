"""Unrolls loops whose trips are too small to hide a transfer's latency.

Eight event ids keep at most eight trips in flight. Once several trips are one, the scheduler lifts their loads above
the first trip's work and they share a flag; on A3 their vector ops share barriers too.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, IntegerType, i64
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.addresses import Addresses
from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.program import Branch, Instruction, Loop, Program
from ptopass.analysis.scalars import fold, is_foldable
from ptopass.dialects import pto
from ptopass.passes.counters import Constants
from ptopass.passes.pipelining.estimate import UNROLLED
from ptopass.target import EVENT_IDS, PIPES, Core, Pipe, has_barrier
from ptopass.target.chip import CHAIN_BYTES
from ptopass.target.costs import Case

_MAX_WHOLE, _MAX_PART = 256, 96
"""The most ops that touch memory in a loop unrolled whole, or in part. Code must fit the instruction cache."""

_FACTORS = (8, 4, 2)
_FEW_TRIPS = 4
"""So short a loop is mostly its start and its end, which the scheduler can overlap with the code around it."""


class _Trip(NamedTuple):
    """What one trip of a loop holds, with the loops in it unrolled."""

    steps: int
    busy: float
    """The cycles of the busiest pipe."""
    latency: float
    """The cycles that its transfers, or its small vector ops, leave exposed."""
    branches: bool


def choose_factors(program: Program) -> list[int]:
    """For each `scf.for` and `scf.while` of the function: how many trips to make one of. 0 is all of them."""
    factors: dict[Loop, int] = {}
    for loop in reversed(program.loops):
        inner = [node for node in loop.inner.walk() if isinstance(node, Loop)]
        plain = isinstance(loop.op, scf.ForOp) and (pto.constant_of(loop.op.step) or 0) > 0
        rolled = not plain or program.core is not Core.VECTOR or any(factors[each] for each in inner)
        factors[loop] = 1 if rolled else _factor(loop, _trip(program, loop))
    chosen = {loop.op: factor for loop, factor in factors.items()}
    return [chosen.get(op, 1) for op in _loops_in(program.function)]


def _loops_in(function: func.FuncOp) -> list[Operation]:
    return [op for op in pto.ops_in(function) if isinstance(op, scf.ForOp | scf.WhileOp)]


def _trip(program: Program, loop: Loop) -> _Trip:
    busy, latency, steps, branches = [0.0] * len(PIPES), [0.0] * len(PIPES), 0, False
    for node in loop.inner.walk():
        branches |= isinstance(node, Branch) and not all(arm.idle for arm in node.bodies)
        if isinstance(node, Instruction) and node.effects:
            times, around = 1, node.body.loop
            while around and around is not loop:
                times, around = times * around.min_trip_count, around.body.loop
            pipe, cost = node.effects.pipe, instruction_cost(node, program.arch, Case.ALONE)
            steps += times
            busy[pipe] += cost.busy * times
            busy[Pipe.S] += 4 * times
            if pipe is not Pipe.V:
                latency[pipe] = cost.latency
            elif (
                has_barrier(program.arch, pipe)
                and node.accesses
                and node.accesses[0].footprint.region.run < CHAIN_BYTES
            ):
                latency[pipe] += cost.latency * EVENT_IDS * times
            if node.effects.remote:
                return _Trip(_MAX_WHOLE + 1, 0, 0, True)
    return _Trip(steps, max(busy), sum(latency), branches)


def _factor(loop: Loop, trip: _Trip) -> int:
    if not trip.latency:
        return 1
    trips = loop.min_trip_count
    if (
        trips == loop.max_trip_count
        and trips * trip.steps <= _MAX_WHOLE
        and (
            trips <= _FEW_TRIPS or (trip.busy < trip.latency and (not trip.branches or trips * trip.steps <= _MAX_PART))
        )
    ):
        return 0
    if trip.branches or trip.busy * EVENT_IDS >= trip.latency:
        return 1
    fitting = [factor for factor in _FACTORS if factor * trip.steps <= _MAX_PART and 2 * factor <= loop.max_trip_count]
    return next(
        (factor for factor in fitting if trips == loop.max_trip_count and trips % factor == 0), max(fitting, default=1)
    )


def unroll(function: func.FuncOp, factors: list[int]) -> int:
    """`factors` are those of a function just like this one. Returns how many loops were unrolled."""
    loops = _loops_in(function)
    addresses, unroller = Addresses(function), _Unroller(function)
    chosen = [
        (loop, factor, addresses.trip_count(loop)) for loop, factor in zip(loops, factors, strict=True) if factor != 1
    ]
    for loop, factor, (least, most) in reversed(chosen):
        assert isinstance(loop, scf.ForOp)
        if factor:
            unroller.in_part(loop, factor, exact=least == most and least % factor == 0)
        else:
            unroller.whole(loop, least)
    return len(chosen)


class _Unroller:
    def __init__(self, function: func.FuncOp) -> None:
        self.constant = Constants(function)

    def whole(self, loop: scf.ForOp, trips: int) -> None:
        ops: list[Operation] = []
        results = self._trips(loop, loop.lb, list(loop.iter_args), trips, ops)
        Rewriter.replace_op(loop, ops, results)

    def in_part(self, loop: scf.ForOp, factor: int, exact: bool) -> None:
        """The loop itself stays, to run the trips that are left over."""
        step, kind = pto.constant_of(loop.step) or 1, loop.lb.type
        stride = self.constant(step * factor, kind)
        body = Block(arg_types=loop.body.block.arg_types)
        for new, old in zip(body.args, loop.body.block.args, strict=True):
            pto.set_name(new, pto.name_of(old))
        ops: list[Operation] = []
        results = self._trips(loop, body.args[0], list(body.args[1:]), factor, ops)
        body.add_ops([*ops, scf.YieldOp(*results)])
        ops, end = [], loop.ub
        if not exact:
            # The whole strides that fit, given that the last trip needs only to start before the bound.
            span = self._apply(arith.SubiOp(loop.ub, loop.lb), ops)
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
            # The bound says that few trips are left, so they need no rings of flags.
            ops.append(main)
            rest = self._apply(arith.SubiOp(loop.ub, end), ops)
            rest = self._apply(arith.MinSIOp(rest, self.constant(step * (factor - 1), kind)), ops)
            bound = self._apply(arith.AddiOp(end, rest), ops)
            Rewriter.insert_op(ops, InsertPoint.before(loop))
            loop.operands = [end, bound, loop.step, *main.results]

    def _trips(
        self, loop: scf.ForOp, first: SSAValue, carried: list[SSAValue], count: int, ops: list[Operation]
    ) -> list[SSAValue]:
        body, step = loop.body.block, pto.constant_of(loop.step) or 1
        for trip in range(count):
            values = dict(zip(body.args, (self._plus(first, trip * step, ops), *carried), strict=True))
            carried = self._copy(body, values, ops)  # type: ignore[arg-type]
        return carried

    def _copy(self, block: Block, values: dict[SSAValue, SSAValue], ops: list[Operation]) -> list[SSAValue]:
        """Appends the block's ops with constants folded, and returns what it yields."""
        for op in block.ops:
            operands = [values.get(value, value) for value in op.operands]
            if isinstance(op, scf.YieldOp):
                return operands
            if isinstance(op, scf.IfOp) and (taken := pto.constant_of(operands[0])) is not None:
                values.update(zip(op.results, self._copy(op.regions[not taken].block, values, ops), strict=True))
            elif (folded := self._folded(op, operands)) is not None:
                values[op.results[0]] = folded
            else:
                ops.append(op.clone(values))
        raise AssertionError("an scf block ends with a yield")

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
