"""Chooses inputs by what the runs so far have left out.

The first runs give every argument a small value. A loop `scf.for %i = %c0 to %n step %c512` then never repeats, so
multiples of its 512 are tried: n = 1024, 1536 and so on. If the branch on `%n == 1000` is still not taken after the
plain runs, 1000, 1001 and 999 follow.
"""

from collections.abc import Iterable, Iterator
from itertools import cycle, islice, takewhile

from xdsl.ir import Operation

from ptopass.dialects.pto import constant_of
from ptopass.machine.inputs import Inputs, varied_inputs
from ptopass.machine.interpreter import Interpreter

_PLAIN_RUNS = 4
_BRANCHES, _UNITS, _SLICE = 8, 3, 16


def inputs_for(kernel: Interpreter, runs: int) -> Iterator[Inputs]:
    """That many plain ones, more for loops that count in large steps, and up to as many again for unreached code."""
    plain = varied_inputs()
    yield from islice(plain, _PLAIN_RUNS)
    for seed, unit in enumerate(_loop_units(kernel)):
        yield from (Inputs((unit * iterations,)) for iterations in (2, 3, 4, 5, 17))
        yield from (Inputs((unit * iterations, 0, 1), seed * 8 + iterations) for iterations in (3, 4, 6))
    yield from islice(plain, runs - _PLAIN_RUNS)
    turning = _around(_deciding_constants(op.parent_op() for op in kernel.unreached()[:_BRANCHES]))
    yield from takewhile(lambda _: kernel.unreached(), islice(turning, runs))


def _loop_units(kernel: Interpreter) -> list[int]:
    """By how much an input may have to grow for a loop to go round once more."""
    return _deciding_constants(kernel.short_loops(3))[:_UNITS]


def _around(constants: list[int]) -> Iterator[Inputs]:
    near = list(dict.fromkeys(constant + offset for offset in (0, 1, -1) for constant in constants))
    for seed, value in enumerate(cycle(near or (2, 16, 256, 4096))):
        if seed < len(near):
            yield Inputs((value,))
        yield Inputs((value, seed % 2, *(near if seed % 3 == 2 else ())), seed)


def _deciding_constants(ops: Iterable[Operation | None]) -> list[int]:
    """The nearest ones that go into the condition or the bounds of each."""
    found: list[int | None] = []
    for op in filter(None, ops):
        values = list(op.operands)
        if op.name == "scf.while":
            values += [
                value for region in op.regions for last in [region.block.last_op] if last for value in last.operands
            ]
        for value in islice(values, _SLICE):
            if isinstance(value.owner, Operation) and value.owner.name.startswith("arith."):
                values += value.owner.operands
        found += (constant_of(value) for value in values)
    return [constant for constant in dict.fromkeys(found) if constant and constant > 1]
