"""Draws Strata and its peers as bars, in SVG. The chart has its own ground, so it reads on light and dark pages."""

from collections.abc import Iterator
from html import escape

import results
from results import STRATA, Column, Run

MARGIN, LABEL_WIDTH, PANEL_WIDTH, BAR_WIDTH = 20, 112, 250, 126
TOP, BAR_HEIGHT, BAR_PITCH, CASE_GAP = 84, 14, 17, 14
COLOURS = ["#d9662b", "#7d8896", "#4c9fb8", "#9a83c4"]  # Strata's first
STYLE = """<style>
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .strong { font-weight: 600 } .ground { fill: #f6f8fa }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .ground { fill: #161b22 } }
</style>"""

Engines = dict[str, list[Run]]


def text(x: float, y: float, words: str, strong: bool = False) -> str:
    weight = ' class="strong"' if strong else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{weight}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'


def prompt_rate(prompt: int) -> Column:
    """Unlike the table's milliseconds, so that a longer bar is always faster."""

    def figure(run: Run) -> float | None:
        ms = run.median(prompt, "prompt_ms")
        return ms and 1000 * prompt / ms

    return Column(f"A prompt of {prompt:,}", "tok/s", figure)


def panel(x: int, column: Column, cases: list[tuple[int, Engines]], colours: dict[str, str]) -> Iterator[str]:
    yield text(x, TOP - 14, f"{column.title}, {column.unit}", strong=True)
    largest = column.best(run for _, engines in cases for runs in engines.values() for run in runs)
    for top, engines in cases:
        for row, (engine, runs) in enumerate(engines.items()):
            if largest and (figure := column.best(runs)):
                y, width = top + row * BAR_PITCH, max(1, BAR_WIDTH * figure / largest)
                lead = column.lead(engines) if engine == STRATA else None
                label = results.figure_text(figure) + (f" ({results.ratio_text(lead)})" if lead else "")
                yield bar(x, y, width, colours[engine])
                yield text(x + width + 6, y + 12, label, strong=engine == STRATA)


def legend(colours: dict[str, str]) -> Iterator[str]:
    x = MARGIN + LABEL_WIDTH
    for engine, colour in colours.items():
        yield bar(x, MARGIN, BAR_HEIGHT, colour)
        yield text(x + 20, MARGIN + 12, engine)
        x += 44 + 7 * len(engine)
    yield text(x, MARGIN + 12, "Synthetic weights. Longer is faster.")


def draw(cases: dict[str, Engines]) -> str:
    """The cases that have a peer, or all if none has."""
    timed = {case: engines for case, engines in cases.items() if results.prompts_of(engines)}
    shown = {case: engines for case, engines in timed.items() if len(engines) > 1} or timed
    names = dict.fromkeys([STRATA, *(engine for engines in shown.values() for engine in engines)])
    colours = {engine: COLOURS[i and 1 + (i - 1) % (len(COLOURS) - 1)] for i, engine in enumerate(names)}
    parts, placed, y = list(legend(colours)), [], TOP
    for case, engines in shown.items():
        parts.append(text(MARGIN, y + len(engines) * BAR_PITCH / 2 + 3, case, strong=True))
        placed.append((y, engines))
        y += len(engines) * BAR_PITCH + CASE_GAP
    if prompts := sorted({prompt for engines in shown.values() for prompt in results.prompts_of(engines)}):
        short = results.decode_length(prompts)
        columns = [results.decode_column(short), *map(prompt_rate, dict.fromkeys([short, prompts[-1]]))]
        for i, column in enumerate(columns):
            parts += panel(MARGIN + LABEL_WIDTH + i * PANEL_WIDTH, column, placed, colours)
    width, height = 2 * MARGIN + LABEL_WIDTH + 3 * PANEL_WIDTH, y - CASE_GAP + MARGIN
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
    )
    ground = f'<rect class="ground" width="{width}" height="{height}" rx="8"/>'
    return "\n".join([opening, "<title>Tokens a second, by case and engine</title>", STYLE, ground, *parts, "</svg>\n"])
