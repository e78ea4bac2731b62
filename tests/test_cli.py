"""The commands as a user meets them: arguments, files, output and exit status."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pexpect
import pytest
import scripted
from runner import id_text
from scripted import CHAIN_FIRST, END, REPLY, chain_text
from serving import TIMEOUT_SECONDS

DOCS = Path(__file__).resolve().parent.parent / "docs"


def start(strata, *arguments, **streams):
    return subprocess.Popen([str(word) for word in (strata.path, *arguments)], env=strata.environment(), **streams)


def test_reference_page_is_current(strata):
    assert (DOCS / "options.md").read_text() == strata("reference").stdout, "run: strata reference > docs/options.md"


def test_every_command_has_help(strata):
    commands = re.findall(r"^  (\w+)  ", strata("--help").stdout, re.MULTILINE)
    assert {"run", "serve", "logits", "tokenize", "plan", "bench"} <= set(commands)
    for command in commands:
        text = strata(command, "--help").stdout
        assert f"Usage: strata {command} " in text
        assert max(map(len, text.splitlines())) <= 100
    assert strata("--serve", "-h").stdout == strata("help", "serve").stdout
    assert re.fullmatch(r"strata \d+\.\d+\.\d+\n", strata("--version").stdout)


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        ("", "a command is needed"),
        ("rnu", "did you mean 'run'?"),
        ("run -p x", "--model MODEL is required"),
        ("tokenize -m x.gguf", "exactly one of"),
        ("run -m x.gguf -p x --tokens t", "leave out -p"),
        ("run -m x.gguf -p x --raw --system s", "--system needs the chat template"),
        ("run -m x.gguf -p two words", "unexpected argument 'words'"),
        ("plan -m x.gguf --vrma 1G", "did you mean --vram?"),
        ("logits -m x.gguf --tokens t", "--out FILE is required"),
        ("bench -m x.gguf --prompts 64,", "--prompts must be"),
    ],
)
def test_wrong_calls(strata, call, phrase):
    result = strata(*call.split(), status=2)
    assert phrase in result.stderr
    assert result.stderr.count("\n") == 1
    assert result.stdout == ""


def test_malformed_variable(strata):
    assert "STRATA_CPU_TIER" in strata("plan", "-m", "x.gguf", env={"STRATA_CPU_TIER": "mmx"}, status=2).stderr


def test_missing_model(strata):
    assert "folder/absent.gguf" in strata("run", "-m", "folder/absent.gguf", "-p", "x", status=1).stderr


def test_tokenize_round_trip(strata, parrot, tmp_path):
    text = "<|im_start|>中\r\n!"
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf" + text.encode())
    ids = strata("tokenize", "-m", parrot.path, "--file", tmp_path / "text").stdout
    assert ids == id_text([END - 1, *"中\r\n!".encode()]) + "\n"
    assert strata("tokenize", "-m", parrot.path, "--tokens", "-", stdin=ids).stdout == text.replace("\r", "")
    assert str(END - 1) not in strata("tokenize", "-m", parrot.path, "-p", text, "--no-special").stdout.split()


def test_tokenize_adds_bos_unless_told(strata, tmp_path):
    model = scripted.write(tmp_path, {"tokenizer.ggml.add_bos_token": True})
    assert strata("tokenize", "-m", model.path, "-p", "!").stdout == f"{END - 2} 33\n"
    assert strata("tokenize", "-m", model.path, "-p", "!", "--no-bos").stdout == "33\n"


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ((), REPLY),
        (("-n", 6), "Hi, \ufffd"),
        (("--stop", "中😀", "--stop", "?"), "Hi, "),
        (("--stop", "!?"), REPLY),
        (("--ignore-eos", "-n", len(REPLY.encode()) + 4), REPLY + "z\ufffdy"),
        (("--print-ids",), id_text([*REPLY.encode(), END])),
    ],
)
def test_run_writes_the_reply(cpu, parrot, options, text):
    assert cpu("run", parrot, "-p", "hello", *options).stdout == text + "\n"


def test_run_applies_the_template(cpu, strata, parrot):
    def tokens_prefilled(*options):
        return int(re.search(r"prompt: (\d+) tokens", cpu("run", parrot, "-p", "U", "-n", 1, *options).stderr)[1])

    def length(text):
        return len(strata("tokenize", "-m", parrot.path, "-p", text).stdout.split())

    turn = "<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n"
    assert tokens_prefilled() == length(turn)
    assert tokens_prefilled("--system", "S") == length("<|im_start|>system\nS<|im_end|>\n" + turn)
    assert tokens_prefilled("--raw") == 1


def test_run_reports_speed_unless_quiet(cpu, parrot):
    report = cpu("run", parrot, "-p", "x", "-n", 3).stderr.splitlines()[-1]
    assert re.fullmatch(r"strata: prompt: \d+ tokens, [\d.]+ tok/s; reply: 3 tokens, decode [\d.]+ tok/s", report)
    assert cpu("run", parrot, "-p", "x", "--quiet").stderr == ""


@pytest.mark.parametrize(("slots", "rate"), [(0, "0.0%"), ("auto", "100.0%")])
def test_hit_rate_is_reported(gpu, models, slots, rate):
    model, options = models("granitemoe"), ("-n", 2, "--ctx", 64, "--expert-cache", slots)
    assert f"expert hit rate {rate}" in gpu("run", model, "--tokens", "-", "--ignore-eos", *options, stdin="1").stderr
    assert gpu("bench", model, "--prompts", 1, "--rounds", 1, *options).stdout.split()[-1] == rate


def test_run_uses_the_whole_context(cpu, parrot):
    options = ("--tokens", "-", "--ctx", 20, "--prefill", 8)
    result = cpu("run", parrot, *options, stdin=id_text([CHAIN_FIRST] * 17))
    assert result.stdout == chain_text(CHAIN_FIRST, 3) + "\n"
    assert "raise --ctx" in result.stderr
    assert cpu("run", parrot, *options, stdin=id_text([CHAIN_FIRST] * 20)).stdout == chain_text(CHAIN_FIRST, 1) + "\n"
    refusal = cpu("run", parrot, *options, stdin="1 " * 21, status=2).stderr
    assert re.fullmatch(r"strata: error: .*21 tokens.* 20\b.*\n", refusal)


def test_run_without_a_tokenizer(cpu, tmp_path):
    model = scripted.write(tmp_path, {"tokenizer.ggml.model": "unigram"})
    assert cpu("run", model, "--tokens", "-", stdin="10").stdout == id_text([*REPLY.encode(), END]) + "\n"
    assert "unigram" in cpu("run", model, "-p", "x", status=1).stderr


def test_sampling_defaults_come_from_the_model(cpu, parrot, tmp_path):
    def reply(model, *options):
        return cpu("run", model, "-p", "x", "-n", 8, "--print-ids", *options).stdout

    hot = scripted.write(tmp_path, {"general.sampling.temp": 100.0, "general.sampling.top_k": 1000})
    sampled = reply(hot, "--seed", 1)
    assert sampled == reply(parrot, "--seed", 1, "--temp", 100, "--top-k", 1000)
    assert len({sampled, reply(hot, "--seed", 2), reply(hot), reply(hot)}) == 4
    assert reply(hot, "--temp", 0) == id_text(REPLY.encode()[:8]) + "\n"


def test_token_files_from_any_editor(cpu, parrot, tmp_path):
    (tmp_path / "ids").write_bytes(b"\xef\xbb\xbf5\r\n\t6 2000")
    assert cpu("run", parrot, "--tokens", tmp_path / "ids", "-n", 2).stdout == chain_text(2000, 2) + "\n"


@pytest.mark.parametrize(
    ("ids", "phrase"),
    [("1 2,3", "item 2, '2,3'"), ("-1", "'-1'"), ("4294967297", "4294967297"), ("7 66560", "66560"), (" ", "empty")],
)
def test_bad_token_files(cpu, parrot, ids, phrase):
    assert phrase in cpu("run", parrot, "--tokens", "-", stdin=ids, status=2).stderr


def test_interrupt_ends_the_reply(strata, parrot):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start(strata, "run", "-m", parrot.path, "--devices", "cpu", "--tokens", "-", **pipes) as process:
        process.stdin.write(b"2000")
        process.stdin.close()
        assert process.stdout.read(6) == b" w2001"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().endswith(b"\n")
        assert b"tok/s" in process.stderr.read()
    assert process.returncode == 130


def test_ctrl_c_ends_a_shells_loop_too(strata, parrot, tmp_path):
    (tmp_path / "ids").write_text("2000")
    call = shlex.join(map(str, (strata.path, "run", "-m", parrot.path, "--devices=cpu", "--tokens", tmp_path / "ids")))
    with pexpect.spawn("bash", ["-c", f"{call}; echo went on"], timeout=TIMEOUT_SECONDS) as terminal:
        terminal.expect_exact("w2001")
        terminal.sendintr()
        shown = terminal.read()
    assert b"tok/s" in shown and b"went on" not in shown
    assert terminal.signalstatus == signal.SIGINT


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("call", ["run --tokens", "logits --out - --tokens", "tokenize --file", "serve --api-key-file"])
def test_a_signal_before_the_work_is_done_is_no_success(strata, parrot, tmp_path, call, number):
    os.mkfifo(tmp_path / "pipe")
    with start(strata, *call.split(), tmp_path / "pipe", "-m", parrot.path) as process, open(tmp_path / "pipe", "w"):
        process.send_signal(number)
        assert process.wait(TIMEOUT_SECONDS) == -number


@pytest.mark.parametrize("call", ["run -p x --devices cpu", "tokenize -p x", "plan --devices cpu"])
def test_a_full_disk_is_a_failure(strata, parrot, call):
    with open("/dev/full", "w") as full:
        process = start(strata, *call.split(), "-m", parrot.path, stdout=full, stderr=subprocess.PIPE)
    assert b"cannot write to standard output" in process.communicate()[1]
    assert process.returncode == 1


def test_logits_checks_its_files_first(cpu, parrot, tmp_path):
    absent = scripted.ScriptedModel(tmp_path / "absent.gguf")
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_bytes(bytes(10**6))

    def logits(model, out, status, ids="1"):
        return cpu("logits", model, "--tokens", "-", "--out", out, stdin=ids, status=status).stderr

    assert "empty" in logits(absent, new, 2, ids="")
    assert "cannot write" in logits(absent, tmp_path / "folder" / "out", 1)
    assert "cannot write /dev/full" in logits(parrot, "/dev/full", 1)
    assert "absent.gguf" in logits(absent, new, 1)
    assert "absent.gguf" in logits(absent, old, 1)
    assert not new.exists()
    assert old.stat().st_size == 10**6
    logits(parrot, old, 0)
    assert old.stat().st_size == 4 * scripted.VOCABULARY


def test_logits_steps_are_cut_to_the_chunk(cpu, models):
    model = models("granitemoe")
    cut = cpu.logits(model, model.tokens, "--step", 40, "--prefill", 16)
    assert np.array_equal(cut, cpu.logits(model, model.tokens, "--step", 16))


def test_sublayers_are_ordered_by_token(cpu, models, tmp_path):
    model = models("granitemoe")

    def sublayers(step):
        cpu.logits(model, model.tokens[:11], "--step", step, "--sublayers", tmp_path / "out")
        return np.fromfile(tmp_path / "out", "<f4").reshape(11, 4, 128)

    assert np.array_equal(sublayers(1), sublayers(4))
    assert len({row.tobytes() for row in sublayers(4).reshape(-1, 128)}) == 44


def test_logits_and_sublayers_cannot_share_a_file(cpu, parrot, tmp_path):
    both = tmp_path / "both"
    result = cpu("logits", parrot, "--tokens", "-", "--out", both, "--sublayers", both, stdin="5 6", status=2)
    assert f"--out and --sublayers both name {both}" in result.stderr and not both.exists()


def test_no_result_overwrites_an_input(strata, tmp_path):
    model, tokens, config = scripted.write(tmp_path).path, tmp_path / "tokens", tmp_path / "config.json"
    tokens.write_text("5 6")
    config.write_text("{}")
    (tmp_path / "link").symlink_to(model)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    logits = ("logits", "-m", model, "--devices=cpu", "--tokens", tokens)
    for call, phrase in [
        ((*logits, "--out", model), "overwrite the model"),
        ((*logits, "--out", "-", "--sublayers", tmp_path / "link"), "overwrite the model"),
        ((*logits, "--out", f"{tmp_path}/./tokens"), "overwrite the tokens"),
        ((*logits, "--out", tmp_path / "new", "--sublayers", f"{tmp_path}/./new"), "both name"),
        (("convert", f"{tmp_path}/", "--out", config), "a file of the checkpoint"),
    ]:
        assert phrase in strata(*call, status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_bench_prints_a_row_for_each_length(cpu, parrot):
    table = cpu("bench", parrot, "--prompts", "3,40", "-n", 4, "--rounds", 2).stdout
    rows = np.array([line.split() for line in table.splitlines()[-2:]], float)
    assert rows[:, 0].tolist() == [3, 40]
    assert np.isfinite(rows).all()
    assert (rows[:, 2:] > 0).all()
