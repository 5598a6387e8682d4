"""Driving a page in the `browser` fixture."""

import re
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=60_000)

MARKUP = "</script><img/src=x/onerror=alert(1)><!--"
WORD, LABEL, META = (f"{MARKUP[:-4]}{part}" for part in ("w", "<!--label", "<script>meta"))
MARKED_UP = (
    f"# label = {LABEL}\n# note = {META}\n"
    f"1\t{WORD}\t_\t{MARKUP}\t_\t_\t0\troot\t_\t_\n2\tcat\t_\tX\t_\t_\t1\t{MARKUP}\t_\t_\n"
)
SETTLED = """async () => {
    do await new Promise((resume) => setTimeout(resume, 30));
    while (document.querySelector("[aria-busy=true]") || !document.querySelector("main section"));
    await new Promise(requestAnimationFrame);  // a page restores its scroll position in the next frame
}"""
# The first poll may have been sent before the warehouse changed, so this waits for two.
TWO_POLLS = """async () => {
    for (const _ of [1, 2]) await new Promise((resume) => addEventListener("warehouse", resume, { once: true }));
}"""

NETWORK = """state => {
    window.realFetch ??= window.fetch.bind(window);
    window.reconnect?.();
    const reconnected = new Promise((resume) => (window.reconnect = resume));
    window.fetch = {
        on: realFetch,
        cut: () => Promise.reject(new TypeError("cut")),
        slow: (...request) => reconnected.then(() => realFetch(...request)),
    }[state];
}"""


@contextmanager
def opened(browser, address):
    """The page of a file or a server. It must log no fault, open no dialog, and ask nobody else for anything."""
    url = address.resolve().as_uri() if isinstance(address, Path) else address
    page, events, own = browser.new_page(viewport={"width": 1280, "height": 720}), [], re.split("[?#]", url)[0]
    page.on("console", lambda message: "status of 400" in message.text or events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith((own, "data:", "blob:")) or events.append(request.url))
    page.goto(url)
    try:
        yield settled(page.frames[-1]).page
    finally:
        page.close()
    assert events == [], events


def settled(page):
    page.wait_for_function(f"({SETTLED})().then(() => true)", timeout=120_000)
    return page


def caught_up(page):
    """Wait until the explorer has drawn the warehouse as it is now, so that no further redraw is coming."""
    page.wait_for_function(f"({TWO_POLLS})().then(() => true)", timeout=120_000)
    return settled(page)


def visit(page, address):
    page.evaluate("address => location.hash = address", address)
    return settled(page)


def address_of(page):
    """The state in a page's address."""
    return page.evaluate("async () => (await import('components/address.js')).readAddress()")


def downloaded(page, selector, folder):
    """Click something, and return the text of the file that it saves. Firefox announces no download of a blob."""
    before, deadline = set(folder.iterdir()), time.monotonic() + 60
    page.click(selector)
    while time.monotonic() < deadline:
        page.wait_for_timeout(100)
        new = set(folder.iterdir()) - before
        if len(new) == 1 and (path := new.pop()).suffix not in (".part", ".crdownload") and path.stat().st_size:
            return path.read_text(encoding="utf-8")
    raise AssertionError("Nothing was downloaded.")


def set_network(page, state):
    """Make the page's requests fail ("cut"), wait ("slow"), or work again ("on")."""
    page.evaluate(NETWORK, state)


def boxes(page, selector):
    """Where each of some elements is, with its text."""
    read = "nodes => nodes.map(node => ({...node.getBoundingClientRect().toJSON(), text: node.textContent}))"
    return page.eval_on_selector_all(selector, read)


def cells(page, selector):
    """The texts of a table's body."""
    read = "rows => rows.map(row => [...row.children].map(cell => cell.textContent))"
    return page.eval_on_selector_all(f"{selector} tbody tr", read)


def number(text):
    return float(text.replace(",", "").removesuffix("%")) / (100 if text.endswith("%") else 1)
