"""The tables that an ingest writes."""

from attnwh.schema.analysis_results import ANALYSIS_RESULTS
from attnwh.schema.results import KEPT_TABLES, KEPT_VIEWS, RESULTS
from attnwh.schema.table import HEAD, IDX, LAYER, SEQ, Column, Table

STOCK_CODE = "transformers"  # the value of `runs.code` if transformers' own classes ran the model
SOURCE_ID = Column("source_id", "VARCHAR", "The input's own id, if it has one.")
WINDOW = Column(
    "window_tokens",
    "INTEGER",
    "The layer's sliding window: a token sees only those fewer than this many tokens away. NULL if it has none.",
)

RUNS = Table(
    "runs",
    "One model over one corpus with one set of settings. One row per run.",
    (
        Column("run_id", "VARCHAR", "New each time the run is written."),
        Column("model", "VARCHAR", "The hub name or folder of the checkpoint."),
        Column("revision", "VARCHAR", "The checkpoint's commit on the hub; NULL for a folder."),
        Column("model_hash", "VARCHAR", "A digest of the weights, the vocabulary and a classifier's labels."),
        Column("corpus", "VARCHAR", "Where the text came from, as it was given to --corpus."),
        Column("corpus_hash", "VARCHAR", "A digest of the sequences and their annotations."),
        Column("kind", "VARCHAR", "Which attention is stored: raw, effective, norm or rollout."),
        Column("level", "VARCHAR", "What a position is: a word or a token."),
        Column("stored", "VARCHAR", "How much of `attention` is stored: all, sparse or none."),
        Column("causal", "BOOLEAN", "Whether a position sees only itself and earlier positions."),
        Column("layers", "INTEGER", "The model's layers, with attention or without."),
        Column("heads", "INTEGER", "The model's heads per layer."),
        Column("kv_heads", "INTEGER", "Heads per layer that have keys and values of their own."),
        Column("sequences", "INTEGER", "How many sequences are stored."),
        Column("skipped", "INTEGER", "How many inputs were left out."),
        Column("sampled_from", "BIGINT", "With --sample, how many sequences it was drawn from."),
        Column("annotator", "VARCHAR", "Where words and annotations came from: corpus, stanza or none."),
        Column("settings", "JSON", "Every option that shaped the rows."),
        Column("versions", "JSON", "The versions of attnwh and of the libraries that ran the model."),
        Column("format", "INTEGER", "The storage format's version."),
        Column("created", "VARCHAR", "When the run was published (ISO 8601, UTC)."),
        Column(
            "config_hash",
            "VARCHAR",
            "A digest of the configuration, the tokenizer's settings and the chat template. NULL from release 1.0.",
        ),
        Column(
            "sources",
            "VARCHAR",
            "Which rows are kept: all, or such as `span answer, last 32`.",
        ),
        Column(
            "source_hash",
            "VARCHAR",
            "A digest of how the corpus begins, whatever its name and whichever sequences were chosen.",
        ),
        Column(
            "command",
            "VARCHAR",
            "The shell command that repeats the run, with the corpus's path as it was given. "
            "NULL if the model or corpus was in memory, and from release 1.0.",
        ),
        Column(
            "ingests",
            "JSON",
            "For the first ingest and each --append: its options and working folder, and its corpus's size and digest.",
        ),
        Column("measures", "VARCHAR[]", "The names that it has in `own_measures`."),
        Column(
            "stack",
            "VARCHAR",
            "Which attention of an encoder-decoder is stored: encoder, decoder or cross. Of any other model, encoder.",
        ),
        Column(
            "buffer_hash",
            "VARCHAR",
            "A digest of the tensors that are saved beside the weights, such as a router's bias. NULL before format 7.",
        ),
        Column(
            "code",
            "VARCHAR",
            "Whose code ran the model: `transformers`, or the checkpoint's own classes with a digest of their files. "
            "NULL before format 7.",
        ),
        Column("model_type", "VARCHAR", "The model's family, as its configuration names it. NULL before format 7."),
        Column(
            "earlier_ids",
            "VARCHAR[]",
            "The `run_id` that it had before each --append. Results may still rest on those. Empty before format 7.",
        ),
        Column("earlier_inputs", "INTEGER[]", "How many inputs it had under each of those."),
    ),
    version=6,
)

