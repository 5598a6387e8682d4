"""The fenced examples of a page, as steps to carry out.

An `sh` block holds attnwh's commands, and an `sql` block a query or, if it opens with `-- NAME.sql`, a file to save.
A `text` block is what the query or the Python before it printed.
"""

import re
import shlex
from pathlib import Path

BLOCK = re.compile(r"^```(sh|sql|python|text)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def saved(code):
    """Save a block that is a file, and say whether it was one."""
    if name := re.match(r"-- (\S+\.sql)\n", code):
        Path(name[1]).write_text(code, encoding="utf-8")
    return bool(name)


def commands(code):
    """Each command's arguments, and its standard input."""
    for line in code.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "attnwh", line
        piped = arguments[-2:-1] == ["<"]
        yield (arguments[:-2], Path(arguments[-1]).read_text(encoding="utf-8")) if piped else (arguments, "")
