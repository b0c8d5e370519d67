"""Works out, without any input, which FIFO ops a core is certain to execute."""

from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from ptopass.dialects.pto import SectionOp, TransferOp
from ptopass.machine.scalars import constant_value, function_for

_MAX_OPS = 20_000


@dataclass
class Traffic:
    ops: list[TransferOp] = field(default_factory=list)
    complete: bool = True
    """Otherwise more may follow."""


class _Unknown(Exception):
    """What comes next depends on an input."""


def certain_traffic(function: Operation, transfers: list[TransferOp]) -> Traffic:
    evaluator = _Evaluator(transfers)
    try:
        evaluator.block(function.regions[0].blocks[0])
    except _Unknown:
        return Traffic(evaluator.found, complete=False)
    return Traffic(evaluator.found)


class _Evaluator:
    def __init__(self, transfers: list[TransferOp]) -> None:
        self.found: list[TransferOp] = []
        self._values: dict[SSAValue, Any] = {}
        self._budget = _MAX_OPS
        self._relevant: set[Operation] = set()
        self._ops_of: dict[Block, list[Operation]] = {}
        pending: list[Operation | Block | None] = [*transfers]
        while pending:
            op = pending.pop()
            if isinstance(op, Operation) and op not in self._relevant:
                self._relevant.add(op)
                if not isinstance(op, TransferOp):
                    pending += [value.owner for value in op.operands if _is_arithmetic(value.owner)]
                pending.append(op.parent_op())

    def block(self, block: Block) -> None:
        if block not in self._ops_of:
            self._ops_of[block] = [op for op in block.ops if op in self._relevant]
        self._budget -= len(self._ops_of[block]) + 1
        if self._budget < 0:
            raise _Unknown
        for op in self._ops_of[block]:
            operands = [self._values.get(value) for value in op.operands]
            if isinstance(op, TransferOp):
                self.found.append(op)
            elif not op.regions:
                self._values[op.results[0]] = _computed(op, operands)
            elif isinstance(op, SectionOp):
                self.block(op.body.block)
            elif isinstance(op, scf.IfOp):
                self._branch(op, operands[0])
            elif isinstance(op, scf.ForOp):
                self._loop(op, *operands[:3])
            else:
                raise _Unknown

    def _loop(self, op: scf.ForOp, start: Any, end: Any, step: Any) -> None:
        if None in (start, end, step) or step <= 0:
            raise _Unknown
        for counter in range(start, end, step):
            self._values[op.body.block.args[0]] = counter
            self.block(op.body.block)

    def _branch(self, op: scf.IfOp, condition: int | None) -> None:
        if condition is not None:
            return self.block(op.regions[not condition].block)
        before, arms = self.found, []
        try:
            for region in op.regions:
                self.found = []
                self.block(region.block)
                arms.append(self.found)
        finally:
            self.found = before
        if [(each.name, each.key) for each in arms[0]] != [(each.name, each.key) for each in arms[1]]:
            raise _Unknown
        self.found += arms[0]


def _is_arithmetic(owner: Operation | Block) -> bool:
    return isinstance(owner, Operation) and owner.name.startswith("arith.")


def _computed(op: Operation, operands: list[Any]) -> Any:
    if op.name == "arith.constant":
        return constant_value(op)
    function = function_for(op)
    try:
        return function(*operands) if function and None not in operands else None
    except ZeroDivisionError:
        return None
