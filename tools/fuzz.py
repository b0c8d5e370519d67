"""Compiles random kernels and checks the results; prints and saves each kind of failure, shrunk."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random

from ptopass.fuzz.judge import judge
from ptopass.fuzz.kernels import draw_kernel
from ptopass.fuzz.shrink import shrink


def report(seed: int, text: str, kind: str, args: argparse.Namespace) -> None:
    def still_fails(smaller: str) -> bool:
        failure = judge(smaller, args.optimize)
        return failure is not None and failure.kind == kind

    small = text if kind == "invalid input" else shrink(text, still_fails)
    path = args.out_dir / f"seed_{seed}.pto"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(small)
    failure = judge(small, args.optimize)
    print(f"seed {seed}: {kind}; shrunk to {path}\n{failure and failure.text}\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, nargs="?", help="the seed after the last (default: only the first)")
    parser.add_argument("-O", dest="optimize", type=int, default=0, metavar="2")
    parser.add_argument("--shrink", type=int, default=2, metavar="N", help="shrink the first N failures of each kind")
    parser.add_argument("--out-dir", type=Path, default=Path("build/fuzz"), help="for shrunk kernels")
    parser.add_argument("--print", action="store_true", help="only print the kernels")
    args = parser.parse_args()
    seeds, failures = range(args.first, args.end or args.first + 1), Counter[str]()
    for seed in seeds:
        text = draw_kernel(Random(seed))
        if args.print:
            print(text)
        elif failure := judge(text, args.optimize):
            failures[failure.kind] += 1
            if failures[failure.kind] <= args.shrink:
                report(seed, text, failure.kind, args)
            else:
                print(f"seed {seed}: {failure.kind}", flush=True)
    if not args.print:
        kinds = "".join(f", {count} {kind}" for kind, count in failures.most_common())
        print(f"{len(seeds)} kernels, {failures.total()} failed{kinds} ({time.process_time():.0f} s)")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
