"""Draws charts as SVG. Times become percentages of the width, so that a page zooms by stretching the element."""

from collections.abc import Iterator, Sequence
from html import escape
from math import floor, log10

from ptopass.diagnostics import byte_range
from ptopass.report.bottleneck import JOBS
from ptopass.timeline.chart import Area, Bar, Chart, MemoryMap

GUTTER = 176
MAX_BARS = 3000
"""A longer run is drawn up to this op."""
WIDTH, _MARGIN = 1100, 16
_AXIS, _LANE, _BAR, _ROW = 20, 38, 22, 20
_MAX_ROWS = 6
_ZOOM_LEVELS = 4
_LABEL_WIDTH = 28
_LINE = 16
STYLE = """
text { font: 11px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 14px; font-weight: 600 } .dim, .stall text, .tick text { fill: #59636e }
.tick line { stroke: #e4e7eb } .z1, .z2, .z3 { display: none }
.MTE2 { fill: #8fc1f2 } .MTE1 { fill: #8fdad5 } .V, .M { fill: #9bd79b } .MTE3, .FIX { fill: #f7c07a }
.S { fill: #cdb7f0 }
.work rect { stroke: #fff; stroke-width: .5 }
.stall rect { fill: #fbe9e9; stroke: #fff; stroke-width: .5 }
.flag { stroke: #8c959f; stroke-width: .6; opacity: .6 }
.flag.holds { stroke: #b42318; stroke-width: 1; opacity: 1; marker-end: url(#head) }
.crowded .flag { display: none } svg.thin rect { stroke: none }
"""
DEFINITIONS = (
    '<defs><marker id="head" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="5" markerHeight="5" orient="auto">'
    '<path d="M0 0L6 3L0 6z" fill="#b42318"/></marker></defs>'
)
LEGEND = (
    "Solid: the pipe is busy. Thin line: its result is on the way. Pink: it stalls. "
    "Arrows are flags and signals between cores, red where they hold a pipe up."
)


def text(content: str) -> str:
    """Safe in XML and HTML."""
    return escape("".join(char if char.isprintable() else " " for char in content))


def drawn_span(charts: Sequence[Chart]) -> float:
    """The cycles that the time axis shows; it is the same for all, so that they can be compared."""
    cuts = [sorted(bar.start for bar in chart.work)[MAX_BARS] for chart in charts if len(chart.work) > MAX_BARS]
    return max(min(cuts, default=max(chart.cycles for chart in charts)), 1)


def caption(chart: Chart, span: float) -> str:
    cut = f"; the first {span:,.0f} are drawn" if span < chart.cycles else ""
    cycles = f"{'hangs after ' * bool(chart.hang)}{chart.cycles:,.0f} modelled cycles"
    return f"{cycles}{f' with {chart.inputs}' if chart.inputs else ''}{cut}"


def lanes_height(chart: Chart) -> int:
    return _AXIS + _LANE * len(chart.use)


def lane_names(chart: Chart) -> Iterator[str]:
    for number, (lane, use) in enumerate(chart.use.items()):
        y = _AXIS + number * _LANE + _LANE // 2 + 4
        yield f'<text y="{y}"><tspan font-weight="600">{lane.name}</tspan> {JOBS[lane.pipe]}</text>'
        yield f'<text class="dim" x="{GUTTER - 10}" y="{y}" text-anchor="end">{use:.0%}</text>'
    yield f'<text class="dim" x="{GUTTER - 10}" y="12" text-anchor="end">busy</text>'


