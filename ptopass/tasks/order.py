"""Which tasks come before which.

Tasks are numbered in submission order, and a set of them is a bit mask cut into blocks. One whole mask per task would
be quadratic in time and memory. But tasks that are close in number mostly have the same distant ancestors, so each
owns only the block that it lies in, and shares a `_Past` of all the blocks before that.
"""

from functools import lru_cache
from itertools import count, zip_longest

BLOCK = 2048
_serials = count()


class _Past:
    """Blocks that no longer change. It is compared by identity, so work on it is cheap to remember."""

    __slots__ = ("blocks", "serial")

    def __init__(self, blocks: tuple[int, ...]) -> None:
        self.blocks = blocks
        self.serial = next(_serials)


_NO_PAST = _Past(())


class Ancestors:
    """The tasks that are known to finish before `task` starts."""

    __slots__ = ("block", "past", "recent", "task")

    def __init__(self, task: int) -> None:
        self.task = task
        self.block = task // BLOCK
        self.past = _NO_PAST
        self.recent = 0

    def __contains__(self, task: int) -> bool:
        block, bit = divmod(task, BLOCK)
        return bool(self.bits(block) >> bit & 1)

    def bits(self, block: int) -> int:
        if block == self.block:
            return self.recent
        blocks = self.past.blocks
        return blocks[block] if block < len(blocks) else 0


class Order:
    """The transitive closure of a graph that grows a task at a time."""

    def __init__(self) -> None:
        self._ancestors: list[Ancestors] = []
        self._union = lru_cache(maxsize=BLOCK)(_union)
        self._as_past = lru_cache(maxsize=BLOCK)(_as_past)

    def __len__(self) -> int:
        return len(self._ancestors)

    def add_task(self) -> Ancestors:
        self._ancestors.append(Ancestors(len(self._ancestors)))
        return self._ancestors[-1]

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
    return _Past((*blocks, *padding, ancestors.recent | 1 << ancestors.task % BLOCK))


def _union(a: _Past, b: _Past) -> _Past:
    """Reuses an operand where it can, the older first, so that equal sets soon become one object."""
    if b.serial < a.serial:
        a, b = b, a
    blocks = tuple(
        [
            x if x is y or not y or (both := x | y) == x else y if both == y else both
            for x, y in zip_longest(a.blocks, b.blocks, fillvalue=0)
        ]
    )
    return a if blocks == a.blocks else b if blocks == b.blocks else _Past(blocks)


class TaskSet:
    """A set to which tasks are added in submission order."""

    __slots__ = ("_blocks", "_included_in", "_latest")

    def __init__(self) -> None:
        self._blocks: dict[int, int] = {}
        self._latest = -1
        self._included_in: tuple[_Past, int] | None = None  # It holds all of our blocks below that number.

    def add(self, task: int) -> None:
        if task != self._latest:
            block, bit = divmod(task, BLOCK)
            self._blocks[block] = self._blocks.get(block, 0) | 1 << bit
            self._latest = task

    def absorb(self, others: "list[TaskSet]") -> None:
        """Become the union of `others`."""
        blocks: dict[int, int] = {}
        for other in others:
            for block, bits in other._blocks.items():
                blocks[block] = blocks.get(block, 0) | bits
        self._blocks = dict(sorted(blocks.items()))
        self._latest = max(other._latest for other in others)
        self._included_in = None

    def latest_outside(self, ancestors: Ancestors, below: int) -> int:
        """The latest member before task `below` that is not one of `ancestors`, or -1."""
        last_block, last_bit = divmod(below, BLOCK)
        settled = 0
        if self._included_in and self._included_in[0] is ancestors.past:
            settled = self._included_in[1]
        for block, bits in reversed(self._blocks.items()):
            if block < settled:
                break
            if block <= last_block:
                outside = bits ^ (bits & ancestors.bits(block))
                if outside and block == last_block and below <= self._latest:
                    outside &= (1 << last_bit) - 1
                if outside:
                    return block * BLOCK + outside.bit_length() - 1
        if below > self._latest and len(self._blocks) > 1:
            self._included_in = (ancestors.past, ancestors.block)
        return -1
