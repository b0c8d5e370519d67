"""A compiled kernel in short, with the reason beside each flag and barrier."""

from collections.abc import Iterator, Mapping

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ptopass.dialects import pto
from ptopass.dialects.pto import Role
from ptopass.machine.wording import line_of, mnemonic
from ptopass.target import Arch

_SYNC = (pto.FlagOp, pto.BarrierOp, pto.MutexOp, pto.CacheInvalidOp, pto.FenceOp)


def listing(module: ModuleOp, reasons: Mapping[Operation, str]) -> str:
    lines: list[str] = []
    for function in pto.functions_of(module):
        if function.body.blocks:
            lines += [*[""] * bool(lines), _heading(function, reasons)]
            lines += _Lister(pto.arch_of(function), reasons).block(function.body.block, 0)
    return "".join(f"{line}\n" for line in lines)


def sync_text(op: Operation) -> str:
    if isinstance(op, pto.FlagOp):
        id = op.id if isinstance(op, pto.StaticFlagOp) else _name(op.operands[0])
        return f"{'set' if op.sets else 'wait'} {op.source.name}->{op.sink.name} id {id}"
    if isinstance(op, pto.MutexOp):
        id = op.id if isinstance(op.id, int) else _name(op.id)
        return f"{'get' if op.acquires else 'release'} buffer id {id} on {op.pipe.name}"
    return f"barrier {op.pipe.name}" if isinstance(op, pto.BarrierOp) else mnemonic(op)


def _heading(function: func.FuncOp, reasons: Mapping[Operation, str]) -> str:
    inserted = [op for op in pto.ops_in(function) if op in reasons]
    sets = sum(isinstance(op, pto.FlagOp) and op.sets for op in inserted)
    barriers = sum(isinstance(op, pto.BarrierOp) for op in inserted)
    core = f", {core} core" if (core := pto.core_of(function)) else ""
    counts = f"{sets} set{'s' * (sets != 1)} and {barriers} barrier{'s' * (barriers != 1)} inserted"
    return f"@{function.sym_name.data} ({pto.arch_of(function)}{core}): {counts}"


class _Lister:
    def __init__(self, arch: Arch, reasons: Mapping[Operation, str]) -> None:
        self.arch, self.reasons = arch, reasons

    def block(self, block: Block, level: int) -> list[str]:
        return [line for op in block.ops for line in self._op(op, level)]

    def _op(self, op: Operation, level: int) -> Iterator[str]:
        indent = "  " * level
        if op in self.reasons:
            yield f"{'+':>6}  {indent}{sync_text(op):<24}  // {self.reasons[op]}"
        elif isinstance(op, _SYNC):
            yield f"{line_of(op):>6}  {indent}{sync_text(op):<24}  // written in the input"
        elif op.regions:
            bodies = [self.block(region.block, level + 1) if region.blocks else [] for region in op.regions]
            if any(bodies):
                around = op.parent_op()
                number = line_of(op) if around is None or line_of(op) != line_of(around) else "+"
                yield f"{number:>6}  {indent}{_opening(op)}"
                yield from bodies[0]
                for body in filter(None, bodies[1:]):
                    yield f"{'':>6}  {indent}{'else' if isinstance(op, scf.IfOp) else 'do'}"
                    yield from body
        elif effects := pto.effects_of(op, self.arch):
            read = [_name(each.value) for each in effects.accesses if each.role is Role.READ]
            written = [_name(each.value) for each in effects.accesses if each.role not in (Role.READ, Role.SCRATCH)]
            operands = " -> ".join(filter(None, (", ".join(read), ", ".join(written or map(_name, op.results)))))
            yield f"{line_of(op):>6}  {indent}[{effects.pipe.name}] {mnemonic(op)} {operands}".rstrip()


def _opening(op: Operation) -> str:
    if isinstance(op, scf.ForOp):
        return f"for {_name(op.body.block.args[0])} = {_name(op.lb)} to {_name(op.ub)} step {_name(op.step)}"
    return f"if {_name(op.cond)}" if isinstance(op, scf.IfOp) else mnemonic(op).removeprefix("scf.")


def _name(value: SSAValue) -> str:
    constant = pto.constant_of(value)
    return str(constant) if constant is not None else f"%{pto.name_of(value)}" if pto.name_of(value) else "..."
