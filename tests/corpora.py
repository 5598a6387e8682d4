"""Small corpora, clean and as people save them, and how the tests read one."""

import gzip
import io
import json
import shutil
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from attnwh.ingest.corpus.prepare import prepare
from attnwh.ingest.settings import IngestSettings

ROWS = [
    {"id": "a1", "text": 'A café, "quoted"; fine', "label": "1", "genre": "news"},
    {"id": "a2", "text": "Two\nlines of it", "label": "0", "genre": None},
    {"id": "a3", "text": "NA", "label": "1", "genre": "blog"},
]
EXPECTED = [(row["id"], row["text"], row["label"], {"genre": row["genre"]}) for row in ROWS]
CSV = 'id,text,label,genre\na1,"A café, ""quoted""; fine",1,news\na2,"Two\nlines of it",0,\na3,NA,1,blog\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def read(name, content=None, truncates=False, model_reads=None, **options):
    """The records that an ingest with these options would give its model. `content` is first saved as `name`."""
    if content is not None:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = IngestSettings("any", corpus=name, **{"annotator": "none"} | options)
    with prepare(settings.for_corpus(), truncates=truncates, model_reads=model_reads) as corpus:
        return list(corpus)


def texts(*arguments, **options):
    return [record.text for record in read(*arguments, **options) if not record.skip]


def separated(separator):
    return CSV.replace(", ", "\0").replace(",", separator).replace("\0", ", ")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def arrow(rows):
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_stream(saved := io.BytesIO(), table.schema) as stream:
        stream.write_table(table)
    return saved.getvalue()


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), saved := io.BytesIO())
    return saved.getvalue()


NUMBERED = [row | {"label": float(row["label"])} for row in ROWS]
SHEET = [["Survey"], [], ["ID", "Text", "Label", "Genre"], *(list(row.values()) for row in NUMBERED)]
FILES = {
    "clean.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.txt": separated("\t").replace("\n", "\r\n").encode("utf-16"),
    "windows.csv": separated(";").replace("\n", "\r\n").encode("cp1252"),
    "declared.csv": "sep=|\n" + separated("|"),
    "title.csv": "Reviews, May,,\nText\n\n" + CSV.replace("\na3", "\n,,,\n\na3") + ",,,\n",
    "case.csv": CSV.replace("id,text,label,genre", "ID, Text ,LABEL,Genre"),
    "packed.tsv.gz": gzip.compress(separated("\t").encode()),
    "no-ending": CSV,
    "floats.csv": CSV.replace(",1,", ",1.0,"),
    "rows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "lines.json": JSONL,
    "array.json": json.dumps(NUMBERED, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "columns.json": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "pandas.json": json.dumps({name: {n: row[name] for n, row in enumerate(ROWS)} for name in ROWS[0]}),
    "rows.parquet": parquet(NUMBERED),
    "packed.parquet.gz": gzip.compress(parquet(ROWS)),
    "book.xlsx": workbook(notes=[["about this file"]], rows=SHEET),
}

CONTEXT = "The sea is cold. It rises in spring. We go home."


def squad(*questions, context=CONTEXT):
    qas = [
        {"id": n, "question": q, "answers": [{"text": a, "answer_start": at}]} for n, (q, a, at) in enumerate(questions)
    ]
    return json.dumps({"data": [{"title": "T", "paragraphs": [{"context": context, "qas": qas}]}]})


FRENCH = """\
# newdoc id = d1
# meta::genre = news
# sent_id = s1
# label = yes
# text = L'été  du café
# a free remark
1\tL'\tle\tDET\t_\t_\t2\tdet\t_\tSpaceAfter=No
2\tété\tété\tNOUN\tN\tNumber=Sing\t0\troot\t_\t_
2.1\tvoit\t_\t_\t_\t_\t_\t_\t2:conj\t_
3-4\tdu\t_\t_\t_\t_\t_\t_\t_\t_
3\tde\tde\tADP\t_\t_\t5\tcase\t_\t_
4\tle\tle\tDET\t_\t_\t5\tdet\t_\t_
5\tcafé\tcafé\tNOUN\t_\t_\t2\tnmod\t_\t_

1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\tSpaceAfter=No
1\tdo\t_\t_\t_\t_\t0\troot\t_\t_
2\tn't\t_\t_\t_\t_\t1\tadvmod\t_\t_
3\t!\t_\t_\t_\t_\t1\tpunct\t_\t_

"""


def jsonl(name, *rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def with_second_language(stanza_dir, lang):
    """A copy of Stanza's folder in which the English models also serve as those of `lang`."""
    folder = Path(shutil.copytree(stanza_dir, "two"))
    shutil.copytree(stanza_dir / "en", folder / lang)
    listed = json.loads((stanza_dir / "resources.json").read_text())
    (folder / "resources.json").write_text(json.dumps(listed | {lang: listed["en"]}))
    return folder


def record_stanza_calls(monkeypatch):
    """A list that gets the language and the texts of each call to the Stanza annotator."""
    from attnwh.ingest.corpus.annotators.stanza import Stanza

    calls, annotate = [], Stanza.__call__

    def recording(self, texts):
        calls.append((self.models.lang, [text for text, _ in texts]))
        return annotate(self, texts)

    monkeypatch.setattr(Stanza, "__call__", recording)
    return calls
