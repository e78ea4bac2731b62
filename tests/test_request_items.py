"""Every item, block and tool of a request reaches the model, is refused by name, or is named in the log."""

import json

import anthropic
import caller
import openai
import pydantic
import pytest
import sdk_types
import witness
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as MessagesRequest
from caller import ARGUMENTS, FUNCTION, SCHEMA
from clients import anthropic_client, openai_client
from openai.types.beta.response_create_params import ResponseCreateParamsStreaming as BetaResponsesRequest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatRequest
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as ResponsesRequest
from serving import CHAT, MESSAGES, PATHS, RESPONSES, serve
from witness import QUESTION, asking, expecting

MARK = "MARK"
ANSWER = {"role": "assistant", "content": "Sunny."}
NOTE = "was left out here, because this model reads only text"
NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
CLIENT_SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds.", "parameters": NO_ARGUMENTS}


def tool(path, name, **fields):
    if path == MESSAGES:
        return {"name": name, "input_schema": NO_ARGUMENTS, **fields}
    function = {"name": name, "parameters": NO_ARGUMENTS, **fields}
    return {"type": "function", **({"function": function} if path == CHAT else function)}


def say(role, *parts, **fields):
    return {"role": role, "content": list(parts), **fields}


def text(content):
    return {"type": "text", "text": content}


@pytest.fixture(scope="module")
def agent(strata, tmp_path_factory):
    with witness.start(strata, tmp_path_factory.mktemp("agent")) as running:
        yield running


def of_responses(*path):
    return sdk_types.type_names(ResponsesRequest, *path) | sdk_types.type_names(BetaResponsesRequest, *path)


# For each type, the members of a sample with MARK where the model must see it, or else what must happen.
LOGGED, REFUSED = "logged", "refused"
ITEMS = {
    "message": {"role": "user", "content": MARK},
    "agent_message": {"author": "a", "recipient": "b", "content": [{"type": "input_text", "text": MARK}]},
    "reasoning": {"summary": [{"type": "summary_text", "text": MARK}]},
    "function_call": {"name": "f", "arguments": json.dumps({"a": MARK})},
    "custom_tool_call": {"name": "f", "input": MARK},
    "tool_search_call": {"arguments": {"query": MARK}},
    "tool_search_output": {"tools": [tool(RESPONSES, MARK, defer_loading=True)]},
    "additional_tools": {"role": "developer", "tools": [tool(RESPONSES, MARK)]},
    "configuration_update": {"tools": {"add": [{"definition": tool(RESPONSES, MARK)}]}},
    "shell_call": {"action": {"commands": [MARK]}},
    "shell_call_output": {"output": [{"stdout": MARK, "stderr": "", "outcome": {"type": "timeout"}}]},
    "local_shell_call": {"action": {"command": [MARK]}},
    "apply_patch_call": {"operation": {"type": "delete_file", "path": MARK}},
    "current_time_reminder": {"current_time": MARK},
    "reasoning_deadline": {"deadline": MARK},
    "web_search_call": {"action": {"type": "search", "query": MARK}},
    "file_search_call": {"results": [{"text": MARK}]},
    "code_interpreter_call": {"outputs": [{"type": "logs", "logs": MARK}]},
    "image_generation_call": {"revised_prompt": MARK, "result": "OPAQUE"},
    "computer_call": {"action": {"type": "type", "text": MARK}},
    "computer_call_output": {"output": {"type": "computer_screenshot", "file_id": MARK, "image_url": "OPAQUE"}},
    "mcp_list_tools": {"tools": [{"name": MARK}]},
    "mcp_approval_request": {"name": MARK},
    "mcp_approval_response": {"reason": MARK},
    "multi_agent_call": {"arguments": MARK},
    "program": {"code": MARK, "fingerprint": "OPAQUE"},
    "program_output": {"result": MARK},
    "video_metadata_call": {"video_id": MARK},
    "video_read_call": {"video_id": MARK},
    "clock_call": LOGGED,
    "compaction": LOGGED,
    "compaction_trigger": REFUSED,
    "item_reference": REFUSED,
}
ITEMS |= {
    name: {"output": MARK}
    for name in (
        *("function_call_output", "custom_tool_call_output", "local_shell_call_output", "apply_patch_call_output"),
        *("clock_call_output", "mcp_call", "multi_agent_call_output", "video_metadata_call_output"),
        "video_read_call_output",
    )
}
CODEX_ITEMS = {"compaction_summary": LOGGED, "context_compaction": LOGGED}
BLOCKS = {
    "text": {"text": MARK},
    "thinking": {"thinking": MARK},
    "document": {"title": MARK, "source": {"type": "text", "data": "a"}},
    "search_result": {"source": MARK, "title": "a", "content": [text("b")]},
    "tool_addition": {"tool": {"type": "tool_definition", "definition": tool(MESSAGES, MARK)}},
    "tool_removal": {"tool": {"type": "tool_reference", "name": MARK}},
    "compaction": {"content": MARK, "encrypted_content": "OPAQUE"},
}
BLOCKS |= {name: {"name": "f", "input": {"a": MARK}} for name in ("tool_use", "server_tool_use", "mcp_tool_use")}
BLOCKS |= {name: {"tool_use_id": "a", "content": MARK} for name in ("tool_result", "mcp_tool_result")}
BLOCKS |= {
    f"{name}_tool_result": {"tool_use_id": "a", "content": [{"title": MARK, "encrypted_content": "OPAQUE"}]}
    for name in (
        *("web_search", "web_fetch", "advisor", "tool_search"),
        *("code_execution", "bash_code_execution", "text_editor_code_execution"),
    )
}
BLOCKS |= dict.fromkeys(("image", "container_upload", "redacted_thinking", "mcp_tool_listing", "fallback"), LOGGED)


