"""Chooses among the versions of each function by their modelled cycles. The two ends of a FIFO are chosen together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import prod
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ptopass.analysis.peers import EARLY_TRANSFERS
from ptopass.analysis.program import Program, Programs, cores_of, roots_of
from ptopass.dialects import pto
from ptopass.dialects.pto.peers import connections_of
from ptopass.passes.check_sync import has_own_sync
from ptopass.passes.guard_arguments import overlaps_at_calls
from ptopass.passes.optimize.base import AS_WRITTEN, SETTINGS, obstacle_in
from ptopass.passes.optimize.pricing import Price, price, short_run
from ptopass.passes.optimize.report import HeldBack, Outcome
from ptopass.passes.optimize.search import Version
from ptopass.passes.optimize.versions import Versions, version_of
from ptopass.passes.pair_cores import skewed_loops
from ptopass.passes.strip_sync import why_sync_stays
from ptopass.passes.sync.flags import Plan

_LEAST_GAIN = 1.005
_MOST_LOSS = 0.99
"""A version must win on the whole, and may not lose in either case of the cost model."""
_SHORT_RUNS = ((1, 0.85), (3, 1.0))
"""Rings and hoisted loads take some setting up. A version must reach one of these speeds at that trip count."""


@dataclass(frozen=True)
class Tune(ModulePass):
    """Choose for each function the settings of -O2 that the cost model likes best."""

    name = "tune"

    keep_sync: bool = False
    """Leave the functions that have sync of their own as written, because none will be inserted."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        tune(op, self.keep_sync, Programs(op))


class Tuned(NamedTuple):
    outcome: Outcome
    best: Version | None = None
    """With a copy that has been through the passes, unless the function is left as written."""


def tune(module: ModuleOp, keep_sync: bool, programs: Programs) -> dict[func.FuncOp, Tuned]:
    """Notes on each placed function what is best for it."""
    found: dict[func.FuncOp, Tuned] = {}
    programs.drop_if_changed()
    for function in (functions := list(pto.functions_of(module))):
        for attribute in (AS_WRITTEN, SETTINGS):
            function.attributes.pop(attribute, None)
    overlaps = dict(overlaps_at_calls(functions))
    for group in _groups(module, functions):
        reasons = [_why_not(function, keep_sync) or overlaps.get(function.sym_name.data, "") for function in group]
        found.update(zip(group, _tune_together(group, reasons, programs), strict=True))
    for function, (outcome, best) in found.items():
        if best and best.function:
            function.attributes[SETTINGS] = best.function.attributes[SETTINGS]
        else:
            function.attributes[AS_WRITTEN] = StringAttr(outcome.why_not)
    return {function: found[function] for function in functions}


def _groups(module: ModuleOp, functions: list[func.FuncOp]) -> Iterator[list[func.FuncOp]]:
    """Two functions whose FIFOs lead only to each other go together."""
    peers: dict[func.FuncOp | None, set[func.FuncOp | None]] = {function: {function} for function in functions}
    for connection in connections_of(module) if len(functions) > 1 else ():
        ends = set(map(pto.function_of, connection.ends))
        for end in ends:
            peers[end] |= ends
    for function in functions:
        group = [each for each in functions if each in peers[function]] if len(peers[function]) == 2 else []
        if not group or peers[group[0]] != peers[group[1]]:
            yield [function]
        elif function is group[0]:
            yield group


def _why_not(function: func.FuncOp, keep_sync: bool) -> str:
    if (obstacle := obstacle_in(function)) or not has_own_sync(function):
        return obstacle
    reasons = (why_sync_stays(Program(function, core)) for core in cores_of(function))
    return "it has sync of its own" if keep_sync else next(filter(None, reasons), "")


def _tune_together(group: list[func.FuncOp], reasons: list[str], programs: Programs) -> list[Tuned]:
    def as_written(function: func.FuncOp) -> Version:
        trees = [programs.take(function, core, roots_of(function)[-1]) for core in cores_of(function)]
        return version_of(None, trees, Counter(), {})

    marks = {loop: loop.attributes[EARLY_TRANSFERS] for function in group for loop in skewed_loops(function)}
    written = [] if all(reasons) else list(map(as_written, group))
    skewed = _Choice(group, reasons, written) if marks and written else None
    for loop in marks:
        del loop.attributes[EARLY_TRANSFERS]
    if not written:
        return [Tuned(Outcome(each.sym_name.data, why_not=why)) for each, why in zip(group, reasons, strict=True)]
    choice = _Choice(group, reasons, written)
    if skewed and prod(skewed.after.cycles) < prod(choice.after.cycles):
        choice = skewed
        for loop, mark in marks.items():
            loop.attributes[EARLY_TRANSFERS] = mark
    return list(choice.results())


class _Choice:
    def __init__(self, group: list[func.FuncOp], reasons: list[str], as_written: list[Version]) -> None:
        self.group, self.reasons = group, reasons
        self.versions = [Versions(function, not reason) for function, reason in zip(group, reasons, strict=True)]
        self.chosen: Sequence[Version] = as_written
        self.before = self.after = _price(self.chosen)
        written = _plans(self.chosen)
        # A function whose peer counts on its new order cannot stay as written.
        options = [
            [*[old] * (not skewed_loops(function)), *each.others]
            for function, old, each in zip(group, as_written, self.versions, strict=True)
        ]
        priced = [(_price(each), each) for each in product(*options) if any(v.function for v in each)]
        has_open_loops = any(
            loop.min_trip_count != loop.max_trip_count for each in written for loop in each.program.loops
        )
        self.why_not = "no other schedule is faster in the cost model"
        before = cache(partial(short_run, written))
        for found, versions in sorted(priced, key=lambda each: prod(each[0].cycles)):
            starts = (before(count) / short_run(_plans(versions), count) >= least for count, least in _SHORT_RUNS)
            if self._wins(found):
                self.why_not = "the faster schedules are slower when their loops are short"
                if not has_open_loops or any(starts):
                    self.after, self.chosen = found, versions
                    break

    def _wins(self, found: Price) -> bool:
        gains = [old / new for old, new in zip(self.before.cycles, found.cycles, strict=True)]
        return min(gains) >= _MOST_LOSS and prod(gains) >= _LEAST_GAIN ** len(gains)

    def results(self) -> Iterator[Tuned]:
        bounds = iter(self.after.bounds)
        for function, reason, versions, version in zip(
            self.group, self.reasons, self.versions, self.chosen, strict=True
        ):
            name, own = function.sym_name.data, {plan.program.core: next(bounds) for plan in version.plans}
            if version.function:
                outcome = Outcome(name, dict(version.changes), self.before.cycles, self.after.cycles, bounds=own)
                yield Tuned(outcome, versions.completed(version))
            elif versions.others or reason:
                changes = (each for other in versions.others for each in other.changes.items())
                held_back: dict[str, int] = {
                    what: count for what, count in changes if isinstance(what, HeldBack) and count
                }
                yield Tuned(Outcome(name, held_back, why_not=reason or self.why_not, bounds=own))
            else:
                yield Tuned(Outcome(name, why_not="its tiles fit in memory in no other way that was tried", bounds=own))


def _price(versions: Sequence[Version]) -> Price:
    return versions[0].price if len(versions) == 1 else price(_plans(versions))


def _plans(versions: Sequence[Version]) -> list[Plan]:
    return [plan for version in versions for plan in version.plans]
