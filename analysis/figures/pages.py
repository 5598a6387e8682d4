"""Pages that hold all they need. Text is escaped by Jinja, or goes in as JSON and is set with `textContent`."""

import re
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_text), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals.update(asset=lambda name: Markup(_text(name)), vega=_vega)
    return environment


def _text(name: str) -> str:
    return files(__package__).joinpath("assets").joinpath(name).read_text(encoding="utf-8")


@cache
def _vega() -> Markup:
    import vl_convert

    bundle = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    return Markup(re.sub(r"<(?=/script|!--)", r"\\x3C", bundle, flags=re.IGNORECASE))
