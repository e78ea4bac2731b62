"""What `strata run` makes of its standard input."""

import json
import os
import re
import shlex
import socket
import subprocess

import pytest
import scripted
from serving import TIMEOUT_SECONDS

RECITAL = "{{ raise_exception('<<' + messages[0].content | tojson + '>>') }}"


@pytest.fixture(scope="module")
def run(strata, tmp_path_factory):
    """The command, with a model that fails with the message that it was given."""
    model = scripted.write(tmp_path_factory.mktemp("reciter"), {"tokenizer.chat_template": RECITAL})
    return [str(strata.path), "run", "-m", str(model.path), "--devices=cpu"]


def messages(errors):
    return [json.loads(found) for found in re.findall("<<(.*)>>", errors)]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo TEXT | $run -p QUESTION", ["TEXT\n\nQUESTION"]),
        ("echo TEXT | $run", ["TEXT"]),
        ("echo TEXT | $run --file - -p QUESTION", ["TEXT\n\nQUESTION"]),
        ("echo | $run -p ' QUESTION'", [" QUESTION"]),
        ("$run -p QUESTION < lines", ["one\ntwo\n\nQUESTION"]),
        ("$run -p QUESTION --file lines", ["one\ntwo\n\nQUESTION"]),
        ("$run -p QUESTION <&-", ["QUESTION"]),
        ("echo lines | (echo next; cat) | { read; $run --file lines; }", ["one\ntwo"]),
        ('while read -r line; do $run -p "${line: -4:3}"; done < lines', ["one", "two"]),
    ],
)
def test_a_shell_gives_text_and_a_question(run, tmp_path, script, expected):
    (tmp_path / "lines").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    command = ["bash", "-c", script.replace("$run", shlex.join(run))]
    assert (
        messages(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr) == expected
    )


def test_a_raw_prompt_is_joined_as_it_is(cpu, parrot):
    assert "prompt: 5 tokens" in cpu("run", parrot, "--raw", "-p", "??", "-n", 1, stdin="??\n").stderr


def test_a_slow_pipeline_is_awaited(run):
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer,
        subprocess.Popen([*run, "-p", "QUESTION"], stdin=writer.stdout, stderr=subprocess.PIPE, text=True) as reader,
    ):
        notice = reader.stderr.readline()
        writer.stdin.write(b"TEXT")
        writer.stdin.close()
        assert "waiting for standard input" in notice
        assert messages(reader.stderr.read()) == ["TEXT\n\nQUESTION"]


@pytest.mark.parametrize("connect", [os.pipe, lambda: [end.detach() for end in socket.socketpair()]])
def test_an_open_input_that_nobody_writes_to_is_left_out(run, connect):
    ends = connect()
    errors = subprocess.run(
        [*run, "-p", "QUESTION"], stdin=ends[0], capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    ).stderr
    for end in ends:
        os.close(end)
    assert "--file -" in errors and messages(errors) == ["QUESTION"]


def test_empty_input_is_no_prompt(cpu, parrot):
    assert "give -p TEXT" in cpu("run", parrot, stdin=" \n", status=2).stderr
