"""Tries the passes of -O2 on copies of each function, with a few settings, and notes which are fastest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ptopass.analysis.program import Program, cores_of
from ptopass.diagnostics import CompileError
from ptopass.dialects import pto
from ptopass.passes.clean_up_tiles import CleanUpTiles
from ptopass.passes.editing import copy_of
from ptopass.passes.guard_aliases import GuardAliases
from ptopass.passes.hoist_tiles import HoistTiles
from ptopass.passes.multi_buffer import MultiBuffer
from ptopass.passes.optimize.base import AS_WRITTEN, SETTINGS, SHORT_OF_MEMORY, FunctionAnalyses, Setting, obstacle_in
from ptopass.passes.optimize.pricing import price
from ptopass.passes.optimize.report import Outcome
from ptopass.passes.plan_memory import plan_memory
from ptopass.passes.rename_tiles import RenameTiles
from ptopass.passes.schedule_ops import ScheduleOps
from ptopass.passes.unroll_loops import UnrollLoops, unroll_factors
from ptopass.passes.work_in_place import WorkInPlace

PASSES = (
    GuardAliases(),
    UnrollLoops(),
    RenameTiles(),
    CleanUpTiles(),
    HoistTiles(),
    WorkInPlace(),
    ScheduleOps(),
    MultiBuffer(),
)

_THOROUGH_INSTRUCTIONS = 600
"""Of a function with more ops than this that touch memory, just one new version is made."""

_LEAST_GAIN = 1.005
_MOST_LOSS = 0.99
"""A version must win on the whole, and may not lose in either case of the cost model."""


@dataclass(frozen=True)
class Tune(ModulePass):
    """Choose for each function the settings of -O2 that the cost model likes best."""

    name = "tune"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in pto.functions_of(op):
            tune(function)


class Version(NamedTuple):
    function: func.FuncOp
    """A copy that has been through all the passes, and is placed."""
    cycles: tuple[float, ...]
    changes: Counter[str]


def tune(function: func.FuncOp) -> tuple[Outcome, Version | None]:
    """The function must be placed."""
    name, best = function.sym_name.data, None
    for attribute in (AS_WRITTEN, SETTINGS):
        function.attributes.pop(attribute, None)
    outcome = Outcome(name, why_not=obstacle_in(function))
    if not outcome.why_not:
        programs = [Program(function, core, as_written=False) for core in cores_of(function)]
        versions, before = list(_versions(function, programs)), _cycles(programs)
        best = min(
            (each for each in versions if _wins(before, each.cycles)), key=lambda each: prod(each.cycles), default=None
        )
        why_not = (
            "no other schedule is faster in the cost model"
            if versions
            else "its tiles fit in memory in no other way that was tried"
        )
        outcome = Outcome(name, dict(best.changes), before, best.cycles) if best else Outcome(name, why_not=why_not)
    if best:
        function.attributes[SETTINGS] = best.function.attributes[SETTINGS]
    else:
        function.attributes[AS_WRITTEN] = StringAttr(outcome.why_not)
    return outcome, best


def _wins(before: tuple[float, ...], after: tuple[float, ...]) -> bool:
    gains = [old / new for old, new in zip(before, after, strict=True)]
    return min(gains) >= _MOST_LOSS and prod(gains) >= _LEAST_GAIN ** len(gains)


def _versions(function: func.FuncOp, programs: list[Program]) -> Iterator[Version]:
    """Roomy first; the frugal ways are tried only if memory was short."""
    thorough = sum(len(program.instructions) for program in programs) <= _THOROUGH_INSTRUCTIONS
    for unroll in (Setting(0), *[Setting.UNROLL] * (thorough and any(map(unroll_factors, programs)))):
        found = False
        for thrift in (Setting.SPEND, Setting.SPEND | Setting.FRUGAL, Setting.FRUGAL):
            if found and not (thrift & Setting.SPEND and thorough):
                break
            if version := _version(function, unroll | thrift):
                found = True
                yield version
                if not version.changes.pop(SHORT_OF_MEMORY, 0):
                    break


def _version(function: func.FuncOp, settings: Setting) -> Version | None:
    assert function.parent is not None
    # In the module, the copy finds its chip and its peers.
    function.parent.insert_op_after(copy := copy_of(function, {}), function)
    try:
        settings.put_on(copy)
        (analyses := FunctionAnalyses(copy)).run(PASSES)
        plan_memory(copy, may_exceed=False)
        return Version(
            copy, _cycles([Program(copy, core, as_written=False) for core in cores_of(copy)]), analyses.changes
        )
    except CompileError:
        return None
    finally:
        function.parent.detach_op(copy)


def _cycles(programs: list[Program]) -> tuple[float, ...]:
    """Of the slower core."""
    return tuple(map(max, zip(*map(price, programs), strict=True)))
