"""Which versions of a function are worth making. Each costs compile time, so what one shows rules others out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from math import inf, prod
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import SSAValue

from ptopass.analysis.program import Loop, Program
from ptopass.passes.optimize.base import FunctionAnalyses, Setting
from ptopass.passes.optimize.pricing import Price
from ptopass.passes.optimize.report import HeldBack
from ptopass.passes.pipeline_loops import can_pipeline
from ptopass.passes.split_branches import SPLIT, has_guarded_loads
from ptopass.passes.sync.flags import Plan
from ptopass.passes.unroll_loops import unroll_factors, unrolled_length
from ptopass.target import Core

_ROLLED = Setting(0)
_UNROLLED, _SPLIT, _COMPACT = Setting.UNROLL, Setting.UNROLL | Setting.SPLIT, Setting.UNROLL | Setting.COMPACT

_THOROUGH_INSTRUCTIONS = 600
"""Of a function with more ops than this that touch memory, just one new version is made."""
_LONG_INSTRUCTIONS = 96
"""Loops with branches that unroll to more ops than this do better when they are unrolled less, and split."""
_MUCH_GROWTH = 4
"""If unrolling would make a function this many times as long, the short version is tried first."""
_MOST_ISSUING = 0.5
"""An unrolled version that spends this share of its time on a busy chip in issuing ops may lose to a shorter one."""
_BUSY, _VERY_BUSY = 0.8, 0.9
"""With its busiest pipe at work for such a share of the time, unrolling, or saving memory, has little to gain."""
_CLOSE = 1.1
"""Unrolling less lies between not at all and fully, so it wins only if those two are as close as this."""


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


class Search:
    def __init__(self, analyses: FunctionAnalyses, make: Callable[[Setting], Version | None]) -> None:
        """`make` gives None if the tiles do not fit. It may edit the function, so all is read from that here."""
        self._make, programs = make, analyses.programs
        self._length = sum(len(program.instructions) for program in programs)
        self._is_short = self._length <= _THOROUGH_INSTRUCTIONS
        self._works_in_vec = any(program.core is Core.VECTOR for program in programs)
        """Nothing else can be worked on in place."""
        self._factors = _ways_to_unroll(programs) if self._is_short else {}
        self._stalls = self._is_short and any(map(can_pipeline, analyses.cores))
        self._found: dict[Setting, list[Version]] = {}
        analyses.changes[HeldBack.LENGTH] = not self._is_short

    @property
    def ways(self) -> list[Setting]:
        """All that differ in what they do to loops."""
        return [_ROLLED, *reversed(self._factors), *[Setting.PIPELINE] * self._stalls]

    def run(self) -> list[Version]:
        """Unrolling seldom loses, unless the ops are too many to fetch or to find room for."""
        unrolling = [way for way in self._factors if way is not _COMPACT]
        growth = min((unrolled_length(self._factors[way]) for way in unrolling), default=0) / max(self._length, 1)
        if not (growth >= _MUCH_GROWTH and _is_good(self._try(_ROLLED))):
            self._unroll(unrolling)
        if self._stalls:
            self._try(Setting.PIPELINE)
        return [version for versions in self._found.values() for version in versions]

    def _unroll(self, ways: list[Setting]) -> None:
        found: list[Version | None] = []
        for way in ways:
            is_repeat = found and found[0] and not found[0].changes[SPLIT]
            if not (is_repeat and self._factors[way] == self._factors[_SPLIT]):
                found.append(self._try(way))
        best = min(filter(None, found), key=_cost, default=None)
        is_long = best is None or best.price.issuing > _MOST_ISSUING
        if is_long or (best and best.changes[HeldBack.MEMORY] and self._works_in_vec):
            rolled = self._try(_ROLLED)
            if is_long and _COMPACT in self._factors and (not best or _cost(rolled) < _CLOSE**2 * _cost(best)):
                self._try(_COMPACT)

    def _try(self, loops: Setting) -> Version | None:
        """The best with those loops. The frugal ways are tried only if memory was short."""
        if loops not in self._found:
            found = self._found[loops] = []
            for thrift in (Setting.SPEND, Setting.SPEND | Setting.FRUGAL, Setting.FRUGAL):
                if found and not (thrift & Setting.SPEND and self._may_gain_room(found[0])):
                    break
                found += filter(None, [self._make(loops | thrift)])
        return min(self._found[loops], key=_cost, default=None)

    def _may_gain_room(self, version: Version) -> bool:
        is_cramped = version.changes[HeldBack.MEMORY] and version.price.utilisation < _VERY_BUSY
        return bool(is_cramped and self._is_short and self._works_in_vec)


def _cost(version: Version | None) -> float:
    return prod(version.price.cycles) if version else inf


def _is_good(version: Version | None) -> bool:
    if version is None or version.changes[HeldBack.MEMORY]:
        return False
    return version.price.utilisation >= _BUSY and version.price.issuing <= _MOST_ISSUING


def _ways_to_unroll(programs: list[Program]) -> dict[Setting, dict[Loop, int]]:
    """Those that may differ from each other and from not unrolling, with their factors."""
    split, usual, compact = (
        {loop: factor for program in programs for loop, factor in unroll_factors(program, way).items()}
        for way in (_SPLIT, _UNROLLED, _COMPACT)
    )
    ways = {_SPLIT: split} if any(map(has_guarded_loads, split)) else {}
    if usual and not (ways and unrolled_length(usual) > max(2 * unrolled_length(split), _LONG_INSTRUCTIONS)):
        ways[_UNROLLED] = usual
    return ways | ({_COMPACT: compact} if compact and compact != usual else {})
