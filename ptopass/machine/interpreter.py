"""Executes a function on concrete inputs, and records what its core issues.

Only scalars and descriptors are computed; tiles hold no data. A block is turned into closures when it is first entered.

    scf.for %i = %c0 to %n step %c1 {       With n = 2, the run's instructions are
      %row = arith.muli %i, %c8               tload, iteration 0: writes vec 0..2047, reads %in 0..2047
      %part = pto.partition_view ...          set_flag MTE2->V, iteration 0
      pto.tload ins(%part) outs(%x)           tload, iteration 1: writes vec 0..2047, reads %in 2048..4095
      pto.set_flag[MTE2, V, 0]                set_flag MTE2->V, iteration 1
    }
"""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import count
from typing import Any

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, Region

from ptopass.dialects.pto.queries import SAME_TENSORS, arch_of, callee_of, constant_of, core_of, functions_of
from ptopass.dialects.pto.types import scalar_of
from ptopass.machine.dataflow import Dataflow
from ptopass.machine.descriptors import DESCRIPTOR_OPS, argument_name, argument_value
from ptopass.machine.frame import Action, Frame, Watcher
from ptopass.machine.handles import Stop, TileHandle
from ptopass.machine.inputs import LANE, Inputs, place_of, same_tensors
from ptopass.machine.instructions import instruction_for
from ptopass.machine.links import Links
from ptopass.machine.scalars import as_type_of, constant_value, function_for
from ptopass.machine.trace import Iteration, Run
from ptopass.target import Core

TOO_LONG = "is too long to follow"
_TERMINATORS = ("scf.yield", "scf.condition", "func.return", "pto.yield")
_MAX_CALL_DEPTH = 16

Body = Callable[[Sequence[Any]], Sequence[Any]]
"""Takes a block's arguments, and gives the operands of its terminator."""


