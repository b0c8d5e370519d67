"""Watches the run of one block, and executes each op's value on the real bytes of its memories."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from ptopass.diagnostics import CompileError, error_at, location_of
from ptopass.dialects import pto
from ptopass.dialects.pto import InlineCppOp, MemoryType, PopOp, PushOp, Role, TileType, TransferOp
from ptopass.dialects.pto.ops.fifo import quantiser_of
from ptopass.dialects.pto.ops.fifo_rules import BOTH, V2C
from ptopass.dialects.pto.ops.memory import physical_type_of
from ptopass.dialects.pto.values import VALUES, GlobalData, OpCall, OutOfBounds, Patch, Storage, TileData, Touch
from ptopass.dialects.pto.values.storage import Array
from ptopass.dialects.pto.views import layout_of
from ptopass.emit.expressions import integer
from ptopass.emit.mx_scales import dense_strides, holds_scales
from ptopass.execution import fifos
from ptopass.execution.arrays import GlobalAccess, GlobalArray, Place
from ptopass.execution.garbage import GarbageWatch
from ptopass.machine.block import BlockMachine
from ptopass.machine.byte_sets import Memory
from ptopass.machine.descriptors import unplaced_memory
from ptopass.machine.frame import Frame
from ptopass.machine.handles import TileHandle, ViewHandle
from ptopass.machine.links import CUBE
from ptopass.machine.scalars import bits_of, wrap
from ptopass.machine.trace import Work
from ptopass.machine.wording import during, mnemonic
from ptopass.target import Arch, Space, capacity

Observer = Callable[[Frame, Work, Callable[[SSAValue], Any]], None]
"""Called after each op, with a way to get at its operands' data."""
Operand = Callable[[], Any]
_GARBAGE_PERIOD = 4099


