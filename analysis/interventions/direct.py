"""`analyze direct`: what each head adds directly to the answer's logit minus the foil's logit."""

import numpy as np

from attnwh.analysis.interventions.settings import TaskSettings
from attnwh.analysis.interventions.stream import Stream
from attnwh.analysis.interventions.task import Task, Trial
from attnwh.analysis.runs import Summary, summary
from attnwh.queries.session import Session
from attnwh.schema.result_store import storing_parts
from attnwh.schema.results import DIRECT_SEQUENCES
from attnwh.support import AttnwhError, Doubles, counted_as, progress

STRONGEST = """
    SELECT layer, head, effect, ci_low, ci_high, logit_difference
    FROM head_direct_effect WHERE run = $run ORDER BY abs(effect) DESC, layer, head LIMIT 10"""


def direct(session: Session, settings: TaskSettings) -> Summary:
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
    task = whole.only([seq for seq in whole.docs if whole.answers[seq].ids != whole.answers[seq].foil])
    if not task.docs:
        raise AttnwhError("Every answer begins with the same token as its foil. Move that token into the text.")
    stream = Stream(task.network)
    layer, head = np.array(task.network.active).T[:, :, None]

    def effects(trial: Trial) -> Doubles:
        """Return [the logit difference, then each head's term in it; row]."""
        difference, terms = stream.terms(trial.inputs, trial.targets)
        bar.update(trial.sequences)
        return np.stack([difference, *terms[layer[:, 0] - 1, head[:, 0] - 1]])

    with storing_parts(session.folder, run, "direct", settings, outlasts_append=True) as stage:
        pieces = task.remaining(stage)
        with progress("Attributing", sum(len(piece.docs) for _, piece in pieces), "seq") as bar:
            for part, piece in pieces:
                found, keys = piece.totals(effects), {"layer": layer, "head": head, "seq": np.array(list(piece.docs))}
                with part:
                    part.write_columns(DIRECT_SEQUENCES, **keys, effect=found[1:], logit_difference=found[0])
    title = "What the heads add to the logit difference, largest first:"
    if left_out := len(whole.docs) - len(task.docs):
        note = f"{counted_as(left_out, 'sequence')} left out, whose answer and foil begin with the same token."
        title = f"{note}\n{title}"
    return summary(session, run.name, ["head_direct_effect", DIRECT_SEQUENCES], title, STRONGEST)
