"""Gives buffers addresses in one memory, so that pipes wait for each other as little as the space allows.

    time ->        0    1    2    3    4
    loaded %a   ...##########                 # live, . margin
    loaded %b             ....##########      %b could have %a's bytes, but its load would wait for %a's reader

Buffers that are live together never overlap. Beyond that, one that a transfer fills or empties is kept clear for a
margin before and after. The margins are made as wide as still fits.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence

from ptopass.analysis.addresses import UNPLACED
from ptopass.analysis.liveness import FOREVER, Buffer, Span, peak
from ptopass.analysis.program import Program
from ptopass.dialects import pto
from ptopass.passes.memory.banks import Banks
from ptopass.target import LIBRARY_SCRATCH, Pipe, Space, alignment, plannable
from ptopass.target.costs import BANK_GROUP_BYTES

Placement = dict[Buffer, int]
_Claim = tuple[Buffer, list[Span]]
"""A buffer needs its bytes at the times in its spans."""

_COMPUTING = (Pipe.V, Pipe.M)
_COMPUTED_SHARE = 16
"""A margin matters this much less between ops of one pipe."""
_BIRTHS_PER_BUCKET = 32


def taken_by(program: Program) -> Iterator[tuple[Space, Span]]:
    """The bytes that the program uses at addresses that are given."""
    for instruction in (*program.instructions, *program.other_instructions):
        op = instruction.op
        if isinstance(op, pto.ReserveBufferOp) and op.base is not None:
            yield op.space, (op.base, op.base + op.size)
        elif isinstance(op, pto.PopOp) and (base := pto.constant_of((fifo := pto.fifo_of(op)).base)) is not None:
            yield fifo.space, (base, base + fifo.local_slots * fifo.slot_bytes)
        for access in instruction.accesses:
            if access.declared is None:
                yield Space.VEC, LIBRARY_SCRATCH
            elif access.tile and access.tile.low < UNPLACED and access.tile.high <= UNPLACED:
                yield access.space, (access.tile.low, access.tile.high)


class Planner:
    def __init__(self, program: Program, space: Space, taken: Iterable[tuple[Space, Span]]) -> None:
        self.space, self.arch, self.limit = space, program.arch, plannable(program.arch, space)
        self._taken = sorted({span for where, span in taken if where is space})

    @property
    def room(self) -> int:
        """The bytes that are not taken."""
        free = reach = 0
        for begin, end in (*self._taken, (self.limit, self.limit)):
            free, reach = free + max(0, min(begin, self.limit) - reach), max(reach, end)
        return free

    def side_by_side(self, buffers: Sequence[Buffer]) -> Placement | None:
        placement, at = {}, 0
        for buffer in buffers:
            placement[buffer] = self._lowest_gap(self._taken, buffer.size, at)
            at = placement[buffer] + buffer.size
        return placement if at <= self.limit else None

    def apart(self, buffers: Sequence[Buffer]) -> Placement | None:
        """With no bytes used twice."""
        placement = self.side_by_side(buffers)
        return placement and self._across_banks([(each, [FOREVER]) for each in buffers], placement)

    def fits(self, buffers: list[Buffer]) -> bool:
        return self.side_by_side(buffers) is not None or bool(self._pack([(each, [each.lifetime]) for each in buffers]))

    def place(self, buffers: list[Buffer]) -> Placement | None:
        """With the widest margins that fit."""
        if not (best := self._pack(claims := [(each, [each.lifetime]) for each in buffers])):
            return None
        margins = list(map(_Margins, buffers))
        horizon = max((end for _, end in (each.lifetime for each in margins) if end < FOREVER[1]), default=1)
        # A buffer's margin is the budget over its size, so small ones are the last to be crowded.
        low, high = 8, (horizon * max(buffer.size for buffer in buffers) * _COMPUTED_SHARE).bit_length()
        while low <= high:
            middle = (low + high) // 2
            if placement := self._pack(wider := [(each.buffer, each.stretched(1 << middle)) for each in margins]):
                best, claims, low = placement, wider, middle + 1
            else:
                high = middle - 1
        return self._across_banks(claims, best)

    def _across_banks(self, claims: list[_Claim], found: Placement) -> Placement:
        """A placement that meets the same claims with fewer bank conflicts, or else the one that was found."""
        if not (banks := Banks([buffer for buffer, _ in claims], self.arch)).ops_of:
            return found
        items = [(buffer, spans, buffer.size) for buffer, spans in claims]
        orders: list[Callable[[tuple[Buffer, list[Span], int]], tuple[int, int]]] = [
            lambda item: (0, item[0].lifetime[0]) if item[0] in banks.ops_of else (1, -item[2]),
            lambda item: (-item[2], item[0].lifetime[0]),
        ]
        others = filter(None, (self._first_fit(sorted(items, key=order), banks) for order in orders))
        return max((found, *others), key=banks.gain)

    def _pack(self, claims: list[_Claim]) -> Placement | None:
        if peak((buffer.size, span) for buffer, spans in claims for span in spans)[0] > self.room:
            return None
        items = [(buffer, spans, buffer.size) for buffer, spans in claims]
        orders: list[Callable[[tuple[Buffer, list[Span], int]], tuple[int, int]]] = [
            lambda item: (-item[2], item[1][0][0]),
            lambda item: (item[1][0][0] - item[1][0][1], -item[2]),
            lambda item: (item[1][0][0], -item[2]),
        ]
        return next(filter(None, (self._first_fit(sorted(items, key=order)) for order in orders)), None)

    def _first_fit(
        self, items: Sequence[tuple[Buffer, list[Span], int]], banks: Banks | None = None
    ) -> Placement | None:
        # Only the times at which a span begins matter, and neighbours are looked up by buckets of those.
        births, placement = sorted({begin for _, spans, _ in items for begin, _ in spans}), {}
        buckets: list[list[tuple[Span, Span]]] = [[] for _ in range(len(births) // _BIRTHS_PER_BUCKET + 1)]
        for buffer, spans, size in items:
            near = [
                (begin, end, bucket)
                for begin, end in spans
                for bucket in buckets[
                    bisect_left(births, begin) // _BIRTHS_PER_BUCKET : (bisect_left(births, end) - 1)
                    // _BIRTHS_PER_BUCKET
                    + 1
                ]
            ]
            busy = {
                place
                for begin, end, bucket in near
                for (since, until), place in bucket
                if since < end and begin < until
            }
            address = placement[buffer] = self._lowest_gap(occupied := sorted((*busy, *self._taken)), size)
            if address + size > self.limit:
                return None
            if banks and buffer in banks.ops_of:
                gains = {}
                for start in list(banks.starts(buffer, placement, self.limit)):
                    if (at := self._lowest_gap(occupied, size, *start)) + size <= self.limit:
                        placement[buffer] = at
                        gains[at] = banks.gain(placement, buffer)
                address = placement[buffer] = max(sorted(gains), key=gains.__getitem__)
            for begin, end, bucket in near:
                bucket.append(((begin, end), (address, address + size)))
        return placement

    def _lowest_gap(self, busy: Iterable[Span], size: int, at: int = 0, remainder: int | None = None) -> int:
        step, rest = (alignment(self.space), 0) if remainder is None else (2 * BANK_GROUP_BYTES, remainder)
        at += (rest - at) % step
        for begin, end in busy:
            if begin >= at + size:
                break
            if end > at:
                at = end + (rest - end) % step
        return at


class _Margins:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.lifetime, self.size = buffer, buffer.lifetime, max(buffer.size, 1)
        self.loop = buffer.body.loop if buffer.origins else None
        moved = [access for access in buffer.origins if access.effects.pipe not in _COMPUTING]
        self.filled = any(access.role.writes for access in moved)
        self.emptied = any(access.role.reads for access in moved)

    def stretched(self, budget: int) -> list[Span]:
        margin, loop = budget // self.size, self.loop
        begin = self.lifetime[0] - (margin if self.filled else margin // _COMPUTED_SHARE)
        end = self.lifetime[1] + (margin if self.emptied else 0)
        while loop and (begin < loop.order or end > loop.last_order + 1):
            # The margin reaches into the iteration before or after.
            first, last = loop.order, loop.last_order + 1
            if end - begin < last - first:
                return [(begin, end), (last - (first - begin), last) if begin < first else (first, first + end - last)]
            begin, end, loop = min(begin, first), max(end, last), loop.body.loop
        return [(begin, end)]
