"""Executes the ops that issue something to a pipe, by adding instructions to the run."""

import operator
from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from typing import Any
from zlib import crc32

from xdsl.ir import Operation, SSAValue

from ptopass.dialects import pto
from ptopass.dialects.pto import Effects, Part, Remote, Role, TileType, ViewType, scalar_of
from ptopass.dialects.pto.extents import Dimension, Element, Extent, Size, Window
from ptopass.dialects.pto.views import layout_of
from ptopass.machine.byte_sets import ByteSet, Memory, cache_line, contiguous
from ptopass.machine.dataflow import UNDEFINED, Dataflow
from ptopass.machine.descriptors import Unplaced, dense_view, new_tile
from ptopass.machine.frame import Action, Frame
from ptopass.machine.handles import Stop, TileHandle, ViewHandle
from ptopass.machine.scalars import bits_of, is_float, wrap
from ptopass.machine.trace import Invalidate, SyncInstruction, TracedAccess, Verb, Work
from ptopass.machine.wording import line_of
from ptopass.target import LIBRARY_SCRATCH, Pipe, Space

_FRACTIONS = 1 << 16
_OPERATORS: dict[str, Callable[[int, int], int]] = {"min": min, "max": max}


def instruction_for(frame: Frame, op: Operation) -> Action | None:
    if isinstance(op, pto.FlagOp):
        id = op.id if isinstance(op, pto.StaticFlagOp) else op.operand("event_id")
        return _sync(frame, op, Verb.SET if op.sets else Verb.WAIT, op.source, op.sink, id)
    if isinstance(op, pto.BarrierOp):
        return _sync(frame, op, Verb.BARRIER, op.pipe, op.pipe, 0)
    if isinstance(op, pto.MutexOp):
        return _sync(frame, op, Verb.LOCK if op.acquires else Verb.UNLOCK, op.pipe, op.pipe, op.id)
    if isinstance(op, pto.CacheInvalidOp):
        return frame.computing(
            op, lambda at: frame.run.instructions.append(Invalidate(op, frame.iterations, _line(at))), op.addr
        )
    if isinstance(op, pto.AssertOp):
        return frame.computing(op, partial(_assert, frame, op), op.condition)
    if effects := pto.effects_of(op, frame.arch):
        if pto.is_signal_or_syncall(op):
            return SignalIssuer(frame, op, effects)
        return FifoIssuer(frame, op, effects) if isinstance(op, pto.TransferOp) else Issuer(frame, op, effects)
    if op.results:  # A handle, or an address in another core.
        frame.values[frame.slot(op.results[0])] = 0
    return None


def _sync(frame: Frame, op: Operation, verb: Verb, source: Pipe, sink: Pipe, id: int | SSAValue) -> Action:
    def issue(id: int) -> None:
        frame.run.instructions.append(SyncInstruction(op, frame.iterations, verb, source, sink, id))

    return (lambda: issue(id)) if isinstance(id, int) else frame.computing(op, issue, id)


def _assert(frame: Frame, op: Operation, holds: int) -> None:
    if not holds:
        frame.run.failed_assertion = op
        raise Stop(f"fails the assertion at line {line_of(op)}")


def _line(view: ViewHandle | None) -> ByteSet | None:
    return view and cache_line(view.memory, view.address)


