"""A user's own query: its answer, with notes on what that leaves out, as a stream, in a file or on standard output."""

import os
import sys

from attnwh.queries import formats, left_out
from attnwh.queries.session import Parameters, Session, Stream
from attnwh.support import AttnwhError, note


def note_left_out(session: Session, query: str, parameters: Parameters = None) -> None:
    for line in left_out.notes(session, query, parameters):
        note(line)


def stream(session: Session, query: str, parameters: Parameters) -> Stream:
    session.allow_users_files()
    note_left_out(session, query, parameters)
    return session.stream(query, parameters)


def write(
    session: Session,
    query: str,
    parameters: Parameters,
    output: str | os.PathLike[str] | None,
    format: formats.Format | None,
    spreadsheet: bool,
) -> None:
    if output is not None and str(output) not in ("-", "/dev/stdout"):
        with session.folder.output(output) as path, path.open("wb") as file:
            format = format or formats.of_name(output)
            formats.write(stream(session, query, parameters), file, format, spreadsheet=spreadsheet)
        return
    if format == "parquet" and sys.stdout.isatty():
        raise AttnwhError("Parquet is not for a terminal. Name a file with -o.")
    sys.stdout.flush()
    out = formats.Terminal() if sys.stdout.isatty() else sys.stdout.buffer
    formats.write(stream(session, query, parameters), out, format or "table", spreadsheet=spreadsheet)
    sys.stdout.buffer.flush()
