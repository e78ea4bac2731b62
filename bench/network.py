"""A cable of a chosen speed between a coordinator and a remote stage on this machine, for link.py and the tests."""

import contextlib
import ctypes
import os
import socket
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

CLONE_NEWNET = 0x40000000
BURST_BYTES = 64 << 10


def reserve_port() -> socket.socket:
    """While it is open the system gives the port to nobody, but a coordinator that names it may listen there."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Relay:
    """Forwards TCP connections on localhost at a limited rate in each direction. It needs no privileges."""

    def __init__(self, bits_per_second: float) -> None:
        self.rate = bits_per_second / 8
        self.holder, self.listener = reserve_port(), socket.create_server(("127.0.0.1", 0))
        self.coordinator_address = "{}:{}".format(*self.holder.getsockname())
        self.dialled_address = "{}:{}".format(*self.listener.getsockname())
        self.forwarded = 0
        self.whole = threading.Event()
        self.whole.set()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.connect, args=(self.listener.accept()[0],), daemon=True).start()

    def connect(self, stage: socket.socket) -> None:
        with stage, contextlib.suppress(OSError), socket.create_connection(self.holder.getsockname()) as coordinator:
            back = threading.Thread(target=self.forward, args=(coordinator, stage), daemon=True)
            back.start()
            self.forward(stage, coordinator)
            back.join()

    def forward(self, source: socket.socket, destination: socket.socket) -> None:
        """A token bucket of BURST_BYTES, as tc's."""
        buffer, due = memoryview(bytearray(BURST_BYTES)), 0.0
        with contextlib.suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while count := source.recv_into(buffer):
                self.whole.wait()
                now = time.monotonic()
                due = max(due, now - BURST_BYTES / self.rate) + count / self.rate
                if due > now:
                    time.sleep(due - now)
                destination.sendall(buffer[:count])
                self.forwarded += count
        with contextlib.suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def side(self, name: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def carried_bytes(self) -> int:
        return self.forwarded

    def cut(self) -> None:
        self.whole.clear()

    def mend(self) -> None:
        self.whole.set()

    def close(self) -> None:
        self.mend()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.holder.close()


class NoNamespacesError(Exception):
    pass


def enter_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns failed")


class Namespaces:
    """Two new network namespaces, joined by a veth pair that tc paces. It needs root."""

    coordinator_address = dialled_address = "10.0.0.1:7000"

    def __init__(self, bits_per_second: float) -> None:
        self.names = {side: f"strata-{side}-{uuid.uuid4().hex[:8]}" for side in ("coordinator", "stage")}
        coordinator, stage = self.names.values()
        pacing = f"tbf rate {bits_per_second:.0f}bit burst {BURST_BYTES} latency 100ms"
        try:
            self.run(f"ip netns add {coordinator}", f"ip netns add {stage}")
            self.run(f"ip -n {coordinator} link add name cable type veth peer name cable netns {stage}")
            for host, name in enumerate(self.names.values(), 1):
                self.run(f"ip -n {name} address add 10.0.0.{host}/24 dev cable", f"ip -n {name} link set dev lo up")
                self.run(f"ip -n {name} link set dev cable up", f"tc -n {name} qdisc add dev cable root {pacing}")
        except (OSError, subprocess.CalledProcessError) as error:
            self.close()
            reason = getattr(error, "stderr", None) or error
            raise NoNamespacesError(f"this machine allows no paced network namespaces: {reason}".strip()) from None

    @staticmethod
    def run(*commands: str) -> None:
        for command in commands:
            subprocess.run(command.split(), check=True, capture_output=True, text=True)

    @contextlib.contextmanager
    def side(self, name: str) -> Iterator[None]:
        """The sockets, threads and processes that this thread makes meanwhile lie on that side."""
        with open("/proc/thread-self/ns/net", "rb") as before, open(f"/run/netns/{self.names[name]}", "rb") as inside:
            enter_namespace(inside.fileno())
            try:
                yield
            finally:
                enter_namespace(before.fileno())

    def carried_bytes(self) -> int:
        with self.side("coordinator"):
            fields = Path("/proc/thread-self/net/dev").read_text(encoding="ascii").split("cable:")[1].split()
        return int(fields[0]) + int(fields[8])

    def cut(self) -> None:
        self.run(f"ip -n {self.names['stage']} link set dev cable down")

    def mend(self) -> None:
        self.run(f"ip -n {self.names['stage']} link set dev cable up")

    def close(self) -> None:
        for name in self.names.values():
            if os.path.exists(f"/run/netns/{name}"):
                self.run(f"ip netns delete {name}")
