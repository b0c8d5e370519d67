"""Draws a kernel: its core, chip and level, then its text."""

from random import Random

from cube import CubeGenerator
from vector import VectorGenerator

from ptopass.target import Arch

_LEFT_ALONE_BY_O2 = ("flags", "few ids", "computed addresses", "carried tiles", "sections")


def draw_kernel(random: Random, optimize: int = 0) -> str:
    """A valid kernel that lacks most of its synchronisation. Its first line holds the flags to compile it with."""
    arch, placed = random.choice((Arch.A3, Arch.A5)), random.random() > 0.45
    avoided = _LEFT_ALONE_BY_O2 if optimize >= 2 and random.random() < 0.9 else ()
    generator = (CubeGenerator if random.random() > 0.7 else VectorGenerator)(random, arch, placed, avoided)
    return (
        f"// flags: --enable-insert-sync --pto-level=level{3 if placed else 2} --pto-arch {arch}\n"
        f'module attributes {{pto.target_arch = "{"a5" if arch is Arch.A5 else "a2a3"}"}} {{\n'
        f"{generator.function()}\n}}\n"
    )
