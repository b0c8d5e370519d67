"""What messages and drawings call the parts of a run."""

from xdsl.ir import Operation

from ptopass.diagnostics import listed, location_of
from ptopass.dialects.pto import name_of
from ptopass.machine.inputs import LANE, place_of
from ptopass.machine.trace import Issued, Run, SyncInstruction, Verb, Work
from ptopass.target import Space

LOADS_SHOWN = 4


def line_of(op: Operation) -> int:
    location = location_of(op)
    return location.line if location else 0


def inputs_text(*runs: Run) -> str:
    """Of one core, or of all those of a block."""
    arguments = {name: value for run in runs for name, value in run.arguments.items()}
    loaded = [each for run in runs[:2] for each in run.loaded]
    parts = [f"{name}={value}" for name, value in arguments.items() if len(runs) == 1 or place_of(name) != LANE]
    parts += dict.fromkeys(f"{name}=%{first}" for run in runs for name, first in run.same_tensors.items())
    parts += [f"{value:g} read at line {line_of(op)}" for op, value in loaded[:LOADS_SHOWN]]
    return ", ".join(parts + ["..."] * (len(loaded) > LOADS_SHOWN))


def during(instruction: Issued | None) -> str:
    iterations = instruction.iterations if instruction else ()
    texts = [f"iteration {number} of the loop at line {line_of(loop)}" for loop, number in iterations]
    return f", in {listed(texts, 'and')}" if texts else ""


def core_text(run: Run) -> str:
    """Of a core among several."""
    return f"vector {run.number - 1}" if run.number else "cube"


def mnemonic(op: Operation) -> str:
    return op.name.removeprefix("pto.")


def sync_text(sync: SyncInstruction) -> str:
    if sync.verb is Verb.BARRIER:
        return f"barrier on {sync.source.name}"
    if sync.verb in (Verb.LOCK, Verb.UNLOCK):
        return f"buffer id {sync.id}"
    return f"flag {sync.source.name}->{sync.sink.name} id {sync.id}"


def operand_text(work: Work, number: int) -> str:
    value, memory = work.accesses[number].value, work.touched[number].memory
    if value is None:
        return "the library's scratch"
    return memory.name if memory.space is Space.GM else f"%{name_of(value)}" if name_of(value) else "a tile"
