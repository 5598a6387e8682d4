"""What each page of the docs takes for granted: its models, files and runs."""

from attnwh.ingest.options import ALIASES


def prepare(page, warehouse, tiny, monkeypatch):
    for alias in ALIASES:
        monkeypatch.setitem(ALIASES, alias, str(tiny(alias.removesuffix("-uncased"))))
    if page == "storage":
        warehouse.ingest("bert", limit=20)


def scaled_down(arguments):
    return arguments
