#!/usr/bin/env python3
"""Run the benchmark cases: write each model, then serve and time it with Strata and with each peer.

Arguments after `--` go to `strata serve`. Each model is written once for all its cases, and deleted before the next.
A case may be a pattern, such as 'flash-draft*'. A server that fails does not stop the others.

A peer is any server that drive.py can time. In its command, {port} stands for its port, and {model} for the model, or
{plain} for the same without hyper-connections, n-gram table or indexer. Give a name again to try other flags; the best
figure of each column counts. A peer gets the same requests as Strata, unless --peer-seconds shortens them.
"""

import argparse
import fnmatch
import itertools
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

import drive
import report
import servers
import synth_model
from results import STRATA, Request, Run, decode_length, load_runs

MODEL, PLAIN = "model.gguf", "plain.gguf"
FIRST_PROMPT = 16
PEER_LEAST_NEW = 16


@dataclass(frozen=True)
class Case:
    model: str  # arguments of synth_model.py
    flags: str
    drafts: bool = False
    acceptance: float | None = None  # of its side-car
    clients: int = 1
    prompts: tuple[int, ...] | None = None  # in place of --prompts; with none, only the start is timed


def variants(name: str, case: Case) -> dict[str, Case]:
    batch = replace(case, flags=f"{case.flags} --batch 4", drafts=True, clients=4)
    return {
        f"{name}-draft-off": case,
        f"{name}-draft-75": replace(case, drafts=True, acceptance=0.75),
        f"{name}-draft-0": replace(case, drafts=True, acceptance=0),
        f"{name}-batch": batch,
        f"{name}-batch-75": replace(batch, acceptance=0.75),
    }


FLASH = "flash-next --experts IQ2_S,IQ4_NL"
MIXED = "flash-next --experts IQ2_S:20+IQ3_XXS:17+IQ3_S:10+IQ4_XS:1,IQ4_NL:39+Q2_0:9"
CASES = {
    "flash": Case(FLASH, "--vram 12G --threads 8"),
    "flash-narrow": Case(FLASH, "--vram 12G --threads 8 --link-limit 6.5"),
    "flash-mapped": Case(FLASH, "--vram 12G --threads 8 --mmap-experts"),
    "flash-start": Case(FLASH, "--vram 12G --threads 8 --mmap-experts --verbose", prompts=()),
    "flash-long": Case(FLASH, "--vram 12G --threads 8 --ctx 135168", prompts=(4096, 131072)),
    "flash-plain": Case("flash-next-plain --experts IQ2_S,IQ4_NL", "--vram 12G --threads 8"),
    "flash-mixed": Case(MIXED, "--vram 12G --threads 8"),
    "flash-q2": Case("flash-next", "--vram 12G --threads 8"),
    "35b": Case("35b", "--vram 8G --threads 8"),
    "35b-resident": Case("35b", "--threads 8"),
    "cpu": Case("35b --layers 8", "--devices cpu --threads 2"),
    "tiny": Case("tiny --ngram-rows 1000", "--ctx 32768"),  # for trying a peer's command
}
CASES |= variants("flash", CASES["flash"]) | variants("35b-resident", CASES["35b-resident"])


def sidecar_path(folder: Path, acceptance: float) -> Path:
    """Not mtp-*.gguf, which the cases without a side-car would find."""
    return folder / f"sidecar-{acceptance}.gguf"


def write_files(folder: Path, runs: list[Run]) -> None:
    """The model that the runs share, its plain twin, and their side-cars."""
    cases, started = [CASES[run.case] for run in runs], time.monotonic()
    shape, *options = cases[0].model.split()
    shares = {case.acceptance for case in cases if case.acceptance is not None}
    outputs = {folder / MODEL: ["--shards"]} | {sidecar_path(folder, p): ["--acceptance", str(p)] for p in shares}
    if any("{plain}" in run.command for run in runs):
        outputs[folder / PLAIN] = ["--twin-of", str(folder / MODEL)]
    commands = [[shape, str(path), *options, *kind] for path, kind in outputs.items() if not path.exists()]
    writers = [subprocess.Popen([sys.executable, synth_model.__file__, *command]) for command in commands]
    statuses = [writer.wait() for writer in writers]
    if any(statuses):
        raise SystemExit(f"synth_model.py {cases[0].model} failed")
    if writers:
        print(f"written in {time.monotonic() - started:.1f} s", flush=True)


@contextmanager
def model_folder(model: str, args: argparse.Namespace) -> Iterator[Path]:
    if args.keep:
        folder = Path(args.folder) / next(name for name, case in CASES.items() if case.model == model)
        folder.mkdir(exist_ok=True)
        yield folder
        return
    folder = Path(tempfile.mkdtemp(dir=args.folder))
    try:
        yield folder
    finally:
        with ThreadPoolExecutor() as pool:  # freeing a file's pages takes seconds
            list(pool.map(Path.unlink, list(folder.iterdir())))
        shutil.rmtree(folder)


def planned_runs(name: str, args: argparse.Namespace) -> Iterator[Run]:
    case = CASES[name]
    if not args.peers_only:
        flags = [*case.flags.split(), *([] if case.drafts else ["--spec", "1"]), *args.flags]
        yield Run(
            name, STRATA, f"{shlex.quote(str(args.strata))} serve -m {{model}} --port {{port}} {shlex.join(flags)}"
        )
    yield from (Run(name, peer, command) for pattern, peer, command in args.peer if fnmatch.fnmatch(name, pattern))


