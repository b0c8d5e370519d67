"""Element types, pointers, views of global memory and the dialect's small handle types."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IndexType, IntegerType, Signedness
from xdsl.ir import Attribute, Data, TypeAttribute

from ptopass.dialects.xdsl_internals import skip_to
from ptopass.target import Space

if TYPE_CHECKING:
    from xdsl.parser import AttrParser
    from xdsl.printer import Printer


class PlainMeta(ABCMeta):
    """Gives `isinstance` its built-in speed; nothing here has virtual subclasses."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class _TypeMeta(PlainMeta):
    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        """xDSL's parser makes a type by calling its class with the text that `parse_parameter` gave."""
        if len(arguments) == 1 and type(arguments[0]) is str:
            return PtoType.from_text(f"!{cls.name}{arguments[0]}")  # type: ignore[attr-defined]
        return super().__call__(*arguments, **named)


class PtoType(Data[str], TypeAttribute, metaclass=_TypeMeta):
    """A type of the dialect. Its identity is `data`, the canonical text of its parameters."""

    from_text: ClassVar[Callable[[str], Attribute]]
    """Supplied by `type_syntax`, which builds on every type."""

    def __init__(self, data: str = "", **fields: object) -> None:
        self.__dict__.update(fields, data=data)

    def __str__(self) -> str:
        return f"!{self.name}<{self.data}>" if self.data else f"!{self.name}"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        begin, depth = parser.pos, 0
        if parser.lexer.input.at(begin) != "<":
            return ""
        text = parser.lexer.input.content
        for end in range(begin, len(text)):
            depth += (text[end] == "<") - (text[end] == ">")
            if not depth:
                break
        skip_to(parser, end + 1)
        return text[begin : end + 1]

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>" if self.data else "")


def _simple_type(mnemonic: str) -> PtoType:
    made: PtoType = _TypeMeta(mnemonic, (PtoType,), {"name": f"pto.{mnemonic}", "__module__": __name__})()
    return made


class ScalarInfo(NamedTuple):
    """What is known of a scalar type."""

    dtype: str
    """Its short name, which rules use: `f32`, `ui8`, `hif8`. Signed and signless integers share theirs."""
    bits: int
    cpp: str
    text: str
    type: Attribute

    @property
    def is_float(self) -> bool:
        return "f" in self.dtype


INDEX = IndexType()


def _scalars() -> list[ScalarInfo]:
    scalars = [ScalarInfo("index", 64, "int64_t", "index", INDEX), ScalarInfo("i1", 1, "bool", "i1", builtin.i1)]
    for bits in (8, 16, 32, 64):
        for prefix, sign in (("i", Signedness.SIGNLESS), ("si", Signedness.SIGNED), ("ui", Signedness.UNSIGNED)):
            u = "u" * (prefix == "ui")
            scalars.append(
                ScalarInfo(f"{u}i{bits}", bits, f"{u}int{bits}_t", f"{prefix}{bits}", IntegerType(bits, sign))
            )
    for text, bits, cpp in (
        ("f16", 16, "half"),
        ("bf16", 16, "bfloat16_t"),
        ("f32", 32, "float"),
        ("f64", 64, "double"),
    ):
        scalars.append(ScalarInfo(text, bits, cpp, text, getattr(builtin, text)))
    for text in ("f8E4M3FN", "f8E4M3", "f8E4M3FNUZ", "f8E4M3B11FNUZ", "f8E5M2", "f8E5M2FNUZ"):
        scalars.append(ScalarInfo(text[:6], 8, f"float8_{text[2:6].lower()}_t", text, getattr(builtin, text)))
    scalars.append(ScalarInfo("f8E8M0", 8, "float8_e8m0_t", "f8E8M0FNU", builtin.f8E8M0FNU))
    for dtype, cpp in (
        ("hif8", "hifloat8_t"),
        ("f8E8M0", "float8_e8m0_t"),
        ("f4E2M1x2", "float4_e2m1x2_t"),
        ("f4E1M2x2", "float4_e1m2x2_t"),
    ):
        scalars.append(ScalarInfo(dtype, 8, cpp, f"!pto.{dtype}", _simple_type(dtype)))
    return scalars


SCALARS = {scalar.text: scalar for scalar in _scalars()}
_SCALAR_OF_TYPE = {scalar.type: scalar for scalar in SCALARS.values()}
_SCALAR_OF_OBJECT = {id(scalar.type): scalar for scalar in SCALARS.values()}


