"""What an ingest will write, and what the user should know first. With --dry-run, this is all that is done."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from attnwh.ingest.corpus import builtin
from attnwh.ingest.corpus.annotators.language import identify_language
from attnwh.ingest.corpus.prepare import Corpus
from attnwh.ingest.corpus.records import Record
from attnwh.ingest.corpus.settings import LANGUAGE, AnnotatorSettings
from attnwh.ingest.encode import chat, markers
from attnwh.ingest.encode.limits import is_surely_too_long
from attnwh.ingest.encode.settings import CAUSAL, MASKED_FOILS
from attnwh.ingest.extract.attention_kinds import Raw
from attnwh.ingest.extract.extractor import attention_to_store
from attnwh.ingest.extract.outputs.labels import map_labels
from attnwh.ingest.settings import IngestSettings
from attnwh.ingest.sizes import Sizes, estimate
from attnwh.models.languages import Codes, codes_of
from attnwh.models.loading import checkpoints
from attnwh.models.loading.outline import Outline
from attnwh.models.loading.tasks import has_decoder
from attnwh.models.model import Model, usual_limit
from attnwh.models.settings import WHOLE_TOKENS, ModelSettings
from attnwh.models.tokenizer import Tokenizer
from attnwh.schema.heads import parse_heads, parse_layers
from attnwh.support import AttnwhError, counted_as, note
from attnwh.support.languages import matching

ENOUGH_DOCUMENTS = 10
SHORT = 500  # characters. A text of no more all but surely fits, and is not worth loading a tokenizer for
DECODER = " For its decoder, give --stack decoder or cross."


@dataclass(frozen=True)
class Plan:
    sizes: Sizes
    labels: dict[str, int]  # a classifier's id for each of the corpus's labels
    kind: Raw  # which knows the heads that are stored, and what they see
    languages: Codes


def plan(corpus: Corpus, model: Model, stages: IngestSettings) -> Plan:
    two_stacks = has_decoder(model.network.model.config)
    hint = DECODER * (two_stacks and not model.network.decodes)
    if stages.generate and not (model.predicts_next_token and model.network.model.can_generate()):
        raise AttnwhError(f"{model.name} is not a causal language model, so it cannot --generate.{hint}")
    if stages.answer_column and not model.predicts_tokens:
        raise AttnwhError(f"{model.name} is not a causal or masked language model. Leave out --answer-column.{hint}")
    if stages.answer_column and model.dtype != "float32":
        note(f"Warning: {model.dtype} rounds the logits, and so the margins, by as much as 0.5. float32 does not.")
    stages.check_dtype(model.dtype)
    kind = attention_to_store(model.network, stages)
    limit = model.token_limit(stages.max_tokens, few_rows=stages.chooses_rows)
    if kind.whole and (stages.chooses_rows or limit > WHOLE_TOKENS):
        raise AttnwhError(
            f"--kind {stages.kind} needs whole matrices, of at most {WHOLE_TOKENS:,} tokens. "
            "Leave out --from-span and --from-last, and keep --max-tokens within that."
        )
    kind.warn()
    _check_input(corpus, model.tokenizer, model.network.causal, limit, stages)
    _check_targets(corpus, two_stacks, stages)
    languages = _languages(corpus, model.tokenizer, stages)
    sizes = estimate(corpus, model.tokenizer, [len(heads) for heads in kind.heads.values()], kind.causal, limit, stages)
    labels = _labels(corpus, model, stages.label_map, is_demo=stages.corpus is None)
    return Plan(sizes, labels, kind, languages)


def rough_sizes(corpus: Corpus, model: Outline, removed: str | None, stages: IngestSettings) -> Sizes:
    """The sizes that `plan` would give, from the model's configuration alone."""
    if stages.generate and not model.causal:
        raise AttnwhError(
            f"The model is not a causal language model, so it cannot --generate.{DECODER * model.has_decoder}"
        )
    extract, encode, shape = stages, stages, (model.depth, model.heads)
    heads = set(parse_heads(extract.heads or ",".join(map(str, range(1, model.heads + 1))), *shape))
    heads -= set(parse_heads(removed, *shape, "--mask") if removed else [])
    layers = set(model.attending).intersection(parse_layers(extract.layers or f"1-{model.depth}", model.depth))
    counts = Counter(layer for layer, _ in heads if layer in layers).values()
    per_layer = [1 if extract.kind == "rollout" else count for count in counts] or [0]
    limit = encode.max_tokens or usual_limit(model.max_tokens, encode.chooses_rows)
    _check_input(corpus, model.tokenizer, model.causal, limit, stages)
    _check_targets(corpus, model.has_decoder, stages)
    _languages(corpus, model.tokenizer, stages)
    causal = model.causal and extract.kind != "effective" and stages.stack != "cross"
    return estimate(corpus, model.tokenizer, per_layer, causal, limit, stages)


def check_builtin_fits(stages: IngestSettings) -> None:
    """Refuse a --length that cannot fit. This comes before reading, in which a built-in corpus gets its words."""
    read, select = stages, stages
    is_reshaped = read.template or select.window or select.unit not in (None, "document")
    if read.is_builtin and read.length and not is_reshaped:
        _check_fits(builtin.without_words(read, select), stages, f"Lower --length from {read.length:,}")


def check_corpus_fits(stages: IngestSettings, corpus: Corpus) -> None:
    """Refuse a corpus of which nothing fits, before minutes or hours are spent on annotating it."""
    if stages.dry_run or all(length > SHORT for length, _, _ in corpus.sizes()):
        truncating = "" if stages.answer_column else " or --too-long truncate"
        _check_fits(corpus, stages, f"Shorten them with --window{truncating}")


