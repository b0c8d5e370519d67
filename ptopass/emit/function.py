"""The body of one function: its scalars, its control flow, and each op in turn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from xdsl.dialects import arith, func, scf
from xdsl.ir import Block, Operation, SSAValue

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.arith import SCALAR_OPS
from ptopass.dialects.xdsl_internals import operands_of, ops_of
from ptopass.emit import arithmetic
from ptopass.emit.calls import declare_stand_ins, render
from ptopass.emit.descriptors import EMITTERS
from ptopass.emit.expressions import ATOM, PREFIX, Expr, binary, choice
from ptopass.emit.values import Values
from ptopass.target import Arch, Core

GUARDS = {Core.CUBE: "#if defined(__DAV_CUBE__)", Core.VECTOR: "#if defined(__DAV_VEC__)"}
_KEEP_OPERANDS_NAMED = arithmetic.REPEAT_OPERANDS | {"pto.make_tensor_view", "pto.alloc_multi_tile", "scf.for"}
"""Their C++ uses an operand more than once."""


class FunctionEmitter(Values):
    def __init__(self, arch: Arch, functions: Iterable[str], comments: Mapping[Operation, str]) -> None:
        super().__init__(arch, functions)
        self.comments = comments

    def enter(self, core: Core | None) -> None:
        if core is Core.VECTOR:
            self.code.line("set_mask_norm();")
            self.code.line("set_vector_mask(-1, -1);")

    def block(self, block: Block) -> None:
        """All but a terminator of structured control flow, which the op around it deals with."""
        for op in ops_of(block):
            if self.comments and op in self.comments:
                for line in self.comments[op].splitlines():
                    self.code.comment(line)
            op_class: Any = type(op)
            _emitter_for(op_class)(self, op)

    def scalar(self, op: Operation) -> None:
        result = op.results[0]
        if pto.scalar_of(result.type) is None:
            return self.constant_counts(op) if isinstance(op, arith.ConstantOp) else self.select(op)
        operands = [self.exprs[operand] for operand in operands_of(op)]
        expr = arithmetic.expression(op, operands)
        same = expr.level == ATOM and any(expr.text == each.text for each in operands) and op.name != "arith.select"
        # A `?:` of two literals is an int, so it gets a variable of its type.
        self.bind(result, expr, same or not operands or (_reads_well_inline(result) and " ? " not in expr.text))

    def constant_counts(self, op: Any) -> None:
        counts = ", ".join(str(count & 0xFFFF) for count in op.value.get_values())
        self.bind(op.result, Expr(f"{{{counts}}}"))

    def select(self, op: Any) -> None:
        yes, no = (self.converted(value, op.result) for value in (op.lhs, op.rhs))
        self.bind(op.result, choice(self.exprs[op.cond], yes, no))

    def _statement(self, text: str) -> None:
        if text.startswith("#"):
            self.code.directive(text)
        else:
            self.code.line(f"{text};")

    def templated(self, op: pto.PtoOp) -> None:
        template = op.definition.cpp
        if not template:
            raise error_at(op, f"{op.name} has no C++ of its own", ["run legalise before printing C++"])
        text = template if isinstance(template, str) else template(op, self.arch)
        fills_result = "$result" in text
        if fills_result:
            self.declare(op.results)
        stand_ins = declare_stand_ins(self, op) if op.definition.stand_ins else None
        *statements, last = render(self, op, text, stand_ins).split("; ")
        for statement in statements:
            self._statement(statement)
        if fills_result or not op.results:
            self._statement(last)
        elif op.definition.pipe is None or op.name in ("pto.load", "pto.load_scalar", "pto.tgetval"):
            self.bind(op.result, Expr(last))
        else:
            self.result_of_call(op.result, last)

    def inline_cpp(self, op: pto.InlineCppOp) -> None:
        """It may touch any tile, so nothing else is in flight while it runs."""
        barrier = ["pipe_barrier(PIPE_ALL);"] * op.runs
        for line in filter(str.strip, (*barrier, op.option("value"), *barrier)):
            self.code.line(line)

    def result_of_call(self, result: SSAValue, call: str) -> None:
        declaration = f"{self.type_of(result)} {self.name(result)} = " if result.first_use else ""
        self.code.line(f"{declaration}{call};")

    def call(self, op: func.CallOp) -> None:
        callee = pto.callee_of(op)
        parameters = callee.body.block.args if callee and callee.body.blocks else op.arguments
        arguments = (
            self.converted(value, parameter, self.full_type(parameter))
            for value, parameter in zip(op.arguments, parameters, strict=True)
        )
        call = f"{op.callee.root_reference.data}({', '.join(argument.text for argument in arguments)})"
        if op.results:
            self.result_of_call(op.results[0], call)
        else:
            self.code.line(f"{call};")

    def leave(self, op: func.ReturnOp) -> None:
        for value in op.arguments:
            self.code.line(f"return {self.converted(value, value, self.full_type(value)).text};")

    def full_type(self, value: SSAValue) -> str:
        alias, full = self.spelling(value)
        return self.code.alias(alias, full) if alias else full

    def section(self, op: pto.SectionOp) -> None:
        core = pto.core_of(op)
        assert core is not None
        self.code.directive(GUARDS[core])
        self.enter(core)
        self.block(op.body.block)
        self.code.directive("#endif")

    def declare(self, variables: Sequence[SSAValue], first: Sequence[SSAValue] = ()) -> None:
        for index, variable in enumerate(variables):
            value = f" = {self.converted(first[index], variable).text}" if first else ""
            name = self.name(variable)
            self.code.line(f"{self.type_of(variable)} {name}{value};", name)

    def assign(self, variables: Sequence[SSAValue], values: Sequence[SSAValue]) -> None:
        """All at once: a value that names a variable assigned before it is saved first."""
        pairs = [
            (self.exprs[v].text, self.converted(value, v).text, v) for v, value in zip(variables, values, strict=True)
        ]
        assigned: set[str] = set()
        statements = []
        for name, text, variable in pairs:
            if name == text:
                continue
            if not assigned.isdisjoint(self.code.identifiers(text)):
                saved = self.code.name(f"next_{name}")
                self.code.line(f"{self.type_of(variable)} {saved} = {text};", saved)
                text = saved
            assigned.add(name)
            # A loop's next trip may read the variable from a line above this one.
            read_above = isinstance(variable.owner, Block) and variable.first_use is not None
            statements.append((f"{name} = {text};", None if read_above else name))
        for statement, serves in statements:
            self.code.line(statement, serves)

    def body(self, block: Block, variables: Sequence[SSAValue]) -> None:
        """The block, whose `scf.yield` assigns the variables."""
        with self.code.indented():
            self.block(block)
            assert block.last_op is not None
            self.assign(variables, block.last_op.operands)

    def share(self, values: Sequence[SSAValue], variables: Sequence[SSAValue]) -> None:
        for value, variable in zip(values, variables, strict=True):
            self.exprs[value], self.types[value] = self.exprs[variable], self.type_of(variable)

    def branch(self, op: scf.IfOp) -> None:
        self.declare(op.results)
        self.code.line(f"if ({self.exprs[op.cond].text}) {{")
        self.body(op.true_region.block, op.results)
        if op.false_region.blocks:
            self.code.line("} else {")
            self.body(op.false_region.block, op.results)
        self.code.line("}")

    def for_loop(self, op: scf.ForOp) -> None:
        counter, *carried = op.body.block.args
        lower, upper, step = (arithmetic.bounded(self.exprs[bound], bound) for bound in (op.lb, op.ub, op.step))
        self.declare(carried, op.iter_args)
        name = self.name(counter) if pto.name_of(counter)[:1].isalpha() else self.code.name("i")
        self.exprs[counter], advance = arithmetic.induction_variable(name, (lower, upper, step), counter)
        self.code.line(
            f"for ({self.type_of(counter)} {name} = {lower.text}; {binary(Expr(name), '<', upper).text}; {advance}) {{"
        )
        self.body(op.body.block, carried)
        self.code.line("}")
        self.share(op.results, carried)

    def while_loop(self, op: scf.WhileOp) -> None:
        before, after = op.before_region.block, op.after_region.block
        condition: Any = before.last_op
        self.declare(before.args, op.arguments)
        forwards = tuple(condition.args) == tuple(before.args)
        if forwards:
            self.share(op.results, before.args)
        else:
            self.declare(op.results)
        self.code.line("while (true) {")
        with self.code.indented():
            self.block(before)
            self.assign(op.results, condition.args)
            self.code.line(f"if (!{self.exprs[condition.condition].within(PREFIX)}) break;")
        self.share(after.args, op.results)
        self.body(after, before.args)
        self.code.line("}")

    def unknown(self, op: Operation) -> None:
        raise error_at(op, f"{op.name} cannot be printed as C++")


def _reads_well_inline(value: SSAValue) -> bool:
    """Whether it has one use, in its own block."""
    use = value.get_unique_use()
    if use is None or use.operation.name in _KEEP_OPERANDS_NAMED or (use.operation.name == "pto.subview" and use.index):
        return False
    return use.operation.parent is value.owner.parent


_STANDARD: dict[type, Callable[[Any, Any], None]] = {
    scf.IfOp: FunctionEmitter.branch,
    scf.ForOp: FunctionEmitter.for_loop,
    scf.WhileOp: FunctionEmitter.while_loop,
    scf.YieldOp: lambda emitter, op: None,
    scf.ConditionOp: lambda emitter, op: None,
    func.CallOp: FunctionEmitter.call,
    func.ReturnOp: FunctionEmitter.leave,
    pto.SectionOp: FunctionEmitter.section,
    pto.InlineCppOp: FunctionEmitter.inline_cpp,
    pto.PtoOp: FunctionEmitter.templated,
}


@cache
def _emitter_for(op_class: type[Operation]) -> Callable[[Any, Any], None]:
    for base in op_class.__mro__:
        if emitter := EMITTERS.get(base) or _STANDARD.get(base):
            return emitter
    return FunctionEmitter.scalar if op_class.name in SCALAR_OPS else FunctionEmitter.unknown
