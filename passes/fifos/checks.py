"""What is certain to hang or corrupt a FIFO between the cube core and the vector cores."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects import pto
from ptopass.dialects.pto import C2V, V2C, Fifo, FreeOp, PopOp, PushOp, TransferOp
from ptopass.dialects.pto.peers import connections_of
from ptopass.passes.fifos.tiles import bytes_spanned, converts, mismatch, tile_type, valid_shape
from ptopass.passes.fifos.traffic import Counts, Total, Traffic, TransferPath, excess, paths, total
from ptopass.target import Arch, Core


class Side(NamedTuple):
    """The code of one core."""

    function: FuncOp
    core: Core | None


@dataclass(eq=False)
class FifoDirection:
    """One direction of a FIFO, with the ends that are in the module."""

    direction: int
    ends: Mapping[pto.InitializePipeOp, Side]
    """By the op that opens each."""
    ops: list[TransferOp] = field(default_factory=list)

    @property
    def is_paired(self) -> bool:
        return len(self.ends) == 2 and {side.core for side in self.ends.values()} == set(Core)

    @property
    def has_stub(self) -> bool:
        return len(self.ends) > 1 and len({op.produces for op in self.ops}) < 2

    def side_on(self, core: Core) -> Side:
        return next(side for side in self.ends.values() if side.core is core)

    @property
    def producer(self) -> Core:
        return Core.CUBE if self.direction == C2V else Core.VECTOR

    @property
    def consumer(self) -> Core:
        return Core.VECTOR if self.direction == C2V else Core.CUBE


class Fifos:
    """All those of a module."""

    def __init__(self, module: ModuleOp, stubs_count: bool = False) -> None:
        """An end that is opened and never used may be a stand-in for code elsewhere, unless `stubs_count`."""
        self.fifo: dict[TransferOp, Fifo] = {}
        self.ring: dict[TransferOp, FifoDirection] = {}
        self.transfers: defaultdict[Side, list[TransferOp]] = defaultdict(list)
        self._rings: list[FifoDirection] = []
        for ends, transfers in connections_of(module):
            sides = {end: _side_of(end) for end in ends}
            rings = {direction: FifoDirection(direction, sides) for direction in (C2V, V2C)}
            for op in transfers:
                fifo = self.fifo[op] = pto.fifo_of(op)
                self.ring[op] = rings[fifo.direction]
                self.ring[op].ops.append(op)
                self.transfers[sides[fifo.init]].append(op)
            self._rings += [each for each in rings.values() if each.ops and (stubs_count or not each.has_stub)]

    def pairs(self) -> list[tuple[Side, Side]]:
        """The cube side and the vector side of each FIFO that has both in the module."""
        paired = (ring for ring in self._rings if ring.is_paired)
        return list({(each.side_on(Core.CUBE), each.side_on(Core.VECTOR)): 0 for each in paired})

    def errors(self) -> Iterator[CompileError]:
        for ring in self._rings:
            yield from self._frees(ring)
        for pair in self.pairs():
            counts = Counts()
            counts.share_arguments(*(side.function for side in pair))
            between = self._between(set(pair))
            traffic = {side: counts.traffic(side.function, between.intersection(self.transfers[side])) for side in pair}
            yield from self._certain_faults(traffic)
            yield from self._miscounts(traffic)
        for ring in self._rings:
            yield from self._sizes(ring)

    def _between(self, sides: set[Side]) -> set[TransferOp]:
        return {op for ring in self._rings if set(ring.ends.values()) == sides for op in ring.ops}

    def _certain_faults(self, traffic: Mapping[Side, Traffic]) -> Iterator[CompileError]:
        """A fault is certain if some op is part of no run without one."""
        suspects, faults = self._between(set(traffic)), []
        for ours, theirs in product(*(paths(each, TransferPath(())) for each in traffic.values())):
            if any(theirs.assumes.get(unknown, runs) != runs for unknown, runs in ours.assumes.items()):
                continue
            runs = dict(zip(traffic, (ours, theirs), strict=True))
            if error := next(self.exchange(runs), None):
                faults.append((error, {*ours.ops, *theirs.ops}))
                continue
            for side, path in runs.items():
                suspects.difference_update(path.ops if path.complete else self.transfers[side])
            if not suspects:
                return
        yield from (error for error, ops in faults if ops & suspects)

    def _miscounts(self, traffic: Mapping[Side, Traffic]) -> Iterator[CompileError]:
        for ring in (ring for ring in self._rings if set(ring.ends.values()) == set(traffic)):
            pushes, pops, frees = ([op for op in ring.ops if isinstance(op, kind)] for kind in (PushOp, PopOp, FreeOp))
            pushed, popped, freed = (
                total(traffic[ring.side_on(core)], set(ops)) if ops else Counter()
                for core, ops in ((ring.producer, pushes), (ring.consumer, pops), (ring.consumer, frees))
            )
            if pushed is not None and popped is not None and (sign := excess(pushed, popped)):
                counts: dict[Core | None, str] = {ring.producer: _spelled(pushed), ring.consumer: _spelled(popped)}
                yield self._miscount((pushes if sign > 0 else pops)[-1], counts)
            if popped and freed is not None and not self.fifo[pops[0]].in_gm and excess(popped, freed) > 0:
                yield self._never_freed(pops[-1])

    def _other_end(self, op: TransferOp) -> list[tuple[str, Operation]]:
        own = self.fifo[op].init
        others = [init for init in self.ring[op].ends if init is not own] if self.ring[op].is_paired else []
        return [("this end is opened here", own), *(("the other end is opened here", init) for init in others)]

    def _sizes(self, ring: FifoDirection) -> Iterator[CompileError]:
        for op in ring.ops:
            fifo = self.fifo[op]
            if not isinstance(op, PushOp | PopOp) or not (shape := valid_shape(op)) or converts(op, fifo):
                continue
            size = shape[0] * shape[1] * tile_type(op).element_bits // 8
            size = max(size, bytes_spanned(op, shape)) if isinstance(op, PopOp) else size
            # A tile that two vector cores push in halves overruns nothing while only one slot is ever used.
            if size > fifo.slot_bytes and (isinstance(op, PushOp) or self._most_pops(op, in_all=True) != 1):
                message = f"a tile of {size} bytes does not fit in the FIFO's slot_size of {fifo.slot_bytes}"
                yield error_at(op, message, self._other_end(op))
            if isinstance(op, PopOp) and (buffer := _reserved(fifo.base)):
                needed = (min(self._most_pops(op), fifo.local_slots) - 1) * fifo.slot_bytes + size
                if needed > buffer.size:
                    message = f"the reserved buffer has {buffer.size} bytes, but popped tiles need {needed}"
                    whole = f"the whole ring takes {fifo.local_slots} slots of {fifo.slot_bytes} bytes"
                    yield error_at(buffer, message, [("they are popped here", op), *self._other_end(op)[1:], whole])

    def _most_pops(self, pop: PopOp, in_all: bool = False) -> int:
        """How many slots are used, up to the last time that the op runs or in all. Every one, if an input decides."""
        ring, fifo = self.ring[pop], self.fifo[pop]
        pops = [op for op in ring.ops if isinstance(op, PopOp) and self.fifo[op].init is fifo.init]
        most = 1
        for path in paths(Counts().traffic(ring.ends[fifo.init].function, pops), TransferPath(())):
            if not path.complete and (in_all or pop in path.ops):
                return max(fifo.local_slots, 2)
            if pop in path.ops:
                most = max(most, len(path.ops) - (0 if in_all else list(reversed(path.ops)).index(pop)))
        return most

    def _frees(self, ring: FifoDirection) -> Iterator[CompileError]:
        """Where the consumer works in the ring itself, its slot is the producer's again after a `tfree`."""
        pops = [op for op in ring.ops if isinstance(op, PopOp) and not self.fifo[op].in_gm]
        frees = [op for op in ring.ops if isinstance(op, FreeOp)]
        if pops and not frees:
            message = "no tfree gives the popped slot back, so the producer waits for ever"
            yield error_at(pops[0], message, self._other_end(pops[0]))
        for free in frees if pops else ():
            released = pto.released_by(free)
            if len(released) == 1 and released[0].parent is free.parent and (user := _use_after(free, released[0])):
                notes = [("the slot was given back here", free), *self._other_end(free)[1:]]
                yield error_at(
                    user, f"{user.name} uses a popped tile after tfree, when the producer may overwrite it", notes
                )

    def exchange(self, traffic: Mapping[Side, TransferPath]) -> Iterator[CompileError]:
        """Lets two cores run against each other, as far as their traffic is known."""
        sides = set(traffic)
        between = self._between(sides)
        queues = {side: deque(op for op in each.ops if op in between) for side, each in traffic.items()}
        state = _Exchange(self.fifo, self.ring)
        while moved := [queue for queue in queues.values() if queue and state.can_run(queue[0])]:
            for queue in moved:
                if error := state.run(queue.popleft()):
                    yield error
                    return
        ended = {side.core for side in sides if traffic[side].complete and not queues[side]}
        stuck = [queue[0] for queue in queues.values() if queue]
        if len(stuck) == 2:
            waits = ["a free slot" if op.produces else "a tile" for op in stuck]
            message = f"both cores wait first: the {pto.core_of(stuck[0])} core waits here for {waits[0]}"
            yield error_at(
                stuck[0], message, [(f"the {pto.core_of(stuck[1])} core waits here for {waits[1]}", stuck[1])]
            )
        elif stuck and ended and not stuck[0].produces:
            yield self._miscount(stuck[0], self._counted(self.ring[stuck[0]], traffic))
        for ring, waiting in state.in_flight.items():
            if waiting and ring.consumer in ended:
                yield self._miscount(waiting[0], self._counted(ring, traffic))
        for ring, held in state.held.items():
            if held and ring.consumer in ended:
                yield self._never_freed(held[0])

    def _never_freed(self, pop: TransferOp) -> CompileError:
        return error_at(
            pop, "no tfree gives this popped slot back, so the producer waits for ever", self._other_end(pop)
        )

    def _counted(self, ring: FifoDirection, traffic: Mapping[Side, TransferPath]) -> dict[Core | None, str]:
        counts = {}
        for side, each in traffic.items():
            count = sum(isinstance(other, PushOp | PopOp) and self.ring.get(other) is ring for other in each.ops)
            counts[side.core] = f"{'' if each.complete else 'at least '}{count}"
        return counts

    def _miscount(self, op: TransferOp, counts: Mapping[Core | None, str]) -> CompileError:
        ring, outcome = self.ring[op], "this tile is never popped" if op.produces else "this pop waits for ever"
        message = (
            f"the {ring.producer} core pushes {counts[ring.producer]} and the {ring.consumer} core pops "
            f"{counts[ring.consumer]}: {outcome}"
        )
        peers = (other for other in ring.ops if isinstance(other, PopOp if op.produces else PushOp))
        notes = [(f"the other end {'pops' if op.produces else 'pushes'} here", peer) for peer in peers][:1]
        return error_at(op, message, notes or self._other_end(op)[1:])


