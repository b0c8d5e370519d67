"""Refuses accesses that are certain to go wrong, and warns of those that may be harmless."""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ptopass.analysis.addresses import UNPLACED, LocatedTile, declaration_of
from ptopass.analysis.ages import Ages
from ptopass.analysis.carried import origins
from ptopass.analysis.linear import Atom, Linear, tabulate
from ptopass.analysis.program import Instruction, Loop, MemoryAccess, Program, Programs, cores_of
from ptopass.analysis.regions import overlaps
from ptopass.diagnostics import CompileWarning, error_at, warning_at
from ptopass.dialects import pto
from ptopass.dialects.pto import Role
from ptopass.dialects.pto.bursts import TransferError, bursts_of
from ptopass.dialects.pto.effects import Remote
from ptopass.dialects.pto.ops.fifo import ONE_AT_A_TIME
from ptopass.dialects.pto.ops.movement_rules import index_steps
from ptopass.dialects.pto.queries import TAIL_HINT, TAILS, tail_of
from ptopass.dialects.pto.views import extents_of, root_of, spans_matrices, strides_of
from ptopass.passes.check_spills import check_spills, name_of
from ptopass.target import Arch, Core, Pipe, Space, alignment, plannable

_REPEAT_BYTES = 256
"""A vector op reads this much before it writes any of it."""


@dataclass(frozen=True)
class CheckAccesses(ModulePass):
    """Refuse misaligned and overwritten operands; warn of windows past their tensor and of unwritten tiles."""

    name = "check-accesses"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for warning in check_accesses(op):
            print(warning, file=sys.stderr)


def check_accesses(module: ModuleOp, programs: Programs | None = None) -> list[CompileWarning]:
    """It leaves the trees that it makes in `programs`."""
    warnings: list[CompileWarning] = []
    for function in pto.functions_of(module):
        if TAILS.get(tail_of(function)):
            warnings.append(warning_at(function, f"{TAIL_HINT} is ignored: a kernel ends by waiting for every pipe"))
        trees = [Program(function, core) for core in cores_of(function)]
        if len(trees) > 1:
            from ptopass.passes.check_cores import unordered_cores

            warnings += unordered_cores(trees)
        for program in trees:
            for instruction in program.instructions:
                if instruction.op.name in ("pto.textract", "pto.tinsert"):
                    _check_indices(program, instruction)
                elif instruction.op.name in ("pto.tload", "pto.tstore"):
                    _check_chosen_view(program, instruction.op)
                    warnings += _ignored_padding(instruction.op) if "pad_mode" in instruction.op.properties else ()
                for access in instruction.accesses:
                    if access.tile:
                        _check_alignment(access, access.tile)
                        _check_overlap(access, access.tile)
                    elif warning := _past_tensor(program, access):
                        warnings.append(warning)
            _check_room_for_gathers(program)
            warnings += [*_unwritten_reads(program), *_reused_slots(program), *check_spills(program)]
            if programs is not None:
                programs.keep(program)
    return list(dict.fromkeys(warnings))


def _ignored_padding(op: Operation) -> Iterator[CompileWarning]:
    if isinstance(op, pto.PtoOp) and op.option("pad_mode") != "PadNull":
        advice = "give the tile a pad value in its type, and apply pto.tfillpad after the load"
        yield warning_at(op, f"the padding of {op.name} has no effect: pto-isa's TLOAD takes none", [advice])


def _unconditional_loops(instruction: Instruction) -> dict[Atom, Loop]:
    """The loops on each of whose iterations it runs, by their induction variables."""
    loops, owner = {}, instruction.body.owner
    while isinstance(owner, Loop) and owner.induction:
        loops[owner.induction] = owner
        if not owner.min_trip_count:
            break
        owner = owner.body.owner
    return loops


