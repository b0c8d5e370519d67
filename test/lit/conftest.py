"""Makes each lit test a pytest item, so that one command runs every test."""

import subprocess
import sys

import pytest

LIT = [sys.executable, "-c", "from lit.main import main; main()", "--verbose", "--skip-test-time-recording", "-j1"]

collect_ignore = ["lit.cfg.py"]


def pytest_collect_file(parent, file_path):
    if file_path.suffix in (".pto", ".test") and "Inputs" not in file_path.parts:
        return LitFile.from_parent(parent, path=file_path)
    return None


class LitFile(pytest.File):
    def collect(self):
        yield LitTest.from_parent(self, name="lit")


class LitTest(pytest.Item):
    def runtest(self):
        done = subprocess.run([*LIT, str(self.path)], capture_output=True, text=True)
        if done.returncode:
            pytest.fail(done.stdout + done.stderr, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.path.name
