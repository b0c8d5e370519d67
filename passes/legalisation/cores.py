"""Gives each core its own copy of a function that mixes their ops, so that each is guarded and synchronised apart.

    scf.for %i = ... {                pto.section.cube {
      pto.tmatmul ...                   scf.for %i = ... { pto.tmatmul ... }
      pto.texp ...            ->      }
    }                                 pto.section.vector {
                                        scf.for %i = ... { pto.texp ... }
                                      }

What either core can run, such as a scalar store, is in both copies, as it would be if it stood between two guards.
In a loop or branch that has only one core's tile ops, it is that core's alone: ptoas guards such an op as a whole.
"""

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.analysis.addresses import declaration_of
from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.ops.sync import CubeSectionOp, SignalOp, VectorSectionOp, pipe_option
from ptopass.dialects.pto.queries import core_named_by, cores_used_by
from ptopass.passes.editing import copy_of, move_before, producers
from ptopass.target import Core, Pipe, Space, has_flag, pipes_of

_ADVICE = "put each core's code in pto.section.cube { ... } or pto.section.vector { ... }"
_SECTIONS = {Core.CUBE: CubeSectionOp, Core.VECTOR: VectorSectionOp}
_DECLARES_FIFO = (pto.InitializePipeOp, pto.ReserveBufferOp, pto.ImportBufferOp)


def split_cores(function: func.FuncOp) -> None:
    block = function.body.block
    owners, common = _Owners(function), _hoist_common(function)
    *body, leave = (op for op in block.ops if op not in common)
    for core, section_of in _SECTIONS.items():
        values: dict[SSAValue, SSAValue] = {}
        section = section_of(Block([copy_of(op, values) for op in body]))
        section.location = function.location
        originals = [inner for op in body for inner in (op, *pto.ops_in(op))]
        for original, copy in reversed(list(zip(originals, pto.ops_in(section), strict=True))):
            _keep_if_needed(copy, owners.of.get(original, core) is core)
        Rewriter.insert_op(section, InsertPoint.before(leave))
    for op in reversed(body):
        Rewriter.erase_op(op)


def _keep_if_needed(op: Operation, runs_here: bool) -> None:
    """Ops come last first, so that those that serve only the other core are unused by the time they are seen."""
    if op.name in ("scf.yield", "scf.condition"):
        return
    is_idle = op.name in ("scf.for", "scf.if") and all(inner.name == "scf.yield" for inner in pto.ops_in(op))
    if not runs_here or ((is_idle or pto.is_pure(op)) and not any(result.first_use for result in op.results)):
        assert op.parent
        op.parent.detach_op(op).drop_all_references()
    elif isinstance(op, pto.SectionOp):
        Rewriter.inline_block(op.body.block, InsertPoint.before(op))
        Rewriter.erase_op(op)


def _hoist_common(function: func.FuncOp) -> set[Operation]:
    """Moves to the top what must exist once: FIFOs, unplaced tiles that one core fills for the other, and results."""
    ops = pto.ops_in(function)
    wanted: list[Operation] = [op for op in ops if isinstance(op, _DECLARES_FIFO) and pto.core_of(op) is None]
    for op in ops:
        sides = {type.space is Space.VEC for type in op.operand_types if isinstance(type, pto.TileType)}
        if len(sides) > 1 and isinstance(op, pto.PtoOp) and op.operand("dst"):
            declared = declaration_of(op.operand("dst")).owner
            if not isinstance(declared, pto.AllocOp):
                raise error_at(
                    op, f"{op.name} fills a tile of the other core that no one alloc_tile declares", [_ADVICE]
                )
            wanted += [declared] * (declared.addr is None)
    needed = [*ops[-1].operands, *(value for op in wanted for value in op.operands)]
    common = {*producers(needed, lambda _: True), *wanted}
    for op in common:
        is_free = all(isinstance(v.owner, Operation) or v.owner is function.body.block for v in op.operands)
        if not is_free or not (pto.is_pure(op) or op in wanted):
            raise error_at(op, f"both cores need the result of this {op.name} from the start", [_ADVICE])
    anchor = next(op for op in function.body.block.ops if op not in common)
    for op in ops:
        if op in common:
            move_before(op, anchor)
    return common


