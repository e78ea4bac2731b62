#!/usr/bin/env python3
"""Measure how a server's time and memory grow when a request of each shape is made ten times as large.

Every request exceeds the context, so it is parsed, rendered and encoded, and then refused. The time is the server's CPU
time. MODEL needs a chat template that lists tools. The status is 1 if anything grows much faster than its request.
"""

import argparse
import ctypes
import http.client
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import servers

Json = dict[str, object]

USUAL_BYTES = 400_000  # about 100,000 tokens
FACTOR = 10
MOST_GROWTH = 3 * FACTOR  # quadratic work gives 100
LEAST_SECONDS, LEAST_BYTES = 0.005, 1 << 20  # below these, a ratio is noise
CONTEXT = 64
MIB = 1 << 20


def say(role: str, content: str, **more: object) -> Json:
    return {"role": role, "content": content, **more}


QUESTION = say("user", "Which of these is right? " * CONTEXT)


def chat(*messages: Json, **more: object) -> Json:
    return {"messages": [QUESTION, *messages, QUESTION], **more}


def function(name: str, **more: object) -> Json:
    return {"type": "function", "function": {"name": name, **more}}


def calls(count: int) -> Json:
    made = [function("f", arguments="{}") | {"id": str(i)} for i in range(count)]
    results = [say("tool", "Done.", tool_call_id=str(i)) for i in reversed(range(count))]
    return chat(say("assistant", "", tool_calls=made), *results)


def constrained(schema: Json) -> Json:
    return chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})


SHAPES: dict[str, Callable[[int], Json]] = {
    "prose": lambda count: chat(say("assistant", "One more sentence, of 7 words. " * count)),
    "one word": lambda count: chat(say("assistant", "the" * count)),
    "white space": lambda count: chat(say("assistant", "a" + " " * count + "b")),
    "turns": lambda count: chat(*[say("assistant", "Yes."), say("user", "Why?")] * count),
    "assistant messages": lambda count: chat(*[say("assistant", "Another paragraph.")] * count),
    "system messages": lambda count: chat(*[say("system", "Another note.")] * count),
    "text parts": lambda count: chat({"role": "user", "content": [{"type": "text", "text": "More."}] * count}),
    "tools": lambda count: chat(tools=[function(f"f{i}", parameters={"type": "object"}) for i in range(count)]),
    "calls and results": calls,
    "properties": lambda count: constrained({"properties": {f"p{i}": {"type": "string"} for i in range(count)}}),
    "enum values": lambda count: constrained({"enum": [f"value {i}" for i in range(count)]}),
    "stop string": lambda count: chat(stop=["ab" * count]),
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: int
    refusal: str


def cpu_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def peak_memory(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(encoding="ascii"))[0]) << 10


def measure(command: list[str], body: Json) -> Cost:
    """On a new server, since an old one would reuse the memory of its last request."""
    with tempfile.TemporaryDirectory() as folder, servers.running(command, log := Path(folder, "log")) as server:
        connection = http.client.HTTPConnection("127.0.0.1", servers.await_port(server, log))
        servers.await_ready(server, connection.port)
        Path(f"/proc/{server.pid}/clear_refs").write_text("5", encoding="ascii")  # resets the peak
        seconds, memory = cpu_seconds(server.pid), peak_memory(server.pid)
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        refusal = json.load(connection.getresponse())["error"]["message"]
        return Cost(cpu_seconds(server.pid) - seconds, peak_memory(server.pid) - memory, refusal)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--strata", default=str(servers.STRATA), help="the program")
    arguments = parser.parse_args()
    command = [arguments.strata, "serve", "-m", arguments.model, "--devices=cpu", f"--ctx={CONTEXT}", "--port=0"]
    print("| Shape | ms | Ten times | MiB | Ten times | The larger one's refusal |\n|---|---|---|---|---|---|")
    worst = 0.0
    for name, shape in SHAPES.items():
        count = USUAL_BYTES * 1000 // (len(json.dumps(shape(2000))) - len(json.dumps(shape(1000))))
        usual, large = measure(command, shape(count)), measure(command, shape(FACTOR * count))
        growth = large.seconds / max(usual.seconds, LEAST_SECONDS), large.memory / max(usual.memory, LEAST_BYTES)
        worst = max(worst, *growth)
        print(f"| {name} | {usual.seconds * 1000:.0f} | {large.seconds * 1000:.0f} ", end="")
        print(f"| {usual.memory / MIB:.1f} | {large.memory / MIB:.1f} | {large.refusal[:60]} |", flush=True)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
