"""The FIFOs and signals that join the cores of a block, during one run.

A core calls `receive` before it issues an op that deals with other cores, which holds it until the op can execute, and
`send` afterwards. Each `Message` names the instruction that sent it, so that the run can be timed and explained.

    cube      0  tpush     sends (cube, 0) to both vector cores
    vector 0  0  tpop      receives (cube, 0); on A3 it also sends the slot's credit
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation

from ptopass.dialects.pto import AllocEntryOp, Fifo, FreeOp, PopOp, PtoOp, PushOp, SignalOp, TileType, TransferOp
from ptopass.machine.trace import Message, Run
from ptopass.machine.turns import Turns
from ptopass.target import Arch

CUBE = 0
"""The cores are numbered: the cube core, then the vector cores."""
SECOND_LANE_IDS = 16
"""On A5, what the cube core adds to an id to mean the second vector core."""
_BETWEEN_KINDS = 2
"""The mode of a signal that joins the cube core and both vector cores."""


@dataclass
class FifoState:
    """One direction of a FIFO. Each list is kept for each core."""

    pushed: defaultdict[int, list[Message]] = field(default_factory=lambda: defaultdict(list))
    popped: defaultdict[int, list[Message]] = field(default_factory=lambda: defaultdict(list))
    freed: defaultdict[int, list[Message]] = field(default_factory=lambda: defaultdict(list))
    allocated: Counter[int] = field(default_factory=Counter)


class Links:
    def __init__(self, runs: Sequence[Run], fifos: Mapping[Operation, int], turns: Turns) -> None:
        """`fifos` gives both ends of each FIFO one number. An end that it lacks waits for nothing."""
        self._runs, self._fifos, self._turns = runs, fifos, turns
        self._vectors = tuple(range(1, len(runs)))
        self.channels: defaultdict[tuple[int, int], FifoState] = defaultdict(FifoState)
        self._unmatched: defaultdict[Hashable, deque[Message]] = defaultdict(deque)
        self._counters: defaultdict[tuple[int, Hashable], deque[list[Message]]] = defaultdict(deque)

    def peers(self, core: int, op: Operation) -> Sequence[int]:
        """The cores at the other end. On A5 only the first vector core takes part in a transfer that is not split."""
        if core != CUBE:
            return (CUBE,)
        return self._vectors[:1] if self._runs[core].arch is Arch.A5 and not is_split(op) else self._vectors

    def channel(self, fifo: Fifo) -> FifoState | None:
        number = self._fifos.get(fifo.init)
        return None if number is None else self.channels[number, fifo.direction]

    def receive_transfer(self, core: int, op: TransferOp, fifo: Fifo) -> None:
        if not (channel := self.channel(fifo)) or isinstance(op, FreeOp):
            return
        if isinstance(op, PopOp):
            sent, number = channel.pushed, len(channel.popped[core])
            if core != CUBE and core not in self.peers(CUBE, op):
                sent = defaultdict(list)
        elif isinstance(op, AllocEntryOp) or _is_tile(op):
            sent, number = channel.freed, _credit_for(channel.allocated[core], fifo.slots, self._runs[core].arch)
            channel.allocated[core] += 1
        else:
            return
        if number >= 0:
            lists = [sent[peer] for peer in self.peers(core, op)]
            self._runs[core].waits_at = op
            self._turns.wait(core, lambda: all(number < len(messages) for messages in lists))
            self._note(core, [messages[number] for messages in lists])

    def send_transfer(self, core: int, op: TransferOp, fifo: Fifo) -> None:
        if not (channel := self.channel(fifo)):
            return
        message = Message(core, len(self._runs[core].instructions) - 1)
        if isinstance(op, PushOp):
            channel.pushed[core].append(message)
        elif isinstance(op, PopOp):
            channel.popped[core].append(message)
        gives_back = isinstance(op, FreeOp) or (isinstance(op, PopOp) and fifo.in_gm and _is_tile(op))
        if gives_back and len(channel.freed[core]) < len(channel.popped[core]):
            channel.freed[core].append(message)

    def receive_signal(self, core: int, op: Operation, id: int) -> None:
        counter = self._counters[core, self._name(op, id)]
        self._runs[core].waits_at = op
        self._turns.wait(core, lambda: bool(counter))
        self._note(core, counter.popleft())

    def send_signal(self, core: int, op: SignalOp, id: int) -> None:
        kin = (CUBE,) if core == CUBE else self._vectors
        if self._is_per_lane(op):
            lane, own_id = divmod(id, SECOND_LANE_IDS)
            receiver, id = (1 + lane, own_id) if core == CUBE else (CUBE, own_id + SECOND_LANE_IDS * (core - 1))
            self._send(core, (core,), (receiver,), self._name(op, id))
        elif op.option("ffts_mode") == _BETWEEN_KINDS:
            self._send(core, kin, self._vectors if core == CUBE else (CUBE,), self._name(op, id))
        else:
            self._send(core, kin, kin, self._name(op, id))

    def arrive(self, core: int, op: PtoOp) -> None:
        """The first half of a `syncall`; `receive_signal` is the second."""
        kin = (CUBE,) if core == CUBE else self._vectors
        cores = (CUBE, *self._vectors) if op.option("core_type") == "mix" else kin
        self._send(core, cores, cores, self._name(op, 0))

    def _send(self, core: int, senders: Sequence[int], receivers: Sequence[int], name: Hashable) -> None:
        """The receivers' counters go up once every sender has sent."""
        queues = [self._unmatched[sender, receivers, name] for sender in senders]
        queues[senders.index(core)].append(Message(core, len(self._runs[core].instructions) - 1))
        if all(queues):
            messages = [queue.popleft() for queue in queues]
            for receiver in receivers:
                self._counters[receiver, name].append(messages)

    def _is_per_lane(self, op: Operation) -> bool:
        return op.name.endswith("intra_block") and self._runs[CUBE].arch is Arch.A5

    def _name(self, op: Operation, id: int) -> Hashable:
        """Of a counter within its core."""
        return (self._is_per_lane(op), id) if isinstance(op, SignalOp) else op.name

    def _note(self, core: int, messages: Sequence[Message]) -> None:
        run = self._runs[core]
        run.waits_at = None
        run.received[len(run.instructions)] = [each for each in messages if each.core != core and each.instruction >= 0]


def is_split(op: Operation) -> bool:
    return isinstance(op, TransferOp) and bool(op.option("split"))


def _is_tile(op: TransferOp) -> bool:
    return op.entry is not None and isinstance(op.entry.type, TileType)


def _credit_for(push: int, slots: int, arch: Arch) -> int:
    """Which slot must have been given back, counted from the first; negative for none."""
    if arch is Arch.A5:
        return push - slots
    # Credit comes for half a ring at a time, or for a whole small one (a2a3/TPush.hpp).
    period = slots if slots <= 2 else slots // 2
    return -1 if push < slots or push % period else push - -(-slots // period) * period + period - 1
