"""Turns whatever stops a command into a message and an exit status."""

import enum
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from ptopass import process
from ptopass.diagnostics import CompileError

INTERRUPTED = 130
PIPE_CLOSED = 141


class CommandError(Exception):
    """A fault in the arguments or the files of a command, as opposed to one in a kernel."""

    def __init__(self, message: str, where: str = "ptopass") -> None:
        super().__init__(f"{where}: error: {message}")


def describe(error: Exception, where: str = "ptopass") -> str:
    """The message for standard error. Its first line has `error:`, which is the one that PyPTO shows."""
    if isinstance(error, CommandError | CompileError):
        return str(error)
    if isinstance(error, OSError):
        return f"{where}: error: {error}"
    if isinstance(error, MemoryError):
        return f"{where}: error: out of memory"
    message = f"{where}: error: internal error: {type(error).__name__}: {error}"
    if os.environ.get("PTOPASS_TRACEBACK"):
        import traceback

        return "\n".join([message, "".join(traceback.format_exception(error)).rstrip()])
    return f"{message}\nnote: this is a fault in ptopass; PTOPASS_TRACEBACK=1 shows where"


def status_of(command: Callable[[list[str]], int], argv: list[str]) -> int:
    try:
        try:
            return command(argv)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except SystemExit as stop:
        return int(bool(stop.code))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except Exception as error:
        print(describe(error), file=sys.stderr)
        return 1


def prepare_process() -> None:
    """A process that runs one command has no use for frequent collection."""
    process.is_own = True
    gc.set_threshold(10_000_000, 20, 20)
    if "__getattr__" in vars(enum.EnumType):
        # Python 3.12 dropped it too: its mere presence makes every `Pipe.V` take ten times as long.
        delattr(enum.EnumType, "__getattr__")
    sys.stderr = sys.stderr or io.StringIO()  # None if the caller closed it


def run_and_exit(command: Callable[[list[str]], int]) -> NoReturn:
    """Run a command as the whole process, which then need not free its IR."""
    prepare_process()
    status = status_of(command, sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)