def command_words(run: Run, folder: Path, port: int) -> list[str]:
    model, plain = ((folder / link).resolve() for link in (MODEL, PLAIN))  # a peer may go by the shard's name
    command = run.command
    for name, value in {"{model}": model, "{plain}": plain, "{port}": port}.items():
        command = command.replace(name, shlex.quote(str(value)))
    acceptance = CASES[run.case].acceptance if run.engine == STRATA else None
    return shlex.split(command) + ([] if acceptance is None else ["--mtp", str(sidecar_path(folder, acceptance))])


def warm_up(run: Run, port: int, prompts: list[int], args: argparse.Namespace) -> dict[int, int]:
    """Returns how many tokens to write after each prompt."""
    if run.engine == STRATA or not args.peer_seconds:
        drive.complete(port, 0, drive.WARM_UP, drive.WARM_UP_NEW)
        return dict.fromkeys(prompts, args.new)
    rate = drive.complete(port, 0, drive.WARM_UP, PEER_LEAST_NEW).timings["predicted_per_second"]
    new = min(args.new, max(PEER_LEAST_NEW, round(rate * args.peer_seconds)))
    return dict.fromkeys(prompts, 1) | {decode_length(prompts): new}


def time_requests(run: Run, port: int, prompts: list[int], args: argparse.Namespace) -> None:
    new = warm_up(run, port, prompts, args)
    replies: dict[int, list[drive.Reply]] = {}
    for start, length in drive.fresh_prompts(prompts, args):
        reply = drive.complete(port, start, length, new[length])
        replies.setdefault(length, []).append(reply)
        run.requests.append(Request(length, new[length], reply.timings))
    drive.print_speeds(replies)
    drive.report_extras(port, prompts, args.clients or CASES[run.case].clients, args)


def measure(run: Run, folder: Path, log: Path, args: argparse.Namespace) -> None:
    own_prompts = CASES[run.case].prompts
    prompts = args.prompts if own_prompts is None else list(own_prompts)
    port, idle_vram, started = servers.free_port(), servers.vram_in_use(), time.monotonic()
    with servers.running(command_words(run, folder, port), log) as server:
        watch = servers.MemoryWatch(server.pid, idle_vram)
        if prompts and run.engine == STRATA:
            watch.start()
        try:
            servers.await_ready(server, port)
        finally:
            watch.loaded.set()
        loaded = time.monotonic() - started
        drive.complete(port, drive.CHAIN // 2, FIRST_PROMPT, 1)
        run.first_token_seconds = time.monotonic() - started
        if run.engine == STRATA:
            print(log.read_text(encoding="utf-8").partition("listening on")[0], end="")
        print(f"ready after {loaded:.2f} s, first token after {run.first_token_seconds:.2f} s", flush=True)
        if prompts:
            time_requests(run, port, prompts, args)
        watch.sample()
        run.ram, run.vram = watch.ram, watch.vram
    print(f"peak RAM (PSS) {run.ram / report.GIB:.2f} GiB, peak VRAM {run.vram / report.GIB:.2f} GiB", flush=True)


def perform(run: Run, folder: Path, args: argparse.Namespace) -> None:
    print(f"\n{run.case}, {run.engine}: {run.command}", flush=True)
    log = folder / "server.log"
    try:
        measure(run, folder, log, args)
    except (drive.BenchError, OSError, HTTPException) as error:
        run.failure = str(error)
        last_lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-40:]
        print(f"{run.case} FAILED: {error}", *last_lines, sep="\n", flush=True)


def matching_cases(pattern: str) -> list[str]:
    if names := fnmatch.filter(CASES, pattern):
        return names
    raise argparse.ArgumentTypeError(f"no case matches '{pattern}'; there are {', '.join(CASES)}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("cases", nargs="+", type=matching_cases, metavar="CASE", help=", ".join(CASES))
    add("--strata", default=servers.STRATA)
    add("--peer", nargs=3, action="append", default=[], metavar=("CASE", "NAME", "COMMAND"))
    add("--peer-seconds", type=float, help="one reply a round, about this long, for peers with no expert cache")
    add("--peers-only", action="store_true", help="for finding their best flags")
    add("--out", type=Path, help=f"a folder for {report.OUTPUTS}; figures that are there already are added to")
    add("--folder", default="/dev/shm", help="where the models are written")
    add("--keep", action="store_true", help="leave them there, as in flash/model.gguf, and reuse them")
    drive.add_arguments(parser)
    words = sys.argv[1:]
    own = list(itertools.takewhile(lambda word: word != "--", words))
    args = parser.parse_args(own)
    args.flags, args.cases = words[len(own) + 1 :], list(itertools.chain(*args.cases))
    for pattern, name, command in args.peer:
        if not fnmatch.filter(CASES, pattern) or name == STRATA or "{port}" not in command:
            parser.error(
                f"--peer {pattern} {name}: name a case, a peer other than {STRATA}, and a command with {{port}}"
            )
    return args


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that no server or model is left behind
    by_model: dict[str, list[Run]] = {}
    for run in (run for name in args.cases for run in planned_runs(name, args)):
        by_model.setdefault(CASES[run.case].model, []).append(run)
    earlier = load_runs(args.out / report.FIGURES) if args.out and (args.out / report.FIGURES).exists() else []
    done: list[Run] = []
    for model, runs in by_model.items():
        with model_folder(model, args) as folder:
            write_files(folder, runs)
            for run in runs:
                perform(run, folder, args)
                done.append(run)
                if args.out:
                    report.write(args.out, earlier + done)
    print(f"\n{report.tables(done)}", end="")
    if failed := [f"{run.case} ({run.engine})" for run in done if run.failure]:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
