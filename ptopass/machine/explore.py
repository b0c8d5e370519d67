"""Runs each kernel of a module on many inputs, and gathers what the runs show."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ptopass.dialects.pto import AssertOp, FlagOp, arch_of, effects_of, ops_in
from ptopass.machine.block import BlockMachine, BlockRun
from ptopass.machine.equivalence import Behaviour, difference
from ptopass.machine.findings import Finding, FindingKind
from ptopass.machine.input_search import pins_failing, runs_of
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import TOO_LONG, Interpreter, interpreters_of
from ptopass.machine.preconditions import Precondition, excluding
from ptopass.machine.races import MAX_FINDINGS, RaceDetector
from ptopass.machine.redundant import FlagUse, TracingRaceDetector
from ptopass.machine.trace import Run, Work
from ptopass.target import Core


class Effort(NamedTuple):
    runs: int
    """Those on plain inputs; see `inputs_for`."""
    ops: int
    """No run starts after this many executed ops, but for the first few."""
    ops_per_run: int


THOROUGH = Effort(runs=30, ops=300_000, ops_per_run=600_000)
QUICK = Effort(runs=12, ops=40_000, ops_per_run=40_000)
_FIRST_FEW, _FAULTS_EXCLUDED = 3, 3


class Witness(NamedTuple):
    finding: Finding
    run: Run
    precondition: Precondition | None = None
    """One that excludes its inputs, and under which some runs were clean."""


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
    same_tensors: Mapping[str, str] = field(default_factory=dict)
    excluded: int = 0
    """The runs that failed an assertion."""
    refusal: tuple[Operation, Mapping[str, int | float]] | None = None
    """If no run passed, an assertion that the pinned arguments fail, and those."""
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
        return not (self.faults or self.difference or self.refusal)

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
    inputs_of: dict[object, Inputs] = {}
    sets = {op for op in ops_in(kernel.function) if isinstance(op, FlagOp) and op.sets} if find_redundant else set()
    for inputs, run in runs_of(kernel, pinned, effort.runs, effort.ops_per_run):
        may_have_redundant = not verdict.faults and not sets <= use.relied_on
        detector = TracingRaceDetector(run, use) if may_have_redundant else RaceDetector(run)
        for finding in () if run.failed_assertion else detector.findings():
            instruction = finding.instruction or finding.earlier
            key: object = (finding.kind, instruction and instruction.op, finding.source)
            witnesses.setdefault(key, Witness(finding, run))
            inputs_of.setdefault(key, inputs)
        verdict.witnesses = list(witnesses.values())
        verdict.runs += 1
        verdict.same_tensors = run.same_tensors
        verdict.excluded += run.failed_assertion is not None
        if run.failed_assertion and (pins := _failing(run, pinned)):
            verdict.refusal = run.failed_assertion, pins
        verdict.instructions += len(run.instructions)
        verdict.loads_scalars |= bool(run.loaded)
        verdict.stopped.update([run.stopped] if run.stopped else [])
        for name, value in run.arguments.items():
            verdict.values.setdefault(name, set()).add(value)
        executed += run.executed
        is_only_run = BlockRun([run]).is_decided_by(pinned)
        if is_only_run or len(verdict.faults) >= MAX_FINDINGS or (executed > effort.ops and verdict.runs >= _FIRST_FEW):
            break
    verdict.refusal = verdict.refusal if verdict.excluded == verdict.runs else None
    verdict.unreached = kernel.unreached()
    verdict.short_loops = kernel.short_loops(2) if verdict.runs > 1 else []
    # Code that no run reached may be what needs a flag.
    if not (verdict.faults or verdict.unreached or verdict.short_loops) and verdict.stopped.total() < verdict.runs:
        verdict.redundant_flags = use.redundant()
    faults = [key for key, witness in witnesses.items() if _depends_on_inputs(witness.finding)]
    for key in faults[:_FAULTS_EXCLUDED] if verdict.runs > 1 else ():
        witnesses[key] = witnesses[key]._replace(precondition=_excluding(kernel, inputs_of[key], witnesses[key].run))
    verdict.witnesses = list(witnesses.values())
    return verdict


def _failing(run: Run, pinned: Mapping[str, int | float]) -> Mapping[str, int | float]:
    """The pinned arguments that are to blame for its failed assertion."""
    assert run.failed_assertion
    return pins_failing(run.failed_assertion, pinned) or (
        run.arguments if BlockRun([run]).is_decided_by(pinned) else {}
    )


def _depends_on_inputs(finding: Finding) -> bool:
    """Whether it is a fault that an assertion may exclude. A store that is in flight at the return is not."""
    return finding.instruction is not None and finding.kind is not FindingKind.EARLY_REUSE


def _excluding(kernel: Interpreter, inputs: Inputs, failing: Run) -> Precondition | None:
    def is_clean(arguments: Mapping[str, int | float]) -> bool:
        run = kernel.run(inputs._replace(pinned={**inputs.pinned, **arguments}), QUICK.ops_per_run)
        did_work = any(type(each) is Work for each in run.instructions)
        return (
            run.stopped in ("", TOO_LONG)
            and did_work
            and not any(map(_depends_on_inputs, RaceDetector(run).findings()))
        )

    return excluding(kernel.function, failing.arguments, is_clean)


def faithful_runs(block: BlockMachine, pinned: Mapping[str, int | float]) -> Iterator[tuple[Inputs, BlockRun]]:
    """Runs of all its cores together, on inputs that pass their assertions and on which they agree."""
    executed = 0
    for count, (inputs, run) in enumerate(runs_of(block, pinned, QUICK.runs, QUICK.ops_per_run), 1):
        if not run.failed_assertion and block.is_faithful(run, pinned):
            yield inputs, run
        executed += run.executed
        if run.is_decided_by(pinned) or (executed > THOROUGH.ops and count >= _FIRST_FEW):
            return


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
        # Plain runs are needed only to get past assertions, which mostly come first.
        limit = QUICK.ops_per_run if any(isinstance(op, AssertOp) for op in ops_in(source.function)) else 0
        for inputs, _ in islice(runs_of(source, pinned, QUICK.runs, limit), min(verdict.runs, 2 * QUICK.runs)):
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
