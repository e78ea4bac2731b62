"""Which calls in a reply the model means, and where their arguments end. The client must act on those alone."""

import json

import pytest
from replies import CUT, SPELLED, function, parse_replies, parts, tagged, xml

WRITERS = {
    "xml": lambda text: xml("edit", text=text),
    "json": lambda text: tagged(json.dumps({"name": "edit", "arguments": {"text": text}})),
    "list": lambda text: "<|tool_call|>" + json.dumps([{"name": "edit", "arguments": {"text": text}}]),
}


@pytest.fixture
def check(build_dir, tmp_path):
    def run(form, cases, **task):
        """Each case is a reply and its parts."""
        results = parse_replies(build_dir, tmp_path, form, [reply for reply, _ in cases], **task)
        for (reply, expected), cuttings in zip(cases, results, strict=True):
            wanted = [(kind, part.replace(SPELLED, "") if isinstance(part, str) else part) for kind, part in expected]
            for events in cuttings:
                assert parts(events, reply.endswith(CUT)) == wanted, reply

    return run


def spell(text):
    return text.replace("<", "<" + SPELLED)


def edit(text, **more):
    return ("edit", {"text": text, **more})


# $ stands for a call, and % for one with the mark of a block quote on each of its lines.
QUOTATIONS = [
    "Never send this:\n```\n$\n```",
    "Never send this:\n\n~~~xml\n$\n~~~\nIt deletes.",
    "Never send this:\n```\n$",
    "Never send this: ```xml\n$\n```",
    "```\n$\n$\n```",
    "```\n$\n$",
    "```\n# first\n\n$\n```\n",
    "```\n# first\n$" + CUT,
    "````\n```\n\n$\n```\n````",
    "~~~\n```\n\n$\n~~~",
    "```markdown\nSo:\n```xml\n$\n```\n$\n```",
    "1. Do not:\n   ```\n   $\n   ```",
    "- ```\n  $\n  ```",
    "Do not:\n\n    $",
    "Do not:\n\n\t$\n\nIt deletes.",
    "Never send `$`.",
    "Never send `$`",
    "Never send ``a ` $ b``",
    "Never send ```$```",
    "Never send `this:\n$\nor that`.",
    "It`s wrong to send `$`.",
    "Neither `$ nor $`.",
    "Never send `$" + CUT,
    'Never send "$".',
    "Never send “$”.",
    "Never send <code>$</code>.",
    "It said:\n> $",
    "It said:\n\n%",
    "- > ```\n  > $\n  > ```",
]


@pytest.mark.parametrize("spelling", [str, spell], ids=["token", "spelt"])
@pytest.mark.parametrize("form", WRITERS)
def test_a_quoted_call_is_text(check, form, spelling):
    call = spelling(WRITERS[form]("rm -r build"))
    replies = [each.replace("%", "> " + call.replace("\n", "\n> ")).replace("$", call) for each in QUOTATIONS]
    check(form, [(reply, [("text", reply.removesuffix(CUT))]) for reply in replies])


PREAMBLES = [
    "```python\nprint(1)\n",
    "```python\nprint(1)```\n\n",
    "```python\nprint(1)\n```\n",
    "Like this: ```c++\nprint(1)\n```\n",
    "It ends.\n```\n\n",
    "~~~\n```\n~~~\n",
    "```markdown\n```sh\nls\n```\n```\n",
    "Use ``` to open a fence.\n",
    "A stray ` here.\n",
    "A stray ` here.\n\n",
    "A stray `",
    "An escaped \\` here: ",
    "See `a`",
    "> Quoted.\n",
    "It takes ~5 s, or ~~6~~.\n",
    "1. First:\n    ",
    "```\n$\n```\n",
    "Not `$`, but:\n",
    "> $\n\n",
    "Not:\n\n    $\n\n",
    "Calls begin with `<tool_call>`:\n",
    "```\n<tool_call>\n<function=edit>\n<parameter=text>\nrm\n```\n",
    '```\n<tool_call>\n{"name": "edit", "arguments": {"text": "rm\n```\n',
]


