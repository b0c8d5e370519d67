import json
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from sketch import kernel

from ptopass import pipeline
from ptopass.cli.failure import CommandError
from ptopass.cli.timeline import main
from ptopass.machine.inputs import Inputs
from ptopass.machine.interpreter import interpreters_of
from ptopass.machine.timing import Schedule
from ptopass.target.costs import Case

STAGES = """tile %x: V
scf.for %i = %c0 to %n step %c1 {
load %in0 %x
texp %x %x
store %x %out0
}"""


def draw(folder, ending, *options):
    source, output = folder / "k.pto", folder / f"k.{ending}"
    source.write_text(kernel(STAGES))
    assert main([str(source), "-o", str(output), *options]) == 0
    return output.read_text()


@pytest.mark.parametrize(
    ("case", "cycles"),
    [
        (Case.ALONE, 4 + 4 + (2048 / 58.6 + 420) + 8 + (16 + 33)),
        (Case.BUSY, 650 + 20 + 10 + (2048 / 74 + 215) + 20 + (16 + 33)),
    ],
)
def test_a_wait_holds_its_pipe_until_the_result_is_there(case, cycles):
    (only,) = interpreters_of(pipeline.load(kernel("tile %x: V\nload %in0 %x\nsync MTE2 V\ntexp %x %x")))
    assert Schedule([only.run(Inputs((0,)), 100)], case).cycles == pytest.approx(cycles)


def test_the_trace_has_each_op_and_says_why_pipes_stall(tmp_path):
    events = json.loads(draw(tmp_path, "json", "--arg", "n=3"))["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "work"].count("texp %x") == 3
    stalls = [event for event in events if event.get("cat") == "stall"]
    assert any(event["name"].startswith("waits for tstore") and "%x" in event["args"]["detail"] for event in stalls)
    starts, ends = ({event["id"] for event in events if event["ph"] == phase} for phase in "sf")
    assert starts == ends != set()
    for thread in {event["tid"] for event in stalls}:
        spans = sorted((e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X" and e["tid"] == thread)
        assert all(end <= start for (_, end), (start, _) in pairwise(spans))


def test_the_picture_shows_both_versions_with_o2(tmp_path):
    texts = "".join(ElementTree.fromstring(draw(tmp_path, "svg", "-O2")).itertext())
    assert "k (vector core), as written" in texts
    assert "k (vector core), with -O2" in texts
    assert "of 192 KiB" in texts


def test_the_page_needs_no_other_file_and_keeps_names_as_text(tmp_path):
    source = tmp_path / "<b>&.pto"
    source.write_text(kernel(STAGES))
    main([str(source), "-o", str(tmp_path / "k.html")])
    page = (tmp_path / "k.html").read_text()
    assert "&lt;b&gt;&amp;.pto" in page
    assert not any(text in page for text in ("<b>", "src=", "href="))


def test_a_long_run_is_cut_and_says_so(tmp_path):
    assert "are drawn" in draw(tmp_path, "html", "--arg", "n=1100")


def test_an_unknown_ending_is_refused(tmp_path):
    with pytest.raises(CommandError, match="cannot tell the format"):
        draw(tmp_path, "png")
