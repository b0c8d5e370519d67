"""Checks modules, functions, control flow and scalar arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    FloatAttr,
    FunctionType,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    i1,
)
from xdsl.ir import Attribute, Block, Operation, Region

from ptopass.diagnostics import error_at, listed, suggestion
from ptopass.dialects import pto
from ptopass.dialects.arith import CASTS, FLOAT_BINARY, INTEGER_BINARY
from ptopass.dialects.pto.queries import ARCH_NAMES, SCHEDULING_MODE, TAIL_HINT, TAILS, folded_value_of, tail_of
from ptopass.dialects.pto.types import ScalarInfo
from ptopass.dialects.xdsl_internals import operands_of, value_type

_LOCAL_TYPES = (pto.StructType, pto.LocalArrayType, pto.EventArrayType, pto.MultiTileType)
"""What lives in the block that declares it."""
_ARITHMETIC_FLOATS = ("f16", "bf16", "f32", "f64")


def _require(op: Operation, holds: object, text: str) -> None:
    if not holds:
        raise error_at(op, f"{op.name} {text}")


def _types(types: Sequence[Attribute]) -> str:
    return f"({', '.join(map(pto.type_text, types))})"


def _match(op: Operation, what: str, given: Sequence[Attribute], expected: Sequence[Attribute]) -> None:
    if tuple(given) != tuple(expected):
        raise error_at(op, f"{op.name} needs {what} of the types {_types(expected)}, not {_types(given)}")


def _passable(op: Operation, types: Sequence[Attribute]) -> None:
    for type in types:
        if isinstance(type, _LOCAL_TYPES) or type == pto.Handles.PIPE:
            raise error_at(
                op, f"a !{type.name} cannot be passed, returned or yielded out of the block that declares it"
            )
        if not (pto.scalar_of(type) or type.name.startswith("pto.") or type.name == "vector"):
            raise error_at(op, f"a kernel has no values of the type {type}")


def check_module(module: Operation) -> None:
    _require(module, len(module.regions[0].blocks) == 1 and not module.regions[0].block.args, "needs one plain block")
    arch = module.attributes.get(pto.ARCH)
    if arch is not None and not (isinstance(arch, StringAttr) and arch.data.lower() in ARCH_NAMES):
        raise error_at(module, f"{pto.ARCH} must be {listed(map(repr, ARCH_NAMES))}")
    named: dict[str, Operation] = {}
    for op in module.regions[0].ops:
        if isinstance(op, pto.InlineCppOp):
            continue
        if not isinstance(op, func.FuncOp | ModuleOp):
            raise error_at(op, f"{op.name} must be inside a function")
        name = op.properties.get("sym_name")
        _require(op, not op.operands and not op.results, "takes and gives no values")
        _require(op, isinstance(name, StringAttr) or (name is None and isinstance(op, ModuleOp)), "needs a name")
        if isinstance(name, StringAttr) and named.setdefault(name.data, op) is not op:
            raise error_at(op, f"@{name.data} is defined twice", [("it is first defined here", named[name.data])])


def check_function(function: func.FuncOp) -> None:
    type = function.properties.get("function_type")
    _require(function, isinstance(type, FunctionType), "needs a function_type")
    _require(
        function,
        isinstance(function.properties.get("sym_visibility", StringAttr("")), StringAttr),
        "needs a visibility",
    )
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    _passable(function, (*inputs, *outputs))
    _require(function, len(outputs) <= 1, "can return at most one value")
    _require(function, function.body.blocks or not pto.is_entry(function), "is an entry, so it needs a body")
    _require(function, not (outputs and pto.is_entry(function)), "is an entry, so it must return nothing")
    if (mode := function.attributes.get(SCHEDULING_MODE)) is not None:
        is_mode = isinstance(mode, IntegerAttr) and mode.value.data in (0, 1)
        _require(function, is_mode, f"needs {SCHEDULING_MODE} to be 0, or 1 for batch mode")
        _require(function, pto.is_entry(function), f"can have {SCHEDULING_MODE} only if it is a pto.entry")
    if tail_of(function) not in TAILS:
        raise error_at(function, f"{TAIL_HINT} must be {listed(map(repr, TAILS))}")
    if first := function.body.blocks.first:
        _match(function, "arguments", first.arg_types, inputs)
    for block in function.body.blocks:
        last = block.last_op
        if last is None or last.name not in ("func.return", "cf.br", "cf.cond_br"):
            raise error_at(last or function, f"@{function.sym_name.data} must end with a return")


def refuse_other_backends(container: Operation) -> None:
    attributes = container.attributes
    marks = [mark for mark in ("pto.simt_entry", "pto.tileop.helper") if mark in attributes]
    if marks or getattr(attributes.get("pto.backend"), "data", "emitc") != "emitc":
        what = marks[0] if marks else "this pto.backend"
        raise error_at(container, f"{what} belongs to the VPTO vector-register backend, which ptopass does not support")


def check_standard(op: Operation) -> None:
    check = _CHECKS.get(op.name)
    if check is None:
        is_container = isinstance(op, func.FuncOp | ModuleOp)
        raise error_at(op, f"{op.name} cannot be inside a function" if is_container else f"unknown op '{op.name}'")
    check(op)


def _scalars(op: Operation, operands: int) -> list[ScalarInfo]:
    """The types of its operands and its one result."""
    scalars: list[Any] = [pto.scalar_of(value_type(value)) for value in operands_of(op) + op.results]
    if len(operands_of(op)) != operands or len(op.results) != 1 or None in scalars:
        raise error_at(op, f"{op.name} takes {operands} scalars and gives one")
    return scalars


def _is_number(scalar: ScalarInfo, floating: bool) -> bool:
    return scalar.dtype in _ARITHMETIC_FLOATS if floating else not scalar.is_float


def _arithmetic(operands: int, floating: bool, compares: bool = False) -> Callable[[Operation], None]:
    def check(op: Any) -> None:
        scalars = _scalars(op, operands)
        if compares:
            predicate = op.properties.get("predicate")
            count = len(arith.CMPF_COMPARISON_OPERATIONS if floating else arith.CMPI_COMPARISON_OPERATIONS)
            _require(op, isinstance(predicate, IntegerAttr) and 0 <= predicate.value.data < count, "needs a predicate")
            _require(op, scalars.pop().bits == 1, "gives an i1")
        first = scalars[0]
        if scalars.count(first) != len(scalars) or not _is_number(first, floating):
            wanted = "floats of 16 bits or more" if floating else "integers or indices"
            raise error_at(op, f"{op.name} needs {wanted} of one type, not {_types([s.type for s in scalars])}")

    return check


def _cast(op: Operation) -> None:
    name = op.name.partition(".")[2]
    old, new = _scalars(op, 1)
    if name.startswith("index_cast"):
        fits = not old.is_float and not new.is_float and "index" in (old.dtype, new.dtype)
    elif name in ("bitcast", "unrealized_conversion_cast"):
        fits = old.bits == new.bits and (name == "bitcast" or not (old.is_float or new.is_float))
    else:
        floats = (name.startswith("fpto") or name.endswith("f"), name.endswith(("tofp", "f")))
        widths = new.bits > old.bits if name.startswith("ext") else new.bits < old.bits or not name.startswith("trunc")
        fits = widths and all(map(_is_number, (old, new), floats))
    _require(op, fits, f"cannot cast {old.text} to {new.text}")


def _constant(op: Operation) -> None:
    value: Any = op.properties.get("value")
    if (
        not isinstance(value, IntegerAttr | FloatAttr | DenseIntOrFPElementsAttr)
        or operands_of(op)
        or len(op.results) != 1
    ):
        raise error_at(op, "arith.constant needs a number as its value")
    if value.type is not op.results[0].type:
        _match(op, "a value", [value.type], op.result_types)
    _require(op, pto.scalar_of(value.type) or value.type.name == "vector", f"cannot have the type {value.type}")


def _select(op: Operation) -> None:
    _require(op, len(op.results) == 1, "gives one value")
    _match(op, "operands", op.operand_types, [i1, *op.result_types, *op.result_types])
    _passable(op, op.result_types)


def _body(op: Operation, region: Region, arguments: Sequence[Attribute], terminator: type[Operation]) -> Any:
    """The region's terminator."""
    _require(op, len(region.blocks) == 1, "needs regions of one block")
    block: Block = region.block
    _match(op, "block arguments", block.arg_types, arguments)
    _require(op, isinstance(block.last_op, terminator), f"needs its region to end with {terminator.name}")
    return block.last_op


