"""Compiles a kernel, and tests the result against the original."""

from collections.abc import Iterator
from traceback import extract_tb, format_exc
from typing import NamedTuple

from ptopass import pipeline
from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import FlagOp, ops_in
from ptopass.machine.equivalence import Behaviour, difference
from ptopass.machine.explore import Witness
from ptopass.machine.findings import FindingKind
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import Interpreter, interpreters_of
from ptopass.machine.races import RaceDetector
from ptopass.machine.trace import Run
from ptopass.options import Options, Sync
from ptopass.report.describe import describe

INVALID = "invalid input"
_INPUTS = (
    *(Inputs((value,)) for value in (1, 0, 3, 2)),
    Inputs((0, 1, 2, 3), 1),
    Inputs((0, 1, 4, 5), 2),
    Inputs((1, 2, 7, 18), 3),
)
_COMPARED_WITHOUT_O2 = (2, 4)
"""Placement and sync leave loops and branches alone, so a few inputs are enough for their dataflow."""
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


def options_for(text: str, optimize: int = 0) -> Options:
    return Options(level=3 if "level3" in text.partition("\n")[0] else 2, sync=Sync.INSERT, optimize=optimize)


def judge(text: str, options: Options) -> Failure | None:
    """What is wrong with the compiled kernel, if anything.

    It must be free of findings, and compute what the original does when its unplaced tiles all lie apart.
    """
    try:
        module = pipeline.load(text)
    except CompileError as error:
        return Failure(INVALID, str(error))
    compared = range(len(_INPUTS)) if options.optimize >= 2 else _COMPARED_WITHOUT_O2
    originals = [{n: Behaviour.of(kernel, _INPUTS[n], _OPS) for n in compared} for kernel in interpreters_of(module)]
    by_hand = {op for op in ops_in(module) if isinstance(op, FlagOp)}
    for run in (each.run for behaviours in originals for each in behaviours.values()) if by_hand else ():
        if finding := next((each for each in RaceDetector(run).findings() if each.kind in _OF_THE_INPUT), None):
            return Failure(INVALID, str(describe(Witness(finding, run)).error()))
    try:
        pipeline.lower(module, options)
    except CompileError as error:
        return Failure("refused", str(error))
    except Exception as error:
        return Failure(f"{type(error).__name__} in {extract_tb(error.__traceback__)[-1].name}", format_exc(-3))
    pairs = zip(interpreters_of(module), originals, strict=True)
    return next((failure for pair in pairs for failure in _failures(*pair, by_hand)), None)


def _failures(kernel: Interpreter, originals: dict[int, Behaviour], by_hand: set[FlagOp]) -> Iterator[Failure]:
    for number, inputs in enumerate(_INPUTS):
        original = originals.get(number)
        if original and original.is_defined:
            compiled = Behaviour.after(original, kernel, inputs)
            yield from _findings(compiled.run, by_hand)
            if text := difference(original, compiled):
                yield Failure("other result", text)
        else:
            yield from _findings(kernel.run(inputs, _OPS), by_hand)


def _findings(run: Run, by_hand: set[FlagOp]) -> Iterator[Failure]:
    """The compiler promises no early reuse, but cannot help it between two hand-written ops."""
    for finding in RaceDetector(run).findings():
        steps = (step for step in (finding.instruction, finding.earlier) if step)
        if finding.kind is not FindingKind.EARLY_REUSE or not all(step.op in by_hand for step in steps):
            yield Failure(finding.kind, str(describe(Witness(finding, run)).error()))
