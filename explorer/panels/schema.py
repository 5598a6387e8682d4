"""What there is to query, for the side of the console."""

import threading

from attnwh.explorer.panels.reader import Reader
from attnwh.queries import describe
from attnwh.queries.library import entries, identifier
from attnwh.support import Row

DESCRIBING = threading.Lock()  # `describe` has one connection
OWN = """
SELECT table_name AS name FROM information_schema.tables
WHERE table_catalog = 'warehouse' AND table_schema = 'main' AND table_name NOT IN $known ORDER BY name"""


def relations(reader: Reader) -> Row:
    """Each kind of relation with its names and descriptions, the user's own first."""
    own = [
        row | {"description": "", "example": identifier(row["name"])} for row in reader.rows(OWN, known=list(entries()))
    ]
    return {"Your own": own} | {
        title: [
            {"name": name, "description": entry.description, "example": entry.example, "signature": entry.signature}
            for name, entry in sorted(entries().items())
            if entry.kind == kind
        ]
        for kind, title in describe.KINDS.items()
    }


def columns(reader: Reader, name: str) -> Row:
    """Each column's name, type and description."""
    if name in entries():
        with DESCRIBING:
            return {"rows": describe.columns(entries()[name])}
    described = reader.session.rows(f"DESCRIBE {identifier(name)}")
    return {"rows": [(row["column_name"], row["column_type"], "") for row in described]}
