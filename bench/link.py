#!/usr/bin/env python3
"""Compare a coordinator and a remote stage, over a paced network, with the same split in one process.

It reports decode and prefill for both, the network's round trip, and each process's peak memory against its plan.
MODEL comes from synth_model.py. Arguments after `--` go to every process.
"""

import argparse
import contextlib
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import drive
import network
import servers

MIB = 1 << 20
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30}
SHORT_PROMPT, WARM_UP = 64, 1024


@dataclass
class Process:
    name: str
    flags: list[str]
    log: Path
    pid: int = 0
    peak_pss: int = 0


@dataclass
class Speeds:
    decode: list[float] = field(default_factory=list)  # tokens a second, for each round
    prompt: list[float] = field(default_factory=list)


@contextlib.contextmanager
def serving(process: Process, args: argparse.Namespace) -> Iterator[subprocess.Popen[bytes]]:
    """Shows the process's log if the benchmark fails."""
    command = [args.strata, "serve", "-m", args.model, "--port=0", *process.flags]
    with servers.running(command, process.log) as server:
        process.pid = server.pid
        try:
            yield server
        except (drive.BenchError, OSError):
            print(f"{process.name}:", process.log.read_text(encoding="utf-8"), sep="\n", file=sys.stderr)
            raise


def await_coordinator(coordinator: subprocess.Popen[bytes], stage: subprocess.Popen[bytes], log: Path) -> int:
    """A coordinator would wait for ever for a stage that has failed."""
    while "listening on" not in log.read_text(encoding="utf-8") and coordinator.poll() is None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            raise drive.BenchError(f"the stage ended with status {stage.wait(0.1)}")
    return servers.await_port(coordinator, log)


def time_requests(port: int, args: argparse.Namespace, after_request: Callable[[], None]) -> Speeds:
    speeds, start = Speeds(), WARM_UP + args.new
    drive.complete(port, 0, min(WARM_UP, args.prompt), min(args.new, 32))
    for _ in range(args.rounds):
        speeds.decode.append(drive.complete(port, start, SHORT_PROMPT, args.new).timings["predicted_per_second"])
        start += SHORT_PROMPT + args.new
        speeds.prompt.append(1000 * args.prompt / drive.complete(port, start, args.prompt, 2).timings["prompt_ms"])
        start += args.prompt
        after_request()
    return speeds


