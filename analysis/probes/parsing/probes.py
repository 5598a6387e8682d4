"""The parsing probes and their training.

Every probe but `Structural` gives each word a score for each candidate parent, as [sentence, word, candidate].
Candidate 0 is ROOT, and the sentence's words follow.
"""

import numpy as np
import torch
from scipy.sparse import csgraph
from torch import Tensor, nn

from attnwh.analysis.probes.parsing.sentences import UNKNOWN, Group
from attnwh.support import progress

STEPS, DECAY = 100, 1e-6  # for L-BFGS
EPOCHS, BATCH_WORDS = 6, 256  # for Adam
HIDDEN, RANK = 128, 64


class Probe(nn.Module):
    def scores(self, group: Group) -> Tensor:
        """Each word's score for each candidate parent. A word is never its own parent."""
        scores: Tensor = self(group)
        return scores.masked_fill(torch.eye(scores.shape[2], dtype=torch.bool)[1:], -torch.inf)

    def loss(self, group: Group) -> Tensor:
        return nn.functional.cross_entropy(self.scores(group).flatten(0, 1), group.gold.flatten(), reduction="sum")


class Attention(Probe):
    """A linear probe with two weights for each head, one for each direction of attention.

    With a[j, i] the vector of all heads' attention from j to i, p(parent = i | word j) is the softmax over i of
    w . a[j, i] + u . a[i, j].
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(2, heads))

    def forward(self, group: Group) -> Tensor:
        attention = group.features["attention"]
        to_parent, from_parent = (self.weights @ attention.flatten(0, 2).T).view(2, *attention.shape[:3])
        return torch.add(to_parent, from_parent.transpose(1, 2))[:, 1:]


class AttentionAndWords(Probe):
    """The attention probe, with each head's weight also depending linearly on the embeddings of the two words."""

    def __init__(self, start: Attention, width: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(start.weights.detach().clone())
        self.by_word = nn.Parameter(torch.zeros(width, 4, start.weights.shape[1]))

    def forward(self, group: Group) -> Tensor:
        attention = group.features["attention"]
        as_child, as_child_back, as_parent, as_parent_back = torch.einsum(
            "bnd,dgk->gbnk", group.features["words"], self.by_word
        )
        to_parent = (attention * ((as_child + self.weights[0])[:, :, None] + as_parent[:, None])).sum(-1)
        from_parent = (attention * (as_parent_back[:, :, None] + (as_child_back + self.weights[1])[:, None])).sum(-1)
        return torch.add(to_parent, from_parent.transpose(1, 2))[:, 1:]


class DistanceAndWords(Probe):
    """A baseline without attention: one hidden layer over the two embeddings and the offset between the words."""

    MAX_OFFSET = 10  # larger offsets are treated as this one

    def __init__(self, width: int) -> None:
        super().__init__()
        self.child, self.parent, self.out = nn.Linear(width, HIDDEN), nn.Linear(width, HIDDEN), nn.Linear(HIDDEN, 1)
        self.offsets = nn.Embedding(2 * self.MAX_OFFSET + 2, HIDDEN)
        nn.init.normal_(self.offsets.weight, std=0.3)

    def forward(self, group: Group) -> Tensor:
        words = group.features["words"]
        places = torch.arange(words.shape[1])
        offset = (places - places[1:, None]).clamp(-self.MAX_OFFSET, self.MAX_OFFSET) + self.MAX_OFFSET + 1
        offset[:, 0] = 0  # ROOT
        hidden = self.child(words[:, 1:, None]) + self.parent(words[:, None]) + self.offsets(offset)
        scores: Tensor = self.out(hidden.relu())[..., 0]
        return scores


class Structural(Probe):
    """Hewitt and Manning's probe: a linear map after which squared distances between states match tree distances."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, RANK, bias=False)

    def forward(self, group: Group) -> Tensor:
        """The squared distances, as [sentence, word, word]."""
        points: Tensor = self.project(group.features["states"])
        return (points[:, :, None] - points[:, None]).square().sum(-1)

    def loss(self, group: Group) -> Tensor:
        gold = group.features["distances"]
        errors: Tensor = (self(group) - gold.nan_to_num(posinf=0)).abs() * gold.isfinite()
        return errors.sum() / gold.shape[1]


def tree_distances(gold: list[int]) -> np.ndarray:
    """The number of arcs between every two words. It is infinite if the sequence's edge has cut the path."""
    arcs = np.zeros((len(gold), len(gold)))
    for word, parent in enumerate(gold):
        if parent > 0:
            arcs[word, parent - 1] = 1
    return np.asarray(csgraph.shortest_path(arcs, directed=False, unweighted=True))


def fit_exactly(probe: Probe, groups: list[Group]) -> None:
    """Train with L-BFGS on all the data at once. This suits the `Attention` probe, whose loss is convex and cheap."""
    words = sum(int((group.gold != UNKNOWN).sum()) for group in groups)
    optimiser = torch.optim.LBFGS(
        probe.parameters(), max_iter=STEPS, line_search_fn="strong_wolfe", tolerance_change=1e-6
    )
    with progress("Training attention", None, "pass") as bar:

        def evaluate() -> Tensor:
            optimiser.zero_grad()
            total = torch.zeros(())
            for group in groups:
                loss = probe.loss(group) / words
                loss.backward()
                total += loss.detach()
            penalty = DECAY * torch.cat([parameter.flatten() for parameter in probe.parameters()]).square().sum()
            penalty.backward()
            bar.update()
            return total + penalty.detach()

        optimiser.step(evaluate)


def fit_by_batches(probe: Probe, groups: list[Group], name: str, rate: float, seed: int) -> None:
    """Train with Adam on small batches, with a learning rate that falls linearly from `rate` to 0."""
    batches = in_batches(groups)
    optimiser = torch.optim.AdamW(probe.parameters(), rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, EPOCHS * len(batches))
    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(len(batches)) for _ in range(EPOCHS)])
    for at in progress(f"Training {name}", len(order), "batch", iterable=order):
        optimiser.zero_grad()
        (probe.loss(batches[at]) / BATCH_WORDS).backward()
        optimiser.step()
        schedule.step()


def in_batches(groups: list[Group]) -> list[Group]:
    """Split the groups into batches of about BATCH_WORDS words."""
    batches = []
    for group in groups:
        step = max(1, BATCH_WORDS // group.gold.shape[1])
        batches += [group[start : start + step] for start in range(0, len(group.sentences), step)]
    return batches
