"""Canonical dependences, placement and event ids, seen in the plan; and the checker on what comes of them."""

import re
from collections import Counter
from pathlib import Path

import pytest
from sketch import kernel

import ptopass
from ptopass import pipeline
from ptopass.analysis.dependences import Dependences
from ptopass.analysis.memory_ssa import MemorySSA, Purpose
from ptopass.analysis.program import Program
from ptopass.dialects import pto
from ptopass.machine.explore import QUICK, check
from ptopass.options import Options, Sync
from ptopass.passes.plan_memory import PlanMemory
from ptopass.passes.sync.flags import Barrier
from ptopass.passes.sync.planning import plan_sync
from ptopass.target import Pipe

HAZARDS = Path(__file__).parents[1] / "kernels" / "hazards"
LOADED, READ = (Pipe.MTE2, Pipe.V), (Pipe.V, Pipe.MTE2)
CONDITION = "%c = arith.cmpi slt, %n, %c4 : index\n"


def plan_of(text, event_ids=8):
    module = pipeline.load(text)
    PlanMemory().apply(None, module)
    (function,) = pto.functions_of(module)
    return plan_sync(Dependences(Program(function), Purpose.SYNC), event_ids)


def sketched(body, event_ids=8):
    """The plan for a body with the tiles %t0 to %t9, once the checker has found nothing in its compiled form."""
    text = kernel("".join(f"tile %t{n}: V @ {2048 * n}\n" for n in range(10)) + body)
    module = pipeline.load(text)
    pipeline.lower(module, Options(level=3, sync=Sync.INSERT, event_ids=event_ids))
    assert not [witness.finding for verdict in check(module, effort=QUICK) for witness in verdict.witnesses]
    return plan_of(text, event_ids)


def channels(plan, direction):
    return [channel for channel in plan.channels if channel.direction == direction]


def ids(plan, direction):
    return [channel.first_id for channel in channels(plan, direction)]


def loop(body):
    return f"scf.for %i = %c0 to %n step %c1 {{\n{body}\n}}\n"


def test_the_arms_share_their_flags_because_their_writers_are_one(monkeypatch):
    text = (HAZARDS / "matmul_first_or_accumulate.pto").read_text()
    merged = Counter(channel.direction for channel in plan_of(text).channels)
    monkeypatch.setattr(MemorySSA, "_canonical", lambda self, definition, body: definition)
    apart = Counter(channel.direction for channel in plan_of(text).channels)
    assert merged[Pipe.M, Pipe.MTE1] == 1 < apart[Pipe.M, Pipe.MTE1]


def test_sinks_in_both_arms_await_one_flag():
    plan = sketched(f"load %in0 %t0\n{CONDITION}scf.if %c {{\ntexp %t1 %t1\ntexp %t0 %t2\n}} else {{\ntneg %t0 %t2\n}}")
    (channel,) = channels(plan, LOADED)
    assert [wait.anchor.op.name for wait in channel.waits] == ["pto.texp", "pto.tneg"]


def test_a_set_enters_a_branch_only_to_get_past_other_work():
    body = CONDITION + "scf.if %c {{\nload %in0 %t0\n{}\n}}\ntexp %t0 %t2"
    assert [len(channel.sets) for channel in sketched(body.format("")).channels] == [1]
    assert [len(channel.sets) for channel in sketched(body.format("load %in0 %t1")).channels] == [2]


def test_an_id_is_not_reused_merely_because_its_wait_comes_earlier():
    assert ids(sketched("load %in0 %t0\ntexp %t0 %t0\nload %in0 %t1\ntexp %t1 %t1"), LOADED) == [0, 1]


def test_an_id_is_reused_once_its_wait_happens_before_the_set():
    assert ids(sketched("load %in0 %t0\ntexp %t0 %t1\nload %in0 %t0\ntexp %t0 %t1"), LOADED) == [0, 0]


def test_the_inputs_own_ids_and_the_scalar_pipes_id_0_are_left_alone():
    assert ids(sketched("set MTE2 V 0\nload %in0 %t0\ntexp %t0 %t0\nwait MTE2 V 0"), LOADED) == [1]
    assert ids(
        sketched("load %in0 %t0\n%v = pto.tgetval ins(%t0, %c0 : $V, index) outs : f32"), (Pipe.MTE2, Pipe.S)
    ) == [1]


