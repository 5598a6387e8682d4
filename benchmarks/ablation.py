"""The full ablation grid against one batched forward pass per head, with the same batches and matrix kernels."""

import numpy as np
from common import WORK, data, seconds, table

import attnwh
from attnwh.analysis.interventions.settings import AblateSettings
from attnwh.analysis.interventions.task import Task


def main():
    warehouse = attnwh.open(WORK / "ablation.duckdb")
    model, corpus = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", data("sst2/stsa.binary.dev")
    warehouse.ingest(model, corpus=corpus, annotator="none", limit=64, run="r", replace=True)
    task, plain = Task(warehouse._session, warehouse._folder.run("r"), AblateSettings("r")), {}

    def pass_per_head():
        for _, trial in task.trials(lambda trial: trial):
            intact = trial.score(task.network)[0]
            for head in task.network.active:
                changes = trial.score(task.network.without([head]))[0] - intact
                plain.update({(*head, seq): change for seq, change in zip(trial.seqs, changes, strict=True)})

    theirs, ours = seconds(pass_per_head), seconds(lambda: warehouse.ablate("r"))
    rows = warehouse.sql("FROM ablation_sequences").rows()
    error = np.max([abs(row["loss_change"] - plain[row["layer"], row["head"], row["seq"]]) for row in rows])
    header = ["a pass per head, s", "`ablate`, s", "ratio", "largest difference in loss"]
    table(header, [[f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}", f"{error:.0e}"]])


if __name__ == "__main__":
    main()
