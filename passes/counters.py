"""Trip counters, from which slots and event ids are computed."""

from __future__ import annotations

from functools import lru_cache

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, IntegerType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.addresses import Addresses
from ptopass.analysis.program import Branch, Loop, Program
from ptopass.dialects import pto
from ptopass.dialects.pto import INDEX
from ptopass.dialects.xdsl_internals import initialise, insert_before
from ptopass.passes.editing import blocks_around


class Constants:
    """A function's integer constants, each made once at its start."""

    def __init__(self, function: func.FuncOp) -> None:
        self._block = function.body.block
        self._made: dict[tuple[int, Attribute], SSAValue] = {}
        self._last: Operation | None = None
        for op in self._block.ops:
            if type(op) is not arith.ConstantOp:
                break
            self._last = op
            (result,) = op.results
            if (value := pto.constant_of(result)) is not None:
                self._made.setdefault((value, result.type), result)

    def __call__(self, value: int, type: Attribute = INDEX) -> SSAValue:
        if (made := self._made.get(key := (value, type))) is None:
            attribute, name = _integer(value, type)
            op = initialise(arith.ConstantOp.__new__(arith.ConstantOp), (), [type], {"value": attribute}, {})
            (made,), first = op.results, self._block.first_op
            assert first is not None
            pto.set_name(made, name)
            insert_before(op, first)
            self._made[key], self._last = made, self._last or op
        return made

    def start_of(self, block: Block) -> InsertPoint:
        """The first place in a block at which they can all be used."""
        return InsertPoint.after(self._last) if block is self._block and self._last else InsertPoint.at_start(block)


@lru_cache(maxsize=4096)
def _integer(value: int, type: Attribute) -> tuple[Attribute, str]:
    """A constant's attribute and name."""
    assert isinstance(type, IndexType | IntegerType)
    return IntegerAttr(value, type, truncate_bits=True), f"c{value}" if type == INDEX else f"c{value}_{type}"


class Counters:
    """Counts a loop's trips over all its runs, so that a rotation goes on from one run to the next.

    `require` everything, then `create`, which may replace loops and branches by ones that carry a counter.
    """

    def __init__(self, program: Program, addresses: Addresses) -> None:
        self.constant = Constants(program.function)
        self._addresses = addresses
        self._carried: dict[Loop, bool] = {}
        self._counts: dict[Loop, SSAValue] = {}
        self._wanted_after: set[Loop] = set()
        self._totals: dict[Loop, int] = {}
        """Which result of the outermost loop is the count."""
        self._computed: dict[tuple[object, ...], SSAValue] = {}

    def require(self, loop: Loop, modulus: int, total: bool = False) -> None:
        """`total` asks for the count after the outermost loop too."""
        op = loop.op
        assert isinstance(op, scf.ForOp)
        restarts = self._addresses.iterations(op).terms[0][0].restarts
        from_index = restarts % modulus == 0 and op.lb.type == INDEX and pto.constant_of(op.step) is not None
        self._carried[loop] = self._carried.get(loop, False) or total or not from_index
        if total:
            self._wanted_after.add(loop)

    def create(self) -> None:
        for loop, carried in self._carried.items():
            op = loop.op
            assert isinstance(op, scf.ForOp)
            if carried and loop not in self._wanted_after:
                wanted = self._addresses.iterations(op, in_all=True)
                found = [a for a in op.body.block.args[1:] if a.type == INDEX and self._addresses.of(a) == wanted]
                self._counts.update((loop, argument) for argument in found)
        for loop, carried in self._carried.items():
            if loop not in self._counts:
                self._counts[loop] = self._thread(loop) if carried else self._from_index(loop)

    def slot(self, loop: Loop, modulus: int, ahead: int = 0, first: int = 0) -> SSAValue:
        """first + (trips + ahead) % modulus, at the start of the loop's body."""
        return self._rotated(self._counts[loop], modulus, ahead, first)

    def after(self, loop: Loop, modulus: int, ahead: int, first: int) -> SSAValue:
        """The same, straight after the outermost loop."""
        return self._rotated(loop.outermost.op.results[self._totals[loop]], modulus, ahead, first)

    def _rotated(self, count: SSAValue, modulus: int, ahead: int, first: int) -> SSAValue:
        ahead %= modulus
        name = f"{'slot' if count in self._counts.values() else 'end'}{modulus}"
        name += f"_ahead{ahead}" * bool(ahead)
        value = self._apply(arith.RemUIOp, self._apply(arith.AddiOp, count, ahead, ""), modulus, name)
        return self._apply(arith.AddiOp, value, first, f"{name}_from{first}")

    def _apply(self, kind: type[arith.AddiOp | arith.RemUIOp], value: SSAValue, operand: int, name: str) -> SSAValue:
        if not operand:
            return value
        if (kind, value, operand) not in self._computed:
            op, owner = kind(value, self.constant(operand)), value.owner
            Rewriter.insert_op(
                op, InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)
            )
            pto.set_name(op.result, name)
            self._computed[kind, value, operand] = op.result
        return self._computed[kind, value, operand]

    def _from_index(self, loop: Loop) -> SSAValue:
        op = loop.op
        assert isinstance(op, scf.ForOp)
        count: SSAValue = op.body.block.args[0]
        ops: list[Operation] = []
        if pto.constant_of(op.lb) != 0:
            ops.append(arith.SubiOp(count, op.lb))
        if pto.constant_of(op.step) != 1:
            ops.append(arith.DivUIOp(ops[-1] if ops else count, op.step))
        Rewriter.insert_op(ops, InsertPoint.at_start(op.body.block))
        if ops:
            pto.set_name(count := ops[-1].results[0], "trip")
        return count

    def _thread(self, loop: Loop) -> SSAValue:
        assert loop.inner.block is not None and loop.inner.block.last_op is not None
        step, nest = count_before(loop.inner.block.last_op, self.constant, "trip")
        node: Loop | Branch | None = loop
        for op in nest:
            assert node is not None
            node.op, node = op, node.body.owner
        self._totals[loop] = len(nest[-1].results) - 1
        return step.lhs