def test_a_ring_has_an_id_for_each_iteration_that_the_source_may_run_ahead():
    plan = sketched(loop("%row = arith.muli %i, %c8 : index\n" + _STORE_ROWS))
    (forward,), (back,) = channels(plan, (Pipe.V, Pipe.MTE3)), channels(plan, (Pipe.MTE3, Pipe.V))
    assert forward.ring == back.distance == 2


_STORE_ROWS = """%rows = pto.partition_view %out_view, offsets = [%row, %c0], sizes = [%c8, %c64] \
: !pto.tensor_view<?x?xf32> -> $PART
%slot = arith.remui %i, %c2 : index
%offset = arith.muli %slot, %c2048 : index
%address = arith.index_cast %offset : index to i64
%t = pto.alloc_tile addr = %address : $V
name %t: V
name %rows: PART
texp %t9 %t
store %t %rows"""


@pytest.mark.parametrize("event_ids", [1, 2, 8])
def test_flags_that_are_live_together_are_merged_until_the_ids_suffice(event_ids):
    loads, reads = ("".join(line.format(n) for n in range(10)) for line in ("load %in0 %t{}\n", "texp %t{0} %t{0}\n"))
    plan = sketched(loads + reads, event_ids)
    assert sorted(ids(plan, LOADED)) == list(range(event_ids))
    assert not [node for node in plan.program.body.walk() if isinstance(node, Barrier)]


def test_an_acknowledgement_frees_ids_that_nothing_else_does():
    plan = sketched("".join(f"load %in0 %t{n}\ntexp %t{n} %t{n}\n" for n in range(3)), event_ids=2)
    assert ids(plan, LOADED) == [0, 1, 0]
    assert len(channels(plan, READ)) == 1


def test_loops_in_a_row_share_a_seed_when_ids_are_short():
    body = "".join(loop(f"load %in0 %t{n}\ntexp %t{n} %t9") for n in range(3))
    assert [len(channel.members) for channel in channels(sketched(body), READ)] == [1, 1, 1]
    assert max(len(channel.members) for channel in channels(sketched(body, event_ids=2), READ)) > 1


def test_rings_shorten_to_the_ids_that_there_are():
    text = (HAZARDS / "sixteen_slots.pto").read_text()
    assert [{channel.ring for channel in plan_of(text, count).channels} for count in (8, 3)] == [{8}, {3}]


@pytest.mark.parametrize(
    ("between", "in_arm"), [("", True), ("store %y %in8", False)], ids=["next on its pipe", "another store follows"]
)
def test_a_reload_that_only_one_arm_makes_holds_up_only_that_arm(between, in_arm):
    body = f"""tile %x: V @ 0
        tile %y: V @ 2048
        tile %z: V @ 4096
        store %x %out0
        {between}
        %some = arith.cmpi sgt, %n, %c0 : index
        scf.if %some {{
        load %out4 %z
        }}"""
    module = ptopass.compile(kernel(body), level=3, sync="insert").module
    flags = [op for op in module.walk() if op.name in ("pto.set_flag", "pto.wait_flag")]
    assert [op.parent_op().name == "scf.if" for op in flags] == [in_arm] * 2


def test_each_core_of_a_function_writes_its_own_scalar_back_before_its_signal():
    section = """pto.section.{} {{
        pto.store_scalar %two, %out[%c{}] : !pto.ptr<f32>, f32
        pto.sync.set <PIPE_{}>, 0
        }}
        """
    text = kernel(section.format("cube", 0, "FIX") + section.format("vector", 64, "MTE3"))
    text = re.sub(r"attributes {pto.kernel_kind.*>}", "", text)
    cpp = ptopass.compile(text, level=2, sync="insert").cpp
    before_signals = re.findall(r"(?s)\] = 2\.0f;(.*?)cross_core_sync", cpp)
    assert ["dcci" in each for each in before_signals] == [True, True]