class Computer:
    def __init__(
        self,
        machine: BlockMachine,
        arrays: Mapping[str, GlobalArray],
        place: Place,
        garbage: bytes,
        observe: Observer | None = None,
        watch: GarbageWatch | None = None,
        sharing: Callable[[Touch, Storage, GlobalAccess], None] | None = None,
    ) -> None:
        """Each word of local memory starts out with bytes like one of `garbage`."""
        self._machine, self._place, self._garbage, self._observe = machine, place, garbage, observe
        self._watch, self._sharing = watch, sharing
        self._arrays = {f"%{name}": array for name, array in arrays.items()}
        self._local: dict[tuple[int, str], Storage] = {}
        self._rings: dict[int, Storage] = {}
        self._slots: dict[Memory, Storage] = {}
        """The ring that each op which pops or allocates a view gives views of."""
        self._calls: dict[tuple[Frame, Operation], tuple[OpCall, list[Operand]]] = {}
        self._stores = {array.storage: array.stores for array in arrays.values()}
        self._log: list[tuple[Touch, Storage, int, Patch]] = []
        self._local_log: list[tuple[Touch, Storage, int, Patch]] = []
        for array in arrays.values():
            array.storage.log, array.storage.garbage = self._log, garbage[0]

    def __call__(self, frame: Frame, work: Work) -> int | float | None:
        op, result = work.op, None
        try:
            if op.name in VALUES:
                call, operands = self._calls.get((frame, op)) or self._prepare(frame, op)
                result = call(*[operand() for operand in operands])
            elif isinstance(op, TransferOp):
                self._transfer(frame, op)
            elif op.name == "pto.trap":
                raise error_at(op, "the kernel traps")
            elif isinstance(op, InlineCppOp) and op.runs:
                raise error_at(op, "C++ that is given as text cannot be run")
        except OutOfBounds as error:
            raise error_at(op, f"{mnemonic(op)} {error}", self._notes(frame, work)) from None
        except CompileError as error:
            location = error.location or location_of(op)
            raise CompileError(error.message, location, [*error.notes, *self._notes(frame, work)]) from None
        if self._log:
            is_atomic = any(access.role is Role.ATOMIC for access in work.accesses)
            place, number = self._place.of(frame.run), len(frame.run.instructions) - 1
            has_rivals = place.lane is not None or frame.run.number is not None
            for touch, storage, address, patch in self._log:
                words = patch.get(storage.data, address) if has_rivals and touch is Touch.WRITE else None
                touched = GlobalAccess(work, place, address, patch, is_atomic, number, words)
                if touch is not Touch.READ:
                    self._stores[storage].append(touched)
                if self._sharing:
                    self._sharing(touch, storage, touched)
                if touch is Touch.SPOIL and self._watch:
                    self._watch.was_read = True
            self._log.clear()
        if self._watch:
            self._watch.follow(self._local_log)
        if self._observe:
            self._observe(frame, work, lambda value: self._operand(frame, op, value)())
        self._local_log.clear()
        if isinstance(result, int) and op.results:
            return wrap(result, bits_of(op.results[0]))
        return result if op.results else None

    def _notes(self, frame: Frame, work: Work) -> list[str]:
        return [f"in {self._place.of(frame.run)}{during(work)}"]

    def _prepare(self, frame: Frame, op: Operation) -> tuple[OpCall, list[Operand]]:
        assert isinstance(op, pto.PtoOp)
        prepared = self._calls[frame, op] = OpCall(op, frame.arch), [self._operand(frame, op, v) for v in op.operands]
        return prepared

    def _operand(self, frame: Frame, op: Operation, value: SSAValue) -> Operand:
        values, slot = frame.values, frame.slot(value)
        if isinstance(value.type, TileType):
            type = physical_type_of(value)
            return lambda: self._tile(frame, op, value, values[slot], type)
        if not isinstance(value.type, MemoryType):
            return lambda: values[slot]
        dtype, layout = value.type.dtype, layout_of(value) if isinstance(value.type, pto.ViewType) else "nd"
        whole = frame.slot(_whole_view(value))
        element = frame.slot(op.offset) if isinstance(op, pto.LoadScalarOp | pto.StoreScalarOp) else None

        def view() -> GlobalData:
            handle: ViewHandle = values[slot]
            if array := self._arrays.get(handle.memory.name):
                if not array.is_given:
                    extent = (
                        values[whole].valid() if handle.shape else handle.element(values[element] if element else 0)
                    )
                    array.reach(extent.end, values[whole].shape)
                storage, address = array.storage, handle.address
            elif ring := self._slots.get(handle.memory):
                storage, address = ring, handle.address % ring.data.size
            else:
                raise error_at(op, f"{mnemonic(op)} uses an address that lies in none of the kernel's arguments")
            if holds_scales(layout, len(getattr(value.type, "shape", ()))):
                return _scales(frame, value, storage, dtype, layout)
            return GlobalData(storage, address, dtype, handle.shape, handle.strides if handle.shape else (), layout)

        return view

    def _tile(self, frame: Frame, op: Operation, value: SSAValue, tile: TileHandle, type: TileType) -> TileData:
        rows, cols = tile.valid_rows, tile.valid_cols
        if not (0 <= rows <= type.rows and 0 <= cols <= type.cols):
            name = f"%{pto.name_of(value)}" if pto.name_of(value) else "a tile"
            raise error_at(op, f"{name} has the valid shape {rows}x{cols}, but the shape {type.rows}x{type.cols}")
        return TileData(self._memory(frame, frame.run.number or 0, tile.memory), tile.address, type, rows, cols)

    def _memory(self, frame: Frame, core: int, memory: Memory) -> Storage:
        """The cube core reaches the vector cores' buffers, and they reach its L1."""
        is_joined, space = frame.links is not None, memory.space
        owner = core if not is_joined else max(core, 1) if space is Space.VEC else CUBE
        if (storage := self._local.get((owner, memory.name))) is None:
            size = capacity(frame.arch, space)
            if not memory.placed:  # A move to L0 may read the destination's whole shape from it.
                size = (memory.nbytes or size) + capacity(frame.arch, Space.LEFT)
            storage = self._local[owner, memory.name] = self._unwritten(memory.name, size)
            if space is Space.VEC and owner == 1 and len(self._machine.cores) > 2:
                storage.twin = self._memory(frame, 2, memory)
        return storage

    def _unwritten(self, name: str, size: int) -> Storage:
        storage = Storage(name, _garbage(size, self._garbage).copy(), self._garbage[0])
        storage.log = self._local_log if self._watch else None
        return storage

    def _transfer(self, frame: Frame, op: TransferOp) -> None:
        fifo, core = pto.fifo_of(op), frame.run.number or 0
        if not (frame.links and (channel := frame.links.channel(fifo))):
            raise fifos.unsupported(op, "a FIFO whose other end is not in the module")
        if isinstance(op, pto.FreeOp) or op.entry is None:
            return
        if fifo.in_gm and id(channel) not in self._rings:
            self._rings[id(channel)] = self._unwritten("the FIFO's ring", fifo.slots * fifo.slot_bytes)
        if fifo.in_gm and isinstance(op, PushOp):
            self._require_room(frame, op, fifo, len(channel.pushed[core]) % fifo.slots)
        if not isinstance(op.entry.type, TileType):
            if op.option("split"):
                raise fifos.unsupported(op, "a split transfer of a view")
            self._slots[frame.values[frame.slot(op.entry)].memory] = self._rings[id(channel)]
            return
        tile, lane = self._operand(frame, op, op.entry)(), None if core == CUBE else core - 1
        count = len((channel.pushed if isinstance(op, PushOp) else channel.popped)[core])
        slot = count % fifo.slots * fifo.slot_bytes
        if isinstance(op, PopOp):
            if fifo.in_gm:
                fifos.pop_from_ring(op, tile, self._rings[id(channel)], slot, lane)
            return
        dtype = self._popped_dtype(op) if fifo.init.option("acc_push_epilogue") else tile.dtype
        if fifo.in_gm:
            values = fifos.pushed_values(op, fifo, tile, dtype, self._quantisation(frame, op, tile))
            return fifos.push_to_ring(op, values, dtype, self._rings[id(channel)], slot, lane)
        memory, base = _local_ring(frame, fifo)
        slot += base
        if lane is not None:
            return fifos.push_to_cube(op, tile, self._memory(frame, CUBE, memory), slot, lane)
        values = fifos.pushed_values(op, fifo, tile, dtype, self._quantisation(frame, op, tile))
        buffers = [self._memory(frame, each, memory) for each in range(1, len(self._machine.cores))]
        return fifos.push_to_vectors(op, values, tile.type, buffers, slot)

    def _require_room(self, frame: Frame, push: TransferOp, fifo: pto.Fifo, slot: int) -> None:
        """The ring's bytes are kept apart, but the array that is given for them must hold them."""
        # Of a FIFO that goes both ways, the ring towards the cube core comes second (a2a3/TPush.hpp).
        is_second = frame.arch is Arch.A3 and fifo.init.directions == BOTH and fifo.direction == V2C
        start, end = frame.values[frame.slot(fifo.init.gm_ring)], (is_second * fifo.slots + slot + 1) * fifo.slot_bytes
        array = self._arrays.get(start.memory.name) if isinstance(start, ViewHandle) else None
        if array and array.is_given and start.address + end > (size := array.storage.data.size):
            reach = f"{start.address + end:,} bytes of %{array.name}, which has {size:,}"
            raise error_at(push, f"{mnemonic(push)} needs {reach}", [("it holds this FIFO's ring", fifo.init)])

    def _popped_dtype(self, push: TransferOp) -> str:
        fifo, ops = pto.fifo_of(push), pto.ops_in(self._machine.cores[1].function)
        pops = (op for op in ops if isinstance(op, PopOp) and self._machine.joins(fifo.init, pto.fifo_of(op).init))
        if (pop := next(pops, None)) is None or pop.entry is None:
            raise fifos.unsupported(push, "a push that nothing pops")
        return str(pop.entry.type.dtype)

    def _quantisation(self, frame: Frame, push: TransferOp, tile: TileData) -> Array | None:
        if not (setter := quantiser_of(push)):
            return None
        if scale := setter.operand("scale"):
            is_signed = self._popped_dtype(push) == "i8"
            bits = int(np.float32(frame.values[frame.slot(scale)]).view(np.uint32))
            return np.array([[bits | is_signed << 46]], np.uint64)
        table: TileData = self._operand(frame, push, setter.operand("scaling_tile"))()
        return table.flat("ui64").read(1, tile.cols)


