"""The settings of an ingest, stage by stage, and of attaching spans to its run."""

from dataclasses import dataclass

from attnwh.ingest.corpus.settings import CorpusSettings
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.ingest.extract.settings import ExtractSettings, StorageSettings
from attnwh.ingest.model.settings import ModelSettings
from attnwh.support.settings import File, OnRun, Settings, WorkerSettings, argument, option


class PublishSettings(Settings):
    run: str | None = option(None, "The run's name. Without it, the model's.", recorded=False)
    replace: bool = option(False, "Replace a run of the same name, with its results.", recorded=False)
    dry_run: bool = option(False, "Say what was understood and how large the run would be, and stop.", recorded=False)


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


class SpanSettings(OnRun):
    spans: File = argument(
        "A file with a row per span: seq or id, name, start, end, and perhaps label.", kw_only=False, recorded=True
    )
