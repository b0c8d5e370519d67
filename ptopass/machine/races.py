"""Follows a run with vector clocks, and finds what its synchronisation leaves unordered.

Instructions are numbered in program order. `clocks[p][q] = t` says that everything issued to pipe q up to instruction t
happens before whatever is issued to pipe p from now on. A set takes a copy of its pipe's clock, and the wait joins it
into its own. Each access is then compared with those in the access history that do not happen before it.

    0  tload x          the history holds (MTE2 writes x at 0)
    1  set MTE2->V      the flag holds {MTE2: 0}
    2  tload y          the history also holds (MTE2 writes y at 2)
    3  wait MTE2->V     clocks[V][MTE2] = 0
    4  tadd x, y        the write of x is ordered, as 0 <= 0; that of y is not, as 2 > 0: a race
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ptopass.dialects.pto import FenceOp, PushOp, Remote, Role, TileType
from ptopass.machine.byte_sets import ByteSet, Memory, Span, cache_line, shared_bytes
from ptopass.machine.findings import Clash, Finding, FindingKind
from ptopass.machine.history import AccessHistory
from ptopass.machine.trace import Invalidate, Issued, Run, SyncInstruction, Verb, Work
from ptopass.target import EVENT_IDS, PIPES, Arch, Core, Pipe, Space, capacity, has_barrier, has_flag
from ptopass.target.chip import ACCUMULATE_BOXES, CHAIN_BYTES

MUTEX_IDS = 32
MAX_FINDINGS = 100
_BOX_BYTES = 16 * 16 * 4
_S, _GM, _ACC, _ATOMIC = Pipe.S, Space.GM, Space.ACC, Role.ATOMIC

Clock = list[int]
Flag = tuple[Pipe, Pipe, int]


class Hazard(NamedTuple):
    crosses_pipes: bool
    moment: int
    source: Pipe
    sink: Pipe
    is_data_flow: bool
    clash: Clash


class RaceDetector:
    lookback = 0
    """How many of the accesses that happen before an instruction are looked at all the same."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.now = 0
        self.clocks = [[-1] * len(PIPES) for _ in PIPES]
        self._findings: dict[object, Finding] = {}
        self._faults = 0
        self._raised: dict[Flag, tuple[int, Clock]] = {}
        self._lowered: dict[Flag, int] = {}
        self._locked: dict[int, SyncInstruction] = {}
        self._unlocked: dict[int, tuple[Clock, int]] = {}
        self._histories: defaultdict[Memory, dict[tuple[Pipe, bool, bool], AccessHistory]] = defaultdict(
            lambda: defaultdict(AccessHistory)
        )
        self._last_store: dict[Pipe, int] = {}
        self._last_push: dict[Pipe, int] = {}
        """It must end before the kernel does, but not before a signal: its consumer waits for the FIFO's own."""
        self._uninvalidated: defaultdict[tuple[Memory, bool], AccessHistory] = defaultdict(AccessHistory)
        """Writes to global memory since the last cacheinvalid, through the cache or past it."""
        self._invalidated: dict[ByteSet, int] = {}

    def findings(self) -> list[Finding]:
        """The first of each kind between each pair of ops."""
        for now, instruction in enumerate(self.run.instructions):
            self.now = now
            if type(instruction) is Work:
                self._work(instruction)
            elif type(instruction) is SyncInstruction:
                self._sync(instruction)
            elif type(instruction) is Invalidate:
                self._invalidate(instruction)
            if self._faults >= MAX_FINDINGS:
                return list(self._findings.values())
        if not self.run.stopped:
            self.now += 1
            self._finish_stores(None, _S, self._last_store, self._last_push)
            raised = [self.run.instructions[at] for at, _ in self._raised.values()]
            for sync in (*raised, *self._locked.values()):
                self._report(FindingKind.LEFT_SET, sync)
        return list(self._findings.values())

    def _report(
        self,
        kind: FindingKind,
        instruction: Issued | None,
        earlier: Issued | None = None,
        pipes: tuple[Pipe, Pipe] = (Pipe.ALL, Pipe.ALL),
        clash: Clash | None = None,
    ) -> None:
        key = kind, instruction and instruction.op, earlier and earlier.op
        if key not in self._findings:
            self._faults += kind is not FindingKind.EARLY_REUSE
            self._findings[key] = Finding(kind, instruction, earlier, *pipes, clash)

    # Clocks

    def is_ordered(self, pipe: Pipe, other: Pipe, moment: int) -> bool:
        """Whether `other`'s work up to the moment happens before `pipe`'s next. Asked of each dependence."""
        return self.clocks[pipe][other] >= moment

    def join(self, pipe: Pipe, clock: Clock, sender: int | None = None) -> None:
        """`sender` is the instruction that copied the clock from its own pipe's, if a flag or a mutex brings it."""
        # The scalar pipe issues everything, so all later work comes after what it waits for.
        for waiter in PIPES if pipe is _S else (pipe,):
            self.clocks[waiter] = list(map(max, self.clocks[waiter], clock))

    def _done_on(self, pipe: Pipe) -> Clock:
        clock = self.clocks[pipe].copy()
        clock[pipe] = self.now - 1
        return clock

    def _drain(self) -> None:
        self.join(_S, [self.now - 1] * len(PIPES))

    # Flags, barriers and mutexes

    def _sync(self, sync: SyncInstruction) -> None:
        if not self._exists(sync):
            self._report(FindingKind.ILLEGAL, sync)
        elif sync.verb is Verb.SET:
            self._set(sync)
        elif sync.verb is Verb.WAIT:
            self._wait(sync)
        elif sync.verb is not Verb.BARRIER:
            self._mutex(sync)
        elif sync.source is Pipe.ALL:
            self._drain()
        else:
            self.join(sync.source, self._done_on(sync.source))

    def _exists(self, sync: SyncInstruction) -> bool:
        if sync.verb is Verb.BARRIER:
            return has_barrier(self.run.arch, sync.source)
        if sync.verb is Verb.SET or sync.verb is Verb.WAIT:
            return 0 <= sync.id < EVENT_IDS and _has_direction(self.run.core, sync.source, sync.sink)
        return self.run.arch is Arch.A5 and 0 <= sync.id < MUTEX_IDS and sync.source is not Pipe.ALL

    def _set(self, sync: SyncInstruction) -> None:
        flag = sync.source, sync.sink, sync.id
        if flag in self._raised:
            self._report(FindingKind.DOUBLE_SET, sync, self.run.instructions[self._raised[flag][0]])
        elif flag in self._lowered and sync.sink is not _S:
            lowered = self._lowered[flag]
            if not self.is_ordered(sync.source, sync.sink, lowered):
                self._report(FindingKind.EARLY_REUSE, sync, self.run.instructions[lowered], (sync.sink, sync.source))
        self._raised[flag] = self.now, self._done_on(sync.source)

    def _wait(self, sync: SyncInstruction) -> None:
        flag = sync.source, sync.sink, sync.id
        if flag not in self._raised:
            last_wait = self.run.instructions[self._lowered[flag]] if flag in self._lowered else None
            self._report(FindingKind.HANG, sync, last_wait)
            return
        set_at, clock = self._raised.pop(flag)
        self._lowered[flag] = self.now
        self.join(sync.sink, clock, set_at)

    def _mutex(self, sync: SyncInstruction) -> None:
        owner = self._locked.pop(sync.id, None)
        if sync.verb is Verb.LOCK:
            if owner:
                self._report(FindingKind.HANG, sync, owner)
            self._locked[sync.id] = sync
            if sync.id in self._unlocked:
                self.join(sync.source, *self._unlocked[sync.id])
        else:
            if not owner or owner.source is not sync.source:
                self._report(FindingKind.HANG, sync, owner)
            self._unlocked[sync.id] = self._done_on(sync.source), self.now

    # Accesses

    def _work(self, work: Work) -> None:
        effects = work.effects
        if effects.drains:
            self._drain()
        elif isinstance(work.op, FenceOp):
            self._last_store.clear()
            self._last_push.clear()
            for pipe in (Pipe.MTE2, Pipe.MTE3, Pipe.FIX):
                self.join(pipe, self._done_on(pipe))
        for flag in effects.inner_flags:
            if flag in self._raised:
                self._report(FindingKind.LIBRARY_CLASH, work, self.run.instructions[self._raised[flag][0]])
        if effects.remote is not Remote.NONE and Remote.RELEASES in effects.remote:
            self._finish_stores(work, effects.pipe, self._last_store)
        touched = [
            (number, bytes)
            for number, bytes in enumerate(work.touched)
            if bytes.run and not (work.wild and bytes.memory.space is _GM)
        ]
        hazards: list[Hazard] = []
        for number, bytes in touched:
            memory = bytes.memory
            if memory.space is _GM:
                self._check_cache(work, number)
            elif memory.placed and (bytes.begin < 0 or bytes.end > capacity(self.run.arch, memory.space)):
                self._report(FindingKind.OUT_OF_RANGE, work, clash=Clash(number, number, (bytes.begin, bytes.end)))
            for pipe in effects.starts:
                hazards += self._hazards(work, number, pipe)
        if hazards:
            self._require(work, hazards)
        if isinstance(work.op, PushOp):
            self._last_push[effects.pipe] = self.now
        for pipe in effects.ends:
            if pipe not in effects.starts:
                self.join(pipe, self._done_on(effects.pipe))
            for number, bytes in touched:
                access = work.accesses[number]
                kind = pipe, access.writes, access.role is _ATOMIC
                self._histories[bytes.memory][kind].add(bytes, (self.now, work, number))
                if access.writes and bytes.memory.space is _GM and pipe is not _S:
                    self._last_store[pipe] = self.now

    def _hazards(self, work: Work, number: int, pipe: Pipe) -> Iterator[Hazard]:
        """The latest on each pipe."""
        access, bytes = work.accesses[number], work.touched[number]
        for (other, wrote, was_atomic), history in self._histories[bytes.memory].items():
            if not must_be_ordered(wrote or access.writes, bytes.memory, other, pipe):
                continue
            if (was_atomic and access.role is _ATOMIC) or (other is pipe and not has_barrier(self.run.arch, pipe)):
                continue
            horizon, lookback = self.clocks[pipe][other], self.lookback
            for touched, (moment, earlier, its_number) in history.near(bytes, self.now - horizon):
                if moment <= horizon and (lookback := lookback - 1) < 0:
                    self.is_ordered(pipe, other, moment)  # It stands for any hazard further back.
                    break
                shared = shared_bytes(touched, bytes)
                if shared and not (other is pipe and pipe_orders(earlier, work, bytes, pipe)):
                    clash = Clash(its_number, number, shared)
                    yield Hazard(other is not pipe, moment, other, pipe, wrote and access.reads, clash)
                    break

    def _require(self, work: Work, hazards: list[Hazard]) -> None:
        """After a fault it goes on as if that were mended, and takes first those whose cure may cure the rest."""
        for crosses, moment, other, pipe, _, clash in sorted(hazards, reverse=True):
            if not self.is_ordered(pipe, other, moment):
                kind = FindingKind.RACE if crosses else FindingKind.MISSING_BARRIER
                self._report(kind, work, self.run.instructions[moment], (other, pipe), clash)
                self.join(pipe, [min(moment, known) for known in self._done_on(other)])

    def _finish_stores(self, work: Work | None, pipe: Pipe, *latest: dict[Pipe, int]) -> None:
        for other, moment in (each for stores in latest for each in stores.items()):
            if other is not pipe and not self.is_ordered(pipe, other, moment):
                self._report(FindingKind.UNFINISHED, work, self.run.instructions[moment], (other, pipe))

    # The scalar cache

    def _check_cache(self, work: Work, number: int) -> None:
        """A write on one side of the cache reaches the other side only through a cacheinvalid."""
        cached, bytes = work.effects.cached, work.touched[number]
        if not cached and work.effects.pipe is _S:
            return  # Signals invalidate their own line.
        for touched, (moment, earlier, its_number) in self._uninvalidated[bytes.memory, not cached].near(
            bytes, self.now
        ):
            if (shared := shared_bytes(touched, bytes)) and not self._is_invalidated(bytes.memory, shared, moment):
                self._report(FindingKind.STALE_CACHE, work, earlier, clash=Clash(its_number, number, shared))
        if work.accesses[number].writes:
            self._uninvalidated[bytes.memory, cached].add(bytes, (self.now, work, number))

    def _is_invalidated(self, memory: Memory, span: Span, since: int) -> bool:
        line = cache_line(memory, span[0])
        return span[1] <= line.end and self._invalidated.get(line, -1) > since

    def _invalidate(self, instruction: Invalidate) -> None:
        if instruction.line:
            self._invalidated[instruction.line] = self.now
        else:
            self._uninvalidated.clear()
            self._invalidated.clear()


