"""Draws a kernel: its cores, chip and level, then its text."""

import re
from random import Random

from cube import CubeGenerator
from mixed import mixed_functions
from vector import VectorGenerator
from writer import BALLAST, SYNCHRONISED

from ptopass.target import Arch

_LEFT_ALONE_BY_O2 = ("flags", "few ids", "computed addresses", "carried tiles", "sections")
_MOST_OPS = 24
"""Of a function that is judged by value. Longer ones cost far more, and find little else."""


def draw_kernel(random: Random, optimize: int = 0, by_value: bool = False) -> str:
    """A valid kernel that lacks most of its synchronisation. Its first line holds the flags to compile it with.

    One that is judged by value runs on all its cores, so it has no FIFO unless both ends are drawn together.
    """
    while True:
        text = _any_kernel(random, optimize, by_value)
        if not by_value or ("pto.tstore" in text and text.count("ins(") <= _MOST_OPS * text.count("kernel_kind<")):
            return text


def _any_kernel(random: Random, optimize: int, by_value: bool) -> str:
    arch, placed = random.choice((Arch.A3, Arch.A5)), random.random() > 0.45
    avoided = _LEFT_ALONE_BY_O2 if optimize >= 2 and random.random() < 0.9 else ()
    remark = ""
    if by_value:
        avoided = ("fifo", *(feature for feature in avoided if random.random() < 0.7))
        remark = SYNCHRONISED * (optimize >= 2 and random.random() < 0.15)
    if by_value and random.random() < 0.12:
        functions = "\n".join(mixed_functions(random, arch, placed, avoided))
    else:
        functions = (CubeGenerator if random.random() > 0.7 else VectorGenerator)(
            random, arch, placed, avoided
        ).function()
    return (
        f"// flags: --enable-insert-sync --pto-level=level{3 if placed else 2} --pto-arch {arch}\n"
        f'module attributes {{pto.target_arch = "{"a5" if arch is Arch.A5 else "a2a3"}"}} {{{remark}\n'
        f"{functions}\n}}\n"
    )


def without_ballast(text: str) -> str:
    """With its ballast a kernel may not fit."""
    return re.sub(f".*{BALLAST}.*", "", text)
