"""Runs that release 2.0 got wrong, and some like them that it got right.

released/format-6-affected.tar.xz has them as 2.0 stored them. It was made with that release installed, by
`python tests/affected.py SCRATCH STANZA_DIR`. The warehouse records both folders, so give neutral ones.
"""

import os
import sys
import tarfile
from pathlib import Path

import families
import seq2seq
import tiny
import transformers as t
import unusual
from helpers import ROOT
from unusual import CLASSIFIER, chat_model, template

import attnwh

ARCHIVE = ROOT / "tests" / "released" / "format-6-affected.tar.xz"
SMALL = {"heads": "3-1", "no_attention": True, "annotator": "none"}
ASKED = [{"role": "user", "content": "Is it so?"}]
TEXTS = {"corpus": ["It is so", "of " * 20 + "it"]}
CHAT = {"corpus": [{"messages": ASKED, "answer": "the"}]}
PAIR = {"corpus": [{"text": "It is so.", "text_pair": "Es ist so."}]}
SCORED = {"answer_column": "answer", "foil_column": "foil"}
STORY = "".join(f"{n} {letter} {letter}.\n" for n, letter in enumerate("abcdefghi", 1)) + "10 x?\tb\t2 8\n"
BARE_SYSTEM = "{% for m in messages %}{% if m.role != 'system' %}{{ m.role }}: {% endif %}{{ m.content }}\n{% endfor %}"
FRENCH = ["La marée monte deux fois par jour, et elle laisse des coquillages sur le sable."]


def saved(name, content):
    Path(name).write_text(content)
    return {"corpus": name}


def years(century):
    row = {"century": century, "year": "32", "end": "to the", "answer": "is", "foil": "of"}
    return {"corpus": [row], "template": "in {century}{year} {end}"} | SCORED


def german_mbart():
    folder = seq2seq.save("mbart", Path("m").resolve())
    t.AutoTokenizer.from_pretrained(folder, src_lang="de_DE").save_pretrained(folder)
    return folder


# For each run: words of the message that names its fault, and a function that makes its model and its options.
WRONG = {
    "classifier": ("added a start token", lambda: (tiny.save("gpt2", "m", CLASSIFIER), TEXTS)),
    "chat": ("added a start token", lambda: (chat_model("m", unusual.BARE_TEMPLATE), CHAT)),
    "system": (
        "added a start token",
        lambda: (chat_model("m", BARE_SYSTEM), {"corpus": [{"system": "Be brief.", "messages": ASKED}]}),
    ),
    "types": ("token types", lambda: (unusual.with_types("m", "bert", given=False), PAIR)),
    "xlnet": ("token types", lambda: (tiny.save("xlnet", "m"), TEXTS)),
    "pair": ("tokenizer's own tokens", lambda: (unusual.reward_model("m"), PAIR)),
    "answer": (
        "added a space",
        lambda: (chat_model("m", template(before_answer="")), CHAT | {"answer_column": "answer"}),
    ),
    "reward": ("for padding", lambda: (unusual.reward_model("m"), {"corpus": ["so" + unusual.END], "markers": True})),
    "longrope": ("others in its batch", lambda: (unusual.rescaled("m", "longrope"), TEXTS)),
    "memory": (
        "rounded the float32",
        lambda: (families.make("llama"), TEXTS | {"tokenizer": families.tokenizer(), "dtype": "bfloat16"}),
    ),
    "cased": ("did not lower-case", lambda: (unusual.embedder("m", do_lower_case=True), TEXTS)),
    "long": ("read more tokens", lambda: (unusual.embedder("m", max_seq_length=12), TEXTS)),
    "yarn": ("scaled positions", lambda: (unusual.rescaled("m", "yarn"), TEXTS)),
    "story": ("cut long contexts", lambda: (tiny.save("bert", "m"), saved("s.txt", STORY) | {"max_tokens": 16})),
    "unequal": (
        "unequal length",
        lambda: (
            tiny.save("bert", "m", t.AutoModelForMaskedLM),
            {"corpus": [{"text": "it [MASK]", "answer": "is", "foil": foil} for foil in ("xq", "of")]} | SCORED,
        ),
    ),
    "dated": ("record the date", lambda: (chat_model("m", template() + "{{ strftime_now('%Y') }}"), CHAT)),
    "variables": (
        "from the chat template",
        lambda: (tiny.save("llama", "m"), {"corpus": [{"messages": ASKED, "chat_template_kwargs": {"a": 1}}]}),
    ),
    "roles": (
        "such as USER",
        lambda: (tiny.save("llama", "m"), {"corpus": [{"messages": [{"role": "USER", "content": "so"}]}]}),
    ),
    "markers": ("across a marker", lambda: (unusual.scripted("m", "a", "<|end|>", "b"), CHAT | {"generate": 5})),
    "reasoning": (
        "reasoning span",
        lambda: (unusual.scripted("m", "<think>", "a", "</think>"), CHAT | {"generate": 5}),
    ),
    "fields": (
        "share a word",
        lambda: (tiny.save("gpt2", "m"), {"corpus": [{"a": "17", "b": "32"}], "template": "in {a}{b}"}),
    ),
    "numbered": ("lines for text", lambda: (tiny.save("gpt2", "m"), saved("c.txt", "1. so\n2. it is\n3. not so\n"))),
    "marked": (
        "another language than --lang",
        lambda: (german_mbart(), PAIR | {"stack": "cross", "heads": "1-1", "lang": "en", "target_lang": "de"}),
    ),
}
RIGHT = {
    "plain": lambda: (tiny.save("gpt2", "m"), TEXTS | {"generate": 2}),
    "spaced": lambda: (tiny.save("llama", "m"), CHAT | {"answer_column": "answer"}),
    "replied": lambda: (unusual.scripted("m", "a", "b"), CHAT | {"generate": 5}),
    "started": lambda: (chat_model("m", unusual.END + unusual.BARE_TEMPLATE), CHAT),
    "reranker": lambda: (tiny.save("bert", "m", CLASSIFIER, num_labels=1), PAIR),
    "short": lambda: (unusual.rescaled("m", "longrope"), {"corpus": ["It is so", "so"]}),
    "apart": lambda: (tiny.save("gpt2", "m"), {"corpus": [{"a": "17", "b": "32"}], "template": "in {a} {b}"}),
    "buffers": lambda: (families.save(families.make("deepseek_v3"), "m"), TEXTS),
}
OTHERS = {
    "trimmed": lambda: (tiny.save("gpt2", "m"), saved("c.csv", 'text,n\n"it is\n",1\n" so",2\n')),
    "clean": lambda: (tiny.save("gpt2", "m"), years("17")),
    "corrupt": lambda: (tiny.save("gpt2", "m"), years("18")),
    "french": lambda: (tiny.save("bert", "m"), {"corpus": FRENCH, "annotator": "stanza"}),
}


def main(scratch, stanza_dir):
    scratch.mkdir()
    with attnwh.open(scratch / "warehouse.duckdb") as warehouse:
        for run, make in ({run: make for run, (_, make) in WRONG.items()} | RIGHT | OTHERS).items():
            (scratch / run).mkdir()
            os.chdir(scratch / run)
            model, options = make()
            warehouse.ingest(model, run=run, **SMALL | options, **{"stanza_dir": stanza_dir} if run == "french" else {})
    os.chdir(scratch)
    with tarfile.open(ARCHIVE, "x:xz") as archive:
        archive.add(
            "warehouse.duckdb.data", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )


if __name__ == "__main__":
    main(*(Path(each).resolve() for each in sys.argv[1:]))
