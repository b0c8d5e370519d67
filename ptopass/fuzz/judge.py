"""Compiles a kernel, and tests the result against the original."""

from collections.abc import Sequence
from dataclasses import replace
from traceback import extract_tb, format_exc
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ptopass import pipeline
from ptopass.check.describe import describe
from ptopass.check.equivalence import Behaviour, difference
from ptopass.check.explore import Witness
from ptopass.check.findings import Kind
from ptopass.check.inputs import Inputs
from ptopass.check.interpreter import kernels_of
from ptopass.check.order import Order
from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import FlagOp
from ptopass.options import Options, Sync

INPUTS = (Inputs((1,)), Inputs((0,)), Inputs((2,)), Inputs((3,)), Inputs((0, 1, 2, 3), 1), Inputs((0, 1, 4, 5), 2))
_LONG = Inputs((1, 2, 7, 18), 3)
_OPS, _OPS_OF_LONG_RUN = 20_000, 3_000
_OF_THE_INPUT = (Kind.HANG, Kind.DOUBLE_SET, Kind.LEFT_SET, Kind.ILLEGAL, Kind.LIBRARY_CLASH, Kind.OUT_OF_RANGE)


class Failure(NamedTuple):
    kind: str
    text: str


def options_for(text: str) -> Options:
    return Options(level=3 if "level3" in text.partition("\n")[0] else 2, sync=Sync.INSERT)


def judge(text: str, optimize: int = 0, inputs: Sequence[Inputs] = (*INPUTS, _LONG)) -> Failure | None:
    """What is wrong with the compiled kernel, if anything.

    It must be free of findings, and compute what the original does when its unplaced tiles all lie apart.
    """
    try:
        module = pipeline.load(text)
    except CompileError as error:
        return Failure("invalid input", str(error))
    limits = [_OPS_OF_LONG_RUN if each is _LONG else _OPS for each in inputs]
    originals = [[Behaviour.of(k, *each) for each in zip(inputs, limits, strict=True)] for k in kernels_of(module)]
    by_hand = {op for op in module.walk() if isinstance(op, FlagOp)}
    for original in (behaviour for behaviours in originals for behaviour in behaviours) if by_hand else ():
        if finding := next((each for each in Order(original.run).findings() if each.kind in _OF_THE_INPUT), None):
            return Failure("invalid input", str(describe(Witness(finding, original.run)).error()))
    try:
        pipeline.lower(module, replace(options_for(text), optimize=optimize))
    except CompileError as error:
        return Failure("refused", str(error))
    except Exception as error:
        return Failure(f"{type(error).__name__} in {extract_tb(error.__traceback__)[-1].name}", format_exc(-3))
    return _compare(module, originals, inputs, by_hand)


def _compare(
    module: ModuleOp, originals: list[list[Behaviour]], inputs: Sequence[Inputs], by_hand: set[FlagOp]
) -> Failure | None:
    for kernel, behaviours in zip(kernels_of(module), originals, strict=True):
        for each, original in zip(inputs, behaviours, strict=True):
            if original.run.stopped:
                continue
            compiled = Behaviour.after(original, kernel, each)
            for finding in Order(compiled.run).findings():
                steps = (step for step in (finding.step, finding.earlier) if step)
                if finding.kind is not Kind.EARLY_REUSE or not all(step.op in by_hand for step in steps):
                    return Failure(finding.kind, str(describe(Witness(finding, compiled.run)).error()))
            if text := difference(original, compiled):
                return Failure("other result", text)
    return None
