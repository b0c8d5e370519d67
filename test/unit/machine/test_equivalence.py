"""The comparison of dataflow accepts what is harmless, and notices each way of going wrong."""

import pytest
from sketch import SIGNAL, kernel

from ptopass import pipeline
from ptopass.machine.equivalence import Behaviour, difference
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import interpreters_of

TILES = "tile %x: V @ 0\ntile %y: V @ 2048\ntile %z: V @ 4096\n"
ORIGINAL = "load %in0 %x\nload %in8 %y\ntsub %x %y %z\nstore %z %out0\n"


def compare(original, changed):
    behaviours = []
    for body in (original, changed):
        (only,) = interpreters_of(pipeline.load(kernel(body)))
        behaviours.append(Behaviour.of(only, Inputs((2,)), 1000))
    return difference(*behaviours)


@pytest.mark.parametrize(
    "changed",
    [
        "load %in8 %x\nload %in0 %z\ntsub %z %x %z\nstore %z %out0",
        "load %in0 %z\ntmov %z %x\nload %in8 %y\ntsub %x %y %z\ntmov %z %z\nstore %z %out0",
        "load %in4 %z\n" + ORIGINAL,
    ],
    ids=["moved and reordered", "copied", "dead load of the same bytes"],
)
def test_same_dataflow(changed):
    assert compare(TILES + ORIGINAL, TILES + changed) is None


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("tsub %x %y", "tsub %y %x", "computed differently"),
        ("tsub", "tadd", "computed differently"),
        ("%in8", "%in4", "computed differently"),
        ("%out0", "%out4", "computed differently"),
        ("store %z %out0", "", "computed differently"),
        ("@ 2048", "@ 2016", "computed differently"),
        ("load %in0 %x", "load %out8 %x\nload %in0 %x", "which the original does not"),
        ("store", "%q = arith.subi %n, %c2 : index\n%r = arith.divsi %c1, %q : index\nstore", "divides by zero"),
    ],
)
def test_other_dataflow(old, new, complaint):
    assert complaint in compare(TILES + ORIGINAL, (TILES + ORIGINAL).replace(old, new))


def test_a_store_may_not_pass_a_signal():
    late = ORIGINAL.replace("store", f"{SIGNAL}\nstore")
    assert "tnotify" in compare(TILES + ORIGINAL + SIGNAL, TILES + late)


def test_placement_is_judged_against_tiles_that_lie_apart():
    apart = "tile %x: V\ntile %y: V\ntile %z: V\n"
    assert compare(apart + ORIGINAL, TILES.replace("4096", "0") + ORIGINAL) is None
    assert compare(apart + ORIGINAL, TILES.replace("2048", "0") + ORIGINAL)


def test_anything_may_stand_for_a_tile_that_was_never_written():
    body = "load %in0 %x\nstore %y %out0"
    assert compare("tile %x: V\ntile %y: V\n" + body, "tile %x: V @ 0\ntile %y: V @ 0\n" + body) is None
