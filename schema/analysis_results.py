"""The tables in which `analyze` and `prune` store what they find."""

from attnwh.schema.results import number, result
from attnwh.schema.table import DEPENDS_ON, HEAD, IDX, LAYER, SEQ, Column, Table

SEQUENCES = Column("sequences", "BIGINT", "How many sequences the figure rests on.")
STDERR = Column("stderr", "DOUBLE", "The standard error, clustered by document. NULL with fewer than two documents.")
DOCUMENTS = Column(
    "documents",
    "DOUBLE",
    "The effective number of documents. NULL, like the standard errors, where an earlier release had those wrong.",
)

HEAD_VARIABILITY = result(
    "head_variability",
    "How much a head's pattern depends on the input (Signorelli 2021, 3.5), from `analyze variability`. "
    "One row per run and head.",
    LAYER,
    HEAD,
    number("variability", "The sum over cells of abs(weight - that cell's mean over the sequences that have it)."),
    SEQUENCES,
    STDERR,
    number("uniform", "The same figure for a head that attends evenly to all it may see."),
    number("variability_norm", "The same with each sequence divided by 2n."),
    number("variability_norm_stderr", "Its standard error, clustered by document."),
    number("variability_norm_uniform", "Its value for a head that attends evenly."),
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
    Column("other_head", "INTEGER", "The other head."),
    number("jsd", "The Jensen-Shannon divergence between their rows, in bits: 0 if alike, 1 if disjoint."),
    number("jsd_stderr", "Its standard error, clustered by document."),
    number(
        "cosine", "The cosine between their flattened matrices. NULL if one is ever within its rounding error of 0."
    ),
    number("cosine_stderr", "Its standard error, clustered by document."),
    SEQUENCES,
    DOCUMENTS,
    version=2,
    needs=("shares", "all_weights", "all_rows", "precise_cosine", "current_errors"),
    command="analyze similarity",
)

HEAD_MAP = result(
    "head_map",
    "The heads in a plane, by metric MDS of their JSD, from `analyze similarity`. One row per run and head.",
    LAYER,
    HEAD,
    number("x", "The first coordinate."),
    number("y", "The second."),
    number("stress", "Kruskal's stress of the whole map: 0 if its distances are the divergences."),
    needs=("shares", "all_weights", "all_rows"),
)

LAYER_CLUSTERING = result(
    "layer_clustering",
    "How alike a layer's heads are, from `analyze similarity`. One row per run and layer.",
    LAYER,
    number("jsd", "The mean JSD between two heads of the layer."),
    number("clustering_index", "Its mean over the layers."),
    needs=("shares", "all_weights", "all_rows"),
)

HEAD_CHANGE = result(
    "head_change",
    "How a head differs from itself in another run (Signorelli 2021, 6.2), from `analyze change`. "
    "One row per run, base run and head.",
    Column("base_run", "VARCHAR", "The run compared with, such as the one before fine-tuning."),
    LAYER,
    HEAD,
    number("jsd", "The Jensen-Shannon divergence between the head's rows in the two runs, in bits."),
    STDERR,
    SEQUENCES,
    number("entropy_change", "The change in entropy from the base run, in per cent."),
    number(
        "variability_change", "The change in variability, in per cent. NULL if the base's is within its rounding error."
    ),
    DEPENDS_ON,
    DOCUMENTS,
    version=2,
    needs=("shares", "all_weights", "all_rows", "precise_variability", "current_errors"),
    command="analyze change",
)

PROBE = Column("probe", "VARCHAR", "The probe's name: see docs/analyses.md.")
TEST_RUN = Column("test_run", "VARCHAR", "The run whose sequences it was scored on.")

PARSE_PROBE = result(
    "parse_probe",
    "Parsing accuracy on held-out text (Signorelli 2021, 5.4; Zhang 2019, 3.2.2), from `analyze parse`. "
    "One row per run and probe.",
    PROBE,
    Column("layer", "INTEGER", "The layer, for a probe that reads one."),
    number("uas", "The share of words whose parent is predicted. Roots count, and punctuation does not."),
    number("uuas", "For a probe that gives an undirected tree, the share of arcs that it has."),
    STDERR,
    Column("n", "BIGINT", "How many words or arcs are scored."),
    number("baseline", "The same score for linking each word to the next."),
    TEST_RUN,
    DEPENDS_ON,
    DOCUMENTS,
    version=2,
    needs=("all_weights", "all_rows", "one_text", "current_errors"),
    command="analyze parse",
)

PARSE_WEIGHTS = result(
    "parse_weights",
    "What a parsing probe learnt of each head. One row per run, probe and head.",
    PROBE,
    LAYER,
    HEAD,
    number("to_parent", "The weight on attention from the word to its candidate parent."),
    number("from_parent", "The weight on attention the other way."),
    DEPENDS_ON,
    needs=("all_weights", "all_rows", "one_text"),
)

