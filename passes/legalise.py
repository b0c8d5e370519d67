"""Brings a verified module to the few forms that the later passes know."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ptopass.dialects import pto
from ptopass.dialects.pto.queries import cores_used_by
from ptopass.target import Arch


@dataclass(frozen=True)
class Legalise(ModulePass):
    """Lowers sugar, inlines tile code, supplies omitted scratch tiles and gives all tile code a core."""

    name = "legalise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions, arch = pto.functions_of(op), pto.arch_of(op)
        for function in functions:
            scopes = [inner for inner in pto.ops_in(function) if type(inner) is scf.ExecuteRegionOp]
            if scopes or len(function.body.blocks) > 1:
                from ptopass.passes.legalisation.branches import flatten, structure

                for scope in reversed(scopes):
                    flatten(scope)
                if len(function.body.blocks) > 1:
                    structure(function)
        if len(functions) > 1:
            from ptopass.passes.legalisation.inlining import inline_tile_code

            inline_tile_code(op)
        has_fifos = False
        for function in pto.functions_of(op):
            ops = [inner for inner in pto.ops_in(function) if isinstance(inner, pto.PtoOp)]
            is_mixed = pto.core_of(function) is None and _name_core(function, ops)
            placed = any(isinstance(inner, pto.AllocOp) and inner.addr is not None for inner in ops)
            for inner in ops:
                has_fifos = has_fifos or isinstance(inner, pto.InitializePipeOp)
                _legalise(inner, arch, placed)
            if is_mixed:
                from ptopass.passes.legalisation.cores import split_cores

                split_cores(function)
        if has_fifos:
            from ptopass.passes.legalisation.fifos import settle_fifos

            settle_fifos(op)


def _legalise(op: pto.PtoOp, arch: Arch, placed: bool) -> None:
    """Where the input gives addresses, no scratch is added that the op can do without."""
    definition = op.definition
    if definition.lower and (replacement := definition.lower(op)) is not None:
        Rewriter.replace_op(op, replacement, [None] * len(op.results))
        for new in replacement:
            new.location = op.location
            _legalise(new, arch, placed)
    elif definition.scratch and not (placed and definition.scratch_is_optional):
        supply_scratch(op, arch)


def supply_scratch(op: Operation, arch: Arch) -> None:
    if isinstance(op, pto.PtoOp) and (type := pto.omitted_scratch(op, arch)) is not None:
        alloc = pto.AllocTileOp(type)
        alloc.location = op.location
        pto.set_name(alloc.result, f"{op.definition.mnemonic}_tmp")
        Rewriter.insert_op(alloc, InsertPoint.before(op))
        op.set_operand("tmp", alloc.result)


def _name_core(function: func.FuncOp, ops: list[pto.PtoOp]) -> bool:
    """A function without sections is for the one core that can run it. Returns whether it must be split instead."""
    if any(isinstance(op, pto.SectionOp) for op in ops):
        return bool(cores_used_by(op for op in ops if pto.core_of(op) is None))
    cores = cores_used_by(ops)
    if len(cores) == 1 and not _starts_kernels(function):
        function.attributes[pto.KERNEL_KIND] = pto.KernelKindAttr.of(next(iter(cores)))
    return len(cores) > 1


def _starts_kernels(function: func.FuncOp) -> bool:
    callees = (pto.callee_of(op) for op in pto.ops_in(function) if isinstance(op, func.CallOp))
    return any(callee is not None and pto.core_of(callee) is not None for callee in callees)
