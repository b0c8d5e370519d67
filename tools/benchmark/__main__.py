"""Times ptopass beside ptoas in one run, and prints Markdown tables.

python tools/benchmark KERNEL_FOLDER --ptoas PATH
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from statistics import fmean

from generated import FAMILIES, long_body
from measure import Command, Cost, Stopwatch
from staging import Staged, stage

PTOPASS = Path(sysconfig.get_path("scripts"), "ptopass")
PTOAS_LIMIT = 10
PARTS = ("folder", "single", "growth")
LIBRARY_CALLS = """
import json, sys, ptopass
for path, arch, level in json.load(open(sys.argv[1])):
    ptopass.compile(open(path, encoding="utf-8").read(), arch=arch, level=level, sync="insert")
"""


class Bench:
    def __init__(self, scratch: Path, ptoas: str | None, watch: Stopwatch) -> None:
        self.scratch, self.ptoas, self.watch = scratch, ptoas, watch

    def stage(self, name: str, text: str) -> Staged:
        return stage(self.scratch / f"{name}.pto", text)

    def alone(self, compiler: str | Path, kernel: Staged, *more: str) -> Command:
        return [compiler, kernel.path, "-o", self.scratch / "out.cpp", *kernel.flags, *more]

    def folder(self, kernels: list[Staged]) -> None:
        def batch(*more: str) -> list[Command]:
            return [
                [
                    PTOPASS,
                    *(k.path for k in kernels if k.flags == flags),
                    "--out-dir",
                    self.scratch / "out",
                    *flags,
                    *more,
                ]
                for flags in sorted({kernel.flags for kernel in kernels})
            ]

        listing = self.scratch / "kernels.json"
        listing.write_text(json.dumps([(str(kernel.path), kernel.arch, kernel.level) for kernel in kernels]))
        self.total(batch("--emit-pto-ir"))
        self.total([[PTOPASS, "shim", self.scratch / "shim"]])
        os.environ["XDG_RUNTIME_DIR"] = str(self.scratch)  # so that the first call has to start the warm process
        synchronised = sorted((self.scratch / "out").glob("*.pto"))
        work: dict[str, list[Command]] = {
            "the shim, a call each": [self.alone(self.scratch / "shim" / "ptoas", kernel) for kernel in kernels],
            "ptopass, a process each": [self.alone(PTOPASS, kernel) for kernel in kernels],
            "batch, `-j 1`": batch("-j1"),
            "batch, all cores": batch(),
            "library calls": [[sys.executable, "-c", LIBRARY_CALLS, listing]],
            "batch, `-j 1 -O2`": batch("-j1", "-O2"),
            "`check`, a process each": [[PTOPASS, "check", path] for path in synchronised],
        }
        if self.watch.cpu_time:
            del work["the shim, a call each"]  # the warm process is nobody's child
        _heading(f"{len(kernels)} kernels", "Seconds", "Speed against ptoas")
        peer = self.total([self.alone(self.ptoas, kernel) for kernel in kernels]) if self.ptoas else None
        if peer:
            _row("ptoas, a process each", f"{peer:.1f}", "1.0x")
        for name, commands in work.items():
            seconds = self.total(commands)
            _row(name, f"{seconds:.1f}", f"{peer / seconds:.1f}x" if peer and "check" not in name else "")

    def total(self, commands: list[Command]) -> float:
        costs = [self.watch.once(command) for command in commands]
        if failures := [cost.failure for cost in costs if cost.failure]:
            print(f"{len(failures)} of {len(costs)} runs failed; the first: {failures[0]}", file=sys.stderr)
        return sum(cost.seconds for cost in costs)

    def single(self, kernels: list[Staged]) -> None:
        _heading("One process", "Lines", "ptopass, s", "with `-O2`, s", "ptoas, s", "ptopass over ptoas")
        by_size = sorted(kernels, key=lambda kernel: kernel.path.stat().st_size)
        for name, kernel in ("smallest", by_size[0]), ("median", by_size[len(kernels) // 2]), ("largest", by_size[-1]):
            ours, optimised = (self.watch.best(self.alone(PTOPASS, kernel, level), 7) for level in ("-O0", "-O2"))
            peer = self.peer(kernel, 7)
            ratio = "" if peer.failure or ours.failure else f"{ours.seconds / peer.seconds:.2f}x"
            lines = kernel.path.read_text(encoding="utf-8").count("\n")
            _row(name, f"{lines:,}", _seconds(ours), _seconds(optimised), _seconds(peer), ratio)

    def peer(self, kernel: Staged, runs: int) -> Cost:
        return self.watch.best(self.alone(self.ptoas, kernel), runs, PTOAS_LIMIT) if self.ptoas else Cost(0, 0, "-")

    def peer_growth(self, small: Staged, large: Staged) -> str:
        first = self.peer(small, 1)
        if first.failure:
            return first.failure
        hopeless = 10 * first.seconds > PTOAS_LIMIT
        return f"{_seconds(first)} to {'(not tried)' if hopeless else _seconds(self.peer(large, 1))}"

    def small_and_large(self, small: Command, large: Command) -> tuple[Cost, Cost]:
        """Both get as much of the machine's noise. The best of a few runs would favour the short one."""
        before, once, after = (
            [self.watch.once(each) for _ in range(runs)] for each, runs in ((small, 5), (large, 1), (small, 5))
        )
        return before[0]._replace(seconds=fmean(cost.seconds for cost in before + after)), once[0]

    def growth(self, *more: str) -> None:
        _heading(" ".join(["Ten times the", *more]), "Size", "ptopass, s", "Time", "Memory", "ptoas, s")
        start_up = self.watch.best(self.alone(PTOPASS, self.stage("tiny", long_body(9)), *more), 5)
        for name, (generate, size) in FAMILIES.items():
            kernels = [self.stage(f"generated{n}", generate(n)) for n in (size, 10 * size)]
            small, large = self.small_and_large(*(self.alone(PTOPASS, kernel, *more) for kernel in kernels))
            ratios = [
                "" if small.failure or large.failure or a <= base else f"{(b - base) / (a - base):.1f}x"
                for base, a, b in zip(start_up[:2], small[:2], large[:2], strict=True)
            ]
            peer = "" if more else self.peer_growth(*kernels)
            _row(name, f"{size:,} to {10 * size:,}", f"{_seconds(small)} to {_seconds(large)}", *ratios, peer)


