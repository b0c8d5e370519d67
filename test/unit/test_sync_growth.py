"""The short cuts that keep sync insertion linear: summaries of inner loops, and lumps of many accesses."""

import runpy
from pathlib import Path
from random import Random

import pytest
from test_sync import LOADED, channels, plan_of, sketched

from ptopass.analysis import memory_ssa
from ptopass.passes.sync.flags import Barrier
from ptopass.passes.sync.happens_before import HappensBeforeWalk
from ptopass.target import Pipe

GENERATED = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "benchmark" / "generated.py"))


def loop(counter, end, body):
    return f"scf.for {counter} = %c0 to {end} step %c1 {{\n{body}\n}}\n"


def random_nest(random, depth, counter="%c1"):
    def ops():
        forms = ["load %in0 {}", "load %out4 {}", "texp {} {}", "store {} %out0", "store {} %out8"]
        tiles = ["%t0", "%t1", "%t2"]
        return "".join(random.choice(forms).format(*random.sample(tiles, 2)) + "\n" for _ in range(random.randrange(3)))

    if not depth:
        return ops()
    if random.random() < 0.2:
        arms = f"{{\n{random_nest(random, depth - 1, counter)}}} else {{\n{ops()}}}\n"
        return f"%b{depth} = arith.cmpi slt, {counter}, %c1 : index\nscf.if %b{depth} {arms}"
    end = random.choice(["%c2", "%c2", "%c1", counter])
    return ops() + loop(f"%i{depth}", end, random_nest(random, depth - 1, f"%i{depth}")) + ops()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("entries", [2, 32])
def test_the_checker_clears_deep_nests(seed, entries, monkeypatch):
    monkeypatch.setattr(memory_ssa, "_MAX_ENTRIES", entries)
    assert sketched(loop("%i", "%c3", "load %in0 %t0\ntexp %t0 %t1\n" + random_nest(Random(seed), 5, "%i"))).channels


@pytest.mark.parametrize(("end", "flags"), [("%c2", 1), ("%n", 2)])
def test_an_inner_loop_orders_what_came_before_it_only_if_it_surely_runs(end, flags):
    inner = loop("%j", end, "load %in0 %t1\ntexp %t1 %t2")
    plan = sketched(loop("%i", "%n", f"load %in0 %t0\n{inner}texp %t0 %t3"))
    assert len([channel for channel in channels(plan, LOADED) if not channel.loop]) == flags


def test_a_lump_that_stores_have_followed_still_holds_up_a_load(monkeypatch):
    monkeypatch.setattr(memory_ssa, "_MAX_ENTRIES", 2)
    plan = sketched("store %t0 %out0\n" + "store %t0 %out8\n" * 4 + "load %out0 %t1")
    assert len(channels(plan, (Pipe.MTE3, Pipe.MTE2))) == 1


def test_a_nest_with_more_levels_than_ids_gets_rendezvous():
    plan = plan_of(GENERATED["deep_nest"](9))
    assert not plan.channels
    assert not [node for node in plan.program.body.walk() if isinstance(node, Barrier) and node.pipe is Pipe.ALL]


def test_three_times_the_depth_is_three_times_the_work(monkeypatch):
    walk, bodies = HappensBeforeWalk._walk, []
    monkeypatch.setattr(HappensBeforeWalk, "_walk", lambda self, body: (bodies.append(body), walk(self, body)))

    def work(depth):
        bodies.clear()
        conflicts = plan_of(GENERATED["deep_nest"](depth)).dependences.ssa.conflicts
        return len(bodies), sum(map(len, conflicts.values()))

    assert all(deep < 3.6 * shallow for shallow, deep in zip(work(10), work(30), strict=True))
