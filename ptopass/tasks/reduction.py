"""The transitive reduction of edges that are all known in advance.

A task is live until its last edge. Only a live task has a bit in the sets of ancestors, and its bit then goes to a
later task. So a thousand independent chains need about a thousand bits, however long they are.

Bits are freed in batches, each of which starts an epoch. A set from an earlier epoch is masked when it is read.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

_LEAST_BATCH = 1024


def unimplied(
    known: Sequence[Sequence[int]], wanted: Sequence[Sequence[int]], expired: Mapping[int, Sequence[int]]
) -> Iterator[tuple[int, ...]]:
    """For each task, the `wanted` predecessors that no other edges imply. Both kinds are given latest first."""
    bits = _Bits()
    # A task's own bit, its ancestors, whether that set has the own bit too, and its epoch.
    live: dict[int, tuple[int, int, bool, int]] = {}
    previous = 0
    for task, (waits, follows) in enumerate(zip(known, wanted, strict=True)):
        own = bits.take()
        ancestors, direct = 0, set()
        for predecessor in (*waits, *follows):
            bit, theirs, has_own, epoch = live[predecessor]
            if not ancestors >> bit & 1:
                direct.add(predecessor)
                theirs = theirs if epoch == bits.epoch else theirs & bits.valid[epoch]
                theirs = theirs if has_own else theirs | 1 << bit
                ancestors = ancestors | theirs if ancestors else theirs
        if ancestors == previous:  # The tasks of a fan share one set.
            live[task] = own, previous, False, bits.epoch
        else:
            live[task], previous = (own, ancestors | 1 << own, True, bits.epoch), ancestors
        for dead in expired.get(task, ()):
            bits.expired.append(live.pop(dead)[0])
        yield tuple(sorted(direct.difference(waits)))


class _Bits:
    def __init__(self) -> None:
        self.epoch = 0
        self.expired: list[int] = []
        self._free: list[int] = []
        self._count = 0
        self.valid: list[int] = []  # By earlier epoch, the bits that have kept their task since.

    def take(self) -> int:
        if not self._free and len(self.expired) > max(_LEAST_BATCH, self._count // 16):
            self._free, self.expired = sorted(self.expired, reverse=True), []
            kept = (1 << self._count) - 1 - _mask(self._free)
            self.valid = [*(bits & kept for bits in self.valid), kept]
            self.epoch += 1
        if self._free:
            return self._free.pop()
        self._count += 1
        return self._count - 1


def _mask(bits: Iterable[int]) -> int:
    mask = 0
    for bit in bits:
        mask |= 1 << bit
    return mask
