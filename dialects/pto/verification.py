"""Checks an op of the dialect against its definition."""

from collections.abc import Hashable, Iterator
from functools import cache
from typing import Any

from xdsl.ir import Attribute, SSAValue

from ptopass.diagnostics import CompileError, error_at, listed, suggestion
from ptopass.dialects.pto.attributes import EnumAttr, VerbatimAttr
from ptopass.dialects.pto.definition import SEGMENTS, Definition, Kind, PtoOp, Rule
from ptopass.dialects.pto.ops.fifo import ImportBufferOp, InitializePipeOp, ReserveBufferOp, SetQuantOp, TransferOp
from ptopass.dialects.pto.ops.sync import FlagOp
from ptopass.dialects.pto.queries import name_of
from ptopass.dialects.pto.rules import Subject
from ptopass.dialects.pto.tiles import MultiTileType, TileType
from ptopass.dialects.pto.types import MemoryType, PointerType, ViewType, type_text
from ptopass.dialects.pto.views import MAX_RANK
from ptopass.dialects.xdsl_internals import operands_of, value_type
from ptopass.target import Arch, Core, Pipe, has_flag, pipes_of

_OF_PTOAS_PLANNER = {
    "pto.multi_buffer_addrs": "give the first slot's address as 'addr', at level3",
    "pto.multi_buffer": "declare the slots with pto.alloc_multi_tile, or use -O2",
}
_ON_FIFOS = (TransferOp, InitializePipeOp, SetQuantOp)
_FIXPIPE_SETTINGS = ("stphase", "atomictype", "subblockid", "cliprelumode", "ischannelsplit", "channelsplit")
_KINDS = {int: "an integer", bool: "true or false", str: "a string", tuple: "a list of integers"}


@cache
def rules_of(definition: Definition) -> tuple[list[Rule], list[Rule]]:
    """All its rules, and the contextual ones."""
    rules = definition.rules()
    return rules, [rule for rule in rules if rule.contextual]


class OpChecker:
    """Kernels repeat themselves, so an op like one that passed is put only to the contextual rules."""

    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self.has_fifos = False
        self._passed: set[Hashable] = set()

    def check(self, op: PtoOp, core: Core | None) -> None:
        every, contextual = rules_of(op.definition)
        types = [id(value_type(value)) for value in operands_of(op) + op.results]
        key = (op.name, core, len(op.results), *types, *op.properties.items(), *op.attributes)
        is_new = key not in self._passed
        if is_new and (fault := next(_malformations(op), None)):
            raise error_at(op, f"{op.name} {fault}")
        if rules := every if is_new else contextual:
            subject = Subject(op, self.arch)
            for rule in rules:
                if fault := rule.check(subject):
                    raise _fault(op, fault)
        if is_new:
            self._check_core(op, core)
            self._passed.add(key)

    def _check_core(self, op: PtoOp, core: Core | None) -> None:
        wanted, pipe = op.definition.core, op.definition.pipe
        if wanted is not None and wanted is not core:
            raise error_at(op, f"{op.name} must be inside a {wanted} kernel or section")
        if core is None and isinstance(op, TransferOp):
            raise error_at(op, f"{op.name} must be inside a cube or vector kernel or section")
        if isinstance(op, TransferOp | InitializePipeOp | ReserveBufferOp | ImportBufferOp):
            self.has_fifos = True
            return
        if core is None:
            return
        if isinstance(op, FlagOp) and not has_flag(core, op.source, op.sink):
            raise error_at(op, f"the {core} core has no flag from PIPE_{op.source.name} to PIPE_{op.sink.name}")
        pipe = pipe(op, self.arch) if callable(pipe) else pipe
        if pipe is not None and pipe not in pipes_of(core):
            other = Core.CUBE if pipe in pipes_of(Core.CUBE) else Core.VECTOR
            message = f"{op.name} runs on PIPE_{Pipe(pipe).name}, which the {core} core lacks"
            raise error_at(op, message, [f"move it to a {other} kernel or section"])


def _fault(op: PtoOp, fault: str) -> CompileError:
    named = zip(op.layout.declared, op.operands, strict=True)
    notes = [f"{operand.name} is {_describe(value)}" for operand, value in named if isinstance(value.type, MemoryType)]
    return error_at(op, f"{op.name} {fault}", notes[:8])


