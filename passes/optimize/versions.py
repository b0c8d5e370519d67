"""Runs the passes of -O2 on copies of a function, once for each of the settings that could matter to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from ptopass.analysis.program import Program
from ptopass.diagnostics import CompileError
from ptopass.dialects import pto
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.passes.clean_up_tiles import CleanUpTiles
from ptopass.passes.editing import copy_of, extend
from ptopass.passes.guard_arguments import GuardArguments
from ptopass.passes.hoist_tiles import HoistTiles
from ptopass.passes.merge_transfers import MergeTransfers
from ptopass.passes.multi_buffer import MultiBuffer
from ptopass.passes.optimize.base import (
    Edit,
    FunctionAnalyses,
    Setting,
)
from ptopass.passes.optimize.pricing import planned, price
from ptopass.passes.optimize.search import Search, Version
from ptopass.passes.pipeline_loops import PipelineLoops
from ptopass.passes.plan_memory import plan_memory
from ptopass.passes.rename_tiles import RenameTiles
from ptopass.passes.schedule_ops import ScheduleOps
from ptopass.passes.sink_prefetches import SinkPrefetches
from ptopass.passes.split_branches import SplitBranches
from ptopass.passes.strip_sync import StripSync
from ptopass.passes.unroll_loops import UnrollLoops
from ptopass.passes.work_in_place import WorkInPlace

PASSES = (
    GuardArguments(),
    StripSync(),
    RenameTiles(),
    SinkPrefetches(),
    UnrollLoops(),
    CleanUpTiles(),
    HoistTiles(),
    SplitBranches(),
    PipelineLoops(),
    MergeTransfers(),
    WorkInPlace(),
    ScheduleOps(),
    MultiBuffer(),
)

_UNSET = 4
"""The first passes have no settings, so they run once."""


class Versions:
    """What the first pass keeps as written is set aside while they are made."""

    def __init__(self, function: func.FuncOp, is_open: bool) -> None:
        self.others: list[Version] = []
        if is_open:
            with _beside(function, copy_of(function, {})) as renamed:
                analyses = self._prepared(renamed)
                search = Search(analyses, self._made)
                self._changes = analyses.changes.copy()
                self.others = search.run()

    def completed(self, version: Version) -> Version:
        assert version.function is not None
        values = {old: version.values[new] for old, new in self._in_spare.items() if new in version.values}
        for arm, ops in zip(arms_as_written(version.function), self._aside, strict=True):
            extend(arm, [copy_of(op, values) for op in ops] if values else ops)
        return version

    def _prepared(self, function: func.FuncOp) -> FunctionAnalyses:
        """Runs the passes that have no settings. The first version goes on from there, and the others from a spare."""
        analyses = FunctionAnalyses(function)
        self._unused: FunctionAnalyses | None = analyses
        analyses.run(PASSES[:1])
        self._aside = [[arm.detach_op(op) for op in list(arm.ops)] for arm in arms_as_written(function)]
        analyses.run(PASSES[1:_UNSET])
        self._function, self._in_spare = function, dict[SSAValue, SSAValue]()
        self._spare = copy_of(function, self._in_spare)
        return analyses

    def _made(self, settings: Setting) -> Version | None:
        values: dict[SSAValue, SSAValue] = {}
        analyses, self._unused = self._unused, None
        if analyses:
            return _finished(analyses, settings, values)
        with _beside(self._function, copy_of(self._spare, values)) as copy:
            return _finished(FunctionAnalyses(copy, self._changes), settings, values)


def _finished(analyses: FunctionAnalyses, settings: Setting, values: dict[SSAValue, SSAValue]) -> Version | None:
    """None if its tiles do not fit."""
    settings.put_on(analyses.function)
    try:
        analyses.run(PASSES[_UNSET:])
        plan_memory(analyses.function, may_exceed=False, programs=analyses.programs)
    except CompileError:
        return None
    for each in analyses.cores[:1]:
        each.changed("", edit=Edit.ADDRESSES)
    return version_of(analyses.function, analyses.programs, analyses.changes, values)


def version_of(
    function: func.FuncOp | None, programs: list[Program], changes: Counter[str], values: dict[SSAValue, SSAValue]
) -> Version:
    plans = list(map(planned, programs))
    return Version(function, plans, price(plans), changes, values)


@contextmanager
def _beside(function: func.FuncOp, copy: func.FuncOp) -> Iterator[func.FuncOp]:
    """For the time being the copy is in the module, where it finds its chip and its peers."""
    module = function.parent
    assert module is not None
    module.insert_op_after(copy, function)
    try:
        yield copy
    finally:
        module.detach_op(copy)


def arms_as_written(function: func.FuncOp) -> list[Block]:
    return [op.regions[0].block for op in pto.ops_in(function) if op.regions and SAME_TENSORS in op.attributes]
