#!/usr/bin/env python3
"""Print the tests that were skipped, and fail if tests/allowed_skips.toml does not allow one of them."""

import argparse
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent

# A C program that skips a case still exits with 0, so only its output tells: cmocka's line, or kernel_check's.
SKIP_IN_OUTPUT = re.compile(r"^(?:\[  SKIPPED \] (\w+)|SKIP (.+))$", re.MULTILINE)
CUT_BY_CTEST = "was removed since it exceeds the threshold"


class Skip(NamedTuple):
    test: str
    reason: str


def read_skips(report: Path) -> Iterator[Skip]:
    """From a JUnit report of ctest or pytest."""
    for case in ElementTree.parse(report).iter("testcase"):
        name, module, output = case.get("name", ""), case.get("classname"), case.findtext("system-out", "")
        test = f"{module}.{name}" if module and module != name else name
        for skipped in case.iter("skipped"):
            yield Skip(test, " ".join(skipped.get("message", "").split()))
        if case.get("status") == "disabled":
            yield Skip(test, "it is disabled")
        if CUT_BY_CTEST in output:
            yield Skip(test, "ctest cut its output short, which may hide a skip")
        for cmocka_case, part in SKIP_IN_OUTPUT.findall(output):
            yield Skip(test, cmocka_case or part)


def allowed_patterns(listing: Path, build: Path) -> list[str]:
    """Those of the entries whose condition holds on this machine."""

    def holds(condition: str) -> bool:
        environment = os.environ | {"BUILD": str(build.resolve())}
        return not subprocess.run(condition, shell=True, cwd=ROOT, env=environment, capture_output=True).returncode

    entries = tomllib.loads(listing.read_text(encoding="utf-8"))["skip"]
    return [entry["match"] for entry in entries if holds(entry.get("if", "true"))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder that was tested")
    parser.add_argument("reports", type=Path, nargs="+", help="JUnit reports of ctest and pytest")
    args = parser.parse_args()

    listing = ROOT / "tests" / "allowed_skips.toml"
    patterns = allowed_patterns(listing, args.build)
    skips = {f"{test}: {reason}" for report in args.reports for test, reason in read_skips(report)}
    allowed = sorted(skip for skip in skips if any(re.search(pattern, skip) for pattern in patterns))
    refused = sorted(skips.difference(allowed))

    print(f"{len(allowed)} allowed skip(s)", *allowed, sep="\n  ", flush=True)
    if refused:
        heading = f"{len(refused)} skip(s) that {listing.relative_to(ROOT)} does not allow on this machine"
        print(f"{heading}; give the test what it needs, or list the skip", *refused, sep="\n  ", file=sys.stderr)
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main())
