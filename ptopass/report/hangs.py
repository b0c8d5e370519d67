"""Says why the run of a block does not end: its cores hang, or one of them stops."""

from xdsl.ir import Operation

from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects.pto import AssertOp, PopOp, PushOp, TransferOp, fifo_of, ops_in
from ptopass.machine.block import BlockRun
from ptopass.machine.trace import Run
from ptopass.machine.wording import core_text, inputs_text

Notes = list[str | tuple[str, Operation]]


def hang_error(block: BlockRun) -> CompileError:
    assert block.hang is not None
    run, op, is_left_over = block.hang
    peers = [other for other in block.runs if other.core is not run.core]
    waiting = [(other, other.waits_at) for other in block.runs if other.waits_at and other.waits_at is not op]
    notes: Notes = [(f"{_the(other, block)} waits here for {_awaited(at)}", at) for other, at in waiting]
    if is_left_over and isinstance(op, PopOp):
        message = "no tfree gives this popped slot back, so the producer waits for ever"
    elif any(other.waits_at for other in peers) or not isinstance(op, PushOp | PopOp):
        outcome = "the cores wait for each other" if any(other.waits_at for other in peers) else "no core sends one"
        message = f"{_the(run, block)} waits here for {_awaited(op)}, and {outcome}"
    else:
        peer = min(peers, key=lambda other: len(_transfers(other, op, PopOp if op.produces else PushOp)))
        producer, consumer = (run, peer) if op.produces else (peer, run)
        pushed, popped = len(_transfers(producer, op, PushOp)), len(_transfers(consumer, op, PopOp))
        counts = [f"{pushed}", f"{popped}"]
        if not is_left_over:
            counts[not op.produces] = f"at least {(pushed if op.produces else popped) + 1}"
        outcome = (
            "this tile is never popped" if is_left_over else f"this {'push' if op.produces else 'pop'} waits for ever"
        )
        message = f"{_the(producer, block)} pushes {counts[0]} and {_the(consumer, block)} pops {counts[1]}: {outcome}"
        kind = PopOp if op.produces else PushOp
        others = (each for each in ops_in(peer.function) if isinstance(each, kind) and _is_on(each, op))
        notes += [(f"the other end {'pops' if op.produces else 'pushes'} here", each) for each in others][:1]
    inputs = inputs_text(*block.runs)
    return error_at(op, message, [*dict.fromkeys(notes), f"seen {f'with {inputs}' if inputs else 'on every run'}"])


def require_end(block: BlockRun) -> None:
    if block.hang or block.stopped:
        raise hang_error(block) if block.hang else stop_error(block)


def stop_error(block: BlockRun) -> CompileError:
    """For a run that ended before its return."""
    inputs, assertion = inputs_text(*block.runs), block.failed_assertion
    notes = [f"seen with {inputs}"] * bool(inputs)
    if isinstance(assertion, AssertOp):
        return error_at(assertion, f"the assertion fails: {assertion.option('message')!r}", notes)
    stopped = next(run for run in block.runs if run.stopped == block.stopped)
    return error_at(stopped.stopped_at or stopped.function, f"the kernel {block.stopped}", notes)


def _the(run: Run, block: BlockRun) -> str:
    return f"the {run.core} core" if len(block.runs) < 3 or not run.number else f"vector core {core_text(run)[-1]}"


def _awaited(op: Operation) -> str:
    return "a signal" if not isinstance(op, TransferOp) else "a free slot" if op.produces else "a tile"


def _is_on(other: TransferOp, op: TransferOp) -> bool:
    """Whether the two move tiles the same way through FIFOs of one id."""
    ours, theirs = fifo_of(op), fifo_of(other)
    return ours.direction == theirs.direction and ours.init.option("id") == theirs.init.option("id")


def _transfers(run: Run, op: TransferOp, kind: type[TransferOp]) -> list[Operation]:
    return [each.op for each in run.instructions if isinstance(each.op, kind) and _is_on(each.op, op)]
