"""`ptopass FILES_OR_FOLDERS --out-dir DIR`: many kernels for one start-up."""

import dataclasses
import gc
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ptopass.cli.failure import CommandError, describe
from ptopass.cli.files import make_folder
from ptopass.cli.job import Job

BAR_WIDTH = 30
CLEAR_LINE = "\r\033[K"
_MOST_GARBAGE = 2_000_000
"""Objects, which take about 250 MB."""


class Compiled(NamedTuple):
    source: Path
    failed: bool
    message: str


def compile_all(job: Job, inputs: list[str], out_dir: str, processes: int | None) -> int:
    start = time.monotonic()
    outputs = _plan([Path(each) for each in inputs], Path(out_dir), ".pto" if job.emit_ir else ".cpp")
    make_folder(out_dir)
    work = [(_own_dumps(job, output.relative_to(out_dir)), source, output) for output, source in outputs.items()]
    failed = []
    _show("", 0, len(work))
    for done, outcome in enumerate(_outcomes(work, min(processes or _cores(), len(work))), 1):
        if outcome.failed:
            failed.append(outcome.source)
        _show(outcome.message, done, len(work))
    kernels = "kernel" if len(work) == 1 else "kernels"
    summary = f"compiled {len(work) - len(failed)} of {len(work)} {kernels} in {time.monotonic() - start:.1f} s"
    print(summary, *(f"failed: {source}" for source in sorted(failed)), sep="\n", file=sys.stderr)
    return int(bool(failed))


def _plan(inputs: list[Path], out_dir: Path, suffix: str) -> dict[Path, Path]:
    """The source of each output. A folder's tree is kept, under the folder's name if there are other inputs."""
    sources: dict[Path, Path] = {}
    for given in inputs:
        for source, relative in _kernels(given, out_dir, named=len(inputs) > 1):
            output = out_dir / relative.with_suffix(suffix)
            if os.path.realpath(sources.setdefault(output, source)) != os.path.realpath(source):
                raise CommandError(f"{sources[output]} and {source} would both be written to {output}")
    read = set(map(os.path.realpath, sources.values()))
    for output in sources:
        if os.path.realpath(output) in read:
            raise CommandError(f"the output {output} is an input file")
    return sources


def _kernels(given: Path, out_dir: Path, named: bool) -> list[tuple[Path, Path]]:
    if not given.is_dir():
        return [(given, Path(given.name))]
    top = Path(Path(os.path.abspath(given)).name if named else "")
    earlier_output = os.path.realpath(out_dir)
    found = []
    for folder, folders, names in os.walk(given, onerror=_unreadable):
        folders[:] = [name for name in folders if os.path.realpath(Path(folder, name)) != earlier_output]
        # Hidden files are editors' locks and macOS's "._" companions.
        found += [Path(folder, name) for name in names if name.endswith(".pto") and not name.startswith(".")]
    if not found:
        raise CommandError(f"no .pto file in {given}")
    return [(source, top / source.relative_to(given)) for source in sorted(found)]


def _unreadable(error: OSError) -> None:
    raise CommandError(f"cannot read {error.filename}: {error.strerror}")


def _own_dumps(job: Job, relative: Path) -> Job:
    if job.dumps is None or job.dumps.folder is None:
        return job
    folder = os.path.join(job.dumps.folder, relative.with_suffix(""))
    return dataclasses.replace(job, dumps=dataclasses.replace(job.dumps, folder=folder))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _outcomes(work: list[tuple[Job, Path, Path]], processes: int) -> Iterator[Compiled]:
    if processes == 1:
        yield from (_compile(*each) for each in work)
        return
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed

    import ptopass.pipeline  # noqa: F401  (forked workers then share it)

    pool = ProcessPoolExecutor(processes, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_DFL))
    try:
        # The largest go first, so that none is left running alone at the end.
        work = sorted(work, key=lambda each: -each[1].stat().st_size if os.path.exists(each[1]) else 0)
        sources = {pool.submit(_compile, job, source, output): source for job, source, output in work}
        for future in as_completed(sources):
            try:
                yield future.result()
            except BrokenExecutor:
                source = sources[future]
                yield Compiled(source, True, f"{source}: error: not compiled, because a worker process was killed\n")
    finally:
        pool.shutdown(cancel_futures=True)


def _compile(job: Job, source: Path, output: Path) -> Compiled:
    try:
        make_folder(str(output.parent))
        warnings, report = job.run(str(source), str(output))
    except Exception as error:
        return Compiled(source, True, describe(error, str(source)) + "\n")
    finally:
        if gc.get_count()[0] > _MOST_GARBAGE:
            gc.collect(0)  # Between kernels nearly all is garbage, so no time goes into what lives on.
    return Compiled(source, False, warnings + (report and f"{source}:\n{report}"))


def _show(message: str, done: int, total: int) -> None:
    """Print a message, and on a terminal keep a progress bar below it."""
    if sys.stderr.isatty():
        bar = f"[{'#' * (BAR_WIDTH * done // total):{BAR_WIDTH}}] {done}/{total}" if done < total else ""
        message = CLEAR_LINE + message + bar
    print(message, end="", file=sys.stderr, flush=True)
