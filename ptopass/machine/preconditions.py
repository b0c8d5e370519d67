"""Finds an assertion that would exclude the input on which a kernel fails, and would leave it inputs that work.

A loop `scf.for %k = %c0 to %K step %c512` that hangs for K = 408 is run on 512, 1024, 1536 and 2048. If those are
clean, the answer is `K % 512 == 0`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from ptopass.dialects.pto import constant_of, ops_in
from ptopass.machine.descriptors import argument_name
from ptopass.machine.inputs import place_of

_DIVISIONS = ("arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv")
_MAX_ARGUMENTS, _MAX_UNITS = 6, 6


class Precondition(NamedTuple):
    name: str
    type: Attribute
    relation: str
    """`%` for a multiple of the bound, or `>=` or `<=`."""
    bound: int

    def __str__(self) -> str:
        return f"{self.name} {self.relation} {self.bound}" + " == 0" * (self.relation == "%")

    def samples(self) -> list[int]:
        """Some values that meet it."""
        if self.relation == "%":
            return [self.bound * times for times in (1, 2, 3, 4)]
        near = (self.bound, self.bound - 1, self.bound // 2) if self.relation == "<=" else ()
        return [value for value in near if value > 0] or [
            self.bound,
            self.bound + 1,
            self.bound + 2,
            4 * self.bound + 1,
        ]


def excluding(
    function: FuncOp, arguments: Mapping[str, int | float], is_clean: Callable[[dict[str, int | float]], bool]
) -> Precondition | None:
    """The first on one of the failing arguments whose samples are all clean."""
    for candidate in _candidates(function, arguments):
        if all(is_clean({**arguments, candidate.name: value}) for value in candidate.samples()):
            return candidate
    return None


def _candidates(function: FuncOp, arguments: Mapping[str, int | float]) -> Iterator[Precondition]:
    types = {argument_name(argument): argument.type for argument in function.args}
    values = [
        (name, int(value))
        for name, value in arguments.items()
        if isinstance(types.get(name), IndexType | IntegerType) and str(types[name]) != "i1" and not place_of(name)
    ][:_MAX_ARGUMENTS]
    units = _units(function)
    for name, value in values:
        if value == 0:
            yield Precondition(name, types[name], ">=", 1)
    for name, value in values:
        yield from (Precondition(name, types[name], "%", unit) for unit in units if value % unit)
    for name, value in values:
        yield from (Precondition(name, types[name], ">=", bound) for bound in (value + 1, *units) if bound > value)
        if value > 1:
            yield Precondition(name, types[name], "<=", value - 1)


def _units(function: FuncOp) -> list[int]:
    """The constants that it steps or divides by, smallest first."""
    found = set()
    for op in ops_in(function):
        if isinstance(op, scf.ForOp) or op.name.startswith(_DIVISIONS):
            found.add(constant_of(op.step if isinstance(op, scf.ForOp) else op.operands[1]) or 0)
    return sorted(unit for unit in found if unit > 1)[-_MAX_UNITS:]
