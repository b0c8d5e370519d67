"""Shows the memory SSA as attributes, so that it can be tested apart from its clients."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ptopass.analysis.footprints import Footprints
from ptopass.analysis.memory_ssa import Definition, Dependence, MemorySSA
from ptopass.analysis.program import Program, Step, cores_of
from ptopass.dialects import pto


@dataclass(frozen=True)
class PrintMemorySSA(ModulePass):
    """Number the ops that touch memory, and note on each what it depends on."""

    name = "print-memory-ssa"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in pto.functions_of(op):
            for core in cores_of(function):
                program = Program(function, core)
                ssa = MemorySSA(program, Footprints(program))
                numbers = {step: number for number, step in enumerate(program.steps)}
                for step, number in numbers.items():
                    lines = [f"{use.role.value} {use.footprint}" for use in step.uses]
                    after = dict.fromkeys(_dependence(each, numbers) for each in ssa.dependences.get(step, ()))
                    step.op.attributes["ssa"] = StringAttr(f"{number}: {', '.join(lines)}; after [{', '.join(after)}]")


def _dependence(dependence: Dependence, numbers: dict[Step, int]) -> str:
    text = _definition(dependence.source, numbers)
    if dependence.loop:
        text = f"loop_phi({text}) distance {dependence.distance.trips}"
    text += f" from trip {dependence.first_trip}" * bool(dependence.first_trip)
    return f"{dependence.kind} {text}" + " if clamped" * dependence.only_if_clamped


def _definition(definition: Definition, numbers: dict[Step, int]) -> str:
    members = ", ".join(map(str, sorted({numbers[each.use.step] for each in definition.accesses() if each.use})))
    return members if definition.use else f"phi({members})"
