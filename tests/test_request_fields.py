"""Every field of a request is honoured, refused by name, or named in the log."""

import json
import re
from pathlib import Path

import anthropic.types.beta.message_create_params
import anthropic.types.message_create_params
import numpy as np
import openai.types.beta.response_create_params
import openai.types.chat.completion_create_params
import openai.types.completion_create_params
import openai.types.responses.response_create_params
import pytest
import sdk_types
import witness
from caller import REASONING, TEXT
from clients import anthropic_client, openai_client
from scripted import REPLY, chain_text
from serving import CHAT, MESSAGES, PATHS, RESPONSES, serve
from witness import QUESTION, asking

COMPLETIONS = "/v1/completions"
REQUEST_TYPES = [
    (COMPLETIONS, openai.types.completion_create_params.CompletionCreateParamsStreaming),
    (CHAT, openai.types.chat.completion_create_params.CompletionCreateParamsStreaming),
    (RESPONSES, openai.types.responses.response_create_params.ResponseCreateParamsStreaming),
    (RESPONSES, openai.types.beta.response_create_params.ResponseCreateParamsStreaming),
    (MESSAGES, anthropic.types.message_create_params.MessageCreateParamsStreaming),
    (MESSAGES, anthropic.types.beta.message_create_params.MessageCreateParamsStreaming),
]
GROUPS = {"reasoning", "thinking", "text", "output_config", "prompt_cache_options", "multi_agent", "resumption"}
SCHEMA = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False}
MIB = 1 << 20

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def agent(strata, tmp_path_factory):
    with witness.start(strata, tmp_path_factory.mktemp("agent")) as running:
        yield running


@pytest.fixture(scope="module")
def plain(strata, parrot):
    with serve(strata, parrot, "--ctx", 4096) as server:
        yield server


def request(path, **fields):
    return {"prompt": "\n", **fields} if path == COMPLETIONS else asking(path, **fields)


def text_of(reply):
    if "choices" in reply:
        choice = reply["choices"][0]
        return choice["message"]["content"] if "message" in choice else choice["text"]
    return (reply["output"][-1] if "output" in reply else reply)["content"][-1]["text"]


def what_is_said(agent, path, body):
    """The refusal, or else the log."""
    agent.log.read()
    with agent.server.send({"max_tokens": 1} | body, path=path) as connection:
        return json.dumps(json.load(connection.getresponse()).get("error")) + agent.log.read()


@pytest.mark.parametrize(("path", "request_type"), REQUEST_TYPES)
def test_no_field_of_the_official_packages_is_unknown(agent, path, request_type):
    names = sdk_types.field_names(request_type)
    samples = [{name: "?"} for name in names - GROUPS]
    samples += [
        {name: {member: "?"}} for name in names & GROUPS for member in sdk_types.field_names(request_type, name)
    ]
    if path == CHAT:
        samples += [{"messages": [QUESTION | {name: "?"}]} for name in sdk_types.field_names(request_type, "messages")]
    assert len(samples) > 15
    said = [what_is_said(agent, path, request(path) | sample) for sample in samples]
    assert [text for text in said if "unknown field" in text or "another API" in text] == []


@pytest.mark.parametrize("path", [COMPLETIONS, *PATHS])
def test_an_unknown_field_is_named_in_the_log(agent, path):
    body = request(path, novel=3, empty=[], text={"newer": True})
    assert agent.left_out(path, body) == "the unknown field 'novel', the unknown field 'text.newer'"


