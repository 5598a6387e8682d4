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

from attnwh.ingest.corpus.annotators.stanza_models import Models
from attnwh.ingest.corpus.records import Text, Word, place
from attnwh.ingest.corpus.settings import AnnotatorSettings
from attnwh.support import AttnwhError, Range, files

LONGEST_TOKEN = 200  # the tagger and parser see no more of a token
Token = tuple[int, int, bool]  # its range, and whether it may be several words


class Stanza:
    """An annotator with a cache, by text and pipeline. While the cache answers, no model is loaded."""

    def __init__(self, settings: AnnotatorSettings) -> None:
        self.models = Models(settings)

    def __call__(self, texts: list[Text]) -> list[list[Word]]:
        path = Path(os.environ.get("ATTNWH_CACHE") or platformdirs.user_cache_dir("attnwh"), "annotations")
        try:
            files.require_locks(path)  # or diskcache would take it for busy, and wait for minutes
            with diskcache.Cache(path, disk=diskcache.JSONDisk, eviction_policy="none") as cache:
                if not all(key in cache for key in self._keys(texts)):
                    _ = self.pipeline  # which may fetch files, and so change the keys
                keys = self._keys(texts)
                new = {key: text for key, text in zip(keys, texts, strict=True) if key not in cache}
                for key, words in zip(new, self.annotate(list(new.values())), strict=True):
                    cache[key] = list(map(astuple, words))
                return [[Word(*word) for word in cache[key]] for key in keys]
        except files.NoLocks as error:
            raise AttnwhError(f"{error} ATTNWH_CACHE names the folder for Stanza's annotations.") from None
        except (sqlite3.Error, zlib.error, KeyError) as error:
            raise AttnwhError(f"The cache {path} cannot be used ({error}). Delete it, or set ATTNWH_CACHE.") from None

    def _keys(self, texts: list[Text]) -> list[str]:
        identity = [stanza.__version__, self.models.lang, self.models.files()]
        return [hashlib.sha256(json.dumps([identity, text]).encode()).hexdigest() for text in texts]

    @cached_property
    def pipeline(self) -> Any:
        return self.models.load()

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
    """Stanza's tokens, cut and joined so that each range of `keep` is one, and an empty range lies in none."""
    pending, at = keep[::-1], 0
    for sentence in document.sentences:
        tokens: list[Token] = []
        for token in sentence.tokens:
            start, end = max(token.start_char, at), token.end_char
            while pending and pending[-1][0] < end:
                first, at = pending.pop()
                tokens += [(start, first, False), (first, at, False)]
                start = max(start, at)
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
