"""One definition per op. The parser, printer, verifier, analyses, emitter and op reference all read it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from itertools import chain
from operator import methodcaller
from typing import Any, ClassVar, NamedTuple, Self, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    IntegerAttr,
    IntegerType,
    StringAttr,
    SymbolRefAttr,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Operation, Region, SSAValue

from ptopass.dialects.pto.attributes import EnumAttr, SegmentsAttr, WordAttr
from ptopass.dialects.pto.effects import Access, Effects, Permit, Role
from ptopass.dialects.pto.extents import Part
from ptopass.dialects.pto.tiles import MultiTileType, TileType
from ptopass.dialects.pto.types import MemoryType, PlainMeta, PointerType, ViewType, scalar_of
from ptopass.dialects.xdsl_internals import initialise, operands_of, value_type
from ptopass.target import Arch, Core, Pipe

SEGMENTS = "operandSegmentSizes"
_item: Callable[[tuple[SSAValue, ...], int], SSAValue] = tuple.__getitem__
_items: Callable[[tuple[SSAValue, ...], slice], tuple[SSAValue, ...]] = tuple.__getitem__
"""xDSL's tuples of values index through Python code."""


class Kind(Enum):
    """What an operand may be."""

    TILE = "a tile"
    SLOTS = "a multi-tile buffer"
    VIEW = "a view of global memory"
    POINTER = "a pointer"
    GLOBAL = "a view or a pointer"
    MEMORY = "a tile or a view"
    INDEX = "an index or an integer"
    SCALAR = "a scalar"
    ANY = "any value"

    def accepts(self, type: Attribute) -> bool:
        if classes := _CLASSES.get(self._name_):
            return isinstance(type, classes)
        scalar = scalar_of(type)
        return self is Kind.ANY or (scalar is not None and (self is Kind.SCALAR or not scalar.is_float))


_CLASSES: dict[str, tuple[type[Attribute], ...]] = {
    "TILE": (TileType,),
    "SLOTS": (MultiTileType,),
    "VIEW": (ViewType,),
    "POINTER": (PointerType,),
    "GLOBAL": (ViewType, PointerType),
    "MEMORY": (TileType, ViewType),
}


class Operand(NamedTuple):
    name: str
    kind: Kind
    optional: bool = False
    variadic: bool = False
    role: Role | None = None
    """What the op does to the memory behind it, if anything."""
    may: Part = Part.VALID
    must: Part = Part.NOTHING


_PARTS = {"WHOLE": Part.WHOLE, "SOME": Part.SHAPE}


@lru_cache(maxsize=1024)
def _operand(text: str) -> Operand:
    """`name`, then `?` if optional or `...` if a list, then `:word` for a kind, a role or a part.

    Without words it is a tile whose valid region is read; but `dst` is written, `tmp` is scratch and `scalar` is a
    scalar. The role `none` means that only the descriptor is used.
    """
    head, *words = text.upper().split(":")
    name = text[: len(head)].rstrip("?.")
    kind = Kind.SCALAR if name == "scalar" else Kind.TILE
    role: Role | None = {"dst": Role.WRITE, "tmp": Role.SCRATCH}.get(name, Role.READ)
    part = Part.VALID
    for word in words:
        if word in Kind.__members__:
            kind = Kind[word]
        elif word in _PARTS:
            part = _PARTS[word]
        else:
            role = None if word == "NONE" else Role[word]
    if kind in (Kind.INDEX, Kind.SCALAR):
        role = None
    may = Part.SHAPE if role is Role.SCRATCH and part is Part.VALID else part
    certain = role in (Role.WRITE, Role.UPDATE) and may is not Part.SHAPE
    return Operand(name, kind, head.endswith("?"), head.endswith("."), role, may, may if certain else Part.NOTHING)


class Option(NamedTuple):
    """An attribute that the op understands."""

    name: str
    kind: type[Any]
    """An attribute class of the dialect, or int, bool, str, tuple (of integers) or SymbolRefAttr."""
    default: Any = None
    required: bool = False
    aliases: tuple[str, ...] = ()

    def attribute(self, value: Any) -> Attribute:
        """The attribute for a Python value."""
        if isinstance(value, Attribute):
            return value
        if self.kind is tuple:
            return ArrayAttr(IntegerAttr(item, i64) for item in value)
        kind: Any = self.kind
        return _attribute(kind, f"PIPE_{value.name}" if isinstance(value, Pipe) else value)

    def accepts(self, attribute: Attribute) -> bool:
        if self.kind is tuple:
            return isinstance(attribute, ArrayAttr) and all(isinstance(item, IntegerAttr) for item in attribute.data)
        if self.kind is bool:
            return isinstance(attribute, IntegerAttr) and attribute.type == i1
        return isinstance(attribute, {int: IntegerAttr, str: StringAttr}.get(self.kind, self.kind))


