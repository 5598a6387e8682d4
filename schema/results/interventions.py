"""The tables of ablation, patching, direct effects and circuits."""

from attnwh.schema.results import number, result
from attnwh.schema.table import DEPENDS_ON, HEAD, LAYER, SEQ, Column, Table

METRIC = Column("metric", "VARCHAR", "What was measured: margin, probability or kl.")

ABLATION_SEQUENCES = result(
    "ablation_sequences",
    "The effect of removing heads on each sequence, from `attnwh ablate`. `ablations` averages these. One row per "
    "run, removal and sequence.",
    Column("removed", "VARCHAR", "The removed heads, written as for --heads."),
    Column(
        "method",
        "VARCHAR",
        "What replaced the heads' output: zero, mean, position-mean or resample. With --block, block.",
    ),
    Column(
        "layer",
        "INTEGER",
        "The removed head's layer, when each head is removed in turn. NULL for a set of heads.",
    ),
    Column("head", "INTEGER", "The head's number in its layer, or NULL like `layer`."),
    SEQ,
    number(
        "intact_accuracy",
        "The accuracy with all heads: 1 or 0 for a label or an answer, and otherwise the share of tokens predicted "
        "correctly.",
    ),
    number("accuracy_change", "The accuracy without the heads, minus `intact_accuracy`."),
    number("intact_loss", "The cross-entropy with all heads, in nats."),
    number("loss_change", "The loss without the heads, minus `intact_loss`."),
    number("intact_margin", "`predictions.margin` with all heads. NULL if the run has neither labels nor answers."),
    number("margin_change", "The margin without the heads, minus `intact_margin`."),
    METRIC,
    Column("corrupt_run", "VARCHAR", "The run that the replacements came from, if any."),
    Column("kept", "VARCHAR", "The heads that --keep named, if any."),
    Column("block", "VARCHAR", "The spans between which --block changed the heads' attention, as SRC:DST."),
    number("scale", "The factor by which --block multiplied that attention."),
    number("intact_metric", "The metric with all heads. With kl, the accuracy, loss and margin are NULL."),
    number("metric_change", "The metric without the heads, minus `intact_metric`."),
    number("corrupt_metric", "The metric on the corrupt input, with all heads. NULL without a corrupt run."),
    DEPENDS_ON,
    version=3,
)

CORRUPT_RUN = Column("corrupt_run", "VARCHAR", "The run that has the corrupt inputs.")
PATCHED_SPAN = Column("span", "VARCHAR", "The span that --at named. NULL if every position was patched.")
PATCH = "run, corrupt_run, part, method, direction, span, metric, patched, layer"

PATCHING_SEQUENCES = result(
    "patching_sequences",
    "The effect of a patch on each pair of sequences, from `attnwh patch`. `patchings` averages these. One row per "
    "run, patch and pair of sequences.",
    CORRUPT_RUN,
    Column("part", "VARCHAR", "What was patched: output, query, key, value or pattern."),
    Column("method", "VARCHAR", "How the effect was computed: exact, or estimated from the gradient."),
    Column(
        "direction",
        "VARCHAR",
        "`restore` puts the clean activations into the corrupt input, and `break` does the reverse.",
    ),
    PATCHED_SPAN,
    Column("patched", "VARCHAR", "The patched heads and MLPs, written as for --heads."),
    Column("layer", "INTEGER", "The layer of the patched head or MLP. NULL for those patched --together."),
    Column("head", "INTEGER", "The head's number in its layer, or NULL for an MLP and like `layer`."),
    SEQ,
    number("clean_margin", "The margin on the clean input. The three margins are NULL with another metric."),
    number("corrupt_margin", "The margin of the same answer and foil on the corrupt input."),
    number("margin_change", "The patched input's margin with the patch, minus its margin without it."),
    Column(
        "asked",
        "INTEGER",
        "How many pairs the command was given. If a patch was stored twice, the one that covers more pairs is shown.",
    ),
    Column("left_out", "INTEGER", "How many of those pairs did not line up. `unpatched` lists them."),
    Column(
        "started",
        "BIGINT",
        "When the command began, in nanoseconds from 1970. If a patch was stored twice for as many pairs, the later "
        "one is shown.",
    ),
    DEPENDS_ON,
    METRIC,
    number("clean_metric", "The metric on the clean input."),
    number("corrupt_metric", "The metric of the same answer and foil on the corrupt input."),
    number("metric_change", "The patched input's metric with the patch, minus its metric without it."),
    version=2,
    shown=f"rank() OVER (PARTITION BY {PATCH} ORDER BY asked - left_out DESC, asked DESC, started DESC) = 1",
)

UNPATCHED = result(
    "unpatched",
    "The pairs that `patch`, `circuit` or `ablate` left out because they do not line up, or lack a span. One row per "
    "run, corrupt run, span and pair.",
    Column("corrupt_run", "VARCHAR", "The run that has the corrupt inputs. NULL for `ablate --block`."),
    Column("span", "VARCHAR", "The span that --at named, or the two of --block. NULL if there was none."),
    SEQ,
    Column("reason", "VARCHAR", "Why the pair was left out."),
    DEPENDS_ON,
    shown="row_number() OVER (PARTITION BY run, corrupt_run, span, seq) = 1",
)

