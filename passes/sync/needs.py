"""What each step must know to be finished before it starts: the memory SSA's dependences, as bits."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from ptopass.analysis.footprints import Use
from ptopass.analysis.memory_ssa import Definition, Dependence, MemorySSA
from ptopass.analysis.program import Body, Loop, Node, Program, Step, outside_loops
from ptopass.dialects import pto
from ptopass.dialects.pto import Remote, Role
from ptopass.passes.sync.bits import trimmed
from ptopass.passes.sync.knowledge import Events
from ptopass.target import Pipe, Space, has_barrier
from ptopass.target.chip import ACCUMULATE_BOXES, CHAIN_BYTES

_ACCUMULATOR_BOX_BYTES = 1024


class Need(NamedTuple):
    bits: int
    pipe: Pipe
    """The pipe that must know."""
    why: Dependence | str
    loop: Loop | None = None
    trips: int = 0
    """The events happened this many trips of `loop` before."""
    multiples_only: bool = False
    from_outside: bool = False
    """They happened before `loop` instead, and matter from its trip number `trips` on."""
    shift: int = 0
    """The events are `bits` shifted by this."""

    @property
    def events(self) -> int:
        return self.bits << self.shift

    @property
    def only_if_clamped(self) -> bool:
        return isinstance(self.why, Dependence) and self.why.only_if_clamped


Needs = dict[Node, list[Need]]


class StepNeeds:
    def __init__(self, program: Program, ssa: MemorySSA, chain_barriers: bool) -> None:
        self.program, self.chain_barriers = program, chain_barriers
        self.events = Events()
        self._bits: dict[tuple[Step, Pipe], int] = {}
        self._masks: dict[Definition, int] = {}
        self._shared: dict[int, int] = {}
        """One copy of each pattern of bits: a phi's may span the function."""
        self._number(program.body)
        self.needs: Needs = {}
        for step, dependences in ssa.dependences.items():
            if needs := self._of_dependences(step, dependences):
                self.needs[step] = needs
        self._masks.clear()
        if any(step.effects and step.effects.remote for step in program.steps):
            self._add_signals()

    def _number(self, body: Body) -> None:
        events, first = self.events, len(self.events.nodes)
        for node in body.nodes:
            if isinstance(node, Step) and node.effects:
                for pipe in node.effects.ends:
                    self._bits[node, pipe] = len(events.nodes)
                    events.on_pipe[pipe] |= 1 << len(events.nodes)
                    events.nodes.append((node,))
                events.issued[node] = len(events.nodes)
            for inner in node.bodies:
                self._number(inner)
        events.ranges[body] = (first, len(events.nodes))

    def _mask(self, definition: Definition) -> int:
        if definition.use:
            return 1 << self._bits[definition.use.step, definition.pipe]
        pending = [definition]  # a phi of a phi of a phi..., once for each branch
        while pending:
            if missing := [other for other in pending[-1].inputs if not other.use and other not in self._masks]:
                pending += missing
            elif (phi := pending.pop()) not in self._masks:
                mask = 0
                for other in phi.inputs:
                    mask |= self._masks.get(other) or self._mask(other)
                self._masks[phi] = mask
        return self._masks[definition]

    def _of_dependences(self, step: Step, dependences: list[Dependence]) -> list[Need]:
        assert step.effects is not None
        needs: list[Need] = []
        # What the previous trip of an inner loop is ordered against, its previous run is too.
        settled: dict[tuple[Pipe, int], int] = {}
        for dependence in sorted(dependences, key=lambda each: -each.loop.inner.depth if each.loop else 0):
            source, loop, (trips, multiples_only) = dependence.source, dependence.loop, dependence.distance
            for pipe in step.effects.starts:
                if source.pipe is pipe and self._pipe_orders(dependence):
                    continue
                events = self._mask(source)
                if loop:
                    for (known_to, depth), mask in settled.items():
                        events &= ~mask if known_to is pipe and depth > loop.inner.depth else -1
                    if trips == 1 and not dependence.only_if_clamped:
                        settled[pipe, loop.inner.depth] = settled.get((pipe, loop.inner.depth), 0) | events
                elif dependence.first_trip:
                    entered = _entered(source.body, step)
                    outside = events & ~self.events.inside(entered.inner)
                    if outside:
                        needs.append(Need(outside, pipe, dependence, entered, dependence.first_trip, from_outside=True))
                    events ^= outside
                if events:
                    bits, shift = trimmed(events)
                    bits = self._shared.setdefault(bits, bits)
                    needs.append(Need(bits, pipe, dependence, loop, trips, multiples_only, shift=shift))
        return needs

    def _pipe_orders(self, dependence: Dependence) -> bool:
        """Whether two ops of one pipe need no barrier."""
        source, sink = dependence.source, dependence.sink
        if not has_barrier(self.program.arch, source.pipe):
            return True
        footprint = source.footprint
        if not (source.writes and footprint.exact and _same_bytes(dependence)):
            return False
        if source.pipe is Pipe.M:
            region = footprint.region
            size = region.run * (region.dims[0][0] if region.dims else 1)
            return sink.effects.accumulates and size >= ACCUMULATE_BOXES * _ACCUMULATOR_BOX_BYTES
        if source.pipe is not Pipe.V or self.chain_barriers or dependence.loop:
            return False
        return (
            footprint.region.run >= CHAIN_BYTES
            and not footprint.region.dims
            and any(use.role.reads and use.footprint is sink.footprint for use in sink.step.uses)
            and all(_is_result_beside(each.use, sink) for each in (source.inputs or (source,)))
        )

    def _add_signals(self) -> None:
        """Global accesses finish before a signal to another core, and all accesses follow a wait for one."""
        in_global = waits = 0
        for (step, pipe), bit in self._bits.items():
            assert step.effects is not None
            if pipe is not Pipe.S:
                in_global |= any(use.space is Space.GM for use in step.uses) << bit
                waits |= (Remote.ACQUIRES in step.effects.remote) << bit
        for step in self.program.steps:
            assert step.effects is not None
            remote = step.effects.remote
            if Remote.RELEASES in remote or (isinstance(step.op, pto.SignalOp) and Remote.ACQUIRES not in remote):
                self._after_all(step, in_global, "another core may use global memory once it has this signal")
            if step.uses:
                self._after_all(step, waits, "only the waiting pipe has seen the other core's signal")

    def _after_all(self, step: Step, events: int, why: str) -> None:
        assert step.effects is not None
        earlier = (1 << self.events.issued[step] - len(step.effects.ends)) - 1
        for pipe in step.effects.starts:
            others = events & ~self.events.on_pipe[pipe]
            if others & earlier:
                self.needs.setdefault(step, []).append(Need(others & earlier, pipe, why))
            loop = step.body.loop
            while loop:
                if inside := others & self.events.inside(loop.inner):
                    self.needs.setdefault(step, []).append(Need(inside, pipe, why, loop, 1))
                loop, others = loop.body.loop, others & ~inside


def _entered(source: Body, step: Step) -> Loop:
    """The outermost loop around the step that is not around the source."""
    loop = outside_loops(step, source.shared_with(step.body))
    assert isinstance(loop, Loop)
    return loop


def _same_bytes(dependence: Dependence) -> bool:
    """Whether the two touch the same bytes whenever they meet."""
    a, b = dependence.source.footprint, dependence.sink.footprint
    if a.region != b.region or a.base != b.base or not b.exact:
        return False
    if len(a.base.terms) != 1:
        return not a.base.terms
    ((atom, factor),) = a.base.terms
    places = sorted({factor * value for value in atom.table.values()})
    return bool(places) and all(second - first >= a.region.end - a.region.start for first, second in pairwise(places))


def _is_result_beside(source: Use | None, sink: Use) -> bool:
    """Whether the use is its op's result, made on the same trip of the same loop as the sink."""
    if source is None or source.role is Role.SCRATCH or source is not source.step.uses[0]:
        return False
    return source.step.body.loop is sink.step.body.loop
