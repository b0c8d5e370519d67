import json
import re
from pathlib import Path

import numpy as np
import pytest
from sketch import kernel, verdict

import ptopass
from ptopass import pipeline
from ptopass.cli import check as check_command
from ptopass.cli import explain, timeline
from ptopass.dialects.pto import PopOp, PushOp
from ptopass.explain.chain import between
from ptopass.machine.block import blocks_of
from ptopass.machine.inputs import Inputs
from ptopass.machine.timing import Schedule
from ptopass.report.describe import assertion_for, describe
from ptopass.target.costs import Case

EXAMPLES = Path(__file__).parents[3] / "examples"
MIXED, ADD = ((EXAMPLES / f"{name}.pto").read_text() for name in ("matmul_relu", "add"))
LOOP = "%result = pto.alloc_tile : !half\n    scf.for %row = %c0 to %rows step"
# Only a run shows that these counts differ.
POPS_MORE = MIXED.replace(LOOP, "%more = arith.muli %rows, %rows : index\n" + LOOP.replace("%rows", "%more"))
SIGNALS = """func.func @k() {{
pto.section.cube {{
{}
}}
pto.section.vector {{
{}
}}
return
}}"""
SET, WAIT = "pto.sync.set <PIPE_MTE2>, {}", "pto.sync.wait <PIPE_MTE2>, {}"


def run_block(text, watcher=None, **pinned):
    (block,) = blocks_of(pipeline.load(text))
    return block.run(Inputs((1,), pinned=pinned), 10_000, watcher)


def test_a_pop_executes_after_its_push_and_a_push_after_its_slot_is_free():
    counts = [0, 0, 0]

    def watch(frame, work):
        if isinstance(work.op, PushOp | PopOp):
            counts[frame.run.number] += 1
            assert max(counts[1:]) <= counts[0] <= min(counts[1:]) + 4

    assert run_block(MIXED, watch, rows=320).hang is None
    assert counts == [10, 10, 10]


def test_an_error_in_one_core_reaches_the_caller():
    def watch(frame, work):
        if frame.run.number == 2:
            raise KeyError

    with pytest.raises(KeyError):
        run_block(MIXED, watch, rows=320)


@pytest.mark.parametrize(("case", "signal"), [(Case.ALONE, 220), (Case.BUSY, 500)])
def test_a_pop_starts_a_signal_after_its_push_is_done(case, signal):
    runs = run_block(MIXED, rows=32).runs
    schedule = Schedule(runs, case)
    (push,), (pop,) = (
        [busy for busy in core.busy if isinstance(busy.instruction.op, PushOp | PopOp)] for core in schedule.cores[:2]
    )
    assert push.done + signal <= pop.start <= push.done + signal + 30
    path = sum(cycles for _, cycles in schedule.critical_path())
    assert path == pytest.approx(max(core.timer.now for core in schedule.cores))


@pytest.mark.parametrize(
    ("cube", "vector", "outcome"),
    [
        ([SET.format(1), WAIT.format(2)], [WAIT.format(1), SET.format(2)], None),
        ([WAIT.format(2), SET.format(1)], [WAIT.format(1), SET.format(2)], "the cores wait for each other"),
        ([SET.format(1)], [WAIT.format(1), WAIT.format(1)], "no core sends one"),
    ],
)
def test_signals_join_the_cores(cube, vector, outcome):
    findings = ptopass.check(SIGNALS.format("\n".join(cube), "\n".join(vector))).findings
    assert [fault.message.rpartition("and ")[2] for fault in findings] == [outcome] * bool(outcome)


def test_every_tool_reports_a_hang(tmp_path):
    (fault,) = ptopass.check(POPS_MORE).findings
    assert (fault.kind, fault.message.rpartition(": ")[2]) == ("between cores", "this pop waits for ever")
    with pytest.raises(ptopass.CompileError, match="pushes 1 and vector core 0 pops at least 2"):
        ptopass.estimate(POPS_MORE, {"rows": 32})
    (source := tmp_path / "k.pto").write_text(POPS_MORE)
    with pytest.raises(ptopass.CompileError, match="waits for ever"):
        timeline.main([str(source), "-o", str(tmp_path / "k.svg")])
    assert "The kernel hangs at line" in (tmp_path / "k.svg").read_text()


def test_the_timeline_has_all_cores_on_one_axis(tmp_path, capsys):
    timeline.main([str(EXAMPLES / "matmul_relu.pto"), "--arg", "rows=64", "-o", str(tmp_path / "k.json")])
    events = json.loads((tmp_path / "k.json").read_text())["traceEvents"]
    assert {event["pid"] for event in events} == {1}
    assert {"cube FIX", "vector 0 V", "vector 1 V"} <= {e["args"]["name"] for e in events if e["ph"] == "M"}
    assert any(re.fullmatch(r"waits for tpush_to_aiv \(line \d+\) on cube", event["name"]) for event in events)
    assert "Bound by" in capsys.readouterr().out


def test_explain_follows_a_fifo():
    lines = [next(n for n, line in enumerate(MIXED.splitlines(), 1) if op in line) for op in ("tmatmul", "trelu")]
    text = between(ptopass.compile(MIXED).module, tuple(lines), {}, {})
    assert re.search(r"(?s)trelu .* after tmatmul .*wait M->FIX.*tpop_from_aic .* waits for tpush.*wait MTE2->V", text)


