"""Loads into windows of one tile get a barrier exactly where their bytes may be the same."""

import pytest

import ptopass

LAYOUTS = {
    "ND": ("vector", "vec, 128x64xf16", ""),
    "NZ": ("cube", "mat, 128x64xf16", ", blayout=col_major, slayout=row_major"),
}


def compiled(layout, body):
    """`load ROW ROWS` fills those rows of the tile, and `next` the tile that lies just behind it."""
    core, shape, order = LAYOUTS[layout]
    whole, part = f"!pto.tile_buf<{shape}{order}>", f"!pto.tile_buf<{shape}, valid=?x?{order}>"
    lines = [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 64, 128)]
    lines += [f"%at{n} = arith.constant {n} : i64" for n in (0, 16384)]
    lines += [f"%t{n} = pto.alloc_tile addr = %at{n} : {whole}" for n in (0, 16384)]
    lines += ["%v = pto.make_tensor_view %p, shape = [%c128, %c64], strides = [%c64, %c1] : !pto.tensor_view<?x?xf16>"]
    for number, line in enumerate(body.split("; ")):
        word, *rest = line.split()
        if word not in ("load", "next"):
            lines.append(f"{line} : index" if "arith." in line else line)
            continue
        (row, rows), view = rest or ("%c0", "%c128"), "!pto.partition_tensor_view<?x64xf16>"
        tile = "%t0" if rest else "%t16384"
        lines += [
            f"%w{number} = pto.subview {tile}[{row}, %c0] sizes [128, 64] valid [{rows}, %c64] : {whole} -> {part}",
            f"%g{number} = pto.partition_view %v, offsets = [%c0, %c0], sizes = [{rows}, %c64]"
            f" : !pto.tensor_view<?x?xf16> -> {view}",
            f"pto.tload ins(%g{number} : {view}) outs(%w{number} : {part})",
        ]
    kind = f"attributes {{pto.kernel_kind = #pto.kernel_kind<{core}>}}"
    text = "\n".join(
        [f"func.func @k(%p: !pto.ptr<f16>, %a: index, %n: index, %m: index) {kind} {{", *lines, "return }"]
    )
    return ptopass.compile(text, level=3).cpp


LOOP = "scf.for %i = %c0 to %n step %c1 {"
DISJOINT = [
    "load %a %n; %b = arith.addi %a, %n; load %b %m",
    "%b = arith.addi %a, %n; load %b %m; load %a %n",
    "%s = arith.minsi %a, %n; load %c0 %s; load %a %m",
    f"{LOOP}; load %i %c1; }}",
    f"load %c0 %a; {LOOP}; %r = arith.addi %a, %i; load %r %c1; }}",
    f"{LOOP}; %r = arith.subi %a, %i; load %r %c1; }}",
    "load %a %c1; next",
]
OVERLAPPING = [
    "load %a %n; load %m %c1",
    "load %a %n; %b = arith.addi %a, %n; %c = arith.subi %b, %c1; load %c %m",
    "%s = arith.maxsi %a, %n; load %c0 %s; load %a %m",
    f"{LOOP}; load %i %c2; }}",
    f"{LOOP}; load %i %m; }}",
    f"{LOOP}; %r = arith.divsi %i, %c2; load %r %c1; }}",
    f"scf.for %j = %c0 to %m step %c1 {{; {LOOP}; load %i %c1; }}; }}",
    f"{LOOP}; %s = arith.muli %i, %i; load %c0 %s; load %s %c1; }}",
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("body", DISJOINT + OVERLAPPING)
def test_barriers_follow_the_rows(layout, body):
    assert ("pipe_barrier(PIPE_MTE2)" in compiled(layout, body)) == (body in OVERLAPPING)


def test_columns_from_a_signed_remainder_need_a_barrier_only_if_clamped():
    view, tile = "!pto.partition_tensor_view<1x64xf32>", "!pto.tile_buf<vec, 1x64xf32>"
    stores = "".join(
        f"""%h{n} = arith.addi %head, %c{n} : index
        %r{n} = arith.remsi %h{n}, %c8 : index
        %raw{n} = arith.muli %r{n}, %c64 : index
        %col{n} = arith.maxsi %raw{n}, %c0 : index
        %g{n} = pto.partition_view %v, offsets = [%c0, %col{n}], sizes = [%c1, %c64] : !whole -> {view}
        pto.tstore ins(%t : {tile}) outs(%g{n} : {view})
        """
        for n in (1, 2)
    )
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 8, 64, 512))
    cpp = ptopass.compile(f"""!whole = !pto.tensor_view<?x?xf32>
    func.func @k(%p: !pto.ptr<f32>, %head: index) attributes {{pto.kernel_kind = #pto.kernel_kind<vector>}} {{
        {constants}%t = pto.alloc_tile : {tile}
        %v = pto.make_tensor_view %p, shape = [%c1, %c512], strides = [%c512, %c1] : !whole
        {stores}return
    }}""").cpp
    lines = [line.strip() for line in cpp.splitlines()]
    before = [lines[n - 1] for n, line in enumerate(lines) if line == "pipe_barrier(PIPE_MTE3);"]
    assert before
    assert all(line.startswith("if (raw") for line in before)
