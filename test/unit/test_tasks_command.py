"""`ptopass tasks`: its examples, its reports, and files that are odd or wrong."""

import copy
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from ptopass.cli.failure import status_of
from ptopass.cli.tasks import main
from ptopass.diagnostics import CompileError
from ptopass.tasks.audit import audit
from ptopass.tasks.dump import read_dump
from ptopass.tasks.report import AuditReport

EXAMPLES = Path(__file__).parents[2] / "examples" / "tasks"
BANDS = (EXAMPLES / "two_bands" / "deps.json").read_text()


@pytest.fixture
def run(tmp_path, capfd):
    def run(content, *options):
        if isinstance(content, dict):
            content = json.dumps(content)
        (tmp_path / "deps.json").write_bytes(content.encode() if isinstance(content, str) else content)
        status = status_of(main, [str(tmp_path / "deps.json"), *map(str, options)])
        return status, *capfd.readouterr()

    return run


def pairs(records):
    return [(int(record["pred"]), int(record["succ"])) for record in records]


@pytest.mark.parametrize(("example", "edge"), [("two_bands", (1, 2)), ("two_views", (1, 3))])
def test_each_example_gains_exactly_its_missing_edge(run, tmp_path, example, edge):
    text, fixed = (EXAMPLES / example / "deps.json").read_text(), tmp_path / "fixed.json"
    assert run(text, "-o", fixed)[0] == 1
    after = json.loads(fixed.read_text())
    assert pairs([after["edges"].pop()]) == [edge]
    assert after == json.loads(text)
    assert run(fixed.read_text(), "-o", "-")[:2] == (0, fixed.read_text())


@pytest.mark.parametrize("edges", [{}, {"edges": []}])
def test_a_graph_without_edges_gets_them_all(run, edges):
    document = json.loads(BANDS)
    del document["edges"]
    assert pairs(json.loads(run({**edges, **document}, "-o", "-")[1])["edges"]) == [(0, 1), (1, 2), (2, 3)]


def test_outputs_whose_users_are_unknown_are_pointed_out(run):
    assert "users of an OUTPUT" in run({"tasks": [{"task_id": "0", "args": [{"idx": 0, "type": "OUTPUT"}]}]})[1]


def test_json_report_uses_the_newest_name_map(run, tmp_path):
    (tmp_path / "name_map_old.json").write_text('{"0": "stale"}')
    os.utime(tmp_path / "name_map_old.json", (0, 0))
    (tmp_path / "name_map_new.json").write_text('{"callable_id_to_name": {"0": "writer"}}')
    edge = [{"pred": "1", "succ": "2"}]
    assert json.loads(run(BANDS, "--format", "json")[1]) == {
        "tasks": 4,
        "complete": True,
        "missing_edges": edge,
        "conflicts": [
            {
                "kind": "WAR",
                "pred": {"kernel": "kernel 1", "kernel_ids": [1], "arg": 0, "type": "INPUT"},
                "succ": {"kernel": "writer", "kernel_ids": [0], "arg": 0, "type": "INOUT"},
                "pairs": edge,
                "missing_edges": edge,
            }
        ],
        "listed_apart": [],
        "notes": [],
    }


def test_a_broken_name_map_stops_the_run_only_if_asked_for(run, tmp_path):
    (tmp_path / "name_map.json").write_text("[")
    _, out, err = run(BANDS)
    assert "1 missing edge" in out and "warning: not a name map" in err
    status, out, err = run(BANDS, "--names", tmp_path / "name_map.json")
    assert (status, out) == (1, "") and "error: not a name map" in err


@pytest.mark.parametrize(("old", "new"), [('"auto"', '"manual"'), ('"INPUT"', '"UNKNOWN"')])
def test_manual_scopes_and_no_dep_are_listed_apart_unless_strict(run, old, new):
    text = BANDS.replace(old, new)
    status, out, err = run(text, "-o", "-")
    assert (status, out) == (0, text) and "perhaps intended" in err
    status, out, _ = run(text, "--strict", "--format=json")
    assert status == 1 and pairs(json.loads(out)["missing_edges"]) == [(1, 2)]


def test_a_long_loop_is_summarised_but_wholly_fixed(run):
    document, trips = json.loads(BANDS), 200
    writer, reader = document["tasks"][:2]
    del reader["args"][1]
    document["tasks"] = [{**(reader if n % 2 else writer), "task_id": str(n)} for n in range(2 * trips)]
    document["edges"] = [{"pred": str(n - 2 + n % 2), "succ": str(n)} for n in range(1, 2 * trips)]
    out = run(document)[1]
    assert "at least" in out and "199 missing edges" in out and len(out.splitlines()) < 12
    report = json.loads(run(document, "--all", "--format=json")[1])
    assert report["complete"] and len(report["conflicts"][0]["pairs"]) == trips * (trips - 1) // 2
    assert pairs(report["missing_edges"]) == [(n, n + 1) for n in range(1, 2 * trips - 1, 2)]