def test_every_type_of_the_official_packages_has_a_case():
    assert of_responses("input") == set(ITEMS)
    assert sdk_types.type_names(MessagesRequest, "messages", "content") == set(BLOCKS)


def check_fate(agent, path, name, fate, history):
    body = asking(path, *history, QUESTION, tools=[tool(path, "f")])
    if fate == REFUSED:
        assert name in agent.refusal(path, body)
    elif fate == LOGGED:
        assert f"'{name}'" in agent.left_out(path, body)
    else:
        agent.left_out(path, body, shown=[MARK], hidden=["OPAQUE"])


@pytest.mark.parametrize(("name", "fate"), (ITEMS | CODEX_ITEMS).items(), ids=[*ITEMS, *CODEX_ITEMS])
def test_items_of_responses(agent, name, fate):
    check_fate(agent, RESPONSES, name, fate, [QUESTION, {"type": name} | (fate if isinstance(fate, dict) else {})])


@pytest.mark.parametrize(("name", "fate"), BLOCKS.items(), ids=BLOCKS)
@pytest.mark.parametrize("role", ["user", "assistant"])
def test_blocks_of_messages(agent, role, name, fate):
    block = {"type": name} | (fate if isinstance(fate, dict) else {})
    check_fate(agent, MESSAGES, name, fate, [QUESTION, say(role, block)])


def test_an_unknown_item_or_block_is_shown_and_logged(agent):
    novel = {"type": "novel", "payload": MARK}
    assert "'novel'" in agent.left_out(RESPONSES, asking(RESPONSES, QUESTION, novel), shown=[MARK])
    assert "'novel'" in agent.left_out(MESSAGES, asking(MESSAGES, say("assistant", novel), QUESTION), shown=[MARK])
    assert "'novel'" in agent.refusal(CHAT, asking(CHAT, say("user", novel)))


