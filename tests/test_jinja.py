"""The template interpreter against Jinja2, as transformers configures it."""

import json

import caller
import jinja2
import pytest
from jinja_cases import CHAT_TEMPLATES, CONVERSATIONS, EXCESSES, EXPRESSIONS, MISTAKES, STATEMENTS, VARIABLES
from runner import Strata
from shared_folder import each_template
from transformers.utils.chat_template_utils import render_jinja_template

TEMPLATES = CHAT_TEMPLATES | caller.TEMPLATES
DEFAULTS = {"tools": None, "documents": None, "add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
REFUSALS = (jinja2.TemplateError, ArithmeticError, SyntaxError, TypeError, ValueError)


def reference(template, messages=(), **variables):
    texts, _ = render_jinja_template([list(messages)], chat_template=template, **variables)
    return texts[0]


@pytest.fixture
def render(build_dir, tmp_path):
    def run(template, variables, status=0):
        (tmp_path / "template").write_bytes(template.encode())
        (tmp_path / "variables").write_text(json.dumps(variables))
        probe = Strata(build_dir / "tests" / "chat_probe")
        result = probe("render", tmp_path / "template", tmp_path / "variables", status=status)
        return result.stderr if status else json.loads(result.stdout)

    return run


@pytest.mark.parametrize("template", [f"{{{{ {expression} }}}}" for expression in EXPRESSIONS] + STATEMENTS)
def test_language(render, template):
    assert render(template, VARIABLES) == reference(template, **VARIABLES)


@pytest.mark.parametrize(("template", "message"), MISTAKES)
def test_mistakes_are_named(render, template, message):
    with pytest.raises(REFUSALS):
        reference(template, **VARIABLES)
    assert message in render(template, VARIABLES, status=1)


@pytest.mark.parametrize("name", EXCESSES)
def test_limits(render, name):
    template, message = EXCESSES[name]
    assert message in render(template, {}, status=1)


@pytest.mark.parametrize("conversation", CONVERSATIONS)
@each_template(TEMPLATES)
def test_chat_templates(render, template, conversation):
    variables = DEFAULTS | CONVERSATIONS[conversation]
    try:
        before = reference(template, **variables)
    except REFUSALS as refusal:
        message = render(template, variables, status=1)
        assert type(refusal) is not jinja2.TemplateError or str(refusal) in message
    else:  # Some templates print the date, which may change meanwhile.
        assert render(template, variables) in (before, reference(template, **variables))


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("''", "n.all + '\\n' + (tool | tojson)"),
        ("''", "tool.name ~ tool.description ~ n.all"),
        ("''", "'<' + n.all + tool.description + '>'"),
        ("[]", "n.all + [tool.name] + [loop.index]"),
    ],
)
def test_what_a_loop_gathers_takes_memory_in_proportion(render, start, step):
    """A copy on each iteration would need many times the limit on memory."""
    template = "{% set n = namespace(all=START) %}{% for tool in tools %}{% set n.all = STEP %}{% endfor %}{{ n.all }}"
    template = template.replace("START", start).replace("STEP", step)
    variables = {"tools": [{"name": f"tool{i}", "description": f"Does {i}. " * 40} for i in range(4000)]}
    assert render(template, variables) == reference(template, **variables)


@pytest.mark.parametrize(("a", "b", "c"), [("'abcd'", "'e'", "'f'"), ("[1, 2, 3]", "[4]", "[5]")])
def test_a_value_is_unchanged_by_those_that_grow_from_it(render, a, b, c):
    template = "{% set s = A + A + B %}{% set all = [s + B, s + C, B + s, C + s, s[:-1] + C, C + s[1:], s + s] %}"
    template += "{% for each in all %}{{ [each + C, (each | list) + [0], each + B] }}{% endfor %}{{ s }}{{ all }}"
    template = template.replace("A", a).replace("B", b).replace("C", c)
    assert render(template, {}) == reference(template)
