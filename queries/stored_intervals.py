"""Adding intervals to the stored results that have a standard error, with the same macros that all views use.

Such a table stores its effective number of `documents`. Releases 1.0 and 2.0 did not, and they gave each of D documents
the weight D / (D - 1), which is too little for a large document. So their errors are scaled up to the weight of the
largest document. That changes nothing if the documents are equal, and otherwise makes the error too large rather than
too small. If the documents' sizes are not known, the standard error is NULL.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: str  # SQL over the table's columns
    prefix: str = ""  # of its columns stderr, ci_low and ci_high
    is_share: bool = False


ESTIMATES = {
    "head_variability": [Estimate("variability"), Estimate("variability_norm", "variability_norm_", is_share=True)],
    "head_similarity": [Estimate("jsd", "jsd_", is_share=True), Estimate("cosine", "cosine_", is_share=True)],
    "head_change": [Estimate("jsd", is_share=True)],
    "parse_probe": [Estimate("coalesce(uas, uuas)", is_share=True)],
    "saliency": [Estimate("importance"), Estimate("attention_importance", "attention_importance_")],
    "pruning_curve": [
        Estimate("accuracy", is_share=True),
        Estimate("accuracy_change", "accuracy_change_"),
        Estimate("margin_change", "margin_change_"),
    ],
}
POOLED_OVER_WORDS = ("parse_probe",)  # here a document's size is not its number of sequences
# The documents' sizes before any append, because an earlier release's results do not cover appended sequences.
RUN_SIZES = """SELECT
        run, sum(size) AS total, max(size) AS largest, effective_documents(size) AS effective,
        sqrt(internal.document_weight(largest, total) / internal.document_weight(1, count(*))) AS scale
    FROM (
        SELECT run, count(*) AS size FROM sequences LEFT JOIN runs USING (run)
        WHERE coalesce(seq < earlier_inputs[1], true) GROUP BY run, doc
    )
    GROUP BY run"""
# A result's documents are known if each sequence is a document, or if the result covers the whole run.
EARLIER_DOCUMENTS = "CASE WHEN largest = 1 THEN sequences WHEN sequences = total THEN effective END"


def with_intervals(table: str, select: str) -> str:
    """Return the query for a stored table's view, given the query for its stored columns."""
    if table not in ESTIMATES:
        return select
    earlier = "NULL" if table in POOLED_OVER_WORDS else EARLIER_DOCUMENTS
    scale = f"CASE WHEN documents IS NOT NULL THEN 1 WHEN {earlier} IS NOT NULL THEN scale END"
    corrected, ends = [f"coalesce(documents, {earlier}) AS documents"], []
    for estimate in ESTIMATES[table]:
        stderr = f"{estimate.prefix}stderr"
        corrected.append(f"{stderr} * {scale} AS {stderr}")
        interval = f"confidence_interval({estimate.value}, {stderr}, documents, {estimate.is_share})"
        ends += [f"({interval}).{end} AS {estimate.prefix}{end}" for end in ("ci_low", "ci_high")]
    return (
        f"SELECT *, degrees_of_freedom(documents) AS df, {', '.join(ends)}\n"
        f"FROM (\nSELECT stored.* REPLACE ({', '.join(corrected)})\n"
        f"FROM ({select}) AS stored\nLEFT JOIN ({RUN_SIZES}) USING (run)\n)"
    )