def test_a_sub_agent_gets_its_task(agent):
    def task(payload):
        parts = [
            {"type": "input_text", "text": "Payload:"},
            {"type": "encrypted_content", "encrypted_content": payload},
        ]
        return asking(RESPONSES, {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": parts})

    assert agent.left_out(RESPONSES, task(MARK), shown=[f"/root to /root/a:\\nPayload:\\n{MARK}"]) == ""
    assert "'encrypted_content'" in agent.refusal(RESPONSES, task("gAAAAABo"))


def test_older_forms_of_chat_messages(agent):
    call = {"role": "assistant", "refusal": "REFUSAL", "function_call": {"name": "OLD", "arguments": "{}"}}
    history = [QUESTION, call, {"role": "function", "name": "OLD", "content": MARK}]
    assert agent.left_out(CHAT, asking(CHAT, *history), shown=["REFUSAL", "OLD", MARK]) == ""


def test_a_summary_replaces_what_came_before(agent):
    history = [say("user", text("EARLY")), say("assistant", {"type": "compaction", "content": MARK}), QUESTION]
    agent.left_out(MESSAGES, asking(MESSAGES, *history, system="RULES"), shown=["RULES", MARK], hidden=["EARLY"])


def test_a_system_message_may_last_for_one_turn(agent):
    brief = say("system", text(MARK), clear_at="next_user_message")
    agent.left_out(MESSAGES, asking(MESSAGES, QUESTION, brief), shown=[MARK])
    agent.left_out(MESSAGES, asking(MESSAGES, QUESTION, brief, ANSWER, QUESTION), hidden=[MARK])


def test_a_configuration_update_overrides_the_request(agent):
    form = {"type": "json_schema", "name": "a", "schema": {"const": 7}}
    update = {"type": "configuration_update", "reasoning": {"effort": "none"}, "text": {"format": form}}
    with openai_client(agent.server) as client:
        response = client.responses.create(model="any", input=[update, QUESTION], reasoning={"effort": "high"})
    assert ([item.type for item in response.output], response.output_text.strip()) == (["message"], "7")


ATTACHMENTS = {
    CHAT: sdk_types.type_names(ChatRequest, "messages", "content") - {"text", "refusal"},
    RESPONSES: of_responses("input", "content") - {"input_text", "output_text", "reasoning_text", "refusal"},
    MESSAGES: {"image", "document", "container_upload"},
}


@pytest.mark.parametrize(("path", "name"), [(path, name) for path in PATHS for name in sorted(ATTACHMENTS[path])])
def test_what_the_model_cannot_read_is_refused_only_in_the_newest_message(agent, path, name):
    part = {"type": name, "source": {"type": "base64", "data": "OPAQUE"}}
    shown, reminder = say("user", text("Colour?"), part), {"role": "system", "content": "Be brief."}
    for newest in ([shown], [QUESTION, ANSWER, shown, reminder]):
        refusal = agent.refusal(path, asking(path, *newest))
        assert f"'{name}'" in refusal and "reads only text" in refusal
    result = {
        CHAT: say("tool", part),
        RESPONSES: {"type": "function_call_output", "output": [part]},
        MESSAGES: say("user", {"type": "tool_result", "content": [part]}),
    }[path]
    for earlier in ([shown, ANSWER, QUESTION], [shown, QUESTION], [QUESTION, ANSWER, result]):
        assert agent.left_out(path, asking(path, *earlier), shown=[NOTE], hidden=["OPAQUE"]) == f"the part '{name}'"


def test_pictures_through_the_official_client_of_messages(agent):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    with anthropic_client(agent.server) as client:
        with pytest.raises(anthropic.BadRequestError, match="reads only text"):
            client.messages.create(model="any", max_tokens=1, messages=[say("user", picture), ANSWER])
        beside_a_result = say("user", {"type": "tool_result", "tool_use_id": "a", "content": "Read."}, picture)
        client.messages.create(
            model="any", max_tokens=1, messages=[QUESTION, ANSWER, beside_a_result], extra_body=expecting(shown=[NOTE])
        )


CLIENT_TOOLS = {
    RESPONSES: {"function", "custom", "namespace", "shell", "local_shell", "apply_patch"},
    MESSAGES: {"custom", "bash", "text_editor", "memory", "wait"},
}
TOOL_TYPES = {RESPONSES: of_responses("tools"), MESSAGES: sdk_types.type_names(MessagesRequest, "tools")}


@pytest.mark.parametrize(("path", "name"), [(path, name) for path in TOOL_TYPES for name in sorted(TOOL_TYPES[path])])
def test_every_tool_is_shown_or_else_logged_and_refused_alone(agent, path, name):
    sample = {"type": name, "name": "sample"} | ({"tools": [tool(path, "a")]} if name == "namespace" else {})
    if name.rstrip("_0123456789") in CLIENT_TOOLS[path]:
        shown = "sample" if path == MESSAGES or name in ("function", "custom") else name
        listed = ["sample__a" if name == "namespace" else shown]
        assert agent.left_out(path, asking(path, tools=[sample]), listed=listed) == ""
        return
    both = asking(path, tools=[sample, tool(path, "f")])
    assert agent.left_out(path, both, listed=["f"]) == f"the tool '{name}'"
    forced = {"type": "tool", "name": "sample"} if path == MESSAGES else {"type": name}
    for body in (asking(path, tools=[sample]), both | {"tool_choice": forced}):
        assert f"the tool '{name}' is unavailable" in agent.refusal(path, body)


def test_what_describes_a_tool_is_shown(agent):
    tools = [{"type": "bash_20250124", "name": "bash"}, tool(MESSAGES, "f", input_examples=[{"a": MARK}])]
    with anthropic_client(agent.server) as client:
        checks = expecting(listed=["bash", "f"], shown=['"restart"', MARK])
        client.messages.create(model="any", max_tokens=1, messages=[QUESTION], tools=tools, extra_body=checks)
    group = {"type": "namespace", "name": "n", "description": MARK, "tools": [tool(RESPONSES, "f")]}
    agent.left_out(RESPONSES, asking(RESPONSES, tools=[group]), shown=[MARK])


@pytest.mark.parametrize(
    ("path", "search"),
    [
        (RESPONSES, {"type": "tool_search"}),
        (MESSAGES, {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}),
    ],
)
def test_deferred_tools_are_shown_when_their_search_is_left_out(agent, path, search):
    body = asking(path, tools=[tool(path, "f", defer_loading=True), search])
    assert agent.left_out(path, body, listed=["f"]) == f"the tool '{search['type']}'"


def test_a_search_that_the_client_runs(agent):
    found = {"type": "namespace", "name": "get_", "description": "", "tools": [FUNCTION | {"type": "function"}]}
    found["tools"][0] |= {"name": "weather", "defer_loading": True}
    request = {"model": "any", "tools": [found, CLIENT_SEARCH]}
    with openai_client(agent.server) as client:
        checks = expecting(listed=["tool_search"], hidden=["get_weather"])
        search = client.responses.create(
            **request, input=[QUESTION], tool_choice={"type": "tool_search"}, extra_body=checks
        )
        call = openai.types.responses.ResponseToolSearchCall.model_validate(search.output[-1].to_dict())
        assert (call.execution, call.arguments) == ("client", {})
        output = {"type": "tool_search_output", "call_id": call.call_id, "execution": "client", "tools": [found]}
        checks = expecting(listed=["tool_search"], shown=[FUNCTION["description"]])
        request |= {"tools": [CLIENT_SEARCH], "input": [QUESTION, *search.output, output]}
        call = client.responses.create(**request, extra_body=checks).output[-1]
    assert (call.namespace, call.name, json.loads(call.arguments)) == ("get_", "weather", ARGUMENTS)


def test_added_tools_leave_the_top_of_the_prompt_alone(agent):
    def adding(name):
        return {"type": "additional_tools", "role": "developer", "tools": [tool(RESPONSES, name)]}

    agent.left_out(RESPONSES, asking(RESPONSES, adding("f"), QUESTION, adding(MARK)), listed=["f"], shown=[MARK])
    tools = [tool(MESSAGES, "f"), tool(MESSAGES, "g", description=MARK, defer_loading=True)]
    agent.left_out(MESSAGES, asking(MESSAGES, tools=tools), listed=["f"], hidden=[MARK])
    addition = say("system", {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "g"}})
    agent.left_out(MESSAGES, asking(MESSAGES, QUESTION, addition, tools=tools), listed=["f"], shown=[MARK])


def test_a_removed_tool_cannot_be_called(agent):
    removal = say("system", {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "get_weather"}})
    body = asking(MESSAGES, QUESTION, removal, tools=[{"name": "get_weather", "input_schema": SCHEMA}], max_tokens=30)
    assert "tool_use" not in [block["type"] for block in agent.server.ask(body, path=MESSAGES)["content"]]
    assert "removed" in agent.refusal(MESSAGES, body | {"tool_choice": {"type": "tool", "name": "get_weather"}})
    update = {"type": "configuration_update", "tools": {"replace": [{"definition": tool(RESPONSES, "other")}]}}
    body = asking(RESPONSES, QUESTION, update, tools=[tool(RESPONSES, "get_weather")], tool_choice="required")
    assert agent.server.ask(body | {"parallel_tool_calls": False}, path=RESPONSES)["output"][-1]["name"] == "other"


