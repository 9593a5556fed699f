"""Usage: draw_demo.py .tools/demo > docs/demo.svg

Draws what the last `make demo` printed for its two updates, and below that the requests that its client made meanwhile.
"""

import collections
import sys
import textwrap
from html import escape
from pathlib import Path
from typing import List

WIDTH, MARGIN, LINE, COLUMNS, BARS, CHART = 960, 20, 18, 116, 115, 70
COLOURS = {"1.0": "#58a6ff", "1.1": "#3fb950", "failed": "#f85149"}
PLAIN, HEADING, COMMAND = "#adbac7", "#e3b341", "#ffffff"


def text(x: float, y: float, colour: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" xml:space="preserve">{escape(words)}</text>'


def transcript(folder: Path) -> List[str]:
    shapes: List[str] = []
    for line in (folder / "updates.txt").read_text().strip().splitlines():
        colour = {"==": HEADING, "$ ": COMMAND}.get(line[:2], PLAIN)
        for part in textwrap.wrap(line, COLUMNS, subsequent_indent="    ") or [""]:
            shapes.append(text(MARGIN, MARGIN + LINE * (len(shapes) + 1), colour, part))
    return shapes


def chart(folder: Path, floor: int) -> List[str]:
    lines = [line.split() for line in (folder / "requests.txt").read_text().splitlines()]
    first, seconds = float(lines[0][0]), float(lines[-1][0]) - float(lines[0][0])
    bars = collections.Counter((min(int((float(at) - first) / seconds * BARS), BARS - 1), by) for at, by in lines)
    tallest = max(sum(count for (bar, _), count in bars.items() if bar == each) for each in range(BARS))
    step, stacked, shapes = (WIDTH - 2 * MARGIN) / BARS, [0.0] * BARS, []
    for (bar, answer), count in sorted(bars.items()):
        height = CHART * count / tallest
        stacked[bar] += height
        place = f'x="{MARGIN + bar * step:.0f}" y="{floor - stacked[bar]:.1f}"'
        shapes.append(f'<rect {place} width="{step - 2:.0f}" height="{height:.1f}" fill="{COLOURS[answer]}"/>')
    shapes.append(text(MARGIN, floor + LINE, PLAIN, f"The app's answers over those {seconds:.0f} s:"))
    for index, (answer, colour) in enumerate(COLOURS.items()):
        label = answer if answer == "failed" else f"from version {answer}"
        shapes.append(text(340 + 230 * index, floor + LINE, colour, f"{sum(by == answer for _, by in lines)} {label}"))
    return shapes


run = Path(sys.argv[1])
printed = transcript(run)
bottom = MARGIN + LINE * (len(printed) + 1) + CHART
print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + LINE + MARGIN}"')
print(' font-family="ui-monospace, Menlo, Consolas, monospace" font-size="13">')
print('<rect width="100%" height="100%" rx="8" fill="#161b22"/>', *printed, *chart(run, bottom), "</svg>", sep="\n")
