"""Times `run`, `check`, `explain`, `timeline` and the builder, and prints Markdown tables.

python tools/benchmark/commands.py [KERNEL.pto[,NAME=VALUE...] ...]
"""

import argparse
import gc
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from generated import long_body
from measure import Command, Stopwatch

import ptopass
from ptopass.builder import Kernel

PTOPASS = Path(sysconfig.get_path("scripts"), "ptopass")
EXAMPLES = Path(__file__).parents[2] / "examples"


class Work(NamedTuple):
    title: str
    text: str
    args: dict[str, int]
    level: int = 2


def usual_work() -> Iterator[Work]:
    add, mixed = ((EXAMPLES / f"{name}.pto").read_text() for name in ("add", "matmul_relu"))
    yield from (Work(f"`add.pto`, {rows:,} rows", add, {"rows": rows}) for rows in (64, 6_400, 64_000))
    yield from (Work(f"`matmul_relu.pto`, {rows:,} rows", mixed, {"rows": rows}) for rows in (6_400, 64_000))
    yield from (Work(f"a loop body of {lines:,} lines", long_body(lines), {"n": 16}) for lines in (900, 9_000))


def given_work(spec: str) -> Work:
    path, *pins = spec.split(",")
    text, args = Path(path).read_text(encoding="utf-8"), dict(pin.split("=") for pin in pins)
    level = 3 if "alloc_tile addr" in text else 2
    return Work(f"`{Path(path).name}`", text, {name: int(value) for name, value in args.items()}, level)


def commands(work: Work, scratch: Path) -> dict[str, Command]:
    (path := scratch / "kernel.pto").write_text(work.text, encoding="utf-8")
    shared = [path, f"--pto-level=level{work.level}", *(f"--arg={name}={value}" for name, value in work.args.items())]
    lines = [
        number for number, line in enumerate(work.text.splitlines(), 1) if "pto.tload" in line or "pto.tstore" in line
    ]
    return {
        "run": [PTOPASS, "run", *shared],
        "check": [PTOPASS, "check", *shared, "--enable-insert-sync"],
        "explain": [PTOPASS, "explain", *shared],
        "explain A B": [PTOPASS, "explain", *shared, str(lines[0]), str(lines[-1])],
        "timeline": [PTOPASS, "timeline", *shared, "-o", scratch / "run.html"],
    }


def build(steps: int) -> Kernel:
    """Of five ops a step."""
    kernel = Kernel("built", "vector")
    source, target = (kernel.view(kernel.pointer(name, "f32"), [8 * steps, 64]) for name in ("source", "target"))
    tile = kernel.tile("vec", [8, 64], "f32")
    for step in range(steps):
        kernel.tload(source.window([8 * step, 0], [8, 64]), tile)
        kernel.tmuls(tile, 2.0, tile)
        kernel.tstore(tile, target.window([8 * step, 0], [8, 64]))
    return kernel


def seconds_of(call: Callable[[], object], runs: int) -> str:
    times = []
    for _ in range(runs):
        gc.collect()
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return f"{min(times):.2f}"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kernels", nargs="*", metavar="KERNEL.pto[,NAME=VALUE...]", help="in place of the usual ones")
    parser.add_argument("--runs", type=int, default=3, help="of which the quickest counts")
    args = parser.parse_args()
    watch, functions = Stopwatch(cpu_time=True), (ptopass.run, ptopass.check, ptopass.estimate)
    with tempfile.TemporaryDirectory() as scratch:
        for number, work in enumerate(map(given_work, args.kernels) if args.kernels else usual_work()):
            lines = commands(work, Path(scratch))
            if not number:
                row("CPU seconds", *(f"`{name}`" for name in lines), *(f"`{each.__name__}()`" for each in functions))
                print("|---" * (1 + len(lines) + len(functions)) + "|")
            costs = (watch.best(command, args.runs) for command in lines.values())
            calls = (partial(function, work.text, work.args, level=work.level) for function in functions)
            row(
                work.title,
                *(cost.failure[:60] or f"{cost.seconds:.2f}" for cost in costs),
                *(seconds_of(call, args.runs) for call in calls),
            )
    if not args.kernels:
        print("\n| Builder, CPU seconds | Building | Compiling |\n|---|---|---|")
        for steps in (200, 2_000):
            compiling = partial(ptopass.compile, build(steps).module)
            row(f"{5 * steps:,} ops", seconds_of(partial(build, steps), args.runs), seconds_of(compiling, args.runs))


if __name__ == "__main__":
    main()
