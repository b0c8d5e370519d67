import re
import subprocess
import sys
from pathlib import Path

import pytest

from ptopass.cli.main import SUBCOMMANDS


def test_version_satisfies_pypto(ptopass):
    status, out, _ = ptopass("--version")
    assert status == 0
    assert re.fullmatch(r"ptopass \d+\.\d+\.\d+ \(command line of ptoas 0\.80\)\n", out)


def test_help_is_short_and_names_every_command(ptopass):
    status, out, _ = ptopass("--help")
    assert status == 0 and out.count("\n") < 60
    assert all(f"\n  {name} " in out for name in SUBCOMMANDS)


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_each_command_has_help(ptopass, name):
    status, out, _ = ptopass(name, "--help")
    assert status == 0 and out.startswith(f"usage: ptopass {name}") and "%%" not in out


@pytest.mark.parametrize(
    "flags",
    [
        "--enable-insert-sync --pto-level=level2 --pto-arch a3",
        "--enable-insert-sync=true --pto-level level2 --pto-arch=A2",
        "-enable-insert-sync -pto-level=level1 -pto-arch a3 --o=-",
        "--enable-graph-sync-solver --graph-sync-solver-event-id-max 8",
        "--enable-unified-sync --pto-deduplicate-slot-events --enable-unified-sync-debug",
        "--pto-backend=emitc --enable-plan-memory --enable-op-fusion=false --emit-pto-ir=false",
        "--color --mlir-print-ir-module-scope --mlir-disable-threading --emit-addptr-trace",
        "--pto-insert-sync-debug 2 --plan-memory-impl modern --plan-memory-order-by-size --pto-seam-ir-file=x",
        "--vpto-scheduler off --vmi-fastmath=false -mllvm -foo --cann-output-version 9.0.0 --emit-vpto=false",
        "-O0 -o -",
    ],
)
def test_flags_that_change_nothing(ptopass, flags):
    plain = ptopass("add.pto")
    assert "wait_flag" in plain.out
    assert ptopass(*flags.split(), "add.pto") == ptopass("add.pto", *flags.split()) == plain


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("add.pto --enable-insert-snyc", "unknown option '--enable-insert-snyc'; did you mean '--enable-insert-sync'?"),
        ("add.pto --pto-arch=linx", "invalid choice: 'linx'"),
        ("add.pto --pto-level=3", "invalid choice: '3'"),
        ("add.pto --pto-backend vpto", "the VPTO backend is not supported"),
        ("add.pto --emit-vpto", "the VPTO backend is not supported"),
        ("add.pto --enable-bufid_sync", "needs --pto-arch=a5"),
        ("add.pto --enable-plan-memory=false", "requires an 'addr' operand when --enable-plan-memory=false"),
        ("add.pto add.pto", "need --out-dir"),
        (".", "need --out-dir"),
        ("add.pto --out-dir out -j0", "expected a positive number"),
        ("add.pto --out-dir out -o x", "without -o"),
        ("chekc add.pto", "did you mean 'check'?"),
        ("-O2 check add.pto", "'check' must come first"),
        ("absent.pto", "cannot read absent.pto: No such file or directory"),
    ],
)
def test_mistakes_get_one_error_line(ptopass, argv, message):
    status, out, err = ptopass(*argv.split())
    assert (status, out) == (1, "")
    assert "error: " in err.splitlines()[0] and message in err.splitlines()[0]


def test_an_audit_of_ptoas_is_not_silently_skipped(ptopass):
    status, _, err = ptopass("add.pto", "--check-sync-ids")
    assert status == 0 and "warning: --check-sync-ids has no effect" in err


@pytest.mark.parametrize("flag", ["--no-insert-sync", "--enable-insert-sync=false"])
def test_sync_can_be_left_out(ptopass, flag):
    out = ptopass("add.pto", flag).out
    assert "TADD" in out and "wait_flag" not in out


def test_hand_written_barriers_are_not_trusted_after_optimisation(ptopass):
    Path("barriers.pto").write_text(ptopass("add.pto", "--enable-inject-barrier-all-sync", "--emit-pto-ir").out)
    status, _, err = ptopass("barriers.pto", "--pto-level=level3", "-O2", "--no-insert-sync")
    assert status == 1 and "this barrier may no longer suffice" in err


def test_the_environment_wins(ptopass, monkeypatch):
    expected = ptopass("add.pto", "--enable-inject-barrier-all-sync")
    monkeypatch.setenv("PTOPASS_FLAGS", " '--enable-inject-barrier-all-sync' ")
    assert ptopass("add.pto", "--enable-insert-sync") == expected
    monkeypatch.setenv("PTOPASS_FLAGS", "'")
    assert "cannot read PTOPASS_FLAGS" in ptopass("add.pto").err


@pytest.mark.parametrize(
    ("attribute", "flags", "arch"),
    [("a5", [], "a5"), ("a5", ["--pto-arch=a2"], "a2a3"), ("a2a3", ["--pto-arch=a5"], "a5")],
)
def test_the_flag_outranks_the_attribute(ptopass, attribute, flags, arch):
    text = Path("add.pto").read_text().replace("module {", f'module attributes {{pto.target_arch = "{attribute}"}} {{')
    Path("add.pto").write_text(text)
    assert f'pto.target_arch = "{arch}"' in ptopass("add.pto", "--emit-pto-ir", *flags).out


def test_dumps_as_pypto_asks_for_them(ptopass):
    flags = "--mlir-print-ir-after-all --mlir-print-ir-module-scope --mlir-print-ir-tree-dir=dumps/add"
    assert ptopass("add.pto", "-o", "add.cpp", *flags.split()) == (0, "", "")
    (planned,), (synchronised,) = (Path("dumps/add").glob(f"*_{name}.mlir") for name in ("plan-memory", "insert-sync"))
    assert "addr =" in planned.read_text() and "wait_flag" not in planned.read_text()
    assert "wait_flag" in synchronised.read_text()


@pytest.mark.parametrize(
    ("flags", "titles"),
    [
        ("--mlir-print-ir-after=pto-insert-sync", ["After insert-sync"]),
        ("--mlir-print-ir-before verify,legalise", ["Before verify", "Before legalise"]),
        ("--mlir-print-ir-after-change", ["After set-target", "After plan-memory", "After insert-sync"]),
        ("--mlir-print-ir-after-failure --pto-level=level3", ["After level-rules Failed"]),
    ],
)
def test_chosen_dumps(ptopass, flags, titles):
    assert re.findall(r"IR Dump (.*) //-----", ptopass("add.pto", *flags.split()).err) == titles


def test_a_fault_of_ours_is_a_clean_error(ptopass, monkeypatch):
    monkeypatch.setattr("ptopass.pipeline.lower", lambda *_: [][0])
    status, _, err = ptopass("add.pto", "-o", "add.cpp")
    assert status == 1 and not Path("add.cpp").exists()
    assert err.startswith("ptopass: error: internal error: IndexError") and "Traceback" not in err


@pytest.mark.parametrize(
    ("argv", "unwanted"),
    [("--version", "xdsl lark"), ("add.pto", "ptopass.machine.explore ptopass.passes.optimize multiprocessing")],
)
def test_a_run_imports_only_what_it_needs(ptopass, argv, unwanted):
    script = "import sys; from ptopass.cli import main, failure; failure.status_of(main.run, sys.argv[1:])"
    script += "; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script, argv], text=True).splitlines()[-1].split()
    assert "ptopass.cli.compile" in imported and not set(imported) & set(unwanted.split())
