"""The state that the interpreter's actions work on."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Protocol

from xdsl.ir import Operation, SSAValue

from ptopass.machine.byte_sets import ByteSet, Memory
from ptopass.machine.dataflow import Dataflow
from ptopass.machine.inputs import Inputs
from ptopass.machine.links import Links
from ptopass.machine.trace import Iterations, Run, Work
from ptopass.target import Arch, Space

Action = Callable[[], object]
"""An op, made ready to execute."""


class Watcher(Protocol):
    def __call__(self, frame: "Frame", work: Work) -> int | float | None:
        """Sees an op that has effects execute: after its wait for other cores, and before they learn of it.

        The operands are in `frame.values`, where a popped tile is already bound. A number that it returns is the op's
        scalar result, which is otherwise made up.
        """


@dataclass
class Ring:
    """One direction of a FIFO."""

    bound: int = 0
    """How many slots were popped or allocated."""
    held: deque[ByteSet] = field(default_factory=deque)


class Frame:
    run: Run
    inputs: Inputs
    dataflow: Dataflow | None
    watcher: Watcher | None
    links: Links | None
    """None for a core that runs alone, and so never waits for another."""
    iterations: Iterations
    stored: dict[ByteSet, int | float]
    """The scalars that the run itself has stored."""
    rings: defaultdict[tuple[Operation, int], Ring]

    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self.values: list[Any] = [None]
        self.memories = {space: Memory(space, space.value) for space in Space}
        self.pointers: dict[int, Memory] = {}
        """What lies behind each pointer argument."""
        self.scales: dict[Memory, Memory] = {}
        """The memory for MX scales that goes with the left and the right one."""
        self._slots: dict[SSAValue | None, int] = {None: 0}

    def start(
        self, run: Run, inputs: Inputs, dataflow: Dataflow | None, watcher: Watcher | None, links: Links | None
    ) -> None:
        self.run, self.inputs, self.dataflow, self.iterations = run, inputs, dataflow, ()
        self.watcher, self.links = watcher, links
        self.stored, self.rings = {}, defaultdict(Ring)

    def slot(self, value: SSAValue | None) -> int:
        """Its place in `values`. An absent operand is None."""
        slot = self._slots.setdefault(value, len(self.values))
        if slot == len(self.values):
            self.values.append(None)
        return slot

    def getter(self, operands: Sequence[SSAValue | None]) -> Callable[[list[Any]], tuple[Any, ...]]:
        slots = [self.slot(operand) for operand in operands]
        if len(slots) == 1:
            return lambda values: (values[slots[0]],)
        return itemgetter(*slots) if slots else lambda values: ()

    def computing(self, op: Operation, function: Callable[..., Any], *operands: SSAValue | None) -> Action:
        """Calls the function on the operands' values, for the op's result if it has one."""
        values, get = self.values, self.getter(operands)
        if not op.results:
            return lambda: function(*get(values))
        result = self.slot(op.results[0])

        def compute() -> None:
            values[result] = function(*get(values))

        return compute

    def make_up(self, op: Operation, value: int | float) -> int | float:
        self.run.loaded.append((op, value))
        return value
