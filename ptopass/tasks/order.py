"""Which tasks happen before which. With the edges 0 -> 2, 1 -> 2 and 2 -> 4, task 4's ancestors are 0b00111.

Tasks are numbered in submission order, and a set of them is a bit mask cut into blocks. One whole mask per task would
be quadratic in time and memory. But tasks that are close in number mostly have the same distant ancestors, so each
owns only the block that it lies in, and shares a `_Past` of all the blocks before that.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count, zip_longest

BLOCK = 2048
_FULL = (1 << BLOCK) - 1
_REMEMBERED = 256  # Results of work on pasts. Each keeps its operands alive.
_serials = count()

TaskMasks = dict[int, int]  # A set of tasks: the mask of each block that has a member.


class _Past:
    """Blocks that no longer change. It is compared by identity, so work on it is cheap to remember."""

    __slots__ = ("blocks", "full", "serial")

    def __init__(self, blocks: tuple[int, ...], full: int) -> None:
        while full < len(blocks) and blocks[full] == _FULL:
            full += 1
        self.blocks = blocks
        self.full = full  # How many blocks at the start lack no task.
        self.serial = next(_serials)


_NO_PAST = _Past((), 0)


class Ancestors:
    """The tasks that are known to finish before `task` starts."""

    __slots__ = ("block", "past", "recent", "task")

    def __init__(self, task: int) -> None:
        self.task = task
        self.block = task // BLOCK
        self.past = _NO_PAST
        self.recent = 0

    def __contains__(self, task: int) -> bool:
        block = task // BLOCK
        return (self.recent if block == self.block else self.bits(block)) >> task % BLOCK & 1 == 1

    def bits(self, block: int) -> int:
        if block == self.block:
            return self.recent
        blocks = self.past.blocks
        return blocks[block] if block < len(blocks) else 0


class HappensBefore:
    """The transitive closure of a graph that grows a task at a time."""

    def __init__(self) -> None:
        self._ancestors: dict[int, Ancestors] = {}
        self._count = 0
        self._union = lru_cache(maxsize=_REMEMBERED)(_union)
        self._as_past = lru_cache(maxsize=_REMEMBERED)(_as_past)

    def __len__(self) -> int:
        return self._count

    def add_task(self) -> Ancestors:
        ancestors = self._ancestors[self._count] = Ancestors(self._count)
        self._count += 1
        return ancestors

    def forget(self, task: int) -> None:
        """Free the ancestors of a task from which no more edges will start."""
        del self._ancestors[task]

    def add_edge(self, predecessor: int, ancestors: Ancestors) -> bool:
        """Order the newest task, whose `ancestors` these are, after another. False if it already was."""
        if predecessor in ancestors:
            return False
        earlier = self._ancestors[predecessor]
        if earlier.block == ancestors.block:
            ancestors.recent |= earlier.recent | 1 << predecessor % BLOCK
            past = earlier.past
        else:
            past = self._as_past(earlier)
        if ancestors.past is _NO_PAST:
            ancestors.past = past
        elif past is not ancestors.past and past is not _NO_PAST:
            ancestors.past = self._union(ancestors.past, past)
        return True


def _as_past(ancestors: Ancestors) -> _Past:
    """A task and its ancestors, as tasks of later blocks hold them."""
    blocks = ancestors.past.blocks
    padding = (0,) * (ancestors.block - len(blocks))
    return _Past((*blocks, *padding, ancestors.recent | 1 << ancestors.task % BLOCK), ancestors.past.full)


def _union(a: _Past, b: _Past) -> _Past:
    """Reuses an operand where it can, the older first, so that equal sets soon become one object."""
    if b.serial < a.serial:
        a, b = b, a
    full = max(a.full, b.full)
    rest = [
        x if x is y or not y else y if not x else x if (both := x | y) == x else y if both == y else both
        for x, y in zip_longest(a.blocks[full:], b.blocks[full:], fillvalue=0)
    ]
    blocks = (_FULL,) * full + tuple(rest)
    return a if blocks == a.blocks else b if blocks == b.blocks else _Past(blocks, full)


def add_to(masks: TaskMasks, task: int) -> None:
    block = task // BLOCK
    masks[block] = masks.get(block, 0) | 1 << task % BLOCK


def remove_from(masks: TaskMasks, task: int) -> None:
    block = task // BLOCK
    if rest := masks.pop(block, 0) & ~(1 << task % BLOCK):
        masks[block] = rest


def outside(sets: Sequence[TaskMasks], ancestors: Ancestors) -> Iterator[int]:
    """The members of any of `sets` that are not in `ancestors`, latest first. `ancestors` may grow between two."""
    dense = sum(map(len, sets)) > ancestors.block
    for block in range(ancestors.block, -1, -1) if dense else sorted(set().union(*sets), reverse=True):
        if block < ancestors.past.full:
            return
        left = 0
        for masks in sets:
            if block in masks:
                left |= masks[block]
        while left := left ^ (left & ancestors.bits(block)):
            bit = left.bit_length() - 1
            left ^= 1 << bit
            yield block * BLOCK + bit


class TaskSet:
    """A set to which tasks are added in submission order."""

    __slots__ = ("_blocks", "_included_in", "_latest")

    def __init__(self, task: int) -> None:
        self._latest = task
        self._blocks: dict[int, int] | None = None  # Most sets never get a second member.
        self._included_in: tuple[_Past, int] | None = None  # It holds all of our blocks below that number.

    def add(self, task: int) -> None:
        if task != self._latest:
            blocks = self._blocks = self._blocks or self._as_blocks()
            block, bit = divmod(task, BLOCK)
            blocks[block] = blocks.get(block, 0) | 1 << bit
            self._latest = task

    def become_union(self, others: Sequence["TaskSet"]) -> None:
        blocks: dict[int, int] = {}
        for other in others:
            for block, bits in other._as_blocks().items():
                blocks[block] = blocks[block] | bits if block in blocks else bits
        self._blocks = dict(sorted(blocks.items()))
        self._latest = max([other._latest for other in others])
        self._included_in = None

    def latest_outside(self, ancestors: Ancestors, below: int) -> int:
        """The latest member before task `below` that is not one of `ancestors`, or -1."""
        settled = ancestors.past.full
        if self._latest < settled * BLOCK:
            return -1
        if self._latest < below and self._latest not in ancestors:
            return self._latest
        if self._blocks is None:
            return -1
        last_block, last_bit = divmod(below, BLOCK)
        if self._included_in and self._included_in[0] is ancestors.past:
            settled = self._included_in[1]
        for block, bits in reversed(self._blocks.items()):
            if block < settled:
                break
            if block <= last_block and (inside := bits & ancestors.bits(block)) != bits:
                outside = bits ^ inside
                if block == last_block:
                    outside &= (1 << last_bit) - 1
                if outside:
                    return block * BLOCK + outside.bit_length() - 1
        if below > self._latest and len(self._blocks) > 1:
            self._included_in = (ancestors.past, ancestors.block)
        return -1

    def _as_blocks(self) -> dict[int, int]:
        return self._blocks or {self._latest // BLOCK: 1 << self._latest % BLOCK}
