"""Tries the passes of -O2 on copies of each function, with a few settings, and notes which are fastest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ptopass.analysis.peers import EARLY_TRANSFERS
from ptopass.analysis.program import Program, cores_of
from ptopass.diagnostics import CompileError
from ptopass.dialects import pto
from ptopass.dialects.pto.queries import SAME_TENSORS
from ptopass.passes.check_sync import has_own_sync
from ptopass.passes.clean_up_tiles import CleanUpTiles
from ptopass.passes.editing import copy_of
from ptopass.passes.guard_arguments import GuardArguments
from ptopass.passes.hoist_tiles import HoistTiles
from ptopass.passes.merge_transfers import MergeTransfers
from ptopass.passes.multi_buffer import MultiBuffer
from ptopass.passes.optimize.base import (
    AS_WRITTEN,
    SETTINGS,
    SHORT_OF_MEMORY,
    Edit,
    FunctionAnalyses,
    Setting,
    obstacle_in,
)
from ptopass.passes.optimize.pricing import price
from ptopass.passes.optimize.report import Outcome
from ptopass.passes.pair_cores import skewed_loops
from ptopass.passes.pipeline_loops import PipelineLoops, may_stall
from ptopass.passes.plan_memory import plan_memory
from ptopass.passes.rename_tiles import RenameTiles
from ptopass.passes.schedule_ops import ScheduleOps
from ptopass.passes.split_branches import SplitBranches, has_guarded_loads
from ptopass.passes.strip_sync import StripSync, why_sync_stays
from ptopass.passes.unroll_loops import UnrollLoops, unroll_factors
from ptopass.passes.work_in_place import WorkInPlace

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

_LEAST_GAIN = 1.005
_MOST_LOSS = 0.99
"""A version must win on the whole, and may not lose in either case of the cost model."""


@dataclass(frozen=True)
class Tune(ModulePass):
    """Choose for each function the settings of -O2 that the cost model likes best."""

    name = "tune"

    keep_sync: bool = False
    """Leave the functions that have sync of their own as written, because none will be inserted."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        tune(op, self.keep_sync)


def tune(module: ModuleOp, keep_sync: bool) -> dict[func.FuncOp, tuple[Outcome, func.FuncOp | None]]:
    """Notes on each placed function what is best for it. Also gives a copy that has been through the passes so."""
    found = {function: _tune(function, keep_sync) for function in pto.functions_of(module)}
    skewed = {function: loops for function in found if (loops := skewed_loops(function))}
    if not all(found[function][1] for function in skewed):
        # Neither end of a FIFO may change its order alone.
        for function, loops in skewed.items():
            for loop in loops:
                del loop.attributes[EARLY_TRANSFERS]
            found[function] = _tune(function, keep_sync)
    return found


def _tune(function: func.FuncOp, keep_sync: bool) -> tuple[Outcome, func.FuncOp | None]:
    for attribute in (AS_WRITTEN, SETTINGS):
        function.attributes.pop(attribute, None)
    name, best = function.sym_name.data, None
    outcome = Outcome(name, why_not=obstacle_in(function))
    if not outcome.why_not and has_own_sync(function):
        reasons = (why_sync_stays(Program(function, core)) for core in cores_of(function))
        outcome = Outcome(name, why_not="it has sync of its own" if keep_sync else next(filter(None, reasons), ""))
    if not outcome.why_not:
        with _copied(function, {}) as guarded:
            outcome, best = _Search(guarded).run()
    if best:
        function.attributes[SETTINGS] = best.attributes[SETTINGS]
    else:
        function.attributes[AS_WRITTEN] = StringAttr(outcome.why_not)
    return outcome, best


class _Version(NamedTuple):
    function: func.FuncOp
    values: dict[SSAValue, SSAValue]
    """What stands in it for those of the function that it was copied from."""
    cycles: tuple[float, ...]
    changes: Counter[str]


class _Search:
    """What the first pass keeps as written is set aside while versions are tried."""

    def __init__(self, function: func.FuncOp) -> None:
        self.function, analyses = function, FunctionAnalyses(function)
        programs = analyses.programs
        self.thorough = sum(len(program.instructions) for program in programs) <= _THOROUGH_INSTRUCTIONS
        self.loop_settings = [Setting(0)]
        tried: list[object] = [[{}] * len(programs)]
        for settings in (Setting.UNROLL, Setting.UNROLL | Setting.COMPACT) if self.thorough else ():
            if (factors := [unroll_factors(program, settings) for program in programs]) not in tried:
                tried.append(factors)
                self.loop_settings.append(settings)
        self.loop_settings += [Setting.UNROLL | Setting.SPLIT] * (
            self.thorough and any(map(has_guarded_loads, programs))
        )
        self.loop_settings += [Setting.PIPELINE] * (self.thorough and any(map(may_stall, programs)))
        self.is_skewed = bool(skewed_loops(function))
        self.changes, self.before = analyses.changes, _cycles(programs)
        analyses.run(PASSES[:_UNSET])
        self.as_written = [[arm.detach_op(op) for op in list(arm.ops)] for arm in _arms_as_written(function)]

    def run(self) -> tuple[Outcome, func.FuncOp | None]:
        name, versions = self.function.sym_name.data, list(self._versions())
        if not versions:
            return Outcome(name, why_not="its tiles fit in memory in no other way that was tried"), None
        if not (winners := list(filter(self._wins, versions))):
            return Outcome(name, why_not="no other schedule is faster in the cost model"), None
        best = min(winners, key=lambda version: prod(version.cycles))
        for arm, ops in zip(_arms_as_written(best.function), self.as_written, strict=True):
            arm.add_ops([copy_of(op, best.values) for op in ops])
        return Outcome(name, dict(best.changes), self.before, best.cycles), best.function

    def _wins(self, version: _Version) -> bool:
        gains = [old / new for old, new in zip(self.before, version.cycles, strict=True)]
        return self.is_skewed or (min(gains) >= _MOST_LOSS and prod(gains) >= _LEAST_GAIN ** len(gains))

    def _versions(self) -> Iterator[_Version]:
        """Roomy first; the frugal ways are tried only if memory was short."""
        for loops in self.loop_settings:
            found = False
            for thrift in (Setting.SPEND, Setting.SPEND | Setting.FRUGAL, Setting.FRUGAL):
                if found and not (thrift & Setting.SPEND and self.thorough):
                    break
                if version := self._version(loops | thrift):
                    found = True
                    yield version
                    if not version.changes.pop(SHORT_OF_MEMORY, 0):
                        break

    def _version(self, settings: Setting) -> _Version | None:
        values: dict[SSAValue, SSAValue] = {}
        with _copied(self.function, values) as copy:
            settings.put_on(copy)
            try:
                (analyses := FunctionAnalyses(copy, self.changes)).run(PASSES[_UNSET:])
                plan_memory(copy, may_exceed=False, programs=analyses.programs)
            except CompileError:
                return None
            for each in analyses.cores[:1]:
                each.changed("", edit=Edit.TILES)
            return _Version(copy, values, _cycles(analyses.programs), analyses.changes)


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


def _cycles(programs: list[Program]) -> tuple[float, ...]:
    """Of the slower core."""
    return tuple(map(max, zip(*map(price, programs), strict=True)))
