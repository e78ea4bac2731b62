"""strata chat, on a pseudo-terminal and on a pipe."""

import contextlib
import os
import re
import stat

import pexpect
import pytest
import scripted
import talker
from scripted import CONTEXT, REPLY
from serving import TIMEOUT_SECONDS

ANSWER = "Plain\x1b[31m\x9b text"
UP, ALT_ENTER = "\x1b[A", "\x1b\r"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return talker.write(tmp_path_factory.mktemp("talker"), ANSWER)


class Terminal(pexpect.spawn):
    def await_prompt(self):
        """Returns what came before it."""
        self.expect_exact("\x1b[?2004h")
        shown = self.before
        self.expect_exact("> ")
        assert self.waitnoecho()
        return shown

    def enter(self, keys):
        self.send(keys + "\r")
        return self.await_prompt()

    def conversation(self):
        return talker.recited(self.enter("recite"))[0]


@pytest.fixture
def chat(strata, model, tmp_path):
    @contextlib.contextmanager
    def start(*options):
        arguments = [str(word) for word in ("chat", "-m", model.path, "--devices=cpu", "--ctx", CONTEXT, *options)]
        env = strata.environment({"TERM": "xterm", "LC_ALL": "C", "XDG_STATE_HOME": str(tmp_path)})
        with Terminal(str(strata.path), arguments, env=env, encoding="utf-8", timeout=TIMEOUT_SECONDS) as terminal:
            terminal.delaybeforesend = None
            terminal.greeting = terminal.await_prompt()
            yield terminal
            terminal.sendeof()
            assert "\x1b[?2004l" in terminal.read()
            assert terminal.wait() == 0

    return start


def exchanges(*messages):
    return [entry for message in messages for entry in (("user", message), ("assistant", REPLY))]


def test_reasoning_is_dimmed_and_the_answer_cannot_steer_the_terminal(chat):
    with chat() as terminal:
        stretches = [stretch.partition("\x1b[22m") for stretch in terminal.enter("tell").split("\x1b[2m")[1:]]
    assert "".join(dimmed for dimmed, _, _ in stretches[:-1]) == talker.REASONING
    assert "".join(normal for _, _, normal in stretches).strip() == "Plain[31m text"


def test_a_paste_is_one_message(chat):
    pasted = "def f():\n\treturn '中😀'\n\n/quit"
    with chat() as terminal:
        terminal.enter("Fix \x1b[200~" + pasted.replace("\n", "\r") + "\x1b[201~ please")
        terminal.enter("\x1b[200~cut\0 short?\x1b[201~")
        terminal.enter(f"one{ALT_ENTER}two")
        assert terminal.conversation() == exchanges(f"Fix {pasted} please", "cut short?", "one\ntwo")


def test_a_long_paste_is_whole(chat):
    def tokens_prefilled(lines):
        with chat() as terminal:
            return int(re.search(r"(\d+) read", terminal.enter("\x1b[200~" + "123456789\r" * lines + "0\x1b[201~"))[1])

    assert tokens_prefilled(300) - tokens_prefilled(0) == 3000


def test_ctrl_c_stops_a_reply_or_drops_a_line_and_the_chat_goes_on(chat):
    with chat() as terminal:
        for _ in range(2):
            terminal.send("ramble\r")
            terminal.expect_exact(f"w{talker.RAMBLE + 2}")
            terminal.sendintr()
            assert "stopped" in terminal.await_prompt()
            terminal.enter("/undo")
        terminal.send("never mind")
        terminal.expect_exact("mind")
        terminal.send("\x03")
        assert "Not sent" in terminal.await_prompt()
        terminal.enter("hello")
        assert terminal.conversation() == exchanges("hello")


def test_the_history_outlives_the_chat(chat, tmp_path):
    with chat() as terminal:
        terminal.enter(f"première{ALT_ENTER}ligne")
    with chat("--history=off") as terminal:
        terminal.enter("private")
    with chat() as terminal:
        terminal.enter(UP)
        assert terminal.conversation() == exchanges("première\nligne")
    assert stat.S_IMODE((tmp_path / "strata" / "history").stat().st_mode) == 0o600


