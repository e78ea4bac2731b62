"""Thousands of mixed requests from clients at once, of which some leave early and some send nonsense."""

import contextlib
import ctypes
import itertools
import json
import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import traffic
from serving import TIMEOUT_SECONDS, serve, wait_until

CLIENTS, ROUNDS, REQUESTS_IN_A_ROUND = 16, 4, 500
CONTEXT = 1024
IDLE_SECONDS = 1  # an idle server gives free memory back
CONVERSATIONS = [["Oslo", "Bern", "Rome"], ["Lima", "Bern"], ["Oslo", "Riga"]]

MOST_GROWTH = 2 << 20
MOST_READERS = 32
PR_SET_THP_DISABLE = 41


@pytest.fixture
def small_pages():
    """For the programs that the test starts. With huge ones, the first touch of a byte would add 2 MiB."""
    prctl = ctypes.CDLL(None).prctl
    assert prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    yield
    prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))


def count_threads(folder):
    """Less the readers, which start when they are first needed, and then stay."""
    names = []
    for thread in (folder / "task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            names.append((thread / "comm").read_text().strip())
    readers = names.count("strata-reader")
    assert readers <= MOST_READERS
    return len(names) - readers


def usage(server):
    folder = Path(f"/proc/{server.process.pid}")
    kibibytes = int(re.search(r"RssAnon:\s*(\d+)", (folder / "status").read_text())[1])
    return kibibytes << 10, count_threads(folder), len(list((folder / "fd").iterdir()))


def leave(server, path, body, rng):
    """At some point from the first header to the middle of the reply, politely or with a reset."""
    data = json.dumps(body | {"max_tokens": 200}).encode()
    request = f"POST {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", rng.randrange(2), 0))
        whole = rng.random() < 0.75
        client.sendall(request if whole else request[: rng.randrange(len(request))])
        if whole and body["stream"]:
            with client.makefile("rb") as reply:
                reply.read(rng.randrange(1, 2000))


def send_nonsense(server, path, body, rng):
    text = json.dumps(body).encode()
    bodies = [
        text[: rng.randrange(len(text))],
        text.replace(b"max_tokens", b"max_\xff\xfe"),
        rng.randbytes(300),
        b"[" * 1000,
        body | {"temperature": "warm"},
        body | dict.fromkeys(["messages", "input", "prompt"], [{"role": 7}]),
        traffic.body(path, ["\1" * CONTEXT * 2], "plain"),
    ]
    answer = traffic.ask(server, path, rng.choice(bodies))
    assert answer.status == 400 and answer.error


@pytest.mark.full
def test_answers_stay_right_and_resources_flat(strata, models, tmp_path, small_pages):
    model = traffic.write_model(tmp_path, models)
    beginnings = {tuple(turns[:count]) for turns in CONVERSATIONS for count in range(1, len(turns) + 1)}
    cases = itertools.product(traffic.BODIES, sorted(beginnings), traffic.KINDS, (False, True))
    requests = [(case[0], traffic.body(*case)) for case in cases]
    # With --exact, where a cached prompt is resumed changes the logits too little to change a token.
    options = ("--ctx", CONTEXT, "--exact", "--threads", 2, "--quiet")
    with serve(strata, model, *options, "--batch", 1, "--spec", 1) as server:
        alone = [traffic.ask(server, path, body | {"cache_prompt": False}) for path, body in requests]
    assert not any(answer.error for answer in alone)
    assert len({str(answer) for answer in alone}) > 0.9 * len(alone)

    def act(seed):
        rng = random.Random(seed)
        chosen, manner = rng.randrange(len(requests)), rng.random()
        if manner < 0.8:
            assert traffic.ask(server, *requests[chosen]) == alone[chosen], requests[chosen]
        else:
            (leave if manner < 0.9 else send_nonsense)(server, *requests[chosen], rng)

    # Both tiers of the cache are small enough to be full after the first round.
    cache = ("--cache-ram", "4M", "--cache-dir", tmp_path / "cache", "--cache-disk", "8M")
    with serve(strata, model, *options, "--batch", 4, *cache) as server, ThreadPoolExecutor(CLIENTS) as clients:
        _, *idle = usage(server)
        memory = []
        for first in range(0, ROUNDS * REQUESTS_IN_A_ROUND, REQUESTS_IN_A_ROUND):
            list(clients.map(act, range(first, first + REQUESTS_IN_A_ROUND)))
            wait_until(lambda: list(usage(server)[1:]) == idle)
            time.sleep(IDLE_SECONDS)
            memory.append(usage(server)[0])
        print(memory, idle)
        wait_until(lambda: usage(server)[0] - memory[1] < MOST_GROWTH)  # an idle server gives memory back
        assert not any(server.metric(f"requests_{name}") for name in ("failed_total", "running", "waiting"))
        assert all(server.metric(f"{name}_total") > 0 for name in ("cached_tokens", "requests_cancelled", "drafts"))
