"""The argument parser that every command uses."""

import argparse
from collections.abc import Iterable
from typing import Any, NoReturn

from ptopass.cli.failure import CommandError
from ptopass.options import ARCHS


class Parser(argparse.ArgumentParser):
    """Fails with one line and exit status 1, as ptoas does, and suggests the nearest name for an unknown option."""

    def __init__(self, prog: str, **settings: Any) -> None:
        settings.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        super().__init__(prog, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message}\nnote: '{self.prog} --help' lists the options", self.prog)

    def parse(self, argv: list[str]) -> argparse.Namespace:
        """Options and files may come in any order."""
        args, unknown = self.parse_known_intermixed_args(argv)
        for word in unknown:
            name = word.partition("=")[0]
            if name.startswith("-") and name != "-":
                self.error(f"unknown option '{name}'{suggestion(name, self._option_string_actions)}")
        if unknown:
            self.error(f"unexpected argument '{unknown[0]}'")
        return args


def suggestion(name: str, known: Iterable[str]) -> str:
    import difflib

    return "".join(f"; did you mean '{near}'?" for near in difflib.get_close_matches(name, list(known), 1, 0.7))


def add_arch(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--pto-arch",
        type=str.lower,
        choices=ARCHS,
        metavar="a2|a3|a5",
        help="the chip (default: the module's pto.target_arch, else a3)",
    )
