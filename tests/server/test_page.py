"""The built-in page in Chromium, against real servers."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, BrowserContext, Page, Route, expect, sync_playwright
from samples import CONTEXT
from scripted_model import CHAT_FORMAT, write_scripted_model
from server_process import PATIENCE, Server

CODE = 'if a < b:\n\tprint("<i>&amp;")'
MARKDOWN = f"""## Plan
Some **bold *and* nested**, `a<b`, snake_case_name, 2 * 3 * 4, \\(x_1\\) and [a link](https://example.org/a_(b)).

3. first
   - inner
4. second

| Name | Size |
|---|--:|
| a \\| b | 12 |

> quoted

```python
{CODE}
```
"""
HOSTILE = """<script>window.ran = 1</script> <img src=x onerror="window.ran = 1"> <style>* {display: none}</style>
[a](javascript:window.ran=1) [b](JaVaScRiPt:window.ran=1) [c](data:text/html,x) [d](/slots) ![e](https://example.org/e)

```"><svg/onload=window.ran=1>
</code></pre><iframe></iframe>
```
"""
FLOODS = [f"\n\n{opener * (2400 // len(opener))}x" for opener in [">", "- ", "[", "*a ", "`` ` ", "|", "**a *"]]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def writer_file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    pieces = [MARKDOWN[at : at + 20].encode() for at in range(0, len(MARKDOWN), 20)]
    return write_scripted_model(tmp_path_factory.mktemp("model") / "writer.gguf", [b"Let me see."], pieces)


@pytest.fixture(scope="module")
def writer(writer_file: Path) -> Iterator[Server]:
    with Server("-m", writer_file, "-c", CONTEXT, *CHAT_FORMAT) as server:
        yield server


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = shutil.which("chromium")
    if not program:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def context(browser: Browser) -> Iterator[BrowserContext]:
    """Fails a test in which a script throws, or the page tries something that its policy forbids."""
    faults: list[str] = []
    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
        yield context
    assert faults == []


def open_page(context: BrowserContext, url: str) -> Page:
    page = context.new_page()
    page.goto(url)
    return page


def say(page: Page, text: str) -> None:
    page.fill("#draft", text)
    page.press("#draft", "Enter")


def ask(page: Page, text: str) -> None:
    say(page, text)
    expect(page.locator("#regenerate")).to_be_visible()


def choose(page: Page, thinking: str = "", **fields: str) -> None:
    page.click("#open-settings")
    page.select_option("[name=thinking]", thinking)
    for name, value in fields.items():
        page.fill(f"[name={name}]", value)
    page.click("#settings .primary")


def change_requests(page: Page, **fields: Any) -> None:
    def change(route: Route) -> None:
        route.continue_(post_data=(route.request.post_data_json or {}) | fields)

    page.route("**/chat/completions", change)


def test_shows_a_conversation(context: BrowserContext, writer: Server) -> None:
    context.grant_permissions(["clipboard-read"])
    page = open_page(context, writer.url)
    choose(page, thinking="on", system="Be brief.", temperature="0.25")
    with page.expect_request("**/chat/completions") as sent:
        ask(page, "<b>Hello</b>")
    assert "authorization" not in sent.value.headers, "a proxy may need it"
    body: Any = sent.value.post_data_json
    assert body["temperature"] == 0.25 and "top_p" not in body
    assert body["messages"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "<b>Hello</b>"}]

    for selector, texts in {
        ".user": ["<b>Hello</b>"],
        ".markdown h3": ["Plan"],
        ".markdown strong": ["bold and nested"],
        ".markdown em": ["and"],
        ".markdown p code": ["a<b"],
        ".formula": ["\\(x_1\\)"],
        "a[href='https://example.org/a_(b)']": ["a link"],
        "ol[start='3'] > li > p": ["first", "second"],
        "ol ul li": ["inner"],
        "td": ["a | b", "12"],
        "blockquote": ["quoted"],
        "pre": [CODE],
        ".reasoning:not([open]) p": ["Let me see."],
    }.items():
        assert page.locator(selector).all_text_contents() == texts, selector
    page.get_by_label("Copy code").click()
    assert page.evaluate("navigator.clipboard.readText()") == CODE

    ask(page, "Again")
    expect(page.locator(".status").last).to_have_text(re.compile(r"tokens/s · [1-9]\d* of \d+ .* from cache"))
    expect(page.locator("#devices")).to_contain_text(re.compile(r"CPU.*Weights[\d.]+ .iB.*Layers: 1 of 1"))

    page.set_viewport_size({"width": 340, "height": 640})
    assert page.evaluate("[document.body, scroller].every((box) => box.scrollWidth <= innerWidth)")
    expect(page.locator("#new-chat")).to_be_hidden()
    page.click("#menu")
    page.click("#new-chat")
    expect(page.locator("#welcome")).to_be_visible()


def test_hostile_output_stays_text(context: BrowserContext, tmp_path: Path) -> None:
    reply = [piece.encode() for piece in [HOSTILE, *FLOODS]]
    model = write_scripted_model(tmp_path / "hostile.gguf", [HOSTILE[:90].encode()], reply)
    with Server("-m", model, "-c", CONTEXT, *CHAT_FORMAT) as server:
        requested: list[str] = []
        context.on("request", lambda request: requested.append(request.url))
        page = open_page(context, server.url)
        choose(page, thinking="on")
        ask(page, HOSTILE[:80])
        expect(page.locator(".markdown")).to_contain_text("<script>window.ran = 1</script>")
        expect(page.locator("pre")).to_have_text("</code></pre><iframe></iframe>")
        assert page.locator(":is(main, aside) :is(script, img, style, svg, iframe)").count() == 0
        assert page.eval_on_selector_all("main a", "(all) => all.map((a) => a.href)") == ["https://example.org/e"]
        assert page.evaluate("window.ran") is None
        assert all(url.startswith(server.url) for url in requested)
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b></b>'")


def test_two_tabs_and_reloads_lose_nothing(context: BrowserContext, writer: Server) -> None:
    first = open_page(context, writer.url)
    ask(first, "One")
    second = open_page(context, first.url)
    say(second, "Two")
    say(first, "Three")
    for page in (first, second):
        expect(page.locator("pre")).to_have_count(3)
        expect(page.locator("#regenerate")).to_be_visible()
    first.fill("#draft", "Unsent")
    first.reload()
    expect(first.locator(".user")).to_have_text(["One", "Two", "Three"])
    expect(first.locator("#draft")).to_have_value("Unsent")

    second.click("#new-chat")
    ask(second, "Other")
    expect(first.locator("nav a")).to_have_text(["Other", "One"])
    first.get_by_role("link", name="Other").click()
    expect(first.locator(".user")).to_have_text(["Other"])
    first.once("dialog", lambda dialog: dialog.accept())
    first.get_by_label("Delete One").click()
    expect(second.locator("nav a")).to_have_text(["Other"])


def test_stop_regenerate_and_errors(context: BrowserContext, writer_file: Path) -> None:
    # Filling this context would take minutes, so there is always time to stop.
    with Server("-m", writer_file, "-c", 400_000, *CHAT_FORMAT) as server:
        page = open_page(context, server.url)
        change_requests(page, messages=[{"role": "user", "content": "x" * 390_000}])
        say(page, "Read")
        expect(page.locator(".status")).to_contain_text(re.compile(r"Reading the prompt: [\d,]+ of 390,0"))
        expect(page.locator("progress")).to_be_visible()
        page.click("#stop")
        expect(page.locator("#regenerate")).to_have_text("Try again")

        page.click("#new-chat")
        change_requests(page, ignore_eos=True)
        say(page, "Go on")
        expect(page.locator("pre").first).to_have_text(CODE)
        page.reload()
        expect(page.locator("pre").first).to_have_text(CODE)
        page.click("#regenerate")
        expect(page.locator("[aria-busy=true] pre").first).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.locator(".status")).to_contain_text("Unfinished")
        server.wait_until_idle()
        kept = page.text_content(".markdown") or ""

        change_requests(page, messages=[{"role": "user", "content": "x" * 400_000}])
        page.click("#regenerate")
        expect(page.locator("#notice")).to_contain_text("maximum context length")
        page.reload()
        expect(page.locator(".markdown")).to_have_text([kept])

        page.unroute_all()
        choose(page, n_predict="1")
        page.click("#regenerate")
        expect(page.locator(".status")).to_contain_text(["Reached the token"])
        assert page.locator(".markdown h3").all_text_contents() == ["Plan"]
    ask(page, "Anybody?")
    expect(page.locator("#notice")).to_contain_text("cannot be reached")


def test_asks_for_the_key(context: BrowserContext, writer_file: Path) -> None:
    with Server("-m", writer_file, "-c", CONTEXT, "--api-key", "sesame", *CHAT_FORMAT) as server:
        page = open_page(context, server.url)
        page.fill("#key", "wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#key-refused")).to_be_visible()
        page.fill("#key", "sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_contain_text("4,096 tokens of context")
        ask(page, "Hello")
        expect(page.locator("pre")).to_have_text(CODE)
