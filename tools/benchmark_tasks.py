"""Times `ptopass tasks FILE -o FILE` on generated graphs of several shapes and two sizes.

python tools/benchmark_tasks.py [--sizes 10000 100000] [SHAPE ...]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

from ptopass.tasks import Tensor


class Step(NamedTuple):
    kernel: int
    inputs: tuple[Tensor, ...] = ()
    inouts: tuple[Tensor, ...] = ()
    after: tuple[int, ...] = ()
    created_by: dict[int, int] | None = None  # From buffer to task, for heap buffers.
    scope: str = "auto"


def tensor(buffer: int, *shape: int) -> Tensor:
    return Tensor(buffer, shape, Tensor.new(shape).strides)


def chain(size: int) -> Iterator[Step]:
    """Each task reads the buffer that the one before it wrote."""
    for task in count():
        yield Step(0, (tensor(task, 64),), (tensor(task + 1, 64),), (task - 1,) * (task > 0))


def chain_without_edges(size: int) -> Iterator[Step]:
    return (step._replace(after=()) for step in chain(size))


def writer_reader(size: int) -> Iterator[Step]:
    """The runtime's own edges, so every write-after-read edge is missing."""
    buffer, out = tensor(0, 64), tensor(1, size, 64)
    for task in count(0, 2):
        yield Step(0, (), (buffer,), (task - 2,) * (task > 0))
        yield Step(1, (buffer,), (out[task],), (task,))


def many_readers(size: int) -> Iterator[Step]:
    """One fan, as wide as the graph."""
    buffer = tensor(0, 64)
    yield Step(0, (), (buffer,))
    yield from (Step(1, (buffer,), (tensor(task, 64),)) for task in range(1, size - 1))
    yield Step(0, (), (buffer,))


