"""Input as it comes: other encodings of one kernel, limits, and damage."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_samples import SAMPLES

import ptopass
from ptopass import CompileError
from ptopass.syntax import parse, print_ir

TEST = Path(__file__).parents[2]
HAZARDS = sorted((TEST / "kernels" / "hazards").glob("*.pto"))
KERNEL = (TEST / "kernels" / "hazards" / "ping_pong.pto").read_text()


@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_printing_and_parsing_gives_the_same_module(path):
    module = parse(path.read_text())
    text = print_ir(module)
    assert parse(text).is_structurally_equivalent(module)
    assert print_ir(parse(text)) == text


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", ' // 注释 تعليق 🙂 "<{( \u2028 %x = \\\n'),
        lambda text: re.sub(r"(?m)^(?!//)(.*?), ", r"\1, // > )\n", re.sub(r"(?m)^\s*//.*", "", text)),
        lambda text: " ".join(re.sub("//.*", "", text).split()),
    ],
    ids=["crlf", "cr", "bom", "tabs", "no-newline", "comments", "comments-inside", "one-line"],
)
def test_how_a_file_was_saved_does_not_matter(saved):
    assert ptopass.compile(saved(KERNEL)).cpp == ptopass.compile(KERNEL).cpp


def function(body, parameters="%c: i1"):
    return f"func.func @k({parameters}) {{\n{body}\nreturn\n}}"


TILE = "!pto.tile_buf<vec, 8x8xf32>"
ALIASES = "\n".join(f"%t{n + 1} = pto.treshape %t{n} : {TILE} -> {TILE}" for n in range(2000))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (function("scf.if %c {" * 20_000 + "}" * 20_000), "nest at most 100 deep"),
        ("module {" * 20_000, "nest at most 100 deep"),
        ("module attributes {a = " + "[" * 20_000, "nest at most 100 deep"),
        (function("", "%s: " + "!pto.struct<" * 20_000), "nest at most 100 deep"),
        (function("pto.trap loc" + "(" * 20_000), "nest at most 100 deep"),
        (function("pto.tsync ins(" + "%c, " * 50_000), "at most 4096 tokens"),
        (function(ALIASES, f"%t0: {TILE}"), "at most 64 views away"),
        ("!a0 = f32\n" + "".join(f"!a{n + 1} = !pto.struct<!a{n}, !a{n}>\n" for n in range(99)), "a type may h"),
        ("#a = 1\n#b = [#a, #a]", "must stand for a single value"),
        (function("%n = arith.constant " + "9" * 9000 + " : i64"), "is not a value of type i64"),
        (function("%t = pto.alloc_tile : !pto.tile_buf<vec, 99999999x8xf32>"), "rows must be a whole number"),
        ("\x7fELF\x02\x00", r"unexpected character '\x7f'"),
        ('module attributes {a = "b}', "no closing quote"),
    ],
    ids=range(13),
)
def test_limits(text, message):
    with pytest.raises(CompileError) as caught:
        ptopass.compile(text)
    assert message in caught.value.message
    assert caught.value.location.line > 0
    assert len(str(caught.value)) < 1000


def test_the_deepest_nesting_compiles():
    depth = 95
    cpp = ptopass.compile(function("scf.if %c {" * depth + " pto.trap " + "}" * depth)).cpp
    assert cpp.count("if (c) {") == depth


def test_an_error_shows_the_line_and_the_frontends_place():
    text = function('  %x = arith.addi %c, %y : i1 loc("my \\22model\\22.py":7:3)')
    with pytest.raises(CompileError) as caught:
        parse(text, "k.pto")
    assert str(caught.value).splitlines() == [
        'k.pto:2:23: error: %y is not defined here (from my "model".py:7:3)',
        "  " + text.splitlines()[1],
        " " * 24 + "^",
    ]


def test_every_truncation_is_an_error():
    whole = KERNEL.rstrip()
    for end in range(whole.index("module") + 1, len(whole), 7):
        with pytest.raises(CompileError):
            parse(whole[:end])


SEEDS = [path.read_text() for path in HAZARDS[::4]] + [print_ir(parse(sample.text())) for sample in SAMPLES[::9]]
PIECES = re.compile(r"[%!#@]?[\w.]+|\s+|.")
WORDS = sorted({piece for seed in SEEDS for piece in PIECES.findall(seed)} | {"-1", "1e99", "\0", '"', "é", "^bb0"})


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.sampled_from(SEEDS), st.randoms(use_true_random=True))
def test_damaged_input_compiles_or_gets_a_located_error(seed, random):
    pieces = PIECES.findall(re.sub("//.*", "", seed))
    old, new = random.choice(pieces), random.choice(WORDS)
    everywhere = random.random() < 0.5
    chosen = random.choice([at for at, piece in enumerate(pieces) if piece == old])
    text = "".join(new if piece == old and (everywhere or at == chosen) else piece for at, piece in enumerate(pieces))
    try:
        assert ptopass.compile(text).cpp.startswith("#include")
    except CompileError as error:
        assert error.location is not None