def _remainder(value: Linear, step: int, instruction: Instruction) -> tuple[int, str] | None:
    """One other than 0 that the value is sure to leave on some run of the instruction, and words for when."""
    if not (value.constant % step or value.terms):
        return None
    digits, loops = value.digits_modulo(step), _unconditional_loops(instruction)
    counted = all(digit in loops for digit in digits)
    if counted:
        digits = {digit: int(min(modulus, digit.high + 1)) for digit, modulus in digits.items()}
    left = (tabulate(digits, lambda residues: value.at(residues) % step) or {(): 0}).values()
    if not (any if counted else all)(left):
        return None
    when = "" if len(set(left)) == 1 else ", for one," if all(left) else ", on some iterations,"
    return next(filter(None, left)), when


def _check_alignment(access: MemoryAccess, tile: LocatedTile) -> None:
    op, space = access.instruction.op, access.space
    if tile.address is None or access.effects.pipe is Pipe.S or space is Space.SCALING or not isinstance(op, pto.PtoOp):
        return
    if found := _remainder(tile.address, alignment(space), access.instruction):
        raise error_at(
            op,
            f"{op.name} needs {space} tiles that start on {alignment(space)} bytes, and {name_of(access)} starts"
            f"{found[1]} {found[0]} bytes past that",
            ["start the window on a whole block, or load those elements into a tile of their own"],
        )


def _check_indices(program: Program, instruction: Instruction) -> None:
    op: Any = instruction.op
    for name, step in index_steps(op, program.arch).items():
        if found := _remainder(program.footprints.offset(op.operand(name)), step, instruction):
            message = f"{op.name} needs {name} to be a multiple of {step} here, and it is{found[1]} {found[0]} past one"
            raise error_at(op, message)


def _check_chosen_view(program: Program, op: Any) -> None:
    """The verifier knows no strides of a view that comes through a branch, a select or a loop."""
    view, tile = (op.src, op.dst) if (loads := op.name == "pto.tload") else (op.dst, op.src)
    roots = [root_of(view)]
    for root in roots:
        roots += [each for each in map(root_of, origins(root)) if each not in roots]
    for root in roots[1:]:
        if isinstance(root.owner, pto.MakeTensorViewOp) and len(root.owner.strides) == len(strides_of(view)):
            try:
                bursts_of(view, tile, program.arch, loads, strides_of(root))
            except TransferError as error:
                raise error_at(op, f"{op.name} {error}", [("the view may be cut from this one", root.owner)]) from None


def _check_room_for_gathers(program: Program) -> None:
    """A5 runs mgather and mscatter in a mode that takes the top of vec, and corrupts what lies there (MGATHER.md)."""
    gathers = (each for each in program.instructions if each.op.name in ("pto.mgather", "pto.mscatter"))
    if program.arch is not Arch.A5 or program.core is not Core.VECTOR or not (gather := next(gathers, None)):
        return
    limit = plannable(Arch.A5, Space.VEC)
    for access in (access for each in program.instructions for access in each.accesses if access.tile):
        if not access.footprint.base.terms and limit < access.footprint.high < UNPLACED:
            message = f"{name_of(access)} reaches byte {access.footprint.high} of vec, and A5 leaves only {limit} here"
            raise error_at(access.instruction.op, message, [(f"{gather.op.name} takes the rest", gather.op)])


def _check_overlap(access: MemoryAccess, tile: LocatedTile) -> None:
    """Of what an op writes with its other operands. An op works through its tiles from their first bytes on."""
    op = access.instruction.op
    if not access.role.writes or tile.address is None or not isinstance(op, pto.PtoOp):
        return
    for other in access.instruction.accesses:
        theirs = other.tile
        if other is access or not theirs or theirs.high <= tile.low or tile.high <= theirs.low:
            continue
        if other.space is not access.space or theirs.address is None or theirs.address.terms != tile.address.terms:
            continue
        assert other.declared is not None
        if access.role is Role.SCRATCH:
            if other.role is not Role.SCRATCH and _surely_overlap(access, other):
                message = f"the scratch tile {name_of(access)} of {op.name} lies on its operand {name_of(other)}"
                raise error_at(op, message, ["give the scratch tile bytes of its own"])
        elif other.role is Role.READ and (
            (tile.address == theirs.address and other.declared.value in access.effects.clobbers)
            or _overtakes(access, tile, other, theirs)
        ):
            message = (
                f"{op.name} overwrites its source {name_of(other)} through {name_of(access)} before it has read it"
            )
            raise error_at(op, message, ["give the result bytes of its own"])