SEQUENCES = Table(
    "sequences",
    "The inputs that the model read. One row per run and stored sequence.",
    (
        SEQ,
        SOURCE_ID,
        Column("doc", "VARCHAR", "The source document. A sequence without one is its own."),
        Column("text", "VARCHAR", "The text, which `words.char_start` and `char_end` count into."),
        Column("label", "VARCHAR", "The input's label, if any."),
        Column("meta", "JSON", "Every other input field or CoNLL-U comment."),
        Column("length", "INTEGER", "The size of the word-level matrix, special tokens included."),
        Column("truncated", "BOOLEAN", "Whether the model saw only part of the text."),
        Column("segment_starts", "INTEGER[]", "Where each segment starts in `text`."),
        Column("segment_ends", "INTEGER[]", "Where each ends, exclusive."),
        Column(
            "token_ids", "INTEGER[]", "The model's exact input: with two stacks, the source's and then the target's."
        ),
        Column("label_name", "VARCHAR", "What the corpus calls a label that is a number, if it says."),
        Column("doc_number", "INTEGER", "The stored part of `documents.number`. NULL from release 1.0."),
    ),
    version=2,
)

ALIGNMENTS = Table(
    "alignments",
    "How tokens map to positions: three parallel lists hold the cells of M[token, position] that are not 0. "
    "One row per run and sequence.",
    (
        SEQ,
        Column("type_ids", "INTEGER[]", "Each token's segment embedding."),
        Column("token", "INTEGER[]", "The cell's token, as a place in `sequences.token_ids`, from 0."),
        Column("position", "INTEGER[]", "The cell's idx."),
        Column("overlap", "INTEGER[]", "The cell's size. A token's cells are scaled to sum to 1."),
        Column(
            "source_tokens",
            "INTEGER",
            "In a decoder or cross run, how many of the tokens go to the encoder. Otherwise 0.",
        ),
        Column("end_id", "INTEGER", "The token that ends a target, which the decoder predicts and never reads."),
        Column(
            "token_starts",
            "INTEGER[]",
            "Where each token starts in `sequences.text`, without a space before its word. NULL before format 7.",
        ),
        Column("token_ends", "INTEGER[]", "Where each ends, exclusive. Both are 0 if it is not in the text."),
    ),
    version=3,
)

SKIPPED = Table(
    "skipped",
    "The inputs that were left out. One row per run and input.",
    (
        SEQ,
        SOURCE_ID,
        Column("reason", "VARCHAR", "Why it was left out."),
        Column("doc", "VARCHAR", "Its source document. NULL from release 1.0."),
        Column("doc_number", "INTEGER", "That document's place in the corpus, from 1."),
    ),
    version=2,
)

WORDS = Table(
    "words",
    "The words and special tokens with their annotations. One row per run, sequence and word or special token.",
    (
        SEQ,
        Column(
            "idx",
            "INTEGER",
            f"{IDX.description} NULL for a word that has no token, and for the source in a decoder run.",
        ),
        Column("word", "INTEGER", "The real word's number in its sequence, from 1; the same for every model."),
        Column("form", "VARCHAR", "The word as written, or the special token."),
        Column("special", "VARCHAR", "cls, sep, bos, eos or another special token's name; NULL for a word."),
        Column("char_start", "INTEGER", "Where the word starts in `sequences.text`, from 0."),
        Column("char_end", "INTEGER", "Where it ends, exclusive."),
        Column("segment", "INTEGER", "Which part of a pair or chat it is in, from 0."),
        Column("sentence", "INTEGER", "Which sentence of the sequence it is in, from 0."),
        Column("lemma", "VARCHAR", "The lemma."),
        Column("upos", "VARCHAR", "The universal part of speech."),
        Column("xpos", "VARCHAR", "The treebank's own part of speech."),
        Column("feats", "VARCHAR", "Morphological features, as in CoNLL-U."),
        Column("deprel", "VARCHAR", "The dependency relation to the parent."),
        Column("parent", "INTEGER", "The syntactic parent's idx; NULL for a root."),
        Column("parent_word", "INTEGER", "The parent's `word`; 0 for a root."),
        Column("misc", "VARCHAR", "CoNLL-U's MISC field."),
        Column("tokens", "INTEGER", "How many of the model's tokens the word has."),
        Column("role", "VARCHAR", "In a chat, who speaks: system, user, assistant. NULL for the template's tokens."),
        Column("turn", "INTEGER", "In a chat, the message's number, from 0."),
        Column("generated", "BOOLEAN", "Whether --generate added it."),
        Column(
            "surprisal",
            "FLOAT",
            "In a causal language model or a target, -log2 of its probability given what precedes it. "
            "NULL if its row is not kept.",
        ),
    ),
)

