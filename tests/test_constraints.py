"""Constrained replies, logprobs and logit biases, through the server.

The model has random weights and little more than bytes for tokens, so it tries everything that a constraint allows.
"""

import contextlib
import decimal
import functools
import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import caller
import drive
import gguf_files
import jsonschema
import numpy as np
import pydantic
import pytest
import referencing
from fixtures.vocabulary import TEMPLATE
from serving import serve

SEEDS = 10

# Left to itself, a random model would seldom close anything.
HURRY = {ord('"'): 4, ord("]"): 1, ord("}"): 1, ord(","): 1, ord(" "): -4, ord("\t"): -4}

# The server finds a model's form of call by what its template mentions.
TEMPLATES = {
    "xml": "{# tools tool_calls <function= #}" + TEMPLATE + "<think>",
    "json": "{# tools tool_calls #}" + TEMPLATE,
    "list": "{# tools tool_calls <|tool_call|> #}" + TEMPLATE,
}


def record(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def text(**keywords):
    return {"type": "string", **keywords}


def several(items, fewest=2, most=4):
    return {"type": "array", "items": items, "minItems": fewest, "maxItems": most}


SCHEMAS = {
    "any object": {"type": "object", "required": ["a"]},
    "scalars": several({"type": ["null", "boolean", "integer", "number", "string"]}),
    "lengths": several(text(minLength=3, maxLength=5)),
    "integers": several({"type": "integer", "minimum": -17, "exclusiveMaximum": 230, "multipleOf": 7}),
    "fractions": several({"type": "number", "exclusiveMinimum": 0.1, "maximum": 0.25}),
    "listed": several({"enum": ["a", "ab", 'é"\n', 1, 12, 0.1, None, [1, {"k": 2}]]}),
    "patterns": record(
        code=text(pattern=r"^[A-Z]{2}-\d{3}(\.[α-ω😀]+)?$", maxLength=9),
        inside=text(pattern="ab", minLength=4, maxLength=6),
        ahead=text(pattern=r"^(?!.*aa)(?=.*c)[abc]{3,6}$"),
    ),
    "times": record(**{name: text(format=name) for name in ("date", "time", "date-time", "duration")}),
    "addresses": record(**{name: text(format=name) for name in ("ipv4", "ipv6", "uuid")}),
    "names": record(**{name: text(format=name, maxLength=20) for name in ("email", "hostname", "uri")}),
    "optional": record(optional=("a", "ab", "中"), a=text(), ab={"type": "null"}, b={"const": 1}, 中={}),
    "map": {"type": "object", "propertyNames": {"pattern": "^[xy]$"}, "additionalProperties": {"type": "boolean"}},
    "others": {**record(optional=("e",), e={"const": 1}), "additionalProperties": {"const": 2}},
    "tuple": {"type": "array", "prefixItems": [{"const": "at"}, {"type": "integer"}], "items": False, "minItems": 2},
    "records": several(record(identifier={"type": "integer", "minimum": 0}, finished={"type": "boolean"}), 3, 3),
    "tree": record(leaf={"enum": [0, 1]}, children=several({"$ref": "#"}, 0, 1)),
    "expression": {
        "$ref": "#/$defs/term",
        "$defs": {"term": {"anyOf": [{"type": "integer"}, record(minus={"$ref": "#/$defs/term"})]}},
    },
    "union": {"oneOf": [record(kind={"const": "a"}, x=text()), record(kind={"const": "b"}, x={"type": "number"})]},
    "overlap": several({"anyOf": [{"type": "integer", "maximum": 5}, {"type": "number", "minimum": 3}]}),
    "merged": {
        "allOf": [
            {"type": "object", "properties": {"n": {"minimum": 40}}, "required": ["n"]},
            {"properties": {"n": {"type": "integer", "maximum": 45}, "s": text(maxLength=2)}, "required": ["s"]},
        ]
    },
    "notes": record(a=text(format="colour", javaType="Colour", minItems="many"), b={"type": "null", "id": "b"}),
    "more formats": record(
        **{name: text(format=name, maxLength=12) for name in ("uri-reference", "regex", "idn-email", "idn-hostname")}
    ),
    "unique words": several(text(pattern="^[ab]{1,2}$"), 5, 9) | {"uniqueItems": True},
    "unique numbers": several({"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.25}, 4, 9)
    | {"uniqueItems": True},
    "unique records": several(record(optional="b", a={"type": "boolean"}, b={"const": [1]}), 3, 9)
    | {"uniqueItems": True},
    "contains": several({"enum": [1, 2, 3]}, 0, 4) | {"contains": {"const": 2}, "minContains": 2, "maxContains": 3},
    "cents": several({"type": "number", "multipleOf": 0.01, "minimum": -50, "maximum": 50}),
    "pattern members": record(xa={"minimum": 3, "maximum": 5})
    | {"patternProperties": {"^x[ab]$": {"type": "integer"}, "^[xy]b$": {"enum": [1, None]}}, "minProperties": 2},
    "counted members": record(optional="abcd", **dict.fromkeys("abcd", {"const": 0}))
    | {"minProperties": 2, "maxProperties": 3},
    "full map": {
        "type": "object",
        "propertyNames": {"pattern": "^[xyz]$"},
        "additionalProperties": {"type": "null"},
        "minProperties": 3,
    },
    "dependents": record(optional="abcd", **dict.fromkeys("abcd", {"type": "boolean"}))
    | {
        "dependentRequired": {"a": ["c"], "d": ["b"]},
        "dependentSchemas": {"b": {"properties": {"c": {"const": True}}}},
    },
    "one member of two": record(optional="ab", a={"type": "null"}, b={"type": "null"})
    | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "one range of two": several({"oneOf": [{"type": "integer"}, {"type": "number"}], "minimum": 0, "maximum": 3}),
    "not": several(text(pattern="^[abc]$") | {"not": {"enum": ["b"]}}),
    "if": record(kind={"enum": ["a", "b"]}, size={"enum": [1, 2, 3]})
    | {
        "if": {"properties": {"kind": {"const": "a"}}},
        "then": {"properties": {"size": {"maximum": 1}}},
        "else": {"properties": {"size": {"minimum": 2}}},
    },
    "unevaluated": {
        "type": "object",
        "allOf": [{"properties": {"a": {"type": "boolean"}}, "required": ["a"]}],
        "unevaluatedProperties": {"type": "array", "prefixItems": [{"const": 1}], "unevaluatedItems": False},
    },
    "draft 3": {
        "$schema": "http://json-schema.org/draft-03/schema#",
        "type": "object",
        "properties": {"n": {"type": "integer", "divisibleBy": 3, "required": True}, "m": {"type": "null"}},
        "extends": {"properties": {"n": {"minimum": 1, "maximum": 20}}},
        "dependencies": {"n": "m"},
    },
    "draft 4": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "id": "urn:example:sizes",
        "definitions": {
            "size": {"id": "#size", "type": "integer", "minimum": 0, "maximum": 3, "exclusiveMaximum": True}
        },
        **record(optional="ab", a={"$ref": "#size"}, b={"$ref": "#/definitions/size"}),
        "dependencies": {"b": ["a"]},
    },
}

TOOLS = {
    "edit": record(optional=("all",), path=text(minLength=1, maxLength=8), all={"type": "boolean"}),
    "edit_many": record(lines=several({"type": "integer", "minimum": 1, "maximum": 99}), mode={"enum": ["1", "a b"]}),
    "wait": record(),
}
ASKING = {"messages": [{"role": "user", "content": "Go on."}], "max_tokens": 2000, "temperature": 1}
CALLING = ASKING | {
    "tools": [{"type": "function", "function": {"name": name, "parameters": TOOLS[name]}} for name in TOOLS]
}


def validate(value, schema):
    """In doubles, 0.07 would not be a multiple of 0.01."""

    def multiple_of(validator, factor, number, _):
        if validator.is_type(number, "number") and decimal.Decimal(str(number)) % decimal.Decimal(str(factor)):
            yield jsonschema.ValidationError(f"{number} is not a multiple of {factor}")

    latest = jsonschema.Draft202012Validator
    draft = jsonschema.validators.validator_for(schema, default=latest)
    validator = jsonschema.validators.extend(draft, {"multipleOf": multiple_of})
    validator(schema, format_checker=latest.FORMAT_CHECKER, registry=referencing.Registry()).validate(value)


@pytest.fixture(scope="module")
def servers(strata, models, tmp_path_factory):
    """`servers(form, *options)` serves the random model, with the markers of calls among its tokens."""

    @functools.cache
    def start(form, *options):
        model = caller.write_random(tmp_path_factory.mktemp(form), models("qwen35moe"), TEMPLATES[form])
        return stack.enter_context(serve(strata, model, "--threads", 1, "--ctx", 4096, *options))

    with contextlib.ExitStack() as stack:
        yield start


def complete(server, schema, seed):
    body = {"prompt": f"Go on, {seed}", "json_schema": schema, "seed": seed, "temperature": 1, "logit_bias": HURRY}
    return server.ask(body | {"max_tokens": 2000})


def chat(server, body, **keywords):
    return server.ask(body, path="/v1/chat/completions", **keywords)


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_reply_is_valid(servers, name):
    texts = set()
    for seed in range(SEEDS):
        choice = complete(servers("json"), SCHEMAS[name], seed)["choices"][0]
        assert choice["finish_reason"] == "stop"
        validate(json.loads(choice["text"]), SCHEMAS[name])
        texts.add(choice["text"])
    assert len(texts) > 1


class Order(pydantic.BaseModel):
    tags: Annotated[set[Annotated[str, pydantic.Field(pattern="^[ab]$")]], pydantic.Field(min_length=2)]
    words: set[str]
    file: Path
    key: pydantic.UUID4
    blob: bytes
    packed: pydantic.Base64Bytes = pydantic.Field(max_length=8)
    host: pydantic.IPvAnyAddress
    price: float = pydantic.Field(multiple_of=0.01)
    sizes: dict[Annotated[str, pydantic.Field(pattern="^[SML]$")], bool]


def test_pydantic_accepts_the_replies_to_its_own_schema(servers):
    schema = Order.model_json_schema()
    for seed in range(SEEDS):
        reply = complete(servers("json"), schema, seed)["choices"][0]["text"]
        validate(json.loads(reply), schema)
        Order.model_validate_json(reply)


def test_drafts_do_not_change_a_constrained_reply(servers):
    drafted = accepted = 0
    for seed in range(3):
        plain, fast = (complete(s, SCHEMAS["records"], seed) for s in (servers("json", "--spec", n) for n in (1, 4)))
        assert plain["choices"] == fast["choices"]
        drafted += fast["timings"].get("draft_n", 0)
        accepted += fast["timings"].get("draft_n_accepted", 0)
    assert 0 < accepted < drafted


def test_the_load_generator_passes(strata, parrot):
    with serve(strata, parrot) as server:
        options = ("--port", str(server.port), "--prompts", "64", "--new", "32", "--rounds", "1", "--constrained")
        assert subprocess.check_output([sys.executable, drive.__file__, *options], text=True).count("constraint") == 3


def calls_of(reply):
    choice = reply["choices"][0]
    assert (choice["finish_reason"], choice["message"]["content"] or "") == ("tool_calls", "")
    calls = [call["function"] for call in choice["message"]["tool_calls"]]
    for call in calls:
        validate(json.loads(call["arguments"]), TOOLS[call["name"]])
    return [call["name"] for call in calls]


@pytest.mark.parametrize("form", TEMPLATES)
def test_required_and_named_tools(servers, form):
    def ask(seed, **fields):
        body = CALLING | {"seed": seed, "temperature": 3, "thinking_budget_tokens": 3, "logit_bias": HURRY, **fields}
        return calls_of(chat(servers(form), body))

    parallel = [ask(seed, tool_choice="required") for seed in range(8)]
    assert max(map(len, parallel)) > 1
    assert ask(0, tool_choice="required", logit_bias=HURRY | {ord("w"): 50})[0] == "wait"
    for seed, name in enumerate(TOOLS):
        assert len(ask(seed, tool_choice="required", parallel_tool_calls=False)) == 1
        assert ask(seed, tool_choice={"type": "function", "function": {"name": name}}) == [name]


@pytest.mark.parametrize("form", ["xml", "json"], ids=["opened by the prompt", "opened by the model"])
@pytest.mark.parametrize("schema", [None, SCHEMAS["tuple"]])
@pytest.mark.parametrize("budget", [0, 6])
def test_a_spent_budget_ends_the_reasoning(servers, models, form, schema, budget):
    tokens = gguf_files.read(models("qwen35moe").path)[0]["tokenizer.ggml.tokens"]
    biases = {tokens.index("<think>"): 50 if form == "json" else 0, tokens.index("</think>"): -50, ord("a"): 25}
    body = ASKING | {"thinking_budget_tokens": budget, "logit_bias": biases, "json_schema": schema, "seed": 1}
    reply = chat(servers(form), body | {"max_tokens": 2000 if schema else 20})
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == budget + 1  # with </think>
    if schema:
        message = reply["choices"][0]["message"]
        assert message.get("reasoning_content", "") == "a" * budget
        validate(json.loads(message["content"]), schema)


def test_the_token_of_a_call_does_not_lift_the_budget_unless_a_call_follows(servers, models):
    marker = len(gguf_files.read(models("qwen35moe").path)[0]["tokenizer.ggml.tokens"]) - 8
    body = ASKING | {"thinking_budget_tokens": 6, "logit_bias": {marker: 50}, "max_tokens": 20}
    reply = chat(servers("xml"), body)
    assert reply["choices"][0]["message"]["reasoning_content"] == "<tool_call>" * 6


def test_json_object(servers):
    body = ASKING | {
        "response_format": {"type": "json_object"},
        "logit_bias": HURRY,
        "thinking_budget_tokens": 3,
        "seed": 1,
    }
    assert isinstance(json.loads(chat(servers("xml"), body)["choices"][0]["message"]["content"]), dict)


def test_an_unsupported_keyword_is_named_unless_a_tool_is_lenient(servers):
    schema = record(tags=text(pattern=r"(a)\1", maxLength=2))
    named = "'pattern' at #/properties/tags"
    format_ = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    assert named in chat(servers("json"), ASKING | {"response_format": format_}, status=400)["error"]["message"]

    def call(strict, status):
        tool = {"type": "function", "function": {"name": "tag", "parameters": schema, "strict": strict}}
        other = {"type": "function", "function": {"name": "other", "parameters": record(), "strict": True}}
        body = ASKING | {"tools": [tool, other], "tool_choice": "required", "parallel_tool_calls": False, "seed": 1}
        return chat(servers("json"), body | {"thinking_budget_tokens": 0}, status=status)

    assert f"tool 'tag': the schema keyword {named}" in call(True, 400)["error"]["message"]
    assert call(False, 200)["choices"][0]["finish_reason"] == "tool_calls"


def test_logprobs_are_the_models_own(strata, cpu, models):
    """Neither the bias, the temperature nor the schema shows in them."""
    model, word = models("qwen35moe"), b'"abca"'
    body = {"prompt": model.tokens[:5], "json_schema": {"const": "abca"}, "logprobs": 5, "max_tokens": len(word)}
    with serve(strata, model) as server:
        reply = server.ask(body | {"logit_bias": dict.fromkeys(word, 50), "temperature": 0.5})["choices"][0]
    assert reply["logprobs"]["tokens"] == list(word.decode())
    logits = cpu.logits(model, [*body["prompt"], *word], "--step", 1)[4:-1].astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    assert reply["logprobs"]["token_logprobs"] == pytest.approx(expected[range(len(word)), list(word)], abs=1e-4)
    for tops, row in zip(reply["logprobs"]["top_logprobs"], expected, strict=True):
        assert max(tops.values()) == pytest.approx(row.max(), abs=1e-4)
        known = np.sort(row)[-5:]
        assert sum(np.abs(known - value).min() > 1e-4 for value in tops.values()) <= 1  # the chosen one
