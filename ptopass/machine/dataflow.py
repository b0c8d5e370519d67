"""Names every byte by the computation that made it.

A name is a hash of the op and of the names that it read, and never of a local address. Two kernels that leave the same
names in global memory compute the same results, wherever they keep their tiles and however they order independent work.

    tload in -> x       x holds a = bytes 0..2047 of in, however many loads bring them
    tmov x -> y         y holds a too, since a copy keeps names
    texp y -> y         y holds b = hash(texp, a)
    tstore y -> out     out holds b, with or without the tmov

The bytes that an op must write take its name. Those that it only may write take a hash of that and of what they held.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from sys import maxsize

from ptopass.dialects.pto import FenceOp, Remote, Role
from ptopass.machine.byte_sets import ByteSet, Memory
from ptopass.machine.trace import Work
from ptopass.target import Space

INITIAL = 0
"""The name of what a memory holds at the start."""
UNDEFINED = 1
"""The name of anything made from a tile that has neither an address nor a value. Any result may stand for it."""

Cell = tuple[int, int]
"""A name, and the address at which byte 0 of the named value would lie."""
Piece = tuple[int, int, int]
"""A name, an offset into the named value, and a length."""


class Contents:
    """One memory, as cells that each reach to the start of the next."""

    def __init__(self, name: int) -> None:
        self.starts = [-maxsize]
        self.cells: list[Cell] = [(name, 0)]

    def cells_in(self, begin: int, end: int) -> Iterator[tuple[int, int, Cell]]:
        at = bisect_right(self.starts, begin) - 1
        while begin < end:
            stop = min(end, self.starts[at + 1]) if at + 1 < len(self.starts) else end
            yield begin, stop, self.cells[at]
            begin, at = stop, at + 1

    def assign(self, begin: int, end: int, cell: Cell) -> None:
        first, last = bisect_left(self.starts, begin), bisect_right(self.starts, end)
        self.cells[first:last] = cell, self.cells[last - 1]
        self.starts[first:last] = begin, end

    def copy(self) -> "Contents":
        copy = Contents(INITIAL)
        copy.starts, copy.cells = self.starts.copy(), self.cells.copy()
        return copy


Snapshot = dict[int, Contents]
"""Global memory, by the number of the pointer argument."""


class Dataflow:
    def __init__(self) -> None:
        self.remote: list[tuple[Work, int, Snapshot]] = []
        """What another core can observe: each op, its name, and global memory if the op releases it."""
        self.undefined_scalar = False
        """Whether a scalar was read from undefined bytes, after which the run may go any way."""
        self.misshapen: Work | None = None
        """The first instruction with a tile whose valid shape does not lie within it."""
        self._contents: dict[Memory, Contents] = {}
        self._acquired = 0

    def snapshot(self) -> Snapshot:
        return {memory.argument: held.copy() for memory, held in self._contents.items() if memory.space is Space.GM}

    def forget(self, memory: Memory) -> None:
        self._contents.pop(memory, None)

    def execute(self, work: Work, overwritten: Mapping[int, ByteSet], signature: int, verbatim: bool = False) -> int:
        """Returns the name of the op's result. The signature tells the op, its modes, scalars and shapes.

        `overwritten` gives, by the number of the access, what a write surely covers if that is less than it may.
        A `verbatim` transfer keeps its bytes in their order.
        """
        effects, touched, name = work.effects, work.touched, signature
        if (verbatim or effects.copies) and overwritten.get(0, touched[0]).size == touched[1].size:
            pieces = self._load(touched[1]) if touched[1].memory.space is Space.GM else self._read(touched[1])
            self._overwrite(touched[0], overwritten.get(0, touched[0]), pieces, 0 if verbatim else name)
            return name
        for access, bytes in zip(work.accesses, touched, strict=True):
            if access.reads and name != UNDEFINED:
                name = self._derive(name, bytes)
        if effects.remote is not Remote.NONE and not isinstance(work.op, FenceOp):
            self.remote.append((work, name, self.snapshot() if Remote.RELEASES in effects.remote else {}))
            self._acquired += Remote.ACQUIRES in effects.remote
            if name != UNDEFINED and not any(access.reads for access in work.accesses):
                name = hash((name, len(self.remote)))  # What is popped depends on when.
        for number, (access, may) in enumerate(zip(work.accesses, touched, strict=True)):
            if access.writes:
                left = name if access.role is not Role.SCRATCH else _blank(may.memory)
                must = overwritten.get(number, may)
                self._overwrite(may, must, [(left, 0, must.size)], name)
        return name

    def _overwrite(self, may: ByteSet, must: ByteSet, pieces: list[Piece], name: int) -> None:
        if may != must:
            mixed, at = list[Piece](), 0
            for held, offset, length in self._read(may):
                shift = 0 if held == INITIAL else offset - at
                mixed.append((UNDEFINED if UNDEFINED in (name, held) else hash((name, held, shift)), at, length))
                at += length
            self._write(may, mixed)
        self._write(must, pieces)

    def _derive(self, name: int, bytes: ByteSet) -> int:
        memory, pieces = bytes.memory, self._read(bytes)
        if any(piece[0] == UNDEFINED for piece in pieces):
            return UNDEFINED
        if memory.space is Space.GM:
            return hash((name, memory.argument, self._acquired, bytes[1:], *pieces))
        return hash((name, *pieces))

    def _load(self, bytes: ByteSet) -> list[Piece]:
        """What this core has not written is named by its place, and by how often another core may have changed it."""
        contents, unwritten = (
            self._contents.get(bytes.memory, Contents(INITIAL)),
            hash((bytes.memory.argument, self._acquired)),
        )
        return [
            (unwritten, begin, end - begin) if name == INITIAL else (name, begin - origin, end - begin)
            for span in bytes.spans()
            for begin, end, (name, origin) in contents.cells_in(*span)
        ]

    def _read(self, bytes: ByteSet) -> list[Piece]:
        if bytes.memory not in self._contents:
            return [(_blank(bytes.memory), 0, bytes.size)] if bytes.run else []
        contents, pieces = self._contents[bytes.memory], list[Piece]()
        for span in bytes.spans():
            for begin, end, (name, origin) in contents.cells_in(*span):
                is_blank = name in (INITIAL, UNDEFINED)
                offset = 0 if is_blank else begin - origin
                if pieces and pieces[-1][0] == name and (is_blank or pieces[-1][1] + pieces[-1][2] == offset):
                    pieces[-1] = name, pieces[-1][1], pieces[-1][2] + end - begin
                else:
                    pieces.append((name, offset, end - begin))
        return pieces

    def _write(self, bytes: ByteSet, pieces: list[Piece]) -> None:
        memory = bytes.memory
        contents = self._contents.get(memory) or self._contents.setdefault(memory, Contents(_blank(memory)))
        remaining = iter(pieces)
        name = offset = left = 0
        for begin, end in bytes.spans():
            while begin < end:
                if not left:
                    name, offset, left = next(remaining)
                length = min(left, end - begin)
                contents.assign(begin, begin + length, (name, 0 if name in (INITIAL, UNDEFINED) else begin - offset))
                begin, offset, left = begin + length, offset + length, left - length


def _blank(memory: Memory) -> int:
    return INITIAL if memory.placed else UNDEFINED


def first_difference(expected: Snapshot, found: Snapshot) -> tuple[int, int] | None:
    """The pointer argument and the offset of the first byte that is computed differently."""
    untouched = Contents(INITIAL)
    for argument in sorted(expected.keys() | found.keys()):
        for begin, end, cell in expected.get(argument, untouched).cells_in(-maxsize, maxsize):
            if cell[0] != UNDEFINED:
                for at, _, other in found.get(argument, untouched).cells_in(begin, end):
                    if other != cell:
                        return argument, at
    return None
