"""Sharing the work among threads and processes."""

import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import transformers
from distributed import LocalCluster
from helpers import assert_rows, contents, tuples

from attnwh.analysis.interventions import task
from attnwh.ingest import pipeline, sizes
from attnwh.ingest.corpus.reading import DEMO
from attnwh.ingest.shards import schedule


def test_writing_beside_the_model_gives_the_same_rows(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(sizes, "SHARD_RECORDS", 7)
    for run in ("beside", "after"):
        monkeypatch.setattr(schedule, "idle_cores", lambda model, run=run: int(run == "beside"))
        warehouse.ingest(tiny("bert"), limit=30, run=run)
    assert contents(warehouse, "beside") == contents(warehouse, "after")


def test_a_cluster_that_loses_a_worker_gives_the_same_rows(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(sizes, "SHARD_RECORDS", 4)
    monkeypatch.setattr(task, "PART", 16)
    model = tiny("bert", transformers.AutoModelForSequenceClassification)
    options = {"corpus": DEMO, "limit": 48, "label_map": "expository=0,conversational=1"}
    warehouse.ingest(model, run="alone", **options)
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, **quiet) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--nthreads=1"]
        command += ["--no-nanny", "--no-dashboard", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        workers, over = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)], threading.Event()

        def kill_one_that_is_writing():
            while not over.wait(0.002):
                for worker in workers:
                    if any("scratch/." in file.path for file in psutil.Process(worker.pid).open_files()):
                        return worker.kill()

        (killer := threading.Thread(target=kill_one_that_is_writing)).start()
        try:
            warehouse.ingest(model, run="shared", scheduler=cluster.scheduler_address, **options)
            over.set()
            killer.join()
            assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
            for run, scheduler in (("alone", None), ("shared", cluster.scheduler_address)):
                warehouse.analyze.similarity(run, scheduler=scheduler)
                warehouse.ablate(run, limit=40, method="mean", scheduler=scheduler)
        finally:
            over.set()
            for worker in workers:
                worker.kill()
                worker.wait()
    assert contents(warehouse, "shared") == contents(warehouse, "alone")
    assert warehouse.verify().runs == 2
    for table, keys in (("head_similarity", 4), ("head_ablation", 2)):
        query = f"SELECT * EXCLUDE (run) FROM {table} WHERE run = "
        assert_rows(
            warehouse,
            f"{query} 'shared'",
            {row[:keys]: row[keys:] for row in tuples(warehouse, f"{query} 'alone'")},
            keys,
        )


def test_local_workers_give_the_same_rows_and_open_no_socket(warehouse, tiny, monkeypatch):
    monkeypatch.setattr(sizes, "SHARD_RECORDS", 2)
    missing, opened, children = pipeline._missing, set(), set()
    own = psutil.Process()
    earlier = {own, *own.children(recursive=True)}

    def listening(process):
        return {each.laddr for each in process.net_connections("all") if each.laddr and not each.raddr}

    def looking(*arguments):
        for shard in missing(*arguments):  # the last ones are asked for once the workers have given results
            children.update(set(own.children(recursive=True)) - earlier)
            for process in (own, *children):
                with suppress(psutil.NoSuchProcess):
                    opened.update(listening(process))
            yield shard

    before = listening(own)
    monkeypatch.setattr(pipeline, "_missing", looking)
    for run, workers in (("two", 2), ("one", 1)):
        warehouse.ingest(tiny("gpt2"), limit=20, run=run, workers=workers)
    assert contents(warehouse, "two") == contents(warehouse, "one")
    assert len(children) >= 2
    assert opened - before == set()
