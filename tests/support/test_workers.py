"""The local processes of --workers, when they or their parent come to a bad end."""

import multiprocessing
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import worker_tasks

from attnwh import AttnwhError
from attnwh.support.parallel import workers


def results(function, tasks, advance=lambda done: None):
    with closing(workers.LocalWorkers(1, 1)) as pool:
        return list(pool.execute(function, tasks, advance))


def test_the_tasks_of_a_lost_worker_are_repeated(tmp_path):
    (fuse := tmp_path / "fuse").touch()
    progress = []
    found = results(worker_tasks.square, ((n, fuse if n == 5 else None) for n in range(12)), progress.append)
    assert not fuse.exists()
    assert found == [n * n for n in range(12)]
    assert progress == [1] * 12


def test_a_task_that_kills_every_worker_is_given_up(monkeypatch):
    monkeypatch.setattr(workers, "ATTEMPTS", 1)
    with pytest.raises(AttnwhError, match="Every worker that took a task died"):
        results(worker_tasks.die, [0])


def test_an_error_ends_the_tasks_that_follow_it():
    before = multiprocessing.active_children()
    with pytest.raises(AttnwhError, match="It failed"):
        results(worker_tasks.fail_or_stall, ["fail", "stall"])
    assert set(multiprocessing.active_children()) <= set(before)


def test_workers_end_with_a_parent_that_is_killed():
    """Otherwise they would write on, after the run's lock has gone with the parent."""
    program = (
        "import worker_tasks; from attnwh.support.parallel.workers import LocalWorkers; "
        "list(LocalWorkers(1, 1).execute(worker_tasks.fail_or_stall, ['stall'], print))"
    )
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.kill()
        assert parent.communicate(timeout=60)[0] == b""  # the output ends once the worker, which shares it, has gone


def test_a_script_on_standard_input_is_told_that_it_cannot_have_workers():
    script = "import attnwh\nif __name__ == '__main__':\n    attnwh.open().ingest('m', workers=2)\n"
    result = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True)
    assert "read from standard input" in result.stderr.splitlines()[-1]
    assert "Save the script to a file" in result.stderr.splitlines()[-1]
