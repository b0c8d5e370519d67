"""The checker as a library: `ptopass.check`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ptopass import api, pipeline
from ptopass.diagnostics import CompileError, Location, error_at
from ptopass.dialects.pto import PopOp, PushOp, arch_of, fifo_of
from ptopass.launch import bind
from ptopass.machine.block import BlockMachine, BlockRun, blocks_of
from ptopass.machine.explore import Verdict, check_against, faithful_runs
from ptopass.machine.interpreter import kernels_of
from ptopass.passes.fifos.checks import Fifos
from ptopass.passes.fifos.tiles import mismatch
from ptopass.report.describe import describe
from ptopass.report.hangs import hang_error
from ptopass.report.verdicts import as_json, as_text, difference_text, is_clean, refusal_error
from ptopass.syntax import print_ir


class Fault(NamedTuple):
    """`str()` gives the whole report, as the command line prints it."""

    kind: str
    """`race`, `hang`, `out of range`, `between cores`, `other result` or `assertion`."""
    error: CompileError

    @property
    def message(self) -> str:
        return self.error.message

    @property
    def location(self) -> Location | None:
        return self.error.location

    def __str__(self) -> str:
        return str(self.error)


@dataclass(frozen=True)
class CheckResult:
    """`str()` gives the report of `ptopass check`."""

    verdicts: Sequence[Verdict] = field(repr=False)
    between_cores: Sequence[CompileError] = field(repr=False)

    @property
    def ok(self) -> bool:
        return is_clean(self.verdicts, self.between_cores)

    @property
    def findings(self) -> list[Fault]:
        described = [describe(witness) for verdict in self.verdicts for witness in verdict.faults]
        changed = [verdict for verdict in self.verdicts if verdict.difference]
        return [
            *(Fault(str(each.kind), each.error()) for each in described),
            *(Fault("other result", error_at(each.function, difference_text(each))) for each in changed),
            *(Fault("assertion", error) for error in map(refusal_error, self.verdicts) if error),
            *(Fault("between cores", error) for error in self.between_cores),
        ]

    def json(self) -> dict[str, Any]:
        return as_json(self.verdicts, self.between_cores)

    def __str__(self) -> str:
        return as_text(self.verdicts, self.between_cores)


def check(
    kernel: str | ModuleOp, args: Mapping[str, Any] = {}, *, blocks: int | None = None, **options: Any
) -> CheckResult:
    """Compile a kernel, and look for races and hangs in the result and for changes to its dataflow.

    `args` pins scalars by their names, and the others take many values; arrays are accepted and not looked at. The
    other keywords are those of `compile`. A kernel that cannot be compiled is a `CompileError`.
    """
    module = api.compile(kernel, **{**options, "check": False}).module
    pinned, _ = bind(kernels_of(module), args, blocks)
    if options.get("passes"):  # They may change what the kernel computes.
        original = module
    else:
        original = pipeline.load(kernel if isinstance(kernel, str) else print_ir(kernel), arch=arch_of(module))
    return CheckResult(check_against(module, original, pinned), list(faults_between_cores(module, pinned)))


def faults_between_cores(module: ModuleOp, pinned: Mapping[str, int | float]) -> Iterator[CompileError]:
    """One that is certain on every input, or else the first that the runs of each block show."""
    if error := next(Fifos(module, stubs_count=True).errors(), None):
        yield error
        return
    for block in blocks_of(module):
        if len(block.cores) > 1 and (error := next(_witnessed(block, pinned), None)):
            yield error


def _witnessed(block: BlockMachine, pinned: Mapping[str, int | float]) -> Iterator[CompileError]:
    for _, run in faithful_runs(block, pinned):
        yield from filter(None, (mismatch(push, pop, fifo_of(push)) for push, pop in _handovers(run)))
        if run.hang:
            yield hang_error(run)


def _handovers(block: BlockRun) -> dict[tuple[PushOp, PopOp], None]:
    pairs = (
        (block.sender(message), run.instructions[number].op)
        for run in block.runs
        for number, messages in run.received.items()
        for message in messages
    )
    return {(push, pop): None for push, pop in pairs if isinstance(push, PushOp) and isinstance(pop, PopOp)}
