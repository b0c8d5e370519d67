"""The dialect's attributes: enumerations with their C++ spellings, and a few that carry bookkeeping."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from xdsl.ir import Data

from ptopass.diagnostics import Location, listed, suggestion
from ptopass.dialects.pto.types import PlainMeta, PtoType
from ptopass.target import EVENT_IDS, Core, Pipe, Space

if TYPE_CHECKING:
    from xdsl.parser import AttrParser
    from xdsl.printer import Printer


class WordAttr(Data[str], metaclass=PlainMeta):
    """An attribute that is written `#name<data>`."""

    def __str__(self) -> str:
        return f"#{self.name}<{self.data}>"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return PtoType.parse_parameter(parser)[1:-1]

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class EnumAttr(WordAttr):
    """One case of an enumeration. Each enumeration is a subclass."""

    cases: ClassVar[dict[str, str]]
    """The C++ for each case."""
    dotted: ClassVar[bool]
    """Whether ptoas spells it `#pto.kind<case>` instead of `#pto<kind case>`. Both are read."""

    @classmethod
    def of(cls, case: str) -> EnumAttr:
        if case not in cls.cases:
            near = suggestion(case, cls.cases)
            raise ValueError(f"unknown {cls.name[4:]} '{case[:80]}'{near or f'; it may be {listed(cls.cases)}'}")
        return cls(case)

    @property
    def cpp(self) -> str:
        return self.cases[self.data]

    def __str__(self) -> str:
        return super().__str__() if self.dotted else f"#pto<{self.name[4:]} {self.data}>"


ENUMS: dict[str, type[EnumAttr]] = {}


def camel(word: str) -> str:
    return "".join(part.capitalize() for part in word.split("_"))


def enum(
    kind: str, cases: str, cpp: str = "", spell: Callable[[str], str] = camel, dotted: bool = False
) -> type[EnumAttr]:
    """Defines an enumeration. A case is `word` or `word=C++`; `cpp` goes before each C++ name."""
    pairs = (case.partition("=") for case in cases.split())
    spelt = {word: cpp + (given or spell(word)) for word, _, given in pairs}
    fields = {"name": f"pto.{kind}", "cases": spelt, "dotted": dotted, "__module__": __name__}
    made: Any = PlainMeta(f"{camel(kind)}Attr", (EnumAttr,), fields)
    ENUMS[kind] = made
    return ENUMS[kind]


PipeAttr = enum("pipe", " ".join(f"PIPE_{pipe.name}" for pipe in Pipe), spell=str, dotted=True)
EventAttr = enum("event", " ".join(f"EVENT_ID{id}" for id in range(EVENT_IDS)), spell=str, dotted=True)
SpaceAttr = enum("address_space", " ".join(Space), dotted=True)
KernelKindAttr = enum("kernel_kind", " ".join(Core), dotted=True)
LayoutAttr = enum("layout", "nd dn nz mx_a_zz mx_a_nd mx_a_dn mx_b_nn mx_b_nd mx_b_dn", "Layout::", str.upper, True)
_CONV_LAYOUTS = "nc1hwc0 ndc1hwc0 fractal_z fractal_z_3d nchw nhwc ncdhw gnchw gnc1hwc0"
ConvLayoutAttr = enum("conv_layout", _CONV_LAYOUTS, "Layout::", str.upper, dotted=True)
AtomicAttr = enum("atomic_type", "atomic_none atomic_add", "AtomicType::")
ReluAttr = enum("relu_pre_mode", "no_relu normal_relu", "ReluPreMode::")
CmpAttr = enum("cmp", "eq ne lt le gt ge", "CmpMode::", str.upper)
GroupAxisAttr = enum("mx_group_axis", "axis0=0 axis1=1")


class EpilogueAttr(WordAttr):
    """What the fixpipe does to an accumulator on its way into a FIFO: `layout = .., quant = .., relu = ..`."""

    name = "pto.acc_push_epilogue"

    @property
    def fields(self) -> dict[str, str]:
        return {key.strip(): value.strip() for key, _, value in (part.partition("=") for part in self.data.split(","))}


class VerbatimAttr(WordAttr):
    """An attribute that means nothing to the compiler, kept as it was written."""

    name = "pto.verbatim"

    def __str__(self) -> str:
        return self.data


class SegmentsAttr(Data[tuple[int, ...]]):
    """How many values each declared operand of an op has."""

    name = "pto.segments"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_integer))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(str, self.data))}>")


class Position:
    """An op's `location`: an offset into the input, and its `loc(...)`. Lines are counted only when asked for."""

    __slots__ = ("loc", "offset", "source")
    name = "pto.position"

    def __init__(self, source: Callable[[int, str], Location], offset: int, loc: str = "") -> None:
        self.source, self.offset, self.loc = source, offset, loc

    def locate(self) -> Location:
        return self.source(self.offset, self.loc)
