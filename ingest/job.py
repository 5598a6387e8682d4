"""One ingest, ready to be written: what tells it from any other, and its rows of `runs` and `heads`."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attnwh.ingest import recipe
from attnwh.ingest.append import PER_CORPUS, Base
from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.extract.attention_kinds import Raw
from attnwh.ingest.model.model import Model
from attnwh.ingest.own_measures import Measure
from attnwh.ingest.settings import IngestSettings
from attnwh.schema import Folder, Run, tables
from attnwh.schema.folder import FORMAT
from attnwh.schema.heads import head_code, head_name
from attnwh.schema.staging import Stage
from attnwh.schema.table import now
from attnwh.support import AttnwhError, Row, note
from attnwh.support.settings import differing, flag, recorded


@dataclass(frozen=True)
class Job:
    folder: Folder
    name: str
    stages: IngestSettings
    corpus: Corpus
    model: Model
    mask: str | None
    measures: list[Measure]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings as the run records them: with what their files, and `auto`, say."""
        resolved = {"mask": self.mask, "measure": [each.sql for each in self.measures], "dtype": self.model.dtype}
        resolved["stack"] = self.stages.model.stack if self.stages.model.decodes else None  # encoder is the default
        return recorded(self.stages) | resolved

    @cached_property
    def identity(self) -> dict[str, Any]:
        hashes = {"model_hash": self.model.identity.model_hash, "config_hash": self.model.identity.config_hash}
        return {**hashes, "corpus_hash": self.corpus.hash, "depth": self.model.network.anatomy.depth, **self.settings}

    def unlike(self, found: Run | dict[str, Any], ignoring: Collection[str] = ()) -> list[str]:
        """Wherein a stored run, or the identity of an unfinished one, differs from this."""
        if isinstance(found, Run):
            hashes = {"model_hash": found.model_hash, "config_hash": found.config_hash}
            first = recipe.ingests_of(found)[0]
            found = {**hashes, "corpus_hash": first["corpus_hash"], "depth": found.layers, **found.settings}
        wanted = {key: value for key, value in self.identity.items() if key not in ignoring}
        others = differing(found, wanted, recorded(self.stages, defaults=True) | {"depth": wanted["depth"]})
        worded = {"corpus_hash": "another corpus", "measure": "another --measure"}
        unsaid = ("depth", "model_hash", "config_hash", *["limit"] * ("corpus_hash" not in others))
        changes = [worded.get(key, f"{flag(key)} {was}") for key, was in others.items() if key not in unsaid]
        if other_model := self.model.identity.unlike(found["model_hash"], found.get("config_hash")):
            changes.insert(0, other_model)
        elif "depth" in others:
            changes.insert(0, "its attention layers numbered 1, 2, 3, and not as the model numbers them")
        return changes

    def ignores_window(self, run: Run) -> bool:
        """Whether a run is one of release 1.0's that knew nothing of the model's sliding window."""
        return not run.config_hash and any(layer.sight.window for layer in self.model.network.layers.values())

    def check_continues(self, run: Run) -> None:
        free = PER_CORPUS | {
            "corpus_hash",
            *["annotator", "lang"] * ("corpus" in (run.annotator, self.corpus.annotator)),
        }
        if changed := self.unlike(run, free) + ["baselines that ignore its window"] * self.ignores_window(run):
            raise AttnwhError(
                f"Run {run.name!r} has {', '.join(changed)}, and what is appended must be made in the same way. "
                "Leave out the flags that differ, or choose another --run."
            )
        if not run.ingests:
            note(
                f"Warning: run {run.name} is of an earlier attnwh, so `top_weight`, `score` and a pair's spans will "
                "cover its new sequences only. --like and a new --run would give them to all."
            )
        if run.annotator != self.corpus.annotator:
            note(
                f"Warning: the annotator of run {run.name} is {run.annotator}, and here {self.corpus.annotator}. "
                "Sequences without parts of speech count in `pos_attention` too, and lower its shares."
            )

    def warn_if_changed(self, like: Run) -> None:
        """Say so if what was taken from another run's options is no longer what that run read."""
        ingests, ours = recipe.ingests_of(like), self._ingest()["options"]
        generated = bool(self.settings["generate"] or like.settings.get("generate"))  # which may take a target's place
        of_corpus, of_model = (
            ("corpus", *recorded(self.stages.corpus), *("generate", "stack") * generated),
            ("model", "revision", "random_init", "seed", "dtype", "stack"),
        )
        defaults, steps = (
            recorded(self.stages, defaults=True),
            recipe.steps(ingests, self.folder.catalog.parent, Path.cwd()),
        )

        def asked_for(keys: Iterable[str]) -> list[Row]:
            chosen = {key: ours.get(key, defaults.get(key)) for key in keys}
            return [
                each for each, options in zip(ingests, steps, strict=True) if not differing(options, chosen, defaults)
            ]

        if (same := asked_for(of_corpus)) and self.corpus.hash not in [each["corpus_hash"] for each in same]:
            note(f"Warning: {self.corpus.name} is not what it was when run {like.name} read it.")
        if asked_for(of_model) and (other := self.model.identity.unlike(like.model_hash, like.config_hash)):
            note(f"Warning: run {like.name} has {other} than {self.model.name} has now.")

    def write_run(self, stage: Stage, kind: Raw, base: Base | None) -> None:
        corpus, model, network, stages = self.corpus, self.model, self.model.network, self.stages
        ingests = [*(base.ingests if base else []), self._ingest()]
        row = {
            "run_id": stage.id,
            "model": model.name,
            "revision": model.revision,
            "model_hash": model.identity.model_hash,
            "config_hash": model.identity.config_hash,
            "corpus": corpus.name,
            "corpus_hash": corpus.hash,
            "source_hash": corpus.understood.source_hash,
            "kind": stages.extract.kind,
            "level": stages.encode.level,
            "stored": stages.storage.stored,
            "sources": stages.encode.sources,
            "stack": network.stack,
            "causal": kind.causal,
            "layers": network.anatomy.depth,
            "heads": network.heads,
            "kv_heads": max(layer.kv_heads for layer in network.layers.values()),
            "sequences": stage.rows(tables.SEQUENCES.name),
            "skipped": stage.rows(tables.SKIPPED.name),
            "sampled_from": corpus.sampled_from,
            "annotator": corpus.annotator,
            "settings": json.dumps(self.settings),
            "command": recipe.command(self.name, ingests, self.folder.catalog.parent),
            "ingests": json.dumps(ingests),
            "measures": [name for measure in self.measures for name in measure.names],
            "versions": json.dumps({name: version(name) for name in ("attnwh", "torch", "transformers")}),
            "format": FORMAT,
            "created": now(),
        }
        with stage.part("run") as part:
            part.write_rows(tables.RUNS, [row | self._lengthened(base.run) if base else row])
            if not base:
                heads = (_head_row(kind, layer, head) for layer, own in kind.heads.items() for head in own)
                part.write_rows(tables.HEADS, heads)

    def _ingest(self) -> Row:
        return {
            "options": recipe.options_of(self.stages, self.settings, self.model.name, self.model.revision),
            "folder": os.path.relpath(Path.cwd(), self.folder.catalog.parent),
            "inputs": self.corpus.start + len(self.corpus),
            "corpus_hash": self.corpus.hash,
            "names_segments": self.corpus.understood.names_segments,
            "abstains": self.corpus.has_unanswerable,
        }

    def _lengthened(self, run: Run) -> Row:
        """Wherein the row of a run that has grown is not that of its latest ingest."""
        corpus = self.corpus
        return {
            "corpus": run.corpus if corpus.name in run.corpus.split(" + ") else f"{run.corpus} + {corpus.name}",
            "corpus_hash": hashlib.sha256(f"{run.corpus_hash} {corpus.hash}".encode()).hexdigest(),
            "source_hash": run.source_hash,
            "sampled_from": None,
            "annotator": run.annotator if corpus.annotator == "corpus" else corpus.annotator,
            "settings": json.dumps(run.settings),
        }


def _head_row(kind: Raw, layer: int, head: int) -> Row:
    sight = {"window_tokens": kind.sight(layer).window, "chunked": kind.sight(layer).chunked}
    row = {"layer": layer, "head": head, "name": head_name((layer, head)), **sight}
    if not head:  # rollout's
        return row
    own = kind.network.layers[layer]
    return row | {"code": head_code((layer, head)), "kv_head": (head - 1) * own.kv_heads // own.heads + 1}
