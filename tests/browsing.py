"""Driving a page in the `browser` fixture."""

from contextlib import contextmanager
from pathlib import Path

MARKUP = "</script><img/src=x/onerror=alert(1)><!--"
WORD, LABEL, META = (f"{MARKUP[:-4]}{part}" for part in ("w", "<!--label", "<script>meta"))
MARKED_UP = (
    f"# label = {LABEL}\n# note = {META}\n"
    f"1\t{WORD}\t_\t{MARKUP}\t_\t_\t0\troot\t_\t_\n2\tcat\t_\tX\t_\t_\t1\t{MARKUP}\t_\t_\n"
)
SETTLED = """async () => {
    do await new Promise((resume) => setTimeout(resume, 30));
    while (document.querySelector("[aria-busy=true]") || !document.querySelector("main section"));
}"""


@contextmanager
def opened(browser, address):
    """The page of a file or a server. It must log no fault, open no dialog, and ask nobody else for anything."""
    url = address.resolve().as_uri() if isinstance(address, Path) else address
    page, events, own = browser.new_page(viewport={"width": 1280, "height": 720}), [], url.partition("?")[0]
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


def visit(page, address):
    page.evaluate("address => location.hash = address", address)
    return settled(page)


def cells(page, selector):
    """The texts of a table's body."""
    read = "rows => rows.map(row => [...row.children].map(cell => cell.textContent))"
    return page.eval_on_selector_all(f"{selector} tbody tr", read)


def number(text):
    return float(text.replace(",", "").removesuffix("%")) / (100 if text.endswith("%") else 1)
