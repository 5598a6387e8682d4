"""A file system without locks: what writes is refused at once, and what reads goes on."""

import errno
import fcntl
import os
import shutil

import duckdb
import pytest
from helpers import files_of, value

import attnwh
from attnwh import AttnwhError
from attnwh.ingest import pipeline
from attnwh.ingest.corpus import annotation
from attnwh.ingest.corpus.settings import AnnotatorSettings
from attnwh.queries import catalog
from attnwh.support import files

REFUSAL = "has no locks.* another disk"


def take_locks_away(monkeypatch, number=errno.ENOSYS):
    attempts = []

    def flock(descriptor, operation):
        attempts.append(operation)
        assert len(attempts) < 100, "it is waiting for a lock that it can never get"
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
@pytest.mark.parametrize("busy", [None, "Another attnwh is at work."])
def test_a_lock_is_refused_with_the_cause(tmp_path, monkeypatch, number, busy):
    (tmp_path / "lock").touch()  # as an earlier command has left it
    take_locks_away(monkeypatch, number)
    with pytest.raises(AttnwhError, match=REFUSAL) as refused, files.lock(tmp_path / "lock", busy):
        pass
    assert os.strerror(number) in str(refused.value)


def test_an_ingest_is_refused_before_it_reads_or_writes(warehouse, tiny, tmp_path, monkeypatch):
    model = tiny("bert")
    take_locks_away(monkeypatch)
    monkeypatch.setattr(pipeline, "prepare", lambda *given, **keywords: pytest.fail("the corpus was read"))
    with pytest.raises(AttnwhError, match=REFUSAL):
        warehouse.ingest(model)
    assert list(tmp_path.iterdir()) == []


def test_the_cache_of_annotations_is_refused(stanza_dir, monkeypatch):
    annotator = annotation.create.__wrapped__("stanza", AnnotatorSettings(stanza_dir=stanza_dir))
    take_locks_away(monkeypatch)
    with pytest.raises(AttnwhError, match=f"{REFUSAL}.* ATTNWH_CACHE"):
        annotator([("It rains.", [])])


def test_a_warehouse_that_was_copied_there_is_read_and_never_changed(shared, tmp_path, monkeypatch):
    query = "SELECT count(*) FROM attention WHERE run = 'bert'"
    expected = value(shared, query)
    shutil.copy(shared.path, tmp_path / "copy.duckdb")  # whose views are of the old folder, and need a lock to change
    shutil.copytree(shared._folder.path, tmp_path / "copy.duckdb.data")
    before = files_of(tmp_path)
    take_locks_away(monkeypatch)
    with attnwh.open(tmp_path / "copy.duckdb") as copy:
        assert value(copy, query) == expected
        with pytest.raises(AttnwhError, match=REFUSAL):
            copy.drop("bert")
        with pytest.raises(AttnwhError, match=REFUSAL):
            copy.sql("CREATE TABLE mine AS SELECT 1")
    assert files_of(tmp_path) == before


def test_duckdbs_refusal_is_not_blamed_on_another_program(tmp_path):
    class Lockless:
        def execute(self, statement):
            if statement.startswith("ATTACH"):  # DuckDB 1.5's words when fcntl fails with ENOLCK
                raise duckdb.IOException(f'IO Error: Could not set lock on file "w": {os.strerror(errno.ENOLCK)}.')

    with pytest.raises(files.Busy, match=REFUSAL):
        catalog.attach(Lockless(), tmp_path / "w")
