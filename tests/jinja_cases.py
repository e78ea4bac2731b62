"""Templates and conversations for test_jinja.py."""

VARIABLES = {
    "text": " \u2003Héllo, wörld-wide 🙂 it's\n\nme\x85 ",
    "odd": "\"\\\0\b\f\x1f\x7f\xa0\u200b\U000e0001<&>'",
    "numbers": [3, -1, 2, 10],
    "reals": [0.1, 1.0, -0.0, 1e16, 1e15, 1.5e-5, 0.0001, 1 / 3, 123456.789, 5e-324, 1.7976931348623157e308],
    "schema": {"type": "array", "items": {"type": "string"}, "B": None, "a": [], "é": {}},
    "people": [{"name": "bo", "age": 7, "pet": {"kind": "cat"}}, {"name": "Al", "age": 9}, {"name": "al", "age": 7}],
}

KINDS = ["defined", "undefined", "none", "boolean", "true", "false", "integer", "float", "number", "string"]
KINDS += ["mapping", "iterable", "sequence"]

EXPRESSIONS = [
    # Literals and printing
    r"""'a\n\t\\\'\"\x41\u00e9\U0001f642\101' "b", 1.5e3, 10, True, none, (), (1,), [1, 'a',], {'a': {1: 2}}""",
    'text, odd, reals, schema, [missing], missing ~ none ~ 1.0 ~ true, "it\'s"',
    # Operators
    "1 + 2 * 3 - 4, 7 / 2, -7 // 2, 7 % -3, -7.5 // 2, -7.5 % 2, 2 ** 3 ** 2, 2 ** -1, -2 ** 2, true + 1, 1 ~ 2 * 3",
    "'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,), 'a' + text | trim + 'b', -numbers[1] | abs",
    "1 < 2 < 3, 3 > 2 > 2, 1 <= 1.0, 2 >= 3, 'a' < 'b', 1 == true, [1] == (1,), {'a': 1, 'b': 2} == {'b': 2, 'a': 1}",
    "0 or '' or 'x', 1 and [] and missing.x, not 1 == 2, not not 1, missing == missing, none != missing",
    "'ö' in text, 2 not in numbers, 'a' in schema, 'a' in missing, '' in '', not 'x' in 'y'",
    "1 if 0 else 2 if 0 else 3, (1 if 0) is undefined",
    # Access
    "numbers[-1], numbers[4], numbers.0, people.0.name, text[3], text[-14], none.x, schema.x, schema[0], 1['a']",
    "numbers[1:], numbers[:-1], numbers[::-1], numbers[9:-9:-2], numbers[3:1], numbers[::9], (1, 2)[1:], [][::-1]",
    "text[2:5], text[-12:], text[5:2], text[::-3], text[:99]",
    "schema['items'], schema.items is callable, schema.items() | list, schema.keys() | list, schema.values() | list",
    "schema.get('B', 1), schema.get('x'), schema.get('x', 1), dict(schema, a=1), namespace({'a': 1}, b=2).a",
    "range(3) | list, range(1, 3) | list, range(5, -1, -2) | list, strftime_now('%%a') , strftime_now('%Y') | length",
    # Strings
    "text.strip(), text.lstrip(), text.rstrip(), 'éaxéa'.strip('aé'), 'xax' | trim('x'), 1 | trim, missing | trim",
    "text.split(), text.split(none, 1), text.split('\\n'), 'a,b,c'.split(',', maxsplit=1), ''.split(), ''.split('a')",
    "text.startswith(' '), text.endswith(('a', ' ')), 'a'.endswith('aa'), text.find('w'), text.find('z')",
    "text.upper(), text.lower(), text.title(), text | title, text | capitalize, 'éA'.capitalize(), '-'.join('abc')",
    "text.replace('l', 'LL', 2), text | replace('\\n', 0), text | length, missing | length, schema | count",
    "'a\\n\\nb\\n' | indent, 'a\\n\\nb' | indent(2, true, true), 'a\\nb' | indent('>', first=true)",
    # Filters
    "missing | default('x'), none | d('x'), '' | default('x', true), missing | d, numbers | string, 1 | safe ~ ''",
    "' 12 ' | int, '1.9' | int, 'x' | int(5), -1.9 | int, none | int, true | int",
    "'1e2' | float, 2 | float, 'x' | float",
    "text | tojson, odd | tojson, (text ~ odd) | tojson(ensure_ascii=true), reals | tojson",
    "{1: (none, true)} | tojson",
    "schema | tojson(indent=2), people | tojson(indent=0), schema | tojson(separators=(',', ':'), sort_keys=true)",
    "numbers | first, text | last, [] | first, numbers | reverse | list, text | reverse, schema | list, 'aé' | list",
    "numbers | min, people | max(attribute='age'), [] | max, numbers | join, people | join(', ', attribute='name')",
    "numbers | sort, people | sort(attribute='name'), people | sort(true, attribute='age'), 'bAa' | sort(false, true)",
    "schema | dictsort, {'a': 2, 'b': 1} | dictsort(by='value'), schema | items | list, missing | items | list",
    "people | map(attribute='name') | unique | list, people | map(attribute='pet', default=0) | list",
    "numbers | map('string') | map('replace', '1', 'x') | list, people[:1] | map(attribute='pet.kind') | list",
    "numbers | select('odd') | list, numbers | reject('>', 2) | list, [0, 1] | select | list, none | select | list",
    "people | selectattr('age', 'equalto', 7) | list, people | rejectattr('pet') | list",
    # Tests
    "6 is divisibleby 3, 1 is in numbers, 1 is not eq(1), 2 is even and 1, 0 is sameas false, not 1 is none",
    *(f"[missing, none, true, false, 1, 1.0, '', [], (), {{}}] | select('{kind}') | list" for kind in KINDS),
]

