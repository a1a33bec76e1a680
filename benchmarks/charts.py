"""The docs' chart, as SVG."""

from pathlib import Path

IMAGES = Path("docs/images")
COLOURS = ["#2563eb", "#d97706", "#98a2b3"]


def _write(name: str, height: int, title: str, marks: list[str]) -> None:
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" font-family="sans-serif" font-size="13">'
    )
    frame = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{title}</text>',
    ]
    (IMAGES / name).write_text("\n".join([head, *frame, *marks, "</svg>\n"]))


def lines(name: str, title: str, series: dict[str, list[float]]) -> None:
    """One value a day."""
    top, days = max(map(max, series.values())), len(next(iter(series.values())))
    marks = [
        f'<text x="{70 + 500 * day / (days - 1):.0f}" y="262" text-anchor="middle">day {day + 1}</text>'
        for day in range(days)
    ]
    for share in (0, 0.5, 1):
        y = 240 - 195 * share
        marks.append(f'<path d="M70 {y}H570" stroke="#e4e7ec"/>')
        marks.append(f'<text x="62" y="{y + 4}" text-anchor="end">{top * share:.4f}</text>')
    for colour, (label, values) in zip(COLOURS, series.items(), strict=False):
        points = [(70 + 500 * day / (days - 1), 240 - 195 * value / top) for day, value in enumerate(values)]
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
        marks.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        marks.append(f'<text x="578" y="{points[-1][1] + 4:.0f}" fill="{colour}">{label}</text>')
    _write(name, 275, title, marks)
