"""Finds passes by name. Any `ModulePass` defined under `ptopass.passes` is one, so there is no list to extend."""

import importlib
import importlib.util
import pkgutil
from types import ModuleType

from xdsl.passes import ModulePass

import ptopass.passes


def all_passes() -> dict[str, type[ModulePass]]:
    found: dict[str, type[ModulePass]] = {}
    for info in pkgutil.walk_packages(ptopass.passes.__path__, "ptopass.passes."):
        found |= _passes_in(importlib.import_module(info.name))
    return dict(sorted(found.items()))


def find_pass(name: str) -> type[ModulePass] | None:
    """Looks first in the file named after the pass, which spares importing the others."""
    home = f"ptopass.passes.{name.replace('-', '_')}"
    if (
        name.replace("-", "").isalnum()
        and importlib.util.find_spec(home)
        and (found := _passes_in(importlib.import_module(home)).get(name))
    ):
        return found
    return all_passes().get(name)


def _passes_in(module: ModuleType) -> dict[str, type[ModulePass]]:
    return {
        member.name: member
        for member in vars(module).values()
        if isinstance(member, type)
        and issubclass(member, ModulePass)
        and member.__module__.startswith("ptopass.")
        and hasattr(member, "name")
    }
