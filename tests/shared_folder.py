"""../shared, beside the project, holds other people's data: llama.cpp's files and published chat templates."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "shared"
ABSENT = "../shared is absent"


def path(name):
    """Skips the test without the folder. A file that the folder lacks is a failure."""
    if not FOLDER.exists():
        pytest.skip(ABSENT)
    return FOLDER / name


def published_templates(pattern):
    """Without the folder, one skipped case stands for them."""
    if not FOLDER.exists():
        return [pytest.param(None, id="published", marks=pytest.mark.skip(reason=ABSENT))]
    files = sorted(FOLDER.glob(f"templates/{pattern}.jinja"))
    assert files, f"{FOLDER} has no templates/{pattern}.jinja"
    return [pytest.param(file.read_text(encoding="utf-8"), id=file.stem) for file in files]


def each_template(own, published="*"):
    """Gives a test as `template` each text of `own`, and each published template whose name matches."""
    cases = [pytest.param(text, id=name) for name, text in own.items()]
    return pytest.mark.parametrize("template", cases + published_templates(published))
