"""The Python signature of each op, read from its definition."""

import keyword
from inspect import Parameter, Signature

from xdsl.ir import Attribute

from ptopass.builder.values import class_for
from ptopass.dialects.pto import OPS, Definition, EnumAttr, Kind, Option, PtoOp, scalar_of

RESULT_TYPE = "result_type"
_ANNOTATIONS = {
    Kind.TILE: "Tile",
    Kind.SLOTS: "Slots",
    Kind.VIEW: "View",
    Kind.POINTER: "Pointer",
    Kind.GLOBAL: "View | Pointer",
    Kind.MEMORY: "Tile | View",
    Kind.INDEX: "Index",
    Kind.SCALAR: "Number",
}


def methods() -> dict[str, type[PtoOp]]:
    """The ops by the names of their methods. One with a region is `Kernel.section`'s business."""
    return {parameter_name(name[4:]): op for name, op in sorted(OPS.items()) if not op.definition.regions}


def parameter_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name.replace(".", "_")


def signature_of(definition: Definition) -> Signature:
    """Operands that must be there are positional, in the order of `ins` then `outs`; the rest are keywords."""
    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]

    def add(name: str, annotation: str, required: bool, positional: bool) -> None:
        kind = Parameter.POSITIONAL_OR_KEYWORD if positional else Parameter.KEYWORD_ONLY
        default, annotation = (Parameter.empty, annotation) if required else (None, f"{annotation} | None")
        parameters.append(Parameter(parameter_name(name), kind, default=default, annotation=annotation))

    for operand in definition.operands:
        annotation = _ANNOTATIONS.get(operand.kind, "Value | float")
        add(
            operand.name,
            f"Sequence[{annotation}]" if operand.variadic else annotation,
            not operand.optional,
            not operand.optional,
        )
    for option in definition.options:
        add(option.name, _option_annotation(option), option.required, option.required)
    if not all(isinstance(result, Attribute) for result in definition.results):
        add(RESULT_TYPE, "Attribute | str", definition.infer is None, definition.infer is None)
    results = [_result_annotation(result) for result in definition.results]
    returned = f"tuple[{', '.join(results)}]" if len(results) > 1 else results[0] if results else "None"
    return Signature(sorted(parameters, key=lambda parameter: parameter.kind), return_annotation=returned)


def _option_annotation(option: Option) -> str:
    if issubclass(option.kind, EnumAttr):
        return f"Literal[{', '.join(map(repr, option.kind.cases))}]"
    return {int: "int", bool: "bool", tuple: "Sequence[int]"}.get(option.kind, "str")


def _result_annotation(result: Attribute | type[Attribute] | Kind) -> str:
    if isinstance(result, Kind):
        return "Scalar" if result in (Kind.SCALAR, Kind.INDEX) else "Any"
    if isinstance(result, Attribute):
        return "Scalar" if scalar_of(result) else class_for(type(result)).__name__
    return class_for(result).__name__
