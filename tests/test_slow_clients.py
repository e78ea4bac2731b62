"""The server's two minutes of patience. tests/unit/test_peers.c has the mechanisms, with shorter times."""

import contextlib
import json
import select
import socket
import time

import pytest
from scripted import CONTEXT, REPLY, chain_text
from serving import serve

PATIENCE_SECONDS, BODY_STEP, LONG_REPLY = 120, 65536, 30_000


@pytest.mark.full
def test_stalled_clients_are_dropped_and_slow_ones_are_served(strata, parrot):
    with serve(strata, parrot, "--ctx", CONTEXT, "--batch=1", "--threads=1") as server, contextlib.ExitStack() as stack:

        def begin(text):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(text)
            return client

        def stream(**fields):
            body = {"prompt": [2000], "temperature": 0, "stream": True} | fields
            return stack.enter_context(server.send(body)).getresponse()

        def is_closed(client):
            return bool(select.select([client], [], [], 0)[0])

        slow_reader, stalled_reader = stream(max_tokens=LONG_REPLY), stream()
        queued = stack.enter_context(server.send({"prompt": "\n"}))
        padding, ending = 20 * BODY_STEP, b'{"prompt": "\\n"}'
        slow_writer = stack.enter_context(server.send(None, headers={"Content-Length": padding + len(ending)}))
        silent, start = begin(b""), b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
        drippers = [begin(start + b"X-Slow: "), begin(start + b"Content-Length: 9999\r\n\r\n")]

        received, deadline = b"", time.monotonic() + 4 * PATIENCE_SECONDS
        while not (server.metric("requests_cancelled_total") and all(map(is_closed, [silent, *drippers]))):
            assert time.monotonic() < deadline
            time.sleep(1)
            received += slow_reader.read(4096)
            slow_writer.send(b" " * 2048)
            padding -= 2048
            for client in drippers:
                with contextlib.suppress(ConnectionError):
                    client.send(b" ")

        with pytest.raises(ConnectionResetError):
            stalled_reader.read()
        slow_writer.send(b" " * padding + ending)
        assert [json.load(each.getresponse())["choices"][0]["text"] for each in (queued, slow_writer)] == [REPLY] * 2
        events = (received + slow_reader.read()).decode().split("data: ")[1:-1]
        assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == chain_text(2000, LONG_REPLY)
