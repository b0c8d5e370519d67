"""Puts a witness into words: what goes wrong, where, on which inputs, and what would mend it."""

from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Operation

from ptopass.diagnostics import CompileError, byte_range, error_at, location_of
from ptopass.machine.explore import Witness
from ptopass.machine.findings import Finding, FindingKind, hazard
from ptopass.machine.preconditions import Precondition
from ptopass.machine.races import MUTEX_IDS
from ptopass.machine.trace import Issued, Run, SyncInstruction, Verb, Work
from ptopass.machine.wording import LOADS_SHOWN, during, inputs_text, line_of, mnemonic, operand_text, sync_text
from ptopass.target import EVENT_IDS, Core, Pipe, Space, capacity, has_flag
from ptopass.target.chip import ACCUMULATE_BOXES

_RACES = (FindingKind.RACE, FindingKind.MISSING_BARRIER, FindingKind.UNFINISHED, FindingKind.STALE_CACHE)


@dataclass
class Description:
    witness: Witness
    message: str
    fix: str
    other: tuple[str, Issued] | None = None
    """What to say of the second op."""
    memory: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """`race` or `hang`, for all that comes to one."""
        kind = self.witness.finding.kind
        if kind in (FindingKind.OUT_OF_RANGE, FindingKind.EARLY_REUSE):
            return kind
        return "race" if kind in _RACES else "hang"

    @property
    def op(self) -> Operation:
        later, body = self.witness.finding.instruction, self.witness.run.function.body
        return later.op if later else body.blocks[-1].last_op or self.witness.run.function

    def error(self) -> CompileError:
        notes: list[str | tuple[str, Operation]] = []
        if self.other:
            notes.append((self.other[0] + during(self.other[1]), self.other[1].op))
        if self.memory:
            span = byte_range(self.memory["begin"], self.memory["last"] + 1)
            notes.append(f"{self.memory['hazard']} on {span} of {self.memory['memory']}".strip())
        if rule := _rule(self.witness.finding):
            notes.append(rule)
        inputs = inputs_text(self.witness.run)
        notes.append(f"seen {f'with {inputs}' if inputs else 'on every run'}{during(self.witness.finding.instruction)}")
        notes.append(f"to fix it, {self.fix}")
        if precondition := self.witness.precondition:
            lines = "".join(f"\n  {line}" for line in assertion_for(precondition))
            notes.append(f"or, if {precondition} always holds, say so at the top of the function:{lines}")
        return error_at(self.op, f"{self.kind}: {self.message}", notes)

    def json(self) -> dict[str, Any]:
        finding, run, precondition = self.witness
        return {
            "kind": self.kind,
            "cause": finding.kind,
            "message": self.message,
            "at": place_json(self.op) | _iterations_json(finding.instruction),
            "other": self.other and place_json(self.other[1].op) | _iterations_json(self.other[1]),
            "bytes": self.memory or None,
            "inputs": run.arguments,
            "loaded": [place_json(op) | {"value": value} for op, value in run.loaded[:LOADS_SHOWN]],
            "rule": _rule(finding),
            "fix": self.fix,
            "precondition": precondition and str(precondition),
        }


def assertion_for(precondition: Precondition) -> list[str]:
    """As lines of .pto."""
    name, type, relation, bound = precondition
    stem = f"%{name}" if name[0].isalpha() or name[0] == "_" else f"%arg_{name}"
    lines = [f"{stem}_bound = arith.constant {bound} : {type}"]
    if relation == "%":
        lines += [
            f"{stem}_rest = arith.remsi %{name}, {stem}_bound : {type}",
            f"{stem}_zero = arith.constant 0 : {type}",
        ]
    test = (
        f"eq, {stem}_rest, {stem}_zero"
        if relation == "%"
        else f"{'sge' if relation == '>=' else 'sle'}, %{name}, {stem}_bound"
    )
    return [
        *lines,
        f"{stem}_ok = arith.cmpi {test} : {type}",
        f'pto.assert {stem}_ok {{message = "{precondition}"}} : i1',
    ]


def place_json(op: Operation) -> dict[str, Any]:
    location = location_of(op)
    origin = {"from": str(location.origin)} if location and location.origin else {}
    return {"op": op.name, "line": line_of(op), "column": location.column if location else 0} | origin


def _iterations_json(instruction: Issued | None) -> dict[str, Any]:
    iterations = instruction.iterations if instruction else ()
    return {"iterations": [{"loop": line_of(loop), "number": number} for loop, number in iterations]}


