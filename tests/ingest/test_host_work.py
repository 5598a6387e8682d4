"""What keeps a GPU busy, checked on a CPU: little work for the host in each layer, and the rest beside the model."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import counting
import families
import numpy as np
import psutil
import pytest
import torch
from helpers import assert_rows, contents, tuples, value
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from attnwh import AttnwhError
from attnwh.ingest import sizes
from attnwh.ingest.extract import extractor, layer_groups, spool
from attnwh.ingest.extract.extractor import Extractor
from attnwh.ingest.shards import encoded, schedule, shard
from attnwh.models.network import onednn
from attnwh.models.network.network import Network
from attnwh.models.tap.passes import FullAttention
from attnwh.schema import PartWriter
from attnwh.schema.parquet import pages

WITH_SPANS = {"template": "{context} {question}", "annotator": "none"}
CASES = {
    "raw": ("bert", {}),
    "causal": ("llama", {}),
    "windows and sinks": ("gpt_oss", {}),
    "fallback": ("bloom", {}),
    "norm": ("llama", {"kind": "norm"}),
    "effective": ("bert", {"kind": "effective"}),
    "rollout": ("bert", {"kind": "rollout"}),
    "some heads and rows": ("llama", {"heads": "1,3", "from_span": "question"}),
    "no focus": ("llama", {"no_focus": True}),
    "sparse": ("bert", {"top_k": 3}),
}
TABLES = ("sequences", "skipped", "alignments", "words", "spans", "attention", "focus", "head_sequences", "span_totals")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="records are encoded ahead only on Linux")


def prompts(count):
    return [{"context": "the sea is " + "so " * (n % 4) + "cold.", "question": "is it so?"} for n in range(count)]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """A batch's results are held until its end. All of a shard's work is done in one call, to be counted."""
    monkeypatch.setattr(spool, "CPU_HELD_BYTES", spool.GPU_HELD_BYTES)
    monkeypatch.setattr(schedule, "idle_cores", lambda model: 0)


def ingest(warehouse, case, layers, sequences):
    family, options = CASES[case]
    model, corpus = families.make(family, num_hidden_layers=layers), prompts(sequences)
    given = WITH_SPANS | options | {"tokenizer": families.tokenizer(), "batch_tokens": 10_000, "device": "cpu"}
    warehouse.ingest(model, corpus=corpus, run="r", replace=True, **given)


@pytest.fixture
def repeatable_calls(monkeypatch):
    """Writer threads race to fill the same caches, and on some processors a product's kernel depends on its size."""
    monkeypatch.setattr(extractor, "ThreadPoolExecutor", lambda threads: nullcontext(SimpleNamespace(map=map)))
    monkeypatch.setattr(onednn, "_is_faster", lambda: False)


@pytest.mark.usefixtures("as_on_a_gpu", "repeatable_calls")
@pytest.mark.parametrize("case", CASES)
def test_a_further_sequence_adds_at_most_one_python_call_per_layer(reused, monkeypatch, case):
    counts = []

    def counted(*arguments):
        for cached in (
            pages._varint,
            pages.of_one_key,
            pages._header_template,
            pages._chunk_template,
        ):  # whose hits depend on the earlier runs
            cached.cache_clear()
        with counting.python_calls() as calls:
            shard.write_shard(*arguments)
        counts.append(len(calls))

    monkeypatch.setattr(schedule, "write_shard", counted)
    for layers, sequences in ((6, 4), (2, 4), (2, 64), (6, 4), (6, 64)):  # the first fills the libraries' caches
        ingest(reused, case, layers, sequences)
    _, few, more_sequences, more_layers, more_of_both = counts
    assert few < more_layers < more_of_both
    assert ((more_of_both - more_layers) - (more_sequences - few)) / (4 * 60) <= 1


@pytest.mark.parametrize("case", CASES)
def test_a_layer_waits_for_the_device_at_most_twice(reused, as_on_a_gpu, monkeypatch, case):
    counts = []
    monkeypatch.setattr(layer_groups, "SHARE_OF_BLOCK", 0)  # as for layers that are too large to be joined

    def counted(*arguments, compute=shard.compute_shard):
        with counting.Waits() as waits:
            write = compute(*arguments)
        counts.append(waits.counts)
        return write

    monkeypatch.setattr(shard, "compute_shard", counted)
    for layers in (6, 2, 6):  # the first uploads the indices of chosen heads
        ingest(reused, case, layers, 16)
    _, few, many = counts
    assert few["cpu"] > 0
    assert (many - few).total() / 4 == (2 if case in ("effective", "sparse") else 0), many - few


class NothingFromTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        on_host = [each for each in tree_leaves([args, kwargs]) if torch.is_tensor(each) and each.is_cpu and each.ndim]
        assert not on_host, func
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("case", ["raw", "causal", "windows and sinks", "rollout", "no focus"])
def test_a_layer_runs_on_another_device_without_reading_or_uploading(reused, as_on_a_gpu, monkeypatch, case):
    """torch's meta device has no values, so reading one is an error."""
    extracting, tried = Extractor.extracting, []

    def first_on_meta(extractor, batch):
        layout, spans = extractor._lay_out(batch, torch.device("meta"))
        count, tokens = batch.inputs.shape
        attention = FullAttention(*(torch.empty(count, 4, tokens, width, device="meta") for width in (tokens, 8)))
        with pytest.raises(NotImplementedError, match="Cannot copy out of meta"), extractor.spool.batch():
            for layer in (1, 2):
                with NothingFromTheHost():
                    extractor._extract_layers(layout, spans, [layer], extractor.kind(layout, layer, attention))
                tried.append(layer)
        return extracting(extractor, batch)

    monkeypatch.setattr(Extractor, "extracting", first_on_meta)
    ingest(reused, case, 2, 5)
    assert tried == [1, 2]


@pytest.mark.parametrize("case", CASES)
def test_small_layers_are_measured_together_with_the_same_results(reused, monkeypatch, case):
    family, options = CASES[case]
    model, extract, groups = families.make(family, num_hidden_layers=4), Extractor._extract_layers, []

    def noting_group(extractor, layout, spans, layers, weights):
        groups.append(tuple(layers))
        return extract(extractor, layout, spans, layers, weights)

    monkeypatch.setattr(Extractor, "_extract_layers", noting_group)
    given = WITH_SPANS | options | {"corpus": prompts(5), "tokenizer": families.tokenizer(), "precision": "float32"}
    reused.ingest(model, run="together", **given)
    alone = [(1,), (2,), (3,), (4,)]
    expected = {"windows and sinks": [(1, 3), (2, 4)], "effective": alone, "rollout": alone}
    assert groups == expected.get(case, [(1, 2, 3, 4)])
    monkeypatch.setattr(layer_groups, "SHARE_OF_BLOCK", 0)
    reused.ingest(model, run="alone", **given)
    assert groups[-4:] == alone
    for table, keys in {"attention": 5, "head_measures": 3, "focus": 4, "span_totals": 7}.items():
        query = f"SELECT * EXCLUDE (run) FROM {table} WHERE run ="
        rows = {row[:keys]: row[keys:] for row in tuples(reused, f"{query} 'alone'")}
        if rows:
            assert_rows(reused, f"{query} 'together'", rows, keys)


def test_a_group_of_layers_leaves_room_for_the_focus_of_a_long_sequence(reused, monkeypatch):
    """The four layers' single rows would fit in a group. With the focus of each position, only one layer does."""
    model, extract, counts = families.make("llama", num_hidden_layers=4), Extractor._extract_layers, []

    def noting_count(extractor, layout, spans, layers, weights):
        counts.append(len(layers))
        return extract(extractor, layout, spans, layers, weights)

    monkeypatch.setattr(Extractor, "_extract_layers", noting_count)
    given = {"corpus": ["so it is " * 5], "tokenizer": families.tokenizer(), "annotator": "none", "from_last": 1}
    reused.ingest(model, run="roomy", **given)
    tokens = value(reused, "SELECT len(token_ids) FROM sequences")
    cells = 10 * tokens * model.config.num_attention_heads / layer_groups.SHARE_OF_BLOCK
    monkeypatch.setattr(layer_groups, "block_cells", lambda _: cells)
    reused.ingest(model, run="tight", **given)
    assert counts == [4, 1, 1, 1, 1]


def test_a_batch_that_fails_late_leaves_nothing_behind(reused, tiny, monkeypatch):
    options = WITH_SPANS | {"corpus": prompts(9), "precision": "float32"}
    reused.ingest(tiny("gpt2"), run="alone", batch_tokens=1, **options)
    forward = Network.forward

    def cramped(network, inputs, read=None, **keywords):
        output = forward(network, inputs, read, **keywords)
        if read and inputs.shape[0] > 2:
            raise MemoryError
        return output

    monkeypatch.setattr(Network, "forward", cramped)
    monkeypatch.setattr(spool, "CPU_HELD_BYTES", 20_000)  # so that some of a batch is in the file, and some is held
    monkeypatch.setattr(schedule, "idle_cores", lambda model: 1)
    reused.ingest(tiny("gpt2"), run="retried", **options)
    for table, keys in {"attention": 5, "head_measures": 3, "span_totals": 7, "uniform_measures": 1}.items():
        query = f"SELECT * EXCLUDE (run) FROM {table} WHERE run ="
        expected = {row[:keys]: row[keys:] for row in tuples(reused, f"{query} 'alone'")}
        assert_rows(reused, f"{query} 'retried'", expected, keys, 1e-4)


