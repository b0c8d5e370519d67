"""The lines of a function's body, from which those that nothing uses are dropped, and the names in them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ptopass.dialects.pto import OPS
from ptopass.names import UniqueNames

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_NOT_ALPHANUMERIC = re.compile(r"[^A-Za-z0-9]+")
_LOOP_HINT = re.compile(r"#\s*pragma\s+(unroll|nounroll|clang\s+loop|GCC\s+unroll)\b.*")
_MAX_NAME = 80

KEYWORDS = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield
    compl concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
    new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile while xor xor_eq
    aicore assert errno linux unix stderr stdin stdout math_errhandling half pto comm cce std
    block_idx block_num dcci dsb trap ffts_cross_core_sync getFFTSMsg get_block_idx get_block_num get_buf
    get_ctrl get_l2_cache_offset sbitset0 sbitset1 set_ctrl
    get_subblockdim get_subblockid pipe_barrier ptopass_bit_cast rls_buf set_ffts_base_addr set_flag set_intra_block
    set_mask_norm set_vector_mask wait_flag wait_flag_dev wait_intra_block""".split()  # noqa: SIM905
)
"""What C++, its headers and the chip's compiler have taken, apart from capitalised names and those ending in `_t`."""
_OF_LIBRARY = frozenset(
    """main AICORE AtomicType BLayout CmpMode CompactMode GlobalTensor Layout PadValue RoundMode SLayout Tile TileType
    TPipe NULL bfloat16_t event_t float16_t float32_t pipe_t size_t
    int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t""".split()  # noqa: SIM905
)
"""The other names that C++ or the printed code gives a meaning, and that a function would hide or clash with."""


def is_function_name(name: str) -> bool:
    """Callers know a function by its name, so one that C++ cannot take is an error and is never changed."""
    is_call = name.isupper() and any(f"pto.{name.lower().replace('_', dot)}" in OPS for dot in "._")
    taken = name in KEYWORDS or is_call or name in _OF_LIBRARY or name.startswith(("PIPE_", "EVENT_ID"))
    return name.isascii() and name.isidentifier() and not taken


def comment_text(text: str) -> str:
    """Text that stays inside a `//` comment."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return printable.replace("??", "? ?").rstrip("\\ ")


def _put_before_loop(backwards: list[str], indent: str, hint: str) -> None:
    """Flags and declarations may have come between the two, which C++ forbids. Without a loop the hint is dropped."""
    for at in reversed(range(len(backwards))):
        if not backwards[at].startswith(indent):
            return
        if backwards[at].startswith(("for (", "while ("), len(indent)):
            backwards.insert(at + 1, indent + hint)
            return


class Code:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._names = UniqueNames(taken)
        self._lines: list[tuple[str, str, str | None]] = []
        self._aliases: dict[str, str] = {}
        self._indent = "  "

    def name(self, wanted: str, fallback: str = "v") -> str:
        """A fresh variable name. It starts in lower case, so it cannot be a type or a macro of pto-isa."""
        name = _NOT_ALPHANUMERIC.sub("_", wanted[:_MAX_NAME]).strip("_")
        if not name[:1].isalpha():
            name = fallback + name
        elif name[0].isupper():
            name = name[0].lower() + name[1:] if name[1:].islower() else name.lower()
        return self._names.take(f"{name}_v" if name in KEYWORDS or name.endswith("_t") else name)

    def alias(self, wanted: str, type: str) -> str:
        """A short name for a type, declared at the top of the function."""
        if type not in self._aliases:
            self._aliases[type] = self._names.take(wanted)
        return self._aliases[type]

    def line(self, text: str, serves: str | None = None) -> None:
        """A line that `serves` a variable is kept only if that variable is used."""
        self._lines.append((self._indent, text, serves))

    @staticmethod
    def identifiers(text: str) -> list[str]:
        return _IDENTIFIER.findall(text)

    def comment(self, text: str) -> None:
        self.line(f"// {comment_text(text)}")

    def directive(self, text: str) -> None:
        self._lines.append(("", text, None))

    @contextmanager
    def indented(self) -> Iterator[None]:
        outer, self._indent = self._indent, self._indent + "  "
        yield
        self._indent = outer

    def finish(self) -> list[str]:
        used: set[str] = set()
        kept: list[str] = []
        for indent, text, serves in reversed(self._lines):
            if serves is not None and serves not in used:
                continue
            if text[-1] == "{" and kept and kept[-1] == f"{indent}}}" and text.startswith(("if ", "for ", "} else")):
                if text[0] != "}":
                    kept.pop()
                continue
            if text[0] == "#" and _LOOP_HINT.fullmatch(text):
                _put_before_loop(kept, indent, text)
                continue
            if text[0] != "/":
                used.update(_IDENTIFIER.findall(text))
            kept.append(indent + text)
        aliases = []
        for type, alias in reversed(self._aliases.items()):
            if alias in used:
                used.update(_IDENTIFIER.findall(type))
                aliases.append(f"  using {alias} = {type};")
        return [*reversed(aliases), *[""] * bool(aliases), *reversed(kept)]
