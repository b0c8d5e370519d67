"""Strided sets of bytes, and whether two of them overlap.

Columns 2 and 3 of a 3x8 float32 matrix at address 0:

    Region.strided(8, shape=(3, 2), strides=(32, 4), element_size=4) == Region(start=8, run=8, dims=((3, 32),))

        0       8       16              32
        |       |#######|               |
        |       |#######|               |
        |       |#######|               |

Shape, axis order and element type are forgotten, so a view and its transpose are the same region.
"""

from collections.abc import Callable, Iterable, Iterator
from math import gcd, prod
from typing import NamedTuple, TypeVar

Dims = tuple[tuple[int, int], ...]
_Item = TypeVar("_Item")

# Overlap is a bounded subset-sum problem, so hostile strides can make any exact search explode.
_SEARCH_STEPS = 20_000


class Region(NamedTuple):
    """`run` adjacent bytes at `start`, repeated along each (count, stride) of `dims`, the widest stride first.

    Build one with `strided` or `contiguous`, which normalise.
    """

    start: int
    run: int
    dims: Dims = ()

    @staticmethod
    def contiguous(start: int, size: int) -> "Region":
        return Region(start, size) if size > 0 else EMPTY

    @staticmethod
    def strided(offset: int, shape: Iterable[int], strides: Iterable[int], element_size: int) -> "Region":
        """The bytes of a view. `offset` and `strides` are in bytes; a stride may be zero or negative."""
        dims = []
        for count, stride in zip(shape, strides, strict=True):
            if count <= 0:
                return EMPTY
            if stride < 0:
                offset += (count - 1) * stride
            if count > 1 and stride:
                dims.append((count, abs(stride)))
        return Region(offset, *_fuse(element_size, dims)) if element_size > 0 else EMPTY

    @property
    def nbytes(self) -> int:
        return self.run * prod(count for count, _ in self.dims)

    @property
    def end(self) -> int:
        """One past the last byte."""
        return self.start + _extent(self.run, self.dims)

    @property
    def hull(self) -> "Region":
        """The smallest contiguous region that covers this one."""
        return Region(self.start, _extent(self.run, self.dims))

    @property
    def is_empty(self) -> bool:
        return not self.run

    def shifted(self, distance: int) -> "Region":
        return Region(self.start + distance, self.run, self.dims) if self.run else self

    def __str__(self) -> str:
        repeats = "".join(f" x{count} every {stride}" for count, stride in reversed(self.dims))
        return f"[{self.start}, {self.start + self.run}){repeats}"


EMPTY = Region(0, 0)


def overlaps(a: Region, b: Region) -> bool:
    """Whether a byte lies in both. Exact, except that a search which has to be cut off answers True."""
    if len(a.dims) == 1 == len(b.dims) and a.dims[0][1] == b.dims[0][1]:
        # Windows of one matrix: some row of `b` must be moved onto a row of `a` by a whole number of strides.
        (rows, stride), gap = a.dims[0], b.start - a.start
        return max((-b.run - gap) // stride + 1, 1 - rows) <= min((a.run - gap - 1) // stride, b.dims[0][0] - 1)
    b_end = b.end
    if not (a.run and b.run and a.start < b_end and b.start < a.end):
        return False
    if a.start == b.start or not (a.dims or b.dims):
        return True
    # A region is its own mirror image, so they overlap when a step into `a` and a step back into `b` add up to the
    # distance between a's first byte and b's last. Such sums form a region too, in which shared strides fuse.
    return _reaches(*_fuse(a.run + b.run - 1, [*a.dims, *b.dims]), b_end - 1 - a.start)


def covers(a: Region, b: Region) -> bool:
    """Whether every byte of `b` lies in `a`. Never wrongly True; exact unless the axes of `a` interleave."""
    if a == b or not b.run:
        return True
    if b.start < a.start or a.end < b.end:
        return False
    return not any(overlaps(gap, b) for gap in _gaps(a))


def clusters(items: Iterable[_Item], bounds: Callable[[_Item], tuple[int, int]]) -> list[tuple[int, list[_Item]]]:
    """Splits memory wherever no item's (start, end) crosses. Gives each part's first byte and items, lowest first."""
    groups: list[tuple[int, list[_Item]]] = []
    reach = 0
    for item in sorted(items, key=lambda item: bounds(item)[0]):
        start, end = bounds(item)
        if not groups or start >= reach:
            groups.append((start, []))
            reach = end
        groups[-1][1].append(item)
        reach = max(reach, end)
    return groups


def _extent(run: int, dims: Dims) -> int:
    for count, stride in dims:
        run += (count - 1) * stride
    return run


def _fuse(run: int, dims: list[tuple[int, int]]) -> tuple[int, Dims]:
    """Fold each axis that continues the run, or a narrower axis, into it."""
    fused: list[tuple[int, int]] = []
    for count, stride in sorted(dims, key=lambda dim: dim[1]):
        if stride <= run:
            run += (count - 1) * stride
            continue
        for position, (inner_count, inner_stride) in enumerate(fused):
            if stride % inner_stride == 0 and stride <= inner_count * inner_stride:
                fused[position] = (inner_count + (count - 1) * (stride // inner_stride), inner_stride)
                break
        else:
            fused.append((count, stride))
    return run, tuple(reversed(fused))


def _gaps(region: Region) -> Iterator[Region]:
    """Regions that hold every byte of the hull that `region` lacks."""
    for level, (count, stride) in enumerate(region.dims):
        inner = _extent(region.run, region.dims[level + 1 :])
        if inner < stride:
            yield Region(region.start + inner, *_fuse(stride - inner, [*region.dims[:level], (count - 1, stride)]))


def _reaches(run: int, dims: Dims, offset: int) -> bool:
    """Whether `offset`, which lies in the hull of Region(0, run, dims), is one of its bytes."""
    if len(dims) < 2:
        return not dims or offset % dims[0][1] < run
    pending = [(dims, offset)]
    steps = 0
    while pending:
        dims, offset = pending.pop()
        if offset % gcd(*(stride for _, stride in dims)) >= run:
            continue
        (count, stride), inner = dims[0], dims[1:]
        first = max(0, (offset - _extent(run, inner)) // stride + 1)
        last = min(count - 1, offset // stride)
        if len(inner) > 1:
            steps += max(0, last - first + 1)
            if steps > _SEARCH_STEPS:
                return True
            pending.extend((inner, offset - index * stride) for index in range(first, last + 1))
        elif first <= last and _hits(last - first + 1, stride, offset - last * stride, inner[0][1], run):
            return True
    return False


def _hits(count: int, step: int, first: int, period: int, run: int) -> bool:
    """Whether (first + i * step) % period < run for an i below `count`, in logarithmic time."""
    return _floor_sum(count, step, first, period) > _floor_sum(count, step, first - run, period)


def _floor_sum(count: int, step: int, first: int, divisor: int) -> int:
    """The sum of (first + i * step) // divisor over i below `count`, by Euclid's algorithm."""
    total = 0
    while count:
        total += count * (count - 1) // 2 * (step // divisor) + count * (first // divisor)
        step %= divisor
        count, first = divmod(step * count + first % divisor, divisor)
        step, divisor = divisor, step
    return total