def _seconds(cost: Cost) -> str:
    return cost.failure[:60] or f"{cost.seconds:.2f}"


def _row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _heading(*cells: str) -> None:
    print()
    _row(*cells)
    print("|---" * len(cells) + "|")


def _setting(ptoas: str | None, cpu_time: bool) -> str:
    versions = [
        subprocess.check_output([tool, "--version"], text=True).split()[:2] for tool in (PTOPASS, ptoas) if tool
    ]
    tools = ", ".join([*map(" ".join, versions), f"Python {platform.python_version()}"])
    return f"{tools}; {os.cpu_count()} {platform.machine()} cores; {'CPU' if cpu_time else 'wall-clock'} time."


def main() -> None:
    parser = argparse.ArgumentParser("benchmark", description="Time ptopass beside ptoas, and print Markdown tables.")
    add = parser.add_argument
    add("folder", type=Path, help="the kernels to compile, found at any depth")
    add("--ptoas", default=os.environ.get("PTOAS") or shutil.which("ptoas"), help="default: $PTOAS, else from PATH")
    add("--singles-from", type=Path, metavar="FOLDER", help="pick the smallest, median and largest kernel from here")
    add("--only", choices=PARTS, action="append", help="print just this table; may be repeated")
    add("--every", type=int, default=1, metavar="N", help="take every Nth kernel of the folder")
    add("--growth-with-O2", action="store_true", help="add a table of growth under -O2")
    add("--cpu-time", action="store_true", help="for a busy machine; hides the gain from more cores")
    args = parser.parse_args()
    paths, singles = (sorted(folder.rglob("*.pto")) for folder in (args.folder, args.singles_from or args.folder))
    if not paths or not singles:
        parser.error("no .pto file found")
    for name in "PTOPASS_FLAGS", "PYTHONDONTWRITEBYTECODE":  # an installed package has its bytecode
        os.environ.pop(name, None)
    print(_setting(args.ptoas, args.cpu_time))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), args.ptoas, Stopwatch(args.cpu_time))

        def staged(paths: list[Path]) -> list[Staged]:
            return [bench.stage(f"{n}_{path.stem}", path.read_text(encoding="utf-8")) for n, path in enumerate(paths)]

        parts = args.only or PARTS
        if "folder" in parts:
            bench.folder(staged(paths[:: args.every]))
        if "single" in parts:
            bench.single(staged(singles))
        if "growth" in parts:
            bench.growth()
        if args.growth_with_O2:
            bench.growth("-O2")


if __name__ == "__main__":
    main()
