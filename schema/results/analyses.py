"""The tables in which `analyze` and `prune` store what they find."""

from attnwh.schema.results import number, result
from attnwh.schema.table import DEPENDS_ON, HEAD, IDX, LAYER, SEQ, Column, Table

SEQUENCES = Column("sequences", "BIGINT", "How many sequences the value is computed from.")
STDERR = Column("stderr", "DOUBLE", "The standard error, clustered by document. NULL with fewer than two documents.")
DOCUMENTS = Column(
    "documents",
    "DOUBLE",
    "The effective number of documents. This and the standard errors are NULL if an earlier release stored errors "
    "that cannot be corrected.",
)

HEAD_VARIABILITY = result(
    "head_variability",
    "How much a head's pattern depends on the input (Signorelli 2021, 3.5), from `analyze variability`. "
    "One row per run and head.",
    LAYER,
    HEAD,
    number(
        "variability",
        "The total distance of a sequence's weights from the head's mean matrix: abs(weight - mean), summed over "
        "pairs of positions. Each mean is over the sequences that have that pair.",
    ),
    SEQUENCES,
    STDERR,
    number("uniform", "The baseline: the value for a head that attends evenly to all it may see."),
    number(
        "variability_norm", "`variability` on a scale from 0 to 1: each sequence's sum is divided by twice its length."
    ),
    number("variability_norm_stderr", "The standard error of `variability_norm`, clustered by document."),
    number("variability_norm_uniform", "The baseline: `variability_norm` for a head that attends evenly."),
    DOCUMENTS,
    version=2,
    needs=("all_weights", "all_rows", "one_text", "current_errors"),
    command="analyze variability",
)

HEAD_SIMILARITY = result(
    "head_similarity",
    "How alike two heads are (Signorelli 2021, 6.1), from `analyze similarity`. "
    "One row per run and ordered pair of heads.",
    LAYER,
    HEAD,
    Column("other_layer", "INTEGER", "The other head's layer."),
    Column("other_head", "INTEGER", "The other head's number in its layer."),
    number(
        "jsd",
        "The Jensen-Shannon divergence between the two heads' attention from the same position, in bits: 0 if "
        "identical, 1 if disjoint.",
    ),
    number("jsd_stderr", "The standard error of `jsd`, clustered by document."),
    number(
        "cosine",
        "The cosine between the two heads' flattened matrices. NULL if, on any sequence, one of them is within "
        "rounding error of 0.",
    ),
    number("cosine_stderr", "The standard error of `cosine`, clustered by document."),
    SEQUENCES,
    DOCUMENTS,
    version=2,
    needs=("shares", "all_weights", "all_rows", "precise_cosine", "current_errors"),
    command="analyze similarity",
)

HEAD_MAP = result(
    "head_map",
    "A two-dimensional map in which similar heads lie close together (metric MDS of their Jensen-Shannon "
    "divergences), from `analyze similarity`. One row per run and head.",
    LAYER,
    HEAD,
    number("x", "The first coordinate."),
    number("y", "The second coordinate."),
    number("stress", "Kruskal's stress of the whole map: 0 if its distances equal the divergences."),
    needs=("shares", "all_weights", "all_rows"),
)

LAYER_CLUSTERING = result(
    "layer_clustering",
    "How alike a layer's heads are, from `analyze similarity`. One row per run and layer.",
    LAYER,
    number("jsd", "The mean Jensen-Shannon divergence between two heads of the layer."),
    number("clustering_index", "The mean of `jsd` over all layers."),
    needs=("shares", "all_weights", "all_rows"),
)

HEAD_CHANGE = result(
    "head_change",
    "How much a head's attention differs between two runs (Signorelli 2021, 6.2), from `analyze change`. One row per "
    "run, base run and head.",
    Column("base_run", "VARCHAR", "The run that this one is compared with, such as the one before fine-tuning."),
    LAYER,
    HEAD,
    number("jsd", "The Jensen-Shannon divergence between the head's attention in the two runs, in bits."),
    STDERR,
    SEQUENCES,
    number("entropy_change", "The change in entropy from the base run, in per cent."),
    number(
        "variability_change",
        "The change in variability from the base run, in per cent. NULL if the base run's is within rounding error of "
        "0.",
    ),
    DEPENDS_ON,
    DOCUMENTS,
    version=2,
    needs=("shares", "all_weights", "all_rows", "precise_variability", "current_errors"),
    command="analyze change",
)