@cache
def _has_direction(core: Core | None, source: Pipe, sink: Pipe) -> bool:
    return any(has_flag(each, source, sink) for each in ((core,) if core else Core))


def must_be_ordered(one_writes: bool, memory: Memory, first: Pipe, second: Pipe) -> bool:
    """Of two accesses that overlap. In an accumulator, so must two reads on different pipes."""
    return one_writes or (memory.space is _ACC and first is not second)


def pipe_orders(earlier: Work, later: Work, bytes: ByteSet, pipe: Pipe) -> bool:
    """Whether the pipe itself orders an access after an earlier op of its own."""
    if pipe is Pipe.MTE1 and (earlier.effects.remote or later.effects.remote):
        return True  # A FIFO op on this pipe only waits or signals.
    result = earlier.touched[0]
    if pipe is Pipe.M and earlier.accesses[0].writes and result[:2] == bytes[:2]:
        return later.effects.accumulates and min(result.size, bytes.size) >= ACCUMULATE_BOXES * _BOX_BYTES
    if pipe is not Pipe.V or not is_vector_chain(earlier, later, bytes):
        return False
    # No manual allows this, but ptoas relies on it, and only for a valid shape that the type states.
    tile = earlier.effects.accesses[0].value.type
    return isinstance(tile, TileType) and tile.valid_rows is not None and tile.valid_cols is not None


def is_vector_chain(earlier: Work, later: Work, bytes: ByteSet) -> bool:
    """Whether the later op reads exactly the large, contiguous result of the earlier, in the same iteration."""
    iterations = zip(earlier.iterations, later.iterations, strict=False)
    return (
        earlier.touched[0] == bytes
        and earlier.accesses[0].writes
        and not bytes.axes
        and bytes.run >= CHAIN_BYTES
        and any(access.reads and read == bytes for access, read in zip(later.accesses, later.touched, strict=True))
        and all(a.number == b.number for a, b in iterations if a.loop is b.loop)
    )
