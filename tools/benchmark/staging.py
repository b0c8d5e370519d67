"""Copies of kernels that both compilers read."""

import re
from pathlib import Path
from typing import NamedTuple


class Staged(NamedTuple):
    path: Path
    arch: str
    level: str

    @property
    def flags(self) -> tuple[str, ...]:
        return "--enable-insert-sync", f"--pto-arch={self.arch}", f"--pto-level={self.level}"


def stage(path: Path, text: str) -> Staged:
    """ptoas 0.80 knows only the newer spelling of three scalar ops."""
    text = re.sub(r"pto\.(load|store)_scalar", r"pto.\1", text)
    text = re.sub(r"(pto\.(?:load|store|addptr) [^:\n]*: (?:!pto\.ptr)?<[^>]*>)(?!, index)", r"\1, index", text)
    path.write_text(text, encoding="utf-8")
    arch = "a5" if re.search(r'target_arch = "a5"|--pto-arch.a5', text) else "a3"
    return Staged(path, arch, "level3" if re.search(r"\baddr =", text) else "level2")
