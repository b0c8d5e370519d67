"""The cost model as a library: `ptopass.estimate`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ptopass import api
from ptopass.diagnostics import byte_range, error_at
from ptopass.dialects.pto import LoadScalarOp
from ptopass.launch import bind, block_named, in_block, require_scalars, whole_number
from ptopass.machine.frame import Frame
from ptopass.machine.inputs import LANE, Inputs
from ptopass.machine.timing import Schedule
from ptopass.machine.trace import Work
from ptopass.report.bottleneck import Bottleneck, bottleneck_of
from ptopass.report.hangs import require_end
from ptopass.target.costs import Case

_MAX_OPS = 5_000_000


@dataclass(frozen=True)
class Estimate:
    """Of one block, in modelled cycles. They rank schedules, and do not predict time."""

    alone: Bottleneck
    """On an idle chip."""
    busy: Bottleneck
    """With all cores at work."""

    def __str__(self) -> str:
        return f"Alone: {self.alone}\nBusy: {self.busy}"


def estimate(
    kernel: str | ModuleOp,
    args: Mapping[str, Any] = {},
    *,
    blocks: int = 1,
    block: int = 0,
    function: str | None = None,
    loaded: int = 1,
    **options: Any,
) -> Estimate:
    """Compile a kernel, and time one block of its launch on all its cores.

    `args` gives every scalar by its name, and may give arrays. A scalar that is read from any other array, or from a
    tile, has the value `loaded`. The other keywords are those of `compile`. A run that cannot end is a `CompileError`.
    """
    blocks, loaded = whole_number("blocks", blocks, 1), whole_number("loaded", loaded)
    result = api.compile(kernel, **options)
    machine = block_named(result.module, function)
    pinned, arrays = bind(machine.functions, args, blocks)
    require_scalars(machine, pinned)

    def read_array(frame: Frame, work: Work) -> int | float | None:
        if not isinstance(work.op, LoadScalarOp) or (place := work.touched[0]) in frame.stored:
            return None
        if (array := arrays.get(place.memory.name.removeprefix("%"))) is None:
            return None
        if place.run != array.itemsize or not 0 <= place.begin < array.nbytes:
            message = f"this reads {byte_range(place.begin, place.end)} of {place.memory.name}"
            raise error_at(work.op, f"{message}, which was given {array.size} elements of {array.dtype}")
        value: int | float = array.flat[place.begin // place.run].item()
        return value

    inputs = Inputs((loaded,), pinned={LANE: 0, **in_block(pinned, block)})
    run = machine.run(inputs, _MAX_OPS, read_array if arrays else None)
    require_end(run)
    reasons = {reason.op: reason.text for reason in reversed(result.reasons)}
    return Estimate(*(bottleneck_of(Schedule(run.runs, case), reasons, result.report is not None) for case in Case))
