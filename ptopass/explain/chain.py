"""What orders the ops of two lines, read off runs of the compiled kernel."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import product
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
from ptopass.machine.races import must_be_ordered, pipe_orders
from ptopass.machine.trace import Issued, Run, SyncInstruction, Verb, Work
from ptopass.machine.wording import inputs_text, line_of, mnemonic, operand_text
from ptopass.target import PIPES, Pipe, has_barrier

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
    earlier: deque[tuple[int, Work]] = deque(maxlen=_REMEMBERED)
    for number, work in enumerate(run.instructions):
        if type(work) is not Work:
            continue
        for at, source in earlier if work.op in sinks else ():
            for (i, a), (j, b) in product(enumerate(source.touched), enumerate(work.touched)):
                writes = source.accesses[i].writes or work.accesses[j].writes
                shared = shared_bytes(a, b) if a.memory is b.memory and a.run and b.run else None
                if shared and must_be_ordered(writes, a.memory, source.effects.pipe, work.effects.pipe):
                    return _Dependence(run, at, number, (i, j), shared)
        if work.op in sources:
            earlier.appendleft((number, work))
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
    for link in chain or ():
        text = sync_text(link.op) + (f" = {link.id}" if type(link) is SyncInstruction and link.op.operands else "")
        where = reasons[link.op] if link.op in reasons else f"written at line {line_of(link.op)}"
        yield f"  {text:<28}  // {where}"


def _work(work: Work, access: int) -> str:
    iterations = ", ".join(str(iteration.number) for iteration in work.iterations)
    verb = "writes" if work.accesses[access].writes else "reads"
    place = f"line {line_of(work.op)}, {work.effects.pipe.name}" + (f", iteration {iterations}" if iterations else "")
    return f"{mnemonic(work.op)} ({place}) {verb} {operand_text(work, access)}"


def _chain(run: Run, earlier: int, later: int) -> Chain | None:
    """The first flags and barriers through which the earlier instruction happens before the later."""
    source, sink = run.instructions[earlier], run.instructions[later]
    assert type(source) is Work and type(sink) is Work
    own = source.effects.ends[-1]
    ordered: dict[Pipe, Chain] = {}
    raised: dict[object, Chain] = {}
    for link in run.instructions[earlier + 1 : later + 1]:
        waiter: Pipe | None = None
        chain: Chain = ()
        if type(link) is Work and link.effects.drains:
            waiter, chain = Pipe.S, (link,)
        elif type(link) is SyncInstruction:
            if link.verb in (Verb.SET, Verb.UNLOCK) and (link.source is own or link.source in ordered):
                raised[link.key] = (*(() if link.source is own else ordered[link.source]), link)
            elif link.verb in (Verb.WAIT, Verb.LOCK) and link.key in raised:
                waiter, chain = link.sink, (*raised.pop(link.key), link)
            elif link.verb is Verb.BARRIER and link.source in (own, Pipe.ALL):
                waiter, chain = (own if link.source is own else Pipe.S), (link,)
        if chain:
            assert waiter is not None
            for pipe in PIPES if waiter is Pipe.S else (waiter,):
                ordered.setdefault(pipe, chain)
    return ordered.get(sink.effects.pipe)
