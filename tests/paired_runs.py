"""A clean and a corrupt run whose answers are lists, and their metrics on a plain model."""

import hooks
import numpy as np
import torch
import transformers
from helpers import tuples

PLAIN = {"annotator": "none", "no_attention": True, "answer_column": "answer", "foil_column": "foil"}
TEXTS = ["it is the sea and the", "so and was it on a", "it one that is in it", "so was to the end of", "of it in so"]
# The options have one token or several, so that a list spreads over several inputs.
ANSWERS = [(["tide", "the", "xq"], ["of", "and"]), (["and", "zz"], ["the"]), (["is", "a"], ["it"])]


def corrupted(text):
    first, second, third, *rest = text.split()
    return " ".join([first, third, second, *rest])


ROWS = [
    {"text": text, "corrupt": corrupted(text), "answer": ANSWERS[n % 3][0], "foil": ANSWERS[n % 3][1], "doc": doc}
    for n, (text, doc) in enumerate(zip(TEXTS, "aabcd", strict=True))
]


class PairedRuns:
    def __init__(self, warehouse, folder, rows=ROWS, **options):
        warehouse.ingest(folder, corpus=rows, run="clean", text_column="text", doc_column="doc", **PLAIN | options)
        warehouse.ingest(like="clean", corpus=rows, text_column="corrupt", run="corrupt")
        self.warehouse = warehouse
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        query = "SELECT token_ids FROM sequences WHERE run = ? ORDER BY seq"
        self.clean, self.corrupt = ([ids for (ids,) in tuples(warehouse, query, [run])] for run in ("clean", "corrupt"))
        query = "SELECT answer_options, foil_options FROM predictions WHERE run = 'clean' ORDER BY seq"
        self.options, self.seqs = tuples(warehouse, query), range(len(self.clean))

    def metric(self, name, seq, run):
        """`run(score, clean ids, corrupt ids)` runs the model in some way. `score` gives a result for some ids."""
        if name == "kl":
            own = self._next_token(self.clean[seq]).detach()
            return (own.exp() * (run(self._next_token, self.clean[seq], self.corrupt[seq]) - own)).sum()
        right, wrong = (
            torch.stack([self._logprob(seq, option, run) for option in side]).logsumexp(0) for side in self.options[seq]
        )
        return right - wrong if name == "margin" else right.exp() - wrong.exp()

    def each(self, name, run):
        return np.array([self.metric(name, seq, run).item() for seq in self.seqs])

    def ends(self, name):
        """The metric of each clean input, and of each corrupt one."""
        return self.each(name, lambda score, a, _: score(a)), self.each(name, lambda score, _, b: score(b))

    def _next_token(self, ids):
        return self.model(torch.tensor([ids])).logits[0, -1].log_softmax(0)

    def _logprob(self, seq, option, run):
        def score(ids):
            return hooks.logprob(self.model, ids[: len(self.clean[seq])], option)

        return run(score, *(ids[seq] + option[:-1] for ids in (self.clean, self.corrupt)))


def ratio(values, gaps, docs=(0, 0, 1, 2, 3)):
    """The ratio of two sums, and its standard error by document."""
    share = values.sum() / gaps.sum()
    residuals, sizes = np.bincount(docs, values - share * gaps), np.bincount(docs)
    return share, np.sqrt((residuals**2 / (1 - sizes / sizes.sum())).sum()) / abs(gaps.sum())
