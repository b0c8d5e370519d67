"""Runs the two cores of a FIFO against each other on concrete inputs, where no count is certain."""

from collections.abc import Iterator, Mapping
from itertools import islice

from xdsl.dialects.builtin import ModuleOp

from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import TransferOp
from ptopass.machine.descriptors import argument_name
from ptopass.machine.inputs import varied_inputs
from ptopass.machine.interpreter import Interpreter
from ptopass.machine.trace import Run
from ptopass.machine.wording import inputs_text
from ptopass.passes.fifos.checks import Fifos, Side
from ptopass.passes.fifos.traffic import TransferPath, shared_arguments

_RUNS, _OPS_PER_RUN = 8, 30_000


def fifo_faults(module: ModuleOp, pinned: Mapping[str, int | float]) -> Iterator[CompileError]:
    """The first for each pair of cores. Arguments that both functions start with are taken to be the same."""
    fifos = Fifos(module, stubs_count=True)
    if error := next(fifos.errors(), None):
        yield error
        return
    for pair in fifos.pairs():
        yield from islice(_witnessed(fifos, pair, pinned), 1)


def _witnessed(fifos: Fifos, pair: tuple[Side, Side], pinned: Mapping[str, int | float]) -> Iterator[CompileError]:
    cube, vector = (side.function for side in pair)
    shared = len(shared_arguments(cube, vector))
    if shared < len(cube.args):
        return
    # What only the vector function takes is its lane, and the first lane takes part in every transfer.
    first_lane = {argument_name(argument): 0 for argument in vector.args[shared:]}
    kernels = {side: Interpreter(*side) for side in pair}
    for inputs in islice(varied_inputs(), _RUNS):
        runs = {
            side: k.run(inputs._replace(pinned={**first_lane, **pinned}), _OPS_PER_RUN) for side, k in kernels.items()
        }
        if not any(map(_sees_its_own_data, runs.values())):
            for error in fifos.exchange({side: _traffic(run) for side, run in runs.items()}):
                seen = f"seen with {inputs_text(runs[pair[0]]) or inputs_text(runs[pair[1]])}"
                yield CompileError(error.message, error.location, [*error.notes, seen])


def _sees_its_own_data(run: Run) -> bool:
    """Whether it reads values that the other core may see otherwise."""
    return any(op.name == "pto.tgetval" or (op.name == "pto.get_subblock_idx" and value) for op, value in run.loaded)


def _traffic(run: Run) -> TransferPath:
    return TransferPath(
        [step.op for step in run.instructions if isinstance(step.op, TransferOp)], complete=not run.stopped
    )
