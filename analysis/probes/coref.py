"""The coreference probe: how often a mention's head word attends most to the head word of one of its antecedents.

This module finds the mentions, and the view `head_coref` scores the heads. See Clark et al., and Zhang (2019), 3.2.1.
"""

from collections.abc import Iterator

from attnwh.analysis.probes.mentions import head_word, mentions
from attnwh.analysis.runs import Summary, by_sequence, summary
from attnwh.queries.needs import left_out
from attnwh.queries.session import Session
from attnwh.schema.result_store import storing
from attnwh.schema.results.analyses import ANAPHORS
from attnwh.support import AttnwhError, Row, progress
from attnwh.support.settings import OnRun

MENTION_TYPES = {"PRON": "pronoun", "DET": "pronoun", "PROPN": "proper"}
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
        rows = [{"seq": seq} | row for seq, words in sequences for row in _anaphors(words)]
        if not rows:
            raise AttnwhError(
                f"No mention in run {run.name!r} has an antecedent in its sequence. "
                "Ingest a CoNLL-U file that has Entity= annotations, with --window 128."
            )
        part.write_rows(ANAPHORS, rows)
    return summary(session, run.name, ["head_coref", ANAPHORS], "The best head for each type of mention:", BEST)


def _anaphors(words: list[Row]) -> Iterator[Row]:
    """A row of `anaphors` for each mention that has an antecedent, with the guesses of the two baselines.

    Nested mentions of one entity that share a head word count once.
    """
    found = ((mention.entity, head_word(mention, words)) for mention in mentions([word["misc"] for word in words]))
    heads = {(word["idx"], entity): word for entity, word in found if word["idx"] is not None}
    for (idx, entity), word in sorted(heads.items()):
        earlier = sorted((at, other, w["form"].lower()) for (at, other), w in heads.items() if at < idx)
        antecedents = [at for at, other, _ in earlier if other == entity]
        if antecedents:
            same_form = [at for at, _, form in earlier if form == word["form"].lower()]
            yield {
                "idx": idx,
                "mention_type": MENTION_TYPES.get(word["upos"], "nominal"),
                "antecedents": antecedents,
                "nearest": earlier[-1][0],
                "head_match": same_form[-1] if same_form else earlier[-1][0],
            }
