"""How the source is put together: imports run one way, and xDSL's private fields have one user."""

import ast
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

import ptopass

ROOT = Path(ptopass.__file__).parent
LAYERS = [
    "version caching names diagnostics target",
    "options dialects",
    "syntax analysis",
    "machine emit builder tasks",
    "report timeline",
    "passes",
    "pipeline registry universe",
    "api explain launch",
    "checking estimation execution",
    "__init__",
    "cli",
    "warm __main__",
]
LEVEL = {package: level for level, layer in enumerate(LAYERS) for package in layer.split()}


def sources(folder: Path, package: str) -> Iterator[tuple[str, ast.Module]]:
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from sources(path, f"{package}.{path.name}")
        elif path.suffix == ".py":
            yield f"{package}.{path.stem}".removesuffix(".__init__"), ast.parse(path.read_text())


MODULES = dict(sources(ROOT, "ptopass"))


def imported_by(tree: ast.Module) -> Iterator[str]:
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in inner)


IMPORTS = {name: set(imported_by(tree)) & MODULES.keys() for name, tree in MODULES.items()}


def package_of(module: str) -> str:
    return f"{module}.__init__".split(".")[1]


def test_no_import_circle():
    TopologicalSorter(IMPORTS).prepare()


def test_imports_run_one_way():
    pairs = {(package_of(module), package_of(other)) for module in IMPORTS for other in IMPORTS[module]}
    assert {(user, used) for user, used in pairs if user in LEVEL and LEVEL[user] < LEVEL.get(used, 0)} == set()


def test_the_machine_shares_no_analysis_with_the_passes():
    used = {package_of(other) for module in IMPORTS if package_of(module) == "machine" for other in IMPORTS[module]}
    assert used <= {"machine", "dialects", "target", "diagnostics"}


def test_one_file_uses_the_private_fields_of_xdsl():
    """It finds every `x._field` that is neither the standard library's nor declared by a class of the project."""
    allowed = {"_replace", "_asdict", "_fields"}
    foreign: set[tuple[str, str]] = set()
    for module, tree in MODULES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                allowed.add(node.name)
            elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("_"):
                if ast.unparse(node.value) in ("self", "cls", "super()"):
                    allowed.add(node.attr)
                elif ast.unparse(node.value) not in sys.stdlib_module_names:
                    foreign.add((module, node.attr))
    allowed -= {"_operands", "_name", "_type", "_next_op", "_prev_op", "_args", "_first_op", "_last_op"}
    assert {module for module, field in foreign if field not in allowed} == {"ptopass.dialects.xdsl_internals"}


def test_no_two_classes_share_a_name():
    classes = (node for tree in MODULES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in Counter(node.name for node in classes).items() if count > 1] == []


def test_nothing_is_written_into_the_package(tmp_path):
    copy = shutil.copytree(ROOT, tmp_path / "site/ptopass", ignore=shutil.ignore_patterns("__pycache__"))
    before, cache = set(copy.rglob("*")), tmp_path / "cache"
    command = [sys.executable, "-B", "-c", "from ptopass.syntax import parse; parse('module {}')"]
    for _ in ("builds the parser's tables", "loads them"):
        subprocess.run(command, cwd=copy.parent, env=os.environ | {"XDG_CACHE_HOME": str(cache)}, check=True)
    assert set(copy.rglob("*")) == before
    assert len(list(cache.glob("ptopass/*"))) == 1
