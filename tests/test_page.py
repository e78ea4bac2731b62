"""The web page, in headless Chromium."""

import re
import shutil

import pytest
import talker
from playwright.sync_api import Error, expect, sync_playwright
from scripted import CONTEXT, REPLY
from serving import TIMEOUT_SECONDS, serve, wait_until

CODE = 'if a < b:\n    print("<b>&amp;</b>")'
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script> [run](javascript:alert(3))"
ANSWER = f"## Title\n\n{HOSTILE} ![picture](http://127.0.0.1/pixel.png)\n\n```python\n{CODE}\n```\n{'long' * 100}"
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, or Playwright's own where that is absent or a snap."""
    system = shutil.which("chromium", path="/usr/bin")
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=system)
        except Error as error:
            if system:
                raise
            pytest.skip(f"no Chromium: {error.message.splitlines()[0]}")
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return talker.write(tmp_path_factory.mktemp("talker"), ANSWER)


@pytest.fixture(scope="module")
def server(strata, model):
    with serve(strata, model, "--ctx", CONTEXT, "--quiet") as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a server's page. The test fails if the page throws, breaks its policy or asks another server."""
    contexts, faults = [], []

    def note_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def open_page(server, **options):
        url = f"http://127.0.0.1:{server.port}/"
        contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.on("pageerror", faults.append)
        page.on("console", note_message)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


def write(page, text):
    page.get_by_role("textbox", name="Message", exact=True).fill(text)
    page.get_by_role("button", name="Send").click()


def say(page, text):
    write(page, text)
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    return page.locator(".assistant").last


def conversation(page):
    say(page, "recite")
    return talker.recited(page.locator("#problem").inner_text())


def test_a_reply_is_markdown_and_never_html(visit, server):
    page = visit(server)
    reply = say(page, "tell")
    expect(reply.locator("h2")).to_have_text("Title")
    expect(reply).to_contain_text(HOSTILE)
    expect(reply.locator("img, script, b")).to_have_count(0)
    expect(reply.locator("a")).to_have_text(["picture"])
    expect(reply.locator("footer")).to_contain_text(re.compile(r"\d+ tokens · [\d.,]+ tok/s"))

    expect(reply.get_by_text(talker.REASONING)).to_be_hidden()
    reply.get_by_text("Reasoning").click()
    expect(reply.get_by_text(talker.REASONING)).to_be_visible()

    reply.locator(".code").get_by_role("button", name="Copy").click()
    expect(reply.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == CODE


def test_the_policy_forbids_parsing_a_string_as_html(browser, server):
    with browser.new_page() as page:
        page.goto(f"http://127.0.0.1:{server.port}/")
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>parsed</b>'")


MARKDOWN = {
    "a **b *c*** _d_": "<p>a <strong>b <em>c</em></strong> <em>d</em></p>",
    "`<a>*` ~~b~~": "<p><code>&lt;a&gt;*</code> <del>b</del></p>",
    r"2 * 3 * 4, a*b*c, snake_case_name, \*x\*": "<p>2 * 3 * 4, a*b*c, snake_case_name, *x*</p>",
    "**open `ends [here": "<p>**open `ends [here</p>",
    "``a`b``": "<p><code>a`b</code></p>",
    "See https://a.example/b.": '<p>See <a href="https://a.example/b">https://a.example/b</a>.</p>',
    '[a](http://b/"onclick=c)': '<p><a href="http://b/&quot;onclick=c">a</a></p>',
    "x\n- a\n  - b\n\n- c\ny": "<p>x</p><ul><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ul><p>y</p>",
    "3. a\n   ```\n    b\n   ```\n4. c": '<ol start="3"><li><p>a</p><pre> b</pre></li><li><p>c</p></li></ol>',
    "````md\n```\n# a\n```\n````\nb": "<pre>```\n# a\n```</pre><p>b</p>",
    "```\nunfinished **code": "<pre>unfinished **code</pre>",
    "> a\n> > b\n\n---": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote><hr>",
    "a | b\n--|:-\n1 | `\\|`": "<table><tr><th>a</th><th>b</th></tr><tr><td>1</td><td><code>|</code></td></tr></table>",
    ">" * 5000: "<blockquote>" * 12 + "<p>" + "&gt;" * 4988 + "</p>" + "</blockquote>" * 12,
}

# Streams the text in up to 50 pieces, and strips the wrappers and attributes that are only for looks.
RENDER = """async (text) => {
  const { renderMarkdown } = await import("./markdown.js");
  const parent = document.createElement("div");
  for (let i = 1; i <= 50; i++) renderMarkdown(parent, text.slice(0, Math.ceil((text.length * i) / 50)));
  for (const code of parent.querySelectorAll("pre code")) code.replaceWith(code.textContent);
  for (const wrapper of parent.querySelectorAll("div")) wrapper.replaceWith(wrapper.lastChild);
  return parent.innerHTML.replace(/ (title|target|rel)="[^"]*"/g, "");
}"""


def test_markdown(visit, server):
    page = visit(server)
    assert {text: page.evaluate(RENDER, text) for text in MARKDOWN} == MARKDOWN


def test_stop_keeps_the_text_and_frees_the_engine(visit, server):
    page = visit(server)
    write(page, "ramble")
    expect(page.locator(".answer")).to_contain_text(f"w{talker.RAMBLE + 2}")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".assistant footer")).to_contain_text("Stopped")
    expect(page.locator(".answer")).to_contain_text(f"w{talker.RAMBLE + 2}")
    page.get_by_role("button", name="New chat").click()
    expect(say(page, "hello")).to_contain_text(REPLY)