@pytest.mark.parametrize(
    ("mode", "name", "calls"),
    [("auto", "get_weather", ["get_weather"]), ("auto", "other", []), ("required", "other", ["other"])],
)
def test_allowed_tools(agent, mode, name, calls):
    """The model wants get_weather, and left to itself it writes no other call."""
    names, fields = ["get_weather", "other"], {"model": "any", "parallel_tool_calls": False, "temperature": 0}
    fields["extra_body"] = expecting(listed=names) | {"max_tokens": 60}
    with openai_client(agent.server) as client:
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": name}}]}
        choice, tools = {"type": "allowed_tools", "allowed_tools": allowed}, [tool(CHAT, each) for each in names]
        chat = client.chat.completions.create(**fields, messages=[QUESTION], tools=tools, tool_choice=choice)
        assert [call.function.name for call in chat.choices[0].message.tool_calls or []] == calls
        choice = {"type": "allowed_tools", "mode": mode, "tools": [{"type": "function", "name": name}]}
        fields |= {"input": "Weather?", "tools": [tool(RESPONSES, each) for each in names]}
        output = client.responses.create(**fields, tool_choice=choice).output
        assert [item.name for item in output if item.type == "function_call"] == calls
        for wrong, phrase in [({"type": "function", "name": "absent"}, "'absent'"), ({"type": "mcp"}, "'mcp'")]:
            with pytest.raises(openai.BadRequestError, match=phrase):
                client.responses.create(**fields, tool_choice=choice | {"tools": [wrong]})


