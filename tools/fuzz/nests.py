"""Loop nests as real kernels have them, whose loads -O2 may hoist, run ahead or give more buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from buffers import subview
from draft import DrawnLoop
from writer import Index

from ptopass.target import Space

if TYPE_CHECKING:
    from cube import CubeGenerator
    from generator import Generator
    from vector import VectorGenerator


def _outer_trips(generator: Generator) -> Index:
    return generator.pick_index("%n", "%n", "%m", 2, 3, 4)


def _inner_trips(generator: Generator, outer: DrawnLoop) -> Index:
    """They may be none, or differ from one run of the loop to the next."""
    if generator.chance(0.2):
        return generator.out.arith("minsi", generator.out.arith("addi", outer.counter, generator.pick(0, 1)), 4)
    return generator.pick_index("%m", "%k", 2, 3, 4)


def _block(generator: Generator, outer: DrawnLoop, inner: DrawnLoop) -> str:
    """It follows both loops, either or neither."""
    both = generator.out.affine(generator.pick(4, 4, 1), outer.counter, inner.counter)
    return generator.pick(both, both, both, inner.counter, outer.counter, generator.out.index(1))


def _unless_last(generator: Generator, loop: DrawnLoop, load: Callable[[str], None]) -> None:
    """Loads the next iteration's block."""
    out = generator.out
    following = out.arith("addi", loop.counter, 1)
    with out.region(f"scf.if {out.compare('slt', following, loop.end)} {{") if generator.chance(0.7) else nullcontext():
        load(following)


def vector_nest(generator: VectorGenerator) -> None:
    """Adds up blocks. The inner loop loads each when it needs it, or into the tile that it has just used."""
    out, chance = generator.out, generator.chance
    tile, runs_ahead = generator.kept(), chance(0.35)
    with generator.loop(0, _outer_trips(generator)) as outer:
        total = generator.produce(generator.temporary([tile]))
        if runs_ahead:
            generator.load(tile, out.arith("muli", outer.counter, 4))
        with generator.loop(0, _inner_trips(generator, outer)) as inner:
            if not runs_ahead:
                tile = tile if chance(0.3) else generator.temporary([total])
                generator.load(tile, _block(generator, outer, inner))
            generator.op("tmuls", [tile, generator.scalar()], scaled := generator.temporary([tile, total]))
            if runs_ahead:
                _unless_last(generator, inner, lambda at: generator.load(tile, out.affine(4, outer.counter, at)))
            generator.op("tadd", [total, scaled], total)
            if chance(0.3):
                generator.store(generator.pick(scaled, total), _block(generator, outer, inner))
        generator.store(total, outer.counter)
    if runs_ahead and chance(0.3):
        generator.store(tile)


def cube_nest(generator: CubeGenerator) -> None:
    """A loop over K for each block of the result. One operand may stay, or be loaded as soon as its tile is free."""
    out, kind = generator.out, generator.pick("streams", "stays", "runs ahead", "runs ahead")
    with generator.loop(0, _outer_trips(generator)) as outer:
        panel, result = generator.tile(Space.MAT), generator.tile(Space.ACC)
        if kind != "streams":
            generator.load(panel, out.arith("muli", outer.counter, generator.pick(4, 4, 0)))
        with generator.loop(0, _inner_trips(generator, outer)) as inner:
            if kind == "streams":
                generator.load(panel, _block(generator, outer, inner))
            operands = generator.operands(panel)
            if kind == "runs ahead":
                _unless_last(generator, inner, lambda at: generator.load(panel, out.affine(4, outer.counter, at)))
            generator.accumulate(operands, result, inner)
        generator.store(result, outer.counter)


@contextmanager
def gathered_rows(generator: Generator, windows: int) -> Iterator[tuple[Index, str]]:
    """A loop over a tile's windows, which may miss some. Gives the window's number and a block to load into it."""
    out, pick = generator.out, generator.pick
    start, step = pick((0, 1), (0, 1), (0, 1), (0, 1), (0, 1), (0, 1), (1, 1), (0, 2))
    some = out.arith("minsi", out.affine(3, pick("%n", "%m"), 0), windows)
    with generator.loop(start, generator.pick_index(windows, windows, windows, windows - 1, some), step) as loop:
        block = out.affine(windows, generator.loops[-2].counter if generator.loops[1:] else 0, loop.counter)
        block = generator.off_negatives(block)
        if is_listed := generator.chance(0.6):
            block = generator.table_entry(block)
        number = out.arith("subi", windows - 1, loop.counter) if generator.chance(0.15) else loop.counter
        is_guarded = is_listed and generator.chance(0.3)
        with out.region(f"scf.if {out.compare('sgt', block, 1)} {{") if is_guarded else nullcontext():
            yield number, block


def vector_gather(generator: VectorGenerator) -> None:
    """Each iteration gathers rows or columns into a tile. Those that it misses stay as a fill or the last one left."""
    out, form, chance = generator.out, generator.form, generator.chance
    rows, cols = (form.rows, 8) if chance(0.15) else (generator.pick(1, 1, 2, 4), form.cols)
    windows = form.rows // rows * (form.cols // cols)
    lasting = generator.produce(generator.temporary()) if chance(0.5) else None
    with generator.loop(0, _outer_trips(generator)) as outer:
        tile = lasting or generator.temporary()
        if chance(0.2 if lasting else 0.5):
            generator.op("texpands", [generator.scalar()], tile)
        with gathered_rows(generator, windows) as (number, block):
            corner = (out.arith("muli", number, rows), 0) if cols == form.cols else (0, out.arith("muli", number, cols))
            generator.load(window := subview(generator, tile, *corner, rows, cols), block)
            if chance(0.2):
                generator.op("tadds", [window, generator.scalar()], window)
        result = tile if chance(0.4) else generator.temporary([tile])
        if chance(0.85) or result is not tile:
            generator.op("tmuls", [tile, generator.scalar()], result)
        generator.store(result, outer.counter)
    if lasting and chance(0.3):
        generator.store(lasting)
