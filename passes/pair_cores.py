"""Notes on both ends of a FIFO what the passes of -O2, which see one core at a time, must know of the other.

    cube:    for { push S; pop P; push O }            for { push S(i + 1); pop P(i); push O(i) }
    vector:  for { pop S; push P; pop O }     ->      for { pop S(i + 1); push P(i + 1); pop O(i) }

The cores on the left take turns. Those on the right each work on the next block while they wait. This pass finds where
both loops can be cut so that tiles still arrive in the order in which they are expected, and no core waits for ever.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from xdsl.context import Context
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, i64
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ptopass.analysis.peers import EARLY_TRANSFERS, Arguments, PointerUses, forget_notes
from ptopass.analysis.program import Program
from ptopass.dialects import pto
from ptopass.dialects.pto import PopOp, PushOp, TransferOp
from ptopass.passes.fifos.checks import Fifos, Side
from ptopass.passes.fifos.lanes import stored_apart
from ptopass.passes.fifos.traffic import Counts, Repeat, Traffic, TransferPath, Unknown, same_arguments

Pair = tuple[Side, Side]
"""The cube side, and the vector side."""


@dataclass(frozen=True)
class PairCores(ModulePass):
    """Note what the peer of each FIFO touches, and which loops can be skewed together."""

    name = "pair-cores"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = [each for each in pto.ops_in(op) if isinstance(each, pto.InitializePipeOp | scf.ForOp)]
        for each in ops:
            forget_notes(each)
        if not any(isinstance(each, pto.InitializePipeOp) for each in ops):
            return
        fifos = Fifos(op)
        for pair in fifos.pairs():
            transfers = [each for side in pair for each in fifos.transfers[side]]
            is_closed = all(set(fifos.ring[each].ends.values()) == set(pair) for each in transfers)
            if is_closed and (uses := _note_uses(pair)):
                _plan_skew(fifos, pair, lanes_may_talk=not uses.reads.isdisjoint(uses.writes))


def skewed_loops(function: func.FuncOp) -> list[Operation]:
    return [op for op in pto.ops_in(function) if op.regions and EARLY_TRANSFERS in op.attributes]


def _note_uses(pair: Pair) -> PointerUses | None:
    """Gives the vector side's, if both cores are given the same pointers and all that they touch is known."""
    programs = [Program(*side) for side in pair]
    uses = list(map(_uses_of, programs))
    same = {
        ours.index for ours, theirs in same_arguments(*(side.function for side in pair)) if ours.index == theirs.index
    }
    if not (uses[0] and uses[1]) or not all(each.reads | each.writes <= same for each in uses if each):
        return None
    # The other vector core can be heard from through the cube core.
    of_other_lane = uses[1]._replace(writes=uses[1].writes.difference(stored_apart(programs[1], same)))
    for program, seen in zip(programs, (uses[1], uses[0].joined(of_other_lane)), strict=True):
        for end in (each.op for each in program.other_instructions if isinstance(each.op, pto.InitializePipeOp)):
            seen.note_on(end)
    return uses[1]


def _uses_of(program: Program) -> PointerUses | None:
    """None too if it can hear from a third core, or runs code that is not seen here."""
    if any(isinstance(loop.op, scf.WhileOp) for loop in program.loops):
        return None  # it may poll
    for each in program.instructions:
        if each.effects and each.effects.remote and not isinstance(each.op, TransferOp):
            return None
    if any(isinstance(each.op, func.CallOp) for each in (*program.instructions, *program.other_instructions)):
        return None
    return Arguments(program).uses(access for each in program.instructions for access in each.accesses)


def _plan_skew(fifos: Fifos, pair: Pair, lanes_may_talk: bool) -> None:
    bodies = [fifos.transfers[side] for side in pair]
    loops = [{op.parent_op() for op in ops} for ops in bodies]
    if any(len(found) != 1 or not isinstance(next(iter(found)), scf.ForOp) for found in loops):
        return
    if not _run_alike(fifos, pair):
        return
    bodies = [sorted(ops, key=_position) for ops in bodies]
    for cuts in product(*((*_cuts(ops), 0) for ops in bodies)):
        if lanes_may_talk and not cuts[1]:
            continue  # a pop would no longer show that the other vector core has pushed, and so has stored
        if any(cuts) and _keep_order(fifos, bodies, cuts) and not _deadlock(fifos, pair, bodies, cuts):
            for (loop,), cut in zip(loops, cuts, strict=True):
                if loop and cut:
                    loop.attributes[EARLY_TRANSFERS] = IntegerAttr(cut, i64)
            return


def _position(op: Operation) -> int:
    assert op.parent
    return op.parent.get_operation_index(op)


def _run_alike(fifos: Fifos, pair: Pair) -> bool:
    """Whether the two loops have one trip count whenever they run."""
    counts = Counts()
    counts.share_arguments(*(side.function for side in pair))
    nests = [list(_nest(counts.traffic(side.function, fifos.transfers[side]))) for side in pair]
    if all(len(nest) == 1 for nest in nests):
        return True  # Otherwise pushes and pops would not match.
    innermost = {nest[-1] if nest else Unknown(None) for nest in nests}
    return len(innermost) == 1 and innermost != {Unknown(None)}


def _nest(traffic: Traffic) -> Iterator[int | Unknown]:
    while len(traffic) == 1 and isinstance(repeat := traffic[0], Repeat):
        yield repeat.times
        traffic = repeat.body or repeat.otherwise
    if not all(isinstance(each, TransferOp) for each in traffic):
        yield from (Unknown(None), Unknown(None))


def _cuts(ops: list[TransferOp]) -> Iterator[int]:
    """Before the first pop that follows a push, which waits for an answer, if no slot is held there."""
    for at, op in enumerate(ops):
        if isinstance(op, PopOp) and any(isinstance(earlier, PushOp) for earlier in ops[:at]):
            held = sum(isinstance(each, PopOp) - isinstance(each, pto.FreeOp) for each in ops[:at])
            yield from [at] * (not held)
            return


def _keep_order(fifos: Fifos, bodies: list[list[TransferOp]], cuts: tuple[int, ...]) -> bool:
    """Whether each pop still gets the tile that it did."""

    def counted(ops: Iterable[TransferOp]) -> Counter[object]:
        return Counter(fifos.ring[op] for op in ops if isinstance(op, PushOp | PopOp))

    whole, early = list(map(counted, bodies)), [counted(ops[:cut]) for ops, cut in zip(bodies, cuts, strict=True)]
    return whole[0] == whole[1] and all(
        early[0][ring] % count == early[1][ring] % count for ring, count in whole[0].items()
    )


def _deadlock(fifos: Fifos, pair: Pair, bodies: list[list[TransferOp]], cuts: tuple[int, ...]) -> bool:
    """In two runs, of any length up to where the rings have been full and their state repeats."""
    for count in range(1, 2 * max(fifos.fifo[op].slots for op in bodies[0]) + 3):
        runs = [[*ops[:cut], *ops * (count - 1), *ops[cut:]] * 2 for ops, cut in zip(bodies, cuts, strict=True)]
        if any(fifos.exchange(dict(zip(pair, map(TransferPath, runs), strict=True)))):
            return True
    return False
