"""Pages that hold all they need: one template, a JavaScript module for each page, and the components that they share.

A page's text goes in as JSON, and its module sets it as text nodes. An import map holds the modules themselves, so a
page is one file that fetches nothing.
"""

import base64
import gzip
import re
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup
from pydantic_core import to_json

ASSETS = Path(__file__).with_name("assets")
IMPORT = re.compile(r'^import .*? from "([\w/.]+)";$', re.MULTILINE | re.DOTALL)
POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' data:; style-src 'unsafe-inline'; img-src data:"


def render(page: str, title: str, data: object = None, *, served: bool = False) -> str:
    """The page whose module is assets/PAGE.js. Only one that is `served` may ask its server for more."""
    names = [f"{page}.js"]
    for name in names:  # which grows
        names += [other for other in IMPORT.findall(_asset(name)) if other not in names]
    return _template().render(
        title=title,
        policy=POLICY + "; connect-src 'self'" * served,
        style=Markup(_asset("page.css") + (_asset("explorer/explorer.css") if served else "")),
        vega=_vega() if "components/chart.js" in names else "",
        modules={"imports": {name: f"data:text/javascript;base64,{_base64(_asset(name).encode())}" for name in names}},
        module=names[0],
        data=data,
    )


def as_json(data: object) -> bytes:
    return to_json(data, inf_nan_mode="null")


def packed(data: object) -> str:
    """A large part of a page's data, for `unpacked` in dom.js."""
    return _base64(gzip.compress(as_json(data), 6, mtime=0))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _asset(name: str) -> str:
    return (ASSETS / name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_function"] = lambda data, **_: as_json(data).decode()
    return environment.from_string(_asset("page.html"))


@cache
def _vega() -> Markup:
    import vl_convert

    bundle = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    return Markup(re.sub(r"<(?=/script|!--)", r"\\x3C", bundle, flags=re.IGNORECASE))