def _slices(view: Callable[[int], Tensor], size: int) -> Iterator[Step]:
    order = list(range(size // 2))
    for kernel in range(2):
        random.Random(kernel).shuffle(order)
        yield from (Step(1, (view(part),)) if kernel else Step(0, (), (view(part),)) for part in order)


def row_slices(size: int) -> Iterator[Step]:
    """Disjoint slices of one buffer, written and then read in random order."""
    buffer = tensor(0, size, 64)
    return _slices(lambda part: buffer[part], size)


def column_slices(size: int) -> Iterator[Step]:
    buffer = tensor(0, 64, size)
    return _slices(lambda part: buffer[:, part], size)


def tiles(size: int) -> Iterator[Step]:
    buffer = tensor(0, size // 100, 16, 100, 16)
    return _slices(lambda part: buffer[part // 100, :, part % 100], size)


def tiles_in_order(size: int) -> Iterator[Step]:
    return iter(sorted(tiles(size), key=lambda step: (step.kernel, (step.inputs or step.inouts)[0].offset)))


def growing_cache(size: int) -> Iterator[Step]:
    """Each step appends a row for every head, then reads all rows so far."""
    cache, state = tensor(0, 8, size, 64), tensor(1, 64)
    for row in count():
        yield Step(0, (state,), (cache[:, row],))
        yield Step(1, (cache[:, : row + 1],), (state,))


def stencil(size: int) -> Iterator[Step]:
    """Each of 1,000 rows is made from three of the step before, so no two tasks have the same ancestors."""
    grids = tensor(0, 1002, 64), tensor(1, 1002, 64)
    for step in count():
        old, new = grids[step % 2], grids[1 - step % 2]
        yield from (Step(0, (old[row : row + 3],), (new[row + 1],)) for row in range(1000))


def layers(size: int) -> Iterator[Step]:
    """One layer repeated: 200 row writers, a join, 200 column readers, a reduction."""
    x, y, z = tensor(0, 200), tensor(1, 200, 200), tensor(2, 200)
    for first in count(0, 402):
        yield from (Step(0, (x,), (y[row],)) for row in range(200))
        yield Step(-1, after=tuple(range(first, first + 200)))
        yield from (Step(1, (y[:, column],), (z[column],), (first + 200,)) for column in range(200))
        yield Step(2, (z,), (x,))


def dense_edges(size: int) -> Iterator[Step]:
    """Four arguments and ten edges a task, none missing."""
    for task in count():
        views = tuple(tensor((task + back) % 8, 64, 64) for back in range(4))
        yield Step(task % 7, views[1:], views[:1], tuple(range(max(0, task - 10), task)))


def random_buffers(size: int) -> Iterator[Step]:
    """No edges, and no locality."""
    pick = random.Random(0).randrange
    while True:
        views = tuple(tensor(pick(size // 10), 64) for _ in range(3))
        yield Step(pick(5), views[1:], views[:1])


def random_windows(size: int) -> Iterator[Step]:
    """Overlapping rectangles of one matrix, with no edges."""
    pick, buffer = random.Random(0).randrange, tensor(0, 1024, 1024)
    while True:
        windows = tuple(buffer[pick(1000) :, pick(1000) :][: pick(8, 64), : pick(8, 64)] for _ in range(2))
        yield Step(0, windows[:1], windows[1:])


def heap_reuse(size: int) -> Iterator[Step]:
    """A ring of 64 addresses, each handed out again and again."""
    for task in count(0, 3):
        buffer = task % 64
        scratch = tensor(buffer, 64)
        yield Step(0)
        yield Step(1, (scratch,), created_by={buffer: task})
        yield Step(2, (), (scratch,), created_by={buffer: task})


def manual_scope(size: int) -> Iterator[Step]:
    return (step._replace(scope="manual") for step in writer_reader(size))


SHAPES = {
    shape.__name__: shape
    for shape in (
        *(chain, chain_without_edges, writer_reader, many_readers, row_slices, column_slices, tiles, tiles_in_order),
        *(growing_cache, stencil, layers, dense_edges, random_buffers, random_windows, heap_reuse, manual_scope),
    )
}


def write_dump(path: Path, steps: Iterator[Step]) -> None:
    tasks, edges, buffers = [], [], set()
    for task, step in enumerate(steps):
        args: list[dict[str, Any]] = []
        edge = {"succ": str(task), "flags": ["wait", "retain"]}
        for kind, views in (("INPUT", step.inputs), ("INOUT", step.inouts)):
            for view in views:
                buffers.add(view.buffer)
                if step.created_by:
                    edges.append({**edge, "pred": str(step.created_by[view.buffer]), "arg": 0, "source": "creator"})
                place = {"shape": view.shape, "start_offset": str(view.offset), "strides": view.strides}
                args.append({"idx": len(args), "type": kind, "tensor_id": str(view.buffer), "dtype": "FLOAT32"} | place)
        edges += [{**edge, "pred": str(pred), "arg": -1, "source": "explicit"} for pred in step.after]
        args = args or [{"idx": 0, "type": "OUTPUT"}] * (step.kernel >= 0)
        tasks.append({"task_id": str(task), "scope": step.scope, "kernel_ids": [-1, step.kernel, -1], "args": args})
    tensors = [{"tensor_id": str(buffer), "buffer_addr": str(buffer << 32), "version": 0} for buffer in sorted(buffers)]
    path.write_text(json.dumps({"tasks": tasks, "tensors": tensors, "edges": edges}))


def measure(shape: str, size: int, folder: Path) -> tuple[float, float]:
    """CPU seconds and peak MiB. A child inherits its parent's peak, so the graph is made in a process of its own."""
    subprocess.run([sys.executable, __file__, shape, "--sizes", str(size), "--write", folder / "deps.json"], check=True)
    command = [sys.executable, "-m", "ptopass", "tasks", folder / "deps.json", "-o", folder / "fixed.json"]
    (folder / "fixed.json").unlink(missing_ok=True)
    _, _, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if not (folder / "fixed.json").exists():
        sys.exit(f"ptopass tasks failed on {shape}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--write", type=Path, metavar="FILE", help="only write the first shape at the first size")
    args = parser.parse_args()
    if args.write:
        write_dump(args.write, islice(SHAPES[args.shapes[0]](args.sizes[0]), args.sizes[0]))
        return
    with tempfile.TemporaryDirectory() as folder:
        for shape in args.shapes:
            runs = [measure(shape, size, Path(folder)) for size in args.sizes]
            cells = "".join(f"{seconds:8.2f} s {memory:5.0f} MiB" for seconds, memory in runs)
            growth = f"time x{runs[-1][0] / runs[0][0]:.1f}, memory x{runs[-1][1] / runs[0][1]:.1f}"
            print(f"{shape:20}{cells}   {growth}", flush=True)


if __name__ == "__main__":
    main()
