"""A figure without data gives a command, which fills it in when pasted."""

import shlex

import doc_setups
import pytest

from attnwh.analysis.figures import building
from attnwh.analysis.figures.gallery.scope import Scope
from attnwh.analysis.figures.gallery.sections import FIGURES
from attnwh.analysis.figures.settings import ScopeSettings
from attnwh.models.settings import ALIASES

USUAL = ["parse", "change-by-variability", "variability", "saliency", "effective", "direct-effect"]


@pytest.mark.parametrize("names", [USUAL, pytest.param(list(FIGURES), marks=pytest.mark.thorough)])
def test_of_a_parsed_and_a_later_unparsed_run(names, warehouse, cli, tiny, translator, monkeypatch):
    doc_setups.prepare("", warehouse, tiny, translator, monkeypatch)
    monkeypatch.setitem(ALIASES, "gpt2", str(tiny("gpt2", max_position_embeddings=1024)))
    warehouse.ingest("bert", limit=80, run="parsed")
    warehouse.ingest("gpt2", corpus=doc_setups.PROSE, annotator="none", run="plain")

    def panel(name):
        return building.panel(FIGURES[name], Scope(warehouse._session, ScopeSettings()))

    assert panel("parse")["command"] == "attnwh analyze parse --run parsed"
    for name in names:
        if "spec" in (before := panel(name)):
            continue
        assert before["command"] or (before["notes"] and name not in USUAL)
        for command in filter(None, (before["command"] or "").split(" && ")):
            arguments = shlex.split(command)[1:]
            result = cli(*doc_setups.scaled_down(arguments) if "builtin:" in command else arguments)
            assert result.code == 0, f"{command}\n{result.err}"
        if before["command"] and not before["command"].startswith("attnwh plot"):
            assert "spec" in panel(name) or name == "patching", name  # a random model's two margins are alike
