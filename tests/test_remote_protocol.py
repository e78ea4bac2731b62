"""The protocol between a coordinator and a stage, spoken by a mock of the other side that gets it wrong."""

import hashlib
import struct

import pytest
import zmq
from zmq.utils import z85

HELLO, WELCOME, PULSE, READY, DATA, HANG_UP = range(1, 7)
RUN, COMMIT, TRUNCATE, SAVE, HOLDS, RESTORE, CPU_SHARE, ECHO, REPORT = range(1, 10)
HEADER = struct.Struct("<4sIIIQ")
SHARED_SETTINGS = struct.Struct("<8s3i16x3i")
VERSION, CONTEXT, CHUNK = 7, 64, 32


@pytest.fixture
def sockets():
    context = zmq.Context()
    context.rcvtimeo = 60_000
    yield context.socket
    context.destroy(linger=0)


def rpc(kind, *segments, count=None, prefill=0, tentative=0, upcoming=0, snapshots=(), snapshot_count=None, share=0.0):
    """A segment is a sequence, a position and a number of rows."""
    numbers = [number for segment in (*segments, *[(0, 0, 0)] * (16 - len(segments))) for number in segment]
    numbers += [prefill, tentative, upcoming, len(snapshots) if snapshot_count is None else snapshot_count]
    numbers += [*snapshots, *[0] * (8 - len(snapshots))]
    return struct.pack("<Ii60if", kind, len(segments) if count is None else count, *numbers, share)


class MockCoordinator:
    def __init__(self, socket, address):
        self.socket, self.peer, self.session, self.serial = socket, None, None, 0
        socket.bind(f"tcp://{address}")

    def receive(self, wanted):
        """The body of the next packet of this kind."""
        while True:
            peer, packet = self.socket.recv_multipart()
            _, _, kind, _, session = HEADER.unpack_from(packet)
            if kind == wanted == HELLO and session != self.session:
                self.peer, self.session, self.serial = peer, session, 0
            elif kind != wanted or kind == HELLO or session != self.session:
                continue
            return packet[HEADER.size :]

    def send(self, kind, body, version=VERSION):
        self.socket.send_multipart([self.peer, HEADER.pack(b"SLNK", version, kind, self.serial, self.session) + body])
        self.serial += kind != WELCOME

    def welcome(self, chunk=CHUNK, sequences=2):
        greeting = self.receive(HELLO)[: -SHARED_SETTINGS.size]
        self.send(WELCOME, greeting + SHARED_SETTINGS.pack(b"f16", CONTEXT, sequences, 8, chunk, 1, 200_000))


@pytest.fixture
def mocked(lab, cpu, models, sockets):
    address = lab.free_address()
    coordinator = MockCoordinator(sockets(zmq.ROUTER), address)
    return coordinator, lab.stage(cpu, models("qwen35moe"), address, "0,1", "--stage-plain")


WRONG_CALLS = [
    (rpc(77), "call"),
    (rpc(RUN, count=17), "number of parts"),
    (rpc(RUN, count=-1), "number of parts"),
    (rpc(RUN), "number of rows"),
    (rpc(RUN, (2, 0, 1)), "sequence"),
    (rpc(RUN, (0, 0, 1), (0, 0, 1)), "sequence"),
    (rpc(RUN, (0, 5, 1)), "position"),
    (rpc(RUN, (0, 0, CHUNK + 1), prefill=1), "number of rows"),
    (rpc(RUN, (0, 0, 17)), "number of rows"),
    (rpc(RUN, (0, 0, 1), (1, 0, 1), prefill=1), "kind of step"),
    (rpc(RUN, (0, 0, 9), (1, 0, 8), tentative=1), "number of rows"),
    (rpc(RUN, (0, 0, 2**31 - 1)), "number of tokens"),
    (rpc(RUN, (0, 0, 9), prefill=1, upcoming=CONTEXT - 8), "number of upcoming tokens"),
    (rpc(RUN, (0, 0, 30), prefill=1, snapshots=[31]), "snapshot"),
    (rpc(RUN, (0, 0, 30), prefill=1, snapshots=[3, 3]), "snapshot"),
    (rpc(RUN, (0, 0, 5), snapshots=[3]), "snapshot"),
    (rpc(RUN, (0, 0, 30), prefill=1, snapshot_count=9), "snapshot"),
    (rpc(COMMIT, (0, 0, 1)), "number of rows to keep"),
    (rpc(TRUNCATE, (-1, 0, 0)), "sequence"),
    (rpc(HOLDS, (0, 0, 0)), "number of tokens"),
    (rpc(RESTORE, (0, 0, CONTEXT + 1)), "number of tokens"),
    (rpc(RESTORE, (0, 0, 2)) + bytes(8), "no checkpoint"),
    (rpc(CPU_SHARE, share=float("nan")), "CPU share"),
    (rpc(RUN, (0, 0, 1)) + struct.pack("<i", 10**6) + bytes(20_000), "outside the model's vocabulary"),
]


