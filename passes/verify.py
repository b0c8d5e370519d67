"""Refuses what the chip cannot run, and IR that is malformed, whether it was parsed or built."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.queries import MAX_NESTING, core_named_by
from ptopass.dialects.pto.verification import OpChecker
from ptopass.dialects.xdsl_internals import operands_of, ops_of
from ptopass.passes.verification.standard import check_function, check_module, check_standard, refuse_other_backends
from ptopass.target import Core


@dataclass(frozen=True)
class Verify(ModulePass):
    """Refuses what the chip cannot run."""

    name = "verify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        walker = _Walker(op)
        walker.container(op, None, 1)
        if walker.has_calls:
            pto.callees_first(op)
        if walker.ops.has_fifos:
            from ptopass.passes.verification.fifos import check_fifos

            check_fifos(op)
        for container in walker.containers:
            refuse_other_backends(container)


class _Walker:
    def __init__(self, module: ModuleOp) -> None:
        self.ops = OpChecker(pto.arch_of(module))
        self.visible: set[SSAValue] = set()
        self.containers: list[Operation] = []
        self.has_calls = False

    def container(self, op: Operation, core: Core | None, depth: int) -> None:
        """A module or a function."""
        _check_depth(op, depth)
        self.containers.append(op)
        core = core_named_by(op) or core
        if isinstance(op, func.FuncOp):
            check_function(op)
            self.region(op.body, core, depth)
        else:
            check_module(op)
            for inner in op.regions[0].ops:
                if isinstance(inner, pto.InlineCppOp):
                    self.ops.check(inner, None)
                else:
                    self.container(inner, core, depth + 1)

    def region(self, region: Region, core: Core | None, depth: int) -> None:
        visible, defined = self.visible, []
        for block in region.blocks:
            defined += block.args
            visible.update(block.args)
            for op in ops_of(block):
                if not visible.issuperset(operands_of(op)):
                    missing = next(value for value in operands_of(op) if value not in visible)
                    raise error_at(op, f"{op.name} uses %{pto.name_of(missing)}, which is not defined here")
                if isinstance(op, pto.PtoOp):
                    self.ops.check(op, core)
                else:
                    check_standard(op)
                    self.has_calls = self.has_calls or type(op) is func.CallOp
                for inner in op.regions:
                    _check_depth(op, depth + 1)
                    self.region(inner, core_named_by(op) or core, depth + 1)
                defined += op.results
                visible.update(op.results)
        visible.difference_update(defined)


def _check_depth(op: Operation, depth: int) -> None:
    if depth > MAX_NESTING:
        raise error_at(op, f"regions may nest at most {MAX_NESTING} deep")