def lanes(chart: Chart, span: float, zoomable: bool) -> Iterator[str]:
    top = {lane: _AXIS + number * _LANE + (_LANE - _BAR) // 2 for number, lane in enumerate(chart.use)}

    def box(bar: Bar, kind: str, label: str) -> str:
        title = f"{bar.detail}\ncycles {bar.start:,.0f} to {bar.end:,.0f}"
        fill = bar.lane.pipe.name if kind == "work" else ""
        return _box(
            kind, fill, bar.start / span, (bar.end - bar.start) / span, top[bar.lane], _BAR, label, title, zoomable
        )

    yield from _ticks(span, _ZOOM_LEVELS - 1 if zoomable else 1)
    yield from (box(stall, "stall", stall.detail) for stall in chart.stalls if stall.start < span)
    work = [bar for bar in chart.work if bar.start < span]
    for bar in work:
        place = f'x="{bar.end / span:.5%}" width="{(bar.done - bar.end) / span:.5%}" y="{top[bar.lane] + _BAR}"'
        yield f'<rect class="late {bar.lane.pipe.name}" {place} height="3"/>'
    yield from (box(bar, "work", bar.label) for bar in work)
    for source, sent, sink, received, label, holds, _ in chart.arrows:
        if received <= span:
            down = top[sink] > top[source]
            start = f'x1="{sent / span:.5%}" y1="{top[source] + _BAR * down}"'
            end = f'x2="{received / span:.5%}" y2="{top[sink] + _BAR * (not down)}"'
            yield f'<line class="flag{" holds" * holds}" {start} {end}><title>{text(label)}</title></line>'


def _box(
    kind: str, fill: str, x: float, width: float, y: int, height: int, label: str, title: str, zoomable: bool
) -> str:
    """An element of its own, since that clips the label. A page shows the label once it is zoomed in enough."""
    levels = range(_ZOOM_LEVELS if zoomable else 1)
    level = next((level for level in levels if width * WIDTH * 5**level >= _LABEL_WIDTH), None)
    inside = "" if level is None else f'<text class="z{level}" x="4" y="{height // 2 + 4}">{text(label)}</text>'
    kind += " thin" * (width * WIDTH < 2)
    hint = "&#10;".join(map(text, title.split("\n")))
    return (
        f'<svg class="{kind}" x="{x:.5%}" width="{width:.5%}" y="{y}" height="{height}"><title>{hint}</title>'
        f'<rect class="{fill}" width="100%" height="100%"/>{inside}</svg>'
    )


def _ticks(span: float, levels: int) -> Iterator[str]:
    """Each level is five times as fine as the last; a page shows it when zoomed in that far."""
    decade = 10 ** floor(log10(max(span / 8, 1)))
    step, drawn = next(decade * factor for factor in (1, 2, 5, 10) if span / (decade * factor) <= 10), set[int]()
    for level in range(levels):
        for at in range(0, int(span * 0.97), max(step // 5**level, 1)):
            if at not in drawn:
                drawn.add(at)
                x = f"{at / span:.5%}"
                line = f'<line x1="{x}" x2="{x}" y1="2" y2="100%"/>'
                yield f'<g class="tick z{level}">{line}<text x="{x}" dx="3" y="12">{at:,}</text></g>'


def memory_maps(chart: Chart, tops: dict[object, int]) -> tuple[str, int]:
    """A strip for each local memory, to the scale of `tops`, and their height. Overlapping areas are stacked."""
    parts, y = ['<text class="dim" y="12">Local memory, by address</text>'], 18
    for memory in chart.memories:
        rows, top = _rows(memory), tops[memory.space]
        used = f"{max(area.end for area in memory.areas) / 1024:.3g} of {memory.capacity // 1024} KiB"
        parts.append(f'<text y="{y + 14}"><tspan font-weight="600">{memory.space}</tspan> {used}</text>')
        parts.append(f'<svg x="{GUTTER}" y="{y}" width="{WIDTH - GUTTER}" height="{len(rows) * _ROW}">')
        parts.append('<rect width="100%" height="100%" fill="#f1f3f5"/>')
        for number, row in enumerate(rows):
            for begin, end, names, writer in row:
                label = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
                title = f"{label}\n{memory.space} {byte_range(begin, end)}"
                parts.append(
                    _box(
                        "work", writer.name, begin / top, (end - begin) / top, number * _ROW, _ROW, label, title, False
                    )
                )
        parts.append("</svg>")
        y += len(rows) * _ROW + 6
    return "\n".join(parts), y


def memory_tops(charts: Sequence[Chart]) -> dict[object, int]:
    tops: dict[object, int] = {}
    for memory in (memory for chart in charts for memory in chart.memories):
        tops[memory.space] = max(tops.get(memory.space, 1), *(area.end for area in memory.areas))
    return tops


def _rows(memory: MemoryMap) -> list[list[Area]]:
    rows: list[list[Area]] = []
    for area in memory.areas:
        if row := next((row for row in rows if row[-1].end <= area.begin), None):
            row.append(area)
        elif len(rows) < _MAX_ROWS:
            rows.append([area])
    return rows


def crowding(chart: Chart, span: float) -> float:
    """The zoom below which arrows would hide the lanes."""
    return sum(arrow.received <= span for arrow in chart.arrows) / 250


def picture(groups: Sequence[Sequence[Chart]]) -> str:
    """The charts of a group are versions of one kernel."""
    parts, y = [], 0
    for charts in groups:
        span, tops = drawn_span(charts), memory_tops(charts)
        for chart in charts:
            maps, maps_height = memory_maps(chart, tops)
            height, verdict = lanes_height(chart), chart.verdict()
            top = 24 + _LINE * len(verdict)
            crowded = ' class="crowded"' * (crowding(chart, span) > 1)
            parts += [
                f'<g transform="translate(0 {y})"><text y="14"><tspan class="title">{text(chart.title)}</tspan>',
                f'<tspan class="dim" dx="8">{text(caption(chart, span))}</tspan></text>',
                *(f'<text y="{32 + _LINE * number}">{text(line)}</text>' for number, line in enumerate(verdict)),
                f'<g transform="translate(0 {top})">',
                *lane_names(chart),
                f'<svg{crowded} x="{GUTTER}" width="{WIDTH - GUTTER}" height="{height}">',
                *lanes(chart, span, zoomable=False),
                f'</svg></g><g transform="translate(0 {top + height + 8})">{maps}</g></g>',
            ]
            y += top + height + maps_height + 28
    width, height = WIDTH + 2 * _MARGIN, y + 2 * _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
            f' width="{width}" height="{height}">',
            f'<style>{STYLE}</style>{DEFINITIONS}<rect width="100%" height="100%" fill="#fff"/>',
            f'<g transform="translate({_MARGIN} {_MARGIN})">',
            *parts,
            f'<text class="dim" y="{y}">{LEGEND}</text></g></svg>\n',
        ]
    )
