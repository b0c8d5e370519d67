"""Says what the checker found and what it explored, to people and to tools."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from xdsl.ir import Operation

from ptopass.diagnostics import CompileError, Note, error_at, listed, location_of
from ptopass.dialects.pto import AssertOp, FlagOp
from ptopass.machine.explore import Verdict
from ptopass.machine.findings import FindingKind
from ptopass.machine.inputs import BLOCKS
from ptopass.machine.races import MAX_FINDINGS
from ptopass.machine.wording import line_of
from ptopass.report.describe import describe, place_json

_FAULTS_SHOWN, _NOTES_SHOWN, _LINES_SHOWN = 10, 3, 6


def is_clean(verdicts: Sequence[Verdict], fifo_errors: Sequence[CompileError]) -> bool:
    return not fifo_errors and all(verdict.is_clean for verdict in verdicts)


def as_text(verdicts: Sequence[Verdict], fifo_errors: Sequence[CompileError]) -> str:
    lines = [line for verdict in verdicts for line in _lines(verdict)]
    return "".join(f"{line}\n" for line in [*lines, *fifo_errors])


def as_json(verdicts: Sequence[Verdict], fifo_errors: Sequence[CompileError]) -> dict[str, Any]:
    return {
        "ok": is_clean(verdicts, fifo_errors),
        "functions": [_json(verdict) for verdict in verdicts],
        "fifo_faults": [_said(error) | {"notes": [_said(note) for note in error.notes]} for error in fifo_errors],
    }


def _said(remark: CompileError | Note) -> dict[str, Any]:
    return {"message": remark.message, "line": remark.location and remark.location.line}


def _json(verdict: Verdict) -> dict[str, Any]:
    return {
        "name": verdict.function.sym_name.data,
        "core": verdict.core,
        "faults": [describe(witness).json() for witness in verdict.faults],
        "notes": [describe(w).json() for w in verdict.witnesses if w.finding.kind is FindingKind.EARLY_REUSE],
        "unneeded_flags": [[place_json(op) for op in group] for group in verdict.redundant_flags],
        "other_result": verdict.difference,
        "failed_assertion": _said(refusal) if (refusal := refusal_error(verdict)) else None,
        "explored": {
            "runs": verdict.runs,
            "instructions": verdict.instructions,
            "arguments": {name: sorted(values) for name, values in verdict.values.items()},
            "same_tensors": verdict.same_tensors,
            "loaded_scalars": verdict.loads_scalars,
            "stopped": dict(verdict.stopped),
            "unreached": [place_json(op) for op in verdict.unreached],
            "loops_not_repeated": [place_json(op) for op in verdict.short_loops],
        },
    }


def _lines(verdict: Verdict) -> Iterator[str]:
    name, faults = f"@{verdict.function.sym_name.data}", verdict.faults
    for witness in faults[:_FAULTS_SHOWN]:
        yield f"{describe(witness).error()}\n"
    early = [witness for witness in verdict.witnesses if witness.finding.kind is FindingKind.EARLY_REUSE and not faults]
    for note in map(describe, early[:_NOTES_SHOWN]):
        yield f"{location_of(note.op)}: note: {note.kind}: {note.message}"
    if len(early) > _NOTES_SHOWN:
        yield f"note: early reuse also at {_lines_text([describe(witness).op for witness in early[_NOTES_SHOWN:]])}"
    if early:
        yield "note: early reuse is no fault: ptoas's output has it too, and the chip's manual leaves it open"
    for group in verdict.redundant_flags:
        first = group[0]
        assert isinstance(first, FlagOp)
        flag = f"the {first.source.name}->{first.sink.name} flag at {_lines_text(group)}"
        yield f"{location_of(first)}: note: nothing on these runs needs {flag}"
    if verdict.difference:
        yield f"{location_of(verdict.function)}: error: {difference_text(verdict)}"
    if refusal := refusal_error(verdict):
        yield str(refusal)
        return
    if faults:
        outcome = (
            "at least " * (len(faults) >= MAX_FINDINGS)
            + _counted(len(faults), "fault")
            + f" ({_FAULTS_SHOWN} shown)" * (len(faults) > _FAULTS_SHOWN)
        )
    else:
        outcome = "no race or hang found"
    core = f" ({verdict.core} core)" if verdict.core else ""
    effort = f"{_counted(verdict.runs, 'run')} of {_counted(verdict.instructions, 'instruction')} in all"
    yield f"{name}{core}: {outcome} in {effort}"
    yield from (f"  {line}" for line in _explored(verdict))


def refusal_error(verdict: Verdict) -> CompileError | None:
    if not verdict.refusal:
        return None
    assertion, pins = verdict.refusal
    assert isinstance(assertion, AssertOp)
    given = ", ".join(f"{'blocks' if name == BLOCKS else name}={value}" for name, value in pins.items())
    message = f"@{verdict.function.sym_name.data} was not checked: the given arguments fail this assertion"
    return error_at(assertion, f"{message}: {assertion.option('message')!r}", [f"seen with {given}"])


def difference_text(verdict: Verdict) -> str:
    return f"@{verdict.function.sym_name.data} no longer does what the input does: {verdict.difference}"


def _explored(verdict: Verdict) -> Iterator[str]:
    for name, values in verdict.values.items():
        yield f"{name} = {_values_text(values)}"
    yield from (f"%{name} is the same tensor as %{first}" for name, first in verdict.same_tensors.items())
    if verdict.loads_scalars:
        yield "scalars read from memory or from the chip took made-up values"
    if verdict.compared:
        yield f"the dataflow is the input's on {_counted(verdict.compared, 'run')}"
    for why, runs in verdict.stopped.items():
        yield f"{_counted(runs, 'run')} ended early, where the kernel {why}"
    if verdict.excluded == verdict.runs:
        yield "not checked: no run passed the assertions; --arg pins an argument"
    if verdict.unreached:
        yield f"not checked: no run reached the code at {_lines_text(verdict.unreached)}; --arg pins an argument"
    if verdict.short_loops:
        yield f"not checked: no run went twice round the loop at {_lines_text(verdict.short_loops)}"
    if verdict.is_clean and (verdict.values or verdict.loads_scalars):
        yield "other inputs were not tried"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _lines_text(ops: Sequence[Operation]) -> str:
    lines: list[object] = [*sorted({line_of(op) for op in ops})]
    if len(lines) > _LINES_SHOWN:
        lines[_LINES_SHOWN - 1 :] = [f"{len(lines) - _LINES_SHOWN + 1} more"]
    return f"line{'s' * (len(lines) > 1)} {listed(lines, 'and')}"


def _values_text(values: Collection[int | float]) -> str:
    ranges: list[list[int | float]] = []
    for value in sorted(values):
        if ranges and value == ranges[-1][1] + 1:
            ranges[-1][1] = value
        else:
            ranges.append([value, value])
    return ", ".join(f"{low}..{high}" if low != high else f"{low}" for low, high in ranges)