@lru_cache(maxsize=32)
def _garbage(size: int, choices: bytes) -> Array:
    """Unless all their bits are set, the bytes vary a little, so that an argmax or a difference shows too."""
    if choices == b"\xff":
        return np.full(size, 0xFF, np.uint8)
    random = np.random.default_rng(0)
    words = random.choice(np.frombuffer(choices, np.uint8), _GARBAGE_PERIOD)
    return np.resize(words.repeat(4) ^ random.integers(0, 4, 4 * _GARBAGE_PERIOD, np.uint8), size)


def _whole_view(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, pto.PartitionViewOp):
        value = value.owner.source
    return value


def _local_ring(frame: Frame, fifo: pto.Fifo) -> tuple[Memory, int]:
    """Where the producer finds the consumer's slots."""
    owner = fifo.base.owner if fifo.base else None
    buffer = owner.reserved if isinstance(owner, pto.ImportBufferOp) else None
    if buffer and buffer.base is None:
        return unplaced_memory(buffer, fifo.space), 0
    return frame.memories[fifo.space], int((buffer.base if buffer else frame.values[frame.slot(fifo.base)]) or 0)


def _scales(frame: Frame, value: SSAValue, storage: Storage, dtype: str, layout: str) -> GlobalData:
    """The machine's handle of a window of MX scales is all of their tensor, so this finds the window itself."""
    whole: ViewHandle = frame.values[frame.slot(_whole_view(value))]
    strides = tuple(stride.constant or 0 for stride in dense_strides([*map(integer, whole.shape)], layout))
    address, shape = whole.address, None
    while isinstance(window := value.owner, pto.PartitionViewOp):
        offsets = frame.getter(window.offsets)(frame.values)
        address += sum(offset * stride for offset, stride in zip(offsets, strides, strict=True))
        shape, value = shape or frame.getter(window.sizes)(frame.values), window.source
    return GlobalData(storage, address, dtype, shape or whole.shape, strides, layout)
