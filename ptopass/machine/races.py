"""Follows a run with vector clocks, and finds what its synchronisation leaves unordered.

Steps are numbered in program order. `clocks[p][q] = t` says that whatever is issued to pipe p from now on starts after
everything that was issued to pipe q up to step t is complete. A set takes a copy of its pipe's clock, and the wait
merges it into its own. Each access is then compared with every earlier one that its pipe does not know to be complete.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ptopass.dialects.pto import FenceOp, PushOp, Remote, Role
from ptopass.machine.byte_sets import ByteSet, Memory, shared_bytes
from ptopass.machine.findings import Clash, Finding, FindingKind
from ptopass.machine.trace import Invalidate, Issued, Run, SyncInstruction, Verb, Work
from ptopass.target import EVENT_IDS, PIPES, Arch, Core, Pipe, Space, capacity, has_barrier, has_flag
from ptopass.target.chip import ACCUMULATE_BOXES, CHAIN_BYTES

MUTEX_IDS = 32
MAX_FINDINGS = 100
_BOX_BYTES = 16 * 16 * 4
_S, _GM, _ACC, _ATOMIC = Pipe.S, Space.GM, Space.ACC, Role.ATOMIC

Clock = list[int]
Flag = tuple[Pipe, Pipe, int]
Record = tuple[int, Work, int]
"""A step's number, the step, and which of its accesses is meant."""
AccessHistory = dict[ByteSet, Record]
"""The latest access to each footprint, oldest first."""


class Conflict(NamedTuple):
    crosses_pipes: bool
    moment: int
    source: Pipe
    sink: Pipe
    is_data_flow: bool
    clash: Clash


