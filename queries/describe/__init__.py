"""What a warehouse says about itself: its runs, for `attnwh ls`, and its relations, for `attnwh describe`."""

from attnwh.queries.describe.relations import columns, everything, needs_text, one, search
from attnwh.queries.describe.run_list import runs
from attnwh.queries.describe.topics import by_topic

__all__ = ["by_topic", "columns", "everything", "needs_text", "one", "runs", "search"]