HEAD_MATCHES = result(
    "head_matches",
    "Each head's ten nearest heads in a run of another model over the same words, from `analyze match`. One row per "
    "run, base run, head and rank.",
    Column("base_run", "VARCHAR", "The run in which the matches were looked for."),
    LAYER,
    HEAD,
    Column("other_layer", "INTEGER", "The layer of the base run's head."),
    Column("other_head", "INTEGER", "That head's number in its layer."),
    Column("rank", "INTEGER", "1 for the nearest head of the base run, 2 for the next, and so on."),
    number(
        "jsd",
        "The Jensen-Shannon divergence between the two heads' attention from the same word, in bits: 0 if identical, "
        "1 if disjoint. All special positions count as one.",
    ),
    STDERR,
    number("chance_jsd", "The baseline: the head's mean divergence from all the heads of the base run."),
    number(
        "sink_jsd",
        "The head's divergence from a pure sink, which attends only to special positions. Where `jsd` is not well "
        "below this, the match says little more than that both heads are sinks.",
    ),
    Column(
        "halves_agree",
        "BOOLEAN",
        "Whether each half of the documents, taken alone, gives this head this rank. NULL with one document.",
    ),
    number(
        "heldout_jsd",
        "The divergence from the head that one half of the documents gives this rank, measured on the other half. It "
        "is the mean of both ways round.",
    ),
    Column("mutual", "BOOLEAN", "Whether this run has no head that is nearer to the base run's head."),
    SEQUENCES,
    Column(
        "left_out",
        "INTEGER",
        "How many of the run's sequences are not compared, because the base run lacks them or because one model did "
        "not see a word that the other did.",
    ),
    DEPENDS_ON,
    Column("documents", "DOUBLE", "The effective number of documents."),
    needs=("text_alone", "shares", "all_weights", "all_rows", "word_level"),
    command="analyze match",
)

PROBE = Column("probe", "VARCHAR", "The probe's name: see docs/analyses.md.")
TEST_RUN = Column("test_run", "VARCHAR", "The run whose sequences the probe was scored on.")

PARSE_PROBE = result(
    "parse_probe",
    "Parsing accuracy on held-out text (Signorelli 2021, 5.4; Zhang 2019, 3.2.2), from `analyze parse`. "
    "One row per run and probe.",
    PROBE,
    Column("layer", "INTEGER", "The layer, for a probe that reads one."),
    number(
        "uas",
        "The unlabelled attachment score: the share of words whose parent is predicted correctly. Roots count, and "
        "punctuation does not.",
    ),
    number("uuas", "For a probe that predicts an undirected tree, the share of the gold arcs that it finds."),
    STDERR,
    Column("n", "BIGINT", "How many words or arcs are scored."),
    number("baseline", "The score that results from linking each word to the next."),
    TEST_RUN,
    DEPENDS_ON,
    DOCUMENTS,
    version=2,
    needs=("text_alone", "all_weights", "all_rows", "one_text", "current_errors"),
    command="analyze parse",
)

PARSE_WEIGHTS = result(
    "parse_weights",
    "The weights that a parsing probe learnt for each head, from `analyze parse`. One row per run, probe and head.",
    PROBE,
    LAYER,
    HEAD,
    number("to_parent", "The weight on attention from the word to its candidate parent."),
    number("from_parent", "The weight on attention from the candidate parent to the word."),
    DEPENDS_ON,
    needs=("text_alone", "all_weights", "all_rows", "one_text"),
)

PARSE_PREDICTIONS = result(
    "parse_predictions",
    "A parsing probe's predictions, from `analyze parse`. One row per run, probe and scored word of the test "
    "sequences.",
    PROBE,
    TEST_RUN,
    SEQ,
    IDX,
    Column("predicted_word", "INTEGER", "The `word` number of the predicted parent. 0 for the root."),
    Column("correct", "BOOLEAN", "Whether `predicted_word` equals `words.parent_word`."),
    DEPENDS_ON,
    needs=("text_alone", "all_weights", "all_rows", "one_text"),
)

ANAPHORS = result(
    "anaphors",
    "The mentions that have an antecedent in their sequence, from `analyze coref`. One row per run and mention.",
    SEQ,
    Column("idx", "INTEGER", "The position of the mention's head word."),
    Column("mention_type", "VARCHAR", "pronoun, proper or nominal, by that word's part of speech."),
    Column("antecedents", "INTEGER[]", "The positions of the head words of the entity's earlier mentions."),
    Column(
        "nearest",
        "INTEGER",
        "A baseline's guess: the position of the head word of the nearest earlier mention of any entity.",
    ),
    Column(
        "head_match",
        "INTEGER",
        "A baseline's guess: the position of the nearest earlier mention with the same head word, ignoring case. If "
        "there is none, `nearest`.",
    ),
)

