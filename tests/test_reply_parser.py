"""The parser of replies, on what models write. However a reply is cut into tokens, it gives the same parts."""

import json

import pytest
from replies import CUT, SPELLED, function, parse_replies, parts, tagged, xml


def edit(arguments):
    return tagged(f'{{"name": "edit", "arguments": {arguments}}}')


PING = ("ping", {})
BARE_PING = '{"name": "ping", "arguments": {}}'
CODE = '    if a < b:\n\treturn "\\n" + "中😀"  \n\n'
QUOTED = "a</parameter>b\n</parameter>\nc\n<parameter=other>\n</function>\nd<tool_call></think>"
CASES = {
    "reasoning": (
        "xml",
        "<think>\nHm.\n\nSo.\n</think>\n\n  Yes.\n",
        [("reasoning", "Hm.\n\nSo."), ("text", "  Yes.\n")],
    ),
    "empty reasoning": ("xml", "\n<think>\n\n</think>\n\nYes.", [("text", "Yes.")]),
    "only the first line breaks are layout": ("xml", "<think></think>\n \nYes.", [("text", " \nYes.")]),
    "unfinished reasoning": ("xml", "<think>Hm. <" + CUT, [("reasoning", "Hm. <")]),
    "a spelled tag does not end reasoning": (
        "xml",
        "<think>a <¦/think> b</think>c <¦think>",
        [("reasoning", "a </think> b"), ("text", "c <think>")],
    ),
    "stray tags are dropped": ("xml", "a</think>b<think>c", [("text", "abc")]),
    "text that begins like a call": ("xml", " \n<func <tool_c\n<function=", [("text", " \n<func <tool_c\n<function=")]),
    "two calls": (
        "xml",
        f"<think>Hm.</think>\n\nWait.\n\n{xml('edit', count=1)}\n{xml('ping')}\n",
        [("reasoning", "Hm."), ("text", "Wait."), ("edit", {"count": 1}), PING],
    ),
    "strings keep their white space": (
        "xml",
        xml("edit", text=CODE, maybe=CODE),
        [("edit", {"text": CODE, "maybe": CODE})],
    ),
    "types follow the schema, in any order": (
        "xml",
        xml("edit", items='[1, "2"]', flag="True", count=" 7", path="007", text="7", maybe="null"),
        [("edit", {"items": [1, "2"], "flag": True, "count": 7, "path": "007", "text": "7", "maybe": None})],
    ),
    "types behind any reference": (
        "xml",
        xml("edit", branch=7, escaped=7),
        [("edit", {"branch": "7", "escaped": "7"})],
    ),
    "what fits no type stays text": (
        "xml",
        xml("edit", count="many", maybe="12", text='"a"', items="[1,"),
        [("edit", {"count": "many", "maybe": "12", "text": '"a"', "items": "[1,"})],
    ),
    "a NUL after a number": ("xml", xml("edit", count="1\0"), [("edit", {"count": "1\0"})]),
    "undeclared values": (
        "xml",
        xml("edit", a="1.5", b="007", c="{'k': None,}", loop=str(2**70)),
        [("edit", {"a": 1.5, "b": "007", "c": {"k": None}, "loop": 2**70})],
    ),
    "empty and inline values": (
        "xml",
        tagged('<function="edit"><parameter=text>\n</parameter> <parameter=path>a</parameter></function>'),
        [("edit", {"text": "", "path": "a"})],
    ),
    "tags inside a value": ("xml", xml("edit", text=QUOTED), [("edit", {"text": QUOTED})]),
    "too long a name is no parameter's": ("xml", xml("edit", **{"k" * 300: 1}), [("edit", {})]),
    "no closing of parameters": (
        "xml",
        tagged("<function=edit>\n<parameter=text>\na\n<parameter=count>\n2\n</function>"),
        [("edit", {"text": "a", "count": 2})],
    ),
    "no closing of the function": (
        "xml",
        tagged("<function=edit>\n<parameter=count>\n2\n</parameter>") + "\nDone.",
        [("edit", {"count": 2}), ("text", "Done.")],
    ),
    "no closing at all": ("xml", "<tool_call>\n<function=edit>\n<parameter=text>\na", [("edit", {"text": "a"})]),
    "no opening": ("xml", f"So:\n{function('ping')}\n</tool_call>", [("text", "So:"), PING]),
    "cut short": ("xml", "<tool_call>\n<function=edit>\n<parameter=text>\nab" + CUT, [("edit", '{"text": "ab')]),
    "cut short before the name": ("xml", "<tool_call>\n<function=ed" + CUT, [("text", "<tool_call>\n<function=ed")]),
    "an unknown tool is the client's to refuse": ("xml", xml("other"), [("other", {})]),
    "no call after all": ("xml", "Use <tool_call> tags.", [("text", "Use <tool_call> tags.")]),
    "a quoted call": ("xml", f"```\n{function('ping')}\n```", [("text", f"```\n{function('ping')}\n```")]),
    "a call before the end of reasoning": (
        "xml",
        f"<think>Hm.\n{xml('ping')}\n</think>\n",
        [("reasoning", "Hm."), PING],
    ),
    "a call without an end of reasoning": ("json", f"<think>Hm.\n{tagged(BARE_PING)}", [("reasoning", "Hm."), PING]),
    "thoughts about calls": (
        "xml",
        f"<think>{xml('other')} or <tool_call><function=ping>?</think>No.",
        [("reasoning", f"{xml('other')} or <tool_call><function=ping>?"), ("text", "No.")],
    ),
    "the other form": ("xml", tagged(BARE_PING), [PING]),
    "JSON": (
        "json",
        "Wait.\n" + edit(json.dumps({"text": CODE, "items": [{"a": "}]"}], "count": -2})) + "\n" + tagged(BARE_PING),
        [("text", "Wait."), ("edit", {"text": CODE, "items": [{"a": "}]"}], "count": -2}), PING],
    ),
    "JSON of the wrong types": (
        "json",
        edit('{"count": "7", "text": 7, "items": "[1]", "flag": "false", "path": null}'),
        [("edit", {"count": 7, "text": "7", "items": [1], "flag": False, "path": None})],
    ),
    "JSON under a branch that allows anything": (
        "json",
        edit('{"anything": "7", "either": {"a": 1}, "count": 1.5}'),
        [("edit", {"anything": "7", "either": {"a": 1}, "count": 1.5})],
    ),
    "JSON with slips": (
        "json",
        edit("""{"text": "a\n\\d\\'\\ud83d\\u12", 'path': 'a"', "items": ["b\n", True,],}"""),
        [("edit", {"text": "a\n\\d'\ufffd\\u12", "path": 'a"', "items": ["b\n", True]})],
    ),
    "arguments first": ("json", tagged('{"parameters": {"count": "1"}, "name": "edit"}'), [("edit", {"count": 1})]),
    "arguments in a string": ("json", edit(json.dumps('{"count": 1}')), [("edit", {"count": 1})]),
    "no arguments": ("json", tagged('{"name": "ping"}'), [PING]),
    "too few and too many braces": (
        "json",
        tagged('{"name": "edit", "arguments": {"count": 1\n') + tagged(BARE_PING + "}"),
        [("edit", {"count": 1}), PING],
    ),
    "a spelled opening": ("json", f"<¦tool_call>{BARE_PING}<¦/tool_call>", [PING]),
    "bare JSON": ("json", BARE_PING, [PING]),
    "JSON that is an answer": ("json", '{"name": "Ada", "a": [{}]}', [("text", '{"name": "Ada", "a": [{}]}')]),
    "a list": (
        "list",
        f'<|tool_call|>[{{"arguments": {{"text": "a"}}, "name": "edit"}}, {BARE_PING}]',
        [("edit", {"text": "a"}), PING],
    ),
    "a list as Granite 3.1 writes it": ("list", '<¦tool_call>[{"arguments": {}, "name": "ping"}]', [PING]),
    "an empty list": ("list", "[]", [("text", "[]")]),
}


