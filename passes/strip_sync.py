"""Removes hand-written flags, mutexes and barriers that order nothing but this core's own accesses.

    tload %a; set_flag; wait_flag; texp %a        ->        tload %a; texp %a

Sync insertion orders the accesses afresh once the other passes have moved them. It knows what a FIFO op, a signal or a
remote copy needs. It cannot know that a plain store tells another core to go ahead, or that a plain load waits for one,
so a function that may do either keeps its sync, and is left as written.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import func, scf
from xdsl.ir import Operation

from ptopass.analysis.program import MemoryAccess, Program
from ptopass.dialects import pto
from ptopass.passes.editing import erase
from ptopass.passes.optimize.base import Analyses, OptimisingPass
from ptopass.passes.sync.reasons import mention
from ptopass.target import Pipe, Space
from ptopass.target.costs import CACHE_LINE_BYTES

_LOCAL_PIPES = (Pipe.V, Pipe.M, Pipe.MTE1)
"""A barrier on any other may be there for what another core sees in global memory, so it stays."""


@dataclass(frozen=True)
class StripSync(OptimisingPass):
    """Remove hand-written sync that orders only the core's own accesses."""

    name = "strip-sync"
    takes_own_sync: ClassVar[bool] = True

    def run(self, analyses: Analyses) -> None:
        ops = [each.op for each in analyses.program.other_instructions]
        if not any(isinstance(op, pto.FlagOp | pto.MutexOp) for op in ops):
            return
        if any(why_sync_stays(each.program) for each in analyses.all_cores):
            return
        barriers = [op for op in ops if isinstance(op, pto.BarrierOp) and op.pipe in _LOCAL_PIPES]
        for op in (dropped := [*(op for op in ops if isinstance(op, pto.FlagOp | pto.MutexOp)), *barriers]):
            erase(op)
        analyses.changed("hand-written sync ops removed", len(dropped))


def why_sync_stays(program: Program) -> str:
    """For a function with sync of its own: what that may order besides the core's accesses, if anything."""
    function, everything = program.function, (*program.instructions, *program.other_instructions)
    module, name = function.get_toplevel_object(), function.sym_name.data
    assert isinstance(module, Operation)
    if any(type(op) is func.CallOp and op.callee.root_reference.data == name for op in pto.ops_in(module)):
        return "its flags may pair up with its caller's"
    if call := next((each.op for each in everything if type(each.op) is func.CallOp), None):
        return f"its flags may order the {mention(call)}"
    accesses = [access for each in program.instructions for access in each.accesses if access.space is Space.GM]
    plain = [access for access in accesses if not access.effects.remote]
    stores = [access for access in plain if access.role.writes]
    if len(plain) > 1 and (store := next(filter(_may_be_a_signal, stores), None)):
        return f"its flags may order the {mention(store.instruction.op)} for another core to see"
    if loop := next((each for each in program.loops if isinstance(each.op, scf.WhileOp)), None):
        return f"the {mention(loop.op)} may wait for another core"
    is_decided_by_tiles = any(
        each.op.results and each.accesses[0].tile for each in program.instructions if each.accesses
    )
    for load in (access for access in plain if is_decided_by_tiles and not access.role.writes):
        if _may_be_a_signal(load) and load.footprint.depth < load.instruction.body.depth:
            return f"the {mention(load.instruction.op)} may poll for another core"
    return ""


def _may_be_a_signal(access: MemoryAccess) -> bool:
    """So short an access may be to a flag or a counter."""
    tiles = [other.footprint.region.nbytes for other in access.instruction.accesses if other.tile]
    return max(tiles, default=0) <= CACHE_LINE_BYTES
