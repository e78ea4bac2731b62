#!/usr/bin/env python3
"""Run the benchmark cases: write each model, then serve and time it with Strata and with each peer.

Arguments after `--` go to `strata serve`. Each model is written once for all its cases, and deleted before the next.
A case may be a pattern, such as 'flash-draft*', and may bring its own prompts and rounds, as in flash:512,4096:2 or
flash-long::1. A server that fails does not stop the others.

A case that limits the RAM, such as pc32, needs root for a control group. Its model is written to --disk, where the
model's other cases run first, from the system's cache.

A peer is any server that drive.py can time. In its command, {port} stands for its port, and {model} for the model, or
{plain} for the same without hyper-connections, n-gram table or indexer. {sidecar} is the case's draft layer. Give a
name again to try other flags; the best figure of each column counts. A peer gets the same requests as Strata, unless
--peer-seconds shortens them.
"""

import argparse
import fnmatch
import itertools
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

import control_group
import crowd
import drive
import model_files
import report
import servers
from case_table import CASES, GIB, Case
from results import BASELINE, STRATA, Request, Run, decode_length, load_runs

FIRST_PROMPT = 16
PEER_LEAST_NEW = 16


@dataclass(frozen=True)
class Choice:
    """A case as the command line names it."""

    name: str
    prompts: list[int] | None
    rounds: int | None


@dataclass(frozen=True)
class Job:
    case: Case
    args: argparse.Namespace  # with this case's prompts and rounds
    run: Run

    def is_peer(self) -> bool:
        return self.run.engine not in (STRATA, BASELINE)


def planned_jobs(choice: Choice, args: argparse.Namespace) -> Iterator[Job]:
    name, case = choice.name, CASES[choice.name]
    if case.ngram_rows and args.ngram_rows:
        case = replace(case, ngram_rows=args.ngram_rows)
    prompts = choice.prompts or (args.prompts if case.prompts is None else list(case.prompts))
    own = argparse.Namespace(**vars(args) | {"prompts": prompts, "rounds": choice.rounds or args.rounds or case.rounds})

    flags = shlex.join([*case.flags.split(), *([] if case.drafts else ["--spec", "1"]), *args.flags])
    builds = [] if args.peers_only else [(STRATA, args.strata)]
    builds += [(BASELINE, program) for pattern, program in args.baseline if fnmatch.fnmatch(name, pattern)]
    commands = [
        (engine, f"{shlex.quote(str(path))} serve -m {{model}} --port {{port}} {flags}") for engine, path in builds
    ]
    peers = [(peer, command) for pattern, peer, command in args.peer if fnmatch.fnmatch(name, pattern)]
    if peers and case.multiprocessors:
        raise SystemExit(f"{name} can have no peer, because only Strata can be held to a part of the card")
    return (Job(case, own, Run(name, engine, command, against=case.against)) for engine, command in commands + peers)


def command_words(job: Job, folder: Path, port: int) -> list[str]:
    links = model_files.model_path(folder, job.case), folder / model_files.PLAIN
    model, plain = (link.resolve() for link in links)  # a peer may go by the shard's name
    command = job.run.command
    sidecar = model_files.sidecar_path(folder, job.case.acceptance or 0)
    for name, value in {"{model}": model, "{plain}": plain, "{sidecar}": sidecar, "{port}": port}.items():
        command = command.replace(name, shlex.quote(str(value)))
    if job.case.acceptance is None or job.is_peer():
        return shlex.split(command)
    return [*shlex.split(command), "--mtp", str(sidecar)]


@contextmanager
def limits(job: Job, folder: Path) -> Iterator[list[str]]:
    """Gives the words before the server's command that hold it to the case's PC, and notes the RAM that it took."""
    card = job.case.multiprocessors, job.case.watchdog
    launcher = servers.small_gpu_launcher(folder, *card) if any(card) else []
    if not job.case.ram:
        if not model_files.is_in_ram(folder):
            model_files.read_into_cache(folder)
        yield launcher
        return
    model_files.drop_from_cache(folder)
    with control_group.limited(job.case.ram) as group:
        try:
            yield group.launcher() + launcher
        finally:
            usage = job.run.group = group.usage()
            sizes = f"peak {usage.peak / GIB:.2f} of {usage.limit / GIB:.2f} GiB, swap {usage.swap / GIB:.2f} GiB"
            print(f"control group: {sizes}, {usage.kills} killed", flush=True)
    if usage.kills or usage.swap:
        raise drive.BenchError("the server did not stay within its RAM")