SALIENCY = result(
    "saliency",
    "How much the masked-language-model loss depends on unmasked tokens (Zhang 2019, 3.1.2), from `analyze saliency`. "
    "One row per run, layer and kind of token.",
    LAYER,
    Column("target", "VARCHAR", "The kind of token: `sep`, `cls`, `period or comma`, or `other`."),
    number("importance", "The mean norm of the loss's gradient with respect to the layer's input at these tokens."),
    STDERR,
    number(
        "attention_importance",
        "The mean absolute gradient of the loss with respect to an attention weight on these tokens, as in Clark et "
        "al.",
    ),
    number("attention_importance_stderr", "The standard error of `attention_importance`, clustered by document."),
    SEQUENCES,
    DOCUMENTS,
    version=2,
    needs=("current_errors",),
    command="analyze saliency",
)

HEAD_IMPORTANCE = result(
    "head_importance",
    "How much the task depends on each head, by the measure of Michel et al. (Signorelli 2021, 7.2), from `attnwh "
    "prune`. One row per run and head.",
    LAYER,
    HEAD,
    number(
        "importance",
        "The mean absolute gradient of the loss with respect to a gate on the head, in the unpruned model, "
        "L2-normalised within each layer. With answers, the margin takes the place of the loss.",
    ),
    Column("rank", "INTEGER", "The head's rank by importance: 1 for the head that is removed last."),
    SEQUENCES,
)

PRUNING_CURVE = result(
    "pruning_curve",
    "Accuracy as heads are removed, from `attnwh prune`. It is measured on sequences that were not used to rank the "
    "heads. One row per run, ordering and step.",
    Column("ordering", "VARCHAR", "The order of removal: importance, or random (the mean of --repeats orders)."),
    Column("removed", "INTEGER", "How many heads are removed."),
    number("share", "The share of all heads that are removed."),
    number("accuracy", "The task's accuracy."),
    STDERR,
    number("accuracy_change", "`accuracy` minus that of the unpruned model."),
    number("accuracy_change_stderr", "The paired standard error of `accuracy_change`, clustered by document."),
    number("loss", "The task's cross-entropy, in nats."),
    SEQUENCES,
    number("margin", "The mean of `predictions.margin`. NULL if the run has neither labels nor answers."),
    number("margin_change", "`margin` minus that of the unpruned model."),
    number("margin_change_stderr", "The paired standard error of `margin_change`, clustered by document."),
    DOCUMENTS,
    version=3,
    needs=("current_errors",),
    command="prune",
)

DEPTH = Column("layer", "INTEGER", "The layer whose output is read. 0 is the embeddings.", True)

LAYER_POINTS = result(
    "layer_points",
    "A sequence's hidden states, projected to two dimensions (Zhang 2019, 2.1), from `analyze layers`. One row per "
    "run, sequence, layer and word.",
    SEQ,
    DEPTH,
    IDX,
    number("x", "The first coordinate, by PCA. Each layer is rotated to match the layer before."),
    number("y", "The second coordinate."),
    Column("cluster", "INTEGER", "The word's K-means cluster in these two dimensions, from 1."),
    Column(
        "role",
        "VARCHAR",
        "The first of these that applies to the word: answer, predicted answer, question, supporting fact, other.",
    ),
    needs=("text_alone",),
)

LAYER_SEQUENCES = result(
    "layer_sequences",
    "How each layer represents a question and its context, from `analyze layers`. `layer_phases` averages these. One "
    "row per run, question and layer.",
    SEQ,
    DEPTH,
    number(
        "to_facts", "The mean cosine between the question and each supporting fact, after centring the hidden states."
    ),
    number("to_others", "The mean cosine between the question and each other sentence."),
    number(
        "answer_separation",
        "The distance of the answer's words from the centre of the other words, divided by the other words' own "
        "distance from it.",
    ),
)

EDGE_PROBE = result(
    "edge_probe",
    "How well a small MLP predicts spans' labels from their hidden states (Zhang 2019, 2), from `analyze edge-probe`. "
    "One row per run, task and layer.",
    Column("task", "VARCHAR", "The task, or the names of your own spans."),
    DEPTH,
    number("macro_f1", "On the held-out examples, the mean F1 over their labels."),
    number("accuracy", "The share of held-out examples that are labelled correctly."),
    number("control_f1", "macro_f1 for the same probe with all labels shuffled."),
    number("majority_f1", "macro_f1 for always giving the commonest training label."),
    Column("n", "BIGINT", "How many examples are held out."),
    Column("n_train", "BIGINT", "How many examples the probe is trained on."),
    TEST_RUN,
    DEPENDS_ON,
    needs=("text_alone",),
)

ANALYSIS_RESULTS = tuple(value for value in list(globals().values()) if isinstance(value, Table))
