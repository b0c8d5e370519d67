"""Each rule of the hardware: a kernel that breaks it, and the least that mends it."""

import pytest
from sketch import SIGNAL, kernel, kinds, verdict

import ptopass
from ptopass.report.describe import describe

TILES = "tile %x: V @ 0\ntile %y: V @ 2048\n"
BIG = "tile %x: BIG @ 0\ntile %y: BIG @ 4096\ntile %z: BIG @ 8192\n"
LOOP = "scf.for %i = %c0 to %n step %c1 {\n"
DYNAMIC_CHAIN = """%d = pto.alloc_tile addr = %at0 valid_row = %c16 valid_col = %c64 : $DYN
name %d: DYN
texp %d %d
[barrier V]
texp %d %d"""
INVALIDATE = "pto.cmo.cacheinvalid all #pto.address_space<gm>"
PUT = "pto.comm.tput(%out0, %in0, buf(%x) : $PART, $PART, $V)"

# The line between [ and ] is the cure.
RULES = {
    "read after write": ("race", TILES + "load %in0 %x\n[sync MTE2 V]\ntexp %x %y"),
    "write after read": ("race", TILES + "texp %x %y\n[sync V MTE2]\nload %in0 %x"),
    "write after write": ("race", TILES + "texp %y %x\n[sync V MTE2]\nload %in0 %x"),
    "by address": ("race", TILES + "tile %z: V @ 2016\ntile %w: V @ 8192\nload %in0 %x\n[sync MTE2 V]\ntexp %z %w"),
    "through a third pipe": (
        "race",
        TILES + "load %in0 %x\nsync MTE2 V\n[sync V MTE3]\nstore %x %out0\nbarrier ALL",
    ),
    "a wait on S holds all": ("race", TILES + "load %in0 %x\n[sync MTE2 S]\ntexp %x %y"),
    "scalar write": ("race", TILES + "name %c0: index\ntsetval %c0 %two %x\n[sync S V]\ntexp %x %y"),
    "global round trip": ("race", TILES + "store %x %out0\n[sync MTE3 MTE2]\nload %out4 %y\nbarrier ALL"),
    "two loads": ("missing barrier", TILES + "load %in0 %x\n[barrier MTE2]\nload %in8 %x"),
    "two stores": ("missing barrier", TILES + "store %x %out0\n[barrier MTE3]\nstore %y %out4\nbarrier ALL"),
    "small vector chain": ("missing barrier", TILES + "texp %x %y\n[barrier V]\ntexp %y %y"),
    "large chain, rewritten source": ("missing barrier", BIG + "texp %x %y\n[barrier V]\ntexp %y %x"),
    "large chain over iterations": ("missing barrier", BIG + LOOP + "texp %x %x\n[barrier V]\n}"),
    "large chain, valid shape not in the type": ("missing barrier", DYNAMIC_CHAIN),
    "library scratch": (
        "missing barrier",
        TILES + "tile %s: COL @ 8192\ntrowexpandmul %x %s %x\n[barrier V]\ntrowexpandmul %y %s %y",
    ),
    "no set": ("hang", "[set V MTE2 0]\nwait V MTE2 0"),
    "no wait": ("left set", "set V MTE2 0\n[wait V MTE2 0]"),
    "two sets": ("double set", "set V S 1\n[wait V S 1]\nset V S 1\nwait V S 1"),
    "store at return": ("unfinished store", TILES + "store %x %out0\n[sync MTE3 S]"),
    "store at a signal": ("unfinished store", TILES + f"store %x %out0\n[sync MTE3 S]\n{SIGNAL}\nbarrier ALL"),
    "stale line": (
        "stale cache",
        TILES + f"store %x %out0\nsync MTE3 S\n[{INVALIDATE}]\n%v = pto.load_scalar %out[%c1] : !pto.ptr<f32> -> f32",
    ),
    "dirty line": (
        "stale cache",
        TILES + "pto.store_scalar %two, %out[%c1] : !pto.ptr<f32>, f32\n"
        "[pto.cmo.cacheinvalid %out single_cache_line : !pto.ptr<f32>]\nsync S MTE2\nload %out0 %x",
    ),
    "early reuse": ("early reuse", "sync MTE2 V\n[sync V MTE2]\nsync MTE2 V"),
}


