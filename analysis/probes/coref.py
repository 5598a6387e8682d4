"""Antecedent selection (Zhang 2019, 3.2.1; Clark et al.): does a mention's head word attend most to an antecedent's?"""

from collections.abc import Iterator

from attnwh.analysis.probes.mentions import head_word, mentions
from attnwh.analysis.runs import Summary, by_sequence, summary
from attnwh.queries.needs import left_out
from attnwh.queries.session import Session
from attnwh.schema.analysis_results import ANAPHORS
from attnwh.schema.result_store import storing
from attnwh.support import AttnwhError, Row, progress
from attnwh.support.settings import OnRun

TYPES = {"PRON": "pronoun", "DET": "pronoun", "PROPN": "proper"}
BEST = """
    SELECT mention_type, n, layer, head, accuracy, nearest_accuracy, head_match_accuracy
    FROM head_coref WHERE run = $run
    QUALIFY row_number() OVER (PARTITION BY mention_type ORDER BY accuracy DESC, layer, head) = 1 ORDER BY n DESC"""


def coref(session: Session, settings: OnRun) -> Summary:
    run = session.folder.run(settings.run)
    left_out.require_for(session, run.name, "head_coref")
    with storing(session.folder, run, "coref", settings) as part:
        sequences = by_sequence(run, "form", "upos", "parent_word", "misc")
        sequences = progress("Finding mentions", run.sequences, "seq", iterable=sequences)
        if not (rows := [{"seq": seq} | row for seq, words in sequences for row in _anaphors(words)]):
            raise AttnwhError(
                f"No mention in run {run.name!r} has an antecedent in its sequence. "
                "Ingest a CoNLL-U file that has Entity= annotations, with --window 128."
            )
        part.write_rows(ANAPHORS, rows)
    return summary(session, run.name, ["head_coref", ANAPHORS], "The best head for each type of mention:", BEST)


def _anaphors(words: list[Row]) -> Iterator[Row]:
    """The mentions that have an antecedent. Nested mentions of one entity that share a head word count once."""
    found = ((mention.entity, head_word(mention, words)) for mention in mentions([word["misc"] for word in words]))
    heads = {(word["idx"], entity): word for entity, word in found if word["idx"] is not None}
    for (idx, entity), word in sorted(heads.items()):
        earlier = sorted((at, other, w["form"].lower()) for (at, other), w in heads.items() if at < idx)
        if antecedents := [at for at, other, _ in earlier if other == entity]:
            same = [at for at, _, form in earlier if form == word["form"].lower()]
            yield {
                "idx": idx,
                "mention_type": TYPES.get(word["upos"], "nominal"),
                "antecedents": antecedents,
                "nearest": earlier[-1][0],
                "head_match": same[-1] if same else earlier[-1][0],
            }