class Issuer:
    """An op with effects."""

    def __init__(self, frame: Frame, op: Operation, effects: Effects) -> None:
        self.frame, self.op, self.effects = frame, op, effects
        self.accesses = tuple(TracedAccess.of(access.value, access.role) for access in effects.accesses)
        self.measures = [self._measure(access.value, access.may) for access in effects.accesses]
        self.views = [frame.slot(a.value) for a in effects.accesses if isinstance(a.value.type, ViewType)]
        self.results = [(frame.slot(value), value) for value in op.results if not isinstance(op, pto.TransferOp)]
        self.stored = frame.slot(op.value) if isinstance(op, pto.StoreScalarOp) else None
        if effects.library_scratch:
            begin, end = LIBRARY_SCRATCH
            self.accesses += (TracedAccess.of(None, Role.SCRATCH),)
            self.measures.append(lambda: contiguous(frame.memories[Space.VEC], begin, end - begin))

    def _measure(self, value: SSAValue, extent: Extent) -> Callable[[], ByteSet]:
        values, slot = self.frame.values, self.frame.slot(value)
        if isinstance(extent, Window):
            at, rows, cols = self.frame.getter(extent.at), self._size(extent.rows), self._size(extent.cols)
            by_rows = extent.by_rows and isinstance(value.type, TileType) and value.type.layout == "NZ"
            return lambda: values[slot].window(*(at(values) or (0, 0)), rows(), cols(), by_rows)
        if extent is Part.NOTHING:
            return lambda: contiguous(values[slot].memory, 0, 0)
        if extent is Part.WHOLE and isinstance(value.owner, pto.SubviewOp):
            physical = value.owner.physical_type()
            return lambda: values[slot].whole(physical.rows, physical.cols)
        if isinstance(extent, Element):
            offset = self.frame.slot(extent.offset)
            return lambda: values[slot].element(values[offset])
        return (lambda: values[slot].valid()) if extent is Part.VALID else lambda: values[slot].whole()

    def _size(self, size: Size) -> Callable[[], int]:
        if isinstance(size, int):
            return lambda: size
        if not isinstance(size, Dimension):
            left, right = self._size(size.left), self._size(size.right)
            combine = _OPERATORS.get(size.operator) or getattr(operator, size.operator)
            return lambda: combine(left(), right())
        values, slot = self.frame.values, self.frame.slot(size.of)
        if isinstance(size.of.type, TileType):
            return (lambda: values[slot].valid_cols) if size.axis else lambda: values[slot].valid_rows
        return (lambda: values[slot].shape[-1]) if size.axis else lambda: prod(values[slot].shape[:-1])

    def __call__(self) -> None:
        frame = self.frame
        wild = bool(self.views) and any(frame.values[slot].wild for slot in self.views)
        work = Work(
            self.op, frame.iterations, self.effects, self.accesses, [measure() for measure in self.measures], wild
        )
        frame.run.instructions.append(work)
        name = self._follow(work, frame.dataflow) if frame.dataflow else None
        known = frame.watcher(frame, work) if frame.watcher else None
        if self.stored:
            frame.stored[work.touched[0]] = frame.values[self.stored]
        for slot, result in self.results:
            frame.values[slot] = self._read(work, result, name) if known is None else known

    def _follow(self, work: Work, dataflow: Dataflow) -> int:
        operands = (self.frame.values[slot] for slot in self._describers[2])
        if not dataflow.misshapen and any(type(it) is TileHandle and it.is_misshapen for it in operands):
            dataflow.misshapen = work
        overwritten = {number: measure() for number, measure in self._partial_writes.items()}
        return dataflow.execute(work, overwritten, self._signature(), self._is_verbatim)

    @cached_property
    def _is_verbatim(self) -> bool:
        """Whether it copies rows to or from a vec tile, with nothing converted, padded or added."""
        op, kinds = self.op, [operand.type for operand in self.op.operands]
        if op.name not in ("pto.tload", "pto.tstore", "pto.tmov") or len(kinds) != 2:
            return False
        are_rows = all(
            (kind.space, kind.layout, kind.pad) == (Space.VEC, "ND", 0)
            if isinstance(kind, TileType)
            else layout_of(operand) == "nd"
            for operand, kind in zip(op.operands, kinds, strict=True)
        )
        sizes = {kind.element_bits for kind in kinds if isinstance(kind, pto.MemoryType)}
        return are_rows and len(sizes) == 1 and self.effects.accesses[0].role is Role.WRITE

    @cached_property
    def _partial_writes(self) -> dict[int, Callable[[], ByteSet]]:
        """What each surely overwrites. A FIFO op stands for the other core, which fills the whole slot."""
        accesses = () if isinstance(self.op, pto.TransferOp) else self.effects.accesses
        return {
            number: self._measure(access.value, access.must)
            for number, access in enumerate(accesses)
            if access.role is Role.WRITE and access.must != access.may
        }

    def _read(self, work: Work, result: SSAValue, name: int | None) -> int | float:
        """A scalar that is the same whenever the same data is read."""
        frame, place = self.frame, work.touched[0] if work.touched else None
        if frame.dataflow and name == UNDEFINED:
            frame.dataflow.undefined_scalar = True
        if name is None:
            if place and place in frame.stored:
                return frame.stored[place]
            is_global = place and place.memory.space is Space.GM
            name = hash((place.memory.argument, place.begin)) if place and is_global else len(frame.run.instructions)
        value = frame.inputs.draw(name)
        if is_float(result):
            return frame.make_up(self.op, value + name % _FRACTIONS / _FRACTIONS if frame.dataflow else float(value))
        return frame.make_up(self.op, wrap(value, bits_of(result)))

    @cached_property
    def _describers(self) -> tuple[int, Callable[[list[Any]], tuple[Any, ...]], list[int]]:
        op, frame = self.op, self.frame
        operands = [access.value for access in self.effects.accesses if access.role is not Role.SCRATCH]
        modes = sorted((key, str(value)) for key, value in op.properties.items() if key != "operandSegmentSizes")
        forms = [
            (type.dtype, type.layout, int(type.pad)) if isinstance(type, TileType) else getattr(type, "dtype", "")
            for type in (operand.type for operand in operands)
        ]
        scalars = frame.getter([operand for operand in op.operands if scalar_of(operand.type)])
        return crc32(repr((op.name, modes, forms)).encode()), scalars, [frame.slot(operand) for operand in operands]

    def _signature(self) -> int:
        """All that decides the result but the data: never a local address."""
        (constant, scalars, slots), values = self._describers, self.frame.values
        operands = [values[slot] for slot in slots if values[slot]]
        shapes = [
            (it.valid_rows, it.valid_cols) if type(it) is TileHandle else (it.shape, it.strides) for it in operands
        ]
        return hash((constant, scalars(values), *shapes))