def test_the_conversation_and_the_settings_are_sent_and_outlive_a_reload(visit, server):
    page = visit(server)
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("System message").fill("Be brief.")
    page.get_by_label("Thinking").select_option("Off")
    page.get_by_role("button", name="Done").click()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        page.locator("#draft").press(key)
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".assistant footer")).to_contain_text("cached")
    page.reload()
    assert conversation(page) == ([("system", "Be brief."), ("user", "a\nb"), ("assistant", REPLY)], False)
    expect(page.locator("#draft")).to_have_value("recite")  # a refused message is given back
    expect(page.locator("article")).to_have_count(2)


def test_it_asks_for_the_key_and_notices_when_the_server_is_gone(visit, strata, model):
    with serve(strata, model, "--api-key=right", "--quiet") as server:
        page = visit(server)
        for key in ("wrong", "right"):
            page.get_by_label("API key").fill(key)
            assert page.get_by_text("did not accept").is_visible() == (key == "right")
            page.get_by_role("button", name="Connect").click()
            page.wait_for_function("(key) => Object.values(localStorage).includes(JSON.stringify(key))", arg=key)
        page.reload()
        expect(say(page, "hello")).to_contain_text(REPLY)
    expect(page.get_by_role("status")).to_have_text("Offline")
    say(page, "anyone?")
    expect(page.locator("#problem")).to_contain_text("cannot be reached")


def test_on_a_phone_in_the_dark(visit, server):
    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    def overflows(selector):
        return page.locator(selector).evaluate("(node) => node.scrollWidth > node.clientWidth")

    page = visit(server, color_scheme="dark", **PHONE)
    say(page, "tell")
    assert not overflows("body") and not overflows("#scroller")
    expect(page.locator("#monitor")).to_be_hidden()
    page.get_by_text("Monitor").tap()
    expect(page.locator(".chart.decode b")).to_have_text(re.compile(r"\d"))
    assert not overflows("#monitor")

    assert brightness() < 50
    page.get_by_role("button", name="Settings").tap()
    page.get_by_label("Theme").select_option("Light")
    assert brightness() > 200


# The cells whose middle is not the colour of an absent expert.
COLOURED_CELLS = """(canvas, [layers, experts]) => {
  const colour = (i) => {
    const [x, y] = [((i % experts) + 0.5) / experts, (Math.floor(i / experts) + 0.5) / layers];
    const pixel = canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data;
    return `rgb(${pixel.slice(0, 3).join(", ")})`;
  };
  return [...Array(layers * experts).keys()].filter((i) => colour(i) !== getComputedStyle(canvas).color);
}"""


def test_the_monitor_shows_stages_memory_and_the_expert_cache(visit, strata, models, gpu):
    model = models("granitemoe")
    options = ("--devices=cuda:0,cuda:0", "--layer-split=1", "--expert-cache=5", "--quiet")
    with serve(strata, model, *options, device=gpu) as server:
        server.ask({"prompt": model.tokens[:4], "max_tokens": 3, "ignore_eos": True})
        page = visit(server)
        layers = server.ask(None, method="GET", path="/monitor")["expert_layers"]
        expect(page.locator("#stages li")).to_have_text([re.compile("layer 0Ready"), re.compile("layers? 1.*Ready")])
        expect(page.locator(".tier:visible p")).to_have_text([re.compile(r"^VRAM\d"), re.compile(r"^RAM\d")])
        expect(page.locator("#figures")).to_contain_text(re.compile(r"Tokens written3.*Expert hits[\d.]+%"))
        expect(page.locator("#expert-count")).to_contain_text("10 of")

        def drawn_as_cached():
            with server.send(None, method="GET", path="/monitor/experts") as connection:
                cells = connection.getresponse().read()
            drawn = page.locator("#heat-map").evaluate(COLOURED_CELLS, [layers, len(cells) // layers])
            return drawn == [i for i, heat in enumerate(cells) if heat]

        wait_until(drawn_as_cached)


def test_the_monitor_says_why_a_stage_is_away(visit, server):
    status = server.ask(None, method="GET", path="/monitor")
    assert status["stages"][0]["away"] is None
    status["stages"][0]["away"] = "<b>no answer</b>"
    page = visit(server)
    page.route("**/monitor", lambda route: route.fulfill(json=status))
    expect(page.get_by_role("status")).to_have_text("Stage away")
    expect(page.locator("#stages")).to_contain_text("<b>no answer</b>")