class _Exchange:
    def __init__(self, fifo: Mapping[TransferOp, Fifo], ring: Mapping[TransferOp, FifoDirection]) -> None:
        self._fifo, self._ring = fifo, ring
        self.in_flight: defaultdict[FifoDirection, deque[TransferOp]] = defaultdict(deque)
        self.held: defaultdict[FifoDirection, deque[TransferOp]] = defaultdict(deque)
        self._pushed: Counter[FifoDirection] = Counter()
        self._compared: set[tuple[TransferOp, TransferOp]] = set()

    def can_run(self, op: TransferOp) -> bool:
        waiting, held = self.in_flight[self._ring[op]], self.held[self._ring[op]]
        if isinstance(op, PushOp):
            slots, pushed = self._fifo[op].slots, self._pushed[self._ring[op]]
            # On A3, credit comes back for half a ring at a time (a2a3/TPush.hpp).
            period = slots if slots <= 2 else slots // 2
            batched = pushed >= slots and not (slots % period or pushed % period) and pto.arch_of(op) is Arch.A3
            return len(waiting) + len(held) + (period if batched else 1) <= slots
        return bool(waiting) or not isinstance(op, PopOp)

    def run(self, op: TransferOp) -> CompileError | None:
        waiting, held = self.in_flight[self._ring[op]], self.held[self._ring[op]]
        if isinstance(op, PushOp):
            waiting.append(op)
            self._pushed[self._ring[op]] += 1
        elif isinstance(op, FreeOp) and held:
            held.popleft()
        elif isinstance(op, PopOp):
            push = waiting.popleft()
            held.extend([] if self._fifo[op].in_gm else [op])
            if (push, op) not in self._compared:
                self._compared.add((push, op))
                return mismatch(push, op, self._fifo[push])
        return None


