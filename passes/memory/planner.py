"""Gives buffers addresses in one memory, so that pipes wait for each other as little as the space allows.

Buffers that are live together never overlap. Beyond that, one that a transfer fills or empties is kept clear for a
margin before and after, because an address that is reused too soon makes one pipe wait for another.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from ptopass.analysis.program import Body, Loop, MemoryAccess, Program, outside_loops
from ptopass.dialects import pto
from ptopass.target import LIBRARY_SCRATCH, Pipe, Space, alignment, plannable

Span = tuple[int, int]
"""From and including, up to but without."""

FOREVER = (0, 1 << 40)
OUTLIVING = ("pto.comm.build_async_session", "pto.set_quant_vector", "pto.tget_scale_addr")
"""The ops whose tiles go on being used, by ops that do not name them."""

_COMPUTING = (Pipe.V, Pipe.M)
_COMPUTED_SHARE = 16
"""A margin matters this much less between ops of one pipe."""


class Buffer:
    """Bytes that move as a whole."""

    def __init__(self, space: Space, nbytes: int) -> None:
        self.space, self.nbytes = space, nbytes
        self.accesses: list[MemoryAccess] = []
        self.held: Loop | None = None
        """The outermost loop from one trip of which to the next it keeps its bytes."""
        self.untouched = False
        """It may be read where it was never written, so nothing else may have been there before."""
        self.slots = 1
        self.address = 0

    @property
    def slot_bytes(self) -> int:
        return -(-self.nbytes // alignment(self.space)) * alignment(self.space)

    @property
    def size(self) -> int:
        return self.slot_bytes * self.slots

    @property
    def body(self) -> Body:
        """The innermost one that holds all uses."""
        body = self.accesses[0].instruction.body
        for access in self.accesses:
            if access.instruction.body is not body:
                body = body.shared_with(access.instruction.body)
        return body

    def hold_through(self, loop: Loop | None) -> None:
        if loop and (not self.held or loop.body.depth < self.held.body.depth):
            self.held = loop

    def lifetime(self) -> Span:
        if not self.accesses or any(access.instruction.op.name in OUTLIVING for access in self.accesses):
            return FOREVER
        body = self.body
        if self.untouched:
            last = max((access.instruction for access in self.accesses), key=lambda step: step.order)
            return 0, (last.body.loop.outermost if last.body.loop else last).last_order + 1
        loop = self.held if self.held and self.held.body.depth < body.depth else body.loop if self.slots > 1 else None
        if loop:
            return loop.order, loop.last_order + 1
        # What is used both in and outside a loop lives through all its trips.
        nodes = [outside_loops(access.instruction, body) for access in self.accesses]
        return min(node.order for node in nodes), max(node.last_order for node in nodes) + 1


class Planner:
    def __init__(self, program: Program, space: Space, taken: Iterable[Span] = ()) -> None:
        self.space, self.capacity = space, plannable(program.arch, space)
        reserved = (step.op for step in program.other_instructions if isinstance(step.op, pto.ReserveBufferOp))
        rings = [(op.base, op.base + op.size) for op in reserved if op.space is space and op.base is not None]
        scratch = space is Space.VEC and any(
            step.effects and step.effects.library_scratch for step in program.instructions
        )
        self.taken = sorted([*taken, *rings, *[LIBRARY_SCRATCH] * scratch])

    def take(self, span: Span) -> None:
        insort(self.taken, span)

    @property
    def room(self) -> int:
        """The bytes that are not taken."""
        free = reach = 0
        for begin, end in (*self.taken, (self.capacity, self.capacity)):
            free, reach = free + max(0, min(begin, self.capacity) - reach), max(reach, end)
        return free

    def place(self, buffers: Sequence[Buffer]) -> bool:
        """False if they do not fit."""
        if self.side_by_side(buffers):
            return True
        lifetimes = [buffer.lifetime() for buffer in buffers]
        if not self.fits(buffers, lifetimes):
            return False
        best = [buffer.address for buffer in buffers]
        margins = [_Margins(buffer, lifetime) for buffer, lifetime in zip(buffers, lifetimes, strict=True)]
        horizon = max(end for _, end in lifetimes if end < FOREVER[1]) if set(lifetimes) != {FOREVER} else 1
        # A buffer's margin is the budget over its size, so small ones are the last to be crowded.
        low, high = 8, (horizon * max(buffer.size for buffer in buffers) * _COMPUTED_SHARE).bit_length()
        while low <= high:
            middle = (low + high) // 2
            if self.fits(buffers, [margin.stretched(1 << middle) for margin in margins]):
                best, low = [buffer.address for buffer in buffers], middle + 1
            else:
                high = middle - 1
        for buffer, address in zip(buffers, best, strict=True):
            buffer.address = address
        return True

    def fits(self, buffers: Sequence[Buffer], lifetimes: Sequence[Span]) -> bool:
        if peak(buffers, lifetimes)[0] > self.room:
            return False
        items = list(zip(buffers, lifetimes, strict=True))
        orders: list[Callable[[tuple[Buffer, Span]], tuple[int, int]]] = [
            lambda item: (-item[0].size, item[1][0]),
            lambda item: (item[1][0] - item[1][1], -item[0].size),
            lambda item: (item[1][0], -item[0].size),
        ]
        return any(self._first_fit(sorted(items, key=order)) for order in orders)

    def side_by_side(self, buffers: Sequence[Buffer]) -> bool:
        at = 0
        for buffer in buffers:
            buffer.address = self._lowest_gap(self.taken, buffer.size, at)
            at = buffer.address + buffer.size
        return at <= self.capacity

    def _first_fit(self, items: Sequence[tuple[Buffer, Span]]) -> bool:
        # Only the times at which a buffer is born matter, and neighbours are looked up by blocks of those.
        births = sorted({begin for _, (begin, _) in items})
        blocks: list[list[tuple[Span, Span]]] = [[] for _ in range(len(births) // _BLOCK + 1)]
        for buffer, (begin, end) in items:
            near = blocks[bisect_left(births, begin) // _BLOCK : (bisect_left(births, end) - 1) // _BLOCK + 1]
            busy = {place for block in near for (since, until), place in block if since < end and begin < until}
            buffer.address = self._lowest_gap(sorted((*busy, *self.taken)), buffer.size)
            if buffer.address + buffer.size > self.capacity:
                return False
            for block in near:
                block.append(((begin, end), (buffer.address, buffer.address + buffer.size)))
        return True

    def _lowest_gap(self, busy: Iterable[Span], size: int, at: int = 0) -> int:
        step = alignment(self.space)
        for begin, end in busy:
            if begin >= at + size:
                break
            at = max(at, -(-end // step) * step)
        return at


_BLOCK = 32


class _Margins:
    def __init__(self, buffer: Buffer, lifetime: Span) -> None:
        self.lifetime, self.size = lifetime, max(buffer.size, 1)
        self.loop = buffer.body.loop if buffer.accesses else None
        moved = [access for access in buffer.accesses if access.effects.pipe not in _COMPUTING]
        self.filled = any(access.role.writes for access in moved)
        self.emptied = any(access.role.reads for access in moved)

    def stretched(self, budget: int) -> Span:
        margin, loop = budget // self.size, self.loop
        begin = self.lifetime[0] - (margin if self.filled else margin // _COMPUTED_SHARE)
        end = self.lifetime[1] + (margin if self.emptied else 0)
        while loop and (begin < loop.order or end > loop.last_order + 1):
            # The margin reaches into the next trip.
            begin, end, loop = min(begin, loop.order), max(end, loop.last_order + 1), loop.body.loop
        return begin, end


def peak(buffers: Sequence[Buffer], lifetimes: Sequence[Span]) -> tuple[int, int]:
    """The most bytes that are live at once, and when."""
    changes = sorted(
        change
        for buffer, (begin, end) in zip(buffers, lifetimes, strict=True)
        for change in ((begin, buffer.size), (end, -buffer.size))
    )
    totals = accumulate(change for _, change in changes)
    return max(zip(totals, (when for when, _ in changes), strict=True), key=lambda point: point[0], default=(0, 0))


def can_overwrite(result: MemoryAccess, source: MemoryAccess) -> bool:
    """Whether an op that allows it may write its result over this source, starting at the same address."""
    assert result.tile and source.tile
    written, read = result.tile.layout, source.tile.layout
    alike = (written.rows, written.cols, written.layout) == (read.rows, read.cols, read.layout)
    return alike and written.element_bits <= read.element_bits
