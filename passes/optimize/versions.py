"""Runs the passes of -O2 on copies of a function, once for each of the settings that could matter to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import inf, prod
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from ptopass.analysis.program import Loop, Program
from ptopass.diagnostics import CompileError
from ptopass.dialects import pto
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.passes.clean_up_tiles import CleanUpTiles
from ptopass.passes.editing import copy_of, extend
from ptopass.passes.guard_arguments import GuardArguments, Tests, guard, tests_for
from ptopass.passes.hoist_tiles import HoistTiles
from ptopass.passes.merge_transfers import MergeTransfers
from ptopass.passes.multi_buffer import MultiBuffer
from ptopass.passes.optimize.base import (
    Edit,
    FunctionAnalyses,
    Setting,
)
from ptopass.passes.optimize.pricing import Price, planned, price
from ptopass.passes.optimize.report import HeldBack
from ptopass.passes.pipeline_loops import PipelineLoops, can_pipeline
from ptopass.passes.plan_memory import plan_memory
from ptopass.passes.rename_tiles import RenameTiles
from ptopass.passes.schedule_ops import ScheduleOps
from ptopass.passes.split_branches import SplitBranches, has_guarded_loads
from ptopass.passes.strip_sync import StripSync
from ptopass.passes.sync.flags import Plan
from ptopass.passes.unroll_loops import UnrollLoops, unroll_factors, unrolled_length
from ptopass.passes.work_in_place import WorkInPlace
from ptopass.target import Core

PASSES = (
    GuardArguments(),
    StripSync(),
    RenameTiles(),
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

_UNSET = 3
"""The first passes have no settings, so they run once."""

_THOROUGH_INSTRUCTIONS = 600
"""Of a function with more ops than this that touch memory, just one new version is made."""


_LONG_INSTRUCTIONS = 96
"""Loops with branches that unroll to more ops than this do better when they are unrolled less, and split."""

_MOST_ISSUING = 0.5
"""An unrolled version that spends this share of its time on a busy chip in issuing ops may lose to a shorter one."""


class Version(NamedTuple):
    function: func.FuncOp | None
    """None for the function as written."""
    plans: list[Plan]
    """Each core's code, with its sync."""
    price: Price
    """On its own, with no wait for another function."""
    changes: Counter[str]
    values: dict[SSAValue, SSAValue]
    """What stands in it for those of the function that it was copied from."""


class Versions:
    """What the first pass keeps as written is set aside while they are made."""

    def __init__(self, function: func.FuncOp, is_open: bool) -> None:
        written = FunctionAnalyses(function)
        tests = [tests_for(each) for each in written.cores] if is_open else []
        self.as_written = _version(None, written, {})
        self.others: list[Version] = []
        self._is_short = sum(len(program.instructions) for program in written.programs) <= _THOROUGH_INSTRUCTIONS
        if is_open:
            with _beside(function, copy_of(function, {})) as renamed:
                self._search(self._prepared(renamed, tests))

    def completed(self, version: Version) -> Version:
        assert version.function is not None
        values = {old: version.values[new] for old, new in self._in_spare.items() if new in version.values}
        for arm, ops in zip(arms_as_written(version.function), self._aside, strict=True):
            extend(arm, [copy_of(op, values) for op in ops] if values else ops)
        return version

    def _prepared(self, function: func.FuncOp, tests: list[Tests]) -> FunctionAnalyses:
        """Runs the passes that have no settings. The first version goes on from there, and the others from a spare."""
        analyses = FunctionAnalyses(function)
        self._unused: FunctionAnalyses | None = analyses
        for each, own in zip(analyses.cores, tests, strict=True):
            guard(each, own)
        self._aside = [[arm.detach_op(op) for op in list(arm.ops)] for arm in arms_as_written(function)]
        analyses.run(PASSES[1:_UNSET])
        analyses.changes[HeldBack.LENGTH] = not self._is_short
        self._function, self._changes, self._in_spare = function, analyses.changes.copy(), dict[SSAValue, SSAValue]()
        self._spare = copy_of(function, self._in_spare)
        return analyses

    def _search(self, analyses: FunctionAnalyses) -> None:
        """Unrolling is tried first, since it seldom loses unless the ops are too many to fetch or to find room for."""
        if not self._is_short:
            return self._try(Setting(0))
        stalls = any(map(can_pipeline, analyses.cores))
        unrolling, compact = _ways_to_unroll(analyses.programs)
        for settings in unrolling:
            self._try(settings)
        best = min(self.others, key=lambda version: prod(version.price.cycles), default=None)
        is_long = best is not None and best.price.issuing > _MOST_ISSUING
        if not best or is_long or (best.changes[HeldBack.MEMORY] and self._works_in_vec()):
            self._try(Setting(0))
        if compact and (is_long or not best):
            self._try(compact)
        if stalls:
            self._try(Setting.PIPELINE)

    def _try(self, loops: Setting) -> None:
        """Roomy first; the frugal ways are tried only if memory was short."""
        found = False
        for thrift in (Setting.SPEND, Setting.SPEND | Setting.FRUGAL, Setting.FRUGAL):
            if found and not (thrift & Setting.SPEND and self._is_short and self._works_in_vec()):
                break
            if version := self._made(loops | thrift):
                found = True
                self.others.append(version)
                if not version.changes[HeldBack.MEMORY]:
                    break

    def _works_in_vec(self) -> bool:
        """Nothing else can be worked on in place."""
        return any(plan.program.core is Core.VECTOR for plan in self.as_written.plans)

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
        each.changed("", edit=Edit.TILES)
    return _version(analyses.function, analyses, values)


def _version(function: func.FuncOp | None, analyses: FunctionAnalyses, values: dict[SSAValue, SSAValue]) -> Version:
    plans = list(map(planned, analyses.programs))
    return Version(function, plans, price(plans), analyses.changes, values)


def _ways_to_unroll(programs: list[Program]) -> tuple[list[Setting], Setting | None]:
    """Those that differ from each other and from not unrolling; and the compact one apart."""
    ways = usual, split, compact = Setting.UNROLL, Setting.UNROLL | Setting.SPLIT, Setting.UNROLL | Setting.COMPACT
    factors = {way: dict[Loop, int]() for way in ways}
    for way, program in product(ways, programs):
        factors[way] |= unroll_factors(program, way)
    found = [split] * any(map(has_guarded_loads, factors[split]))
    longest = max(2 * unrolled_length(factors[split]), _LONG_INSTRUCTIONS) if found else inf
    if factors[usual] and unrolled_length(factors[usual]) <= longest:
        found.append(usual)
    return found, compact if factors[compact] not in ({}, factors[usual]) else None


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
