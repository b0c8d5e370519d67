"""Runs the passes of -O2 on copies of a function, once for each of the settings that could matter to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from ptopass.analysis.program import Program
from ptopass.diagnostics import CompileError
from ptopass.dialects import pto
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.passes.clean_up_tiles import CleanUpTiles
from ptopass.passes.editing import copy_of
from ptopass.passes.guard_arguments import GuardArguments
from ptopass.passes.hoist_tiles import HoistTiles
from ptopass.passes.merge_transfers import MergeTransfers
from ptopass.passes.multi_buffer import MultiBuffer
from ptopass.passes.optimize.base import (
    Edit,
    FunctionAnalyses,
    Setting,
)
from ptopass.passes.optimize.pricing import planned
from ptopass.passes.optimize.report import HeldBack
from ptopass.passes.pipeline_loops import PipelineLoops, may_stall
from ptopass.passes.plan_memory import plan_memory
from ptopass.passes.rename_tiles import RenameTiles
from ptopass.passes.schedule_ops import ScheduleOps
from ptopass.passes.split_branches import SplitBranches, has_guarded_loads
from ptopass.passes.strip_sync import StripSync
from ptopass.passes.sync.flags import Plan
from ptopass.passes.unroll_loops import UnrollLoops, unroll_factors
from ptopass.passes.work_in_place import WorkInPlace
from ptopass.target import Core

PASSES = (
    GuardArguments(),
    StripSync(),
    UnrollLoops(),
    RenameTiles(),
    CleanUpTiles(),
    HoistTiles(),
    SplitBranches(),
    PipelineLoops(),
    MergeTransfers(),
    WorkInPlace(),
    ScheduleOps(),
    MultiBuffer(),
)

_UNSET = 2
"""The first passes have no settings, so they run once."""

_THOROUGH_INSTRUCTIONS = 600
"""Of a function with more ops than this that touch memory, just one new version is made."""


class Version(NamedTuple):
    function: func.FuncOp | None
    """None for the function as written."""
    plans: list[Plan]
    """Each core's code, with its sync."""
    changes: Counter[str]
    values: dict[SSAValue, SSAValue]
    """What stands in it for those of the function that it was copied from."""


class Versions:
    """What the first pass keeps as written is set aside while they are made."""

    def __init__(self, function: func.FuncOp, is_open: bool) -> None:
        self.as_written = Version(None, list(map(planned, FunctionAnalyses(function).programs)), Counter(), {})
        self.others: list[Version] = []
        if is_open:
            with _copied(function, {}) as self._guarded:
                analyses = FunctionAnalyses(self._guarded)
                analyses.run(PASSES[:_UNSET])
                self._changes, programs = analyses.changes, [plan.program for plan in self.as_written.plans]
                self._is_short = sum(len(program.instructions) for program in programs) <= _THOROUGH_INSTRUCTIONS
                self._changes[HeldBack.LENGTH] = not self._is_short
                self._aside = [[arm.detach_op(op) for op in list(arm.ops)] for arm in _arms_as_written(self._guarded)]
                for loops in _loop_settings(programs) if self._is_short else [Setting(0)]:
                    self.others += self._thrifts(loops)

    def completed(self, version: Version) -> func.FuncOp:
        assert version.function is not None
        for arm, ops in zip(_arms_as_written(version.function), self._aside, strict=True):
            arm.add_ops([copy_of(op, version.values) for op in ops])
        return version.function

    def _thrifts(self, loops: Setting) -> Iterator[Version]:
        """Roomy first; the frugal ways are tried only if memory was short."""
        found = False
        for thrift in (Setting.SPEND, Setting.SPEND | Setting.FRUGAL, Setting.FRUGAL):
            if found and not (thrift & Setting.SPEND and self._is_short and self._works_in_vec()):
                break
            if version := self._made(loops | thrift):
                found = True
                yield version
                if not version.changes[HeldBack.MEMORY]:
                    break

    def _works_in_vec(self) -> bool:
        """Nothing else can be worked on in place."""
        return any(plan.program.core is Core.VECTOR for plan in self.as_written.plans)

    def _made(self, settings: Setting) -> Version | None:
        values: dict[SSAValue, SSAValue] = {}
        with _copied(self._guarded, values) as copy:
            settings.put_on(copy)
            try:
                (analyses := FunctionAnalyses(copy, self._changes)).run(PASSES[_UNSET:])
                plan_memory(copy, may_exceed=False, programs=analyses.programs)
            except CompileError:
                return None
            for each in analyses.cores[:1]:
                each.changed("", edit=Edit.TILES)
            return Version(copy, list(map(planned, analyses.programs)), analyses.changes, values)


def _loop_settings(programs: list[Program]) -> Iterator[Setting]:
    yield Setting(0)
    tried: list[object] = [[{}] * len(programs)]
    for settings in (Setting.UNROLL, Setting.UNROLL | Setting.COMPACT):
        if (factors := [unroll_factors(program, settings) for program in programs]) not in tried:
            tried.append(factors)
            yield settings
    settings = Setting.UNROLL | Setting.SPLIT
    if any(has_guarded_loads(loop) for program in programs for loop in unroll_factors(program, settings)):
        yield settings
    if any(map(may_stall, programs)):
        yield Setting.PIPELINE


@contextmanager
def _copied(function: func.FuncOp, values: dict[SSAValue, SSAValue]) -> Iterator[func.FuncOp]:
    """For the time being the copy is in the module, where it finds its chip and its peers."""
    module = function.parent
    assert module is not None
    module.insert_op_after(copy := copy_of(function, values), function)
    try:
        yield copy
    finally:
        module.detach_op(copy)


def _arms_as_written(function: func.FuncOp) -> list[Block]:
    return [op.regions[0].block for op in pto.ops_in(function) if op.regions and SAME_TENSORS in op.attributes]
