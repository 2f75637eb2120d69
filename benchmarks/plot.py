"""The figures as an SVG bar chart."""

from collections.abc import Iterator
from html import escape

from benchmarks.contest import Result
from benchmarks.lineup import SAGAFLOW

WIDTH, LABELS, BARS, ROW, MARGIN = 760, 290, 390, 24, 16
# The chart brings its own background, since a page's theme need not be that of the system.
PAPER, EDGE, INK, OURS, THEIRS = "#ffffff", "#d0d7de", "#1f2328", "#0969da", "#8c959f"
TITLES = {
    "empty": "Handlers that do nothing: sagas per second (more is better)",
    "ledger": "Handlers that update a row exactly once: sagas per second (more is better)",
    "alone": "One saga at a time: median milliseconds (less is better)",
}


def svg(contests: dict[str, list[Result]], caption: str) -> str:
    shapes, y = list[str](), MARGIN
    for contest, results in contests.items():
        shapes += _panel(contest, results, y)
        y += ROW * (len(results) + 1) + MARGIN
    shapes.append(_text(MARGIN, y, caption, 'font-size="11"'))
    height = y + ROW + MARGIN // 2
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">'
    )
    paper = f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" fill="{PAPER}" stroke="{EDGE}"/>'
    return "\n".join([head, "<title>sagaflow's benchmark results</title>", paper, *shapes, "</svg>\n"])


def _panel(contest: str, results: list[Result], y: int) -> Iterator[str]:
    alone = contest == "alone"
    bars = [(result.latency_ms(50) if alone else result.rate, result.contestant) for result in results]
    longest = max(value for value, _ in bars)
    yield _text(MARGIN, y, TITLES[contest], 'font-weight="600"')
    for value, contestant in sorted(bars, key=lambda bar: bar[0], reverse=not alone):
        y += ROW
        length, colour = max(1, round(BARS * value / longest)), OURS if contestant.system == SAGAFLOW else THEIRS
        yield _text(LABELS - 8, y, contestant.name, 'text-anchor="end"')
        yield f'<rect x="{LABELS}" y="{y + 3}" width="{length}" height="{ROW - 7}" fill="{colour}"/>'
        yield _text(LABELS + length + 6, y, f"{value:.1f}" if alone else f"{value:,.0f}")


def _text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y + 16}" {attributes}>{escape(words)}</text>'
