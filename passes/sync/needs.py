"""What each instruction must know to be finished before it starts: the memory SSA's dependences, as bits."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from ptopass.analysis.dependences import Dependence, Dependences
from ptopass.analysis.memory_ssa import MemoryDefinition
from ptopass.analysis.program import Body, Instruction, Loop, MemoryAccess, Node, Program, outside_loops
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
    def __init__(self, program: Program, ssa: Dependences, chain_barriers: bool) -> None:
        self.program, self.chain_barriers = program, chain_barriers
        self.events = Events()
        self._bits: dict[tuple[Instruction, Pipe], int] = {}
        self._masks: dict[MemoryDefinition, int] = {}
        self._shared: dict[int, int] = {}
        """One copy of each pattern of bits: a phi's may span the function."""
        self._number(program.body)
        self.needs: Needs = {}
        for instruction in ssa.program.instructions:
            dependences = ssa.of(instruction)
            if needs := self._of_dependences(instruction, dependences):
                self.needs[instruction] = needs
        self._masks.clear()
        if any(instruction.effects and instruction.effects.remote for instruction in program.instructions):
            self._add_signals()

    def _number(self, body: Body) -> None:
        events, first = self.events, len(self.events.nodes)
        for node in body.nodes:
            if isinstance(node, Instruction) and node.effects:
                for pipe in node.effects.ends:
                    self._bits[node, pipe] = len(events.nodes)
                    events.on_pipe[pipe] |= 1 << len(events.nodes)
                    events.nodes.append((node,))
                events.issued[node] = len(events.nodes)
            for inner in node.bodies:
                self._number(inner)
        events.ranges[body] = (first, len(events.nodes))

    def _mask(self, definition: MemoryDefinition) -> int:
        if definition.access:
            return 1 << self._bits[definition.access.instruction, definition.pipe]
        pending = [definition]  # a phi of a phi of a phi..., once for each branch
        while pending:
            if missing := [other for other in pending[-1].inputs if not other.access and other not in self._masks]:
                pending += missing
            elif (phi := pending.pop()) not in self._masks:
                mask = 0
                for other in phi.inputs:
                    mask |= self._masks.get(other) or self._mask(other)
                self._masks[phi] = mask
        return self._masks[definition]

    def _of_dependences(self, instruction: Instruction, dependences: list[Dependence]) -> list[Need]:
        assert instruction.effects is not None
        needs: list[Need] = []
        # What the previous trip of an inner loop is ordered against, its previous run is too.
        settled: dict[tuple[Pipe, int], int] = {}
        for dependence in sorted(dependences, key=lambda each: -each.loop.inner.depth if each.loop else 0):
            source, loop, (trips, multiples_only) = dependence.source, dependence.loop, dependence.distance
            for pipe in instruction.effects.starts:
                if source.pipe is pipe and self._pipe_orders(dependence):
                    continue
                events = self._mask(source)
                if loop:
                    for (known_to, depth), mask in settled.items():
                        events &= ~mask if known_to is pipe and depth > loop.inner.depth else -1
                    if trips == 1 and not dependence.only_if_clamped:
                        settled[pipe, loop.inner.depth] = settled.get((pipe, loop.inner.depth), 0) | events
                elif dependence.first_iteration:
                    entered = _entered(source.body, instruction)
                    outside = events & ~self.events.inside(entered.inner)
                    if outside:
                        needs.append(
                            Need(outside, pipe, dependence, entered, dependence.first_iteration, from_outside=True)
                        )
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
            and any(access.role.reads and access.footprint is sink.footprint for access in sink.instruction.accesses)
            and all(_is_result_beside(each.access, sink) for each in (source.inputs or (source,)))
        )

    def _add_signals(self) -> None:
        """Global accesses finish before a signal to another core, and all accesses follow a wait for one."""
        in_global = waits = 0
        for (instruction, pipe), bit in self._bits.items():
            assert instruction.effects is not None
            if pipe is not Pipe.S:
                in_global |= any(access.space is Space.GM for access in instruction.accesses) << bit
                waits |= (Remote.ACQUIRES in instruction.effects.remote) << bit
        for instruction in self.program.instructions:
            assert instruction.effects is not None
            remote = instruction.effects.remote
            if Remote.RELEASES in remote or (
                isinstance(instruction.op, pto.SignalOp) and Remote.ACQUIRES not in remote
            ):
                self._after_all(instruction, in_global, "another core may use global memory once it has this signal")
            if instruction.accesses:
                self._after_all(instruction, waits, "only the waiting pipe has seen the other core's signal")

    def _after_all(self, instruction: Instruction, events: int, why: str) -> None:
        assert instruction.effects is not None
        earlier = (1 << self.events.issued[instruction] - len(instruction.effects.ends)) - 1
        for pipe in instruction.effects.starts:
            others = events & ~self.events.on_pipe[pipe]
            if others & earlier:
                self.needs.setdefault(instruction, []).append(Need(others & earlier, pipe, why))
            loop = instruction.body.loop
            while loop:
                if inside := others & self.events.inside(loop.inner):
                    self.needs.setdefault(instruction, []).append(Need(inside, pipe, why, loop, 1))
                loop, others = loop.body.loop, others & ~inside


def _entered(source: Body, instruction: Instruction) -> Loop:
    """The outermost loop around the instruction that is not around the source."""
    loop = outside_loops(instruction, source.shared_with(instruction.body))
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


def _is_result_beside(source: MemoryAccess | None, sink: MemoryAccess) -> bool:
    """Whether it is its op's result, with a static valid shape, made on the same iteration as the sink."""
    if source is None or source.role is Role.SCRATCH or source is not source.instruction.accesses[0]:
        return False
    tile = source.declared and source.declared.value.type
    static = isinstance(tile, pto.TileType) and None not in (tile.valid_rows, tile.valid_cols)
    return static and source.instruction.body.loop is sink.instruction.body.loop