@pytest.mark.parametrize(
    ("path", "name", "neutral", "other"),
    [
        (CHAT, "typical_p", 1.0, 0.9),
        (CHAT, "mirostat", 0, 2),
        (CHAT, "dry_multiplier", 0.0, 0.8),
        (CHAT, "xtc_probability", 0, 0.5),
        (CHAT, "top_n_sigma", -1, 1),
        (CHAT, "guided_choice", [], ["a"]),
        (CHAT, "guided_regex", "", "a+"),
        (CHAT, "regex", None, "a+"),
        (CHAT, "ebnf", None, 'root ::= "a"'),
        (CHAT, "structured_outputs", {"choice": None}, {"choice": ["a"]}),
        (CHAT, "bad_words", [], ["a"]),
        (CHAT, "skip_special_tokens", True, False),
        (CHAT, "include_stop_str_in_output", False, True),
        (CHAT, "chat_template", "", "{{ 1 }}"),
        (CHAT, "documents", [], [{"text": "a"}]),
        (CHAT, "web_search_options", None, {}),
        (CHAT, "function_call", "auto", {"name": "f"}),
        (CHAT, "echo", False, True),
        (CHAT, "system", "", "Be brief."),
        (COMPLETIONS, "add_special_tokens", True, False),
        (COMPLETIONS, "prompt_logprobs", None, 0),
        (COMPLETIONS, "tools", [], [{"type": "function"}]),
        (RESPONSES, "n", 1, 2),
        (RESPONSES, "multi_agent", {"enabled": False}, {"enabled": True}),
        (MESSAGES, "mcp_servers", [], [{"type": "url"}]),
        (MESSAGES, "container", None, "a"),
        (MESSAGES, "compaction", None, {"type": "summarize"}),
        (MESSAGES, "thread", None, {"type": "create"}),
    ],
)
def test_what_is_not_honoured_is_refused_unless_it_asks_for_nothing(agent, path, name, neutral, other):
    assert agent.left_out(path, request(path) | {name: neutral}) == ""
    assert f"'{name}" in agent.refusal(path, request(path) | {name: other})


