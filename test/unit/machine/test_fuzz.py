"""A quick, seeded share of what `tools/fuzz` does at length."""

import re
from collections import Counter
from itertools import product
from random import Random

import pytest
from judge import INVALID, judge, options_for
from kernels import draw_kernel
from op_samples import SAMPLES
from shrink import shrink
from sketch import kernel
from values import COMPARED, COMPARED_AT_O2, judge_values

from ptopass import pipeline
from ptopass.diagnostics import CompileError
from ptopass.dialects.pto import AllocTileOp, FlagOp
from ptopass.machine.explore import Effort, check
from ptopass.machine.findings import FindingKind
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import interpreters_of

BRIEF = Effort(runs=10, ops=10_000, ops_per_run=5_000)


@pytest.mark.parametrize(("optimize", "seed"), [*product([0], range(60)), *product([2], range(200, 230))])
def test_compiled_kernels_are_in_order_and_keep_their_dataflow(optimize, seed):
    """`python tools/fuzz SEED` shrinks a failure."""
    text = draw_kernel(Random(seed), optimize)
    failure = judge(text, options_for(text, optimize), rereads=seed % 5 == 0)
    assert failure is None or failure.kind == INVALID


@pytest.mark.parametrize(("optimize", "seeds"), [(0, range(300, 340)), (2, range(400, 416))])
def test_compiled_kernels_store_the_same_bits(optimize, seeds):
    """`python tools/fuzz SEED --values` shrinks a failure."""
    tally = Counter()
    for seed in seeds:
        text = draw_kernel(Random(seed), optimize, by_value=True)
        failure = judge_values(text, options_for(text, optimize), seed, tally)
        assert failure is None or failure.kind == INVALID, seed
    assert tally[COMPARED_AT_O2 if optimize else COMPARED] > 0.7 * len(seeds)


def test_tiles_that_are_put_on_each_other_give_other_values(monkeypatch):
    lower = pipeline.lower

    def overlapping(module, options):
        lower(module, options)
        first, *others = (op for op in module.walk() if isinstance(op, AllocTileOp))
        for op in others:
            op.addr.replace_all_uses_with(first.addr)

    text = kernel("tile %x: V\ntile %y: V\nload %in0 %x\nload %in8 %y\ntsub %x %y %y\nstore %y %out0")
    assert judge_values(text, options_for(text), 0) is None
    monkeypatch.setattr(pipeline, "lower", overlapping)
    assert judge_values(text, options_for(text), 0).kind == "other value"


def test_kernels_are_seldom_invalid_and_use_most_sampled_ops():
    texts, refused = [draw_kernel(Random(seed)) for seed in range(500)], 0
    sampled = {sample.name for sample in SAMPLES}
    assert len(sampled & set(re.findall(r"pto\.([\w.]+)", "".join(texts)))) > 0.75 * len(sampled)
    for text in texts[:60]:
        try:
            pipeline.load(text)
        except CompileError:
            refused += 1
    assert refused <= 2


def test_one_tensor_as_two_arguments_is_one_memory():
    text = """func.func @k(%a: !pto.ptr<f32>, %out: !pto.ptr<f32>, %x: f32) -> f32 {
      %c0 = arith.constant 0 : index
      pto.store_scalar %x, %out[%c0] : !pto.ptr<f32>, f32
      %y = pto.load_scalar %a[%c0] : !pto.ptr<f32> -> f32
      return %y : f32
    }"""
    kernel = next(interpreters_of(pipeline.load(text)))
    for pinned, count in (({"a": 0, "out": 1}, 2), ({"a": 0, "out": 0}, 1)):
        run = kernel.run(Inputs((1,), pinned=pinned), 100)
        assert len({work.touched[0] for work in run.instructions}) == count


def synchronised(seed):
    text = draw_kernel(Random(seed))
    module = pipeline.load(text)
    pipeline.lower(module, options_for(text))
    return module


def faults_in(module):
    return {witness.finding.kind for verdict in check(module, effort=BRIEF) for witness in verdict.faults}


@pytest.mark.parametrize("name", ["two_live_slots", "prefetch_3_slots", "matmul_k_loop_ping_pong", "one_armed_if"])
def test_deleting_any_one_flag_op_is_caught(name, request):
    text = (request.config.rootpath / "test" / "kernels" / "hazards" / f"{name}.pto").read_text()
    module = pipeline.load(text)
    pipeline.lower(module, options_for(text))
    assert not faults_in(module)
    flags = [op for op in module.walk() if isinstance(op, FlagOp)]
    assert flags
    for op in flags:
        block, following = op.parent, op.next_op
        op.detach()
        assert faults_in(module), op
        block.insert_op_before(op, following)


@pytest.mark.parametrize("name", ["two_live_slots", "prefetch_3_slots", "matmul_k_loop_ping_pong"])
def test_deleting_all_flags_of_one_direction_is_a_race(name, request):
    text = (request.config.rootpath / "test" / "kernels" / "hazards" / f"{name}.pto").read_text()
    module = pipeline.load(text)
    pipeline.lower(module, options_for(text))
    for direction in {(op.source, op.sink) for op in module.walk() if isinstance(op, FlagOp)}:
        broken = module.clone()
        for op in [op for op in broken.walk() if isinstance(op, FlagOp) and (op.source, op.sink) == direction]:
            op.detach()
        assert FindingKind.RACE in faults_in(broken), direction


def test_flags_that_are_called_redundant_can_all_go():
    removed = 0
    for seed in range(25):
        module = synchronised(seed)
        for op in [op for verdict in check(module, effort=BRIEF) for group in verdict.redundant_flags for op in group]:
            op.detach()
            removed += 1
        assert not faults_in(module), seed
    assert removed


def test_shrinking_keeps_the_failure_and_little_else():
    def fails(text):
        return "pto.tsub " in text and judge(text, options_for(text)) is None

    text = next(text for seed in range(100) if "pto.tsub " in (text := draw_kernel(Random(seed))))
    small = shrink(text, fails)
    assert fails(small)
    assert small.count(" ins(") == 1
