"""Reading a run back: its weights, and its model."""

import json
import shutil

import pytest
import tiny as checkpoints
import transformers
from helpers import value

from attnwh import AttnwhError


def test_replay_checks_the_weights_and_follows_a_moved_model(warehouse, tiny):
    shutil.copytree(tiny("bert", transformers.AutoModelForMaskedLM), "m")
    warehouse.ingest("m", limit=2)
    shutil.copytree("m", "moved")
    checkpoints.save("bert", "m", transformers.AutoModelForMaskedLM, seed=9)
    with pytest.raises(AttnwhError, match="not those that run 'm' was ingested with"):
        warehouse.analyze.saliency("m")
    warehouse.analyze.saliency("m", model="moved")
    assert json.loads(value(warehouse, "SELECT settings FROM analyses")) == {"seed": 0, "limit": None}