def _yields(op: Operation, region: Region, arguments: Sequence[Attribute], types: Sequence[Attribute]) -> None:
    last = _body(op, region, arguments, scf.YieldOp)
    if types or operands_of(last):
        _passable(op, types)
        _match(last, "values", last.operand_types, types)


def _for_loop(op: Any) -> None:
    types = op.operand_types
    counter = pto.scalar_of(types[0]) if len(types) >= 3 else None
    _require(op, counter and not counter.is_float and counter.bits > 1, "needs bounds that are indices or integers")
    _match(op, "bounds, step and carried values", types, [types[0]] * 3 + [*op.result_types])
    step = folded_value_of(op.step)
    _require(op, step is None or step > 0, f"needs a positive step, not {step}")
    _yields(op, op.body, [types[0], *op.result_types], op.result_types)


def _branch(op: Any) -> None:
    _match(op, "a condition", op.operand_types, [i1])
    for region in op.regions if op.results or op.false_region.blocks else op.regions[:1]:
        _yields(op, region, (), op.result_types)


def _while_loop(op: Any) -> None:
    condition = _body(op, op.before_region, op.operand_types, scf.ConditionOp)
    _match(condition, "values", condition.operand_types, [i1, *op.result_types])
    _passable(op, op.result_types)
    _yields(op, op.after_region, op.result_types, op.operand_types)


