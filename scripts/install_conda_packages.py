"""Usage: install_conda_packages.py PREFIX PACKAGE...

Installs packages of conda-forge through py-rattler, the conda project's client on PyPI, which checks their SHA-256.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(prefix: Path, packages: list[str], cache: Path) -> None:
    records = await solve(["conda-forge"], packages, Gateway(cache), virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache / "packages", show_progress=False)


def main() -> None:
    prefix = Path(sys.argv[1])
    with tempfile.TemporaryDirectory(dir=prefix.parent) as cache:
        asyncio.run(create(prefix, sys.argv[2:], Path(cache)))


if __name__ == "__main__":
    main()
