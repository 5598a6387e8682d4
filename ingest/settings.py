"""The settings of an ingest, stage by stage, and of attaching spans or links to its run."""

from dataclasses import dataclass

from attnwh.ingest.corpus.settings import CorpusSettings
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.settings import ExtractSettings, StorageSettings
from attnwh.models.settings import ModelSettings
from attnwh.support import AttnwhError
from attnwh.support.settings import Need, OnRun, OptionalFile, Settings, Several, WorkerSettings, argument, option


class PublishSettings(Settings):
    run: str | None = option(None, "The run's name. Without it, the model's.", recorded=False)
    replace: bool = option(False, "Replace a run of the same name, with its results.", recorded=False)
    append: bool = option(
        False, "Add sequences to the run. It keeps its settings, so --corpus is all that is needed.", recorded=False
    )
    like: str | None = option(
        None, "Take the model, corpus and settings that are not given from this run.", recorded=False
    )
    reset: Several[str] = option(
        (),
        "Do not take this option from that run: --reset no-attention. May be repeated.",
        recorded=False,
        needs=Need("--like or --append", lambda settings: settings.like or settings.append),
    )
    dry_run: bool = option(False, "Say what was understood and how large the run would be, and stop.", recorded=False)

    def _check(self) -> None:
        if self.append and self.replace:
            raise AttnwhError("--append keeps what the run has, and --replace does not. Leave one out.")


@dataclass(frozen=True)
class IngestSettings:
    """The settings of every stage of an ingest. The pipeline hands each stage its own."""

    corpus: CorpusSettings
    model: ModelSettings
    encode: EncodeSettings
    extract: ExtractSettings
    storage: StorageSettings
    workers: WorkerSettings
    publish: PublishSettings


class AnnotateSettings(OnRun):
    spans: OptionalFile = argument(
        "A file with a row per span: seq or id, name, start, end, and perhaps label.",
        default=None,
        kw_only=False,
        recorded=True,
    )
    links: OptionalFile = option(
        None, "Or word alignments: a line for each input, with sure links as i-j and possible ones as ipj."
    )
    links_from: int = option(
        0,
        "The number that the links give a text's first word: 0 or 1.",
        ge=0,
        le=1,
        needs=Need("--links", lambda settings: settings.links),
    )

    def _check(self) -> None:
        if bool(self.spans) == bool(self.links):
            raise AttnwhError("annotate attaches one file at a time. Give either --spans or --links.")
