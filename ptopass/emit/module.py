"""The C++ file: its head, and each function's signature and guard."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ptopass.diagnostics import error_at
from ptopass.dialects import pto
from ptopass.dialects.pto.definition import python_value
from ptopass.dialects.pto.queries import SCHEDULING_MODE
from ptopass.emit.code import is_function_name
from ptopass.emit.function import GUARDS, FunctionEmitter

_HEAD = '#include "pto/pto-inst.hpp"\nusing namespace pto;\n'
_BIT_CAST = """template <typename To, typename From>
static AICORE inline To ptopass_bit_cast(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}
"""
_WIDTH = 120


def emit_cpp(module: Operation, comments: Mapping[Operation, str] = MappingProxyType({})) -> str:
    """The C++ of a legalised module whose tiles are placed. An op's comment is printed above it."""
    functions = pto.callees_first(module)
    names = [function.sym_name.data for function in functions]
    defined: dict[str, Operation] = {}
    for function, name in zip(functions, names, strict=True):
        if not is_function_name(name):
            advice = "rename it: a name needs letters, digits and _, and must not be taken by C++ or pto-isa"
            raise error_at(function, f"{name[:80]!a} cannot be the name of a C++ function", [advice])
        if function.body.blocks and defined.setdefault(name, function) is not function:
            message = f"@{name} is defined in two modules, which become one C++ file; rename one"
            raise error_at(function, message, [("it is also defined here", defined[name])])
    # A module inside the module may declare what its neighbour defines.
    wanted = (f for f in functions if f.body.blocks or f.sym_name.data not in defined)
    taken = [*names, *(name for op in pto.ops_in(module) if type(op) is pto.InlineCppOp for name in op.names)]
    texts = [_function(function, taken, comments) for function in wanted]
    helpers = [_BIT_CAST] if any("ptopass_bit_cast<" in text for text in texts) else []
    return "\n".join([_HEAD, *_file_scope_text(module), *helpers, *texts])


def _file_scope_text(module: Operation) -> Iterator[str]:
    for op in module.regions[0].ops:
        if isinstance(op, pto.InlineCppOp):
            yield op.option("value")
        elif not isinstance(op, func.FuncOp):
            yield from _file_scope_text(op)


def _linkage(function: func.FuncOp) -> str:
    if not function.body.blocks:
        return 'extern "C" AICORE'
    if pto.is_entry(function):
        mode = function.attributes.get(SCHEDULING_MODE)
        scheduling = "" if mode is None else f"__schedmode__({python_value(mode):d}) "
        return f'extern "C" {scheduling}__global__ AICORE'
    if pto.is_private(function):
        return "static AICORE inline"
    return (
        'extern "C" AICORE'
        if getattr(function.attributes.get("pto.visibility"), "data", "") == "external"
        else "AICORE"
    )


def _function(function: func.FuncOp, names: list[str], comments: Mapping[Operation, str]) -> str:
    emitter = FunctionEmitter(pto.arch_of(function), names, comments)
    type, block = function.function_type, function.body.blocks.first
    # A declaration has no values, so a block outside the IR lends it some.
    arguments = (block or Block(arg_types=type.inputs.data)).args
    returned: list[SSAValue] = [
        *(block.last_op.operands if block and block.last_op else Block(arg_types=type.outputs.data).args)
    ]
    parameters = [f"{emitter.spelling(argument)[1]} {emitter.name(argument)}" for argument in arguments]
    head = f"{_linkage(function)} {emitter.spelling(returned[0])[1] if returned else 'void'} {function.sym_name.data}("
    joined = ", ".join(parameters)
    head += joined if len(head) + len(joined) + 3 <= _WIDTH else "\n    " + ",\n    ".join(parameters)
    if block is None:
        return f"{head});\n"
    core = pto.core_of(function)
    emitter.enter(core)
    emitter.block(block)
    lines = emitter.code.finish()
    if core is not None:
        lines = [GUARDS[core], *lines, *(["#else", "  return {};"] if returned else []), "#endif"]
    return "\n".join([f"{head}) {{", *lines, "}\n"])