def nest_of(op: Operation) -> list[Operation]:
    """The ops around it up to the outermost loop, innermost first."""
    nest = []
    while around := op.parent_op():
        nest.append(op := around)
    while nest and not isinstance(nest[-1], scf.ForOp | scf.WhileOp):
        nest.pop()
    return nest


def count_before(anchor: Operation, constant: Constants, name: str) -> tuple[arith.AddiOp, list[Operation]]:
    """Hands a new counter through the nest around an op, and adds one to it just before that op.

    Gives that addition, and the ops that have replaced the nest. The last result of each is the count.
    """
    levels = list(zip(nest_of(anchor), blocks_around(anchor), strict=False))
    count, initial, at_start = constant(0), {}, {}
    for op, holder in reversed(levels):
        initial[op] = [] if isinstance(op, scf.IfOp) else [count]
        for region in op.regions:
            if not region.blocks:
                region.add_block(Block([scf.YieldOp()]))
            block = region.block
            at_start[block] = block.insert_arg(INDEX, len(block.args)) if initial[op] else count
            if initial[op]:
                pto.set_name(at_start[block], name)
        count = at_start[holder]
    Rewriter.insert_op(step := arith.AddiOp(count, constant(1)), InsertPoint.before(anchor))
    pto.set_name(count := step.result, f"next_{name}")
    nest = []
    for op, holder in levels:
        for block in (region.block for region in op.regions):
            assert block.last_op is not None
            block.last_op.operands = [*block.last_op.operands, count if block is holder else at_start[block]]
        nest.append(_with_another_result(op, initial[op]))
        pto.set_name(count := nest[-1].results[-1], f"{name}s")
    return step, nest


def _with_another_result(old: Operation, more_operands: list[SSAValue]) -> Operation:
    new = type(old).create(
        operands=[*old.operands, *more_operands],
        result_types=[*old.result_types, INDEX],
        attributes=old.attributes,
        properties=old.properties,
        location=old.location,
        regions=[old.detach_region(region) for region in list(old.regions)],
    )
    for before, after in zip(old.results, new.results, strict=False):
        pto.set_name(after, pto.name_of(before))
    Rewriter.replace_op(old, new, new.results[:-1])
    return new
