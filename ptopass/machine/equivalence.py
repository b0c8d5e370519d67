"""Tells whether two versions of a kernel do the same on one input, as far as anything outside the core can see."""

from collections import defaultdict
from typing import NamedTuple

from ptopass.machine.byte_sets import ByteSet, uncovered
from ptopass.machine.dataflow import UNDEFINED, Dataflow, Snapshot, first_difference
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import Interpreter
from ptopass.machine.trace import Run, Work
from ptopass.machine.wording import inputs_text, line_of, mnemonic
from ptopass.target import Space

_GROWTH = 50


class Behaviour(NamedTuple):
    run: Run
    dataflow: Dataflow

    @classmethod
    def of(cls, kernel: Interpreter, inputs: Inputs, limit: int) -> "Behaviour":
        dataflow = Dataflow()
        return cls(kernel.run(inputs, limit, dataflow), dataflow)

    @classmethod
    def after(cls, original: "Behaviour", kernel: Interpreter, inputs: Inputs) -> "Behaviour":
        """Of a changed kernel, which counts as endless once it has done far more than the original."""
        return cls.of(kernel, inputs, _GROWTH * (original.run.executed + _GROWTH))

    @property
    def is_defined(self) -> bool:
        return not self.run.stopped and not self.dataflow.undefined_scalar


def difference(original: Behaviour, changed: Behaviour) -> str | None:
    """What the changed kernel does otherwise. Nothing is asked of it where the original is undefined."""
    text = _difference(original, changed) if original.is_defined else None
    return text and f"with {inputs_text(original.run) or 'any input'}, {text}"


def _difference(original: Behaviour, changed: Behaviour) -> str | None:
    if changed.run.stopped:
        return f"it {changed.run.stopped}"
    if changed.dataflow.misshapen and not original.dataflow.misshapen:
        return f"{_place(changed.dataflow.misshapen)} has a valid shape that does not lie within its tile"
    before, after = original.dataflow.remote, changed.dataflow.remote
    if [work.op.name for work, _, _ in before] != [work.op.name for work, _, _ in after]:
        return "it deals with other cores in another order"
    for (_, name, released), (work, new_name, new_released) in zip(before, after, strict=True):
        if name not in (UNDEFINED, new_name):
            return f"{_place(work)} passes on something else"
        if text := _other_result(released, new_released):
            return f"at {_place(work)}, {text}"
    return _other_result(original.dataflow.snapshot(), changed.dataflow.snapshot()) or _stray(original.run, changed.run)


def _other_result(expected: Snapshot, found: Snapshot) -> str | None:
    where = first_difference(expected, found)
    return where and "byte {1} of argument {0} is computed differently".format(*where)


def _stray(original: Run, changed: Run) -> str | None:
    allowed = _global_accesses(original)
    for key, accesses in _global_accesses(changed).items():
        new = [access for access in accesses.items() if access[0] not in allowed[key]]
        cover = [span for bytes, _ in allowed[key].values() for span in bytes.spans()] if new else []
        for _, (bytes, work) in new:
            if span := uncovered(bytes.spans(), cover):
                return f"{_place(work)} touches byte {span[0]} of argument {key[0]}, which the original does not"
    return None


def _global_accesses(run: Run) -> defaultdict[tuple[int, bool], dict[object, tuple[ByteSet, Work]]]:
    """By argument and by whether they write."""
    found = defaultdict[tuple[int, bool], dict[object, tuple[ByteSet, Work]]](dict)
    for work in run.instructions:
        if type(work) is Work:
            for access, bytes in zip(work.accesses, work.touched, strict=True):
                if bytes.memory.space is Space.GM:
                    found[bytes.memory.argument, access.writes][bytes[1:]] = bytes, work
    return found


def _place(work: Work) -> str:
    return f"{mnemonic(work.op)} at line {line_of(work.op)}"
