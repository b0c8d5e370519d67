"""Finds where a run breaks what the compiler had to take on trust: docs/limits.md lists it.

    pto.textract ins(%m, %row, %c0) outs(%l)        with %row = 8, is verified again as
    pto.textract ins(%m, %c8, %c0) outs(%l)         which is refused, since 8 is within a box

So a rule is written once, in the op's definition, for constants and for run-time values.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Operation, SSAValue

from ptopass.diagnostics import CompileError, error_at
from ptopass.dialects import pto
from ptopass.dialects.pto import PtoOp, TileType, ViewType, name_of
from ptopass.dialects.pto.bursts import bursts_of, dims_of
from ptopass.dialects.pto.definition import Kind
from ptopass.dialects.pto.extents import Dimension
from ptopass.dialects.pto.ops.memory import physical_type_of, valid_of
from ptopass.dialects.pto.rules import Subject
from ptopass.dialects.pto.values import VALUES, TileData
from ptopass.dialects.pto.values.gathering import unsigned
from ptopass.dialects.pto.values.memory import REPEAT_BYTES
from ptopass.dialects.pto.verification import rules_of
from ptopass.dialects.pto.views import extents_of, layout_of, root_of, spans_matrices, strides_of
from ptopass.execution.arrays import GlobalArray, Place
from ptopass.machine.frame import Frame
from ptopass.machine.handles import TileHandle, ViewHandle
from ptopass.machine.trace import Work
from ptopass.machine.wording import during, mnemonic
from ptopass.target import Pipe

_TRANSFERS = ("pto.tload", "pto.tstore")
_AXES = ("rows", "columns")


class BreachWatch:
    """Sees each op after it has run, and keeps its first breach."""

    def __init__(self) -> None:
        self.faults: dict[Operation, CompileError] = {}
        self._open: dict[Operation, list[SSAValue]] = {}
        self._verified: set[Hashable] = set()

    def __call__(self, frame: Frame, work: Work, data_of: Callable[[SSAValue], Any], place: Place) -> None:
        op: Any = work.op
        if (unknown := self._open.get(op)) is None:
            unknown = self._open[op] = _open_operands(op)
        if not (unknown or work.wild or op.name == "pto.tgather") or op in self.faults:
            return
        given = {value: _facts(frame.values[frame.slot(value)]) for value in unknown}
        fault = None
        if unknown and (key := (op, *given.values())) not in self._verified:
            self._verified.add(key)
            fault = _broken_rule(frame, op, given) or (op.name in _TRANSFERS and _beyond_tile(frame, op))
        if work.wild and op.name in _TRANSFERS:
            fault = fault or _beyond_tensor(frame, op)
        elif op.name == "pto.tgather" and op.indices:
            fault = fault or _gathers_own_result(*map(data_of, (op.src, op.dst, op.indices)))
        if fault:
            notes = [*_described(given), f"in {place.of(frame.run)}{during(work)}"]
            self.faults[op] = error_at(op, f"{mnemonic(op)} {fault}", notes)


def partial_overlaps(given: Mapping[str, Any], arrays: Mapping[str, GlobalArray]) -> Iterator[CompileError]:
    """The run keeps such arrays apart, as the compiler takes them to be; a device would not."""
    for first, second in combinations(sorted(given.keys() & arrays.keys()), 2):
        ours, theirs = arrays[first], arrays[second]
        is_written = ours.storage is not theirs.storage and (ours.stores or theirs.stores)
        if is_written and np.shares_memory(given[first], given[second]):
            yield CompileError(f"'{first}' and '{second}' overlap in part, and the kernel writes one")


def _open_operands(op: Operation) -> list[SSAValue]:
    """Those of which the op's rules know less than a run does.

    A product has none: it is compiled to be right for every valid shape. Nor has an op on one element,
    which the machine itself keeps within its tile.
    """
    if not (isinstance(op, PtoOp) and op.name in VALUES and rules_of(op.definition)[1]):
        return []
    if op.definition.pipe is Pipe.M or op.name in ("pto.tgetval", "pto.tsetval"):
        return []
    named = zip(op.layout.declared, op.operands, strict=True)
    return [value for operand, value in named if _is_open(value, operand.kind)]


def _is_open(value: SSAValue, kind: Kind) -> bool:
    if isinstance(value.type, TileType):
        return None in valid_of(value)
    if isinstance(value.type, ViewType):
        return None in (*extents_of(value), *strides_of(value)) and not layout_of(value).startswith("mx")
    return kind is Kind.INDEX and pto.constant_of(value) is None


def _facts(held: TileHandle | ViewHandle | int) -> Any:
    if isinstance(held, ViewHandle):
        return held.shape, tuple(stride // held.element_bytes for stride in held.strides)
    return (held.valid_rows, held.valid_cols) if isinstance(held, TileHandle) else held


def _described(given: dict[SSAValue, Any]) -> Iterator[str]:
    for value, facts in given.items():
        if isinstance(value.type, ViewType):
            yield f"%{name_of(value)} has the shape {list(facts[0])} and the strides {list(facts[1])}"
        elif isinstance(value.type, TileType):
            yield f"%{name_of(value)} has the valid shape {facts[0]}x{facts[1]}"
        else:
            yield f"%{name_of(value)} is {facts}"


def _broken_rule(frame: Frame, op: Any, given: dict[SSAValue, Any]) -> str | None:
    """An op that has nothing to work on breaks none."""
    held = [frame.values[frame.slot(value)] for value in op.operands]
    extents = (
        _facts(it) if type(it) is TileHandle else it.shape for it in held if type(it) in (TileHandle, ViewHandle)
    )
    if any(extent <= 0 for each in extents for extent in each):
        return None
    made: list[Operation] = []
    constants = {value: _constant_like(value, facts, made) for value, facts in given.items()}
    if op.name == "pto.tload" and None in extents_of(op.src)[:-1]:
        # A5 compares the rows of a view and a tile only where both types state them (tload_common.hpp).
        constants[op.dst] = _constant_like(op.dst, _facts(frame.values[frame.slot(op.dst)]), made, is_open=True)
    stand_in = op.clone(constants)
    try:
        subject = Subject(stand_in, frame.arch)
        return next(filter(None, (rule.check(subject) for rule in rules_of(op.definition)[1])), None)
    finally:
        for each in (stand_in, *made):
            each.drop_all_references()


def _constant_like(value: SSAValue[Any], facts: Any, made: list[Operation], is_open: bool = False) -> SSAValue:
    """A value of the same type and layout, made from constants by ops that stand in no block.

    The type of a tile that `is_open` leaves the valid shape out.
    """

    def keep(op: Operation) -> SSAValue:
        made.append(op)
        return op.results[0]

    def constants(*numbers: int, type: Any = IndexType()) -> list[SSAValue]:  # noqa: B008
        return [keep(arith.ConstantOp(IntegerAttr(number, type, truncate_bits=True))) for number in numbers]

    if isinstance(type := value.type, ViewType):
        pointer = keep(pto.OPS["pto.inttoptr"].build([pto.PointerType(type.element)], input=constants(0)[0]))
        shape, strides = constants(*facts[0]), constants(*facts[1])
        return keep(
            pto.MakeTensorViewOp.build([type], ptr=pointer, shape=shape, strides=strides, layout=layout_of(value))
        )
    if not isinstance(type, TileType):
        return constants(facts, type=type)[0]
    (rows, cols), whole = constants(*facts), physical_type_of(value)
    is_whole = whole == type and not isinstance(value.owner, pto.SubviewOp)
    type = type.replace(valid_rows=None, valid_cols=None) if is_open else type
    if is_whole:
        return keep(pto.AllocTileOp(type, None, rows, cols))
    window = {"offsets": constants(0, 0), "sizes": (type.rows, type.cols), "valid_row": rows, "valid_col": cols}
    return keep(pto.SubviewOp.build([type], source=keep(pto.AllocTileOp(whole)), **window))


def _view_and_tile(op: Any) -> tuple[SSAValue, SSAValue]:
    return (op.src, op.dst) if op.name == "pto.tload" else (op.dst, op.src)


def _beyond_tile(frame: Frame, op: PtoOp) -> str | None:
    """A view of a constant extent is cut to the tile's valid one, and any other is trusted to fit."""
    view, tile = _view_and_tile(op)
    window = bursts_of(view, tile, frame.arch, op.name == "pto.tload").window
    shape, valid = frame.values[frame.slot(view)].shape, _facts(frame.values[frame.slot(tile)])
    for axis, size in enumerate((window.rows, window.cols) if window and min(valid) > 0 else ()):
        moved = shape[-1] if axis else prod(shape[:-1])
        if size == Dimension(view, axis) and moved > valid[axis]:
            return f"moves all {moved} {_AXES[axis]} of its view, but %{name_of(tile)} has {valid[axis]} valid"
    return None


