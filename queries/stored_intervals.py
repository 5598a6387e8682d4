"""The intervals of the analyses that store a standard error. Their views add them, by the same macros as every other.

Such a table stores its effective number of `documents`. Releases 1.0 and 2.0 did not, and they gave each of D documents
the weight D / (D - 1), which is too little for a large one. Their errors are scaled to the weight of the largest. That
changes nothing for equal documents, and otherwise errs on the safe side. If the sizes are not known, there is no error.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: str  # SQL over the table's columns
    prefix: str = ""  # of its stderr, ci_low and ci_high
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
POOLED_OVER_WORDS = ("parse_probe",)  # so that the numbers of sequences are not the documents' sizes
# The run as an earlier release left it. Its results cover nothing that was appended since.
RUN_SIZES = """SELECT
        run, sum(size) AS total, max(size) AS largest, effective_documents(size) AS effective,
        sqrt(internal.document_weight(largest, total) / internal.document_weight(1, count(*))) AS scale
    FROM (
        SELECT run, count(*) AS size FROM sequences LEFT JOIN runs USING (run)
        WHERE coalesce(seq < earlier_inputs[1], true) GROUP BY run, doc
    )
    GROUP BY run"""
# A row's documents are known if each sequence is its own, or if the row rests on the whole run.
EARLIER_DOCUMENTS = "CASE WHEN largest = 1 THEN sequences WHEN sequences = total THEN effective END"


def with_intervals(table: str, select: str) -> str:
    """The query for a stored table's view, given the one for its stored columns."""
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