def with_cure(body, cured):
    lines = body.splitlines()
    return "\n".join(line[1:-1] * cured if line.startswith("[") else line for line in lines)


@pytest.mark.parametrize(("kind", "body"), RULES.values(), ids=RULES)
def test_rule(kind, body):
    broken = verdict(with_cure(body, False), index="index")
    assert {witness.finding.kind for witness in broken.witnesses} == {kind}
    assert all(describe(witness).json()["fix"] in str(describe(witness).error()) for witness in broken.witnesses)
    assert kinds(with_cure(body, True), index="index") == set()


@pytest.mark.parametrize(
    "body",
    [
        BIG + "texp %x %y\ntexp %y %y\ntexp %y %z",
        TILES + "store %x %out0\nstore %y %out8\nload %in0 %z\nbarrier ALL".replace("load", "tile %z: V @ 8192\nload"),
        TILES
        + "pto.tstore ins(%x : $V) outs(%out0 : $PART) {atomicType = #pto<atomic_type atomic_add>}\n" * 2
        + "barrier ALL",
        "tile %x: V\ntile %y: V\ntile %z: V\nload %in0 %x\ntexp %y %z",
    ],
    ids=["large vector chain", "disjoint views", "atomic adds", "unplaced tiles"],
)
def test_needs_no_order(body):
    assert kinds(body) == set()


@pytest.mark.parametrize(("column", "found"), [(0, {"race"}), (32, set())])
def test_interleaved_subviews_are_exact(column, found):
    body = f"""{TILES}
    %left = pto.subview %x[%c0, %c0] sizes [8, 32] : $V -> $HALF
    %other = pto.subview %x[%c0, %c{column}] sizes [8, 32] : $V -> $HALF
    %from = pto.partition_view %in_view, offsets = [%c0, %c0], sizes = [%c8, %c32] : !pto.tensor_view<?x?xf32>
    pto.tload ins(%from : !pto.partition_tensor_view<8x32xf32>) outs(%left : $HALF)
    pto.texpands ins(%two : f32) outs(%other : $HALF)"""
    assert kinds(body) == found


@pytest.mark.parametrize(("rows", "found"), [(8, set()), (9, {"race"})])
def test_valid_rows_bound_an_access(rows, found):
    body = f"""%d = pto.alloc_tile addr = %at0 valid_row = %c16 valid_col = %c64 : $DYN
    tile %y: V @ 2048
    load %in0 %y
    pto.set_validshape %d, %c{rows}, %c64 : $DYN
    pto.texpands ins(%two : f32) outs(%d : $DYN)"""
    assert kinds(body) == found


def test_a5_orders_its_vector_pipe_and_has_no_barrier_for_it():
    assert kinds(TILES + "texp %x %y\ntexp %y %x", arch="a5") == set()


def test_an_op_that_ends_on_the_scalar_pipe():
    body = "tile %x: INT @ 0\ntdivs %x %three %x\n[sync S V]\ntadds %x %three %x"
    assert kinds(with_cure(body, False), arch="a5") == {"race"}
    assert kinds(with_cure(body, True), arch="a5") == set()


def test_a_flag_across_a_library_call_that_uses_it():
    assert kinds(f"{TILES}set MTE2 MTE3 0\n{PUT}\nwait MTE2 MTE3 0\nbarrier ALL") == {"library clash"}
    assert kinds(f"{TILES}set MTE2 MTE3 2\n{PUT}\nwait MTE2 MTE3 2\nbarrier ALL") == set()