@lru_cache(maxsize=1024)
def _attribute(kind: Any, value: Any) -> Attribute:
    if kind is int or kind is bool:
        return IntegerAttr(int(value), i1 if kind is bool else i32 if -(2**31) <= value < 2**31 else i64)
    if issubclass(kind, EnumAttr):
        return cast(Attribute, kind.of(str(value)))
    return cast(Attribute, (StringAttr if kind is str else kind)(value))


def python_value(attribute: Any) -> Any:
    """An attribute as a str, int, bool or tuple."""
    if isinstance(attribute, WordAttr):
        return attribute.data
    if isinstance(attribute, IntegerAttr):
        is_bool = isinstance(attribute.type, IntegerType) and attribute.type.width.data == 1
        return bool(attribute.value.data) if is_bool else attribute.value.data
    if isinstance(attribute, ArrayAttr):
        return tuple(map(python_value, attribute.data))
    return attribute.root_reference.data if isinstance(attribute, SymbolRefAttr) else attribute.data


class Rule(NamedTuple):
    """A constraint on an op's types and attributes. Its verdict is cached, so it looks at nothing else."""

    text: str
    """What it demands, for the op reference."""
    check: Callable[[Any], str | None]
    """Takes a `rules.Subject`, and says what is wrong with it, if anything."""
    contextual: bool = False
    """It does look further: at constants, or at other ops."""


class Retyped(NamedTuple):
    """A C++ tile at an operand's address, which the call takes in the operand's place."""

    type: TileType
    rows: str = ""
    cols: str = ""
    """The valid extents that the type leaves open, written as `Definition.cpp` is."""


