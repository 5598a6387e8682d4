"""What the benchmarks share: the public corpora, and how figures are timed and printed."""

import os
import platform
import re
import statistics
import subprocess
import sys
import time
import venv
from functools import cache
from itertools import cycle, islice
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("ATTNWH_DATA", ROOT.parent / "shared" / "data"))
WORK = Path(os.environ.get("ATTNWH_BENCH", ROOT / "build" / "benchmarks"))


def data(name):
    if not (DATA / name).exists():
        print(f"Skipped: {DATA / name} is absent. Point ATTNWH_DATA at the corpora (see docs/benchmarks.md).")
        sys.exit(0)
    WORK.mkdir(parents=True, exist_ok=True)
    return DATA / name


def windows(words=67, count=300):
    """Consecutive windows of Wikipedia text, split on spaces. The defaults are the benchmark corpus."""
    text = data("wikipedia-paragraphs/xquad-en-contexts.txt").read_text(encoding="utf-8").split()
    return [[text[(n * words + k) % len(text)] for k in range(words)] for n in range(count)]


def demo_words():
    text = (ROOT / "ingest" / "corpus" / "demo.conllu").read_text(encoding="utf-8")
    return " ".join(re.findall(r"# text = (.*)", text)).split()


@cache
def demo_tokenizer():
    """A byte-level tokenizer that is trained on the demo corpus, so that nothing need be downloaded."""
    import tokenizers
    import transformers

    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([" ".join(demo_words())], 2000, 1, False, ["<s>"])
    return transformers.TokenizersBackend(tokenizer_object=trained._tokenizer, bos_token="<s>")


def demo_texts(count, tokens):
    """Texts from the demo corpus, each of which just reaches so many of `demo_tokenizer`'s tokens."""
    words = demo_words()
    texts = [" ".join(islice(cycle(words), n, n + tokens)) for n in range(count)]
    offsets = demo_tokenizer()(texts, return_offsets_mapping=True)["offset_mapping"]
    return [text[: places[tokens - 1][1]] for text, places in zip(texts, offsets, strict=True)]


def as_conllu(sequences, name):
    """Words without annotations, so that nothing but the model is timed."""
    blocks = ("".join(f"{n}\t{word}" + "\t_" * 8 + "\n" for n, word in enumerate(s, 1)) for s in sequences)
    path = WORK / f"{name}.conllu"
    path.write_text("\n".join(blocks), encoding="utf-8")
    return path


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def median_seconds(action, repeats=3):
    return statistics.median(seconds(action) for _ in range(repeats))


def in_own_process(command):
    """Its seconds and peak memory. A small parent starts it, since a child inherits its parent's peak."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", parent, *map(str, command)]))
    return time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024)


def lens_python():
    """The Python of an environment that has TransformerLens, which wants a transformers of its own."""
    if not (own := WORK / "lens" / "bin" / "python").exists():
        venv.create(own.parents[1], with_pip=True)
        subprocess.run([own, "-m", "pip", "install", "--quiet", "torch==2.13.0", "transformer-lens"], check=True)
    return own


def release_1():
    """A folder with release 1.0 installed in it, from this clone's history."""
    if not (own := WORK / "release-1").exists():
        source = f"git+{ROOT.as_uri()}@dd9d36a"
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", own, source], check=True)
    return own


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    return f"{os.cpu_count()} cores ({name})"


def table(header, rows):
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
