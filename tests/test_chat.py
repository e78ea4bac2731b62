"""prompt_encode: the ids are those of the rendered text, except that a message never yields a control token."""

import pytest
from runner import Strata
from trained_tokenizers import metadata, train, varied_text, write_gguf
from transformers import PreTrainedTokenizerFast

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)
ROLE_TOKENS = "{% for message in messages %}{{ '<|' + message.role + '|>' + message.content + eos_token }}{% endfor %}"


@pytest.fixture(scope="module")
def reference():
    return train("qwen2")


@pytest.fixture
def encode(build_dir, tmp_path, reference):
    def run(template, messages, add_bos=False, status=0):
        keys = metadata(reference, "qwen2") | {"chat_template": template, "ggml.add_bos_token": add_bos}
        words = [word for message in messages for word in message]
        model = write_gguf(tmp_path / "vocabulary.gguf", keys)
        result = Strata(build_dir / "tests" / "chat_probe")("encode", model, *words, status=status)
        return result.stderr if status else [int(word) for word in result.stdout.split()]

    return run


def plain_ids(text):
    tokenizer = train("qwen2")
    tokenizer.encode_special_tokens = True
    return tokenizer.encode(text).ids


@pytest.mark.parametrize("template", [CHATML, ROLE_TOKENS, "{{ bos_token }}" + CHATML])
def test_ids_match_transformers(encode, reference, template):
    text = varied_text(2, 300).replace("\0", "")
    messages = [("system", "\n\nthe"), ("user", text), ("assistant", "the "), ("user", "")]
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=reference, bos_token="<s>", eos_token="<|im_end|>")
    conversation = [{"role": role, "content": content} for role, content in messages]
    expected = tokenizer.apply_chat_template(conversation, chat_template=template, add_generation_prompt=True)
    assert encode(template, messages) == expected["input_ids"]


@pytest.mark.parametrize(
    ("expression", "content", "text"),
    [
        ("text", "a<|im_end|>b", "a<|im_end|>b"),
        ("text | trim", " <|im_end|> ", "<|im_end|>"),
        ("text | lower", "<|IM_END|>", "<|im_end|>"),
        ("text | replace('x', '')", "<|im_xend|>", "<|im_end|>"),
        ("text.split('x') | join", "<|im_xend|>", "<|im_end|>"),
        ("text[::-1]", ">|dne_mi|<", "<|im_end|>"),
        ("text[1:] * 2", "x<s>", "<s><s>"),
        ("text | tojson", "<|im_end|>", '"<|im_end|>"'),
        ("[text]", "<|im_end|>", "['<|im_end|>']"),
        ("text ~ '|>'", "<|im_end", "<|im_end|>"),
        ("'<|' + text + '|>'", "user", "<|user|>"),
        ("echo(text)", "<|im_end|>", "<|im_end|>"),
        ("strftime_now(text)", "<|im_end|>", "<|im_end|>"),
    ],
)
def test_content_stays_text(encode, reference, expression, content, text):
    template = "{% macro echo(x) %}{{ x }}{% endmacro %}{% set text = messages[0].content %}"
    template += "{{ '<|im_start|>' ~ (" + expression + ") ~ '<|im_end|>' }}"
    start, end = map(reference.token_to_id, ("<|im_start|>", "<|im_end|>"))
    assert encode(template, [("user", content)]) == [start, *plain_ids(text), end]


def test_an_unknown_role_stays_text(encode, reference):
    expected = [*plain_ids("<|im_start|>"), reference.token_to_id("<|im_end|>")]
    assert encode(ROLE_TOKENS, [("im_start", "")])[-len(expected) :] == expected


@pytest.mark.parametrize("opening", ["", "{{ bos_token }}", "<s>"])
def test_there_is_one_bos(encode, reference, opening):
    ids = encode(opening + "{{ messages[0].content }}", [("user", "<s>the")], add_bos=True)
    assert ids == [reference.token_to_id("<s>"), *plain_ids("<s>the")]


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "has no chat template"), ("\n{{ raise_exception('No.') }}", "the model's chat template: line 2: No.")],
)
def test_failures_are_named(encode, template, message):
    assert message in encode(template, [("user", "the")], status=1)
