"""Load Stanza's models for one language, downloading those that are missing or damaged."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import stanza
from stanza.models.common.constant import UnknownLanguageError, lang_to_langcode
from stanza.resources.common import DEFAULT_MODEL_DIR, get_language_resources, load_resources_json

from attnwh.ingest.corpus.settings import ENGLISH, AnnotatorSettings
from attnwh.support import AttnwhError, first_line, note
from attnwh.support.devices import choose_device
from attnwh.support.languages import short_code
from attnwh.support.memory import ran_out

PROCESSORS = "tokenize,pos,lemma,depparse"  # Stanza adds mwt for the languages that have it
NO_ANNOTATOR_HINT = "or use --annotator none to go without annotations."


class StanzaModels:
    def __init__(self, settings: AnnotatorSettings) -> None:
        self.settings = settings
        given = settings.lang or ENGLISH
        flag = "--target-lang" if given == settings.target_lang else "--lang"
        self.option = f"{flag} {given}"  # how messages name the language
        self.folder = Path(settings.stanza_dir or DEFAULT_MODEL_DIR).expanduser()
        try:
            code: str = lang_to_langcode(short_code(given) if "_" in given else given)  # such as fra_Latn
        except UnknownLanguageError:
            code = given
        self.lang = {"zh": "zh-hans", "no": "nb"}.get(code, code)

    def files(self) -> list[tuple[str, int, int]]:
        """The name, size and modification time of each model file. Together they identify the pipeline."""
        paths = sorted((self.folder / self.lang).glob("*/*.pt"))
        return [(f"{path.parent.name}/{path.name}", path.stat().st_size, path.stat().st_mtime_ns) for path in paths]

    def load(self) -> Any:
        """Load the pipeline. If that fails, let Stanza download each file that is missing or fails its checksum."""
        device = choose_device(self.settings.device)
        device_name = str(device) if device.type == "cuda" else "cpu"
        build = partial(
            stanza.Pipeline,
            self.lang,
            str(self.folder),
            processors=PROCESSORS,
            device=device_name,
            logging_level="ERROR",
        )
        self._check_language()
        try:
            return build(download_method=None)
        except Exception as error:  # the file system, torch and Stanza each raise their own kinds
            if ran_out(error):
                raise
            load_problem = f"do not load ({first_line(error)[:200]}), and " if self.files() else ""
        note(f"{'Completing' if load_problem else 'Downloading'} Stanza's models for {self.lang} in {self.folder}.")
        try:
            # Never replace a readable resources.json: it may list models that the user trained.
            return build(download_method="reuse_resources" if self._resources() else "download_resources")
        except Exception as error:  # and so does the network
            if ran_out(error):
                raise
            raise AttnwhError(
                f"Stanza's models for {self.option} {load_problem}could not be downloaded "
                f"({first_line(error)[:200]}). Repeat the command to resume, "
                f"give --stanza-dir a folder that has them, {NO_ANNOTATOR_HINT}"
            ) from None
        finally:
            # Check the downloaded resources.json too, since Stanza silently skips a step that has no model.
            self._check_language()

    def _resources(self) -> dict[str, Any]:
        """Read resources.json, Stanza's list of available models. It is empty if missing or damaged."""
        with suppress(OSError, ValueError):
            return dict(load_resources_json(str(self.folder)))
        return {}

    def _check_language(self) -> None:
        resources = self._resources()
        if not resources:
            return
        steps = get_language_resources(resources, self.lang) or {}
        missing = [step for step in PROCESSORS.split(",") if step not in steps]
        if missing:
            raise AttnwhError(
                f"Stanza has no pipeline for {self.option}: {self.folder / 'resources.json'} "
                f"lists no model for {', '.join(missing)}. Check the language's code, such as en, {NO_ANNOTATOR_HINT}"
            )
