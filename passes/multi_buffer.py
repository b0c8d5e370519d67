"""Gives the tiles that pass between pipes in a loop several slots, where the memory gains most.

    for %i                              %slots = alloc_multi_tile, count = 2
      %x = alloc_tile          ->       for %i
      tload -> %x; texp %x                %x = multi_tile_get %slots[%i % 2]

An iteration can start every `interval` cycles only if a tile that is held for `t` cycles has t / interval slots.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import ceil

from ptopass.analysis.liveness import FOREVER, Buffer
from ptopass.analysis.program import Body, Loop
from ptopass.dialects import pto
from ptopass.passes.counters import Counters
from ptopass.passes.optimize.base import Analyses, Edit, OptimisingPass
from ptopass.passes.optimize.forecast import Forecast, assumed_trip_count
from ptopass.passes.optimize.occupancy import Occupancy
from ptopass.passes.optimize.report import HeldBack
from ptopass.passes.optimize.sharing import can_float, rotate
from ptopass.target import EVENT_IDS, Pipe
from ptopass.target.costs import Case

_DEPTHS = (2, 3, 4, 6, EVENT_IDS)
_SLACK = 1.5
"""Flags cost a little too, and the order within a pipe is fixed."""
_MAX_TRIED_SINGLY = 32


@dataclass(frozen=True)
class MultiBuffer(OptimisingPass):
    """Give the tiles that pass between pipes in a loop several slots."""

    name = "multi-buffer"

    def run(self, analyses: Analyses) -> None:
        candidates: dict[Loop, list[Buffer]] = {}
        for buffer in filter(_can_rotate, analyses.liveness.buffers()):
            if (loop := buffer.body.loop) and loop.countable:
                candidates.setdefault(loop, []).append(buffer)
        granted, is_short = _grant(analyses, candidates) if candidates else ([], False)
        is_short |= _take_back(analyses, granted)
        rings = {buffer: loop for loop, buffers in candidates.items() for buffer in buffers if buffer.slots > 1}
        _rotate(analyses, rings)
        analyses.note(HeldBack.MEMORY, is_short)
        analyses.changed("tiles multi-buffered", len(rings), Edit.LOOPS)


def _can_rotate(buffer: Buffer) -> bool:
    declaration = buffer.declaration
    if not (buffer.is_fresh and isinstance(declaration, pto.AllocTileOp) and can_float(declaration)):
        return False
    return (
        len({access.effects.pipe for access in buffer.origins}) > 1
        and declaration.tile_type.compact is not pto.Compact.RowPlusOne
    )


def _requests(
    analyses: Analyses, candidates: dict[Loop, list[Buffer]]
) -> Iterator[tuple[float, Loop, int, int, list[Buffer]]]:
    """The cycles saved for each byte spent by taking a loop's buffers in one memory from some slots to more."""
    forecasts = [Forecast(analyses.liveness, case) for case in Case]
    for loop, buffers in candidates.items():
        wanted = {each: max(case.held(each) / case.interval(loop) for case in forecasts) * _SLACK for each in buffers}
        runs = _runs(loop)
        most, weight = min(ceil(max(wanted.values())), EVENT_IDS, runs), runs * forecasts[0].interval(loop)
        for had, slots in zip((1, *_DEPTHS), _DEPTHS, strict=False):
            if had >= max(most, min(2, runs)):
                break
            for space in dict.fromkeys(buffer.space for buffer in buffers):
                group = sorted(
                    (each for each in buffers if each.space is space), key=lambda each: each.size / wanted[each]
                )
                gain = weight * max(wanted[each] for each in group) / (had * slots * sum(each.size for each in group))
                yield gain, loop, had, slots, group


