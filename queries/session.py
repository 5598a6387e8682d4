"""A connection to a warehouse that follows it as runs come and go.

attnwh's own statements run on a connection that can reach no file outside the warehouse. DuckDB cannot lift that
limit again, so a user's own query, which may read and write the files that it names, has a second connection.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from attnwh.queries import catalog
from attnwh.queries.catalog import checks, opening
from attnwh.queries.catalog.editing import editing
from attnwh.queries.damage import quarantine
from attnwh.queries.export import earlier
from attnwh.queries.interrupts import interruptibly
from attnwh.queries.library import identifier, literal
from attnwh.queries.safety import confinement
from attnwh.queries.safety.temporary import refuse_temporary_namesakes
from attnwh.schema import Folder, staging
from attnwh.schema.damage import Damage
from attnwh.schema.table import Table
from attnwh.support import AttnwhError, files, note
from attnwh.support.files import Busy

Parameters = Sequence[Any] | Mapping[str, Any] | None
BATCH_ROWS = 1 << 16
ATTEMPTS = 5
# DuckDB 1.5 can hang on a UNION ALL without ORDER BY that overfills this buffer, which is 1 MB by default.
LARGE_BUFFER = "SET streaming_buffer_size = '64MB'"
NOT_IN_ARROW = re.compile(r"\b(BIT|UHUGEINT|BIGNUM|TIME WITH TIME ZONE)\b")


@dataclass(frozen=True)
class Stream:
    """A result on its way. It can be read once, and only until its session runs another query."""

    schema: pa.Schema
    types: list[str]  # DuckDB's names for the columns' types
    batches: Iterator[pa.RecordBatch]

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self.batches, self.schema)


@dataclass
class Attachment:
    """A connection with the catalog attached, and what it knows of the data folder."""

    connection: catalog.Connection
    absent: list[Table] = field(default_factory=list)  # the versions of tables that its catalog does not look for
    detour: str | None = None  # what the views read in the place of a data folder that has damage
    links: Path | None = None  # where the detour lies, unless a lazy relation may still need it
    checked: frozenset[Path] | None = None  # the generation whose files were last checked


class Session:
    def __init__(self, folder: Folder, *, confined: bool = True) -> None:
        """A session that is not `confined` is for a user's own queries alone."""
        self.folder = folder
        self.standalone = not folder.exists()  # a file that holds its own rows, as the sample does
        if not folder.catalog.exists():
            folder.require()
        self._scratch = tempfile.TemporaryDirectory(prefix="attnwh-")
        self.damage: list[Damage] = []
        self._only: Collection[str] = ()
        self._confined = confined  # as each call begins
        self._stays_confined = False
        self._attachments: dict[bool, Attachment] = {}  # by whether each is confined
        self._use(confined=confined)

    @property
    def connection(self) -> catalog.Connection:
        return self._current.connection

    def begin(self, only: Collection[str] = ()) -> None:
        """Start a call, whose first statement checks the runs' files. It may promise to read `only` some runs."""
        self._only = only
        self._use(confined=self._confined)

    def allow_users_files(self) -> None:
        """Let the rest of this call reach any file, because it runs SQL that the user wrote or named."""
        if not self._stays_confined:
            self._use(confined=False)

    def confine(self, memory: str) -> None:
        """For good, keep even a user's queries to the warehouse's files, and to so much memory."""
        self._confined = self._stays_confined = True
        self._use(confined=True)
        self.connection.execute(f"SET memory_limit = {literal(memory)}; SET lock_configuration = true")

    def check(self) -> frozenset[Path]:
        """Catch up with the data folder, and keep queries from whatever is damaged. Returns its generation."""
        staging.complete_swaps(self.folder)
        generation, current = self.folder.generation(), self._current
        if current.absent and current.absent != self.folder.absent_versions():  # its owner has upgraded
            self._attach(current)
        if generation != current.checked:
            self.damage, place = self.folder.damage(), Path(self._scratch.name, files.unique_id())
            if self.damage or current.detour:
                current.detour = quarantine.lay_out(place, self.folder, self.damage, current.absent, self._only)
                quarantine.divert(self.connection, current.detour)
                if current.links:
                    files.remove(current.links)
                current.links = place
            current.checked = generation
        return generation

    def sound_rows(self) -> str:
        """A condition on `runs` that leaves out the rows which are lost."""
        self.check()
        return " AND ".join(f"run != {literal(each.run)}" for each in self.damage if not each.spares_row) or "true"

    def _use(self, *, confined: bool) -> None:
        if confined not in self._attachments:
            scratch = Path(self._scratch.name)
            con = catalog.connect(scratch / f"spill-{files.unique_id()}")
            con.execute(LARGE_BUFFER)
            if confined:
                data = [] if self.standalone else [self.folder.path]
                confinement.confine(con, scratch, *data, files=catalog.own_files(self.folder.catalog))
            self._attach(attachment := Attachment(con))
            self._attachments[confined] = attachment
        self._current = self._attachments[confined]
        self._current.checked = None

    def _attach(self, attachment: Attachment) -> None:
        con, scratch = attachment.connection, Path(self._scratch.name)
        attachment.absent, attachment.detour, attachment.checked = [], None, None
        quarantine.divert(con, None)
        try:
            if self.standalone:
                opening.open_standalone(con, self.folder.catalog, scratch)
                earlier.use_todays_views(con, scratch / "upgraded.duckdb")
            else:
                attachment.absent = opening.open_current(con, self.folder, scratch)
        except Busy as busy:
            if self.standalone:
                raise
            note(f"{busy} Until then, only attnwh's own relations can be read.")
            attachment.absent = opening.open_private(con, self.folder, scratch)

    def stream(self, query: str, parameters: Parameters = None) -> Stream:
        """Run the statements of `query`, and give the last one's result. Parameters go to the last."""
        if re.search("[\ud800-\udfff]", query):
            raise AttnwhError("The query is not UTF-8. Save it as UTF-8.")
        with explained(self):
            statements = self.connection.extract_statements(query)
            if not statements:
                raise AttnwhError('The query is empty. Try: attnwh sql "FROM runs"')
            if any(statement.type == duckdb.StatementType.TRANSACTION for statement in statements):
                raise AttnwhError("Each statement is a transaction of its own here. Leave out BEGIN and COMMIT.")
            for statement in statements[:-1]:
                self._run(statement, None).table()
            return self._run(statements[-1], parameters)

    def table(self, query: str, parameters: Parameters = None) -> pa.Table:
        return self.stream(query, parameters).table()

    def rows(self, query: str, parameters: Parameters = None) -> list[dict[str, Any]]:
        return list(self.table(query, parameters).to_pylist())

    def relation(self, name: str) -> duckdb.DuckDBPyRelation:
        """A lazy relation, on a connection of its own so that other queries do not end it."""
        with explained(self):
            self.allow_users_files()  # the name may be that of a user's view over a file
            self.check()
            quarantine.divert(cursor := self.connection.cursor(), self._current.detour)
            cursor.execute(LARGE_BUFFER)  # a cursor does not inherit it
            self._current.links = None
            return cursor.execute("USE warehouse").sql(f"FROM {identifier(name)}")

    def _run(self, statement: duckdb.Statement, parameters: Parameters) -> Stream:
        if statement.type == duckdb.StatementType.SELECT:
            return self._read(statement, parameters)
        try:
            self.check()
            with ExitStack() as written:
                for path in _copied_to(statement):
                    written.enter_context(files.provisional(path))
                stream = self._start(statement, parameters)
                if statement.type == duckdb.StatementType.CREATE:
                    stream = Stream(stream.schema, stream.types, iter(list(stream.batches)))
                    refuse_temporary_namesakes(self.connection)
                return stream
        except duckdb.InvalidInputException as error:
            if "read-only mode" not in str(error) or self.standalone:
                raise
        return self._change_catalog(statement, parameters)

    def _change_catalog(self, statement: duckdb.Statement, parameters: Parameters) -> Stream:
        for confined, other in list(self._attachments.items()):
            if other is not self._current:  # it would go on reading the catalog as it is now
                self._attachments.pop(confined).connection.close()
        try:
            with editing(self.connection, self.folder), checks.guarding_users_change(self.connection, self.folder):
                stream = self._start(statement, parameters)
                return Stream(stream.schema, stream.types, iter(list(stream.batches)))
        finally:
            self._attach(self._current)

    def _read(self, statement: duckdb.Statement, parameters: Parameters) -> Stream:
        """Start a SELECT. It lists its files as it starts, so start it again if anything was published meanwhile."""
        for _ in range(ATTEMPTS):
            before = self.check()
            try:
                stream = self._start(statement, parameters)
            except (duckdb.Error, OSError):
                if self.folder.generation() == before:
                    raise
            else:
                if self.folder.generation() == before:
                    return stream
        raise AttnwhError("Runs were published or dropped during every attempt at this query. Try it again.")

    def _start(self, statement: duckdb.Statement, parameters: Parameters) -> Stream:
        con = self.connection
        interruptibly(con, lambda: con.execute(statement, parameters))
        types = [str(column[1]) for column in con.description or []]
        if lossy := [match[0] for kind in types if (match := NOT_IN_ARROW.search(kind))]:
            raise AttnwhError(f"A column of type {lossy[0]} cannot be passed on exactly. Cast it to VARCHAR.")
        reader = con.to_arrow_reader(BATCH_ROWS)
        batches = iter(lambda: interruptibly(con, lambda: next(reader, None)), None)
        return Stream(reader.schema, types, chain(list(islice(batches, 1)), self._explained(batches)))

    def _explained(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with explained(self):
            yield from batches

    def close(self) -> None:
        for attachment in self._attachments.values():
            attachment.connection.interrupt()
            attachment.connection.close()
        self._scratch.cleanup()


def _copied_to(statement: duckdb.Statement) -> list[Path]:
    """What a COPY will create, and DuckDB would leave half written. It writes over a file by way of tmp_NAME."""
    names = re.findall(r"(?i)\bTO\s*'([^']+)'", statement.query) if statement.type == duckdb.StatementType.COPY else []
    paths = [path.parent / f"{prefix}{path.name}" for path in map(Path, names[-1:]) for prefix in ("", "tmp_")]
    return [path for path in paths if not os.path.lexists(path)]


@contextmanager
def explained(session: Session) -> Iterator[None]:
    """Raise DuckDB's errors as ours. Arrow passes on those of a running query as OSError."""
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        files.raise_if_full(error)
        message = str(error).strip()
        if damage := quarantine.sprung(message, session.damage):
            message = str(damage)
        elif confinement.is_refusal(error):
            message += "\nattnwh's own commands read no file outside the warehouse. Run `attnwh verify`."
        elif "No files found" in message and "/run=*/" in message:
            message += "\nThe data folder must lie beside the catalog. If it does, run `attnwh repair`."
        elif "/run=" in message and ".parquet" in message:
            message += "\nIf the run was being replaced, try again. Otherwise run `attnwh verify`."
        elif "Catalog Error" in message or "Binder Error" in message:
            message += "\n`attnwh describe` lists the relations and their columns."
        raise AttnwhError(message) from None
