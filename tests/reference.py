"""The plain way: transformers, one sentence at a time, and loops. It shares no code with attnwh."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
import transformers
from scipy import special


@dataclass
class Sentence:
    """Lists by position, and a[layer, head, src, dst] with layers and heads from 0."""

    seq: int
    doc: str
    label: str
    forms: list
    specials: list
    upos: list
    deprels: list
    parents: list
    causal: bool
    a: np.ndarray
    even_by_layer: np.ndarray  # [layer, src, dst], for a head that is even over the tokens it may see
    last: int | None = None  # how many of the last rows are kept
    layer: int = 0  # whose window `sees` follows

    @property
    def rows(self):
        return list(range(self.n))[-(self.last or self.n) :]

    @property
    def n(self):
        return len(self.forms)

    @property
    def real(self):
        return [i for i in range(self.n) if self.specials[i] is None]

    def sees(self, i):
        return np.flatnonzero(self.a[self.layer, :, i].sum(0)).tolist()

    @property
    def uniform(self):
        seen = self.a[self.layer].sum(0) > 0
        return seen / seen.sum(1, keepdims=True)

    @property
    def even(self):
        return self.even_by_layer[self.layer]


def treebank(path):
    """(comments, word rows) for each sentence, with `doc` among the comments."""
    doc = None
    for block in path.read_text(encoding="utf-8").strip().split("\n\n"):
        lines = block.split("\n")
        comments = dict(line[2:].split(" = ", 1) for line in lines if line.startswith("#") and " = " in line)
        doc = comments.get("newdoc id", doc)
        yield comments | {"doc": doc}, [line.split("\t") for line in lines if line.split("\t")[0].isdigit()]


def load(name):
    config = transformers.AutoConfig.from_pretrained(name)
    auto = transformers.T5EncoderModel if config.model_type == "t5" else transformers.AutoModel
    model = auto.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(name)


def token_attention(model, ids, type_ids=None):
    types = {} if type_ids is None else {"token_type_ids": torch.tensor([type_ids])}
    with torch.no_grad():
        attentions = model(torch.tensor([ids], device=model.device), output_attentions=True, **types).attentions
    return torch.cat(attentions).double().cpu().numpy()


def pool(attention, shares, n, causal=False, first=False):
    """shares[token] maps each of the token's positions to its part of the token."""
    columns = np.zeros((*attention.shape[:3], n))
    for token, share in enumerate(shares):
        for j, part in share.items():
            columns[..., j] += part * attention[..., token]
    pooled = np.zeros((*attention.shape[:2], n, n))
    for i in range(n):
        own = [(token, share[i]) for token, share in enumerate(shares) if i in share][: 1 if first else None]
        pooled[:, :, i] = sum(part * columns[:, :, token] for token, part in own) / sum(part for _, part in own)
        if causal:
            pooled[:, :, i, i] += pooled[:, :, i, i + 1 :].sum(-1)
            pooled[:, :, i, i + 1 :] = 0
    return pooled


def sentences(name, path, feed="text", limit=None, first=False):
    """For BERT-like models and GPT-2-like ones, over a treebank whose words spell its text."""
    model, tokenizer = load(name)
    causal = tokenizer.cls_token is None
    found = []
    for seq, (comments, rows) in enumerate(list(treebank(path))[:limit]):
        forms, ids, shares = [row[1] for row in rows], [], []
        if feed == "words":
            for number, form in enumerate(forms, 1):
                pieces = tokenizer.encode(" " * (number > 1) + form, add_special_tokens=False)
                ids, shares = ids + pieces, shares + [{number: 1}] * len(pieces)
        else:
            text, owner = comments["text"], []
            for number, form in enumerate(forms, 1):
                owner += [None] * (text.index(form, len(owner)) - len(owner)) + [number] * len(form)
            encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
            ids = encoding["input_ids"]
            for start, end in encoding["offset_mapping"]:
                covered = [w for w in owner[start:end] if w] or [next(w for w in owner[start:] if w)]
                shares.append({w: covered.count(w) / len(covered) for w in covered})
        opening, closing = ([tokenizer.bos_token], []) if causal else ([tokenizer.cls_token], [tokenizer.sep_token])
        ids = [*tokenizer.convert_tokens_to_ids(opening), *ids, *tokenizer.convert_tokens_to_ids(closing)]
        shares = [{0: 1}, *shares, *[{len(forms) + 1: 1}] * len(closing)]
        forms, rest = [*opening, *forms, *closing], [None] * len(closing)
        tokens = token_attention(model, ids)
        seen = tokens.sum(1, keepdims=True) > 0
        found.append(
            Sentence(
                seq,
                comments["doc"],
                comments.get("label"),
                forms,
                ["bos" if causal else "cls", *[None] * len(rows), *["sep"] * len(closing)],
                [None, *(row[3] for row in rows), *rest],
                [None, *(row[7] for row in rows), *rest],
                [None, *(int(row[6]) or None for row in rows), *rest],
                causal,
                pool(tokens, shares, len(forms), causal, first),
                pool(seen / seen.sum(3, keepdims=True), shares, len(forms), causal, first)[:, 0],
            )
        )
    return found


