"""Input past a limit is refused before it is held."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

READ = """
import resource, sys
from attnwh import AttnwhError
from attnwh.ingest.corpus.prepare import prepare
from attnwh.ingest.corpus.settings import CorpusSettings
from attnwh.options import Ingest
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 600_000_000,) * 2)
for name in sys.argv[1:]:
    try:
        prepare(Ingest("any", corpus=name, annotator="none").only(CorpusSettings)).__enter__()
    except AttnwhError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_gigabyte_line_and_a_gzip_bomb_are_refused_under_a_memory_cap():
    with Path("line.txt").open("wb") as file:
        file.write(b'{"text": "')
        file.writelines([b"word " * 200_000] * 1000)
    for name in ("line.conllu",):
        Path(name).hardlink_to("line.txt")
    Path("bomb.txt.gz").write_bytes(gzip.compress(b"a\n" * 500_000) * 2000)
    result = subprocess.run(
        [sys.executable, "-c", READ, "line.txt", "line.conllu", "bomb.txt.gz"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    for name in ("line.txt", "line.conllu"):
        Path(name).unlink()
    assert ["characters" in line or "unpacks" in line for line in result.stdout.splitlines()] == [True] * 3, (
        result.stderr
    )
