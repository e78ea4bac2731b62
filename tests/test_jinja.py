"""The template interpreter against Jinja2, as transformers configures it."""

import json

import caller
import jinja2
import pytest
from jinja_cases import CHAT_TEMPLATES, CONVERSATIONS, EXCESSES, EXPRESSIONS, MISTAKES, STATEMENTS, VARIABLES
from runner import Strata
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
@pytest.mark.parametrize("name", TEMPLATES)
def test_chat_templates(render, name, conversation):
    template = TEMPLATES[name]
    variables = DEFAULTS | CONVERSATIONS[conversation]
    try:
        before = reference(template, **variables)
    except REFUSALS as refusal:
        message = render(template, variables, status=1)
        assert type(refusal) is not jinja2.TemplateError or str(refusal) in message
    else:  # Some templates print the date, which may change meanwhile.
        assert render(template, variables) in (before, reference(template, **variables))
