"""`ptopass`: hands over to a subcommand, or compiles."""

import importlib
from typing import NoReturn

from ptopass.cli.failure import run_and_exit

SUBCOMMANDS = {
    "run": "execute a kernel on numpy arrays",
    "check": "find races and hangs in a kernel's flags",
    "explain": "say why each flag and barrier is there",
    "timeline": "draw the modelled run",
    "tasks": "find and add the missing edges of a task graph",
    "shim": "write a 'ptoas' that runs ptopass, for PyPTO",
}


def main() -> NoReturn:
    run_and_exit(run)


def run(argv: list[str]) -> int:
    name, arguments = (argv[0], argv[1:]) if argv and argv[0] in SUBCOMMANDS else ("compile", argv)
    status: int = importlib.import_module(f"ptopass.cli.{name}").main(arguments)
    return status
