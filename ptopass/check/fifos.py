"""What is certain to hang or corrupt a FIFO between the cube core and the vector cores."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ptopass.check.fifo_tiles import converts, mismatch, tile_type, valid_shape
from ptopass.check.traffic import Traffic, certain_traffic
from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects import pto
from ptopass.dialects.pto import C2V, V2C, Fifo, FreeOp, PopOp, PushOp, TransferOp
from ptopass.dialects.pto.peers import channels_of
from ptopass.target import Core


class Side(NamedTuple):
    """The code of one core."""

    function: FuncOp
    core: Core | None


@dataclass(eq=False)
class Channel:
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
        self.channel: dict[TransferOp, Channel] = {}
        self.transfers: defaultdict[Side, list[TransferOp]] = defaultdict(list)
        self._traffic = cache(lambda side: certain_traffic(side.function, self.transfers[side]))
        self._channels: list[Channel] = []
        for ends, transfers in channels_of(module):
            sides = {end: _side_of(end) for end in ends}
            channels = {direction: Channel(direction, sides) for direction in (C2V, V2C)}
            for op in transfers:
                fifo = self.fifo[op] = pto.fifo_of(op)
                self.channel[op] = channels[fifo.direction]
                self.channel[op].ops.append(op)
                self.transfers[sides[fifo.init]].append(op)
            self._channels += [each for each in channels.values() if each.ops and (stubs_count or not each.has_stub)]

    def pairs(self) -> list[tuple[Side, Side]]:
        """The cube side and the vector side of each FIFO that has both in the module."""
        paired = (channel for channel in self._channels if channel.is_paired)
        return list({(each.side_on(Core.CUBE), each.side_on(Core.VECTOR)): 0 for each in paired})

    def errors(self) -> Iterator[CompileError]:
        for channel in self._channels:
            yield from self._frees(channel)
        for pair in self.pairs():
            yield from self.exchange({side: self._traffic(side) for side in pair})
        for channel in self._channels:
            yield from self._sizes(channel)

    def _other_end(self, op: TransferOp) -> list[tuple[str, Operation]]:
        own = self.fifo[op].init
        others = [init for init in self.channel[op].ends if init is not own] if self.channel[op].is_paired else []
        return [("this end is opened here", own), *(("the other end is opened here", init) for init in others)]

    def _sizes(self, channel: Channel) -> Iterator[CompileError]:
        for op in channel.ops:
            fifo = self.fifo[op]
            if not isinstance(op, PushOp | PopOp) or not (shape := valid_shape(op)) or converts(op, fifo):
                continue
            size = shape[0] * shape[1] * tile_type(op).element_bits // 8
            # A tile that two vector cores push in halves overruns nothing while only one slot is ever used.
            if size > fifo.slot_bytes and (isinstance(op, PushOp) or self._certain_pops(op) != Traffic([op])):
                message = f"a tile of {size} bytes does not fit in the FIFO's slot_size of {fifo.slot_bytes}"
                yield error_at(op, message, self._other_end(op))
            if isinstance(op, PopOp) and (buffer := _reserved(fifo.base)):
                needed = (min(self._most_pops(op), fifo.local_slots) - 1) * fifo.slot_bytes + size
                if needed > buffer.size:
                    message = f"the reserved buffer has {buffer.size} bytes, but popped tiles need {needed}"
                    whole = f"the whole ring takes {fifo.local_slots} slots of {fifo.slot_bytes} bytes"
                    yield error_at(buffer, message, [("they are popped here", op), *self._other_end(op)[1:], whole])

    def _certain_pops(self, pop: PopOp) -> Traffic:
        """Those on its channel."""
        channel = self.channel[pop]
        traffic = self._traffic(channel.ends[self.fifo[pop].init])
        return Traffic(
            [op for op in traffic.ops if type(op) is type(pop) and self.channel[op] is channel], traffic.complete
        )

    def _most_pops(self, pop: PopOp) -> int:
        """How many slots are used up to the last time that the op runs; all, if an input decides its trips."""
        pops = self._certain_pops(pop)
        if not pops.complete and _is_in_open_loop(pop):
            return self.fifo[pop].local_slots
        return len(pops.ops) - pops.ops[::-1].index(pop) if pop in pops.ops else 1

    def _frees(self, channel: Channel) -> Iterator[CompileError]:
        """Where the consumer works in the ring itself, its slot is the producer's again after a `tfree`."""
        pops = [op for op in channel.ops if isinstance(op, PopOp) and not self.fifo[op].in_gm]
        frees = [op for op in channel.ops if isinstance(op, FreeOp)]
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

    def exchange(self, traffic: Mapping[Side, Traffic]) -> Iterator[CompileError]:
        """Lets two cores run against each other, as far as their traffic is known."""
        sides = set(traffic)
        between = {op for channel in self._channels if set(channel.ends.values()) == sides for op in channel.ops}
        queues = {side: deque(op for op in each.ops if op in between) for side, each in traffic.items()}
        state = _Exchange(self.fifo, self.channel)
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
            yield self._miscount(stuck[0], traffic, "this pop waits for ever")
        for channel, waiting in state.in_flight.items():
            if waiting and channel.consumer in ended:
                yield self._miscount(waiting[0], traffic, "this tile is never popped")
        for channel, held in state.held.items():
            if held and channel.consumer in ended:
                message = "no tfree gives this popped slot back, so the producer waits for ever"
                yield error_at(held[0], message, self._other_end(held[0]))

    def _miscount(self, op: TransferOp, traffic: Mapping[Side, Traffic], outcome: str) -> CompileError:
        channel, counts = self.channel[op], {}
        for side, each in traffic.items():
            count = sum(isinstance(other, PushOp | PopOp) and self.channel.get(other) is channel for other in each.ops)
            counts[side.core] = f"{'' if each.complete else 'at least '}{count}"
        message = (
            f"the {channel.producer} core pushes {counts[channel.producer]} and the {channel.consumer} core pops "
            f"{counts[channel.consumer]}: {outcome}"
        )
        peers = (other for other in channel.ops if isinstance(other, PopOp if op.produces else PushOp))
        notes = [(f"the other end {'pops' if op.produces else 'pushes'} here", peer) for peer in peers][:1]
        return error_at(op, message, notes or self._other_end(op)[1:])


class _Exchange:
    def __init__(self, fifo: Mapping[TransferOp, Fifo], channel: Mapping[TransferOp, Channel]) -> None:
        self._fifo, self._channel = fifo, channel
        self.in_flight: defaultdict[Channel, deque[TransferOp]] = defaultdict(deque)
        self.held: defaultdict[Channel, deque[TransferOp]] = defaultdict(deque)
        self._compared: set[tuple[TransferOp, TransferOp]] = set()

    def can_run(self, op: TransferOp) -> bool:
        waiting, held = self.in_flight[self._channel[op]], self.held[self._channel[op]]
        if isinstance(op, PushOp):
            return len(waiting) + len(held) < self._fifo[op].slots
        return bool(waiting) or not isinstance(op, PopOp)

    def run(self, op: TransferOp) -> CompileError | None:
        waiting, held = self.in_flight[self._channel[op]], self.held[self._channel[op]]
        if isinstance(op, PushOp):
            waiting.append(op)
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


def _is_in_open_loop(op: Operation) -> bool:
    while parent := op.parent_op():
        if isinstance(parent, scf.WhileOp) or (isinstance(parent, scf.ForOp) and pto.constant_of(parent.ub) is None):
            return True
        op = parent
    return False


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
