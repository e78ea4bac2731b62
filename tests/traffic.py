"""Requests of every kind for a random model, whose replies depend on the whole prompt, and a way to compare answers."""

import json
from dataclasses import dataclass

import caller
from serving import CHAT, MESSAGES, RESPONSES, read_events

COMPLETIONS = "/v1/completions"
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "pattern": "^[A-Z][a-z]{1,3}$"},
        "days": {"type": "array", "items": {"$ref": "#/$defs/day"}, "maxItems": 1},
    },
    "$defs": {"day": {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 7}, {"enum": ["all", None]}]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
KINDS = ("plain", "thinking", "schema", "call")

# What differs between two right answers.
INCIDENTAL = {"id", "call_id", "item_id", "created", "created_at", "completed_at", "timings", "sequence_number"}
INCIDENTAL |= {"cached_tokens"}


@dataclass(frozen=True)
class Answer:
    status: int
    content: object  # of a stream, its events

    @property
    def error(self):
        """The message of a refusal, or of a stream that ends in one."""
        last = self.content[-1] if isinstance(self.content, list) else self.content
        return (last.get("response", last).get("error") or {}).get("message")


def write_model(folder, models):
    """It has recurrent layers, sparse attention, experts and a draft layer."""
    return caller.write_random(folder, models("qwen4exp-odd"), caller.TEMPLATES["xml"])


def chat(turns, kind):
    messages = [{"role": "system", "content": "Be brief."}]
    for turn in turns[:-1]:
        call = {"id": turn, "type": "function", "function": {"name": "f", "arguments": json.dumps({"city": turn})}}
        messages += [
            {"role": "user", "content": [{"type": "text", "text": turn}]},
            {"role": "assistant", "content": "So.", "reasoning_content": "Hm.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": turn, "content": "Sun."},
        ]
    return {"messages": [*messages, {"role": "user", "content": turns[-1]}]} | {
        "plain": {"reasoning_effort": "none", "stop": ["ee", "\n\n"]},
        "thinking": {"reasoning_effort": "low", "thinking_budget_tokens": 4},
        "schema": {
            "reasoning_effort": "none",
            "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        },
        "call": {
            "reasoning_effort": "none",
            "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
            "tool_choice": {"type": "function", "function": {"name": "f"}},
        },
    }[kind]


def responses(turns, kind):
    items = []
    for turn in turns[:-1]:
        items += [
            {"role": "user", "content": turn},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "function_call", "call_id": turn, "name": "f", "arguments": json.dumps({"city": turn})},
            {"type": "function_call_output", "call_id": turn, "output": "Sun."},
        ]
    direct = {"reasoning": {"effort": "none"}}
    return {"instructions": "Be brief.", "input": [*items, {"role": "user", "content": turns[-1]}]} | {
        "plain": direct | {"tools": [{"type": "custom", "name": "g"}], "tool_choice": "none"},
        "thinking": {"include": ["reasoning.encrypted_content"]},
        "schema": direct | {"text": {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}}},
        "call": direct
        | {
            "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
            "tool_choice": {"type": "function", "name": "f"},
        },
    }[kind]


def messages(turns, kind):
    history = []
    for turn in turns[:-1]:
        call = {"type": "tool_use", "id": turn, "name": "f", "input": {"city": turn}}
        history += [
            {"role": "user", "content": turn},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": turn, "content": "Sun."}]},
        ]
    direct = {"thinking": {"type": "disabled"}}
    return {"system": "Be brief.", "messages": [*history, {"role": "user", "content": turns[-1]}]} | {
        "plain": direct | {"stop_sequences": ["ee"]},
        "thinking": {"thinking": {"type": "enabled", "budget_tokens": 4}},
        "schema": direct | {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        "call": direct
        | {"tools": [{"name": "f", "input_schema": SCHEMA}], "tool_choice": {"type": "tool", "name": "f"}},
    }[kind]


def completions(turns, kind):
    return {"prompt": ", and then ".join(turns)} | {
        "plain": {"stop": "ee", "repeat_penalty": 1.2},
        "thinking": {"logprobs": 2, "cache_prompt": False},  # a resumed prompt is rounded differently
        "schema": {"json_schema": SCHEMA},
        "call": {"prompt": list(" ".join(turns).encode())},
    }[kind]


BODIES = {CHAT: chat, RESPONSES: responses, MESSAGES: messages, COMPLETIONS: completions}


def body(path, turns, kind, stream=False):
    """A request after a call for each of `turns` but the last. The biases keep a constrained reply short."""
    limit = 100 if kind in ("schema", "call") and path != COMPLETIONS else 12
    biases = {ord(" "): -8, ord("\t"): -8, ord("\n"): -4}
    sampling = {"max_tokens": limit, "seed": len(turns), "temperature": 1, "logit_bias": biases, "stream": stream}
    return sampling | BODIES[path](turns, kind)


def essence(value):
    if isinstance(value, list):
        return [essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "cache_read_input_tokens" in value:
        total = value["input_tokens"] + value["cache_read_input_tokens"]
        value = value | {"input_tokens": total, "cache_read_input_tokens": 0}
    return {key: item is None if key in INCIDENTAL else essence(item) for key, item in value.items()}


def says_nothing(event):
    """How many of these a stream has depends on how long it waits."""
    choice = (event.get("choices") or [{}])[0]
    empty = choice.get("delta") == {} or choice.get("text") == ""
    return event.get("type") in ("ping", "response.in_progress") or (empty and not choice["finish_reason"])


def gather_logprobs(events):
    """Into the last event, since which event reports a token depends on timing."""
    choices = [choice for event in events for choice in event.get("choices", []) if choice.get("logprobs")]
    parts = [choice.pop("logprobs") for choice in choices]
    if parts:
        choices[-1]["logprobs"] = {key: [item for part in parts for item in part[key]] for key in parts[0]}
    return events


def ask(server, path, body):
    with server.send(body, path=path) as connection:
        response = connection.getresponse()
        if response.headers["Content-Type"] != "text/event-stream":
            return Answer(response.status, essence(json.load(response)))
        events = gather_logprobs(list(read_events(response)))
        return Answer(response.status, essence([event for event in events if not says_nothing(event)]))
