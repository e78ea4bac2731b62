"""The model of scripted.py as a partner for a chat. The last message chooses its reply:

tell      REASONING, and then an answer of the test's choice
ramble    words without end
recite    none: the template fails with the whole conversation, which `recited` reads back
others    scripted.REPLY
"""

import json
import re

import scripted
from fixtures.vocabulary import CONTROL, NORMAL, USER_DEFINED, byte_symbols, marker_id

REASONING = "Let me see."
TELL, RAMBLE = scripted.CHAIN_FIRST, 10_000
TEMPLATE = """\
{%- set cue = messages[-1].content -%}
{%- if cue == 'recite' -%}
{{ raise_exception('<<' + {'messages': messages[:-1], 'thinking': enable_thinking is not false} | tojson + '>>') }}
{%- endif -%}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
{% if cue == 'tell' %}<|tell|>{% elif cue == 'ramble' %}<|ramble|>{% endif %}"""


def write(folder, answer):
    def words(text):
        return [
            ("".join(byte_symbols()[byte] for byte in word.encode()), NORMAL) for word in re.findall(r"\s*\S+", text)
        ]

    thought = [("<think>", USER_DEFINED), *words(REASONING), ("</think>", USER_DEFINED)]
    changes = dict(enumerate([("<|tell|>", CONTROL), *thought, *words(answer), ("<|end|>", CONTROL)], TELL))
    changes[RAMBLE] = ("<|ramble|>", CONTROL)
    changes |= {marker_id(scripted.SMALL_VOCABULARY, tag): (f"old{tag}", NORMAL) for tag in ("<think>", "</think>")}
    vocabulary = scripted.vocabulary()
    texts, types = vocabulary["tokenizer.ggml.tokens"], vocabulary["tokenizer.ggml.token_type"]
    for token, (text, kind) in changes.items():
        texts[token], types[token] = text, kind
    return scripted.write(folder, vocabulary | {"tokenizer.chat_template": TEMPLATE})


def recited(error):
    """The messages as (role, content), and whether the model may think."""
    found = json.loads(re.search(r"<<(.*)>>", error)[1])
    return [(message["role"], message["content"]) for message in found["messages"]], found["thinking"]
