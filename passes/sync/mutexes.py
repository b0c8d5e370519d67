"""A5's buffer mutexes in place of flags.

A set becomes a get and a release on the source pipe, and a wait the same on the sink pipe. A get waits for the last
release of its id, which follows that pipe's earlier work. No mutex is held across anything, so none can deadlock.
"""

from itertools import pairwise

from ptopass.analysis.program import Instruction
from ptopass.dialects import pto
from ptopass.passes.sync.flags import Direction, Plan
from ptopass.target import Pipe

MUTEXES = 32


def assign_mutexes(plan: Plan) -> dict[Direction, int]:
    """For each direction, what to add to its event ids. Those with S, and those that find no room, keep flags."""
    taken, footprints = {-1, MUTEXES}, plan.program.footprints
    for node in plan.program.body.walk():
        if isinstance(node, Instruction) and isinstance(node.op, pto.MutexOp):
            id = node.op.id
            low, high = (id, id) if isinstance(id, int) else (footprints.of(id).low, footprints.of(id).high)
            taken.update(each for each in range(MUTEXES) if low <= each <= high)
    gaps = [range(before + 1, after) for before, after in pairwise(sorted(taken))]
    widths: dict[Direction, int] = {}
    for channel in plan.channels:
        if Pipe.S not in channel.direction:
            widths[channel.direction] = max(widths.get(channel.direction, 0), channel.first_id + channel.ring)
    offsets = {}
    for direction, width in widths.items():
        index = next((index for index, gap in enumerate(gaps) if len(gap) >= width), None)
        if index is not None:
            offsets[direction], gaps[index] = gaps[index].start, gaps[index][width:]
    return offsets