def test_what_agents_always_send_is_left_out_and_logged(agent):
    codex = {"store": False, "prompt_cache_key": "a", "client_metadata": {"a": "b"}, "text": {"verbosity": "low"}}
    codex |= {"reasoning": {"effort": "low", "summary": "auto"}, "include": ["reasoning.encrypted_content"]}
    assert agent.left_out(RESPONSES, asking(RESPONSES, **codex)) == "the field 'text.verbosity'"
    claude = {"metadata": {"user_id": "a"}, "context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}
    assert agent.left_out(MESSAGES, asking(MESSAGES, **claude)) == "the field 'context_management'"
    assert agent.left_out(CHAT, asking(CHAT, QUESTION | {"name": "a"})) == "the field 'name'"


@pytest.mark.parametrize("name", ["n_predict", "max_new_tokens", "max_tokens"])
@pytest.mark.parametrize(("limit", "text"), [(2, "Hi"), (-1, REPLY), (2**31, REPLY), (2**64, REPLY)])
def test_limits_on_tokens(plain, name, limit, text):
    assert plain.text(prompt="\n", **{name: limit}) == text


def test_huge_limits_through_the_official_clients(plain):
    with openai_client(plain) as client:
        assert client.responses.create(model="any", input="Hi", max_output_tokens=2**31).output_text == REPLY
    with anthropic_client(plain) as client:
        thinking = {"type": "enabled", "budget_tokens": 2**31}
        reply = client.messages.create(
            model="any", messages=[QUESTION], max_tokens=2**31, thinking=thinking, timeout=60
        )
        assert reply.content[0].text == REPLY


def test_every_bit_of_a_seed_counts(plain, cpu, parrot):
    seeds = [0, 2**32, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1]
    with openai_client(plain) as client:

        def write(seed):
            settings = {"model": "any", "prompt": [30000], "max_tokens": 12, "temperature": 100, "seed": seed}
            return client.completions.create(**settings).choices[0].text

        texts = [write(seed) for seed in seeds]
        assert texts == [write(seed) for seed in seeds] and len(set(texts)) == len(seeds)
    printed = cpu("run", parrot, "--tokens", "-", "-n", 12, "--temp", 100, "--seed", seeds[-1], stdin="30000").stdout
    assert printed == texts[-1] + "\n"
    assert "seed must be a 64-bit" in plain.ask({"prompt": "a", "seed": 2**64}, 400)["error"]["message"]


@pytest.mark.parametrize("path", [COMPLETIONS, *PATHS])
def test_stop_tokens(plain, path):
    assert text_of(plain.ask(request(path, stop_token_ids=[7, ord(",")], ignore_eos=True), path=path)) == "Hi"
    assert "stop_token_ids" in plain.ask(request(path, stop_token_ids=[10**6]), 400, path=path)["error"]["message"]


def test_no_reply_ends_before_min_tokens(plain):
    chained = {"prompt": [2000], "stop_token_ids": [2003], "temperature": 0, "max_tokens": 9}
    assert plain.text(**chained, min_tokens=2) == chain_text(2000, 2)
    assert plain.ask(chained | {"min_tokens": 3})["usage"]["completion_tokens"] > 3
    assert plain.ask({"prompt": "!", "min_tokens": 1, "max_tokens": 2})["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize("path", [COMPLETIONS, *PATHS])
@pytest.mark.parametrize(
    "fields",
    [
        {"guided_json": SCHEMA},
        {"guided_json": json.dumps(SCHEMA)},
        {"json_schema": json.dumps(SCHEMA)},
        {"structured_outputs": {"json": SCHEMA}},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
    ],
    ids=lambda fields: repr(fields)[:24],
)
def test_every_spelling_of_a_schema(plain, path, fields):
    body = request(path, **fields) | ({} if path == COMPLETIONS else {"enable_thinking": False})
    assert json.loads(text_of(plain.ask(body, path=path))) == {"a": 1}
    other = {"output_format": {"type": "json_object"}}
    assert "give a schema" in plain.ask(body | other, 400, path=path)["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "reasoning"),
    [
        ({"enable_thinking": False}, None),
        ({"thinking": {"type": "disabled"}}, None),
        ({"reasoning": {"enabled": False}}, None),
        ({"thinking": {"type": "enabled", "budget_tokens": 1}}, "Let me"),
        ({"thinking_token_budget": 1}, "Let me"),
        ({"reasoning_budget": -1}, REASONING),
    ],
    ids=repr,
)
def test_every_spelling_of_thinking(agent, fields, reasoning):
    message = agent.server.ask(asking(CHAT, **fields), path=CHAT)["choices"][0]["message"]
    assert message.get("reasoning_content") == reasoning and message["content"].startswith(TEXT)


def assert_prompt_ends(agent, body, ending):
    """The cache holds all but the last token of a prompt that it has just seen."""
    count = agent.server.ask(body | {"max_tokens": 1}, path=CHAT)["usage"]["prompt_tokens"]
    prompt = "<|im_start|>system\nEffort: xhigh<|im_end|>\n<|im_start|>user\nWeather?<|im_end|>\n" + ending
    usage = agent.server.ask({"prompt": prompt, "max_tokens": 1})["usage"]
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (count, count - 1)


@pytest.mark.parametrize(
    ("message", "opening"),
    [
        ({"content": "It is"}, "\n</think>\n\nIt is"),
        ({"content": "It is", "reasoning_content": "Hm."}, "Hm.\n</think>\n\nIt is"),
        ({"content": "<think>\nHm.</think>It is"}, "Hm.</think>It is"),
        ({"content": None, "reasoning_content": "Hm, so"}, "Hm, so"),
    ],
)
def test_continue_final_message(agent, message, opening):
    last = {"role": "assistant", **message}
    continued = asking(CHAT, QUESTION, last, continue_final_message=True, add_generation_prompt=False)
    for body in (continued, asking(CHAT, QUESTION, last | {"prefix": True})):
        assert_prompt_ends(agent, body, "<|im_start|>assistant\n<think>\n" + opening)


def test_continued_reasoning_comes_back_as_reasoning(agent):
    messages = [QUESTION, {"role": "assistant", "content": "<think>\nLet me"}]
    with openai_client(agent.server) as client:
        reply = client.chat.completions.create(
            model="any", messages=messages, extra_body={"continue_final_message": True}
        )
    assert reply.choices[0].message.reasoning_content == " look."
    assert "last message of the assistant" in agent.refusal(CHAT, asking(CHAT, continue_final_message=True))


def test_add_generation_prompt(plain):
    def count(**fields):
        return plain.ask(asking(CHAT, max_tokens=1, **fields), path=CHAT)["usage"]["prompt_tokens"]

    opening = plain.ask({"prompt": "<|im_start|>assistant\n", "max_tokens": 1})["usage"]["prompt_tokens"]
    assert count() - count(add_generation_prompt=False) == opening


@pytest.mark.parametrize("prompt", ["é\n", list("é\n".encode())], ids=["text", "ids"])
def test_echo(plain, prompt):
    settings = {"model": "any", "prompt": prompt, "echo": True}
    with openai_client(plain) as client:
        chunks = client.completions.create(**settings, stream=True)
        streamed = "".join(chunk.choices[0].text for chunk in chunks)
        assert client.completions.create(**settings).choices[0].text == streamed == "é\n" + REPLY
    assert "'echo'" in plain.ask(settings | {"logprobs": 1}, 400)["error"]["message"]


def test_top_logprobs_asks_for_logprobs(plain):
    response = plain.ask(asking(RESPONSES, top_logprobs=2, max_tokens=1), path=RESPONSES)
    assert len(response["output"][0]["content"][0]["logprobs"][0]["top_logprobs"]) == 2


def test_a_name_is_not_cut_at_a_null(agent):
    assert "U+0000" in agent.refusal(CHAT, asking(CHAT, {"role": "user\0x", "content": "a"}))
    assert "U+0000" in agent.refusal(MESSAGES, asking(MESSAGES, tools=[{"name": "a\0b"}]))
    assert "tool_choice" in agent.refusal(CHAT, asking(CHAT, tool_choice="auto\0x"))


@pytest.mark.parametrize("drafts", [1, 4])
def test_penalties_count_the_whole_reply_and_no_prompt(strata, cpu, models, drafts):
    """Each token is the best by OpenAI's formula, on the logits of the same tokens."""
    model, presence, frequency = models("qwen3moe"), 0.3, 0.05
    prompt, flags = model.tokens[:8] * 2, ("--presence-penalty", presence, "--frequency-penalty", frequency)
    flags += ("--tokens", "-", "-n", 100, "--temp", 0, "--ignore-eos", "--exact", "--spec", drafts)
    reply = [
        int(id) for id in cpu("run", model, *flags, "--print-ids", stdin=" ".join(map(str, prompt))).stdout.split()
    ]
    logits = cpu.logits(model, prompt + reply, "--exact")[len(prompt) - 1 :]
    uses = np.zeros(logits.shape[1])
    for token, row in zip(reply, logits, strict=False):
        assert token == np.argmax(row - presence * (uses > 0) - frequency * uses)
        uses[token] += 1
    assert len(reply) == 100 and uses.max() > 1


def test_a_presence_penalty_spares_the_end_token_of_the_prompt(plain):
    assert text_of(plain.ask(asking(CHAT, presence_penalty=100, temperature=0), path=CHAT)) == REPLY


def peak_memory(server):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


def test_json_past_the_limit_is_refused_before_it_takes_memory(strata, parrot):
    with serve(strata, parrot, "--ctx", 64) as server:
        before = peak_memory(server)
        body = '{"prompt": "a", "metadata": [' + "{}," * 4_000_000 + "{}]}"
        assert "limit of 2000000" in server.ask(body, 400)["error"]["message"]
        assert peak_memory(server) - before < 10 * len(body)
        call = {"function": {"name": "f", "arguments": '{"a": [' + "[]," * 150_000 + "[]]}"}}
        history = asking(CHAT, QUESTION, {"role": "assistant", "tool_calls": [call] * 3})
        assert "limit of 2000000" in server.ask(history, 400, path=CHAT)["error"]["message"]


@pytest.mark.parametrize(
    ("path", "field", "item", "count", "phrase"),
    [
        (CHAT, "messages", {"role": "user"}, 125_001, "more messages"),
        (MESSAGES, "messages", {"role": "user"}, 125_001, "more messages"),
        (RESPONSES, "tools", {"type": "function", "name": "f"}, 50_001, "more tools"),
        (MESSAGES, "tools", {"type": "memory_20250818", "name": "memory"}, 50_000, "more JSON values"),
    ],
)
def test_what_grows_when_it_is_read_has_a_limit(plain, path, field, item, count, phrase):
    assert phrase in plain.ask(asking(path) | {field: [item] * count}, 400, path=path)["error"]["message"]


def test_the_limit_on_json_has_room_for_any_context(plain):
    error = plain.ask({"prompt": [7] * MIB}, 400)["error"]
    assert error["code"] == "context_length_exceeded"
