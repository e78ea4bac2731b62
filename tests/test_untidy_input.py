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