def _grant(analyses: Analyses, candidates: dict[Loop, list[Buffer]]) -> tuple[list[tuple[Buffer, int]], bool]:
    """Each grant with the slots that its buffer had before, best first; and whether memory was what set a limit."""
    occupancy, ids = Occupancy(analyses), _EventIdDemand(analyses.liveness.buffers())
    granted, is_short = [], False
    for _, loop, had, slots, group in sorted(_requests(analyses, candidates), key=lambda request: -request[0]):
        group = [buffer for buffer in group if buffer.slots == had]
        if slots > 2 and not ids.suffice(group, loop, slots):
            analyses.note(HeldBack.EVENT_IDS, slots <= _DEPTHS[1])
            continue
        if group and not occupancy.extend(group, loop, slots):
            is_short |= slots <= _DEPTHS[1]
            # Deep rings of some tiles are no use while others hold the loop back.
            group = [each for each in group[:_MAX_TRIED_SINGLY] if slots == 2 and occupancy.extend([each], loop, slots)]
        for buffer in group:
            granted.append((buffer, buffer.slots))
            buffer.slots = slots
            ids.claim(buffer, loop)
    return granted, is_short


def _take_back(analyses: Analyses, granted: list[tuple[Buffer, int]]) -> bool:
    """The least useful slots, where what is free lies in pieces. Says whether it took any."""
    took = False
    for space, planner in analyses.planners.items():
        grants, count = [each for each in granted if each[0].space is space], 1
        while grants and not planner.fits(analyses.liveness.buffers(space)):
            for buffer, slots in reversed(grants[-count:]):
                buffer.slots = slots
            del grants[-count:]
            took, count = True, 2 * count
    return took


def _rotate(analyses: Analyses, rings: dict[Buffer, Loop]) -> None:
    counters = Counters(analyses.program, analyses.program.footprints)
    for buffer, loop in rings.items():
        counters.require(loop, buffer.slots)
    counters.create()
    for buffer, loop in rings.items():
        assert isinstance(buffer.declaration, pto.AllocTileOp) and loop.op.parent
        rotate(buffer.declaration, buffer.slots, counters.slot(loop, buffer.slots), loop.op.parent, counters.constant)


class _EventIdDemand:
    """The event ids that a nest of loops takes between two pipes. The tiles of one body can share a ring of them."""

    def __init__(self, buffers: list[Buffer]) -> None:
        self._rings: dict[tuple[Loop, frozenset[Pipe]], dict[Body, int]] = {}
        self._first_use: dict[frozenset[Pipe], int] = {}
        """Outside all loops. A ring that took that flag's id too could not start until it had been awaited."""
        for buffer in buffers:
            if loop := buffer.body.loop:
                self.claim(buffer, loop)
            else:
                for pair in _pairs_of(buffer):
                    self._first_use[pair] = min(self._first_use.get(pair, FOREVER[1]), buffer.lifetime[0])

    def claim(self, buffer: Buffer, loop: Loop) -> None:
        for rings in self._of(buffer, loop).values():
            rings[buffer.body] = max(rings.get(buffer.body, 0), buffer.slots)

    def suffice(self, buffers: list[Buffer], loop: Loop, slots: int) -> bool:
        deeper: dict[frozenset[Pipe], dict[Body, int]] = {}
        for buffer in buffers:
            for pair, rings in self._of(buffer, loop).items():
                deeper.setdefault(pair, dict(rings))[buffer.body] = slots
        return all(
            sum(rings.values()) + (self._first_use.get(pair, FOREVER[1]) < loop.outermost.order) <= EVENT_IDS
            for pair, rings in deeper.items()
        )

    def _of(self, buffer: Buffer, loop: Loop) -> dict[frozenset[Pipe], dict[Body, int]]:
        return {pair: self._rings.setdefault((loop.outermost, pair), {}) for pair in _pairs_of(buffer)}


def _pairs_of(buffer: Buffer) -> list[frozenset[Pipe]]:
    return list(map(frozenset, combinations({access.effects.pipe for access in buffer.origins}, 2)))


def _runs(loop: Loop | None) -> int:
    """How often the loop's body is taken to run."""
    return assumed_trip_count(loop) * _runs(loop.body.loop) if loop else 1