def _check_fits(records: Iterable[Record], stages: IngestSettings, remedy: str) -> None:
    """Raise if every record is sure to be skipped as too long. In any doubt, encoding has the last word."""
    settings = stages
    if settings.too_long == "truncate" and not stages.answer_column:  # a text with one is not cut
        return
    model, first = checkpoints.outline(stages.only(ModelSettings)), None
    limit = settings.max_tokens or usual_limit(model.max_tokens, settings.chooses_rows)
    for record in records:
        if record.skip:
            continue
        if not is_surely_too_long(record, model.tokenizer, limit, settings):
            return
        first = first or record
    if first:
        tokens = sum(len(model.tokenizer.split(first.text, part)) for part in first.parts)
        if limit < (model.max_tokens or limit + 1):
            remedy += ", or raise --max-tokens."
        else:
            remedy += f", or choose a --model that reads more.{model.why_limited}"
        raise AttnwhError(
            f"Every input is too long, so no run would be stored. The limit is {limit:,} tokens, "
            f"and the first ({first.origin}) has {tokens:,}. {remedy}"
        )


def are_few(sizes: Collection[int]) -> bool:
    """Whether documents with these numbers of sequences are too few for good intervals."""
    return _effective_documents(sizes) < ENOUGH_DOCUMENTS


def _effective_documents(sizes: Collection[int]) -> float:
    return sum(sizes) ** 2 / max(sum(size**2 for size in sizes), 1)


def warn_of_few(sizes: Collection[int]) -> None:
    if not are_few(sizes):
        return
    rest_on = counted_as(len(sizes), "document")
    if len(set(sizes)) > 1:
        rest_on += f" of unequal size, worth {math.floor(10 * _effective_documents(sizes)) / 10:g} equal ones"
    effect = "so they are rough" if len(sizes) > 1 else "so they will be NULL"
    remedy = " If the inputs are independent, --doc-column none makes each its own." * (sum(sizes) > len(sizes))
    note(f"Warning: the standard errors rest on {rest_on}, {effect}.{remedy}")


def _check_input(corpus: Corpus, tokenizer: Tokenizer, causal: bool, limit: int, stages: IngestSettings) -> None:
    settings = stages
    if (settings.generate or 0) >= limit:
        raise AttnwhError(
            f"--generate {settings.generate} leaves no room for a text among {limit:,} tokens. "
            "Generate fewer or, if the model reads more, raise --max-tokens."
        )
    if not causal or stages.decodes:
        settings.warn_unused(CAUSAL)
    if causal or not stages.foil_column:
        settings.warn_unused(MASKED_FOILS)
    if corpus.first_chat and not stages.decodes:
        chat.require_template(corpus.first_chat, tokenizer.original)
    if not settings.markers and (causal or not stages.answer_column):
        markers.note_unused(corpus.texts(), tokenizer)


def _check_targets(corpus: Corpus, has_decoder: bool, stages: IngestSettings) -> None:
    found, settings = corpus.summary, stages
    if not stages.decodes:
        if has_decoder and found.pairs and (found.target_lang or "parallel" in found.formats or not stages.stack):
            note(
                "Warning: the encoder reads both segments as one input, and nothing is translated. For a source and "
                "its target, give --stack cross or --stack decoder; for the source alone, only its --text-column."
            )
        return
    if corpus.first_chat or corpus.has_questions:
        raise AttnwhError(
            f"{corpus.name} has {'chats' if corpus.first_chat else 'questions with their contexts'}, and "
            f"--stack {stages.stack} needs a source and a target. Make the source with --template."
        )
    if not (found.pairs or settings.generate or stages.answer_column):
        raise AttnwhError(f"--stack {stages.stack} needs a target. Give --target-column, or --generate N.")


def language_codes(corpus: Corpus, tokenizer: Tokenizer, stages: IngestSettings) -> Codes:
    """What a multilingual model is told. A detected language does not overrule the one saved with its tokenizer."""
    named = corpus.named_languages(stages.only(AnnotatorSettings))
    return codes_of(tokenizer, named.lang, named.target_lang, decodes=stages.decodes)


def _languages(corpus: Corpus, tokenizer: Tokenizer, stages: IngestSettings) -> Codes:
    given, decodes = corpus.languages(stages.only(AnnotatorSettings)), stages.decodes
    if decodes and corpus.annotator == "stanza" and not given.target_lang:
        note(f"The targets are annotated as {given.lang} too. If they are in another language, give --target-lang.")
    if (codes := language_codes(corpus, tokenizer, stages)).source:
        target = f", and the target as {codes.target}" * decodes
        note(
            f"The model is given the text as {codes.source}{target}. For others, give --lang and --target-lang a code."
        )
        if not corpus.named_languages(stages.only(AnnotatorSettings)).lang:
            found = identify_language(record.text[slice(*record.parts[0])] for record in corpus)
            if found and not matching(found, [codes.source]):
                note(f"Warning: the text seems to be in another language. If it is, give --lang {found}.")
    elif LANGUAGE in corpus.unmet_needs(stages.for_corpus()):
        stages.warn_unused(LANGUAGE)
    return codes


def _labels(corpus: Corpus, model: Model, label_map: str | None, is_demo: bool) -> dict[str, int]:
    if corpus.has_questions and model.task != "qa" and not (model.classifies or model.scores):
        note(f"{model.name} has no question-answering head, so `predictions` will have no rows for this run.")
    if not model.classifies:
        if label_map:
            raise AttnwhError(f"{model.name} is not a single-label classifier. Leave out --label-map.")
        return {}
    if is_demo and not label_map:  # its labels are no model's
        return {}
    if not (found := corpus.summary).labels and label_map != "none":
        note(f"{corpus.name} has no labels, so the classifier's predictions are not scored. See --label-column.")
    return map_labels(found.labels, found.label_names, model.labels, label_map)
