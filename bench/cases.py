#!/usr/bin/env python3
"""Run the benchmark cases: write each model, serve it, drive it, and report speed, hit rate and peak memory.

Arguments after `--` go to `strata serve`. Each model is written once for all its cases, and deleted before the next.
A case may be a pattern, such as 'flash-draft*'. One that fails does not stop the others.
"""

import argparse
import fnmatch
import itertools
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

import drive

BENCH = Path(__file__).resolve().parent
MODEL = "model.gguf"
GIB = 1 << 30


@dataclass(frozen=True)
class Case:
    model: str  # arguments of synth_model.py
    flags: str
    acceptance: float | None = None  # of its side-car
    clients: int = 1


def variants(name: str, case: Case) -> dict[str, Case]:
    batch = replace(case, flags=f"{case.flags} --batch 4", clients=4)
    return {
        f"{name}-draft-off": replace(case, flags=f"{case.flags} --spec 1"),
        f"{name}-draft-75": replace(case, acceptance=0.75),
        f"{name}-draft-0": replace(case, acceptance=0),
        f"{name}-batch": batch,
        f"{name}-batch-75": replace(batch, acceptance=0.75),
    }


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
CASES |= variants("flash", CASES["flash"]) | variants("35b-resident", CASES["35b-resident"])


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
    raise drive.BenchError(f"the server ended with status {server.returncode}")


def sidecar_path(folder: Path, acceptance: float) -> Path:
    """Not mtp-*.gguf, which the cases without a side-car would find."""
    return folder / f"sidecar-{acceptance}.gguf"


def write_files(folder: Path, cases: list[Case]) -> None:
    """The model that the cases share, and their side-cars."""
    shape, *options = cases[0].model.split()
    shares = {case.acceptance for case in cases if case.acceptance is not None}
    outputs = [[str(folder / MODEL)], *([str(sidecar_path(folder, p)), "--acceptance", str(p)] for p in shares)]
    missing = [out for out in outputs if not Path(out[0]).exists()]
    writers = [subprocess.Popen([sys.executable, BENCH / "synth_model.py", shape, *out, *options]) for out in missing]
    statuses = [writer.wait() for writer in writers]
    if any(statuses):
        raise SystemExit(f"synth_model.py {cases[0].model} failed")


def model_folder(name: str, args: argparse.Namespace) -> AbstractContextManager[str]:
    """For the model of this case."""
    if not args.keep:
        return tempfile.TemporaryDirectory(dir=args.folder)
    folder = Path(args.folder) / next(first for first, case in CASES.items() if case.model == CASES[name].model)
    folder.mkdir(exist_ok=True)
    return nullcontext(str(folder))


def measure(server: subprocess.Popen[bytes], log: Path, idle_vram: int, clients: int, args: argparse.Namespace) -> None:
    started, watch = time.monotonic(), MemoryWatch(server.pid, idle_vram)
    watch.start()
    try:
        port = await_port(server, log)
    finally:
        watch.loaded.set()
        watch.join()
    print(log.read_text(encoding="utf-8").partition("listening on")[0], end="")
    print(f"loaded in {time.monotonic() - started:.1f} s")
    drive.report(port, args, clients, watch.sample)
    print(f"peak RAM (PSS) {watch.ram / GIB:.2f} GiB, peak VRAM {watch.vram / GIB:.2f} GiB", flush=True)


def run_case(name: str, folder: Path, args: argparse.Namespace) -> bool:
    case = CASES[name]
    mtp = [] if case.acceptance is None else ["--mtp", str(sidecar_path(folder, case.acceptance))]
    flags = [*case.flags.split(), *mtp, *args.flags]
    print(f"\n{name}: {' '.join(flags)}", flush=True)
    log, idle_vram = folder / "server.log", vram_in_use()
    command = [args.strata, "serve", "-m", folder / MODEL, "--port", "0", *flags]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            measure(server, log, idle_vram, args.clients or case.clients, args)
        except (drive.BenchError, OSError, HTTPException) as error:
            last_lines = log.read_text(encoding="utf-8").splitlines()[-5:]
            print(f"{name} FAILED: {error}", *last_lines, sep="\n", flush=True)
            return False
        finally:
            server.terminate()
    return True


def matching_cases(pattern: str) -> list[str]:
    if names := fnmatch.filter(CASES, pattern):
        return names
    raise argparse.ArgumentTypeError(f"no case matches '{pattern}'; there are {', '.join(CASES)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=matching_cases, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--strata", default=BENCH.parent / "build" / "strata")
    parser.add_argument("--folder", default="/dev/shm", help="where the models are written")
    parser.add_argument("--keep", action="store_true", help="leave them there, as in flash/model.gguf, and reuse them")
    drive.add_arguments(parser)
    words = sys.argv[1:]
    own = list(itertools.takewhile(lambda word: word != "--", words))
    args = parser.parse_args(own)
    args.flags = words[len(own) + 1 :]
    by_model: dict[str, list[str]] = {}
    for name in itertools.chain(*args.cases):
        by_model.setdefault(CASES[name].model, []).append(name)
    failed = []
    for names in by_model.values():
        with model_folder(names[0], args) as folder:
            write_files(Path(folder), [CASES[name] for name in names])
            failed += [name for name in names if not run_case(name, Path(folder), args)]
    if failed:
        raise SystemExit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