def test_custom_tools_in_chat_completions(agent):
    grammar = {"type": "grammar", "grammar": {"syntax": "lark", "definition": MARK}}
    request = {
        "messages": [QUESTION],
        "tools": [{"type": "custom", "custom": {"name": "get_weather", "format": grammar}}],
    }
    with openai_client(agent.server) as client:
        message = client.chat.completions.create(model="any", **request).choices[0].message
    (call,) = message.tool_calls
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "get_weather", ARGUMENTS["city"])
    deltas = [chunk["choices"][0]["delta"] for chunk in agent.server.events(request, CHAT)]
    pieces = [delta["tool_calls"][0]["custom"] for delta in deltas if "tool_calls" in delta]
    assert pieces == [{"name": "get_weather", "input": ""}, {"input": ARGUMENTS["city"]}]
    request["messages"] += [message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "Sunny."}]
    assert agent.left_out(CHAT, request, shown=[MARK, '{"input": "  Z']) == "enforcing the grammar of 'get_weather'"


@pytest.mark.parametrize(
    ("name", "member", "arguments"),
    [
        ("shell", "action", {"commands": ["ls"]}),
        ("local_shell", "action", {"command": ["ls"]}),
        ("apply_patch", "operation", {"type": "create_file", "path": "a", "diff": "+b"}),
    ],
)
def test_typed_tools_of_responses_come_back_as_their_own_items(strata, tmp_path, monkeypatch, name, member, arguments):
    written = json.dumps({"name": name, "arguments": arguments})
    monkeypatch.setitem(caller.CALLS, "json", ["ing.\n", "<tool_call>", f"\n{written}\n"])
    with serve(strata, caller.write(tmp_path, caller.TEMPLATES["json"]), "--ctx", 4096) as server:
        events = server.events(asking(RESPONSES, tools=[{"type": name}]), RESPONSES)
    pydantic.TypeAdapter(list[openai.types.responses.ResponseStreamEvent]).validate_python(events)
    call = events[-1]["response"]["output"][-1]
    assert call["type"] == f"{name}_call" and arguments.items() <= call[member].items()
