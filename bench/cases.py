#!/usr/bin/env python3
"""Run the benchmark cases: write each model, serve it, drive it, and report speed, hit rate and peak memory.

Arguments after `--` go to `strata serve`. Each model is deleted before the next is written.
"""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import drive

BENCH = Path(__file__).resolve().parent
GIB = 1 << 30


@dataclass(frozen=True)
class Case:
    model: str  # arguments of synth_model.py
    flags: str


FLASH = "flash-next --experts IQ2_S,IQ4_NL"
MIXED = "flash-next --experts IQ2_S:20+IQ3_XXS:17+IQ3_S:10+IQ4_XS:1,IQ4_NL:39+Q2_0:9"
CASES = {
    "flash": Case(FLASH, "--vram 12G --threads 8"),
    "flash-narrow": Case(FLASH, "--vram 12G --threads 8 --link-limit 6.5"),
    "flash-mapped": Case(FLASH, "--vram 12G --threads 8 --mmap-experts"),
    "flash-mixed": Case(MIXED, "--vram 12G --threads 8"),
    "flash-q2": Case("flash-next", "--vram 12G --threads 8"),
    "35b": Case("35b", "--vram 8G --threads 8"),
    "35b-resident": Case("35b", "--threads 8"),
    "cpu": Case("35b --layers 8", "--devices cpu --threads 2"),
}


def vram_in_use() -> int:
    """Of the first card, by all programs."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    try:
        return int(subprocess.run(query, capture_output=True, check=True).stdout) << 20
    except (OSError, subprocess.CalledProcessError):
        return 0


def proportional_set_size(pid: int) -> int:
    found = re.search(r"^Pss: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(encoding="ascii"), re.MULTILINE)
    return int(found[1]) << 10 if found else 0


class MemoryWatch(threading.Thread):
    """Samples once a second while the server loads, and between requests after that, so as not to slow them."""

    def __init__(self, pid: int, idle_vram: int) -> None:
        super().__init__(daemon=True)
        self.pid, self.idle_vram = pid, idle_vram
        self.ram = self.vram = 0
        self.loaded = threading.Event()

    def sample(self) -> None:
        self.ram = max(self.ram, proportional_set_size(self.pid))
        self.vram = max(self.vram, vram_in_use() - self.idle_vram)

    def run(self) -> None:
        while not self.loaded.wait(1):
            self.sample()


def await_port(server: subprocess.Popen[bytes], log: Path) -> int:
    while server.poll() is None:
        if found := re.search(r"listening on http://[\d.]+:(\d+)", log.read_text(encoding="utf-8")):
            return int(found[1])
        time.sleep(0.1)
    raise SystemExit(f"the server ended with status {server.returncode}:\n{log.read_text(encoding='utf-8')}")


def run_case(name: str, model: Path, args: argparse.Namespace) -> None:
    flags = [*CASES[name].flags.split(), *args.flags]
    print(f"\n{name}: {' '.join(flags)}", flush=True)
    log, idle_vram, started = model.with_name("server.log"), vram_in_use(), time.monotonic()
    command = [args.strata, "serve", "-m", model, "--port", "0", *flags]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            watch = MemoryWatch(server.pid, idle_vram)
            watch.start()
            port = await_port(server, log)
            watch.loaded.set()
            watch.join()
            print(log.read_text(encoding="utf-8"), f"loaded in {time.monotonic() - started:.1f} s", sep="")
            drive.report(port, args, watch.sample)
            print(f"peak RAM (PSS) {watch.ram / GIB:.2f} GiB, peak VRAM {watch.vram / GIB:.2f} GiB", flush=True)
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--strata", default=BENCH.parent / "build" / "strata")
    parser.add_argument("--folder", default="/dev/shm", help="where the models are written")
    drive.add_arguments(parser)
    words = sys.argv[1:]
    own = list(itertools.takewhile(lambda word: word != "--", words))
    args = parser.parse_args(own)
    args.flags = words[len(own) + 1 :]
    for recipe, names in itertools.groupby(args.cases, lambda name: CASES[name].model):
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            model = Path(folder) / "model.gguf"
            shape, *options = recipe.split()
            subprocess.run([sys.executable, BENCH / "synth_model.py", shape, model, *options], check=True)
            for name in names:
                run_case(name, model, args)


if __name__ == "__main__":
    main()