def scalar_of(type: Attribute) -> ScalarInfo | None:
    """None if the type is not a scalar that the chips have."""
    if isinstance(type, MemoryType):
        return None
    return _SCALAR_OF_OBJECT.get(id(type)) or _SCALAR_OF_TYPE.get(type)


def type_text(type: Attribute) -> str:
    """The type as `.pto` spells it."""
    scalar = scalar_of(type)
    return scalar.text if scalar else str(type)


def element_fields(element: Attribute) -> dict[str, Any]:
    scalar = scalar_of(element)
    if scalar is None:
        raise ValueError(f"{element} is not an element type")
    return {"element": element, "scalar": scalar, "dtype": scalar.dtype, "element_bits": max(scalar.bits, 8)}


def shape_text(shape: Sequence[int | None], element: Attribute) -> str:
    return "".join(f"{'?' if extent is None else extent}x" for extent in shape) + type_text(element)


class MemoryType(PtoType):
    """A tile, a view or a pointer: what an op can read or write."""

    space: Space
    element: Attribute
    scalar: ScalarInfo
    dtype: str
    element_bits: int
    """A multiple of 8: the 4-bit floats come in pairs."""


class PointerType(MemoryType):
    name = "pto.ptr"

    def __init__(self, element: Attribute, space: Space = Space.GM) -> None:
        text = type_text(element) + ("" if space is Space.GM else f", {space}")
        super().__init__(text, space=space, **element_fields(element))


class MemRefType(PointerType):
    """A `memref` of global memory, as older frontends pass one. It stands for its base pointer."""

    name = "pto.memref"

    def __init__(self, shape: Sequence[int | None], element: Attribute) -> None:
        text = f"{shape_text(shape, element)}, #pto.address_space<gm>"
        MemoryType.__init__(self, text, space=Space.GM, **element_fields(element))

    def __str__(self) -> str:
        return f"memref<{self.data}>"


class ViewType(MemoryType):
    """A strided window of global memory. None stands for a run-time extent."""

    shape: tuple[int | None, ...]
    layout: str
    """Empty unless the type states one."""

    def __init__(self, shape: Sequence[int | None], element: Attribute, layout: str = "") -> None:
        kind = "layout" if layout in ("nd", "dn", "nz") or layout.startswith("mx_") else "conv_layout"
        text = shape_text(shape, element) + (f", #pto.{kind}<{layout}>" if layout else "")
        super().__init__(text, space=Space.GM, shape=tuple(shape), layout=layout, **element_fields(element))

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        return None if None in self.shape else prod(extent or 0 for extent in self.shape)


class TensorViewType(ViewType):
    name = "pto.tensor_view"


class PartitionViewType(ViewType):
    name = "pto.partition_tensor_view"


class LocalArrayType(PtoType):
    """An array on the scalar pipe's stack."""

    name = "pto.local_array"
    shape: tuple[int, ...]
    element: Attribute
    scalar: ScalarInfo

    def __init__(self, shape: Sequence[int], element: Attribute) -> None:
        super().__init__(shape_text(shape, element), shape=tuple(shape), **element_fields(element))


class EventArrayType(PtoType):
    name = "pto.eventid_array"
    size: int

    def __init__(self, size: int) -> None:
        super().__init__(str(size), size=size)


class StructType(PtoType):
    name = "pto.struct"
    members: tuple[Attribute, ...]

    def __init__(self, members: Sequence[Attribute]) -> None:
        for member in members:
            scalar = scalar_of(member)
            plain = scalar is not None and scalar.dtype != "index" and scalar.bits >= (16 if scalar.is_float else 8)
            if not plain and not isinstance(member, StructType):
                raise ValueError(
                    f"a struct holds integers, floats of 16 bits or more, and structs, not {type_text(member)}"
                )
        super().__init__(", ".join(map(type_text, members)), members=tuple(members))


class Handles:
    """The types without parameters that stand for objects of pto-isa."""

    PIPE = _simple_type("pipe")
    SESSION = _simple_type("async_session")
    EVENT = _simple_type("async_event")
    PREFETCH_CONTEXT = _simple_type("prefetch_async_context")
    ALL: ClassVar = (PIPE, SESSION, EVENT, PREFETCH_CONTEXT)
