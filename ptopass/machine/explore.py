"""Runs each kernel of a module on many inputs, and gathers what the runs show."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ptopass.dialects.pto import FlagOp, arch_of, effects_of, ops_in
from ptopass.machine.equivalence import Behaviour, difference
from ptopass.machine.findings import Finding, FindingKind
from ptopass.machine.input_search import inputs_for
from ptopass.machine.interpreter import Interpreter, interpreters_of
from ptopass.machine.races import MAX_FINDINGS, RaceDetector
from ptopass.machine.redundant import FlagUse, TracingRaceDetector
from ptopass.machine.trace import Run
from ptopass.target import Core


class Effort(NamedTuple):
    runs: int
    """Those on plain inputs; see `inputs_for`."""
    ops: int
    """No run starts after this many executed ops, but for the first few."""
    ops_per_run: int


THOROUGH = Effort(runs=30, ops=300_000, ops_per_run=600_000)
QUICK = Effort(runs=12, ops=40_000, ops_per_run=40_000)
_FIRST_FEW = 3


class Witness(NamedTuple):
    finding: Finding
    run: Run


@dataclass
class Verdict:
    """On one function and one core."""

    function: FuncOp
    core: Core | None
    witnesses: list[Witness] = field(default_factory=list)
    redundant_flags: list[list[Operation]] = field(default_factory=list)
    runs: int = 0
    instructions: int = 0
    values: dict[str, set[int | float]] = field(default_factory=dict)
    """Those that each argument took."""
    loads_scalars: bool = False
    stopped: Counter[str] = field(default_factory=Counter)
    unreached: list[Operation] = field(default_factory=list)
    """The first op of each region that no run entered."""
    short_loops: list[Operation] = field(default_factory=list)
    """Those whose trip count an input decides, and that never went round twice."""
    compared: int = 0
    """On how many runs the dataflow was that of the original."""
    difference: str | None = None

    @property
    def is_clean(self) -> bool:
        return not self.faults and not self.difference

    @property
    def faults(self) -> list[Witness]:
        return [witness for witness in self.witnesses if witness.finding.kind is not FindingKind.EARLY_REUSE]


def check(module: ModuleOp, pinned: Mapping[str, int | float] = {}, effort: Effort = THOROUGH) -> list[Verdict]:
    """Judges the flags that are in the module. Tiles without an address count as lying apart."""
    return [explore(kernel, pinned, effort, find_redundant=True) for kernel in interpreters_of(module)]


def explore(
    kernel: Interpreter, pinned: Mapping[str, int | float], effort: Effort, find_redundant: bool = False
) -> Verdict:
    verdict, use, executed = Verdict(kernel.function, kernel.core), FlagUse(), 0
    witnesses: dict[object, Witness] = {}
    sets = {op for op in ops_in(kernel.function) if isinstance(op, FlagOp) and op.sets} if find_redundant else set()
    for inputs in inputs_for(kernel, effort.runs):
        run = kernel.run(inputs._replace(pinned=pinned), effort.ops_per_run)
        may_have_redundant = not verdict.faults and not sets <= use.relied_on
        for finding in (TracingRaceDetector(run, use) if may_have_redundant else RaceDetector(run)).findings():
            instruction = finding.instruction or finding.earlier
            witnesses.setdefault((finding.kind, instruction and instruction.op, finding.source), Witness(finding, run))
        verdict.witnesses = list(witnesses.values())
        verdict.runs += 1
        verdict.instructions += len(run.instructions)
        verdict.loads_scalars |= bool(run.loaded)
        verdict.stopped.update([run.stopped] if run.stopped else [])
        for name, value in run.arguments.items():
            verdict.values.setdefault(name, set()).add(value)
        executed += run.executed
        is_only_run = not run.loaded and run.arguments.keys() <= pinned.keys()
        if is_only_run or len(verdict.faults) >= MAX_FINDINGS or (executed > effort.ops and verdict.runs >= _FIRST_FEW):
            break
    verdict.unreached = kernel.unreached()
    verdict.short_loops = kernel.short_loops(2) if verdict.runs > 1 else []
    # Code that no run reached may be what needs a flag.
    if not (verdict.faults or verdict.unreached or verdict.short_loops) and verdict.stopped.total() < verdict.runs:
        verdict.redundant_flags = use.redundant()
    return verdict


def check_against(
    module: ModuleOp, original: ModuleOp, pinned: Mapping[str, int | float] = {}, effort: Effort = THOROUGH
) -> list[Verdict]:
    """Judges a compiled module's flags, and compares its dataflow with that of what it was compiled from."""
    originals = {(kernel.function.sym_name, kernel.core): kernel for kernel in interpreters_of(original)}
    verdicts = []
    for kernel in interpreters_of(module):
        verdicts.append(verdict := explore(kernel, pinned, effort))
        verdict.unreached = [op for op in verdict.unreached if _has_work(op)]
        source, executed = originals[kernel.function.sym_name, kernel.core], 0
        for inputs in islice(inputs_for(source, QUICK.runs), min(verdict.runs, 2 * QUICK.runs)):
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


def _has_work(first: Operation) -> bool:
    """Whether its region is more than a guard that the compiler put around flags."""
    return any(effects_of(op, arch_of(first)) for op in (first.parent or first).walk())