def warm_up(job: Job, port: int) -> dict[int, int]:
    """Returns how many tokens to write after each prompt."""
    args = job.args
    if not job.is_peer() or not args.peer_seconds:
        drive.complete(port, 0, drive.WARM_UP, drive.WARM_UP_NEW)
        return dict.fromkeys(args.prompts, args.new)
    rate = drive.complete(port, 0, drive.WARM_UP, PEER_LEAST_NEW).timings["predicted_per_second"]
    new = min(args.new, max(PEER_LEAST_NEW, round(rate * args.peer_seconds)))
    return dict.fromkeys(args.prompts, 1) | {decode_length(args.prompts): new}


def complete_from_disk(pid: int, port: int, start: int, length: int, new: int) -> Request:
    """The reply is streamed, so that the prompt's reads can be told from its own."""
    read = [servers.disk_bytes_read(pid)]

    def note_first_token(_: drive.Reply) -> None:
        if len(read) == 1:
            read.append(servers.disk_bytes_read(pid))

    reply = drive.complete(port, start, length, new, stream=True, on_tokens=note_first_token)
    request = Request(length, new, reply.timings, read[1] - read[0], servers.disk_bytes_read(pid) - read[1])
    drive.print_speeds({length: [reply]})
    sizes = (
        f"{request.prompt_disk_bytes / GIB:.2f} GiB until the first token, then {request.reply_disk_bytes / GIB:.2f}"
    )
    print(f"  read from the disk: {sizes}", flush=True)
    return request


def time_requests(job: Job, pid: int, port: int) -> None:
    args, new = job.args, warm_up(job, port)
    replies: dict[int, list[drive.Reply]] = {}
    for start, length in drive.fresh_prompts(args.prompts, args):
        if job.case.ram:
            job.run.requests.append(complete_from_disk(pid, port, start, length, new[length]))
            continue
        reply = drive.complete(port, start, length, new[length])
        replies.setdefault(length, []).append(reply)
        job.run.requests.append(Request(length, new[length], reply.timings))
    drive.print_speeds(replies)
    if (used := drive.chain_used(args.prompts, args)) > drive.CHAIN:
        print(f"these prompts went {used / drive.CHAIN:.1f} times round the chain, so not all were fresh", flush=True)
    drive.report_extras(port, args.prompts, args.clients or job.case.clients, args)
    if job.case.crowd:
        job.run.crowds.extend(crowd.measure(port, used, job.case.crowd))


def measure(job: Job, launcher: list[str], folder: Path, log: Path) -> None:
    run, port, idle_vram, started = job.run, servers.free_port(), servers.vram_in_use(), time.monotonic()
    with servers.running(launcher + command_words(job, folder, port), log) as server:
        watch = servers.MemoryWatch(server.pid, idle_vram)
        if job.args.prompts and not job.is_peer():
            watch.start()
        try:
            servers.await_ready(server, port)
        finally:
            watch.loaded.set()
        loaded = time.monotonic() - started
        drive.complete(port, drive.CHAIN // 2, FIRST_PROMPT, 1)
        run.first_token_seconds = time.monotonic() - started
        if not job.is_peer():
            print(log.read_text(encoding="utf-8").partition("listening on")[0], end="")
        print(f"ready after {loaded:.2f} s, first token after {run.first_token_seconds:.2f} s", flush=True)
        if job.args.prompts:
            model_files.flush(folder)
            time_requests(job, server.pid, port)
        watch.sample()
        run.ram, run.vram = watch.ram, watch.vram
    print(f"peak RAM (PSS) {run.ram / GIB:.2f} GiB, peak VRAM {run.vram / GIB:.2f} GiB", flush=True)


def perform(job: Job, folder: Path) -> None:
    run, log = job.run, folder / "server.log"
    print(f"\n{run.case}, {run.engine}: {run.command}", flush=True)
    log.write_bytes(b"")
    try:
        with limits(job, folder) as launcher:
            measure(job, launcher, folder, log)
    except (drive.BenchError, OSError, HTTPException) as error:
        run.failure = str(error)
        last_lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-40:]
        print(f"{run.case} FAILED: {error}", *last_lines, sep="\n", flush=True)