BY_512 = """tile %x: V @ 0
%whole = arith.divsi %n, %c512 : index
{}
scf.for %i = %c0 to %whole step %c1 {{
set V MTE2 0
wait V MTE2 0
}}
%rest = arith.remsi %n, %c512 : index
%odd = arith.cmpi ne, %rest, %c0 : index
scf.if %odd {{
wait V MTE2 0
}}
load %in0 %x"""


def test_a_refusal_shows_an_assertion_that_lifts_it():
    (witness,) = verdict(BY_512.format("")).faults
    assert str(witness.precondition) == "n % 512 == 0"
    lines = assertion_for(witness.precondition)
    assert all(line in str(describe(witness).error()) for line in lines)
    guarded = verdict(BY_512.format("\n".join(lines)))
    assert guarded.is_clean
    assert {512, 1024, 1536} <= guarded.values["n"]
    assert "DEBUG_CHECK" in ptopass.compile(kernel(BY_512.format("\n".join(lines))), level=3).cpp


def test_an_assertion_hides_no_fault_on_the_inputs_that_it_admits():
    body = "%ok = arith.cmpi sge, %n, %c1000 : index\npto.assert %ok : i1\nwait V MTE2 0"
    (witness,) = verdict(body).faults
    assert witness.run.arguments["n"] >= 1000
    assert witness.precondition is None


def test_o2_moves_nothing_across_an_assertion():
    body = """tile %x: V
tile %y: V
tile %z: V
scf.for %i = %c0 to %n step %c1 {
load %in0 %x
texp %x %x
store %x %out0
%ok = arith.cmpi slt, %i, %c3 : index
pto.assert %ok : i1
load %in8 %y
texpands %two %z
tadd %y %z %y
store %y %out8
}"""

    def work(optimize):
        (block,) = blocks_of(ptopass.compile(kernel(body), optimize=optimize).module)
        (run,) = block.run(Inputs((8,)), 10_000).runs
        assert run.failed_assertion
        return sorted(each.op.name for each in run.instructions if hasattr(each, "touched"))

    assert work(2) == work(0)


def test_blocks_bounds_the_index(tmp_path, capsys):
    body = """%block = pto.get_block_idx
%index = arith.index_cast %block : i64 to index
%late = arith.cmpi sge, %index, %c2 : index
scf.if %late {
wait V MTE2 0
}"""
    (source := tmp_path / "k.pto").write_text(kernel(body))
    assert [check_command.main([str(source), "--blocks", count]) for count in "23"] == [0, 1]


def test_the_verdict_names_the_bound_and_its_stalls_make_up_the_rest():
    written, tuned = (ptopass.estimate(ADD, {"rows": 256}, optimize=level).alone for level in (0, 2))
    assert written.resource == tuned.resource == "the MTE2 pipe (load)"
    assert written.bound == pytest.approx(32 * 16384 / 58.6)
    assert "second buffer" in written.advice[0]
    assert written.bound + sum(stall.cycles for stall in written.stalls) == pytest.approx(written.cycles, abs=3)
    assert tuned.cycles < 1.15 * tuned.bound < written.cycles
    assert ptopass.estimate(ADD, {"rows": 256}, optimize=2).busy.resource == "the chip's bandwidth"


def test_a_scalar_load_pays_for_each_new_line_and_reads_a_given_array():
    body = """%ints = pto.castptr %in : !pto.ptr<f32> -> !pto.ptr<i32>
scf.for %i = %c0 to %n step %c1 {
%v = pto.load_scalar %in[%i] : !pto.ptr<f32> -> f32
pto.store_scalar %v, %out[%i] : !pto.ptr<f32>, f32
}"""
    one, two = (ptopass.estimate(kernel(body), {"n": n}) for n in (16, 17))
    assert 400 < two.alone.cycles - one.alone.cycles < 420
    assert 200 < two.busy.cycles - one.busy.cycles < 220
    with pytest.raises(ptopass.CompileError, match="was given 4 elements"):
        ptopass.estimate(kernel(body), {"n": 5, "in": np.zeros(4, np.float32)})


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ({}, {}, "the scalar argument 'rows' must be given"),
        ({"row": 32}, {}, "no argument 'row'.*rows"),
        ({"rows": 1.5}, {}, "'rows' needs a value of type index"),
        ({"rows": 32, "x": 3}, {}, "'x' is an array"),
        ({"rows": 33}, {}, "rows must be a multiple of 32"),
        ({"rows": 32}, {"blocks": 0}, "blocks must be an integer of at least 1"),
        ({"rows": 32}, {"block": 1}, "block must be from 0 to 0"),
        ({"rows": 32}, {"function": "f"}, "no kernel 'f'"),
    ],
)
def test_wrong_arguments_are_named(args, options, message):
    with pytest.raises(ptopass.CompileError, match=message):
        ptopass.estimate(MIXED, args, **options)


@pytest.mark.parametrize("lines", [["37", "66"], ["37", "38"]])
def test_explain_says_if_every_run_fails_an_assertion(lines):
    with pytest.raises(ptopass.CompileError, match="must be a multiple of 32"):
        explain.main([str(EXAMPLES / "matmul_relu.pto"), *lines, "--arg", "rows=33"])
