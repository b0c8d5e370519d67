"""Lets results take the place of sources that die with their op."""

from ptopass.analysis.program import MemoryAccess
from ptopass.dialects.pto import Role
from ptopass.passes.memory.planner import can_overwrite
from ptopass.passes.pipelining.kernel import Kernel, Web
from ptopass.target import Pipe


def work_in_place(kernel: Kernel, transfers_too: bool) -> None:
    """A tile that is loaded or stored is best kept to itself, so that its transfer can overlap other work."""
    lifetimes = {web: web.lifetime() for web in kernel.webs()}
    for instruction in kernel.program.instructions:
        assert instruction.effects is not None
        result = kernel.web_of.get(instruction.accesses[0]) if instruction.accesses else None
        if (
            not result
            or not result.movable
            or lifetimes[result][0] != instruction.order
            or instruction.accesses[0].role is not Role.WRITE
        ):
            continue
        sources = [
            access for access in instruction.accesses[1:] if access.role is Role.READ and access in kernel.web_of
        ]
        for access in sorted(sources, key=lambda access: not _were_in_place(instruction.accesses[0], access)):
            source = kernel.web_of[access]
            if source is result or not source.movable or lifetimes[source][1] != instruction.order + 1:
                continue
            if not transfers_too and not (_only_computed(source) and _only_computed(result)):
                continue
            readers = [other for other in instruction.accesses[1:] if kernel.web_of.get(other) is source]
            if all(
                _may_share(instruction.accesses[0], other, source.region(access).start, source) for other in readers
            ):
                kernel.merge(source, result, source.region(access).start - result.region(instruction.accesses[0]).start)
                lifetimes[source] = (lifetimes[source][0], lifetimes[result][1])
                break


def _only_computed(web: Web) -> bool:
    return all(access.effects.pipe is Pipe.V for access in web.accesses)


def _were_in_place(result: MemoryAccess, source: MemoryAccess) -> bool:
    return result.footprint.low == source.footprint.low


def _may_share(result: MemoryAccess, read: MemoryAccess, start: int, source: Web) -> bool:
    assert read.declared is not None
    if result.footprint.base.terms or read.footprint.base.terms or source.region(read).start != start:
        return False
    if not result.overwrites_all:
        return False
    return read.declared.value in read.effects.in_place and can_overwrite(result, read)
