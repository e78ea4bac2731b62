"""What each API's client gets when the model quotes a call, breaks a strict schema, or wants a tool that it may not."""

import contextlib
import json

import actor
import pytest
from clients import APIS
from replies import xml
from serving import CHAT, MESSAGES, RESPONSES, serve

SHELL = {"name": "shell", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}
UNIT = {"type": "object", "properties": {"unit": {"enum": ["kelvin", "rankine"]}}, "required": ["unit"]}
WEATHER = {"name": "weather", "strict": True, "parameters": UNIT | {"additionalProperties": False}}
KELVIN = ("weather", {"unit": "kelvin"})


@pytest.fixture
def acting(strata, tmp_path):
    @contextlib.contextmanager
    def start(form, *reply, prompt="", options=()):
        with serve(strata, actor.write(tmp_path, form, *reply, prompt=prompt), "--threads", 1, *options) as server:
            yield server

    return start


def assert_on_every_api(server, function, expected):
    for api in APIS:
        for stream in (False, True):
            turn = api(server, "Go on.", function, stream).reply(40)
            assert (turn.reasoning, turn.text, turn.calls, turn.ending) == expected, (api, stream)


def shell(command):
    return xml("shell", command=command)


FENCED = f"Never send this:\n```\n{shell('rm -r build')}\n```"
THOUGHT = f"I could\n{shell('git reset --hard')}\nbut that loses work."
STATUS = [("shell", {"command": "git status"})]
REPLIES = {
    "a call in a fence": (FENCED, ("", FENCED, [], "stop")),
    "a call in reasoning": (f"<think>{THOUGHT}</think>\n\n{shell('git status')}", (THOUGHT, "", STATUS, "tool_calls")),
    "no end of reasoning": (f"<think>So.\n{shell('git status')}", ("So.", "", STATUS, "tool_calls")),
    "a fence left open": (f"```\nls\n{shell('git status')}", ("", "```\nls", STATUS, "tool_calls")),
    "a misspelt closing tag": (
        shell("git status").replace("</function>", "</function_invocation>"),
        ("", "", STATUS, "tool_calls"),
    ),
}


@pytest.mark.parametrize("name", REPLIES)
def test_the_client_gets_the_calls_that_the_model_means(acting, name):
    reply, expected = REPLIES[name]
    with acting("xml", reply) as server:
        assert_on_every_api(server, SHELL, expected)


def call(form, name="weather", key="unit", value=("celsius", "kelvin"), first=True, last=True):
    """Pieces of a call, in which the name and the value may be choices."""
    if form == "xml":
        opening = "<tool_call>\n<function=" if first else "\n<tool_call>\n<function="
        return [opening, name, f">\n<parameter={key}>\n", value, "\n</parameter>\n</function>\n</tool_call>"]
    if form == "json":
        opening, closing = '<tool_call>\n{"name": "' if first else '\n<tool_call>\n{"name": "', '"}}\n</tool_call>'
    else:
        opening, closing = '<|tool_call|>[{"name": "' if first else ', {"name": "', '"}}]' if last else '"}}'
    return [opening, name, f'", "arguments": {{"{key}": "', value, closing]


def ask(server, *functions, **fields):
    tools = [{"type": "function", "function": function} for function in functions]
    return server.ask({"messages": [{"role": "user", "content": "Go on."}], "tools": tools, **fields}, path=CHAT)


def calls_of(reply):
    calls = reply["choices"][0]["message"].get("tool_calls", [])
    return [(each["function"]["name"], json.loads(each["function"]["arguments"])) for each in calls]


@pytest.mark.parametrize("form", ["xml", "json", "list"])
def test_a_strict_tool_is_held_to_its_schema(acting, form):
    with acting(form, "Checking.\n", *call(form)) as server:
        assert_on_every_api(server, WEATHER, ("", "Checking.", [KELVIN], "tool_calls"))
        assert calls_of(ask(server, WEATHER | {"strict": False})) == [("weather", {"unit": "celsius"})]


@pytest.mark.parametrize("form", ["xml", "json", "list"])
def test_only_the_strict_ones_of_several_calls_are_constrained(acting, form):
    free = call(form, "free", first=False, last=False)
    unknown = call(form, "unknown", first=False, last=False)
    with acting(form, *call(form, last=False), *free, *unknown, *call(form, first=False)) as server:
        calls = calls_of(ask(server, WEATHER, {"name": "free", "parameters": UNIT}, thinking_budget_tokens=5))
    assert calls == [KELVIN, ("free", {"unit": "celsius"}), ("unknown", {"unit": "celsius"}), KELVIN]


def weather(unit):
    return xml("weather", unit=unit)


def json_call(unit):
    return json.dumps({"name": "weather", "arguments": {"unit": unit}})


