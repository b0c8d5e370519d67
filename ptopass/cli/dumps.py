"""Prints the IR between passes, as MLIR's --mlir-print-ir-* flags do."""

from __future__ import annotations

import argparse
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptopass.cli.files import make_folder, refuse_to_overwrite, write_output
from ptopass.diagnostics import suggestion

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from ptopass.pipeline import Observer

EVERY_PASS = "*"


def add_dump_options(parser: argparse.ArgumentParser) -> None:
    def add(flag: str, **settings: object) -> None:
        parser.add_argument(f"--mlir-print-ir-{flag}", help=argparse.SUPPRESS, **settings)  # type: ignore[arg-type]

    for when in ("before", "after"):
        add(when, dest=when, action="extend", type=_pass_names, default=[])
        add(f"{when}-all", dest=when, action="append_const", const=EVERY_PASS)
    add("after-change", dest="only_changes", action="store_true")
    add("after-failure", dest="only_failure", action="store_true")
    add("tree-dir", dest="dump_folder")


def _pass_names(text: str) -> list[str]:
    """ptoas calls its passes `pto-insert-sync` and `pto-plan-memory`."""
    from ptopass.registry import all_passes, find_pass

    names = [name.removeprefix("pto-") for name in text.split(",")]
    for name in names:
        if find_pass(name) is None:
            print(f"ptopass: warning: no pass is called '{name}'{suggestion(name, all_passes())}", file=sys.stderr)
    return names


@dataclass(frozen=True)
class Dumps:
    before: frozenset[str]
    after: frozenset[str]
    only_changes: bool
    only_failure: bool
    folder: str | None
    """Where to write one file a dump; None is standard error."""

    @staticmethod
    def asked_for(args: argparse.Namespace) -> Dumps | None:
        after = args.after or [EVERY_PASS] * (args.only_changes or args.only_failure)
        if not args.before and not after:
            return None
        return Dumps(frozenset(args.before), frozenset(after), args.only_changes, args.only_failure, args.dump_folder)

    def observer(self, source: str) -> Observer:
        """`source` is the input file, which may be an earlier dump."""
        from ptopass.syntax import print_ir

        numbers = itertools.count()

        @contextmanager
        def observe(name: str, module: ModuleOp) -> Iterator[None]:
            number, wanted = next(numbers), {name, EVERY_PASS} & self.after
            if {name, EVERY_PASS} & self.before:
                self._write(source, f"Before {name}", f"{number}_before-{name}", print_ir(module))
            earlier = print_ir(module) if wanted and self.only_changes else None
            try:
                yield
            except Exception:
                if wanted:
                    self._write(source, f"After {name} Failed", f"{number}_{name}", print_ir(module))
                raise
            if wanted and not self.only_failure and (text := print_ir(module)) != earlier:
                self._write(source, f"After {name}", f"{number}_{name}", text)

        return observe

    def _write(self, source: str, title: str, stem: str, text: str) -> None:
        text = f"// -----// IR Dump {title} //----- //\n{text}"
        if self.folder is None:
            print(text, file=sys.stderr)
        else:
            make_folder(self.folder)
            refuse_to_overwrite(source, path := os.path.join(self.folder, f"{stem}.mlir"))
            write_output(path, text)