def plan(args: argparse.Namespace, flags: list[str]) -> str:
    result = subprocess.run(
        [args.strata, "plan", "-m", args.model, *flags], capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise drive.BenchError(result.stderr)
    return result.stdout


def find(pattern: str, text: str) -> str:
    if found := re.search(pattern, text):
        return found[1]
    raise drive.BenchError(f"expected '{pattern}' in:\n{text}")


def plan_totals(text: str) -> list[float]:
    """Those of the GPU stages, and last that of the RAM."""
    return [float(number) * UNITS[unit] for number, unit in re.findall(r"(?m)^  total +([\d.]+) (\w+)", text)]


def placement(args: argparse.Namespace, stages: list[int]) -> list[str]:
    """For these of the three stages: the coordinator's first, the remote one, and the coordinator's last."""
    caps = ["--vram", ",".join(args.vram.split(",")[stage] for stage in stages)] if args.vram else []
    return ["--devices", ",".join([args.device] * len(stages)), *caps]


def open_cable(args: argparse.Namespace) -> network.Namespaces | network.Relay:
    if not args.relay:
        try:
            return network.Namespaces(args.gbits * 1e9)
        except network.NoNamespacesError as error:
            print(error)
    return network.Relay(args.gbits * 1e9)


def measure_remote(args: argparse.Namespace, common: list[str], folder: Path) -> Speeds:
    security = ["--stage-plain"] if args.plain else ["--stage-key", str(folder / "key")]
    with contextlib.closing(open_cable(args)) as cable, contextlib.ExitStack() as stack:
        listens = ["--remote-stage", cable.coordinator_address, "--remote-layers", args.layers]
        serves = ["--stage-server", cable.dialled_address, "--stage-layers", args.layers]
        coordinator = Process(
            "driver", [*common, *security, *listens, *placement(args, [0, 2])], folder / "coordinator.log"
        )
        stage = Process("stage", [*common, *security, *serves, *placement(args, [1])], folder / "stage.log")
        plans = [plan(args, process.flags) for process in (coordinator, stage)]
        idle_vram, vram = servers.vram_in_use(), 0

        def sample() -> None:
            nonlocal vram
            vram = max(vram, servers.vram_in_use() - idle_vram)
            for process in (coordinator, stage):
                process.peak_pss = max(process.peak_pss, servers.proportional_set_size(process.pid))

        with cable.side("stage"):
            stage_server = stack.enter_context(serving(stage, args))
        with cable.side("coordinator"):
            server = stack.enter_context(serving(coordinator, args))
            speeds = time_requests(await_coordinator(server, stage_server, coordinator.log), args, sample)

        trip = find(r"(\d+ KiB take [\d.]+ ms) there and back", coordinator.log.read_text(encoding="utf-8"))
        kind = f"{'plain TCP' if args.plain else 'CURVE'}, {type(cable).__name__.lower()}"
        print(f"link of {args.gbits} Gbit/s ({kind}): {trip} there and back")
        for process, text in zip((coordinator, stage), plans, strict=True):
            planned = plan_totals(text)[-1]
            rss = int(find(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8"))) << 10
            print(
                f"{process.name:6} peak PSS {process.peak_pss / MIB:.0f} MiB, plan {planned / MIB:.0f} MiB "
                f"({process.peak_pss / planned - 1:+.1%}); peak RSS {rss / MIB:.0f} MiB ({rss / planned - 1:+.1%})"
            )
        if planned_vram := sum(sum(plan_totals(text)[:-1]) for text in plans):
            print(f"both   peak VRAM {vram / MIB:.0f} MiB, plans {planned_vram / MIB:.0f} MiB")
    return speeds


def compare(args: argparse.Namespace, folder: Path) -> None:
    context = max(args.prompt + 32, SHORT_PROMPT + args.new)
    common = ["--ctx", str(context), "--cache-ram", "0", *args.flags]
    layers = int(find(r"(\d+) layers of width", plan(args, [*common, "--devices", "cpu"])))
    first, end = map(int, args.layers.split(","))
    cuts = [first, end] if end < layers else [first]
    split = ["--layer-split", ",".join(map(str, cuts)), *placement(args, [*range(len(cuts) + 1)])]
    chunk = find(r"Chunk +(\d+)", plan(args, [*common, *split]))
    common += ["--prefill", chunk]
    print(f"layers {args.layers} of {layers} behind the link, chunks of {chunk}", flush=True)

    whole = Process("one process", [*common, *split], folder / "split.log")
    with serving(whole, args) as server:
        alone = time_requests(servers.await_port(server, whole.log), args, lambda: None)
    remote = measure_remote(args, common, folder)
    for name, theirs, ours in (
        ("decode", alone.decode, remote.decode),
        (f"prompt of {args.prompt}", alone.prompt, remote.prompt),
    ):
        one, two = statistics.median(theirs), statistics.median(ours)
        print(f"{name}: {one:.1f} tok/s in one process, {two:.1f} over the link ({two / one - 1:+.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--layers", required=True, metavar="A,B", help="the remote stage's layers; A is at least 1")
    parser.add_argument("--device", default="cpu", help="of every stage")
    parser.add_argument("--vram", metavar="SIZE,SIZE,SIZE", help="for the layers before A, up to B, and after")
    parser.add_argument("--gbits", type=float, default=2.5)
    parser.add_argument("--relay", action="store_true", help="pace by a relay, even where namespaces and tc work")
    parser.add_argument("--plain", action="store_true", help="without encryption")
    parser.add_argument("--prompt", type=int, default=16384)
    parser.add_argument("--new", type=int, default=256, help="tokens that are decoded")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--strata", default=servers.STRATA)
    words = sys.argv[1:]
    own = list(itertools.takewhile(lambda word: word != "--", words))
    args = parser.parse_args(own)
    args.flags = words[len(own) + 1 :]
    try:
        with tempfile.TemporaryDirectory() as folder:
            compare(args, Path(folder))
    except drive.BenchError as error:
        raise SystemExit(error) from None


if __name__ == "__main__":
    main()