class RaceDetector:
    hindsight = 0
    """How many of the accesses that a pipe knows to be complete are looked at all the same."""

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
        self._ledgers: defaultdict[Memory, dict[tuple[Pipe, bool, bool], AccessHistory]] = defaultdict(dict)
        self._last_store: dict[Pipe, int] = {}
        self._uninvalidated: defaultdict[tuple[Memory, bool], AccessHistory] = defaultdict(dict)
        """Writes to global memory since the last cacheinvalid, through the cache or past it."""
        self._invalidated: dict[ByteSet, int] = {}

    def findings(self) -> list[Finding]:
        """The first of each kind between each pair of ops."""
        for now, step in enumerate(self.run.instructions):
            self.now = now
            if type(step) is Work:
                self._work(step)
            elif type(step) is SyncInstruction:
                self._sync(step)
            elif type(step) is Invalidate:
                self._invalidate(step)
            if self._faults >= MAX_FINDINGS:
                return list(self._findings.values())
        if not self.run.stopped:
            self.now += 1
            self._finish_stores(None, _S)
            for step in [self.run.instructions[at] for at, _ in self._raised.values()] + list(self._locked.values()):
                self._report(FindingKind.LEFT_SET, step)
        return list(self._findings.values())

    def _report(
        self,
        kind: FindingKind,
        step: Issued | None,
        earlier: Issued | None = None,
        pipes: tuple[Pipe, Pipe] = (Pipe.ALL, Pipe.ALL),
        clash: Clash | None = None,
    ) -> None:
        key = kind, step and step.op, earlier and earlier.op
        if key not in self._findings:
            self._faults += kind is not FindingKind.EARLY_REUSE
            self._findings[key] = Finding(kind, step, earlier, *pipes, clash)

    # Clocks

    def knows(self, pipe: Pipe, other: Pipe, moment: int) -> bool:
        """Asked of each order that the run needs."""
        return self.clocks[pipe][other] >= moment

    def learn(self, pipe: Pipe, news: Clock, teller: int | None = None) -> None:
        """`teller` is the step that took the news from its own pipe's clock, if a flag or a mutex brings it."""
        # The scalar pipe issues everything, so all later work comes after what it waits for.
        for learner in PIPES if pipe is _S else (pipe,):
            self.clocks[learner] = list(map(max, self.clocks[learner], news))

    def _done_on(self, pipe: Pipe) -> Clock:
        clock = self.clocks[pipe].copy()
        clock[pipe] = self.now - 1
        return clock

    def _drain(self) -> None:
        self.learn(_S, [self.now - 1] * len(PIPES))

    # Flags, barriers and mutexes

    def _sync(self, step: SyncInstruction) -> None:
        if not self._exists(step):
            self._report(FindingKind.ILLEGAL, step)
        elif step.verb is Verb.SET:
            self._set(step)
        elif step.verb is Verb.WAIT:
            self._wait(step)
        elif step.verb is not Verb.BARRIER:
            self._mutex(step)
        elif step.source is Pipe.ALL:
            self._drain()
        else:
            self.learn(step.source, self._done_on(step.source))

    def _exists(self, step: SyncInstruction) -> bool:
        if step.verb is Verb.BARRIER:
            return has_barrier(self.run.arch, step.source)
        if step.verb is Verb.SET or step.verb is Verb.WAIT:
            cores = (self.run.core,) if self.run.core else Core
            return 0 <= step.id < EVENT_IDS and any(has_flag(core, step.source, step.sink) for core in cores)
        return self.run.arch is Arch.A5 and 0 <= step.id < MUTEX_IDS and step.source is not Pipe.ALL

    def _set(self, step: SyncInstruction) -> None:
        flag = step.source, step.sink, step.id
        if flag in self._raised:
            self._report(FindingKind.DOUBLE_SET, step, self.run.instructions[self._raised[flag][0]])
        elif flag in self._lowered and step.sink is not _S:
            lowered = self._lowered[flag]
            if not self.knows(step.source, step.sink, lowered):
                self._report(FindingKind.EARLY_REUSE, step, self.run.instructions[lowered], (step.sink, step.source))
        self._raised[flag] = self.now, self._done_on(step.source)

    def _wait(self, step: SyncInstruction) -> None:
        flag = step.source, step.sink, step.id
        if flag not in self._raised:
            self._report(
                FindingKind.HANG, step, self.run.instructions[self._lowered[flag]] if flag in self._lowered else None
            )
            return
        set_at, news = self._raised.pop(flag)
        self._lowered[flag] = self.now
        self.learn(step.sink, news, set_at)

    def _mutex(self, step: SyncInstruction) -> None:
        holder = self._locked.pop(step.id, None)
        if step.verb is Verb.LOCK:
            if holder:
                self._report(FindingKind.HANG, step, holder)
            self._locked[step.id] = step
            if step.id in self._unlocked:
                self.learn(step.source, *self._unlocked[step.id])
        else:
            if not holder or holder.source is not step.source:
                self._report(FindingKind.HANG, step, holder)
            self._unlocked[step.id] = self._done_on(step.source), self.now

    # Accesses

    def _work(self, step: Work) -> None:
        effects = step.effects
        if effects.drains:
            self._drain()
        elif isinstance(step.op, FenceOp):
            self._last_store.clear()
            for pipe in (Pipe.MTE2, Pipe.MTE3, Pipe.FIX):
                self.learn(pipe, self._done_on(pipe))
        for flag in effects.inner_flags:
            if flag in self._raised:
                self._report(FindingKind.LIBRARY_CLASH, step, self.run.instructions[self._raised[flag][0]])
        if effects.remote is not Remote.NONE and Remote.RELEASES in effects.remote:
            self._finish_stores(step, effects.pipe)
        touched = [
            (number, footprint)
            for number, footprint in enumerate(step.touched)
            if footprint.run and not (step.wild and footprint.memory.space is _GM)
        ]
        conflicts: list[Conflict] = []
        for number, footprint in touched:
            memory = footprint.memory
            if memory.space is _GM:
                self._check_cache(step, number)
            elif memory.placed and (footprint.begin < 0 or footprint.end > capacity(self.run.arch, memory.space)):
                self._report(
                    FindingKind.OUT_OF_RANGE, step, clash=Clash(number, number, (footprint.begin, footprint.end))
                )
            for pipe in effects.starts:
                conflicts += self._conflicts(step, number, pipe)
        if conflicts:
            self._require(step, conflicts)
        if isinstance(step.op, PushOp):
            self._last_store[effects.pipe] = self.now
        for pipe in effects.ends:
            if pipe not in effects.starts:
                self.learn(pipe, self._done_on(effects.pipe))
            for number, footprint in touched:
                use = step.accesses[number]
                ledger = self._ledgers[footprint.memory].setdefault((pipe, use.writes, use.role is _ATOMIC), {})
                ledger.pop(footprint, None)
                ledger[footprint] = self.now, step, number
                if use.writes and footprint.memory.space is _GM and pipe is not _S:
                    self._last_store[pipe] = self.now

    def _conflicts(self, step: Work, number: int, pipe: Pipe) -> Iterator[Conflict]:
        """The latest on each pipe."""
        use, footprint = step.accesses[number], step.touched[number]
        for (other, wrote, was_atomic), ledger in self._ledgers[footprint.memory].items():
            if not (wrote or use.writes or (footprint.memory.space is _ACC and other is not pipe)):
                continue
            if (was_atomic and use.role is _ATOMIC) or (other is pipe and not has_barrier(self.run.arch, pipe)):
                continue
            horizon, hindsight = self.clocks[pipe][other], self.hindsight
            for touched, (moment, earlier, its_number) in reversed(ledger.items()):
                if moment <= horizon and (hindsight := hindsight - 1) < 0:
                    self.knows(pipe, other, moment)  # It stands for any conflict further back.
                    break
                shared = shared_bytes(touched, footprint)
                if shared and not (other is pipe and is_chained(earlier, step, footprint, pipe)):
                    yield Conflict(
                        other is not pipe, moment, other, pipe, wrote and use.reads, Clash(its_number, number, shared)
                    )
                    break

    def _require(self, step: Work, conflicts: list[Conflict]) -> None:
        """After a fault it goes on as if that were mended, and takes first those whose cure may cure the rest."""
        for crosses, moment, other, pipe, _, clash in sorted(conflicts, reverse=True):
            if not self.knows(pipe, other, moment):
                kind = FindingKind.RACE if crosses else FindingKind.MISSING_BARRIER
                self._report(kind, step, self.run.instructions[moment], (other, pipe), clash)
                self.learn(pipe, [min(moment, known) for known in self._done_on(other)])

    def _finish_stores(self, step: Work | None, pipe: Pipe) -> None:
        for other, moment in self._last_store.items():
            if other is not pipe and not self.knows(pipe, other, moment):
                self._report(FindingKind.UNFINISHED, step, self.run.instructions[moment], (other, pipe))

    # The scalar cache

    def _check_cache(self, step: Work, number: int) -> None:
        """A write on one side of the cache reaches the other side only through a cacheinvalid."""
        cached, footprint = step.effects.cached, step.touched[number]
        if not cached and step.effects.pipe is _S:
            return  # Signals invalidate their own line.
        for touched, (moment, earlier, its_number) in self._uninvalidated[footprint.memory, not cached].items():
            shared = shared_bytes(touched, footprint)
            if shared and not any(_holds(line, footprint.memory, shared) for line in self._lines_since(moment)):
                self._report(FindingKind.STALE_CACHE, step, earlier, clash=Clash(its_number, number, shared))
        if step.accesses[number].writes:
            self._uninvalidated[footprint.memory, cached][footprint] = self.now, step, number

    def _lines_since(self, moment: int) -> Iterable[ByteSet]:
        return (line for line, dropped in self._invalidated.items() if dropped > moment)

    def _invalidate(self, step: Invalidate) -> None:
        if step.line:
            self._invalidated[step.line] = self.now
        else:
            self._uninvalidated.clear()
            self._invalidated.clear()


def _holds(line: ByteSet, memory: Memory, span: tuple[int, int]) -> bool:
    return line.memory is memory and line.begin <= span[0] and span[1] <= line.end


def is_chained(earlier: Work, later: Work, footprint: ByteSet, pipe: Pipe) -> bool:
    """Whether the pipe itself orders an access after an earlier op of its own."""
    if pipe is Pipe.MTE1 and (earlier.effects.remote or later.effects.remote):
        return True  # A FIFO op on this pipe only waits or signals.
    result = earlier.touched[0]
    if not earlier.accesses[0].writes or result.memory is not footprint.memory or result.begin != footprint.begin:
        return False
    if pipe is Pipe.M:
        return later.effects.accumulates and min(result.size, footprint.size) >= ACCUMULATE_BOXES * _BOX_BYTES
    return (
        pipe is Pipe.V
        and result == footprint
        and not result.axes
        and result.run >= CHAIN_BYTES
        and any(use.reads and read == result for use, read in zip(later.accesses, later.touched, strict=True))
        and all(
            a.number == b.number for a, b in zip(earlier.iterations, later.iterations, strict=False) if a.loop is b.loop
        )
    )
