"""The headline cases as bars, muxd's above its peers'."""

import statistics
from collections.abc import Iterator, Mapping
from html import escape

from benchmarks.case import Row, Samples
from benchmarks.cases import capacity, fan_out, grpc_fan_out, idle, ingest, memory
from benchmarks.report import table, text
from benchmarks.results import Result

_PANELS = (
    (fan_out.FULL, "CPU per delivery at 20 events/s"),
    (fan_out.BUSY, "CPU per delivery at 100 events/s"),
    (capacity.CASE, "Most deliveries (more is better)"),
    (grpc_fan_out.CASE, "CPU per gRPC message"),
    (ingest.FULL, "CPU per event ingested"),
    (memory.FULL, "Memory for 100,000 Pods"),
    (idle.PLAIN, "Memory per idle watcher"),
    (idle.TLS, "Memory per idle TLS watcher"),
)
_WIDTH, _HEIGHT = 400, 112  # Of a panel.
_LABELS, _LONGEST_BAR, _LINE = 150, 180, 19
_OURS, _THEIRS, _INK = "#2563eb", "#b6bdc7", "#1f2937"


def render(results: Mapping[str, Result]) -> str:
    panels = [(case, title) for case, title in _PANELS if case.name in results]
    width, height = 2 * _WIDTH, (len(panels) + 1) // 2 * _HEIGHT + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">',
        "<title>muxd beside its peers: the median and range of the repeats</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for i, (case, title) in enumerate(panels):
        lines.append(f'<g transform="translate({i % 2 * _WIDTH} {i // 2 * _HEIGHT})">')
        lines += [*_panel(title, case.rows[0], results[case.name].samples), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _panel(title: str, row: Row, samples: Samples) -> Iterator[str]:
    heading = escape(f"{title}, {text.split(row.ours)[1]}")
    yield f'<text x="12" y="24" font-weight="bold">{heading}</text>'
    peers = {table.peer_name(row, peer): samples[peer] for peer in row.peers if peer in samples}
    bars = {"muxd": samples[row.ours]} | peers
    scale = _LONGEST_BAR / max(map(max, bars.values()))
    for i, (name, values) in enumerate(bars.items()):
        y, median = 42 + i * _LINE, statistics.median(values)
        low, middle, high = (max(0, v) * scale for v in (min(values), median, max(values)))
        yield f'<text x="{_LABELS - 8}" y="{y + 4}" text-anchor="end">{escape(name)}</text>'
        colour = _THEIRS if i else _OURS
        yield f'<path d="M{_LABELS} {y}h{middle:.1f}" stroke="{colour}" stroke-width="14"/>'
        yield f'<path d="M{_LABELS + low:.1f} {y}h{high - low:.1f}" stroke="{_INK}"/>'
        yield f'<text x="{_LABELS + high + 6:.1f}" y="{y + 4}">{text.number(median)}</text>'
