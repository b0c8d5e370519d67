"""Short transfers become one, and a stored tile takes the place of its reload."""

import re

import pytest
from sketch import kernel
from steps import after, outline
from xdsl.context import Context

from ptopass import pipeline
from ptopass.passes.optimize.base import Setting
from ptopass.registry import find_pass

PART = "!pto.partition_tensor_view<{}x{}xf32>"


def view(name, tensor, row, col=0, rows=1, cols=64):
    cut = f"offsets = [{row}, %c{col}], sizes = [%c{rows}, %c{cols}] : !pto.tensor_view<?x?xf32>"
    return f"%{name} = pto.partition_view %{tensor}_view, {cut}\nname %{name}: P{rows}x{cols}\n"


TYPES = {f"P{rows}x{cols}": PART.format(rows, cols) for rows in (1, 4, 8) for cols in (32, 64)}


def rows(sources, targets, between=""):
    """Each row is loaded, exponentiated and stored."""
    return between.join(
        view(f"src{at}", "in", source)
        + view(f"dst{at}", "out", target)
        + f"tile %x{at}: ROW\ntile %y{at}: ROW\nload %src{at} %x{at}\ntexp %x{at} %y{at}\nstore %y{at} %dst{at}\n"
        for at, (source, target) in enumerate(zip(sources.split(), targets.split(), strict=True))
    )


@pytest.mark.parametrize(
    ("sources", "targets", "expected"),
    [
        ("%c0 %c1 %c2", "%c4 %c5 %c6", "tload texp texp texp tstore"),
        ("%c9 %c6 %c3", "%c0 %c7 %c14", "tload texp texp texp tstore"),
        ("%c0 %c1 %n", "%c0 %c1 %c5", "tload texp texp tstore tload texp tstore"),
        ("%c0 %c1", "%c3 %c3", "tload texp tstore texp tstore"),
        ("%c0 %c1 %c2", "%c0 %n %c1", "tload texp tstore texp tstore texp tstore"),
    ],
    ids=["adjacent", "strided and backwards", "uneven", "stored twice", "overwritten between"],
)
def test_evenly_spaced_rows_go_in_one_transfer(sources, targets, expected):
    assert outline(after("merge-transfers", rows(sources, targets), **TYPES)).replace(" if", "") == expected


def test_no_transfer_crosses_a_barrier():
    module = after("merge-transfers", rows("%c0 %c1", "%c0 %c1", "barrier ALL\n"), **TYPES)
    assert outline(module) == "tload texp tstore tload texp tstore"


def test_a_load_does_not_pass_the_store_that_it_reads():
    body = rows("%c0 %c1", "%c1 %c2").replace("%in_view", "%out_view")
    assert outline(after("merge-transfers", body, **TYPES)).count("tload") == 2


STORED = "tile %x: V\ntile %y: V\nload %in0 %x\ntexp %x %x\nstore %x %out0\n"
RELOADED = "load %out0 %y\ntabs %y %y\nstore %y %out8"


def test_a_stored_tile_stands_for_its_reload():
    assert outline(after("clean-up-tiles", STORED + RELOADED)) == "tload texp tstore tabs tstore"


@pytest.mark.parametrize(
    "between",
    [
        "barrier ALL\n",
        "store %x %out4\n",
        "%some = arith.cmpi slt, %c0, %n : index\nscf.if %some {\ntabs %x %x\nstore %x %out0\n}\n",
        view("any", "out", "%n", rows=8) + "store %x %any\n",
    ],
    ids=["another core", "a part", "perhaps", "anywhere"],
)
def test_what_may_have_changed_is_loaded(between):
    assert outline(after("clean-up-tiles", STORED + between + RELOADED, **TYPES)).count("tload") == 2


def test_a_load_is_put_together_from_several_stores():
    halves = "".join(
        view(f"src{col}", "in", "%c0", col, 8, 32)
        + view(f"dst{col}", "out", "%c0", col, 8, 32)
        + f"tile %h{col}: HALF\nload %src{col} %h{col}\ntexp %h{col} %h{col}\nstore %h{col} %dst{col}\n"
        for col in (0, 32)
    )
    module = after("clean-up-tiles", f"tile %y: V\n{halves}{RELOADED}", **TYPES)
    assert outline(module) == "tload texp tstore tmov tload texp tstore tmov tabs tstore"


def test_guarded_loads_leave_their_branches_with_the_scalars_that_they_need():
    body = f"""%table = pto.castptr %in : !pto.ptr<f32> -> !pto.ptr<i32>
        %some = arith.cmpi slt, %c2, %n : index
        tile %x: ROW
        scf.if %some {{
        %id = pto.load_scalar %table[%n] : !pto.ptr<i32> -> i32
        %row = arith.index_cast %id : i32 to index
        {view("src", "in", "%row")}{view("dst", "out", "%row")}
        load %src %x
        store %x %dst
        }}"""
    module = after("split-branches", body, choices=Setting.SPLIT, **TYPES)
    assert outline(module) == "if tload if tstore"


def broadcast(name, pointer):
    """Loads one row four times."""
    shape = "shape = [%c512, %c64], strides = [%c0, %c1]"
    whole = f"%{name}_view = pto.make_tensor_view {pointer}, {shape} : !pto.tensor_view<?x?xf32>\n"
    return whole + view(f"{name}_rows", name, "%c0", rows=4) + f"tile %{name}: FOUR\nload %{name}_rows %{name}\n"


@pytest.mark.parametrize(
    ("step", "first"),
    [
        ("clean-up-tiles", "tile %x: V\ntile %a: FOUR\nload %in0 %x\nstore %x %out0\ntexpands %two %a\n"),
        ("merge-transfers", "%on = pto.addptr %out, %c256 : !pto.ptr<f32> -> !pto.ptr<f32>\n" + broadcast("a", "%on")),
    ],
)
def test_a_load_that_repeats_one_row_stays(step, first):
    body = first + broadcast("b", "%out") + view("sum", "out", "%c64", rows=4) + "tadd %a %b %b\nstore %b %sum"
    module = after(step, body, arch="a5", FOUR="!pto.tile_buf<vec, 4x64xf32>", **TYPES)
    assert outline(module).count("tload") == 2


@pytest.mark.parametrize(("dtype", "loads"), [("i32", 1), ("i64", 2)])
def test_only_elements_that_can_be_copied_are_forwarded(dtype, loads):
    text = kernel(
        """tile %x: V
        tile %y: V
        load %in0 %x
        store %x %out0
        load %out0 %y
        store %y %out8"""
    )
    module = pipeline.load(re.sub(r"(?<=[x<])f32", dtype, text))
    for name in ("plan-memory", "rename-tiles", "clean-up-tiles"):
        find_pass(name)().apply(Context(), module)
    assert outline(module).count("tload") == loads
