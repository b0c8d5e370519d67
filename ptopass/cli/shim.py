"""`ptopass shim DIR`: writes a `ptoas` that runs this installation of ptopass."""

import os
import shlex
import sys
from pathlib import Path

import ptopass
from ptopass.cli.arguments import Parser
from ptopass.cli.failure import CommandError
from ptopass.cli.files import make_folder, write_output

HEADER = "#!/bin/sh\n# Written by 'ptopass shim'.\n"
# PyPTO takes the first of these that it finds, so ours would hide the other two.
LAUNCHERS = ("ptoas", "ptoas.sh", "bin/ptoas")
EXAMPLE = """\
example:
  ptopass shim ~/ptopass-shim
  PTOAS_ROOT=~/ptopass-shim PTOPASS_FLAGS=-O2 python model.py"""


def main(argv: list[str]) -> int:
    parser = Parser("ptopass shim", description="Write an executable DIR/ptoas that runs ptopass.", epilog=EXAMPLE)
    parser.add_argument("folder", metavar="DIR", help="a folder of its own, made if need be")
    folder = os.path.abspath(os.path.expanduser(parser.parse(argv).folder))
    for path in (os.path.join(folder, name) for name in LAUNCHERS):
        if os.path.lexists(path) and not _is_shim(path):
            raise CommandError(f"{path} exists and is not a shim; choose a folder without ptoas in it")
    make_folder(folder)
    path = os.path.join(folder, "ptoas")
    command = shlex.join([sys.executable, "-I", "-S", str(Path(ptopass.__file__).with_name("warm") / "client.py")])
    write_output(path, f'{HEADER}exec {command} "$@"\n', executable=True)
    print(f"wrote {path}; to switch PyPTO over:\n  export PTOAS_ROOT={shlex.quote(folder)}")
    return 0


def _is_shim(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(HEADER)) == HEADER.encode()
