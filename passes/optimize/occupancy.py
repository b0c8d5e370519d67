"""How full each memory is at each place in the text, for the passes that spend memory."""

from __future__ import annotations

from itertools import accumulate

from ptopass.analysis.liveness import Buffer, Span
from ptopass.analysis.program import Loop
from ptopass.passes.optimize.base import Analyses
from ptopass.target import Space


class Occupancy:
    def __init__(self, analyses: Analyses) -> None:
        last = analyses.program.body.nodes[-1].order + 1
        self.claims: dict[Buffer, tuple[Span, int]] = {}
        """The lifetime and the bytes of each buffer."""
        changes: dict[Space, list[int]] = {space: [0] * (last + 1) for space in analyses.planners}
        for buffer in analyses.liveness.buffers():
            begin, end = buffer.lifetime
            self.claims[buffer] = ((begin, end := min(end, last)), buffer.size)
            changes[buffer.space][begin] += buffer.size
            changes[buffer.space][end] -= buffer.size
        self.used = {space: list(accumulate(deltas)) for space, deltas in changes.items()}
        self.room = {space: planner.room for space, planner in analyses.planners.items()}

    def extend(self, buffers: list[Buffer], loop: Loop, slots: int = 1) -> bool:
        """Gives buffers of one memory that many slots all through a loop, if there is room for all."""
        space, begin, end = buffers[0].space, loop.order, loop.last_order + 1
        deltas = [0] * (end - begin + 1)
        for buffer in buffers:
            (since, until), size = self.claims[buffer]
            deltas[0] += buffer.slot_bytes * slots
            deltas[max(since, begin) - begin] -= size
            deltas[min(max(until, begin), end) - begin] += size
        used = [old + more for old, more in zip(self.used[space][begin:end], accumulate(deltas), strict=False)]
        if max(used) > self.room[space]:
            return False
        self.used[space][begin:end] = used
        self.claims.update((buffer, ((begin, end), buffer.slot_bytes * slots)) for buffer in buffers)
        return True
