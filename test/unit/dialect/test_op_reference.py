import runpy
from pathlib import Path


def test_the_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "op_reference.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "run tools/op_reference.py"
