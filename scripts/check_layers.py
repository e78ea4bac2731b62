#!/usr/bin/env python3
"""Checks that a folder of src/ includes only from folders below it, in the table of docs/architecture.md."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SOURCES = {".c", ".h", ".cu", ".cuh"}


def read_depths(page: Path) -> dict[str, int]:
    """Folders that share a row have one depth, so neither may include the other."""
    layout = page.read_text().split("\n## Layout\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`[^|]*) \|", layout, re.MULTILINE)
    return {folder: depth for depth, cell in enumerate(cells) for folder in re.findall(r"`(\w+)/`", cell)}


def folder_of(name: str, source: Path, src: Path) -> str | None:
    """The folder of src/ in which the compiler would find this header."""
    for start in (source.parent, src):
        header = Path(os.path.normpath(start / name))
        if header.is_file() and header.is_relative_to(src):
            return header.relative_to(src).parts[0]
    return None


def violations(root: Path) -> Iterator[str]:
    src, depths = root / "src", read_depths(root / "docs/architecture.md")
    for own in sorted(path.name for path in src.iterdir() if path.name not in depths):
        yield f"src/{own} has no row under Layout in docs/architecture.md"
    for own, depth in depths.items():
        for source in sorted(path for path in (src / own).rglob("*") if path.suffix in SOURCES):
            for number, line in enumerate(source.read_text().splitlines(), 1):
                other = folder_of(found[1], source, src) if (found := INCLUDE.match(line)) else None
                if other in depths and other != own and depths[other] <= depth:
                    yield f"{source.relative_to(root)}:{number}: {own}/ includes from {other}/, which is not below it"


def main() -> None:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent.parent).resolve()
    sys.exit("\n".join(violations(root)) or 0)


if __name__ == "__main__":
    main()