class SignalIssuer(Issuer):
    """A set or a wait of a counter that the cores share, or a `syncall`, which is both."""

    def __call__(self) -> None:
        frame, op, links, core = self.frame, self.op, self.frame.links, self.frame.run.number or 0
        if not links:
            return super().__call__()
        if not isinstance(op, pto.SignalOp):
            assert isinstance(op, pto.PtoOp)
            links.arrive(core, op)
            links.receive_signal(core, op, 0)
            return super().__call__()
        id = frame.values[frame.slot(op.event_id_dyn)] if op.event_id_dyn else op.option("event_id")
        if Remote.ACQUIRES in self.effects.remote:
            links.receive_signal(core, op, id)
            return super().__call__()
        super().__call__()
        return links.send_signal(core, op, id)


class FifoIssuer(Issuer):
    """A FIFO op. A pop binds its tile to the next slot of the ring, and a free gives back the oldest."""

    def __init__(self, frame: Frame, op: pto.TransferOp, effects: Effects) -> None:
        self.transfer, self.fifo = op, pto.fifo_of(op)
        self.entry = frame.slot(op.entry)
        self.slots = Memory(Space.GM, "the FIFO's ring", placed=False)
        if op.entry is not None and not isinstance(op.entry.type, TileType):
            effects = effects._replace(accesses=())  # The FIFO itself orders the accesses to its slots.
        elif isinstance(op, pto.FreeOp):
            effects = effects._replace(accesses=effects.accesses[:1])
        super().__init__(frame, op, effects)
        if isinstance(op, pto.FreeOp) and effects.accesses:
            self.measures = [lambda: self.freed]

    def __call__(self) -> None:
        frame, op, fifo = self.frame, self.transfer, self.fifo
        ring, links, core = frame.rings[fifo.init, fifo.direction], frame.links, frame.run.number or 0
        if links:
            links.receive_transfer(core, op, fifo)
        if isinstance(op, pto.FreeOp):
            self.freed = ring.held.popleft() if ring.held else contiguous(self.slots, 0, 0)
        elif not isinstance(op, pto.PushOp):
            entry = frame.values[self.entry] = self._bind(ring.bound)
            ring.bound += 1
            ring.held.append(entry.whole())
        super().__call__()
        if links:
            links.send_transfer(core, op, fifo)

    def _bind(self, number: int) -> TileHandle | ViewHandle:
        frame, op, fifo = self.frame, self.transfer, self.fifo
        assert op.entry is not None
        if not isinstance(op.entry.type, TileType):
            return dense_view(op.entry.type, self.slots, number * fifo.slot_bytes)
        base = frame.values[frame.slot(fifo.base)]
        memory = base.memory if isinstance(base, Unplaced) else frame.memories[fifo.space]
        address = (base or 0) + number % fifo.local_slots * fifo.slot_bytes
        if op.results:
            rows, cols = (frame.values[frame.slot(op.operand(name))] for name in ("valid_row", "valid_col"))
            return new_tile(op.entry.type, memory, address, rows, cols)
        tile: TileHandle = frame.values[self.entry]
        tile.memory, tile.address = memory, address
        return tile
