"""A figure without data gives a fixed hint, whose commands fill it in."""

import re
import shlex

import doc_setups
import pytest
import typer.main

from attnwh import AttnwhError
from attnwh.analysis.figures.gallery.sections import FIGURES
from attnwh.cli.commands import app

RUNS = {"RUN": "parsed", "BASE_RUN": "base", "NEW_RUN": "new"}


def commands(hint):
    return [shlex.split(command) for command in re.findall(r"`attnwh ([^`]+)`", hint)]


def test_every_hint_says_what_is_needed_with_commands_and_flags_that_exist():
    checked = 0
    for figure in FIGURES.values():
        assert figure.hint.startswith("It needs "), figure.name
        for words in commands(figure.hint):
            command = typer.main.get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            flags = {flag for parameter in command.params for flag in parameter.opts}
            assert {word for word in words if word.startswith("-")} <= {"--help", *flags}, figure.name
            checked += 1
    assert checked > 40


def test_following_a_hint_fills_the_figure_in(warehouse, cli, tiny, translator, monkeypatch):
    doc_setups.prepare("", warehouse, tiny, translator, monkeypatch)
    warehouse.ingest("bert", limit=80, run="parsed")
    warehouse.ingest(like="parsed", random_init=True, run="base")
    for name in ("parse", "change-by-variability", "variability", "saliency", "effective", "head-map"):
        runs = ["parsed"] if name != "effective" else []
        with pytest.raises(AttnwhError, match="There is no data") as error:
            warehouse.plot(name, run=runs)
        for words in commands(str(error.value)):
            result = cli(*(RUNS.get(word, word) for word in words))
            assert result.code == 0, f"{words}\n{result.err}"
        assert warehouse.plot(name, run=runs).data.num_rows > 0
