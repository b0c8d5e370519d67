"""The FIFO ops that a core runs, and how often, from the scalar analysis.

tpush                                [tpush, Repeat(n, [tpush, tpop])]
scf.for %i = 0 to %n
  tpush                              total of pushes: 1 + n
  tpop                               paths: tpush, if n is 0; otherwise tpush, tpush, tpop and perhaps more
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import func, scf
from xdsl.ir import Block, BlockArgument, Operation

from ptopass.analysis.linear import Linear
from ptopass.analysis.scalars import Scalars
from ptopass.dialects import pto
from ptopass.dialects.integers import type_range
from ptopass.dialects.pto import TransferOp

_MAX_UNROLLED = 256
_MAX_PATH = 1024
_MAX_DECISIONS = 4


class Unknown(NamedTuple):
    """A trip count or a condition that the inputs decide. Equal ones are equal numbers, and none is negative."""

    form: Linear | None
    """None if it is not the same throughout the function."""
    is_condition: bool = False


class Repeat(NamedTuple):
    times: int | Unknown
    body: Traffic
    otherwise: Traffic = ()
    """For a condition: what runs if it does not hold."""


Traffic = Sequence[TransferOp | Repeat]
Total = Counter[frozenset[Unknown]]
"""A sum of products of unknowns."""


class TransferPath(NamedTuple):
    """The ops of one run."""

    ops: Sequence[TransferOp]
    complete: bool = True
    """Otherwise more may follow."""
    assumes: Mapping[Hashable, bool] = {}
    """Whether each unknown that it met is other than 0."""


class Counts(Scalars):
    """Evaluates the trip counts and conditions of two cores."""

    def share_arguments(self, cube: func.FuncOp, vector: func.FuncOp) -> None:
        self._known.update((theirs, self.of(ours)) for ours, theirs in same_arguments(cube, vector))

    def traffic(self, function: func.FuncOp, transfers: Collection[TransferOp]) -> Traffic:
        self._relevant: dict[Block, dict[Operation, None]] = {}
        self._budget = _MAX_UNROLLED
        op: Operation | None
        for op in transfers:
            while op is not None and op.parent is not None:
                self._relevant.setdefault(op.parent, {})[op] = None
                op = op.parent_op()
        for block, ops in self._relevant.items():
            self._relevant[block] = {op: None for op in block.ops if op in ops}
        return self._block(function.body.block)

    def _block(self, block: Block | None) -> Traffic:
        found: list[TransferOp | Repeat] = []
        for op in self._relevant.get(block, ()) if block else ():
            if isinstance(op, TransferOp):
                found.append(op)
            elif isinstance(op, scf.ForOp):
                found += self._loop(op)
            elif isinstance(op, scf.IfOp):
                found += self._branch(op)
            else:
                first, *rest = (self._block(region.first_block) for region in op.regions)
                found += [*first, *(Repeat(Unknown(None), [*after, *first]) for after in rest)]
        return found

    def _branch(self, op: scf.IfOp) -> Traffic:
        if (condition := self.of(op.cond)).value is not None:
            return self._block(op.regions[not condition.value].first_block)
        yes, no = (self._block(region.first_block) for region in op.regions)
        if _outline(yes) == _outline(no):
            return yes
        return [Repeat(Unknown(None if condition.depth else condition, is_condition=True), yes, no)]

    def _loop(self, op: scf.ForOp) -> Traffic:
        before, body = dict(self._known), self._block(op.body.block)
        first, step = self.of(op.lb), self.of(op.step).value
        if step is None or step <= 0:
            return [Repeat(Unknown(None), body)]
        # Ends that agree only where a bound overflows do not agree.
        span = self.of(op.ub).plus(first, -1).unwrapped(type_range(op.lb).size)
        count = self.divide(span.shifted(step - 1), step)
        if count.high <= 0 or not body:
            return []
        if count.value is None:
            return [Repeat(Unknown(None if count.depth else count), body)]
        if total(body, ()) is not None or count.value > self._budget:
            return [Repeat(count.value, body)]
        # What runs may depend on the induction variable, so each iteration is looked at by itself.
        self._budget -= count.value
        found: list[TransferOp | Repeat] = []
        for iteration in range(count.value):
            self._known = {**before, op.body.block.args[0]: first.shifted(iteration * step)}
            found += self._block(op.body.block)
        self._known = before
        return found


def same_arguments(cube: func.FuncOp, vector: func.FuncOp) -> list[tuple[BlockArgument, BlockArgument]]:
    """The host gives both functions one list of arguments. A caller in the module gives what it names."""
    top = cube.get_toplevel_object()
    assert isinstance(top, Operation)
    calls = [op for op in pto.ops_in(top) if type(op) is func.CallOp and pto.callee_of(op) in (cube, vector)]
    if not calls or cube is vector:
        return shared_arguments(cube, vector)
    given = {pto.callee_of(call): call.operands for call in calls if call.parent is calls[0].parent}
    if not len(calls) == len(given) == 2:
        return []
    passed = dict(zip(given[cube], cube.args, strict=True))
    return [(passed[each], theirs) for each, theirs in zip(given[vector], vector.args, strict=True) if each in passed]


def shared_arguments(cube: func.FuncOp, vector: func.FuncOp) -> list[tuple[BlockArgument, BlockArgument]]:
    """All the cube function's, if the vector function starts with the same names and types; otherwise none."""
    pairs = list(zip(cube.args, vector.args, strict=False))
    alike = all((pto.name_of(ours), ours.type) == (pto.name_of(theirs), theirs.type) for ours, theirs in pairs)
    return pairs if alike and len(pairs) == len(cube.args) else []