@dataclass(eq=False)
class Definition:
    mnemonic: str
    summary: str
    signature: str = ""
    """The operands, in the order of MLIR's generic form; see `_operand`."""
    forms: tuple[str, ...] = ()
    """See `forms.py`. By default, `ins(...)` holds what is not written and `outs(...)` the rest."""
    options: tuple[Option, ...] = ()
    results: tuple[Attribute | type[Attribute] | Kind, ...] = ()
    """Each result's type, or what it may be if the op's text gives it."""
    infer: Callable[[Mapping[str, Sequence[SSAValue]], Mapping[str, Attribute]], Sequence[Attribute]] | None = None
    """The result types, from operands and attributes, where the text may leave them out."""
    pipe: Pipe | Callable[[Any, Arch], Pipe] | None = None
    """None if the op touches no memory."""
    in_place: str = ""
    """The sources that may have the destination's address; see `Effects.in_place`."""
    permits: Permit = Permit.NONE
    scratch_on_a5: bool = False
    """Whether A5 uses the scratch tile too; for most ops it is a placeholder there."""
    refine: Callable[[Any, Arch, Effects], Effects] | None = None
    """Adds the effects that the operand list hides."""
    scratch: Callable[[Any, Arch], TileType | None] | None = None
    """The type of the `tmp` to supply when the input leaves it out."""
    scratch_is_optional: bool = False
    """Whether the call works without it, only more slowly or in the library's own scratch."""
    cpp: str | Callable[[Any, Arch], str] = ""
    """The C++, in which `$x` is an operand, `^x` its type, `@x` an attribute and `@x?` one that is not the default.

    `$x:form` is a cast or a form from `emit/calls.py`. Arguments that are absent are dropped.
    Empty for an op that `legalise` or the emitter itself deals with.
    """
    stand_ins: Callable[[Any, Arch], Mapping[str, Retyped]] | None = None
    """For the operands whose own type pto-isa would refuse or get wrong. `$x:own` is still the operand itself."""
    lower: Callable[[Any], list[PtoOp] | None] | None = None
    """What `legalise` does to it: gives the ops to put in its place, or None if it stays."""
    rules: Callable[[], list[Rule]] = list
    """Made on first use, to keep the import quick. Each rule may rely on those before it."""
    pure: bool = False
    core: Core | None = None
    """The only core that has the op, where its pipe does not say."""
    regions: int = 0
    operands: tuple[Operand, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.operands = tuple(map(_operand, self.signature.split()))
        self.option_named = {name: option for option in self.options for name in (option.name, *option.aliases)}
        self.segmented = any(operand.optional or operand.variadic for operand in self.operands)
        self.layouts = _Layouts(self.operands)
        self.forms = self.forms or (self._ins_and_outs(),)

    def _ins_and_outs(self) -> str:
        groups: dict[str, str] = {"ins": "", "outs": ""}
        for operand in self.operands:
            group = "outs" if operand.role in (Role.WRITE, Role.UPDATE) else "ins"
            text = f"{', ' if groups[group] else ''}${operand.name}"
            groups[group] += f" <<{text}>>" if operand.optional else text
        return " ".join(f"{word}({text} : *)" for word, text in groups.items() if text)

    def effects(self, op: PtoOp, arch: Arch) -> Effects | None:
        if self.pipe is None:
            return None
        pipes = (self.pipe if isinstance(self.pipe, Pipe) else self.pipe(op, arch),)
        values, layout = [*operands_of(op)], op.layout
        touched = layout.touched if self.scratch_on_a5 or arch is not Arch.A5 else layout.touched_but_scratch
        accesses = [Access(values[at], *how) for at, how in touched if isinstance(value_type(values[at]), MemoryType)]
        in_place = tuple([values[layout.index[name]] for name in self.in_place.split()]) if self.in_place else ()
        effects = Effects(pipes, pipes, tuple(accesses), in_place, permits=self.permits)
        effects = self.refine(op, arch, effects) if self.refine else effects
        # What an attribute that the definition does not know asks for is anyone's guess.
        return effects._replace(permits=effects.permits & Permit.RELOCATE, in_place=()) if op.attributes else effects


_RANK = {Role.WRITE: 0, Role.UPDATE: 0, Role.ATOMIC: 0, Role.READ: 1, Role.SCRATCH: 2}


class Layout:
    """Where the declared operands are among an op's values."""

    def __init__(self, operands: Sequence[Operand], sizes: tuple[int, ...] | None) -> None:
        self.segments = SegmentsAttr(sizes or ())
        self.slices: dict[str, slice] = {}
        self.declared: list[Operand] = []
        """The declaration of each value."""
        for operand, size in zip(operands, sizes or [1] * len(operands), strict=True):
            self.slices[operand.name] = slice(len(self.declared), len(self.declared) + size)
            self.declared += [operand] * size
        self.index = {name: where.start for name, where in self.slices.items() if where.stop > where.start}
        touched = [(index, (o.role, o.may, o.must)) for index, o in enumerate(self.declared) if o.role]
        self.touched = sorted(touched, key=lambda each: _RANK[each[1][0]])
        """The values with a role, destinations first."""
        self.touched_but_scratch = [each for each in self.touched if each[1][0] is not Role.SCRATCH]


@dataclass
class _Layouts(dict[tuple[int, ...] | None, Layout]):
    """By the number of values of each operand; None stands for one each."""

    operands: Sequence[Operand]

    def __missing__(self, sizes: tuple[int, ...] | None) -> Layout:
        return self.setdefault(sizes, Layout(self.operands, sizes))


OPS: dict[str, type[PtoOp]] = {}
"""Every op by its full name."""


@lru_cache(maxsize=1024)
def _accessor(name: str, variadic: bool, index: int | None) -> property:
    """`index` is the operand's place, if every op of its kind has it there."""
    if index is not None:
        return property(lambda op: _item(operands_of(op), index))
    return property(methodcaller("group" if variadic else "operand", name))


class PtoOp(Operation, metaclass=PlainMeta):
    """An op of the dialect. Each declared operand is an attribute: a value, None, or a tuple for a list."""

    definition: ClassVar[Definition]
    __hash__ = object.__hash__  # by identity, as xDSL's is, but without running Python code

    def __init_subclass__(cls) -> None:
        if definition := cls.__dict__.get("definition"):
            cls.name = f"pto.{definition.mnemonic}"
            fixed = True
            for index, operand in enumerate(definition.operands):
                fixed = fixed and not (operand.optional or operand.variadic)
                setattr(cls, operand.name, _accessor(operand.name, operand.variadic, index if fixed else None))
            OPS[cls.name] = cls

    def __init__(self, result_types: Sequence[Attribute] = (), /, **named: Any) -> None:
        """Takes operands and attributes by name, the latter as Python values; None leaves one out."""
        definition = self.definition
        groups: dict[str, Sequence[SSAValue]] = {}
        for operand in definition.operands:
            value = named.pop(operand.name, None)
            if value is None and not operand.optional and not operand.variadic:
                raise TypeError(f"{self.name} needs the operand '{operand.name}'")
            groups[operand.name] = () if value is None else tuple(value) if operand.variadic else (value,)
        properties: dict[str, Attribute] = {}
        for name, value in named.items():
            if (option := definition.option_named.get(name)) is None:
                raise TypeError(f"{self.name} has no operand or attribute '{name}'")
            if value is not None:
                properties[option.name] = option.attribute(value)
        result_types = result_types or self.inferred_types(groups, properties)
        self.fill(groups.values(), result_types, properties, {}, [Region() for _ in range(definition.regions)])

    def fill(
        self,
        groups: Collection[Sequence[SSAValue]],
        result_types: Sequence[Attribute],
        properties: dict[str, Attribute],
        attributes: dict[str, Attribute],
        regions: Sequence[Region],
    ) -> Self:
        """`groups` has the values of each declared operand."""
        if self.definition.segmented:
            properties[SEGMENTS] = self.definition.layouts[tuple(map(len, groups))].segments
        initialise(self, chain.from_iterable(groups), result_types, properties, attributes)
        for region in regions:
            self.add_region(region)
        return self

    @classmethod
    def build(cls, result_types: Sequence[Attribute] = (), /, **named: Any) -> Self:
        """The general constructor, for any op class."""
        op = cls.__new__(cls)
        PtoOp.__init__(op, result_types, **named)
        return op

    @classmethod
    def inferred_types(
        cls, groups: Mapping[str, Sequence[SSAValue]], properties: Mapping[str, Attribute]
    ) -> Sequence[Attribute]:
        if cls.definition.infer:
            return cls.definition.infer(groups, properties)
        return [result for result in cls.definition.results if isinstance(result, Attribute)]

    @property
    def layout(self) -> Layout:
        segments: Any = self.properties.get(SEGMENTS)
        return self.definition.layouts[None if segments is None else segments.data]

    @property
    def result(self) -> SSAValue[Any]:
        return _item(self.results, 0)

    def operand(self, name: str) -> Any:
        """The value, or the first of a list; None if it is absent or the op has no such operand."""
        segments: Any = self.properties.get(SEGMENTS)  # `layout`, spelt out since nothing is called more often
        index = self.definition.layouts[None if segments is None else segments.data].index.get(name)
        return None if index is None else _item(operands_of(self), index)

    def group(self, name: str) -> tuple[SSAValue, ...]:
        return _items(operands_of(self), self.layout.slices[name])

    def type_of(self, name: str) -> Any:
        """The type of an operand, or of `result`; None if it is absent."""
        value = self.results[0] if name == "result" else self.operand(name)
        return None if value is None else value.type

    def set_operand(self, name: str, value: SSAValue | None) -> None:
        """Replaces an operand, or adds or removes an optional one."""
        groups = {operand.name: self.group(operand.name) for operand in self.definition.operands}
        groups[name] = () if value is None else (value,)
        self.operands = [value for group in groups.values() for value in group]
        if self.definition.segmented:
            self.properties[SEGMENTS] = self.definition.layouts[tuple(map(len, groups.values()))].segments

    def option(self, name: str) -> Any:
        """An attribute as a Python value, or its default."""
        attribute = self.properties.get(name)
        return self.definition.option_named[name].default if attribute is None else python_value(attribute)

    def set_option(self, name: str, value: Any) -> None:
        self.properties[name] = self.definition.option_named[name].attribute(value)


def _defining_module() -> str:
    """The nearest caller outside the helpers that define ops, found as `namedtuple` finds its own."""
    frame: Any = sys._getframe()
    while frame.f_globals["__name__"] in (__name__, f"{__package__}.families", f"{__package__}.ops.vector_effects"):
        frame = frame.f_back
    return str(frame.f_globals["__name__"])


def define(mnemonic: str, summary: str, signature: str = "", base: type[PtoOp] = PtoOp, **fields: Any) -> type[PtoOp]:
    """Defines an op that needs no class of its own."""
    title = "".join(part.capitalize() for part in mnemonic.replace(".", "_").split("_"))
    members = {"definition": Definition(mnemonic, summary, signature, **fields), "__doc__": summary}
    return cast(type[PtoOp], PlainMeta(f"{title}Op", (base,), members | {"__module__": _defining_module()}))