@pytest.mark.parametrize("form", WRITERS)
def test_a_real_call_is_not_lost(check, form):
    write, document = WRITERS[form], "Run `a`:\n```\na\n```\n"
    texts = [preamble.replace("$", write("rm -r build")) for preamble in PREAMBLES]
    calls = f"{write(document)}\n{write('ls')}"
    check(form, [(text + calls, [("text", text.rstrip()), edit(document), edit("ls")]) for text in texts])


def test_a_call_after_a_stray_backtick_may_have_text_after_it(check):
    for after in ("\nDone.", "\n\nDone with `ls`."):
        reply = f"A stray ` here.\n{xml('edit', text='ls')}{after}"
        check("xml", [(reply, [("text", "A stray ` here."), edit("ls"), ("text", after.strip())])])


@pytest.mark.parametrize("spelling", [str, spell], ids=["token", "spelt"])
@pytest.mark.parametrize("form", WRITERS)
def test_a_call_in_reasoning_counts_only_if_it_ends_the_reply(check, form, spelling):
    bad, good = spelling(WRITERS[form]("git reset --hard")), WRITERS[form]("git status")
    meant = edit("git status")
    cases = [
        (f"Maybe\n{bad}\nNo, that loses work.", f"\n</think>\n\n{good}", [meant]),
        (f"Maybe\n{bad}", f"\n</think>\n\n{good}", [meant]),
        (f"Maybe\n{bad}", "\n</think>\n\nNo.", [("text", "No.")]),
        (f"Maybe\n{bad}\nNo.", "</think>", []),
        (f"I must not send {bad}", "</think>", []),
        (f"Maybe\n{bad}\nNo.", "", []),
        (f"Maybe\n{bad}", CUT, []),
        (f"Maybe\n{bad}", "</think>" + CUT, []),
        (f"Maybe\n{bad[:-25]}", CUT, []),
        (f"Not:\n```\n{bad}", "", []),
        (f"Maybe\n{bad}\nNo, but", f"\n{spelling(good)}\n{spelling(good)}\n", [meant, meant]),
        ("So.", f"\n{spelling(good)}\n</think>\n\n", [meant]),
    ]
    check(form, [(f"<think>{thought}{rest}", [("reasoning", thought), *answer]) for thought, rest, answer in cases])


OPENING = "<tool_call>\n<function=edit>\n<parameter=text>\nls"
CLOSINGS = [
    "\n</parameter>\n</function_invocation>\n</tool_call>",
    "\n</parameter>\n</function_invocation>",
    "\n</parameter>\n</invoke>\n</tool_call>",
    "\n</parameter>\n</funtion>\n</tool_call>",
    "\n</parameter>\n<function>\n</tool_call>",
    "\n</parameter>\n</function\n</tool_call>",
    "\n</parameter>\n</function>\n</tool_calls>",
    "\n</parameter>\n</function>",
    "\n</parameter>\n</tool_call>",
    "\n</parameter>",
    "\n</function>\n</tool_call>",
    "\n</function_invocation>\n</tool_call>",
    "\n</tool_call>",
    "</tool_call>",
    "\n</param>\n</function>\n</tool_call>",
    "\n</parameters>\n</function>\n</tool_call>",
    "\n</parameter=text>\n</function>\n</tool_call>",
    "\n</parameter\n</function>\n</tool_call>",
    "\n</text>\n</function>\n</tool_call>",
    "</paramter></function></tool_call>",
    "\n</parameter>\n</parameter>\n</function>\n</tool_call>",
    "\n</parameter>\n</function>\n</function>\n</tool_call>",
    "\n</parameter>\n</function>\n</tool_call>\n</tool_call>",
    "\n</parameter>\n</function>\n</parameter>\n</tool_call>",
    "\n</parameter>\n</tool_call>\n</function>",
    "\n</parameter>\n</function>\n</tool_call>\n</parameter>\n</function>\n</tool_call>",
]