STATEMENTS = [
    "",
    "a\r\nb\rc { # }} %}\n\n",
    "  {% if 1 %}\n\n a\n\t {% endif %}  \n b {% if 1 %} c{% endif %}\n  {{ 1 }}\n  {# d #}\ne",
    " a \n {%- if 1 -%} \n b \n {{- 1 -}} \n {#- c -#} \n {%+ endif +%}\n d {{ {'a': {'b': '}}'}} }}{##} {# '#}",
    "{% if 0 %}a{% elif missing %}b{% elif 2 %}c{% else %}d{% endif %}{% if 0 %}{% else %}e{% endif %}",
    "{% for n in numbers if n > 0 %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}"
    "{{ loop.first, loop.last, loop.previtem, loop.nextitem }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c, b, a }}{% endfor %}{% for k in schema %}{{ k }}{% endfor %}",
    "{% for n in missing %}a{% else %}b{% endfor %}{% for n in 1, 2 %}{{ n }}{% else %}c{% endfor %}",
    "{% for i in range(3) %}{% for n in numbers %}{% if n < 0 %}{% continue %}{% elif n > 9 %}{% break %}{% endif %}"
    "{{ n }}{% endfor %}{{ loop.index }};{% endfor %}",
    "{% set x = 1 %}{% for n in numbers %}{{ x }}{% set x = x + n %}{{ x }},{% endfor %}{{ x }}{{ n }}",
    "{% set ns = namespace(sum=0) %}{% for n in numbers %}{% set ns.sum = ns.sum + n %}{% endfor %}{{ ns.sum }}",
    "{% set a, b = 1, 2 %}{% if a %}{% set c = b %}{% endif %}{{ c }}",
    "{% set a %} x{% set b = 1 %}{% endset %}{% set c | trim | upper %} y {% endset %}{{ a, b, c }}",
    "{% filter upper %}a{{ text }}{% endfilter %}{% generation %}b{% endgeneration %}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c, later, n }}{% endmacro %}{% set later = 5 %}"
    "{% for n in [1] %}{{ m(n) }}{{ m(1, c=3) | length }}{% endfor %}",
    "{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(30) }}",
]

# Jinja refuses each of these too.
MISTAKES = [
    ("\n{{ 1 \n", "line 2: the tag is not closed with '}}'"),
    ("{# a", "not closed with '#}'"),
    ("{{ 'a }}\\", "a string is not closed"),
    ("{{ '\\u12' }}", "bad escape"),
    ("{{ '\\x+1' }}", "bad escape"),
    ("{{ '\\u0x41' }}", "bad escape"),
    ("{{ a ? b }}", "unexpected character '?'"),
    ("{{ 1 + }}", "expected an expression, but found '}}'"),
    ("{{ (1 }}", "expected ')'"),
    ("{% if 1 %}\n\n{% endfor %}", "line 3: expected 'endif', but found 'endfor'"),
    ("{% for a in b %}", "expected 'endfor', but found 'end of template'"),
    ("{% endif %}", "'endif' belongs to no open tag"),
    ("{% include 'file' %}", "the tag 'include' is not supported"),
    ("{% break %}", "outside a loop"),
    ("{% set 1 = 2 %}", "can be assigned to"),
    ("{% set schema.a = 2 %}", "expected a namespace, but found a dict"),
    ("{% set a, b = numbers %}", "cannot unpack 4 values into 2 names"),
    ("{% macro m(a) %}{% endmacro %}{{ m(b=1) }}", "an argument that it does not take"),
    ("a\n\n{{ missing.x }}", "line 3: expected a value to look into, but 'missing' is undefined"),
    ("{{ 'a' + none }}", "expected a string, but found none"),
    ("{{ 1 < 'a' }}", "expected a number, but found a string"),
    ("{{ 1 // 0 }}", "division by zero"),
    ("{{ numbers.append(1) }}", "'append' is undefined"),
    ("{{ numbers[::0] }}", "step is zero"),
    ("{{ missing | tojson }}", "'missing' is undefined"),
    ("{{ 1 | novel }}", "the filter 'novel' is not supported"),
    ("{{ 1 is novel }}", "the test 'novel' is not supported"),
    ("{% for a in none %}{% endfor %}", "but found none"),
    ("{{ range(10 ** 6) }}", "more than 100000 numbers"),
    ("{{ raise_exception('No ' ~ 1) }}", "line 1: No 1"),
]

