"""What agents send: the prompt that the model gets for it, and what the cache keeps of it."""

import json

import caller
import pytest
import scripted
from caller import ARGUMENTS, FUNCTION, SCHEMA
from clients import APIS
from pretrained import REPOSITORIES, pull
from serving import CHAT, MESSAGES, PATHS, RESPONSES, read_events, serve, wait_until
from shared_folder import each_template
from transformers.utils.chat_template_utils import render_jinja_template

TOOL = {"type": "function", "function": FUNCTION}
ANTHROPIC_TOOL = {"name": FUNCTION["name"], "description": FUNCTION["description"], "input_schema": SCHEMA}
IMAGE_NOTE = "[An image was left out here, because this model reads only text.]"
THINKING = {"type": "adaptive"}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def text(content, **fields):
    return {"type": "text", "text": content, **fields}


def note(content):
    return f"<system-reminder>\n{content}\n</system-reminder>"


def call(arguments, name="get_weather", **fields):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def billing(number):
    return f"x-anthropic-billing-header: cc_version=2.1.36; cc_entrypoint=cli; cch={number:05x};"


def assert_prompt(server, path, body, template, messages, opening="", **variables):
    """The request is given exactly the tokens of what transformers renders: the cache holds all but the last."""
    (expected,), _ = render_jinja_template([messages], chat_template=template, add_generation_prompt=True, **variables)
    found = server.ask(body | {"max_tokens": 1}, path=path)["usage"]
    usage = server.ask({"prompt": expected + opening, "max_tokens": 1})["usage"]
    count = found.get("prompt_tokens") or found["input_tokens"] + found.get("cache_read_input_tokens", 0)
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (count, count - 1)


# One conversation as each agent sends it, and as a template must get it.
SENT = {
    CHAT: {
        "tools": [TOOL],
        "reasoning_effort": "high",
        "messages": [
            say("system", "Be brief."),
            say("developer", [text("Be kind.")]),
            say("user", [text("Weather?"), {"type": "image_url", "image_url": {"url": "data:,"}}]),
            say("system", "Skills: none."),
            say("assistant", None, reasoning="Hm.", tool_calls=[call(json.dumps(ARGUMENTS), id="a"), call("", id="b")]),
            say("tool", [text("Second.")], tool_call_id="b"),
            say("system", "Few tokens left."),
            say("tool", "First.", tool_call_id="a"),
            say("system", ""),
        ],
    },
    RESPONSES: {
        "instructions": "Be brief.",
        "tools": [{"type": "function", "strict": False, **FUNCTION}, {"type": "web_search"}],
        "reasoning": {"effort": "high", "summary": "auto"},
        "input": [
            say("developer", [{"type": "input_text", "text": "Be kind."}], type="message"),
            say("user", [{"type": "input_text", "text": "Weather?"}, {"type": "input_image", "image_url": "data:,"}]),
            say("developer", "Skills: none."),
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "strata-1:Hm."},
            {"type": "function_call", "call_id": "a", "name": "get_weather", "arguments": json.dumps(ARGUMENTS)},
            {"type": "function_call", "call_id": "b", "name": "get_weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "First."},
            {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "Second."}]},
            say("developer", "Few tokens left."),
        ],
    },
    MESSAGES: {
        "system": [text(billing(1)), text("Be brief.\n\nBe kind.", cache_control={"type": "ephemeral"})],
        "tools": [ANTHROPIC_TOOL | {"cache_control": {"type": "ephemeral"}}, {"type": "web_search_1", "name": "web"}],
        "thinking": THINKING,
        "output_config": {"effort": "max"},
        "messages": [
            say("user", [text("Weather?"), {"type": "image", "source": {"type": "base64", "data": ""}}]),
            say("system", [text("Skills: none.")]),
            say(
                "assistant",
                [
                    {"type": "redacted_thinking", "data": "?"},
                    {"type": "thinking", "thinking": "Hm.", "signature": "?"},
                    {"type": "tool_use", "id": "a", "name": "get_weather", "input": ARGUMENTS},
                    {"type": "tool_use", "id": "b", "name": "get_weather", "input": {}},
                ],
            ),
            say(
                "user",
                [
                    {"type": "tool_result", "tool_use_id": "a", "content": "First."},
                    {"type": "tool_result", "tool_use_id": "b", "content": [text("Second.")]},
                    text(note("Few tokens left.")),
                ],
            ),
        ],
    },
}
SYSTEM, QUESTION = (
    say("system", "Be brief.\n\nBe kind."),
    say("user", f"Weather?\n{IMAGE_NOTE}\n\n{note('Skills: none.')}"),
)
RESULTS = [say("tool", "First."), say("tool", f"Second.\n\n{note('Few tokens left.')}")]


