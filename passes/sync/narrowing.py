"""Keeps a flag within one arm of a branch where that delays nothing, so that the other paths need not balance it."""

from collections.abc import Sequence

from ptopass.analysis.costs import instruction_cost
from ptopass.analysis.program import Body, Instruction, Loop, Node, outside_loops
from ptopass.dialects.pto import arch_of
from ptopass.passes.sync.flags import Direction
from ptopass.passes.sync.knowledge import Events
from ptopass.target.costs import Case

_NEGLIGIBLE_CYCLES = 16


def arm_of_sink(events: Events, direction: Direction, source: Node, sink: Node, carrier: Loop | None) -> Body | None:
    """An arm around the sink, at whose start the source's pipe has done nothing since the source.

    `carrier` is the loop on whose previous trip the source ran, if it did not on this one.
    """
    outer = carrier.inner if carrier else source.body.shared_with(sink.body)
    done = _first(events.issued[source])
    found = None
    for arm, other in reversed(_arms(outside_loops(sink, outer).body, outer)):
        before = _first(events.ranges[arm][0])
        between = (~done | before) & events.inside(outer) if carrier else before & ~done & ~events.inside(other)
        if (
            not _is_if(arm)
            or between & events.on_pipe[direction[0]]
            or events.inside(other) & events.on_pipe[direction[1]]
        ):
            break
        if not (carrier and arm.ancestor_of(source) and source.order >= sink.order):
            found = arm
    return found


def arm_of_sources(events: Events, direction: Direction, sources: Sequence[Node], sink: Node) -> Body | None:
    """The arm that has all the sources, the latest first, if a wait at its end holds up next to nothing."""
    outer = sources[0].body.shared_with(sink.body)
    found = outside_loops(sources[0], outer).body.shared_with(sources[-1].body)
    if found.level <= outer.level or outside_loops(sink, outer) is not sink:
        return None
    between = _first(events.issued[sink] - 1) & ~_first(events.ranges[found][1])
    for arm, other in _arms(found, outer):
        if not _is_if(arm) or events.inside(other) & events.on_pipe[direction[0]]:
            return None
        between &= ~events.inside(other)
    held_up = 0.0
    for instruction in events.places(between & events.on_pipe[direction[1]]):
        assert isinstance(instruction, Instruction)
        held_up += instruction_cost(instruction, arch_of(instruction.op), Case.ALONE).busy
        if held_up > _NEGLIGIBLE_CYCLES or instruction.body.depth > outer.depth:
            return None
    return found


def _first(count: int) -> int:
    return (1 << count) - 1


def _is_if(arm: Body) -> bool:
    return arm.owner is not None and arm.owner.op.name == "scf.if"


def _arms(body: Body, outer: Body) -> list[tuple[Body, Body]]:
    """From the inside out: each arm on the way to `outer`, and the other arm of its branch."""
    found = []
    while body is not outer and body.owner:
        found.append((body, next(other for other in body.owner.bodies if other is not body)))
        body = body.owner.body
    return found
