"""The samples of `test/unit/op_samples.py` in other shapes and element types, as far as the verifier takes them."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from op_samples import SAMPLES, Sample
from tiles import Form

from ptopass import pipeline
from ptopass.diagnostics import CompileError
from ptopass.dialects import pto
from ptopass.target import Arch, Core, Space

_LEFT_OUT = re.compile(r"Phase|E8M0|vector<|:ZZ")
"""Unit flags come in pairs, and no plain transfer fills the rest."""
_ROWS, _COLS = 16, 64


class Shaping(NamedTuple):
    """What takes the place of f32, and of 16 rows and 64 columns, in a sample."""

    element: str
    rows: int
    cols: int


class Parameter(NamedTuple):
    name: str
    role: pto.Role | None
    spec: str
    form: Form | None
    """None unless it is a tile."""


class Variant(NamedTuple):
    sample: Sample
    parameters: list[Parameter]

    @classmethod
    def of(cls, sample: Sample, shaping: Shaping) -> "Variant":
        sizes, parameters = {_ROWS: shaping.rows, _COLS: shaping.cols}, []
        for operand in pto.OPS[f"pto.{sample.name}"].definition.operands:
            for spec in sample.operands.get(operand.name, ()):
                spec = re.sub(r"(?<=[:x])\d+", lambda size: str(sizes.get(int(size[0]), size[0])), spec)
                spec = spec.replace("f32", shaping.element)
                is_tile = ":" in spec and not spec.startswith("gm:")
                parameters.append(Parameter(operand.name, operand.role, spec, Form.of(spec) if is_tile else None))
        return cls(sample, parameters)

    def text(self, values: Sequence[str], types: Sequence[str]) -> str:
        operands = pto.OPS[f"pto.{self.sample.name}"].definition.operands
        sizes = ", ".join(str(len(self.sample.operands.get(operand.name, ()))) for operand in operands)
        head = f'"pto.{self.sample.name}"({", ".join(values)}) <{{operandSegmentSizes = array<i32: {sizes}>}}>'
        return f"{head} {self.sample.attributes} : ({', '.join(types)}) -> ()"

    def in_place(self, types: Sequence[str], placed: bool = False) -> tuple[int, ...] | None:
        """The numbers of the operands that may be the destination too, or None if the op does not take those types."""
        names = [f"%v{number}" for number in range(len(types))]
        arguments = ", ".join(f"{name}: {type}" for name, type in zip(names, types, strict=True))
        lines = [f"%t{n} = pto.alloc_tile : {each.form.type()}" for n, each in enumerate(self.parameters) if each.form]
        lines += ["%zero = arith.constant 0 : index"]
        values = ["%zero" if type == "index" else name for name, type in zip(names, types, strict=True)]
        for number, (type, _, constant) in enumerate(each.spec.partition("=") for each in self.parameters):
            if constant and type != "index":
                lines.append(f"%given{number} = arith.constant {constant} : {type}")
                values[number] = f"%given{number}"
        body = "\n".join([*lines, self.text(values, types), "return"])
        return _probe(f"func.func private @k({arguments}) {{\n{body}\n}}", self.sample.arch, placed)


@cache
def _probe(text: str, chip: str, placed: bool) -> tuple[int, ...] | None:
    try:
        module = pipeline.load(text, arch=Arch(chip))
    except CompileError:
        return None
    as_written = pipeline.read(text, arch=Arch(chip)).walk() if placed else ()
    if any(isinstance(op, pto.PtoOp) and pto.lacks_scratch(op, Arch(chip)) for op in as_written):
        return None  # At level3 the input must give the scratch tile.
    effects = [each for op in module.walk() if (each := pto.effects_of(op, Arch(chip)))]
    return tuple(value.index for value in effects[0].in_place) if len(effects) == 1 else ()


@cache
def samples_for(arch: Arch, core: Core) -> list[Sample]:
    def suits(sample: Sample) -> bool:
        forms = (each.form for each in Variant.of(sample, Shaping("f32", _ROWS, _COLS)).parameters)
        return {form.space is Space.VEC for form in forms if form} <= {core is Core.VECTOR}

    return [each for each in SAMPLES if each.arch == arch and not _LEFT_OUT.search(repr(each)) and suits(each)]
