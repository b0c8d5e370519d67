"""Finds a read of global bytes that another core writes, where nothing can order the two. `rivals` finds two stores.

Only a signal or a `syncall` orders blocks; within a block a FIFO does too. A core may also poll what another writes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects.pto import LoadScalarOp, TransferOp, is_signal_or_syncall, ops_in
from ptopass.dialects.pto.values import Storage, Touch
from ptopass.execution.arrays import GlobalAccess, GlobalArray, Place
from ptopass.machine.block import BlockMachine

Conflict = tuple[GlobalAccess, GlobalAccess, int]
"""A read, another core's store, and a byte that both touch."""
_Accesses = Sequence[tuple[Touch, GlobalAccess]]
_UNORDERED = "the kernel has nothing that orders the two"


class SharingWatch:
    """Sees each access to global memory."""

    def __init__(self, module: ModuleOp, machine: BlockMachine, blocks: int, lanes: int) -> None:
        ops = [op for function in machine.functions for op in ops_in(function)]
        ops = [*ops_in(module)] if any(isinstance(op, func.CallOp) for op in ops) else ops
        signals = any(map(is_signal_or_syncall, ops))
        has_fifo = any(isinstance(op, TransferOp) for op in ops)
        self._within_blocks = len(machine.cores) * lanes > 1 and not (signals or has_fifo)
        self._is_on = self._within_blocks or (blocks > 1 and not signals)
        self._reads_tiles = any(op.name == "pto.tgetval" for op in ops)
        self._accesses: defaultdict[Storage, list[tuple[Touch, GlobalAccess]]] = defaultdict(list)

    def __call__(self, touch: Touch, storage: Storage, access: GlobalAccess) -> None:
        if self._is_on and not (touch is Touch.READ and access.is_atomic):
            self._accesses[storage].append((touch, access))

    def faults(self, arrays: Sequence[GlobalArray]) -> Iterator[CompileError]:
        party_of: Callable[[Place], Hashable] = (lambda at: at) if self._within_blocks else (lambda at: at.block)
        reads = [
            (array, conflict)
            for array in arrays
            for conflict in (_foreign_reads(array, self._accesses[array.storage], party_of) if array.stores else ())
        ]
        if any(self._may_poll(read, store) for _, (read, store, _) in reads):
            return
        for array in arrays:
            if read := next((conflict for each, conflict in reads if each is array), None):
                yield _race(array, *read)

    def _may_poll(self, read: GlobalAccess, store: GlobalAccess) -> bool:
        """Whether it may be of a flag that the core waits for, or of a count of the cores that are done."""
        op = read.work.op
        becomes_scalar = self._reads_tiles or isinstance(op, LoadScalarOp)
        return becomes_scalar and (store.is_atomic or bool(read.work.iterations) or _is_in_loop(op))


def _is_in_loop(op: Operation | None) -> bool:
    return op is not None and (isinstance(op, scf.WhileOp | scf.ForOp) or _is_in_loop(op.parent_op()))


def _race(array: GlobalArray, access: GlobalAccess, store: GlobalAccess, byte: int) -> CompileError:
    message = f"race: {access.place} reads {array.element_text(byte)}, which {store.place} writes"
    return error_at(access.work.op, message, [(f"that store is here, {store.when}", store.work.op), _UNORDERED])


def _foreign_reads(
    array: GlobalArray, accesses: _Accesses, party_of: Callable[[Place], Hashable]
) -> Iterator[Conflict]:
    """For each op, reads of bytes that another party stores to, and that the reader has not stored to itself."""
    if all(touch is not Touch.READ for touch, _ in accesses):
        return
    parties: defaultdict[Hashable, list[tuple[Touch, GlobalAccess]]] = defaultdict(list)
    for each in accesses:
        parties[party_of(each[1].place)].append(each)
    seen: set[Operation] = set()
    for order in ([*parties.items()], [*reversed(parties.items())]):
        marks = np.zeros(array.storage.data.size, np.uint8)
        for party, own in order:
            for touch, access in own:
                if touch is not Touch.READ:
                    access.patch.put(marks, access.address, 0)
                elif access.work.op not in seen and (byte := access.first_marked(marks)) is not None:
                    seen.add(access.work.op)
                    others = (store for store in array.stores if party_of(store.place) != party)
                    yield access, next(store for store in others if store.covers(byte)), byte
            for store in (access for touch, access in own if touch is not Touch.READ):
                store.patch.put(marks, store.address, store.patch.all_bits)