def _surely_overlap(first: MemoryAccess, second: MemoryAccess) -> bool:
    """Bytes that only a run-time valid shape spares count, since the op is wrong once the tiles are full."""
    a, b = first.footprint, second.footprint
    return all(each.exact or each.extent for each in (a, b)) and a.base == b.base and overlaps(a.region, b.region)


def _overtakes(write: MemoryAccess, result: LocatedTile, read: MemoryAccess, source: LocatedTile) -> bool:
    """Whether the result starts within the source, or starts no later and yet ends after it."""
    if result.address == source.address and (
        result.layout.strides == source.layout.strides or (result.rows, result.cols) != (source.rows, source.cols)
    ):
        return False  # In place: only the op's definition can tell.
    written, needed = write.footprint.region, read.footprint.region
    is_ahead = written.start > needed.start or written.end > needed.end
    return is_ahead and written.end - written.start > _REPEAT_BYTES and _surely_overlap(write, read)


def _past_tensor(program: Program, access: MemoryAccess) -> CompileWarning | None:
    window = access.declared and access.declared.value.owner
    whole = window.source.owner if isinstance(window, pto.PartitionViewOp) else None
    if not isinstance(whole, pto.MakeTensorViewOp | pto.PartitionViewOp):
        return None
    assert isinstance(window, pto.PartitionViewOp)
    of, op = program.footprints.of, access.instruction.op
    shape = whole.shape if isinstance(whole, pto.MakeTensorViewOp) else whole.sizes
    for axis, (offset, size, extent) in enumerate(zip(window.offsets, window.sizes, shape, strict=True)):
        start = of(offset)
        if start.low >= 0 and start.high + of(size).high <= of(extent).low:
            continue
        source = window.source
        if spans_matrices(
            axis, pto.constant_of(offset), extents_of(window.result), extents_of(source), strides_of(source)
        ):
            continue
        for side, excess in (
            ("before the start", start.times(-1)),
            ("past the end", start.plus(of(size)).plus(of(extent), -1)),
        ):
            if (most := _surely_reaches(excess, access.instruction)) > 0 and of(size).low > 0:
                when = " on some iteration" * bool(excess.terms and excess.low <= 0)
                message = (
                    f"{op.name} {'writes' if access.role.writes else 'reads'} {side} of %{pto.name_of(window.source)}: "
                    f"{name_of(access)} leaves dimension {axis} by {int(most)}{when}"
                )
                return warning_at(op, message, [("the window is cut here; pto-isa checks no bounds", window)])
    return None


def _surely_reaches(value: Linear, instruction: Instruction) -> float:
    """A number that the value is at least, on some run of the instruction."""
    reached = value.low
    if any(atom.counts for atom, _ in value.terms):
        loops = _unconditional_loops(instruction)
        reached = value.constant
        for atom, factor in value.terms:
            last = max(loops[atom].min_trip_count - 1, 0) if atom in loops else None
            reached += factor * (atom.low if factor > 0 else atom.high) if last is None else max(factor, 0) * last
    return reached


