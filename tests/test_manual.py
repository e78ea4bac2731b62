"""What the manual names must exist, and the sources must keep to its layout."""

import functools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")

# Of other programs that the manual runs.
FOREIGN_FLAGS = {"--bind-to", "--test-dir", "--install", "--prefix", "--cflags", "--libs", "--now"}
FOREIGN_FLAGS |= {"--report-api-errors", "--tool"}
FOREIGN_FLAGS |= {"--fit", "--moe-cache-mib", "--spec-type", "--spec-draft-n-max"}  # of the peers
FOREIGN_FLAGS |= {"--fuse-qkv", "--fuse-gate-up-exps", "--no-ple", "--ple-only"}  # of llama.cpp's converter

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def code(page):
    """Its indented lines, with their continuations joined, and its spans in backquotes."""
    text = page.read_text().replace("\\\n", " ")
    return re.findall(r"^    +(.*)", text, re.MULTILINE) + re.findall(r"`([^`\n]+)`", text)


@functools.cache
def sources(*folders):
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file()]
    return "".join(path.read_text(errors="ignore") for path in files if path.suffix != ".pyc")


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} == set(re.findall(r"docs/[\w-]+\.md", PAGES[0].read_text()))


@each_page
def test_calls_use_their_commands_flags(page, strata):
    flags_of = functools.cache(lambda command: set(FLAG.findall(strata(command, "--help").stdout)))
    for line in code(page):
        for command, rest in re.findall(r"(?:\bstrata|scripts/start) +([a-z]+)(?![\w:])([^#|]*)", line):
            assert set(FLAG.findall(rest)) <= flags_of(command), line


@each_page
def test_flags_and_variables_exist(page, strata):
    flags = FOREIGN_FLAGS | set(FLAG.findall(strata("reference").stdout + sources("bench", "scripts", "tests/kernels")))
    flags |= set(FLAG.findall((ROOT / "tests/conftest.py").read_text()))
    flags |= set(FLAG.findall(sources("src/options"))) if page.name == "launch-lines.md" else set()
    assert set(FLAG.findall(page.read_text())) - flags == set()
    known = sources("src", "include", "cmake", "tests/cuda_emu") + (ROOT / "CMakeLists.txt").read_text()
    assert [name for name in re.findall(r"\b(?:STRATA|CUDA_EMU|HF)_\w+", page.read_text()) if name not in known] == []


@each_page
def test_paths_exist(page):
    for line in code(page):
        for path in re.findall(
            r"(?<![\w/.])(?:src|tests|bench|scripts|docs|examples|include|packaging)/[\w./*-]*", line
        ):
            assert list(ROOT.glob(path.rstrip("./"))), line


@pytest.mark.parametrize("name", ["architecture.md", "extending.md"])
def test_paths_under_src_exist(name):
    paths = re.findall(r"`(\w+/[\w./]*)`", (ROOT / "docs" / name).read_text())
    assert paths
    assert [path for path in paths if not (ROOT / "src" / path).exists() and not (ROOT / path).exists()] == []
