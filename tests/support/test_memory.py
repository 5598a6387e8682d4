"""Telling that memory has run out. The errors of GPUs, macOS and Windows are as their users have reported them."""

import errno
import os
from contextlib import closing

import duckdb
import numpy as np
import pytest
import stanza
import torch
import transformers

from attnwh import AttnwhError
from attnwh.ingest.corpus.annotators.stanza import Stanza
from attnwh.ingest.corpus.settings import AnnotatorSettings
from attnwh.models.network.network import Network
from attnwh.support.memory import ran_out

CUBLAS = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
PAGING = OSError("The paging file is too small for this operation to complete. (os error 1455)")
REPORTED = [
    CUBLAS,
    PAGING,
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("MPS backend out of memory (MPS allocated: 5.56 GB, other allocations: 1.10 GB)."),
    RuntimeError("Invalid buffer size: 19.45 GB"),
    RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 85684224 bytes."),
    RuntimeError("std::bad_alloc"),
    OSError(errno.ENOMEM, os.strerror(errno.ENOMEM), "model.safetensors"),
]
OTHERS = [
    RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`"),
    RuntimeError("CUDA error: an illegal memory access was encountered"),
    FileNotFoundError(errno.ENOENT, "No such file or directory", "out of memory.txt"),
    AttnwhError("No input has a value for 'not enough memory'."),
]


def raiser(error):
    def fail(*given, **keywords):
        raise error

    return fail


@pytest.mark.parametrize("error", [*REPORTED, *OTHERS], ids=str)
def test_reported_errors_are_told_apart(error):
    assert ran_out(error) == (error in REPORTED)


def sort_in_little_memory():
    with closing(duckdb.connect(config={"memory_limit": "1MB", "temp_directory": ""})) as con:
        con.execute("SELECT list(range ORDER BY -range) FROM range(10000000)")


@pytest.mark.parametrize("work", [lambda: torch.empty(1 << 58), lambda: np.empty(1 << 58), sort_in_little_memory])
def test_real_errors_are_recognised(work):
    with pytest.raises((RuntimeError, MemoryError, duckdb.Error)) as raised:
        work()
    assert ran_out(raised.value)


@pytest.mark.parametrize("error", [CUBLAS, PAGING], ids=["cublas", "paging"])
def test_a_batch_is_halved_and_then_the_command_says_why_it_stops(cli, tiny, monkeypatch, error):
    forward, arguments = Network.forward, ("ingest", "--model", tiny("gpt2"), "--limit", 4)

    def cramped(network, inputs, *given, **keywords):
        if inputs.length > 12:  # longer than the samples that a model is first tried on
            raise error
        return forward(network, inputs, *given, **keywords)

    monkeypatch.setattr(Network, "forward", cramped)
    said = cli(*arguments).err
    assert "A batch ran out of memory. Trying again" in said
    assert "Error: out of memory (" in said


def test_a_model_that_is_too_large_is_not_said_to_be_wrong(warehouse, tiny, monkeypatch):
    model = tiny("bert", seed=31)  # which no other test has loaded
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", raiser(PAGING))
    with pytest.raises(AttnwhError, match="There is not enough memory for it"):
        warehouse.ingest(model, limit=1)


def test_stanza_downloads_nothing_for_lack_of_memory(stanza_dir, monkeypatch, capsys):
    monkeypatch.setattr(stanza, "Pipeline", raiser(CUBLAS))
    with pytest.raises(RuntimeError, match="ALLOC_FAILED"):
        Stanza(AnnotatorSettings(stanza_dir=stanza_dir)).models.load()
    assert "Stanza's models" not in capsys.readouterr().err
