"""Prints words shaded by weight. Each line ends with its largest weight, so that it is useful without colour too."""

import io
import math

from rich.console import Console
from rich.table import Table
from rich.text import Text

from attnwh.support import printable

Line = tuple[str, list[float]]  # the line's label, and a weight for each word, which is NaN if it is not stored
DARKEST = (8, 69, 148)


def for_terminal(heading: str, forms: list[str], lines: list[Line]) -> str:
    console = Console(force_jupyter=False)
    if console.color_system == "standard":  # 16 colours are too few, and most such terminals support 256
        console = Console(force_jupyter=False, color_system="256")
    with console.capture() as captured:
        console.print(Text(printable(heading)), _table(forms, lines))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def for_notebook(heading: str, forms: list[str], lines: list[Line]) -> str:
    console = Console(record=True, file=io.StringIO(), width=120, force_jupyter=False)
    console.print(Text(printable(heading)), _table(forms, lines))
    return console.export_html(inline_styles=True, code_format="<pre>{code}</pre>")


def _table(forms: list[str], lines: list[Line]) -> Table:
    forms = [printable(form) for form in forms]
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", max_width=20, no_wrap=True)
    table.add_column(overflow="fold")
    table.add_column(max_width=26, no_wrap=True)
    for name, weights in lines:
        words = Text(" ").join(Text(form, _style(weight)) for form, weight in zip(forms, weights, strict=True))
        stored = [place for place, weight in enumerate(weights) if not math.isnan(weight)]
        top = max(stored, key=weights.__getitem__, default=None)
        table.add_row(Text(printable(name)), words, Text("" if top is None else f"{weights[top]:.2f} {forms[top]}"))
    return table


def _style(weight: float) -> str:
    if math.isnan(weight):
        return "dim"
    intensity = math.sqrt(min(max(weight, 0), 1))  # without the square root, small weights would all look white
    red, green, blue = (round(255 + (channel - 255) * intensity) for channel in DARKEST)
    return f"{'#ffffff' if intensity > 0.6 else '#000000'} on rgb({red},{green},{blue})"
