#!/usr/bin/env python3
"""Merge the figures of several calls of cases.py into one set of tables and a chart. The last of a repeat counts."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import chart
import results
from results import STRATA, Run, figure_text

FIGURES, TABLES, CHART = "figures.json", "tables.md", "chart.svg"
OUTPUTS = f"{FIGURES}, {TABLES} and {CHART}"
GIB = 1 << 30

Cases = dict[str, dict[str, list[Run]]]


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |".replace("|  ", "| ") for row in [header, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) + "\n" if rows else ""


def hits_text(run: Run, prompt: int) -> str:
    hits = run.median(prompt, "expert_hit_rate", least_new=2)
    return "" if hits is None else f"{hits:.0%}"


def speed_rows(cases: Cases, prompts: list[int]) -> Iterator[list[str]]:
    columns = results.columns(prompts)
    for case, engines in cases.items():
        for engine, runs in engines.items():
            vram, ram = max(run.vram for run in runs) / GIB, max(run.ram for run in runs) / GIB
            name = f"`{case}`" if engine == next(iter(engines)) else ""
            speeds = [figure_text(column.best(runs)) for column in columns]
            hits = hits_text(runs[0], results.decode_length(prompts))
            yield [name, engine, *speeds, hits, f"{vram:.2f}" if vram else "", f"{ram:.1f}"]
        leads = [column.lead(engines) for column in columns]
        if any(leads):
            yield ["", "Speed-up", *(f"**{results.ratio_text(lead)}**" if lead else "" for lead in leads), "", "", ""]


def speed_tables(cases: Cases) -> Iterator[str]:
    """One for each set of prompts."""
    groups: dict[tuple[int, ...], Cases] = {}
    for case, engines in cases.items():
        if prompts := results.prompts_of(engines):
            groups.setdefault(tuple(prompts), {})[case] = engines
    for lengths, group in groups.items():
        titles = [f"{column.title}, {column.unit}" for column in results.columns(list(lengths))]
        header = ["Case", "Engine", *titles, "Hits", "Peak VRAM, GiB", "Peak PSS, GiB"]
        yield markdown(header, list(speed_rows(group, list(lengths))))


def context_rows(run: Run) -> Iterator[list[str]]:
    """Decoding after the longest prompt, against the prompt of the first table."""
    if len(prompts := run.prompts()) > 1:
        short, long = results.decode_length(prompts), prompts[-1]
        before, after = (results.decode_column(prompt).figure(run) for prompt in (short, long))
        if before and after and short < long:
            cells = [f"{short:,}", figure_text(before), f"{long:,}", figure_text(after)]
            yield [f"`{run.case}`", *cells, hits_text(run, long), f"{after / before:.0%}"]


def tables(runs: list[Run]) -> str:
    cases = results.by_case(runs)
    kept = [run for engines in cases.values() for alike in engines.values() for run in alike]
    contexts = [row for run in kept if run.engine == STRATA for row in context_rows(run)]
    starts = [[f"`{run.case}`", run.engine, f"{run.first_token_seconds:.2f}", f"`{run.command}`"] for run in kept]
    texts = [
        *speed_tables(cases),
        markdown(["Case", "Context", "Decode, tok/s", "Context", "Decode, tok/s", "Hits", "Kept"], contexts),
        markdown(["Case", "Engine", "Launch to first token, s", "Command"], starts),
    ]
    return "\n".join(filter(None, texts))


def write(folder: Path, runs: list[Run]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    results.save_runs(folder / FIGURES, runs)
    (folder / TABLES).write_text(tables(runs), encoding="utf-8")
    (folder / CHART).write_text(chart.draw(results.by_case(runs)), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", type=Path, metavar=FIGURES)
    parser.add_argument("--out", type=Path, required=True, help=f"a folder for {OUTPUTS}")
    args = parser.parse_args()
    runs = [run for path in args.figures for run in results.load_runs(path)]
    write(args.out, runs)
    print(tables(runs), end="")


if __name__ == "__main__":
    main()
