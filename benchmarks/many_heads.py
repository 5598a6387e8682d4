"""Whole commands on a narrow model of 80 layers by 64 heads, and the report on the demo run."""

import shlex
import statistics
import sys

import transformers
from common import WORK, demo_tokenizer, in_own_process, table

from attnwh.support import files

DB = WORK / "heads.duckdb"
COMMANDS = [
    "ingest --model {work}/deep-0 --limit 12 --doc-column none --run deep",
    "ingest --like deep --model {work}/deep-1 --run other",
    "analyze similarity --run deep",
    "analyze variability --run deep",
    "analyze change --run other --base-run deep",
    "analyze parse --run deep",
    "analyze views --run other",
    "report --run deep -o {work}/deep.html",
    "show --run deep --seq 0 -o {work}/show.html",
    "sql 'SELECT max(value) FROM head_metrics'",
    "export --run deep -o {work}/deep.duckdb --replace",
    "verify",
]


def run(command, db=DB):
    arguments = shlex.split(command.format(work=shlex.quote(str(WORK))))
    return in_own_process([sys.executable, "-m", "attnwh", *arguments, "--db", db])


def save_models():
    sizes = {"num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8, "hidden_size": 128}
    config = transformers.LlamaConfig(**sizes, intermediate_size=64, vocab_size=2000, initializer_range=0.2)
    for seed in (0, 1):
        transformers.set_seed(seed)
        transformers.LlamaForCausalLM(config).save_pretrained(WORK / f"deep-{seed}")
        demo_tokenizer().save_pretrained(WORK / f"deep-{seed}")


def main():
    WORK.mkdir(parents=True, exist_ok=True)
    for path in (DB, WORK / "heads.duckdb.data"):
        files.remove(path)
    save_models()
    rows = []
    for command in COMMANDS:
        took, memory = run(command)
        rows.append([f"`{command.partition(' --')[0]}`", f"{took:.0f}", f"{memory / 1e9:.1f}"])
        print(rows[-1], file=sys.stderr)
    table(["5,120 heads", "s", "peak memory, GB"], [rows[0], *rows[2:]])
    demo = WORK / "demo.duckdb"
    run("ingest --model bert", demo)
    turns = [run("report -o {work}/demo.html", demo) for _ in range(5)]
    took, memory = map(statistics.median, zip(*turns, strict=True))
    table(["the demo run", "s", "peak memory, GB"], [["`report`", f"{took:.1f}", f"{memory / 1e9:.1f}"]])


if __name__ == "__main__":
    main()
