"""`analyze direct`: what each component adds directly to the answer's logit minus the foil's, and what heads write."""

import numpy as np
from more_itertools import chunked

from attnwh.analysis.interventions.settings import DirectSettings
from attnwh.analysis.interventions.task import Task
from attnwh.analysis.interventions.trial import Trial
from attnwh.analysis.runs import Summary, summary
from attnwh.models.answer_inputs import AnswerTokens
from attnwh.models.answer_scores import Answers
from attnwh.models.stream.logit_terms import LogitTerms, Terms
from attnwh.queries.session import Session
from attnwh.schema import PartWriter
from attnwh.schema.result_store import storing_parts
from attnwh.schema.results.interventions import DIRECT_OTHER_SEQUENCES, DIRECT_SEQUENCES, HEAD_WRITES
from attnwh.support import AttnwhError, Doubles, Row, counted_as, progress
from attnwh.support.parallel.executor import Advance

HEADS_AT_ONCE = 64  # whose logits are in memory together
STRONGEST = """
    WITH raised AS (
        SELECT layer, head, string_agg(to_json(token)::VARCHAR, ' ' ORDER BY rank) AS raises
        FROM head_writes WHERE run = $run AND direction = 'raises' AND rank <= 3 GROUP BY layer, head
    )
    SELECT component, effect, ci_low, ci_high, logit_difference, raises
    FROM direct_effects LEFT JOIN raised USING (layer, head)
    WHERE run = $run ORDER BY abs(effect) DESC, layer, head LIMIT 10"""


def direct(session: Session, settings: DirectSettings) -> Summary:
    run = session.folder.run(settings.run)
    if run.stack != "encoder":
        raise AttnwhError(
            "A decoder or cross run has no direct effects. Use `attnwh patch` to measure a head's whole effect."
        )
    whole = Task(session, run, settings).first_tokens()
    if not whole.has_foils:
        raise AttnwhError(
            f"Run {run.name!r} has no foils. Ingest it with a language model, --answer-column and --foil-column."
        )
    task = whole.only([seq for seq in whole.docs if _begin_differently(whole.answers[seq])])
    if not task.docs:
        raise AttnwhError("Every answer begins with the same token as its foil. Move that token into the text.")
    splitter = LogitTerms(task.network)
    with storing_parts(session.folder, run, "direct", settings, outlasts_append=True) as stage:
        saved = stage.progress("written")
        done, written = int(saved.get("pieces", 0)), saved.get("sums", np.zeros(1))
        parts = [(number, stage.part(f"{number:06d}"), piece) for number, piece in enumerate(task.pieces())]
        parts = [(number, part, piece) for number, part, piece in parts if number >= done or not part.done]
        with progress("Attributing", sum(len(piece.docs) for *_, piece in parts), "seq") as bar:
            for number, part, piece in parts:
                of_piece = _write_part(splitter, part, piece, bar.update)
                if number >= done:
                    written = written + of_piece
                    stage.save_progress("written", {"pieces": number + 1, "sums": written})
        with stage.part("writes") as part:
            part.write_rows(HEAD_WRITES, _top_tokens(splitter, task, written / len(task.docs), settings.top_tokens))
    title = "What the components add to the logit difference, largest first, and the tokens that heads raise most:"
    if left_out := len(whole.docs) - len(task.docs):
        note = f"{counted_as(left_out, 'sequence')} left out, whose answer and foil begin with the same token."
        title = f"{note}\n{title}"
    tables = ["direct_effects", "head_direct_effect", HEAD_WRITES.name, DIRECT_SEQUENCES.name]
    return summary(session, run.name, tables, title, STRONGEST)


def _begin_differently(answer: AnswerTokens) -> bool:
    return sorted(map(list, answer.right)) != sorted(map(list, answer.wrong))


def _active_heads(splitter: LogitTerms, task: Task) -> list[int]:
    """List the places of the heads among the components, without those that a --mask has removed."""
    removed = task.network.removed
    return [n for n, each in enumerate(splitter.components) if each.head and (each.layer, each.head) not in removed]


def _write_part(splitter: LogitTerms, part: PartWriter, task: Task, advance: Advance) -> Doubles:
    """Store each sequence's terms, and return the sum of what the components wrote."""

    def split(trial: Trial) -> Terms:
        assert isinstance(trial.targets, Answers)
        return splitter.of(trial.inputs, trial.targets)

    seqs, differences, terms, written = list[int](), [], [], np.zeros(1)
    for rows, found in task.trials(split):
        seqs += [row.seq for row in rows]
        differences.append(found.difference)
        terms.append(found.terms)
        written = written + found.written
        advance(len(rows))
    order = np.argsort(seqs)
    effects = np.concatenate(terms, axis=1)[:, order]
    common = {"seq": np.array(seqs)[order], "logit_difference": np.concatenate(differences)[order]}
    names = np.array([[each.name] for each in splitter.components])
    layer, head = np.array([(each.layer, each.head) for each in splitter.components], float).T[:, :, None]
    heads, others = _active_heads(splitter, task), np.isnan(head[:, 0])
    with part:
        part.write_columns(DIRECT_SEQUENCES, layer=layer[heads], head=head[heads], effect=effects[heads], **common)
        part.write_columns(
            DIRECT_OTHER_SEQUENCES, component=names[others], layer=layer[others], effect=effects[others], **common
        )
    return written


def _top_tokens(splitter: LogitTerms, task: Task, written: Doubles, count: int) -> list[Row]:
    """Make the rows of `head_writes` from each component's mean output."""
    tokenizer, rows = task.model.tokenizer.original, []
    for places in chunked(_active_heads(splitter, task) if count else [], HEADS_AT_ONCE):
        logits = splitter.logits(written[places])[:, : len(tokenizer)]  # An output layer may have spare rows.
        logits -= logits.mean(1, keepdim=True)
        for direction in ("raises", "lowers"):
            values, ids = logits.topk(min(count, logits.shape[1] // 2), largest=direction == "raises")
            for place, own_values, own_ids in zip(places, values.tolist(), ids.tolist(), strict=True):
                _, layer, head = splitter.components[place]
                keys = {"layer": layer, "head": head, "direction": direction, "sequences": len(task.docs)}
                for rank, (logit, id) in enumerate(zip(own_values, own_ids, strict=True), 1):
                    rows.append(keys | {"rank": rank, "token": tokenizer.decode([id]), "token_id": id, "logit": logit})
    return rows
