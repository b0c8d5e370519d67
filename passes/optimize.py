"""-O2: renames tiles, drops needless work, multi-buffers and schedules. See docs/optimising.md."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ptopass.analysis.dependences import Dependences
from ptopass.analysis.memory_ssa import Purpose
from ptopass.analysis.program import Program
from ptopass.dialects import pto
from ptopass.passes.pipelining.cleanup import clean_up
from ptopass.passes.pipelining.estimate import UNROLLED
from ptopass.passes.pipelining.hoisting import hoist_invariants
from ptopass.passes.pipelining.in_place import work_in_place
from ptopass.passes.pipelining.kernel import Kernel, LeftAlone, check_supported
from ptopass.passes.pipelining.rewrite import rewrite
from ptopass.passes.pipelining.scheduling import schedule
from ptopass.passes.pipelining.scratch import supply_scratch
from ptopass.passes.pipelining.slots import Slots
from ptopass.passes.pipelining.timing import Timing
from ptopass.passes.pipelining.unrolling import choose_factors, unroll
from ptopass.passes.plan_memory import PlanMemory
from ptopass.passes.sync.planning import plan_sync
from ptopass.target.costs import Case

_THOROUGH_STEPS = 600
"""Of a function with more ops than this that touch memory, just one new version is made."""

_LEAST_GAIN = 1.005
_MOST_LOSS = 0.99
"""A version must win on the whole, and may not lose under either bandwidth table."""


class Outcome(NamedTuple):
    function: str
    changes: dict[str, int]
    cycles_before: tuple[float, ...] = ()
    cycles_after: tuple[float, ...] = ()
    """Modelled, under each `Case`."""
    why_not: str = ""

    def __str__(self) -> str:
        if self.why_not:
            return f"@{self.function}: left as written: {self.why_not}"
        changes = ", ".join(f"{what}: {count}" for what, count in self.changes.items() if count)
        gains = ", ".join(
            f"{before:.0f} -> {after:.0f} ({before / after:.2f}x, {table.name.lower()})"
            for table, before, after in zip(Case, self.cycles_before, self.cycles_after, strict=True)
        )
        return f"@{self.function}: {changes or 'tiles placed apart'}\n  modelled cycles: {gains}"


@dataclass
class Report:
    functions: list[Outcome] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(map(str, self.functions))


@dataclass(frozen=True)
class Optimize(ModulePass):
    """All of -O2, kept only where the cost model says that it wins."""

    name = "optimize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        optimize(op)


class _Recipe(NamedTuple):
    frugal: bool
    """Loaded and stored tiles are worked on in place."""
    spend: bool = True
    """Memory goes to hoisting and scheduling too, and not only to slots."""


class _Version(NamedTuple):
    function: func.FuncOp
    cycles: tuple[float, ...]
    changes: dict[str, int]


def optimize(module: ModuleOp) -> Report:
    PlanMemory().apply(Context(), module)
    return Report([_optimize(function) for function in pto.functions_of(module) if function.body.blocks])


def _optimize(function: func.FuncOp) -> Outcome:
    name = function.sym_name.data
    try:
        if not check_supported(function):
            raise LeftAlone("it has no tiles")
        program = Program(function)
        factors = choose_factors(program)
        thorough = len(program.instructions) <= _THOROUGH_STEPS
        versions = list(_versions(function, None, thorough))
        if thorough and any(factor != 1 for factor in factors):
            versions += _versions(function, factors, thorough)
    except LeftAlone as reason:
        return Outcome(name, {}, why_not=str(reason))
    if not versions:
        return Outcome(name, {}, why_not="its tiles do not fit in memory in any other way that was tried")
    before = _cycles(program)
    winners = [version for version in versions if _wins(before, version.cycles)]
    if not winners:
        return Outcome(name, {}, before, before, "no other schedule is faster in the cost model")
    best = min(winners, key=lambda version: prod(version.cycles))
    function.body.detach_block(0).drop_all_references()
    best.function.body.move_blocks(function.body)
    for op in pto.ops_in(function):
        op.attributes.pop(UNROLLED, None)
    return Outcome(name, best.changes, before, best.cycles)


def _wins(before: tuple[float, ...], after: tuple[float, ...]) -> bool:
    gains = [old / new for old, new in zip(before, after, strict=True)]
    return min(gains) >= _MOST_LOSS and prod(gains) >= _LEAST_GAIN ** len(gains)


def _versions(function: func.FuncOp, factors: list[int] | None, thorough: bool) -> Iterator[_Version]:
    """Roomy first; the frugal ways are tried only if memory was short."""
    block, found = function.parent, False
    assert block is not None
    for recipe in (_Recipe(frugal=False), _Recipe(frugal=True), _Recipe(frugal=True, spend=False)):
        if found and not (recipe.spend and thorough):
            return
        # In the module, the copy finds its chip and its peers.
        block.insert_op_after(copy := function.clone(), function)
        try:
            slots = _transform(copy, factors, recipe)
            if slots.place():
                rewrite(slots.kernel)
                found = True
                yield _Version(copy, _cycles(Program(copy)), slots.kernel.done)
                if not slots.short:
                    return
        finally:
            block.detach_op(copy)


def _transform(function: func.FuncOp, factors: list[int] | None, recipe: _Recipe) -> Slots:
    unrolled = unroll(function, factors) if factors else 0
    supplied = supply_scratch(function) if recipe.spend else 0
    kernel = Kernel(function)
    kernel.note("loops unrolled", unrolled)
    kernel.note("scratch tiles supplied", supplied)
    clean_up(kernel, spend=recipe.spend)
    if recipe.spend:
        hoist_invariants(kernel)
    work_in_place(kernel, transfers_too=recipe.frugal)
    if recipe.spend:
        schedule(kernel)
    return Slots(kernel)


def _cycles(program: Program) -> tuple[float, ...]:
    plan = plan_sync(Dependences(program, Purpose.SYNC))
    return tuple(max(1.0, Timing(plan, program.footprints, table).cycles) for table in Case)
