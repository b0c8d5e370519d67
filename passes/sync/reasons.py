"""Says why each flag and barrier is there, in the terms of the kernel's author."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Operation, SSAValue

from ptopass.analysis.dependences import Dependence
from ptopass.analysis.overlap import FAR, Footprint, may_overlap
from ptopass.analysis.program import Instruction, MemoryAccess, Node
from ptopass.caching import cached_property
from ptopass.diagnostics import byte_range, listed, location_of
from ptopass.dialects import pto
from ptopass.passes.sync.flags import Barrier, Cause, Set, SyncNode, Wait
from ptopass.target import Core, Pipe, Space, has_flag

_KINDS = {
    "RAW": "read after write",
    "WAR": "write after read",
    "WAW": "write after write",
    "RAR": "accumulator read on two pipes",
}


class Reason:
    """Why `op` was inserted. The text is put together when it is first asked for."""

    def __init__(self, op: Operation, describe: Callable[[], str] | str, causes: list[Cause] | None = None) -> None:
        self.op, self._describe = op, describe
        self.orders: list[tuple[Operation, Operation]] = [
            (cause.source.op, cause.sink.op) for cause in causes or () if cause.source.op and cause.sink.op
        ]
        """The earlier and the later op of each pair that it was made for."""

    @cached_property
    def text(self) -> str:
        return self._describe if isinstance(self._describe, str) else self._describe()

    def __repr__(self) -> str:
        return f"Reason({self.op.name}: {self.text})"


def reason_for(op: Operation, node: SyncNode, core: Core) -> Reason:
    if isinstance(node, Barrier):
        return Reason(op, lambda: describe(node.cause) + _barrier_note(node, core), [node.cause])
    assert isinstance(node, Set | Wait)
    channel = node.channel
    if channel.loop and node in (channel.seed, channel.drain):
        loops, seeds = (
            [mention(each.loop.op, "the loop") for each in channel.members if each.loop],
            node is channel.seed,
        )
        causes = channel.seed_causes if seeds else channel.drain_causes
        role = "seeds the first iterations of" if seeds else "drains what is left by"
        return Reason(
            op, lambda: "; ".join([f"{role} {listed(dict.fromkeys(loops), 'and')}", *map(describe, causes)]), causes
        )
    balances = node.anchor.op is None and not isinstance(node.anchor, SyncNode)
    note = "keeps the flag balanced on this path: " if balances else ""
    return Reason(op, lambda: note + "; and ".join(dict.fromkeys(map(describe, channel.causes))), channel.causes)


def reason_for_check(op: Operation, condition: str, cause: Cause) -> Reason:
    return Reason(op, lambda: f"only if {condition}: {describe(cause, with_doubts=False)}", [cause])


def _barrier_note(barrier: Barrier, core: Core) -> str:
    if barrier.other is not None:
        return f"; too few event ids are left, so this is a rendezvous of {barrier.pipe.name} and {barrier.other.name}"
    if barrier.pipe is not Pipe.ALL:
        return ""
    source, sink = barrier.cause.source.effects, barrier.cause.sink.effects
    if source and sink and not has_flag(core, source.ends[-1], sink.pipe):
        return f"; this core has no flag from {source.ends[-1].name} to {sink.pipe.name}"
    return "; no event id is free"


def describe(cause: Cause, with_doubts: bool = True) -> str:
    why = cause.why
    if isinstance(why, str):
        if isinstance(cause.source, Instruction) and isinstance(cause.sink, Instruction):
            return f"{mention(cause.sink.op)} follows {mention(cause.source.op)}: {why}"
        return why
    why = _as_data_flow(why)
    earlier = _source_access(why, cause.source)
    later = why.sink
    writers = [
        each.access.instruction.op
        for each in why.source.inputs
        if each.access and each.footprint.region == earlier.footprint.region
    ]
    source = (
        listed(map(mention, writers), "or") if earlier.instruction.op in writers else mention(earlier.instruction.op)
    )
    distance, _ = why.distance
    when = f", {distance} iteration{'s' * (distance > 1)} later" if why.loop else ""
    text = f"{why.kind} ({_KINDS[why.kind]}) on {_name(later)} ({_bytes(later.footprint)}): "
    text += f"{source}, then {mention(later.instruction.op)}{when}"
    if why.kind != "RAW" and later.space is not Space.GM and _buffer(earlier) != _buffer(later):
        text += f"; not data flow: {_name(later)} reuses the address of {_name(earlier)}"
    return text + (_doubt(why, earlier) if with_doubts else "")


def mention(op: Operation, name: str = "") -> str:
    location = location_of(op)
    return (name or op.name.removeprefix("pto.")) + (f" at line {location.line}" if location else "")


def _as_data_flow(dependence: Dependence) -> Dependence:
    """An op that works in place reads the bytes that it overwrites, and its author thinks of the read."""
    written = dependence.sink.footprint
    for access in dependence.sink.instruction.accesses if dependence.kind == "WAW" else ():
        read = access.footprint
        if access.role.reads and read.base == written.base and may_overlap(read, dependence.source.footprint):
            return dependence._replace(sink=access)
    return dependence


def _source_access(dependence: Dependence, node: Node) -> MemoryAccess:
    accesses = [each.access for each in dependence.source.leaves() if each.access]
    return next((access for access in accesses if access.instruction is node), accesses[0])


def _buffer(access: MemoryAccess) -> SSAValue | str | None:
    """The declaration behind a tile; its name if it has one, since -O2 declares a tile again wherever it is used."""
    value = access.declared and access.declared.value
    while value and isinstance(op := value.owner, pto.SubviewOp | pto.AliasOp | pto.MultiTileGetOp):
        value = op.operands[0]
    return value and (pto.name_of(value) or value)


def _name(access: MemoryAccess) -> str:
    if access.declared is None:
        return "the library's scratch memory"
    return f"%{name}" if (name := pto.name_of(access.declared.value)) else "a tile" if access.tile else "a view"


def _bytes(footprint: Footprint) -> str:
    if footprint.space is Space.GM:
        return f"global memory behind {footprint.root.label}" if footprint.root else "global memory"
    where = "a part of " if footprint.base.terms else ""
    return f"{where}{footprint.space} {byte_range(footprint.low, footprint.high)}"


def _doubt(dependence: Dependence, earlier: MemoryAccess) -> str:
    a, b = dependence.source.footprint, dependence.sink.footprint
    if a.region != earlier.footprint.region:
        return "; conservative: too many accesses are outstanding to tell them apart"
    if a is b and not dependence.loop and a.region.run < FAR:
        return ""
    if unknown := list(dict.fromkeys(a.unanalysed + b.unanalysed)):
        return f"; conservative: the address depends on {listed(unknown[:3], 'and')}, known only at run time"
    if max(a.region.run, b.region.run) >= FAR or any(
        access.tile and not access.tile.address for access in (earlier, dependence.sink)
    ):
        return "; conservative: the bytes that are touched could not be analysed"
    return ""