EXCESSES = {
    "steps": ("{% set a = 'a' * 999999 %}{% for i in range(99999) %}{{ 'b' in a }}{% endfor %}", "steps"),
    "digits": ("{{ [1 / 3] * 99999 }}", "steps"),
    "surrogate": ("{{ '\\ud800' }}", "bad escape"),
    "text": ("{% set a = 'a' * 999999 %}{{ a * 99 }}", "grows beyond"),
    "memory": (
        "{% set a = 'a' * 999999 %}{% for i in range(999) %}{% set b = a + a %}{% endfor %}",
        "MiB of memory; shorten",
    ),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deeper than"),
    "brackets": ("{{ " + "(" * 9999 + " }}", "deeper than"),
    "blocks": ("{% if 1 %}" * 9999, "deeper than"),
    "operators": ("{{ 1" + " + 1" * 9999 + " }}", "deeper than"),
    "data": (
        "{% set n = namespace(a=0) %}{% for i in range(9999) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a }}",
        "deeper",
    ),
    "integer": ("{{ 2 ** 63 }}", "does not fit in 64 bits"),
}

CHAT_TEMPLATES = {
    "role markers": """{{ bos_token }}{% for message in messages %}
  {{ '<|' + message['role'] + '|>\\n' + message['content'] + (eos_token if message['role'] == 'assistant' else '') }}
  {% if loop.last and add_generation_prompt %}
<|assistant|>
  {% endif %}
{% endfor %}
""",
    "instructions": """{%- set turns = messages | rejectattr('role', 'in', ['system', 'tool']) | list %}
{%- for tool in tools or [] %}[TOOL]{{ tool.function | tojson(indent=4) }}{% endfor %}
{%- for message in turns %}
    {%- if (message.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Take turns.') }}{% endif %}
    {%- for call in message.tool_calls %}[CALL]{{ (call.function | tojson)[:-1] }}, "id": "{{ call.id }}"}{% endfor %}
    {{- ' [INST] ' ~ message.content ~ ' [/INST]' if message.role == 'user' else message.content | trim + eos_token }}
{%- endfor %}""",
}

TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": 'The weather in a <city> & its "région".\nIn °C.',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Its name", "enum": ["Zürich", "東京"]},
                "days": {"type": "array", "description": "Which", "items": {"type": "number", "minimum": 0.1}},
            },
            "required": ["city"],
        },
    },
}
SYSTEM = {"role": "system", "content": "Be brief.\n"}
USER = {"role": "user", "content": " Weather in 東京? "}
ANSWER = {"role": "assistant", "content": "Sunny."}
RESULT = {"role": "tool", "content": '{"sky": "clear"}', "tool_call_id": "call00001"}


def calling(*arguments, **fields):
    calls = [
        {"id": "call00001", "type": "function", "function": {"name": "get_weather", "arguments": a}} for a in arguments
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls} | fields


ARGUMENTS = {"city": "東京\n", "days": [1, 2.5], "metric": True, "note": None, "extra": {"a": "b"}}
CONVERSATIONS = {
    "one question": {"messages": [USER]},
    "no thinking": {"messages": [SYSTEM, USER, ANSWER, USER], "enable_thinking": False},
    "reasoning": {
        "messages": [USER, ANSWER | {"reasoning_content": "\nHm.\n"}, USER, ANSWER | {"reasoning_content": "So."}],
        "add_generation_prompt": False,
        "reasoning_effort": "low",
        "thinking": True,
    },
    "inline reasoning": {
        "messages": [USER, ANSWER, USER, ANSWER | {"content": "<think>\nHm.\n</think>\n\nSunny."}],
        "preserve_thinking": False,
    },
    "one call": {"messages": [USER, calling(ARGUMENTS), RESULT, ANSWER, USER], "tools": [TOOL]},
    "two calls": {
        "messages": [SYSTEM, USER, calling(ARGUMENTS, {}, content="Wait.", reasoning_content="Hm."), RESULT, RESULT],
        "tools": [TOOL, TOOL],
    },
    "arguments as text": {"messages": [USER, calling('{"city": "東京"}'), RESULT], "tools": [TOOL]},
    "content parts": {"messages": [{"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image"}]}]},
    "documents": {
        "messages": [USER],
        "documents": [{"doc_id": 1, "title": "Sky", "text": "Clear."}],
        "controls": {"citations": True, "length": "short"},
    },
    "late system message": {"messages": [USER, ANSWER, SYSTEM, USER]},
}
