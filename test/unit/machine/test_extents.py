"""The machine keeps what an op may touch apart from what it must write."""

from dataclasses import replace

import pytest
from sketch import kernel

from ptopass import pipeline
from ptopass.dialects import pto
from ptopass.dialects.pto import Access, Part, Role
from ptopass.dialects.pto.extents import Window
from ptopass.machine.dataflow import Dataflow, first_difference
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import interpreters_of

FILL = "pto.texpands ins(%two : f32) outs({} : ${})\n"
NZ = "!pto.tile_buf<mat, 32x32xf16, blayout=col_major, slayout=row_major>"


@pytest.fixture
def run(monkeypatch):
    """Runs a kernel in which `texpands` has the given extents."""

    def run(body, may, must, dataflow=None, **settings):
        module, op = pipeline.load(kernel(body, **settings)), pto.OPS["pto.texpands"]

        def refine(op, arch, effects):
            return effects._replace(accesses=(Access(op.dst, Role.WRITE, may, must),))

        monkeypatch.setattr(op, "definition", replace(op.definition, refine=refine))
        (interpreter,) = interpreters_of(module)
        return interpreter.run(Inputs((1,)), 1000, dataflow)

    return run


@pytest.mark.parametrize(
    ("may", "must", "row", "depends"),
    [
        (Part.VALID, Part.VALID, 8, False),
        (Part.VALID, Window(8, 64), 0, False),
        (Part.VALID, Window(8, 64), 1, True),
        (Part.VALID, Part.NOTHING, 0, True),
    ],
)
def test_only_bytes_that_must_be_written_forget_what_they_held(run, may, must, row, depends):
    results = []
    for source in ("%in0", "%in8"):
        tiles = f"tile %x: BIG @ 0\ntile %top: V @ 0\ntile %bottom: V @ 2048\ntile %some: V @ {row * 256}\n"
        body = f"{tiles}load {source} %top\nload {source} %bottom\n{FILL.format('%x', 'BIG')}store %some %out0"
        run(body, may, must, dataflow := Dataflow())
        results.append(dataflow.snapshot())
    assert bool(first_difference(*results)) == depends


@pytest.mark.parametrize(
    ("may", "spans"),
    [(Part.SHAPE, [(128 + 256 * row, 256 + 256 * row) for row in range(8)]), (Part.WHOLE, [(128, 128 + 2048)])],
)
def test_the_whole_of_a_window_has_the_shape_of_its_parent(run, may, spans):
    body = "tile %x: V @ 0\n%w = pto.subview %x[%c0, %c32] sizes [8, 32] : $V -> $HALF\n" + FILL.format("%w", "HALF")
    assert run(body, may, Part.NOTHING).instructions[0].touched[0].spans() == spans


@pytest.mark.parametrize(("by_rows", "rows"), [(True, 5), (False, 16)])
def test_rows_of_an_nz_tile_are_exact_on_request(run, by_rows, rows):
    body = "tile %x: NZ @ 0\n%h = arith.constant 1.0 : f16\npto.texpands ins(%h : f16) outs(%x : $NZ)"
    fill = run(body, Window(5, 32, by_rows=by_rows), Part.NOTHING, core="cube", NZ=NZ).instructions[0]
    assert fill.touched[0].spans() == [(0, rows * 32), (1024, 1024 + rows * 32)]
