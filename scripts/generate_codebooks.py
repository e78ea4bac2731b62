#!/usr/bin/env python3
"""Writes src/format/codebook_tables.h from the `gguf` package, which holds the I-quant codebooks."""

from pathlib import Path

import numpy as np
from gguf import quants

OUTPUT = Path(__file__).resolve().parent.parent / "src/format/codebook_tables.h"
LINE_WIDTH = 120
HEADER = """\
/* Written by scripts/generate_codebooks.py. The I-quant codebooks are constants of the GGUF format, defined by ggml
 * (MIT licence, copyright the ggml authors). An entry is 8 or 4 int8 values, the first in the lowest byte.
 * The including file defines CODEBOOK as the storage that it wants. */
#pragma once

#include <stdint.h>

/* clang-format off */
"""


def table(name: str, grid: np.ndarray | None) -> str:
    assert grid is not None
    size = grid.shape[-1]
    entries = grid.astype(np.int8).reshape(-1).view(f"<u{size}")
    words = [f"0x{int(entry):0{2 * size}x}," for entry in entries]
    per_line = LINE_WIDTH // len(words[0])
    lines = ["".join(words[i : i + per_line]) for i in range(0, len(words), per_line)]
    return "\n".join([f"CODEBOOK const uint{8 * size}_t {name}[{len(words)}] = {{", *lines, "};\n"])


def main() -> None:
    tables = []
    for name, quant in (
        ("iq2_xxs_grid", quants.IQ2_XXS),
        ("iq2_xs_grid", quants.IQ2_XS),
        ("iq2_s_grid", quants.IQ2_S),
        ("iq1_grid", quants.IQ1_S),
        ("iq3_xxs_grid", quants.IQ3_XXS),
        ("iq3_s_grid", quants.IQ3_S),
    ):
        quant.init_grid()  # type: ignore[no-untyped-call]
        tables.append(table(name, quant.grid))
    OUTPUT.write_text(HEADER + "\n".join(tables) + "/* clang-format on */\n")


if __name__ == "__main__":
    main()
