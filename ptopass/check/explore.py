"""Runs each kernel of a module on many inputs, and gathers what the runs show."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ptopass.check.equivalence import Behaviour, difference
from ptopass.check.findings import Finding, Kind
from ptopass.check.inputs import Inputs, inputs_around, varied_inputs
from ptopass.check.interpreter import Kernel, kernels_of
from ptopass.check.order import Order
from ptopass.check.spare import FlagUse, TracedOrder
from ptopass.check.trace import Run
from ptopass.dialects.pto import constant_of
from ptopass.target import Core


class Effort(NamedTuple):
    runs: int
    """Twice as many while some code has not been reached."""
    ops: int
    """No run starts after this many executed ops, but for the first few."""
    ops_per_run: int


THOROUGH = Effort(runs=30, ops=400_000, ops_per_run=600_000)
QUICK = Effort(runs=12, ops=40_000, ops_per_run=40_000)
_FIRST_FEW = 3
_AIMS, _SLICE = 8, 16


class Witness(NamedTuple):
    finding: Finding
    run: Run


@dataclass
class Verdict:
    """On one function and one core."""

    function: FuncOp
    core: Core | None
    witnesses: list[Witness] = field(default_factory=list)
    spare_flags: list[list[Operation]] = field(default_factory=list)
    runs: int = 0
    steps: int = 0
    values: dict[str, set[int | float]] = field(default_factory=dict)
    """Those that each argument took."""
    loads_scalars: bool = False
    stopped: Counter[str] = field(default_factory=Counter)
    unreached: list[Operation] = field(default_factory=list)
    """The first op of each region that no run entered."""
    compared: int = 0
    """On how many runs the dataflow was that of the original."""
    difference: str | None = None

    @property
    def is_clean(self) -> bool:
        return not self.faults and not self.difference

    @property
    def faults(self) -> list[Witness]:
        return [witness for witness in self.witnesses if witness.finding.kind is not Kind.EARLY_REUSE]


def check(module: ModuleOp, pinned: Mapping[str, int | float] = {}, effort: Effort = THOROUGH) -> list[Verdict]:
    """Judges the flags that are in the module. Tiles without an address count as lying apart."""
    return [explore(kernel, pinned, effort, find_spare=True) for kernel in kernels_of(module)]


def explore(kernel: Kernel, pinned: Mapping[str, int | float], effort: Effort, find_spare: bool = False) -> Verdict:
    verdict, use, executed = Verdict(kernel.function, kernel.core), FlagUse(), 0
    witnesses: dict[object, Witness] = {}
    for inputs in _inputs_for(kernel, effort.runs):
        run = kernel.run(inputs._replace(pinned=pinned), effort.ops_per_run)
        for finding in (TracedOrder(run, use) if find_spare else Order(run)).findings():
            step = finding.step or finding.earlier
            witnesses.setdefault((finding.kind, step and step.op, finding.source), Witness(finding, run))
        verdict.runs += 1
        verdict.steps += len(run.steps)
        verdict.loads_scalars |= bool(run.loaded)
        verdict.stopped.update([run.stopped] if run.stopped else [])
        for name, value in run.arguments.items():
            verdict.values.setdefault(name, set()).add(value)
        executed += run.executed
        is_only_run = not run.loaded and run.arguments.keys() <= pinned.keys()
        if is_only_run or (executed > effort.ops and verdict.runs >= _FIRST_FEW):
            break
    verdict.witnesses, verdict.unreached = list(witnesses.values()), kernel.unreached()
    # Code that no run reached may be what needs a flag.
    if not verdict.faults and not verdict.unreached and verdict.stopped.total() < verdict.runs:
        verdict.spare_flags = use.spare()
    return verdict


def check_against(
    module: ModuleOp, original: ModuleOp, pinned: Mapping[str, int | float] = {}, effort: Effort = THOROUGH
) -> list[Verdict]:
    """Judges a compiled module's flags, and compares its dataflow with that of what it was compiled from."""
    originals = {(kernel.function.sym_name, kernel.core): kernel for kernel in kernels_of(original)}
    verdicts = []
    for kernel in kernels_of(module):
        verdicts.append(verdict := explore(kernel, pinned, effort))
        source, executed = originals[kernel.function.sym_name, kernel.core], 0
        for inputs in islice(varied_inputs(), min(verdict.runs, QUICK.runs)):
            inputs = inputs._replace(pinned=pinned)
            before = Behaviour.of(source, inputs, effort.ops_per_run // 4)
            if before.is_defined:
                if text := difference(before, Behaviour.after(before, kernel, inputs)):
                    verdict.difference = text
                    break
                verdict.compared += 1
            executed += before.run.executed
            if executed > effort.ops // 8 and verdict.compared:
                break
    return verdicts


def _inputs_for(kernel: Kernel, runs: int) -> Iterator[Inputs]:
    yield from islice(varied_inputs(), runs)
    unreached = kernel.unreached()
    aimed = inputs_around([constant for op in unreached[:_AIMS] for constant in _deciding_constants(op)])
    yield from takewhile(lambda _: kernel.unreached(), islice(aimed, runs))


def _deciding_constants(op: Operation) -> list[int]:
    """The nearest ones that go into the condition or bounds of the region around the op."""
    parent = op.parent_op()
    values = list(parent.operands) if parent else []
    for value in islice(values, _SLICE):
        if isinstance(value.owner, Operation) and value.owner.name.startswith("arith."):
            values += value.owner.operands
    return [constant for value in values if (constant := constant_of(value)) is not None and constant > 1]