def test_a_history_of_the_first_release_opens_whole_also_behind_a_link(chat, tmp_path):
    stored = "_HiStOrY_V2_\n" + "".join(f"message\\040{number}\\012é\n" for number in range(998))
    (tmp_path / "stored").write_text(stored)
    (tmp_path / "link").symlink_to("stored")
    with chat("--history", tmp_path / "link") as terminal:
        terminal.enter(UP * 2)
        assert terminal.conversation() == exchanges("message 996\né")
    assert (tmp_path / "stored").read_text() == stored + "message\\040996\\012é\nrecite\n"


@pytest.mark.parametrize("kind", ["notes", "link", "pipe", "device", "notes written during the chat"])
def test_what_is_no_history_is_left_alone(chat, tmp_path, kind):
    path, notes = tmp_path / "named", tmp_path / "notes.txt"
    notes.write_text("Buy milk.\n")
    if kind == "notes":
        path = notes
    elif kind == "link":
        path.symlink_to(notes)
    elif kind == "pipe":
        os.mkfifo(path)
    elif kind == "device":
        try:
            os.mknod(path, stat.S_IFCHR | 0o644, os.stat(os.devnull).st_rdev)
        except PermissionError:
            pytest.skip("only root may make a device")
    with chat("--history", path) as terminal:
        if not path.exists():
            path.hardlink_to(notes)
        path.chmod(0o644)
        before = path.stat()
        assert (terminal.greeting + terminal.enter("hello") + terminal.enter(UP)).count("left alone") == 1
        assert terminal.conversation() == exchanges("hello", "hello")
    assert (path.stat().st_ino, path.stat().st_mode) == (before.st_ino, before.st_mode)
    assert notes.read_text() == "Buy milk.\n"


def test_commands(chat):
    with chat("--system", "Be brief.") as terminal:
        for line in ("first", "/usr/bin is what?", "/retry", "third", "/undo"):
            terminal.enter(line)
        assert terminal.conversation() == [("system", "Be brief."), *exchanges("first", "/usr/bin is what?")]
        terminal.enter("/new")
        assert terminal.conversation() == [("system", "Be brief.")]
        assert "nothing to undo" in terminal.enter("/undo")
        assert "did you mean /retry" in terminal.enter("/rety")
        assert "from 0 to 100" in terminal.enter("/set temp hot")
        assert "/effort" in terminal.enter("/help")
        for line in ("/system Be kind.", "/effort none", "/set max-tokens 2", "hello"):
            terminal.enter(line)
        messages = [("system", "Be kind."), ("user", "hello"), ("assistant", "Hi")]
        assert talker.recited(terminal.enter("recite")) == (messages, False)
        terminal.enter("/effort high")
        assert talker.recited(terminal.enter("recite")) == (messages, True)


def test_on_a_pipe_each_line_is_a_message_and_only_answers_are_output(cpu, model, tmp_path):
    result = cpu("chat", model, stdin="hello\r\n\ntell\n/quit\nunread", env={"XDG_STATE_HOME": str(tmp_path)})
    assert result.stdout == f"{REPLY}\n{ANSWER}\n"
    assert talker.REASONING in result.stderr and "\x1b" not in result.stderr
    assert [int(count) > 0 for count in re.findall(r"(\d+) cached", result.stderr)] == [False, True]
    assert not list(tmp_path.iterdir())


def test_on_a_pipe_a_byte_order_mark_is_left_out_and_a_nul_is_refused(cpu, model):
    result = cpu("chat", model, "--quiet", stdin="\ufefftell\n/system cut\0 short\n", status=2)
    assert result.stdout == ANSWER + "\n"
    assert "save it as UTF-8" in result.stderr


def test_on_a_pipe_an_error_ends_the_chat(cpu, model):
    result = cpu("chat", model, "--ctx=64", "--quiet", stdin="hello\n" + "?" * 64 + "\nunread\n", status=2)
    assert result.stdout == REPLY + "\n"
    assert "raise --ctx" in result.stderr


def test_a_model_without_a_template_is_refused(cpu, tmp_path):
    assert (
        "no chat template" in cpu("chat", scripted.write(tmp_path, {"tokenizer.chat_template": None}), status=1).stderr
    )