def _unwritten_reads(program: Program) -> Iterator[CompileWarning]:
    """Reads of a buffer of which no byte can have been written."""
    written, by_end_of_nest = _Written(), _Written()
    ahead = program.instructions[::-1]
    for instruction in program.instructions if not program.in_sections else ():
        assert instruction.effects is not None
        if instruction.effects.remote and Remote.ACQUIRES in instruction.effects.remote:
            return
        for access in instruction.accesses:
            if (tile := access.tile) and access.role.reads and not written.overlaps(tile) and _needs_value(access):
                nest = _nest_that_may_write_first(access)
                while nest and ahead and ahead[-1].order <= nest.last_order:
                    by_end_of_nest.add_writes(ahead.pop())
                if not (nest and by_end_of_nest.overlaps(tile)):
                    written.add(tile)
                    op = instruction.op
                    yield warning_at(op, f"{op.name} reads {name_of(access)}, which nothing has written")
        written.add_writes(instruction)


class _Written:
    """The bounds of buffers. Each memory has a sorted list, in which starts and ends take turns."""

    def __init__(self) -> None:
        self._edges: dict[Space, list[int]] = {space: [] for space in Space}

    def add(self, tile: LocatedTile) -> None:
        if tile.low < tile.high:
            edges = self._edges[tile.layout.space]
            first, last = bisect_left(edges, tile.low), bisect_right(edges, tile.high)
            edges[first:last] = [tile.low] * (not first % 2) + [tile.high] * (not last % 2)

    def add_writes(self, instruction: Instruction) -> None:
        for access in instruction.accesses:
            if access.tile and access.role.writes:
                self.add(access.tile)

    def overlaps(self, tile: LocatedTile) -> bool:
        edges = self._edges[tile.layout.space]
        at = bisect_right(edges, tile.low)
        return bool(at % 2) or (at < len(edges) and edges[at] < tile.high)


def _needs_value(access: MemoryAccess) -> bool:
    """An update of only a part, or by a callee, need not look at what was there."""
    declared = access.declared
    assert declared is not None
    is_read = access.role is Role.READ or declared.must == declared.may
    is_local = isinstance(declaration_of(declared.value).owner, pto.AllocOp)
    return is_read and is_local and not access.footprint.region.is_empty


def _nest_that_may_write_first(read: MemoryAccess) -> Loop | None:
    """The outermost loop around the read, if its first iteration may skip that."""
    nest = (loop := read.instruction.body.loop) and loop.outermost
    is_sure = read.footprint.exact and read.footprint.fixed and nest in _unconditional_loops(read.instruction).values()
    return None if is_sure else nest


def _reused_slots(program: Program) -> Iterator[CompileWarning]:
    """Uses of a popped tile after a later pop has landed in its slot."""
    pops: dict[pto.Fifo, set[pto.PopOp]] = {}
    for instruction in program.instructions:
        if isinstance(op := instruction.op, pto.PopOp) and instruction.accesses[0].tile:
            pops.setdefault(pto.fifo_of(op), set()).add(op)
    for fifo, makers in pops.items():
        # In a local ring, a slot that is freed before the next pop is the producer's again by then.
        freed = not fifo.in_gm and ONE_AT_A_TIME in fifo.init.attributes
        slots = 1 if freed else fifo.local_slots
        # What only a loop of some length overwrites is right if the inputs keep that loop short.
        stale = [
            [use for use, age in Ages(program.function, makers, slots, length).uses.items() if age.runs == slots]
            for length in (2, None)
        ]
        for user, tile in (stale[0] or stale[1])[:1]:
            message = f"{user.name} uses %{pto.name_of(tile)} after a later pop has reused its slot"
            fix = f"the FIFO has {slots} slot{'s' * (slots > 1)} here: give it more, or copy the tile out first"
            if freed:
                message = f"{user.name} uses %{pto.name_of(tile)} after tfree, when the producer may overwrite it"
                fix = "free the slot later, or copy the tile out first"
            if stale[0]:
                raise error_at(user, message, [(fix, fifo.init)])
            yield warning_at(user, f"{message}, if the loop that pops runs long enough", [(fix, fifo.init)])
