"""What grows with a run and should not: an export's memory, and the check of its files before each call."""

import sys
from unittest.mock import patch

import transformers
from common import WORK, as_conllu, in_own_process, median_seconds, table, windows

import attnwh
from attnwh.ingest import sizes
from attnwh.support import files

EXPORTS = {"DuckDB": ["-o", "e.duckdb"], "Parquet": ["-o", "e"], "CSV": ["-o", "e", "--format", "csv"]}


def prepared(name, sequences, layers=3):
    corpus, warehouse = as_conllu(windows(15, sequences), "large"), attnwh.open(WORK / f"large-{name}.duckdb")
    config = transformers.BertConfig(
        hidden_size=32, intermediate_size=32, num_attention_heads=4, num_hidden_layers=layers
    )
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-cased")
    warehouse.ingest(transformers.BertModel(config), tokenizer=tokenizer, corpus=corpus, run="r")
    return warehouse


def exports():
    rows = []
    for count in (6000, 60_000):
        warehouse, cells = prepared(count, count), []
        for flag, output, *more in EXPORTS.values():
            command = [sys.executable, "-m", "attnwh", "export", "--db", warehouse.path, flag, WORK / output, *more]
            took, memory = in_own_process(command)
            files.remove(WORK / output)
            cells.append(f"{memory / 1e9:.2f} GB, {took:.0f} s")
        rows.append([f"{count:,}", f"{files.size(warehouse._folder.path) / 1e6:.0f}", *cells])
    table(["sequences", "on disk, MB", *EXPORTS], rows)


def checks():
    with patch.object(sizes, "SHARD_RECORDS", 1):
        warehouse = prepared("files", 385, layers=12)
    folder, query = warehouse._folder, "SELECT layer, head, entropy FROM head_stats WHERE run = 'r'"
    count = sum(1 for _ in folder.run_path("r").rglob("*.parquet"))
    check, whole = median_seconds(folder.damage, 9), median_seconds(lambda: warehouse.sql(query))
    table(["files", "the check, s", "`head_stats` with it, s"], [[f"{count:,}", f"{check:.2f}", f"{whole:.2f}"]])


if __name__ == "__main__":
    exports()
    checks()
