"""Exports to databases: every value arrives exactly or is refused, and a replace keeps what was built on the tables.

The tests start a PostgreSQL server. They also run on MySQL or MariaDB if ATTNWH_TEST_MYSQL is the URL of a server on
which they may drop and create the database `attnwh_test`.
"""

import datetime
import json
import math
import os
import shutil
import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy as sa
from helpers import tuples, value

import attnwh
from attnwh.queries.export import databases, to_database
from attnwh.queries.export.columns import Column
from attnwh.queries.export.settings import ExportSettings
from attnwh.support.messages import AttnwhError

MYSQL = os.environ.get("ATTNWH_TEST_MYSQL")
LONG_NUMBER = "[1.00000000000000000001, 123456789012345678901234567890]"
OWN = f"""
    CREATE TABLE odd AS FROM (VALUES
        (1, 'a' || chr(0) || 'b', 'nan'::DOUBLE, [1, NULL], '{{"k": ["x\\u0000"]}}'::JSON, true, MAP {{'a': 1}}),
        (2, '', 'inf'::DOUBLE, [], '"text"'::JSON, false, MAP {{}}),
        (3, NULL, NULL, NULL, NULL, NULL, NULL)
    ) AS t(n, "the % text", number, list, meta, flag, map);
    CREATE TABLE exact AS SELECT
        9007199254740993::HUGEINT AS total, 9223372036854775807::UBIGINT AS hash, 0.287::DECIMAL(4, 3) AS share,
        0.1::DOUBLE + 0.2 AS double, repeat('é🌊', 20000) AS text, '2020-01-02 03:04:05.678901'::TIMESTAMP AS at,
        '{LONG_NUMBER}'::JSON AS json;
    CREATE TABLE wide AS SELECT
        170141183460469231731687303715884105727 AS huge, 18446744073709551615::UBIGINT AS hash,
        0.12345678901234567891 AS long;
    CREATE VIEW failing AS SELECT error('no rows today')::INTEGER AS n;
    CREATE TABLE scores AS SELECT 'bert' AS run, 2.5::DOUBLE AS df, 0.5::DOUBLE AS mean, 0.25::DOUBLE AS "2.5% end\""""


def connected(url):
    return sa.create_engine(url, poolclass=sa.NullPool).begin()


def run(url, *statements):
    """Run statements, in which names are quoted as in standard SQL. Gives the last one's rows."""
    with connected(url) as connection:
        for statement in statements:
            quoted = statement.replace('"', "`") if connection.dialect.name == "mysql" else statement
            result = connection.exec_driver_sql(quoted, execution_options={"no_parameters": True})
        return [tuple(row) for row in result] if result.returns_rows else None


def table_rows(url, name):
    with connected(url) as connection:
        table = sa.Table(name, sa.MetaData(), autoload_with=connection)
        for column in table.columns:
            if isinstance(column.type, sa.Float):
                column.type = sa.Double()  # for MySQL, SQLAlchemy would round it to a Decimal
        return [tuple(row) for row in connection.execute(table.select())]


def table_names(url):
    with connected(url) as connection:
        return sorted(sa.inspect(connection).get_table_names())


def parsed(value):
    """A list or an object, which MySQL holds as JSON text."""
    return json.loads(value) if isinstance(value, str) and value.startswith(("[", "{", '"')) else value


@pytest.fixture(scope="module")
def small(tmp_path_factory, tiny):
    with attnwh.open(tmp_path_factory.mktemp("small") / "warehouse.duckdb") as opened:
        opened.ingest(tiny("bert"), limit=3)
        opened.ingest(tiny("bert", seed=1), limit=3, run="tuned")
        opened.analyze.change("tuned", "bert")
        opened.sql(OWN)
        yield opened


