"""The ops' values and their declared effects are written apart, and must agree on the bytes that each op touches."""

import operator
import subprocess
import sys

import numpy as np
import pytest
from op_runs import SampleRun
from op_samples import SAMPLES

from ptopass.dialects import pto
from ptopass.dialects.pto import Part, Role
from ptopass.dialects.pto.extents import Dimension, Element, Window
from ptopass.dialects.pto.values import OpCall, TileData, Touch
from ptopass.dialects.pto.values.memory import round_up

WITHOUT_VALUE = ("comm.", "tprint", "tget_scale_addr")
RUNNABLE = [sample for sample in SAMPLES if not sample.name.startswith(WITHOUT_VALUE)]
PARTIAL = {"16x64": "11x43", "16x1": "11x1", "1x64": "1x43"}


def with_partial_shapes(sample):
    """None unless all its tiles are plain, and of the usual shapes."""
    operands = {}
    for name, specs in sample.operands.items():
        element, *rest = specs[0].split(":")
        if element == "gm" and rest[1] in PARTIAL and sample.name in ("tload", "tstore"):
            specs = [f"gm:{rest[0]}:{PARTIAL[rest[1]]}"]
        elif rest and specs[0] == "ui8:16x32":
            specs = ["ui8:16x32:ND:11x6"]
        elif rest and element != "gm":
            if len(specs) > 1 or len(rest) > 2 or rest[0] not in PARTIAL:
                return None
            specs = [f"{element}:{rest[0]}:{(*rest, 'ND')[1]}:{PARTIAL[rest[0]]}"]
        operands[name] = specs
    return sample._replace(operands=operands) if operands != sample.operands else None


def size_of(size, data):
    if isinstance(size, int):
        return size
    if isinstance(size, Dimension):
        return (data[size.of].rows, data[size.of].cols)[size.axis]
    combine = {"min": min, "max": max}.get(size.operator) or getattr(operator, size.operator)
    return combine(size_of(size.left, data), size_of(size.right, data))


def bytes_of(extent, value, data):
    operand = data[value]
    row, col, rows, cols = 0, 0, operand.rows, operand.cols
    if isinstance(extent, Element):
        operand, col, rows, cols = operand.flat(), data[extent.offset], 1, 1
    elif extent is Part.NOTHING:
        rows = 0
    elif isinstance(operand, TileData):
        type = operand.type
        if isinstance(extent, Window):
            row, col = [data[at] for at in extent.at] or (0, 0)
            rows, cols = size_of(extent.rows, data), size_of(extent.cols, data)
        elif extent is not Part.VALID:
            rows, cols = type.rows, type.cols
        rows, cols = min(rows, type.rows - row), round_up(min(cols, type.cols - col), type.box[1])
        rows = rows if getattr(extent, "by_rows", False) else round_up(rows, type.box[0])
    return marked(operand.storage, [(operand.address, operand.patch(rows, cols, row, col))])


def marked(storage, patches):
    mask = np.zeros_like(storage.data)
    for address, patch in patches:
        patch.put(mask, address, (1 << 8 * patch.size) - 1)
    return mask > 0


def disagreements(op, arch, data):
    effects, log = pto.effects_of(op, arch), []
    storages = {value: data[value].storage for value in op.operands if isinstance(value.type, pto.MemoryType)}
    before = {value: storage.data.copy() for value, storage in storages.items()}

    def declared(value, part, test):
        masks = [bytes_of(getattr(a, part), value, data) for a in effects.accesses if a.value is value and test(a.role)]
        return np.any([np.zeros(before[value].shape, bool), *masks], axis=0)

    def execute():
        OpCall(op, arch)(*(data[value] for value in op.operands))
        return {value: storage.data.copy() for value, storage in storages.items()}

    for storage in storages.values():
        storage.log = log
    first = execute()
    written = {
        value: marked(storage, [entry[2:] for entry in log if entry[0] is not Touch.READ and entry[1] is storage])
        for value, storage in storages.items()
    }
    for value, storage in storages.items():
        storage.data[:] = np.where(declared(value, "may", lambda role: role.reads), before[value], ~before[value])
    second = execute()
    for value in storages:
        name, changed = pto.name_of(value), written[value] | (first[value] != before[value])
        if (changed & ~declared(value, "may", lambda role: role.writes)).any():
            yield f"writes more of {name}"
        if (declared(value, "must", lambda role: role is not Role.READ) & ~written[value]).any():
            yield f"writes less of {name}"
        if (first[value] != second[value])[written[value]].any():
            yield f"reads more for {name}"


@pytest.mark.parametrize("sample", RUNNABLE, ids=str)
def test_ops_touch_what_they_declare(sample):
    found = set()
    for variant in filter(None, (sample, with_partial_shapes(sample))):
        if variant is sample or sample.name not in ("tgather", "tsort32"):  # These take whole rows only.
            run = SampleRun(variant)
            assert run.ops
            found.update(text for op in run.ops for text in disagreements(op, run.arch, run.data))
    assert not found


def test_ops_declared_in_place_give_the_same_bits():
    for sample in RUNNABLE:
        check_in_place(sample)


def check_in_place(sample):
    run = SampleRun(sample)
    for number, value in enumerate(pto.effects_of(run.ops[-1], run.arch).in_place):
        apart, together = SampleRun(sample), SampleRun(sample)
        source = together.data[pto.effects_of(together.ops[-1], run.arch).in_place[number]]
        if len(run.ops) == 1 and value is not run.ops[-1].operand("acc_in"):
            assert together(dst=together["dst"].but(storage=source.storage)).tobytes() == apart().tobytes(), sample


def test_compiling_imports_no_numpy():
    script = f"import ptopass, sys; ptopass.compile({SAMPLES[0].text()!r}); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