class _Owners:
    """The core of each op that only one can run, by its pipe or because it uses what only that one computes."""

    def __init__(self, function: func.FuncOp) -> None:
        self.of: dict[Operation, Core] = {}
        self._computed_on: dict[SSAValue, Core] = {}
        ops = pto.ops_in(function)[:-1]
        for op in ops:
            if core := pto.core_of(op) or _core_needed_by(op):
                self._give(op, core)
        by_pipe = dict(self.of)
        self._follow_values(ops)
        for op in ops:
            if op not in self.of and _is_seen_outside(op) and (core := _only_core_around(op, by_pipe)):
                self._give(op, core)
        self._follow_values(ops)

    def _follow_values(self, ops: list[Operation]) -> None:
        known = -1
        while known != len(self.of):
            known = len(self.of)
            for op in ops:
                for core in {self._computed_on[value] for value in op.operands if value in self._computed_on}:
                    self._give(op, core)

    def _give(self, op: Operation, core: Core) -> None:
        if op.name in ("scf.yield", "scf.condition"):
            op = op.parent_op() or op
        if self.of.get(op) is core:
            return
        for each in (op, *pto.ops_in(op)):
            if self.of.setdefault(each, core) is not core:
                message = f"{each.name} runs on the {self.of[each]} core, but depends on a value of the {core} core"
                raise error_at(each, message, ["the cores share no scalars: pass it through global memory or a FIFO"])
            self._computed_on |= dict.fromkeys(each.results, core)
            if each.name.endswith(("_set", "set_validshape", "tassign")):
                self._computed_on[each.operands[0]] = core


def _is_seen_outside(op: Operation) -> bool:
    """Whether it would matter if both cores ran it."""
    if isinstance(op, func.CallOp):
        return not any(result.first_use for result in op.results)  # the other core may need the value
    return isinstance(op, pto.StoreScalarOp | pto.InlineCppOp) or op.name == "pto.comm.tnotify"


def _only_core_around(op: Operation, owners: dict[Operation, Core]) -> Core | None:
    """Of the tile ops in the nearest loop or branch around it that has any, and no sections."""
    while (outer := op.parent_op()) and not isinstance(outer, func.FuncOp):
        op, inside = outer, pto.ops_in(outer)
        if any(isinstance(each, pto.SectionOp) for each in inside):
            break
        if cores := {owners[each] for each in inside if each in owners}:
            return cores.pop() if len(cores) == 1 else None
    return None


def _core_needed_by(op: Operation) -> Core | None:
    cores = set(Core)
    if isinstance(op, func.CallOp):
        callee = pto.callee_of(op)
        return pto.core_of(callee) if callee else None
    if isinstance(op, pto.FlagOp):
        cores = {core for core in Core if has_flag(core, op.source, op.sink)}
        if not cores:
            raise error_at(op, f"neither core has a flag from PIPE_{op.source.name} to PIPE_{op.sink.name}")
    elif isinstance(op, pto.BarrierOp | pto.MutexOp):
        cores = {core for core in Core if op.pipe in pipes_of(core)}
    elif isinstance(op, SignalOp):
        pipe = pipe_option(op, "pipe")
        cores = {Core.VECTOR} if pipe is Pipe.MTE3 else {core for core in Core if pipe in pipes_of(core)}
        if len(cores) != 1:
            raise error_at(op, f"either core could run this {op.name}, as its pipe is PIPE_{pipe.name}", [_ADVICE])
    elif isinstance(op, pto.PtoOp):
        cores = cores_used_by([op])
    return cores.pop() if len(cores) == 1 else core_named_by(op)
