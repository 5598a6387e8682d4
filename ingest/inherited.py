"""What an ingest was not told, and takes from the run that it repeats, resumes or extends, so that the two agree."""

import datetime

from attnwh.ingest import recipe
from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.corpus.settings import Languages
from attnwh.ingest.encode import dates
from attnwh.ingest.encode.settings import DATED
from attnwh.ingest.settings import IngestSettings
from attnwh.models.model import Model
from attnwh.schema import Folder, Run, staging
from attnwh.schema.table import now
from attnwh.support import note


def languages(folder: Folder, name: str, stages: IngestSettings) -> Languages | None:
    """The languages detected in the run that is appended to or imitated, for texts that do not show theirs."""
    source = stages.like or (name if stages.append else None)
    run = _stored(folder, source) if source else None
    if not run:
        return None
    detected = recipe.ingests_of(run)[-1].get("detected", {})
    recipe.refuse_paths(run.name, detected)
    return Languages(**detected)


def date(folder: Folder, name: str, stages: IngestSettings, corpus: Corpus, model: Model) -> str | None:
    """The date for the chat template: the given one, that of the run that is repeated or resumed, or else today."""
    is_printed = bool(corpus.first_chat) and dates.is_printed(model.tokenizer.original)
    if not is_printed:
        stages.warn_unused(DATED)
    run = None if stages.replace else _stored(folder, name)
    unfinished = (staging.unfinished(folder, staging.run_key(name)) or {}).get("identity", {})
    day: str | None = stages.date or (run.settings if run else unfinished).get("date")
    if is_printed and not day:
        like = folder.run(stages.like) if stages.like else None
        made = like.created if like and like.is_before_release_3 else now()
        day = datetime.datetime.fromisoformat(made).astimezone().date().isoformat()
    if is_printed:
        note(f"The chat template prints the date, and is given {day}. For another, give --date.")
    return day


def _stored(folder: Folder, name: str) -> Run | None:
    return folder.run(name) if folder.exists() and name in folder.run_names() else None