PARSE_PREDICTIONS = result(
    "parse_predictions",
    "A parsing probe's answers. One row per run, probe and scored word of the test sequences.",
    PROBE,
    TEST_RUN,
    SEQ,
    IDX,
    Column("predicted_word", "INTEGER", "The predicted parent's `word`; 0 for ROOT."),
    Column("correct", "BOOLEAN", "Whether that is `parent_word`."),
    DEPENDS_ON,
    needs=("all_weights", "all_rows", "one_text"),
)

ANAPHORS = result(
    "anaphors",
    "The mentions that have an antecedent in their sequence, from `analyze coref`. One row per run and mention.",
    SEQ,
    Column("idx", "INTEGER", "The mention's head word."),
    Column("mention_type", "VARCHAR", "pronoun, proper or nominal, by that word's part of speech."),
    Column("antecedents", "INTEGER[]", "The head words of the entity's earlier mentions."),
    Column("nearest", "INTEGER", "The head word of the nearest earlier mention of any entity."),
    Column("head_match", "INTEGER", "The nearest such word of the same form, ignoring case; else `nearest`."),
)

SALIENCY = result(
    "saliency",
    "How much the masked-language-model loss depends on unmasked tokens (Zhang 2019, 3.1.2), from `analyze saliency`. "
    "One row per run, layer and kind of token.",
    LAYER,
    Column("target", "VARCHAR", "sep, cls, period or comma, or other."),
    number("importance", "The mean norm of the loss's gradient at such a token's input to the layer."),
    STDERR,
    number("attention_importance", "The mean absolute gradient at a weight on such a token, as in Clark et al."),
    number("attention_importance_stderr", "Its standard error, clustered by document."),
    SEQUENCES,
    DOCUMENTS,
    version=2,
    needs=("current_errors",),
    command="analyze saliency",
)

HEAD_IMPORTANCE = result(
    "head_importance",
    "Michel et al.'s importance (Signorelli 2021, 7.2), from `attnwh prune`. One row per run and head.",
    LAYER,
    HEAD,
    number("importance", "The intact model's mean abs(dLoss/dGate), or of answers dMargin, L2-normalised by layer."),
    Column("rank", "INTEGER", "1 for the head that is removed last."),
    SEQUENCES,
)

PRUNING_CURVE = result(
    "pruning_curve",
    "Accuracy as heads are removed, on other sequences than ranked them, from `attnwh prune`. "
    "One row per run, ordering and step.",
    Column("ordering", "VARCHAR", "importance, or random (the mean of --repeats orders)."),
    Column("removed", "INTEGER", "How many heads are gone."),
    number("share", "Their share of all heads."),
    number("accuracy", "The task's accuracy."),
    STDERR,
    number("accuracy_change", "That minus the intact model's."),
    number("accuracy_change_stderr", "Its paired standard error, clustered by document."),
    number("loss", "The task's cross-entropy, in nats."),
    SEQUENCES,
    number("margin", "The mean of `predictions.margin`. NULL with neither labels nor answers."),
    number("margin_change", "That minus the intact model's."),
    number("margin_change_stderr", "Its paired standard error, clustered by document."),
    DOCUMENTS,
    version=3,
    needs=("current_errors",),
    command="prune",
)

DEPTH = Column("layer", "INTEGER", "The layer whose output is read; 0 is the embeddings.", True)

LAYER_POINTS = result(
    "layer_points",
    "A sequence's hidden states in a plane (Zhang 2019, 2.1), from `analyze layers`. "
    "One row per run, sequence, layer and word.",
    SEQ,
    DEPTH,
    IDX,
    number("x", "The first coordinate, by PCA, turned to follow the layer before."),
    number("y", "The second."),
    Column("cluster", "INTEGER", "Its K-means cluster in the plane, from 1."),
    Column("role", "VARCHAR", "answer, predicted answer, question, supporting fact or other: the first that applies."),
)

LAYER_SEQUENCES = result(
    "layer_sequences",
    "The rows under `layer_phases`, from `analyze layers`. One row per run, question and layer.",
    SEQ,
    DEPTH,
    number("to_facts", "The mean cosine between the question and each supporting fact, in centred states."),
    number("to_others", "The same for the other sentences."),
    number("answer_separation", "How far the answer's words are from the other words' centre, over how far those are."),
)

EDGE_PROBE = result(
    "edge_probe",
    "What a small MLP reads from span vectors (Zhang 2019, 2), from `analyze edge-probe`. "
    "One row per run, task and layer.",
    Column("task", "VARCHAR", "The task, or the names of your own spans."),
    DEPTH,
    number("macro_f1", "On the held-out examples, the mean F1 over their labels."),
    number("accuracy", "The share of them that are right."),
    number("control_f1", "macro_f1 for the same probe with all labels shuffled."),
    number("majority_f1", "macro_f1 for always giving the commonest training label."),
    Column("n", "BIGINT", "How many examples are held out."),
    Column("n_train", "BIGINT", "How many are trained on."),
    TEST_RUN,
    DEPENDS_ON,
)

ANALYSIS_RESULTS = tuple(value for value in list(globals().values()) if isinstance(value, Table))
