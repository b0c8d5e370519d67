"""Names each dependence by its canonical source. Flags are made for these, and not for pairs of ops.

    scf.for %k
      0: tmov -> %a                      MTE1
      scf.if %first
        1: tmatmul     %a -> %acc        M
      else
        2: tmatmul.acc %a -> %acc        M

    MTE1->M   source 0           %a   distance 0   sinks 1, 2      one flag, awaited once on each path
    M->MTE1   source phi(1, 2)   %a   distance 1   sink 0          one flag, with one seed and one drain

Without the phi, 1 and 2 would be two sources, and each would have a flag, a seed and a drain of its own.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import pairwise, product
from typing import NamedTuple

from ptopass.analysis.dependences import Dependence, Dependences
from ptopass.analysis.memory_ssa import MemoryDefinition
from ptopass.analysis.program import Instruction, Loop, MemoryAccess, Node
from ptopass.dialects import pto
from ptopass.dialects.pto import Remote, Role
from ptopass.passes.sync.events import Events, Packed, aligned, trimmed, united, without
from ptopass.target import PIPES, Arch, Pipe, Space, has_barrier
from ptopass.target.chip import ACCUMULATE_BOXES, CHAIN_BYTES

_ACCUMULATOR_BOX_BYTES = 1024


class CanonicalDependence(NamedTuple):
    """The key that a flag belongs to."""

    source_pipe: Pipe
    sink_pipe: Pipe
    source: Hashable
    """The canonical writer or reader, which also names the bytes; for a reused id, the flag that had it."""
    events: Packed
    """Those of the source, of which each path has its own."""
    loop: Loop | None = None
    """The loop that carries it."""
    distance: int = 0
    multiples_only: bool = False
    """Source and sink overlap only at multiples of the distance, as the accesses to one slot do."""


Sinks = dict[Node, Dependence | str]
"""The nodes that must wait, each with the reason."""
DependenceTable = dict[CanonicalDependence, Sinks]


class Canonicaliser:
    """Fills `table` from the dependence analysis, and from the signals between cores."""

    def __init__(self, dependences: Dependences, strict_vector_barriers: bool) -> None:
        self._program, self._strict = dependences.program, strict_vector_barriers
        self.events = Events(self._program.body, lambda node: node.effects.ends if node.effects else ())
        self.table: DependenceTable = {}
        self._events: dict[MemoryDefinition, Packed] = {}
        for instruction in self._program.instructions:
            assert instruction.effects is not None
            found = dependences.of(instruction)
            if instruction.body.loop:
                found.sort(key=lambda each: -each.loop.inner.depth if each.loop else 0)
            for pipe in instruction.effects.starts:
                self._add_memory_dependences(found, pipe)
        self._events.clear()
        if any(each.effects and each.effects.remote for each in self._program.instructions):
            self._add_signals()

    def _add_memory_dependences(self, innermost_first: list[Dependence], pipe: Pipe) -> None:
        # A sink that follows an event of an inner loop's last iteration also follows it in that loop's last run.
        followed: list[Packed] = []
        inner = last_loop = None
        for dependence in innermost_first:
            source, sink, loop, (distance, multiples_only), only_if_clamped = dependence
            if source.pipe is pipe and _ordered_by_pipe(dependence, self._program.arch, self._strict):
                continue
            bits, shift = events = self._events.get(source) or self._events_of(source)
            if loop:
                if loop is not last_loop and followed:
                    followed = [inner := united(followed)]
                last_loop = loop
                if inner and not (events := trimmed(without(bits, aligned(inner, shift)), shift))[0]:
                    continue
                if distance == 1 and not only_if_clamped:
                    followed.append(events)
            name = dependence if only_if_clamped else source  # Each has a test of its own.
            key = CanonicalDependence(source.pipe, pipe, name, events, loop, distance, multiples_only)
            self.table.setdefault(key, {}).setdefault(sink.instruction, dependence)

    def _events_of(self, definition: MemoryDefinition) -> Packed:
        # A row of branches chains more phis than Python can recurse through.
        known, pending = self._events, [definition]
        while pending:
            if (last := pending[-1]).access:
                known[pending.pop()] = 1, self.events.numbers[last.access.instruction, last.pipe]
            elif missing := [other for other in last.inputs if other not in known]:
                pending += missing
            else:
                known[pending.pop()] = united([known[other] for other in last.inputs])
        return known[definition]

    def _add_signals(self) -> None:
        """Global accesses finish before a signal to another core, and all accesses follow a wait for one."""
        in_global = waits = 0
        for (node, pipe), number in self.events.numbers.items():
            if isinstance(node, Instruction) and node.effects and pipe is not Pipe.S:
                in_global |= any(access.space is Space.GM for access in node.accesses) << number
                waits |= (Remote.ACQUIRES in node.effects.remote) << number
        for each in self._program.instructions:
            if releases(each):
                self._follow_all(each, in_global, "another core may use global memory once it has this signal")
            if each.accesses and waits:
                self._follow_all(each, waits, "only the waiting pipe has seen the other core's signal")

    def _follow_all(self, sink: Instruction, events: int, why: str) -> None:
        assert sink.effects is not None
        earlier = (1 << self.events.issued[sink] - len(sink.effects.ends)) - 1
        by_loop: dict[Loop | None, int] = {None: events & earlier}
        loop = sink.body.loop
        while loop:
            by_loop[loop] = events & self.events.inside(loop.inner)
            loop, events = loop.body.loop, without(events, by_loop[loop])
        for (loop, events), source, pipe in product(by_loop.items(), PIPES, sink.effects.starts):
            if source is not pipe and (own := events & self.events.on_pipe[source]):
                key = CanonicalDependence(source, pipe, why, trimmed(own), loop, int(bool(loop)))
                self.table.setdefault(key, {})[sink] = why


def releases(instruction: Instruction) -> bool:
    """Whether another core may take it as a sign that global memory is ready."""
    assert instruction.effects is not None
    remote = instruction.effects.remote
    return Remote.RELEASES in remote or (isinstance(instruction.op, pto.SignalOp) and Remote.ACQUIRES not in remote)


def _ordered_by_pipe(dependence: Dependence, arch: Arch, strict_vector_barriers: bool) -> bool:
    """Whether two ops of one pipe need no barrier."""
    source, sink = dependence.source, dependence.sink
    if not has_barrier(arch, source.pipe):
        return True
    region = source.footprint.region
    if source.pipe is Pipe.M:
        size = region.run * (region.dims[0][0] if region.dims else 1)
        exempt = sink.effects.accumulates and size >= ACCUMULATE_BOXES * _ACCUMULATOR_BOX_BYTES
    else:
        exempt = (
            not (strict_vector_barriers or source.pipe is not Pipe.V or dependence.loop or region.dims)
            and region.run >= CHAIN_BYTES
            and any(access.role.reads and access.footprint is sink.footprint for access in sink.instruction.accesses)
            and all(_is_static_result(each.access, sink) for each in (source.inputs or (source,)))
        )
    return exempt and source.writes and _same_bytes(dependence)


def _same_bytes(dependence: Dependence) -> bool:
    """Whether the two touch the same bytes whenever they overlap."""
    a, b = dependence.source.footprint, dependence.sink.footprint
    if a.region != b.region or a.base != b.base or not (a.exact and b.exact):
        return False
    if len(a.base.terms) != 1:
        return not a.base.terms
    ((atom, factor),) = a.base.terms
    places = sorted({factor * value for value in atom.table.values()})
    return bool(places) and all(second - first >= a.region.end - a.region.start for first, second in pairwise(places))


def _is_static_result(source: MemoryAccess | None, sink: MemoryAccess) -> bool:
    """Whether it is its op's result, with a static valid shape, made on the same iteration as the sink."""
    if source is None or source.role is Role.SCRATCH or source is not source.instruction.accesses[0]:
        return False
    tile = source.declared and source.declared.value.type
    static = isinstance(tile, pto.TileType) and None not in (tile.valid_rows, tile.valid_cols)
    return static and source.instruction.body.loop is sink.instruction.body.loop