HEADS = Table(
    "heads",
    "The heads that were ingested: the dimension that BI tools join on. One row per run and head.",
    (
        LAYER,
        HEAD,
        Column("name", "VARCHAR", "Layer and head as the papers write them: 8-10."),
        Column(
            "code",
            "VARCHAR",
            "The same head as circuit papers write it, from 0: L7H9. NULL for rollout, which merges the heads.",
        ),
        Column(
            "kv_head",
            "INTEGER",
            "Which of its layer's `runs.kv_heads` gives it keys and values, from 1. NULL for rollout.",
        ),
        WINDOW,
        Column(
            "chunked",
            "BOOLEAN",
            "Whether the window does not slide: a token sees its own run of `window_tokens` tokens.",
        ),
    ),
    version=4,
)

ATTENTION = Table(
    "attention",
    "The weights. One row per run, head, sequence, and pair of positions that a causal mask allows. "
    "What a window hides is 0. In a cross run, `src` is in the target and `dst` in the source.",
    (
        HEAD,
        SEQ,
        Column("src", "INTEGER", "The idx that attends.", True),
        Column("dst", "INTEGER", "The idx that is attended to.", True),
        Column("weight", "FLOAT", "The share of src's attention that goes to dst.", True),
    ),
    layered=True,
    needs=("stored_weights", "small_weights"),
)

FOCUS = Table(
    "focus",
    "What a head does at one position, from the unrounded weights. One row per run, head, sequence and idx. "
    "What describes a row is NULL where the run did not keep that row, and a column is over the rows that it kept.",
    (
        HEAD,
        SEQ,
        IDX,
        Column("entropy", "FLOAT", "The entropy of the position's row, in bits."),
        Column("distance", "FLOAT", "The row's mean signed distance, dst - src."),
        Column("received", "FLOAT", "The sum of the position's column. NULL for the target in a cross run."),
        Column("parent_weight", "FLOAT", "The weight on the word's syntactic parent."),
        Column("top_any", "INTEGER", "The most attended idx. Ties go to the lowest."),
        Column("top_word", "INTEGER", "The most attended idx among the other real words."),
        Column("top_giver", "INTEGER", "The other real word that attends to this position most."),
        Column("absorbed", "FLOAT", "What a learned sink takes of the row, which sums to 1 less this."),
        Column("top_weight", "FLOAT", "The weight on `top_any`. NULL from release 1.0."),
    ),
    version=3,
    layered=True,
)

MEASURES = (
    *(Column(f"back_{n}", "FLOAT", f"Mean weight on the position {n} before.") for n in (4, 3, 2)),
    Column("previous", "FLOAT", "Mean weight on the previous position."),
    Column("self", "FLOAT", "Mean weight on the position itself."),
    Column("next", "FLOAT", "Mean weight on the next position."),
    *(Column(f"ahead_{n}", "FLOAT", f"Mean weight on the position {n} after.") for n in (2, 3, 4)),
    Column("distance", "FLOAT", "Mean signed distance attended over, dst - src."),
    Column("abs_distance", "FLOAT", "Mean absolute distance attended over."),
    Column("entropy", "FLOAT", "Mean entropy of the rows, in bits."),
    Column("entropy_norm", "FLOAT", "Entropy over that of uniform attention."),
    Column("cls_entropy", "FLOAT", "The entropy of the cls token's row, in bits."),
    Column(
        "sink", "FLOAT", "Mean weight on the special tokens and, in a causal model, position 0, with `focus.absorbed`."
    ),
    Column("first_position", "FLOAT", "Mean weight on position 0 alone."),
    Column("duplicate", "FLOAT", "From a repeated word, mean weight on its earlier occurrences."),
    Column("induction", "FLOAT", "From a repeated word, mean weight on what followed its earlier occurrences."),
)

HEAD_MEASURES = Table(
    "head_measures",
    "The stored part of `head_sequences`. One row per run, head and sequence.",
    (HEAD, SEQ, *MEASURES),
    layered=True,
)

UNIFORM_MEASURES = Table(
    "uniform_measures",
    "What `head_sequences` would hold for a head that attends evenly to all it may see. "
    "One row per run, sequence and window that a layer has.",
    (SEQ, *MEASURES, WINDOW),
    version=2,
)

