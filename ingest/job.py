"""One ingest, ready to be written: what tells it from any other, and its rows of `runs` and `heads`."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attnwh.ingest import recipe
from attnwh.ingest.append import PER_CORPUS, Base
from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.corpus.settings import ENGLISH
from attnwh.ingest.extract.attention_kinds import Raw
from attnwh.ingest.own_measures import Measure
from attnwh.ingest.plan import language_codes
from attnwh.ingest.settings import IngestSettings
from attnwh.models import generate
from attnwh.models.languages import Codes
from attnwh.models.model import Model
from attnwh.schema import Folder, Run, tables
from attnwh.schema.folder import FORMAT
from attnwh.schema.heads import head_code, head_name
from attnwh.schema.staging import Stage
from attnwh.schema.table import now
from attnwh.support import AttnwhError, Row, note
from attnwh.support.settings import differing, flag, recorded, recorded_defaults

ANOTHER_CORPUS = "another corpus"
# How a message names each difference that is no flag.
DIFFERENCES = {
    "corpus_hash": ANOTHER_CORPUS,
    "measure": "another --measure",
    "embedder": "other settings of sentence-transformers",
    "stop_tokens": "other tokens that end a generated text",
    "language_codes": "another language's marker",
}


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
        resolved["stack"] = self.stages.stack if self.stages.decodes else None  # encoder is the default
        return recorded(self.stages) | resolved

    @property
    def token_limit(self) -> int:
        return self.model.token_limit(self.stages.max_tokens, few_rows=self.stages.chooses_rows)

    @cached_property
    def languages(self) -> Codes:
        return language_codes(self.corpus, self.model.tokenizer, self.stages)

    @cached_property
    def conventions(self) -> dict[str, Any]:
        """What shapes the model's input and its generated text, and is neither an option nor in the model's hashes."""
        embedder = self.model.embedder
        return {
            "embedder": asdict(embedder) if embedder else {},
            "stop_tokens": generate.stops(self.model) if self.stages.generate else [],
            "language_codes": list(self.languages),
        }

    @cached_property
    def identity(self) -> dict[str, Any]:
        own = {"corpus_hash": self.corpus.hash, "depth": self.model.network.anatomy.depth}
        lang = self.settings["lang"] or self.corpus.summary.detected.lang
        return self.model.identity.columns | own | self.conventions | self.settings | {"lang": lang}

    def unlike(self, found: Run | dict[str, Any], ignoring: Collection[str] = ()) -> list[str]:
        """Wherein a stored run, or the identity of an unfinished one, differs from this."""
        ignoring = {*ignoring, *self.model.identity.columns}
        lang = self.identity["lang"]
        if isinstance(found, Run):
            if found.is_before_release_3:  # whose language and unequal answers `outdated` judges
                lang, ignoring = self.settings["lang"], ignoring | {"unequal_answers"}
            first = recipe.ingests_of(found)[0]
            own = {"corpus_hash": first["corpus_hash"], "depth": found.layers}
            found = found.model_identity | own | first.get("conventions", {}) | found.settings
            found["lang"] = found.get("lang") or first.get("detected", {}).get("lang")
        if not found.get("date"):  # which earlier releases did not record
            ignoring.add("date")
        if {found.get("lang"), lang} <= {None, ENGLISH}:
            ignoring.add("lang")
        wanted = {key: value for key, value in self.identity.items() if key not in ignoring}
        unrecorded = recorded_defaults(IngestSettings) | self.conventions | {"depth": wanted["depth"]}
        others = differing(found, wanted, unrecorded)
        unsaid = ["depth", *["limit"] * ("corpus_hash" not in others), *["stop_tokens"] * ("generate" in others)]
        changes = [DIFFERENCES.get(key) or _as_flag(key, was) for key, was in others.items() if key not in unsaid]
        if other_model := self.model.identity.difference_from(found):
            changes.insert(0, other_model)
        elif "depth" in others:
            changes.insert(0, "its attention layers numbered 1, 2, 3, and not as the model numbers them")
        return changes

    def ignores_window(self, run: Run) -> bool:
        """Whether a run is one of release 1.0's that knew nothing of the model's sliding window."""
        return not run.config_hash and any(layer.visibility.window for layer in self.model.network.layers.values())

    def check_continues(self, run: Run) -> None:
        free = PER_CORPUS | {
            "corpus_hash",
            "language_codes",
            *["annotator", "lang"] * ("corpus" in (run.annotator, self.corpus.annotator)),
        }
        if changed := self.unlike(run, free) + ["baselines that ignore its window"] * self.ignores_window(run):
            raise AttnwhError(
                f"Run {run.name!r} has {', '.join(changed)}, and what is appended must be made in the same way. "
                "Give the flags that the run had, or choose another --run."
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
            (
                "corpus",
                *(key for part in vars(self.stages.for_corpus()).values() for key in recorded(part)),
                *("generate", "stack") * generated,
            ),
            ("model", "revision", "random_init", "seed", "dtype", "stack"),
        )
        defaults, steps = (
            recorded_defaults(IngestSettings),
            recipe.steps(ingests, self.folder.catalog.parent, Path.cwd()),
        )

        def asked_for(keys: Iterable[str]) -> list[Row]:
            chosen = {key: ours.get(key, defaults.get(key)) for key in keys}
            return [
                each for each, options in zip(ingests, steps, strict=True) if not differing(options, chosen, defaults)
            ]

        if (same := asked_for(of_corpus)) and self.corpus.hash not in [each["corpus_hash"] for each in same]:
            note(f"Warning: {self.corpus.name} is not what it was when run {like.name} read it.")
        if asked_for(of_model) and (other := self.model.identity.difference_from(like.model_identity)):
            note(f"Warning: run {like.name} has {other} than {self.model.name} has now.")

    def write_run(self, stage: Stage, kind: Raw, base: Base | None) -> None:
        corpus, model, network, stages = self.corpus, self.model, self.model.network, self.stages
        ingests = [*(base.ingests if base else []), self._ingest()]
        row = {
            "run_id": stage.id,
            "model": model.name,
            "revision": model.revision,
            **model.identity.columns,
            "corpus": corpus.name,
            "corpus_hash": corpus.hash,
            "source_hash": corpus.summary.source_hash,
            "kind": stages.kind,
            "level": stages.level,
            "stored": stages.stored,
            "sources": stages.sources,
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
            "earlier_ids": [*base.run.earlier_ids, base.run.run_id] if base else [],
            "earlier_inputs": [*base.run.earlier_inputs, base.run.inputs] if base else [],
        }
        with stage.part("run") as part:
            part.write_rows(tables.RUNS, [row | self._lengthened(base.run) if base else row])
            if not base:
                heads = (_head_row(kind, layer, head) for layer, own in kind.heads.items() for head in own)
                part.write_rows(tables.HEADS, heads)

    def _ingest(self) -> Row:
        detected = self.corpus.summary.detected
        return {
            "options": recipe.options_of(self.stages, self.settings, self.model.name, self.model.revision),
            "folder": os.path.relpath(Path.cwd(), self.folder.catalog.parent),
            "inputs": self.corpus.start + len(self.corpus),
            "corpus_hash": self.corpus.hash,
            "names_segments": self.corpus.summary.names_segments,
            "abstains": self.corpus.has_unanswerable,
            "conventions": self.conventions,
            "detected": {"lang": detected.lang, "target_lang": detected.target_lang},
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
            "settings": json.dumps(run.settings | {key: self.settings[key] for key in ("date", "unequal_answers")}),
        }


def _as_flag(key: str, value: Any) -> str:
    return f"no {flag(key)}" if value is None else f"{flag(key)} {value}"


def _head_row(kind: Raw, layer: int, head: int) -> Row:
    sight = {"window_tokens": kind.visibility(layer).window, "chunked": kind.visibility(layer).chunked}
    row = {"layer": layer, "head": head, "name": head_name((layer, head)), **sight}
    if not head:  # rollout's
        return row
    own = kind.network.layers[layer]
    return row | {"code": head_code((layer, head)), "kv_head": (head - 1) * own.kv_heads // own.heads + 1}
