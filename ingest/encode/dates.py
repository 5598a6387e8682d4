"""The date that a chat template prints. It is a setting of the run, so that no sequence depends on the clock."""

import datetime
from typing import Any

CLOCK = "strftime_now"  # the function that transformers gives a template
# transformers passes only plain data to a template, so the function cannot be replaced from Python. This macro hides
# it, and looks each directive such as %Y up in a table.
MACRO = (
    "{% macro strftime_now(format) %}{% set result = namespace(text=format) %}"
    "{% for directive, value in attnwh_date %}{% set result.text = result.text.replace(directive, value) %}{% endfor %}"
    "{{ result.text }}{% endmacro %}\n"
)
LETTERS = "aAbBcCdDefFgGhHIjklmMnpPrRsStTuUVwWxXyYzZ"


def is_printed(tokenizer: Any) -> bool:
    """Say whether any of the tokenizer's chat templates asks for the date."""
    return CLOCK in str(tokenizer.chat_template)


def arguments(tokenizer: Any, date: str | None, tools: Any) -> dict[str, Any]:
    """Return the arguments that make `apply_chat_template` use midnight on this date as the current time."""
    if date is None or not is_printed(tokenizer):
        return {}
    moment = datetime.datetime.fromisoformat(date)
    directives = [f"%{flag}{letter}" for flag in ("", "-", "_", "0", "^") for letter in LETTERS]
    table = [("%%", "\0"), *((directive, moment.strftime(directive)) for directive in directives), ("\0", "%")]
    return {"chat_template": MACRO + tokenizer.get_chat_template(tools=tools), "attnwh_date": table}
