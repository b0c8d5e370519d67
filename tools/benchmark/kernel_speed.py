"""Prints how fast ptopass's kernels are against ptoas's, in modelled cycles, as a Markdown table.

python tools/benchmark/kernel_speed.py KERNEL_FOLDER --ptoas PATH

Both compilers' synchronised IR is run and timed on ptopass's own machine, on the same inputs.
"""

import argparse
import gc
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from statistics import geometric_mean, median

from staging import stage
from xdsl.dialects.builtin import ModuleOp

import ptopass
from ptopass import pipeline
from ptopass.dialects import pto
from ptopass.machine.block import blocks_of
from ptopass.machine.inputs import LANE, Inputs
from ptopass.machine.timing import Schedule
from ptopass.target import Arch
from ptopass.target.costs import Case

_SIZES = (0, 1, 2, 8, 16, 33, 64, 128, 256)
INPUTS = [
    *(Inputs((value,), pinned={LANE: 0}) for value in range(10)),
    *(Inputs(range(10), seed, {LANE: 0}) for seed in range(6)),
    *(Inputs(_SIZES, seed, {LANE: 0}) for seed in range(8)),
]
"""Every scalar, given or loaded, is the same; then small and mixed; then of the sizes that models have."""
LEVELS = (0, 2)
_MOST_OPS = 60_000

Speeds = list[list[float]]
"""At each level, in each case."""


def cycles_of(module: ModuleOp) -> Iterator[list[float] | None]:
    """On each input, in each case; None if a run does not come to its end."""
    blocks = list(blocks_of(module))
    for inputs in INPUTS:
        launches = [block.run(inputs, _MOST_OPS) for block in blocks]
        ended = all(not launch.hang and not any(run.stopped for run in launch.runs) for launch in launches)
        yield [sum(Schedule(launch.runs, case).cycles for launch in launches) for case in Case] if ended else None


def _name_arguments(module: ModuleOp, like: ModuleOp) -> None:
    """ptoas drops their names, by which the machine knows a core's place in its launch."""
    models = {function.sym_name: function for function in pto.functions_of(like) if function.body.blocks}
    for function in (each for each in pto.functions_of(module) if each.sym_name in models):
        for argument, model in zip(function.args, models[function.sym_name].args, strict=True):
            pto.set_name(argument, pto.name_of(model))


def speeds_of(ptoas: str, path: Path) -> Speeds | str:
    """Or why there are none."""
    with tempfile.TemporaryDirectory() as scratch:
        kernel = stage(Path(scratch, path.name), path.read_text(encoding="utf-8"))
        text, theirs = kernel.path.read_text(encoding="utf-8"), Path(scratch, "theirs.pto")
        command = [ptoas, kernel.path, *kernel.flags, "--emit-pto-ir", "-o", theirs]
        if subprocess.run(command, capture_output=True).returncode:
            return "ptoas does not compile it"
        try:
            modules = [pipeline.load(theirs.read_text(encoding="utf-8"), "ptoas's IR", Arch(kernel.arch))]
            settings = partial(ptopass.compile, text, arch=kernel.arch, level=int(kernel.level[-1]), sync="insert")
            modules += [settings(optimize=level).module for level in LEVELS]
            _name_arguments(modules[0], like=modules[1])
            runs = [each for each in zip(*map(cycles_of, modules), strict=True) if all(each)]
        except ptopass.CompileError as error:
            return str(error).partition("\n")[0]
    gc.collect()
    sums = [[sum(cycles[case] for cycles in own if cycles) for case in Case] for own in zip(*runs, strict=True)]
    if not sums or not all(map(all, sums)):
        return "no input makes it do any work"
    return [[old / new for old, new in zip(sums[0], own, strict=True)] for own in sums[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="searched for .pto files")
    parser.add_argument("--ptoas", required=True, metavar="PATH")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth kernel")
    parser.add_argument("-j", dest="jobs", type=int, default=1, help="processes")
    parser.add_argument("-v", dest="verbose", action="store_true", help="print each kernel's speeds too")
    args = parser.parse_args()
    paths, found = sorted(args.folder.rglob("*.pto"))[:: args.every], list[Speeds]()
    gc.set_threshold(1_000_000)
    with Pool(args.jobs) as pool:
        for path, speeds in zip(paths, pool.imap(partial(speeds_of, args.ptoas), paths), strict=True):
            if isinstance(speeds, str):
                print(f"{path}: left out: {speeds}", file=sys.stderr)
                continue
            found.append(speeds)
            if args.verbose:
                print(path, *(f"{speed:.3f}" for level in speeds for speed in level), file=sys.stderr)
    if not found:
        sys.exit("no kernel could be timed")
    print(f"{len(found)} of {len(paths)} kernels. Each pair is for a core alone, and on a busy chip.\n")
    print("| Options | Geometric mean | Median | Slowest kernel |\n|---|---|---|---|")
    for at, level in enumerate(LEVELS):
        cells = (
            ", ".join(f"{summary([each[at][case] for each in found]):.2f}x" for case in Case)
            for summary in (geometric_mean, median, min)
        )
        print(f"| `-O{level}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
