"""Evaluates what loops carry: counters, and values that come round again, such as two tiles that trade places.

    scf.for %i ... iter_args(%count = 5, %a = 0, %b = 512)      %count is 5 + 2*iterations(%i)
      scf.yield %count + 2, %b, %a                              %a is [0, 512][iterations(%i) mod 2]

A counter wraps as its type does.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import lcm

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ptopass.analysis.linear import Linear
from ptopass.analysis.scalars import Scalars, yielded
from ptopass.dialects.integers import fold, is_foldable
from ptopass.dialects.pto import PtoOp, constant_of

_MAX_PERIOD = 64
_MAX_OPS = 32


def carried_value(scalars: Scalars, argument: BlockArgument) -> Linear | None:
    """An `iter_args` argument of an `scf.for`, if it follows a pattern."""
    loop = argument.block.parent_op()
    assert isinstance(loop, scf.ForOp)
    step = _increment(argument)
    if step is None:
        return _cycle(scalars, loop, argument)
    start, in_all = _start(scalars, loop, argument)
    return scalars.wrap(start.plus(scalars.iterations(loop, in_all), step), argument) if step else start


def final_value(scalars: Scalars, result: OpResult) -> Linear | None:
    """A result of an `scf.for` that counts a known number of iterations."""
    loop = result.op
    assert isinstance(loop, scf.ForOp)
    step, (least, most) = _increment(loop.body.block.args[result.index + 1]), scalars.trip_count(loop)
    if step is None or (step and least != most):
        return None
    start = scalars.of(loop.iter_args[result.index])
    return scalars.wrap(start.shifted(step * least), result) if step else start


def origins(value: SSAValue) -> list[SSAValue]:
    """The values that branches, selects and loops may pass on as this one."""
    if isinstance(value.owner, PtoOp):
        return [value]
    seen, pending, found = {value}, [value], []
    while pending:
        sources = list(_passed_on(current := pending.pop()))
        if not sources:
            found.append(current)
        pending += [source for source in dict.fromkeys(sources) if source not in seen]
        seen.update(sources)
    return found


def _passed_on(value: SSAValue) -> Iterator[SSAValue]:
    owner = value.owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    assert isinstance(value, OpResult | BlockArgument)
    index = value.index
    if isinstance(op, scf.IfOp):
        yield from (yielded(arm.block, index) for arm in op.regions)
    elif isinstance(op, scf.ForOp) and (index := index - (owner is not op)) >= 0:
        yield from (op.iter_args[index], yielded(op.body.block, index))
    elif isinstance(op, scf.WhileOp) and owner is op.before_region.block:
        yield from (op.arguments[index], yielded(op.after_region.block, index))
    elif isinstance(op, scf.WhileOp):
        yield yielded(op.before_region.block, index + 1)
    elif op is owner and op.name == "arith.select":
        yield from op.operands[1:]


def _increment(argument: BlockArgument) -> int | None:
    value, total = yielded(argument.block, argument.index - 1), 0
    while value is not argument:
        op = value.owner
        if not isinstance(op, Operation) or op.name not in ("arith.addi", "arith.subi"):
            return None
        value, other = op.operands
        if op.name == "arith.addi" and constant_of(other) is None:
            value, other = other, value
        if (amount := constant_of(other)) is None:
            return None
        total += amount if op.name == "arith.addi" else -amount
    return total


def _start(scalars: Scalars, loop: scf.ForOp, argument: BlockArgument) -> tuple[Linear, bool]:
    """The first value, and whether all the loops around hand it on from one run of this loop to the next."""
    entering: SSAValue = loop.iter_args[argument.index - 1]
    leaving: SSAValue = loop.results[argument.index - 1]
    first, block = entering, loop.parent
    while block is not None and scalars.depth(block):
        around, terminator = block.parent_op(), block.last_op
        assert around is not None and terminator is not None
        if leaving not in terminator.operands:
            return scalars.of(first), False
        index = list(terminator.operands).index(leaving)
        if isinstance(around, scf.ForOp) and entering is block.args[index + 1]:
            entering = around.iter_args[index]
        elif not (
            isinstance(around, scf.IfOp)
            and all(arm.block is block or yielded(arm.block, index) is entering for arm in around.regions)
        ):
            return scalars.of(first), False
        leaving, block = around.results[index], around.parent
    return scalars.of(entering), True


def _cycle(scalars: Scalars, loop: scf.ForOp, argument: BlockArgument) -> Linear | None:
    """Runs the computation of the next values until they come round."""
    body = argument.block
    state, ops, inputs = _recurrence(argument)
    starts = {member: _start(scalars, loop, member) for member in state}
    in_all = all(continued for _, continued in starts.values())
    first = {
        member: (start if in_all else scalars.of(loop.iter_args[member.index - 1])).value
        for member, (start, _) in starts.items()
    }
    if len(ops) > _MAX_OPS or None in first.values():
        return None
    given = {value: scalars.of(value) for value in inputs}
    induction, period = scalars.iterations(loop).terms[0][0], 1
    for value in given.values():
        digits = value.digits()
        if digits is None or set(digits) - {induction} or (digits and in_all and induction.depth > 1):
            return None
        period = lcm(period, digits.get(induction, 1))
    values: dict[SSAValue, int] = {member: start or 0 for member, start in first.items()}
    seen: list[int] = []
    while len(seen) < _MAX_PERIOD:
        values |= {value: known.at({induction: len(seen) % period}) for value, known in given.items()}
        seen.append(values[argument])
        try:
            for op in ops:
                values[op.results[0]] = fold(op, [values[operand] for operand in op.operands])
        except ArithmeticError:
            return None
        values = {member: values[yielded(body, member.index - 1)] for member in state}
        if values == first and len(seen) % period == 0:
            break
    else:
        return None
    counter = scalars.iterations(loop, in_all).terms[0][0]
    return scalars.table({counter: len(seen)}, lambda residues: seen[residues[counter]], True)


def _recurrence(argument: BlockArgument) -> tuple[list[BlockArgument], list[Operation], list[SSAValue]]:
    """The arguments that decide this one's next value, the ops that compute it in order, and their other inputs."""
    body = argument.block
    derived: dict[SSAValue, int] = dict.fromkeys(body.args[1:], -1)
    for position, op in enumerate(body.ops):
        if any(operand in derived for operand in op.operands) and is_foldable(op):
            derived[op.results[0]] = position
    state, ops, inputs = [], [], []
    seen: set[SSAValue] = set()
    pending: list[SSAValue] = [argument]
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if value not in derived:
            inputs.append(value)
        elif isinstance(value, BlockArgument):
            state.append(value)
            pending.append(yielded(body, value.index - 1))
        elif isinstance(value, OpResult):
            ops.append(value.op)
            pending += value.op.operands
    return state, sorted(ops, key=lambda op: derived[op.results[0]]), inputs
