"""The accesses that a run has made to one memory, for finding those that a new one overlaps."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from operator import attrgetter

from ptopass.machine.byte_sets import ByteSet
from ptopass.machine.trace import Work

Record = tuple[int, Work, int]
"""An instruction's number, the instruction, and which of its accesses is meant."""

_FEW = 64
_BEGIN = attrgetter("begin")


class AccessHistory:
    """The latest access to each set of bytes. A loop that sweeps a tensor leaves many, so those are also indexed."""

    def __init__(self) -> None:
        self._records: dict[ByteSet, Record] = {}
        """Oldest first."""
        self._unindexed: list[ByteSet] = []
        self._by_address: list[ByteSet] = []
        self._longest = 0

    def add(self, bytes: ByteSet, record: Record) -> None:
        if self._records.pop(bytes, None) is None:
            self._unindexed.append(bytes)
        self._records[bytes] = record

    def near(self, bytes: ByteSet, wanted: int) -> Iterable[tuple[ByteSet, Record]]:
        """All that overlap the bytes and perhaps others, newest first. The caller stops within the `wanted` newest."""
        if wanted > _FEW and len(self._records) > _FEW:
            for each in self._unindexed:
                insort(self._by_address, each, key=_BEGIN)
                self._longest = max(self._longest, each.end - each.begin)
            self._unindexed.clear()
            first = bisect_left(self._by_address, bytes.begin - self._longest, key=_BEGIN)
            end = bisect_left(self._by_address, bytes.end, key=_BEGIN)
            if 4 * (end - first) < min(wanted, len(self._records)):
                found = ((each, self._records[each]) for each in self._by_address[first:end])
                return sorted(found, key=lambda item: item[1][::2], reverse=True)
        return reversed(self._records.items())