def _outline(traffic: Traffic) -> list[object]:
    return [
        (each.name, each.key)
        if isinstance(each, TransferOp)
        else (each.times if _is_named(each.times) else object(), _outline(each.body), _outline(each.otherwise))
        for each in traffic
    ]


def _is_named(count: int | Unknown) -> bool:
    return isinstance(count, int) or count.form is not None


def total(traffic: Traffic, ops: Collection[TransferOp]) -> Total | None:
    """How often those ops run; None if that cannot be said. For no ops, None if it cannot be said of some op."""
    found: Total = Counter()
    for each in traffic:
        if isinstance(each, TransferOp):
            found[frozenset()] += each in ops or not ops
            continue
        more, otherwise = total(each.body, ops), total(each.otherwise, ops)
        if more is None or otherwise is None:
            return None
        more.subtract(otherwise)
        found.update(otherwise)
        for factors, times in more.items():
            if isinstance(each.times, int):
                found[factors] += times * each.times
            elif times and (each.times.form is None or (each.times in factors and not each.times.is_condition)):
                return None
            else:
                found[factors | {each.times}] += times
    return Counter({factors: times for factors, times in found.items() if times})


def excess(first: Total, second: Total) -> int:
    """1 if the first is the larger whenever what it has more of runs at all, -1 if the second is, and otherwise 0."""
    gap = {factors: times for factors in {*first, *second} if (times := first[factors] - second[factors])}
    if len(signs := {1 if times > 0 else -1 for times in gap.values()}) == 1:
        return signs.pop()
    # Two loops, such as those to n and to n + 8, or to n and to 2 * n.
    forms = [each.form.times(gap[key]) for key in gap for each in key if each.form and not each.is_condition]
    if len(forms) != 2 or any(len(factors) != 1 for factors in gap):
        return 0
    (ours, theirs), sign = forms, 1 if next(iter(gap.values())) > 0 else -1
    if (constant := ours.plus(theirs).value) is not None:
        return (constant > 0) - (constant < 0)
    a, b = abs(ours.terms[0][1]), abs(theirs.terms[0][1])
    return (sign if a > b else -sign) if ours.times(b).plus(theirs, a) == Linear(0) else 0


def paths(traffic: Traffic, start: TransferPath) -> Iterator[TransferPath]:
    """Every run that has come to `start` goes on as one of these. A loop of unknown length is followed once round."""
    pending, ops = list(reversed(traffic)), list(start.ops)
    while pending and len(ops) < _MAX_PATH:
        if isinstance(each := pending.pop(), TransferOp):
            ops.append(each)
        elif isinstance(count := each.times, int):
            pending += [Repeat(count - 1, each.body), *reversed(each.body)] if count else []
        elif count in start.assumes or len(start.assumes) < _MAX_DECISIONS:
            key = count if count.form else object()
            for runs in [start.assumes[count]] if count in start.assumes else (True, False):
                before = TransferPath(ops, True, {**start.assumes, key: runs})
                if runs and not count.is_condition:
                    yield from (path._replace(complete=False) for path in paths(each.body, before))
                else:
                    yield from paths([*(each.body if runs else each.otherwise), *reversed(pending)], before)
            return
        else:
            pending.append(each)
            break
    yield TransferPath(ops, not pending, start.assumes)
