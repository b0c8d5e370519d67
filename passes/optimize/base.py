"""What every pass of -O2 is given: one core's code in one function, its analyses, and its settings."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ptopass.analysis.dependences import Dependences
from ptopass.analysis.footprints import Footprints
from ptopass.analysis.liveness import Liveness
from ptopass.analysis.memory_ssa import Purpose
from ptopass.analysis.program import Instruction, Node, Program, cores_of
from ptopass.caching import cached_property
from ptopass.dialects import pto
from ptopass.dialects.pto.ops.convolution import ConvolutionOp
from ptopass.passes.check_sync import has_own_sync
from ptopass.passes.counters import Constants
from ptopass.passes.memory.planner import Planner, taken_by
from ptopass.passes.optimize.set_up import obstacle_to_guard
from ptopass.passes.sync.reasons import mention
from ptopass.target import Arch, Core, Space

SETTINGS = "pto.settings"
"""On a function: the settings that `tune` chose, by name."""
AS_WRITTEN = "pto.as_written"
"""On a function that -O2 leaves alone: why."""


class Setting(Flag):
    UNROLL = auto()
    SPEND = auto()
    """Memory goes to hoisting and scheduling too, and not only to slots."""
    FRUGAL = auto()
    """Loaded and stored tiles are worked on in place."""
    COMPACT = auto()
    """Loops are unrolled less."""
    SPLIT = auto()
    """Loads leave their branches for ones of their own, so loops with branches are worth unrolling."""
    PIPELINE = auto()

    @classmethod
    def of(cls, function: func.FuncOp) -> Setting:
        names = getattr(function.attributes.get(SETTINGS), "data", "unroll spend")
        return cls(sum(each.value for each in cls if str(each.name).lower() in str(names).split()))

    def put_on(self, function: func.FuncOp) -> None:
        function.attributes[SETTINGS] = StringAttr(" ".join(str(each.name).lower() for each in self))


class Edit(Enum):
    """How much of a function a pass has changed."""

    OPS = auto()
    """It has added, dropped or moved ops, and has said which tiles it has `moved`."""
    TILES = auto()
    LOOPS = auto()
    ADDRESSES = auto()
    """As `TILES`, but any tile may have moved."""


class Analyses:
    """Each is made when it is first asked for, and kept until a pass says that it has changed the function."""

    def __init__(self, function: func.FuncOp, core: Core, of_function: FunctionAnalyses) -> None:
        self.function, self.core, self._of_function = function, core, of_function
        self._footprints: Footprints | None = None
        self._earlier: dict[Operation, Instruction] = {}
        self._kept = set(vars(self)) | {"_kept"}

    @cached_property
    def settings(self) -> Setting:
        return Setting.of(self.function)

    @cached_property
    def constant(self) -> Constants:
        return Constants(self.function)

    @cached_property
    def program(self) -> Program:
        program = Program(self.function, self.core, False, self._footprints, self._earlier)
        self._footprints = program.footprints
        self._earlier = {each.op: each for each in program.instructions if each.accesses}
        return program

    @cached_property
    def nodes(self) -> dict[Operation, Node]:
        return {node.op: node for node in self.program.body.walk() if node.op}

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.program)

    @cached_property
    def values(self) -> Dependences:
        return Dependences(self.program, Purpose.VALUES)

    @cached_property
    def ordering(self) -> Dependences:
        return Dependences(self.program, Purpose.REORDERING)

    @cached_property
    def planners(self) -> dict[Space, Planner]:
        taken = set(taken_by(self.program))
        return {space: Planner(self.program, space, taken) for space in self.liveness.spaces()}

    @cached_property
    def _rebound(self) -> set[SSAValue]:
        """The tiles and views whose descriptors change under their names."""
        changing = (pto.SetValidShapeOp, pto.AssignOp, pto.PopOp, pto.AllocEntryOp)
        ops = (each.op for each in (*self.program.instructions, *self.program.other_instructions))
        found = (op for op in ops if isinstance(op, changing) or op.name == "pto.tget_scale_addr")
        return {
            value
            for op in found
            for value in (*op.operands, *op.results)
            if op.operands and isinstance(value.type, pto.MemoryType)
        }

    def floats(self, op: Operation) -> bool:
        """Whether the op gives the same result wherever its operands are at hand."""
        return pto.is_pure(op) and (not self._rebound or self._rebound.isdisjoint(op.operands))

    @property
    def all_cores(self) -> list[Analyses]:
        """Of the function, this one among them."""
        return self._of_function.cores

    def is_rebound(self, value: SSAValue) -> bool:
        return value in self._rebound

    def is_own(self, op: Operation) -> bool:
        """Whether no other core runs the op."""
        return not self.program.in_sections or pto.core_of(op) is self.core

    def note(self, what: str, count: int) -> None:
        """For the report, unless `what` is empty."""
        self._of_function.changes[what] += count

    def moved(self, tile: SSAValue) -> None:
        """Ahead of an edit that puts a tile, and all that is cut from it, in other bytes."""
        self.program.footprints.forget(tile)
        for user in (use.operation for use in tile.uses):
            self._earlier.pop(user, None)
            for result in user.results if pto.is_pure(user) else ():
                self.moved(result)

    def changed(self, what: str, count: int = 1, edit: Edit = Edit.OPS) -> None:
        self.note(what, count)
        for analyses in self._of_function.cores if count else ():
            for name in vars(analyses).keys() - analyses._kept:
                delattr(analyses, name)
            if analyses is not self:
                analyses._footprints, analyses._earlier = None, {}
        if not count or (edit is Edit.OPS and not (self._footprints and self._footprints.cut_at_run_time)):
            return
        if edit is Edit.LOOPS:
            self._footprints = None
        elif self._footprints:
            self._footprints.forget_tiles()
        for instruction in self._earlier.values():
            instruction.located = False
        if edit is Edit.ADDRESSES:
            self._earlier = {}


class FunctionAnalyses:
    def __init__(self, function: func.FuncOp, changes: Counter[str] | None = None) -> None:
        self.function, self.changes = function, Counter(changes)
        self.cores = [Analyses(function, core, self) for core in cores_of(function)]

    @property
    def programs(self) -> list[Program]:
        return [analyses.program for analyses in self.cores]

    def run(self, passes: Iterable[OptimisingPass]) -> None:
        for each in passes:
            for analyses in self.cores:
                each.run(analyses)


@dataclass(frozen=True)
class OptimisingPass(ModulePass):
    takes_own_sync: ClassVar[bool] = False
    """Whether it may run while a function still has hand-written flags, which hold only for the tiles as they are."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in pto.functions_of(op):
            is_open = AS_WRITTEN not in function.attributes and not obstacle_in(function)
            if is_open and (self.takes_own_sync or not has_own_sync(function)):
                FunctionAnalyses(function).run([self])

    @abstractmethod
    def run(self, analyses: Analyses) -> None: ...


def obstacle_in(function: func.FuncOp) -> str:
    """Why the function must be left as written, if it must."""
    if any(isinstance(type, pto.TileType | pto.MultiTileType) for type in function.function_type.inputs):
        return "it takes tiles, whose addresses are its caller's"
    on_a5, has_tiles = pto.arch_of(function) is Arch.A5, False
    for op in pto.ops_in(function) if function.body.blocks else ():
        if isinstance(op, pto.AllocOp):
            has_tiles = True
            if on_a5 and (core := pto.core_of(op)) and (op.result.type.space is Space.VEC) != (core is Core.VECTOR):
                return f"the {mention(op)} is in the other core's memory"
        elif isinstance(op, pto.InlineCppOp):
            return f"the {mention(op)} may do anything"
        elif isinstance(op, ConvolutionOp):
            return f"the {mention(op)} works with registers that other copies overwrite"
        elif on_a5 and pto.is_signal_or_syncall(op):
            return f"the {mention(op)} may hand over tiles that it does not name"
    return obstacle_to_guard(function) if has_tiles else "it has no tiles"
