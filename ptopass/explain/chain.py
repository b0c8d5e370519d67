"""What orders the ops of two lines, read off runs of the compiled kernel."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ptopass.diagnostics import CompileError, Location, error_at, location_of
from ptopass.dialects import pto
from ptopass.explain.listing import sync_text
from ptopass.machine.byte_sets import Span, shared_bytes
from ptopass.machine.explore import QUICK
from ptopass.machine.input_search import inputs_for
from ptopass.machine.interpreter import Interpreter, interpreters_of
from ptopass.machine.races import pipe_orders
from ptopass.machine.trace import Issued, Run, SyncInstruction, Verb, Work
from ptopass.machine.wording import inputs_text, line_of, mnemonic, operand_text
from ptopass.target import PIPES, Pipe, Space, has_barrier

_REMEMBERED = 32
"""How many of a line's earlier runs each op is compared with."""

Chain = tuple[Issued, ...]


class _Dependence(NamedTuple):
    run: Run
    earlier: int
    later: int
    """The numbers of the instructions."""
    accesses: tuple[int, int]
    bytes: Span


def between(
    module: ModuleOp, lines: tuple[int, int], reasons: Mapping[Operation, str], pinned: Mapping[str, int | float]
) -> str:
    arch = pto.arch_of(module)
    ops = [[op for op in pto.ops_in(module) if line_of(op) == line and pto.effects_of(op, arch)] for line in lines]
    for line, found in zip(lines, ops, strict=True):
        if not found:
            raise _no_op(module, line)
    functions = [{pto.function_of(op) for op in found} for found in ops]
    if functions[0].isdisjoint(functions[1]):
        raise error_at(ops[1][0], "the two lines are in different functions, which flags do not order")
    texts = [
        text
        for kernel in interpreters_of(module)
        if kernel.function in functions[0] & functions[1]
        for text in _explain(kernel, (set(ops[0]), set(ops[1])), reasons, pinned)
    ]
    return "".join(f"{text}\n" for text in texts)


def _no_op(module: ModuleOp, line: int) -> CompileError:
    place = next((where for op in pto.ops_in(module) if (where := location_of(op))), None)
    note = "'ptopass explain' without lines lists those that do; -O2 and legalisation drop needless ops"
    return CompileError(
        f"line {line} has no op that touches memory", Location(place.file if place else "", line), [note]
    )


def _explain(
    kernel: Interpreter,
    ops: tuple[set[Operation], set[Operation]],
    reasons: Mapping[Operation, str],
    pinned: Mapping[str, int | float],
) -> Iterator[str]:
    conflicts: dict[int, _Dependence] = {}
    runs = both_ran = 0
    for inputs in inputs_for(kernel, QUICK.runs):
        run = kernel.run(inputs._replace(pinned=pinned), QUICK.ops_per_run)
        ran = {instruction.op for instruction in run.instructions}
        runs, both_ran = runs + 1, both_ran + all(not side.isdisjoint(ran) for side in ops)
        for first in {0, ops[0] != ops[1]} - conflicts.keys():
            if conflict := _first_conflict(run, ops[first], ops[1 - first]):
                conflicts[first] = conflict
        if len(conflicts) == 2 or runs >= 4 * QUICK.runs:
            break
    for _, conflict in sorted(conflicts.items()):
        yield from _describe(conflict, reasons)
    if not conflicts and both_ran:
        yield f"No order is needed: in the {both_ran} runs that reach both lines, neither writes what the other uses."
    elif not conflicts:
        yield f"None of {runs} runs reaches both lines; --arg pins an argument."


def _first_conflict(run: Run, sources: set[Operation], sinks: set[Operation]) -> _Dependence | None:
    earlier: list[tuple[int, Work]] = []
    for number, instruction in enumerate(run.instructions):
        if type(instruction) is not Work:
            continue
        for at, source in reversed(earlier[-_REMEMBERED:]) if instruction.op in sinks else ():
            for i, (first, a) in enumerate(zip(source.accesses, source.touched, strict=True)):
                for j, (second, b) in enumerate(zip(instruction.accesses, instruction.touched, strict=True)):
                    two_readers = a.memory.space is Space.ACC and source.effects.pipe is not instruction.effects.pipe
                    conflicts = (
                        a.memory is b.memory and a.run and b.run and (first.writes or second.writes or two_readers)
                    )
                    if conflicts and (shared := shared_bytes(a, b)):
                        return _Dependence(run, at, number, (i, j), shared)
        if instruction.op in sources:
            earlier.append((number, instruction))
    return None


