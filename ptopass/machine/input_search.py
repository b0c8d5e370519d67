"""Chooses inputs by what the runs so far have left out.

The first runs give every argument a small value. A loop `scf.for %i = %c0 to %n step %c512` then never repeats, so
multiples of its 512 are tried: n = 1024, 1536 and so on. If the branch on `%n == 1000` is still not taken after the
plain runs, 1000, 1001 and 999 follow. Inputs that fail a `pto.assert` are changed until they pass it: K = 3 becomes
1536 if K must be a multiple of 512.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle, islice, takewhile
from typing import Any, Protocol, TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ptopass.dialects.pto import constant_of
from ptopass.machine.descriptors import argument_name
from ptopass.machine.inputs import BLOCKS, Inputs, place_of, varied_inputs
from ptopass.machine.scalars import function_for

_PLAIN_RUNS = 4
_BRANCHES, _UNITS, _SLICE = 8, 3, 16
_REPAIRS, _RUNS_TO_REPAIR, _SMALL = 16, 200, 17


class Ending(Protocol):
    """The run of a core or of a block."""

    @property
    def failed_assertion(self) -> Operation | None: ...
    @property
    def arguments(self) -> Mapping[str, int | float]: ...


R = TypeVar("R", bound=Ending, covariant=True)


class Runnable(Protocol[R]):
    """A core or a block."""

    def run(self, inputs: Inputs, limit: int) -> R: ...
    def unreached(self) -> list[Operation]: ...
    def short_loops(self, trip_count: int) -> list[Operation]: ...


def runs_of(
    kernel: Runnable[R], pinned: Mapping[str, int | float], runs: int, limit: int
) -> Iterator[tuple[Inputs, R]]:
    """On each of `inputs_for`, with the arguments that are not pinned changed to pass the kernel's assertions."""
    for inputs in inputs_for(kernel, runs):
        inputs = inputs._replace(pinned=pinned)
        run, failed, budget = kernel.run(inputs, limit), list[Operation](), _RUNS_TO_REPAIR
        while (assertion := run.failed_assertion) and len(failed) < _REPAIRS:
            failed.append(assertion)
            for name, value in islice(_repairs(assertion, run.arguments, pinned), max(budget, 0)):
                changed, budget = inputs._replace(pinned={**inputs.pinned, name: value}), budget - 1
                if (attempt := kernel.run(changed, limit)).failed_assertion not in failed:
                    inputs, run = changed, attempt
                    break
            else:
                break
        yield inputs, run


def pins_failing(assertion: Operation, pinned: Mapping[str, int | float]) -> dict[str, int | float]:
    """The pinned scalars that its condition follows from. Empty if anything else goes into it."""
    found, values = {}, [*assertion.operands]
    for value in values:
        if isinstance(owner := value.owner, Operation):
            name = BLOCKS if owner.name == "pto.get_block_num" else ""
            if owner.name == "arith.constant" or function_for(owner):
                values += (operand for operand in owner.operands if operand not in values)
                continue
        else:
            name = argument_name(value) if isinstance(value, BlockArgument) and _is_kernels(value) else ""
        if (key := name if name in pinned else place_of(name)) not in pinned:
            return {}
        found[key] = pinned[key]
    return found


def _is_kernels(argument: BlockArgument[Any]) -> bool:
    return isinstance(argument.block.parent_op(), FuncOp)


def _repairs(
    assertion: Operation, arguments: Mapping[str, int | float], pinned: Mapping[str, int | float]
) -> Iterator[tuple[str, int]]:
    """Other values for each argument in the condition. Small values scale, so that they still vary the trip counts."""
    names = (argument_name(value) for value in _slice(assertion) if isinstance(value, BlockArgument))
    free = [name for name in dict.fromkeys(names) if isinstance(arguments.get(name), int) and name not in pinned]
    for name in free:
        value = int(arguments[name])
        units = [*_deciding_constants([assertion]), *(int(arguments[other]) for other in free if other != name), 1]
        multiples = [max(value, 1) * unit if value <= _SMALL else -(-value // unit) * unit for unit in units if unit]
        near = [unit + offset for offset in (value, 0, 1, -1) for unit in units]
        yield from ((name, other) for other in dict.fromkeys([*multiples, *near]) if other != value)


def inputs_for(kernel: Runnable[Ending], runs: int) -> Iterator[Inputs]:
    """That many plain ones, more for loops that count in large steps, and up to as many again for unreached code."""
    plain = varied_inputs()
    yield from islice(plain, _PLAIN_RUNS)
    for seed, unit in enumerate(_loop_units(kernel)):
        yield from (Inputs((unit * iterations,)) for iterations in (2, 3, 4, 5, 17))
        yield from (Inputs((unit * iterations, 0, 1), seed * 8 + iterations) for iterations in (3, 4, 6))
    yield from islice(plain, runs - _PLAIN_RUNS)
    turning = _around(_deciding_constants(op.parent_op() for op in kernel.unreached()[:_BRANCHES]))
    yield from takewhile(lambda _: kernel.unreached(), islice(turning, runs))


def _loop_units(kernel: Runnable[Ending]) -> list[int]:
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
    found = (constant_of(value) for op in filter(None, ops) for value in _slice(op))
    return [constant for constant in dict.fromkeys(found) if constant and constant > 1]


def _slice(op: Operation) -> list[SSAValue]:
    """The nearest values that go into its operands."""
    values = list(op.operands)
    if op.name == "scf.while":
        values += [value for region in op.regions for last in [region.block.last_op] if last for value in last.operands]
    for value in islice(values, _SLICE):
        if isinstance(value.owner, Operation) and value.owner.name.startswith("arith."):
            values += value.owner.operands
    return values