class Interpreter:
    """A function as one kind of core runs it."""

    def __init__(self, function: func.FuncOp, core: Core | None) -> None:
        self.function, self.core = function, core
        self._frame = Frame(arch_of(function))
        self._unentered: dict[Block, None] = {}
        self._bodies: dict[Region, Body] = {}
        self._max_trip_counts: dict[Operation, int] = {}
        self._limit = self._call_depth = 0
        self._arguments = [argument_value(self._frame, argument) for argument in function.args]
        self._pointers = {
            argument_name(each): each.index for each in function.args if each.index in self._frame.pointers
        }

    def run(self, inputs: Inputs, limit: int, dataflow: Dataflow | None = None, watcher: Watcher | None = None) -> Run:
        """On its own: it waits for no other core."""
        self.start(Run(self.function, self._frame.arch, self.core), inputs, dataflow, watcher)
        return self.execute(limit)

    def start(
        self,
        run: Run,
        inputs: Inputs,
        dataflow: Dataflow | None = None,
        watcher: Watcher | None = None,
        links: Links | None = None,
    ) -> None:
        self._frame.start(run, inputs, dataflow, watcher, links)

    def execute(self, limit: int) -> Run:
        """Makes the run that was started. It stops after about `limit` ops."""
        run, inputs, self._limit, self._call_depth = self._frame.run, self._frame.inputs, limit, 0
        arguments: list[Any] = [
            given or self._scalar(argument) for given, argument in zip(self._arguments, self.function.args, strict=True)
        ]
        run.same_tensors = same_tensors(self._pointers, inputs.pinned)
        for name, first in run.same_tensors.items():
            number = self._pointers[name]
            arguments[number] = arguments[number]._replace(memory=arguments[self._pointers[first]].memory)
        try:
            self._body(self.function.body)(_passed(arguments))
        except Stop as stop:
            run.stopped = str(stop)
        except ZeroDivisionError:
            run.stopped = "divides by zero"
        return run

    def arguments(self, inputs: Inputs) -> dict[str, int | float]:
        """What the inputs give each scalar argument."""
        scalars = (each for given, each in zip(self._arguments, self.function.args, strict=True) if not given)
        return {argument_name(argument): _value_of(argument, inputs) for argument in scalars}

    def asks_its_lane(self, pinned: Container[str] = ()) -> bool:
        """Whether it can tell which vector core it runs on, other than by those arguments."""
        names = (argument_name(argument) for argument in self.function.args)
        return any(place_of(name) == LANE and name not in pinned for name in names) or any(
            op.name == "pto.get_subblock_idx" for op in self.function.walk()
        )

    def unreached(self) -> list[Operation]:
        """The first op of each region that could have been entered, and so far was not."""
        firsts = (block.first_op for block in self._unentered if not _is_for_same_tensors(block))
        return [first for first in firsts if first and first.name not in _TERMINATORS]

    def short_loops(self, trip_count: int) -> list[Operation]:
        """Those whose bounds are computed, and that so far were reached but never had that trip count."""
        short = (loop for loop, most in self._max_trip_counts.items() if most < trip_count)
        return [loop for loop in short if isinstance(loop, scf.WhileOp) or None in map(constant_of, loop.operands[:3])]

    def _scalar(self, argument: BlockArgument[Any]) -> int | float:
        value = _value_of(argument, self._frame.inputs)
        if argument.first_use:
            self._frame.run.arguments[argument_name(argument)] = value
        return value

    def _body(self, region: Region) -> Body:
        if region not in self._bodies:
            self._bodies[region] = self._block(region.blocks[0]) if region.blocks else lambda _: ()
        return self._bodies[region]

    def _block(self, block: Block) -> Body:
        frame, values, actions = self._frame, self._frame.values, list[Action]()
        slots, last = [frame.slot(argument) for argument in block.args], block.last_op
        results = frame.getter(last.operands if last and last.name in _TERMINATORS else ())
        self._unentered[block], is_ready, ops = None, False, list[Operation]()

        def execute(arguments: Sequence[Any]) -> Sequence[Any]:
            nonlocal is_ready
            if not is_ready:
                is_ready = True
                del self._unentered[block]
                made = {op: each for op in block.ops if (each := self._action(op))}
                ops.extend(made)
                actions.extend(made.values())
            frame.run.executed += len(actions) + 1
            if frame.run.executed > self._limit + len(actions):
                raise Stop(TOO_LONG)
            for slot, argument in zip(slots, arguments, strict=False):
                values[slot] = argument
            try:
                for action in actions:
                    action()
            except (Stop, ZeroDivisionError):
                frame.run.stopped_at = frame.run.stopped_at or ops[actions.index(action)]
                raise
            return _passed(results(values))

        return execute

    def _action(self, op: Operation) -> Action | None:
        frame = self._frame
        if op.name == "arith.constant":
            frame.values[frame.slot(op.results[0])] = constant_value(op)
            return None
        if function := function_for(op):
            return frame.computing(op, function, *op.operands)
        if op.name in _TERMINATORS:
            return None
        if op.name in DESCRIPTOR_OPS:
            return DESCRIPTOR_OPS[op.name](frame, op)
        if control := self._control(op):
            get, slots, values = frame.getter(op.operands), [frame.slot(result) for result in op.results], frame.values

            def branch() -> None:
                for slot, value in zip(slots, control(get(values)), strict=False):
                    values[slot] = value

            return branch
        return instruction_for(frame, op)

    def _control(self, op: Operation) -> Body | None:
        """From the op's operands to its results."""
        if isinstance(op, func.CallOp):
            callee = callee_of(op)
            return self._call(self._body(callee.body)) if callee and callee.body.blocks else None
        if not op.regions:
            return None
        if op.name.startswith("pto.section") and core_of(op) is not self.core:
            return lambda _: ()
        bodies = [self._body(region) for region in op.regions]
        if isinstance(op, scf.IfOp):
            return lambda operands: bodies[not operands[0]](())
        if isinstance(op, scf.ForOp):
            return lambda operands: self._for(op, bodies[0], *operands)
        if isinstance(op, scf.WhileOp):
            return lambda operands: self._while(op, bodies[0], bodies[1], _passed(operands))
        return bodies[0]

    def _for(self, op: Operation, body: Body, start: int, end: int, step: int, *initial: Any) -> Sequence[Any]:
        if step <= 0 and start < end:
            raise Stop("has a loop whose step is not positive")
        frame, outer, carried = self._frame, self._frame.iterations, _passed(initial)
        self._max_trip_counts[op] = max(self._max_trip_counts.get(op, 0), -((start - end) // max(step, 1)))
        for number, induction in enumerate(range(start, end, max(step, 1))):
            frame.iterations = (*outer, Iteration(op, number))
            carried = body((induction, *carried))
        frame.iterations = outer
        return carried

    def _while(self, op: Operation, before: Body, after: Body, carried: Sequence[Any]) -> Sequence[Any]:
        frame, outer = self._frame, self._frame.iterations
        for number in count():
            frame.iterations = (*outer, Iteration(op, number))
            self._max_trip_counts[op] = max(self._max_trip_counts.get(op, 0), number)
            goes_on, *carried = before(carried)
            if not goes_on:
                break
            carried = after(carried)
        frame.iterations = outer
        return carried

    def _call(self, body: Body) -> Body:
        def call(arguments: Sequence[Any]) -> Sequence[Any]:
            self._call_depth += 1
            if self._call_depth > _MAX_CALL_DEPTH:
                raise Stop("nests calls too deeply")
            results = body(arguments)
            self._call_depth -= 1
            return results

        return call


def _is_for_same_tensors(block: Block) -> bool:
    branch = block.parent_op()
    return branch is not None and SAME_TENSORS in branch.attributes and block.parent is branch.regions[0]


def _value_of(argument: BlockArgument[Any], inputs: Inputs) -> int | float:
    scalar, name = scalar_of(argument.type), argument_name(argument)
    value = inputs.argument(name, argument.index, is_boolean=scalar is not None and scalar.bits == 1)
    return as_type_of(value, argument) if name in inputs.pinned else value


def _passed(values: Sequence[Any]) -> Sequence[Any]:
    """A tile is handed on as a copy of its descriptor."""
    return [value.copy() if type(value) is TileHandle else value for value in values] if values else values


def kernels_of(module: ModuleOp) -> list[func.FuncOp]:
    """The functions that the module does not itself call."""
    functions = [function for function in functions_of(module) if function.body.blocks]
    calls = [op for op in module.walk() if type(op) is func.CallOp] if len(functions) > 1 else []
    called = {callee_of(call) for call in calls}
    return [function for function in functions if function not in called]


def interpreters_of(module: ModuleOp) -> Iterator[Interpreter]:
    """Each kernel, on each core that it has code for."""
    for function in kernels_of(module):
        core = core_of(function)
        sections = [] if core else [core_of(op) for op in function.walk() if op.name.startswith("pto.section")]
        yield from (Interpreter(function, each) for each in dict.fromkeys(sections or [core]))
