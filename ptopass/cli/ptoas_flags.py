"""Rewrites a ptoas command line as one for argparse: LLVM's spellings go, and so do flags that mean nothing here."""

import sys
from collections.abc import Container, Iterator
from fnmatch import fnmatchcase

from ptopass.cli.failure import CommandError

_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_OPPOSITES = {"--enable-insert-sync": "--no-insert-sync", "--enable-plan-memory": "--no-plan-memory"}

_VPTO_OUTPUT = ["--emit-vpto*", "--dump-vpto-ir", "--vpto-print-ir"]
_HARMLESS = """
    --mlir-* --color --*-debug --plan-memory-* --*-seam-ir* --emit-addptr-trace --pto-deduplicate-slot-events
    --enable-op-fusion --enable-shape-inference --enable-tile-op-expand
    --*vpto* --vmi-* --*bisheng* --*vfsim* --mllvm --enable-vecscope-* --enable-vexpdif-fusion
    --enable-unroll-after-loop-fusion --simt-fastmath --cann-output-version
""".split()  # noqa: SIM905
_UNHEEDED = {
    "--check-sync-*": "'ptopass check' judges a kernel's flags",
    "--dump-sync-*": "'ptopass explain' lists the flags",
    "--check-addr-reuse-war": "'ptopass explain' names the flags that reused addresses cause",
    "--disable-infer-layout": "layouts are always inferred",
}
_WITH_VALUE = """
    --mlir-pass-pipeline-crash-reproducer --mlir-pass-statistics-display --pto-insert-sync-debug --plan-memory-impl
    --pto-seam-ir-file --Xbisheng --bisheng-* --mllvm --cann-output-version --vmi-layout-max-* --vpto-bridge-policy
    --vpto-fix-vfsimt-size --vpto-lowering-strategy --vpto-print-dtdata --vpto-scheduler
    --check-sync-count-floor --check-sync-coverage
""".split()  # noqa: SIM905

NO_VPTO = "the VPTO backend is not supported; ptopass prints pto-isa C++, as --pto-backend=emitc does"


def translate(argv: list[str], known: Container[str], switches: Container[str]) -> Iterator[str]:
    """`known` holds our options, and `switches` those of them that take no value."""
    words = iter(argv)
    for word in words:
        if word == "--":
            yield from (word, *words)
        elif not word.startswith("-") or word == "-":
            yield word
        else:
            bare, equals, value = word.lstrip("-").partition("=")
            name = f"-{bare}" if len(bare) == 1 else f"--{bare}"
            truth = _TRUTH.get(value.lower()) if equals else True
            if name in switches and truth is not None:
                yield from [name] if truth else filter(None, [_OPPOSITES.get(name)])
            elif name in known:
                yield name + equals + value
            elif not _drop(name, truth is not False):
                yield word
            elif not equals and _matches(name, _WITH_VALUE):
                next(words, None)


def _drop(name: str, enabled: bool) -> bool:
    if enabled and _matches(name, _VPTO_OUTPUT):
        raise CommandError(f"{name}: {NO_VPTO}")
    for pattern, instead in _UNHEEDED.items():
        if fnmatchcase(name, pattern):
            if enabled:
                print(f"ptopass: warning: {name} has no effect; {instead}", file=sys.stderr)
            return True
    return _matches(name, _HARMLESS)


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
