"""Stanza: sentences, words, lemmas, parts of speech, features and dependencies."""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Any

import diskcache
import platformdirs
import stanza
from stanza.models.common.constant import UnknownLanguageError, lang_to_langcode
from stanza.resources.common import DEFAULT_MODEL_DIR

from attnwh.ingest.corpus.records import Range, Text, Word, place
from attnwh.ingest.corpus.settings import AnnotatorSettings
from attnwh.support import AttnwhError, first_line, note
from attnwh.support.devices import choose_device

PROCESSORS = "tokenize,pos,lemma,depparse"  # Stanza adds mwt for the languages that have it
LONGEST_TOKEN = 200  # the tagger and parser see no more of a token
Token = tuple[int, int, bool]  # its range, and whether it may be several words


class Stanza:
    """An annotator with a cache, by text and pipeline. While the cache answers, no model is loaded."""

    def __init__(self, settings: AnnotatorSettings) -> None:
        self.settings = settings
        self.folder = Path(settings.stanza_dir or DEFAULT_MODEL_DIR).expanduser()

    def __call__(self, texts: list[Text]) -> list[list[Word]]:
        keys = [hashlib.sha256(json.dumps([self.identity, text]).encode()).hexdigest() for text in texts]
        path = Path(os.environ.get("ATTNWH_CACHE") or platformdirs.user_cache_dir("attnwh"), "annotations")
        try:
            with diskcache.Cache(path, disk=diskcache.JSONDisk, eviction_policy="none") as cache:
                new = {key: text for key, text in zip(keys, texts, strict=True) if key not in cache}
                for key, words in zip(new, self.annotate(list(new.values())), strict=True):
                    cache[key] = list(map(astuple, words))
                return [[Word(*word) for word in cache[key]] for key in keys]
        except (sqlite3.Error, zlib.error, KeyError) as error:
            raise AttnwhError(f"The cache {path} cannot be used ({error}). Delete it, or set ATTNWH_CACHE.") from None

    @cached_property
    def identity(self) -> list[Any]:
        if not self._model_files():
            _ = self.pipeline  # downloads them
        return [stanza.__version__, self.lang, self._model_files()]

    @cached_property
    def lang(self) -> str:
        try:
            code: str = lang_to_langcode(self.settings.lang)
        except UnknownLanguageError:
            code = self.settings.lang
        return {"zh": "zh-hans", "no": "nb"}.get(code, code)

    def _model_files(self) -> list[tuple[str, int, int]]:
        paths = sorted((self.folder / self.lang).glob("*/*.pt"))
        return [(f"{p.parent.name}/{p.name}", p.stat().st_size, p.stat().st_mtime_ns) for p in paths]

    @cached_property
    def pipeline(self) -> Any:
        offline = bool(self.settings.stanza_dir and self._model_files())
        if not self._model_files():
            note(f"Downloading Stanza's models for {self.lang} to {self.folder}.")
        device = choose_device(self.settings.device)
        try:
            return stanza.Pipeline(
                self.lang,
                dir=str(self.folder),
                processors=PROCESSORS,
                download_method=None if offline else "reuse_resources",
                device=str(device) if device.type == "cuda" else "cpu",
                logging_level="ERROR",
            )
        except Exception as error:  # of the network, the hub client, the file system or Stanza itself
            raise AttnwhError(
                f"Stanza's models for --lang {self.settings.lang} could not be {'loaded' if offline else 'downloaded'} "
                f"({first_line(error)[:200]}). Give --stanza-dir a folder that has them, "
                "or use --annotator none to go without annotations."
            ) from None

    def annotate(self, texts: list[Text]) -> list[list[Word]]:
        """Tokenise and then tag, in two steps so that the tokens can be mended in between."""
        if not (filled := [(text, keep) for text, keep in texts if text.strip()]):
            return [[] for _ in texts]
        split = self.pipeline.processors["tokenize"].bulk_process([stanza.Document([], text=t) for t, _ in filled])
        sentences = [list(_sentences(document, keep)) for document, (_, keep) in zip(split, filled, strict=True)]
        rows = [
            [_token_fields(n, text, token) for n, token in enumerate(sentence, 1)]
            for (text, _), found in zip(filled, sentences, strict=True)
            for sentence in found
        ]
        rest = [name for name in self.pipeline.processors if name != "tokenize"]
        parsed = iter(self.pipeline(stanza.Document(rows), processors=rest).sentences if rows else [])
        words = (_words(text, found, parsed) for (text, _), found in zip(filled, sentences, strict=True))
        return [next(words) if text.strip() else [] for text, _ in texts]


def _sentences(document: Any, keep: list[Range]) -> Iterator[list[Token]]:
    """Stanza's tokens, cut and joined so that each range of `keep` is one."""
    pending, at = keep[::-1], 0
    for sentence in document.sentences:
        tokens: list[Token] = []
        for token in sentence.tokens:
            start, end = max(token.start_char, at), token.end_char
            while pending and pending[-1][0] < end:
                first, at = pending.pop()
                tokens += [(start, first, False), (first, at, False)]
                start = at
            whole = start == token.start_char
            tokens.append((start, end, whole and "MWT=Yes" in (token.misc or "")))
        if tokens := [token for token in tokens if document.text[token[0] : token[1]].strip()]:
            yield tokens


def _token_fields(number: int, text: str, token: Token) -> dict[str, Any]:
    start, end, several = token
    return {"id": (number,), "text": text[start:end][:LONGEST_TOKEN]} | ({"misc": "MWT=Yes"} if several else {})


def _words(text: str, sentences: list[list[Token]], parsed: Iterator[Any]) -> list[Word]:
    words: list[Word] = []
    for number, tokens in enumerate(sentences):
        before = len(words)
        for (start, end, _), token in zip(tokens, next(parsed).tokens, strict=True):
            group = [
                Word(w.text, 0, 0, number, w.lemma, w.upos, w.xpos, w.feats, w.deprel, w.head and w.head + before)
                for w in token.words
            ]
            if len(group) == 1:  # Stanza may have shortened or respelt it
                group[0].form = text[start:end]
            place(group, text[start:end], start)
            words += group
    return words
