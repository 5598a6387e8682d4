"""Stanza's models for one language: loaded from their folder, and fetched where they are missing or damaged."""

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
WITHOUT = "or use --annotator none to go without annotations."


class Models:
    def __init__(self, settings: AnnotatorSettings) -> None:
        self.settings, given = settings, settings.lang or ENGLISH
        self.option = f"{'--target-lang' if given == settings.target_lang else '--lang'} {given}"  # for messages
        self.folder = Path(settings.stanza_dir or DEFAULT_MODEL_DIR).expanduser()
        try:
            code: str = lang_to_langcode(short_code(given) if "_" in given else given)  # such as fra_Latn
        except UnknownLanguageError:
            code = given
        self.lang = {"zh": "zh-hans", "no": "nb"}.get(code, code)

    def files(self) -> list[tuple[str, int, int]]:
        paths = sorted((self.folder / self.lang).glob("*/*.pt"))
        return [(f"{p.parent.name}/{p.name}", p.stat().st_size, p.stat().st_mtime_ns) for p in paths]

    def load(self) -> Any:
        """The pipeline. If the folder cannot give it, Stanza fetches each file that fails its checksum."""
        device = choose_device(self.settings.device)
        place = str(device) if device.type == "cuda" else "cpu"
        build = partial(
            stanza.Pipeline, self.lang, str(self.folder), processors=PROCESSORS, device=place, logging_level="ERROR"
        )
        self._check_language()
        try:
            return build(download_method=None)
        except Exception as error:  # of the file system, torch or Stanza itself
            if ran_out(error):
                raise
            incomplete = f"do not load ({first_line(error)[:200]}), and " * bool(self.files())
        note(f"{'Completing' if incomplete else 'Downloading'} Stanza's models for {self.lang} in {self.folder}.")
        try:  # a list of models that can be read is kept: in a folder of the user's own models, it is theirs
            return build(download_method="reuse_resources" if self._listed() else "download_resources")
        except Exception as error:  # or of the network
            if ran_out(error):
                raise
            raise AttnwhError(
                f"Stanza's models for {self.option} {incomplete}could not be downloaded "
                f"({first_line(error)[:200]}). Repeat the command to resume, "
                f"give --stanza-dir a folder that has them, {WITHOUT}"
            ) from None
        finally:
            self._check_language()  # by the list that has come. Stanza passes over a step that it has no model for

    def _listed(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(load_resources_json(str(self.folder)))
        return {}

    def _check_language(self) -> None:
        if listed := self._listed():
            steps = get_language_resources(listed, self.lang) or {}
            if lacking := [step for step in PROCESSORS.split(",") if step not in steps]:
                raise AttnwhError(
                    f"Stanza has no pipeline for {self.option}: {self.folder / 'resources.json'} "
                    f"lists no model for {', '.join(lacking)}. Check the language's code, such as en, {WITHOUT}"
                )