def test_a_file_saved_on_windows_gives_the_same_result(run):
    assert run("\ufeff" + BANDS.replace("\n", "\r\n"), "-o", "-") == run(BANDS, "-o", "-")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"task_id": "1"', '"task_id": "x"', ":6:5: error: tasks[1]: 'task_id' must be an unsigned 64-bit integer"),
        ('"task_id": "1"', '"task_id": "0"', "task 0: 'task_id' repeats that of tasks[0]"),
        ('"auto"', "true", "task 0: 'scope' must be one of auto, manual, not true"),
        ('"INPUT"', '"IN"', "task 1: args[0]: 'type' must be one of INPUT, INOUT"),
        ('"FLOAT32"', '"FLOAT7"', "task 0: args[0]: 'dtype' must be one of"),
        ('"shape"', '"size"', "task 0: args[0]: 'shape' is missing"),
        ("[16, 256]", "[16, -1]", "task 0: args[0]: 'shape' must be a list of 64-bit integers of at least 0"),
        ("[16, 256]", "[16]", "task 0: args[0]: 'strides' has 2 entries but 'shape' has 1"),
        ("[16, 256]", str([1] * 9), "task 0: args[0]: 'shape' has 9 entries; the limit is 8"),
        ('"idx": 1', '"idx": 0', "task 1: two of its args have the same 'idx'"),
        ('"tensor_id": "2"', '"tensor_id": "9"', "task 1: args[1]: 'tensor_id' 9 is not in 'tensors'"),
        ('"65536"', "null", "tensor 1: 'buffer_addr' must be an unsigned 64-bit integer, not null"),
        ('"succ": "1"', '"succ": "7"', "edge from task 0 to task 7: 'succ' is not in 'tasks'"),
        ('"pred": "0"', '"pred": "3"', "edge from task 3 to task 1: 'pred' must come before 'succ'"),
        ('["wait"]', '["later"]', "edge from task 0 to task 1: 'flags' must be"),
        ('"tasks"', '"jobs"', "'tasks' is missing"),
        ('"tensors"', '"tasks"', "'tasks' appears twice"),
        ('"tensors": [', '"edges": 3, "tensors": [', "'edges' must be a list"),
        ("{", "[", ":1:1: error: not a deps.json file: expected '{'"),
        ("  ]\n}\n", "", "not a deps.json file: expected ']'"),
        ("  ]\n}\n", "]}}", "text after the end"),
        pytest.param('"auto"', "[" * 100_000, "nested too deeply", id="nested"),
        pytest.param('"auto"', "9" * 100_000, "too many digits", id="digits"),
        ("auto", "\udcff", "is not UTF-8"),
    ],
)
def test_a_malformed_file_is_refused_and_nothing_is_written(run, tmp_path, old, new, message):
    (tmp_path / "out").write_text("precious")
    status, out, err = run(BANDS.replace(old, new, 1).encode(errors="surrogateescape"), "-o", tmp_path / "out")
    assert (status, out, (tmp_path / "out").read_text()) == (1, "", "precious")
    assert message in err


def test_any_damage_gives_a_result_or_a_located_error():
    rng, original, outcomes = random.Random(0), json.loads(BANDS), set()
    junk = [None, True, -1, 0, 1.5, 2**64, "", "0", "3", "creator", "OUTPUT", [], [[]], [0, 0], {}, "\ud800"]
    for _ in range(1500):
        document = copy.deepcopy(original)
        for _ in range(rng.randint(1, 2)):
            holder = document
            while True:
                key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
                if not (isinstance(holder[key], list | dict) and holder[key] and rng.random() < 0.9):
                    break
                holder = holder[key]
            holder[key] = copy.deepcopy(rng.choice(junk))
        try:
            dump = read_dump(json.dumps(document))
        except CompileError as error:
            outcomes.add(error.location.line)
            continue
        findings = audit(dump)
        outcomes.add(AuditReport(dump, findings, {}).as_text("x")[-1])
        assert not audit(read_dump("".join(dump.with_edges(findings.missing_edges)))).missing_edges
    assert outcomes == {1, "\n"}


def test_the_library_example_runs_and_nothing_imports_xdsl():
    script = "import runpy, sys, ptopass.cli.tasks; runpy.run_path(sys.argv[1]); assert 'xdsl' not in sys.modules"
    out = subprocess.check_output([sys.executable, "-c", script, EXAMPLES / "submit.py"], text=True)
    assert out.splitlines()[2:5] == [
        "reader Task(id=2, predecessors=(0,))",
        "writer Task(id=3, predecessors=(1, 2))",
        "reader Task(id=4, predecessors=(3,))",
    ]
