"""Gives the tiles that pass between pipes in a loop several slots, where the memory gains most.

A trip can start every `interval` cycles, the work of its busiest pipe, only if a tile that is occupied for `t` cycles
has t / interval slots.
"""

from __future__ import annotations

from itertools import combinations
from math import ceil

from ptopass.analysis.program import Body, Loop
from ptopass.passes.pipelining.estimate import Estimate, assumed_trips
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.passes.pipelining.occupancy import Occupancy
from ptopass.target import EVENT_IDS, Pipe, Space
from ptopass.target.costs import Case

_DEPTHS = (2, 3, 4, 6, EVENT_IDS)
_SLACK = 1.5
"""Flags cost a little too, and the order within a pipe is fixed."""


class Slots:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.short = False
        """Whether memory, and not need, set the number of some web's slots."""
        self._granted: list[tuple[Web, int]] = []
        """Each web with the slots that it had before, in the order of their worth."""
        candidates: dict[Loop, list[Web]] = {}
        for web in kernel.webs():
            loop = web.body.loop
            if loop and web.movable and len({access.effects.pipe for access in web.accesses}) > 1 and loop.countable:
                candidates.setdefault(loop, []).append(web)
        if candidates:
            self._grant(candidates)

    def _grant(self, candidates: dict[Loop, list[Web]]) -> None:
        occupancy, estimates = Occupancy(self.kernel), [Estimate(self.kernel, table) for table in Case]
        requests, ids = [], _Ids(self.kernel)
        for loop, webs in candidates.items():
            needs = {web: max(each.occupied(web) / each.interval(loop) for each in estimates) * _SLACK for web in webs}
            runs = _runs(loop)
            wanted = min(ceil(max(needs.values())), EVENT_IDS, runs)
            weight = runs * estimates[0].interval(loop)
            for had, depth in zip((1, *_DEPTHS), _DEPTHS, strict=False):
                if had >= max(wanted, min(2, runs)):
                    break
                for space in dict.fromkeys(web.space for web in webs):
                    group = sorted(
                        (web for web in webs if web.space is space), key=lambda web: web.slot_bytes / needs[web]
                    )
                    # The cycles saved for each byte spent.
                    gain = weight * max(needs[web] for web in group) / (had * depth * sum(w.slot_bytes for w in group))
                    requests.append((gain, loop, depth, had, group))
        for _, loop, depth, had, group in sorted(requests, key=lambda request: -request[0]):
            group = [web for web in group if web.slots == had]
            if depth > 2 and not ids.suffice(group, loop, depth):
                continue
            if group and not occupancy.extend_all(group, loop, depth):
                self.short |= depth <= _DEPTHS[1]
                # Deep rings of some tiles are no use while others hold the loop back.
                group = [web for web in group[:_MAX_TRIES] if depth == 2 and occupancy.extend(web, loop, depth)]
            for web in group:
                self._granted.append((web, web.slots))
                web.slots = depth
                ids.claim(web, loop)

    def place(self) -> bool:
        """Places every web, taking back the least useful slots where what is free lies in pieces."""
        for space in self.kernel.spaces():
            if not self._place(space):
                return False
        self.kernel.note("tiles multi-buffered", sum(web.slots > 1 for web in self.kernel.webs()))
        return True

    def _place(self, space: Space) -> bool:
        granted, step = [entry for entry in self._granted if entry[0].space is space], 1
        while not self.kernel.place(space):
            if not granted:
                return False
            self.short = True
            for web, slots in reversed(granted[-step:]):
                web.slots = slots
            del granted[-step:]
            step *= 2
        return True


_MAX_TRIES = 32


class _Ids:
    """The event ids that a nest of loops takes between two pipes. The tiles of one body can share a ring of them."""

    def __init__(self, kernel: Kernel) -> None:
        self._rings: dict[tuple[Loop, frozenset[Pipe]], dict[Body, int]] = {}
        for web in kernel.webs():
            if loop := web.body.loop:
                self.claim(web, loop)

    def claim(self, web: Web, loop: Loop) -> None:
        for rings in self._of(web, loop):
            rings[web.body] = max(rings.get(web.body, 0), web.slots)

    def suffice(self, webs: list[Web], loop: Loop, depth: int) -> bool:
        deeper: dict[int, dict[Body, int]] = {}
        for web in webs:
            for rings in self._of(web, loop):
                deeper.setdefault(id(rings), dict(rings))[web.body] = depth
        return all(sum(rings.values()) <= EVENT_IDS for rings in deeper.values())

    def _of(self, web: Web, loop: Loop) -> list[dict[Body, int]]:
        pairs = combinations({access.effects.pipe for access in web.accesses}, 2)
        return [self._rings.setdefault((loop.outermost, frozenset(pair)), {}) for pair in pairs]


def _runs(loop: Loop | None) -> int:
    """How often the loop's body is taken to run."""
    return assumed_trips(loop) * _runs(loop.body.loop) if loop else 1
