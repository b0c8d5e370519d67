"""The list scheduler, and the order that it must keep."""

from sketch import kernel
from xdsl.context import Context

import ptopass
from ptopass import pipeline
from ptopass.dialects import pto
from ptopass.passes.optimize.base import FunctionAnalyses
from ptopass.passes.optimize.list_scheduler import ListScheduler
from ptopass.passes.optimize.occupancy import Occupancy
from ptopass.passes.optimize.precedence import predecessors
from ptopass.passes.optimize.pressure import MemoryPressure
from ptopass.registry import find_pass

CHAINS = (
    "tile %x: V\ntile %y: V\nload %in0 %x\ntexp %x %x\nstore %x %out0\n"
    "BETWEEN\nload %in8 %y\ntabs %y %y\nstore %y %out8"
)


def analysed(body, **types):
    (function,) = pto.functions_of(pipeline.load(kernel(body, **types)))
    (analyses,) = FunctionAnalyses(function).cores
    return analyses, predecessors(analyses, list(function.body.ops)[:-1])


def edges(body):
    _, before = analysed(body)
    number = {node: index for index, node in enumerate(before)}
    return {(number[earlier], number[node]) for node, each in before.items() for earlier in each}


def schedule(body, **types):
    analyses, before = analysed(body, **types)
    number = {node: index for index, node in enumerate(before)}
    pressure = MemoryPressure(number, Occupancy(analyses), analyses.liveness.buffers())
    return [number[node] for node in ListScheduler(before, pressure, analyses.program.arch).best()]


def test_independent_chains_have_no_edge_between_them():
    assert edges(CHAINS.replace("BETWEEN", "")) == {(0, 1), (1, 2), (3, 4), (4, 5)}


def test_a_write_follows_every_read_of_what_it_replaces():
    body = "tile %x: V\ntile %y: V\ntile %z: V\ntexpands %two %x\ntexp %x %y\ntabs %x %z\ntexpands %two %x"
    assert edges(body) == {(0, 1), (0, 2), (0, 3), (1, 3), (2, 3)}


def test_global_accesses_stay_on_their_side_of_a_barrier():
    assert edges(CHAINS.replace("BETWEEN", "barrier ALL")) >= {(0, 3), (2, 3), (3, 4), (3, 6)}


def test_an_op_with_an_unknown_attribute_is_passed_by_nothing():
    pinned = "tile %z: V\npto.texpands ins(%two : f32) outs(%z : $V) {my.mark}"
    assert schedule(CHAINS.replace("BETWEEN", pinned)) == list(range(7))


def test_an_op_follows_the_scalar_that_it_uses():
    body = "tile %x: V\n%v = pto.load_scalar %in[%c0] : !pto.ptr<f32> -> f32\n%w = arith.addf %v, %v : f32\n"
    assert edges(body + "pto.texpands ins(%w : f32) outs(%x : $V)") == {(0, 1)}


def test_loads_go_first():
    assert schedule(CHAINS.replace("BETWEEN", ""))[:2] == [0, 3]


def test_nothing_moves_up_when_memory_is_full():
    large = "!pto.tile_buf<vec, 8x4096xf32, valid=8x64>"
    assert schedule(CHAINS.replace("BETWEEN", ""), V=large) == list(range(6))


def test_a_loop_gets_slots_after_a_nest_that_takes_longer_than_a_float_resolves():
    def loop(counter, body):
        return f"scf.for {counter} = %c0 to %n step %c1 {{\n{body}\n}}\n"

    nest = "tile %x: V\nload %in0 %x\nstore %x %out0"
    last = loop("%last", nest.replace("%x", "%y"))
    for level in range(14):
        nest = loop(f"%i{level}", nest)
    module = pipeline.load(kernel(nest + last))
    for name in ("plan-memory", "rename-tiles", "multi-buffer"):
        find_pass(name)().apply(Context(), module)
    assert "%y_slots" in ptopass.print_ir(module)