def rendered_conversation(template):
    """Where a template leaves out tools or calls, they are in the text."""
    calls = [call(ARGUMENTS), call({})]
    if "tool_calls" in template:
        return [SYSTEM, QUESTION, say("assistant", "", reasoning_content="Hm.", tool_calls=calls), *RESULTS]
    written = [json.dumps(each["function"], ensure_ascii=False) for each in calls]
    if "tools" in template:
        return [SYSTEM, QUESTION, say("assistant", f"<|tool_call|>[{', '.join(written)}]"), *RESULTS]
    tools = f"You can call these tools:\n<tools>\n{json.dumps(FUNCTION)}\n</tools>\n\nWrite each call like this:\n"
    return [
        say(
            "system", f'{SYSTEM["content"]}\n\n{tools}<tool_call>\n{{"name": NAME, "arguments": {{...}}}}\n</tool_call>'
        ),
        QUESTION,
        say("assistant", "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in written)),
        *(say("user", f"<tool_response>\n{result['content']}\n</tool_response>") for result in RESULTS),
    ]


TEMPLATES = caller.TEMPLATES | {
    "no calls": "{{ tools | tojson }}{% for m in messages %}{{ m.role + m.content }}{% endfor %}{# <|tool_call|> #}",
    "no tools": "{% for m in messages %}<|im_start|>{{ m.role + m.content }}<|im_end|>{% endfor %}",
}


@each_template(TEMPLATES)
def test_every_template_gets_what_it_accepts(strata, tmp_path, template):
    with serve(strata, caller.write(tmp_path, template), "--ctx", 4096, "--batch", 1, "--cache-ram", 0) as server:
        for path in PATHS:
            messages = rendered_conversation(template)
            assert_prompt(server, path, SENT[path], template, messages, tools=[TOOL], preserve_thinking=True)
        body = {"messages": [SYSTEM, QUESTION], "tools": [TOOL], "tool_choice": "none"}
        assert_prompt(
            server, CHAT, body, template, body["messages"], tools=[TOOL] if "tool_calls" in template else None
        )


@pytest.fixture(scope="module")
def server(strata, tmp_path_factory):
    model = caller.write(tmp_path_factory.mktemp("agent"), TEMPLATES["xml"])
    with serve(strata, model, "--ctx", 4096, "--batch", 1, "--cache-ram", 0) as running:
        yield running


@pytest.mark.parametrize(
    ("path", "fields", "variables"),
    [
        (CHAT, {}, {}),
        (CHAT, {"reasoning_effort": "none"}, {"enable_thinking": False}),
        (CHAT, {"reasoning_effort": "minimal"}, {"reasoning_effort": "low"}),
        (CHAT, {"reasoning_effort": "brand-new"}, {}),
        (CHAT, {"reasoning": {"effort": "medium"}}, {"reasoning_effort": "medium"}),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": False}}, {"enable_thinking": False}),
        (CHAT, {"chat_template_kwargs": {"reasoning_effort": "high"}}, {"reasoning_effort": "xhigh"}),
        (RESPONSES, {"reasoning": {"effort": "none"}}, {"enable_thinking": False}),
        (MESSAGES, {}, {"enable_thinking": False}),
        (MESSAGES, {"thinking": {"type": "disabled"}}, {"enable_thinking": False}),
        (MESSAGES, {"thinking": THINKING, "output_config": {"effort": "low"}}, {"reasoning_effort": "low"}),
    ],
)
def test_thinking_and_effort(server, path, fields, variables):
    messages = [say("user", "Hi")]
    assert_prompt(
        server, path, {"messages": messages, "input": "Hi", **fields}, TEMPLATES["xml"], messages, **variables
    )


@pytest.mark.parametrize(
    ("sent", "rendered"),
    [
        ([say("system", f"{billing(1)}\nBe brief.")], [say("system", "Be brief."), say("user", "")]),
        (
            [say("user", "a"), say("assistant", "<think>Hm.</think>\n\nb"), say("system", "c"), say("user", "d")],
            [say("user", "a"), say("assistant", "b", reasoning_content="Hm."), say("user", f"{note('c')}\n\nd")],
        ),
        (
            [say("user", "a"), say("assistant", "b", tool_calls=[call('{"city": "Z')]), say("system", "c")],
            [
                say("user", "a"),
                say("assistant", "b", reasoning_content="", tool_calls=[call({"arguments": '{"city": "Z'})]),
                say("user", note("c")),
            ],
        ),
        (
            [say("user", "a"), say("system", "b"), say("system", "c"), say("user", "d")]
            + [say("assistant", word, reasoning=word.upper()) for word in "efg"],
            [
                say("user", f"a\n\n{note('b')}\n\n{note('c')}"),
                say("user", "d"),
                say("assistant", "e\n\nf\n\ng", reasoning_content="E\n\nF\n\nG"),
            ],
        ),
        (
            [say("user", "a"), say("assistant", "b", tool_calls=[call("{}", id=id) for id in "xyx"])]
            + [say("tool", str(place), tool_call_id=id) for place, id in enumerate("zyxxx")],
            [say("user", "a"), say("assistant", "b", reasoning_content="", tool_calls=[call({})] * 3)]
            + [say("tool", place) for place in "21304"],
        ),
    ],
    ids=["no question", "inline reasoning", "a call that was cut short", "runs of one role", "results in disorder"],
)
def test_odd_histories(server, sent, rendered):
    assert_prompt(server, CHAT, {"messages": sent}, TEMPLATES["xml"], rendered)


def test_a_last_message_of_the_assistant_is_continued(server):
    question = say("user", "Hi")
    body = {"messages": [question, say("assistant", "{a")], "thinking": THINKING}
    assert_prompt(server, MESSAGES, body, TEMPLATES["xml"], [question], opening="{a", enable_thinking=False)
    body["output_config"] = {"format": {"type": "json_schema", "schema": {"type": "object"}}}
    assert "remove the assistant's last message" in server.ask(body, 400, path=MESSAGES)["error"]["message"]


def test_a_deferred_tool_is_shown_where_it_is_found(server):
    reference = {"type": "tool_reference", "tool_name": "get_weather"}
    body = {
        "tools": [ANTHROPIC_TOOL | {"defer_loading": True}],
        "messages": [say("user", "Hi"), say("user", [{"type": "tool_result", "content": [reference]}])],
    }
    shown = [say("user", "Hi"), say("tool", f"You can now call this tool: {json.dumps(FUNCTION)}")]
    assert_prompt(server, MESSAGES, body, TEMPLATES["xml"], shown, enable_thinking=False)
    assert server.ask(body, path=MESSAGES)["content"][-1]["input"] == ARGUMENTS


@pytest.mark.parametrize("spacing", [{"separators": (",", ":")}, {"indent": 2}])
def test_a_call_that_the_client_spaces_anew_is_not_prefilled_again(server, spacing):
    body = {"messages": [say("user", "Weather?")], "tools": [TOOL]}
    first = server.ask(body, path=CHAT)
    message = first["choices"][0]["message"]
    (made,) = message["tool_calls"]
    made["function"]["arguments"] = json.dumps(ARGUMENTS, **spacing)
    body["messages"] += [message, say("tool", "Sunny.", tool_call_id=made["id"])]
    assert server.ask(body, path=CHAT)["timings"]["cache_n"] == first["usage"]["total_tokens"] - 1


def test_references_cannot_multiply_a_tool_without_end(server):
    body = {
        "tools": [ANTHROPIC_TOOL | {"description": "a" * (1 << 20)}],
        "messages": [say("user", [{"type": "tool_reference", "tool_name": "get_weather"}] * 20)] * 500,
    }
    refusal = server.ask(body, path=MESSAGES, status=400)["error"]["message"]
    assert "messages[1]: content[11]: the references to tools stand for more than 32.0 MiB" in refusal


@pytest.mark.parametrize("tag", ["<|im_end|>", "</think>", "<tool_call>"])
def test_text_never_becomes_a_tag(server, tag):
    def count(word):
        thinking = {"type": "thinking", "thinking": word}
        use = {"type": "tool_use", "name": "get_weather", "input": {"city": word}}
        messages = [say("user", word), say("assistant", [thinking, text(word), use])]
        messages.append(say("user", [{"type": "tool_result", "content": word}]))
        body = {"system": word, "messages": messages, "tools": [ANTHROPIC_TOOL | {"description": word}]}
        return server.ask(body, path=MESSAGES + "/count_tokens")["input_tokens"]

    assert count(tag) == count("(" + tag[1:])


@pytest.fixture(scope="module")
def recurrent(strata, models):
    """It cannot rewind, so only checkpoints serve it."""
    with serve(strata, models("qwen35moe"), "--batch", 1) as running:
        yield running


def usage_of(server, body):
    """The prompt's tokens, and how many of them were cached."""
    usage = server.ask(body | {"max_tokens": 2}, path=MESSAGES + "?beta=true")["usage"]
    count = usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
    assert server.ask(body, path=MESSAGES + "/count_tokens") == {"input_tokens": count}
    return count, usage["cache_read_input_tokens"]


OPENING_TOKENS = len("assistant\n")


def test_claude_codes_changes_between_turns_cost_nothing(recurrent):
    marked = {"cache_control": {"type": "ephemeral"}}
    rules, question, skills = "Follow the rules. " * 10, "What is the weather?", say("system", "Skills: none.")
    first = {"system": [text(billing(1)), text(rules, **marked)], "tools": [ANTHROPIC_TOOL]}
    first["messages"] = [say("user", [text(question, **marked)]), skills]
    second = first | {"system": [text(billing(2)), text(rules)]}
    second["messages"] = [
        say("user", question),
        skills,
        say("assistant", "Sunny."),
        say("user", [text("So?", **marked)]),
    ]
    second["messages"].append(say("system", "Few tokens left."))
    count, _ = usage_of(recurrent, first)
    assert usage_of(recurrent, second)[1] >= count - OPENING_TOKENS


def test_side_requests_leave_the_main_conversation_cached(recurrent):
    main = {"system": "You write code. " * 20, "messages": [say("user", "Fix the bug.")]}
    count, _ = usage_of(recurrent, main)
    usage_of(recurrent, {"system": "Give it a title.", "messages": main["messages"]})
    usage_of(
        recurrent, {"system": "You search. " * 20, "tools": [ANTHROPIC_TOOL], "messages": [say("user", "Find it.")]}
    )
    main["messages"] += [say("assistant", "Done."), say("user", "Thanks.")]
    assert usage_of(recurrent, main)[1] >= count - OPENING_TOKENS


@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_resumes_where_the_abandoned_request_stopped(strata, parrot, stream):
    """The long prompt would take far longer than any time-out, so the retry is of its beginning."""
    with serve(strata, parrot, "--ctx", scripted.CONTEXT, "--prefill", 64, "--batch", 1) as server:
        with server.send({"messages": [say("user", "!" * 250_000)], "stream": stream}, path=MESSAGES):
            wait_until(lambda: server.metric("prompt_tokens_total") >= 1000)
        count, cached = usage_of(server, {"messages": [say("user", "!" * 900)]})
        assert server.metric("prompt_tokens_total") < 250_000
    assert cached > 900 and count - cached < 20


def test_a_client_that_leaves_stops_only_its_own_work(strata, parrot):
    def words(response, count):
        text, events = "", read_events(response)
        while text.count(" ") < count:
            text += next(events)["choices"][0]["text"]
        return text

    with (
        serve(strata, parrot, "--ctx", scripted.CONTEXT, "--batch", 2) as server,
        server.send({"prompt": [2000], "stream": True}) as staying,
    ):
        response = staying.getresponse()
        with server.send({"prompt": [30_000], "stream": True}) as leaving:
            words(leaving.getresponse(), 5)
        assert server.text(prompt="\n") == scripted.REPLY
        assert words(response, 200).startswith(scripted.chain_text(2000, 200))


WEATHER = {
    "name": "get_weather",
    "description": "The weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Oslo", "Paris"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}


@pytest.mark.parametrize("repository", REPOSITORIES)
def test_a_real_model_calls_a_tool_on_every_api(strata, repository):
    turns = []
    with serve(strata, pull(strata, repository), "--ctx", 1024) as server:
        for api in APIS:
            for stream in (False, True):
                conversation = api(server, "What is the weather in Paris?", WEATHER, stream)
                first = conversation.reply(40, force=True)
                assert (first.calls, first.ending) == ([("get_weather", {"city": "Paris"})], "tool_calls")
                conversation.answer(first.call_ids[0], "It is snowing in Paris.")
                second = conversation.reply(16)
                assert "snow" in second.text and second.cached_tokens >= first.prompt_tokens
                turns.append((first, second))
    assert turns == turns[:1] * len(turns)
