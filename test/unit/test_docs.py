"""Runs the examples in the manual, each page in a folder of its own that holds a copy of examples/.

| Block | What is done with it |
|---|---|
| `python` | run; the blocks of a page share their names |
| `console` | each `$ command` is run, and must print what follows it, where `...` stands for any text |
| `mlir` that starts with a `// name.pto` line | saved under that name, for later blocks to use |

Other blocks, such as `sh`, show commands that need something the tests do not have.
"""

import doctest
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|console|mlir)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_session(session):
    for step in re.split(r"(?m)^\$ ", session)[1:]:
        command, _, expected = step.replace("\\\n", "").partition("\n")
        done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        same = doctest.OutputChecker().check_output(
            expected, done.stdout, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        )
        assert same, f"$ {command}\n{done.stdout}"
        assert done.returncode == 0 or expected.strip() not in ("", "..."), f"$ {command}\n{done.stdout}"


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.delenv("PTOPASS_FLAGS", raising=False)
    names = {"__name__": "__main__"}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "console":
            run_session(text)
        elif saved := re.match(r"// ([\w-]+\.pto)\n", text):
            Path(saved[1]).write_text(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
