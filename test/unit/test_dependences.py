"""The dependence analysis, for each of its purposes. Instructions are numbered in the order of the text."""

from sketch import kernel

from ptopass import pipeline
from ptopass.analysis.dependences import Dependences
from ptopass.analysis.memory_ssa import Purpose
from ptopass.analysis.program import Program
from ptopass.dialects import pto

TILES = "tile %x: V @ 0\ntile %y: V @ 2048\ntile %z: V @ 4096\n"
CONDITION = "%c = arith.cmpi slt, %n, %c4 : index\n"
LOOP = "scf.for %i = %c0 to %n step %c1 {\n"


def analysed(body, purpose, **settings):
    (function,) = pto.functions_of(pipeline.load(kernel(TILES + body, **settings)))
    return Dependences(Program(function), purpose)


def described(dependences, found):
    """Each as its kind, the instructions of its source, and its distance."""
    number = dependences.program.instructions.index
    return {(each.kind, *sorted(map(number, each.source.instructions())), each.distance[0]) for each in found}


def of(body, sink, purpose=Purpose.SYNC, **settings):
    dependences = analysed(body, purpose, **settings)
    return described(dependences, dependences.of(dependences.program.instructions[sink]))


def seen_by_last(body):
    dependences = analysed(body, Purpose.VALUES)
    read = dependences.program.instructions[-1].accesses[-1]
    found = dependences.writes_seen_by(read)
    return described(dependences, found), any(each.source.undefined for each in found)


def test_sync_finds_each_kind_and_forgets_what_was_overwritten():
    body = "load %in0 %x\ntexp %x %y\nload %in8 %x\ntexp %x %z"
    assert of(body, 1) == {("RAW", 0, 0)}
    assert of(body, 2) == {("WAW", 0, 0), ("WAR", 1, 0)}
    assert of(body, 3) == {("RAW", 2, 0)}


def test_writers_of_one_pipe_and_the_same_bytes_are_one_source():
    assert of(CONDITION + "scf.if %c {\ntexp %y %x\n} else {\ntneg %y %x\n}\nstore %x %out0", 2) == {("RAW", 0, 1, 0)}


def test_writers_of_other_pipes_or_other_bytes_stay_apart():
    apart = {("RAW", 0, 0), ("RAW", 1, 0)}
    assert of(CONDITION + "scf.if %c {\ntexp %y %x\n} else {\nload %in0 %x\n}\nstore %x %out0", 2) == apart
    assert of(CONDITION + "scf.if %c {\nload %in0 %x\n} else {\nload %in0 %y\n}\ntadd %x %y %z", 2) == apart


def test_loops_that_cover_the_same_bytes_are_one_source():
    fill = """scf.for %i = %c0 to %c16 step %c8 {
    %half = pto.subview %big[%i, %c0] sizes [8, 64] : $BIG -> $V
    name %half: V
    load %in0 %half
    }\n"""
    tiles = "tile %big: BIG @ 8192\ntile %result: BIG @ 16384\n"
    body = f"{tiles}{CONDITION}scf.if %c {{\n{fill}}} else {{\n{fill}}}\ntexp %big %result"
    assert of(body, 2) == {("RAW", 0, 1, 0)}


def test_a_rotation_gives_its_distance():
    body = f"""{LOOP}%slot = arith.remui %i, %c3 : index
    %offset = arith.muli %slot, %c2048 : index
    %address = arith.index_cast %offset : index to i64
    %t = pto.alloc_tile addr = %address : $V
    name %t: V
    load %in0 %t
    store %t %out0
    }}"""
    assert of(body, 0) == {("WAW", 0, 3), ("WAR", 1, 3)}


def test_global_rows_conflict_only_where_they_overlap():
    assert of("store %x %out0\nload %out4 %y", 1) == {("RAW", 0, 0)}
    assert of("store %x %out0\nload %out8 %y", 1) == set()


def test_reordering_keeps_the_order_that_a_pipe_gives_sync_for_free():
    body = "texp %x %y\ntneg %y %z"
    assert of(body, 1, Purpose.SYNC, arch="a5") == set()
    assert of(body, 1, Purpose.REORDERING, arch="a5") == {("RAW", 0, 0)}


def test_reordering_keeps_every_reader_where_sync_keeps_the_last():
    body = "texp %x %y\ntneg %x %z\nload %in0 %x"
    assert of(body, 2, Purpose.SYNC) == {("WAR", 1, 0)}
    assert of(body, 2, Purpose.REORDERING) == {("WAR", 0, 0), ("WAR", 1, 0)}


def test_a_read_sees_the_last_write_alone():
    assert seen_by_last("load %in0 %x\nload %in8 %x\ntexp %x %y") == ({("RAW", 1, 0)}, False)


def test_a_read_after_a_loop_that_may_not_run_may_see_nothing_defined():
    assert seen_by_last(LOOP + "load %in0 %x\n}\ntexp %x %y")[1]
    assert not seen_by_last("scf.for %i = %c0 to %c4 step %c1 {\nload %in0 %x\n}\ntexp %x %y")[1]
