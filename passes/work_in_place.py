"""Lets results take the place of sources that die with their op, which leaves more memory for slots."""

from dataclasses import dataclass

from ptopass.analysis.liveness import Buffer
from ptopass.passes.memory.banks import can_gain
from ptopass.passes.memory.in_place import in_place_pairs
from ptopass.passes.optimize.base import Analyses, OptimisingPass, Setting
from ptopass.passes.optimize.sharing import share
from ptopass.target import Pipe


@dataclass(frozen=True)
class WorkInPlace(OptimisingPass):
    """Put a result on its dying source, where the op allows it."""

    name = "work-in-place"

    def run(self, analyses: Analyses) -> None:
        def is_wanted(buffer: Buffer) -> bool:
            """A tile that is loaded or stored is best kept to itself, so that its transfer can overlap other work."""
            return Setting.FRUGAL in analyses.settings or all(each.effects.pipe is Pipe.V for each in buffer.origins)

        def is_better_apart(result: Buffer) -> bool:
            makers = (access.instruction for access in result.writes[:1] if Setting.FRUGAL not in analyses.settings)
            return any(can_gain(maker, analyses.program.arch) for maker in makers)

        pairs = in_place_pairs(analyses.liveness, is_wanted)
        analyses.changed("", sum(share(analyses, *pair) for pair in pairs if not is_better_apart(pair[1])))