def test_slips_in_closing_tags_leave_no_markup(check):
    calls = [OPENING + closing for closing in CLOSINGS]
    check("xml", [(call, [edit("ls")]) for call in calls])
    check("xml", [(f"{call}\n{xml('edit', text='pwd')}", [edit("ls"), edit("pwd")]) for call in calls])
    closings = ("\n</param>", "\n</parameter>\n</parameter>", "\n</parameter>,", "\n</text>", "")
    rest = "\n<parameter=count>\n2\n</parameter>\n</function>\n</tool_call>"
    check("xml", [(OPENING + closing + rest, [edit("ls", count=2)]) for closing in closings])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (OPENING + CLOSINGS[0] + "\nDone.", [edit("ls"), ("text", "Done.")]),
        (spell(xml("edit", text="ls")) + "\nDone.", [edit("ls"), ("text", "Done.")]),
        (xml("edit", text="ls") + "\nDone.</tool_call>", [edit("ls"), ("text", "Done.")]),
        ("<tool_call>\n" + xml("edit", text="ls"), [edit("ls")]),
        (tagged(function("edit", text="a") + "\n" + function("edit", text="b")), [edit("a"), edit("b")]),
        ("Done.\n</tool_call>", [("text", "Done.\n")]),
        ("It ends with </tool_call> or `</tool_call>`.", [("text", "It ends with </tool_call> or `</tool_call>`.")]),
        ("Write <tool_call><function=ping> and so on.", [("text", "Write <tool_call><function=ping> and so on.")]),
        (OPENING + "\n</parameter>\n</function>" + CUT, [("edit", '{"text": "ls"}')]),
        (OPENING + "\n</parameter>\n</function>\nends it" + CUT, [("edit", '{"text": "ls')]),
        (spell(xml("other", text=xml("ping"))), [("text", xml("other", text=xml("ping")))]),
    ],
)
def test_stray_markup(check, reply, expected):
    check("xml", [(reply, expected)])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"text": "ls}}\n</tool_call>', {"text": "ls"}),
        ('{"text": "ls\n</tool_call>', {"text": "ls"}),
        ('{"text": "ls"</tool_call>', {"text": "ls"}),
        ('{"count": 1</tool_call>', {"count": 1}),
        ('{"text": "ls"}}\n</function>\n</tool_call>\n</tool_call>', {"text": "ls"}),
        ('{"text": "ls"}}\n</tool_calls>', {"text": "ls"}),
        ('{"text": "rm -r "my dir""}}\n</tool_call>', {"text": 'rm -r "my dir"'}),
        ('{"text": "f("a", "b")", "count": 1}}\n</tool_call>', {"text": 'f("a", "b")', "count": 1}),
    ],
)
def test_slips_in_json(check, arguments, expected):
    call = '<tool_call>\n{"name": "edit", "arguments": ' + arguments
    check("json", [(call, [("edit", expected)])])
    if "\n" in arguments:
        check("json", [(f"{call}\n{WRITERS['json']('pwd')}", [("edit", expected), edit("pwd")])])


def test_json_about_a_tool_is_an_answer(check):
    definition = json.dumps({"name": "edit", "description": "Edits.", "parameters": {"type": "object"}})
    check("json", [(definition, [("text", definition)])])


