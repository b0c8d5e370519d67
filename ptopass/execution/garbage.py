"""Tells whether a run has read any local bytes that nothing wrote. If not, its results cannot depend on them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ptopass.dialects.pto.values import Patch, Storage, Touch
from ptopass.dialects.pto.values.storage import Array


class GarbageWatch:
    """For the memories of one block."""

    def __init__(self) -> None:
        self.was_read = False
        self._written: dict[Storage, Array] = {}
        """Mirrors each memory, with all bits set where it has been written."""
        self._known: defaultdict[Storage, set[tuple[int, Patch | None]]] = defaultdict(set)
        """Patches that are wholly written. A loop touches the same few over and over."""

    def follow(self, accesses: Iterable[tuple[Touch, Storage, int, Patch]]) -> None:
        for touch, storage, address, patch in () if self.was_read else accesses:
            known, key = self._known[storage], (address, patch if patch.picks is None else None)
            if touch is not Touch.SPOIL and key in known:
                continue
            if (written := self._written.get(storage)) is None:
                written = self._written[storage] = np.zeros(storage.data.size, np.uint8)
            if touch is Touch.SPOIL:
                patch.put(written, address, 0)
                known.clear()
                continue
            if touch is Touch.WRITE:
                patch.put(written, address, patch.all_bits)
            elif patch.get(written, address).min() != patch.all_bits:
                self.was_read = True
            if patch.picks is None:
                known.add(key)
