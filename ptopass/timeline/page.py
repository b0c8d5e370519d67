"""Puts charts on one self-contained page, where they can be zoomed."""

from collections.abc import Iterator, Sequence

from ptopass.timeline import svg
from ptopass.timeline.chart import Chart
from ptopass.timeline.svg import text

_STALLS_SHOWN = 6
_STYLE = """
body { font: 14px system-ui, sans-serif; color: #1f2328; background: #fff; margin: 0 24px 48px }
header { position: sticky; top: 0; background: #fff; padding: 12px 0; border-bottom: 1px solid #e4e7eb }
h1 { font-size: 18px; display: inline; margin-right: 16px } h2 { font-size: 16px; margin: 28px 0 8px }
h2 small, p, th { color: #59636e; font-weight: 400 } h2 small { margin-left: 8px } header p { margin: 6px 0 0 }
.verdict { color: #1f2328; margin: 0 0 12px }
.lanes { display: flex } .lanes > svg { flex: none } .scroll { flex: 1; min-width: 0; overflow-x: auto }
.scroll > svg { display: block } .memory { display: block; max-width: 100%; margin: 12px 0 }
table { border-collapse: collapse; font-size: 13px }
td, th { padding: 2px 16px 2px 0; text-align: left; vertical-align: top }
td:first-child, th:first-child { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.zoom1 .z1, .zoom2 .z2, .zoom3 .z3 { display: inline }
"""
_SCRIPT = """
const panes = [...document.querySelectorAll('.scroll')];
let zoom = 1;
function zoomBy(factor, pane = panes[0], x = 0) {
  const next = Math.min(Math.max(zoom * factor, 1), 1024), left = (pane.scrollLeft + x) * next / zoom - x;
  zoom = next;
  for (const level of [1, 2, 3]) document.body.classList.toggle('zoom' + level, zoom >= 5 ** level * 0.8);
  for (const each of panes) {
    each.firstElementChild.style.width = zoom * 100 + '%';
    each.classList.toggle('crowded', zoom < each.dataset.crowded);
  }
  for (const each of panes) each.scrollLeft = left;
}
for (const pane of panes) {
  pane.addEventListener('wheel', event => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoomBy(event.deltaY < 0 ? 1.5 : 1 / 1.5, pane, event.clientX - pane.getBoundingClientRect().left);
  }, {passive: false});
  pane.addEventListener('scroll', () => panes.forEach(each => each.scrollLeft = pane.scrollLeft));
}
zoomBy(1);
"""
_BUTTONS = (
    '<button onclick="zoomBy(2)">Zoom in</button> <button onclick="zoomBy(0.5)">Zoom out</button> '
    '<button onclick="zoomBy(0)">Fit</button>'
)
_HELP = "Point at a box for its line; Ctrl and the wheel zoom. Cycles are modelled, not measured."


def page(title: str, groups: Sequence[Sequence[Chart]]) -> str:
    """The charts of a group are versions of one kernel."""
    return "\n".join(
        [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{text(title)}</title>',
            f'<style>{_STYLE}{svg.STYLE}</style><body><svg width="0" height="0" style="position: absolute">',
            f"{svg.DEFINITIONS}</svg><header><h1>{text(title)}</h1>{_BUTTONS}<p>{svg.LEGEND} {_HELP}</p></header>",
            *(part for charts in groups for chart in charts for part in _section(chart, charts)),
            f"<script>{_SCRIPT}</script></body></html>\n",
        ]
    )


def _section(chart: Chart, versions: Sequence[Chart]) -> Iterator[str]:
    span, height = svg.drawn_span(versions), svg.lanes_height(chart)
    yield f"<h2>{text(chart.title)}<small>{text(svg.caption(chart, span))}</small></h2>"
    yield f'<p class="verdict">{"<br>".join(map(text, chart.verdict()))}</p>'
    yield f'<div class="lanes"><svg width="{svg.GUTTER}" height="{height}">{"".join(svg.lane_names(chart))}</svg>'
    yield f'<div class="scroll" data-crowded="{svg.crowding(chart, span)}"><svg width="100%" height="{height}">'
    yield from svg.lanes(chart, span, zoomable=True)
    maps, maps_height = svg.memory_maps(chart, svg.memory_tops(versions))
    yield "</svg></div></div>"
    yield f'<svg class="memory" viewBox="0 0 {svg.WIDTH} {maps_height}" width="{svg.WIDTH}">{maps}</svg>'
    if not chart.hang and (stalls := chart.bottleneck.stalls[:_STALLS_SHOWN]):
        yield "<table><tr><th>Cycles on the critical path<th>Times<th>Pipe<th>Stall"
        yield from (
            f"<tr><td>{each.cycles:,.0f}<td>{each.times:,}<td>{each.where}<td>{text(each.cause)}" for each in stalls
        )
        yield "</table>"