def _side_of(end: pto.InitializePipeOp) -> Side:
    function = pto.function_of(end)
    assert function is not None
    return Side(function, end.definition.core or pto.core_of(end))


def _reserved(address: SSAValue | None) -> pto.ReserveBufferOp | None:
    owner = address and address.owner
    return (
        owner.reserved
        if isinstance(owner, pto.ImportBufferOp)
        else owner
        if isinstance(owner, pto.ReserveBufferOp)
        else None
    )


def _spelled(count: Total) -> str:
    terms = []
    for factors, times in count.items():
        names = sorted(f"({each.form})" if " " in str(each.form) else str(each.form) for each in factors)
        terms.append("*".join([str(times)] * (times != 1 or not names) + names))
    return " + ".join(terms) or "0"


def _use_after(free: FreeOp, pop: PopOp) -> Operation | None:
    """The first op after the `tfree` that touches the popped tile or an alias of it."""
    aliases, arch = {pop.entry}, pto.arch_of(free)
    op, is_freed = pop.next_op, False
    while op is not None and not (isinstance(op, PopOp) and op.entry is pop.entry):
        for inner in op.walk():
            if not aliases.isdisjoint(inner.operands) and not isinstance(inner, FreeOp | PopOp):
                if isinstance(inner, pto.SubviewOp | pto.AliasOp):
                    aliases.add(inner.result)
                elif is_freed and pto.effects_of(inner, arch):
                    return inner
        op, is_freed = op.next_op, is_freed or op is free
    return None