def _scope(op: Any) -> None:
    _require(op, op.region.blocks and not op.region.blocks[0].args, "needs a first block without arguments")
    _passable(op, op.result_types)
    for last in (block.last_op for block in op.region.blocks):
        is_end = last is not None and last.name in ("scf.yield", "cf.br", "cf.cond_br")
        _require(op, is_end, "needs each block to end with scf.yield or a branch")
        if last.name == "scf.yield":
            _match(last, "values", last.operand_types, op.result_types)


def _ends(*parents: str) -> Callable[[Operation], None]:
    def check(op: Operation) -> None:
        parent = op.parent_op()
        is_last = op.next_op is None and parent is not None and parent.name in parents and not op.results
        _require(op, is_last, f"can only be the last op of {listed(parents)}")

    return check


def _leave(op: Any) -> None:
    _ends("func.func")(op)
    _match(op, "values", op.operand_types, op.parent_op().function_type.outputs.data)


def _jump(op: Any) -> None:
    _ends("func.func", "scf.execute_region")(op)
    _require(op, len(op.successors) == 1 + (op.name == "cf.cond_br"), "needs its successors")
    blocks = list(op.parent_region().blocks)
    _require(op, blocks[0] not in op.successors, "cannot jump to the first block")
    expected = [type for block in op.successors for type in block.arg_types]
    _match(op, "operands", op.operand_types, [i1] * (op.name == "cf.cond_br") + expected)
    _passable(op, expected)


def _call(op: Any) -> None:
    _require(op, isinstance(op.properties.get("callee"), SymbolRefAttr), "needs the @name of a function")
    name, callee = op.callee.root_reference.data, pto.callee_of(op)
    if callee is None:
        known = (function.sym_name.data for function in pto.functions_of(op.get_toplevel_object()))
        raise error_at(op, f"there is no function @{name[:80]}{suggestion(name, known)}")
    check_function(callee)
    _match(op, "arguments", op.operand_types, callee.function_type.inputs.data)
    _match(op, "results", op.result_types, callee.function_type.outputs.data)


_CHECKS: dict[str, Callable[[Any], None]] = {
    **dict.fromkeys(INTEGER_BINARY, _arithmetic(2, floating=False)),
    **dict.fromkeys(FLOAT_BINARY, _arithmetic(2, floating=True)),
    **dict.fromkeys(("arith.negf", "math.absf"), _arithmetic(1, floating=True)),
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys(("cf.br", "cf.cond_br"), _jump),
    "math.absi": _arithmetic(1, floating=False),
    "arith.cmpi": _arithmetic(2, floating=False, compares=True),
    "arith.cmpf": _arithmetic(2, floating=True, compares=True),
    "arith.constant": _constant,
    "arith.select": _select,
    "scf.for": _for_loop,
    "scf.if": _branch,
    "scf.while": _while_loop,
    "scf.yield": _ends("scf.for", "scf.if", "scf.while", "scf.execute_region"),
    "scf.execute_region": _scope,
    "scf.condition": _ends("scf.while"),
    "func.return": _leave,
    "func.call": _call,
}
