"""The model of scripted.py as an agent's: whatever it is asked, it reasons, says a word, and calls one tool.

Each piece of that reply is an added token, so the reply encodes to the same ids when it comes back in a prompt.
"""

from types import SimpleNamespace

import gguf_files
import scripted
from fixtures.vocabulary import CONTROL, NORMAL, USER_DEFINED, marker_id
from fixtures.writer import write_file

REASONING, TEXT = "Let me look.", "Checking."
ARGUMENTS = {"city": "  Zürich\n", "zip": "007", "place": [47.37689912345678, 8]}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "zip": {"type": "string"}, "place": {"type": "array"}},
}
FUNCTION = {"name": "get_weather", "description": "The weather in a city.", "parameters": SCHEMA}
CALL_TOKENS = {"<tool_call>": USER_DEFINED, "</tool_call>": USER_DEFINED, "<|tool_call|>": CONTROL}

THOUGHT = ["assistant\n", "<think>", "\n", "Let me", " look.\n", "</think>", "\n\n", "Check"]
CALLS = {
    "xml": [
        *("ing.\n\n", "<tool_call>", "\n<function=get_", "weather>\n<parameter=city>\n", "  Zü", "rich\n\n</para"),
        *("meter>\n<parameter=zip>\n00", "7\n</parameter>\n<parameter=place>\n[47.37689912345678,"),
        " 8]\n</parameter>\n</function>\n",
    ],
    "json": [
        *("ing.\n", "<tool_call>", '\n{"name": "get_', 'weather", "arguments": {"city": "', "  Zü", "rich\\"),
        *('n", "zip": "00', '7", "place": [47.37689912345678,', " 8]}}\n"),
    ],
}

# As strict as Qwen's about system messages, efforts and arguments.
TEMPLATE = """\
{%- set effort = reasoning_effort | default('xhigh') %}
{%- if effort not in ['low', 'medium', 'xhigh'] %}{{ raise_exception('No such effort.') }}{% endif %}
{{- '<|im_start|>system\\nEffort: ' + effort }}
{%- for tool in tools or [] %}{{ '\\n' + tool | tojson }}{% endfor %}
{{- ('\\n' + messages[0].content if messages[0].role == 'system' else '') + '<|im_end|>\\n' }}
{%- for message in messages %}
    {%- if message.role == 'system' %}
        {%- if not loop.first %}{{ raise_exception('A system message comes first.') }}{% endif %}
    {%- elif message.role == 'assistant' %}
        {{- '<|im_start|>assistant\\n<think>\\n' + message.reasoning_content + '\\n</think>\\n\\n' + message.content }}
        {%- for call in message.tool_calls %}CALL{% endfor %}
        {{- '<|im_end|>\\n' }}
    {%- else %}
        {{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
    {%- endif %}
{%- endfor %}
{{- '<|im_start|>assistant\\n<think>\\n' + ('\\n</think>\\n\\n' if enable_thinking is false else '') }}"""
XML_CALL = """{{ '\\n\\n<tool_call>\\n<function=' + call.function.name + '>\\n' }}
{%- for key, value in call.function.arguments | items %}
{{- '<parameter=' + key + '>\\n' + (value if value is string else value | tojson) + '\\n</parameter>\\n' }}
{%- endfor %}{{ '</function>\\n</tool_call>' }}"""
JSON_CALL = "{{ '\\n<tool_call>\\n' + call.function | tojson + '\\n</tool_call>' }}"
TEMPLATES = {"xml": TEMPLATE.replace("CALL", XML_CALL), "json": TEMPLATE.replace("CALL", JSON_CALL)}


def script(template):
    return [*THOUGHT, *CALLS["xml" if "<function=" in template else "json"], "</tool_call>", "<|im_end|>"]


def write(folder, template):
    vocabulary = scripted.vocabulary()
    texts, types = vocabulary["tokenizer.ggml.tokens"], vocabulary["tokenizer.ggml.token_type"]
    for tag in ("<think>", "</think>", "<|im_end|>"):
        moved = marker_id(scripted.SMALL_VOCABULARY, tag)
        texts[moved], types[moved] = f"old{tag}", NORMAL
    for token, piece in enumerate([*script(template), "<|tool_call|>"], scripted.CHAIN_FIRST):
        texts[token], types[token] = piece, CONTROL if piece.startswith("<|") else USER_DEFINED
    end = texts.index("<|im_end|>")
    return scripted.write(
        folder, vocabulary | {"tokenizer.chat_template": template, "tokenizer.ggml.eos_token_id": end}
    )


def write_random(folder, model, template):
    """A model of the fixtures instead, with the markers of calls among its tokens."""
    metadata, tensors = gguf_files.read(model.path)
    for token, (marker, kind) in enumerate(CALL_TOKENS.items(), len(metadata["tokenizer.ggml.tokens"]) - 8):
        metadata["tokenizer.ggml.tokens"][token] = marker
        metadata["tokenizer.ggml.token_type"][token] = kind
    metadata["tokenizer.ggml.merges"] = metadata["tokenizer.ggml.merges"][: -len(CALL_TOKENS)]
    write_file(folder / "model.gguf", metadata | {"tokenizer.chat_template": template}, tensors)
    return SimpleNamespace(path=folder / "model.gguf")
