"""Which earlier ops may be the last to have set some state that no operand names."""

from collections.abc import Callable, Iterator

from xdsl.dialects import func, scf
from xdsl.ir import Operation

Test = Callable[[Operation], object]


def last_before(user: Operation, sets: Test) -> list[Operation]:
    """Of the ops that pass the test, all that may have run last when `user` runs, and perhaps a few more."""
    found: list[Operation] = []
    at: Operation | None = user
    while at is not None and not isinstance(at, func.FuncOp):
        if _search(_backwards(at.prev_op), sets, found):
            break
        if isinstance(at := at.parent_op(), scf.ForOp | scf.WhileOp):  # the iteration before
            for region in at.regions:
                _search(_backwards(region.block.last_op), sets, found)
    return list(dict.fromkeys(found))


def _backwards(op: Operation | None) -> Iterator[Operation]:
    while op is not None:
        yield op
        op = op.prev_op


def _search(ops: Iterator[Operation], sets: Test, found: list[Operation]) -> bool:
    """Whether one of the ops is sure to set the state. A loop may not run."""
    for op in ops:
        if sets(op):
            found.append(op)
            return True
        arms = [_search(_backwards(each.block.last_op), sets, found) for each in op.regions if each.blocks]
        if len(arms) == 2 and all(arms) and isinstance(op, scf.IfOp):
            return True
    return False