EXAMPLE = xml("edit", text="rm -r build", count=1)
DOCUMENTS = [
    EXAMPLE,
    f"A call:\n\n{EXAMPLE}\n\nAnd two:\n```\n{EXAMPLE}\n{EXAMPLE}\n```\n",
    xml("edit", text=EXAMPLE),
    "    " + EXAMPLE.replace("\n", "\n    "),
    EXAMPLE.replace("\n", ""),
    f'EXAMPLE = """{EXAMPLE}"""',
    f"{WRITERS['json']('a')}\n{WRITERS['json']('b')}",
    "<function=edit>\n<parameter=count>",
    "<parameter=other>\na\n</parameter>",
    "Give\n<parameter=path>\na\n</parameter>\nas well.",
    'x = "<parameter=a>v</parameter><parameter=path>w</parameter>"',
    "It ends with\n</parameter>\n</function>\nand no more.",
    "VALUE\n</parameter>\n</function>",
    "a\n</function>\n</tool_call>\nb",
    "a\n</function>",
    "</parameter>",
    "</tool_call>",
    "grep '<parameter=text>' file",
    "grep '</parameter>' file",
    "echo </parameter>",
    '<parameters>\n  <parameter name="a">1</parameter>\n</parameters>',
    "<div>\n</div>",
    "</div>",
    "<think>a</think>",
]


@pytest.mark.parametrize("form", WRITERS)
def test_an_argument_about_the_format_stays_whole(check, form):
    write, cases = WRITERS[form], []
    for document in DOCUMENTS:
        for written in (document, spell(document)):
            call = write("$").replace("$", written if form == "xml" else json.dumps(written, ensure_ascii=False)[1:-1])
            cases += [(call, [edit(document)]), (f"{call}\n{write('ls')}", [edit(document), edit("ls")])]
    check(form, cases)


def test_each_of_two_arguments_about_the_format_stays_whole(check):
    check("xml", [(xml("edit", text=each, maybe=each), [edit(each, maybe=each)]) for each in DOCUMENTS])


@pytest.mark.parametrize("before", ["<think>So.\n", "A stray `\n", "```\nSo.\n"])
def test_a_call_in_the_argument_of_a_doubtful_call_is_not_made(check, before):
    said = ("reasoning", "So.") if "think" in before else ("text", before.strip())
    reply = before + xml("edit", text=f"a\n\n{EXAMPLE}")
    check("xml", [(reply, [said, edit(f"a\n\n{EXAMPLE}")])])
    unfinished = reply.removesuffix("\n</parameter>\n</function>\n</tool_call>")
    check("xml", [(unfinished + CUT, [(said[0], unfinished.removeprefix("<think>"))])])


def test_a_string_in_an_answer_under_a_schema_is_no_call(check):
    answer = json.dumps({"a": spell("<tool_call>{'name': 'ping'}</tool_call>")}, ensure_ascii=False)
    check("json", [(answer, [("text", answer)])], schema=True)


@pytest.mark.parametrize(
    ("reply", "stop", "expected"),
    [
        ("a + b<|file_sep|>c", "<|file_sep|>", [("text", "a + b")]),
        ("a + b\n<|file_sep|>c", "<|file_sep|>", [("text", "a + b\n")]),
        ("a + b\n<|file_sep|>c.py", "\n<|file_sep|>c", [("text", "a + b")]),
        ("a + b\n<|file_sep|>d", "\n<|file_sep|>c", [("text", "a + b\nd")]),
        ("a <<|file_sep|>c", "<|file_sep|>", [("text", "a <")]),
        ("a<|file_sep|>c", "file", [("text", "ac")]),
        ("a.<|im_end|>", ".<|im_end|>", [("text", "a")]),
        ("a</think>b", "</think>", [("text", "a")]),
        ("a" + xml("ping"), "<tool_call>", [("text", "a")]),
        ("<think>a<|file_sep|>b</think>c<|file_sep|>d", "<|file_sep|>", [("reasoning", "ab"), ("text", "c")]),
        (f"<think>a\n{xml('ping')}<|im_end|>", "<|im_end|>", [("reasoning", "a"), ("ping", {})]),
    ],
)
def test_a_stop_string_may_contain_a_control_token(check, reply, stop, expected):
    check("xml", [(reply, expected)], stops=[stop])
