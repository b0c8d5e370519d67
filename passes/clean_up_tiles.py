"""Drops needless work on renamed tiles: results that nothing reads, reloads, copies, fills and repeated ops."""

from dataclasses import dataclass

from ptopass.dialects.pto import Permit
from ptopass.passes.editing import erase
from ptopass.passes.optimize.base import Analyses, OptimisingPass, Setting
from ptopass.passes.optimize.copies import drop_copies
from ptopass.passes.optimize.fills import sink_fills
from ptopass.passes.optimize.forwarding import forward_stores
from ptopass.passes.optimize.motion import only_computes
from ptopass.passes.optimize.repeats import drop_repeats


@dataclass(frozen=True)
class CleanUpTiles(OptimisingPass):
    """Drop dead ops, copies and repeated ops."""

    name = "clean-up-tiles"

    def run(self, analyses: Analyses) -> None:
        _drop_dead(analyses)
        if Setting.SPEND in analyses.settings:
            forward_stores(analyses)
        sink_fills(analyses)
        before = analyses.program
        drop_copies(analyses)
        if analyses.program is not before:  # Tiles that have become one may let more go.
            sink_fills(analyses)
            drop_copies(analyses)
        if Setting.SPEND in analyses.settings:
            drop_repeats(analyses)


def _drop_dead(analyses: Analyses) -> None:
    """A write that no read sees has a tile to itself."""
    liveness, dropped = analyses.liveness, 0
    for instruction in reversed(analyses.program.instructions):
        if not (
            instruction.effects and Permit.DROP in instruction.effects.permits and only_computes(liveness, instruction)
        ):
            continue
        accesses = [access for access in instruction.accesses if access in liveness.buffer_of]
        written = [liveness.buffer_of[access] for access in accesses if access.role.writes]
        if not any(
            each.role.reads and each.instruction is not instruction for buffer in written for each in buffer.origins
        ):
            for access in accesses:
                liveness.buffer_of[access].forget(access)
            erase(instruction.op)
            dropped += 1
    analyses.changed("dead ops dropped", dropped)