def test_a_computed_id_or_address_out_of_range():
    assert "illegal sync" in kinds("pto.set_flag_dyn[<PIPE_V>, <PIPE_MTE2>, %n]", pinned={"n": 8})
    body = """%far = arith.muli %n, %c65536 : index
    %at = arith.index_cast %far : index to i64
    %x = pto.alloc_tile addr = %at : $V
    pto.texpands ins(%two : f32) outs(%x : $V)"""
    assert kinds(body, pinned={"n": 2}) == set()
    assert kinds(body, pinned={"n": 3}) == {"out of range"}


def test_mutexes_order_pipes():
    def guarded(work, id, op):
        return (
            f"pto.get_buf[#pto.pipe_event_type<{work}>, {id}]\n{op}\npto.rls_buf[#pto.pipe_event_type<{work}>, {id}]\n"
        )

    load = TILES + guarded("TLOAD", 0, "load %in0 %x")
    assert kinds(load + guarded("TVEC", 0, "texp %x %y"), arch="a5") == set()
    assert kinds(load + guarded("TVEC", 1, "texp %x %y"), arch="a5") == {"race"}
    assert "hang" in kinds(guarded("TLOAD", 0, guarded("TVEC", 0, "")), arch="a5")


def cube_kinds(side, body, arch):
    shape = f"{side}x{side}x"
    types = {
        "A": f"!pto.tile_buf<left, {shape}f16, slayout=row_major>",
        "B": f"!pto.tile_buf<right, {shape}f16, slayout=col_major>",
        "C": f"!pto.tile_buf<acc, {shape}f32, blayout=col_major, slayout=row_major, fractal=1024>",
    }
    return kinds("tile %a: A @ 0\ntile %b: B @ 0\ntile %acc: C @ 0\n" + body, arch=arch, core="cube", **types)


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_only_large_accumulation_chains_need_no_barrier(arch):
    chain = "tmatmul %a %b %acc\ntmatmul.acc %acc %a %b %acc\ntmatmul.acc %acc %a %b %acc"
    assert cube_kinds(64, chain, arch) == set()
    assert cube_kinds(48, chain, arch) == {"missing barrier"}
    assert cube_kinds(64, "tmatmul %a %b %acc\ntmatmul %a %b %acc", arch) == {"missing barrier"}


def test_the_witness_has_the_inputs_and_the_iteration():
    body = f"""{TILES}{LOOP}%is = arith.cmpi eq, %i, %c99 : index
    scf.if %is {{
    wait V MTE2 0
    }}
    }}"""
    (witness,) = verdict(body, pinned={"n": 200}).faults
    found = describe(witness).json()
    assert (found["inputs"], found["at"]["iterations"][0]["number"]) == ({"n": 200}, 99)
    assert verdict(body, pinned={"n": 99}).unreached


def test_inputs_are_tried_around_the_constants_that_branches_compare_with():
    assert kinds("%is = arith.cmpi eq, %n, %c1000 : index\nscf.if %is {\nwait V MTE2 0\n}") == {"hang"}


def test_only_flags_that_no_order_relies_on_are_redundant():
    found = verdict(TILES + "load %in0 %x\nsync MTE2 V\nsync MTE3 V\ntexp %x %y")
    assert [[op.source.name for op in group] for group in found.redundant_flags] == [["MTE3", "MTE3"]]


@pytest.mark.parametrize(
    "head",
    [
        "scf.for %i = %c0 to %n step %c512 {",
        "%blocks = arith.divsi %n, %c512 : index\nscf.for %i = %c0 to %blocks step %c1 {",
    ],
)
def test_a_loop_that_counts_in_large_steps_goes_round(head):
    assert kinds(f"{TILES}{head}\nload %in0 %x\n}}") == {"missing barrier"}


def test_compiling_adds_the_barrier_of_a_large_chain_and_of_no_other():
    chain = with_cure(DYNAMIC_CHAIN, False) + "\ntexp %d %d\nsync V MTE3"
    assert ptopass.compile(kernel(chain), level=3).cpp.count("pipe_barrier(PIPE_V)") == 2
    with pytest.raises(ptopass.CompileError, match="race"):
        ptopass.compile(kernel(chain.replace("valid_row = %c16", "valid_row = %c8")), level=3)