def _beyond_tensor(frame: Frame, op: PtoOp) -> str | None:
    """Only the part of a window that is moved counts."""
    view, tile = _view_and_tile(op)
    sizes, valid = [*frame.values[frame.slot(view)].shape], _facts(frame.values[frame.slot(tile)])
    if prod(sizes) != prod(valid):
        for dims, count in zip(dims_of(view, tile, frame.arch, op.name == "pto.tload"), valid, strict=True):
            for dim in reversed(dims):
                sizes[dim], count = min(sizes[dim], count), -(-count // max(sizes[dim], 1))
    tensor, starts = root_of(view), [0] * len(sizes)
    while isinstance(window := view.owner, pto.PartitionViewOp):
        starts = [*map(sum, zip(starts, frame.getter(window.offsets)(frame.values), strict=False))]
        view = window.source
    whole = frame.values[frame.slot(tensor)]
    extents = whole.shape if min(*sizes, *valid) > 0 else ()
    for dim, (start, size, extent) in enumerate(zip(starts, sizes, extents, strict=False)):
        if start < 0 or (start + size > extent and not spans_matrices(dim, start, sizes, extents, whole.strides)):
            verb = "reads" if op.name == "pto.tload" else "writes"
            return f"{verb} [{start}, {start + size}) of dimension {dim} of %{name_of(tensor)}, which has {extent}"
    return None


def _gathers_own_result(src: TileData, dst: TileData, indices: TileData) -> str | None:
    """The call writes its result one repeat after another."""
    if dst.is_empty or not dst.shares_bytes_with(src):
        return None
    picked = unsigned(indices.read(dst.rows, dst.cols))
    their_row, their_byte = np.divmod(picked * src.size + (src.address - dst.address), dst.pitch)
    row, col = np.indices(picked.shape)
    in_earlier_repeat = (their_row == row) & (their_byte // REPEAT_BYTES < col * dst.size // REPEAT_BYTES)
    stale = (their_row >= 0) & (their_byte < dst.cols * dst.size) & ((their_row < row) | in_earlier_repeat)
    return f"picks element {picked[stale][0]} of src after its result has overwritten it" if stale.any() else None