@pytest.fixture
def parse(build_dir, tmp_path):
    return lambda form, reply, *task, **named: parse_replies(build_dir, tmp_path, form, [reply], *task, **named)[0]


@pytest.mark.parametrize("name", CASES)
def test_replies(parse, name):
    form, reply, expected = CASES[name]
    for events in parse(form, reply):
        assert parts(events, reply.endswith(CUT)) == expected


@pytest.mark.parametrize("text", ["a\n<parameter=count>\nabc", "a\n</function>\n<¦/tool_call>"])
def test_a_constrained_string_ends_where_the_constraint_ends_it(parse, text):
    for events in parse("xml", xml("edit", text=text), required=True):
        assert parts(events) == [("edit", {"text": text.replace(SPELLED, "")})]


@pytest.mark.parametrize(("form", "reply"), [("xml", xml("edit", text="abcdef")), ("json", edit('{"text": "abcdef"}'))])
def test_a_string_streams_as_it_is_written(parse, form, reply):
    assert "".join(text for _, text in parse(form, reply)[0] if len(text) == 1 and text.isalpha()) == "abcdef"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("a 中END b", [("text", "a ")]),
        ("a 中EN", [("text", "a 中EN")]),
        ("<think>中END</think>a中END", [("reasoning", "中END"), ("text", "a")]),
        ("中E" + xml("edit", text="中END"), [("text", "中E"), ("edit", {"text": "中END"})]),
        ("中END" + xml("ping"), []),
    ],
)
def test_stop_strings_apply_to_the_text_alone(parse, reply, expected):
    for events in parse("xml", reply, ["中END"]):
        assert parts(events) == expected
