"""A stop string that is or contains a control token ends the reply, wherever the reply is asked for."""

from ctypes import c_size_t

import actor
import pytest
from serving import CHAT, MESSAGES, RESPONSES, serve
from test_library import STOP_STRING, library  # noqa: F401

STOPS = {"<|file_sep|>": "a + b\n", "\n<|file_sep|>other": "a + b"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return actor.write(tmp_path_factory.mktemp("files"), "xml", "a + b\n<|file_sep|>other.py")


def test_every_api(strata, model):
    question = [{"role": "user", "content": "Go on."}]
    with serve(strata, model) as server:
        assert server.text(prompt="?", stop="file") == "a + b\nother.py"
        for stop, text in STOPS.items():
            raw, chat = {"prompt": "?", "stop": stop}, {"messages": question, "stop": stop}
            assert server.text(**raw) == text
            assert "".join(event["choices"][0]["text"] for event in server.events(raw, "/v1/completions")) == text
            assert server.ask(chat, path=CHAT)["choices"][0]["message"]["content"] == text
            deltas = [event["choices"][0]["delta"] for event in server.events(chat, CHAT)]
            assert "".join(delta.get("content", "") for delta in deltas) == text

            body = {"input": question, "stop": stop}
            for response in (server.ask(body, path=RESPONSES), server.events(body, RESPONSES)[-1]["response"]):
                assert response["output"][0]["content"][0]["text"] == text

            body = {"messages": question, "stop_sequences": [stop]}
            message = server.ask(body, path=MESSAGES)
            assert (message["content"][0]["text"], message["stop_sequence"]) == (text, stop)
            deltas = [event.get("delta", {}) for event in server.events(body, MESSAGES)]
            assert ("".join(delta.get("text", "") for delta in deltas), deltas[-2]["stop_sequence"]) == (text, stop)


def test_the_command_line(strata, model):
    for stop in STOPS:
        assert strata("run", "-m", model.path, "--devices=cpu", "-p", "?", "--stop", stop).stdout.strip() == "a + b"


def test_the_library(library, model):  # noqa: F811
    with library.open(model.path) as handle:
        prompt = library.tokenize(library.c.strata_tokenize, handle, b"?", c_size_t(1), 1)
        for stop, text in STOPS.items():
            assert library.generate(handle, prompt, stop=stop)[1:] == (text, STOP_STRING)
