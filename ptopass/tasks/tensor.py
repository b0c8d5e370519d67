"""Tensors and their views, as a frontend describes them to a task graph."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from types import EllipsisType

from ptopass.analysis.regions import Region

# simpler's names. An FP4E2M1 element is a packed pair of values.
ELEMENT_SIZES = {
    **dict.fromkeys(["BOOL", "INT8", "UINT8", "FP8E4M3FN", "FP8E8M0", "FP4E2M1"], 1),
    **dict.fromkeys(["FLOAT16", "BFLOAT16", "INT16", "UINT16"], 2),
    **dict.fromkeys(["FLOAT32", "INT32", "UINT32"], 4),
    **dict.fromkeys(["INT64", "UINT64"], 8),
}

_Index = int | slice | EllipsisType


def element_size(dtype: str) -> int:
    if dtype.upper() not in ELEMENT_SIZES:
        raise ValueError(f"unknown element type {dtype!r}; the types are {', '.join(ELEMENT_SIZES)}")
    return ELEMENT_SIZES[dtype.upper()]


def region_of(offset: int, shape: Sequence[int], strides: Sequence[int], size: int) -> Region:
    """The bytes of a view whose offset and strides count elements of `size` bytes."""
    return Region.strided(offset * size, shape, [stride * size for stride in strides], size)


@dataclass(frozen=True)
class Tensor:
    """A view of a buffer, which any hashable value names. `strides` and `offset` count elements."""

    buffer: Hashable
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    dtype: str = "FLOAT32"

    def __post_init__(self) -> None:
        element_size(self.dtype)
        if len(self.shape) != len(self.strides):
            raise ValueError(f"shape {self.shape} and strides {self.strides} differ in length")
        if min(self.shape, default=0) < 0:
            raise ValueError(f"shape {self.shape} has a negative size")

    @staticmethod
    def new(shape: Sequence[int], dtype: str = "FLOAT32") -> "Tensor":
        """A row-major tensor in a buffer of its own."""
        return Tensor(object(), tuple(shape), _row_major(shape), 0, dtype)

    @cached_property
    def region(self) -> Region:
        return region_of(self.offset, self.shape, self.strides, element_size(self.dtype))

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> "Tensor":
        """Index and slice as in NumPy."""
        indices = list(key) if isinstance(key, tuple) else [key]
        if ... not in indices:
            indices.append(...)
        if len(indices) - 1 > len(self.shape):
            raise IndexError(f"too many indices for shape {self.shape}")
        rest = indices.index(...)
        indices[rest : rest + 1] = [slice(None)] * (len(self.shape) - len(indices) + 1)
        offset, shape, strides = self.offset, [], []
        for index, size, stride in zip(indices, self.shape, self.strides, strict=True):
            if isinstance(index, slice):
                picked = range(size)[index]
                offset += picked.start * stride
                shape.append(len(picked))
                strides.append(picked.step * stride)
            elif index is not ... and -size <= index < size:
                offset += range(size)[index] * stride
            else:
                raise IndexError(f"index {index} is out of range for an axis of {size}")
        return Tensor(self.buffer, tuple(shape), tuple(strides), offset, self.dtype)

    def permute(self, *axes: int) -> "Tensor":
        if sorted(axes) != list(range(len(self.shape))):
            raise ValueError(f"{axes} is not an order of the axes of shape {self.shape}")
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def transpose(self, first: int = -2, second: int = -1) -> "Tensor":
        axes = list(range(len(self.shape)))
        axes[first], axes[second] = axes[second], axes[first]
        return self.permute(*axes)

    def reshape(self, *shape: int) -> "Tensor":
        """Another shape for a view that is contiguous and row-major."""
        axes = zip(self.shape, self.strides, _row_major(self.shape), strict=True)
        if any(size > 1 and stride != dense for size, stride, dense in axes):
            raise ValueError(f"cannot reshape a view with shape {self.shape} and strides {self.strides}")
        if prod(shape) != prod(self.shape):
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        return replace(self, shape=shape, strides=_row_major(shape))

    def reinterpret(self, dtype: str) -> "Tensor":
        """The same bytes as another element type. The last axis grows or shrinks to fit."""
        old, new = element_size(self.dtype), element_size(dtype)
        if old == new:
            return replace(self, dtype=dtype)
        if self.strides[-1:] != (1,) or any(n * old % new for n in (self.offset, self.shape[-1], *self.strides[:-1])):
            raise ValueError(f"the rows of this {self.dtype} view are not whole, aligned {dtype} elements")
        shape = (*self.shape[:-1], self.shape[-1] * old // new)
        strides = (*(stride * old // new for stride in self.strides[:-1]), 1)
        return Tensor(self.buffer, shape, strides, self.offset * old // new, dtype)


def _row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
