"""Ops that make views of global memory, and the pointers behind them."""

from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute, SSAValue

from ptopass.dialects.pto import rules as r
from ptopass.dialects.pto.attributes import LayoutAttr
from ptopass.dialects.pto.definition import Definition, Kind, Option, PtoOp, define
from ptopass.dialects.pto.ops import memory_rules
from ptopass.dialects.pto.ops.memory import type_of_first
from ptopass.dialects.pto.queries import constant_of
from ptopass.dialects.pto.types import INDEX, MemoryType, PartitionViewType, PointerType, TensorViewType


def _element_of(value: SSAValue) -> Attribute:
    if not isinstance(value.type, MemoryType):
        raise ValueError(f"expected a pointer or a view, not {value.type}")
    return value.type.element


class MakeTensorViewOp(PtoOp):
    definition = Definition(
        "make_tensor_view",
        "A view of the global memory behind a pointer. Strides count elements.",
        "ptr:pointer:none shape...:index strides...:index",
        (
            "$ptr, shape = [$shape...], strides = [$strides...] {} : ^",
            "$ptr, shape = [$shape...] strides = [$strides...] {} : ^",
        ),
        (Option("layout", LayoutAttr),),
        results=(TensorViewType,),
        infer=lambda groups, _: [TensorViewType([None] * len(groups["shape"]), _element_of(groups["ptr"][0]))],
        pure=True,
        rules=memory_rules.make_view,
    )
    ptr: SSAValue[PointerType]
    shape: tuple[SSAValue, ...]
    strides: tuple[SSAValue, ...]

    def __init__(
        self, ptr: SSAValue, shape: Sequence[SSAValue], strides: Sequence[SSAValue], layout: str | None = None
    ) -> None:
        super().__init__(ptr=ptr, shape=shape, strides=strides, layout=layout)


def _partition_type(groups: Mapping[str, Sequence[SSAValue]], _: object) -> list[Attribute]:
    source, shape = groups["source"][0], [constant_of(size) for size in groups["sizes"]]
    return [PartitionViewType(shape, _element_of(source), getattr(source.type, "layout", ""))]


class PartitionViewOp(PtoOp):
    definition = Definition(
        "partition_view",
        "A window of a view.",
        "source:view:none offsets...:index sizes...:index",
        ("$source, offsets = [$offsets...], sizes = [$sizes...] {} : ^source <<-> ^>>",),
        results=(PartitionViewType,),
        infer=_partition_type,
        pure=True,
        rules=memory_rules.partition,
    )
    source: SSAValue
    offsets: tuple[SSAValue, ...]
    sizes: tuple[SSAValue, ...]

    def __init__(self, source: SSAValue, offsets: Sequence[SSAValue], sizes: Sequence[SSAValue]) -> None:
        super().__init__(source=source, offsets=offsets, sizes=sizes)


for _query, _what in (("dim", "extent"), ("stride", "stride")):
    define(
        f"get_tensor_view_{_query}",
        f"A view's {_what} along one dimension.",
        "tensor_view:view:none dim_index:index",
        forms=("$tensor_view, $dim_index {} : ^tensor_view -> ^",),
        results=(INDEX,),
        pure=True,
        rules=memory_rules.view_query,
    )


class AddPtrOp(PtoOp):
    definition = Definition(
        "addptr",
        "A pointer, `offset` elements on.",
        "ptr:pointer:none offset:index",
        ("$ptr, $offset {} : ^ptr -> ^", "$ptr, $offset {} : * -> ^"),
        results=(PointerType,),
        infer=type_of_first,
        pure=True,
        rules=lambda: [r.needs("a result of the type of ptr", lambda op: op.result == op.ptr)],
    )
    ptr: SSAValue[PointerType]
    offset: SSAValue

    def __init__(self, ptr: SSAValue, offset: SSAValue) -> None:
        super().__init__(ptr=ptr, offset=offset)


class PointerCastOp(PtoOp):
    """`input` as another type; a pointer made from an integer may point anywhere."""

    input: SSAValue


for _name, _summary, _input, _result in (
    ("castptr", "A pointer to other elements, or a cast between a pointer and its address.", "any", Kind.ANY),
    ("inttoptr", "The pointer at a byte address.", "index", PointerType),
    ("ptrtoint", "A pointer's byte address.", "pointer", i64),
):
    define(
        _name,
        _summary,
        f"input:{_input}:none",
        PointerCastOp,
        forms=("$input {} : * -> ^",),
        results=(_result,),
        pure=True,
        rules=partial(memory_rules.pointer_cast, _name == "inttoptr"),
    )