@given(st.lists(st.dictionaries(st.integers(0, 6), st.integers(0, 9), min_size=1), max_size=6), st.integers(4, 400))
def test_the_spool_gives_each_heads_items_in_order_of_seq(tmp_path_factory, pieces, most_bytes):
    heads, expected, number = [2, 5, 7], {seq: [] for seq in range(7)}, 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "MOST_BYTES", most_bytes)
        file = spool.Spool(tmp_path_factory.getbasetemp(), in_background=True)
        for counts in pieces:
            items = torch.arange(number, number + sum(counts.values()), dtype=torch.int32)
            number += len(items)
            for seq, own in zip(counts, items.split(list(counts.values())), strict=True):
                expected[seq] += own.tolist()
            by_head = torch.stack([1000 * head + items for head in heads])
            with file.batch():
                file.put("key", by_head, np.dtype(np.int32), np.array(list(counts)), np.array(list(counts.values())))
        found = {head: [] for head in heads}
        for some_heads, places, chunk in file.read_chunks("key", heads):
            assert chunk.nbytes <= most_bytes
            for head, row in zip(some_heads, chunk, strict=True):
                assert places.start == len(found[head])
                found[head] += row.tolist()
        file.close()
    assert found == {head: [1000 * head + item for own in expected.values() for item in own] for head in heads}


@pytest.fixture
def ahead(monkeypatch):
    """Two other processes encode even a small corpus, in several batches for each of several shards."""
    monkeypatch.setattr(schedule, "idle_cores", lambda model: 2)
    monkeypatch.setattr(schedule, "FEWEST_CHARACTERS", 0)
    monkeypatch.setattr(schedule, "CHARACTERS_AHEAD", 0)
    monkeypatch.setattr(encoded, "BATCH_CHARACTERS", 70)
    monkeypatch.setattr(sizes, "SHARD_RECORDS", 5)


@on_linux
def test_other_processes_encode_the_next_shard_while_one_runs_and_one_is_written(reused, tiny, ahead, monkeypatch):
    options = WITH_SPANS | {"corpus": [*prompts(12), {"context": "so " * 200, "question": "so?"}]}
    encode, compute, write = encoded.Encoder.encode, schedule.compute_shard, PartWriter.__exit__
    second_is_running, overlaps = threading.Event(), []

    def noting_process(encoder, records):
        for seq in records:
            Path(f"encoded-{seq}").write_text(str(os.getpid()))
        return encode(encoder, records)

    def after_next_is_encoded(given, *arguments, **keywords):
        if min(given.records) == 0:
            overlaps.append(wait_until(Path("encoded-9").exists))
        else:
            second_is_running.set()
        return compute(given, *arguments, **keywords)

    def after_next_has_begun(part, *failure):
        if part.name == "000000":
            overlaps.append(second_is_running.wait(60))
        return write(part, *failure)

    children = set(psutil.Process().children())
    with monkeypatch.context() as patch:
        patch.setattr(encoded.Encoder, "encode", noting_process)
        patch.setattr(schedule, "compute_shard", after_next_is_encoded)
        patch.setattr(PartWriter, "__exit__", after_next_has_begun)
        assert reused.ingest(tiny("gpt2"), run="ahead", **options).skipped == 1
    assert overlaps == [True, True]
    assert str(os.getpid()) not in {Path(f"encoded-{seq}").read_text() for seq in range(13)}
    assert set(psutil.Process().children()) <= children
    monkeypatch.setattr(schedule, "idle_cores", lambda model: 0)
    reused.ingest(tiny("gpt2"), run="in_turn", **options)
    assert contents(reused, "ahead", TABLES) == contents(reused, "in_turn", TABLES)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@on_linux
def test_an_encoders_error_or_death_is_reported_and_the_ingest_can_be_resumed(warehouse, tiny, ahead, monkeypatch):
    chats = [{"messages": [{"role": "user", "content": "so"}]}]
    with pytest.raises(AttnwhError, match="A chat is formatted by its template"):
        warehouse.ingest(tiny("llama"), corpus=chats, annotator="none", prefix="so")
    encode = encoded.Encoder.encode
    with monkeypatch.context() as patch:
        patch.setattr(
            encoded.Encoder, "encode", lambda own, records: os._exit(1) if 11 in records else encode(own, records)
        )
        with pytest.raises(AttnwhError, match="A helper process died"):
            warehouse.ingest(tiny("gpt2"), corpus=prompts(12), **WITH_SPANS)
    assert warehouse.ingest(tiny("gpt2"), corpus=prompts(12), **WITH_SPANS).sequences == 12


@on_linux
def test_forked_processes_end_when_their_parent_is_killed():
    imports = "import time; from attnwh.support.parallel import forks"
    script = f"{imports}\nwith forks.pool(abs, 2): print(flush=True); time.sleep(99)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.send_signal(signal.SIGKILL)
        assert len(children) == 2
        assert parent.communicate(timeout=60)[0] == b""  # which returns once they have all closed that pipe
