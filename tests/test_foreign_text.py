"""Text from a request, a model or a file's name stays text in the log, on a terminal and in a printed command."""

import os
import subprocess

import pexpect
import pytest
import scripted
import talker
from serving import TIMEOUT_SECONDS

FORGERY = "a\nstrata: b\x1b[2J\x9b\r\x7f\u2028\u202e中"
ESCAPED = r"a\nstrata: b\x1b[2J\xc2\x9b\x0d\x7f\xe2\x80\xa8\xe2\x80\xae中"
ANSWER, SHOWN = "Plain\x1b]0;title\x07\x9b2J\x08\x7f\rtext\n\t中", "Plain]0;title2Jtext\r\n\t中"


def on_a_terminal(strata, *arguments):
    words = list(map(str, arguments))
    with pexpect.spawn(str(strata.path), words, env=strata.environment(), timeout=TIMEOUT_SECONDS) as terminal:
        return terminal.read().decode()


def test_an_error_is_one_line_whatever_the_file_is_called(strata):
    error = strata("plan", "-m", FORGERY + os.fsdecode(b"\x9b"), status=1).stderr
    assert rf"{ESCAPED}\x9b" in error and error.count("\n") == 1


def test_a_warning_is_one_line_whatever_the_metadata_holds(cpu, tmp_path):
    model = scripted.write(tmp_path, {"tokenizer.ggml.model": "a\nstrata: b\x1b[2J"})
    (warning,) = cpu("run", model, "--tokens", "-", "--quiet", stdin="10").stderr.splitlines()
    assert "strata: b" in warning and warning.isprintable()


def test_a_reply_cannot_steer_a_terminal_and_is_exact_on_a_pipe(strata, tmp_path):
    model = talker.write(tmp_path, ANSWER)
    ids = strata("run", "-m", model.path, "--devices=cpu", "-p", "tell", "--print-ids").stdout
    (tmp_path / "ids").write_text(ids)
    for call in (("run", "--devices=cpu", "--quiet", "-p", "tell"), ("tokenize", "--tokens", tmp_path / "ids")):
        assert SHOWN in on_a_terminal(strata, *call, "-m", model.path)
        piped = subprocess.check_output([strata.path, *call, "-m", model.path], stdin=subprocess.DEVNULL)
        assert ANSWER.encode() in piped


def test_a_plan_cannot_steer_a_terminal(strata, parrot, tmp_path):
    (path := tmp_path / "a\x1b[2J.gguf").symlink_to(parrot.path)
    assert "/a[2J.gguf" in on_a_terminal(strata, "plan", "--devices=cpu", "-m", path)


@pytest.mark.parametrize("name", ["my model (1)", "it's $HOME `id` \\ *", "~a\n'\\n\x1b中\udcff", "long" * 50])
def test_a_shell_reads_the_printed_stage_command(cpu, models, lab, tmp_path, name):
    model, key = scripted.ScriptedModel(tmp_path / f"{name}.gguf"), tmp_path / f"{name}.key"
    model.path.symlink_to(models("granitemoe").path)
    coordinator = lab.start(cpu, model, "--remote-stage=127.0.0.1:0", "--remote-layers=0,1", "--stage-key", key)
    command = coordinator.await_line(r"  (strata serve -m .*)\n")[1]
    output = subprocess.check_output(["bash", "-c", r"strata() { printf '%s\0' " + f'"$@"; }}; {command}'])
    words = os.fsdecode(output).split("\0")
    assert (words[:3], words[5:]) == (
        ["serve", "-m", model.path.name],
        ["--stage-layers", "0,1", "--stage-key", key.name, ""],
    )