def _describe(value: SSAValue[Any]) -> str:
    type, name = value.type, f"%{name_of(value)}, " if name_of(value) else ""
    if not isinstance(type, TileType):
        return f"{name}a {type}"
    valid = "x".join("?" if extent is None else str(extent) for extent in (type.valid_rows, type.valid_cols))
    return f"{name}a {type.rows}x{type.cols} {type.dtype} tile in {type.space} ({type.layout}, valid {valid})"


def _malformations(op: PtoOp) -> Iterator[str]:
    definition = op.definition
    sizes = (
        getattr(op.properties.get(SEGMENTS), "data", None) if definition.segmented else [1] * len(definition.operands)
    )
    if sizes is None or len(sizes) != len(definition.operands) or sum(sizes) != len(op.operands):
        yield f"takes the operands {listed([operand.name for operand in definition.operands] or ['none'], 'and')}"
    for operand, value in zip(op.layout.declared, op.operands, strict=True):
        if not operand.kind.accepts(value.type):
            yield f"needs {operand.name} to be {operand.kind.value}, not {type_text(value.type)}"
    if len(op.results) != len(definition.results):
        yield f"has {len(definition.results)} results, not {len(op.results)}"
    for expected, result in zip(definition.results, op.results, strict=True):
        if wanted := _unmet(expected, result.type):
            yield f"gives {wanted}, not {type_text(result.type)}"
    for value in (*op.operands, *op.results):
        yield from _type_faults(value.type)
    yield from _attribute_faults(op)
    if len(op.regions) != definition.regions or any(len(region.blocks) != 1 for region in op.regions):
        yield f"needs {definition.regions} regions of one block"


def _unmet(expected: Attribute | type[Attribute] | Kind, given: Attribute) -> str:
    if isinstance(expected, Kind):
        return "" if expected.accepts(given) else expected.value
    if isinstance(expected, type):
        return "" if isinstance(given, expected) else f"a !{expected.name}"
    return "" if expected == given else type_text(expected)


def _type_faults(type: Attribute) -> Iterator[str]:
    tile = type.tile if isinstance(type, MultiTileType) else type
    if isinstance(tile, TileType) and ((tile.valid_rows or 0) > tile.rows or (tile.valid_cols or 0) > tile.cols):
        yield f"has a {tile.rows}x{tile.cols} tile whose valid shape is larger than that"
    if isinstance(type, ViewType) and not (0 < len(type.shape) <= MAX_RANK and 0 not in type.shape):
        yield f"needs views of 1 to {MAX_RANK} dimensions, each of a positive extent, not {type}"
    if isinstance(tile, MemoryType) and tile.dtype in ("i1", "index", "f64") and not isinstance(tile, PointerType):
        yield f"cannot have elements of the type {tile.dtype}"


def _attribute_faults(op: PtoOp) -> Iterator[str]:
    options = op.definition.options
    for option in options:
        given = op.properties.get(option.name)
        if given is None and option.required:
            yield f"needs the attribute '{option.name}'"
        if given is not None and not option.accepts(given):
            kind = _KINDS.get(option.kind) or ("an @name" if option.name == "peer_func" else f"a #{option.kind.name}")
            yield f"needs '{option.name}' to be {kind}"
    for name, attribute in op.attributes.items():
        if name in _OF_PTOAS_PLANNER:
            yield f"cannot have '{name}', which belongs to ptoas's planner; {_OF_PTOAS_PLANNER[name]}"
        # Other attributes are kept and ignored, unless they look meant to change what the op does.
        near = "" if "." in name else suggestion(name, op.definition.option_named, cutoff=0.8)
        of_dialect = isinstance(attribute, EnumAttr) or (
            isinstance(attribute, VerbatimAttr) and attribute.data.startswith(("#pto.", "#pto<"))
        )
        # Ignored on a FIFO, what one of these asks of the fixpipe would not happen.
        of_fixpipe = isinstance(op, _ON_FIFOS) and name.replace("_", "").lower() in _FIXPIPE_SETTINGS
        if near or of_fixpipe or (of_dialect and "." not in name and name != "layout"):
            yield f"has no attribute '{name[:80]}'{near}"