@pytest.fixture(scope="module")
def postgres_server():
    """A server of its own, on a Unix socket only."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not programs:
        pytest.skip("PostgreSQL is absent")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as home:

        def call(program, *arguments):
            command = [programs[-1].with_name(program), "-D", f"{home}/data", *arguments]
            subprocess.run(command, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(home, user)
        call("initdb", "--username=tester", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        call("pg_ctl", "start", "-l", f"{home}/log", "-o", f"-k {home} -c listen_addresses='' -c fsync=off")
        try:
            yield f"postgresql+psycopg://tester:s3cret@/postgres?host={home}"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres(postgres_server):
    reset = "DROP SCHEMA IF EXISTS public, tester CASCADE; DROP OWNED BY reader, analyst; CREATE SCHEMA public"
    if not run(postgres_server, "SELECT 1 FROM pg_roles WHERE rolname = 'reader'"):
        run(postgres_server, "CREATE ROLE reader; CREATE ROLE analyst LOGIN")
    run(postgres_server, reset)
    return postgres_server


@pytest.fixture(params=["sqlite", "postgres", *["mysql"] * bool(MYSQL)])
def database(request, tmp_path):
    if request.param == "mysql":
        run(MYSQL, "DROP DATABASE IF EXISTS attnwh_test", "CREATE DATABASE attnwh_test CHARACTER SET latin1")
        return sa.make_url(MYSQL).set(database="attnwh_test").render_as_string(hide_password=False)
    return f"sqlite:///{tmp_path}/out.db" if request.param == "sqlite" else request.getfixturevalue("postgres")


def test_a_database_gets_the_rows(small, database):
    report = small.export(database, run="tuned")
    assert "s3cret" not in f"{report} {report!r} {ExportSettings(database)}"
    assert table_names(database) == sorted(report.rows)
    for name in ("words", "head_measures", "head_change"):
        found = [
            tuple(parsed(cell) if name == "head_change" else cell for cell in row) for row in table_rows(database, name)
        ]
        assert sorted(found, key=sort_key) == sorted(tuples(small, f"FROM {name} WHERE run = 'tuned'"), key=sort_key)
    ((settings,),) = run(database, "SELECT settings FROM runs")
    assert parsed(settings) == json.loads(value(small, "SELECT settings FROM runs WHERE run = 'tuned'"))


def sort_key(row):
    return repr(row[:4])


def test_values_arrive_exactly(small, database):
    small.export(database, relation="exact")
    ((*found, _),) = table_rows(database, "exact")
    share = 0.287 if database.startswith("sqlite") else Decimal("0.287")
    at = datetime.datetime(2020, 1, 2, 3, 4, 5, 678901)
    assert found == [9007199254740993, 9223372036854775807, share, 0.1 + 0.2, "é🌊" * 20000, at]
    assert run(database, "SELECT json::text FROM exact" if "postgres" in database else "SELECT json FROM exact") == [
        (LONG_NUMBER,)
    ]


def test_numbers_of_many_digits_arrive_unless_the_database_is_sqlite(small, database):
    if database.startswith("sqlite"):
        with pytest.raises(AttnwhError, match=f"wide.huge has the number {2**127 - 1}, .* casts the column to VARCHAR"):
            small.export(database, relation="wide")
        assert not Path("out.db").exists()
    else:
        small.export(database, relation="wide")
        assert run(database, "SELECT * FROM wide") == [(2**127 - 1, 2**64 - 1, Decimal("0.12345678901234567891"))]


@pytest.mark.parametrize(
    ("dialect", "kind", "given", "message"),
    [
        ("sqlite", "UBIGINT", str(2**63), "the number 9223372036854775808"),
        ("sqlite", "DECIMAL(30,20)", "0.12345678901234567891", "the number 0.12345678901234567891"),
        ("sqlite", "JSON", "123456789012345678901", "the number 123456789012345678901"),
        ("sqlite", "JSON", "[1,]", "JSON that is not standard"),
        ("sqlite", "DATE", pa.scalar(2**31 - 1, pa.date32()), "a date outside"),
        ("postgresql", "JSON", '{"a": 1, "a": 2}', "a JSON object that has a key twice"),
    ],
)
def test_a_value_that_would_change_is_refused(dialect, kind, given, message):
    with pytest.raises(AttnwhError, match=f"t.c has {message}"):
        Column("t", "c", kind, dialect).values(pa.array([given]))


@pytest.mark.parametrize(
    ("dialect", "kind", "given", "counted"),
    [
        ("sqlite", "DOUBLE[]", "[1.0,-Infinity]", "infinity within JSON became null"),
        ("postgresql", "VARCHAR[]", ["a\0"], "the NUL character became U+FFFD"),
        ("mysql", "DOUBLE", math.inf, "infinity became NULL"),
        ("mariadb", "FLOAT", math.nan, "NaN became NULL"),
    ],
)
def test_a_value_that_a_database_cannot_write_is_counted(dialect, kind, given, counted):
    column = Column("t", "c", kind, dialect)
    column.values(pa.array([given]))
    assert column.substituted == {counted: 1}


def test_text_that_only_looks_odd_is_kept():
    text = r'{"NaN": "Infinity", "path": "C:\\u0000"}'
    assert Column("t", "c", "JSON", "postgresql").values(pa.array([text])) == [text]


@pytest.mark.parametrize("name", ["mysql", "mariadb"])
def test_the_types_in_mysql(name):
    """Left to SQLAlchemy, they would be DECIMAL(10, 0), whole seconds, and 64 kB of text that ignores case."""
    text = "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
    expected = {
        "DECIMAL(18,3)": "NUMERIC(18, 3)",
        "HUGEINT": "NUMERIC(39, 0)",
        "UBIGINT": "NUMERIC(20, 0)",
        "UINTEGER": "BIGINT",
        "FLOAT": "DOUBLE",
        "TIMESTAMP": "DATETIME(6)",
        **dict.fromkeys(("VARCHAR", "JSON", "INTEGER[]", "UUID"), text),
    }
    dialect = sa.make_url(f"{name}+pymysql://").get_dialect()()
    assert {kind: Column("t", "c", kind, name).type.compile(dialect) for kind in expected} == expected


def test_odd_values_are_substituted_and_counted(small, database):
    summary = str(small.export(database, relation="odd"))
    first, second, third = sorted(tuple(map(parsed, row)) for row in table_rows(database, "odd"))
    if database.startswith("postgres"):
        assert math.isnan(first[2])
        assert first[:2] + first[3:] == (1, "a\ufffdb", [1, None], {"k": ["x\ufffd"]}, True, {"a": 1})
        assert summary.count("U+FFFD") == 2
    else:
        assert first == (1, "a\0b", None, [1, None], {"k": ["x\0"]}, True, {"a": 1})
        assert "odd.number: NaN became NULL, 1 time." in summary
    assert second == (2, "", None if database.startswith("mysql") else math.inf, [], "text", False, {})
    assert third == (3, *[None] * 6)
    assert run(database, "SELECT n FROM odd WHERE meta IS NULL AND list IS NULL") == [(3,)]


def test_a_database_changes_whole_or_not_at_all(small, database):
    with pytest.raises(AttnwhError, match="no rows today"):
        small.export(database, relation=["runs", "failing"])
    assert not Path("out.db").exists()
    small.export(database, relation="runs", run="bert")
    with pytest.raises(AttnwhError, match="--replace") as refusal:
        small.export(database, relation="runs")
    assert "s3cret" not in str(refusal.value)
    run(database, "CREATE TABLE scores (df INTEGER)", "INSERT INTO scores VALUES (7)")
    with pytest.raises(AttnwhError, match="no rows today"):
        small.export(database, relation=["runs", "scores", "words", "failing"], replace=True)
    assert table_names(database) == ["runs", "scores"]
    assert (run(database, "SELECT run FROM runs"), run(database, "SELECT * FROM scores")) == ([("bert",)], [(7,)])
    small.export(database, relation="runs", run="tuned", replace=True)
    assert run(database, "SELECT run FROM runs") == [("tuned",)]


def test_rows_are_not_doubled_when_an_export_that_ran_out_of_memory_is_repeated(small, database, monkeypatch):
    insert, attempts = to_database._insert, []

    def short_of_memory_once(connection, table, columns, stream):
        def batches():
            yield from stream.batches
            if len(attempts) == 1:
                raise AttnwhError("Out of Memory Error")

        attempts.append(table)
        insert(connection, table, columns, type(stream)(stream.schema, stream.types, batches()))

    monkeypatch.setattr(to_database, "_insert", short_of_memory_once)
    with pytest.raises(AttnwhError, match="Out of Memory"):
        small.export(database, relation="scores")
    small.export(database, relation="scores")
    assert (len(attempts), run(database, "SELECT count(*) FROM scores")) == (2, [(1,)])


def older_export(url):
    """`scores` as an older release might have written it, with an index and two views."""
    run(
        url,
        "CREATE TABLE scores (run VARCHAR(9), df INTEGER, mean DOUBLE PRECISION, gone INTEGER)",
        "INSERT INTO scores VALUES ('old', 1, 1, 1)",
        "CREATE INDEX by_run ON scores (run, df)",
        "CREATE VIEW chart AS SELECT run, df, mean, gone FROM scores WHERE run LIKE 'b%'",
        "CREATE VIEW tile AS SELECT max(df) AS df FROM chart",
    )


def test_a_replace_keeps_indexes_and_views_though_the_columns_differ(small, database):
    older_export(database)
    for _ in range(2):
        summary = str(small.export(database, relation="scores", replace=True))
        assert "scores keeps columns that this export lacks, now without values: gone." in summary
        assert run(database, 'SELECT run, df, mean, "2.5% end" FROM scores') == [("bert", 2.5, 0.5, 0.25)]
        assert run(database, "SELECT * FROM chart") == [("bert", 2.5, 0.5, None)]
        assert run(database, "SELECT * FROM tile") == [(2.5,)]
        with connected(database) as connection:
            assert [index["name"] for index in sa.inspect(connection).get_indexes("scores")] == ["by_run"]
            types = {column["name"]: column["type"] for column in sa.inspect(connection).get_columns("scores")}
        assert isinstance(types["df"], sa.Float)
        assert table_names(database) == ["scores"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("CREATE VIEW scores AS SELECT 1 AS n", "has a view 'scores'"),
        ("CREATE TABLE scores (run VARCHAR(2))", r"Widen its VARCHAR\(2\)"),
        ("CREATE TABLE scores (mine INTEGER NOT NULL)", "mine"),
    ],
)
def test_what_stands_in_the_way_of_a_replace_is_named(small, database, statement, message):
    run(database, statement)
    with pytest.raises(AttnwhError, match=message):
        small.export(database, relation="scores", replace=True)


def test_a_replace_deletes_no_row_of_a_table_that_refers_to_it(small, database):
    run(
        database,
        "CREATE TABLE scores (run VARCHAR(9) PRIMARY KEY, df INTEGER)",
        "CREATE TABLE notes (run VARCHAR(9), FOREIGN KEY (run) REFERENCES scores (run) ON DELETE CASCADE)",
        "INSERT INTO scores VALUES ('bert', 1)",
        "INSERT INTO notes VALUES ('bert')",
    )
    if database.startswith("sqlite"):
        small.export(database, relation="scores", replace=True)
        assert run(database, "SELECT name FROM pragma_table_info('scores') WHERE pk") == [("run",)]
    else:
        with pytest.raises(AttnwhError, match="foreign key"):
            small.export(database, relation="scores", replace=True)
    assert run(database, "SELECT run FROM notes") == [("bert",)]


def test_foreign_keys_between_exported_tables_stay(small, postgres):
    small.export(postgres, relation=["heads", "runs"], run="bert")
    run(postgres, "ALTER TABLE runs ADD PRIMARY KEY (run); ALTER TABLE heads ADD FOREIGN KEY (run) REFERENCES runs")
    small.export(postgres, relation=["heads", "runs"], run="tuned", replace=True)
    assert run(postgres, "SELECT DISTINCT run FROM heads") == [("tuned",)]
    assert run(postgres, "SELECT count(*) FROM pg_constraint WHERE contype = 'f'") == [(1,)]


def test_a_replace_keeps_grants_and_what_a_view_had(small, postgres):
    older_export(postgres)
    run(
        postgres,
        """
        CREATE MATERIALIZED VIEW cached AS SELECT df FROM tile; CREATE INDEX by_df ON cached (df);
        GRANT SELECT ON scores TO reader, analyst; GRANT SELECT ON chart TO reader WITH GRANT OPTION;
        GRANT SELECT (df) ON tile TO PUBLIC; ALTER VIEW chart OWNER TO analyst;
        ALTER VIEW chart SET (security_barrier); ALTER VIEW chart ALTER mean SET DEFAULT 1;
        COMMENT ON VIEW chart IS 'It''s 100%'; COMMENT ON COLUMN tile.df IS 'The most';
        CREATE RULE ignored AS ON DELETE TO tile DO INSTEAD NOTHING;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO reader""",
    )
    state = """
        SELECT
            relname, relkind, relowner::regrole::text, reloptions, relhasrules, obj_description(oid, 'pg_class'),
            ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1),
            ARRAY(
                SELECT concat(attacl, atthasdef, col_description(oid, attnum)) FROM pg_attribute
                WHERE attrelid = oid AND attname IN ('df', 'mean') ORDER BY attname
            ),
            ARRAY(SELECT rulename FROM pg_rewrite WHERE ev_class = pg_class.oid ORDER BY 1)
        FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY relname"""
    before = run(postgres, state)
    small.export(postgres, relation="scores", replace=True)
    assert (len(before), run(postgres, state)) == (6, before)
    assert run(postgres, "SELECT df FROM cached") == [(2.5,)]


def test_another_roles_view_is_never_lost(small, postgres):
    older_export(postgres)
    run(postgres, "GRANT ALL ON SCHEMA public TO analyst; ALTER TABLE scores OWNER TO analyst")
    with pytest.raises(AttnwhError, match=r"The view chart .* only tester may make it again"):
        small.export(postgres.replace("tester:", "analyst:"), relation="scores", replace=True)
    assert run(postgres, "SELECT run FROM scores") == [("old",)]


def test_a_table_in_another_schema_is_left_alone(small, postgres):
    """The search path has the user's own schema, and then `public`."""
    run(postgres, "CREATE TABLE public.scores AS SELECT 'theirs' AS run; CREATE SCHEMA tester")
    for replace in (False, True):
        small.export(postgres, relation="scores", replace=replace)
        assert run(postgres, "SELECT * FROM public.scores") == [("theirs",)]
        assert run(postgres, "SELECT run FROM tester.scores") == [("bert",)]