BAD = weather("celsius")
STRICT_REPLIES = {
    "quoted in a fence": ("xml", ["```\n", *call("xml"), "\n```\n", *call("xml")], "", f"```\n{BAD}\n```", [KELVIN]),
    "quoted in reasoning": (
        "xml",
        ["<think>", *call("xml"), "\nNo.</think>", *call("xml")],
        f"{BAD}\nNo.",
        "",
        [KELVIN],
    ),
    "after a stray backtick": ("xml", ["A ` here.\n", *call("xml")], "", "A ` here.", [KELVIN]),
    "valid at the end of reasoning": ("xml", ["<think>So.\n", weather("kelvin")], "So.", "", [KELVIN]),
    "invalid at the end of reasoning": ("xml", ["<think>So.\n", BAD], f"So.\n{BAD}", "", []),
    "with no opener": ("xml", ["So.\n<function=", *call("xml")[1:]], "", "So.", [KELVIN]),
    "in another form": ("xml", call("json"), "", "", [KELVIN]),
    "in a form that has no constraint": ("json", call("xml"), "", BAD, []),
    "in one token": ("json", ["<tool_call>", (json_call("celsius"), json_call("kelvin"))], "", "", [KELVIN]),
    "as bare JSON": ("json", [json_call("celsius")], "", json_call("celsius"), []),
    "over several lines": (
        "json",
        ['<tool_call>{\n  "name": "weather",\n  "arguments": {\n    "unit": "', ("celsius", "kelvin"), '"\n  }\n}'],
        "",
        "",
        [KELVIN],
    ),
    "valid before the name": (
        "list",
        ['<|tool_call|>[{"arguments": {"unit": "kelvin"}, "name": "weather"}]'],
        "",
        "",
        [KELVIN],
    ),
    "invalid before the name": (
        "list",
        [
            '<|tool_call|>[{"arguments": {"unit": "celsius"}, "name": "weather"',
            ("}]", ', "arguments": {"unit": "kelvin"}}]'),
        ],
        "",
        "",
        [KELVIN],
    ),
    "ended too soon": (
        "xml",
        ["<tool_call>\n<function=weather>\n", ("</function>", "<parameter=unit>\nkelvin\n</parameter>\n</function>")],
        "",
        "",
        [KELVIN],
    ),
}


@pytest.mark.parametrize("name", STRICT_REPLIES)
def test_no_call_of_a_strict_tool_breaks_its_schema(acting, name):
    form, pieces, *expected = STRICT_REPLIES[name]
    with acting(form, *pieces) as server:
        reply = ask(server, WEATHER)
    message = reply["choices"][0]["message"]
    assert [message.get("reasoning_content", ""), message["content"] or "", calls_of(reply)] == expected


def test_a_draft_cannot_break_a_strict_schema(acting):
    """The prompt holds the invalid call, so that is what is drafted."""
    pieces = ["A", "B", "C", "D", "E", *call("xml")]
    with acting("xml", *pieces, prompt="ABCDE" + BAD, options=("--spec", 4)) as server:
        reply = ask(server, WEATHER, repeat_penalty=1)
    assert calls_of(reply) == [KELVIN] and reply["timings"]["draft_n"] > 0


def test_a_strict_tool_that_cannot_be_enforced_is_refused_by_name(acting):
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "(a)\\1"}}}
    tool, question = {"name": "twice", "strict": True}, [{"role": "user", "content": "Go on."}]
    bodies = {
        CHAT: {"messages": question, "tools": [{"type": "function", "function": tool | {"parameters": schema}}]},
        RESPONSES: {"input": question, "tools": [tool | {"type": "function", "parameters": schema}]},
        MESSAGES: {"messages": question, "tools": [tool | {"input_schema": schema}]},
    }
    with acting("xml", "Hi.") as server:
        for path, body in bodies.items():
            assert "tool 'twice': the schema keyword 'pattern'" in server.ask(body, 400, path=path)["error"]["message"]


def allowing(mode, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


@pytest.mark.parametrize("mode", ["auto", "required"])
@pytest.mark.parametrize("form", ["xml", "json", "list"])
def test_only_allowed_tools_are_called(acting, form, mode):
    choice = ("shell", "weather")
    tools = (SHELL, WEATHER, {"name": "other"})
    with acting(form, *call(form, choice, last=False), *call(form, choice, first=False)) as server:
        assert [name for name, _ in calls_of(ask(server, *tools))] == ["shell", "shell"]
        assert calls_of(ask(server, *tools, tool_choice=allowing(mode, "weather", "other"))) == [KELVIN, KELVIN]


def test_an_allowed_name_is_spelt_out_if_the_model_has_no_wish_for_it(acting):
    with acting("xml", "<tool_call>\n<function=", "shell") as server:
        reply = ask(server, SHELL, WEATHER, tool_choice=allowing("auto", "weather"), parallel_tool_calls=False)
    assert calls_of(reply) == [KELVIN]


def test_arguments_for_one_tool_do_not_go_to_another_that_is_allowed(acting):
    members = ('"arguments": {"unit": "kelvin"}, "name": "shell"', '"name": "shell", "arguments": {"command": "ls"}')
    with acting("list", "<|tool_call|>[{", members, "}]") as server:
        reply = ask(server, SHELL, WEATHER, tool_choice=allowing("auto", "shell"))
    assert calls_of(reply) == [("shell", {"command": "ls"})]


def test_a_tool_that_is_not_allowed_may_be_talked_about(acting):
    with acting("xml", f"<think>{THOUGHT}</think>{FENCED}\n```\n#\n{shell('ls')}") as server:
        reply = ask(server, SHELL, WEATHER, tool_choice=allowing("auto", "weather"))
    message = reply["choices"][0]["message"]
    assert (message["reasoning_content"], calls_of(reply)) == (THOUGHT, [])
    assert message["content"] == f"{FENCED}\n```\n#\n{shell('ls')}"


def test_a_call_that_is_only_thought_of_does_not_lift_the_budget(acting):
    with acting("xml", "<think>", shell("ls"), ("\nMore", "</think>"), "Done.") as server:
        reply = ask(server, SHELL, thinking_budget_tokens=2)
    message = reply["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"], calls_of(reply)) == (shell("ls"), "Done.", [])


def test_a_fence_that_the_assistant_has_begun_is_still_open(acting):
    messages = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Never send:\n```\n#"}]
    body = {"messages": messages, "tools": [{"name": "shell", "input_schema": SHELL["parameters"]}]}
    with acting("xml", "\n", shell("rm -r build"), "\n```") as server:
        assert [block["type"] for block in server.ask(body, path=MESSAGES)["content"]] == ["text"]
