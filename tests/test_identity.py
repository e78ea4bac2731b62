"""State is used only with the weights that made it: on disk, on another PC, and while a file changes."""

import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from remote_lab import ask, health, request, turn
from runner import id_text
from serving import serve, wait_until
from variants import Variant

MIB = 1 << 20


@pytest.fixture
def twins(models, tmp_path):
    """Two files of one size, which differ in one expert."""
    model = models("qwen35moe")
    return [
        Variant(model).retrain(experts).write(tmp_path / name / "m.gguf") for name, experts in (("a", []), ("b", [1]))
    ]


@pytest.fixture
def prompt(twins):
    return turn(twins[0], 1, 200) + turn(twins[0], 0, 3)


def overwrite(path, source, keep_time=False):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(source.read_bytes())
    if keep_time:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def answer_of(strata, model, prompt, *options):
    with serve(strata, model, *options) as server:
        return ask(server, prompt)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_fine_tune_prefills_the_prompt_itself(strata, twins, prompt, tmp_path, in_place):
    base, tuned = twins
    folder = ("--cache-dir", tmp_path / "cache")
    of_base, of_tuned = answer_of(strata, base, prompt, *folder), answer_of(strata, tuned, prompt)
    assert of_base != of_tuned
    assert answer_of(strata, base, prompt, *folder) == (of_base[0], len(prompt) - 2)
    if in_place:
        overwrite(base.path, tuned.path, keep_time=True)
    assert answer_of(strata, base if in_place else tuned, prompt, *folder) == of_tuned


def bytes_read(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[1])


def test_a_file_is_read_once_and_after_the_first_reply(strata, cpu, twins, prompt, tmp_path):
    """What follows the tensors counts too, and as a hole takes no room."""
    model, size = twins[0], 4096 * MIB
    os.truncate(model.path, size)
    folder = tmp_path / "cache"
    with serve(strata, model, "--cache-dir", folder) as server:
        text, _ = ask(server, prompt, 1)
        assert bytes_read(server.process) < size
    with serve(strata, model, "--cache-dir", folder) as server:
        assert ask(server, prompt, 1) == (text, len(prompt) - 2)
        assert bytes_read(server.process) < 64 * MIB


def test_a_file_that_is_overwritten_in_use_leaves_nothing_behind(strata, twins, prompt, tmp_path):
    base, tuned = twins
    original, folder = shutil.copyfile(base.path, tmp_path / "original"), tmp_path / "cache"
    longer = prompt + turn(base, 2, 50)
    right = answer_of(strata, base, longer)[0]
    with serve(strata, base, "--cache-dir", folder) as server:
        ask(server, prompt)
        overwrite(base.path, tuned.path)
        assert f"{base.path} changed while it was in use" in server.ask(request(longer, 4), 503)["error"]["message"]
        overwrite(base.path, original)
        assert ask(server, longer)[0] == right
    assert answer_of(strata, base, longer, "--cache-dir", folder) == (right, len(longer) - 1)


def test_a_write_that_hides_its_time_is_noticed(strata, twins, prompt):
    base, tuned = twins
    with serve(strata, base) as server:
        ask(server, prompt)
        overwrite(base.path, tuned.path, keep_time=True)
        assert "changed while it was in use; start again" in health(server)


def test_a_new_name_mode_or_time_changes_nothing(strata, twins, prompt):
    base, tuned = twins
    with serve(strata, base) as server:
        text, _ = ask(server, prompt)
        for change in (base.path.touch, lambda: base.path.chmod(0o400), lambda: tuned.path.replace(base.path)):
            change()
            assert ask(server, prompt) == (text, len(prompt) - 2)


def test_a_reply_ends_when_its_file_is_overwritten(strata, twins, prompt):
    base, tuned = twins
    with serve(strata, base) as server, server.send(request(prompt, 3800, stream=True)) as connection:
        response = connection.getresponse()
        response.readline()
        server.process.send_signal(signal.SIGSTOP)
        overwrite(base.path, tuned.path)
        server.process.send_signal(signal.SIGCONT)
        assert b"changed while it was in use" in response.read()


def test_a_stage_with_a_fine_tune_is_refused(lab, cpu, twins):
    address = lab.free_address()
    coordinator = lab.start(lab.coordinator(cpu, (address, "0,1")), twins[0])
    stage = lab.stage(cpu, twins[1], address, "0,1")
    assert stage.status() == 1
    assert "the model is m.gguf" in stage.log
    coordinator.await_line("refused a caller")


@pytest.mark.parametrize("how", ["renamed", "overwritten"])
def test_a_stage_notices_another_model_under_its_name(lab, cpu, twins, prompt, tmp_path, how):
    base, tuned = twins
    address = lab.free_address()
    copy = replace(base, path=shutil.copyfile(base.path, tmp_path / "m.gguf"))
    stage = lab.stage(cpu, copy, address, "0,1")
    remote = lab.coordinator(cpu, (address, "0,1"))
    remote("run", base, "--tokens=-", "-n", 1, "--ctx", 256, stdin=id_text(prompt))
    if how == "renamed":
        tuned.path.replace(copy.path)
    else:
        overwrite(copy.path, tuned.path)
    coordinator = lab.start(remote, base, "--ctx", 512 if how == "renamed" else 256)
    assert stage.status() == 1
    assert "start" in stage.log.splitlines()[-1] and str(copy.path) in stage.log.splitlines()[-1]
    wait_until(lambda: "is away" in coordinator.log)
    assert "is ready" not in coordinator.log
