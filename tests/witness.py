"""A server that tells what became of a request: its template checks the prompt, and its log can be read."""

import contextlib
import os
from dataclasses import dataclass
from typing import TextIO

import caller
from serving import RESPONSES, Server, serve

CHECKS = """\
{%- set seen = [messages, tools] | tojson %}
{%- for text in shown or [] %}{% if text not in seen %}{{ raise_exception('lacks ' + text) }}{% endif %}{% endfor %}
{%- for text in hidden or [] %}{% if text in seen %}{{ raise_exception('has ' + text) }}{% endif %}{% endfor %}
{%- set names = (tools or []) | map(attribute='function') | map(attribute='name') | list %}
{%- if listed is defined and listed != names %}{{ raise_exception('lists ' + names | tojson) }}{% endif %}"""
TEMPLATE = CHECKS + caller.TEMPLATES["json"]
QUESTION = {"role": "user", "content": "Weather?"}


def expecting(**checks):
    """`shown` and `hidden` are texts, and `listed` is the names of the tools at the top of the prompt."""
    return {"chat_template_kwargs": checks}


def asking(path, *history, **fields):
    return {"input" if path == RESPONSES else "messages": list(history or [QUESTION]), **fields}


@dataclass(frozen=True)
class Witness:
    server: Server
    log: TextIO

    def left_out(self, path, body, **checks):
        """Sends a request that must succeed, and returns what the log says was left out of it."""
        self.log.read()
        self.server.ask({"max_tokens": 1} | body | (expecting(**checks) if checks else {}), path=path)
        return "".join(line.partition("left out of a request: ")[2] for line in self.log.readlines()).strip()

    def refusal(self, path, body):
        return self.server.ask(body, 400, path=path)["error"]["message"]


@contextlib.contextmanager
def start(strata, folder):
    model = caller.write(folder, TEMPLATE)
    with contextlib.ExitStack() as stack:
        writer, log = (stack.enter_context((folder / "log").open(mode)) for mode in "wr")
        ours = os.dup(2)
        os.dup2(writer.fileno(), 2)
        try:
            server = stack.enter_context(serve(strata, model, "--ctx", 8192, "--batch", 1))
        finally:
            os.dup2(ours, 2)
            os.close(ours)
        yield Witness(server, log)