def describe(witness: Witness) -> Description:
    finding = witness.finding
    later, earlier = finding.instruction, finding.earlier
    if isinstance(later, SyncInstruction):
        return _sync_fault(witness, later)
    if isinstance(later, Work) and isinstance(earlier, SyncInstruction):
        message = f"{mnemonic(later.op)} uses {sync_text(earlier)} inside, while it is set"
        return Description(witness, message, "give the flag another id", ("it was set here", earlier))
    if isinstance(later, Work) and finding.clash:
        return _access_fault(witness, later)
    assert earlier is not None
    moment = f"{mnemonic(later.op)} lets another core go on" if later else "the kernel returns"
    fix = _order_fix(witness) if later else "put pto.barrier <PIPE_ALL> before the return"
    message = f"{moment} while {mnemonic(earlier.op)} on {finding.source.name} may still be storing"
    return Description(witness, message, fix, ("the store is here", earlier))


def _access_fault(witness: Witness, later: Work) -> Description:
    (kind, _, earlier, source, sink, clash), run, _ = witness
    assert clash is not None
    memory, mine = later.touched[clash.later].memory, operand_text(later, clash.later)
    where = memory.name if memory.placed or memory.space is Space.GM else f"{memory.name} in {memory.space}"
    bytes = {"hazard": "", "memory": where, "begin": clash.shared[0], "last": clash.shared[1] - 1}
    if not isinstance(earlier, Work):
        message = f"{mine} leaves {memory.space}, which has {capacity(run.arch, memory.space)} bytes"
        return Description(witness, message, "correct the tile's address", memory=bytes | {"hazard": "access"})
    theirs, their_access = operand_text(earlier, clash.earlier), earlier.accesses[clash.earlier]
    bytes["hazard"] = hazard(their_access, later.accesses[clash.later])
    does = f"{'reads' if bytes['hazard'].startswith('read') else 'writes'} {mine}"  # type: ignore[attr-defined]
    other = f"the earlier {mnemonic(earlier.op)} is here", earlier
    if kind is FindingKind.STALE_CACHE:
        message = (
            f"{mnemonic(later.op)} {does} after {mnemonic(earlier.op)} wrote it, and only one uses the scalar cache"
        )
        where = f"before line {line_of(later.op)}" if later.effects.cached else f"after line {line_of(earlier.op)}"
        return Description(
            witness, message, f"put pto.cmo.cacheinvalid all #pto.address_space<gm> {where}", other, bytes
        )
    doing = (
        f"{'writing' if their_access.writes else 'reading'} {'it' if theirs == mine else f'the same bytes as {theirs}'}"
    )
    message = (
        f"{mnemonic(later.op)} on {sink.name} {does} while {mnemonic(earlier.op)} on {source.name} may still be {doing}"
    )
    return Description(witness, message, _order_fix(witness), other, bytes)


def _rule(finding: Finding) -> str | None:
    """What the hardware demands, where the two ops do not show it."""
    kind, later, earlier, source, _, clash = finding
    if not (clash and isinstance(later, Work) and isinstance(earlier, Work)):
        return None
    accesses = earlier.accesses[clash.earlier], later.accesses[clash.later]
    if kind is FindingKind.STALE_CACHE:
        return "tile loads and stores bypass the scalar data cache, and flags do not make the two agree"
    if any(access.value is None for access in accesses):
        return "on A3, some pto-isa calls overwrite the last 8 KiB of the vector buffer"
    if not any(access.writes for access in accesses):
        return "two pipes may not read the same accumulator bytes at once"
    if source is not earlier.effects.pipe:
        return f"this {mnemonic(earlier.op)} finishes its work on {source.name}"
    if kind is FindingKind.MISSING_BARRIER and later.effects.accumulates:
        return f"accumulating into a tile of fewer than {ACCUMULATE_BOXES} boxes of 16x16 needs a barrier on every chip"
    return (
        f"{source.name} starts its ops in order, but may overlap them" if kind is FindingKind.MISSING_BARRIER else None
    )


