"""Text as editors save it, and requests far larger than usual, mean the same as tidy and small ones."""

import json

import caller
import pytest
import scripted
from fixtures.vocabulary import TEMPLATE
from scripted import chain_text
from serving import CHAT, serve
from test_agents import assert_prompt, call, note, say

MARK = "\ufeff"
MANY = 300


def saved_untidily(text):
    return (MARK + " \n" + text + " \t\n\n").replace("\n", "\r\n").encode()


@pytest.fixture(scope="module")
def server(strata, tmp_path_factory):
    model = caller.write(tmp_path_factory.mktemp("caller"), caller.TEMPLATES["json"])
    with serve(strata, model, "--ctx", 65536, "--quiet") as server:
        yield server


def test_a_prompt_file(cpu, models, tmp_path):
    def reply(*options):
        result = cpu("run", models("narrow"), *options, "-n", 8, "--seed", 1, "--print-ids", "--ctx", 256)
        return result.stdout, result.stderr.split("prompt: ")[1].split()[0]

    path, text = tmp_path / "prompt.txt", "one\n  two"
    path.write_bytes(saved_untidily(text))
    assert reply("--file", path) == reply("-p", text)
    assert reply("--file", path, "--raw") == reply("-p", f" \n{text} \t\n\n", "--raw")
    path.write_bytes(text.encode("utf-16"))
    assert "save it as UTF-8" in cpu("run", models("narrow"), "--file", path, "--raw", status=2).stderr


def test_a_key_file_a_template_and_a_body(strata, tmp_path):
    (tmp_path / "keys").write_bytes(saved_untidily("first \n second"))
    model = scripted.write(tmp_path, {"tokenizer.chat_template": MARK + TEMPLATE.replace("\n", "\r\n")})
    body = saved_untidily(json.dumps({"messages": [say("user", "Hi")]}, indent=1))
    with serve(strata, model, "--ctx", 256, "--api-key-file", tmp_path / "keys") as server:
        tidy = {"prompt": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"}
        tokens = server.ask(tidy, headers={"x-api-key": "first"})["usage"]["prompt_tokens"]
        reply = server.ask(body, path=CHAT, headers={"Authorization": "Bearer  second "})
    assert (reply["usage"]["prompt_tokens"], reply["choices"][0]["message"]["content"]) == (tokens, scripted.REPLY)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-16", "utf-32-le"])
@pytest.mark.parametrize(
    "call",
    [
        "serve --port=0 --api-key-file",
        "serve --port=0 --remote-stage=127.0.0.1:0 --remote-layers=0,1 --stage-key",
        "run --file",
        "run --tokens",
    ],
)
def test_wide_text_is_refused(cpu, models, tmp_path, call, encoding):
    (tmp_path / "text").write_bytes("123456789012\r\n".encode(encoding))
    command, *options = call.split()
    assert "save it as UTF-8" in cpu(command, models("granitemoe"), *options, tmp_path / "text", status=2).stderr


def test_no_key_is_cut_short_or_hidden_in_a_comment(strata, parrot, tmp_path):
    (keys := tmp_path / "keys").write_bytes(b"first\nsec\0ond\n")
    assert "NUL" in strata("serve", "-m", parrot.path, "--api-key-file", keys, status=2).stderr
    keys.write_bytes(b"# comment\rfirst\rsecond\r")
    with serve(strata, parrot, "--ctx", 256, "--api-key-file", keys) as server:
        server.ask({"prompt": "\n"}, headers={"x-api-key": "first"})


def test_a_stage_key_may_be_binary_and_so_may_a_file_to_tokenize(cpu, strata, models, parrot, lab, tmp_path):
    (path := tmp_path / "bytes").write_bytes(bytes(range(32)))
    coordinator = lab.start(
        cpu, models("granitemoe"), "--remote-stage=127.0.0.1:0", "--remote-layers=0,1", "--stage-key", path
    )
    coordinator.await_line("waiting on port")
    assert strata("tokenize", "-m", parrot.path, "--file", path).stdout.split() == list(map(str, range(32)))


def assert_history(server, sent, rendered):
    assert_prompt(server, CHAT, {"messages": sent}, caller.TEMPLATES["json"], rendered)


def test_many_messages_in_a_row_are_joined(server):
    words = [str(number) for number in range(MANY)]
    sent = [say("user", "Hi"), *(say("system", word) for word in words)]
    sent += [*(say("assistant", word, reasoning=word) for word in words), say("user", "So?")]
    joined = "\n\n".join(words)
    question = say("user", "\n\n".join(["Hi", *map(note, words)]))
    assert_history(server, sent, [question, say("assistant", joined, reasoning_content=joined), say("user", "So?")])


def test_many_results_take_the_order_of_their_calls(server):
    """One call has no result, one result has no call, and two calls share an id."""
    ids = [*map(str, range(MANY)), "7"]
    calls = say("assistant", "", reasoning_content="", tool_calls=[call({}, "f", id=name) for name in ids])
    results = [say("tool", f"r{name}", tool_call_id=name) for name in ids[1:-1]]
    again, stray = say("tool", "again", tool_call_id="7"), say("tool", "stray", tool_call_id="none")
    start = [say("user", "Hi"), calls]
    assert_history(server, [*start, stray, *reversed(results), again], [*start, *results, again, stray])


def test_long_stop_strings_hold_the_reply_back_until_they_fail(server):
    text = chain_text(2000, MANY)
    request = {"prompt": [2000], "max_tokens": MANY + 2}
    misses = [f"{text} {number}" for number in range(31)]
    assert server.text(**request, stop=misses) == chain_text(2000, MANY + 2)
    assert server.text(**request, stop=[*misses, chain_text(2001, MANY)]) == chain_text(2000, 1)
