"""One ingest whose corpus is read and whose model is loaded: its record, and its rows of `runs` and `heads`."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attnwh.ingest import recipe
from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.extract.attention_kinds import AttentionKind
from attnwh.ingest.extract.extractor import attention_to_store
from attnwh.ingest.own_measures import Measure
from attnwh.ingest.plan import language_codes
from attnwh.ingest.recipe import Options, Recipe
from attnwh.ingest.settings import IngestSettings
from attnwh.models.generation import generate
from attnwh.models.languages import Codes
from attnwh.models.media.speech import spoken_language
from attnwh.models.model import Model
from attnwh.schema import Folder, Run, tables
from attnwh.schema.folder import FORMAT
from attnwh.schema.heads import head_code, head_name
from attnwh.schema.run import IngestRecord
from attnwh.schema.staging import Stage
from attnwh.schema.table import now
from attnwh.support import Row
from attnwh.support.settings import flag, recorded

ANOTHER_CORPUS = "another corpus"
# How a message names the differences that it cannot show as a flag with a value.
DIFFERENCE_NAMES = {
    "corpus_hash": ANOTHER_CORPUS,
    "measure": "another --measure",
    "embedder": "other settings of sentence-transformers",
    "stop_tokens": "other tokens that end a generated text",
    "language_codes": "another language's marker",
}


@dataclass(frozen=True)
class Job:
    folder: Folder
    name: str  # of the run
    settings: IngestSettings
    corpus: Corpus
    model: Model
    mask: str | None  # the heads that --mask removes
    measures: list[Measure]

    @property
    def token_limit(self) -> int:
        return self.model.token_limit(self.settings.max_tokens, few_rows=self.settings.chooses_rows)

    @property
    def place_in_series(self) -> tuple[str | None, int | None]:
        """The run's series and step."""
        return (self.settings.series, self.settings.step) if self.settings.series else (None, None)

    @property
    def naming_flag(self) -> str:
        """The flag with which the user can give the run another name."""
        return "--series" if self.settings.series else "--run"

    @cached_property
    def kind(self) -> AttentionKind:
        """The kind of attention that is stored, and of which heads."""
        return attention_to_store(self.model.network, self.settings)

    @cached_property
    def languages(self) -> Codes:
        if self.model.modality == "audio" and self.settings.decodes:
            return Codes(target=spoken_language(self.model, self.settings.lang, self.corpus.sampled_files))
        return language_codes(self.corpus, self.model.tokenizer, self.settings)

    def record(self) -> IngestRecord:
        """Return the record of this ingest, as its run will store it."""
        corpus, embedder = self.corpus, self.model.embedder
        detected = corpus.summary.detected
        return IngestRecord(
            options=self._options(),
            folder=os.path.relpath(Path.cwd(), self.folder.catalog.parent),
            inputs=corpus.start + len(corpus),
            corpus_hash=corpus.hash,
            dtype=self.model.dtype,
            annotator=corpus.annotator,
            names_segments=corpus.summary.names_segments,
            abstains=corpus.has_unanswerable,
            conventions={
                "embedder": asdict(embedder) if embedder else {},
                "stop_tokens": generate.end_tokens(self.model) if self.settings.generate else [],
                "language_codes": list(self.languages),
            },
            detected={"lang": detected.lang, "target_lang": detected.target_lang},
        )

    def _options(self) -> Options:
        """Return the options that repeat this ingest, without those that have their defaults."""
        settings, is_sound = self.settings, self.model.modality == "audio"
        options = {} if settings.in_memory else {"corpus": settings.paths}  # as typed: documents are named after them
        values = recorded(settings) | {
            "mask": self.mask,  # the heads and the SQL themselves, since their files may change or go
            "measure": [measure.sql for measure in self.measures],
            # For text, the encoder is the default, and so are the rows that are read.
            "stack": settings.stack if settings.decodes or is_sound else None,
            "rows": settings.rows if settings.stack == "cross" and (settings.rows == "written" or is_sound) else None,
            "processor": list(settings.processor) if self.model.network.media else [],
        }
        if isinstance(settings.model, str | os.PathLike):
            values = {"model": self.model.name, "revision": self.model.revision} | values
        # `runs.command` needs these two as well, though they are not compared and --like does not copy them.
        if settings.stanza_dir:
            values["stanza_dir"] = str(settings.stanza_dir.expanduser().absolute())
        if settings.trust_remote_code:
            values["trust_remote_code"] = True
        return options | {name: value for name, value in values.items() if value != recipe.DEFAULTS.get(name)}

    def as_recipe(self) -> Recipe:
        return Recipe(self.record(), self.model.identity.columns, self.model.network.anatomy.depth)

    def describe_changes(self, stored: Recipe, differences: Row) -> list[str]:
        """Say what a stored recipe has that this job has not: any other model, and then the given `differences`."""
        changes = describe_differences(differences)
        if other_model := self.model.identity.difference_from(stored.model):
            return [other_model, *changes]
        if stored.layers != self.model.network.anatomy.depth:
            return ["its attention layers numbered 1, 2, 3, and not as the model numbers them", *changes]
        return changes

    def write_run(self, stage: Stage, appended_to: Run | None) -> None:
        """Write the run's row of `runs` and, for a new run, its rows of `heads`."""
        corpus, model, network, settings = self.corpus, self.model, self.model.network, self.settings
        ingests = [*appended_to.ingests, self.record()] if appended_to else [self.record()]
        series, step = (appended_to.series, appended_to.step) if appended_to else self.place_in_series
        row = {
            "run_id": stage.id,
            "model": model.name,
            "revision": model.revision,
            **model.identity.columns,
            "corpus": corpus.name,
            "corpus_hash": corpus.hash,
            "source_hash": corpus.summary.source_hash,
            "kind": settings.kind,
            "level": settings.level,
            "stored": settings.stored,
            "sources": settings.sources,
            "stack": network.stack,
            "causal": self.kind.causal,
            "layers": network.anatomy.depth,
            "heads": network.heads,
            "kv_heads": max(layer.kv_heads for layer in network.layers.values()),
            "sequences": stage.rows(tables.SEQUENCES.name),
            "skipped": stage.rows(tables.SKIPPED.name),
            "sampled_from": corpus.summary.sampled_from,
            "annotator": corpus.annotator,
            "ingests": json.dumps([ingest.as_json() for ingest in ingests]),
            "settings": json.dumps(recipe.settings_column(ingests, appended_to)),
            "command": recipe.command_column(self.name, ingests, self.folder.catalog.parent, series, step),
            "measures": [name for measure in self.measures for name in measure.names],
            "versions": json.dumps({name: version(name) for name in ("attnwh", "torch", "transformers")}),
            "format": FORMAT,
            "created": now(),
            "earlier_ids": [],
            "earlier_inputs": [],
            "series": series,
            "step": step,
            "modality": model.modality,
        }
        with stage.part("run") as part:
            if appended_to:
                part.write_rows(tables.RUNS, [row | self._columns_after_append(appended_to)])
            else:
                part.write_rows(tables.RUNS, [row])
                heads = [(layer, head) for layer, heads in self.kind.heads.items() for head in heads]
                part.write_rows(tables.HEADS, (_head_row(self.kind, layer, head) for layer, head in heads))

    def _columns_after_append(self, run: Run) -> Row:
        """Return the columns of `runs` that describe the whole longer run, and not just its latest ingest."""
        corpus = self.corpus
        return {
            "corpus": run.corpus if corpus.name in run.corpus.split(" + ") else f"{run.corpus} + {corpus.name}",
            "corpus_hash": hashlib.sha256(f"{run.corpus_hash} {corpus.hash}".encode()).hexdigest(),
            "source_hash": run.source_hash,
            "sampled_from": None,
            "annotator": run.annotator if corpus.annotator == "corpus" else corpus.annotator,
            "earlier_ids": run.ids,
            "earlier_inputs": [*run.earlier_inputs, run.inputs],
        }


def describe_differences(differences: Row) -> list[str]:
    return [DIFFERENCE_NAMES.get(name) or _as_flag(name, value) for name, value in differences.items()]


def _as_flag(name: str, value: Any) -> str:
    if value is True:
        return flag(name)
    if value is None or value is False or value == []:
        return f"no {flag(name)}"
    return recipe.as_flags({name: value})


def _head_row(kind: AttentionKind, layer: int, head: int) -> Row:
    visibility = kind.visibility(layer)
    row = {
        "layer": layer,
        "head": head,
        "name": head_name((layer, head)),
        "window_tokens": visibility.window,
        "chunked": visibility.chunked,
    }
    if head == 0:  # rollout's merged head
        return row
    sizes = kind.network.layers[layer]
    return row | {"code": head_code((layer, head)), "kv_head": (head - 1) * sizes.kv_heads // sizes.heads + 1}