def _order_fix(witness: Witness) -> str:
    (_, later, earlier, source, sink, _), run, _ = witness
    assert later is not None and earlier is not None
    before = f"before line {line_of(later.op)}"
    if source is sink:
        return f"put pto.barrier <PIPE_{sink.name}> {before}"
    id = _free_id(run, source, sink)
    if id is None or not any(has_flag(core, source, sink) for core in ([run.core] if run.core else Core)):
        return f"put pto.barrier <PIPE_ALL> {before}, since no flag from {source.name} to {sink.name} is to be had"
    flag = f"[<PIPE_{source.name}>, <PIPE_{sink.name}>, <EVENT_ID{id}>]"
    pair = f"pto.set_flag{flag} after line {line_of(earlier.op)} and pto.wait_flag{flag} {before}"
    if earlier.op.parent is not later.op.parent:
        return f"put pto.set_flag{flag} and then pto.wait_flag{flag} {before}"
    for mine, theirs in zip(later.iterations, earlier.iterations, strict=False):
        if mine != theirs:
            return (
                f"put {pair}, with one more set before the loop at line {line_of(mine.loop)} and one more wait after it"
            )
    return f"put {pair}"


def _free_id(run: Run, source: Pipe, sink: Pipe) -> int | None:
    taken = {(each.source, each.sink, each.id) for each in run.instructions if type(each) is SyncInstruction}
    taken.update(flag for each in run.instructions if type(each) is Work for flag in each.effects.inner_flags)
    return next((id for id in range(Pipe.S in (source, sink), EVENT_IDS) if (source, sink, id) not in taken), None)


def _sync_fault(witness: Witness, sync: SyncInstruction) -> Description:
    (kind, _, earlier, *_), run, _ = witness
    what, is_mutex = sync_text(sync), sync.verb in (Verb.LOCK, Verb.UNLOCK)
    if kind is FindingKind.ILLEGAL:
        return Description(witness, *_illegal(sync, run))
    if is_mutex:
        state = "is never released" if kind is FindingKind.LEFT_SET else "is taken twice"
        if sync.verb is Verb.UNLOCK:
            state = f"is released by {sync.source.name}, which does not hold it"
        other = ("it was taken here", earlier) if earlier else None
        return Description(witness, f"{what} {state}", "follow each get_buf with one rls_buf on the same pipe", other)
    if kind is FindingKind.LEFT_SET:
        message = f"{what} is still set at the return, where the next kernel finds it"
        return Description(witness, message, f"put {_flag_op('wait', sync)} before the return on this path")
    if kind is FindingKind.HANG:
        other = ("the last set was used up here", earlier) if earlier else _next_set(sync, run)
        where = (
            f"the loop at line {line_of(sync.iterations[0].loop)}"
            if sync.iterations and not earlier
            else "it on this path"
        )
        message = f"{sync.sink.name} waits for {what}, which is not set"
        return Description(witness, message, f"put {_flag_op('set', sync)} before {where}", other)
    assert earlier is not None
    if kind is FindingKind.DOUBLE_SET:
        fix = f"put {_flag_op('wait', sync)} between the two, or give one another id"
        return Description(
            witness, f"{what} is set twice with no wait between", fix, ("the first set is here", earlier)
        )
    message = f"{sync.source.name} may run ahead and set {what} again before {sync.sink.name} has passed the last wait"
    return Description(witness, message, "give one of the two pairs another id", ("that wait is here", earlier))


def _flag_op(verb: str, sync: SyncInstruction) -> str:
    return f"pto.{verb}_flag[<PIPE_{sync.source.name}>, <PIPE_{sync.sink.name}>, <EVENT_ID{sync.id}>]"


def _next_set(wait: SyncInstruction, run: Run) -> tuple[str, Issued] | None:
    sets = (each for each in run.instructions if type(each) is SyncInstruction and each.verb is Verb.SET)
    return next((("its first set comes later", each) for each in sets if each[3:] == wait[3:]), None)


def _illegal(sync: SyncInstruction, run: Run) -> tuple[str, str]:
    if sync.verb is Verb.BARRIER:
        return f"{run.arch.upper()} has no {sync_text(sync)}", "remove it: that pipe orders its own work"
    if sync.verb in (Verb.LOCK, Verb.UNLOCK):
        return f"{run.arch.upper()} has no {sync_text(sync)}", f"use flags, or on A5 an id below {MUTEX_IDS}"
    if not 0 <= sync.id < EVENT_IDS:
        return f"there is no {sync_text(sync)}", f"keep the id within 0..{EVENT_IDS - 1}"
    lacks = f"the {run.core} core has no" if run.core else "no core has a"
    message = f"{lacks} flag from {sync.source.name} to {sync.sink.name}"
    return message, "relay through a third pipe, or use pto.barrier <PIPE_ALL>"
