"""Shows the memory SSA as attributes, so that it can be tested apart from its clients."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ptopass.analysis.dependences import Dependence, Dependences
from ptopass.analysis.memory_ssa import MemoryDefinition, Purpose
from ptopass.analysis.program import Instruction, Program, cores_of
from ptopass.dialects import pto


@dataclass(frozen=True)
class PrintMemorySSA(ModulePass):
    """Number the ops that touch memory, and note on each what it depends on."""

    name = "print-memory-ssa"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in pto.functions_of(op):
            for core in cores_of(function):
                program = Program(function, core)
                ssa = Dependences(program, Purpose.SYNC)
                numbers = {instruction: number for number, instruction in enumerate(program.instructions)}
                for instruction, number in numbers.items():
                    lines = [f"{access.role.value} {access.footprint}" for access in instruction.accesses]
                    after = dict.fromkeys(_dependence(each, numbers) for each in ssa.of(instruction))
                    instruction.op.attributes["ssa"] = StringAttr(
                        f"{number}: {', '.join(lines)}; after [{', '.join(after)}]"
                    )


def _dependence(dependence: Dependence, numbers: dict[Instruction, int]) -> str:
    text = _definition(dependence.source, numbers)
    if dependence.loop:
        text = f"loop_phi({text}) distance {dependence.distance.trips}"
    return f"{dependence.kind} {text}" + " if clamped" * dependence.only_if_clamped


def _definition(definition: MemoryDefinition, numbers: dict[Instruction, int]) -> str:
    members = ", ".join(
        map(str, sorted({numbers[each.access.instruction] for each in definition.leaves() if each.access}))
    )
    return members if definition.access else f"phi({members})"