def choices(word: str) -> list[Choice]:
    pattern, prompts, rounds = [*word.split(":", 2), "", ""][:3]
    if not (names := fnmatch.filter(CASES, pattern)):
        raise argparse.ArgumentTypeError(f"no case matches '{pattern}'; there are {', '.join(CASES)}")
    return [
        Choice(name, drive.lengths(prompts) if prompts else None, int(rounds) if rounds else None) for name in names
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("cases", nargs="+", type=choices, metavar="CASE[:PROMPTS[:ROUNDS]]", help=", ".join(CASES))
    add("--strata", default=servers.STRATA)
    add("--baseline", nargs=2, action="append", default=[], metavar=("CASE", "PROGRAM"), help="another build to time")
    add("--peer", nargs=3, action="append", default=[], metavar=("CASE", "NAME", "COMMAND"))
    add("--peer-seconds", type=float, help="one reply a round, about this long, for peers with no expert cache")
    add("--peers-only", action="store_true", help="for finding their best flags")
    add("--out", type=Path, help=f"a folder for {report.OUTPUTS}; figures that are there already are added to")
    add("--folder", type=Path, default="/dev/shm", help="where the models are written")
    add("--disk", type=Path, default="/var/tmp", help="where a model is written if one of its cases limits the RAM")
    add("--keep", action="store_true", help="leave them there, as in flash/model.gguf, and reuse them")
    add("--ngram-rows", type=int, help="for each head, in the cases that have an n-gram table of their own")
    drive.add_arguments(parser)
    parser.set_defaults(rounds=None)
    words = sys.argv[1:]
    own = list(itertools.takewhile(lambda word: word != "--", words))
    args = parser.parse_args(own)
    args.flags, args.cases = words[len(own) + 1 :], list(itertools.chain(*args.cases))
    for pattern, name, command in args.peer:
        if not fnmatch.filter(CASES, pattern) or name in (STRATA, BASELINE) or "{port}" not in command:
            parser.error(
                f"--peer {pattern} {name}: name a case, a peer other than {STRATA} and {BASELINE}, "
                "and a command with {port}"
            )
    for pattern, _ in args.baseline:
        if not fnmatch.filter(CASES, pattern):
            parser.error(f"--baseline: no case matches '{pattern}'")
    return args


def check_machine(disk: Path) -> None:
    if not disk.is_dir() or model_files.is_in_ram(disk):
        raise SystemExit(f"{disk} is not a folder on a disk; name one with --disk")
    try:
        control_group.check()
    except drive.BenchError as error:
        raise SystemExit(error) from None


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that no server or model is left behind
    by_model: dict[str, list[Job]] = {}
    for job in (job for choice in args.cases for job in planned_jobs(choice, args)):
        by_model.setdefault(job.case.model, []).append(job)
    on_disk = {model for model, jobs in by_model.items() if any(job.case.ram for job in jobs)}
    if on_disk:
        check_machine(args.disk)
    earlier = load_runs(args.out / report.FIGURES) if args.out and (args.out / report.FIGURES).exists() else []
    done: list[Run] = []
    for model, jobs in by_model.items():
        with model_files.folder_for(model, args.disk if model in on_disk else args.folder, args.keep) as folder:
            model_files.write(folder, [job.case for job in jobs], any("{plain}" in job.run.command for job in jobs))
            for job in sorted(jobs, key=lambda job: job.case.ram > 0):  # the others find what was written still cached
                perform(job, folder)
                done.append(job.run)
                if args.out:
                    report.write(args.out, earlier + done)
    print(f"\n{report.tables(done)}", end="")
    if failed := [f"{run.case} ({run.engine})" for run in done if run.failure]:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
