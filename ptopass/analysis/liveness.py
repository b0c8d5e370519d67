"""The tiles that have no address yet: which accesses go to each, and for how long it needs its bytes.

    %sum = alloc_tile
    scf.for                          %sum lives through the loop, since it is declared outside
      %x = alloc_tile
      tload -> %x                    %x lives from here
      tadd %sum, %x -> %sum          to here, since a declaration starts afresh on each iteration

Times are the `order`s of the program's nodes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate
from operator import attrgetter

from xdsl.ir import Operation, OpResult, SSAValue

from ptopass.analysis.addresses import declaration_of
from ptopass.analysis.carried import origins
from ptopass.analysis.dependences import Dependences
from ptopass.analysis.program import Body, Loop, MemoryAccess, Program, outside_loops
from ptopass.analysis.regions import Region
from ptopass.caching import cached_property
from ptopass.dialects import pto
from ptopass.dialects.pto import Permit
from ptopass.target import Space, alignment

Span = tuple[int, int]
"""From and including, up to but without."""

FOREVER = (0, 1 << 40)
LIVE_IN = "pto.live_in"
"""On a declaration whose tile may be read where nothing has written it. No earlier tile takes its bytes."""

_order = attrgetter("order")
_OUTLIVING = ("pto.comm.build_async_session", "pto.set_quant_vector", "pto.tget_scale_addr")
"""The ops whose tiles go on being used, by ops that do not name them."""


def extent_of(op: pto.AllocOp | pto.ReserveBufferOp) -> tuple[Space, int]:
    return ((kind := op.result.type).space, kind.nbytes) if isinstance(op, pto.AllocOp) else (op.space, op.size)


class Buffer:
    """Bytes that are placed as a whole."""

    def __init__(self, declaration: pto.AllocOp | pto.ReserveBufferOp, depth: int = 0) -> None:
        self.declaration = declaration
        self.space, self.nbytes = extent_of(declaration)
        self._alignment = alignment(self.space)
        self.slots = 1
        """How many copies of it are planned, to be used in turn."""
        self.origins: dict[MemoryAccess, int] = {}
        """Its accesses, each with the address that the access's footprint takes the buffer to start at."""
        self.depth = depth
        """It keeps its bytes from one iteration to the next in all loops but this many outer ones."""
        self.is_plain = isinstance(declaration, pto.AllocTileOp)
        """Whether it is a single tile that only its own accesses can reach, and that nothing ties to an address."""
        self.live_in = LIVE_IN in declaration.attributes
        self.lives_forever = isinstance(declaration, pto.ReserveBufferOp)

    @property
    def accesses(self) -> list[MemoryAccess]:
        return list(self.origins)

    @cached_property
    def writes(self) -> list[MemoryAccess]:
        return [access for access in self.origins if access.role.writes]

    @property
    def slot_bytes(self) -> int:
        return -(-self.nbytes // self._alignment) * self._alignment

    @property
    def size(self) -> int:
        return self.slot_bytes * self.slots

    @cached_property
    def body(self) -> Body:
        """The innermost one that holds all its accesses."""
        body, *others = dict.fromkeys(access.instruction.body for access in self.origins)
        for other in others:
            body = body.shared_with(other)
        return body

    @property
    def carrier(self) -> Loop | None:
        """The outermost loop around all its accesses from one iteration of which to the next it keeps its bytes."""
        loop, body = None, self.body
        while body.loop and body.depth > self.depth:
            loop, body = body.loop, body.loop.body
        return loop

    @property
    def is_fresh(self) -> bool:
        """Whether it is plain, and declared anew in each iteration of the loops around its uses."""
        return self.is_plain and self.body.depth <= self.depth

    @property
    def is_value(self) -> bool:
        """Whether it is born and dead within one iteration of the loops around it."""
        return not self.live_in and self.is_fresh

    @cached_property
    def _span(self) -> Span:
        # What is used both in and outside a loop lives through all its iterations.
        instructions = [access.instruction for access in self.origins]
        first, last = (outside_loops(pick(instructions, key=_order), self.body) for pick in (min, max))
        return first.order, last.last_order + 1

    @property
    def lifetime(self) -> Span:
        if self.lives_forever or not self.origins:
            return FOREVER
        if self.live_in:
            return 0, self.body.loop.outermost.last_order + 1 if self.body.loop else self._span[1]
        loop = self.carrier or (self.body.loop if self.slots > 1 else None)
        return (loop.order, loop.last_order + 1) if loop else self._span

    def region(self, access: MemoryAccess) -> Region:
        """The bytes that an access may touch on any iteration, counted from the buffer's start."""
        footprint = access.footprint
        whole = Region.contiguous(footprint.low, footprint.high - footprint.low)
        return (whole if footprint.base.terms else footprint.region).shifted(-self.origins[access])

    def forget(self, access: MemoryAccess) -> None:
        del self.origins[access]
        self._changed()

    def absorb(self, other: Buffer, offset: int) -> None:
        """The other lies that many bytes into this one."""
        self.origins.update((access, origin - offset) for access, origin in other.origins.items())
        self.nbytes, self.depth = max(self.nbytes, offset + other.nbytes), min(self.depth, other.depth)
        self.is_plain &= other.is_plain
        self.live_in |= other.live_in
        self.lives_forever |= other.lives_forever
        other.origins = {}
        self._changed()

    def _changed(self) -> None:
        for name in ("writes", "body", "_span"):
            vars(self).pop(name, None)


class Liveness:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.declared: dict[Operation, Buffer] = {}
        self.buffer_of: dict[MemoryAccess, Buffer] = {}
        """For the accesses that go straight to one buffer, and not through a branch, a loop or a select."""
        self._behind: dict[SSAValue, list[Buffer]] = {}
        tiles: dict[SSAValue, list[tuple[Buffer, int, bool]]] = {}
        for access in (access for instruction in program.instructions for access in instruction.accesses):
            if access.tile and access.declared:
                if (places := tiles.get(tile := access.declared.value)) is None:
                    places = tiles[tile] = self._places(tile)
                for buffer, origin, is_straight in places:
                    buffer.origins[access] = origin
                    if is_straight:
                        self.buffer_of[access] = buffer
                    else:
                        buffer.is_plain = False
        for instruction in (*program.instructions, *program.other_instructions):
            if not instruction.effects or Permit.RELOCATE not in instruction.effects.permits:
                for value in instruction.op.operands:
                    for buffer in self.behind(value) if isinstance(value.type, pto.TileType) else ():
                        buffer.is_plain = False
                        buffer.lives_forever |= instruction.op.name in _OUTLIVING

    def _places(self, tile: SSAValue) -> list[tuple[Buffer, int, bool]]:
        """Each buffer behind the tile, with its origin and whether the tile is cut straight from it."""
        declaration, address_of = declaration_of(tile).owner, self.program.footprints.of
        return [
            (each, address_of(each.declaration.result).constant, each.declaration is declaration)
            for each in self.behind(tile)
        ]

    def behind(self, tile: SSAValue) -> list[Buffer]:
        """The buffers that a tile may be a part of."""
        if (buffers := self._behind.get(tile)) is None:
            found = (owner,) if isinstance(owner := tile.owner, pto.AllocOp) else declarations_behind(tile)
            unplaced = [op for op in found if isinstance(op, pto.AllocOp) and op.addr is None]
            buffers = self._behind[tile] = [self.declared.get(op) or self._declare(op) for op in unplaced]
        return buffers

    def _declare(self, op: pto.AllocOp) -> Buffer:
        return self.declared.setdefault(op, Buffer(op, self.program.footprints.depth(op.parent)))

    def buffers(self, space: Space | None = None) -> list[Buffer]:
        """Those that are accessed."""
        return [buffer for buffer in self.declared.values() if buffer.origins and space in (None, buffer.space)]

    def spaces(self) -> list[Space]:
        return list(dict.fromkeys(buffer.space for buffer in self.buffers()))

    def merge(self, keeper: Buffer, other: Buffer, offset: int) -> None:
        self.buffer_of.update((access, keeper) for access in other.origins if access in self.buffer_of)
        keeper.absorb(other, offset)

    def shorten(self, buffers: list[Buffer], values: Dependences) -> None:
        """Lets each live through just the loops that really carry its bytes, wherever it is declared."""
        for buffer in buffers:
            depth = buffer.body.depth
            for read in (access for access in buffer.origins if access.role.reads):
                for loop in (dependence.loop for dependence in values.writes_seen_by(read)):
                    if loop and (loop.body.depth >= buffer.depth or read not in self.buffer_of):
                        depth = min(depth, loop.body.depth)
            buffer.depth = depth


def declarations_behind(tile: SSAValue) -> Iterator[Operation | SSAValue]:
    """The ops that make the tiles that it may be a part of, or the function's arguments that it may be."""
    pending, seen = [declaration_of(tile)], set()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if (sources := origins(value)) == [value]:
                yield value.op if type(value) is OpResult else value
            else:
                pending += map(declaration_of, sources)


def peak(claims: Iterable[tuple[int, Span]]) -> tuple[int, int]:
    """The most bytes that are claimed at once, and when."""
    changes = sorted(change for size, (begin, end) in claims for change in ((begin, size), (end, -size)))
    totals = accumulate(change for _, change in changes)
    return max(zip(totals, (when for when, _ in changes), strict=True), key=lambda point: point[0], default=(0, 0))