LOGIT_DIFFERENCE = number(
    "logit_difference",
    "The logit of the answer's first token minus that of the foil's first token, before any soft cap. A list has the "
    "mean logit of its options' first tokens.",
)

DIRECT_SEQUENCES = result(
    "direct_sequences",
    "Each head's direct effect on each sequence, from `analyze direct`. `head_direct_effect` averages these. One row "
    "per run, head and sequence.",
    LAYER,
    HEAD,
    SEQ,
    number(
        "effect", "The head's direct contribution to `logit_difference`, not counting its effect through later layers."
    ),
    LOGIT_DIFFERENCE,
)

DIRECT_OTHER_SEQUENCES = result(
    "direct_other_sequences",
    "Like `direct_sequences`, for the components that are not heads. One row per run, component and sequence.",
    Column("component", "VARCHAR", "The component: embed, bias, or one such as `mlp 9` or `mixer 2`."),
    Column("layer", "INTEGER", "The component's layer. NULL for embed and bias."),
    SEQ,
    number("effect", "The component's direct contribution to `logit_difference`."),
    LOGIT_DIFFERENCE,
)

HEAD_WRITES = result(
    "head_writes",
    "The tokens whose logits each head raises or lowers most at the scored position, from `analyze direct`. One row "
    "per run, head, direction and token.",
    LAYER,
    HEAD,
    Column("direction", "VARCHAR", "Whether the head `raises` the token's logit or `lowers` it."),
    Column("rank", "INTEGER", "The token's place in that direction, from 1 for the strongest."),
    Column("token", "VARCHAR", "The token, as text."),
    Column("token_id", "INTEGER", "The token's id."),
    number("logit", "What the head adds directly to the token's logit on average, less the mean over the vocabulary."),
    Column("sequences", "INTEGER", "How many sequences the mean is taken over."),
)

CIRCUIT = (
    CORRUPT_RUN,
    METRIC,
    Column("steps", "INTEGER", "At how many inputs the slopes were taken. With 0, at the clean input."),
)
CIRCUIT_SAMPLE = (
    Column("sequences", "INTEGER", "How many pairs of sequences were measured."),
    number("documents", "The effective number of documents that those pairs are in."),
    number("clean_metric", "The mean metric on the clean inputs."),
    number("corrupt_metric", "The mean metric on the corrupt inputs."),
    Column(
        "meaningful", "BOOLEAN", "Whether those two differ enough, as in `patchings`. If not, the shares are noise."
    ),
    DEPENDS_ON,
)

CONNECTIONS = result(
    "connections",
    "How much of the answer passes from one component straight into another, from `attnwh circuit`. It is a share of "
    "the difference between the clean and the corrupt metric. One row per run, corrupt run, metric and connection.",
    *CIRCUIT,
    Column("sender", "VARCHAR", "The component that writes: embed, a head such as 9-7, or an MLP such as `mlp 9`."),
    Column("receiver", "VARCHAR", "The component that reads: a head, an MLP, or logits."),
    Column("input", "VARCHAR", "Which input of the receiver it is: query, key, value, mlp, mixer or logits."),
    Column("sender_layer", "INTEGER", "The sender's layer. NULL for embed."),
    Column("sender_head", "INTEGER", "The sender's number in its layer, if it is a head."),
    Column("layer", "INTEGER", "The receiver's layer. NULL for logits."),
    Column("head", "INTEGER", "The receiver's number in its layer, if it is a head."),
    Column("rank", "INTEGER", "The connection's place by the size of its estimate, from 1 for the largest."),
    number(
        "estimate",
        "An estimate of `effect` from gradients. It can be far off, and its interval covers only the choice of pairs.",
    ),
    number("stderr", "The standard error of `estimate`, clustered by document."),
    Column("confirmed", "BOOLEAN", "Whether the exact `effect` was measured."),
    number(
        "effect",
        "The share that is lost if this input gets the sender's output from the corrupt input. NULL unless confirmed.",
    ),
    number("effect_stderr", "The standard error of `effect`, clustered by document."),
    *CIRCUIT_SAMPLE,
)

CIRCUIT_CURVE = result(
    "circuit_curve",
    "Whether the strongest connections are enough, from `attnwh circuit`. They are chosen on the odd documents and "
    "scored on the even, and the reverse. One row per run, corrupt run, metric and size.",
    *CIRCUIT,
    Column("size", "INTEGER", "How many connections are kept: those with the largest estimates, of either sign."),
    number("share", "`size` as a share of the rows in `connections`."),
    Column("intact", "INTEGER", "How many more connections --senders and --receivers left intact at every size."),
    number(
        "faithfulness",
        "How much of the difference between the clean and the corrupt metric remains when every other connection "
        "carries its sender's corrupt output: 0 for none and 1 for all. It is measured exactly.",
    ),
    number("stderr", "The standard error of `faithfulness`, clustered by document."),
    number("random", "The faithfulness of as many connections, chosen at random."),
    number("random_stderr", "The standard error of `random`, clustered by document."),
    number(
        "distance",
        "The circuit distance of the whole curve: the area between it and 1, over the shares. "
        "NULL with --sizes, or if any connections were left intact.",
    ),
    *CIRCUIT_SAMPLE,
)

INTERVENTION_RESULTS = tuple(value for value in list(globals().values()) if isinstance(value, Table))
