"""Taking an error apart, so that a page can put DuckDB's caret under the right character in any font and script."""

import re

from rich.cells import cell_len

from attnwh.support import Row

# DuckDB quotes a line of the query, and counts the terminal cells up to the fault for the caret below it.
QUOTE = re.compile(r"\n+(LINE +\d+: .*)\n( *)\^")


def for_page(error: Exception) -> Row:
    """Return the message, and as `quote` any line of SQL that it quotes, cut in two at the fault."""
    message = str(error)
    found = QUOTE.search(message)
    if not found:
        return {"error": message}
    line, cells = found[1], len(found[2])
    fault = next((end for end in range(len(line)) if cell_len(line[: end + 1]) > cells), len(line))
    return {"error": message.replace(found[0], ""), "quote": [line[:fault], line[fault:]]}