STORED_SIGHTS = Table(
    "stored_sights",
    "The stored part of `row_sights`, for cross runs and those that have windows or keep only some rows. "
    "One row per run, window, sequence and idx. There are always rows for no window.",
    (
        WINDOW,
        SEQ,
        IDX,
        Column("sources", "INTEGER", "How many of the sequence's rows are kept."),
        Column("first_seen", "INTEGER", "The first idx that the position may see. NULL if its row is not kept."),
        Column("last_seen", "INTEGER", "The last."),
        Column(
            "is_attended",
            "BOOLEAN",
            "Whether the position has a column, as the target of a cross run has not.",
        ),
    ),
    version=2,
)

SPAN_TOTALS = Table(
    "span_totals",
    "Attention between the spans that came with the corpus, from the unrounded weights. One row per run, head, "
    "sequence, source name, and target: all the spans of a name together, or one alone.",
    (
        HEAD,
        SEQ,
        Column("src_span", "VARCHAR", "The name of the attending span."),
        Column("dst_span", "VARCHAR", "The name of the attended span."),
        Column("dst_start", "INTEGER", "The `char_start` of the one attended span; NULL for all of that name."),
        Column("dst_end", "INTEGER", "Its `char_end`."),
        Column("attention", "FLOAT", "The mean over the source's kept rows of the sum over the target's positions."),
        Column(
            "lookback",
            "FLOAT",
            "Between two names, the mean over those rows of C / (C + N): C is the row's mean weight per position of "
            "the target, N per position of the source that it may see (Chuang et al. 2024).",
        ),
    ),
    layered=True,
)

OWN_MEASURES = Table(
    "own_measures",
    "What the queries of `ingest --measure` gave, from the unrounded weights. Each is a `metric` by its name. "
    "One row per run, head, sequence and measure.",
    (
        LAYER,
        HEAD,
        SEQ,
        Column("measure", "VARCHAR", "The name of the query's column."),
        Column("value", "DOUBLE", "Its number. NULL where it gave NULL, or NaN as for 0 / 0."),
    ),
)

NULL_SPACES = Table(
    "null_spaces",
    "For --kind effective, how much of raw attention cannot reach the output. One row per run, head and sequence.",
    (
        HEAD,
        SEQ,
        Column("tokens", "INTEGER", "The sequence's length in tokens."),
        Column("null_dimension", "INTEGER", "The dimension of the left null space of the head's values."),
        Column("correlation", "FLOAT", "Pearson's r between effective and raw attention, over the tokens' cells."),
    ),
    layered=True,
)

PREDICTIONS = Table(
    "predictions",
    "The answers of a classifier, reranker or question-answering model, or of a language model with --answer-column. "
    "One row per run and sequence.",
    (
        SEQ,
        Column("predicted", "VARCHAR", "The model's answer, in its own words. With a foil, the likelier of the two."),
        Column("probability", "FLOAT", "The probability that it gives that answer; NULL for a wrong one with no foil."),
        Column("expected", "VARCHAR", "The right answer, in the model's words; NULL if the input has none."),
        Column("correct", "BOOLEAN", "Whether the two are the same."),
        Column("loss", "FLOAT", "The cross-entropy of the right answer, in nats."),
        Column("exact_match", "BOOLEAN", "For a question, `correct`: case, punctuation and articles are ignored."),
        Column("f1", "FLOAT", "For a question, the overlap of words with the nearest right answer."),
        Column("score", "FLOAT", "The output of a model that has one, such as a reranker, before any sigmoid."),
        Column("answer_logprob", "FLOAT", "ln p(answer), summed over its tokens."),
        Column("foil_logprob", "FLOAT", "The same for the foil."),
        Column(
            "margin",
            "FLOAT",
            "`answer_logprob` less any `foil_logprob`. Of a classifier, the right logit less the best other.",
        ),
        Column("answer_ids", "INTEGER[]", "The answer's tokens."),
        Column("foil_ids", "INTEGER[]", "The foil's tokens."),
    ),
    version=2,
)

TABLES = (
    RUNS,
    SEQUENCES,
    ALIGNMENTS,
    SKIPPED,
    WORDS,
    HEADS,
    ATTENTION,
    FOCUS,
    HEAD_MEASURES,
    UNIFORM_MEASURES,
    STORED_SIGHTS,
    SPAN_TOTALS,
    OWN_MEASURES,
    NULL_SPACES,
    PREDICTIONS,
    *RESULTS,
    *ANALYSIS_RESULTS,
)
STORED_TABLES = (*TABLES, KEPT_VIEWS, *KEPT_TABLES.values())  # all that have files, with a relation or without
