"""Compiles random kernels and checks the results. The first failures of each kind are shrunk and saved."""

import argparse
import gc
import sys
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from random import Random

sys.path.append(str(Path(__file__).parents[2] / "test" / "unit"))  # For the samples of each op.

from judge import INVALID, Failure, judge, options_for, refusal_of
from kernels import draw_kernel
from shrink import shrink
from values import COMPARED, judge_values

from ptopass.options import Sync
from ptopass.target import EVENT_IDS

_MOST_DRAWS = 4
_SEEDS_PER_FULL_COLLECTION = 500


def failure_of(text: str, seed: int, args: argparse.Namespace, tally: Counter[str] | None = None) -> Failure | None:
    sync = Sync.INSERT if args.sync is Sync.MUTEXES and "--pto-arch a5" not in text else args.sync
    options = replace(options_for(text, args.optimize), sync=sync, event_ids=args.event_ids)
    return judge_values(text, options, seed, tally) if args.values else judge(text, options, rereads=seed % 5 == 0)


def try_seed(args: argparse.Namespace, seed: int) -> tuple[str, Failure | None, Counter[str]]:
    """A seed's kernel is the first that can be judged. The generator does not know every rule of every op."""
    random, tally = Random(seed), Counter[str]()
    for _ in range(_MOST_DRAWS):
        text = draw_kernel(random, args.optimize, args.values)
        if (failure := failure_of(text, seed, args, tally)) and (failure.kind == INVALID or refusal_of(text)):
            tally["drawn again, as they are invalid"] += 1
        elif not failure and args.values and not tally[COMPARED]:
            tally["drawn again, as they store nothing to compare"] += 1
        else:
            break
    # Left to itself, the collector would walk the live IR and the caches over and over.
    gc.collect(0 if seed % _SEEDS_PER_FULL_COLLECTION else 2)
    return text, failure, tally


def report(seed: int, text: str, kind: str, args: argparse.Namespace) -> None:
    def still_fails(smaller: str) -> bool:
        failure = failure_of(smaller, seed, args)
        gc.collect(0)
        return failure is not None and failure.kind == kind

    small = text if kind == INVALID else shrink(text, still_fails)
    path = args.out_dir / f"seed_{seed}.pto"
    path.parent.mkdir(parents=True, exist_ok=True)
    failure, (flags, rest) = failure_of(small, seed, args), small.split("\n", 1)
    assert failure is not None
    path.write_text(f"{flags}{' -O2' * (args.optimize >= 2)}\n// wrong: {failure.summary}\n{rest}")
    print(f"seed {seed}: {kind}; shrunk to {path}\n{failure.text}\n", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("first", type=int, help="the first seed")
    add("end", type=int, nargs="?", help="the seed after the last (default: only the first)")
    add("-O", dest="optimize", type=int, default=0, metavar="2")
    add("--values", action="store_true", help="run the kernels on data, and compare what they store")
    add("-j", dest="jobs", type=int, default=1, help="processes")
    add("--sync", type=Sync, choices=(Sync.INSERT, Sync.MUTEXES, Sync.BARRIERS), default=Sync.INSERT)
    add("--event-ids", type=int, default=EVENT_IDS, metavar="N", help="the flag ids that sync may use")
    add("--shrink", type=int, default=2, metavar="N", help="shrink the first N failures of each kind")
    add("--out-dir", type=Path, default=Path("build/fuzz"), help="for shrunk kernels")
    add("--print", action="store_true", help="print the kernels in place of the report")
    return parser.parse_args()


def main() -> int:
    args, start = parse_arguments(), time.monotonic()
    seeds, failures, tally = range(args.first, args.end or args.first + 1), Counter[str](), Counter[str]()
    if args.print:
        print(*(try_seed(args, seed)[0] for seed in seeds), sep="\n", end="")
        return 0
    gc.disable()
    with Pool(args.jobs) if args.jobs > 1 else nullcontext() as pool:
        failed = (partial(pool.imap, chunksize=10) if pool else map)(partial(try_seed, args), seeds)
        for seed, (text, failure, counts) in zip(seeds, failed, strict=True):
            tally += counts
            if failure:
                failures[failure.kind] += 1
                if failures[failure.kind] <= args.shrink:
                    report(seed, text, failure.kind, args)
                else:
                    print(f"seed {seed}: {failure.summary}", flush=True)
    for what, count in tally.most_common():
        print(f"{count:6} {what}")
    kinds = "".join(f", {count} {kind}" for kind, count in failures.most_common())
    print(f"{len(seeds)} kernels in {time.monotonic() - start:.0f} s, {failures.total()} failed{kinds}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
