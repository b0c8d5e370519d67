"""Reads a command's input and writes its output. `-` is standard input or output."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator

from ptopass.cli.failure import CommandError

STANDARD_STREAM = "-"
STANDARD_OUTPUT = (STANDARD_STREAM, "/dev/stdout", "/dev/fd/1")
"""The names by which an output goes there."""


def name_of(path: str) -> str:
    """What messages call the input."""
    return "<stdin>" if path == STANDARD_STREAM else path


def read_kernel(path: str) -> str:
    """The text of a .pto file. Bytes that are not UTF-8 are harmless in a comment, and the parser refuses the rest."""
    piped = path == STANDARD_STREAM
    with (
        _blaming("read", name_of(path)),
        open(0 if piped else path, encoding="utf-8-sig", errors="replace", closefd=not piped) as file,
    ):
        from ptopass.syntax.parser import MAX_CHARACTERS

        # One character too many is enough for the parser to refuse an endless input.
        return file.read(MAX_CHARACTERS + 1)


def write_output(path: str, text: str, *, executable: bool = False) -> None:
    write_bytes(path, text.encode(errors="replace"), executable=executable)


def write_bytes(path: str, data: bytes, *, executable: bool = False) -> None:
    write_pieces(path, [data], executable=executable)


def write_pieces(path: str, data: Iterable[bytes], *, executable: bool = False) -> None:
    """Replace a file in one step, so that a failure leaves what was there. Links and devices are written through."""
    with _blaming("write", "<stdout>" if path == STANDARD_STREAM else path):
        if path in STANDARD_OUTPUT:
            if sys.stdout is None:
                raise CommandError("cannot write <stdout>: it is closed")
            sys.stdout.flush()
            sys.stdout.buffer.writelines(data)
            sys.stdout.buffer.flush()
        elif os.path.exists(path) and (not os.path.isfile(path) or path.startswith(("/dev/fd/", "/dev/stderr"))):
            with open(path, "ab") as stream:
                stream.writelines(data)
        else:
            _replace(os.path.realpath(path) if os.path.islink(path) else path, data, 0o777 if executable else 0o666)


def make_folder(path: str) -> None:
    with _blaming("make the folder", path):
        os.makedirs(path or os.curdir, exist_ok=True)


def refuse_to_overwrite(source: str, output: str) -> None:
    """An output that is an input would destroy its only copy. Standard input may come from a file too."""
    with contextlib.suppress(OSError, ValueError):
        read = os.stat(0 if source == STANDARD_STREAM else source)
        if output != STANDARD_STREAM and stat.S_ISREG(read.st_mode) and os.path.samestat(read, os.stat(output)):
            raise CommandError(f"the output {output} is the input file")


def write_report(output: str | None, text: str) -> None:
    """To standard output, unless the command's `output` goes there."""
    if output in STANDARD_OUTPUT:
        sys.stderr.write(text)
    else:
        write_output(STANDARD_STREAM, text)


def _replace(path: str, data: Iterable[bytes], mode: int) -> None:
    draft = os.path.join(os.path.dirname(path), f".ptopass-{os.urandom(6).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.writelines(data)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode) | (os.stat(draft).st_mode & 0o111))
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


@contextlib.contextmanager
def _blaming(verb: str, name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"cannot {verb} {name}: {error.strerror}") from error
