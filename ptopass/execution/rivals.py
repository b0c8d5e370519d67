"""Finds two cores of a block that store different values to the same bytes, with nothing to say which comes last."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from ptopass.diagnostics import CompileError, error_at
from ptopass.execution.arrays import GlobalAccess, GlobalArray
from ptopass.machine.trace import Run
from ptopass.machine.wording import during

_MOST_TRIED = 16
"""Cores that take turns at some bytes do so again and again, so only their first few turns are followed."""


def race_in(array: GlobalArray, stores: Sequence[GlobalAccess], runs: Sequence[Run]) -> CompileError | None:
    """`stores` are those of one block. `runs` are its cores', or none if they ran apart."""
    stores = [store for store in stores if store.words is not None and not store.is_atomic]
    if len({store.core for store in stores}) < 2:
        return None
    for number, byte in islice(_overwrites(stores, array.storage.data.size), _MOST_TRIED):
        later, earlier = stores[number], next(each for each in reversed(stores[:number]) if each.covers(byte))
        if not _happens_before(earlier, later, runs):
            cores = f"{_the(earlier)} and {_the(later)}"
            message = f"race: {cores} write different values to {array.element_text(byte)}"
            first = f"{_the(earlier)} stores it here, in block {earlier.place.block}{during(earlier.work)}"
            return error_at(later.work.op, message, [(first, earlier.work.op)])
    return None


def _overwrites(stores: Sequence[GlobalAccess], size: int) -> Iterator[tuple[int, int]]:
    """The number of each store that changes what another core stored last, and one such byte."""
    held, owners = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
    for number, store in enumerate(stores):
        address, patch, core, words = store.address, store.patch, store.core, store.words
        assert words is not None
        old, owner = (patch.get(each, address).view(np.uint8) for each in (held, owners))
        changed = (old != words.view(np.uint8)) & (owner != 0) & (owner != 1 + core)
        if changed.any():
            marks = np.zeros(patch.end - patch.begin, np.uint8)
            patch.put(marks, -patch.begin, changed.view(words.dtype))
            yield number, address + patch.begin + int(np.argmax(marks))
        patch.put(held, address, words)
        patch.put(owners, address, int.from_bytes(bytes([1 + core]) * patch.size))


def _happens_before(earlier: GlobalAccess, later: GlobalAccess, runs: Sequence[Run]) -> bool:
    """Whether a chain of tiles, credits and signals leads from the one to the other."""
    reached, pending = {later.core: later.instruction}, [later.core] if runs else []
    while pending:
        core = pending.pop()
        for received, messages in runs[core].received.items():
            for sender, sent in messages if received <= reached[core] else ():
                if sent > reached.get(sender, -1):
                    reached[sender] = sent
                    pending += [sender] * (sender not in pending)
    return reached.get(earlier.core, -1) >= earlier.instruction


def _the(store: GlobalAccess) -> str:
    return f"vector core {store.core - 1}" if store.core else "the cube core"