def test_a_stage_hangs_up_on_a_wrong_call_and_dials_again(mocked):
    coordinator, stage = mocked
    for wrong, reason in WRONG_CALLS:
        coordinator.welcome()
        coordinator.receive(READY)
        coordinator.send(DATA, wrong)
        assert reason in coordinator.receive(HANG_UP).decode()
    stage.stop_cleanly()


def test_a_lost_packet_ends_the_session(mocked):
    coordinator, _ = mocked
    coordinator.welcome()
    coordinator.receive(READY)
    coordinator.serial += 1
    coordinator.send(DATA, rpc(REPORT))
    assert coordinator.receive(HANG_UP) == b"the connection broke"


@pytest.mark.parametrize(
    ("settings", "reason"), [({"chunk": 2**30}, "chunks of"), ({"sequences": 33}, "batch must be")]
)
def test_a_stage_refuses_impossible_settings(mocked, settings, reason):
    coordinator, stage = mocked
    coordinator.welcome(**settings)
    assert stage.status() != 0
    assert reason in stage.log


def test_a_stage_stops_at_another_version(mocked):
    coordinator, stage = mocked
    coordinator.receive(HELLO)
    coordinator.send(WELCOME, b"", version=1)
    assert stage.status() == 1
    assert f"version is 1 on the coordinator and {VERSION} on the stage" in stage.log


def test_a_coordinator_admits_only_the_holder_of_the_secret_key(lab, cpu, models, sockets):
    """The public key is not enough. With the secret one, junk is ignored and another version is told ours."""
    address, key = lab.free_address(), lab.folder / "key"
    key.write_text("sixteen bytes or more\n")
    coordinator = lab.start(lab.coordinator(cpu, (address, "0,1")), models("qwen35moe"), "--stage-key", key)
    coordinator.await_line("waiting on port")
    secret = z85.encode(hashlib.sha256(b"sixteen bytes or more").digest())
    public = zmq.curve_public(secret)

    def call(own_public, own_secret):
        socket = sockets(zmq.DEALER)
        socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = public, own_public, own_secret
        refusals = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH)
        socket.connect(f"tcp://{address}")
        return socket, refusals

    _, refusals = call(*zmq.curve_keypair())
    assert refusals.recv_multipart()

    socket, _ = call(public, secret)
    for junk in (
        [b""],
        [b"SLNK"],
        [b"a", b"b"],
        *([HEADER.pack(b"SLNK", VERSION, kind, 0, 1)] for kind in (HELLO, DATA, 99)),
    ):
        socket.send_multipart(junk)
    socket.send(HEADER.pack(b"SLNK", 1, HELLO, 0, 1))
    assert HEADER.unpack(socket.recv())[:3] == (b"SLNK", VERSION, WELCOME)
    coordinator.await_line(f"version is {VERSION} on the coordinator and 1 on the stage")


def test_a_stage_takes_no_path_from_the_coordinator(lab, cpu, models, sockets, tmp_path):
    address, path = lab.free_address(), str(models("qwen3").path).encode()
    coordinator = MockCoordinator(sockets(zmq.ROUTER), address)
    lab.env |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    stage = lab.start(cpu, None, "--stage-server", address, "--stage-plain")
    coordinator.receive(HELLO)
    greeting = struct.pack("<16s128s24xQ256s", b"any digest", path, models("qwen3").path.stat().st_size, path)
    coordinator.send(WELCOME, greeting + bytes(SHARED_SETTINGS.size))
    assert stage.status() == 2 and "is not among this PC's downloads" in stage.log