def _describe(conflict: _Dependence, reasons: Mapping[Operation, str]) -> Iterator[str]:
    run, (i, j) = conflict.run, conflict.accesses
    source, sink = run.instructions[conflict.earlier], run.instructions[conflict.later]
    assert type(source) is Work and type(sink) is Work
    memory, pipe = source.touched[i].memory, sink.effects.pipe
    yield (
        f"{_work(sink, j)} after {_work(source, i)}: both touch bytes {conflict.bytes[0]}..{conflict.bytes[1]} of "
        f"{memory.name}" + (f" (seen with {inputs})" if (inputs := inputs_text(run)) else "")
    )
    chain = _chain(run, conflict.earlier, conflict.later)
    if source.effects.ends == (pipe,) and not has_barrier(run.arch, pipe):
        yield f"  No sync is needed: {pipe.name} orders its own dependent ops."
    elif source.effects.ends == (pipe,) and chain is None and pipe_orders(source, sink, sink.touched[j], pipe):
        yield f"  No barrier is needed: {pipe.name} orders an op that goes on from a result this large."
    elif chain is None:
        yield "  Nothing orders them; 'ptopass check' says what is missing."
    for instruction in chain or ():
        text = sync_text(instruction.op) + (
            f" = {instruction.id}" if type(instruction) is SyncInstruction and instruction.op.operands else ""
        )
        where = reasons[instruction.op] if instruction.op in reasons else f"written at line {line_of(instruction.op)}"
        yield f"  {text:<28}  // {where}"


def _work(instruction: Work, access: int) -> str:
    iterations = ", ".join(str(iteration.number) for iteration in instruction.iterations)
    verb = "writes" if instruction.accesses[access].writes else "reads"
    place = f"line {line_of(instruction.op)}, {instruction.effects.pipe.name}" + (
        f", iteration {iterations}" if iterations else ""
    )
    return f"{mnemonic(instruction.op)} ({place}) {verb} {operand_text(instruction, access)}"


def _chain(run: Run, earlier: int, later: int) -> Chain | None:
    """The first flags and barriers through which the earlier instruction happens before the later."""
    source, sink = run.instructions[earlier], run.instructions[later]
    assert type(source) is Work and type(sink) is Work
    own = source.effects.ends[-1]
    ordered: dict[Pipe, Chain] = {}
    raised: dict[object, Chain] = {}
    for instruction in run.instructions[earlier + 1 : later + 1]:
        waiter: Pipe | None = None
        chain: Chain = ()
        if type(instruction) is Work and instruction.effects.drains:
            waiter, chain = Pipe.S, (instruction,)
        elif type(instruction) is SyncInstruction:
            key = (
                instruction.id
                if instruction.verb in (Verb.LOCK, Verb.UNLOCK)
                else (instruction.source, instruction.sink, instruction.id)
            )
            if instruction.verb in (Verb.SET, Verb.UNLOCK) and (
                instruction.source is own or instruction.source in ordered
            ):
                raised[key] = (*(() if instruction.source is own else ordered[instruction.source]), instruction)
            elif instruction.verb in (Verb.WAIT, Verb.LOCK) and key in raised:
                waiter, chain = instruction.sink, (*raised.pop(key), instruction)
            elif instruction.verb is Verb.BARRIER and instruction.source in (own, Pipe.ALL):
                waiter, chain = (own if instruction.source is own else Pipe.S), (instruction,)
        if chain:
            assert waiter is not None
            for pipe in PIPES if waiter is Pipe.S else (waiter,):
                ordered.setdefault(pipe, chain)
    return ordered.get(sink.effects.pipe)