def test_a_name_that_postgres_would_cut_is_refused(postgres):
    with connected(postgres) as connection, pytest.raises(AttnwhError, match="too long"):
        databases.database_of(connection).plan("t", [Column("t", "é" * 32, "INTEGER", "postgresql")])


def test_a_database_of_another_kind_gains_columns_and_refuses_other_types(small, monkeypatch):
    monkeypatch.setattr(to_database, "database_of", databases.Database)
    older_export(url := "sqlite:///out.db")
    with pytest.raises(AttnwhError, match=r"scores\.df has another type"):
        small.export(url, relation="scores", replace=True)
    run(url, "DROP TABLE scores", "CREATE TABLE scores AS SELECT 'old' AS mine")
    small.export(url, relation="scores", replace=True)
    assert run(url, "SELECT * FROM scores") == [(None, "bert", 2.5, 0.5, 0.25)]


def test_a_view_is_exported_with_the_columns_that_it_has_now(small, database):
    small.sql("CREATE OR REPLACE TABLE scores AS SELECT 1 AS score; CREATE OR REPLACE VIEW latest AS FROM scores")
    small.sql("CREATE OR REPLACE TABLE scores AS SELECT 1.6::DOUBLE AS score, 7 AS extra")
    small.export(database, relation="latest")
    assert run(database, "SELECT * FROM latest") == [(1.6, 7)]
