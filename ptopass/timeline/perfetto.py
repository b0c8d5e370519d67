"""Writes charts in the trace event format of Chrome and Perfetto. One cycle is written as one microsecond."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from ptopass.timeline.chart import Chart


def trace(groups: Sequence[Sequence[Chart]]) -> str:
    charts, flows = [chart for charts in groups for chart in charts], count(1)
    events = [event | {"pid": pid} for pid, chart in enumerate(charts, 1) for event in _events(chart, flows)]
    cycles = {chart.title: None if chart.hang else round(chart.cycles) for chart in charts}
    verdicts = {chart.title: chart.verdict() for chart in charts}
    return json.dumps({"traceEvents": events, "otherData": {"modelled cycles": cycles, "verdicts": verdicts}}) + "\n"


def _events(chart: Chart, flows: Iterator[int]) -> Iterator[dict[str, Any]]:
    threads = {lane: number for number, lane in enumerate(chart.use, 1)}
    yield {"ph": "M", "name": "process_name", "args": {"name": chart.title}}
    for lane, thread in threads.items():
        yield {"ph": "M", "name": "thread_name", "tid": thread, "args": {"name": lane.name}}
    for category, bars in (("work", chart.work), ("stall", chart.stalls)):
        for bar in bars:
            start, end = round(bar.start), round(bar.end)
            when = {"tid": threads[bar.lane], "ts": start, "dur": end - start}
            yield {"ph": "X", "cat": category, "name": bar.label, **when, "args": {"detail": bar.detail}}
    for arrow in chart.arrows:
        flow = {"cat": "flag", "name": arrow.label, "id": next(flows)}
        # A flow starts in the slice around its time, and ends in the next slice to begin.
        yield {"ph": "s", **flow, "tid": threads[arrow.source], "ts": round(arrow.cause_start)}
        yield {"ph": "f", **flow, "tid": threads[arrow.sink], "ts": round(arrow.received)}
