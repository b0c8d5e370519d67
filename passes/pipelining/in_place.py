"""Lets results take the place of sources that die with their op."""

from ptopass.analysis.footprints import Use
from ptopass.dialects.pto import Role
from ptopass.passes.memory.planner import can_overwrite
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.target import Pipe


def work_in_place(kernel: Kernel, transfers_too: bool) -> None:
    """A tile that is loaded or stored is best kept to itself, so that its transfer can overlap other work."""
    lifetimes = {web: web.lifetime() for web in kernel.webs()}
    for step in kernel.program.steps:
        assert step.effects is not None
        result = kernel.web_of.get(step.uses[0]) if step.uses else None
        if (
            not result
            or not result.movable
            or lifetimes[result][0] != step.order
            or step.uses[0].role is not Role.WRITE
        ):
            continue
        sources = [use for use in step.uses[1:] if use.role is Role.READ and use in kernel.web_of]
        for use in sorted(sources, key=lambda use: not _were_in_place(step.uses[0], use)):
            source = kernel.web_of[use]
            if source is result or not source.movable or lifetimes[source][1] != step.order + 1:
                continue
            if not transfers_too and not (_only_computed(source) and _only_computed(result)):
                continue
            readers = [other for other in step.uses[1:] if kernel.web_of.get(other) is source]
            if all(_may_share(step.uses[0], other, source.region(use).start, source) for other in readers):
                kernel.merge(source, result, source.region(use).start - result.region(step.uses[0]).start)
                lifetimes[source] = (lifetimes[source][0], lifetimes[result][1])
                break


def _only_computed(web: Web) -> bool:
    return all(use.effects.pipe is Pipe.V for use in web.uses)


def _were_in_place(result: Use, source: Use) -> bool:
    return result.footprint.low == source.footprint.low


def _may_share(result: Use, read: Use, start: int, source: Web) -> bool:
    assert read.access is not None
    if result.footprint.base.terms or read.footprint.base.terms or source.region(read).start != start:
        return False
    if not (result.footprint.exact or result.footprint.extent):
        return False
    return read.access.value in read.effects.in_place and can_overwrite(result, read)