def heads(corpus):
    """(layer, head, [(sentence, its matrix)]), with layers and heads from 1."""
    for layer, head in np.ndindex(corpus[0].a.shape[:2]):
        yield layer + 1, head + 1, [(replace(s, layer=layer), s.a[layer, head]) for s in corpus]


def entropy(row):
    return -sum(p * math.log2(p) for p in row if p > 0)


def mean(values):
    values = list(values)
    return sum(values) / len(values) if values else None


def predict(s, a, i, rule):
    if rule == "reverse":
        givers = (j for j in s.rows if j != i and s.specials[j] is None and i in s.sees(j))
        return max(givers, key=lambda j: a[j, i], default=None)
    candidates = [j for j in s.sees(i) if rule == "any" or (j != i and s.specials[j] is None)]
    return max(candidates, key=lambda j: a[i, j], default=None)


def offset(s, a, delta):
    return mean(a[i, i + delta] for i in s.rows if 0 <= i + delta < s.n)


def measures(s, a):
    rows, n = s.rows, len(s.rows)
    cells = [(i, j) for i in rows for j in range(s.n)]
    words = [i for i in s.real if i in rows]
    earlier = {i: found for i in words if (found := [j for j in s.real if j < i and s.forms[j] == s.forms[i]])}
    names = ["back_4", "back_3", "back_2", "previous", "self", "next", "ahead_2", "ahead_3", "ahead_4"]
    return {name: offset(s, a, delta) for delta, name in enumerate(names, -4)} | {
        "distance": sum(a[i, j] * (j - i) for i, j in cells) / n,
        "abs_distance": sum(a[i, j] * abs(j - i) for i, j in cells) / n,
        "entropy": mean(map(entropy, a[rows])),
        "entropy_norm": mean(map(entropy, a[rows])) / mean(map(entropy, s.uniform[rows])),
        "cls_entropy": mean(entropy(a[i]) for i in rows if s.specials[i] == "cls"),
        "sink": 1 - sum(a[i, j] for i, j in cells if not (s.specials[j] or (s.causal and j == 0))) / n,
        "first_position": mean(a[rows, 0]),
        "duplicate": mean(sum(a[i, j] for j in earlier[i]) for i in earlier),
        "induction": mean(sum(a[i, j + 1] for j in earlier[i]) for i in earlier),
    }


def clustered(observations):
    """The mean of (doc, value) pairs and its standard error, as METRICS defines it."""
    by_doc = defaultdict(list)
    for doc, value in observations:
        by_doc[doc].append(value)
    m, d = sum(map(len, by_doc.values())), len(by_doc)
    ratio = sum(map(sum, by_doc.values())) / m
    if d == 1:
        return ratio, None
    squares = sum((sum(values) - ratio * len(values)) ** 2 / (1 - len(values) / m) for values in by_doc.values())
    return ratio, math.sqrt(squares) / m


def interval(observations, share):
    """The 95% interval of the mean of (doc, value) pairs: Student's, or for a `share` Wilson's as textbooks give it."""
    observations = list(observations)
    ratio, stderr = clustered(observations)
    if stderr is None:
        return None, None
    sizes = Counter(doc for doc, _ in observations).values()
    documents = 1 / sum((size / len(observations)) ** 2 for size in sizes)
    t = special.stdtrit(max(documents - 1, 1), 0.975)
    if not share:
        return ratio - t * stderr, ratio + t * stderr
    n = ratio * (1 - ratio) / stderr**2 if stderr > 1e-7 * ratio else documents
    centre, half = ratio + t**2 / (2 * n), t * math.sqrt(ratio * (1 - ratio) / n + t**2 / (4 * n**2))
    return (centre - half) / (1 + t**2 / n), (centre + half) / (1 + t**2 / n)


def with_interval(observations):
    """The mean of (doc, share) pairs, its standard error and the two ends of its interval."""
    observations = list(observations)
    return *clustered(observations), *interval(observations, share=True)


def averaged_with_interval(matrices, formula, share=False):
    """`averaged`, and then the two ends of the interval."""
    values = [(s.doc, value) for s, a in matrices if (value := formula(s, a)) is not None]
    return *averaged(matrices, formula, share), *(interval(values, share=True) if values else (None, None))


def averaged(matrices, formula, share=False):
    """(mean, sequences, stderr, uniform) over the sentences for which `formula(s, a)` is not None.

    The baseline of a `share` that some words receive is even over tokens, and any other over positions.
    """
    values = [(s, value) for s, a in matrices if (value := formula(s, a)) is not None]
    if not values:
        return None, 0, None, None
    average, stderr = clustered((s.doc, value) for s, value in values)
    return average, len(values), stderr, mean(formula(s, s.even if share else s.uniform) for s, _ in values)
