"""The order of the passes. A pass that a compilation does not run is not imported."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ptopass.analysis.program import Programs
from ptopass.diagnostics import CompileError, CompileWarning, Location, error_at, location_of
from ptopass.dialects.pto import BarrierOp, Position, arch_of, functions_of, ops_in
from ptopass.options import Options, Sync
from ptopass.passes.check_accesses import CheckAccesses, check_accesses
from ptopass.passes.check_fifos import CheckFifos
from ptopass.passes.legalise import Legalise
from ptopass.passes.level_rules import LevelRules
from ptopass.passes.rotate_carried_tiles import RotateCarriedTiles
from ptopass.passes.set_target import SetTarget
from ptopass.passes.verify import Verify
from ptopass.syntax import parse
from ptopass.target import Arch

if TYPE_CHECKING:
    from ptopass.passes.insert_sync import Reason
    from ptopass.passes.optimize.report import Report
    from ptopass.passes.sync.flags import Plan

Observer = Callable[[str, ModuleOp], AbstractContextManager[object]]
"""Entered around each pass, with the pass's name."""


@dataclass
class Lowered:
    """What the passes have to say about their work."""

    reasons: list[Reason] = field(default_factory=list)
    report: Report | None = None
    warnings: list[CompileWarning] = field(default_factory=list)


def unobserved(name: str, module: ModuleOp) -> AbstractContextManager[object]:
    return nullcontext()


def read(text: str, filename: str = "<input>", arch: Arch | None = None) -> ModuleOp:
    """Parse a whole file. One with nothing in it is what a failed export leaves, so it is refused."""
    module = parse(text, filename, arch)
    if not module.ops and not re.search(r"(?m)^[^/\n]*module", text):
        raise CompileError("the input holds no module or function", Location(filename, 1, 1))
    return module


def load(text: str, filename: str = "<input>", arch: Arch | None = None) -> ModuleOp:
    """A verified, legal module of any level, for the tools that look at a kernel as it is written."""
    module = read(text, filename, arch)
    _apply([SetTarget(arch), Verify(), Legalise(), RotateCarriedTiles()], module, unobserved)
    return module


def run(
    module: ModuleOp, options: Options, extra: Sequence[ModulePass] = (), observe: Observer = unobserved
) -> Lowered:
    """Take a module as parsed or built to one that is ready to emit, in place."""
    front = [SetTarget(options.arch), Verify(), LevelRules(options.level, options.plan_memory), Legalise()]
    _apply(front, module, observe)
    for each in extra:
        _apply_users_pass(each, module, observe)
    # What a user's pass leaves is input like any other.
    _apply([*([Verify(), Legalise()] if extra else []), RotateCarriedTiles()], module, observe)
    warnings, programs = [], Programs(module)
    if options.check:
        _apply([CheckFifos()], module, observe)
        with observe(CheckAccesses.name, module):
            warnings = check_accesses(module, programs)
    return replace(lower(module, options, observe, programs), warnings=warnings)


def lower(
    module: ModuleOp, options: Options, observe: Observer = unobserved, programs: Programs | None = None
) -> Lowered:
    """Optimise, place and synchronise a legal module, in place."""
    from ptopass.passes.plan_memory import PlanMemory
    from ptopass.passes.supply_scratch import SupplyScratch

    lowered = Lowered()
    plans: list[Plan] = []
    if options.sync is Sync.MUTEXES and arch_of(module) is not Arch.A5:
        raise error_at(module, "--enable-bufid_sync needs --pto-arch=a5: only A5 has buffer ids")
    if options.level == 3 and options.sync is not Sync.NONE:
        _apply([SupplyScratch()], module, observe)
    if options.optimize >= 2 and options.sync is Sync.NONE:
        _refuse_bare_barriers(module)
    _apply([PlanMemory()], module, observe)
    if options.check and options.sync in (Sync.AUTO, Sync.NONE):
        from ptopass.passes.check_sync import CheckSync

        _apply([CheckSync(may_drain=options.sync is Sync.AUTO)], module, observe)
    if options.optimize >= 2:
        lowered.report, plans = _optimize(module, options.sync is Sync.NONE, observe, programs)
    if options.sync is Sync.BARRIERS:
        from ptopass.passes.inject_barriers import InjectBarriers

        _apply([InjectBarriers()], module, observe)
    elif options.sync is not Sync.NONE:
        from ptopass.passes.insert_sync import InsertSync, synchronise

        settings = InsertSync(
            only_unsynchronised=options.sync is Sync.AUTO,
            mutexes=options.sync is Sync.MUTEXES,
            event_ids=options.event_ids,
            chain_barriers=options.strict_vector_barriers,
        )
        with observe(settings.name, module):
            lowered.reasons = synchronise(module, settings, programs, plans)
    return lowered


def _refuse_bare_barriers(module: ModuleOp) -> None:
    """A function that has flags too is left as written."""
    from ptopass.passes.check_sync import has_own_sync

    for op in (op for function in functions_of(module) if not has_own_sync(function) for op in ops_in(function)):
        if isinstance(op, BarrierOp):
            raise error_at(op, "-O2 moves tiles and ops, so this barrier may no longer suffice; drop --no-insert-sync")


def _optimize(
    module: ModuleOp, keep_sync: bool, observe: Observer, programs: Programs | None
) -> tuple[Report, list[Plan]]:
    from ptopass.passes.optimize.driver import optimize
    from ptopass.passes.optimize.tune import Tune
    from ptopass.passes.optimize.versions import PASSES
    from ptopass.passes.pair_cores import PairCores
    from ptopass.passes.plan_memory import PlanMemory

    _apply([PairCores()], module, observe)
    with observe("optimize", module):
        with observe(Tune.name, module):
            report, plans = optimize(module, keep_best=observe is unobserved, keep_sync=keep_sync, programs=programs)
        if observe is not unobserved:
            _apply(PASSES, module, observe)
    if observe is not unobserved:
        _apply([PlanMemory()], module, observe)
    return report, plans


def emit(module: ModuleOp, options: Options, lowered: Lowered) -> str:
    from ptopass.emit import emit_cpp

    comments: dict[Operation, str] = {}
    for reason in lowered.reasons if options.annotate else ():
        comments[reason.op] = f"{comments[reason.op]}; {reason.text}" if reason.op in comments else reason.text
    return emit_cpp(module, comments)


def _apply_users_pass(users: ModulePass, module: ModuleOp, observe: Observer) -> None:
    """An error in an op that it adds cites the pass, as others cite the frontend's source."""
    before = set(ops_in(module))
    _apply([users], module, observe)
    origin = Location(f"the pass '{users.name}'")
    for op in ops_in(module):
        if op not in before:
            place = replace(location_of(op) or Location("<input>"), origin=origin)
            op.location = _fixed(place)


def _fixed(place: Location) -> Any:
    return Position(lambda offset, loc: place, 0)


def _apply(passes: Sequence[ModulePass], module: ModuleOp, observe: Observer) -> None:
    context = Context()
    for each in passes:
        with observe(each.name, module):
            each.apply(context, module)
