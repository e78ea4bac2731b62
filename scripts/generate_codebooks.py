#!/usr/bin/env python3
"""Writes the I-quant codebooks, which the `gguf` package holds, as C tables: plain, and packed for AVX-512."""

from pathlib import Path

import numpy as np
from gguf import quants

SOURCES = Path(__file__).resolve().parent.parent / "src"
LINE_WIDTH = 120
HEADER = """\
/* Written by scripts/generate_codebooks.py. The I-quant codebooks are constants of the GGUF format, defined by ggml
 * (MIT licence, copyright the ggml authors). An entry is 8 or 4 int8 values, the first in the lowest byte.
 * {} */
#pragma once

#include <stdint.h>

/* clang-format off */
"""
PLAIN_NOTE = "The including file defines CODEBOOK as the storage that it wants."
PACKED_NOTE = """\
Here each value is replaced by its rank among the codebook's values, which packs an entry into 16 bits. A table has
 * the low bytes of all entries, then the high bytes. In a large codebook those come in long runs, and are stored as:
 * for every 8 entries, the runs begun before them; a bit for each entry that begins one; and the byte of each run."""
LARGE_CODEBOOK = 1024
MAX_RUNS = 128


def table(declaration: str, entries: np.ndarray) -> str:
    words = [f"0x{int(entry):0{2 * entries.itemsize}x}," for entry in entries]
    per_line = LINE_WIDTH // len(words[0])
    lines = ["".join(words[i : i + per_line]) for i in range(0, len(words), per_line)]
    return "\n".join([f"{declaration}[{len(words)}] = {{", *lines, "};\n"])


def plain_table(name: str, grid: np.ndarray) -> str:
    size = grid.shape[-1]
    return table(f"CODEBOOK const uint{8 * size}_t {name}_grid", grid.reshape(-1).view(f"<u{size}"))


def as_runs(plane: np.ndarray) -> np.ndarray:
    begins = np.diff(plane, prepend=plane[0]) != 0
    runs = np.cumsum(begins)
    values = np.zeros(MAX_RUNS, plane.dtype)
    values[runs] = plane
    return np.concatenate([(runs - begins)[::8], np.packbits(begins, bitorder="little"), values])


def packed_table(name: str, grid: np.ndarray) -> str:
    ranks = np.searchsorted(np.unique(grid), grid)
    entries = (ranks << np.arange(0, 16, 16 // grid.shape[-1])).sum(axis=-1)
    high = as_runs(entries >> 8) if len(entries) >= LARGE_CODEBOOK else entries >> 8
    planes = np.concatenate([entries & 0xFF, high]).astype(np.uint8)
    return table(f"static const _Alignas(64) uint64_t {name}_planes", planes.view("<u8"))


def write(path: str, note: str, tables: list[str]) -> None:
    (SOURCES / path).write_text(HEADER.format(note) + "\n".join(tables) + "/* clang-format on */\n")


def main() -> None:
    grids = {}
    for name, quant in (
        ("iq2_xxs", quants.IQ2_XXS),
        ("iq2_xs", quants.IQ2_XS),
        ("iq2_s", quants.IQ2_S),
        ("iq1", quants.IQ1_S),
        ("iq3_xxs", quants.IQ3_XXS),
        ("iq3_s", quants.IQ3_S),
    ):
        quant.init_grid()  # type: ignore[no-untyped-call]
        assert quant.grid is not None
        grids[name] = quant.grid.astype(np.int8).reshape(-1, quant.grid.shape[-1])
    write("format/codebook_tables.h", PLAIN_NOTE, [plain_table(*item) for item in grids.items()])
    write("device/cpu/x86/avx512/codebook_planes.h", PACKED_NOTE, [packed_table(*item) for item in grids.items()])


if __name__ == "__main__":
    main()
