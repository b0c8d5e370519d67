"""Compiles a kernel, and tests the result against the original."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from traceback import extract_tb, format_exc
from typing import NamedTuple

from writer import PINNED
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ptopass import pipeline
from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import FlagOp, ops_in
from ptopass.machine.equivalence import Behaviour, difference
from ptopass.machine.explore import Witness
from ptopass.machine.findings import FindingKind
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import Interpreter, interpreters_of
from ptopass.machine.races import RaceDetector
from ptopass.machine.trace import Run, Work
from ptopass.machine.wording import inputs_text, line_of
from ptopass.options import Options, Sync
from ptopass.passes.check_accesses import check_accesses
from ptopass.passes.check_fifos import CheckFifos
from ptopass.passes.verify import Verify
from ptopass.report.describe import describe
from ptopass.syntax import parse, print_ir

INVALID, REFUSED = "invalid input", "refused"
_INPUTS = (
    *(Inputs((value,)) for value in (1, 0, 3, 2)),
    Inputs((0, 1, 2, 3), 1),
    Inputs((0, 1, 4, 5), 2),
    Inputs((1, 2, 7, 18), 3),
)
_COMPARED_WITHOUT_O2 = (2, 4)
"""Placement and sync leave loops and branches alone, so a few inputs are enough for their dataflow."""
_SAME_TENSORS = (Inputs((3,), 1, {"a": 0, "out": 0}), Inputs((1, 2, 4), 1, {"b": 0, "work": 0, "out": 0}))
_OPS = 4_000
_OF_THE_INPUT = (
    FindingKind.HANG,
    FindingKind.DOUBLE_SET,
    FindingKind.LEFT_SET,
    FindingKind.ILLEGAL,
    FindingKind.LIBRARY_CLASH,
    FindingKind.OUT_OF_RANGE,
)


class Failure(NamedTuple):
    kind: str
    text: str

    @property
    def summary(self) -> str:
        line = self.text.splitlines()[-1 if self.text.startswith("Traceback") else 0]
        return f"{self.kind}: {line.rpartition('error: ')[2].removeprefix(f'{self.kind}: ')}"


def options_for(text: str, optimize: int = 0) -> Options:
    return Options(level=3 if "level3" in text.partition("\n")[0] else 2, sync=Sync.INSERT, optimize=optimize)


def judge(text: str, options: Options, rereads: bool = False) -> Failure | None:
    """What is wrong with the compiled kernel, if anything.

    It must be free of findings, and compute what the original does when its unplaced tiles all lie apart. With
    `rereads`, the IR after each pass must read back too.
    """
    return first_failure(text, _failures(text, options, rereads))


def first_failure(text: str, failures: Iterator[Failure]) -> Failure | None:
    """Few inputs are invalid, so only those that fail are checked."""
    failure = _first(failures)
    return failure and (refusal_of(text) or failure)


def refusal_of(text: str) -> Failure | None:
    return _first(_invalidity(text))


def _first(failures: Iterator[Failure]) -> Failure | None:
    """A refusal or a crash is one too."""
    try:
        return next(failures, None)
    except CompileError as error:
        return Failure(REFUSED, str(error))
    except Exception as error:
        return Failure(f"{type(error).__name__} in {extract_tb(error.__traceback__)[-1].name}", format_exc(-3))


def _invalidity(text: str) -> Iterator[Failure]:
    try:
        module = pipeline.load(text)
        CheckFifos().apply(Context(), module)
        check_accesses(module)
    except CompileError as error:
        yield Failure(INVALID, str(error))


def _failures(text: str, options: Options, rereads: bool) -> Iterator[Failure]:
    module = pipeline.load(text)
    optimized, kernel = options.optimize >= 2, _kernel(module)
    compared = [*_INPUTS, *_SAME_TENSORS] if optimized else [_INPUTS[number] for number in _COMPARED_WITHOUT_O2]
    originals = {inputs[:2]: Behaviour.of(kernel, inputs, _OPS) for inputs in compared}
    if by_hand := lines_of_flags(module):
        yield from (fault for each in originals.values() for fault in faults_of_input(each.run))
    unread: list[Failure] = []
    lowered = pipeline.lower(module, options, partial(_rereading, unread, set()) if rereads else pipeline.unobserved)
    yield from unread
    kernel, pinned = _kernel(module), {n for n, line in enumerate(text.splitlines(), 1) if line.endswith(PINNED)}
    for inputs in _INPUTS:
        yield from _on_input(kernel, inputs, originals.get(inputs[:2]), by_hand, pinned)
    for inputs in _SAME_TENSORS if optimized else ():
        if failure := next(_on_input(kernel, inputs, originals[inputs[:2]], by_hand, pinned), None):
            pipeline.lower(default := pipeline.load(text), replace(options, optimize=0))
            # With its dataflow, so that it reads the same scalars.
            if not any(findings(Behaviour.of(_kernel(default), inputs, _OPS).run, by_hand)):
                yield Failure(f"{failure.kind} in one tensor", failure.text)
    pipeline.emit(module, options, lowered)


def lines_of_flags(module: ModuleOp) -> set[int]:
    return {line_of(op) for op in ops_in(module) if isinstance(op, FlagOp)}


def faults_of_input(run: Run) -> Iterator[Failure]:
    """What is wrong with its hand-written flags, and no inserted one could mend."""
    for finding in RaceDetector(run).findings():
        if finding.kind in _OF_THE_INPUT:
            yield Failure(INVALID, str(describe(Witness(finding, run)).error()))


def _kernel(module: ModuleOp) -> Interpreter:
    return next(interpreters_of(module))


@contextmanager
def _rereading(failures: list[Failure], seen: set[str], name: str, module: ModuleOp) -> Iterator[None]:
    yield
    if (text := print_ir(module)) not in seen:
        seen.add(text)
        try:
            Verify().apply(Context(), parse(text))
        except CompileError as error:
            failures.append(Failure(f"unreadable after {name}", str(error)))


def _on_input(
    kernel: Interpreter, inputs: Inputs, original: Behaviour | None, by_hand: set[int], pinned: set[int]
) -> Iterator[Failure]:
    if not original or not original.is_defined:
        yield from findings(kernel.run(inputs, _OPS), by_hand)
        return
    compiled = Behaviour.after(original, kernel, inputs)
    yield from findings(compiled.run, by_hand)
    if text := difference(original, compiled):
        yield Failure("other result", text)
    if pinned and _work_at(pinned, original.run) != _work_at(pinned, compiled.run):
        yield Failure("pinned op moved", f"with {inputs_text(original.run)}, the pinned lines run otherwise")


def _work_at(lines: set[int], run: Run) -> list[int]:
    return [line for each in run.instructions if type(each) is Work and (line := line_of(each.op)) in lines]


def findings(run: Run, by_hand: set[int]) -> Iterator[Failure]:
    """The compiler promises no early reuse, but cannot help it between two hand-written ops."""
    for finding in RaceDetector(run).findings():
        ops = (each.op for each in (finding.instruction, finding.earlier) if each)
        if finding.kind is not FindingKind.EARLY_REUSE or not all(line_of(op) in by_hand for op in ops):
            yield Failure(finding.kind, str(describe(Witness(finding, run)).error()))
