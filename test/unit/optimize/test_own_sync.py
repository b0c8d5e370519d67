"""Hand-written sync gives way to -O2, unless it may order what other cores see."""

import pytest
from sketch import kernel
from steps import LOOP, ROW, after, outline

import ptopass

CUT = "sizes = [%c8, %c64] : !pto.tensor_view<?x?xf32> -> $PART"
IN_TURNS = f"""tile %x: V
    scf.for %i = %c0 to %n step %c8 {{
    %src = pto.partition_view %in_view, offsets = [%i, %c0], {CUT}
    %dst = pto.partition_view %out_view, offsets = [%i, %c0], {CUT}
    name %src: PART
    name %dst: PART
    load %src %x
    sync MTE2 V
    texp %x %x
    sync V MTE3
    store %x %dst
    sync MTE3 MTE2
    }}
    barrier ALL
"""


def report(body, **options):
    return str(ptopass.compile(kernel(body, ROW=ROW), level=2, optimize=2, **options).report)


def test_flags_that_make_the_pipes_take_turns_are_replaced():
    assert "hand-written sync ops removed: 6" in report(IN_TURNS)


def test_flags_that_cannot_be_bettered_are_kept():
    once = "tile %x: V\nload %in0 %x\nsync MTE2 MTE3\nstore %x %out0\nbarrier ALL"
    assert "no other schedule is faster" in report(once)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("pto.store_scalar %two, %in[%c0] : !pto.ptr<f32>, f32", "for another core to see"),
        (
            "scf.while : () -> () {\n%v = pto.load_scalar %in[%c0] : !pto.ptr<f32> -> f32\n"
            "%go = arith.cmpf oeq, %v, %two : f32\nscf.condition(%go)\n} do {\nscf.yield\n}",
            "may wait for another core",
        ),
    ],
)
def test_flags_stay_where_a_plain_access_may_be_a_signal(more, reason):
    assert reason in report(IN_TURNS + more, check=False)


def test_flags_stay_if_none_will_be_inserted():
    assert "it has sync of its own" in report(IN_TURNS, sync="none")


def test_a_store_that_may_acknowledge_a_load_keeps_its_flag():
    body = "tile %x: V\nload %in0 %x\nsync MTE2 S\npto.store_scalar %two, %out[%c0] : !pto.ptr<f32>, f32"
    assert "for another core to see" in report(body)


@pytest.mark.parametrize("pipe", ["ALL", "MTE3"])
def test_a_barrier_before_a_store_that_may_be_a_signal_stays(pipe):
    body = f"tile %ready: V\npto.texpands ins(%two : f32) outs(%ready : $V)\n{IN_TURNS}store %ready %in0"
    module = after("schedule-ops", body.replace("barrier ALL", f"barrier {pipe}\nsync V MTE3"), first="strip-sync")
    *_, barrier, signal = (op for op in module.walk() if op.name == "pto.tstore" or is_barrier(op, pipe))
    assert (barrier.name, signal.name) == ("pto.barrier", "pto.tstore")


def is_barrier(op, pipe):
    """Not the one that ends the kernel."""
    return op.name == "pto.barrier" and op.pipe.name == pipe and op.next_op.name != "func.return"


def test_a_poll_with_a_barrier_stays_in_its_loop():
    body = f"""tile %x: V
        {LOOP}
        load %in0 %x
        sync MTE2 V
        barrier ALL
        }}
        sync V MTE3
        store %x %out0"""
    assert outline(after("hoist-tiles", body, first="strip-sync")) == "for tload tstore"
