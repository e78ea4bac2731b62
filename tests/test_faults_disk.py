"""The disk fills up, or the program is killed, at each step of writing a file in turn. Nothing stored is damaged."""

import itertools
import re
import resource
import signal
import subprocess

import checkpoints
import pytest
from faults import Fault, Injector
from mock_hub import REPOSITORY
from runner import id_text, long_input
from serving import TIMEOUT_SECONDS, read_events, serve
from test_pull import MODEL, hub, settings  # noqa: F401

FULL = "No space left on device"
OLD = b"what an earlier run wrote"


@pytest.fixture(params=[Fault.FULL_DISK, Fault.KILL], ids=["full", "killed"])
def fault(request):
    return request.param


@pytest.fixture
def injector(build_dir, tmp_path):
    return Injector(build_dir, tmp_path, depth=4)


@pytest.fixture
def folders(tmp_path):
    """A new name for each attempt."""
    return (tmp_path / str(number) for number in itertools.count())


def check_ending(result, fault):
    if result.returncode and fault == Fault.KILL:
        assert result.returncode == -signal.SIGKILL, result.stderr
    elif result.returncode:
        assert result.returncode == 1 and FULL in result.stderr.splitlines()[-1], result.stderr


def sweep_result_file(injector, fault, folders, write):
    """`write` takes the path and the keywords of a run."""
    (right := next(folders) / "out").parent.mkdir()
    write(right)

    def attempt():
        (folder := next(folders)).mkdir()
        (folder / "out").write_bytes(OLD)
        return folder, write(folder / "out", env=injector.env, status=None)

    def check(outcome):
        folder, result = outcome
        check_ending(result, fault)
        assert (folder / "out").read_bytes() == (OLD if result.returncode else right.read_bytes())
        assert fault == Fault.KILL or list(folder.iterdir()) == [folder / "out"]

    assert injector.sweep(fault, attempt, check) >= 4


def test_logits(cpu, models, injector, fault, folders):
    def write(path, **keywords):
        return cpu("logits", models("narrow"), "--tokens", "-", "--out", path, stdin="1 2 3", **keywords)

    sweep_result_file(injector, fault, folders, write)


@pytest.mark.full
def test_a_conversion(strata, injector, fault, folders):
    checkpoint = checkpoints.save(checkpoints.make_model("narrow"), next(folders))

    def write(path, **keywords):
        return strata("convert", checkpoint, "--out", path, **keywords)

    sweep_result_file(injector, fault, folders, write)


def test_a_download(strata, settings, injector, fault, folders):  # noqa: F811
    def attempt():
        home = settings | {"HF_HOME": str(next(folders))}
        return home, strata("pull", REPOSITORY, env=home | injector.env, status=None)

    def check(outcome):
        home, result = outcome
        check_ending(result, fault)
        for offline in ("1", ""):
            again = strata("pull", REPOSITORY, env=home | {"HF_HUB_OFFLINE": offline}, status=None if offline else 0)
            if again.returncode == 0:
                with open(again.stdout.strip(), "rb") as file:
                    assert file.read() == MODEL

    assert injector.sweep(fault, attempt, check) >= 8


def test_the_conversation_cache(cpu, models, injector, fault, folders):
    """A full disk costs only the cache. Whatever is left in it serves the next run, with no warning."""
    model = models("qwen4exp-odd")
    options = ("--tokens", "-", "-n", 4, "--temp", 0, "--print-ids", "--exact", "--ctx", 512)

    def run(*more, **keywords):
        return cpu("run", model, *options, *more, stdin=id_text(long_input(model, 140)), **keywords)

    right = run().stdout

    def attempt():
        (folder := next(folders)).mkdir()
        return folder, run("--cache-dir", folder, env=injector.env, status=None)

    def check(outcome):
        folder, result = outcome
        assert (result.returncode, result.stdout) == (0, right) or fault == Fault.KILL, result.stderr
        assert bool(re.search(f"warning: .*{FULL}", result.stderr)) == (injector.happened and fault == Fault.FULL_DISK)
        again = run("--cache-dir", folder)
        assert again.stdout == right and "warning" not in again.stderr, again.stderr
        assert "cached)" in run("--cache-dir", folder).stderr

    assert injector.sweep(fault, attempt, check) >= 4


def test_sigterm_during_a_reply_keeps_its_prompt_in_the_folder(strata, models, tmp_path):
    model = models("qwen4exp-odd")
    options = ("--exact", "--ctx", 4096, "--cache-dir", tmp_path)
    request = {"prompt": long_input(model, 140), "temperature": 0, "ignore_eos": True}
    with (
        serve(strata, model, *options) as server,
        server.send(request | {"max_tokens": 3900, "stream": True}) as reply,
    ):
        events = read_events(reply.getresponse())
        assert next(events)["choices"]
        server.process.terminate()
        assert "shutting down" in list(events)[-1]["error"]["message"]
        server.process.wait(TIMEOUT_SECONDS)
    with serve(strata, model, *options) as server:
        resumed, afresh = (server.ask(request | {"max_tokens": 4, "cache_prompt": use}) for use in (True, False))
    assert resumed["choices"] == afresh["choices"]
    assert resumed["timings"]["cache_n"] >= 128


def test_a_result_file_keeps_its_mode_and_its_links(cpu, parrot, tmp_path):
    file, link = tmp_path / "out", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to(file)
    cpu("logits", parrot, "--tokens", "-", "--out", file, stdin="1 2")
    two_rows = file.read_bytes()
    cpu("logits", parrot, "--tokens", "-", "--out", link, stdin="1 999999999", status=2)
    assert file.read_bytes() == two_rows
    cpu("logits", parrot, "--tokens", "-", "--out", link, stdin="1")
    assert (link.is_symlink(), file.stat().st_mode & 0o777, 2 * file.stat().st_size) == (True, 0o600, len(two_rows))


def test_a_limit_on_the_size_of_files_is_an_error_and_no_signal(strata, parrot, tmp_path):
    result = subprocess.run(
        [strata.path, "logits", "-m", parrot.path, "--devices", "cpu", "--tokens", "-", "--out", tmp_path / "out"],
        input="1",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert f"cannot write {tmp_path / 'out'}: File too large" in result.stderr
