"""Copying runs out of a warehouse."""

from pathlib import Path

from attnwh.queries import catalog
from attnwh.queries.library import entries
from attnwh.queries.session import Session

BLOCK_SIZE = 65536  # a table takes at least one block; much smaller blocks go without bit-packing


def to_duckdb(session: Session, path: Path) -> None:
    """A file that holds its own rows, with the same views over them."""
    with catalog.connect() as con:
        catalog.attach(con, path, write=True, options=f"BLOCK_SIZE {BLOCK_SIZE}")
        for entry in entries().values():
            if entry.kind == "table":
                stream = session.stream(f"FROM {entry.name}")
                columns = ", ".join(
                    f'"{name}" {kind}' for name, kind in zip(stream.schema.names, stream.types, strict=True)
                )
                con.execute(f"CREATE TABLE {entry.name} ({columns})")
                con.from_arrow(stream.reader()).insert_into(entry.name)
                catalog.comment(con, "TABLE", entry)
            else:
                catalog.define(con, entry)
