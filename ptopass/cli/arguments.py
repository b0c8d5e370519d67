"""The argument parser that every command uses."""

import argparse
from typing import Any, NoReturn

from ptopass.cli.failure import CommandError
from ptopass.diagnostics import suggestion
from ptopass.options import ARCHS, LEVELS, Options, Sync
from ptopass.target import EVENT_IDS


class Parser(argparse.ArgumentParser):
    """Fails with one line and exit status 1, as ptoas does, and suggests the nearest name for an unknown option."""

    def __init__(self, prog: str, **settings: Any) -> None:
        settings.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        super().__init__(prog, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message}\nnote: '{self.prog} --help' lists the options", self.prog)

    def options(self) -> dict[str, argparse.Action]:
        return self._option_string_actions

    def parse(self, argv: list[str]) -> argparse.Namespace:
        """Options and files may come in any order."""
        if "--" in argv:  # which argparse loses sight of when it mixes the two
            end = argv.index("--")
            argv = [
                *argv[:end],
                *(f"./{name}" if name.startswith("-") and name != "-" else name for name in argv[end + 1 :]),
            ]
        args, unknown = self.parse_known_intermixed_args(argv)
        for word in unknown:
            name = word.partition("=")[0]
            if name.startswith("-") and name != "-":
                self.error(f"unknown option '{name}'{suggestion(name, self.options())}")
        if unknown:
            self.error(f"unexpected argument '{unknown[0]}'")
        return args


def add_arch(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--pto-arch",
        type=str.lower,
        choices=ARCHS,
        metavar="a2|a3|a5",
        help="the chip (default: the module's pto.target_arch, else a3)",
    )


def add_compile_options(parser: argparse.ArgumentParser) -> None:
    """The options that decide what becomes of a kernel; `options_from` reads them."""
    group = parser.add_argument_group("compilation")
    add_arch(group)
    add = group.add_argument
    add(
        "--pto-level",
        type=str.lower,
        choices=LEVELS,
        default="level2",
        metavar="LEVEL",
        help="level2 (default): ptopass places the tiles; level3: the input does",
    )
    add(
        "-O",
        dest="optimize",
        type=int,
        choices=range(4),
        default=0,
        metavar="2",
        help="-O2 re-plans memory and pipelines loops",
    )
    add("--enable-plan-memory", dest="plan_memory", action="store_true", default=True, help=argparse.SUPPRESS)
    add("--no-plan-memory", dest="plan_memory", action="store_false", help=argparse.SUPPRESS)

    group = parser.add_argument_group(
        "synchronisation (by default, a function without its own gets it; others are checked)"
    )
    add = group.add_argument
    for flag, sync, purpose in (
        ("--enable-insert-sync", Sync.INSERT, "add what is missing to every function"),
        ("--enable-graph-sync-solver", Sync.INSERT, argparse.SUPPRESS),
        ("--enable-unified-sync", Sync.INSERT, argparse.SUPPRESS),
        ("--enable-bufid_sync", Sync.MUTEXES, "the same, with A5's buffer ids"),
        ("--enable-inject-barrier-all-sync", Sync.BARRIERS, "wait for all pipes before every op"),
        ("--no-insert-sync", Sync.NONE, "add nothing"),
    ):
        add(flag, dest="sync", action="store_const", const=sync, default=Sync.AUTO, help=purpose)
    add("--no-check", dest="check", action="store_false", help="do not check hand-written sync")
    add(
        "--strict-vector-barriers",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="a barrier between all dependent A3 vector ops (the default), or only those that ptoas keeps",
    )
    add(
        "--graph-sync-solver-event-id-max",
        dest="event_ids",
        type=int,
        choices=range(1, EVENT_IDS + 1),
        default=EVENT_IDS,
        metavar="N",
        help=argparse.SUPPRESS,
    )


def options_from(args: argparse.Namespace) -> Options:
    return Options(
        arch=ARCHS.get(args.pto_arch),
        level=LEVELS[args.pto_level],
        plan_memory=args.plan_memory,
        optimize=args.optimize,
        sync=args.sync,
        check=args.check,
        event_ids=args.event_ids,
        strict_vector_barriers=args.strict_vector_barriers,
        annotate=getattr(args, "annotate", False),
    )
