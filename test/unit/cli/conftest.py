import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from ptopass.cli import main
from ptopass.cli.failure import status_of

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def ptopass(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, in a folder that holds add.pto."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PTOPASS_FLAGS", raising=False)
    monkeypatch.delenv("PTOPASS_TRACEBACK", raising=False)
    shutil.copy(EXAMPLES / "add.pto", tmp_path)
    return lambda *argv: Run(status_of(main.run, list(map(str, argv))), *capfd.readouterr())
