"""The bytes of one memory, and the sets of them that ops read and write."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptopass.diagnostics import byte_range

Array = NDArray[Any]
WORDS: dict[int, np.dtype[Any]] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class OutOfBounds(Exception):
    """An op reaches outside a memory or an array."""

    def __init__(self, storage: Storage, begin: int, end: int, writes: bool) -> None:
        verb, size = "writes" if writes else "reads", storage.data.size
        super().__init__(f"{verb} {byte_range(begin, end)} of {storage.name}, which has {size}")
        self.storage, self.begin, self.end, self.writes = storage, begin, end, writes


class Touch(Enum):
    READ = auto()
    WRITE = auto()
    SPOIL = auto()
    """Left with nothing that a kernel may rely on."""


class Patch(NamedTuple):
    """An array of elements of `size` bytes, as offsets from some address."""

    size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    begin: int
    end: int
    """The range that holds all its bytes; empty if it has none."""
    picks: Array | None = None
    """Where no strides describe it, the bytes from `begin` to each element."""

    @classmethod
    def strided(cls, size: int, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0) -> Patch:
        if min(shape) <= 0:
            return cls(size, tuple(max(extent, 0) for extent in shape), strides, 0, 0, 0)
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        before, after = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return cls(size, shape, strides, offset, offset + before, offset + after + size)

    @classmethod
    def scattered(cls, size: int, offsets: Array) -> Patch:
        begin, end = (int(offsets.min()), int(offsets.max()) + size) if offsets.size else (0, 0)
        return cls(size, offsets.shape, (), begin, begin, end, offsets - begin)

    @property
    def all_bits(self) -> int:
        return (1 << 8 * self.size) - 1

    def get(self, data: Array, address: int) -> Array:
        """A copy of its elements as unsigned words. `data` may be any array of bytes that mirrors the memory."""
        if self.end == self.begin:
            return np.zeros(self.shape, WORDS[self.size])
        return self._view(data, address).copy() if self.picks is None else self._view(data, address)[self.picks]

    def put(self, data: Array, address: int, words: Array | int) -> None:
        """Of two words for one place, the later stays."""
        if self.end != self.begin:
            self._view(data, address)[... if self.picks is None else self.picks] = words

    def _view(self, data: Array, address: int) -> Array:
        if self.picks is None:
            return np.ndarray(self.shape, WORDS[self.size], data, address + self.offset, self.strides)
        return np.ndarray((self.end - self.begin - self.size + 1,), WORDS[self.size], data, address + self.begin, (1,))


class Storage:
    """One local memory, or one array of global memory."""

    def __init__(self, name: str, data: Array, garbage: int = 0xFF) -> None:
        self.name = name
        self.data = data
        """Its bytes, contiguous and of one dimension."""
        self.garbage = garbage
        """The byte that spoilt memory holds. The default reads as NaN, or as -1."""
        self.log: list[tuple[Touch, Storage, int, Patch]] | None = None
        """If set, it gets each access in order, with its address. Memories may share one list."""
        self.twin: Storage | None = None
        """For the first vector core's buffer, that of the second, which the fixpipe also reaches."""

    def read(self, address: int, patch: Patch) -> Array:
        self._touch(Touch.READ, address, patch)
        return patch.get(self.data, address)

    def write(self, address: int, patch: Patch, values: Array) -> None:
        """Stores the bits of as many values as the patch has, or of one everywhere."""
        assert values.itemsize == patch.size
        self._touch(Touch.WRITE, address, patch)
        words = values.view(WORDS[patch.size])
        patch.put(self.data, address, words.reshape(patch.shape) if words.ndim else words)

    def spoil(self, address: int, patch: Patch) -> None:
        self._touch(Touch.SPOIL, address, patch)
        patch.put(self.data, address, int.from_bytes(bytes([self.garbage]) * patch.size))

    def _touch(self, touch: Touch, address: int, patch: Patch) -> None:
        begin, end = address + patch.begin, address + patch.end
        if begin == end:
            return
        if begin < 0 or end > self.data.size:
            raise OutOfBounds(self, begin, end, touch is not Touch.READ)
        if self.log is not None:
            self.log.append((touch, self, address, patch))
