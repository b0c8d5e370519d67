"""How full each memory is at each place in the text, for the instructions that spend memory."""

from __future__ import annotations

from itertools import accumulate

from ptopass.analysis.program import Loop
from ptopass.passes.memory.planner import Span
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.target import Space


class Occupancy:
    def __init__(self, kernel: Kernel) -> None:
        self._end = kernel.program.body.nodes[-1].order + 1
        self.claims: dict[Web, tuple[Span, int]] = {}
        """The lifetime and the bytes of each web."""
        changes: dict[Space, list[int]] = {}
        for web in kernel.webs():
            if not web.pinned:
                begin, end = web.lifetime()
                self.claims[web] = ((begin, end := min(end, self._end)), web.size)
                deltas = changes.get(web.space) or changes.setdefault(web.space, [0] * (self._end + 1))
                deltas[begin] += web.size
                deltas[end] -= web.size
        self.used = {space: list(accumulate(deltas)) for space, deltas in changes.items()}
        self.room = {space: kernel.planners[space].room for space in changes}

    def spare(self, space: Space, span: Span) -> int:
        return self.room[space] - max(self.used[space][span[0] : span[1]])

    def extend(self, web: Web, loop: Loop, slots: int = 1) -> bool:
        """Gives a web that many slots all through a loop, if there is room."""
        return self.extend_all([web], loop, slots)

    def extend_all(self, webs: list[Web], loop: Loop, slots: int) -> bool:
        """The same for several webs of one memory, or for none of them."""
        space, begin, end = webs[0].space, loop.order, loop.last_order + 1
        deltas = [0] * (end - begin + 1)
        for web in webs:
            (since, until), size = self.claims[web]
            deltas[0] += web.slot_bytes * slots
            deltas[max(since, begin) - begin] -= size
            deltas[min(max(until, begin), end) - begin] += size
        used = [old + more for old, more in zip(self.used[space][begin:end], accumulate(deltas), strict=False)]
        if max(used) > self.room[space]:
            return False
        self.used[space][begin:end] = used
        self.claims.update((web, ((begin, end), web.slot_bytes * slots)) for web in webs)
        return True
