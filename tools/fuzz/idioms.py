"""The ways of moving data that -O2 looks for, each drawn both as it may rewrite them and with a reason not to."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING

from buffers import subview
from tiles import DrawnTile
from writer import Index

if TYPE_CHECKING:
    from vector import VectorGenerator


def _rows_of(generator: VectorGenerator, tensor: str, tile: DrawnTile, row: Index, col: int = 0) -> tuple[str, str]:
    corner = generator.out.index(row), generator.out.index(col)
    return generator.part(generator.views[tensor], "f32", corner, tile.rows, tile.cols)


def _store_rows(generator: VectorGenerator, tile: DrawnTile, tensor: str, row: Index, col: int = 0) -> None:
    generator.op("tstore", [tile], _rows_of(generator, tensor, tile, row, col))


def _load_rows(generator: VectorGenerator, tile: DrawnTile, tensor: str, row: Index, col: int = 0) -> None:
    generator.op("tload", [_rows_of(generator, tensor, tile, row, col)], tile)


def short_rows(generator: VectorGenerator) -> None:
    """Copies rows that lie evenly spaced, in a loop or one by one, perhaps into or out of a larger tile."""
    out, pick, height = generator.out, generator.pick, generator.pick(1, 1, 1, 2)
    form = generator.form._replace(rows=height)
    source, target = generator.tensor(False), generator.tensor(True)
    base = generator.position() if generator.chance(0.5) else 0
    spacings = [(height * pick(1, 1, 2, 3), out.arith("addi", base, pick(0, 0, 1, 2, 40))) for _ in "ab"]
    kind, computes = pick("copy", "copy", "gather", "scatter"), generator.chance(0.6)
    whole = generator.produce(generator.temporary()) if kind != "copy" else None

    def move(number: Index) -> None:
        read, written = (out.affine(scale, number, start) for scale, start in spacings)
        if whole:
            tile = subview(generator, whole, out.arith("muli", number, height), 0, height, form.cols)
        else:
            tile = generator.temporary(form=form)
        if kind != "scatter":
            _load_rows(generator, tile, source, read)
        if computes:
            result = tile if whole or generator.chance(0.5) else generator.temporary([tile], form)
            generator.op("tadds", [tile, generator.scalar()], tile := result)
        if kind != "gather":
            _store_rows(generator, tile, target, written)

    most = generator.form.rows // height
    if generator.chance(0.3):
        for number in generator.random.sample(range(4), 4) if generator.chance(0.5) else range(4):
            move(number)
    else:
        with generator.loop(0, pick(most, most - 1, out.arith("minsi", "%n", most) if whole else "%n")) as loop:
            move(loop.counter)
    if whole and kind == "gather":
        generator.stage(whole)


def reload(generator: VectorGenerator) -> None:
    """Stores a block in pieces, and loads it back. Something may come between, or the load may miss."""
    out, pick, form = generator.out, generator.pick, generator.form
    down, across = pick((1, 1), (1, 1), (2, 1), (1, 2), (2, 2))
    piece, top = (
        form._replace(rows=form.rows // down, cols=form.cols // across),
        out.arith("muli", generator.position(), form.rows),
    )
    corners = [(row * piece.rows, col * piece.cols) for row in range(down) for col in range(across)]
    for row, col in corners + [pick(*corners)] * generator.chance(0.15):
        with out.region(f"scf.if {generator.condition()} {{") if generator.chance(0.08) else nullcontext():
            tile = generator.produce(generator.temporary(form=piece))
            generator.op("tmuls", [tile, generator.scalar()], tile)
            _store_rows(generator, tile, "work", out.arith("addi", top, row), col)
            if generator.chance(0.2):
                generator.op("tadds", [tile, generator.scalar()], tile)
                generator.store(tile)
    if generator.budget > 0 and generator.chance(0.3):
        generator.statement()
    with generator.loop(0, pick(2, "%m")) if generator.chance(0.2) else nullcontext():
        loaded = generator.temporary(form=pick(form, form, piece))
        _load_rows(generator, loaded, "work", out.arith("addi", top, pick(0, 0, 0, 1, form.rows // 2)))
        generator.op("tadds", [loaded, generator.scalar()], loaded)
        generator.store(loaded)


def guarded_loads(generator: VectorGenerator) -> None:
    """A loop that loads only on some iterations, from a row that a table may give."""
    out, pick, form = generator.out, generator.pick, generator.form._replace(rows=generator.pick(1, 1, 2, 8))
    source, target = generator.tensor(False), generator.tensor(True)

    def finish(tile: DrawnTile, row: str) -> None:
        if generator.chance(0.6):
            generator.op("tmuls", [tile, generator.scalar()], tile)
        _store_rows(generator, tile, target, row)

    outer = generator.produce(generator.temporary(form=form)) if generator.chance(0.25) else None
    with generator.loop(0, generator.pick_index("%n", "%n", "%m", 16, 5)) as loop:
        own, tile = out.arith("muli", loop.counter, form.rows), outer or generator.temporary(form=form)
        ends_inside, has_else = generator.chance(0.6), generator.chance(0.3)
        if not (outer or ends_inside or has_else):
            generator.op("texpands", [generator.scalar()], tile)
        test = (
            out.compare("sgt", generator.table_entry(loop.counter), 1)
            if generator.chance(0.6)
            else generator.condition()
        )
        with out.region(f"scf.if {test} {{", closes=not has_else):
            _load_rows(generator, tile, source, generator.table_entry(own) if generator.chance(0.5) else own)
            if ends_inside:
                finish(tile, own)
        if has_else:
            with out.region("} else {"):
                pick(generator.produce, lambda tile: _load_rows(generator, tile, source, own))(tile)
                if ends_inside:
                    finish(tile, own)
        if not ends_inside:
            finish(tile, own)
    if outer:
        generator.store(outer)


def stalling_loop(generator: VectorGenerator) -> None:
    """Each iteration waits for a row number that it loads, or for rows that it or an earlier one has stored."""
    out, pick, form = generator.out, generator.pick, generator.form._replace(rows=generator.pick(1, 2, 8))
    total = generator.produce(generator.temporary(form=form)) if generator.chance(0.3) else None
    live = [total] if total else []
    with generator.loop(pick(0, 0, 1), generator.pick_index("%n", "%n", "%m", 5)) as loop:
        own = out.arith("muli", loop.counter, form.rows)
        if generator.chance(0.5):
            source, row = generator.tensor(False), generator.entry_through_tile(loop.counter)
        else:
            _load_rows(generator, first := generator.temporary(live, form), generator.tensor(False), own)
            generator.op("tmuls", [first, generator.scalar()], first)
            _store_rows(generator, first, "work", out.arith("addi", own, pick(0, 0, 0, 1, form.rows)))
            source, row = "work", own
        _load_rows(generator, tile := generator.temporary(live, form), source, row)
        if total:
            generator.op("tadd", [total, tile], total)
        generator.op("tadds", [tile, generator.scalar()], tile)
        _store_rows(generator, tile, generator.tensor(True), pick(own, own, row))
    if total:
        generator.store(total)


def chain(generator: VectorGenerator) -> None:
    """Each op writes a new tile, which -O2 may put in the place of the last one."""
    with generator.loop(0, generator.pick_index("%n", "%m", 3)):
        tile = first = generator.produce(generator.temporary())
        for _ in range(generator.pick(3, 4, 5)):
            number = generator.scalar()
            name, *sources = generator.pick(
                *((name, tile, number) for name in ("tadds", "tmuls", "tdivs")),
                *(("tdivs", number, tile), ("trecip", tile), ("tsub", first, tile), ("tdiv", tile, first)),
            )
            generator.op(name, sources, tile := generator.temporary([tile, first]))
        generator.store(tile)
