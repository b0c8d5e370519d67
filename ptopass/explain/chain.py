"""What orders the ops of two lines, read off runs of the compiled kernel."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ptopass.diagnostics import CompileError, Location, byte_range, error_at, location_of
from ptopass.dialects import pto
from ptopass.explain.listing import sync_text
from ptopass.machine.block import BlockMachine, BlockRun, blocks_of
from ptopass.machine.byte_sets import Span, shared_bytes
from ptopass.machine.explore import QUICK
from ptopass.machine.input_search import runs_of
from ptopass.machine.interpreter import Interpreter, interpreters_of
from ptopass.machine.races import must_be_ordered, pipe_orders
from ptopass.machine.trace import Issued, Run, SyncInstruction, Verb, Work
from ptopass.machine.wording import core_text, inputs_text, line_of, mnemonic, operand_text
from ptopass.report.hangs import stop_error
from ptopass.target import PIPES, Arch, Pipe, has_barrier

_REMEMBERED = 32
"""How many of a line's earlier runs each op is compared with, and how many messages between two ops are followed."""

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
    cores = {pto.core_of(found[0]) for found in ops}
    if functions[0].isdisjoint(functions[1]) or (len(cores) > 1 and None not in cores):
        for block in blocks_of(module):
            if len(block.cores) > 1 and functions[0] | functions[1] <= {core.function for core in block.cores}:
                return "".join(f"{text}\n" for text in _across(block, (set(ops[0]), set(ops[1])), reasons, pinned))
        raise error_at(ops[1][0], "the two lines are in different functions, which no FIFO or signal joins")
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


def _meant_runs(block: BlockMachine, pinned: Mapping[str, int | float]) -> Iterator[BlockRun]:
    """Those that pass the kernel's assertions. It is an error if none does."""
    has_passed = False
    for _, run in runs_of(block, pinned, QUICK.runs, QUICK.ops_per_run):
        if not run.failed_assertion:
            has_passed = True
            yield run
        if run.is_decided_by(pinned):
            break
    if not has_passed:
        raise stop_error(run)


def _explain(
    kernel: Interpreter,
    ops: tuple[set[Operation], set[Operation]],
    reasons: Mapping[Operation, str],
    pinned: Mapping[str, int | float],
) -> Iterator[str]:
    conflicts: dict[int, _Dependence] = {}
    runs = both_ran = 0
    for (run,) in (each.runs for each in _meant_runs(BlockMachine([kernel]), pinned)):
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


def _across(
    block: BlockMachine,
    ops: tuple[set[Operation], set[Operation]],
    reasons: Mapping[Operation, str],
    pinned: Mapping[str, int | float],
) -> list[str]:
    """For lines on two cores, each way: the first message that orders the one's first execution before the other."""
    found: dict[int, list[str]] = {}
    for run in islice(_meant_runs(block, pinned), QUICK.runs):
        for first in {0, 1} - found.keys():
            if texts := _first_handover(run, ops[first], ops[1 - first], reasons):
                found[first] = texts
    nothing = ["No FIFO op or signal orders the two lines on the runs that were tried."]
    return [text for _, texts in sorted(found.items()) for text in texts] or nothing


def _first_handover(
    block: BlockRun, sources: set[Operation], sinks: set[Operation], reasons: Mapping[Operation, str]
) -> list[str]:
    starts = [_next_of(run, sources, 0) for run in block.runs]
    tried = Counter[tuple[Operation, Operation]]()
    for receiver in block.runs:
        for received, messages in receiver.received.items():
            for core, sent in messages:
                sender, start = block.runs[core], starts[core]
                if start is None or sent < start:
                    continue
                tried[ends := (sender.instructions[sent].op, receiver.instructions[received].op)] += 1
                if tried[ends] > _REMEMBERED or (before := _order(sender, start, sent)) is None:
                    continue
                end = _next_of(receiver, sinks, received)
                if end is None or (after := _order(receiver, received, end, is_wait=True)) is None:
                    continue
                inputs = inputs_text(*block.runs)
                return [
                    f"{_on_core(receiver, end)} after {_on_core(sender, start)}"
                    + f" (seen with {inputs})" * bool(inputs),
                    *_links(before, reasons),
                    f"  {_on_core(receiver, received)} waits for {_on_core(sender, sent)}",
                    *_links(after, reasons),
                ]
    return []


def _next_of(run: Run, ops: set[Operation], start: int) -> int | None:
    return next((at for at in range(start, len(run.instructions)) if run.instructions[at].op in ops), None)


def _order(run: Run, earlier: int, later: int, is_wait: bool = False) -> Chain | None:
    """A pipe signals after its own earlier work, and starts its later work after a wait. On A3 all pipes do."""
    first, second = run.instructions[earlier], run.instructions[later]
    if earlier > later or type(first) is not Work or type(second) is not Work:
        return None
    if earlier == later or first.effects.ends[-1] in (second.effects.pipe, Pipe.S) or second.effects.drains:
        return ()
    chain = _chain(run, earlier, later)
    return () if chain is None and is_wait and run.arch is Arch.A3 else chain


def _on_core(run: Run, number: int) -> str:
    instruction = run.instructions[number]
    iterations = ", ".join(str(iteration.number) for iteration in instruction.iterations)
    place = f"line {line_of(instruction.op)}, {core_text(run)}" + f", iteration {iterations}" * bool(iterations)
    return f"{mnemonic(instruction.op)} ({place})"


def _first_conflict(run: Run, sources: set[Operation], sinks: set[Operation]) -> _Dependence | None:
    earlier: deque[tuple[int, Work]] = deque(maxlen=_REMEMBERED)
    for number, work in enumerate(run.instructions):
        if type(work) is not Work:
            continue
        for at, source in earlier if work.op in sinks else ():
            # An op that works in place is said to read what came before it, not to overwrite it.
            reads_first = sorted(enumerate(work.touched), key=lambda each: work.accesses[each[0]].writes)
            for (i, a), (j, b) in product(enumerate(source.touched), reads_first):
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
        f"{_work(sink, j)} after {_work(source, i)}: both touch {byte_range(*conflict.bytes)} of "
        f"{memory.name}" + (f" (seen with {inputs})" if (inputs := inputs_text(run)) else "")
    )
    chain = _chain(run, conflict.earlier, conflict.later)
    if source.effects.ends == (pipe,) and not has_barrier(run.arch, pipe):
        yield f"  No sync is needed: {pipe.name} orders its own dependent ops."
    elif source.effects.ends == (pipe,) and chain is None and pipe_orders(source, sink, sink.touched[j], pipe):
        yield f"  No barrier is needed: {pipe.name} orders an op that goes on from a result this large."
    elif chain is None:
        yield "  Nothing orders them; 'ptopass check' says what is missing."
    yield from _links(chain or (), reasons)


def _links(chain: Chain, reasons: Mapping[Operation, str]) -> Iterator[str]:
    for link in chain:
        text = sync_text(link.op) + (f" = {link.id}" if type(link) is SyncInstruction and link.op.operands else "")
        where = reasons[link.op] if link.op in reasons else f"written at line {line_of(link.op)}"
        yield f"  {text:<28}  // {where}"


def _work(work: Work, access: int) -> str:
    iterations = ", ".join(str(iteration.number) for iteration in work.iterations)
    role = work.accesses[access]
    verb = "updates" if role.reads and role.writes else "writes" if role.writes else "reads"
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
